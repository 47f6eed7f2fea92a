"""What a fit says of a shape that it estimated."""

import math

import numpy as np

from glmnet_bridge.errors import ConvergenceWarning
from glmnet_bridge.families import Family, Link, Tweedie
from glmnet_bridge.fitting.shape import shape_of
from glmnet_bridge.inference.wald import critical_value
from glmnet_bridge.results.cautions import Caution


def power_limits(power: float, error: float, alpha: float) -> tuple[float, float]:
    """Take the profile likelihood to be quadratic in the logit of power - 1."""
    margin = critical_value(alpha, math.inf) * error / ((power - 1) * (2 - power))
    logit = Link("logit")
    low, high = 1 + logit.inverse(logit(power - 1) + np.array([-margin, margin]))
    return float(low), float(high)


def estimated_shape_notes(family: Family, error: float | None) -> list[str]:
    if error is None or math.isnan(error):
        return []
    shape = shape_of(family)
    if isinstance(family, Tweedie):
        low, high = power_limits(shape, error, 0.05)
        return [
            f"Variance = scale x mean^power, with the power estimated as {shape:.4f} (95% interval "
            f"{low:.4f} to {high:.4f})."
        ]
    return [
        f"Variance = mean + mean^2 / theta, with theta estimated as {shape:.6g} (standard error "
        f"{error:.4g}; alpha = 1 / theta = {1 / shape:.6g})."
    ]


def shape_cautions(family: Family, error: float | None) -> list[Caution]:
    if error is None:
        return []
    if isinstance(family, Tweedie) and math.isnan(error):
        other = "gamma" if family._shape > 1.5 else "quasipoisson"
        message = (
            f"The likelihood has no maximum in the power between 1 and 2, so it is left at "
            f"{family._shape:.3g}, with no interval. Give a power, or try family={other!r}."
        )
    elif shape_of(family) == math.inf:
        message = (
            "The optimum lies on the boundary: the counts show no overdispersion, so theta is "
            "infinite and this is the Poisson fit. Pass family='poisson'."
        )
    else:
        return []
    return [Caution(message, ConvergenceWarning)]
