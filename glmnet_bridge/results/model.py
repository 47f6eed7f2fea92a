"""Results of a family and a predictor: a GLM, a penalised GLM or a network."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Mask, TableLike
from glmnet_bridge.errors import check_choice, public_call, warn
from glmnet_bridge.families import Family, Gaussian, Ordinal
from glmnet_bridge.families.exponential import ExponentialFamily
from glmnet_bridge.families.links import RATE_LINKS
from glmnet_bridge.families.zeros import Hurdle, TwoPart
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.null import null_deviance
from glmnet_bridge.formula import DesignSpec, ModelFrame, NewRows
from glmnet_bridge.formula.levels import label
from glmnet_bridge.formula.other_rows import rows_to_average
from glmnet_bridge.formula.unseen import Unseen, check_unseen
from glmnet_bridge.inference import goodness
from glmnet_bridge.inference.marginal import Margins
from glmnet_bridge.inference.offsets import imbalance_notes
from glmnet_bridge.inference.prediction import Prediction
from glmnet_bridge.inference.summary import Summary, Table, format_total
from glmnet_bridge.inference.surface import Surface, Uncertainty
from glmnet_bridge.inference.terms import term_table
from glmnet_bridge.inference.two_part import pearson_residuals
from glmnet_bridge.inference.weighting import mean_sampling_weight
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.predictors.base import FittedPredictor
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.results import undetermined
from glmnet_bridge.results.base import Results
from glmnet_bridge.results.cautions import limit_cautions
from glmnet_bridge.results.effects import Effects
from glmnet_bridge.results.prediction import Which, linear_table
from glmnet_bridge.results.summary import DEVIANCES, Facts, Layout
from glmnet_bridge.storage.families import FAMILY
from glmnet_bridge.storage.parts import DOMAINS, GOODNESS
from glmnet_bridge.storage.schema import NUMBER, Many, Maybe, Schema

_NEED_A_VARIANCE = frozenset(["pearson_chi2", "resid_deviance", "resid_pearson", "resid_working"])
_MOST_REFERENCES = 30
_NEED_A_LIKELIHOOD = (*DEVIANCES, "Pearson chi2", "AIC", "BIC")


class Unavailable(AttributeError, ValueError):
    """A method or attribute that this fit's family gives no meaning to."""


@dataclass(frozen=True, eq=False, repr=False)
class ModelResults(Results, Effects):
    """Predictions, effects, residuals and deviances, from the `_surface` that a model holds."""

    family: Family

    _schema: ClassVar[Schema] = Results._schema | {"family": FAMILY}
    _statistics_schema: ClassVar[Schema] = Results._statistics_schema | {
        "goodness": GOODNESS,
        "pearson_chi2": Maybe(NUMBER),
        "response_totals": Maybe(Many(NUMBER)),
        "sampling_weight": Maybe(NUMBER),
        "domains": DOMAINS,
    }

    @property
    @abstractmethod
    def deviance(self) -> float:
        """Twice the log-likelihood by which the fit falls short of the saturated model's."""

    @property
    @abstractmethod
    def df_resid(self) -> float:
        """The residual degrees of freedom."""

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """The fitted mean of each row used: for several classes, the probability of each."""
        if self._dask_frame(None) is not None:
            return self.predict()
        return self._by_row(self.family.mean(self._eta))

    @property
    def resid_response(self) -> pd.Series | pd.DataFrame:
        """The response, or the indicator of each class, less its fitted mean."""
        if isinstance(self.family, ExponentialFamily):
            return self._residuals("response")
        return self._by_row(
            self.family.observed_means(self._observations.y) - self.family.mean(self._eta)
        )

    @property
    def resid_pearson(self) -> pd.Series:
        """Response residuals over their standard deviations at unit dispersion."""
        if isinstance(self.family, TwoPart):
            return self._by_row(pearson_residuals(self._observations.y, self.family, self._eta))
        return self._residuals("pearson")

    @property
    def resid_deviance(self) -> pd.Series:
        """The signed square root of each observation's deviance."""
        return self._residuals("deviance")

    @property
    def resid_working(self) -> pd.Series:
        """Response residuals on the scale of the linear predictor."""
        return self._residuals("working")

    @property
    def pearson_chi2(self) -> float:
        """The sum of squared Pearson residuals."""
        self._with_variance()
        assert self._pearson_chi2 is not None
        return self._pearson_chi2

    @property
    def scale(self) -> float:
        """The dispersion: 1, or Pearson's statistic over the residual degrees of freedom."""
        if not self.family.estimates_scale:
            return 1.0
        return self.pearson_chi2 / self._df_rows if self._df_rows > 0 else math.nan

    @property
    def null_deviance(self) -> float:
        """The deviance with only the offset and, if the formula has one, the intercept."""
        return self._goodness.null_deviance

    @property
    def llf(self) -> float:
        """The log-likelihood, as R gives it. It is NaN for surveys and families that have none."""
        return math.nan if self._spec.is_survey else self._goodness.llf

    @property
    def llnull(self) -> float:
        """The log-likelihood of the null model. A GLM's estimated theta is estimated again."""
        return math.nan if self._spec.is_survey else self._goodness.llnull

    @property
    def kl_divergence(self) -> float:
        """The sum over rows of KL(saturated ‖ fitted), at the dispersion `scale`.

        Where that is estimated, the sum is close to half of `df_resid` however well the model fits.
        """
        return self._goodness.kl / (self.scale or 1.0)

    @property
    def kl_contributions(self) -> pd.Series:
        """Each row's term of `kl_divergence`."""
        terms = goodness.kl_terms(self._observations, self.family, self._eta)
        return self._by_row(terms / (self.scale or 1.0), add=True)

    def __dir__(self) -> list[str]:
        lacking = () if isinstance(self.family, ExponentialFamily) else _NEED_A_VARIANCE
        lacking = (
            _NEED_A_VARIANCE - {"resid_pearson"} if isinstance(self.family, TwoPart) else lacking
        )
        return [name for name in super().__dir__() if name not in lacking]

    @property
    @abstractmethod
    def _surface(self) -> Surface: ...

    @property
    def _uncertainty(self) -> Uncertainty:
        return Uncertainty()

    def _margins(self, data: TableLike | None, unseen: Unseen = "raise") -> Margins:
        check_unseen(unseen)
        frame = self._rows().frame if data is None else rows_to_average(self._spec, data, unseen)
        return Margins(self._surface, self._uncertainty, frame, self._domains)

    @property
    def _predictor(self) -> FittedPredictor:
        return self._surface.predictor

    @property
    def _sum_of_terms(self) -> LinearPredictor | None:
        predictor = self._predictor
        linear = predictor.linear if isinstance(predictor, Estimate) else predictor
        return linear if isinstance(linear, LinearPredictor) else None

    def _terms(self, rows: NewRows) -> pd.DataFrame:
        assert self._sum_of_terms is not None
        return term_table(self._spec, self._surface, self._sum_of_terms, rows)

    @property
    def _df_rows(self) -> float:
        """The residual degrees of freedom of the rows, whatever design they were drawn by."""
        return self.df_resid

    @property
    def _n_intercepts(self) -> int:
        layout = self._spec.layout
        return len(layout.intercepts) * (1 if layout.parts else len(self.family.free_predictors))

    def _per_unit(self, asker: str) -> DesignSpec:
        link = self.family.link.name
        has_offset_alone = self._spec.offset_names and "exposure" not in self._spec.arguments
        if has_offset_alone and link not in RATE_LINKS:
            raise ValueError(
                f"{asker} needs exposure=. Under the {link} link, an offset is not the log of one."
            )
        spec = super()._per_unit(asker)
        if isinstance(self.family, Hurdle):
            # Its mean at exactly one unit is known, unless the hurdle has terms in the exposure.
            is_scaled = asker == "per=" and self.family.models_counts
            if is_scaled or self._spec.hurdle_reads_exposure:
                raise ValueError(
                    f"This hurdle's mean is not in proportion to its exposure, so {asker} has no "
                    "one answer. Set the exposure in the new rows, or for effects with at=."
                )
        return spec

    @property
    def _output(self) -> Family:
        return self.family

    def _linear_table(self, rows: NewRows, eta: Floats) -> pd.Series | pd.DataFrame:
        return linear_table(self._spec, self.family, rows, eta + self._first_threshold)

    @property
    def _first_threshold(self) -> float:
        """What an ordinal model's first linear predictor lacks. A network's has no zero but it."""
        linear = self._sum_of_terms
        if linear is None or not isinstance(self.family, Ordinal):
            return 0.0
        coefs = linear.params if linear.basis is None else linear.basis.to_original(linear.params)
        return -float(coefs[0])

    @property
    def _observations(self) -> Observations:
        return self._rows().frame.observations

    @cached_property
    def _eta(self) -> Floats:
        frame = self._rows().frame
        return self._predictor.linear_predictor(frame.design, frame.offset)

    @cached_property
    def _goodness(self) -> goodness.Goodness:
        data, null = self._rows().data, self._null_deviance()
        return goodness.measure(data, self.family, self._predictor, self.deviance, null)

    def _null_deviance(self) -> float:
        return null_deviance(self._rows().data, self.family, self._spec.intercept is not None)

    @cached_property
    def _pearson_chi2(self) -> float | None:
        if not isinstance(self.family, ExponentialFamily):
            return None
        return self._rows().data.total(goodness.pearson_chi2, self.family, self._predictor)

    @cached_property
    def _response_totals(self) -> tuple[float, ...] | None:
        """The fields of `ResponseTotals`."""
        if self._training is None or self.family.outcome_labels:
            return None
        sums = self._training.data.total(goodness.response_totals, self.family, self._predictor)
        return tuple(sums.tolist())

    @cached_property
    def _sampling_weight(self) -> float | None:
        """The mean of `weights=`, if they look like a survey's."""
        if "weights" not in self._spec.arguments or self._training is None:
            return None
        return mean_sampling_weight(self._training.data)

    def _with_variance(self) -> ExponentialFamily:
        """Return the family, and refuse one that has no variance function."""
        if not isinstance(self.family, ExponentialFamily):
            raise Unavailable(
                f"{public_call()} needs a family of one mean with a variance function, which the "
                f"{self.family.name} family is not."
            )
        return self.family

    def _residuals(self, kind: str) -> pd.Series:
        family = self._with_variance()
        return self._by_row(goodness.residuals(self._observations, family, self._eta, kind))

    def _determined(self, rows: NewRows, which: Which) -> NewRows:
        surface, causes = self._surface, []
        origin = None if self._training is None else self._training.origin
        is_new = not (isinstance(origin, ModelFrame) and origin.source is rows.source)
        if is_new and surface.alias_probe is not None:
            is_lost = self._inestimable(rows.design)
            causes.append(undetermined.breaking_aliases(is_lost, self._lost[0]))
        if is_new and surface.separation is not None:
            is_between = surface.separation.between_sides(rows.design)
            causes.append(undetermined.between_sides(is_between, self._lost[1]))
        if which not in ("linear", "terms"):
            causes.append(undetermined.beyond_link(surface, rows))
        causes = [cause for cause in causes if cause.rows.any()]
        for cause in causes:
            warn(cause.message("their predictions are NaN"), cause.category)
        return rows.without(np.any([cause.rows for cause in causes], axis=0)) if causes else rows

    def _inestimable(self, design: Design) -> Mask:
        """Mark the rows whose prediction depends on which aliased column was left out."""
        return undetermined.inestimable(self._spec, self._surface, design)

    def _linear_predictor(self, rows: NewRows, which: Which) -> Floats:
        eta = self._predictor.linear_predictor(rows.design, rows.offset)
        for caution in limit_cautions(self._surface, eta, self._lost[1]):
            warn(*caution)
        return eta

    @property
    def _lost(self) -> tuple[list[str], list[str]]:
        """The names of what is aliased, and of what is separated."""
        return [], []

    def _prediction(
        self, rows: NewRows, which: str, linear_variances: Callable[[Design], Floats]
    ) -> Prediction:
        check_choice("which", which, ("mean", "linear"))
        family = self._with_variance()
        rows = self._determined(rows, "mean" if which == "mean" else "linear")
        eta = rows.in_place(self._linear_predictor(rows, "linear"))
        variances = linear_variances(rows.design)
        errors = rows.in_place(np.sqrt(variances)).to_numpy()
        return Prediction(
            eta.index,
            eta.to_numpy(),
            errors,
            family if which == "mean" else Gaussian(),
            self._uncertainty.df,
        )

    def _score(self, frame: ModelFrame) -> tuple[Array, Floats]:
        eta = self._predictor.linear_predictor(frame.design, frame.offset)
        terms = self.family.row_terms(frame.y, eta, frame.observations.weights, Curvature.NONE)
        return self.family.mean(eta), terms.deviance

    def _facts(self) -> Facts:
        family = self.family
        return {
            **super()._facts(),
            **family_facts(family),
            "No. Events": self._n_events,
            "Scale": self.scale if isinstance(family, ExponentialFamily) else None,
            "Log-Likelihood": self.llf,
            "Deviance": self.deviance,
            "Null Deviance": self.null_deviance,
            **self._divergence_facts(),
        }

    def _divergence_facts(self) -> Facts:
        """Give the KL divergence or, if the dispersion is estimated, the share that is explained.

        An estimated dispersion rescales the divergence to about half the residual degrees of
        freedom, whatever the fit. It cancels from 1 - KL(fitted) / KL(null).
        """
        if not self.family.estimates_scale or math.isnan(self._goodness.kl):
            return {"KL Divergence": self.kl_divergence}
        if not self.null_deviance > 0:
            return {"KL Explained": "n/a"}
        return {"KL Explained": f"{1 - self.deviance / self.null_deviance:z.1%}"}

    @property
    def _n_events(self) -> int | None:
        """The sum of a response of events. Under weights, it would not be a count."""
        is_weighted = self._spec.arguments.keys() & {"weights", "survey_weights"}
        if (
            is_weighted
            or self._response_totals is None
            or not counts_events(self._spec, self.family)
        ):
            return None
        total = self._response_totals[0]
        return round(total) if math.isclose(total, round(total), rel_tol=1e-12) else None

    def _summarise(
        self, layout: Layout, facts: Facts, tables: Iterable[Table], notes: Iterable[str] = ()
    ) -> Summary:
        hidden = dict.fromkeys(_NEED_A_LIKELIHOOD if self._spec.is_survey else ())
        return super()._summarise(layout, {**facts, **hidden}, tables, notes)

    def _closing_notes(self) -> list[str]:
        notes = reference_notes(self._spec) + super()._closing_notes()
        if self._spec.is_survey:
            return notes
        has_balance = self._spec.offset_names and not isinstance(self.family, TwoPart)
        if has_balance and self._response_totals is not None:
            totals = goodness.ResponseTotals(*self._response_totals)
            notes = imbalance_notes(totals, self.family) + notes
        if not self.family.has_saturated_model:
            return [*notes, "The deviance is minus twice the log-likelihood, so can be negative."]
        if math.isnan(self._goodness.kl):
            return notes
        return [*notes, _kl_identity_note(self._goodness.kl, self.family.estimates_scale)]


def family_facts(family: Family) -> Facts:
    n_classes = len(family.outcome_labels) if family.outcome_labels else None
    return {
        "Model Family": family.display_name,
        "Link Function": family.link.name,
        "No. Classes": n_classes,
    }


def counts_events(spec: DesignSpec, family: Family) -> bool:
    return spec.response.kind == "binomial" or family.name.endswith(
        ("poisson", "negative_binomial")
    )


def reference_notes(spec: DesignSpec) -> list[str]:
    """Name the level that each factor's coefficients are measured from."""
    names = "\n".join(spec.parametric_names)
    found = [
        f"{name} = {label(factor.levels[factor.contrast.reference])}"
        for name, factor in spec.factors.items()
        if factor.levels and not isinstance(factor.levels[0], bool) and f"{name}[T." in names
    ]
    rest = f", and {len(found) - _MOST_REFERENCES:,} more" * (len(found) > _MOST_REFERENCES)
    return [f"Reference levels: {', '.join(found[:_MOST_REFERENCES])}{rest}."] * bool(found)


def _kl_identity_note(kl: float, estimates_scale: bool) -> str:
    """Work the deviance out from the KL sum, for the reader to hold against the one above."""
    at_unit_scale = " at a scale of 1" if estimates_scale else ""
    return (
        f"Deviance = 2 x KL(saturated || fitted){at_unit_scale} = 2 x {format_total(kl)} = "
        f"{format_total(2 * kl)}."
    )
