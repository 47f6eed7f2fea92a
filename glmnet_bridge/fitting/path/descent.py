"""The elastic net at one λ after another, each solved in a working set of coordinates.

With D(β) the mean deviance and β the standardised coefficients, the problem at λ is

    minimise  D(β) + λ Σⱼ (2 l1ⱼ |βⱼ| + l2ⱼ βⱼ²),  with lowerⱼ ≤ βⱼ ≤ upperⱼ.

Let sⱼ = -½ ∂D/∂βⱼ be the score. By the optimality (KKT) conditions a coefficient may stay at zero
only while |sⱼ| ≤ λ l1ⱼ, so we call |sⱼ| / l1ⱼ its *entry λ*. Most coefficients are zero, and so:

1. guess from the previous solution's scores which can enter: these are the working set;
2. solve in the working set by proximal Newton, from an extrapolation of the last solutions;
3. check the KKT conditions outside it, admit whatever violates them, and go back to 2.

Under a group lasso, |·| is the norm over a group, whose coordinates share their entry λ. The guess
in step 1 affects only the speed. See Tibshirani et al. (2012), "Strong rules for discarding
predictors in lasso-type problems", JRSS B 74.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.fitting.path.columns import Columns
from glmnet_bridge.fitting.path.loss import PathEvaluation, PathRows, WorkingSet
from glmnet_bridge.fitting.path.screening import Screen
from glmnet_bridge.penalties import ElasticNet
from glmnet_bridge.solvers.coordinate import GramQuadratic, Minimum, Quadratic
from glmnet_bridge.solvers.line_search import Point
from glmnet_bridge.solvers.proximal import ProximalNewton

_N_EXTRAPOLATED = 3  # solutions
_ROWS_WORTH_EXTRAPOLATING = 5000  # with fewer, an evaluation costs no more than Python's arithmetic


class LambdaSolution(NamedTuple):
    """Standardised coefficients, with a row for each output, and their mean deviance."""

    coefs: Floats
    deviance: float
    converged: bool
    on_boundary: bool = False
    separated: bool = False


class _Solved(NamedTuple):
    """A point near the solution at `lam`, and its scores, which are NaN outside the working set."""

    lam: float
    coefs: Floats
    scores: Floats


class PathDescent:
    """The current coefficients, and the means to move them to the optimum for any λ.

    The descent begins with only the unpenalised coordinates in its working set.

    Parameters
    ----------
    unit_penalty : ElasticNet
        The penalty at λ = 1, with a row for each linear predictor. A coordinate whose bounds are
        both zero stays at zero.

    Attributes
    ----------
    params : array
        The coefficients in the working set.
    evaluation : PathEvaluation
        The deviance and scores at `params`.
    scores : array
        The scores of all coordinates, exact wherever one is near its threshold.
    floor : float
        The least objective against which a step's gain is measured.
    """

    _working_set_class = WorkingSet
    params: Floats
    evaluation: PathEvaluation

    def __init__(
        self, columns: Columns, rows: PathRows, unit_penalty: ElasticNet, tol: float, maxiter: int
    ) -> None:
        self.columns = columns
        self.rows = rows
        self._tol = tol
        self._maxiter = maxiter
        self.unit_penalty = unit_penalty
        self._screen = Screen(columns, rows.weights, rows.n_outputs)

        self._movable = unit_penalty.lower < unit_penalty.upper
        self._unpenalised = self._movable & (unit_penalty.l1 == 0) & (unit_penalty.l2 == 0)
        self._thresholds = unit_penalty.safe_scores()
        self.scores = np.zeros(unit_penalty.l1.shape)
        self._entry_lambdas = np.zeros(unit_penalty.l1.shape)

        self._quadratic: Quadratic | None = None
        self._past: deque[_Solved] = deque(maxlen=_N_EXTRAPOLATED)
        self._set_working_set(self._unpenalised)
        self._start()
        self._start_coefs = self.working_set.in_full(self.params)
        self._start_deviance = self.evaluation.deviance
        # Without a saturated model a deviance has no natural zero to be small against.
        self.floor = 1e-8 * self._start_deviance if rows.family.has_saturated_model else 1.0

    def solve_unpenalised(self) -> LambdaSolution:
        """Return the solution at λ = ∞, to full precision because the sequence of λ hangs on it."""
        start = self.evaluation
        # With only intercepts and no offset, the start is usually the solution to within rounding.
        if start.score.dot(start.score) < 1e-26 * start.total_curvature * abs(start.deviance):
            solution = self._current_solution(converged=True)
        else:
            solution = self._polish(self._converge(0.0))
        self._update_scores(0.0)
        return solution

    def solve(self, lam: float, previous: float) -> LambdaSolution:
        """Return the solution at `lam`, starting from the solution at `previous`."""
        if self._excludes_some:
            # The strong rule: scores seldom move faster than λ. After a long stride it would
            # admit nearly everything, hence the floor.
            strong_threshold = max(2 * lam - previous, 0.7 * lam)
            self._admit(strong_threshold, certain_above=previous)
        self._step_by_extrapolation(lam)
        solution = self._converge(lam)
        while self._excludes_some and self._admit_violators(lam):
            solution = self._converge(lam)
        scores = np.full(self.scores.shape, np.nan)
        scores[self.working_set.chosen] = self.evaluation.score
        self._past.append(_Solved(lam, self.working_set.in_full(self.params), scores))
        return self._polish(solution) if lam == 0 else solution

    def _step_by_extrapolation(self, lam: float) -> None:
        """Take a first Newton step from where the last few solutions lead, if that gains anything.

        One polynomial in λ extrapolates both the coefficients and their scores, to β̂ and ŝ. That
        pair is nearly what an evaluation would give, and costs no reading of the rows. The model
        about it has the score ŝ + G (β̂ - β) at the present β.
        """
        working_set = self.working_set
        is_tall = len(self.rows.y) >= _ROWS_WORTH_EXTRAPOLATING
        if len(self._past) < 2 or not (is_tall and working_set.suits_gram):
            return
        lambdas = [past.lam for past in self._past]
        weights = [
            math.prod((lam - other) / (own - other) for other in lambdas if other != own)
            for own in lambdas
        ]
        coefs = np.dot(weights, [past.coefs[working_set.chosen] for past in self._past])
        scores = np.dot(weights, [past.scores[working_set.chosen] for past in self._past])
        penalty = working_set.unit_penalty.scaled(lam)
        self._quadratic = quadratic = self._quadratic or working_set.quadratic(self.params, penalty)
        assert isinstance(quadratic, GramQuadratic)
        scores += quadratic.gram @ (coefs - self.params)
        before = self.evaluation
        scores = np.where(np.isnan(scores), before.score, scores)

        enough = 1e-3 * self._tol * max(abs(before.deviance), self.floor)
        point = quadratic.minimise(self.params, scores, penalty, enough, relative=1e-6).point
        after = working_set.evaluate(point)
        if after.deviance + penalty.change(self.params, point) < before.deviance:
            growth = working_set.growth(before, after)
            quadratic.update(point - self.params, before.score - after.score, growth)
            self.params = point
            self.evaluation = after

    def _admit_violators(self, lam: float) -> bool:
        """Admit the coordinates that violate the KKT conditions. Return whether there were any."""
        self._update_scores(lam)
        return self._admit(lam, certain_above=lam)

    def _start(self) -> None:
        """Start at the first intercepts that give every row a valid mean, with zero slopes."""
        is_intercept = self.working_set.positions == self.columns.intercept
        for intercepts in self.rows.starts():
            self.params = np.where(is_intercept, intercepts[self.working_set.outputs], 0.0)
            self.evaluation = self.working_set.evaluate(self.params)
            if math.isfinite(self.evaluation.deviance):
                return
        raise DataError(
            "A path starts with every coefficient but the intercept at zero, where this link gives "
            "some rows no valid mean. Add an intercept, check the offset, or choose another link."
        )

    def _set_working_set(self, chosen: Mask) -> None:
        self.working_set = self._working_set_class(
            self.columns, self.rows, chosen, self.unit_penalty
        )
        self._excludes_some = bool(np.any(self._movable & ~chosen))
        self._quadratic = None

    def _update_scores(self, lam: float) -> None:
        """Update every coordinate's score and entry λ, reading only those that may enter."""
        limits = lam * self._thresholds if lam else np.where(self._movable, 0.0, np.inf)
        self.scores = self._screen.scores(
            self.evaluation.residuals,
            limits,
            self.working_set.selection.positions,
            self.evaluation.column_scores,
        )
        self._entry_lambdas = self.unit_penalty.entry_lambdas(self.scores)

    def _admit(self, threshold: float, certain_above: float) -> bool:
        """Admit coordinates whose entry λ exceeds `threshold`. Return whether there were any.

        Correlated columns crowd just above the threshold, though few of them will enter. So of
        those that do not also exceed `certain_above`, only the strongest are taken.
        """
        entry_lambdas = self._entry_lambdas
        wanted = entry_lambdas > threshold
        quota = int(1.1 * np.count_nonzero(self.params)) + 20
        if threshold < certain_above and np.count_nonzero(wanted) > quota:
            weakest_in_quota = np.partition(entry_lambdas[wanted], -quota)[-quota]
            wanted = entry_lambdas > min(weakest_in_quota, certain_above)
        if not np.any(wanted & ~self.working_set.chosen):
            return False

        coefs = self.working_set.in_full(self.params)
        needed = wanted | (coefs != 0) | self._unpenalised
        self._set_working_set(self._with_spares(needed))
        self.params = coefs[self.working_set.chosen]
        # The fit has not moved, so only the new columns' scores are missing.
        old = self.evaluation
        scores = self.working_set.selection.products(old.residuals)
        self.evaluation = self.working_set.evaluation(
            old.deviance, scores, old.residuals, old.total_curvature
        )
        return True

    def _with_spares(self, needed: Mask) -> Mask:
        """Return the `needed` coordinates and those likely to enter next.

        Each new working set needs a new Gram matrix, so spares make those rarer.
        """
        n_needed = np.count_nonzero(needed)
        n_rows = self.columns.design.n_rows
        growth = 2 if n_rows > 20 * n_needed else 1.15
        size = int(n_needed * growth) + 12
        if 1.3 * size >= np.count_nonzero(self._movable) and size < n_rows:
            return self._movable  # with so few left out, screening would cost more than it saves
        priority = np.where(needed, np.inf, self._entry_lambdas).ravel()
        strongest = np.argpartition(-priority, min(size, priority.size) - 1)[:size]
        chosen = needed.copy()
        chosen.flat[strongest] = True
        return self.unit_penalty.completed(chosen) & self._movable

    def _proximal_newton(self, lam: float, quadratic: Quadratic | None = None) -> ProximalNewton:
        start = Point(self.params, self.evaluation)
        penalty = self.working_set.unit_penalty.scaled(lam)
        return ProximalNewton(
            self.working_set, start, penalty, self._tol, self._maxiter, self.floor, quadratic
        )

    def _move_to(self, method: ProximalNewton) -> None:
        """Take over the point that a solver has reached, and its curvature if worth keeping."""
        assert isinstance(method.here.evaluation, PathEvaluation)
        self.params = method.here.params
        self.evaluation = method.here.evaluation
        # Only a Gram matrix is costly to make afresh.
        self._quadratic = method.quadratic if isinstance(method.quadratic, GramQuadratic) else None

    def _converge(self, lam: float) -> LambdaSolution:
        """Return the solution at `lam` within the working set."""
        method = self._proximal_newton(lam, self._quadratic)
        converged = method.descend().converged
        self._move_to(method)
        if not converged:
            return self._current_solution(converged=False)
        return self._finish(method.minimum)

    def _current_solution(self, converged: bool) -> LambdaSolution:
        return LambdaSolution(
            self.working_set.in_full(self.params), self.evaluation.deviance, converged
        )

    def _finish(self, minimum: Minimum) -> LambdaSolution:
        """Return the solution after the solver's last step, which was not evaluated.

        That step is so short that the quadratic model gives its deviance well enough.
        """
        deviance = self.evaluation.deviance - minimum.deviance_decrease
        if self.rows.family.has_saturated_model:
            deviance = max(deviance, 0.0)
        return LambdaSolution(self.working_set.in_full(minimum.point), deviance, converged=True)

    def _polish(self, solution: LambdaSolution) -> LambdaSolution:
        """Return the solution after two more unpenalised Newton steps, checked for separation.

        At a finite optimum the steps vanish. Under separation each moves some η by about 1.
        """
        if solution.on_boundary or not solution.converged:
            return solution
        for _ in range(2):
            start = self.params
            method = self._proximal_newton(0.0)
            method.take(method.step())
            self._move_to(method)
        eta_before = self.working_set.linear_predictor(start)
        eta_after = self.working_set.linear_predictor(method.minimum.point)
        still_moving = np.abs(eta_after - eta_before)[:, self.rows.weights > 0].max() > 0.01
        separated = bool(still_moving and self.rows.family.separation_kind)
        return self._current_solution(converged=True)._replace(separated=separated)
