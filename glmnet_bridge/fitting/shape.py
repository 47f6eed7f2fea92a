"""A family's shape, where the fit is to estimate it: theta, or the Tweedie power."""

import math

from glmnet_bridge.families import NegativeBinomial, Tweedie
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.power import POWERS, PowerLikelihood
from glmnet_bridge.fitting.theta import ThetaLikelihood
from glmnet_bridge.linalg.observations import Dataset

_SPAN = POWERS[1] - POWERS[0]


def has_free_shape(family: Family) -> bool:
    if isinstance(family, Tweedie):
        return family.power == "auto"
    return isinstance(family, NegativeBinomial) and family.theta is None


def with_first_shape(family: Family) -> Family:
    """Return the family from which the search for a shape starts."""
    if isinstance(family, Tweedie):
        return Tweedie(family.link)
    return NegativeBinomial(family.link, theta=math.inf)


def shape_of(family: Family) -> float:
    assert isinstance(family, NegativeBinomial | Tweedie)
    return family._shape


def shape_name(family: Family) -> str:
    return "power" if isinstance(family, Tweedie) else "theta"


def shape_likelihood(data: Dataset, family: Family) -> ThetaLikelihood | PowerLikelihood:
    return (PowerLikelihood if isinstance(family, Tweedie) else ThetaLikelihood)(data, family.link)


# A search without bounds works in a root of the shape's distance from its limit, which is then 0.


def at_root(family: Family, root: float) -> Family:
    if isinstance(family, Tweedie):
        return Tweedie(family.link, power=POWERS[1] - _SPAN * math.sin(root) ** 2)
    return NegativeBinomial(family.link, theta=root**-2 if abs(root) > 1e-8 else math.inf)


def first_root(family: Family) -> float:
    """Start inside the range, from a fit that took the groups' variation for noise."""
    if isinstance(family, Tweedie):
        return math.asin(math.sqrt(min(max((POWERS[1] - family._shape) / _SPAN, 0.1), 0.9)))
    return max(shape_of(family) ** -0.5 / 2, 0.1)


def error_from_root(family: Family, root: float, error: float) -> float:
    """Return the standard error of the shape, or NaN at a limit."""
    if isinstance(family, Tweedie):
        slope = _SPAN * abs(math.sin(2 * root))
        return slope * error if slope > 1e-3 else math.nan
    return 2 * error / abs(root) ** 3 if root else math.nan
