"""Running a term's code on rows of data."""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Label, Operand
from glmnet_bridge.errors import DataError, FormulaError
from glmnet_bridge.formula import _patsy
from glmnet_bridge.formula.data.columns import CATEGORICAL, CODED, Column, levels_of, read_column
from glmnet_bridge.formula.data.foreign import as_array
from glmnet_bridge.formula.data.precision import is_long
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.evaluate import gate
from glmnet_bridge.formula.evaluate.coarsening import Band, Lump
from glmnet_bridge.formula.evaluate.operations import Operations
from glmnet_bridge.formula.evaluate.program import Code, compile_options, compile_term, spelling
from glmnet_bridge.formula.evaluate.transforms import (
    TRANSFORMS,
    CustomTransform,
    Finding,
    State,
    Statistic,
    Transform,
)
from glmnet_bridge.formula.syntax.expressions import Expression

#: Among a factor's `native` types, this keeps the arithmetic of a spec saved in version 1:
#: float64 throughout, and NumPy's own for durations. Its coefficients hold for no other.
VERSION_1 = "version 1"
_PROBED_ROWS = 50
# The filters are the whole process's: two threads that swap them at once can leave them swapped.
_ONE_AT_A_TIME = threading.RLock()

T = TypeVar("T")
_Options = tuple[Operand, tuple[Label, ...] | None]


@contextmanager
def probing() -> Iterator[None]:
    """Silence the warnings of code that is run only to see how it behaves."""
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
        yield


class Evaluator:
    """Runs one expression.

    Integers reach the code as floats, which cannot overflow, periods as the dates on which they
    start, and dates as days, unless `native` names "integer", "period" or "date". Integers also
    stay as they are if floats would merge some.
    """

    def __init__(
        self,
        expression: Expression,
        constants: Mapping[str, object],
        native: tuple[str, ...],
        max_columns: int | None = None,
    ) -> None:
        self._max_columns = max_columns
        self.expression = expression
        self._constants = constants
        self._native = native
        stateful = frozenset(key for key in constants if _patsy.transform_class(constants[key]))
        is_factor = expression.wrapper == "C"
        self.program = compile_term(expression.code, is_factor, frozenset(constants), stateful)

    def transform(self, step: int) -> Transform:
        name = self.program.steps[step][0]
        if name is None:
            return Statistic()
        return (
            CustomTransform(self._constants[name]) if name in self._constants else TRANSFORMS[name]
        )

    def guarded(self, work: Callable[..., T], *arguments: object) -> T:
        """Do some of the expression's work, naming it in any error."""
        try:
            with np.errstate(all="ignore"):  # what is not finite is reported later, with its rows
                return work(*arguments)
        except (MemoryError, Warning):
            raise
        except Exception as error:
            is_formula_error = isinstance(error, FormulaError)
            reason = str(error) if is_formula_error else f"{error} ({type(error).__name__})"
            if "truth value" in reason:
                reason = "on columns, use (a) & (b), (a) | (b), np.where, np.maximum or np.minimum"
            raise FormulaError(f"{self.expression.name} cannot be computed: {reason}.") from error

    def observe(
        self, states: tuple[State, ...], rows: Rows, frequencies: Floats | None = None
    ) -> Finding:
        """Return what the first step without a state finds in these rows, if its basis fits.

        `frequencies` are of rows that were too many to repeat, for the steps that count rows.
        """
        transform = self.transform(len(states))

        def see(*arguments: Operand, **options: Operand) -> Operand:
            if self._max_columns is not None and hasattr(transform, "extent"):
                transform.extent(*arguments, **options).check(self._max_columns)
            if isinstance(transform, Band | Lump):
                return transform.observe(frequencies, *arguments, **options)
            return transform.observe(*arguments, **options)

        return self._run(self.program.steps[len(states)][1], states, rows, _see=see)

    def options(self, rows: Rows) -> _Options:
        """Return the contrast and levels given to C()."""

        def arguments(data: None, contrast: Operand = None, levels: Operand = None) -> _Options:
            return contrast, None if levels is None else levels_of(pd.Index(as_array(levels)))

        code = compile_options(self.expression.options or "C(None)")
        return self._run(code, (), rows, C=arguments)

    def compute(self, states: tuple[State, ...], rows: Rows) -> Column:
        """Return the column that the code gives, with any missing values."""
        name = self.expression.name
        result = self._run(self.program.code, states, rows)
        if not pd.api.types.is_list_like(result) or len(result) != rows.n:
            raise FormulaError(f"{name} does not give one value for each row.")
        if isinstance(result, pd.Series) and not result.index.equals(pd.RangeIndex(rows.n)):
            _refuse_reordering(name, result)
        return read_column(name, result)

    def evaluate(self, states: tuple[State, ...], rows: Rows) -> Column:
        """Return the column, cached on the rows. Labels and integers may not be missing."""
        key = (self.expression.code, self.expression.wrapper == "C", self._native)
        if key not in rows.computed or rows.computed[key][0] is not states:
            name = self.expression.name
            column = self.compute(states, rows)
            is_missing = None if column.dtype in ("float", "date") else column.missing()
            if is_missing is not None:
                raise DataError(
                    f"{name!r} has no value in {rows.where(is_missing)}, where no input is "
                    "missing. Make it cover them, or remove those rows."
                )
            rows.computed[key] = states, column
        return rows.computed[key][1]

    def is_row_wise(self, states: tuple[State, ...], rows: Rows) -> bool:
        """Test whether a row's value is the same whichever other rows come with it."""
        if self.program.elementwise:
            return True
        on_all_rows = self.evaluate(states, rows)
        first = on_all_rows.values.reshape(rows.n, -1)[:, 0]
        scattered = np.arange(rows.n - 1, -1, -max(rows.n // _PROBED_ROWS, 2))
        extremes = np.array([first.argmin(), first.argmax()])
        for sample in (scattered, extremes[:1], extremes[1:], extremes[[0, 0, 1]]):
            try:
                with probing():
                    on_sample = self.evaluate(states, Rows(rows.source, rows.positions(sample)))
            except (FormulaError, DataError):
                return False
            if not _agree(on_all_rows.take(sample), on_sample):
                return False
        return True

    def _run(self, code: Code, states: tuple[State, ...], rows: Rows, **extra: object) -> Operand:
        """Return the value of compiled code, with its columns, steps and guards in scope."""

        def step(number: int, /, *arguments: Operand, **options: Operand) -> Operand:
            return self.transform(number).apply(states[number], *arguments, **options)

        columns = {name: rows.column(name) for name in self.expression.columns}
        as_arrays = code is self.program.code and self.program.elementwise
        as_arrays = as_arrays and not any(
            c.dtype in CODED or c.dtype == "date" for c in columns.values()
        )
        is_exact = VERSION_1 not in self._native
        keeps_integers = "integer" in self._native or (
            is_exact and any(map(_has_long, columns.values()))
        )
        shown: dict[tuple[str, bool], Operand] = {}

        def show(name: str, smooth: bool = False) -> Operand:
            if (key := (str(name), smooth)) not in shown:
                shown[key] = _protected(
                    key[0], self._shown(columns[key[0]], smooth, keeps_integers), as_arrays
                )
            return shown[key]

        dates = [column.dates for column in columns.values() if column.dates is not None]
        helpers = Operations(dates, comparisons_only=not is_exact).helpers()
        helpers |= {"Q": show, "_smooth": partial(show, smooth=True), "_step": step}
        spelt = {spelling(name): helper for name, helper in (helpers | extra).items()}
        return self.guarded(gate.run, code, self._constants, spelt)

    def _shown(self, column: Column, smooth: bool, keeps_integers: bool) -> Operand:
        """Return a column in the type in which a part of the code is to see it."""
        if column.dtype in CATEGORICAL:
            return column.to_pandas()
        if column.dtype == "date":
            return self._shown_times(column, smooth)
        if column.dtype == "integer" and keeps_integers:
            fits = column.values.dtype != np.uint64 or column.values.max(initial=0) < 2**63
            return column.values.astype(np.int64 if fits else np.uint64)
        if column.dtype == "float" and VERSION_1 not in self._native:
            if column.narrow and not smooth:
                return column.original()
            if _has_long(column):
                return _long_numbers(column)
        return column.floats()

    def _shown_times(self, column: Column, smooth: bool) -> Operand:
        if "period" in self._native and column.exact is not None:
            # A slope is taken between dates inside a period.
            is_inside = smooth and (column.exact.to_timestamp() != column.dates).any()
            return column.dates if is_inside else column.exact
        return column.dates if "date" in self._native else column.floats()


def _has_long(column: Column) -> bool:
    """Whether a column holds numbers that float64 would merge."""
    is_exact = column.dtype == "integer" or (column.dtype == "float" and column.exact is not None)
    return is_exact and is_long(column.values)


def _long_numbers(column: Column) -> Array:
    """Return Decimals or Python's integers as integers if they are whole, else as floats."""
    if not (
        np.isfinite(column.values).all() and all(number == int(number) for number in column.exact)
    ):
        return column.values
    integers = np.array([int(number) for number in column.exact], object)
    return integers.astype(np.int64) if np.abs(column.values).max() < 2**62 else integers


def _protected(name: str, values: Operand, as_array_view: bool) -> Operand:
    """Keep the code from writing to the caller's data."""
    if as_array_view or values.ndim > 1:
        values = values.view()
        values.flags.writeable = False
        return values
    return pd.Series(values, name=name, copy=True)


def _refuse_reordering(name: str, result: pd.Series) -> None:
    """Refuse a shuffle of the rows. Any other index comes from a look-up, and is ignored."""
    is_shuffle = result.index.dtype.kind == "i" and result.index.sort_values().equals(
        pd.RangeIndex(len(result))
    )
    if is_shuffle:
        raise FormulaError(f"{name} reorders the rows. Compute it as a column of the data.")


def _agree(left: Column, right: Column) -> bool:
    if left.dtype in CODED or right.dtype in CODED:
        return list(left.to_pandas()) == list(right.to_pandas())
    return left.values.shape == right.values.shape and np.allclose(
        left.floats(), right.floats(), rtol=1e-9, atol=1e-12 * np.abs(left.floats()).max()
    )
