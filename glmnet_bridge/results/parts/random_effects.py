"""Random effects as a part of a fit, beside coefficients or a network."""

import copy
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.estimate import VarianceChanges, Variances
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.covariance.satterthwaite import Satterthwaite
from glmnet_bridge.inference.effects.population import (
    LINKS_WITH_POLE,
    Population,
    Random,
    TermDistribution,
)
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.inference.summary import TextTable
from glmnet_bridge.inference.tests.wald import critical_values
from glmnet_bridge.linalg.covariance import Covariance, valid_variances
from glmnet_bridge.linalg.crossed_covariance import CrossedCovariance
from glmnet_bridge.linalg.iterative_corner import IterativeInverse
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.part import Part
from glmnet_bridge.results.parts.variance_report import VarianceReport
from glmnet_bridge.storage.linear import VARIANCES
from glmnet_bridge.storage.schema import Schema
from glmnet_bridge.supported.features import Feature

FitT = TypeVar("FitT", bound=FittedModel)

_LEAST_DF = 4.0  # where a variance is barely above zero, its relative error has no bound
#: What tables and plots of effects say of themselves.
LABELS: dict[Random, str] = {
    "average": "averaged over groups",
    True: "given each group's effect",
    False: "for a typical group",
}


@dataclass(frozen=True, eq=False)
class RandomEffectsPart(Part):
    """The effects' `variances`. The effects themselves are among the main part's coefficients.

    `random` is how predictions treat them. It is True, except in the views of `with_random`.
    """

    variances: Variances
    random: Random = True

    key = "random effects"
    schema: ClassVar[Schema] = {"variances": VARIANCES}

    def population(self, fit: FittedModel, of_new_groups: bool = False) -> Population:
        """Return the fitted distribution of the effects.

        Maximum likelihood understates the spread of a few groups, so new ones take REML's.
        """
        variances = self.variances
        estimate = fit._main.linear_estimate
        changes = variances.changes or _changes_from_log_errors(variances)
        n_errors = len(changes.covariances[0])
        n_sets = estimate.linear.n_sets
        coef_changes = np.zeros((n_errors, n_sets, len(estimate.coefs) // n_sets))
        coef_changes[..., : changes.coefs.shape[2]] = changes.coefs
        covariances = _of_new_groups(variances, changes) if of_new_groups else variances.covariances
        of_terms = zip(fit._spec.layout.random, covariances, changes.covariances, strict=True)
        distributions = [TermDistribution(*of_term) for of_term in of_terms]
        by_error = coef_changes.reshape(n_errors, -1)
        return Population(fit.family, distributions, by_error, changes.centres)

    def amend_surface(self, fit: FittedModel, surface: Surface) -> Surface:
        if self.random is True:
            return surface
        surface = surface._replace(left_out=fit._spec.layout.random)
        # The effects of matched sets are on the log odds, which are linear in the random effects.
        if self.random is False or surface.relative is not None:
            return surface
        population = self.population(fit)
        return surface if population.is_linear else surface._replace(population=population)

    @property
    def marginal(self) -> Variances:
        return self.variances

    def report(self, fit: FittedModel) -> VarianceReport:
        variances = self.variances
        # Beside a network, the fitter's residual variance did not count the network's weights.
        if fit._has(Feature.NETWORK) and fit.scale > 0:
            variances = variances._replace(dispersion=fit.scale)
        return VarianceReport(fit._spec, fit.family, variances)

    def effects(self, fit: FittedModel, alpha: float) -> dict[str, pd.DataFrame]:
        """Return each grouping's table of effects."""
        report = self.report(fit)
        estimate = fit._main.linear_estimate
        inference = fit._main.linear_inference(fit)
        assert inference.covariance is not None
        places = report.random_columns(np.arange(len(estimate.coefs)))
        estimates = report.random_columns(estimate.params())
        variances = valid_variances(inference.covariance.diagonal()[places])
        dfs = np.full(places.shape, inference.default_df)
        if isinstance(rule := inference.rule, Satterthwaite):
            dfs = rule.of_products(lambda matrix: matrix[places.ravel()], variances.ravel())
            dfs = np.nan_to_num(dfs, nan=np.inf, posinf=np.inf).reshape(places.shape)
        conditional_sds = self.variances.errors.reshape(places.shape)
        dfs = _allowing_for_shrinkage(report, dfs, conditional_sds**2, variances)
        if (at_zero := self.variances.at_zero) is not None:
            is_zero = conditional_sds == 0
            variances = np.where(is_zero, at_zero.of_effects.reshape(places.shape) ** 2, variances)
            dfs = np.where(is_zero, _LEAST_DF, dfs)
        margins = critical_values(alpha, dfs) * np.sqrt(variances)
        columns = {
            "estimate": estimates + 0.0,  # which turns -0 into 0
            "std_error": np.sqrt(variances),
            "rows": self.variances.counts,
            "conf_low": estimates - margins,
            "conf_high": estimates + margins,
            "conditional_sd": conditional_sds,
        }
        return report.effects(columns)

    def tables(self, fit: FittedModel, alpha: float, exponentiate: bool) -> list[TextTable]:
        return self.report(fit).tables(alpha)

    def notes(self, fit: FittedModel, exponentiate: bool) -> list[str]:
        conditional = "The deviance and fitted values are conditional on each group's effect."
        if fit._has(Feature.RISK_SETS):
            conditional = "Hazard ratios compare rows of the same frailty, which is log-normal."
        notes = [*self.report(fit).notes(), conditional]
        notes += _iteration_notes(fit._main.linear_estimate.inverse_information)
        if fit._has(Feature.NETWORK):
            notes.append(f"The variables' effects are {LABELS[self.in_summary(fit)]}.")
        return notes

    def in_summary(self, fit: FittedModel) -> Random:
        """Return how the effects in a network's summary treat the groups.

        Under an inverse link there may be no average, and a file of format 2 holds none.
        """
        is_from_format_2 = self.variances.changes is None
        return True if is_from_format_2 or fit.family.link.name in LINKS_WITH_POLE else "average"


def with_random(fit: FitT, random: Random, default: Random) -> FitT:
    """Return a view of a fit, whose predictions treat the random effects as `random` says."""
    if not isinstance(random, str | int | np.bool_) or random not in LABELS:
        raise ValueError(f"random must be 'average', True or False; got {random!r}.")
    random = random if isinstance(random, str) else bool(random)
    part = fit._find(RandomEffectsPart)
    if part is None and random != default:
        raise ValueError("This model has no random effects, so it would ignore random=.")
    if part is None or random is True:
        return fit
    # A copy keeps the caches, which hold all that a loaded fit knows of its rows.
    view = copy.copy(fit)
    others = (*(other for other in fit._others if other is not part), replace(part, random=random))
    vars(view).update(_spec=_not_reading_groupings(fit._spec), _others=others)
    vars(view).pop("_surface", None)
    return view


def without_random_effects(fit: FitT) -> FitT:
    """Return a fit whose random effects are all zero, and which does not read their groupings."""
    spec = fit._spec
    if not spec.layout.random:
        return fit
    estimate = fit._main.linear_estimate
    # The random columns come last, and none is ever dropped from the working columns.
    n_random = len(spec.column_names) - spec.layout.random[0].start
    coefs = estimate.coefs.reshape(estimate.linear.n_sets, -1).copy()
    coefs[:, -n_random:] = 0
    estimate = replace(estimate, linear=replace(estimate.linear, params=coefs.ravel()))
    return replace(
        fit, _spec=_not_reading_groupings(spec), _main=fit._main.with_linear_estimate(estimate)
    )


def _iteration_notes(inverse: Covariance) -> list[str]:
    if not (isinstance(inverse, CrossedCovariance) and isinstance(inverse.inner, IterativeInverse)):
        return []
    error = inverse.inner.for_search.logdet_error / 2
    return [
        "The crossed groupings are too large for an exact determinant, so the log-likelihood is an "
        f"estimate, with a standard error of {error:.2g}."
    ]


def _of_new_groups(variances: Variances, changes: VarianceChanges) -> tuple[Floats, ...]:
    """Return each term's covariance as REML has it, with a plausible value for each zero."""
    if variances.at_zero is None:
        return changes.centres
    edges = np.cumsum([len(centre) for centre in changes.centres])
    by_term = np.split(variances.at_zero.of_sds, edges[:-1])
    return tuple(
        centre + np.diag(np.where(centre.diagonal() == 0, errors**2, 0))
        for centre, errors in zip(changes.centres, by_term, strict=True)
    )


def _allowing_for_shrinkage(
    report: VarianceReport, dfs: Floats, conditional: Floats, variances: Floats
) -> Floats:
    """Lower the degrees of freedom of effects whose variances rest on an estimated σ².

    A conditional variance c = 1 / (1 / σ² + information) has dc = (c² / σ²) d log σ². It errs
    together with the rest, and a variance on ν degrees of freedom has the relative error √(2 / ν).
    """
    priors = np.concatenate([covariance.diagonal() for covariance in report.variances.covariances])
    of_log_priors = 2 * report.by_effect(report.variances.log_errors)
    with np.errstate(divide="ignore", invalid="ignore"):
        errors = conditional**2 / report.by_effect(priors) * of_log_priors
        relative_errors = np.sqrt(2 / dfs) + np.nan_to_num(errors / variances)
        return np.maximum(2 / relative_errors**2, np.minimum(dfs, _LEAST_DF))


def _not_reading_groupings(spec: DesignSpec) -> DesignSpec:
    still_read = {term.call.grouping for term in spec.layout.absorbed}
    return spec.not_reading({term.call.grouping for term in spec.layout.random} - still_read)


def _changes_from_log_errors(variances: Variances) -> VarianceChanges:
    """Give each standard deviation an independent error: all that a file of format 2 holds."""
    sizes = [len(covariance) for covariance in variances.covariances]
    log_errors = np.diag(np.nan_to_num(variances.log_errors[: sum(sizes)]))
    by_term: list[Floats] = np.split(log_errors, np.cumsum(sizes)[:-1], axis=1)
    changes = tuple(
        covariance * (errors[:, :, None] + errors[:, None, :])
        for covariance, errors in zip(variances.covariances, by_term, strict=True)
    )
    return VarianceChanges(variances.covariances, changes, np.zeros((sum(sizes), 1, 0)))
