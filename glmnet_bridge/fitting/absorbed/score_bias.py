"""What noisy absorbed effects add to the expected score of the other coefficients.

For one row, let u be the score and W the observed curvature of a single observation, w its weight,
and r the variance of its weighted score over the information wE[W]. That is 1 for trials and
frequencies, the weight itself for sampling weights, and the dispersion for a quasi family. With Sₗ
the information on the effects of the row's level, and Rₗ the same sum with each row times r,

    V = Σ Sₗ⁻¹,    C = Σ Sₗ⁻¹ Rₗ Sₗ⁻¹,    over the groupings (see `leverage.py`).

C is the covariance of the effects' errors. To second order in those errors, the row's score gains

    a = w E[ -r W V u + ½ tr(C u″) ],

with u″ the score's second derivatives in the effects. The first term comes of the row's own part in
its effects, and the second of the score's curvature.

References: Hahn and Newey (2004), Jackknife and analytical bias reduction for nonlinear panel
models. Fernández-Val and Weidner (2016), Individual and time effects in nonlinear panel models with
large N, T.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.absorbed.fit import AbsorbedProblem
from glmnet_bridge.fitting.absorbed.leverage import CountedGrouping, counted_groupings
from glmnet_bridge.fitting.weights import has_fractional_counts, variance_ratios
from glmnet_bridge.likelihoods.base import Curvature, JointCurvature, RowTerms
from glmnet_bridge.likelihoods.thresholds import Intervals
from glmnet_bridge.linalg.observations import Observations, Response

_STEP = 1e-4  # of a central difference in the linear predictor


class ScoreBias(ABC):
    """The terms a, for the rows of an absorbed problem. Only its informative rows have any.

    Attributes
    ----------
    share : float
        The number of effects for each observation that informs them.
    """

    def __init__(self, problem: AbsorbedProblem, eta: Floats, family: Family) -> None:
        absorbed = problem.absorbed
        rows = problem.rows.take(np.flatnonzero(absorbed.informative))
        self._family = family
        self._predictors = absorbed.effects.columns.predictors
        self._informative = absorbed.informative
        self._groupings = counted_groupings(absorbed)
        self._y = rows.y
        self._row_sizes = rows.sizes
        # Where a row's trials are not independent, the whole row is one observation.
        self._unit = np.ones(rows.n_rows)
        if rows.sizes is not None and family.given_sizes(rows.sizes) is not family:
            self._unit = rows.sizes
        self._weights = rows.weights_or_ones() / self._unit
        n_effects = sum(grouping.n_effects for grouping in self._groupings)
        dispersion = _dispersion(rows, eta[np.flatnonzero(absorbed.informative)], family, n_effects)
        self._ratios = dispersion * variance_ratios(rows)
        self.share = n_effects / float(self._sizes(self._groupings[0]).sum())

    @staticmethod
    def of(problem: AbsorbedProblem, eta: Floats, family: Family) -> "ScoreBias":
        if problem.is_compact:
            return _BiasOfOrderedClasses(problem, eta, family)
        has_classes = family.response_kind != "numeric" and family.dispersion_predictor is None
        return (_BiasOfClasses if has_classes else _SampleBias)(problem, eta, family)

    def by_row(self, eta: Floats) -> Floats:
        """Return a for each row, in the shape of η."""
        bias = np.zeros((len(eta), len(self._family.predictors)))
        bias[self._informative] = (self._weights * self._of_one(eta[self._informative])).T
        return bias.reshape(eta.shape)

    @abstractmethod
    def _of_one(self, eta: Floats) -> Floats:
        """Return a / w for the informative rows, with a row for each linear predictor."""

    def _sizes(self, grouping: CountedGrouping) -> Floats:
        """Return each level's number of observations T: with sampling weights, Kish's."""
        totals = grouping.sums(self._weights)
        variances = grouping.sums(self._weights * self._ratios)
        return np.divide(totals**2, variances, np.zeros(len(totals)), where=variances > 0)

    def _variances(self, weights: Floats, unbiased: bool) -> tuple[Floats, Floats]:
        """Return V and C. If they are to be `unbiased`, each level's are times T / (T - 1)."""
        inverse = np.zeros(weights.shape)
        covariance = np.zeros(weights.shape)
        for grouping in self._groupings:
            factor = np.full(grouping.n_levels, grouping.share)
            if unbiased:
                factor *= 1 + 1 / np.maximum(self._sizes(grouping) - 1, 1)
            bread = grouping.inverse_information(weights)
            meat = grouping.sums(self._ratios * weights)
            sandwich = (bread.T @ meat.T @ bread.T).T
            inverse += (factor * bread)[..., grouping.codes]
            covariance += (factor * sandwich)[..., grouping.codes]
        return inverse, covariance

    def _observed(self, eta: Floats, y: Floats) -> RowTerms[JointCurvature]:
        """Return the terms of a single observation in each row."""
        response = Response(y, self._unit, sizes=self._row_sizes)
        return self._family.joint_likelihood.evaluate(eta, response, Curvature.OBSERVED)

    def _with_effects(self, curvature: JointCurvature, predictors: Iterable[int]) -> Floats:
        """Return W between some linear predictors and those that have effects."""
        entry = curvature.by_row().entry
        return np.array([[entry(*sorted((j, k))) for k in self._predictors] for j in predictors])


class _BiasOfClasses(ScoreBias):
    """The expectation is a sum over the classes. Bartlett's third identity removes u″:

        a = w E[ W (C - rV) u + ½ (tr(CW) - uᵀCu) u ].

    For a binary response with r = 1, that is -½ h μ″(η) / μ′(η), with h the leverage. Fitted
    probabilities understate a level's variance by (T - 1) / T, which is allowed for. The correction
    of a weak logit coefficient is then exact for every T.
    """

    def _of_one(self, eta: Floats) -> Floats:
        family = self._family
        curvature = family.joint_likelihood.evaluate(
            eta, Response(self._y, self._weights)
        ).curvature
        weights = self._with_effects(curvature, self._predictors)
        inverse, covariance = self._variances(weights, unbiased=True)
        excess = covariance - self._ratios * inverse
        expected = np.zeros((len(family.predictors), len(eta)))
        for code in range(len(family.outcome_labels or (0, 1))):
            terms = self._observed(eta, np.full(len(eta), code, self._y.dtype))
            chance = np.exp(-terms.deviance / 2)
            score = np.atleast_2d(terms.score.T)
            of_effects = score[self._predictors]
            observed = self._with_effects(terms.curvature, range(len(score)))
            trace = np.einsum("jki,jki->i", covariance, observed[self._predictors])
            square = np.einsum("ji,jki,ki->i", of_effects, covariance, of_effects)
            moved = np.einsum("jki,ki->ji", excess, of_effects)
            values = np.einsum("tji,ji->ti", observed, moved) + (trace - square) / 2 * score
            expected += np.where(chance > 0, chance * values, 0.0)
        return expected


class _BiasOfOrderedClasses(_BiasOfClasses):
    """The same for an ordinal model, whose η is compact. Its effects enter one predictor."""

    def by_row(self, eta: Floats) -> Floats:
        n_rows = len(self._informative)
        is_kept = np.concatenate([self._informative, np.ones(len(eta) - n_rows, bool)])
        bias = np.zeros(len(eta))
        bias[is_kept] = self._of_rows(eta[is_kept])
        return bias

    def _of_rows(self, eta: Floats) -> Floats:
        information = sum(mass * terms.scores[0] ** 2 for mass, terms in self._each_class(eta))
        inverse, covariance = self._variances(np.reshape(information, (1, 1, -1)), unbiased=True)
        covariance = covariance[0, 0]
        excess = covariance - self._ratios * inverse[0, 0]
        bias = np.zeros(len(eta))
        move = np.zeros(len(eta))
        for mass, terms in self._each_class(eta):
            score = terms.scores[0]
            move[: len(score)] = mass * excess * score
            of_score = mass * covariance * (terms.by_row().entry(0, 0) - score**2) / 2
            bias += terms.times(move) + terms.pulled_back(*(of_score * terms.scores))
        return bias

    def _each_class(self, eta: Floats) -> Iterator[tuple[Floats, Intervals]]:
        """Yield each row's weight times its chance of a class, and its terms if it had that one."""
        for code in range(len(self._family.outcome_labels or ())):
            deviance, _, intervals = self._observed(eta, np.full(len(self._y), code))
            assert isinstance(intervals, Intervals)
            yield self._weights * np.exp(-deviance / 2), intervals


class _SampleBias(ScoreBias):
    """Each row's own response stands in for the expectation. The effects enter one predictor.

    Wu is then a product of residuals, which understates its expectation by (T - 1) / T.
    """

    def _of_one(self, eta: Floats) -> Floats:
        every = range(eta.shape[1])

        scales = self._family.given_sizes(self._row_sizes).eta_scales(eta)
        step = _STEP * (1.0 if scales is None else scales[:, 0])

        def with_first(shift: Floats | float) -> Floats:
            shifted = eta.copy()
            shifted[:, 0] += shift
            return self._with_effects(self._observed(shifted, self._y).curvature, every)[:, 0]

        score = self._observed(eta, self._y).score[:, 0]
        observed = with_first(0.0)
        second_derivative = (with_first(-step) - with_first(step)) / (2 * step)
        weights = (self._weights * observed[0])[None, None]
        inverse = self._variances(weights, unbiased=True)[0][0, 0]
        covariance = self._variances(weights, unbiased=False)[1][0, 0]
        return covariance * second_derivative / 2 - self._ratios * inverse * observed * score


def _dispersion(rows: Observations, eta: Floats, family: Family, n_effects: float) -> float:
    """Return Pearson's estimate for proportions that need not be binomial, and otherwise 1."""
    if not family.has_variance_function or np.isin(rows.y, (0, 1)).all():
        return 1.0
    if not (family.estimates_scale or has_fractional_counts(rows)):
        return 1.0
    pearson = family.pearson_statistic(rows.y, eta, rows.weights_or_ones() / variance_ratios(rows))
    df = rows.frequencies_or_ones().sum() - n_effects
    return pearson / df if df > 0 and pearson > 0 else 1.0
