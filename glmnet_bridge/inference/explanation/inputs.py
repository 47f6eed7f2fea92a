"""Rows as arrays that each belong to one raw variable, so that two rows are mixed by indexing.

An *input* is what a linear predictor reads of one variable: a factor's numbers (floats) or codes
(integers), a grouping's codes, or an offset. A factor of several variables, such as ``I(a / b)``,
is *shared*. It is computed again for each mixture, from its variables' raw values.
"""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Indices
from glmnet_bridge.errors import DataError, FormulaError, listed
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.data.columns import CODED, Column, read_column
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.tables import Source
from glmnet_bridge.formula.evaluate.evaluation import probing
from glmnet_bridge.formula.terms.factors import Factor, Variable

Inputs: TypeAlias = dict[str, Array]


def raw_key(column: str) -> str:
    """Name a column's raw values among the inputs."""
    return f"$ {column}"


def offset_key(name: str) -> str:
    """Name an offset() term, or the argument "offset=" or "exposure=", among the inputs."""
    return f"+ {name}"


def variable_of(spec: DesignSpec, column: str) -> str:
    """Name the variable behind a column: the indicator x_missing is part of x."""
    owners = (name for name, fill in spec.fills.items() if fill.indicator == column)
    return next(owners, column)


def variables_of(spec: DesignSpec, factor: Factor) -> tuple[str, ...]:
    return tuple(dict.fromkeys(variable_of(spec, name) for name in factor.expression.columns))


def read_inputs(spec: DesignSpec, source: Source, kept: Indices | None) -> Inputs:
    """Return every input of the rows at `kept`, with the shared factors and the raw numbers."""
    rows = Rows(source if kept is None else source.take(kept))
    with probing():  # the rows have given their warnings already
        values = spec.factor_values(rows, any_size=True)
        offsets = spec.offset_parts(rows)
        for factor in spec.offsets[len(spec.mean_offsets) :]:
            offsets[factor.expression.name] = factor.values(rows, spec.constants, any_size=True)
    inputs = {offset_key(name): np.asarray(each, np.float64) for name, each in offsets.items()}
    for key, array in values.items():
        is_number = key in spec.factors and spec.factors[key].levels is None
        inputs[key] = np.asarray(array, np.float64 if is_number else np.int64)
    for factor in (*spec.factors.values(), *spec.offsets):
        for name in factor.expression.columns:
            column = rows.column(name)
            if column.dtype not in CODED:
                inputs[raw_key(name)] = column.floats()
            elif len(factor.expression.columns) > 1:
                inputs[raw_key(name)] = np.asarray(column.to_pandas(), object)
    return inputs


def taken(inputs: Inputs, keys: Iterable[str], at: Indices | slice) -> Inputs:
    return {key: inputs[key][at] for key in keys}


def rows_of(columns: Mapping[str, Column], n_rows: int) -> Rows:
    return Rows(Source(dict(columns), {}, pd.RangeIndex(n_rows)))


def shared_values(spec: DesignSpec, factor: Factor, inputs: Inputs, n_rows: int) -> Array:
    """Compute a factor of several variables from their raw values."""
    spec.require_row_wise([factor])
    names = factor.expression.columns
    try:
        columns = {name: _column(spec.inputs[name], inputs[raw_key(name)]) for name in names}
        with probing():  # a mixture may lie beyond a spline's knots
            return factor.values(rows_of(columns, n_rows), spec.constants, any_size=True)
    except (DataError, FormulaError) as error:
        raise DataError(
            f"An explanation mixes the {listed(names)} of different rows, and "
            f"{factor.expression.name} has no value for some of those mixtures. Compute it as a "
            "column of the data, and fit again."
        ) from error


def _column(variable: Variable, values: Array) -> Column:
    if variable.dtype != "date":
        return variable.conform(read_column(variable.name, values))
    # Days in floating point are a little off the times that they stand for.
    elapsed = pd.to_timedelta(np.rint(values * 86_400_000), "ms")
    if variable.stored.startswith("m8"):
        return variable.conform(read_column(variable.name, elapsed))
    epoch = pd.Timestamp(0, tz="UTC" if variable.zone else None)
    return variable.conform(read_column(variable.name, epoch + elapsed))
