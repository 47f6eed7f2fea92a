"""Reads the times and the event of a ``Surv`` response, and refuses those that make no sense."""

import re
from collections.abc import Mapping, Sequence
from typing import NoReturn

import numpy as np

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.errors import DataError, listed, suggestion
from glmnet_bridge.formula.data.columns import CODED, DECLARED, Column, recode
from glmnet_bridge.formula.data.levels import in_order
from glmnet_bridge.formula.data.rows import Rows, check_numbers
from glmnet_bridge.formula.terms.contrasts import as_level
from glmnet_bridge.formula.terms.factors import Factor, unseen_levels
from glmnet_bridge.linalg.follow_up import FollowUp

_NO_EVENT = re.compile(r"(right.?)?censor\w*|alive|living|none|no.?event|event.?free", re.I)


def read_follow_up(
    parts: Sequence[Factor], classes: tuple[Label, ...], rows: Rows, constants: Mapping[str, object]
) -> FollowUp:
    """Return the follow-up of the used rows. The first of the `classes` means censored."""
    *of_times, of_event = parts
    if not rows.n:
        return FollowUp(np.empty(0), np.empty(0, np.int64))
    names = [part.expression.name for part in of_times]
    columns = [part.column(rows, constants) for part in of_times]
    *starts, stop = (
        _times(name, column, rows) for name, column in zip(names, columns, strict=True)
    )
    start = starts[0] if starts else None
    if len({column.dtype == "date" for column in columns}) > 1:
        raise DataError(f"Only one of {listed(names)} is a timedelta. Give both in the same form.")
    if start is not None and (is_empty := stop <= start).any():
        raise DataError(
            f"The stop {names[1]!r} is not after the start {names[0]!r} in {rows.where(is_empty)}. "
            "A row is at risk only after its start, so correct or remove those rows."
        )
    event, unseen = recode(of_event.column(rows, constants).coded(), classes)
    if unseen:
        raise unseen_levels(of_event.expression.name, unseen, classes)
    return FollowUp(stop, event.astype(np.int64), start)


def censors_other_causes(of_event: Factor, rows: Rows, follow_up: FollowUp) -> bool:
    """Say whether an event such as ``cause == 'a'`` treats a Categorical's others as censored."""
    expression = of_event.expression
    if expression.bare or len(expression.columns) != 1:
        return False
    column = rows.column(expression.columns[0])
    if column.dtype not in DECLARED:
        return False
    is_cause = column.values > 0
    has_event = follow_up.event > 0
    # If the first level is an event, the levels are not those of censoring and its causes.
    return bool(is_cause[has_event].all() and is_cause[~has_event].any())


def refuse_risk_of_one_cause(of_event: Factor) -> NoReturn:
    name = of_event.expression.columns[0]
    raise DataError(
        f"{of_event.expression.name} treats the other causes in {name!r} as censored. That suits "
        f"hazards, but would overstate a risk. Write the event as {name} itself, and name the "
        "cause when you ask for its risk. If those levels do mean censored, make the event a "
        "column of its own."
    )


def _times(name: str, column: Column, rows: Rows) -> Floats:
    """Return durations as numbers. Timedeltas are in days."""
    if column.dates is not None and column.dates.dtype.kind == "M":
        raise DataError(
            f"Surv() needs durations, but {name!r} holds dates. Subtract the date from which time "
            f"is counted, as in Surv({name} - entry_date, event), which is in days."
        )
    if column.dtype in CODED or column.dtype == "bool" or column.values.ndim > 1:
        raise DataError(
            f"The time {name!r} must be a number or a timedelta in each row. In Surv(), the times "
            "come first and the event last. Convert text with pd.to_numeric or pd.to_timedelta."
        )
    times = np.ascontiguousarray(column.values, dtype=np.float64)
    check_numbers(name, times, rows)
    if times.min() < 0:
        raise DataError(
            f"The time {name!r} is negative in {rows.where(times < 0)}. Correct or remove those "
            "rows, or count time from an earlier origin."
        )
    return times


def event_classes(
    name: str, seen: Sequence[Label], declared: Sequence[Label], event: Label
) -> tuple[Label, ...]:
    """Return the value that means censored, and then each cause that was `seen`.

    `declared` are the levels of a Categorical, and `event` is the user's choice among two values.
    """
    if declared:
        values = (declared[0], *(level for level in declared[1:] if level in seen))
    elif set(seen) <= {0, 1}:
        values = (False, True) if isinstance(seen[0], bool) else (0, 1)
    else:
        values = in_order(seen)
        if event is None or len(values) > 2:
            raise _which_is_the_event(name, values)
    if event is None:
        _check_first_is_censored(name, values)
    else:
        values = _with_event(name, values, as_level(event, values))
    if not any(cause in seen for cause in values[1:]):
        raise DataError(
            f"There are no events: {name!r} is {values[0]!r}, which means censored, in every row "
            "used. Check how it is coded."
        )
    return values


def _check_first_is_censored(name: str, values: tuple[Label, ...]) -> None:
    """Refuse levels that are plainly in the wrong order, as an alphabetical one often is."""
    no_event = [value for value in values if _NO_EVENT.fullmatch(str(value).strip())]
    if no_event and no_event[0] != values[0]:
        order = [no_event[0], *(value for value in values if value != no_event[0])]
        raise DataError(
            f"The first level of {name!r} means censored, but that is {values[0]!r}, and "
            f"{no_event[0]!r} would be an event. Put the levels in order, as in "
            f"pd.Categorical(data[{name!r}], {order!r})."
        )


def _with_event(name: str, values: tuple[Label, ...], event: Label) -> tuple[Label, ...]:
    if len(values) > 2:
        raise DataError(
            f"event= chooses between two values, but {name!r} has competing causes. Leave it out "
            f"for a hazard of each, or for one alone write Surv(time, {name} == {event!r})."
        )
    if event not in values:
        raise DataError(
            f"event={event!r} is not a value of {name!r}, which has "
            f"{listed(values)}.{suggestion(event, values)}"
        )
    others = [value for value in values if value != event]
    return (others[0] if others else None, event)


def _which_is_the_event(name: str, values: tuple[Label, ...]) -> DataError:
    example = f"Surv(time, {name} == {values[-1]!r})"
    if len(values) <= 2:
        way_out = f"Pass it as event=, or write it as in {example}."
    else:
        way_out = (
            f"If all the others mean censored, write it as in {example}. For competing causes, "
            f"make {name!r} a Categorical whose first level means censored. In Surv(), the event "
            "comes last."
        )
    return DataError(f"{name!r} has {listed(values)}. Which is the event? {way_out}")
