"""The criterion of a small GLMM, from one call of the core (`bindings/small_mixed.cpp`).

The equations are those of `gradient.py` and `quadrature.py`, for a model of fixed and random terms
whose family is compiled, and has neither a dispersion nor a shape to estimate. The fixed
coefficients are all outer, or under REML all inner. An ordinal model's log gaps come after them,
and are outer in either case. Quadrature must cover every random effect.
"""

import math

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.dispersion import saturated_log_likelihood
from glmnet_bridge.fitting.marginal.compiled import CompiledCriterion, CompiledModes
from glmnet_bridge.fitting.marginal.gradient import outer_information
from glmnet_bridge.fitting.marginal.modes import MixedProblem
from glmnet_bridge.fitting.marginal.quadrature import Quadrature
from glmnet_bridge.likelihoods.thresholds import ThresholdRows
from glmnet_bridge.linalg.bordered import MOST_INFLATION
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.solvers.objective import Evaluation

# Beyond these the arithmetic outweighs Python, and the general evaluation does less of it: it keeps
# factors coded, reuses a Cholesky factor, and shares its nodes among the threads.
_MOST_PRODUCTS = 2**21  # rows, times the square of the number of entries in each
_MOST_CORNER = 200  # effects in the dense part of the factor (`linalg/crossed.py`)
_MOST_ROW_NODES = 2**20  # rows, times the nodes of quadrature at which each is evaluated

_LAPLACE_RULE = np.zeros((2, 1))  # quadrature with one node, at the modes


class SmallMixed(CompiledCriterion):
    """L as an objective in ψ.

    In the notation of `modes.py`, `start` is the first guess at the modes v = (β, u), and
    `linear_term` is f, which adds 2fᵀv to the penalised deviance that they minimise.
    """

    def __init__(
        self,
        problem: MixedProblem,
        start: Floats,
        linear_term: Floats | None,
        quadrature: Quadrature | None,
    ) -> None:
        super().__init__(problem)
        rows = problem.rows
        fixed = problem.fixed
        groups = problem.effects.columns
        model = _compiled_loss(problem)
        assert model is not None
        self._n_gaps = len(problem.family.predictors) - 1
        self._n_first = fixed.size - self._n_gaps
        self._n_outer = 0 if problem.reml else self._n_first
        first = fixed.design.owned_by(0) if self._n_gaps else fixed.design
        self._start = np.concatenate([np.zeros(self._n_outer), start])
        self._warm_start = self._start
        self._rule = _LAPLACE_RULE if quadrature is None else quadrature.rule
        self._constant = 2 * saturated_log_likelihood(rows, problem.family, 1.0)
        self._constant += problem.n_flat * math.log(2 * math.pi)
        self._native = native.SmallMixed(
            model,
            groups.pattern.structure,
            groups.values,
            first.to_dense().take(fixed.chosen[: self._n_first], axis=1),
            np.asarray(rows.y, np.float64),
            rows.weights_or_ones(),
            np.zeros(rows.n_rows) if rows.offset is None else rows.offset,
            np.zeros(len(self._start)) if linear_term is None else linear_term,
            self._n_gaps,
            problem.reml,
        )

    @staticmethod
    def can_fit(problem: MixedProblem, quadrature: Quadrature | None) -> bool:
        family = problem.family
        if family.estimates_scale or problem.free_shape or _compiled_loss(problem) is None:
            return False
        n_first = problem.fixed.size + 1 - len(family.predictors)
        is_inner = problem.reml & (np.arange(problem.fixed.size) < n_first)
        if family.eta_range != (-math.inf, math.inf) or (problem.is_inner != is_inner).any():
            return False
        pattern = problem.effects.columns.pattern
        n_rows, n_slots = pattern.slots.shape
        if n_rows * (n_first + n_slots) ** 2 > _MOST_PRODUCTS:
            return False
        if quadrature is None:
            return pattern.n_corner <= _MOST_CORNER
        names = tuple(grouping.name for grouping in problem.effects.groupings)
        covers_all = quadrature.nesting.names == names and pattern.structure.is_nested()
        return covers_all and n_rows * quadrature.n_nodes**n_slots <= _MOST_ROW_NODES

    def _solve(self, params: Floats, entries: Indices) -> CompiledModes:
        problem = self.problem
        random = problem.random
        n_theta = len(self._entries)
        n_first = self._n_first
        coefs = params[n_theta : n_theta + self._n_outer]
        log_gaps = params[n_theta + self._n_outer :]
        factor = random.factor(params[:n_theta])
        corners = np.empty((2, n_first, n_first))  # the information on β, and its inverse
        gap_rows = np.empty((self._n_gaps, problem.fixed.size))
        factor_gradient = np.empty(factor.shape)
        coef_gradient = np.empty(problem.fixed.size)
        theta_information = np.empty((len(entries), len(entries)))
        # The core fills in the arrays above. If it fails from the last modes, try the first guess.
        for start in (self._warm_start, self._start):
            modes = start.copy()
            modes[: self._n_outer] = coefs
            value, weight = self._native.evaluate(
                factor,
                log_gaps,
                self._rule,
                entries,
                modes,
                corners,
                factor_gradient,
                coef_gradient,
                theta_information,
                gap_rows,
            )
            if math.isfinite(value):
                break
        else:
            return CompiledModes.failed(params)
        self._warm_start = modes

        corner, inverse = corners
        gradient = np.concatenate(
            [factor_gradient[random.entries], coef_gradient[~problem.is_inner]]
        )
        evaluation = Evaluation(value - self._constant, gradient / -2)
        if len(entries):
            information = np.zeros((len(params), len(params)))
            theta_information += random.factor_curvature(factor, factor_gradient, weight)
            information[:n_theta, :n_theta] = theta_information
            if self._n_gaps:
                of_fixed = np.block([[corner, gap_rows[:, :n_first].T], [gap_rows]])
                information[n_theta:, n_theta:] = outer_information(of_fixed, problem.is_inner)
            else:
                information[n_theta:, n_theta:] = corner[: self._n_outer, : self._n_outer]
            evaluation.information = DenseInformation(information)
        # No column's inflation exceeds the information that all the rows have on one effect.
        inflation = weight * problem.rows.n_rows * np.vdot(factor, factor)
        of_inner = inverse[self._n_outer :, self._n_outer :]
        found = np.concatenate([modes[:n_first], log_gaps, modes[n_first:]])
        return CompiledModes(evaluation, found, 1.0, of_inner, bool(inflation <= MOST_INFLATION))


def _compiled_loss(problem: MixedProblem) -> native.Likelihood | native.Link | None:
    """Return the core's likelihood, or an ordinal model's link, or None if the core has neither."""
    likelihood = problem.family.joint_likelihood
    fixed = problem.fixed
    if isinstance(likelihood, ThresholdRows):
        n_gaps = len(problem.family.predictors) - 1
        if not n_gaps:
            return likelihood.link
        is_whole = fixed.is_compact and fixed.size == fixed.n_coefs
        return likelihood.link if is_whole and fixed.compact_parts.has_constants_last else None
    loss = likelihood.row_loss
    return None if loss is None else loss.given_response(problem.rows.response).compiled
