"""Variables and factors as learnt from the training rows, and their values on any rows."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Label
from glmnet_bridge.errors import DataError, listed, suggestion
from glmnet_bridge.formula.data.columns import CODED, DECLARED, Column, read_column, recode
from glmnet_bridge.formula.data.precision import NARROW, is_long
from glmnet_bridge.formula.data.rows import Rows, check_numbers
from glmnet_bridge.formula.data.zones import in_zone
from glmnet_bridge.formula.evaluate.evaluation import Evaluator
from glmnet_bridge.formula.evaluate.transforms import State
from glmnet_bridge.formula.syntax.expressions import Expression
from glmnet_bridge.formula.terms.contrasts import TREATMENT, Contrast


class Variable(NamedTuple):
    """A raw column that the formula reads.

    Its `kind` is "numeric", "date" (durations too) or "categorical", which has `levels` with the
    reference first. `stepwise` marks a number that also feeds a factor, as in ``I(x > 0)``.
    """

    name: str
    kind: str
    dtype: str  # as in Column
    levels: tuple[Label, ...] = ()
    categories: tuple[Label, ...] = ()  # all that a Categorical declared, in its order
    stepwise: bool = False
    stored: str = ""  # as in Column
    zone: str | None = None  # of dates in training: "" if they had none, None if a file omits it
    withheld: bool = False  # whether a file left out some of its levels

    def conform(self, column: Column) -> Column:
        """Give a column of new data the type that it had in training, or refuse it."""
        if self.stored in NARROW and not column.narrow:
            column = column._replace(narrow=self.stored)
        column = self._of_dtype(column)
        if not self.dtype == column.dtype == "date":
            return column
        if column.stored != self.stored:
            column = self._of_time_type(column)
        if self.zone is None or not self.stored.startswith("M8") or column.dates.isna().all():
            return column
        return column._replace(dates=in_zone(self.name, column.dates, self.zone))

    def _no_longer(self, held: str) -> DataError:
        return DataError(f"{self.name!r} held {held} when the model was fitted, but now does not.")

    def _of_time_type(self, column: Column) -> Column:
        dates = column.dates
        if self.stored and self.stored.startswith("m8") != (dates.dtype.kind == "m"):
            raise self._no_longer("durations" if self.stored.startswith("m8") else "dates")
        if self.stored.startswith("period"):
            local = dates.tz_localize(None)
            return column._replace(exact=local.to_period(pd.PeriodDtype(self.stored).freq))
        with suppress(ValueError):  # a finer resolution is kept if it is used
            dates = dates.as_unit(self.stored[3:-1] or dates.unit, round_ok=False)
        return column._replace(dates=dates, exact=None)

    def _of_dtype(self, column: Column) -> Column:
        if column.dtype == self.dtype and (not self.categories or column.levels == self.categories):
            return column
        gaps = column.missing()
        if len(column.values) == 0 or (gaps is not None and gaps.all()):
            return column
        if self.dtype in CODED:
            return self._as_labels(column.coded())
        if column.dtype in CODED:
            column = self._from_labels(column)
        if (column.dtype == "date") != (self.dtype == "date"):
            raise self._no_longer("dates" if self.dtype == "date" else "numbers")
        if column.dtype == self.dtype or column.values.ndim > 1:
            return column
        if "bool" not in (self.dtype, column.dtype) and is_long(np.nan_to_num(column.values)):
            return column  # a conversion would merge identifiers
        values = column.floats() if gaps is None else np.where(gaps, 0, column.floats())
        if self.dtype == "bool":
            if (odd := (values != 0) & (values != 1)).any():
                raise unseen_levels(self.name, np.unique(values[odd]).tolist(), (False, True))
            return Column("bool", values == 1, (False, True), gaps)
        if self.dtype == "integer" and ((values == np.rint(values)) & (abs(values) < 2**63)).all():
            return Column("integer", values.astype(np.int64), gaps=gaps)
        values = values if gaps is None else np.where(gaps, np.nan, values)
        return Column("float", values, narrow=column.narrow)

    def _as_labels(self, column: Column) -> Column:
        if not self.categories:
            # A file may have left a Categorical's list out. The column's own order then stands.
            return column._replace(dtype=self.dtype if column.dtype in DECLARED else "text")
        codes, unseen = recode(column, self.categories)
        if not unseen:
            return Column(self.dtype, codes, self.categories)
        if self.dtype == "ordered":  # they would have no place in a comparison
            raise unseen_levels(self.name, unseen, self.categories)
        levels = (*self.categories, *unseen)  # refused later, if a factor needs them
        return Column(self.dtype, recode(column, levels)[0], levels)

    def _from_labels(self, column: Column) -> Column:
        values = np.fromiter((*column.levels, None), object)[column.values]
        if self.dtype == "date":
            with suppress(TypeError, ValueError):
                return read_column(self.name, pd.to_datetime(values, format="ISO8601"))
            if self.stored.startswith("period"):
                with suppress(TypeError, ValueError):
                    return read_column(self.name, pd.array(values, pd.PeriodDtype(self.stored)))
            way_out = "Convert it with pd.to_datetime."
        elif (read := read_column(self.name, values)).dtype not in CODED:
            return read._replace(narrow=column.narrow)
        else:
            way_out = "Convert it to the type that it had."
        raise DataError(
            f"{self.name!r} was not text when the model was fitted, but now holds "
            f"{listed(column.levels, most=3)}. {way_out}"
        )


class UnseenLevelError(DataError):
    """New rows have a level that the training rows lacked."""


def unseen_levels(name: str, unseen: list[Label], levels: tuple[Label, ...]) -> DataError:
    return UnseenLevelError(
        f"{name!r} has {listed(unseen)}, which the model has not seen. Its levels are "
        f"{listed(levels)}.{suggestion(unseen[0], levels)}"
    )


class Factor(NamedTuple):
    """An expression with all that it learnt. It is categorical if it has `levels`."""

    expression: Expression
    levels: tuple[Label, ...] | None = None
    contrast: Contrast = TREATMENT
    width: int = 1
    states: tuple[State, ...] = ()
    native: tuple[str, ...] = ()  # see Evaluator
    row_wise: bool = True

    def column(self, rows: Rows, constants: Mapping[str, object]) -> Column:
        """Compute the expression on the used rows."""
        if self.expression.bare or rows.n == 0:
            return rows.column(self.expression.columns[0])
        return Evaluator(self.expression, constants, self.native).evaluate(self.states, rows)

    def values(self, rows: Rows, constants: Mapping[str, object], any_size: bool = False) -> Array:
        """Return codes or numbers. A bare numeric column keeps its unused rows, to save a copy."""
        name = self.expression.name
        first = self.expression.columns[0]
        if rows.n == 0:
            shape = (0,) if self.width == 1 else (0, self.width)
            return np.empty(shape, np.float64 if self.levels is None else np.int8)
        if self.levels is not None:
            bare = self.expression.bare
            coded = rows.coded(first) if bare else self.column(rows, constants).coded()
            codes, unseen = recode(coded, self.levels)
            if not unseen:
                return codes
            if rows.unseen is None:
                raise unseen_levels(name, unseen, self.levels)
            rows.unseen[name] = codes == -2
            base = self.contrast.reference if self.contrast.kind == "treatment" else 0
            return np.where(codes == -2, base, codes)
        if self.expression.bare and self.width == 1:
            whole = rows.source.columns[first]
            if first in rows.ordinary or whole.dtype == "integer":
                return whole.values
        column = self.column(rows, constants)
        if column.dtype in CODED or column.values.size != rows.n * self.width:
            raise DataError(f"{name!r} must give {self.width} number(s) for each row.")
        check_numbers(name, column.values, rows, any_size)
        return column.values
