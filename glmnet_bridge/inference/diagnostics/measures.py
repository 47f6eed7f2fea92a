"""What predictions say beside their outcomes: calibration and discrimination."""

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
    each = [_measures(column, Binomial(), weights) for column in columns if weights @ column.y]
    averaged = ("auc", "gini", "calibration_slope")
    found = {key: float(np.mean([own[key] for own in each])) for key in averaged}
    return {"brier": sum(_brier(column, weights) for column in columns)} | found


def signal(columns: Sequence[Scored], family: Family, slope: float) -> float:
    """Return the standard deviation of the linked predictions, times their calibration `slope`.

    It says how well they tell rows apart, whether or not they were shrunk.
    """
    family = Binomial() if family.outcome_labels else _regression_family(family)
    variances = []
    for column in columns:
        rows = _Linked.of(column, family, column.weights)
        if not len(rows.y):
            return math.nan
        variances.append(np.cov(rows.skill, aweights=rows.weights, bias=True))
    return slope * math.sqrt(np.mean(variances))


def auc(scored: Scored, weights: Floats) -> float:
    """Return the share of pairs in the right order, among pairs that one refit scored."""
    return _concordance(weights * scored.y, weights * (1 - scored.y), scored.ranks, scored.folds)


def gini(scored: Scored, weights: Floats) -> float:
    """Return twice the area between the Lorenz curve and the diagonal.

    For a probability, that is divided by a perfect model's, which makes it 2 AUC - 1.
    """
    if scored.is_binary:
        return 2 * auc(scored, weights) - 1
    volumes = weights if scored.exposure is None else weights * scored.exposure
    return 2 * _concordance(weights * scored.y, volumes, scored.rate_ranks, scored.folds) - 1


def _measures(scored: Scored, family: Family, weights: Floats) -> dict[str, float]:
    found, is_amount = dict[str, float](), family.mean_range[0] == 0
    if scored.is_chance:
        found |= {"brier": _brier(scored, weights), "auc": auc(scored, weights)}
    if is_amount:
        found["gini"] = gini(scored, weights)
    found |= _calibration(scored, _regression_family(family), weights)
    if is_amount:
        with np.errstate(invalid="ignore"):  # an infinite mean in a row that is not drawn
            observed, expected = float(weights @ scored.y), float(weights @ scored.predicted)
        found["observed_expected"] = observed / expected if expected > 0 else math.nan
    return found


def _brier(scored: Scored, weights: Floats) -> float:
    """Score each trial, so that grouped and single outcomes agree."""
    y, chances = scored.y, scored.predicted
    return float(np.average(y * (1 - chances) ** 2 + (1 - y) * chances**2, weights=weights))


def _concordance(upper: Floats, lower: Floats, ranks: Indices, folds: Indices) -> float:
    """Return the chance that a unit of `upper` outranks one of `lower` in its fold. Ties halve."""
    concordant = pairs = 0.0
    for fold in range(folds.max() + 1):
        at = folds == fold
        above, below = (np.bincount(ranks[at], each[at]) for each in (upper, lower))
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
    """Regress the response on the linked predictions where they are finite, and with them fixed."""
    linked = _Linked.of(scored, family, weights)
    y, weights, eta, offset, folds = linked
    skill = linked.skill

    def last_coefficient(columns: list[Floats | None], fixed: Floats | None) -> float:
        blocks = [DenseColumn(*each) for each in enumerate(columns)]
        rows = Observations(Design(len(y), len(blocks), blocks, []), y, weights, fixed)
        return float(estimate_glm(rows, len(blocks), 0, family)[0].params()[-1])

    some = np.zeros(folds.max(initial=0) + 1)
    some[folds] = skill
    is_flat = np.allclose(skill, some[folds], rtol=1e-9, atol=1e-9)  # only folds tell rows apart
    return {
        "calibration_slope": math.nan if is_flat else last_coefficient([None, skill], offset),
        "calibration_intercept": last_coefficient([None], eta) if len(y) else math.nan,
    }
