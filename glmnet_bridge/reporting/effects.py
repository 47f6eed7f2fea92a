"""Frames of effects or marginal means, as a paper prints them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.inference.effects.caption import Caption
from glmnet_bridge.reporting.cells import Key
from glmnet_bridge.reporting.entries import level_text
from glmnet_bridge.reporting.estimates import NUMBERS
from glmnet_bridge.reporting.regression_table import RegressionTable
from glmnet_bridge.reporting.wording import (
    Labels,
    Levels,
    Names,
    check_distinct,
    interval_text,
    pvalue_text,
)

_CORRECTIONS = {
    "tukey": "P-values and intervals are corrected by Tukey's method.",
    "dunnett": "P-values and intervals are corrected by Dunnett's method.",
    "bonferroni": "P-values and intervals are corrected by Bonferroni's method.",
    "holm": "P-values are corrected by Holm's method, and intervals by Bonferroni's.",
    "fdr_bh": "P-values are corrected for the false discovery rate, and intervals are not.",
}


class _Section(NamedTuple):
    """The columns of one frame, or of one class or subgroup in it."""

    name: str
    caption: Caption
    numbers: dict[Key, Floats | None]  # None for a reference level


def effects_table(
    frames: Mapping[str, pd.DataFrame], labels: Labels, levels: Levels, digits: int, title: str
) -> RegressionTable:
    names = Names(labels, levels)
    sections: list[_Section] = []
    interactions: dict[str, dict[Key, str]] = {}
    notes: dict[str, None] = {}
    for name, frame in frames.items():
        caption = _caption_of(frame)
        sections += _sections(name, frame, caption, names)
        if "pvalue_interaction" in frame:
            interactions |= _interaction_tests(name, frame, caption, names)
        of_correction = [_CORRECTIONS[caption.correction]] if caption.correction else []
        for note in (*caption.notes, *of_correction):
            notes[f"{name}: {note}" if name else note] = None

    by_variable: dict[str, dict[str, None]] = {}
    for section in sections:
        for variable, level in section.numbers:
            by_variable.setdefault(variable, {"": None})[level] = None
    keys = [(variable, level) for variable, own in by_variable.items() for level in own]
    columns: dict[str, dict[Key, str]] = {}
    for section in sections:
        columns |= _texts(section, digits)
    columns |= interactions
    cells = {heading: [texts.get(key, "") for key in keys] for heading, texts in columns.items()}
    index = pd.MultiIndex.from_tuples(keys, names=["variable", "level"])
    estimates = pd.concat({each.name: _estimates(each) for each in sections}, names=["model"])
    if [section.name for section in sections] == [""]:
        estimates = estimates.droplevel("model")
    return RegressionTable(pd.DataFrame(cells, index), estimates, str(title), tuple(notes))


def _split_label(label: str, caption: Caption) -> Key:
    """Split an effect's label, such as "race[black]", into its variable and its level."""
    for variable in sorted(caption.references or (), key=len, reverse=True):
        if label.startswith(f"{variable}["):
            return variable, _plain_text(label[len(variable) + 1 : -1], variable, caption)
    return label, ""


def _plain_text(text: str, variable: str, caption: Caption) -> str:
    """Write a float factor's "2.0" as "2", and its "2.0 vs 1.0" as "2 vs 1"."""
    if variable not in caption.float_factors:
        return text
    return " vs ".join(level.removesuffix(".0") for level in text.split(" vs "))


def _caption_of(frame: pd.DataFrame) -> Caption:
    caption = Caption.of(frame)
    if caption is None or frame.empty or not set(NUMBERS[:3]) <= set(frame.columns):
        raise TypeError(
            "table() takes a fit, or rows of what its effects() or means() returned, with their "
            "estimates and limits. For several of those, pass a dict."
        )
    return caption


def row_key(label: Label, frame: pd.DataFrame, caption: Caption, names: Names) -> Key:
    """Return the variable and the level of a row, in the user's words."""
    if caption.references is None:
        variable = str(frame.index.names[-1])
        level = level_text(label)
    else:
        variable, level = _split_label(str(label), caption)
    return names.variable(variable), names.level(variable, level)


def by_subgroup(frame: pd.DataFrame, names: Names) -> Iterator[tuple[str, pd.DataFrame]]:
    """Split a frame by every level of its index but the last, and name each part."""
    *outer, _ = frame.index.names
    if not outer:
        yield "", frame
        return
    keys = [frame.index.get_level_values(j) for j in range(len(outer))]
    for key, part in frame.groupby(keys, sort=False):
        yield names.subgroup(outer, key), part


def _sections(name: str, frame: pd.DataFrame, caption: Caption, names: Names) -> Iterator[_Section]:
    for subgroup, part in by_subgroup(frame, names):
        numbers: dict[Key, Floats | None] = {}
        labels = part.index.get_level_values(-1)
        keys = [row_key(label, frame, caption, names) for label in labels]
        check_distinct(": ".join(filter(None, key)) for key in keys)
        values = part.reindex(columns=NUMBERS).to_numpy(np.float64)
        for label, key, row in zip(labels, keys, values, strict=True):
            variable, _ = _split_label(str(label), caption)
            if reference := (caption.references or {}).get(variable):
                reference = _plain_text(reference, variable, caption)
                numbers.setdefault((key[0], names.level(variable, reference)), None)
            numbers[key] = row
        yield _Section(": ".join(filter(None, [name, subgroup])), caption, numbers)


def _texts(section: _Section, digits: int) -> dict[str, dict[Key, str]]:
    caption = section.caption
    estimates = {}
    pvalues = {}
    for key, row in section.numbers.items():
        if row is None:
            estimates[key] = "reference"
        elif not np.isfinite(row[0]):
            estimates[key] = "not estimable"
        else:
            estimates[key] = interval_text(row[:3], digits, caption.ratios)
            pvalues[key] = pvalue_text(row[3])
    prefix = f"{section.name}: " if section.name else ""
    heading = prefix + caption.quantity
    if any(row is not None and np.isfinite(row[1]) for row in section.numbers.values()):
        heading += f" ({100 * (1 - caption.alpha):g}% CI)"
    return (
        {heading: estimates, f"{prefix}p": pvalues}
        if any(pvalues.values())
        else {heading: estimates}
    )


def _interaction_tests(
    name: str, frame: pd.DataFrame, caption: Caption, names: Names
) -> dict[str, dict[Key, str]]:
    """Give each test one cell. It is the same in every subgroup."""
    pvalues = frame[["pvalue_interaction"]]
    pvalues = pvalues.droplevel(1 if frame.index.names[0] == "class" else 0)
    columns = {}
    for rest, part in by_subgroup(pvalues, names):
        keys = (row_key(label, frame, caption, names) for label in part.index.get_level_values(-1))
        heading = ": ".join(filter(None, [name, rest, "p for interaction"]))
        columns[heading] = dict(zip(keys, map(pvalue_text, part.iloc[:, 0]), strict=True))
    return columns


def _estimates(section: _Section) -> pd.DataFrame:
    of_reference = [float(section.caption.ratios), np.nan, np.nan, np.nan]
    rows = [of_reference if row is None else row for row in section.numbers.values()]
    index = pd.MultiIndex.from_tuples(section.numbers, names=["variable", "level"])
    return pd.DataFrame(np.array(rows), index, NUMBERS)
