"""The rows that a model is to be fitted to, checked against its family."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from glmnet_bridge._typing import Floats, Label, RowValues, TableLike
from glmnet_bridge.distributed import is_dask_frame
from glmnet_bridge.errors import DataError, DataWarning, FormulaError, listed, warn
from glmnet_bridge.families import Family
from glmnet_bridge.families.zeros import with_zeros
from glmnet_bridge.fitting.matched import check_sets
from glmnet_bridge.fitting.training import RowCounts, Training
from glmnet_bridge.formula import DesignSpec, build_frame, caller_namespace
from glmnet_bridge.formula.frame import MAX_COLUMNS
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.models.exposure import check_offsets, with_exposed_hurdle
from glmnet_bridge.supported.combinations import check_combination
from glmnet_bridge.supported.features import (
    Feature,
    Features,
    argument_features,
    features_of,
    present,
)


def read_training(
    formula: str,
    data: TableLike,
    family: Family,
    *,
    fitter: Features | None = None,
    event: Label = None,
    missing: str = "drop",
    max_columns: int = MAX_COLUMNS,
    max_levels: int = 0,
    max_coefficients: int = MAX_COLUMNS,
    absorb: str | Sequence[str] | None = None,
    zero: str | None = None,
    hurdle: str | None = None,
    **by_row: RowValues,
) -> tuple[Training, Family]:
    """Build the rows, and give the family whatever it takes from their response.

    `fitter` holds the features of the fitter that the rows are for, if that is not the linear one.
    `max_coefficients` is over all of several linear predictors.
    """
    family, further = with_zeros(family, zero, hurdle)
    absorb = [absorb] if isinstance(absorb, str) else [] if absorb is None else list(absorb)
    features = (fitter or {}) | present({Feature.DASK: is_dask_frame(data)})
    check_combination(features | _given(by_row | {"absorb": absorb or None}, missing), family)
    read_table = partial(_read_table, absorb=absorb, absorb_intercept=not family.has_thresholds)
    read = _read_partitioned if is_dask_frame(data) else read_table
    training = read(
        formula,
        data,
        response=family.response_kind,
        namespace=caller_namespace(),
        event=event,
        missing=missing,
        max_columns=max_columns,
        max_levels=0 if family.has_own_columns else max_levels,
        further=further,
        constant_parts=family.constant_predictors,
        **by_row,
    )
    spec = training.spec
    check_combination(features | features_of(spec, family), family)
    if spec.layout.matched:
        _check_matched(training, spec.layout.matched.call.name)
    family = family.for_response(spec.response_name, spec.classes)
    if family.has_thresholds:
        _check_ordinal(spec)
    if family.response_kind == "numeric":
        _check_response(training, family)
    if family.zero_part_argument:
        _check_zeros(training, family)
    check_offsets(training, family)
    family = with_exposed_hurdle(family, spec)
    trusts_variance = not (family.estimates_scale or spec.is_survey)
    if trusts_variance and not spec.classes and family.quasi_counterpart:
        _check_counts(training, family)
    _check_size(spec, family, max_coefficients)
    return training, family


def _given(arguments: dict[str, Any], missing: str) -> Features:
    """Return the features that the arguments show before any row is read."""
    names = [name for name, value in arguments.items() if value is not None]
    others = {
        Feature.MISSING_AS_LEVEL: missing == "level",
        Feature.SEVERAL_CLUSTERINGS: isinstance(arguments.get("cluster"), list | tuple),
    }
    return argument_features(names) | present(others)


def _read_table(formula: str, data: TableLike, **arguments: Any) -> Training:
    return Training.of(build_frame(formula, data, **arguments))


def _read_partitioned(formula: str, data: TableLike, **arguments: Any) -> Training:
    from glmnet_bridge.distributed.reading import read_partitions

    spec, partitions, census = read_partitions(formula, data, **arguments)
    nobs = int(census.nobs) if census.nobs == int(census.nobs) else census.nobs
    return Training(spec, partitions, RowCounts(nobs, *census[1:]), data)


def _check_matched(training: Training, name: str) -> None:
    spec = training.spec
    if spec.classes is None:
        raise DataError(
            f"{name} needs a row for each person, with a response of two values, which "
            f"{spec.response_name!r} is not. Repeat each row as often as it counts."
        )
    check_sets(training.frame, name)


def _check_ordinal(spec: DesignSpec) -> None:
    if spec.response.unordered:
        name = spec.response_name
        raise DataError(
            f"The classes of {name!r} have no order, and that of {listed(spec.classes or ())} may "
            f"not be the one you mean. Give it with pd.Categorical(data[{name!r}], [lowest, ..., "
            "highest], ordered=True), or pass family='multinomial'."
        )
    if spec.intercept is None:
        raise FormulaError(
            "An ordinal model's thresholds stand in for its intercept, which cannot be removed. "
            "Leave out the 0 or the - 1."
        )


def _check_size(spec: DesignSpec, family: Family, most: int) -> None:
    count, width = len(family.predictors), spec.layout.n_fixed
    if (
        count > 1
        and not spec.layout.parts
        and (total := len(family.free_predictors) * width) > most
    ):
        what = (
            f"classes of {spec.response_name!r}" if family.outcome_labels else "linear predictors"
        )
        rare = "classes" if family.outcome_labels else "levels"
        raise DataError(
            f"{count:,} {what} and {width:,} columns make {total:,} coefficients, over the limit "
            f"of {most:,}. Merge rare {rare}, or use fewer terms."
        )


def _outside(part: Observations, family: Family) -> tuple[int, Floats]:
    outside = part.y[~family.supports_response(part.y)]
    return len(outside), outside[:1]


def _check_response(training: Training, family: Family) -> None:
    counts, examples = zip(*training.data.gather(_outside, family), strict=True)
    if not sum(counts):
        return
    example = np.concatenate(examples)[0]
    way_out = family.family_to_try(example)
    raise DataError(
        f"The {family.name} family needs {family.support_text}, but "
        f"{training.spec.response_name!r} "
        f"has {sum(counts):,} other value{'s' * (sum(counts) > 1)}, such as {example:g}. "
        f"Correct or drop those rows, or pass {way_out}."
    )


def _count_zeros(part: Observations) -> int:
    return int(np.count_nonzero(part.y == 0))


def _check_zeros(training: Training, family: Family) -> None:
    count, name = training.data.total(_count_zeros), training.spec.response_name
    if not count:
        raise DataError(f"{name!r} has no zeros, so leave {family.zero_part_argument}= out.")
    if count == training.counts.n_rows:
        raise DataError(f"{name!r} is always zero in the rows used, so there is nothing to fit.")


def _has_fractions(part: Observations) -> int:
    """Say whether the counts are fractional, both as given and times their prior weights."""
    if (part.y == np.rint(part.y)).all():
        return 0
    counts = part.y * (part.prior_weights() if part.trials is None else part.trials)
    return int(not np.allclose(counts, np.rint(counts), rtol=1e-9, atol=0.01))


def _check_counts(training: Training, family: Family) -> None:
    if training.data.total(_has_fractions):
        binomial = family.response_kind == "binomial"
        warn(
            f"The {'successes' if binomial else 'counts'} in {training.spec.response_name!r} are "
            f"not whole numbers, so the {family.name} variance and standard errors may not hold. "
            f"Pass the {'trials as weights=' if binomial else 'counts with exposure='}, or use "
            f"family={family.quasi_counterpart!r}.",
            DataWarning,
        )
