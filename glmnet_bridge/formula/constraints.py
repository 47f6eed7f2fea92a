"""Linear constraints on coefficients, written as patsy reads them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, groupby
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import FormulaError, listed
from glmnet_bridge.formula import _patsy

#: Text, a matrix R, or R with the values that R times the coefficients should have.
Hypothesis: TypeAlias = str | Sequence[str] | ArrayLike | pd.DataFrame | tuple[ArrayLike, ArrayLike]
_NUMBER = r"[0-9]*\.?[0-9]+(?:[eE][-+]?[0-9]+)?"  # as patsy reads one


def read_constraints(given: Hypothesis, names: Sequence[str]) -> tuple[Floats, Floats]:
    """Return R and q, of R times the coefficients = q.

    Examples
    --------
    >>> read_constraints("a = 2 * b + 1, b", ["a", "b"])
    (array([[ 1., -2.], [ 0.,  1.]]), array([1., 0.]))
    """
    if isinstance(given, tuple) and all(isinstance(each, str) for each in given):
        given = list(given)
    try:
        if isinstance(given, tuple) and len(given) == 2:
            given = _by_name(given[0], names), given[1]
        parsed = _patsy.linear_constraint(*_numbers_apart(_by_name(given, names), names))
    except FormulaError:
        raise
    except (_patsy.PatsyError, ValueError, TypeError, IndexError, ZeroDivisionError) as error:
        raise FormulaError(
            f"Cannot read the hypothesis: {error}\nWrite it as in 'a = 0, b = 2 * c', or give a "
            f"matrix with a column for each coefficient. They are {listed(names, 20)}."
        ) from None
    rows = parsed.coefs
    values = parsed.constants[:, 0] + 0.0  # without negative zeros
    if not (np.isfinite(rows).all() and np.isfinite(values).all()):
        raise FormulaError("The numbers in a hypothesis must be finite.")
    if not rows.any(axis=1).all():
        raise FormulaError("Each constraint of a hypothesis must involve a coefficient.")
    return rows, values


def _numbers_apart(given: Hypothesis, names: Sequence[str]) -> tuple[Hypothesis, list[str]]:
    """Put names that are numbers in backticks, lest patsy take those numbers for them."""
    numeric = {name for name in names if re.fullmatch(f"[-+]?{_NUMBER}", name)}
    texts = [given] if isinstance(given, str) else given
    if numeric and isinstance(given, Mapping):
        for key in given:
            if not isinstance(key, str) and str(key) in numeric and names.index(str(key)) != key:
                raise FormulaError(
                    f"In the hypothesis, {key} is ambiguous: it is both a coefficient's name and "
                    f"another's position. Give names as text, as in {str(key)!r}."
                )
    if not (numeric and isinstance(texts, list) and all(isinstance(t, str) for t in texts)):
        return given, list(names)
    spelt = [f"`{name}`" if name in numeric else name for name in names]
    longest_first = "|".join(map(re.escape, sorted(spelt, key=len, reverse=True)))
    piece = re.compile(f"{longest_first}|{_NUMBER}|\\S")
    constraints = (
        list(pieces)
        for text in texts
        for is_comma, pieces in groupby(piece.findall(text), ",".__eq__)
        if not is_comma
    )
    return [_with_backticks(each, numeric, set(spelt)) for each in constraints], spelt


def _with_backticks(pieces: list[str], numeric: set[str], spelt: set[str]) -> str:
    """A number is a name only on the left of a constraint that has no other."""
    n_left = pieces.index("=") if "=" in pieces else len(pieces)
    for at, piece in enumerate(pieces):
        if piece in numeric and (at > n_left or not spelt.isdisjoint(pieces)):
            number = next(each for each in _spellings(piece) if each not in numeric)
            raise FormulaError(
                f"In the hypothesis, {piece} is ambiguous: it is both a number and a coefficient's "
                f"name. Write {number} for the number, or `{piece}` for the coefficient."
            )
    return " ".join(f"`{piece}`" if piece in numeric else piece for piece in pieces)


def _spellings(number: str) -> Iterator[str]:
    return (np.format_float_positional(float(number), min_digits=n) for n in count(1))


def _by_name(given: Hypothesis, names: Sequence[str]) -> Hypothesis:
    """Line labelled multipliers up with the coefficients, which patsy would take by position."""
    table = given.to_frame().T if isinstance(given, pd.Series) else given
    if not isinstance(table, pd.DataFrame) or isinstance(table.columns, pd.RangeIndex):
        return given
    if unknown := [label for label in table.columns if label not in names]:
        raise ValueError(f"there is no coefficient {listed(unknown)}")
    return table.reindex(columns=list(names), fill_value=0).to_numpy()
