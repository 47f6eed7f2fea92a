"""A family's shape parameter, such as θ or the Tweedie power, where the fit is to estimate it.

A search may move its *root*, an unconstrained transform that `families/shape.py` defines.
"""

from glmnet_bridge.families.base import Family
from glmnet_bridge.families.shape import ShapeParameter
from glmnet_bridge.fitting.power import PowerLikelihood
from glmnet_bridge.fitting.shape_root import RootLikelihood
from glmnet_bridge.fitting.theta import ThetaLikelihood
from glmnet_bridge.linalg.observations import Dataset

#: Searches that exploit a parameter's own likelihood, by its name. Any other parameter is
#: estimated by `RootLikelihood`.
_SPECIALISED: dict[str, type[ThetaLikelihood | PowerLikelihood]] = {
    "theta": ThetaLikelihood,
    "power": PowerLikelihood,
}


def shape_parameter(family: Family) -> ShapeParameter[Family]:
    """Return the shape parameter of a family that is known to have one."""
    assert family.shape_parameter is not None
    return family.shape_parameter


def has_free_shape(family: Family) -> bool:
    shape = family.shape_parameter
    return shape is not None and shape.is_free


def with_first_shape(family: Family) -> Family:
    """Return the family from which the search for a shape starts."""
    return shape_parameter(family).first_family()


def shape_of(family: Family) -> float:
    return shape_parameter(family).value


def shape_name(family: Family) -> str:
    return shape_parameter(family).name


def shape_likelihood(
    data: Dataset, family: Family
) -> ThetaLikelihood | PowerLikelihood | RootLikelihood:
    """Return the object whose `maximise` estimates this family's shape parameter at given means."""
    specialised = _SPECIALISED.get(shape_name(family))
    return RootLikelihood(data) if specialised is None else specialised(data, family.link)


def at_root(family: Family, root: float) -> Family:
    return shape_parameter(family).at_root(root)


def first_root(family: Family) -> float:
    return shape_parameter(family).first_root()


def error_from_root(family: Family, root: float, error: float) -> float:
    return shape_parameter(family).error_from_root(root, error)
