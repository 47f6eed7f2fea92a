"""Descent with each parameter between two bounds, as a monotone network needs.

A parameter is *held* if it lies on a bound and its score points outwards. The optimum is where
every other score is zero. Each method here proposes a step that ends within the bounds, so the line
search, which only shortens steps, never leaves them.

- Gauss-Newton minimises its quadratic model on the parameters that are not held. Any that this
  would carry past a bound stop there, and the rest are solved for again. See Bertsekas (1982),
  "Projected Newton methods for optimization problems with simple constraints", SIAM J. Control
  Optim. 20.
- First-order methods step in the parameters that are not held, and clip the end of the step. See
  Birgin, Martínez and Raydan (2000), "Nonmonotone spectral projected gradient methods on convex
  sets", SIAM J. Optim. 10.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Floats, Mask
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.information import DenseInformation, Factorisation, Information
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.constrained import Constrained
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.first_order import FirstOrder
from glmnet_bridge.solvers.gauss_newton import GaussNewton
from glmnet_bridge.solvers.line_search import Point, Step
from glmnet_bridge.solvers.objective import Evaluation, Objective, Solution, Status
from glmnet_bridge.solvers.secants import Secants

_START_SHRINKAGE = 0.3  # of the random starting values whose signs are constrained
_N_FRACTIONS = 8  # of a step that crosses a bound, which are tried: 1, 1/2, 1/4, ...
_MOST_SOLVES = 8  # in one step. The next step goes on from wherever they end.
_ROUNDING = 1e-9  # standard errors: an end that is this near to a bound is on it


class Bounds(NamedTuple):
    """Each parameter's least and greatest value. For second-order methods, 0 or ±∞."""

    lower: Array
    upper: Array

    @classmethod
    def of_signs(cls, signs: Floats) -> "Bounds":
        """Return the bounds that keep each parameter to its sign. A sign of 0 leaves it free."""
        return cls(np.where(signs > 0, 0.0, -np.inf), np.where(signs < 0, 0.0, np.inf))

    @property
    def signs(self) -> Floats:
        """1 for each parameter that is at least 0, -1 for one at most 0, and otherwise 0."""
        return 1.0 * (self.lower == 0) - (self.upper == 0)

    @property
    def rows(self) -> Floats:
        """A, such that the bounds are A β ≥ 0."""
        signs = self.signs
        bounded = np.flatnonzero(signs)
        rows = np.zeros((len(bounded), len(signs)))
        rows[np.arange(len(bounded)), bounded] = signs[bounded]
        return rows

    def among(self, chosen: Array) -> "Bounds":
        return Bounds(self.lower[chosen], self.upper[chosen])

    def astype(self, dtype: type) -> "Bounds":
        return Bounds(self.lower.astype(dtype), self.upper.astype(dtype))

    def clip(self, params: Array, out: Array | None = None) -> Array:
        return np.minimum(np.maximum(params, self.lower, out=out), self.upper, out=out)

    def reflected(self, start: Array) -> Array:
        """Return a random start within the bounds. Terms of one sign add up, so they are shrunk."""
        signs = self.signs
        reflected = np.where(signs == 0, start, _START_SHRINKAGE * signs * np.abs(start))
        return self.clip(reflected).astype(start.dtype)

    def reached(self, params: Floats) -> Mask:
        return (params <= self.lower) | (params >= self.upper)

    def held(self, params: Floats, score: Floats) -> Mask:
        return ((params <= self.lower) & (score <= 0)) | ((params >= self.upper) & (score >= 0))


def newton_within(
    objective: Objective, start: Floats, bounds: Bounds | None, control: Control
) -> Solution:
    """Return the minimum of a convex objective by Newton's method, within any bounds."""
    if bounds is None or not bounds.signs.any():
        return newton.minimise(objective, start, control)
    solution = Constrained(objective, bounds.clip(start), bounds.rows, control).descend()
    # The coefficients may have any units, so what is rounding is judged in standard errors.
    curvatures = solution.evaluation.matrix.diagonal()
    dispersion = objective.dispersion(solution.evaluation.deviance)
    errors = np.sqrt(dispersion / np.maximum(curvatures, 1e-300))
    is_on_bound = (bounds.signs != 0) & (bounds.signs * solution.params <= _ROUNDING * errors)
    return replace(solution, params=np.where(is_on_bound, 0.0, solution.params))


class BoundedGaussNewton(GaussNewton):
    """Gauss-Newton, with each step down the quadratic model as far as `bounds` allow."""

    def __init__(
        self,
        objective: Objective,
        start: Floats,
        tol: float,
        limit: int,
        damping: float,
        bounds: Bounds,
    ) -> None:
        super().__init__(objective, start, tol, limit, damping)
        self._bounds = bounds

    def _direction(
        self, information: Information, factor: Factorisation, secants: Secants
    ) -> Floats:
        """Return the step to the quadratic model's minimum within the bounds, by active sets."""
        params = self.here.params
        matrix = secants.updated(information.dense())
        score = self.here.evaluation.score
        end = params
        is_free = ~self._bounds.held(params, score)
        for _ in range(_MOST_SOLVES):
            on_free = DenseInformation(matrix).among(is_free).least_damped()
            if not on_free.positive:
                break
            slope = score - matrix @ (end - params)
            step = np.zeros(len(params))
            step[is_free] = on_free.solve(slope[is_free])
            if (self._bounds.clip(end + step) == end + step).all():
                return end + step - params
            end = self._best_clipped(end, step, slope, matrix)
            is_free &= ~self._bounds.held(end, step)
        return end - params

    def _best_clipped(self, start: Floats, step: Floats, slope: Floats, matrix: Floats) -> Floats:
        """Return the lowest point of the quadratic model, among clipped fractions of a step."""
        to_bound = np.where(step > 0, self._bounds.upper - start, self._bounds.lower - start)
        is_moving = step != 0
        first_bound = (to_bound[is_moving] / step[is_moving]).min()
        # The last fraction goes just past the first bound, so that clipping ends exactly on it.
        sizes = np.r_[0.5 ** np.arange(_N_FRACTIONS), first_bound * (1 + 1e-12)]
        ends = self._bounds.clip(start + sizes[:, None] * step)
        moves = ends - start
        decreases = 2 * moves @ slope - np.sum(moves @ matrix * moves, axis=1)
        return ends[np.argmax(decreases)]


class BoundedFirstOrder(FirstOrder):
    """Gradient descent or L-BFGS within `bounds`."""

    def __init__(
        self,
        objective: Objective,
        start: Floats,
        control: Control,
        metric: Floats,
        flat: float,
        bounds: Bounds,
    ) -> None:
        self._bounds = bounds
        super().__init__(_WithoutHeldScores(objective, bounds), start, control, metric, flat)

    def propose(self) -> Step | Status:
        step = super().propose()
        if not isinstance(step, Step):
            return step
        score = self.here.evaluation.score  # which is exactly zero in the held parameters
        direction = np.where(score == 0, 0.0, step.direction)
        step = self._clipped(step._replace(direction=direction))
        if score @ step.direction > 0:
            return step
        # The clipped step of L-BFGS no longer descends. That of steepest descent always does.
        self._secants = Secants()
        return self._clipped(Step(self._metric * score, self._step_sizes.short))

    def learn(self, before: Point) -> None:
        """Learn the curvature among the parameters that moved, and are still free to."""
        is_held = (self.here.evaluation.score == 0) | (before.evaluation.score == 0)
        score = np.where(is_held, self.here.evaluation.score, before.evaluation.score)
        super().learn(before._replace(evaluation=replace(before.evaluation, score=score)))

    def _clipped(self, step: Step) -> Step:
        params = self.here.params
        end = self._bounds.clip(params + step.size * step.direction)
        return step._replace(direction=end - params, size=1.0)


class _WithoutHeldScores(NamedTuple):
    """An objective whose score is zero in the parameters that are held."""

    whole: Objective
    bounds: Bounds

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        evaluation = self.whole.evaluate(params, curvature)
        is_held = self.bounds.held(params, evaluation.score)
        return replace(evaluation, score=np.where(is_held, 0.0, evaluation.score))

    def dispersion(self, deviance: float) -> float:
        return self.whole.dispersion(deviance)
