"""A separation as a fit keeps it, and the linear program that settles whether there is one.

Let each row aᵢ of A say how far some candidate directions move a training row towards its own
response. The data are separated if some mixture c of them has Ac ≥ 0 and Ac ≠ 0. The program

    maximise Σ sᵢ    subject to    0 ≤ sᵢ ≤ 1  and  sᵢ ≤ aᵢᵀc

finds the c that moves the most rows. Since c may be scaled freely, its optimum is their number.

References: Albert and Anderson (1984), On the existence of maximum likelihood estimates in logistic
regression models; Konis (2007), Linear programming algorithms for detecting separated data in
binary logistic regression models.
"""

from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.directions import LEAST_SHIFT, displacement, drift

#: The share of a row's lead by which an extreme direction may put it behind, through rounding.
EDGE_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class Separation:
    """A direction in which the likelihood has no maximum, and what it leaves without an estimate.

    Attributes
    ----------
    direction : array
        The direction d, over the design's columns. A multinomial has a row for each class.
    columns : array of int
        The positions of the coefficients that have no finite estimate.
    n_rows : int
        How many training rows are fitted exactly in the limit.
    probe : array or None
        Multiples of the columns that sum to zero on a row if the unseparated rows can estimate
        its linear predictor, as in `Estimate.alias_probe`. A multinomial has none.
    extremes : array or None
        Other directions that fit the rows as well. Each has a row for every outcome but the first,
        against which it is measured, and only the `design_columns`.
    """

    direction: Floats
    columns: Indices
    n_rows: int
    probe: Floats | None = None
    extremes: Floats | None = None

    @property
    def design_columns(self) -> Indices:
        """The design's columns in which some linear predictor has lost a coefficient."""
        return np.unique(self.columns % self.direction.shape[-1])

    def shifts_by_outcome(self, design: Design) -> Floats:
        """Return how far the direction moves each row towards each outcome."""
        return displacement(design, by_outcome(self.direction))

    def between_sides(self, design: Design) -> Mask:
        """Mark the rows to which a direction that fits as well would give another limit."""
        is_between = np.zeros(design.n_rows, bool)
        if self.probe is not None:
            is_between |= np.isnan(self.unbounded(design))
        if self.extremes is None:
            return is_between
        shifts = self.shifts_by_outcome(design)
        leader = shifts.argmax(axis=1)[:, None]
        leads = np.take_along_axis(shifts, leader, axis=1) - shifts
        moving = design.select(self.design_columns)
        for extreme in self.extremes:
            extreme_shifts = np.column_stack(
                [np.zeros(design.n_rows), displacement(moving, extreme)]
            )
            extreme_leads = np.take_along_axis(extreme_shifts, leader, axis=1) - extreme_shifts
            is_overtaken = extreme_leads < -EDGE_TOLERANCE * leads
            is_tie_broken = np.abs(extreme_leads) > LEAST_SHIFT
            is_between |= np.where(leads > LEAST_SHIFT, is_overtaken, is_tie_broken).any(axis=1)
        return is_between

    def limits(self, design: Design) -> Floats:
        """Return what the direction adds to the linear predictors: 0 or an infinity."""
        if self.direction.ndim == 1:
            return drift(design, self.direction)
        return ruled_out(design, self.direction)

    def unbounded(self, design: Design) -> Floats:
        """Return each row's multiple of what is infinite: NaN if it has no limit or estimate."""
        if self.probe is None:
            lost = self.design_columns
            irregular = 2 + np.sin(lost)  # so that a row's nonzero entries cannot cancel
            return design.select(lost).matvec(irregular)
        shifts = displacement(design, self.direction)
        is_inestimable = drift(design, self.probe) != 0
        return np.where(np.abs(shifts) > LEAST_SHIFT, shifts, np.where(is_inestimable, np.nan, 0.0))

    def spares(self, rows: Floats) -> Mask:
        """Mark the linear functions of the coefficients in which all that is infinite cancels."""
        if self.probe is None:
            return np.count_nonzero(rows[:, self.columns], axis=1) == 0
        return np.abs(rows @ self.probe) <= 1e-12 * (np.abs(rows) @ np.abs(self.probe))


def by_outcome(direction: Floats) -> Floats:
    """Return a direction with a row for each outcome. Of two outcomes, the first's row is zero."""
    return direction if direction.ndim > 1 else np.vstack([np.zeros(len(direction)), direction])


def ruled_out(design: Design, directions: Floats) -> Floats:
    """Return minus infinity for the rivals that a direction leaves behind, and otherwise 0."""
    shifts = displacement(design, directions)
    return np.where(shifts < shifts.max(axis=1, keepdims=True) - LEAST_SHIFT, -np.inf, 0.0)


def rising_direction(shifts: Floats, hint: Floats) -> Floats | None:
    """Return c with Ac ≥ 0, and ≥ 1 in as many rows as can be, or None if that is no rows.

    `shifts` is A, and `hint` is a guess at Ac.
    """
    if not len(shifts):
        return None
    scale = np.abs(shifts).max(axis=0)
    scale[scale == 0] = 1
    shifts = shifts / scale
    mixture = _by_least_squares(shifts, hint)
    if mixture is None:
        mixture = _by_linear_program(shifts)
    if mixture is None:
        return None
    moves = shifts @ mixture
    is_moved = moves > 1e-9 * (np.abs(shifts) @ np.abs(mixture))
    return mixture / scale / moves[is_moved].min()


def _by_least_squares(shifts: Floats, hint: Floats) -> Floats | None:
    """Return a c with Ac > 0 in every row, if regressing ones or the `hint` on A gives one.

    Equal shifts are tried first: they leave out the slopes within a separated level, whose signs
    would mean nothing.
    """
    from scipy.linalg import lstsq

    targets = np.column_stack([np.ones(len(hint)), hint])
    for guess in lstsq(shifts, targets)[0].T:
        mixture = np.where(np.abs(guess) > 1e-9 * np.abs(guess).max(), guess, 0.0)
        if (shifts @ mixture > 1e-6 * np.abs(mixture).max()).all():
            return mixture
    return None


def _by_linear_program(shifts: Floats) -> Floats | None:
    """Return the c that solves this module's program, or None if it moves no row."""
    from scipy import sparse
    from scipy.optimize import linprog

    rows = np.unique(shifts / np.abs(shifts).max(axis=1, keepdims=True), axis=0)
    n_rows, n_directions = rows.shape
    # The program is feasible and bounded, so a failure is numerical, and another method may work.
    for method in ("highs", "highs-ipm"):
        answer = linprog(
            np.r_[np.zeros(n_directions), -np.ones(n_rows)],
            A_ub=sparse.hstack([sparse.csr_array(-rows), sparse.eye_array(n_rows)]),
            b_ub=np.zeros(n_rows),
            bounds=[(None, None)] * n_directions + [(0, 1)] * n_rows,
            method=method,
        )
        if answer.success:
            n_moved = -answer.fun
            return None if n_moved < 0.5 else answer.x[:n_directions]
    raise DataError(
        "Some rows are fitted almost exactly, and the linear program that would settle "
        "whether they are separated has failed. Merge rare levels, rescale columns that "
        "have extreme values, or drop terms."
    )
