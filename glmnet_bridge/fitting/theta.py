"""The negative binomial's shape, by maximum likelihood at given means."""

import math
from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Link
from glmnet_bridge.families.base import Family
from glmnet_bridge.families.discrete import theta_residual_terms
from glmnet_bridge.families.logs import digamma_excess
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.solvers.objective import Evaluation
from glmnet_bridge.solvers.scoring import Scoring

_LONGEST_STEP, _TOL = 1.5, 1e-7  # in log theta
_LARGEST = 1e8  # times the mean: beyond this the extra variance is lost in rounding


def _with_means(part: Observations, link: Link, coefs: Floats) -> Observations:
    """Keep the means where the offset was, for many evaluations at one set of coefficients."""
    return Observations(
        part.design, part.y, part.weights, link.inverse(part.linear_predictor(coefs))
    )


def _moments(part: Observations) -> Floats:
    y, mean, weights = part.y, part.offset, part.weights_or_ones()
    assert mean is not None
    return np.array([weights.dot((y - mean) ** 2 - y), weights.dot(mean**2), weights.dot(mean)])


def _count_table(part: Observations) -> tuple[Floats, Floats]:
    values, which = np.unique(part.y, return_inverse=True)
    return values, np.bincount(which, part.weights, len(values)).astype(np.float64)


def _mean_terms(part: Observations, theta: float) -> Floats:
    y, mean, weights = part.y, part.offset, part.weights_or_ones()
    assert mean is not None
    return np.array([weights.dot(terms) for terms in theta_residual_terms(y, mean, theta)])


class ThetaLikelihood:
    """The likelihood of theta for one response."""

    def __init__(self, data: Dataset, link: Link) -> None:
        self._data, self._link = data, link
        tables = zip(*data.gather(_count_table), strict=True)
        self._values, self._weights = map(np.concatenate, tables)

    def maximise(self, coefs: Floats, start: Family) -> tuple[Family, float]:
        """Return the family and theta's standard error. Without overdispersion it is infinite."""
        assert start.shape_parameter is not None
        theta, error = self._maximise(coefs, start.shape_parameter.value)
        return start.shape_parameter.at(theta), error

    def _maximise(self, coefs: Floats, start: float) -> tuple[float, float]:
        rows = self._data.apply(_with_means, self._link, coefs)
        excess, squares, means = rows.total(_moments)
        if excess <= 0 and start == math.inf:
            return math.inf, math.nan
        largest = _LARGEST * max(1.0, squares / means)
        score = _ShapeScore(rows, self._values, self._weights, math.log(largest))
        first = np.log([squares / excess if start == math.inf else start])
        found = Scoring(score, first, _TOL, 200).descend()
        if found.params[0] > score.largest:
            return math.inf, math.nan
        theta = math.exp(found.params[0] + found.evaluation.score[0])
        return theta, 1 / math.sqrt(score.curvature) if score.curvature > 0 else math.nan


@dataclass
class _ShapeScore:
    """Newton's step in log theta: its score over its curvature, the last of which is kept."""

    rows: Dataset
    values: Floats
    weights: Floats
    largest: float
    curvature: float = math.nan  # in theta itself

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        step = 0.0
        if params[0] <= self.largest:
            theta = np.exp(params)
            gains = digamma_excess(self.values + theta) - digamma_excess(theta)
            slope, second = gains @ self.weights + self.rows.total(_mean_terms, theta[0])
            self.curvature = -second
            step = slope / (theta[0] * -second) if second < 0 else math.copysign(1.0, slope)
        score = np.clip([step], -_LONGEST_STEP, _LONGEST_STEP)
        return Evaluation(0.0, score, DenseInformation(np.ones((1, 1))))

    def dispersion(self, deviance: float) -> float:
        return 1.0
