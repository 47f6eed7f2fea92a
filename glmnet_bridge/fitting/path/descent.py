"""From each lambda's solution to the next one's, in a working set of coordinates."""

import math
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


class Solved(NamedTuple):
    """Standardised coefficients, with a row for each output, and their mean deviance."""

    coefs: Floats
    deviance: float
    converged: bool
    on_boundary: bool = False
    separated: bool = False


class Descent:
    """A point, the deviance there, and the means to move it to the optimum for any lambda.

    `unit` is the penalty at a lambda of 1, with a row for each output. A coordinate whose bounds
    are both zero stays there. It begins with the coordinates that are not penalised.
    """

    _kind_of_set = WorkingSet
    here: PathEvaluation

    def __init__(
        self, columns: Columns, rows: PathRows, unit: ElasticNet, tol: float, maxiter: int
    ) -> None:
        self.columns, self.rows, self._tol, self._maxiter = columns, rows, tol, maxiter
        self._unit, self._screen = unit, Screen(columns, rows.weights, rows.n_outputs)
        self._movable = unit.lower < unit.upper
        self._unpenalised = self._movable & (unit.l1 == 0) & (unit.l2 == 0)
        self._limits = np.where(self._movable, unit.l1, np.inf)
        per_score = 1 / np.maximum(self._limits, 1e-150)
        self._entry_rates = per_score * (unit.upper > 0), -per_score * (unit.lower < 0)
        self._quadratic: Quadratic | None = None
        self._use(self._unpenalised)
        self._start()
        self._first_coefs, self._first_deviance = self.set.in_full(self.point), self.here.deviance
        self.scores = self._entry = np.zeros(unit.l1.shape)

    def solve_unpenalised(self) -> Solved:
        """Solve for an infinite lambda, to full precision: the sequence of lambdas hangs on it."""
        solved = self._polish(self._converge(0.0))
        self._find_scores(0.0)
        return solved

    def solve(self, lam: float, previous: float) -> Solved:
        """Solve for `lam`, from the solution for `previous`."""
        # The strong rule of Tibshirani and others (2012): scores seldom move faster than lambda.
        if self._is_partial:
            self._admit(max(2 * lam - previous, 0.7 * lam), surely=previous)
        while True:
            solved = self._converge(lam)
            if not (self._is_partial and self._find_breaches(lam)):
                return solved if lam else self._polish(solved)

    def _find_breaches(self, lam: float) -> bool:
        """Check the optimality (KKT) conditions outside the set, and admit what fails them."""
        self._find_scores(lam)
        return self._admit(lam, surely=lam)

    def _start(self) -> None:
        is_intercept = self.set.positions == self.columns.intercept
        for intercepts in self.rows.starts():
            self.point = np.where(is_intercept, intercepts[self.set.outputs], 0.0)
            self.here = self.set.evaluate(self.point)
            if math.isfinite(self.here.deviance):
                return
        raise DataError(
            "A path starts with every coefficient but the intercept at zero, where this link gives "
            "some rows no valid mean. Add an intercept, check the offset, or choose another link."
        )

    def _use(self, chosen: Mask) -> None:
        self.set = self._kind_of_set(self.columns, self.rows, chosen, self._unit)
        self._quadratic, self._is_partial = None, bool(np.any(self._movable & ~chosen))

    def _find_scores(self, lam: float) -> None:
        here = self.here
        limits = lam * self._limits if lam else np.where(self._movable, 0.0, np.inf)
        self.scores = self._screen.scores(
            here.residuals, limits, self.set.selection.positions, here.column_scores
        )
        rising, falling = self._entry_rates
        self._entry = np.maximum(self.scores * rising, self.scores * falling)  # as a lambda

    def _admit(self, lam: float, surely: float) -> bool:
        """Bring in coordinates whose scores exceed `lam`, and return whether there were any.

        Correlated columns crowd just below the threshold, so short of `surely` only some are taken.
        """
        entry = self._entry
        wanted = entry > lam
        most = int(1.1 * np.count_nonzero(self.point)) + 20
        if lam < surely and np.count_nonzero(wanted) > most:
            wanted = entry > min(np.partition(entry[wanted], -most)[-most], surely)
        if not np.any(wanted & ~self.set.chosen):
            return False
        coefs = self.set.in_full(self.point)
        self._use(self._with_spares(wanted | (coefs != 0) | self._unpenalised, entry))
        here, self.point = self.here, coefs[self.set.chosen]
        scores = self.set.selection.products(here.residuals)
        self.here = self.set.evaluation(here.deviance, scores, here.residuals, here.total_curvature)
        return True

    def _with_spares(self, needed: Mask, entry: Floats) -> Mask:
        """Add the coordinates likely to enter next, since a new set needs a new curvature."""
        count, n_rows = np.count_nonzero(needed), self.columns.design.n_rows
        size = int(count * (2 if n_rows > 20 * count else 1.15)) + 12
        if 1.3 * size >= np.count_nonzero(self._movable) and size < n_rows:
            return self._movable
        rank = np.where(needed, np.inf, entry).ravel()
        chosen = needed.copy()
        chosen.flat[np.argpartition(-rank, min(size, rank.size) - 1)[:size]] = True
        return (chosen | needed) & self._movable

    def _method(self, lam: float, quadratic: Quadratic | None = None) -> ProximalNewton:
        here, penalty = Point(self.point, self.here), self.set.unit.scaled(lam)
        # Without a saturated model a deviance has no natural zero to be small against.
        floor = 1e-8 * self._first_deviance if self.rows.family._has_saturated_model else 1.0
        return ProximalNewton(self.set, here, penalty, self._tol, self._maxiter, floor, quadratic)

    def _catch_up_with(self, method: ProximalNewton) -> None:
        point, found, _ = method.here
        assert isinstance(found, PathEvaluation)
        self.point, self.here = point, found
        # The other forms are cheap to make afresh.
        self._quadratic = method.quadratic if isinstance(method.quadratic, GramQuadratic) else None

    def _converge(self, lam: float) -> Solved:
        method = self._method(lam, self._quadratic)
        converged = method.descend().converged
        self._catch_up_with(method)
        return self._finish(method.minimum) if converged else self._solved(False)

    def _solved(self, converged: bool) -> Solved:
        return Solved(self.set.in_full(self.point), self.here.deviance, converged)

    def _finish(self, minimum: Minimum) -> Solved:
        """Report the last step too. It is so short that the model's word on it can be taken."""
        deviance = self.here.deviance - minimum.deviance_decrease
        least = 0.0 if self.rows.family._has_saturated_model else -math.inf
        return Solved(self.set.in_full(minimum.point), max(deviance, least), True)

    def _polish(self, solved: Solved) -> Solved:
        """Take fresh Newton steps with no penalty. They vanish, unless rows are separated."""
        if solved.on_boundary or not solved.converged:
            return solved
        for _ in range(2):
            start, method = self.point, self._method(0.0)
            method.take(method.step())
            self._catch_up_with(method)
        ends = [self.set.linear_predictor(each) for each in (start, method.minimum.point)]
        running = np.abs(ends[1] - ends[0])[:, self.rows.weights > 0].max() > 0.01
        return self._solved(True)._replace(separated=bool(running and self.rows.family._separates))
