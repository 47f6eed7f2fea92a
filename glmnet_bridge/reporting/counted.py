"""What the first column of a table counts, which is not always people."""

from typing import NamedTuple

from glmnet_bridge.families import Family
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.reporting.estimates import Tally
from glmnet_bridge.reporting.ratios import Reportable, imputations, ratio_name
from glmnet_bridge.results.common_summary import counts_events


class Counted(NamedTuple):
    """The column's heading, and a note for beneath the table if that leaves something to say."""

    heading: str
    note: str = ""


def what_is_counted(fit: Reportable) -> Counted:
    """Use "N" only where the model takes each thing counted for one independent subject."""
    first = imputations(fit)[0]
    spec = fit._spec
    has_trials = spec.response.kind == "binomial" and _has_trials(fit)
    if spec.response.counts_classes or (has_trials and Tally.is_possible(fit)):
        return Counted("N", "N counts the trials that the rows of the data stand for.")
    repeats = ", each as often as its frequency weight" * ("freq_weights" in spec.arguments)
    is_pooled_count = _is_count(spec, first.family) and ratio_name(fit) != "Risk ratio"
    has_weights = "weights" in spec.arguments and not spec.is_survey
    if has_trials or is_pooled_count or has_weights or _has_periods(spec) or _has_repeats(spec):
        return Counted(
            "Rows", f"Rows are those of the data{repeats}, and a row need not be one person."
        )
    return Counted("N", f"N counts rows{repeats}." if repeats else "")


def _has_trials(fit: Reportable) -> bool:
    """Whether the response is successes and failures, or a proportion weighted by its trials."""
    spec = fit._spec
    if spec.response.grouped:
        return True
    if "weights" not in spec.arguments or not Tally.is_possible(fit):
        return False
    return bool((imputations(fit)[0]._rows().frame.y % 1).any())


def _is_count(spec: DesignSpec, family: Family) -> bool:
    """Whether a row may hold the events of many people, as a cell of a table does."""
    return spec.response.kind == "numeric" and counts_events(spec, family)


def _has_periods(spec: DesignSpec) -> bool:
    has_intervals = spec.response.is_survival and len(spec.response.parts) == 3
    return has_intervals or "exposure" in spec.arguments


def _has_repeats(spec: DesignSpec) -> bool:
    """Whether rows come in groups, as visits do. A survey's units and matched sets hold people."""
    is_clustered = bool({"cluster", "subject"} & spec.arguments.keys()) and not spec.is_survey
    return is_clustered or any(not term.call.conditional for term in spec.layout.grouped)
