"""What the classic models' results share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NoReturn

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices, Label
from glmnet_bridge.classic.reading import every_pattern, input_columns
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import ModelFrame, NewRows
from glmnet_bridge.inference.summary import TextTable, format_number
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.nn import Dense, Graph, Input
from glmnet_bridge.results.base import FormulaResults, Statistics
from glmnet_bridge.results.prediction import Output, Which
from glmnet_bridge.results.refusing import RefusesTheRest
from glmnet_bridge.results.summary import ROWS, Facts
from glmnet_bridge.storage.schema import ARRAY, INTEGER, Schema

_MOST_PRINTED_INPUTS = 5
ERRORS = (*ROWS, "Training Errors")


class Threshold:
    """Fires where one linear predictor is above zero, or chooses the greatest of several."""

    def mean(self, eta: Floats) -> Array:
        return (eta > 0).astype(np.int64)

    def most_likely_class(self, eta: Floats) -> Indices:
        return (eta > 0).astype(np.int64) if eta.ndim == 1 else eta.argmax(axis=1)


@dataclass(frozen=True, eq=False, repr=False)
class ClassifierResults(FormulaResults, RefusesTheRest):
    """A rule that answers with the event where its linear predictor is above zero."""

    n_errors: int  # among the training rows

    _schema: ClassVar[Schema] = FormulaResults._schema | {"n_errors": INTEGER}

    @property
    def classes(self) -> list[Label]:
        """The values of the response. Of two, the event is the second."""
        return list(self._spec.classes or ())

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """The output for each row used."""
        return self.predict()

    @abstractmethod
    def _linear(self, design: Design) -> Floats: ...

    def _linear_predictor(self, rows: NewRows, which: Which) -> Floats:
        return self._linear(rows.design)

    @property
    def _output(self) -> Output:
        return Threshold()

    def _rows(self) -> Training:
        if not self._counts.n_rows:
            raise DataError("This unit was built without data, so it has no rows. Pass some.")
        return super()._rows()

    def _statistics(self) -> Statistics:
        return super()._statistics() if self._counts.n_rows else {}

    def _refit(self, frame: ModelFrame) -> FormulaResults:
        self._refuse_deviance()

    def _score(self, frame: ModelFrame) -> tuple[Array, Floats]:
        self._refuse_deviance()

    def _instead(self) -> str:
        return (
            "An early neuron or classifier has no likelihood, and so no standard errors. Use "
            "predict() and summary(), or fit the same formula with gb.fit."
        )

    def _refuse_deviance(self) -> NoReturn:
        raise ValueError(
            f"This {self._kind} fit gives no probabilities of the classes, so it has no deviance "
            "to compare. Count its errors on held-out rows with predict(new, which='class')."
        )

    def _facts(self) -> Facts:
        return {
            **super()._facts(),
            "Training Errors": self.n_errors if self._counts.n_rows else None,
        }


@dataclass(frozen=True, eq=False, repr=False)
class ThresholdResults(ClassifierResults):
    """A unit that fires where a weighted sum of its inputs is above zero."""

    _weights: Floats

    _schema: ClassVar[Schema] = ClassifierResults._schema | {"weights": ARRAY}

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
        others = [name for name, variable in variables.items() if variable.dtype not in usable]
        if others:
            raise DataError(f"The inputs must take 0 or 1, and {listed(others)} cannot.")
        return list(variables)

    def _linear(self, design: Design) -> Floats:
        return design.matvec(self._weights)


def unit_normal(params: pd.Series, slopes: Floats) -> pd.Series:
    """Return `params` divided by the length of the slopes."""
    if not slopes.any():
        raise ValueError("Every input has a weight of zero, so there is no boundary.")
    return params / np.linalg.norm(slopes)


def weight_table(weights: pd.DataFrame) -> TextTable:
    rows = [(name, *map(format_number, row)) for name, *row in weights.itertuples(name=None)]
    return TextTable(("", *map(str, weights.columns)), rows)


def truth_tables(truth_table: Callable[[], pd.DataFrame], n_inputs: int) -> list[TextTable]:
    """Return a unit's or circuit's truth table for its summary, if that is short enough."""
    if n_inputs > _MOST_PRINTED_INPUTS:
        return []
    table = truth_table()
    rows = [("", *map(str, row)) for row in table.itertuples(index=False, name=None)]
    return [TextTable(("", *table.columns), rows, "Truth table")]
