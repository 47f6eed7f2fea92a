"""Unpenalised coefficients as the main part of a fit: a GLM, or an additive or mixed model."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices, Label
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.boundary import has_edges
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.linear import fit_linear
from glmnet_bridge.fitting.model import Model
from glmnet_bridge.fitting.null import null_deviance
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.inference import goodness
from glmnet_bridge.inference.coefficients import Coefficients, shown_params
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.covariance.cluster_df import ClusterRule
from glmnet_bridge.inference.covariance.dispersion_df import DispersionRule, pooled_df
from glmnet_bridge.inference.covariance.robust import Sandwich
from glmnet_bridge.inference.covariance.subgroups import SubgroupDf
from glmnet_bridge.inference.effects.marginal import Margins
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.inference.goodness import Goodness
from glmnet_bridge.inference.prediction import linear_variances
from glmnet_bridge.inference.ratios import CoefficientScale
from glmnet_bridge.inference.summary import TextTable, format_count
from glmnet_bridge.inference.tests import submodels
from glmnet_bridge.inference.tests.score import NullFit
from glmnet_bridge.inference.tests.wald import wald_frame, with_df
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.results.caching import once_per_fit
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.results.coefficient_tables import coefficient_tables
from glmnet_bridge.results.common_summary import without_rounding_error
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.part import Fitted, MainPart
from glmnet_bridge.results.parts.absorbed import AbsorbedPart, separated_groupings
from glmnet_bridge.results.parts.linear_cautions import (
    drift_cautions,
    estimate_cautions,
    sandwich_cautions,
)
from glmnet_bridge.results.parts.linear_inference import linear_inference
from glmnet_bridge.results.parts.linear_sandwich import linear_sandwich
from glmnet_bridge.results.parts.linear_summary import (
    estimated_shape_notes,
    linear_layout,
    marginal_likelihood_notes,
    method_name,
)
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart
from glmnet_bridge.results.summary import Facts, SummaryHeader
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Status, history_frame
from glmnet_bridge.storage.linear import ESTIMATE, OPTIONS
from glmnet_bridge.storage.parts import DISPERSION_RULE, SANDWICH
from glmnet_bridge.storage.schema import ARRAY, Maybe, Schema
from glmnet_bridge.supported.features import Feature
from glmnet_bridge.supported.requests import refuse


def fit_coefficients(model: Model, options: GLMOptions, start: Floats | None = None) -> Fitted:
    """Run the linear fitter, and put what it found in the form that results hold."""
    fit = fit_linear(model, options, start)
    main = LinearPart(fit.estimate, options, start)
    return Fitted(fit.family, main, fit.variances, fit.absorption, fit.dependence)


@dataclass(frozen=True, eq=False)
class LinearPart(MainPart):
    """The `estimate` of a linear predictor, with the `options` and any `start` of its fit."""

    estimate: Estimate
    options: GLMOptions
    start: Floats | None = None

    key = "coefficients"
    schema: ClassVar[Schema] = {"estimate": ESTIMATE, "options": OPTIONS, "start": Maybe(ARRAY)}
    statistics_schema: ClassVar[Schema] = {
        "sandwich": Maybe(SANDWICH),
        "cluster_dfs": Maybe(ARRAY),
        "dispersion_rule": Maybe(DISPERSION_RULE),
    }

    @property
    def features(self) -> tuple[Feature, ...]:
        return (Feature.COEFFICIENTS,)

    # The fit

    @property
    def deviance(self) -> float:
        return self.estimate.deviance

    @property
    def converged(self) -> bool:
        return self.estimate.status is Status.CONVERGED

    @property
    def on_boundary(self) -> bool:
        return self.estimate.on_boundary

    @property
    def method(self) -> str:
        return self.options.control.method

    @property
    def n_iter(self) -> int:
        return max(len(self.estimate.history) - 1, 0)

    @property
    def cov_type(self) -> str:
        return self.options.cov_type

    def history(self, fit: FittedModel) -> pd.DataFrame:
        history = history_frame(self.estimate.history)
        smoothing = self.estimate.smoothing
        chose_smoothness = smoothing is not None and smoothing.penalty.any()
        if chose_smoothness and not fit._has(Feature.RANDOM_EFFECTS):
            return history.rename(columns={"deviance": "reml"})
        return history

    @once_per_fit
    def params_history(self, fit: FittedModel) -> pd.DataFrame:
        """Return each iterate, by running the solver again: to keep them would slow every fit."""
        control = replace(self.options.control, progress=False, keeps_iterates=True)
        options = replace(self.options, control=control)
        again = fit_linear(Model(fit._rows(), options.family), options, self.start).estimate
        history = self.estimate.history
        is_whole = len(again.iterates) == len(again.history) > 0 and len(history) > 0
        if not (is_whole and math.isclose(again.history[0].deviance, history[0].deviance)):
            refuse(
                "params_history",
                "The solver's steps cannot be repeated, as when a log barrier has kept the means "
                "in range. See history for the deviances.",
            )
        shown = self.shown_positions(fit)
        values = []
        for basis, coefs in again.iterates:
            linear = replace(again.linear, basis=basis, params=coefs)
            iterate = replace(again, linear=linear, limits=None)
            if len(basis.kept) > len(again.basis.kept):  # from before a separation was found
                iterate = replace(iterate, separation=None)
            values.append(shown_params(iterate, shown, fit.family))
        return pd.DataFrame(values, columns=self.index(fit)).rename_axis("iteration")

    def surface(self, fit: FittedModel) -> Surface:
        estimate = self.estimate
        return Surface(estimate, fit.family, estimate.alias_probe, estimate.separation)

    @property
    def linear_estimate(self) -> Estimate:
        return self.estimate

    def with_linear_estimate(self, estimate: Estimate) -> Self:
        return replace(self, estimate=estimate)

    def refit(self, fit: FittedModel, training: Training) -> Fitted:
        control = replace(self.options.control, progress=False)
        options = replace(self.options, control=control, is_refit=True)
        model = Model(training, options.family, options.correlation)
        return fit_coefficients(model, options, self._warm_start(fit, training.spec))

    def _warm_start(self, fit: FittedModel, spec: DesignSpec) -> Floats | None:
        """Return the coefficients as the start of a refit, if its columns are the same."""
        control = self.options.control
        is_finite = self.converged and not (self.on_boundary or len(self.estimate.separated))
        # A rough fit would stop near its start, and so carry the rows held out with it.
        is_exact = control.second_order and control.tol <= Control.tol
        has_same_columns = spec.column_names == fit._spec.column_names
        takes_a_start = not (spec.layout.grouped or has_edges(fit.family))
        if not (is_finite and is_exact and has_same_columns and takes_a_start):
            return None
        return self.estimate.basis.to_original(self.estimate.coefs)

    # The coefficients that users are shown, which leave out those of smooths and groupings

    @once_per_fit
    def coefficient_names(self, fit: FittedModel) -> tuple[str, ...]:
        return fit.family.coefficient_names(fit._spec.parametric_names)

    def shown_positions(self, fit: FittedModel) -> Indices:
        return self.estimate.positions(np.arange(fit._spec.layout.n_parametric))

    def shown_values(self, fit: FittedModel) -> Floats:
        return shown_params(self.estimate, self.shown_positions(fit), fit.family)

    def params(self, fit: FittedModel) -> pd.Series | pd.DataFrame:
        return self.labelled(fit, self.shown_values(fit))

    def index(self, fit: FittedModel) -> pd.Index:
        """Return the labels of a table with a row for each coefficient."""
        if not fit.family.has_reference_class:
            return _shared_index(self.coefficient_names(fit)).view()
        levels = [_modelled_classes(fit.family), fit._spec.parametric_names]
        return pd.MultiIndex.from_product(levels, names=["class", "coefficient"])

    def labelled(self, fit: FittedModel, values: Floats) -> pd.Series | pd.DataFrame:
        """Label a value for each coefficient. A multinomial has a column for each class."""
        if not fit.family.has_reference_class:
            return pd.Series(values.copy(), index=self.index(fit), copy=False)
        classes = _modelled_classes(fit.family)
        by_class = values.reshape(len(classes), -1).T
        return pd.DataFrame(by_class, list(fit._spec.parametric_names), classes, copy=True)

    def tidy(self, fit: FittedModel, exponentiate: bool, alpha: float) -> pd.DataFrame:
        coefficients = self.wald(fit)
        table = wald_frame(
            self.index(fit),
            coefficients.params(),
            coefficients.errors,
            alpha,
            coefficients.dfs,
            exponentiate,
            CoefficientScale.of(fit.family, fit._spec),
        )
        if fit._has(Feature.DISTILLED):  # whose terms were kept for their small p-values
            table["pvalue"] = table["pvalue"].where(table.index.get_level_values(-1) == "Intercept")
        return with_df(table, coefficients.dfs)

    def aliased(self, fit: FittedModel) -> list[str]:
        names = fit._spec.parametric_names
        return [names[j] for j in self.estimate.aliased_columns if j < len(names)]

    def separated(self, fit: FittedModel) -> list[str]:
        groupings = separated_groupings(fit._spec, self.estimate)
        return self.infinite_coefficients(fit) + groupings

    def infinite_coefficients(self, fit: FittedModel) -> list[str]:
        """Name the coefficients that have no finite estimate, apart from absorbed effects."""
        if self.estimate.limits is not None:
            return list(self.limits(fit))
        if not len(self.estimate.separated):
            return []
        spec = fit._spec
        names = fit.family.coefficient_names(spec.column_names)
        is_fixed = self.estimate.separated % len(spec.column_names) < spec.layout.n_fixed
        return [names[j] for j in self.estimate.separated[is_fixed]]

    def limits(self, fit: FittedModel) -> dict[str, float]:
        """Return what each coefficient that drifts tends to, a smooth's straight line included."""
        if self.estimate.limits is None:
            return {}
        spec = fit._spec
        limits = dict(zip(self.coefficient_names(fit), self.shown_values(fit), strict=True))
        names = fit.family.coefficient_names(spec.column_names)
        of_smooths = range(len(spec.parametric_names), spec.layout.n_fixed)
        for j in self.estimate.separated:
            if j % len(spec.column_names) in of_smooths:
                limits[names[j]] = self.estimate.limits[j]
        aliased = self.aliased(fit)
        return {
            name: limit
            for name, limit in limits.items()
            if not math.isfinite(limit) and name not in aliased
        }

    # Degrees of freedom and likelihoods

    def edf(self, fit: FittedModel) -> float:
        return self.estimate.edf

    def df_model(self, fit: FittedModel) -> float:
        layout = fit._spec.layout
        has_level = layout.absorbs_intercept and not layout.conditioned
        n_absorbed = self.estimate.linear.n_sets * has_level
        return self.estimate.edf - fit._n_intercepts - n_absorbed

    def df_resid(self, fit: FittedModel) -> float:
        if not fit._spec.is_survey:
            return fit._df_rows
        sandwich = self.sandwich(fit)
        assert sandwich is not None
        # Absorbed effects are not tested, and may well be as many as the units.
        n_absorbed = sum(term.n_levels for term in fit._spec.layout.absorbed)
        n_absorbed = (n_absorbed - self.estimate.redundant) * self.estimate.linear.n_sets
        n_intercepts = fit._n_intercepts if n_absorbed else max(fit._n_intercepts, 1)
        return sandwich.df - (self.estimate.edf - n_absorbed) + n_intercepts

    def n_parameters(self, fit: FittedModel) -> float:
        """Count the parameters as an information criterion does."""
        if marginal := fit._marginal:
            return marginal.n_parameters
        estimate = self.estimate
        for_smoothness = estimate.smoothing.extra_df if estimate.smoothing else 0
        for_shape = estimate.shape_error is not None
        return estimate.edf + for_smoothness + fit.family.estimates_scale + for_shape

    def scale(self, fit: FittedModel) -> float:
        if marginal := fit._marginal:
            return marginal.dispersion
        return super().scale(fit)

    def null_deviance(self, fit: FittedModel) -> float:
        has_intercept = _has_intercept(fit._spec)
        return null_deviance(fit._rows().data, fit.family, has_intercept, self.options.firth)

    def amend_goodness(self, fit: FittedModel, measured: Goodness) -> Goodness:
        if marginal := fit._marginal:
            return measured._replace(llf=marginal.llf, llnull=math.nan)
        if self.estimate.shape_error is None:
            return measured
        llnull = goodness.null_log_likelihood_of_shape(
            fit._rows().data, self.options.family, _has_intercept(fit._spec)
        )
        return measured._replace(llnull=llnull)

    # Standard errors and tests

    def inference(self, fit: FittedModel) -> Inference:
        inference = linear_inference(fit, self.estimate, self.options, self.sandwich(fit))
        if self._allows_for_dispersion(fit):
            if (of_dispersion := self.dispersion_rule(fit)) is not None:
                return replace(inference, rule=of_dispersion)
            owners = fit._spec.layout.owners
            assert owners is not None
            counts = np.bincount(owners[: fit._spec.layout.n_parametric], minlength=3)
            df = pooled_df(fit.df_resid, counts[0], counts[fit.family.dispersion_predictor :].sum())
            return replace(inference.with_df_at_most(df), most_df=df)
        if inference.rule is None or inference.sandwich is None or not fit._spec.is_survey:
            return inference
        rule = SubgroupDf.of(inference.sandwich, inference.default_df)
        return replace(inference, rule=None if self.options.use_t else rule)

    def _allows_for_dispersion(self, fit: FittedModel) -> bool:
        """Say whether the tests allow for the error of the dispersion's coefficients."""
        has_coefficients = fit.family.dispersion_predictor is not None
        return has_coefficients and self.options.use_t is not False and self.cov_type == "nonrobust"

    @once_per_fit
    def dispersion_rule(self, fit: FittedModel) -> DispersionRule | None:
        """Return the rule for that, unless effects of groups make its matrices too large."""
        if not self._allows_for_dispersion(fit) or fit._spec.layout.grouped:
            return None
        return DispersionRule.of(fit._rows().data, fit.family, self.estimate)

    @once_per_fit
    def wald(self, fit: FittedModel) -> Coefficients:
        """Return the coefficients with their covariance, from which Wald tests follow."""
        names = self.coefficient_names(fit)
        n_parametric = fit._spec.layout.n_parametric
        inference = fit._inference
        is_loaded = (
            isinstance(inference.rule, ClusterRule | SubgroupDf) and inference.rule.is_cautious
        )
        saved_dfs = self.cluster_dfs(fit) if is_loaded else None
        return Coefficients(names, self.estimate, inference, n_parametric, fit.family, saved_dfs)

    @once_per_fit
    def cluster_dfs(self, fit: FittedModel) -> Floats | None:
        """Return the coefficients' degrees of freedom, if those need the clusters."""
        if not isinstance(fit._inference.rule, ClusterRule | SubgroupDf):
            return None
        return np.asarray(self.wald(fit).dfs)

    @once_per_fit
    def sandwich(self, fit: FittedModel) -> Sandwich | None:
        if self.cov_type == "nonrobust":
            return None
        return linear_sandwich(fit, self.estimate, self.options)

    def margins(self, fit: FittedModel, frame: ModelFrame) -> Margins:
        margins = super().margins(fit, frame)
        absorbed = fit._find(AbsorbedPart)
        return margins if absorbed is None else absorbed.amend_margins(fit, margins)

    def linear_variances(self, fit: FittedModel, design: Design) -> Floats:
        """Return the variance of each row's linear predictor."""
        return linear_variances(design, self.estimate, self.wald(fit).covariance)

    def null_fit(self, fit: FittedModel) -> NullFit:
        """Return this fit as the null hypothesis of a score test."""
        pearson = fit.pearson_chi2 if fit.family.estimates_scale else None
        rows, family = fit._as_fitted()
        return NullFit(rows, family, self.estimate, self.cov_type, fit.nobs, pearson)

    def full_model(self, fit: FittedModel) -> submodels.FullModel:
        """Return this fit as the one from which submodels are refitted."""
        return submodels.FullModel(
            *fit._as_fitted(),
            self.estimate,
            fit._spec.intercept,
            self.options.firth,
        )

    # The summary

    def layout(self, fit: FittedModel) -> SummaryHeader:
        headers = (part.header(fit) for part in fit._others)
        return next(filter(None, headers), None) or linear_layout(fit._features)

    def facts(self, fit: FittedModel) -> Facts:
        sandwich = self.sandwich(fit)
        family = fit.family
        reference = family.predictors[family.held_predictor or 0]
        samples_rows = fit._spec.is_survey and "cluster" not in fit._spec.arguments
        pearson = fit._pearson_chi2
        return {
            "Reference Class": str(reference) if family.has_reference_class else None,
            "Method": method_name(self.options, fit._find(RandomEffectsPart), family),
            "Converged": self.converged,
            "No. Iterations": self.n_iter or None,
            "Covariance Type": self.cov_type,
            "No. Clusters": sandwich.n_clusters if sandwich and not samples_rows else None,
            "No. Strata": sandwich.n_strata if sandwich else None,
            "Df Residuals": format_count(fit.df_resid),
            "Df Model": format_count(fit.df_model),
            "Effective Df": f"{fit.edf:,.1f}",
            "Pearson chi2": None if pearson is None else without_rounding_error(pearson, fit),
            "AIC": self.criterion(fit, 2),
            "BIC": self.criterion(fit, math.log(fit._sample_size)),
        }

    def criterion(self, fit: FittedModel, cost: float) -> float:
        """Return an information criterion that charges `cost` for each parameter."""
        return -2 * fit.llf + cost * self.n_parameters(fit)

    def tables(self, fit: FittedModel, alpha: float, exponentiate: bool) -> list[TextTable]:
        tidy = self.tidy(fit, False, alpha)
        letter = "t" if fit._inference.uses_t else "z"
        dfs = None if fit._inference.rule is None else self.wald(fit).dfs
        tables = coefficient_tables(tidy, fit._spec, fit.family, alpha, letter, exponentiate, dfs)
        if fit._has(Feature.RANDOM_EFFECTS):
            tables[0] = replace(tables[0], caption=tables[0].caption or "Fixed effects")
        if fit._has(Feature.SMOOTHS) or fit._spec.layout.conditioned or not fit._spec.column_names:
            return [table for table in tables if table.rows]
        return tables

    def notes(self, fit: FittedModel, exponentiate: bool) -> list[str]:
        notes = fit.family.coefficient_notes(self.shown_values(fit))
        if not fit._spec.column_names:
            notes = ["There are no coefficients: the offset is the whole linear predictor."]
        if random_effects := fit._find(RandomEffectsPart):
            notes += marginal_likelihood_notes(self.options, random_effects.variances, fit)
        if sandwich := self.sandwich(fit):
            notes += sandwich.notes(self.cov_type)
        if cause := self.options.robust_cause:
            notes.append(f"Standard errors are robust, since {cause}.")
        return notes + estimated_shape_notes(fit.family, self.estimate.shape_error)

    def cautions(self, fit: FittedModel) -> list[Caution]:
        cautions = estimate_cautions(
            self.estimate,
            fit._spec,
            fit.family,
            aliased=self.aliased(fit),
            separated=self.infinite_coefficients(fit),
            method=self.method,
            df_resid=fit._df_rows,
        )
        if limits := self.limits(fit):
            cautions += drift_cautions(limits, fit.family)
        if sandwich := self.sandwich(fit):
            return cautions + sandwich_cautions(sandwich, self.wald(fit), self.cov_type)
        return cautions


@lru_cache(maxsize=16)
def _shared_index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names)  # costs as much as a small fit's arithmetic


def _modelled_classes(family: Family) -> list[Label]:
    """Return a multinomial's classes other than its reference."""
    return [family.predictors[code] for code in family.free_predictors]


def _has_intercept(spec: DesignSpec) -> bool:
    """Say whether the null model has an intercept. Absorbed effects hold one."""
    return spec.intercept is not None or bool(spec.layout.absorbed)
