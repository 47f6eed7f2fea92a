"""A fitted model: what follows from its family, its parts (`part.py`) and its training rows."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self, TypeVar

import numpy as np

from glmnet_bridge._typing import Floats, Mask, TableLike
from glmnet_bridge.errors import DataError, FormulaError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.matched import fitted_family, fitted_observations
from glmnet_bridge.fitting.null import deviance_of_offset
from glmnet_bridge.fitting.weights import mean_weight
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.inference import goodness
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.diagnostics.stability import Deciles
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.inference.explanation.background import Background
from glmnet_bridge.inference.explanation.components import Components
from glmnet_bridge.inference.goodness import Goodness
from glmnet_bridge.inference.scored import scored_columns, scored_predictors
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.follow_up import FollowUp
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.predictors.base import FittedPredictor
from glmnet_bridge.results import undetermined
from glmnet_bridge.results.base import FormulaResults, Statistics
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.results.part import MainPart, MarginalFit, Part
from glmnet_bridge.storage.background import BACKGROUND, DECILES
from glmnet_bridge.storage.families import FAMILY
from glmnet_bridge.storage.parts import DOMAINS, GOODNESS
from glmnet_bridge.storage.schema import NUMBER, Many, Maybe, Schema
from glmnet_bridge.supported.features import Feature, Features, features_of
from glmnet_bridge.supported.requests import refusal_of, require

PartT = TypeVar("PartT", bound=Part)


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel(FormulaResults):
    """A family and a predictor, with all that follows from them whatever the predictor is."""

    family: Family
    _main: MainPart
    _others: tuple[Part, ...] = ()

    _schema: ClassVar[Schema] = FormulaResults._schema | {"family": FAMILY}
    _statistics_schema: ClassVar[Schema] = FormulaResults._statistics_schema | {
        "goodness": GOODNESS,
        "null_kl": Maybe(NUMBER),
        "pearson_chi2": Maybe(NUMBER),
        "response_totals": Maybe(Many(NUMBER)),
        "mean_weight": Maybe(NUMBER),
        "domains": DOMAINS,
        "background": BACKGROUND,
        "deciles": DECILES,
    }

    # How the fit ended

    @property
    def converged(self) -> bool:
        """Whether the solver reached the optimum: for a network, a local one or an early stop."""
        return self._main.converged

    @property
    def aliased(self) -> list[str]:
        """The columns that are combinations of earlier ones. Their coefficients are NaN."""
        return self._main.aliased(self)

    @property
    def separated(self) -> list[str]:
        """The coefficients that have no finite estimate, and the absorbed groupings with some."""
        return self._main.separated(self)

    @property
    def on_boundary(self) -> bool:
        """Whether some fitted means are at the limit of what the link allows."""
        return self._main.on_boundary

    # Degrees of freedom

    @property
    def edf(self) -> float:
        """The effective degrees of freedom: without a penalty, the number of coefficients.

        Under the elastic net they count the coefficients that are not zero. For a network of more
        than 3,000 weights they are NaN.
        """
        return self._main.edf(self)

    @property
    def df_model(self) -> float:
        """The effective degrees of freedom, less the intercepts."""
        return self._main.df_model(self)

    @property
    def df_resid(self) -> float:
        """The number of observations less the effective degrees of freedom.

        A survey GLM's is its sampling units, less its strata and the coefficients after an
        intercept.
        """
        return self._main.df_resid(self)

    # Goodness of fit

    @property
    def deviance(self) -> float:
        """Twice the KL divergence of the fit from the saturated model, at a `scale` of 1.

        In a GLM that is twice the log-likelihood by which the fit falls short of that model's.
        With ``dispersion:`` coefficients it is at each row's fitted dispersion, so compare such
        fits by `llf` or `aic`. With ``correlation=`` it is that of independent rows at the fitted
        means. Where `kl_divergence` is undefined, as in two-part models of counts, it is minus
        twice the log-likelihood.

        Where there are ``dispersion:`` coefficients, the deviance that a path, a training history
        or `validate` reports is minus twice the log-likelihood.
        """
        if self.family.has_divergence_at_dispersion:
            return 2 * self._goodness.kl
        return self._main.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance with only the offset and, if the formula has one, the intercept.

        With ``dispersion:`` coefficients, each row keeps the dispersion that this fit gave it.
        """
        if self.family.has_divergence_at_dispersion:
            return math.nan if self._null_kl is None else 2 * self._null_kl
        return self._goodness.null_deviance

    @property
    def scale(self) -> float:
        """The dispersion: 1, or Pearson's statistic over the residual degrees of freedom.

        With random effects it is estimated with their variances. For Gaussian repeated measures it
        is the residual variance, averaged over the visits if they each have their own.
        """
        return self._main.scale(self)

    @property
    def pearson_chi2(self) -> float:
        """The sum of squared Pearson residuals."""
        self._require("pearson_chi2")
        assert self._pearson_chi2 is not None
        return self._pearson_chi2

    @property
    def llf(self) -> float:
        """The log-likelihood, as R gives it. It is NaN for surveys and families that have none.

        That of a linear model with random effects is the marginal one. GEE has none. A Cox model's
        is the partial log-likelihood.

        The gamma and inverse Gaussian take the dispersion as the deviance over n, and the Tweedie
        takes that which maximises the likelihood, whereas statsmodels uses Pearson's. Fractional
        counts or successes enter through the gamma function, where R gives -inf or rounds them.
        With smooths beside random effects, it is at the fitted curves, with only the random
        effects integrated out.
        """
        return math.nan if self._spec.is_survey else self._goodness.llf

    @property
    def llnull(self) -> float:
        """The log-likelihood of the null model. A GLM's estimated theta is estimated again.

        In `null_deviance`, theta is the fit's own, as in R.
        """
        return math.nan if self._spec.is_survey else self._goodness.llnull

    @property
    def kl_divergence(self) -> float:
        """The sum over rows of KL(saturated ‖ fitted), at the dispersion `scale`.

        Where that is estimated, the sum is close to half of `df_resid` however well the model fits.
        With ``dispersion:`` coefficients, it is at each row's fitted dispersion, and is half of
        `deviance`. For a Gaussian GLM it is then exactly half the number of rows.
        """
        return self._goodness.kl / (self.scale or 1.0)

    def __dir__(self) -> list[str]:
        """Leave out what this fit would refuse, so that a notebook does not offer it."""
        return [
            name for name in super().__dir__() if self._answers(name) and self._answers(f"{name}()")
        ]

    # Parts and features

    @property
    def _parts(self) -> tuple[Part, ...]:
        return (self._main, *self._others)

    def _find(self, kind: type[PartT]) -> PartT | None:
        """Return the part of some kind, if the fit has one."""
        for part in self._parts:
            if isinstance(part, kind):
                return part
        return None

    def _part(self, kind: type[PartT]) -> PartT:
        """Return a part that the fit is known to have."""
        part = self._find(kind)
        assert part is not None
        return part

    @property
    def _marginal(self) -> MarginalFit | None:
        return next((part.marginal for part in self._others if part.marginal is not None), None)

    def _precisions(self, new: TableLike | None = None) -> Floats | float:
        return math.prod(part.precisions(self, new) for part in self._others)

    def _as_fitted(self) -> tuple[Dataset, Family]:
        """Return the rows and the family as the fitter saw them, for sandwiches and refits."""
        rows = self._rows().data
        family = self.family
        for part in self._others:
            rows = part.fitted_rows(self, rows)
            family = part.fitted_family(self, family)
        return rows, family

    @cached_property
    def _features(self) -> Features:
        features = features_of(self._spec, self.family)
        for part in self._parts:
            features.update(dict.fromkeys(part.features, ""))
        if self._marginal:
            features[Feature.MARGINAL_LIKELIHOOD] = ""
        return features

    def _has(self, feature: Feature) -> bool:
        return feature in self._features

    def _answers(self, request: str) -> bool:
        return refusal_of(request, self._features) is None

    def _require(self, request: str) -> None:
        """Refuse a request that the table in `supported` lists for a fit like this one."""
        require(request, self._features, self.family.name)

    # The predictor

    @cached_property
    def _surface(self) -> Surface:
        surface = self._main.surface(self)
        for part in self._others:
            surface = part.amend_surface(self, surface)
        return surface

    @cached_property
    def _inference(self) -> Inference:
        return self._main.inference(self)

    @property
    def _predictor(self) -> FittedPredictor:
        return self._surface.predictor

    def _errors_of_linear_predictor(self, design: Design) -> tuple[Floats, Floats | float]:
        """Return the variances and degrees of freedom of some rows' one η, as columns."""
        variances = self._main.linear_variances(self, design)
        inference = self._main.linear_inference(self)
        if inference.rule is None or not design.n_rows:
            return variances[:, None], self._inference.default_df
        working = design.rebased(self._main.linear_estimate.basis)
        dfs = np.broadcast_to(inference.df_of_rows(working), working.n_rows)
        return variances[:, None], dfs[:, None]

    def _inestimable(self, design: Design) -> Mask:
        """Mark the rows whose prediction depends on which aliased column was left out."""
        return undetermined.inestimable(self._spec, self._surface, design)

    @property
    def _output(self) -> Family:
        return self.family

    @property
    def _choice(self) -> str | None:
        return self._main.choice()

    @abstractmethod
    def _refit(self, frame: ModelFrame) -> Self: ...

    @property
    def _df_rows(self) -> float:
        """The residual degrees of freedom of the rows, whatever design they were drawn by."""
        return self.nobs - self.edf - sum(part.lost_df for part in self._others)

    @property
    def _sample_size(self) -> float:
        return next(filter(None, (part.sample_size(self) for part in self._others)), self.nobs)

    @property
    def _n_intercepts(self) -> int:
        layout = self._spec.layout
        copies = 1 if layout.further else len(self.family.free_predictors)
        return len(layout.intercepts) * copies

    # What is worked out from the training rows

    @property
    def _observations(self) -> Observations:
        return self._rows().frame.observations

    @property
    def _follow_up(self) -> FollowUp:
        """The training rows' times, in a fit that is known to have them."""
        follow_up = self._observations.follow_up
        assert follow_up is not None
        return follow_up

    @cached_property
    def _eta(self) -> Floats:
        """The linear predictors of the training rows, whose means are the fitted values."""
        frame = self._rows().frame
        eta = self._predictor.linear_predictor(frame.design, frame.offset)
        if self._has(Feature.MATCHED_SETS):  # whose fitted values are given each set's events
            conditional = fitted_family(self._spec, self.family)
            return self.family.link(conditional.fitted_means(eta, frame.observations.response))
        return eta

    @cached_property
    def _goodness(self) -> Goodness:
        training = self._rows()
        if self._spec.layout.conditioned:
            scoring = fitted_family(self._spec, self.family)
            rows = fitted_observations(training)
            null = deviance_of_offset(rows, scoring)
            best = scoring.joint_likelihood.saturated(rows.response)
            llf = best - self.deviance / 2
            measured = Goodness(null, llf=llf, llnull=best - null / 2, kl=math.nan)
        else:
            null = self._main.null_deviance(self)
            measured = goodness.measure(
                training.data, self.family, self._predictor, self._main.deviance, null
            )
        for part in self._parts:
            measured = part.amend_goodness(self, measured)
        return measured

    @cached_property
    def _null_kl(self) -> float | None:
        if not self.family.has_divergence_at_dispersion:
            return None
        has_intercept = self._spec.intercept is not None or bool(self._spec.layout.absorbed)
        return goodness.null_kl(self._rows().data, self.family, self._predictor, has_intercept)

    @cached_property
    def _pearson_chi2(self) -> float | None:
        if not self.family.has_variance_function:
            return None
        if self._has(Feature.MATCHED_SETS):
            residuals = goodness.residuals(self._observations, self.family, self._eta, "pearson")
            return float(residuals @ residuals)
        return self._rows().data.total(goodness.pearson_chi2, self.family, self._predictor)

    @cached_property
    def _response_totals(self) -> tuple[float, ...] | None:
        """The fields of `ResponseTotals`."""
        if self._training is None or self.family.outcome_labels:
            return None
        if self._spec.layout.conditioned:  # a set's chances add up to its events
            events = float(self._observations.weights_or_ones() @ self._observations.y)
            return events, events, 0.0
        sums = self._training.data.total(goodness.response_totals, self.family, self._predictor)
        return tuple(sums.tolist())

    @cached_property
    def _mean_weight(self) -> float | None:
        """The mean of `weights=`, which is part of the dispersion if they are not precisions."""
        is_needed = "weights" in self._spec.arguments and self.family.estimates_scale
        return mean_weight(self._training.data) if is_needed and self._training else None

    @cached_property
    def _components(self) -> Components:
        return Components.of(self._spec, self._predictor, len(self.family.predictors))

    @cached_property
    def _background(self) -> Background | None:
        """What explanations need of the rows. A fit that can give none must still be saved."""
        try:
            return self._learn_background()
        except (DataError, FormulaError):
            return None

    def _learn_background(self) -> Background:
        training = self._rows()
        frame = training.representative_rows()
        return Background.learn(self._surface, len(self.family.predictors), frame, training.data)

    @cached_property
    def _deciles(self) -> tuple[Deciles, ...] | None:
        """Those of the training predictions: of the one mean, or of each class's probability."""
        if self._training is None or not self._answers("validate()"):
            return None
        frame = self._training.representative_rows()
        eta = self._predictor.linear_predictor(frame.design, frame.offset)
        if self._spec.response.is_survival:
            return tuple(map(Deciles.of, scored_predictors(frame, eta)))
        means = self.family.mean(eta)
        return tuple(map(Deciles.of, scored_columns(frame, means, self.family.link)))

    def _statistic_keys(self) -> list[str]:
        of_parts = [key for part in self._parts for key in part.statistics_schema]
        return [*self._statistics_schema, *of_parts]

    def _statistics(self) -> Statistics:
        statistics = dict(super()._statistics())
        for part in self._parts:
            statistics.update(part.statistics(self))
        return statistics

    def _cautions(self) -> list[Caution]:
        return [caution for part in self._parts for caution in part.cautions(self)]
