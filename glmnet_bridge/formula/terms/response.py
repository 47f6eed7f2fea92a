"""The left of the '~': numbers, two values, proportions, counts, classes, or Surv()."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices, Label
from glmnet_bridge.errors import DataError, FormulaError, listed, suggestion
from glmnet_bridge.formula.data.columns import CODED, DECLARED, Column, recode
from glmnet_bridge.formula.data.levels import common_order, in_order, warn_of_lookalikes
from glmnet_bridge.formula.data.precision import as_written
from glmnet_bridge.formula.data.rows import Rows, check_numbers
from glmnet_bridge.formula.terms.contrasts import as_level
from glmnet_bridge.formula.terms.factors import Factor, unseen_levels
from glmnet_bridge.formula.terms.survival import event_classes, read_follow_up
from glmnet_bridge.linalg.follow_up import FollowUp

_MOST_CLASSES = 1000
#: The row argument that holds the class of each row of a response of counts, once it is stacked.
CLASS = "class"


class Seen(NamedTuple):
    """What one partition's response holds."""

    dtype: str
    values: tuple[Label, ...]  # distinct; cut short once there are too many to be classes
    declared: tuple[Label, ...] = ()
    low: float = np.nan
    high: float = np.nan


class ResponseSpec(NamedTuple):
    """How the response is read. Two-valued `classes` are (the other value, the event).

    The `parts` of a time to an event are the arguments of Surv(), and its `classes` are the value
    that means censored and then the causes. Beside weights and an offset, the `measure` says which
    of those is the exposure: the offset of a "total", or the weights of a "rate".
    """

    kind: str  # "numeric", "binomial", "classes" or "survival"
    parts: tuple[Factor, ...]
    classes: tuple[Label, ...] | None = None
    unordered: bool = False  # the classes are labels that were given no order; known only in a fit
    measure: str = "total"  # or "rate", or "unclear" if the values could be either

    @property
    def name(self) -> str:
        names = [part.expression.name for part in self.parts]
        return f"Surv({', '.join(names)})" if self.is_survival else " + ".join(names)

    @property
    def is_survival(self) -> bool:
        return self.kind == "survival"

    @property
    def causes(self) -> tuple[Label, ...]:
        """The ways in which a time to an event can end, other than by censoring."""
        return self.classes[1:] if self.is_survival and self.classes else ()

    @property
    def grouped(self) -> bool:
        return not self.is_survival and (len(self.parts) > 1 or self.parts[0].width > 1)

    @property
    def counts_classes(self) -> bool:
        return self.kind == "classes" and self.grouped

    def table(self, rows: Rows, constants: Mapping[str, object]) -> Floats:
        return np.column_stack([_numbers(part, rows, constants) for part in self.parts])

    def counts(self, rows: Rows, constants: Mapping[str, object]) -> tuple[Floats, Floats]:
        """Return the successes and trials of a grouped response."""
        if self.kind != "binomial" or sum(part.width for part in self.parts) != 2:
            raise FormulaError(
                f"The response {self.name!r} has several columns. A binomial family reads two, as "
                "'successes + failures', and family='multinomial' or 'ordinal' a count for each "
                "class. To add columns up, wrap them in I()."
            )
        counts = self.table(rows, constants)
        if (negative := counts.min(axis=1) < 0).any():
            raise DataError(
                f"The counts of successes and failures, {self.name!r}, are negative in "
                f"{rows.where(negative)}."
            )
        return counts[:, 0], counts[:, 0] + counts[:, 1]

    def follow_up(self, rows: Rows, constants: Mapping[str, object]) -> FollowUp | None:
        """Return the times and events of the used rows, if the response is a time to an event."""
        if not self.is_survival:
            return None
        assert self.classes is not None
        return read_follow_up(self.parts, self.classes, rows, constants)

    def values(self, rows: Rows, constants: Mapping[str, object]) -> tuple[Array, Floats | None]:
        """Return the response on the used rows, and the trials if it is grouped."""
        if rows.n == 0:
            empty = np.empty(0, np.int64 if self.kind == "classes" else np.float64)
            return empty, np.empty(0) if self.grouped and not self.counts_classes else None
        if (codes_given := rows.argument(CLASS)) is not None:
            return codes_given.values, None
        if self.grouped:
            successes, trials = self.counts(rows, constants)
            return successes / trials, trials
        if self.classes is None:
            y = _numbers(self.parts[0], rows, constants)
            if self.kind == "binomial" and (outside := (y < 0) | (y > 1)).any():
                raise DataError(f"{self.name!r} is not a proportion in {rows.where(outside)}.")
            return y, None
        column = self.parts[0].column(rows, constants)
        is_plain = column.dtype not in CODED and column.dates is None and column.exact is None
        if self.kind == "binomial" and is_plain:
            other, event = (column.values == value for value in self.classes)
            if np.count_nonzero(other) + np.count_nonzero(event) == rows.n:
                return event.astype(np.float64), None
        is_numbered = self.kind == "classes" and is_plain and column.dtype == "integer"
        if is_numbered and (steps := _steps_from_first(column, self.classes)) is not None:
            return steps, None
        codes, unseen = recode(column.coded(), self.classes)
        if unseen:
            raise unseen_levels(self.name, unseen, self.classes)
        return codes.astype(np.int64 if self.kind == "classes" else np.float64), None

    def observe(self, rows: Rows, constants: Mapping[str, object]) -> Seen:
        column = self.parts[-1].column(rows, constants)
        if self.is_survival and (column.dtype == "date" or column.values.ndim > 1):
            raise DataError(f"In {self.name}, the event comes last, and must be a flag or a label.")
        if column.dtype in CODED:
            declared = column.levels if column.dtype in DECLARED else ()
            return Seen(column.dtype, column.used_levels(), declared)
        if column.dtype == "date":
            raise DataError(f"The response {self.name!r} holds dates. Pass family='gaussian'.")
        check_numbers(self.name, column.values, rows)
        return _observe_numbers(column)

    def learn(self, findings: list[Seen], event: Label) -> "ResponseSpec":
        """Settle the classes of a response that is neither grouped nor plain numbers."""
        first = findings[0]
        values = dict.fromkeys(value for seen in findings for value in seen.values)
        orders = [seen.declared for seen in findings]
        declared = common_order(self.name, orders, first.dtype == "ordered")
        if self.is_survival:
            name = self.parts[-1].expression.name
            return self._replace(classes=event_classes(name, list(values), declared, event))
        levels: tuple[Any, ...]
        levels = tuple(v for v in declared if v in values) if declared else in_order(values)
        low = min(seen.low for seen in findings)
        high = max(seen.high for seen in findings)
        if self.kind == "classes":
            unordered = first.dtype in CODED - {"ordered"}
            return self._replace(classes=self._classes(levels, first.dtype), unordered=unordered)
        if first.dtype not in CODED and values.keys() <= {0, 1}:
            levels = {"bool": (False, True), "float": (0.0, 1.0)}.get(first.dtype, (0, 1))
        elif low >= 0 and high <= 1 and (event is None or len(levels) > 2):
            refuse_event(event, f"{self.name!r} is a proportion")
            return self
        elif len(levels) == 1 and len(declared) == 2:
            levels = declared
        elif len(levels) != 2:
            raise DataError(self._not_binary(levels, first.dtype, low))
        elif first.dtype in CODED - DECLARED:
            warn_of_lookalikes(self.name, levels)
            if all(isinstance(level, str) for level in levels):  # "Yes" comes after "no"
                levels = tuple(sorted(levels, key=lambda level: level.strip().casefold()))
        event = as_level(event, levels)
        if event is not None and not (pd.api.types.is_scalar(event) and event in levels):
            raise DataError(
                f"event={event!r} is not a value of {self.name!r}, which has "
                f"{listed(levels)}.{suggestion(event, levels)}"
            )
        return self._replace(classes=levels[::-1] if event == levels[0] else levels)

    def _classes(self, levels: tuple[Any, ...], dtype: str) -> tuple[Label, ...]:
        if len(levels) < 2:
            raise DataError(f"The response {self.name!r} is always {levels[0]!r} in the rows used.")
        is_measured = dtype == "float" and len(levels) > 20 and any(v % 1 for v in levels)
        if is_measured or len(levels) > _MOST_CLASSES:
            raise DataError(
                f"The response {self.name!r} has too many values to be classes "
                f"({listed(levels[:4])}, ...): the limit is {_MOST_CLASSES:,}, or 20 if they have "
                "fractions. For measurements, pass family='gaussian'."
            )
        if dtype in CODED:
            warn_of_lookalikes(self.name, levels)
        return levels

    def _not_binary(self, levels: tuple[Any, ...], dtype: str, low: float) -> str:
        if len(levels) == 1:
            return (
                f"The response {self.name!r} is always {levels[0]!r} in the rows used, "
                "and the binomial family needs two values."
            )
        if dtype in CODED:
            way_out = (
                "For several classes pass family='multinomial', or if they have an order "
                "family='ordinal', or recode it to two values"
            )
        elif low >= 0 and not any(value % 1 for value in levels):
            way_out = (
                "Pass family='poisson' for counts, family='multinomial' for classes or "
                "family='gaussian' for measurements, or write 'successes + failures ~ ...'"
            )
        else:
            way_out = "For measurements pass family='gaussian'" + " or family='gamma'" * (low > 0)
        shown = listed(levels) if len(levels) <= _MOST_CLASSES else f"{listed(levels[:8])} and more"
        return (
            f"The binomial family needs two values or a proportion, but the response "
            f"{self.name!r} has {shown}. {way_out}."
        )


def refuse_event(event: Label, reason: str) -> None:
    if event is not None:
        raise DataError(f"event= chooses between two response values, but {reason}. Leave it out.")


def _observe_numbers(column: Column) -> Seen:
    values = column.values
    low = values.min()
    high = values.max()
    no_room_between = column.dtype != "float" and int(high) - int(low) <= 1
    if column.exact is not None:
        distinct = pd.unique(column.exact)[: _MOST_CLASSES + 1]
    elif no_room_between or np.count_nonzero((values == low) | (values == high)) == len(values):
        distinct = np.array([low, high], column.narrow or None)
    elif column.dtype == "integer" and low >= 0 and high < _MOST_CLASSES:  # quicker than hashing
        counts = np.bincount(values.astype(np.intp, copy=False))
        distinct = np.asarray(counts.nonzero()[0], column.narrow or values.dtype)
    else:
        distinct = np.asarray(pd.unique(values)[: _MOST_CLASSES + 1], column.narrow or None)
    return Seen(column.dtype, tuple(as_written(distinct)), (), float(low), float(high))


def _steps_from_first(column: Column, classes: tuple[Label, ...]) -> Indices | None:
    """Code whole numbers without hashing them, if they are all among consecutive `classes`."""
    first = classes[0]
    if type(first) is not int or column.gaps is not None or not 0 <= first < _MOST_CLASSES:
        return None
    stop = first + len(classes)
    is_within = first <= column.values.min() and column.values.max() < stop
    if not is_within or classes != tuple(range(first, stop)):
        return None
    return column.values.astype(np.int64) - first


def _numbers(part: Factor, rows: Rows, constants: Mapping[str, object]) -> Floats:
    name = part.expression.name
    column = part.column(rows, constants)
    if rows.n and (column.dtype in CODED or part.expression.wrapper == "C"):
        raise DataError(
            f"The response {name!r} must be numbers, but holds labels such as "
            f"{listed(column.coded().levels[:4])}. Convert it with pd.to_numeric, or for classes "
            "pass family='binomial' or family='multinomial'."
        )
    if not (part.expression.bare and part.expression.columns[0] in rows.ordinary):
        check_numbers(name, column.values, rows)
    return np.ascontiguousarray(column.values, dtype=np.float64)
