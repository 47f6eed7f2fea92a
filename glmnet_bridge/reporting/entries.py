"""A formula's coefficients as variables and levels, with the reference levels among them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from glmnet_bridge._typing import Label
from glmnet_bridge.families import Family
from glmnet_bridge.formula import DesignSpec, Term
from glmnet_bridge.formula.factors import Factor
from glmnet_bridge.formula.levels import label
from glmnet_bridge.inference.terms import shown_terms

_Piece = tuple[str, int | None]  # a factor's share of a coefficient's name: its text, and its code


class Entry(NamedTuple):
    """A coefficient's `column`, or None for a reference level, and the rows that it is about.

    `levels` has a text for each factor that it varies, and `codes` those that select rows.
    """

    levels: tuple[tuple[str, str], ...]
    column: int | None
    codes: tuple[tuple[str, int], ...] = ()


class Group(NamedTuple):
    """The `terms` that make one variable, or one interaction, and their entries.

    Those of a curve are its basis, which means nothing one coefficient at a time. Without an
    intercept, one factor's are `baselines`, and no contrasts.
    """

    factors: tuple[str, ...]
    terms: tuple[str, ...]
    entries: tuple[Entry, ...]
    part: int = 0
    is_curve: bool = False
    baselines: bool = False

    @property
    def columns(self) -> list[int]:
        return [each.column for each in self.entries if each.column is not None]


def groups_of(spec: DesignSpec, family: Family) -> list[Group]:
    """List the terms but the intercept, in the order written. Those of one curve are joined."""
    bases, found = basis_factors(spec), dict[object, Group]()
    parametric, order = spec.layout.parametric_terms, {k: j for j, k in enumerate(spec.factors)}
    terms = [(name, term) for name, term in shown_terms(spec, family).items() if term.factors]
    terms.sort(key=lambda pair: (pair[1].part, len(pair[1].factors), order[pair[1].factors[0]]))
    if spec.layout.smooths:  # whose factors are listed last, wherever they were written
        terms.sort(key=lambda pair: _place(pair[1], spec.formula))
    for name, term in terms:
        if name not in parametric:
            found[name] = Group(term.factors, (name,), (), term.part, True)
            continue
        key = (
            term.part,
            *(spec.factors[f].expression.columns if f in bases else f for f in term.factors),
        )
        is_curve = not bases.isdisjoint(term.factors)
        group = found.get(key, Group(term.factors, (), (), term.part, is_curve))
        entries = (*group.entries, *_entries(spec, term))
        levels = spec.factors[term.factors[0]].levels or ()
        is_whole = len(term.factors) == 1 and len(term.positions) == len(levels) and not is_curve
        found[key] = group._replace(terms=(*group.terms, name), entries=entries, baselines=is_whole)
    return list(found.values())


def _place(term: Term, formula: str) -> tuple[int, int, int]:
    found = re.search(rf"(?<!\w){re.escape(term.factors[0])}(?!\w)", formula)
    return term.part, len(term.factors), found.start() if found else len(formula)


def basis_factors(spec: DesignSpec) -> set[str]:
    """Name the splines and polynomials."""
    read = {name for term in spec.layout.parametric_terms.values() for name in term.factors}
    factors = {name: each for name, each in spec.factors.items() if name in read}
    numeric = {name: each for name, each in factors.items() if each.levels is None}
    shared = Counter(each.expression.columns for each in numeric.values())  # as by x and I(x**2)
    return {name for name, each in factors.items() if _has_polynomial_contrast(each)} | {
        name
        for name, each in numeric.items()
        if shared[each.expression.columns] > 1 or (each.width > 1 and not each.expression.bare)
    }


def _has_polynomial_contrast(factor: Factor) -> bool:
    coding = factor.contrast.reduced
    return coding is not None and ".Linear" in coding.suffixes


def _entries(spec: DesignSpec, term: Term) -> list[Entry]:
    indicators = {fill.indicator for fill in spec.fills.values()}
    pieces = {name: _pieces(name, spec.factors[name], name in indicators) for name in term.factors}
    prefix = spec.layout.parts[term.part - 1].label("") if term.part else ""
    entries = []
    for column in term.positions:
        own = dict(_split(spec.column_names[column].removeprefix(prefix), pieces))
        levels = tuple((name, text) for name, (text, _) in own.items() if text)
        codes = tuple((name, code) for name, (_, code) in own.items() if code is not None)
        entries.append(Entry(levels, column, codes))
    name, factor = term.factors[0], spec.factors[term.factors[0]]
    is_indicated = len(term.factors) == 1 and factor.contrast.kind == "treatment"
    if is_indicated and factor.levels and len(entries) < len(factor.levels):
        at = factor.contrast.reference
        entries.insert(at, Entry(((name, level_text(factor.levels[at])),), None, ((name, at),)))
    return entries


def _pieces(name: str, factor: Factor, marks_gaps: bool) -> dict[str, _Piece]:
    if factor.levels is None:
        return {name: ("", 1 if marks_gaps else None)} | {
            f"{name}[{k}]": (str(k + 1), None) for k in range(factor.width)
        }
    labels, found = tuple(map(label, factor.levels)), dict[str, _Piece]()
    for coding in (factor.contrast.coding(labels, full) for full in (False, True)):
        for at, suffix in enumerate(coding.suffixes):
            code = None if coding.cells is None else int(coding.cells[at])
            text = _contrast_text(suffix) if code is None else level_text(factor.levels[code])
            found[name + suffix] = text, code
    return found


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
