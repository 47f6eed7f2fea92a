"""What a reader of a table must be told, beneath it."""

from collections.abc import Iterator, Mapping

from glmnet_bridge.families.laws import DISPERSION
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.data.levels import MISSING
from glmnet_bridge.models.pooled import PooledResults
from glmnet_bridge.reporting.counted import what_is_counted
from glmnet_bridge.reporting.entries import Group, groups_of
from glmnet_bridge.reporting.ratios import Reportable, imputations
from glmnet_bridge.results.results import Results, has_feature
from glmnet_bridge.supported.features import Feature

_PARTS = {"zero": "a structural zero", "hurdle": "a positive response"}


def table_notes(
    fits: Mapping[str, Reportable], crude: bool, hidden: list[str], labels: Mapping[str, str]
) -> list[str]:
    """Return the notes. One that does not hold for every model names those for which it does."""
    models_by_note: dict[str, list[str]] = {}
    for name, fit in fits.items():
        for note in (_outcome(fit, labels), *_notes(fit, crude, labels)):
            models_by_note.setdefault(note, []).append(name)
    notes = [
        f"{', '.join(names)}: " * (len(names) < len(fits)) + note
        for note, names in models_by_note.items()
    ]
    return [f"Not shown: {'; '.join(hidden)}."] * bool(hidden) + notes


def _outcome(fit: Reportable, labels: Mapping[str, str]) -> str:
    name = fit._spec.response_name
    event = "" if fit.event in (None, 1) else f" = {fit.event}"
    return f"Outcome: {labels.get(name, name)}{event}."


def _notes(fit: Reportable, crude: bool, labels: Mapping[str, str]) -> Iterator[str]:
    spec = fit._spec
    first = imputations(fit)[0]
    groups = groups_of(fit)
    if counted := what_is_counted(fit).note:
        yield counted
    yield from _missing_value_notes(spec, groups, labels)
    if any(group.baselines for group in groups):
        yield "With no intercept, baselines are each level's own value, and are not comparisons."
    if fit.family.has_thresholds:
        yield "The estimates are for a higher class of the outcome."
    if not has_feature(first, Feature.COEFFICIENTS):
        yield "The penalty shrinks and selects the estimates, so they have no intervals."
        return
    comparisons = [group for group in groups if not group.baselines]
    if any(group.is_curve or len(group.columns) > 1 for group in comparisons):
        yield "A p-value beside a variable's name tests all its levels, or its curve, together."
    if any(len(group.factors) > 1 and group.entries for group in comparisons):
        yield (
            "A variable that is in an interaction has its own estimates at the other's reference "
            "level, or at zero."
        )
    for predictor in spec.layout.further:
        if predictor.shares_offset:
            yield f"Rows marked {predictor.name} model the rate of a first event."
        elif predictor.name in _PARTS:
            yield f"Rows marked {predictor.name} model the odds of {_PARTS[predictor.name]}."
        elif predictor.name == DISPERSION and any(group.predictor for group in groups):
            yield f"Rows marked {DISPERSION} model the {fit.family.dispersion_name}."
    yield from _design_notes(first)
    if crude:
        kept = [term.call.name for term in spec.layout.grouped if term.call.groups]
        kept += [f"{predictor.name}=" for predictor in spec.layout.further if predictor.text]
        yield "Crude estimates are of each variable alone, on the same rows" + (
            f", keeping {', '.join(kept)}." if kept else "."
        )
    if isinstance(fit, PooledResults):
        yield f"Pooled over {len(fit.fits)} imputations by Rubin's rules. Counts are averages."
        yield from ["The tests of smooths are not pooled."] * bool(spec.layout.smooths)
    if missing := first._counts.n_missing:
        yield f"{missing:,} {'row is' if missing == 1 else 'rows are'} left out for missing values."
    yield from (caution.message for caution in fit._cautions())


def _missing_value_notes(
    spec: DesignSpec, groups: list[Group], labels: Mapping[str, str]
) -> Iterator[str]:
    """Say what the rows that lack a number are compared with, unless they are a level."""
    shown = {name for group in groups for name in group.factors}
    for column, fill in spec.fills.items():
        if fill.indicator in shown and fill.value != MISSING:
            name = labels.get(column, column)
            value = f"{fill.value:.6g}" if isinstance(fill.value, float) else fill.value
            yield f"Rows that lack {name} are compared with those at its median, {value}."


def _design_notes(fit: Results) -> Iterator[str]:
    layout = fit._spec.layout
    sandwich = fit._linear.sandwich(fit)
    if fit._spec.is_survey:
        yield "Estimates and intervals allow for the survey's design. Counts are unweighted."
    elif sandwich is not None:
        clusters = sandwich.n_clusters and f", with {sandwich.n_clusters:,} clusters"
        yield f"Intervals are from robust standard errors ({fit.cov_type}{clusters or ''})."
    if fit._linear.options.firth:
        yield "Estimates are bias-reduced, by Firth's method."
    if strata := layout.strata:
        yield f"Stratified by {strata.call.grouping} ({strata.n_levels:,} baseline hazards)."
    for term in (term for term in layout.grouped if not term.call.baseline):
        kind = "Matched by" if term.call.conditional else "With fixed effects for"
        kind = kind if term.call.absorbed else "Within groups, with random effects for"
        yield f"{kind} {term.call.grouping} ({term.n_levels:,} groups)."
