"""Any family's shape parameter, by maximum likelihood at given means.

This needs only what every family gives. With D the deviance and φ the dispersion, it minimises

    D / φ - 2 log L(saturated model; φ)

over the parameter's root (`families/shape.py`), with any φ at its own maximum. The standard error
comes from the second difference there.

Fitted effects and curves take up some of the noise. The adjusted profile likelihood allows for that
by adding the log-determinant of their information. If a row has the leverage h on them and the
working weight w, that is Σ h log(w / φ), up to a constant.

Reference: Cox and Reid (1987), Parameter orthogonality and approximate conditional inference.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.dispersion import likeliest_dispersion, saturated_log_likelihood
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.likelihoods.curvature import as_matrices
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.predictors.grouped import AnyLinearPredictor
from glmnet_bridge.predictors.linear import LinearPredictor

_STEP = 1e-3  # of the second difference, relative to the root


@dataclass(frozen=True)
class RootLikelihood:
    """The likelihood of a shape parameter for one response."""

    data: Dataset

    def maximise(
        self,
        coefs: Floats,
        start: Family,
        predictor: AnyLinearPredictor | None = None,
        leverages: Floats | float | None = None,
    ) -> tuple[Family, float]:
        """Return the family, and its shape's standard error.

        The means are those of `predictor`, or else of the rows' own design, at `coefs`. The
        `leverages` are as `information_taken` has them.
        """
        from scipy.optimize import minimize_scalar

        shape = start.shape_parameter
        assert shape is not None
        rows = self.data.apply(_with_fit_as_offset, predictor or LinearPredictor(), coefs)

        def criterion(root: float) -> float:
            return _minus_twice_log_likelihood(rows, shape.at_root(root), leverages)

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


def information_taken(part: Observations, family: Family, leverages: Floats | float) -> Floats:
    """Return Σ h log w and Σ h, for rows whose offset is their fitted η.

    The `leverages` are those of rows in memory, or one number that is every row's for each unit of
    its weight.
    """
    assert part.offset is not None
    if not isinstance(leverages, np.ndarray):
        leverages = leverages * part.weights_or_ones()
    weights = as_matrices(family.row_terms(part.y, part.offset, None).curvature).entry(0, 0)
    logs = np.log(weights, out=np.zeros(part.n_rows), where=weights > 0)
    return np.array([leverages @ logs, leverages.sum()])


def _minus_twice_log_likelihood(
    rows: Dataset, family: Family, leverages: Floats | float | None
) -> float:
    deviance = rows.total(_deviance, family)
    logdet = edf = 0.0
    if leverages is not None:
        logdet, edf = rows.total(information_taken, family, leverages)
    dispersion = 1.0
    if family.estimates_scale:
        dispersion = likeliest_dispersion(rows, family, deviance, deviance / rows.n_rows, edf)
    saturated = rows.total(saturated_log_likelihood, family, dispersion)
    return deviance / dispersion - 2 * saturated + logdet - edf * math.log(dispersion)
