"""How a factor's levels become columns."""

import math
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Indices, Label, Matrix, Operand
from glmnet_bridge.errors import DataError, FormulaError, listed, suggestion
from glmnet_bridge.formula import _patsy
from glmnet_bridge.formula.data.precision import plain_number
from glmnet_bridge.formula.data.times import TIMES, kinds_in, of_one_type

MOST_DENSE_ENTRIES = 25_000_000
_MOST_DENSE_LEVELS = 5_000
_MOST_POLY_LEVELS = 162  # beyond which the powers of their scores overflow


class Coding(NamedTuple):
    """A factor's columns: indicators of the levels at `cells`, or else those of `matrix`."""

    suffixes: tuple[str, ...]
    cells: Indices | None = None
    matrix: Matrix = None


class Contrast(NamedTuple):
    """ "treatment" or "sum" about the level at `reference`, or "matrix" with both codings given.

    The first two are kept implicit, since a dense matrix for thousands of levels is slow.
    With `reference_last`, a treatment coding in full ends with the reference's column.
    """

    kind: str = "treatment"
    reference: int = 0
    reduced: Coding | None = None
    full: Coding | None = None
    reference_last: bool = False

    def width(self, n_levels: int, full: bool) -> int:
        given = self.full if full else self.reduced
        return n_levels - (not full) if given is None else len(given.suffixes)

    def coding(self, labels: tuple[str, ...], full: bool) -> Coding:
        """Code the levels in full, or less the one dimension that earlier terms span."""
        if given := self.full if full else self.reduced:
            return given
        every = np.arange(len(labels))
        cells = every[every != self.reference]
        if self.kind == "treatment" and full:
            cells = np.append(cells, self.reference) if self.reference_last else every
            return Coding(tuple(f"[{labels[at]}]" for at in cells), cells)
        if self.kind == "treatment":
            return Coding(tuple(f"[T.{labels[at]}]" for at in cells), cells)
        from scipy import sparse

        last = indicators(np.full(len(cells), self.reference), len(labels))
        matrix = indicators(cells, len(labels)) - last
        suffixes = tuple(f"[S.{labels[at]}]" for at in cells)
        if full:
            suffixes = ("[mean]", *suffixes)
            matrix = sparse.hstack([np.ones((len(labels), 1)), matrix])
        return Coding(suffixes, matrix=sparse.csr_array(matrix))


TREATMENT = Contrast()


def indicators(cells: Indices, n_cells: int) -> Matrix:
    """Return the sparse matrix whose column j indicates ``cells[j]``."""
    from scipy import sparse

    entries = np.ones(len(cells)), (cells, np.arange(len(cells)))
    return sparse.csr_array(entries, shape=(n_cells, len(cells)))


def is_implicit(given: Operand) -> bool:
    """Whether a contrast given to C() can do with any number of levels."""
    kind = given if isinstance(given, type) else type(given)
    return given is None or kind in (_patsy.Treatment, _patsy.Sum)


def read_contrast(name: str, given: Operand, levels: tuple[Label, ...]) -> Contrast:
    """Turn whatever patsy accepts as a contrast into plain data."""
    if given is None:
        return TREATMENT
    if is_implicit(given):
        given = given() if isinstance(given, type) else given
        if isinstance(given, _patsy.Treatment):
            return Contrast("treatment", _position(name, given.reference, levels, default=0))
        return Contrast("sum", _position(name, given.omit, levels, default=len(levels) - 1))
    is_poly = given is _patsy.Poly or (isinstance(given, _patsy.Poly) and given.scores is None)
    if len(levels) > (most := _MOST_POLY_LEVELS if is_poly else _MOST_DENSE_LEVELS):
        raise DataError(
            f"{name} has too many levels ({len(levels):,}), over this contrast's limit of "
            f"{most:,}. Use Treatment or Sum."
        )
    reduced, full = (_dense(name, given, levels, is_full) for is_full in (False, True))
    return Contrast("matrix", 0, reduced, full)


def as_level(given: Operand, levels: tuple[Label, ...]) -> Label:
    """Return the level that is the same number or time as `given`, or else `given`.

    A number also names the one level that spells it, as 4 does "04".
    """
    if given is None or not (levels and pd.api.types.is_scalar(given)):
        return given
    if pd.api.types.is_number(given) and given not in levels:
        texts = (level for level in levels if isinstance(level, str | pd.Timedelta))
        spellings = [level for level in texts if _spelt_number(level) == given]
        if len(spellings) == 1:
            return spellings[0]
    if isinstance(given, np.floating | Decimal):
        return plain_number(given) if plain_number(given) in levels else given
    if isinstance(given, float) and not given.is_integer():  # as a float32 is, once widened
        with np.errstate(over="ignore"):
            narrow = np.float32(given)
        is_widened = float(narrow) == given and given not in levels
        return as_level(narrow, levels) if is_widened else given
    if kinds_in(levels[0]) & TIMES and kinds_in(given) & {"text", *TIMES}:
        with suppress(ValueError, TypeError):
            ours, theirs = of_one_type([pd.Series(levels), given], matching=True)
            return levels[list(ours).index(theirs)]
    return given


def _position(name: str, level: Operand, levels: tuple[Label, ...], default: int) -> int:
    if level is None:
        return default
    if (level := as_level(level, levels)) in levels:
        return levels.index(level)
    if type(level) is int and -len(levels) <= level < len(levels):
        _refuse_doubtful_position(name, level, levels)
        return level % len(levels)
    raise DataError(
        f"In {name}, the level {level!r} is not among those in the rows used: "
        f"{listed(levels)}.{suggestion(level, levels)}"
    )


def _refuse_doubtful_position(name: str, position: int, levels: tuple[Label, ...]) -> None:
    """Refuse a position that could have been meant as a level, which these rows happen to lack.

    Among numbers, that is any position but 0 or a negative one that lies below them all.
    """
    numbers = [number for number in map(_spelt_number, levels) if number is not None]
    if numbers and (position > 0 or position >= min(numbers)):
        raise DataError(
            f"In {name}, {position} is not one of the levels in the rows used, which are "
            f"{listed(levels)}. Among numbers it cannot be read as a position either. Write the "
            f"level that you mean, such as {levels[position]!r}."
        )


def _spelt_number(level: Operand) -> float | None:
    """Return the finite number that a level is or spells. A duration is its days."""
    if isinstance(level, pd.Timedelta):
        return level / pd.Timedelta(days=1)
    if isinstance(level, bool):
        return None
    try:
        number = float(level)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def _dense(name: str, given: Operand, levels: tuple[Label, ...], full: bool) -> Coding:
    try:
        coded = _patsy.code_contrast_matrix(full, list(levels), given)
        matrix = np.array(coded.matrix, dtype=np.float64)
    except (_patsy.PatsyError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise FormulaError(
            f"The contrast in {name} cannot be used: {error}. "
            "To choose the reference level, write C(x, Treatment('level'))."
        ) from error
    if len(matrix) != len(levels) or not np.isfinite(matrix).all():
        raise FormulaError(
            f"The contrast in {name} needs a row of finite numbers for each of the "
            f"{len(levels):,} levels in the rows used: {listed(levels)}."
        )
    return Coding(tuple(coded.column_suffixes), matrix=matrix)
