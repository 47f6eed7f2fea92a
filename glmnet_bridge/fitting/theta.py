"""The negative binomial's θ, by maximum likelihood at given means μ.

With ψ the digamma function, a count y has the score

    ∂ℓ/∂θ = ψ(y + θ) - ψ(θ) + log(θ / (θ + μ)) + (μ - y) / (θ + μ).

Its terms cancel as θ grows, so it is summed as two parts that do not. One depends only on y, and is
found once for each distinct count. Newton's method runs in log θ, from the estimate by moments.

Fitted effects and curves take up some of the variation, so that θ comes out too large. The adjusted
profile likelihood subtracts half the log-determinant of their information. With h a row's leverage
on them, that adds -½ h μ / (θ (θ + μ)) to its score.

References: Lawless (1987), Negative binomial and mixed Poisson regression. Cox and Reid (1987),
Parameter orthogonality and approximate conditional inference.
"""

import math
from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family, Link
from glmnet_bridge.families.discrete import theta_residual_terms
from glmnet_bridge.families.logs import digamma_excess
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.predictors.grouped import AnyLinearPredictor
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.solvers.objective import Evaluation
from glmnet_bridge.solvers.scoring import Scoring

# In log θ.
_LONGEST_STEP = 1.5
_TOL = 1e-7
_LARGEST = 1e8  # times the mean: beyond this the extra variance is lost in rounding


class ThetaLikelihood:
    """The likelihood of θ for one response."""

    def __init__(self, data: Dataset, link: Link) -> None:
        self._data = data
        self._link = link
        counts, weights = zip(*data.gather(_count_table), strict=True)
        self._counts = np.concatenate(counts)
        self._weights = np.concatenate(weights)

    def maximise(
        self,
        coefs: Floats,
        start: Family,
        predictor: AnyLinearPredictor | None = None,
        leverages: Floats | float | None = None,
    ) -> tuple[Family, float]:
        """Return the family and θ's standard error. Without overdispersion θ is infinite.

        The means are those of `predictor`, or else of the rows' own design, at `coefs`. The
        `leverages` give the adjusted likelihood: those of rows in memory, or one number that is
        every row's for each unit of its weight.
        """
        shape = start.shape_parameter
        assert shape is not None
        rows = self._data.apply(_with_means, self._link, predictor or LinearPredictor(), coefs)
        theta, error = self._maximise(rows, shape.value, leverages)
        return shape.at(theta), error

    def _maximise(
        self, rows: Dataset, start: float, leverages: Floats | float | None
    ) -> tuple[float, float]:
        excess_variance, squared_means, means = rows.total(_moments, leverages)
        if excess_variance <= 0 and start == math.inf:
            return math.inf, math.nan
        largest = _LARGEST * max(1.0, squared_means / means)
        score = _ThetaScore(rows, self._counts, self._weights, leverages, math.log(largest))
        first = np.log([squared_means / excess_variance if start == math.inf else start])
        solution = Scoring(score, first, _TOL, 200).descend()
        if solution.params[0] > score.largest:
            return math.inf, math.nan
        theta = math.exp(solution.params[0] + solution.evaluation.score[0])
        return theta, 1 / math.sqrt(score.curvature) if score.curvature > 0 else math.nan


@dataclass
class _ThetaScore:
    """Newton's step in log θ: its score over its curvature, the last of which is kept."""

    rows: Dataset
    counts: Floats
    weights: Floats
    leverages: Floats | float | None
    largest: float
    curvature: float = math.nan  # in θ itself

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        step = 0.0
        if params[0] <= self.largest:
            theta = np.exp(params)
            of_counts = digamma_excess(self.counts + theta) - digamma_excess(theta)
            of_means = self.rows.total(_mean_terms, theta[0], self.leverages)
            slope, second = of_counts @ self.weights + of_means
            self.curvature = -second
            step = slope / (theta[0] * -second) if second < 0 else math.copysign(1.0, slope)
        score = np.clip([step], -_LONGEST_STEP, _LONGEST_STEP)
        return Evaluation(0.0, score, DenseInformation(np.ones((1, 1))))

    def dispersion(self, deviance: float) -> float:
        return 1.0


def _with_means(
    part: Observations, link: Link, predictor: AnyLinearPredictor, coefs: Floats
) -> Observations:
    """Keep the means where the offset was, for many evaluations at one set of coefficients."""
    means = link.inverse(predictor.on_working(part, coefs))
    return Observations(part.design, part.y, part.weights, means)


def _moments(part: Observations, leverages: Floats | float | None) -> Floats:
    """Return the weighted sums of (y - μ)² - y, with hμ added for a leverage h, of μ² and of μ."""
    mean = part.offset
    assert mean is not None
    weights = part.weights_or_ones()
    excess = weights.dot((part.y - mean) ** 2 - part.y)
    if leverages is not None:
        excess += _by_row(leverages, weights).dot(mean)
    return np.array([excess, weights.dot(mean**2), weights.dot(mean)])


def _by_row(leverages: Floats | float, weights: Floats) -> Floats:
    return leverages if isinstance(leverages, np.ndarray) else leverages * weights


def _count_table(part: Observations) -> tuple[Floats, Floats]:
    """Return the distinct counts, and the weight of each."""
    counts, codes = np.unique(part.y, return_inverse=True)
    return counts, np.bincount(codes, part.weights, len(counts)).astype(np.float64)


def _mean_terms(part: Observations, theta: float, leverages: Floats | float | None) -> Floats:
    """Return the part of the score that depends on the means, and its derivative."""
    mean = part.offset
    assert mean is not None
    weights = part.weights_or_ones()
    terms = np.array([weights.dot(row) for row in theta_residual_terms(part.y, mean, theta)])
    if leverages is not None:
        adjustments = _by_row(leverages, weights) * mean / (2 * theta * (theta + mean))
        terms += [-adjustments.sum(), adjustments.dot(1 / theta + 1 / (theta + mean))]
    return terms
