"""Proximal Newton steps from each lambda's solution to the next one's.

Steps are taken in a working set of coordinates, on a curvature that may be old. The scores are
always exact, so neither shortcut changes the answer.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.linalg.threads import parallel_map
from glmnet_bridge.models.path.columns import Columns, Selection
from glmnet_bridge.models.path.dual import DualQuadratic, RidgeKernel
from glmnet_bridge.models.path.losses import Evaluated, Loss
from glmnet_bridge.models.path.screening import Screen
from glmnet_bridge.solvers.coordinate import (
    GramQuadratic,
    Penalty,
    Proposal,
    Quadratic,
    RowQuadratic,
)

_SMALL_GRAM, _LARGEST_GRAM = 256, 3000  # coordinates; between these, twice the rows is the limit
_SLOW = 0.01  # a step that leaves more of the gap than this calls for a fresh curvature
_HALVINGS = 40
_INEXACTNESS = 1e-3  # the share of a step's gain that coordinate descent may leave


class Solved(NamedTuple):
    """Standardised coefficients, with a row for each output, and half their mean deviance."""

    coefs: Floats
    loss: float
    converged: bool
    on_boundary: bool = False
    separated: bool = False


class WorkingSet:
    """The coordinates that are `chosen`, in order of output and then of column."""

    def __init__(self, columns: Columns, chosen: Mask) -> None:
        self.chosen = chosen
        self.selection = Selection(columns, np.flatnonzero(chosen.any(axis=0)))
        self.outputs, self.places = np.nonzero(chosen[:, self.selection.positions])
        self.positions = self.selection.positions[self.places]

    def by_column(self, point: Floats) -> Floats:
        coefs = np.zeros((len(self.chosen), len(self.selection.positions)))
        coefs[self.outputs, self.places] = point
        return coefs

    def in_full(self, point: Floats) -> Floats:
        coefs = np.zeros(self.chosen.shape)
        coefs[self.outputs, self.positions] = point
        return coefs


class Descent:
    """A point, the loss there, and the means to move it to the optimum for any lambda.

    `unit` is the penalty at a lambda of 1, with a row for each output. A coordinate whose bounds
    are both zero stays there. It begins with the coordinates that are not penalised.
    """

    def __init__(self, columns: Columns, loss: Loss, unit: Penalty, tol: float, maxiter: int):
        self.columns, self.loss, self._tol, self._maxiter = columns, loss, tol, maxiter
        self._unit, self._screen = unit, Screen(columns, loss.weights, loss.n_outputs)
        self._movable = unit.lower < unit.upper
        self._unpenalised = self._movable & (unit.l1 == 0) & (unit.l2 == 0)
        self._limits = np.where(self._movable, unit.l1, np.inf)
        per_score = 1 / np.maximum(self._limits, 1e-150)
        self._entry_rates = per_score * (unit.upper > 0), -per_score * (unit.lower < 0)
        self._quadratic: Quadratic | DualQuadratic | None = None
        self._use(self._unpenalised)
        self._start()
        self._first_coefs, self._first_loss = self.set.in_full(self.point), self.here.value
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

    def _move_to(self, point: Floats, evaluated: Evaluated) -> None:
        self.point, self.here = point, evaluated
        self._score = evaluated.scores[self.set.outputs, self.set.places]

    def _start(self) -> None:
        is_intercept = self.set.positions == self.columns.intercept
        for intercepts in self.loss.starts():
            point = np.where(is_intercept, intercepts[self.set.outputs], 0.0)
            self._move_to(point, self._evaluate(point))
            if math.isfinite(self.here.value):
                return
        raise DataError(
            "A path starts with every coefficient but the intercept at zero, where this link gives "
            "some rows no valid mean. Add an intercept, check the offset, or choose another link."
        )

    def _use(self, chosen: Mask) -> None:
        self.set, self._quadratic = WorkingSet(self.columns, chosen), None
        self._kernel: RidgeKernel | None = None
        self._is_partial = bool(np.any(self._movable & ~chosen))
        self._working_unit = Penalty(*(part[chosen] for part in self._unit))

    def _penalty(self, lam: float) -> Penalty:
        l1, l2, lower, upper = self._working_unit
        return Penalty(lam * l1, lam * l2, lower, upper)

    def _evaluate(self, point: Floats) -> Evaluated:
        return self.loss.evaluate(self.set.selection, self.set.by_column(point))

    def _linear_predictor(self, point: Floats) -> Floats:
        selection = self.set.selection
        spread = selection.spread(self.set.by_column(point))
        parts = partial(self.loss.linear_predictor, selection, spread=spread)
        return np.hstack(list(parallel_map(parts, selection.chunks)))

    def _find_scores(self, lam: float) -> None:
        here = self.here
        limits = lam * self._limits if lam else np.where(self._movable, 0.0, np.inf)
        self.scores = self._screen.scores(
            here.residuals, limits, self.set.selection.positions, here.scores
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
        scores = self.set.selection.products(self.here.residuals)
        self._move_to(coefs[self.set.chosen], self.here._replace(scores=scores))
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

    def _converge(self, lam: float) -> Solved:
        penalty, before, age = self._penalty(lam), math.inf, 2
        if not isinstance(self._quadratic, GramQuadratic):  # the others are cheap to make
            self._quadratic = None
        for turn in range(self._maxiter):
            fresh = self._quadratic is None
            age = 0 if fresh else age + 1
            proposal = self._propose(penalty)
            if proposal.solved and proposal.fall <= self._tolerance(penalty):
                return self._finish(proposal)
            # If fresh curvatures have not helped, as on a loss that is not convex, wait longer.
            if proposal.fall > _SLOW * before and age > 1 + turn // 5:
                self._quadratic = None
                continue
            before = proposal.fall
            share = self._step(proposal, penalty)
            if share == 0 and fresh:
                break
            if share < 1:
                self._quadratic = None
        return self._solved(False)

    def _tolerance(self, penalty: Penalty) -> float:
        objective = max(self.here.value + penalty.at(self.point), 1e-8 * self._first_loss)
        return self._tol * objective + 1e-300

    def _solved(self, converged: bool) -> Solved:
        return Solved(self.set.in_full(self.point), self.here.value, converged)

    def _polish(self, solved: Solved) -> Solved:
        """Take fresh Newton steps with no penalty. They vanish, unless rows are separated."""
        if solved.on_boundary or not solved.converged:
            return solved
        penalty = self._penalty(0.0)
        for _ in range(2):
            self._quadratic = None
            start, proposal = self.point, self._propose(penalty)
            self._step(proposal, penalty)
        moves = self._linear_predictor(proposal.point) - self._linear_predictor(start)
        running = np.abs(moves[:, self.loss.weights > 0]).max() > 0.01
        return self._solved(True)._replace(separated=running and self.loss.can_separate)

    def _finish(self, proposal: Proposal) -> Solved:
        """Report the last step too. It is so short that the model's word on it can be taken."""
        loss = max(self.here.value - proposal.loss_fall, 0.0)
        return Solved(self.set.in_full(proposal.point), loss, True)

    def _propose(self, penalty: Penalty) -> Proposal:
        if self._quadratic is None:
            self._quadratic = self._curvature_here(penalty)
        enough = 1e-3 * self._tolerance(penalty)
        return self._quadratic.minimise(self.point, self._score, penalty, enough, _INEXACTNESS)

    def _curvature_here(self, penalty: Penalty) -> Quadratic | DualQuadratic:
        selection, outputs, places = self.set.selection, self.set.outputs, self.set.places
        most = min(max(2 * self.columns.design.n_rows, _SMALL_GRAM), _LARGEST_GRAM)
        if not len(places):
            return GramQuadratic(np.zeros((0, 0)))
        eta = self._linear_predictor(self.point)
        if len(places) <= most:
            return GramQuadratic(self.loss.gram(selection, eta, outputs, places))
        if self._suits_dual(penalty):
            self._kernel = self._kernel or RidgeKernel(
                self.columns, selection, self._working_unit.l2
            )
            return DualQuadratic(self._kernel, self.loss.curvature(eta)[0][0])
        return RowQuadratic(
            selection.native,
            selection.sparse,
            selection.places[places],
            outputs,
            selection.scales[places],
            *self.loss.curvature(eta),
        )

    def _suits_dual(self, penalty: Penalty) -> bool:
        smooth = (
            not penalty.l1.any() and np.isinf(penalty.upper).all() and np.isinf(penalty.lower).all()
        )
        small = len(self.loss.y) <= _LARGEST_GRAM and np.sum(penalty.l2 == 0) < _SMALL_GRAM
        return bool(smooth and small and self.loss.n_outputs == 1)

    def _step(self, proposal: Proposal, penalty: Penalty) -> float:
        """Go as far towards a proposal as lowers the objective. Return the share of the way."""
        start, score, before = self.point, self._score, self.here
        for share in (0.5**k for k in range(_HALVINGS)):
            point = proposal.point if share == 1 else start + share * (proposal.point - start)
            there = self._evaluate(point)
            fall = before.value - there.value
            if abs(fall) < 1e-7 * before.value:  # lost in rounding, which the scores are not
                after = there.scores[self.set.outputs, self.set.places]
                fall = (point - start).dot(score + after) / 2
            if fall - penalty.rise(start, point) >= 0.1 * share * proposal.fall:
                self._move_to(point, there)
                self._learn(point - start, score - self._score, before)
                return share
            if proposal.fall <= self._tolerance(penalty):
                break
        return 0.0

    def _learn(self, step: Floats, score_fall: Floats, before: Evaluated) -> None:
        if not isinstance(self._quadratic, GramQuadratic):
            self._quadratic = None
        elif len(step) and before.total_curvature > 0:
            growth = self.here.total_curvature / before.total_curvature
            self._quadratic.learn(step, score_fall, growth if 0.5 < growth < 2 else 1.0)
