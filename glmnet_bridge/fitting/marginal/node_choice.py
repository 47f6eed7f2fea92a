"""How many nodes a mixed model's quadrature needs.

The search starts with Laplace's approximation, which is the rule of one node. At each rule's
optimum the next finer rule is evaluated once. Its gradient says how far the estimates would move,
and the search goes on with it only if that matters.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.effects import GroupingEffects
from glmnet_bridge.fitting.marginal.modes import MixedProblem, Modes
from glmnet_bridge.fitting.marginal.nesting import (
    MOST_DIMENSIONS,
    Nesting,
    allows_quadrature,
    nested_groupings,
)
from glmnet_bridge.fitting.marginal.quadrature import Quadrature
from glmnet_bridge.linalg.stacked import diagonal_weights
from glmnet_bridge.solvers.objective import Evaluation

#: The rules to try, for each dimension. The error falls by an order with every three nodes.
_RULES = {1: (5, 9, 15, 25, 41, 61), 2: (5, 9, 15, 21), 3: (5, 8, 11)}
# The error that is allowed in the estimates, in standard errors, and in -2 log-likelihood. The
# likelihood that is reported is the finer rule's, whose error is a small part of the difference.
_LAPLACE_SHIFT = 0.15
_SHIFT = 0.05
_CRITERION_GAP = 2.0
_LEAST_ROWS = 15  # for each effect that is left to Laplace's approximation
# Laplace's error in -2 log-likelihood is about a sixth of the sum, over the groups, of the
# posterior variance of η. Below this sum, no finer rule is tried.
_NEGLIGIBLE_VARIANCE = 0.3
# With this much information in every group, any rule equals Laplace's to ten digits, and more nodes
# would add only the rounding of a vast deviance.
_EXACT_INFORMATION = 1e10


class Discrepancy(NamedTuple):
    """How a finer rule differs from a coarse one, at the coarse one's optimum.

    Attributes
    ----------
    shift : float
        How far the estimates would move, in standard errors: √(dᵀI⁻¹d), where d is the change in
        the score and I the information.
    gap : float
        The change in -2 log-likelihood.
    """

    shift: float
    gap: float

    @classmethod
    def between(cls, coarse: Evaluation, fine: Evaluation) -> "Discrepancy":
        factor = coarse.matrix.least_damped()
        if not (factor.positive and math.isfinite(fine.deviance)):
            return cls(math.inf, math.inf)
        change = fine.score - coarse.score
        return cls(math.sqrt(abs(change @ factor.solve(change))), fine.deviance - coarse.deviance)

    def is_negligible(self, coarse: Quadrature | None) -> bool:
        allowed = _LAPLACE_SHIFT if coarse is None else _SHIFT
        return self.shift <= allowed and abs(self.gap) <= _CRITERION_GAP


def given_rule(
    problem: MixedProblem, n_nodes: int | None, row_information: Floats
) -> Quadrature | None:
    """Return the rule that `quadrature=` asks for, or None to start by Laplace's approximation."""
    if n_nodes is None or n_nodes == 1:
        return None
    groupings = nested_groupings(problem.random)
    if (small := _small_grouping_without_nodes(problem, groupings)) is not None:
        raise ValueError(
            f"quadrature= can integrate over {groupings[0].name!r} only if the groups that it "
            f"leaves to Laplace's approximation are large, and those of {small!r} are not. Leave "
            "it out."
        )
    leaves = groupings[0].block
    information = np.bincount(leaves.codes, row_information, leaves.n_levels)
    if len(leaves.slopes) == 1 and information.min() > _EXACT_INFORMATION:
        return None
    return Quadrature(Nesting(groupings), n_nodes)


def _small_grouping_without_nodes(
    problem: MixedProblem, nested: list[GroupingEffects]
) -> str | None:
    """Name any grouping outside `nested` that has few rows for each of its effects.

    Quadrature maximises the marginal likelihood in the effects that it does not integrate over
    (see `laplace.py`). With few rows that maximum is poorly defined, and the variances diverge.
    """
    names = {grouping.name for grouping in nested}
    for grouping in problem.random.effects.groupings:
        is_small = problem.rows.n_rows < _LEAST_ROWS * grouping.block.size
        if is_small and grouping.name not in names:
            return grouping.name
    return None


def integrable_groupings(problem: MixedProblem) -> tuple[str, ...]:
    """Name the groupings that the default integrates accurately.

    A link with bounds has none, since nodes would cross them and make the criterion jump.
    """
    family = problem.family
    if not allows_quadrature(family) or family.eta_range != (-math.inf, math.inf):
        return ()
    groupings = nested_groupings(problem.random)
    if sum(len(grouping.block.slopes) for grouping in groupings) > MOST_DIMENSIONS:
        return ()
    if _small_grouping_without_nodes(problem, groupings) is not None:
        return ()
    return tuple(grouping.name for grouping in groupings)


def finer_rules(modes: Modes) -> Iterator[Quadrature]:
    """Yield the rules that may improve on Laplace's approximation, from the coarsest."""
    if not integrable_groupings(modes.problem) or is_nearly_normal(modes):
        return
    nesting = Nesting(nested_groupings(modes.problem.random))
    for n_nodes in _RULES[nesting.dimension]:
        yield Quadrature(nesting, n_nodes)


def rule_for_limits(problem: MixedProblem) -> Quadrature | None:
    """Return a rule for the upper limit of a variance of zero, if the groups are small.

    Laplace's approximation is exact at zero, so the fit needed no rule. It is poor at the limit.
    """
    if not integrable_groupings(problem):
        return None
    groupings = nested_groupings(problem.random)
    if problem.rows.n_rows >= _LEAST_ROWS * groupings[0].block.size:
        return None
    nesting = Nesting(groupings)
    return Quadrature(nesting, _RULES[nesting.dimension][0])


def is_nearly_normal(modes: Modes) -> bool:
    """Say whether the rows of each group fix its η so well that no check is needed.

    Its posterior variance is at most the prior's, and at most one over the group's information.
    """
    problem = modes.problem
    if len(problem.random.effects.columns.predictors) > 1:
        return False
    leaves = nested_groupings(problem.random)[0].block
    weights = diagonal_weights(modes.information.products.weights)
    information = np.abs(np.bincount(leaves.codes, weights, leaves.n_levels))
    prior_variance = float(np.sum(modes.outer.theta**2))
    variances = prior_variance / (1 + prior_variance * information)
    return bool(len(leaves.slopes) * variances.sum() <= _NEGLIGIBLE_VARIANCE) and prior_variance > 0
