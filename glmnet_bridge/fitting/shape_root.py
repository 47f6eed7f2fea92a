"""Any family's shape parameter, by maximum likelihood at given means.

This needs only what every family gives. With D the deviance and φ the dispersion, it minimises

    D / φ - 2 log L(saturated model; φ)

over the parameter's root (`families/shape.py`), with any φ at its own maximum. The standard error
comes from the second difference there.
"""

import math
from dataclasses import dataclass, replace

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.dispersion import likeliest_dispersion, saturated_log_likelihood
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.predictors.grouped import AnyLinearPredictor
from glmnet_bridge.predictors.linear import LinearPredictor

_STEP = 1e-3  # of the second difference, relative to the root


@dataclass(frozen=True)
class RootLikelihood:
    """The likelihood of a shape parameter for one response."""

    data: Dataset

    def maximise(
        self, coefs: Floats, start: Family, predictor: AnyLinearPredictor | None = None
    ) -> tuple[Family, float]:
        """Return the family, and its shape's standard error.

        The means are those of `predictor`, or else of the rows' own design, at `coefs`.
        """
        from scipy.optimize import minimize_scalar

        shape = start.shape_parameter
        assert shape is not None
        rows = self.data.apply(_with_fit_as_offset, predictor or LinearPredictor(), coefs)

        def criterion(root: float) -> float:
            return _minus_twice_log_likelihood(rows, shape.at_root(root))

        first = shape.first_root()
        root = float(minimize_scalar(criterion, bracket=(first, 1.1 * first)).x)
        step = _STEP * max(abs(root), min(rows.gather(_small_root, start)))
        rise = criterion(root - step) - 2 * criterion(root) + criterion(root + step)
        error = step * math.sqrt(2 / rise) if rise > 0 else math.nan
        return shape.at_root(root), shape.error_from_root(root, error)


def _with_fit_as_offset(
    part: Observations, predictor: AnyLinearPredictor, coefs: Floats
) -> Observations:
    return replace(part, offset=predictor.on_working(part, coefs))


def _small_root(part: Observations, family: Family) -> float:
    assert family.shape_parameter is not None
    return family.shape_parameter.small_root(part.y) if part.n_rows else math.inf


def _deviance(part: Observations, family: Family) -> float:
    assert part.offset is not None
    terms = family.joint_likelihood.evaluate(part.offset, part.response, Curvature.NONE)
    return float(terms.deviance.sum())


def _minus_twice_log_likelihood(rows: Dataset, family: Family) -> float:
    deviance = rows.total(_deviance, family)
    dispersion = 1.0
    if family.estimates_scale:
        dispersion = likeliest_dispersion(rows, family, deviance, guess=deviance / rows.n_rows)
    return deviance / dispersion - 2 * rows.total(saturated_log_likelihood, family, dispersion)
