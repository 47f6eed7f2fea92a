"""Threshold units wired together by name."""

from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import ClassVar

import pandas as pd

from glmnet_bridge._typing import TableLike
from glmnet_bridge.classic.mcculloch_pitts import McCullochPittsResults
from glmnet_bridge.classic.perceptron import PerceptronResults
from glmnet_bridge.classic.reading import every_pattern
from glmnet_bridge.classic.results import ThresholdResults, truth_tables
from glmnet_bridge.errors import listed
from glmnet_bridge.formula.data.columns import Column
from glmnet_bridge.formula.data.tables import Table as Columns
from glmnet_bridge.inference.summary import Summary, TextTable
from glmnet_bridge.results.refusing import RefusesTheRest
from glmnet_bridge.results.savable import Savable, Saved
from glmnet_bridge.results.summary import SummaryHeader
from glmnet_bridge.storage.schema import Many, Schema


@dataclass(frozen=True, eq=False, repr=False)
class Circuit(Savable, RefusesTheRest):
    """Units that feed one another: a unit's response is an input of any unit that names it.

    Parameters
    ----------
    units : sequence of results
        Of `McCullochPitts` or `Perceptron`, in any order.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> wiring = ["m ~ a + b", "p ~ a + m", "q ~ b + m", "xor ~ p + q"]
    >>> nands = [gb.classic.Perceptron.from_weights(each, [-2, -2], bias=3) for each in wiring]
    >>> gb.classic.Circuit(nands).truth_table()["xor"].tolist()
    [0, 1, 1, 0]
    """

    units: tuple[ThresholdResults, ...]

    _kind = "circuit"
    _schema: ClassVar[Schema] = {"units": Many(Saved(McCullochPittsResults, PerceptronResults))}

    def __post_init__(self) -> None:
        units = tuple(self.units) if isinstance(self.units, list | tuple) else ()
        if not units or not all(isinstance(unit, ThresholdResults) for unit in units):
            raise TypeError(
                "Circuit takes a list of units: what McCullochPitts(...).fit(), "
                "Perceptron(...).fit() or Perceptron.from_weights(...) returns."
            )
        object.__setattr__(self, "units", _in_firing_order(units))

    @property
    def inputs(self) -> list[str]:
        """The names that some unit reads and none produces."""
        read = dict.fromkeys(name for unit in self.units for name in unit._spec.variables)
        return [name for name in read if name not in self._by_output]

    def predict(self, new: TableLike) -> pd.DataFrame:
        """Return every unit's output for each row of `new`: NaN where an input is missing."""
        table = Columns(new)
        outputs = self._by_output
        inputs = table.snapshot(tuple(name for name in self.inputs if name in table), {}, False)
        wires = pd.DataFrame(
            {name: _with_missing(column) for name, column in inputs.columns.items()}
        )
        for name, unit in outputs.items():
            wires[name] = unit.predict(wires)
        return wires[list(outputs)].set_axis(table.index)

    def truth_table(self) -> pd.DataFrame:
        """Return every unit's output for every way of setting the inputs to 0 or 1."""
        for unit in self.units:
            unit._wires()  # which refuses inputs that cannot be 0 or 1
        table = every_pattern(self.inputs)
        return table.join(self.predict(table))

    def summary(self) -> Summary:
        """Return the wiring and the truth table."""
        wiring = [
            (name, ", ".join(unit._spec.variables), ", ".join(f"{w:g}" for w in unit.params))
            for name, unit in self._by_output.items()
        ]
        tables = [TextTable(("", "inputs", "bias and weights"), wiring)]
        variables = [variable for unit in self.units for variable in unit._spec.variables.values()]
        if all(variable.dtype in ("bool", "integer", "float") for variable in variables):
            tables += truth_tables(self.truth_table, len(self.inputs))
        layout = SummaryHeader("Circuit of Threshold Units", ["No. Inputs"], ["No. Units"])
        return layout.filled({"No. Inputs": len(self.inputs), "No. Units": len(self.units)}, tables)

    def _instead(self) -> str:
        return "A circuit is wired by hand, and has no likelihood. Use predict() or summary()."

    def __repr__(self) -> str:
        return f"<Circuit from {listed(self.inputs)} to {listed(self._by_output)}>"

    @property
    def _by_output(self) -> dict[str, ThresholdResults]:
        return {unit._spec.response_name: unit for unit in self.units}


def _with_missing(column: Column) -> pd.Series:
    values = pd.Series(column.to_pandas())
    missing = column.missing()
    return values if missing is None else values.mask(missing)


def _in_firing_order(units: tuple[ThresholdResults, ...]) -> tuple[ThresholdResults, ...]:
    """Return the units, each after those whose outputs it reads."""
    by_output: dict[str, ThresholdResults] = {}
    for unit in units:
        name = unit._spec.response_name
        if name in by_output:
            raise ValueError(f"Two units produce {name!r}. Give each a response of its own.")
        by_output[name] = unit
    sources = {name: list(unit._spec.variables) for name, unit in by_output.items()}
    try:
        order = list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        raise ValueError(f"The units form a loop, through {listed(error.args[1])}.") from None
    return tuple(by_output[name] for name in order if name in by_output)
