"""How an exposure or an offset enters a model, and refusals where it would mislead."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.families.links import RATE_LINKS
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.data.arguments import ROW_ARGUMENTS
from glmnet_bridge.formula.data.rows import Rows, numeric_argument
from glmnet_bridge.formula.syntax.exposure import divisors, is_logarithm
from glmnet_bridge.models.follow_up_time import refuse_exposure_ended_by_event

_ROUNDING = 0.01  # of an offset's range, since a column of logs may have been rounded
_LOG_UNITS = np.log([np.e, 2, 10])  # turn a logarithm of each usual base into a natural one


def check_offsets(training: Training, family: Family) -> None:
    """Refuse offsets that the family cannot use, and an exposure that would count twice."""
    spec = training.spec
    if not spec.offset_names:
        return
    _check_family(spec, family)
    _check_link(spec, family)
    is_rate_model = family.link.name in RATE_LINKS
    if is_rate_model:
        _refuse_rate_as_response(spec)
    if family.link.name == "cloglog" and spec.event is not None:
        refuse_exposure_ended_by_event(training, family)

    weights = [name for name in ("weights", "freq_weights") if name in spec.arguments]
    if len(spec.offset_names) == 1 and not weights:
        return
    frame = training.representative_rows()
    rows = Rows(frame.source, frame.kept)
    offsets = spec.offset_parts(rows)
    _refuse_repeated_offset(offsets)
    if is_rate_model:
        for name in weights:
            _refuse_exposure_as_weights(offsets, name, rows)


def with_response_measure(training: Training, family: Family) -> Training:
    """Record whether a response that has both weights and an offset is a total or a rate."""
    spec = training.spec
    if family.link.name != "log" or spec.response.kind != "numeric" or not spec.offset_names:
        return training
    if "weights" not in spec.arguments or "exposure" in spec.arguments or spec.is_weighted_rate:
        return training
    frame = training.representative_rows()
    assert frame.weights is not None
    measure = _measure_of(frame.y, frame.weights, family)
    spec = replace(spec, response=spec.response._replace(measure=measure))
    origin = replace(frame, spec=spec) if training.in_memory else training.origin
    return replace(training, spec=spec, origin=origin)


def _measure_of(y: Floats, weights: Floats, family: Family) -> str:
    """A rate times its exposure is a whole number, where the two are not both whole already."""
    if _are_whole(y * weights) and not (_are_whole(y) and _are_whole(weights)):
        return "rate"
    return "total" if family.models_counts and _are_whole(y) else "unclear"


def _are_whole(values: Floats) -> bool:
    return np.allclose(values, values.round(), rtol=0, atol=1e-6)


def _check_family(spec: DesignSpec, family: Family) -> None:
    if family.held_predictor is not None:
        raise DataError(
            f"A {family.name} has no use for {spec.offset_names[0]}: added to every class, it "
            "would cancel. Leave it out, or make it a predictor."
        )
    if "exposure" in spec.arguments and family.has_thresholds:
        raise DataError(
            "Ordered classes have no rate, so no exposure=. Leave it out, or use offset=."
        )


def _check_link(spec: DesignSpec, family: Family) -> None:
    """The log of an exposure multiplies a mean or a hazard only under the links of rates."""
    link = family.link.name
    if link in RATE_LINKS:
        return
    way_out = "link='log'"
    if family.response_kind == "binomial":
        way_out = "link='cloglog', for the probability of an event within the exposure"
    if "exposure" in spec.arguments:
        raise DataError(
            f"Under the {link} link, exposure= would not multiply the rate. Pass {way_out}. To add "
            "its log to the linear predictor all the same, pass that as offset=."
        )
    # A log may be meant on the scale of a logit or of a logged response, but not of a reciprocal.
    logs = [
        offset.expression.name for offset in spec.mean_offsets if is_logarithm(offset.expression)
    ]
    if logs and link in ("inverse", "inverse_squared"):
        raise DataError(
            f"Under the {link} link, {logs[0]} would not multiply the mean, as an exposure does. "
            f"Pass {way_out}. To add it to the linear predictor all the same, pass it as offset=."
        )


def _refuse_rate_as_response(spec: DesignSpec) -> None:
    exposures = {spec.arguments.get("exposure"): "exposure="}
    for offset in spec.mean_offsets:
        if len(offset.expression.columns) == 1 and is_logarithm(offset.expression):
            exposures[offset.expression.columns[0]] = offset.expression.name
    for column in sorted(divisors(spec.response.parts[0].expression)):
        if column in exposures:
            raise DataError(
                f"{spec.response_name} is already a rate, and {exposures[column]} would divide it "
                f"by the exposure again. Model the total with exposure={column!r}, or the rate "
                f"with weights={column!r} alone."
            )


def _refuse_repeated_offset(offsets: dict[str, Floats]) -> None:
    for (first, a), (second, b) in combinations(offsets.items(), 2):
        pairs = [(a, logs) for logs in _as_logs(b)] + [(logs, b) for logs in _as_logs(a)]
        if any(_are_alike(*pair) for pair in pairs):
            raise DataError(
                f"{first} and {second} hold the same exposure. Both are added to the linear "
                "predictor, so it would count twice. Leave one out."
            )


def _refuse_exposure_as_weights(offsets: dict[str, Floats], argument: str, rows: Rows) -> None:
    weights = numeric_argument(rows, ROW_ARGUMENTS[argument], {})
    assert weights is not None
    for name, offset in offsets.items():
        if np.ptp(offset) > 0 and _are_alike(offset, np.log(weights)):
            raise DataError(
                f"{name} and {argument}= hold the same exposure, so it would count twice. For a "
                f"total, such as a count, leave {argument}= out. For a rate or an average, give "
                "the exposure as weights= alone."
            )


def _as_logs(offset: Floats) -> list[Floats]:
    """List the natural logs that an offset may stand for: in any base, or with no log taken."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return [*(unit * offset for unit in _LOG_UNITS), np.log(offset)]


def _are_alike(a: Floats, b: Floats) -> bool:
    """Say whether two logs are of one quantity, in whatever units."""
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return False
    if np.ptp(a) == 0:
        return bool(a[0] != 0 and np.allclose(a, b))
    return bool(np.ptp(a - b) <= _ROUNDING * np.ptp(a))
