"""What held-out predictions say: calibration and discrimination."""

import math

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families import Binomial, Family
from glmnet_bridge.families.exponential import ExponentialFamily
from glmnet_bridge.fitting.glm import estimate_glm
from glmnet_bridge.linalg.blocks import DenseColumn
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations


def fit_measures(
    rows: Observations, family: Family, means: Floats, folds: Indices
) -> dict[str, float]:
    """Return calibration and AUC. For classes, average those of each class against the rest."""
    y, weights = rows.y, rows.weights_or_ones()
    if family._outcomes:
        each = [
            fit_measures(Observations(rows.design, 1.0 * hits, weights), Binomial(), column, folds)
            for code, column in enumerate(means.T)
            if (hits := y == code).any()
        ]
        measures = {key: float(np.mean([found[key] for found in each])) for key in each[0]}
        return measures | {"observed_expected": math.nan}
    expected = float(weights @ means)
    is_ratio = family._mean_range[0] == 0 and expected > 0
    return {
        "calibration_slope": _calibration_slope(rows, family, means, folds),
        "observed_expected": float(weights @ y) / expected if is_ratio else math.nan,
        "auc": auc(y, weights, means, folds) if isinstance(family, Binomial) else math.nan,
    }


def _calibration_slope(rows: Observations, family: Family, means: Floats, folds: Indices) -> float:
    """Regress the response on the linked predictions, where those are finite."""
    if not isinstance(family, ExponentialFamily):
        return math.nan
    eta, (low, high) = family.link(means), family._eta_range
    usable = np.flatnonzero((eta > low) & (eta < high))
    rows, eta, folds = rows.take(usable), eta[usable], folds[usable]
    if rows.offset is not None:
        eta -= rows.offset
    some = np.zeros(folds.max(initial=0) + 1)
    some[folds] = eta
    if np.allclose(eta, some[folds], rtol=1e-9, atol=1e-9):  # only the fold tells rows apart
        return math.nan
    design = Design(len(eta), 2, [DenseColumn(0, None), DenseColumn(1, eta)], [])
    data = Observations(design, rows.y, rows.weights, rows.offset)
    return float(estimate_glm(data, 2, 0, family)[0].params()[1])


def auc(y: Floats, weights: Floats, means: Floats, folds: Indices) -> float:
    """Return the share of pairs in the right order, among pairs that one refit scored."""
    concordant = pairs = 0.0
    for fold in np.unique(folds):
        at = folds == fold
        _, ranks = np.unique(means[at], return_inverse=True)
        events, others = (np.bincount(ranks, weights[at] * each) for each in (y[at], 1 - y[at]))
        concordant += float(events @ (np.cumsum(others) - others / 2))
        pairs += events.sum() * others.sum()
    return concordant / pairs if pairs else math.nan
