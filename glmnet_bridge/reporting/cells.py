"""Several models' numbers, lined up by variable and level, and written as text."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.inference.tests.wald import exponentiated
from glmnet_bridge.reporting.estimates import NUMBERS
from glmnet_bridge.reporting.regression_table import RegressionTable
from glmnet_bridge.reporting.wording import interval_text, pvalue_text

Key = tuple[str, str]  # a variable, and a level or ""
TOTAL = ("", "")


class Style(NamedTuple):
    alpha: float
    digits: int
    ratios: bool


class ModelColumns(NamedTuple):
    """The columns of one model, or of one class of it. Numbers are `NUMBERS`, or a word."""

    name: str
    quantities: dict[str, str]  # what the numbers are, under the same keys
    counts: dict[Key, pd.Series]
    numbers: dict[str, dict[Key, Floats | str]]  # by "Crude" and "Adjusted", or ""


def assembled(
    blocks: list[ModelColumns], style: Style, title: str, notes: list[str]
) -> RegressionTable:
    """Return the table of some models: their shared counts, then each one's own columns."""
    by_variable: dict[str, dict[str, None]] = {}
    for block in blocks:
        for variable, level in list(block.numbers.values())[-1]:
            by_variable.setdefault(variable, {"": None})[level] = None
    keys = [(variable, level) for variable, levels in by_variable.items() for level in levels]
    index = pd.MultiIndex.from_tuples([*keys, TOTAL], names=["variable", "level"])
    counts = [
        pd.DataFrame(list(b.counts.values()), pd.MultiIndex.from_tuples(b.counts)).reindex(index)
        for b in blocks
    ]
    shared = _shared(counts)
    columns = {name: _count_texts(shared_counts) for name, shared_counts in shared.items()}
    tidy = {}
    for block, block_counts in zip(blocks, counts, strict=True):
        prefix = f"{block.name}: " * bool(block.name)
        columns |= {
            prefix + k: _count_texts(block_counts[k]) for k in block_counts if k not in shared
        }
        for kind, numbers in block.numbers.items():
            table = _numbers(numbers, keys, style.ratios)
            tidy[block.name, kind.lower()] = table
            quantity = block.quantities[kind]
            if kind:
                quantity = f"{kind} {quantity[0].lower()}{quantity[1:]}"
            has_limits = table["conf_low"].notna().any()
            heading = prefix + quantity + f" ({100 * (1 - style.alpha):g}% CI)" * bool(has_limits)
            words = [numbers.get(key) for key in keys]
            columns[heading] = [*map(_cell, words, table.to_numpy(), [style] * len(keys)), ""]
            if table["pvalue"].notna().any():
                p_heading = f"{prefix}{kind} p".replace("  ", " ").lstrip()
                columns[p_heading] = [*map(pvalue_text, table["pvalue"]), ""]
    total = "All observations" if "Total" in by_variable else "Total"
    estimates = pd.concat(tidy, names=["model", "kind"]).dropna(how="all")
    unused = [k for k in ("model", "kind") if estimates.index.unique(k).tolist() in ([""], [])]
    return RegressionTable(
        pd.DataFrame(columns, index).rename({"": total}, level=0),
        estimates.droplevel(unused),
        str(title),
        tuple(notes),
    )


def _shared(counts: list[pd.DataFrame]) -> dict[str, pd.Series]:
    """Return the counts on which the models agree, wherever two of them have one."""
    side_by_side = pd.concat(counts, axis=1)
    names = (name for name in counts[0] if all(name in table for table in counts))
    spans = {
        name: (side_by_side[[name]].min(axis=1), side_by_side[[name]].max(axis=1)) for name in names
    }
    return {
        k: low for k, (low, high) in spans.items() if np.allclose(low, high, 1e-9, equal_nan=True)
    }


def _count_texts(counts: pd.Series) -> list[str]:
    decimals = int(counts.name in ("Exposure", "Person-time") and counts.min() < 100)
    return ["" if np.isnan(count) else f"{count:,.{decimals}f}" for count in counts]


def _numbers(numbers: Mapping[Key, Floats | str], keys: list[Key], ratios: bool) -> pd.DataFrame:
    values = np.full((len(keys), len(NUMBERS)), np.nan)
    for row, entry in enumerate(map(numbers.get, keys)):
        if isinstance(entry, np.ndarray):
            values[row] = entry
        elif entry == "reference":
            values[row, 0] = 0
    index = pd.MultiIndex.from_arrays(
        [[key[k] for key in keys] for k in (0, 1)], names=["variable", "level"]
    )
    table = pd.DataFrame(values, index, NUMBERS)
    return exponentiated(table) if ratios else table


def _cell(entry: Floats | str | None, numbers: Floats, style: Style) -> str:
    if isinstance(entry, str):
        return entry
    return "" if np.isnan(numbers[0]) else interval_text(numbers[:3], style.digits, style.ratios)
