"""``band`` and ``lump``: transforms that make a factor of few levels, and remember them."""

import math
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Label, Operand, Plain
from glmnet_bridge.errors import check_count, check_flag, listed
from glmnet_bridge.formula.data.columns import (
    CODED,
    DECLARED,
    UNMATCHED,
    Column,
    read_column,
    recode,
)
from glmnet_bridge.formula.data.levels import MISSING, common_order, in_order
from glmnet_bridge.formula.data.times import kinds_in, of_one_type
from glmnet_bridge.formula.evaluate.operands import days_of

OTHER = "(other)"
_MOST_BANDS = 1000
_ENOUGH_ROWS = 50  # for a level to have an estimate of its own, unless the caller says otherwise
_SLIVER = 1 / 3  # of the rows that each band would have if there were no ties
_TimeType: TypeAlias = np.dtype | pd.DatetimeTZDtype | None


class _BandFinding(NamedTuple):
    """What `Band` sees in one partition."""

    numbers: Floats  # the rows' values, or the edges if those were given
    frequencies: Floats | None
    n_bands: int  # zero if the edges were given
    right: bool
    dtype: _TimeType


class Band:
    """``band(x, bands, right=False)``: that many at quantiles, or between given edges."""

    def observe(
        self, frequencies: Floats | None, /, x: Operand, bands: Operand = 5, right: bool = False
    ) -> Any:
        column = _numbers(x)
        if isinstance(bands, Integral):
            wanted = check_count("the number of bands", bands, 2, _MOST_BANDS)
            numbers = column.floats()
        else:
            wanted = 0
            numbers = _given_edges(bands, column)
            frequencies = None
        dtype = getattr(column.dates, "dtype", None)
        return _BandFinding(numbers, frequencies, wanted, check_flag("right", right), dtype)

    def merge(self, findings: list[Any]) -> dict[str, Plain]:
        first = findings[0]
        edges = first.numbers
        if first.n_bands:
            values, counts = _distinct_values(findings)
            edges = _quantile_edges(values, counts, first.n_bands, first.right)
        labels = _labels(edges, first.right, first.dtype)
        return {"edges": edges, "right": first.right, "labels": labels}

    def apply(self, state: dict[str, Plain], x: Operand, *_: object, **__: object) -> Operand:
        column = _numbers(x)
        # In the column's own precision, so that a float32 of 0.7 is not below an edge at 0.7.
        edges = state["edges"].astype(column.narrow or np.float64)
        codes = np.searchsorted(edges, column.values, "left" if state["right"] else "right")
        codes[np.isnan(column.floats())] = -1
        return pd.Categorical.from_codes(codes, state["labels"], ordered=True)


def _numbers(x: Operand) -> Column:
    column = read_column("its argument", x)
    if column.dtype in CODED or column.values.ndim > 1:
        raise TypeError("it needs one column of numbers or dates; for labels, see lump()")
    return column


def _given_edges(bands: Operand, column: Column) -> Floats:
    if np.ndim(bands) != 1:
        raise ValueError("give a whole number of bands, or a list of edges such as [25, 40]")
    if column.dates is not None and kinds_in(bands) <= {"text", "date"}:
        bands = of_one_type([pd.Series(column.dates), list(bands)], matching=True)[1]
    edges = np.asarray(days_of(bands), np.float64)
    if np.isnan(edges).any() or (np.diff(edges) <= 0).any() or not np.isfinite(edges).any():
        raise ValueError("its edges must be finite numbers in rising order")
    return edges[np.isfinite(edges)]  # the ends are open anyway


def _distinct_values(findings: list[_BandFinding]) -> tuple[Floats, Array]:
    """Return the distinct values of all partitions in order, and how often each occurs."""
    numbers = np.concatenate([finding.numbers for finding in findings])
    frequencies = [finding.frequencies for finding in findings if finding.frequencies is not None]
    if not frequencies:
        return np.unique(numbers, return_counts=True)
    values, ranks = np.unique(numbers, return_inverse=True)
    return values, np.bincount(ranks, np.concatenate(frequencies))


def _quantile_edges(values: Floats, counts: Array, n_bands: int, right: bool) -> Floats:
    """Cut between distinct values, as near to each quantile as ties allow."""
    if len(values) < 2 or not np.isfinite(values).all():
        raise ValueError("its argument is constant, or not finite in every row")
    below = np.cumsum(counts)[:-1]
    equal_size = counts.sum() / n_bands
    targets = np.arange(1, n_bands) * counts.sum() / n_bands
    cuts = np.unique(np.searchsorted((below[1:] + below[:-1]) / 2, targets))
    cuts = _without_slivers(cuts, counts, least=_SLIVER * equal_size)
    sign = -1 if right else 1
    pairs = (sorted(sign * values[at : at + 2]) for at in cuts)
    return sign * np.array([_roundest(low, high) for low, high in pairs]) + 0.0


def _without_slivers(cuts: Array, counts: Array, least: float) -> Array:
    """Join each band of fewer than `least` rows to its smaller neighbour, smallest first.

    A cut at i falls after the i-th distinct value, which `counts[i]` rows have.
    """
    while True:
        sizes = np.add.reduceat(counts, np.r_[0, cuts + 1])
        smallest = int(sizes.argmin())
        if sizes[smallest] >= least:
            return cuts
        if len(cuts) == 1:
            break
        below, _, above = np.r_[np.inf, sizes, np.inf][smallest : smallest + 3]
        cuts = np.delete(cuts, smallest - 1 if below <= above else smallest)
    # The last cut is all that is left of the variable, so a small share will do.
    if sizes[smallest] < _ENOUGH_ROWS:
        raise ValueError(
            f"its argument has so many ties that a second band would hold only "
            f"{sizes[smallest]:,.0f} of {sizes.sum():,.0f} rows. Leave it out, or give the edges "
            "as a list"
        )
    return cuts


def _roundest(low: float, high: float) -> float:
    """Return the number of fewest digits above `low` and up to `high`, so labels can be exact."""
    coarsest = -math.ceil(math.log10(max(abs(low), abs(high))))
    for digits in range(coarsest, coarsest + 16):
        nearest = round(high, digits)
        edge = nearest if nearest <= high else round(nearest - 10.0**-digits, digits)
        if low < edge <= high:
            return edge
    return high


def _labels(edges: Floats, right: bool, dtype: _TimeType) -> list[str]:
    texts = [_edge_text(edge, dtype) for edge in edges.tolist()]
    if right:
        return [f"<={texts[0]}", *(f">{a} to {b}" for a, b in pairwise(texts)), f">{texts[-1]}"]
    return [f"<{texts[0]}", *(f"{a} to <{b}" for a, b in pairwise(texts)), f">={texts[-1]}"]


def _edge_text(edge: float, dtype: _TimeType) -> str:
    if dtype is None or dtype.kind == "m":
        return repr(edge).removesuffix(".0") + " days" * (dtype is not None)
    local = pd.Timestamp(round(edge * 86_400), unit="s", tz=getattr(dtype, "tz", None))
    return str(local.tz_localize(None)).removesuffix(" 00:00:00")


class Lump:
    """``lump(g, min_count=50)``: levels of fewer rows, and unseen ones, share one level."""

    def observe(
        self, frequencies: Floats | None, /, g: Operand, min_count: int = _ENOUGH_ROWS
    ) -> Any:
        column = read_column("its argument", g)
        coded = column.coded()
        counts = np.bincount(coded.values, frequencies, minlength=len(coded.levels)).tolist()
        by_level = dict(zip(coded.levels, counts, strict=True))
        return by_level, check_count("min_count", min_count), column.dtype in DECLARED

    def merge(self, findings: list[Any]) -> dict[str, Plain]:
        _, min_count, is_declared = findings[0]
        counts: dict[Label, int] = {}
        for level_counts, *_ in findings:
            counts |= {level: counts.get(level, 0) + count for level, count in level_counts.items()}
        orders = [tuple(by_level) for by_level, *_ in findings]
        levels = common_order("its argument", orders, False) if is_declared else in_order(counts)
        kept = [level for level in levels if counts[level] >= min_count and level != OTHER]
        if not kept:
            raise ValueError(f"no level has {min_count:,} rows, so lower min_count")
        n_pooled = sum(counts.values()) - sum(counts[level] for level in kept)
        if 0 < n_pooled < min_count:
            # Every new level gets the pool's estimate, so the pool must not be rare itself. It
            # takes in the rarest level left: the last of equals, which spares the reference, and
            # not the missing values, which say little about a new label.
            kept.remove(min(reversed(kept), key=lambda level: (level == MISSING, counts[level])))
        return {"levels": kept, "pooled": n_pooled > 0}

    def apply(self, state: dict[str, Plain], g: Operand, *_: object, **__: object) -> Operand:
        coded = read_column("its argument", g).coded()
        kept = state["levels"]
        codes: Array
        codes, unseen = recode(coded, kept)
        labels = [level for level in kept if level != MISSING]
        was_text = bool(labels) and all(isinstance(level, str) for level in labels)
        if unseen and was_text and not any(isinstance(level, str) for level in coded.levels):
            raise ValueError(
                f"it was text when the model was fitted, but now holds {listed(unseen, 3)}. "
                "Convert it with .astype(str)"
            )
        if state["pooled"]:
            codes = np.where(codes == UNMATCHED, len(kept), codes)
            levels = [*kept, OTHER]
        else:  # nothing was learnt of rare levels, so the unseen stay as they are
            levels = [*kept, *unseen]
            codes = recode(coded, levels)[0]
        return pd.Categorical.from_codes(codes, pd.Index(levels, object, tupleize_cols=False))
