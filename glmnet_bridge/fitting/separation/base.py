"""A separation as a fit keeps it, and the linear program that settles whether there is one."""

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
    """The `direction` (in the design's columns), the `columns` lost, and how many rows it fits.

    With one linear predictor, `probe` is to the rows that are left as `Estimate.alias_probe` is to
    all of them. Among rival predictors, the direction has a row for each, and there is no probe.
    `extremes` are other directions that fit the rows as well. Each has a row for every outcome but
    the first, against which it is measured, and only the `design_columns`.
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
            others = np.column_stack([np.zeros(design.n_rows), displacement(moving, extreme)])
            gains = np.take_along_axis(others, leader, axis=1) - others
            is_overtaken = gains < -EDGE_TOLERANCE * leads
            is_parted = np.abs(gains) > LEAST_SHIFT
            is_between |= np.where(leads > LEAST_SHIFT, is_overtaken, is_parted).any(axis=1)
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
            return design.select(lost).matvec(2 + np.sin(lost))  # unrelated, so that none cancel
        shifts = displacement(design, self.direction)
        free = drift(design, self.probe) != 0
        return np.where(np.abs(shifts) > LEAST_SHIFT, shifts, np.where(free, np.nan, 0.0))

    def spares(self, rows: Floats) -> Mask:
        """Mark the linear functions of the coefficients in which all that is infinite cancels."""
        if self.probe is None:
            return np.count_nonzero(rows[:, self.columns], axis=1) == 0
        return np.abs(rows @ self.probe) <= 1e-12 * (np.abs(rows) @ np.abs(self.probe))


def by_outcome(direction: Floats) -> Floats:
    """Write the direction of one linear predictor as that of two rivals, the lower at rest."""
    return direction if direction.ndim > 1 else np.vstack([np.zeros(len(direction)), direction])


def ruled_out(design: Design, directions: Floats) -> Floats:
    """Return minus infinity for the rivals that a direction leaves behind, and otherwise 0."""
    shifts = displacement(design, directions)
    return np.where(shifts < shifts.max(axis=1, keepdims=True) - LEAST_SHIFT, -np.inf, 0.0)


def rising_direction(shifts: Floats, hint: Floats) -> Floats | None:
    """Return c with `shifts` c >= 0, and >= 1 in as many rows as can be; None if that is no rows.

    `hint` is a guess at `shifts` c. If its projection is positive throughout, that settles it.
    Equal shifts are tried first: they leave out the slopes within a separated level, whose signs
    would mean nothing.
    """
    from scipy import sparse
    from scipy.linalg import lstsq
    from scipy.optimize import linprog

    if not len(shifts):
        return None
    scale = np.abs(shifts).max(axis=0)
    scale[scale == 0] = 1
    shifts = shifts / scale
    for guess in lstsq(shifts, np.column_stack([np.ones(len(hint)), hint]))[0].T:
        mixture = np.where(np.abs(guess) > 1e-9 * np.abs(guess).max(), guess, 0.0)
        if (shifts @ mixture > 1e-6 * np.abs(mixture).max()).all():
            break
    else:
        rows = np.unique(shifts / np.abs(shifts).max(axis=1, keepdims=True), axis=0)
        count, width = rows.shape
        # Maximise the sum of s, where 0 <= s <= 1 and s <= rows c.
        # That is feasible and bounded, so a failure is numerical, and another method may work.
        for method in ("highs", "highs-ipm"):
            answer = linprog(
                np.r_[np.zeros(width), -np.ones(count)],
                A_ub=sparse.hstack([sparse.csr_array(-rows), sparse.eye_array(count)]),
                b_ub=np.zeros(count),
                bounds=[(None, None)] * width + [(0, 1)] * count,
                method=method,
            )
            if answer.success:
                break
        else:
            raise DataError(
                "Some rows are fitted almost exactly, and the linear program that would settle "
                "whether they are separated has failed. Merge rare levels, rescale columns that "
                "have extreme values, or drop terms."
            )
        if answer.fun > -0.5:
            return None
        mixture = answer.x[:width]
    reach = shifts @ mixture
    shifted = reach > 1e-9 * (np.abs(shifts) @ np.abs(mixture))
    return mixture / scale / reach[shifted].min()
