"""The package's errors and warnings."""

import difflib
import math
import sys
import warnings
from collections.abc import Callable, Collection, Iterable
from numbers import Integral, Real
from types import FrameType
from typing import Any, cast


class DataError(ValueError):
    """The data cannot be modelled as asked. The message names the column and the way out."""


class FormulaError(ValueError):
    """The formula is malformed, or would not mean what it appears to."""


class Unavailable(AttributeError, ValueError):
    """An attribute that has no meaning for this fit. The message says what to use instead."""


class DataWarning(UserWarning):
    """The data can be modelled, but look as if they hold a mistake."""


class SeparationWarning(UserWarning):
    """Some rows are predicted perfectly, so some estimates are infinite."""


class AliasingWarning(UserWarning):
    """Some columns are combinations of earlier ones, so their coefficients are left NaN."""


class ConvergenceWarning(UserWarning):
    """The solver stopped short of the optimum, or the optimum lies on a boundary."""


def _own_calls() -> list[str]:
    """Name the functions that lie between the caller and the user's code, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    names = []
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in (__package__, "functools"):
        names.append(frame.f_code.co_name)
        frame = frame.f_back
    return names


def warn(message: str, category: type[Warning]) -> None:
    """Warn from the user's own line, however deep in the package the cause was found."""
    warnings.warn(message, category, stacklevel=len(_own_calls()) + 1)


def public_call() -> str:
    """Name the function or attribute that the user asked for."""
    return [name for name in _own_calls() if name[0] not in "_<"][-1]


def listed(items: Iterable[object], most: int = 8, quote: Callable[[object], str] = repr) -> str:
    """Quote the first few items for a message, and count the rest."""
    texts = [quote(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def quoted(name: object) -> str:
    """Quote a name for a summary. An error uses `repr`, whose escapes can reveal a stray space."""
    return f"'{name}'" if isinstance(name, str) and not name.isascii() else repr(name)


def described(value: object) -> str:
    """Name a kind of fit as a user knows it, or else give a value's type, with an article."""
    if hasattr(type(value), "_description"):
        return cast(Any, value)._description
    name = type(value).__name__
    return f"{'an' if name[0].lower() in 'aeiou' else 'a'} {name}"


def suggestion(name: object, known: Iterable[object]) -> str:
    """Return " Did you mean ...?" if a known name is close to `name`, else nothing."""
    by_lower_case = {str(option).lower(): option for option in known}
    close = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""


def check_choice(argument: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not one of an argument's choices."""
    if not (isinstance(value, str) and value in choices):
        raise ValueError(
            f"Unknown {argument} {value!r}.{suggestion(value, choices)} "
            f"Choose from {listed(choices, most=20)}."
        )


def check_count(argument: str, value: object, least: int = 1, most: float = math.inf) -> int:
    """Return a whole number from `least` to `most` as an int, and refuse anything else."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{argument} must be a whole number of at least {least}; got {value!r}.")
    if int(value) > most:
        raise ValueError(f"{argument} is {int(value):,}, over the limit of {most:,}. Lower it.")
    return int(value)


def check_positive(argument: str, value: object) -> None:
    """Refuse anything but a finite number above zero."""
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{argument} must be a positive number; got {value!r}.")


def check_flag(argument: str, value: object) -> bool:
    """Refuse anything but True or False: "no" would otherwise count as true."""
    if isinstance(value, str) or value not in (True, False):
        raise ValueError(f"{argument} must be True or False; got {value!r}.")
    return bool(value)
