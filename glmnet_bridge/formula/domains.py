"""What the training rows say of each number: its range, and the steps that terms make of it.

Effects over any other rows go by this, so that a variable means there what it meant in the fit.
"""

import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import DataError, DataWarning, FormulaError
from glmnet_bridge.formula.frame import ModelFrame
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.terms.factors import Factor

_MOST_VALUES = 256
_MOST_BANDS = 31  # with more, a variable's steps give one slope, and not an effect for each
_MOST_RUNS_NAMED = 3
_NUDGED_ROWS = 20_000
_MOST_PROBES = 16
_NUDGE = 3.7e-5  # of the range; not a round number, so that it lands on no threshold


class Domain(NamedTuple):
    """A number, or a date in days. Every field is plain data.

    Attributes
    ----------
    values : tuple of float
        Its distinct values, if they are few, and whole or picked out by steps.
    steep : bool
        Whether some term has an infinite slope: a step, or the root of a zero.
    stepped : bool
        Whether some term has a step.
    bands : tuple of (label, value)
        If it acts only through a few steps, the sets of values that the terms cannot tell apart,
        each with one member. The reference is first.
    n_withheld : int
        How many `values` a file left out.
    consecutive : bool
        Whether those were all the whole numbers from `low` to `high`.
    mean : float or None
        Counting frequency weights. Older files lack it.
    two_valued : bool
        Whether `low` and `high` differ, and are its only values.
    """

    low: float
    high: float
    spread: float
    values: tuple[float, ...] = ()
    steep: bool = False
    stepped: bool = False
    bands: tuple[tuple[str, float], ...] = ()
    n_withheld: int = 0
    consecutive: bool = False
    mean: float | None = None
    two_valued: bool = False

    @property
    def is_indicator(self) -> bool:
        return bool(self.values) and set(self.values) <= {0, 1}

    def without_values(self) -> "Domain":
        """Return what a file may hold. Two values are no more than the ends of the range."""
        if len(self.values) <= 2:
            return self
        is_whole = _is_whole(np.array(self.values))
        consecutive = is_whole and len(self.values) == self.high - self.low + 1
        return self._replace(values=(), n_withheld=len(self.values), consecutive=consecutive)

    def few_values(self, most: int, at_hand: Floats) -> list[float]:
        """List the distinct values if there are at most `most`, and otherwise none.

        For those that a file left out, the numbers `at_hand` stand in.
        """
        values = list(self.values)
        if self.consecutive and self.n_withheld <= most:
            values = (self.low + np.arange(self.n_withheld, dtype=float)).tolist()
        elif 0 < self.n_withheld <= most:
            inside = at_hand[(self.low < at_hand) & (at_hand < self.high)]
            values = [self.low, *np.unique(inside).tolist(), self.high]
            if len(values) == 2:  # which would pass for a variable of two values
                return []
        return values if len(values) <= most else []


def learn_domains(frame: ModelFrame) -> dict[str, Domain]:
    """Describe each variable that is one column of numbers or dates."""
    rows = Scenario.of(frame)
    spec = frame.spec
    domains = {}
    expressions = [factor.expression for factor in spec.factors.values()]
    computed = {name for each in expressions if not each.bare for name in each.columns}
    for name, variable in spec.variables.items():
        if variable.kind == "categorical" or (numbers := rows.numbers(name)).ndim > 1:
            continue
        mean = float(np.average(numbers, weights=frame.freq_weights))
        domain = Domain(float(numbers.min()), float(numbers.max()), float(numbers.std()), mean=mean)
        at_ends = (numbers == domain.low) | (numbers == domain.high)
        domain = domain._replace(two_valued=domain.low < domain.high and bool(at_ends.all()))
        if name in computed:
            # A term that cannot take other values is refused when its effect is asked for.
            with suppress(DataError, FormulaError), warnings.catch_warnings():
                warnings.simplefilter("ignore", DataWarning)  # made-up rows may extrapolate
                domain = _with_steps(domain, rows, name)
        if domain.stepped or (_is_whole(numbers[:_MOST_VALUES]) and _is_whole(numbers)):
            distinct = pd.unique(numbers)
            if len(distinct) <= _MOST_VALUES:
                domain = domain._replace(values=tuple(np.sort(distinct).tolist()))
        domains[name] = domain
    return domains


def _is_whole(numbers: Array) -> bool:
    return bool((numbers == np.rint(numbers)).all())


def _with_steps(domain: Domain, rows: Scenario, name: str) -> Domain:
    readers = list(rows.readers(name).values())
    rows.spec.require_row_wise(readers)
    shapes = [_local_shape(domain, rows, name, factor) for factor in readers]
    only_steps = all(shape.flat for shape in shapes) and not rows.feeds_offset(name)
    bands = _bands(rows, name, readers) if only_steps else ()
    sharpness = 1.0 if bands or any(shape.leaps for shape in shapes) else rows.sharpness(name)
    return domain._replace(steep=sharpness > 0.02, stepped=sharpness > 0.9, bands=bands)


class _Shape(NamedTuple):
    """Whether a factor has no slope at any row, and whether it leaps near some row's value."""

    flat: bool
    leaps: bool


def _local_shape(domain: Domain, rows: Scenario, name: str, factor: Factor) -> _Shape:
    if factor.levels is not None or factor.expression.bare:
        return _Shape(factor.levels is not None, factor.levels is not None)
    numbers = rows.numbers(name)
    at = np.arange(0, len(numbers), -(-len(numbers) // _NUDGED_ROWS))
    here = numbers[at]
    size = _NUDGE * (domain.high - domain.low)
    nudge = np.where(here + 3 * size > domain.high, -size, size)
    try:
        heights = np.stack([rows.probe(factor, name, at, here + k * nudge) for k in range(4)])
    except (DataError, FormulaError):  # a look-up, with no value between those that it lists
        return _Shape(True, True)
    first, second, third = np.abs(np.diff(heights, axis=0))
    leaps = (first > 0.01 * np.ptp(heights, axis=(0, 1))) & (first > 100 * second)
    # A step lies in one stretch, and a slope in both.
    return _Shape(not ((second > 0) & (third > 0)).any(), bool(leaps.any()))


def _bands(rows: Scenario, name: str, readers: list[Factor]) -> tuple[tuple[str, float], ...]:
    """Group the values that every factor treats alike, or give up if the groups are many."""
    distinct, holders, ranks = np.unique(rows.numbers(name), return_index=True, return_inverse=True)
    everyone = np.arange(len(ranks))
    observed = _outcomes(rows, name, readers, everyone, everyone)
    seen = []
    witness = 0
    # A step may show only in some rows, as in I((age > 65) & retired). Find them as needed.
    for _ in range(_MOST_PROBES):
        seen.append(_outcomes(rows, name, readers, np.full(len(holders), witness), holders))
        codes = np.unique(np.hstack(seen), axis=0, return_inverse=True)[1].ravel()
        if codes.max() >= _MOST_BANDS:
            break
        groups = [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]
        members = np.array([group[len(group) // 2] for group in groups])
        stand_ins = holders[members[codes[ranks]]]
        wrong = (_outcomes(rows, name, readers, everyone, stand_ins) != observed).any(axis=1)
        if wrong.any():
            witness = int(wrong.argmax())
            continue
        order = [0, *sorted(range(1, len(groups)), key=lambda code: groups[code][0])]
        bands = [
            (_label(rows, name, holders, groups[k]), float(distinct[members[k]])) for k in order
        ]
        return tuple(bands) if len(bands) > 1 else ()
    return ()


def _outcomes(
    rows: Scenario, name: str, readers: list[Factor], at: Indices, donors: Indices
) -> Array:
    """Return the factors on some rows, given the donors' values. Reference levels sort first."""
    column = rows.source.columns[name].take(donors)
    found = []
    for factor in readers:
        values = rows.evaluate(factor, name, at, column)
        if factor.levels is not None and factor.contrast.kind == "treatment":
            values = np.where(values == factor.contrast.reference, -1, values)
        found.append(values)
    return np.hstack(found)


def _label(rows: Scenario, name: str, holders: Indices, group: Indices) -> str:
    """Name a band by its runs of neighbouring values, as in "20 to 29, 66 to 89"."""
    column = rows.source.columns[name]
    values = column.values if column.dates is None else column.dates
    runs = np.split(group, np.flatnonzero(np.diff(group) > 1) + 1)
    ends = [
        dict.fromkeys(_text(values[holders[at]]) for at in run[[0, -1]])
        for run in runs[:_MOST_RUNS_NAMED]
    ]
    return ", ".join([*map(" to ".join, ends), *["..."] * (len(runs) > _MOST_RUNS_NAMED)])


def _text(value: object) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if float(value).is_integer() else f"{value:.6g}"
    return str(value).partition(" 00:00:00")[0]
