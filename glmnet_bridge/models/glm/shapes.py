"""What a fit says of a shape that it estimated."""

import math

from glmnet_bridge.errors import ConvergenceWarning
from glmnet_bridge.families import Family, Tweedie
from glmnet_bridge.inference.wald import critical_value
from glmnet_bridge.results.cautions import Caution


def power_limits(power: float, error: float, alpha: float) -> tuple[float, float]:
    return Tweedie(power=power).shape_parameter.interval(error, critical_value(alpha, math.inf))


def estimated_shape_notes(family: Family, error: float | None) -> list[str]:
    shape = family.shape_parameter
    return [] if shape is None or error is None or math.isnan(error) else [shape.describe(error)]


def shape_cautions(family: Family, error: float | None) -> list[Caution]:
    shape = family.shape_parameter
    message = None if shape is None or error is None else shape.boundary_message(error)
    return [] if message is None else [Caution(message, ConvergenceWarning)]
