"""Repeated measures: what ``correlation=`` says, and each row's subject and visit."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Indices, Label
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.formula.data.arguments import SUBJECT, VISIT
from glmnet_bridge.formula.data.columns import CODED, Column
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.sampling import in_subset

_CALL = re.compile(r"\s*(\w+)\s*\((?:([^|]+)\|)?([^|]+)\)\s*")
_NUMBERED = re.compile(r"(\D*?)(\d+(?:\.\d+)?)(\D*)")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TAKES_VISITS = {"exchangeable": False, "ar1": True, "unstructured": True}


class CorrelationCall(NamedTuple):
    """The name of a structure, and the columns of its subjects and of any visits."""

    structure: str
    subject: str
    visit: str | None

    @classmethod
    def parse(cls, text: object) -> "CorrelationCall":
        found = _CALL.fullmatch(text) if isinstance(text, str) else None
        if found is None or _TAKES_VISITS.get(found[1]) != bool(found[2]):
            raise ValueError(
                "correlation= must be 'exchangeable(id)', 'ar1(visit | id)' or "
                f"'unstructured(visit | id)', with the names of your own columns; got {text!r}."
            )
        visit, subject = (name and name.strip().strip("`") for name in (found[2], found[3]))
        return cls(found[1], subject, visit)

    @classmethod
    def of(cls, structure: str, columns: Mapping[str, str | None]) -> "CorrelationCall":
        """Recover the call from the columns of a spec's row arguments."""
        return cls(structure, str(columns[SUBJECT.name]), columns.get(VISIT.name))

    @property
    def row_arguments(self) -> dict[str, str]:
        return {SUBJECT.name: self.subject} | ({VISIT.name: self.visit} if self.visit else {})

    def __str__(self) -> str:
        within = f"{self.visit} | " if self.visit else ""
        return f"{self.structure}({within}{self.subject})"


class Visits(NamedTuple):
    """The position of each row's visit among the `labels`, and whether their order is known."""

    codes: Indices
    labels: tuple[Label, ...]
    is_ordered: bool


def read_visits(rows: Rows, structure: str) -> Visits | None:
    """Number the rows' visits. Under AR(1), one whose rows were all dropped is still a step."""
    column = rows.source.arguments.get(VISIT.name)
    if column is None:
        return None
    if column.values.ndim > 1:
        raise DataError("The visit of correlation= must be one value for each row.")
    if rows.kept is None:
        return _in_order(column)
    if structure != "ar1":
        return _in_order(column.take(rows.kept))
    is_counted = column.coded().values >= 0
    if (is_chosen := in_subset(rows.source)) is not None:
        is_counted &= is_chosen
    counted = np.flatnonzero(is_counted)
    visits = _in_order(column.take(counted))
    return visits._replace(codes=visits.codes[np.searchsorted(counted, rows.kept)])


def _in_order(column: Column) -> Visits:
    """Number the distinct visits in order: of numbers, dates, categories or numbers within text."""
    coded = column.coded()
    used = np.flatnonzero(np.bincount(coded.values)).tolist()
    is_ordered = True
    if column.dtype not in CODED:
        used.sort(key=lambda code: coded.levels[code])  # type: ignore[arg-type, return-value]
    elif column.dtype != "ordered" and (numbers := _numbers_in(coded.levels, used)):
        used.sort(key=numbers.__getitem__)
    elif not _has_chosen_order(column):
        used.sort(key=lambda code: str(coded.levels[code]))
        are_dates = all(_ISO_DATE.fullmatch(str(coded.levels[code])) for code in used)
        # A series of two has the same correlations when read backwards.
        is_ordered = are_dates or len(used) <= 2
    positions = np.zeros(len(coded.levels), np.int64)
    positions[used] = np.arange(len(used))
    return Visits(positions[coded.values], tuple(coded.levels[code] for code in used), is_ordered)


def _has_chosen_order(column: Column) -> bool:
    """Alphabetical categories are what ``astype("category")`` gives, so they show no choice."""
    if column.dtype != "category":
        return column.dtype == "ordered"
    return list(column.levels) != sorted(map(str, column.levels))


def match_visits(rows: Rows, labels: tuple[Label, ...]) -> Indices:
    """Return the position of each row's visit among a fit's `labels`, or -1 where it is missing."""
    column = rows.argument(VISIT.name)
    assert column is not None
    coded = column.coded()
    known = {label: at for at, label in enumerate(labels)}
    used = np.unique(coded.values[coded.values >= 0])
    if unseen := [coded.levels[code] for code in used if coded.levels[code] not in known]:
        raise DataError(
            f"The fit has a variance for the visits {listed(labels)}, but none for "
            f"{listed(unseen)}. Remove those rows."
        )
    return np.array([*(known.get(level, -1) for level in coded.levels), -1])[coded.values]


def _numbers_in(levels: tuple[Label, ...], used: list[int]) -> dict[int, float]:
    """Return the number in each label, if nothing else differs, as in "week 2" and "week 10"."""
    numbers = {}
    wordings = set()
    for code in used:
        found = _NUMBERED.fullmatch(str(levels[code]))
        if found is None or found[1].endswith(("-", ".")):  # which may be part of the number
            return {}
        numbers[code] = float(found[2])
        wordings.add((found[1], found[3]))
    return numbers if len(wordings) == 1 else {}


def refuse_repeated_visits(
    rows: Rows, subjects: Indices, visits: Visits, call: CorrelationCall
) -> None:
    cells = subjects * len(visits.labels) + visits.codes
    _, cell_of_row, counts = np.unique(cells, return_inverse=True, return_counts=True)
    is_repeated = counts[cell_of_row] > 1
    if not is_repeated.any():
        return
    first = np.flatnonzero(is_repeated)[:1]
    column = rows.argument(SUBJECT.name)
    assert column is not None
    subject = listed(column.take(first).coded().used_levels())
    visit = listed([visits.labels[visits.codes[first[0]]]])
    raise DataError(
        f"{call} needs at most one row for each visit of a subject, but {call.subject} = {subject} "
        f"has {call.visit} = {visit} more than once. Visits are repeated in "
        f"{rows.where(is_repeated)}. Remove or average the duplicates. If subjects are numbered "
        "within sites or arms, give each a label of its own."
    )
