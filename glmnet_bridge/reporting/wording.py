"""The words for a model's variables and levels, and for its estimates."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.errors import check_positive, listed, suggestion
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.terms.factors import Factor
from glmnet_bridge.reporting.entries import Entry, Group, basis_factors, level_text

Labels: TypeAlias = Mapping[str, str] | None
Levels: TypeAlias = Mapping[str, Mapping[Any, str]] | None
Units: TypeAlias = Mapping[str, float] | None
_MOST_DECIMALS = 6


class Names:
    """What the user calls columns and their levels."""

    def __init__(self, labels: Labels = None, levels: Levels = None) -> None:
        self.labels = _checked("labels", labels, str, "'Age in years'")
        by_column = _checked("levels", levels, Mapping, "{'f': 'Female'}")
        self._levels = {
            k: {level_text(a): str(b) for a, b in names.items()} for k, names in by_column.items()
        }

    def variable(self, column: str) -> str:
        return self.labels.get(column, column)

    def level(self, column: str, text: str) -> str:
        """Name a level, or each of the two in a contrast such as "b vs a"."""
        known = self._levels.get(column, {})
        if text in known:
            return known[text]
        return " vs ".join(known.get(part, part) for part in text.split(" vs "))

    def subgroup(self, columns: Sequence[str], key: Sequence[Label]) -> str:
        """Name the outer levels of an effect's index, as in "sex = f, age = 40"."""
        texts = []
        for column, value in zip(columns, key, strict=True):
            level = self.level(column, level_text(value))
            texts.append(level if column == "class" else f"{self.variable(column)} = {level}")
        return ", ".join(texts)


class TableWording:
    """Names a spec's factors by their columns, or by what the user calls those."""

    def __init__(
        self, spec: DesignSpec, labels: Labels = None, levels: Levels = None, units: Units = None
    ) -> None:
        self._spec = spec
        self._names = Names(labels, levels)
        self._labels = self._names.labels
        self._units = _checked("units", units, object, "10")

    def variable(self, group: Group) -> str:
        is_basis = basis_factors(self._spec) if group.is_curve else ()
        is_smooth = group.is_curve and not group.entries
        names = [self._name(factor, is_smooth or factor in is_basis) for factor in group.factors]
        text = " × ".join(names) + " (curve)" * group.is_curve + " (baselines)" * group.baselines
        text = self._labels.get(group.terms[0], text) if len(group.factors) > 1 else text
        if (unit := self.unit(group)) != 1:
            text += f", per {unit:,g}"
        if not group.predictor:
            return text
        return f"{self._spec.layout.further[group.predictor - 1].name}: {text}"

    def level(self, entry: Entry) -> str:
        texts = (self._names.level(self._plain[k], text) for k, text in entry.levels)
        return " × ".join(texts)

    def unit(self, group: Group) -> float:
        """Return the change in a number that its estimates are for."""
        factors = (self._spec.factors[name] for name in group.factors if not group.is_curve)
        numbers = (factor.expression for factor in factors if factor.levels is None)
        return math.prod(self._units.get(number.columns[0], 1) for number in numbers if number.bare)

    def _name(self, factor: str, is_curve: bool) -> str:
        expression = self._spec.factors[factor].expression
        if factor in self._labels:
            return self._labels[factor]
        marked = {fill.indicator: name for name, fill in self._spec.fills.items()}
        if factor in marked:
            return f"{self._labels.get(marked[factor], marked[factor])} is missing"
        plain = ", ".join(expression.columns) if is_curve else self._plain[factor]
        columns = sorted(expression.columns, key=len, reverse=True)
        words = rf"`?(?<!\w)({'|'.join(map(re.escape, columns))})(?![\w(])`?"
        return re.sub(words, lambda match: self._labels.get(match[1], match[1]), plain)

    @cached_property
    def _plain(self) -> dict[str, str]:
        """Each factor's column if that says it all, or else its code, less I() and np."""
        texts = {}
        for name, factor in self._spec.factors.items():
            columns = factor.expression.columns
            is_test = factor.levels == (False, True)
            if factor.expression.bare or (factor.levels and len(columns) == 1 and not is_test):
                texts[name] = columns[0]
            else:
                texts[name] = re.sub(r"^I\((.*)\)$", r"\1", name).replace("np.", "")
        counts = Counter(texts.values())
        return {name: text if counts[text] == 1 else name for name, text in texts.items()}


def check_words(units: Units, levels: Levels, specs: list[DesignSpec]) -> None:
    """Refuse a unit or a level's name that would change nothing, and so be misread."""
    factors = [factor for spec in specs for factor in _tabulated(spec)]
    numbers = (factor.expression for factor in factors if factor.levels is None)
    known = {number.columns[0]: None for number in numbers if number.bare}
    for name, unit in _checked("units", units, object, "10").items():
        check_positive(f"units[{name!r}]", unit)
        if name not in known:
            raise ValueError(
                f"units= has {name!r}, but the numeric predictors that have one slope are "
                f"{listed(known) or 'none'}.{suggestion(name, known)}"
            )
    coded = {name for f in factors if f.levels for name in f.expression.columns}
    for name in (
        _checked("levels", levels, Mapping, "{'f': 'Female'}").keys() & known.keys() - coded
    ):
        raise ValueError(f"levels= has {name!r}, which is a number in the model. Write C({name}).")


def _tabulated(spec: DesignSpec) -> list[Factor]:
    """List the factors that have rows of their own, and are in no curve."""
    read = (name for term in spec.layout.parametric_terms.values() for name in term.factors)
    bases = basis_factors(spec)
    return [spec.factors[name] for name in read if name not in bases]


def check_distinct(rows: Iterable[str]) -> None:
    if twice := [text for text, count in Counter(rows).items() if count > 1]:
        raise ValueError(
            f"Several rows would be called {listed(twice)}. Change labels= or levels=."
        )


def interval_text(numbers: Floats, digits: int, ratios: bool) -> str:
    """Write "1.42 (1.10 to 1.83)", with more digits if so few would hide the interval."""
    estimate, low, high = numbers.tolist()
    sizes = [(high - low) / 2 if high > low else abs(estimate - ratios), *[low, estimate] * ratios]
    least = min((size for size in sizes if 0 < size < math.inf), default=1.0)
    digits = max(digits, math.ceil(-math.log10(least)))

    def written(value: float) -> str:
        if abs(value) >= 1e6 or (digits > _MOST_DECIMALS and 0 < abs(value) < 1e-3):
            return f"{value:.2e}"
        return f"{value:z.{min(digits, 2 * _MOST_DECIMALS)}f}"

    limits = "" if math.isnan(high - low) else f" ({written(low)} to {written(high)})"
    return written(estimate) + limits


def pvalue_text(pvalue: float) -> str:
    if math.isnan(pvalue):
        return ""
    return "<0.001" if pvalue < 0.001 else f"{pvalue:.{3 if pvalue < 0.1 else 2}f}"


def _checked(argument: str, mapping: Any, kind: type, example: str) -> Mapping[str, Any]:
    if mapping is None:
        return {}
    if not (isinstance(mapping, Mapping) and all(isinstance(v, kind) for v in mapping.values())):
        raise TypeError(f"{argument} must be a dict by column, as in {{'x': {example}}}.")
    return mapping
