"""New rows for which a fit has no prediction, and why."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Mask
from glmnet_bridge.errors import DataWarning, SeparationWarning, listed
from glmnet_bridge.formula import DesignSpec, NewRows
from glmnet_bridge.inference.effects.surface import LINK_ROUNDING, Surface
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.directions import LEAST_SHIFT


class Undetermined(NamedTuple):
    """Some `rows`, a `cause` that follows their count in a sentence, and what to do about it."""

    rows: Mask
    cause: str
    way_out: str
    category: type[Warning] = DataWarning

    def message(self, outcome: str) -> str:
        return f"{self.rows.sum():,} of the new rows {self.cause}, so {outcome}. {self.way_out}"


def inestimable(spec: DesignSpec, surface: Surface, design: Design) -> Mask:
    """Mark the rows whose prediction depends on which aliased column was left out."""
    is_lost = surface.inestimable(design)
    if surface.separation is None or not spec.layout.absorbed:
        return is_lost
    # Absorbed groups at a limit are set aside before aliasing is settled, and need no coefficient.
    shifts = surface.separation.shifts_by_outcome(design)
    n_open = (shifts >= shifts.max(axis=1, keepdims=True) - LEAST_SHIFT).sum(axis=1)
    return is_lost & (n_open > 1)


def breaking_aliases(rows: Mask, aliased: Sequence[str]) -> Undetermined:
    """Describe rows whose prediction would depend on which aliased column was left out."""
    return Undetermined(
        rows,
        f"break the dependence that aliased {listed(aliased)}, as an empty cell of an interaction "
        "does. The training data do not determine their means",
        "To predict them, merge levels, or leave out the terms concerned.",
    )


def between_sides(rows: Mask, separated: Sequence[str]) -> Undetermined:
    """Describe rows whose prediction would depend on the direction chosen for a separation."""
    return Undetermined(
        rows,
        f"lie between the sides of the separation in {listed(separated)}. The training data do "
        "not determine their means",
        "To predict them, refit with firth=True where it applies, or with a penalty by fit_path().",
        SeparationWarning,
    )


def beyond_link(surface: Surface, rows: NewRows) -> Undetermined:
    """Find the rows whose linear predictor stands for no mean, such as a risk above 1."""
    family = surface.family
    is_beyond = np.zeros(rows.design.n_rows, bool)
    low, high = family.eta_range
    if math.isfinite(low) or math.isfinite(high):
        eta = surface.predictor.linear_predictor(rows.design, rows.offset)
        is_beyond = (eta < low - LINK_ROUNDING) | (eta > high + LINK_ROUNDING)
    return Undetermined(
        is_beyond,
        f"lie beyond where the {family.link.name} link gives a valid {family.name} mean",
        "To predict them, refit with a link that allows every value of the linear predictor.",
    )
