"""The null model: intercepts and the offset, or as in R the offset alone."""

import numpy as np

from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.fitting.glm import estimate_glm
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.blocks import DenseColumn
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Dataset, Observations, add_offset


def null_deviance(data: Dataset, family: Family, has_intercept: bool, firth: bool = False) -> float:
    """Return the null model's deviance, in closed form where the family has one."""
    if not has_intercept:
        return data.total(deviance_of_offset, family)
    if not firth and not data.total(_has_offset):
        totals = data.total(Totals.of, family)
        if (deviance := family.null_deviance_from(totals)) is not None:
            return deviance
        if family.has_variance_function and _is_safe_mean(family, totals.mean):
            return data.total(_deviance_from, family, totals.mean)
    rows = data.apply(intercept_only)
    estimate, _ = estimate_glm(rows, n_columns=1, intercept=0, family=family, firth=firth)
    return estimate.deviance


def intercept_only(part: Observations) -> Observations:
    design = Design(part.n_rows, 1, [DenseColumn(0, None)], [])
    return Observations(
        design,
        part.y,
        part.weights,
        part.offset,
        frequencies=part.frequencies,
        sizes=part.sizes,
        follow_up=part.follow_up,
    )


def deviance_of_offset(part: Observations, family: Family) -> float:
    width = len(family.predictors)
    eta = add_offset(np.zeros((part.n_rows, width) if width > 1 else part.n_rows), part.offset)
    terms = family.joint_likelihood.evaluate(eta, part.response, Curvature.NONE)
    return float(terms.deviance.sum())


def _has_offset(part: Observations) -> int:
    return int(part.offset is not None)


def _is_safe_mean(family: Family, mean: float) -> bool:
    """A mean very near its upper limit has lost digits that a linear predictor keeps."""
    return bool(np.isfinite(family.link(mean)) or mean == 0) and family.mean_range[1] - mean > 1e-4


def _deviance_from(part: Observations, family: Family, mean: float) -> float:
    deviances = family.unit_deviance(part.y, np.full(part.n_rows, mean))
    return float(part.weights_or_ones().dot(deviances))
