"""The bias that absorbed effects give the coefficients of a binary or categorical response.

An effect that rests on T observations is noisy, and in a nonlinear model its noise does not average
out. So maximum likelihood overstates the coefficients β by about one part in T - 1, however many
groups there are: the incidental-parameter problem.

For one row, let u be the score and W the observed curvature of a single observation, w its weight,
and r the variance of its weighted score over the information wE[W]. That is 1 for trials and
frequencies, the weight itself for sampling weights, and the dispersion for a quasi family. With Sₗ
the information on the effects of the row's level, and Rₗ the same sum with each row times r,

    V = Σ Sₗ⁻¹,    C = Σ Sₗ⁻¹ Rₗ Sₗ⁻¹,    over the groupings (see `leverage.py`).

To second order in the effects' errors, the row adds to the expectation of the profile score

    a = w E[ W (C - rV) u + ½ (tr(CW) - uᵀCu) u ],

where the expectation is a sum over the classes. For a binary response with r = 1, this is
-½ h μ″(η) / μ′(η), with h the leverage. The bias is then B(β) = H⁻¹ Xᵀa, with H the information.

Two refinements matter in short panels. B is evaluated at the corrected coefficients, which solve

    β̃ = β̂ - B(β̃),

since at β̂ it is far too large when predictors are strong. And each level's terms are multiplied by
T / (T - 1), which makes the correction of a weak logit coefficient exact for every T. The effects
are fitted again at β̃. Near zero β̃ = (1 - s) β̂, where s is the number of effects for each
observation, and the variance of β̂ is H⁻¹ / (1 - s). So that of β̃ is taken as (1 - s) H⁻¹.

References: Hahn and Newey (2004), Jackknife and analytical bias reduction for nonlinear panel
models. Fernández-Val and Weidner (2016), Individual and time effects in nonlinear panel models with
large N, T.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.absorbed.fit import AbsorbedFit
from glmnet_bridge.fitting.absorbed.leverage import CountedGrouping, counted_groupings
from glmnet_bridge.fitting.absorbed.refit import EffectsRefit
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.weights import has_fractional_counts, variance_ratios
from glmnet_bridge.likelihoods.base import Curvature, JointCurvature
from glmnet_bridge.linalg.covariance import Covariance, LowRankCovariance
from glmnet_bridge.linalg.observations import Observations, Response
from glmnet_bridge.linalg.stacked import diagonal_weights
from glmnet_bridge.solvers.objective import Status

_FEWEST_OBSERVATIONS = 3.3  # for each effect: with 3, a probit keeps a bias of up to 9%
_TOL = 1e-5  # in standard errors
_MOST_ROUNDS = 50
_DAMPINGS = (0.05, 1.5)  # the least and the most of the gap to the fixed point that a round closes


class BiasCorrection(NamedTuple):
    """The `coefs` and the `deviance` of maximum likelihood, and s as the `share` of effects."""

    coefs: Floats
    deviance: float
    share: float


def correct_bias(
    rows: Observations, fit: AbsorbedFit, estimate: Estimate, family: Family
) -> tuple[Estimate, BiasCorrection | None]:
    """Return `estimate` with β̃ and the effects that go with it. `fit` is its unpenalised stage."""
    if estimate.status is not Status.CONVERGED or estimate.on_boundary:
        return estimate, None
    refit = EffectsRefit(rows, fit, estimate, family)
    is_free = refit.is_coefficient
    if not is_free.any():
        return estimate, None
    bias = _ScoreBias(fit, refit.eta, family)
    _require_long_panel(bias.n_observations / bias.n_effects, fit, family)
    share = bias.n_effects / bias.n_observations

    # A damped fixed-point iteration, whose damping follows the secant through the last two rounds.
    errors = np.sqrt(estimate.inverse_information.diagonal()[is_free])
    first_weight = diagonal_weights(refit.weights()).sum()
    damping = 1 - share
    last_gap = None
    for _ in range(_MOST_ROUNDS):
        if estimate.smoothing is None:
            inverse = refit.inverse_information()
        else:  # the penalties stay as they were chosen, so only the information's size is updated
            growth = diagonal_weights(refit.weights()).sum() / first_weight
            inverse = estimate.inverse_information.scaled(1 / growth)
        target = estimate.coefs - inverse.times(refit.pull_back(bias.by_row(refit.eta)))
        gap = (target - refit.coefs)[is_free] / errors
        if not np.abs(gap).max() > _TOL:
            break
        if last_gap is not None:
            change = gap - last_gap
            secant = -damping * (last_gap @ change) / (change @ change)
            damping = float(np.clip(secant, *_DAMPINGS))
        refit.move(damping * gap * errors)
        last_gap = gap
    if not np.abs(gap).max() <= _TOL:
        raise _refusal("The bias correction did not converge", fit, family)
    corrected = replace(
        estimate,
        linear=replace(estimate.linear, params=refit.coefs),
        inverse_information=scaled_in_coefficients(inverse, 1 - share),
        deviance=estimate.deviance + refit.added_deviance(),
    )
    return corrected, BiasCorrection(estimate.coefs, estimate.deviance, share)


def scaled_in_coefficients(covariance: Covariance, factor: float) -> Covariance:
    """Scale the coefficients' covariance, but not what the effects vary by on their own."""
    if isinstance(covariance, LowRankCovariance):
        return replace(covariance, core=factor * covariance.core)
    return covariance.scaled(factor)


class _ScoreBias:
    """The terms a, for the rows of an absorbed problem. Only informative rows have any."""

    def __init__(self, fit: AbsorbedFit, eta: Floats, family: Family) -> None:
        absorbed = fit.problem.absorbed
        self._family = family
        self._predictors = absorbed.effects.columns.predictors
        self._informative = absorbed.informative
        self._groupings = counted_groupings(absorbed)
        self.n_effects = sum(grouping.n_effects for grouping in self._groupings)
        rows = fit.problem.rows.take(np.flatnonzero(absorbed.informative))
        self._y = rows.y
        self._weights = rows.weights_or_ones()
        self._ratios = self._variance_ratios(rows, eta[absorbed.informative])
        sizes = [self._sizes(grouping) for grouping in self._groupings]
        self.n_observations = float(sizes[0].sum())
        self._inflations = [1 + 1 / np.maximum(size - 1, 1) for size in sizes]  # T / (T - 1)

    def by_row(self, eta: Floats) -> Floats:
        """Return a for each row, in the shape of η."""
        informative_eta = eta[self._informative]
        inverse, covariance = self._variances(informative_eta)
        excess = covariance - self._ratios * inverse
        width = len(self._family.predictors)
        expected = np.zeros((width, len(informative_eta)))
        for chance, score, curvature in self._classes(informative_eta):
            of_effects = score[self._predictors]
            columns = self._entries(curvature, range(width))
            trace = np.einsum("jki,jki->i", covariance, columns[self._predictors])
            square = np.einsum("ji,jki,ki->i", of_effects, covariance, of_effects)
            pulled = np.einsum("jki,ki->ji", excess, of_effects)
            terms = np.einsum("tji,ji->ti", columns, pulled) + (trace - square) / 2 * score
            expected += np.where(chance > 0, chance * terms, 0.0)
        bias = np.zeros((len(eta), width))
        bias[self._informative] = (self._weights * expected).T
        return bias.reshape(eta.shape)

    def _variance_ratios(self, rows: Observations, eta: Floats) -> Floats:
        """Return r."""
        family = self._family
        ratios = variance_ratios(rows)
        if not family.has_variance_function or np.isin(rows.y, (0, 1)).all():
            return ratios
        if not (family.estimates_scale or has_fractional_counts(rows)):
            return ratios
        pearson = family.pearson_statistic(rows.y, eta, self._weights / ratios)
        df = rows.frequencies_or_ones().sum() - self.n_effects
        return ratios * pearson / df if df > 0 and pearson > 0 else ratios

    def _sizes(self, grouping: CountedGrouping) -> Floats:
        """Return T for each level of a grouping: with sampling weights, Kish's effective size."""
        totals = grouping.sums(self._weights)
        variances = grouping.sums(self._weights * self._ratios)
        return np.divide(totals**2, variances, np.zeros(len(totals)), where=variances > 0)

    def _variances(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return V and C."""
        response = Response(self._y, self._weights)
        curvature = self._family.joint_likelihood.evaluate(eta, response).curvature
        weights = self._entries(curvature, self._predictors)
        inverse = np.zeros(weights.shape)
        covariance = np.zeros(weights.shape)
        for grouping, inflation in zip(self._groupings, self._inflations, strict=True):
            bread = grouping.inverse_information(weights)
            meat = grouping.sums(self._ratios * weights)
            sandwich = (bread.T @ meat.T @ bread.T).T
            inverse += (grouping.share * inflation * bread)[..., grouping.codes]
            covariance += (grouping.share * inflation * sandwich)[..., grouping.codes]
        return inverse, covariance

    def _classes(self, eta: Floats) -> Iterator[tuple[Floats, Floats, JointCurvature]]:
        """Yield each class's probability, with u and W as they would be if every row had it."""
        for code in range(len(self._family.outcome_labels or (0, 1))):
            response = Response(np.full(len(eta), code, self._y.dtype))
            terms = self._family.joint_likelihood.evaluate(eta, response, Curvature.OBSERVED)
            yield np.exp(-terms.deviance / 2), np.atleast_2d(terms.score.T), terms.curvature

    def _entries(self, curvature: JointCurvature, predictors: Iterable[int]) -> Floats:
        """Return W between some linear predictors and those that have effects."""
        entry = curvature.by_row().entry
        return np.array([[entry(*sorted((j, k))) for k in self._predictors] for j in predictors])


def _require_long_panel(size: float, fit: AbsorbedFit, family: Family) -> None:
    if size < _FEWEST_OBSERVATIONS:
        raise _refusal(
            f"With {size:.1f} observations for each absorbed effect, the coefficients are biased "
            "away from zero by more than can be corrected",
            fit,
            family,
        )


def _refusal(cause: str, fit: AbsorbedFit, family: Family) -> DataError:
    name = fit.problem.absorbed.effects.groupings[0].name
    if family.given_set_totals() is not None:
        exact = f"Add strata({name}) to the formula in place of absorbing it"
    else:
        exact = f"Fit a binary logit with strata({name}) in the formula"
    return DataError(
        f"{cause}. {exact}, which has no such bias, or use (1 | {name}). "
        "bias_correction=False gives the biased fit."
    )
