"""``band`` and ``lump``: transforms that make a factor of few levels, and remember them."""

import math
from itertools import pairwise
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Label, Operand, Plain
from glmnet_bridge.errors import check_count, check_flag, listed
from glmnet_bridge.formula.columns import CODED, DECLARED, Column, read_column, recode
from glmnet_bridge.formula.levels import in_order
from glmnet_bridge.formula.operands import days_of
from glmnet_bridge.formula.times import kinds_in, of_one_type

OTHER = "(other)"
_MOST_BANDS = 1000
_TimeType: TypeAlias = np.dtype | pd.DatetimeTZDtype | None


class Band:
    """``band(x, bands, right=False)``: that many at quantiles, or between given edges."""

    def observe(self, x: Operand, bands: Operand = 5, right: bool = False) -> Any:
        column = _numbers(x)
        if isinstance(bands, Integral):
            wanted = check_count("the number of bands", bands, 2, _MOST_BANDS)
            found = column.floats()
        else:
            wanted, found = 0, _given_edges(bands, column)
        return found, wanted, check_flag("right", right), getattr(column.dates, "dtype", None)

    def merge(self, findings: list[Any]) -> dict[str, Plain]:
        edges, wanted, right, dtype = findings[0]
        if wanted:
            edges = _quantile_edges(np.concatenate([each[0] for each in findings]), wanted, right)
        return {"edges": edges, "right": right, "labels": _labels(edges, right, dtype)}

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


def _quantile_edges(x: Floats, n_bands: int, right: bool) -> Floats:
    """Cut between distinct values, as near to each quantile as ties allow."""
    values, counts = np.unique(x, return_counts=True)
    if len(values) < 2 or not np.isfinite(values).all():
        raise ValueError("its argument is constant, or not finite in every row")
    below, targets = np.cumsum(counts)[:-1], np.arange(1, n_bands) * len(x) / n_bands
    cuts = np.unique(np.searchsorted((below[1:] + below[:-1]) / 2, targets))
    sign = -1 if right else 1
    pairs = (sorted(sign * values[at : at + 2]) for at in cuts)
    return sign * np.array([_roundest(low, high) for low, high in pairs]) + 0.0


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

    def observe(self, g: Operand, min_count: int = 50) -> Any:
        column = read_column("its argument", g)
        coded = column.coded()
        counts = np.bincount(coded.values, minlength=len(coded.levels)).tolist()
        by_level = dict(zip(coded.levels, counts, strict=True))
        return by_level, check_count("min_count", min_count), column.dtype in DECLARED

    def merge(self, findings: list[Any]) -> dict[str, Plain]:
        _, least, is_declared = findings[0]
        counts: dict[Label, int] = {}
        for found, *_ in findings:
            counts |= {level: counts.get(level, 0) + count for level, count in found.items()}
        levels = counts if is_declared else in_order(counts)
        kept = [level for level in levels if counts[level] >= least and level != OTHER]
        if not kept:
            raise ValueError(f"no level has {least:,} rows, so lower min_count")
        pooled = sum(counts.values()) > sum(counts[level] for level in kept)
        return {"levels": kept, "pooled": pooled}

    def apply(self, state: dict[str, Plain], g: Operand, *_: object, **__: object) -> Operand:
        coded, kept = read_column("its argument", g).coded(), state["levels"]
        codes: Array
        codes, unseen = recode(coded, kept)
        was_text = all(isinstance(level, str) for level in kept)
        if unseen and was_text and not any(isinstance(level, str) for level in coded.levels):
            raise ValueError(
                f"it was text when the model was fitted, but now holds {listed(unseen, 3)}. "
                "Convert it with .astype(str)"
            )
        if state["pooled"]:
            codes, levels = np.where(codes == -2, len(kept), codes), [*kept, OTHER]
        else:  # nothing was learnt of rare levels, so the unseen stay as they are
            levels = [*kept, *unseen]
            codes = recode(coded, levels)[0]
        return pd.Categorical.from_codes(codes, pd.Index(levels, object, tupleize_cols=False))
