"""Checks that a model's rows suit its family, made once, before any fit."""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError, FormulaError, listed
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.matched import check_penalised_terms, check_sets
from glmnet_bridge.fitting.model import Model
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.formula.spec import columns_read_by
from glmnet_bridge.linalg.observations import Observations

_MOST_FRAILTIES = 5000


def check_response(training: Training, family: Family) -> None:
    """Refuse a response that the family cannot describe."""
    spec = training.spec
    if spec.layout.matched:
        _check_matched(training, spec.layout.matched.call.name)
    if spec.layout.baselines:
        _check_risk_sets(training.frame)
    if family.has_thresholds:
        _check_ordinal(spec)
    if family.response_kind == "numeric":
        _check_support(training, family)
    if family.zero_part_argument:
        _check_zeros(training, family)
    if objection := next(filter(None, training.data.gather(_objection, family)), None):
        raise DataError(f"The {family.name} family {objection}.")


def check_size(model: Model, max_coefficients: int) -> None:
    """Refuse too many coefficients, where each column has one in each of several predictors."""
    spec = model.spec
    family = model.family
    n_predictors = len(family.predictors)
    if n_predictors == 1 or family.has_own_columns:
        return
    n_columns = spec.layout.n_fixed
    n_coefficients = len(family.free_predictors) * n_columns
    if n_coefficients <= max_coefficients:
        return
    what = f"classes of {spec.response_name!r}" if family.outcome_labels else "linear predictors"
    rare = "classes" if family.outcome_labels else "levels"
    raise DataError(
        f"{n_predictors:,} {what} and {n_columns:,} columns make {n_coefficients:,} coefficients, "
        f"over the limit of {max_coefficients:,}. Merge rare {rare}, or use fewer terms."
    )


def check_heights(spec: DesignSpec) -> None:
    """Refuse curves by level, which are centred, if no other term lets the levels differ."""
    layout = spec.layout
    if not layout.smooths:
        return
    if layout.absorbed or layout.matched:  # whose groups may each lie within one level
        return
    terms = [term.factors for term in layout.parametric_terms.values()]
    terms += [term.call.inputs for term in layout.smooths]
    read = [set(columns_read_by(spec.factors[name] for name in term)) for term in terms]
    read += [{term.call.grouping} for term in layout.random]
    for term in layout.smooths:
        by = term.call.by
        if by is None or len(term.levels or ()) < 2:
            continue
        columns = set(spec.factors[by].expression.columns)
        if not any(columns <= others for others in read):
            raise FormulaError(
                f"Each curve of {term.call.name} is centred, so nothing in the model lets the "
                f"levels differ in height. Add {by} to the formula."
            )


def _check_matched(training: Training, name: str) -> None:
    spec = training.spec
    if spec.classes is None:
        raise DataError(
            f"{name} needs a row for each person, with a response of two values, which "
            f"{spec.response_name!r} is not. Repeat each row as often as it counts."
        )
    check_sets(training.frame, name)


def _check_risk_sets(frame: ModelFrame) -> None:
    layout = frame.spec.layout
    n_effects = sum(len(term.positions) for term in layout.random)
    if n_effects > _MOST_FRAILTIES:
        raise DataError(
            f"The frailties have {n_effects:,} effects, over the limit of {_MOST_FRAILTIES:,}, "
            "since risk sets link them all. Pass the groups as cluster=, or write them as strata()."
        )
    assert frame.follow_up is not None
    if layout.smooths or layout.random:
        groups = frame.follow_up.risk_sets().linked_rows
        check_penalised_terms(frame, groups, "each risk set", "the baseline hazard")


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


def _objection(part: Observations, family: Family) -> str | None:
    return family.given_response(part.response).objection_to(part.y, part.sizes)


def _outside(part: Observations, family: Family) -> tuple[int, Floats]:
    outside = part.y[~family.supports_response(part.y)]
    return len(outside), outside[:1]


def _check_support(training: Training, family: Family) -> None:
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
    count = training.data.total(_count_zeros)
    name = training.spec.response_name
    if not count:
        raise DataError(f"{name!r} has no zeros, so leave {family.zero_part_argument}= out.")
    if count == training.counts.n_rows:
        raise DataError(f"{name!r} is always zero in the rows used, so there is nothing to fit.")
