"""Which members of a family or a link are for users. Only those are documented and kept."""

from glmnet_bridge.families.base import Family
from glmnet_bridge.families.links import Link

_FOR_USERS = {
    "name",
    "link",
    "predictors",
    "estimates_scale",
    "terms",
    "mean",
    "start",
    "variance",
    "unit_deviance",
    "kl",
}


def is_for_engine(owner: type, name: str) -> bool:
    """Say whether a class has a member only so that the rest of the package can call it."""
    if issubclass(owner, Link):
        return name in ("eta_range", "log_slope_derivative")
    if not issubclass(owner, Family) or name in _FOR_USERS:
        return False
    return hasattr(Family, name) or name == "shape_value"  # the rest are a family's own parameters
