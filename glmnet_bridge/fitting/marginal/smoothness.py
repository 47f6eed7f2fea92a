"""The smooths' penalty S = Σ λⱼSⱼ, where each Sⱼ is diagonal, and the range of each λⱼ.

A search works in ρ = log λ. The criterion levels off as λⱼ goes to zero or to infinity, so soft
bounds keep ρ within the range where λⱼ still changes the fit.
"""

import math
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.families import Family
from glmnet_bridge.families.base import Totals
from glmnet_bridge.likelihoods.base import Curvature

# A penalty so far below or above the information is as good as zero or infinite.
_ZERO = math.log(1e8)
_INFINITE = math.log(1e6)
_FURTHEST_START = 5.0


class BoundPenalty(NamedTuple):
    """What the soft bounds add to the criterion, its gradient in ρ, and its diagonal Hessian."""

    value: float
    gradient: Floats
    curvature: Floats


class SmoothPenalties(NamedTuple):
    """What stays the same while the coefficients move.

    Attributes
    ----------
    diagonals : array
        A row for each Sⱼ, over all the coefficients.
    weak, strong : array
        The values of ρ at which the roughest and the smoothest column are half shrunk.
    df_resid : float or None
        Set if the dispersion is unknown. It is then the penalised deviance over this.
    least_deviance : float
        What rounding leaves of an exact fit's.
    """

    diagonals: Floats
    weak: Floats
    strong: Floats
    df_resid: float | None
    least_deviance: float

    @classmethod
    def of(
        cls, diagonals: Floats, information: Floats, df_resid: float | None, least_deviance: float
    ) -> "SmoothPenalties":
        """Size the penalties against the diagonal of the `information`."""
        with np.errstate(divide="ignore", invalid="ignore"):
            log_ratios = np.log(np.abs(information) / diagonals)
        is_sized = np.isfinite(log_ratios)
        weak = log_ratios.min(axis=1, where=is_sized, initial=np.inf)
        strong = log_ratios.max(axis=1, where=is_sized, initial=-np.inf)
        weak, strong = np.where(is_sized.any(axis=1), [weak, strong], 0.0)
        return cls(diagonals, weak, strong, df_resid, least_deviance)

    @property
    def is_penalised(self) -> Mask:
        return self.diagonals.sum(axis=0) > 0

    @property
    def first_logs(self) -> Floats:
        """Where a search starts: midway between the weak and the strong, but near the weak.

        The smoothest column of a variable with a far value bends only in the gap before it. Midway
        to that column, all the others are shrunk away and the criterion is flat.
        """
        return self.weak + np.minimum((self.strong - self.weak) / 2, _FURTHEST_START)

    def total(self, logs: Floats) -> Floats:
        """Return the diagonal of S."""
        return np.exp(logs) @ self.diagonals

    def bound_penalty(self, logs: Floats) -> BoundPenalty:
        # A straight line pulls upwards ever more weakly, and an exact fit down as hard as ever.
        upper = np.exp(logs - self.strong - 2 * _INFINITE)
        lower = (self.df_resid or 1.0) * np.exp(2 * (self.weak - _ZERO - logs))
        return BoundPenalty(float(upper.sum() + lower.sum()), upper - 2 * lower, upper + 4 * lower)


def sizing_curvature(family: Family) -> Curvature:
    """Return the information against which a penalty counts as weak or strong.

    In a two-part model, a zero at a far value may have a vast mean, and so a vast expected
    information, although it says nothing of that mean.
    """
    return Curvature.OBSERVED if family.zero_part_argument else family.rough_kind


def rounding_deviance(family: Family, totals: Totals) -> float:
    """Return what rounding leaves of an exact fit's: far less than the floor of a solver."""
    return 1e-10 * totals.nobs * family.least_dispersion(totals)
