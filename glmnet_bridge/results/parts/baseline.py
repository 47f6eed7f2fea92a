"""What a fit of a time to an event needs for its curves: its baseline hazard, or its last time."""

import copy
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError, DataWarning, warn
from glmnet_bridge.fitting.effects import level_codes
from glmnet_bridge.fitting.marginal.random_effects import slopes_of
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.terms.survival import censors_other_causes, refuse_risk_of_one_cause
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.survival.baseline import Baseline, Quantity
from glmnet_bridge.inference.survival.outcomes import (
    CoxOutcome,
    ParametricOutcome,
    TimeOutcome,
    TrainingRows,
)
from glmnet_bridge.linalg.ties import latest_tie
from glmnet_bridge.results.caching import once_per_fit
from glmnet_bridge.results.fitted import FittedModel, Part
from glmnet_bridge.results.parts.linear_summary import MODEL
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart
from glmnet_bridge.results.summary import COVARIANCE, ROWS, SummaryHeader
from glmnet_bridge.storage.schema import ARRAY, FLAG, NUMBER, Maybe, Record, Schema
from glmnet_bridge.supported.features import Feature

FitT = TypeVar("FitT", bound=FittedModel)


@dataclass(frozen=True, eq=False)
class BaselinePart(Part):
    """A parametric family's hazard follows from its coefficients, so it has no `baseline`."""

    key = "baseline hazard"
    statistics_schema: ClassVar[Schema] = {
        "last_time": NUMBER,
        "censors_other_causes": FLAG,
        "has_terms_in_time": FLAG,
        "baseline": Maybe(Record(Baseline, **dict.fromkeys(Baseline._fields, ARRAY))),
        "population_factors": Maybe(ARRAY),
    }

    @once_per_fit
    def last_time(self, fit: FittedModel) -> float:
        follow_up = fit._observations.follow_up
        assert follow_up is not None
        return float(follow_up.stop.max())

    @once_per_fit
    def censors_other_causes(self, fit: FittedModel) -> bool:
        frame = fit._rows().frame
        assert frame.follow_up is not None
        of_event = fit._spec.response.parts[-1]
        return censors_other_causes(of_event, Rows(frame.source, frame.kept), frame.follow_up)

    @once_per_fit
    def has_terms_in_time(self, fit: FittedModel) -> bool:
        """Say whether a term reads the start of periods into which follow-up was split."""
        follow_up = fit._observations.follow_up
        assert follow_up is not None
        start = fit._spec.response.parts[0].expression
        is_read = start.bare and start.columns[0] in fit._spec.variables
        return bool(is_read and not follow_up.first_rows.all())

    @once_per_fit
    def baseline(self, fit: FittedModel) -> Baseline | None:
        if not fit._has(Feature.RISK_SETS):
            return None
        return risk_set_rows(fit).baseline(fit._predictor, fit._main.surface(fit).alias_probe)

    @once_per_fit
    def population_factors(self, fit: FittedModel) -> Floats | None:
        """Return what each cause's baseline is multiplied by, for averages over frailties.

        The baseline goes with the groups' modes, which add up to zero. But a group's conditional
        distribution is skewed, and its mean is below its mode by e v² / 2, where v is its variance
        and e its expected events. Lowering the log baseline by δ raises it by e v δ. At the
        maximum of the marginal likelihood the means add up to zero, so δ = Σ e v² / (2 Σ e v).
        """
        random = fit._find(RandomEffectsPart)
        if random is None or not fit._has(Feature.RISK_SETS):
            return None
        counts, _ = risk_set_rows(fit).counts(fit._predictor)
        design = fit._observations.design
        terms = fit._spec.layout.random
        of_effects = random.variances.errors.reshape(len(counts), -1) ** 2
        variances = np.zeros((len(counts), design.n_rows))
        for term in terms:
            firsts = np.array(term.positions[:: term.n_levels]) - terms[0].start
            effects = level_codes(design, term.start)[:, None] + firsts
            variances += (of_effects[:, effects] * slopes_of(term, design) ** 2).sum(axis=2)
        shares = variances * [own.expected() for own in counts]
        totals = np.maximum(shares.sum(axis=1), 1e-300)
        return np.exp(-(shares * variances).sum(axis=1) / (2 * totals))

    def header(self, fit: FittedModel) -> SummaryHeader | None:
        if fit._has(Feature.RISK_SETS) or fit._has(Feature.RANDOM_EFFECTS):
            return None
        sizes = (*ROWS, "Df Model", "Log-Likelihood", "Deviance", "AIC", "BIC")
        return SummaryHeader("Accelerated Failure Time Model Results", (*MODEL, *COVARIANCE), sizes)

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
        if (baseline := self.baseline(fit)) is None:
            return ParametricOutcome(quantity, bool(fit.separated), fit.family)  # type: ignore[arg-type]
        factors = self.population_factors(fit)
        factors = np.ones(len(baseline.centre)) if factors is None else factors
        training = risk_set_rows(fit, with_errors=True) if with_errors else None
        return CoxOutcome(
            quantity=quantity,
            is_separated=bool(fit.separated),
            baseline=baseline,
            fitted=fit._predictor,
            training=training,
            population_factors=factors,
            alias_probe=fit._main.surface(fit).alias_probe,
        )

    def warn_if_extrapolated(self, fit: FittedModel, times: Floats) -> None:
        if self.baseline(fit) is None and times.max() > latest_tie(self.last_time(fit)):
            warn(
                f"Follow-up ends at {self.last_time(fit):g}, so the result at {times.max():g} is "
                f"extrapolated. It rests on the {fit.family.name} distribution alone.",
                DataWarning,
            )


def risk_set_rows(fit: FittedModel, with_errors: bool = False) -> TrainingRows:
    """Return a Cox model's training rows, and `with_errors` what their influence needs."""
    rows = TrainingRows(fit._observations, fit.family.constructor_arguments()["ties"])
    if not (with_errors and is_robust(fit)):
        return rows
    estimate = getattr(fit._main, "estimate", None)
    return rows._replace(is_robust=True, bread=getattr(estimate, "inverse_information", None))


def is_robust(fit: FittedModel) -> bool:
    """Say whether the rows' influences give the errors. Frailties model the dependence instead."""
    if fit._has(Feature.RANDOM_EFFECTS):
        return False
    return fit._inference.sandwich is not None or fit._observations.cluster is not None


def at_time(fit: FitT, quantity: Quantity, with_errors: bool = True) -> FitT:
    """Return a view of a fit, whose surface gives a quantity in place of the mean."""
    part = fit._part(BaselinePart)
    inference = fit._inference if with_errors else Inference()
    has_errors = inference.covariance is not None or bool(inference.replicates)
    if has_errors and fit._training is None and part.baseline(fit) is not None:
        warn(
            "The standard errors of a Cox model's risks need the training rows, which a saved "
            "model lacks, so they are NaN. Pass those to load(), or use fit.with_data(data).",
            DataWarning,
        )
        inference = Inference()
        has_errors = False
    surface = fit._main.surface(fit)
    if fit._has(Feature.RISK_SETS):  # whose outcome knows what the baseline has taken up
        surface = surface._replace(alias_probe=None)
    if random := fit._find(RandomEffectsPart):
        surface = random.amend_surface(fit, surface)
    outcome = part.outcome(fit, quantity, has_errors)
    view = copy.copy(fit)
    vars(view).update(_surface=surface._replace(outcome=outcome), _inference=inference)
    return view
