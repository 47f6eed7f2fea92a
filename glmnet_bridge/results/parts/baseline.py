"""What a fit of a time to an event needs for its curves: its baseline hazard, or its last time."""

import copy
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError, DataWarning, warn
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.terms.survival import censors_other_causes, refuse_risk_of_one_cause
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.inference.survival.baseline import Baseline, Quantity
from glmnet_bridge.inference.survival.outcomes import ParametricOutcome, TimeOutcome
from glmnet_bridge.linalg.ties import latest_tie
from glmnet_bridge.results.caching import once_per_fit
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.part import Part
from glmnet_bridge.results.parts.linear_summary import MODEL
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart
from glmnet_bridge.results.summary import COVARIANCE, ROWS, SummaryHeader
from glmnet_bridge.storage.schema import ARRAY, FLAG, NUMBER, Maybe, Record, Schema
from glmnet_bridge.supported.features import Feature

FitT = TypeVar("FitT", bound=FittedModel)


@dataclass(frozen=True, eq=False)
class BaselinePart(Part):
    """What turns linear predictors into hazards: a parametric family, or Cox's baseline."""

    key = "baseline hazard"
    statistics_schema: ClassVar[Schema] = {
        "last_time": NUMBER,
        "censors_other_causes": FLAG,
        "has_terms_in_time": FLAG,
        "baseline": Maybe(Record(Baseline, **dict.fromkeys(Baseline._fields, ARRAY))),
        "population_factors": Maybe(ARRAY),
    }
    #: 1 if a higher linear predictor is a higher risk, and -1 if it is a lower one.
    risk_sign: ClassVar[int]

    @once_per_fit
    def last_time(self, fit: FittedModel) -> float:
        return float(fit._follow_up.stop.max())

    @once_per_fit
    def censors_other_causes(self, fit: FittedModel) -> bool:
        frame = fit._rows().frame
        of_event = fit._spec.response.parts[-1]
        return censors_other_causes(of_event, Rows(frame.source, frame.kept), fit._follow_up)

    @once_per_fit
    def has_terms_in_time(self, fit: FittedModel) -> bool:
        """Say whether a term reads the start of periods into which follow-up was split."""
        start = fit._spec.response.parts[0].expression
        is_read = start.bare and start.columns[0] in fit._spec.variables
        return bool(is_read and not fit._follow_up.first_rows.all())

    def baseline(self, fit: FittedModel) -> Baseline | None:
        """Return the hazard's jumps, unless the hazard follows from the coefficients."""
        return None

    def population_factors(self, fit: FittedModel) -> Floats | None:
        return None

    def expected_events(self, fit: FittedModel) -> Floats:
        """Return each training row's cumulative hazard, with a column for each cause."""
        raise NotImplementedError

    def known_until(self, fit: FittedModel, strata: Indices) -> Floats:
        """Return the time up to which a curve is known in each of some strata: NaN in a new one."""
        raise NotImplementedError

    def warn_if_extrapolated(self, fit: FittedModel, times: Floats) -> None:
        """Warn of any result that is given for a time past the end of follow-up."""

    def curve_surface(self, fit: FittedModel) -> Surface:
        """Return the surface whose linear predictors the `outcome` reads."""
        return fit._main.surface(fit)

    def curve_inference(self, fit: FittedModel) -> Inference:
        return fit._inference

    def outcome(self, fit: FittedModel, quantity: Quantity, with_errors: bool) -> TimeOutcome:
        """Return a quantity as a function of any rows."""
        if quantity.kind == "risk" and self.censors_other_causes(fit):
            refuse_risk_of_one_cause(fit._spec.response.parts[-1])
        if self.has_terms_in_time(fit):
            raise DataError(
                f"The terms in {fit._spec.response.parts[0].expression.name!r} change with time, "
                "but a curve would hold them at one value throughout. For risks, drop those terms, "
                "and write a factor whose effect changes as strata()."
            )
        return self._outcome(fit, quantity, with_errors)

    def _outcome(self, fit: FittedModel, quantity: Quantity, with_errors: bool) -> TimeOutcome:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class ParametricBaselinePart(BaselinePart):
    """A family whose distribution gives the hazard at any time."""

    risk_sign = -1  # since its linear predictor is of the time

    def expected_events(self, fit: FittedModel) -> Floats:
        return fit.family.hazard_over(fit._follow_up, fit._eta)[:, None]  # type: ignore[attr-defined]

    def known_until(self, fit: FittedModel, strata: Indices) -> Floats:
        return np.full(len(strata), np.inf)

    def warn_if_extrapolated(self, fit: FittedModel, times: Floats) -> None:
        if times.max() > latest_tie(self.last_time(fit)):
            warn(
                f"Follow-up ends at {self.last_time(fit):g}, so the result at {times.max():g} is "
                f"extrapolated. It rests on the {fit.family.name} distribution alone.",
                DataWarning,
            )

    def header(self, fit: FittedModel) -> SummaryHeader | None:
        if fit._has(Feature.RANDOM_EFFECTS):
            return None
        sizes = (*ROWS, "Df Model", "Log-Likelihood", "Deviance", "AIC", "BIC")
        return SummaryHeader("Accelerated Failure Time Model Results", (*MODEL, *COVARIANCE), sizes)

    def _outcome(self, fit: FittedModel, quantity: Quantity, with_errors: bool) -> TimeOutcome:
        return ParametricOutcome(quantity, bool(fit.separated), fit.family)  # type: ignore[arg-type]


def at_time(fit: FitT, quantity: Quantity, with_errors: bool = True) -> FitT:
    """Return a view of a fit, whose surface gives a quantity in place of the mean."""
    part = fit._part(BaselinePart)
    inference = part.curve_inference(fit) if with_errors else Inference()
    has_errors = inference.covariance is not None or bool(inference.replicates)
    surface = part.curve_surface(fit)
    if random := fit._find(RandomEffectsPart):
        surface = random.amend_surface(fit, surface)
    outcome = part.outcome(fit, quantity, has_errors)
    view = copy.copy(fit)
    vars(view).update(_surface=surface._replace(outcome=outcome), _inference=inference)
    return view
