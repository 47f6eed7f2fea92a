"""The risk sets of a Cox model as a part of a fit: its events, person-time and strata."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from glmnet_bridge.inference.covariance.robust import Sandwich
from glmnet_bridge.inference.summary import format_count, format_total
from glmnet_bridge.results.caching import once_per_fit
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.linear_summary import MODEL
from glmnet_bridge.results.parts.relative import RelativePart, constant_within
from glmnet_bridge.results.summary import COVARIANCE, ROWS, Facts, SummaryHeader
from glmnet_bridge.storage.schema import NUMBER, TEXT, Many, Schema
from glmnet_bridge.supported.features import Feature


@dataclass(frozen=True, eq=False)
class RiskSetsPart(RelativePart):
    """What follows from conditioning on who is at risk at each event."""

    key = "risk sets"
    statistics_schema: ClassVar[Schema] = {
        "n_events": Many(NUMBER),
        "person_time": NUMBER,
        "constant_variables": Many(TEXT),
    }

    @once_per_fit
    def n_events(self, fit: FittedModel) -> tuple[float, ...]:
        """Count each cause's events. Only frequency weights repeat them."""
        copies = fit._observations.frequencies_or_ones()
        n_codes = len(fit.family.predictors) + 1
        counts = np.bincount(fit._follow_up.event, copies, n_codes)
        return tuple(counts[1:].tolist())

    @once_per_fit
    def person_time(self, fit: FittedModel) -> float:
        copies = fit._observations.frequencies_or_ones()
        return float(copies @ fit._follow_up.durations)

    @once_per_fit
    def constant_variables(self, fit: FittedModel) -> tuple[str, ...]:
        groups = fit.family.joint_likelihood.baseline_groups(fit._observations.response)
        return constant_within(fit, groups)

    def sample_size(self, fit: FittedModel) -> float:
        """The information grows with the events, not the rows (Volinsky and Raftery 2000)."""
        return sum(self.n_events(fit))

    def amend_sandwich(self, sandwich: Sandwich, cov_type: str) -> Sandwich:
        """Lin and Wei's sandwich lacks the factor G / (G - 1) of G clusters."""
        return sandwich.without_cluster_factor() if cov_type == "cluster-HC0" else sandwich

    def header(self, fit: FittedModel) -> SummaryHeader:
        kind = "Additive Model" if fit._has(Feature.SMOOTHS) else "Regression"
        kind = "Frailty Model" if fit._has(Feature.RANDOM_EFFECTS) else kind
        return SummaryHeader(
            f"Cox Proportional Hazards {kind} Results",
            (*MODEL, "Ties", *COVARIANCE),
            (*ROWS, "Person-Time", "Baseline Hazards", "Df Model", "Log-Likelihood", "AIC", "BIC"),
        )

    def facts(self, fit: FittedModel) -> Facts:
        strata = fit._spec.layout.strata
        causes = fit._spec.response.causes
        is_flag = causes == (1,)
        return {
            "Modelled Event": None if is_flag or len(causes) > 1 else str(causes[0]),
            "Ties": str(fit.family.constructor_arguments()["ties"]).capitalize(),
            "No. Events": format_count(sum(self.n_events(fit))),
            "Person-Time": format_total(self.person_time(fit)),
            "Baseline Hazards": None if strata is None else strata.n_levels,
            "Link Function": None,
            "KL Divergence": None,
        }

    def notes(self, fit: FittedModel, exponentiate: bool) -> list[str]:
        response = fit._spec.response
        notes = []
        if len(response.causes) > 1:
            pairs = zip(response.causes, self.n_events(fit), strict=True)
            counts = ", ".join(f"{format_count(count)} of {cause}" for cause, count in pairs)
            notes.append(
                f"The events are {counts}. Each cause's hazard is among those who have had no "
                "event yet, so its ratios are not ratios of risks: see cumulative_incidence()."
            )
        assert response.classes is not None
        if response.classes[0] not in (0, None):
            notes.append(f"Rows of {response.classes[0]!r} are censored.")
        of_time = response.parts[-2].expression
        is_in_days = of_time.bare and fit._spec.inputs[of_time.columns[0]].dtype == "date"
        return notes + ["Times are in days."] * is_in_days
