"""The raw variables of a prediction, and the conditions under which a row has one."""

import numpy as np

from glmnet_bridge._typing import Label
from glmnet_bridge.export import arithmetic, graph, symbols
from glmnet_bridge.export.graph import InputKind, OpNode, RawVariable
from glmnet_bridge.export.products import column
from glmnet_bridge.export.symbols import Labels, Number, Precisions, Symbol, UntraceableError
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.data.columns import CODED
from glmnet_bridge.formula.data.levels import MISSING
from glmnet_bridge.formula.terms.factors import Variable


class Variables:
    """Gives out symbols for columns, and collects the `inputs` and `conditions` that they need.

    If the engine `has_singles`, a column of floats may reach it in single precision.
    """

    def __init__(self, spec: DesignSpec, has_singles: bool) -> None:
        self._spec = spec
        self._has_singles = has_singles
        self._marked = {fill.indicator: name for name, fill in spec.fills.items()}
        self.inputs: dict[str, OpNode] = {}
        self._conditions: dict[object, OpNode] = {}
        self._needed: dict[OpNode, None] = {}
        self._checked: set[OpNode | None] = set()

    @property
    def conditions(self) -> list[OpNode]:
        unchecked = (x for x in self._needed if x not in self._checked)
        return [*map(graph.present, unchecked), *self._conditions.values()]

    def require(self, key: object, condition: OpNode, implied: OpNode | None = None) -> None:
        """Add a condition unless one has its key. It may imply that an input is present."""
        self._conditions.setdefault(key, condition)
        self._checked.add(implied)

    def finite(self, x: OpNode) -> OpNode:
        """Return some numbers, and add the condition that they are finite."""
        if x.width > 1:
            return graph.stack([self.finite(column(x, at)) for at in range(x.width)])
        if not x.partial:
            return x
        self.require(x, graph.finite(x), x)
        return graph.checked(x)

    def argument(self, name: str) -> OpNode:
        """Read a column that is an offset or an exposure, which the formula need not know."""
        variable = self._spec.inputs.get(name)
        return self._input(name, "number" if variable is None else self._kind(variable))

    def symbol(self, name: str, smooth: bool = False) -> Symbol:
        """Stand for a column as a term sees it. Where it is `smooth`, float32 is widened."""
        if name in self._marked:
            filled = self._spec.inputs[self._marked[name]]
            is_present = graph.present(self._input(filled.name, self._kind(filled)))
            return Number(graph.where(is_present, 0.0, 1.0))
        variable = self._spec.inputs[name]
        fill = self._spec.fills.get(name)
        kind = self._kind(variable)
        x = self._input(name, kind)
        timed = kind in ("date", "duration")
        is_label = fill is not None and (fill.value == MISSING or kind == "text")
        if fill is None:
            self._needed[x] = None
        elif not is_label:
            x = graph.where(graph.present(x), x, symbols.as_number(fill.value, timed))
        symbol = symbols.text(x) if kind == "text" else self._number(x, variable, smooth)
        if fill is not None and is_label:
            symbol = symbols.replaced(symbol, {None: fill.value})
        elif variable.dtype == "bool":
            self.require((name, "is a flag"), symbol.is_in([False, True]), x)
            return Number(x.equals(1.0))
        if variable.dtype != "ordered":
            return symbol
        self.require((name, "has a place"), symbol.is_in(variable.categories), x)
        return Labels(symbol.among, variable.categories)

    def _input(self, name: str, kind: InputKind) -> OpNode:
        if name not in self.inputs:
            labels = self._labels(self._spec.inputs[name]) if kind == "text" else ()
            source = RawVariable(
                name, kind, padded=any(str(label).endswith(" ") for label in labels)
            )
            # It is not NaN where it is used: the row is then left out, or the value filled.
            self.inputs[name] = OpNode("input", data=source, partial=kind != "text")
        return self.inputs[name]

    def _number(self, x: OpNode, variable: Variable, smooth: bool) -> Number:
        if variable.dtype == "date":
            return Number(x, timed=True, zone=variable.zone or "")
        if smooth:
            return Number(x)
        if variable.stored == "float16":
            raise UntraceableError(f"it compares {variable.name!r} as float16")
        if variable.stored == "float32":
            return Number(arithmetic.single(x), narrow=True)
        column = self.inputs[variable.name]
        if self._has_singles and column.data.kind == "number" and variable.dtype != "integer":
            return Number(x, precisions=Precisions((column,), x, x))
        return Number(x)

    def _kind(self, variable: Variable) -> InputKind:
        if variable.dtype == "date":
            return "duration" if variable.stored.startswith("m8") else "date"
        if variable.dtype not in CODED:
            return "flag" if variable.dtype == "bool" else "number"
        kinds = {_kind_of(label) for label in self._labels(variable) if label != MISSING}
        if None in kinds or len(kinds) > 1:
            raise UntraceableError(
                f"the labels of {variable.name!r} are not all text or all numbers"
            )
        return next(iter(kinds), None) or "text"

    def _labels(self, variable: Variable) -> tuple[Label, ...]:
        """A grouping's column keeps no levels of its own."""
        for grouping in self._spec.groupings.values():
            for part, levels in zip(grouping.parts, grouping.levels, strict=False):
                if part.expression.bare and part.expression.columns == (variable.name,):
                    return levels
        return variable.categories or variable.levels


def _kind_of(label: Label) -> InputKind | None:
    if isinstance(label, bool | np.bool_):
        return "flag"
    return "text" if isinstance(label, str) else "number" if symbols.is_number(label) else None
