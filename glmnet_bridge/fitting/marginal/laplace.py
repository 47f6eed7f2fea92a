"""Laplace's approximation L(ψ) as an objective, and the quasi-Newton search over it.

`modes.py` has the notation, and `gradient.py` the criterion. Absorbed effects α that are outer are
too many for a dense search. They are profiled out: at each ψ a quasi-Newton search of their own
minimises L in α, with the modes' information standing in for its Hessian.

Quadrature may correct the approximation for some of the effects. The other inner parameters, such
as smooths and crossed effects, are then profiled out too. Their joint modes would be shrunk towards
zero by the very skewness that calls for quadrature.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.fitting.marginal.compiled import CompiledCriterion
from glmnet_bridge.fitting.marginal.cross_products import CrossProducts
from glmnet_bridge.fitting.marginal.gradient import LaplaceGradient
from glmnet_bridge.fitting.marginal.modes import MixedProblem, Modes, OuterParameters, find_modes
from glmnet_bridge.fitting.marginal.quadrature import Quadrature
from glmnet_bridge.fitting.marginal.small_mixed import SmallMixed
from glmnet_bridge.fitting.objective import Restricted
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.information import DenseInformation, Information
from glmnet_bridge.solvers.line_search import Point, Step
from glmnet_bridge.solvers.objective import Evaluation, Objective, Solution, Status
from glmnet_bridge.solvers.progress import Progress
from glmnet_bridge.solvers.quasi_newton import QuasiNewton

# In standard errors.
_COARSEST_TOL = 0.05  # the most that is put down to rounding
_PROFILE_TOL = 1e-6  # far less than a step of the differences that give the Hessian
# Modes without nodes are weakly coupled to ψ, and each step towards them costs a factorisation.
_MARGINAL_MODES_TOL = 2e-5
_MOST_PROFILE_STEPS = 100
_VAGUE = 1.0  # the mean posterior variance of an effect on η
_SHORTEST_STEP = 0.1  # as a share of Newton's


@dataclass(eq=False)
class Laplace:
    """L as an objective in ψ, flattened. It keeps its `latest` modes, and starts from them.

    `start` and `absorbed_start` are the first v, and the first α if that is outer.
    `linear_term` is the first f. With `quadrature`, f is updated at each ψ to give the marginal
    modes, unless `holds_linear_term`. `criteria` holds the core's twin of L for each rule, or None
    where there is none or it has been given up. Copies of the objective share them.
    """

    problem: MixedProblem
    start: Floats
    absorbed_start: Floats | None = None
    linear_term: Floats | None = None
    quadrature: Quadrature | None = None
    holds_linear_term: bool = False
    latest: Modes | None = None
    criteria: dict[Quadrature | None, CompiledCriterion | None] = field(default_factory=dict)

    @property
    def compiled(self) -> CompiledCriterion | None:
        if self.quadrature not in self.criteria:
            self.criteria[self.quadrature] = self._compile()
        return self.criteria[self.quadrature]

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        if (compiled := self.compiled) is not None:
            evaluation = compiled.evaluate(params, curvature)
            if self.adopt_modes(params):
                return evaluation
        outer = self.problem.split(params)
        absorbed = self.absorbed_start if self.latest is None else self.latest.absorbed
        derivatives = self.derivatives(outer, absorbed)
        if derivatives is not None and absorbed is not None:
            derivatives = _AbsorbedProfile(self, derivatives).minimum()
        if derivatives is None:
            return Evaluation(math.inf, 0 * params)
        information = DenseInformation(derivatives.average_information()) if curvature else None
        return Evaluation(derivatives.value(), -derivatives.gradient() / 2, information)

    def dispersion(self, deviance: float) -> float:
        return 1.0

    def look_at(self, params: Floats) -> Evaluation:
        """Return L and its gradient, and leave the latest modes as they are."""
        if (compiled := self.compiled) is not None and compiled.modes(params).is_accurate:
            return compiled.evaluate(params, Curvature.NONE)
        return replace(self, criteria={self.quadrature: None}).evaluate(params, Curvature.NONE)

    def adopt_modes(self, params: Floats) -> bool:
        """Make the modes that the core finds the latest. If they will not do, give the core up."""
        assert self.compiled is not None
        problem = self.problem
        if self.latest is not None and np.array_equal(np.concatenate(self.latest.outer), params):
            return True
        if (found := self.compiled.modes(params)).is_accurate:
            start = np.delete(found.params, np.flatnonzero(~problem.is_inner))
            modes = find_modes(problem, problem.split(params), None, self.linear_term, start, None)
            if modes is not None:
                self.latest = modes
                return True
        self.give_up_compiled()
        return False

    def give_up_compiled(self) -> None:
        self.criteria[self.quadrature] = None

    def has_vague_effects(self) -> bool:
        """Say whether quadrature leaves some random effects that their rows hardly determine.

        Profiling those out would gain from the determinant alone, by making every prediction more
        extreme, and the variances would run away.
        """
        modes = self.latest
        if self.quadrature is None or self.holds_linear_term or modes is None:
            return False
        effects = self.problem.inner_effects
        names = self.quadrature.nesting.names
        loadings = modes.predictor.loadings
        assert loadings is not None
        for grouping, (columns, slots) in zip(
            effects.groupings, effects.columns.pattern.spans, strict=True
        ):
            if grouping.is_random and grouping.name not in names:
                variances = modes.information.effects.inverse_diagonal()[columns]
                by_slot = variances.reshape(grouping.block.n_levels, -1).mean(axis=0)
                if (by_slot * (loadings[:, slots] ** 2).sum(axis=0)).max() > _VAGUE:
                    return True
        return False

    def derivatives(
        self, outer: OuterParameters, absorbed: Floats | None
    ) -> LaplaceGradient | None:
        """Find the modes, and keep them as the latest. Return None if there are none."""
        linear_term = self.linear_term if self.latest is None else self.latest.linear_term
        derivatives = self._with_linear_term(outer, absorbed, linear_term)
        if derivatives is None or derivatives.nodes is None:
            return derivatives
        if derivatives.nodes.covers_all_modes or self.holds_linear_term:
            return derivatives
        return self._at_marginal_modes(derivatives)

    def _compile(self) -> CompiledCriterion | None:
        problem = self.problem
        has_other_terms = len(problem.smooths.diagonals) or not problem.effects.is_random.all()
        if has_other_terms or problem.constraints is not None or not problem.fixed.size:
            return None
        if CrossProducts.can_fit(problem):
            return CrossProducts(problem, self.start[: problem.fixed.size])
        needs_marginal_modes = self.quadrature and problem.reml and not self.holds_linear_term
        if SmallMixed.can_fit(problem, self.quadrature) and not needs_marginal_modes:
            return SmallMixed(problem, self.start, self.linear_term, self.quadrature)
        return None

    def _with_linear_term(
        self, outer: OuterParameters, absorbed: Floats | None, linear_term: Floats | None
    ) -> LaplaceGradient | None:
        with np.errstate(over="ignore", invalid="ignore"):  # a line search may try any parameters
            modes = find_modes(self.problem, outer, absorbed, linear_term, self.start, self.latest)
        if modes is None:
            return None
        self.latest = modes
        return LaplaceGradient(modes, self.quadrature)

    def _at_marginal_modes(self, here: LaplaceGradient) -> LaplaceGradient:
        """Minimise L in the modes that have no nodes.

        Adding half its gradient to f takes a Newton step, with H for the Hessian. The next
        step's length makes up for what H misjudged along the last (Barzilai and Borwein 1988).
        """
        gradient, distance = here.marginal_gradient()
        length = 1.0
        for _ in range(_MOST_PROFILE_STEPS):
            modes = here.modes
            if distance <= max(_MARGINAL_MODES_TOL, modes.rounding) or length < _SHORTEST_STEP:
                break
            linear_term = length * gradient / 2 + (
                0 if modes.linear_term is None else modes.linear_term
            )
            there = self._with_linear_term(modes.outer, modes.absorbed, linear_term)
            if there is None or not there.marginal_gradient()[1] < distance:
                self.latest = modes
                length /= 4
                continue
            step = there.modes.params - modes.params
            slope_before = float(step @ gradient)
            here = there
            gradient, distance = here.marginal_gradient()
            slope = float(step @ gradient)
            if slope_before < min(slope, 0):
                length = min(max(length * slope_before / (slope_before - slope), 0.5), 2.0)
        return here


class _AbsorbedProfile:
    """φL as an objective in α, at one ψ.

    Its parameters are all of (β, u, α), of which only α counts. So a solve with their information
    gives the step in α that allows for the modes following it.
    """

    def __init__(self, laplace: Laplace, first: LaplaceGradient) -> None:
        modes = first.modes
        self._laplace = laplace
        self._latest = first
        self._outer = modes.outer
        self._dispersion = modes.dispersion
        self._information: Information = modes.conditional
        self._n_fixed = modes.predictor.n_fixed
        self._is_absorbed = np.r_[np.zeros(self._n_fixed, bool), ~modes.problem.effects.is_random]

    def minimum(self) -> LaplaceGradient | None:
        modes = self._latest.modes
        if not self._information.factorise().positive:
            return None
        start = np.r_[np.zeros(self._n_fixed), modes.effects]
        tol = math.sqrt(self._dispersion) * max(_PROFILE_TOL, modes.rounding)
        here = Point(start, self._evaluation(self._latest))
        solution = QuasiNewton(self, here, tol, _MOST_PROFILE_STEPS).descend()
        if not solution.converged:
            return None
        absorbed = solution.params[self._is_absorbed]
        if np.array_equal(absorbed, self._latest.modes.absorbed):  # type: ignore[arg-type]
            return self._latest
        return self._laplace.derivatives(self._outer, absorbed)

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        derivatives = self._laplace.derivatives(self._outer, params[self._is_absorbed])
        if derivatives is None:
            return Evaluation(math.inf, 0 * params)
        self._latest = derivatives
        return self._evaluation(derivatives)

    def dispersion(self, deviance: float) -> float:
        return 1.0

    def _evaluation(self, derivatives: LaplaceGradient) -> Evaluation:
        gradient = np.r_[np.zeros(self._n_fixed), derivatives.effects_gradient()]
        value = self._dispersion * derivatives.value()
        return Evaluation(value, -self._dispersion * gradient / 2, self._information)


class LaplaceDescent(QuasiNewton):
    """A search that asks for no more accuracy than the rounding of its gradient allows.

    Its `objective` is `laplace`, or that with some parameters held.
    """

    def __init__(
        self, laplace: Laplace, objective: Objective, here: Point, tol: float, limit: int
    ) -> None:
        super().__init__(objective, here, tol, limit)
        self._laplace = laplace

    def propose(self) -> Step | Status:
        assert self._laplace.latest is not None
        if self._laplace.has_vague_effects():
            return Status.STALLED
        # The estimate errs on the high side, and some step soon falls well within the true noise.
        self.rounding = min(self._laplace.latest.rounding / 4, _COARSEST_TOL)
        return super().propose()

    def solution(self, status: Status) -> Solution:
        is_within_rounding = self.distance <= min(4 * self.rounding, _COARSEST_TOL)
        return super().solution(Status.CONVERGED if is_within_rounding else status)


def descend(
    laplace: Laplace,
    start: Floats,
    tol: float,
    limit: int,
    progress: Progress | None = None,
    is_free: Mask | None = None,
) -> Solution | None:
    """Search over the parameters that are free. Return None if the start has no modes."""
    if is_free is not None and is_free.all():
        is_free = None
    if (compiled := laplace.compiled) is not None and is_free is None:
        here = Point(start, compiled.evaluate(start, Curvature.EXPECTED))
        if math.isfinite(here.evaluation.deviance):
            solution = QuasiNewton(compiled, here, tol, limit).descend(progress)
            if solution.status is not Status.STALLED and laplace.adopt_modes(solution.params):
                return solution
        laplace.give_up_compiled()
    at_start = laplace.evaluate(start, Curvature.EXPECTED)
    if not math.isfinite(at_start.deviance):
        return None
    if is_free is None:
        return LaplaceDescent(laplace, laplace, Point(start, at_start), tol, limit).descend(
            progress
        )
    restricted = Restricted(laplace, start, is_free)
    here = Point(start[is_free], restricted.restrict(at_start))
    solution = LaplaceDescent(laplace, restricted, here, tol, limit).descend(progress)
    params = restricted.filled(solution.params)
    return replace(solution, params=params, evaluation=laplace.evaluate(params, Curvature.EXPECTED))
