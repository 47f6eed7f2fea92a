"""Estimating a family's shape parameter, such as θ or the Tweedie power, in turn with the rest.

The shape is orthogonal to the mean in these families, so its estimate hardly depends on the
coefficients. Maximising the likelihood in each in turn then converges in a few rounds.

Reference: Smyth (1996), Partitioned algorithms for maximum likelihood and other non-linear
estimation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from glmnet_bridge.families import Family
from glmnet_bridge.fitting.shape import shape_of

MOST_ROUNDS = 100

Fit = TypeVar("Fit")


@dataclass(frozen=True)
class Alternated(Generic[Fit]):
    """The last `fit`, the `family` at the estimated shape, and that shape's standard `error`."""

    fit: Fit
    family: Family
    error: float
    converged: bool


def alternate_with_shape(
    fit: Fit,
    family: Family,
    likeliest: Callable[[Fit, Family], tuple[Family, float]],
    refit: Callable[[Fit, Family], Fit],
    tol: float,
    is_settled: Callable[[Fit], bool] = lambda fit: True,
    ends_with_refit: bool = True,
) -> Alternated[Fit]:
    """Go on from a `fit` of any kind under `family`, until the shape moves by less than `tol`.

    Parameters
    ----------
    likeliest : callable
        Gives the family whose shape is likeliest at a fit's means, and that shape's error.
    refit : callable
        Fits everything else again under another family, from an earlier fit.
    tol : float
        A share of the shape.
    is_settled : callable
        Says whether whatever else is alternated within `refit` has converged too.
    ends_with_refit : bool
        If false, the last fit is under the shape before the last, for the caller to finish.
    """
    for _ in range(MOST_ROUNDS):
        before = family
        family, error = likeliest(fit, before)
        converged = is_settled(fit) and math.isclose(
            shape_of(family), shape_of(before), rel_tol=tol
        )
        if not converged or (ends_with_refit and family != before):
            fit = refit(fit, family)
        if converged:
            break
    return Alternated(fit, family, error, converged)
