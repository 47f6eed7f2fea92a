"""What predictions say beside their outcomes: calibration and discrimination.

With η the link of a prediction, the calibration slope is b in the regression g(E y) = a + bη, and
the calibration intercept is a where b is held at 1. They are 1 and 0 for a calibrated model.

Reference: Cox (1958), Two further applications of a model for binary regression.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families import Binomial, Family, Gaussian, Poisson
from glmnet_bridge.fitting.glm import estimate_glm
from glmnet_bridge.inference.scored import Scored
from glmnet_bridge.linalg.blocks import DenseColumn
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations


def fit_measures(
    columns: Sequence[Scored], family: Family, times: Floats | float = 1.0
) -> dict[str, float]:
    """Return the measures that suit a family, with each row counted some number of `times`.

    For classes, Brier's score adds up those of each class against the rest, and the others average.
    """
    weights = columns[0].weights * times
    if not family.outcome_labels:
        return _measures(columns[0], family, weights)
    by_class = [_measures(column, Binomial(), weights) for column in columns if weights @ column.y]
    averaged = ("auc", "gini", "calibration_slope")
    averages = {key: float(np.mean([measures[key] for measures in by_class])) for key in averaged}
    return {"brier": sum(_brier(column, weights) for column in columns)} | averages


def signal(columns: Sequence[Scored], family: Family, slope: float, times: Floats | float) -> float:
    """Return the standard deviation of the linked predictions, times their calibration `slope`.

    It says how well they tell rows apart, whether or not they were shrunk.
    """
    family = Binomial() if family.outcome_labels else _regression_family(family)
    variances = []
    for column in columns:
        rows = _Linked.of(column, family, column.weights * times)
        if not len(rows.y):
            return math.nan
        variances.append(np.cov(rows.skill, aweights=rows.weights, bias=True))
    return slope * math.sqrt(np.mean(variances))


def auc(scored: Scored, weights: Floats) -> float:
    """Return the share of pairs in the right order, among pairs that one refit scored."""
    return _concordance(weights * scored.y, weights * (1 - scored.y), scored.ranks, scored.folds)


def ks(scored: Scored) -> float:
    """Return the widest gap between the events' and the others' distributions of predictions."""
    events = np.cumsum(np.bincount(scored.ranks, scored.weights * scored.y))
    others = np.cumsum(np.bincount(scored.ranks, scored.weights * (1 - scored.y)))
    if not (events[-1] and others[-1]):
        return math.nan
    return float(np.abs(events / events[-1] - others / others[-1]).max())


def gini(scored: Scored, weights: Floats) -> float:
    """Return twice the area between the Lorenz curve and the diagonal.

    For a probability, that is divided by a perfect model's, which makes it 2 AUC - 1.
    """
    if scored.is_binary:
        return 2 * auc(scored, weights) - 1
    volumes = weights if scored.exposure is None else weights * scored.exposure
    return 2 * _concordance(weights * scored.y, volumes, scored.rate_ranks, scored.folds) - 1


def _measures(scored: Scored, family: Family, weights: Floats) -> dict[str, float]:
    measures = dict[str, float]()
    is_amount = family.mean_range[0] == 0
    if scored.is_chance:
        measures |= {"brier": _brier(scored, weights), "auc": auc(scored, weights)}
    if is_amount:
        measures["gini"] = gini(scored, weights)
    measures |= _calibration(scored, _regression_family(family), weights)
    if scored.in_doubt:
        measures |= dict.fromkeys(measures.keys() & {"gini", "calibration_slope"}, math.nan)
    if is_amount:
        with np.errstate(invalid="ignore"):  # an infinite mean in a row that is not drawn
            observed = float(weights @ scored.y)
            expected = float(weights @ scored.predicted)
        measures["observed_expected"] = observed / expected if expected > 0 else math.nan
    return measures


def _brier(scored: Scored, weights: Floats) -> float:
    """Score each trial, so that grouped and single outcomes agree."""
    y = scored.y
    chances = scored.predicted
    return float(np.average(y * (1 - chances) ** 2 + (1 - y) * chances**2, weights=weights))


def _concordance(upper: Floats, lower: Floats, ranks: Indices, folds: Indices) -> float:
    """Return the chance that a unit of `upper` outranks one of `lower` in its fold. Ties halve."""
    concordant = pairs = 0.0
    for fold in range(folds.max() + 1):
        at = folds == fold
        above = np.bincount(ranks[at], upper[at])
        below = np.bincount(ranks[at], lower[at])
        concordant += float(above @ (np.cumsum(below) - below / 2))
        pairs += float(above.sum() * below.sum())
    return concordant / pairs if pairs else math.nan


def _regression_family(family: Family) -> Family:
    """Where a deviance needs more than the mean, a quasi-likelihood still calibrates that."""
    if family.has_variance_function:
        return family
    return Poisson() if family.mean_range[0] == 0 and family.link.name == "log" else Gaussian()


class _Linked(NamedTuple):
    """The rows whose linked prediction `eta` is finite. `skill` is that without the offset."""

    y: Floats
    weights: Floats
    eta: Floats
    offset: Floats | None
    folds: Indices

    @classmethod
    def of(cls, scored: Scored, family: Family, weights: Floats) -> "_Linked":
        eta = family.link(scored.predicted)
        low, high = family.eta_range
        usable = np.flatnonzero((eta > low) & (eta < high) & (weights > 0))
        offset = None
        if scored.offset is not None and scored.link == family.link:
            offset = scored.offset[usable]
        return cls(scored.y[usable], weights[usable], eta[usable], offset, scored.folds[usable])

    @property
    def skill(self) -> Floats:
        return self.eta if self.offset is None else self.eta - self.offset


def _calibration(scored: Scored, family: Family, weights: Floats) -> dict[str, float]:
    """Return the calibration slope and intercept, where the linked prediction is finite."""
    linked = _Linked.of(scored, family, weights)
    y, weights, eta, offset, folds = linked
    covariate = linked.skill

    def last_coefficient(columns: list[Floats | None], fixed: Floats | None) -> float:
        blocks = [DenseColumn(position, values) for position, values in enumerate(columns)]
        rows = Observations(Design(len(y), len(blocks), blocks, []), y, weights, fixed)
        return float(estimate_glm(rows, len(blocks), 0, family)[0].params()[-1])

    one_per_fold = np.zeros(folds.max(initial=0) + 1)
    one_per_fold[folds] = covariate
    is_flat = np.allclose(
        covariate, one_per_fold[folds], rtol=1e-9, atol=1e-9
    )  # only folds tell rows apart
    return {
        "calibration_slope": math.nan if is_flat else last_coefficient([None, covariate], offset),
        "calibration_intercept": last_coefficient([None], eta) if len(y) else math.nan,
    }
