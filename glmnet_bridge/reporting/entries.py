"""A formula's coefficients as variables and levels, with the reference levels among them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from glmnet_bridge._typing import Label
from glmnet_bridge.formula import DesignSpec, Term
from glmnet_bridge.formula.data.columns import read_column
from glmnet_bridge.formula.data.levels import MISSING, label
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.tables import Source
from glmnet_bridge.formula.terms.factors import Factor
from glmnet_bridge.inference.baselines import baseline_terms
from glmnet_bridge.inference.effects.terms import shown_terms
from glmnet_bridge.inference.ratios import GEOMETRIC_RATIO
from glmnet_bridge.reporting.ratios import Reportable, imputations

_Piece = tuple[str, int | None]  # a factor's share of a coefficient's name: its text, and its code
_BASELINES = {
    "Odds ratio": "Odds",
    "Risk ratio": "Risk",
    "Rate ratio": "Rate",
    "Hazard ratio": "Cumulative hazard",
    "Ratio of means": "Mean",
    GEOMETRIC_RATIO: "Geometric mean",
}


class Entry(NamedTuple):
    """A coefficient's `column`, or None for a reference level, and the rows that it is about.

    `levels` has a text for each factor that it varies, and `codes` those that select rows. The
    estimate is the sum of two coefficients if there is an `added` column.
    """

    levels: tuple[tuple[str, str], ...]
    column: int | None
    codes: tuple[tuple[str, int], ...] = ()
    added: int | None = None


class Group(NamedTuple):
    """The `terms` that make one variable, or one interaction, and their entries.

    Those of a curve are its basis, which means nothing one coefficient at a time. Without an
    intercept, some are `baselines`, and no contrasts.
    """

    factors: tuple[str, ...]
    terms: tuple[str, ...]
    entries: tuple[Entry, ...]
    predictor: int = 0
    is_curve: bool = False
    baselines: bool = False

    @property
    def columns(self) -> list[int]:
        return [entry.column for entry in self.entries if entry.column is not None]


def groups_of(fit: Reportable) -> list[Group]:
    """List the terms but the intercept, in the order written. Those of one curve are joined."""
    spec = fit._spec
    family = fit.family
    baselines = baseline_terms(spec, _indicators(fit))
    bases = basis_factors(spec)
    by_key = dict[object, Group]()
    parametric = spec.layout.parametric_terms
    order = {k: j for j, k in enumerate(spec.factors)}
    terms = [(name, term) for name, term in shown_terms(spec, family).items() if term.factors]
    terms.sort(
        key=lambda pair: (pair[1].predictor, len(pair[1].factors), order[pair[1].factors[0]])
    )
    if spec.layout.smooths:  # whose factors are listed last, wherever they were written
        terms.sort(key=lambda pair: _place(pair[1], spec.formula))
    for name, term in terms:
        if name not in parametric:
            by_key[name] = Group(term.factors, (name,), (), term.predictor, True)
            continue
        key = (
            term.predictor,
            *(spec.factors[f].expression.columns if f in bases else f for f in term.factors),
        )
        is_curve = not bases.isdisjoint(term.factors)
        group = by_key.get(key, Group(term.factors, (), (), term.predictor, is_curve))
        entries = (*group.entries, *_entries(spec, term))
        is_whole = name in baselines and not is_curve
        by_key[key] = group._replace(
            terms=(*group.terms, name), entries=entries, baselines=is_whole
        )
    groups = list(by_key.values())
    for column in spec.fills:
        groups = _with_missing_level(groups, spec, column)
    return groups


def _indicators(fit: Reportable) -> list[str]:
    """Name the columns of 0 and 1 that could stand in for a missing intercept."""
    spec = fit._spec
    if spec.intercept is not None:
        return []
    domains = imputations(fit)[0]._domains or {}
    missing_indicators = {fill.indicator for fill in spec.fills.values()}
    return [
        name
        for name, domain in domains.items()
        if domain.is_indicator and name not in missing_indicators
    ]


def _with_missing_level(groups: list[Group], spec: DesignSpec, column: str) -> list[Group]:
    """Make the rows that lack a banded number one more level of its bands.

    They were given the median, so their indicator compares them with the median's band. Adding that
    band's coefficient compares them with the reference, as every other level is.
    """
    indicator = spec.fills[column].indicator
    factor = _only_bands(spec, column)
    if factor is None or not indicator:
        return groups
    name = factor.expression.name
    median = _code_of_fill(spec, factor, column)
    merged: list[Group | None] = list(groups)
    places = {
        (group.predictor, group.factors): at for at, group in enumerate(groups) if group.entries
    }
    for predictor in {group.predictor for group in groups}:
        if (predictor, (name,)) not in places or (predictor, (indicator,)) not in places:
            continue
        bands_at = places[predictor, (name,)]
        indicator_at = places[predictor, (indicator,)]
        bands = groups[bands_at]
        (indicator_entry,) = groups[indicator_at].entries
        band = next(entry for entry in bands.entries if entry.codes == ((name, median),))
        missing = indicator_entry._replace(levels=((name, MISSING),), added=band.column)
        merged[bands_at] = bands._replace(entries=(*bands.entries, missing))
        merged[indicator_at] = None
    return [group for group in merged if group is not None]


def _only_bands(spec: DesignSpec, column: str) -> Factor | None:
    """Return the factor that cuts a filled column into levels, if nothing else reads the column."""
    readers = [factor for factor in spec.factors.values() if column in factor.expression.columns]
    if len(readers) != 1 or spec.fills[column].value == MISSING:
        return None
    (factor,) = readers
    is_smoothed = any(factor.expression.name in term.call.inputs for term in spec.layout.smooths)
    is_cut = factor.levels and factor.contrast.kind == "treatment" and factor.row_wise
    return factor if is_cut and len(factor.expression.columns) == 1 and not is_smoothed else None


def _code_of_fill(spec: DesignSpec, factor: Factor, column: str) -> int:
    value = spec.inputs[column].conform(read_column(column, [spec.fills[column].value]))
    row = Rows(Source({column: value}, {}, pd.RangeIndex(1)))
    return int(factor.values(row, spec.constants)[0])


def _place(term: Term, formula: str) -> tuple[int, int, int]:
    match = re.search(rf"(?<!\w){re.escape(term.factors[0])}(?!\w)", formula)
    return term.predictor, len(term.factors), match.start() if match else len(formula)


def basis_factors(spec: DesignSpec) -> set[str]:
    """Name the splines and polynomials."""
    read = {name for term in spec.layout.parametric_terms.values() for name in term.factors}
    factors = {name: factor for name, factor in spec.factors.items() if name in read}
    numeric = {name: factor for name, factor in factors.items() if factor.levels is None}
    shared = Counter(
        factor.expression.columns for factor in numeric.values()
    )  # as by x and I(x**2)
    return {name for name, factor in factors.items() if _has_polynomial_contrast(factor)} | {
        name
        for name, factor in numeric.items()
        if shared[factor.expression.columns] > 1
        or (factor.width > 1 and not factor.expression.bare)
    }


def _has_polynomial_contrast(factor: Factor) -> bool:
    coding = factor.contrast.reduced
    return coding is not None and ".Linear" in coding.suffixes


def _entries(spec: DesignSpec, term: Term) -> list[Entry]:
    indicators = {fill.indicator for fill in spec.fills.values()}
    pieces = {name: _pieces(name, spec.factors[name], name in indicators) for name in term.factors}
    prefix = spec.layout.further[term.predictor - 1].label("") if term.predictor else ""
    entries = []
    for column in term.positions:
        by_factor = dict(_split(spec.column_names[column].removeprefix(prefix), pieces))
        levels = tuple((name, text) for name, (text, _) in by_factor.items() if text)
        codes = tuple((name, code) for name, (_, code) in by_factor.items() if code is not None)
        entries.append(Entry(levels, column, codes))
    name = term.factors[0]
    factor = spec.factors[term.factors[0]]
    is_indicated = len(term.factors) == 1 and factor.contrast.kind == "treatment"
    if is_indicated and factor.levels and len(entries) < len(factor.levels):
        at = factor.contrast.reference
        entries.insert(at, Entry(((name, level_text(factor.levels[at])),), None, ((name, at),)))
    return entries


def _pieces(name: str, factor: Factor, marks_missing: bool) -> dict[str, _Piece]:
    """Map each way that a factor can appear in a coefficient's name to its text and its code."""
    if factor.levels is None:
        return {name: ("", 1 if marks_missing else None)} | {
            f"{name}[{k}]": (str(k + 1), None) for k in range(factor.width)
        }
    labels = tuple(map(label, factor.levels))
    pieces = dict[str, _Piece]()
    for coding in (factor.contrast.coding(labels, full) for full in (False, True)):
        for at, suffix in enumerate(coding.suffixes):
            code = None if coding.cells is None else int(coding.cells[at])
            text = _contrast_text(suffix) if code is None else level_text(factor.levels[code])
            pieces[name + suffix] = text, code
    return pieces


def level_text(level: Label) -> str:
    return level or "(blank)" if isinstance(level, str) else str(level).removesuffix(".0")


def _contrast_text(suffix: str) -> str:
    return re.sub(r"^S\.(.*)", r"\1 vs the mean", suffix.removesuffix("]").lstrip("[."))


def _split(name: str, pieces: Mapping[str, dict[str, _Piece]]) -> Iterator[tuple[str, _Piece]]:
    """Read a coefficient's name, factor by factor. Levels may hold colons too."""
    for factor, known in pieces.items():
        ends = (match.start() for match in re.finditer(r":|\Z", name))
        if end := next((at for at in ends if name[:at] in known), 0):
            yield factor, known[name[:end]]
            name = name[end + 1 :]


def quantity_name(ratio: str, groups: Sequence[Group]) -> str:
    """Say what the exponentials of some groups' coefficients are. A baseline is not a `ratio`."""
    shown = [group for group in groups if not group.is_curve]
    if not any(group.baselines for group in shown):
        return ratio
    kind = next((kind for kind in _BASELINES if ratio.startswith(kind)), None)
    if kind is None or "," in ratio:  # a model of two parts has two kinds
        return f"Baseline or {ratio.lower()}"
    # Under a contrast such as Sum, only the first coefficient is a baseline.
    entries = (entry for group in shown for entry in group.entries)
    if all(g.baselines for g in shown) and all(e.codes or not e.levels for e in entries):
        return ratio.replace(kind, _BASELINES[kind], 1)
    return f"Baseline {_BASELINES[kind].lower()} or {ratio[0].lower()}{ratio[1:]}"
