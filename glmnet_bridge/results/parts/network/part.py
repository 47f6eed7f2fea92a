"""A network, or the ensemble of hidden="auto", as the main part of a fit."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.distributed import needs_memory
from glmnet_bridge.errors import public_call
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.ensemble.fit import EnsembleEstimate, estimate_ensemble
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.glm import QUIETLY
from glmnet_bridge.fitting.held_out import HeldOut
from glmnet_bridge.fitting.matched import fitted_family, fitted_observations, fitted_rows
from glmnet_bridge.fitting.mixed_network import (
    GroupEffects,
    NetworkWithGroups,
    Undone,
    alternate,
    fixed_part,
)
from glmnet_bridge.fitting.model import Model
from glmnet_bridge.fitting.network.estimate import (
    NetworkEstimate,
    bootstrap_networks,
    estimate_network,
)
from glmnet_bridge.fitting.network.options import STOCHASTIC, Options
from glmnet_bridge.fitting.options import GLMOptions, default_method
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.formula.data.arguments import SURVEY_FPC, SURVEY_STRATA
from glmnet_bridge.formula.monotone import Monotone
from glmnet_bridge.inference import prediction
from glmnet_bridge.inference.covariance import laplace
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.covariance.network_clusters import bias_reduced_network
from glmnet_bridge.inference.covariance.robust import CLUSTER_POWERS, Sandwich
from glmnet_bridge.inference.effects.importance import (
    VariableEffects,
    describe_variables,
    without_pooled_labels,
)
from glmnet_bridge.inference.effects.marginal import Margins, chord_notes
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.inference.predictive.calibration import Calibration, calibrate
from glmnet_bridge.inference.several_predictors import along, dfs_along, variances_along
from glmnet_bridge.inference.summary import TextTable
from glmnet_bridge.inference.tests.wald import critical_value, wald_frame, with_df
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.predictors.blend import KINDS
from glmnet_bridge.predictors.network import Architecture, EncodedNetwork, Network
from glmnet_bridge.results.base import Statistics
from glmnet_bridge.results.caching import once_per_fit
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.part import Fitted, MainPart
from glmnet_bridge.results.parts.linear import fit_coefficients
from glmnet_bridge.results.parts.linear_cautions import estimate_cautions
from glmnet_bridge.results.parts.linear_inference import inference_with_random_effects
from glmnet_bridge.results.parts.network import ensemble_summary, summary
from glmnet_bridge.results.parts.network.margins import MarginsWithGroups
from glmnet_bridge.results.parts.network.schema import NETWORK_ESTIMATE, NETWORK_OPTIONS, VARIABLES
from glmnet_bridge.results.parts.network.weights import layer_tables
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart, with_random
from glmnet_bridge.results.summary import Facts, SummaryHeader
from glmnet_bridge.solvers.objective import Status, history_frame
from glmnet_bridge.solvers.stochastic import epoch_frame
from glmnet_bridge.storage.families import FAMILY
from glmnet_bridge.storage.linear import ESTIMATE
from glmnet_bridge.storage.parts import COVARIANCE, SANDWICH
from glmnet_bridge.storage.schema import ARRAY, NUMBER, Maybe, Record, Schema
from glmnet_bridge.supported.features import Feature

_SLIGHT_LEVERAGE = 0.05  # effective degrees of freedom for each observation


def fit_network(model: Model, architecture: Architecture | None, options: Options) -> Fitted:
    """Train a network, beside any random effects. Without an architecture, train the ensemble."""
    training = model.training
    family = model.family
    scoring = fitted_family(training.spec, family)

    def train(rows: Training) -> tuple[NetworkPart, Family]:
        if architecture is None:
            blend, with_shape = estimate_ensemble(
                fitted_observations(rows), rows.spec, scoring, options
            )
            return NetworkPart(blend, options, family), with_shape
        single, task = estimate_network(fitted_rows(rows), scoring, architecture, options)
        with serial_blas:
            sandwich: Sandwich | None
            if options.cov_type in CLUSTER_POWERS and single.inverse_information is not None:
                sandwich = bias_reduced_network(task, single, options.cov_type)
            else:
                sandwich = laplace.network_sandwich(task, single, options.cov_type)
        return NetworkPart(single, options, family, sandwich=sandwich), task.family

    if not training.spec.layout.random:
        part, with_shape = train(training)
        return Fitted(family if training.spec.layout.matched else with_shape, part)
    linear_options = glm_options(training.spec, family, options)
    monotone = Monotone.of(training.spec, family, options.monotone)
    estimate, mixed, groups = alternate(
        training, linear_options, lambda rows: train(rows)[0].estimate, monotone
    )
    part = NetworkPart(estimate, options, family, groups)
    return Fitted(mixed.family, part, mixed.variances)


def glm_options(spec: DesignSpec, family: Family, options: Options) -> GLMOptions:
    """Return the options of the linear model that a network with these options nests."""
    if spec.layout.random:
        return GLMOptions(family, QUIETLY, cov_type=options.cov_type, reml=family.is_least_squares)
    control = replace(QUIETLY, method=default_method(family))
    return GLMOptions(family, control, cov_type=options.cov_type)


@dataclass(frozen=True, eq=False)
class NetworkPart(MainPart):
    """What training found, and the options that it had.

    `given_family` is the family before any shape was estimated. With random effects, `groups` is
    the linear predictor that is added to the network's output. `sandwich` is the robust covariance
    of a single network's weights, if one was asked for.
    """

    estimate: NetworkEstimate | EnsembleEstimate
    options: Options
    given_family: Family
    groups: GroupEffects | None = None
    sandwich: Sandwich | None = None

    key = "network"
    schema: ClassVar[Schema] = {
        "estimate": NETWORK_ESTIMATE,
        "options": NETWORK_OPTIONS,
        "given_family": FAMILY,
        "groups": Maybe(
            Record(
                GroupEffects,
                linear=ESTIMATE,
                shifts=ARRAY,
                undone=Maybe(Record(Undone, places=ARRAY, slopes=ARRAY)),
                weights_error=Maybe(COVARIANCE),
            )
        ),
        "sandwich": Maybe(SANDWICH),
    }
    statistics_schema: ClassVar[Schema] = {
        "variables": VARIABLES,
        "calibration": Maybe(
            Record(Calibration, scale=NUMBER, stretch=NUMBER, reach=NUMBER, outline=Maybe(ARRAY))
        ),
    }

    @property
    def features(self) -> tuple[Feature, ...]:
        return (Feature.NETWORK, Feature.ENSEMBLE) if self.ensemble else (Feature.NETWORK,)

    # The networks

    @property
    def ensemble(self) -> EnsembleEstimate | None:
        return self.estimate if isinstance(self.estimate, EnsembleEstimate) else None

    @property
    def single(self) -> NetworkEstimate:
        """The estimate of a fit that is known not to be an ensemble."""
        assert isinstance(self.estimate, NetworkEstimate)
        return self.estimate

    @property
    def network(self) -> Network | EncodedNetwork:
        """The network, or the first of an ensemble's encoded ones."""
        return self.ensemble.predictor.encoded[0] if self.ensemble else self.single.network

    @property
    def n_params(self) -> int:
        return self.ensemble.predictor.n_params if self.ensemble else len(self.network.params)

    def penalties(self, fit: FittedModel) -> pd.Series:
        names = [*fit._spec.terms, "(deeper weights)", "(output weights)", "(hidden biases)"]
        is_used = np.ones(len(names), bool)
        is_used[0] = fit._spec.intercept is None
        is_used[-3] &= len(self.network.architecture.hidden) > 1
        return pd.Series(self.single.penalties, names, name="penalty")[is_used].copy()

    def blend(self) -> pd.Series:
        assert self.ensemble is not None
        return pd.Series(self.ensemble.predictor.weights, KINDS, name="weight", copy=True)

    def restart_deviances(self) -> pd.Series:
        reached = pd.Series(self.single.restart_deviances, copy=True).rename_axis("restart")
        if self.single.screened:  # only the best was then trained on all the rows
            return pd.Series(self.deviance, reached.nsmallest(1).index)
        return reached

    def layer_weights(self, fit: FittedModel) -> dict[str, pd.DataFrame]:
        spec = fit._spec
        family = fit.family
        outputs: list[Label] = [spec.response_name]
        if len(family.predictors) > 1:
            outputs = [family.predictors[k] for k in family.free_predictors]
        n_fixed = spec.layout.n_fixed
        tables = layer_tables(self.single.network, spec.column_names[:n_fixed], outputs)
        if self.groups is not None:  # whose fixed effects add to the direct path
            coefs = self.groups.linear.params().reshape(-1, len(spec.column_names))[:, :n_fixed]
            tables["output"].loc[list(spec.parametric_names)] += np.nan_to_num(coefs.T, nan=0.0)
        return tables

    # The fit

    @property
    def deviance(self) -> float:
        return self.estimate.deviance

    @property
    def converged(self) -> bool:
        if self.groups is not None and self.groups.linear.status is not Status.CONVERGED:
            return False
        return self.estimate.status is Status.CONVERGED

    @property
    def on_boundary(self) -> bool:
        return not self.ensemble and self.single.on_boundary

    @property
    def method(self) -> str:
        return self.estimate.method

    @property
    def n_iter(self) -> int:
        # The history of a full-batch solver begins with its start.
        return len(self.estimate.history) - (self.method not in STOCHASTIC)

    def history(self, fit: FittedModel) -> pd.DataFrame:
        tabulate = epoch_frame if self.method in STOCHASTIC else history_frame
        return tabulate(self.estimate.history)

    def refit(self, fit: FittedModel, training: Training) -> Fitted:
        architecture = None if self.ensemble else self.network.architecture
        model = Model(training, self.given_family)
        return fit_network(model, architecture, self.options.for_refit())

    def fit_glm(self, fit: FittedModel) -> Fitted:
        """Fit the linear model of the same formula and rows."""
        options = glm_options(fit._spec, self.given_family, self.options)
        return fit_coefficients(Model(fit._rows(), self.given_family), options)

    def bootstrapped(self, fit: FittedModel, count: int, seed: int, progress: bool | None) -> Self:
        """Return this network with bootstrap replicates, which then give its standard errors."""
        estimate = self.single
        is_multiway = self.sandwich is not None and self.sandwich.n_ways > 1
        ignored = [
            argument.name
            for argument in (SURVEY_STRATA, SURVEY_FPC)
            if argument.name in fit._spec.arguments
        ]
        if is_multiway or ignored:
            name = ignored[0] if ignored else SURVEY_STRATA.name
            raise ValueError(
                f"bootstrap() would ignore {name}= and all but the first of cluster=. The fit's "
                "own standard errors allow for those."
            )
        options = replace(self.options, progress=progress)
        rows = fitted_rows(fit._rows())
        family = fitted_family(fit._spec, fit.family)
        replicates = bootstrap_networks(rows, estimate, family, options, count, seed)
        return replace(self, estimate=replace(estimate, replicates=replicates))

    def choice(self) -> str | None:
        if self.options.penalty != "auto":
            return None
        if self.ensemble:
            return "the shrunk GLM" if self.ensemble.predictor.is_glm else "a blend with networks"
        if self.single.choice.rules:
            return "a network"
        return "the GLM" if self.network.architecture.skip else "the null model"

    def edf(self, fit: FittedModel) -> float:
        return self.estimate.effective_df

    def scale(self, fit: FittedModel) -> float:
        """Beside random effects, return the mixed model's dispersion, with the network's df taken.

        For least squares that is Pearson's. Otherwise Pearson's can be far from it, since the
        groups' effects follow a skewed response's largest values.
        """
        family = fit.family
        if self.groups is None or family.is_least_squares or not family.estimates_scale:
            return super().scale(fit)
        if fit._df_rows <= 0:
            return math.nan
        dispersion = fit._part(RandomEffectsPart).variances.dispersion
        return dispersion * (fit.nobs - self.groups.linear.edf) / fit._df_rows

    def df_model(self, fit: FittedModel) -> float:
        if fit._spec.layout.conditioned:
            return self.estimate.effective_df
        has_intercept = fit._spec.intercept is not None or not self.network.architecture.skip
        n_intercepts = len(self.network.gain) if has_intercept else 0
        return self.estimate.effective_df - n_intercepts

    def aliased(self, fit: FittedModel) -> list[str]:
        return [fit._spec.column_names[j] for j in self.estimate.aliased]

    def separated(self, fit: FittedModel) -> list[str]:
        if self.groups is None:
            return []
        names = fit.family.coefficient_names(fit._spec.column_names)
        return [names[j] for j in self.groups.linear.separated]

    @property
    def linear_estimate(self) -> Estimate:
        assert self.groups is not None
        return self.groups.linear

    def linear_inference(self, fit: FittedModel) -> Inference:
        if self.groups is None:
            return Inference()
        estimate = self.groups.linear
        variances = fit._part(RandomEffectsPart).variances
        return inference_with_random_effects(fit, estimate, estimate.inverse_information, variances)

    def with_linear_estimate(self, estimate: Estimate) -> Self:
        assert self.groups is not None
        return replace(self, groups=self.groups._replace(linear=estimate))

    def surface(self, fit: FittedModel) -> Surface:
        predictor = self.estimate.predictor
        flat_outside = self.ensemble is not None
        if self.groups is None:
            return Surface(predictor, fit.family, self.estimate.alias_probe, None, flat_outside)
        linear = self.groups.linear
        both = NetworkWithGroups(predictor, linear, fit._spec, self.groups.undone)
        return Surface(both, fit.family, linear.alias_probe, linear.separation, flat_outside)

    # Standard errors

    @property
    def cov_type(self) -> str:
        if self.ensemble:
            return "jackknife"
        if self.single.replicates:
            return "bootstrap"
        return "laplace" if self.sandwich is None else self.options.cov_type

    def inference(self, fit: FittedModel) -> Inference:
        inference = self._inference_on_weights(fit)
        if self.groups is None:
            return inference
        return replace(inference, replicates=self.groups.added_to(inference.replicates, fit._spec))

    def _inference_on_weights(self, fit: FittedModel) -> Inference:
        """Return the weights' inference: by t, given replicates or an estimated dispersion."""
        estimate = self.estimate
        if isinstance(estimate, EnsembleEstimate):
            return Inference.jackknife(estimate.predictor.by_fold())
        if estimate.replicates:
            return Inference.bootstrap(estimate.replicates)
        df = fit.df_resid if fit.family.estimates_scale else math.inf
        if estimate.inverse_information is None or estimate.on_boundary:
            return Inference(None, df)
        if self.sandwich is None:
            return Inference(estimate.inverse_information.scaled(fit.scale), df)
        if fit._spec.is_survey or self.options.cov_type in CLUSTER_POWERS:
            df = self.sandwich.df
        return Inference.robust(self.sandwich, df)

    def margins(self, fit: FittedModel, frame: ModelFrame) -> Margins:
        margins = super().margins(fit, frame)
        if self.groups is None:
            return margins
        margins = margins._replace(inference=self._among_groups(fit, margins.inference))
        return MarginsWithGroups(*margins)._replace(of_groups=self.linear_inference(fit))

    def _among_groups(self, fit: FittedModel, inference: Inference) -> Inference:
        """Allow for the groups' errors in the weights, where no group's own effect offsets them."""
        error = None if self.groups is None else self.groups.weights_error
        if error is None or inference.covariance is None or inference.sandwich is not None:
            return inference
        return replace(inference, covariance=error.scaled(fit.scale))

    def linear_variances(self, fit: FittedModel, design: Design) -> Floats:
        """Return the variance of each row's linear predictor."""
        variances = self._variances_of_output(fit, design, np.ones((design.n_rows, 1, 1)))[:, 0]
        if self.groups is None:
            return variances
        linear = self.groups.linear
        return variances + prediction.linear_variances(design, linear, linear.inverse_information)

    def errors_along(
        self, fit: FittedModel, design: Design, slopes: Floats
    ) -> tuple[Floats, Floats | float]:
        variances = self._variances_of_output(fit, design, slopes)
        df = fit._inference.default_df
        if self.groups is None:
            return variances, df
        linear = self.groups.linear
        variances += variances_along(design, slopes, linear, linear.inverse_information)
        return variances, np.fmin(df, dfs_along(design, slopes, linear, self.linear_inference(fit)))

    def _variances_of_output(self, fit: FittedModel, design: Design, slopes: Floats) -> Floats:
        inference = fit._inference
        if fit._surface.left_out:
            inference = self._among_groups(fit, inference)
        if inference.replicates:
            etas = (network.linear_predictor(design, None) for network in inference.replicates)
            return inference.among_replicates(along(slopes, eta) for eta in etas)
        if inference.covariance is None:
            return np.full(slopes.shape[:2], np.nan)
        groups = self.groups
        inputs = design if groups is None else fixed_part(design, fit._spec)

        def undone(at: slice, weights: Floats) -> Floats | float:
            if groups is None:
                return 0.0
            return groups.undone_by_row(design.take(np.arange(at.start, at.stop)), weights)

        network = self.single.network
        restarts = [replace(network, params=params) for params in self.single.restart_params]
        around_optimum = laplace.variances_along(
            network, inputs, slopes, inference.covariance, undone
        )
        return around_optimum + laplace.disagreement(restarts, inputs, slopes)

    @once_per_fit
    def calibration(self, fit: FittedModel) -> Calibration | None:
        """Return what the held-out rows say of prediction intervals, if there are any such rows.

        Among ample rows none are held out, and the training rows are as good.
        """
        if not fit._answers("simulate()"):
            return None
        held_out = self.estimate.held_out
        leverage = float(np.nan_to_num(fit.edf / fit.nobs))
        if held_out is not None and self.groups is not None:
            # Each row has the effects that its group's other rows predict. Its weight is only the
            # share of its precision that their error leaves.
            if fit.family.estimates_scale:
                of_effects = self.groups.linear.edf - fit._spec.layout.n_fixed
                leverage = max(leverage - of_effects / fit.nobs, 0.0)
            elif "weights" in fit._spec.arguments or fit._spec.response.grouped:
                return None  # the share cannot be told from the row's own size
            else:
                held_out = held_out._replace(weights=np.ones(len(held_out.y)))
        if held_out is None:
            has_rows = fit._training is not None and fit._training.in_memory
            if not (has_rows and 0 < leverage < _SLIGHT_LEVERAGE):
                return None
            held_out = HeldOut.of([fit._observations], [fit._eta])
            leverage = -leverage  # a row's own fit takes that much from its residual's variance
        if fit._spec.is_survey:  # whose weights say nothing of a row's precision
            held_out = held_out._replace(weights=np.ones(len(held_out.y)))
        return calibrate(held_out, fit.family, fit._spec.classes is not None, leverage)

    # The summary, which shows each variable's average effect where a GLM's shows coefficients

    @once_per_fit
    def variables(self, fit: FittedModel) -> VariableEffects:
        """Return each raw variable's effects and importance: none, if the rows are partitioned."""
        if not fit._rows().in_memory:
            return VariableEffects((), {}, 0)
        if part := fit._find(RandomEffectsPart):
            fit = with_random(fit, part.in_summary(fit), default=True)
        return describe_variables(self.margins(fit, fit._rows().frame))

    def statistics(self, fit: FittedModel) -> Statistics:
        variables = without_pooled_labels(self.variables(fit), fit._spec)
        return {"variables": variables, "calibration": self.calibration(fit)}

    def tidy(self, fit: FittedModel, exponentiate: bool, alpha: float) -> pd.DataFrame:
        variables = self.variables(fit)
        if not variables.n_rows:
            raise needs_memory(public_call())
        rows = variables.rows
        index = pd.Index([row.label for row in rows])
        if outcomes := fit.family.outcome_labels:
            classes = [outcomes[row.outcome] for row in rows]
            index = pd.MultiIndex.from_arrays([classes, index], names=["class", None])
        estimates = np.array([row.estimate for row in rows])
        errors = np.array([row.std_error for row in rows])
        table = wald_frame(index, estimates, errors, alpha, fit._inference.default_df)
        table = with_df(table, fit._inference.default_df)
        scale = "log odds" if fit._has(Feature.MATCHED_SETS) else "mean"
        scale = "log hazard" if fit._has(Feature.RISK_SETS) else scale
        return table.rename_axis(columns=f"average effect on the {scale}")

    def layout(self, fit: FittedModel) -> SummaryHeader:
        return summary.LAYOUT

    def facts(self, fit: FittedModel) -> Facts:
        steps = "No. Epochs" if self.method in STOCHASTIC else "No. Iterations"
        of_training: Facts = {
            "Converged": self.converged,
            steps: self.n_iter,
            "Effective Df": summary.tenths(fit.edf),
            "Df Residuals": summary.tenths(fit.df_resid),
            "Covariance Type": self.cov_type,
        }
        if self.ensemble:
            return {**of_training, **ensemble_summary.facts(self.ensemble)}
        n_clusters = self.sandwich.n_clusters if self.sandwich else None
        return {**of_training, **summary.facts(self.single), "No. Clusters": n_clusters}

    def tables(self, fit: FittedModel, alpha: float, exponentiate: bool) -> list[TextTable]:
        family = fit.family
        tables = [ensemble_summary.candidates_table(self.ensemble)] if self.ensemble else []
        deviances = {
            "Null model": fit._goodness.null_deviance,
            "Plain GLM" if self.ensemble else "GLM": self.estimate.glm_deviance,
            "This fit" if self.ensemble else "Network": self.deviance,
        }
        kl = self.deviance / 2 if fit._spec.layout.conditioned else fit._goodness.kl
        tables.append(summary.deviance_table(deviances, kl, family))
        critical = critical_value(alpha, fit._inference.default_df)
        outcomes = family.outcome_labels or [fit.event]
        tables += summary.effect_tables(self.variables(fit), fit._spec, outcomes, alpha, critical)
        return tables

    def notes(self, fit: FittedModel, exponentiate: bool) -> list[str]:
        variables = self.variables(fit)
        n_fitted = fit._counts.n_rows
        if self.ensemble:
            notes = ensemble_summary.notes(self.ensemble, variables.n_rows, n_fitted)
        else:
            notes = [
                summary.penalty_note(self.single, self.options),
                *summary.restart_notes(
                    self.single, fit._goodness.null_deviance, fit._answers("get_prediction()")
                ),
                summary.variables_note(
                    self.single,
                    variables.n_rows,
                    n_fitted,
                    can_bootstrap=fit._answers("bootstrap()"),
                    is_robust=self.sandwich is not None,
                ),
            ]
            if self.sandwich is not None:
                notes += self.sandwich.notes(self.options.cov_type)
        notes = summary.monotone_notes(self.options.monotone, fit._spec, fit.family) + notes
        return notes + chord_notes(fit._domains or {}, {row.label for row in variables.rows})

    def cautions(self, fit: FittedModel) -> list[Caution]:
        family = fit.family
        cautions = summary.network_cautions(self.estimate, self.aliased(fit), family, self.n_iter)
        if self.groups is not None:
            cautions += estimate_cautions(
                self.groups.linear,
                fit._spec,
                family,
                aliased=[],
                separated=self.separated(fit),
                method="irls",
                df_resid=fit.df_resid,
            )
        return cautions
