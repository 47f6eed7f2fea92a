"""What the classic models' results share."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.classic.reading import every_pattern, input_columns
from glmnet_bridge.errors import DataError, check_choice, listed
from glmnet_bridge.formula import ModelFrame, NewRows
from glmnet_bridge.inference.summary import Table, format_count, format_number
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.models.results import Results
from glmnet_bridge.models.training import Training
from glmnet_bridge.nn import Dense, Graph, Input

_MOST_PRINTED_INPUTS = 5


@dataclass(frozen=True, eq=False, repr=False)
class ClassifierResults(Results):
    """A rule that answers with the event where its linear predictor is above zero."""

    n_errors: int  # among the training rows

    @property
    def classes(self) -> list[Any]:
        """The values of the response. Of two, the event is the second."""
        return list(self._spec.classes or ())

    @property
    def fittedvalues(self) -> Any:
        """The output for each row used."""
        return self.predict()

    def predict(self, new: Any = None, which: str = "mean") -> Any:
        """Return a prediction for each row of `new`: NaN where an input is missing.

        Parameters
        ----------
        new : table, optional
            By default, the rows that the fit used.
        which : {"mean", "linear", "class"}
            "mean" is the output, from 0 to 1 for the event; "linear" is what the output is a
            function of; and "class" is a value of the response.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> fit = gb.classic.Perceptron("y ~ x", {"y": ["no", "yes"], "x": [-1, 1]}).fit()
        >>> fit.predict({"x": [-3, 3]}, which="class").tolist()
        ['no', 'yes']
        """
        check_choice("which", which, ("mean", "linear", "class"))
        if new is None:
            frame = self._rows().frame
            rows = NewRows(frame.design, None, frame.index.view(), None, frame.source)
        else:
            rows = self._spec.new_rows(new)
        linear = self._linear(rows.design)
        if which != "class":
            return rows.in_place(self._output(linear) if which == "mean" else linear, self.classes)
        codes = (linear > 0).astype(np.intp) if linear.ndim == 1 else linear.argmax(axis=1)
        return rows.in_place(pd.Index(self.classes, tupleize_cols=False).take(codes).array)

    @abstractmethod
    def _linear(self, design: Design) -> Floats: ...

    def _output(self, linear: Floats) -> Array:
        return (linear > 0).astype(np.int64)

    def _rows(self) -> Training:
        if not self._counts.n_rows:
            raise DataError("This unit was built without data, so it has no rows. Pass some.")
        return super()._rows()

    def _statistics(self) -> dict[str, Any]:
        return super()._statistics() if self._counts.n_rows else {}

    def _refit(self, frame: ModelFrame) -> Results:
        self._refuse_deviance()

    def _score(self, frame: ModelFrame) -> tuple[Array, Floats]:
        self._refuse_deviance()

    def _refuse_deviance(self) -> NoReturn:
        raise ValueError(
            f"{type(self).__name__} gives no probabilities of the classes, so it has no deviance "
            "to compare. Count its errors on held-out rows with predict(new, which='class')."
        )

    def _error_facts(self) -> list[tuple[str, str]]:
        if not self._counts.n_rows:
            return []
        return [*self._row_facts(), ("Training Errors", format_count(self.n_errors))]


@dataclass(frozen=True, eq=False, repr=False)
class ThresholdResults(ClassifierResults):
    """A unit that fires where a weighted sum of its inputs is above zero."""

    _weights: Floats

    @property
    def params(self) -> pd.Series:
        """The weights, with the bias as "Intercept"."""
        return pd.Series(self._weights, list(self._spec.column_names), copy=True)

    @property
    def boundary(self) -> pd.Series:
        """`params` scaled so that the weighted sum is a point's distance from the boundary."""
        return unit_normal(self.params, self._weights[input_columns(self._spec)])

    @property
    def graph(self) -> Graph:
        """The weighted sum as a network of one layer. The unit fires where it is above zero."""
        return Graph.chain(Input(len(input_columns(self._spec))), Dense(1))

    def truth_table(self) -> pd.DataFrame:
        """Return the output for every way of setting the inputs to 0 or 1.

        Examples
        --------
        >>> import glmnet_bridge as gb
        >>> gb.classic.McCullochPitts("both ~ a + b", threshold=2).fit().truth_table()
           a  b  both
        0  0  0     0
        1  0  1     0
        2  1  0     0
        3  1  1     1
        """
        table = every_pattern(self._wires())
        return table.assign(**{self._spec.response_name: self.predict(table)})

    def _wires(self) -> list[str]:
        variables = self._spec.variables
        usable = ("bool", "integer", "float")
        if others := [name for name, each in variables.items() if each.dtype not in usable]:
            raise DataError(f"The inputs must take 0 or 1, and {listed(others)} cannot.")
        return list(variables)

    def _linear(self, design: Design) -> Floats:
        return design.matvec(self._weights)


def unit_normal(params: pd.Series, slopes: Floats) -> pd.Series:
    if not slopes.any():
        raise ValueError("Every input has a weight of zero, so there is no boundary.")
    return params / np.linalg.norm(slopes)


def weight_table(weights: pd.DataFrame) -> Table:
    rows = [(name, *map(format_number, row)) for name, *row in weights.itertuples(name=None)]
    return Table(("", *map(str, weights.columns)), rows)


def truth_tables(unit: Any, n_inputs: int) -> list[Table]:
    """Return a unit's or circuit's truth table for its summary, if that is short enough."""
    if n_inputs > _MOST_PRINTED_INPUTS:
        return []
    table = unit.truth_table()
    rows = [("", *map(str, row)) for row in table.itertuples(index=False, name=None)]
    return [Table(("", *table.columns), rows, "Truth table")]
