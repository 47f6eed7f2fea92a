"""What a term's operands pass through, where NumPy or pandas would silently mean something else.

`program` rewrites ``a + b`` as a call of `Operations._operator`, and likewise for functions and
methods. Plain floats go straight through. Other operands are first made to agree, so that flags add
as counts, integers neither overflow nor lose digits, and times share one type or become days.

The rewritten code calls the helpers by their names, and `smooth` is as in `program._Rewriter`.
"""

import operator
from collections.abc import Callable, Iterator, Mapping, Set, ValuesView
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype

from glmnet_bridge._typing import Operand
from glmnet_bridge.errors import FormulaError
from glmnet_bridge.formula.data import times
from glmnet_bridge.formula.data.columns import Times
from glmnet_bridge.formula.data.foreign import as_array
from glmnet_bridge.formula.data.precision import LONG, plain_number
from glmnet_bridge.formula.data.times import TIMES, UnknownMeaningError, kinds_in

_EQUALITIES = frozenset(["eq", "ne", "equal", "not_equal"])
_MEMBERSHIPS = frozenset(["isin", "in1d"])
_MATCHING = _EQUALITIES | _MEMBERSHIPS | {"map"}
COMPARISONS = _EQUALITIES | {"lt", "le", "gt", "ge", "isin", "between"}
_SCALINGS = frozenset(["mul", "multiply", "truediv", "div", "divide"])
_SUMS = frozenset(["add", "sub", "subtract"])
_EXACT = _SUMS | {"mul", "multiply"}
_GROWING = _EXACT | {"pow", "power", "square", "reciprocal"}
_ONLY_FOR_NUMBERS = frozenset(["sign", "round", "around", "interp", "isclose"])
#: The methods of a column whose arguments are values like its own.
METHODS = (
    COMPARISONS
    | _SCALINGS
    | _SUMS
    | {"mod", "floordiv", "pow", "radd", "rsub", "rmul", "rdiv", "rtruediv", "rmod", "rfloordiv"}
    | {"clip", "where", "mask", "fillna", "replace", "map", "round", "searchsorted"}
)
# The positions of the operands, counting a method's owner, where not every argument is one.
_POSITIONS = {"select": (1, 2), "between": (0, 1, 2), "where": (1, 2)} | dict.fromkeys(
    [*_MEMBERSHIPS, "cut", "digitize", "searchsorted", "interp"], (0, 1)
)
_KEYWORDS = frozenset(
    ["lower", "upper", "a_min", "a_max", "min", "max", "left", "right", "other", "default"]
) | {"values", "test_elements", "bins", "xp", "v", "value", "to_replace", "choicelist"}
_MOST_BITS = 512
_LONGEST_DAYS = 100_000  # that nanoseconds can count


def _counted(value: Operand) -> Operand:
    """Make True + True equal 2, where NumPy would give True."""
    return value.astype(np.int64) if getattr(value, "dtype", None) == np.bool_ else value


def _negated(value: Operand) -> Operand:
    """Make ~ mean 'not' on a flag of 0s and 1s too, which NumPy would turn into -1s and -2s."""
    if np.asarray(value).dtype.kind == "b":
        return np.logical_not(value)
    if not np.isin(value, (0, 1)).all():
        raise FormulaError("'~' means 'not', so it needs a condition, such as ~(x > 0)")
    return 1 - value


def _signed(value: Operand) -> Operand:
    """Prepare for a minus sign, under which unsigned integers would wrap round."""
    return value.astype(object) if _dtype_kind(value) == "u" else _counted(value)


def _exact(value: Operand) -> Operand:
    """Refuse the remainder of rounded numbers. A column of integers is then tried as it is."""
    if _dtype_kind(value) == "f" and (np.abs(value) >= LONG).any():
        raise FormulaError("numbers beyond 2**53 have no remainder unless they are integers")
    return value


def _widened(value: Operand) -> Operand:
    is_narrow = _dtype_kind(value) == "f" and value.dtype.itemsize < 8
    return value.astype(np.float64) if is_narrow else value


def _clip(clip: Callable[..., Operand], x: Operand, *bounds: Operand, **named: Operand) -> Operand:
    """Keep float32 between constants as it is. pandas 2 widens it if any row is clipped."""
    clipped = clip(x, *bounds, **named)
    are_constants = all(isinstance(each, int | float | None) for each in (*bounds, *named.values()))
    return clipped.astype(x.dtype) if _dtype_kind(x) == "f" and are_constants else clipped


def _dtype_kind(value: object) -> str | None:
    return getattr(getattr(value, "dtype", None), "kind", None)


class Operations:
    """The helpers that a term's code calls.

    `dates` are the term's columns of dates, periods and durations. If `comparisons_only`, other
    operations are left to NumPy and pandas.
    """

    def __init__(self, dates: list[Times], comparisons_only: bool = False) -> None:
        self._is_timed = bool(dates) and not comparisons_only
        self._zone = next(filter(None, (getattr(column, "tz", None) for column in dates)), None)
        self._comparisons_only = comparisons_only

    def helpers(self) -> dict[str, Callable[..., Operand]]:
        methods = self._operator, self._function, self._method, self._stacked, self._elapsed
        functions = _counted, _exact, _negated, _signed, _widened
        return {helper.__name__: helper for helper in (*functions, *methods)}

    def _operator(self, name: str, smooth: bool, left: Operand, right: Operand) -> Operand:
        if name == "pow" and type(left) is int:
            # Python's integers would grow without bound, but 10**18 + 1 needs every digit.
            is_short = type(right) is int and right * left.bit_length() <= _MOST_BITS
            left = left if is_short and not self._comparisons_only else float(left)
        return self._apply(getattr(operator, name), name, smooth, [left, right], {})

    def _function(
        self, function: Operand, smooth: bool, /, *arguments: Operand, **options: Operand
    ) -> Operand:
        if not is_library_function(function):  # the user's own sees the columns as they are
            return function(*arguments, **options)
        name = function.__name__.lstrip("_")
        return self._apply(function, name, smooth, [*arguments], options, _POSITIONS.get(name))

    def _method(
        self, owner: Operand, name: str, smooth: bool, /, *values: Operand, **options: Operand
    ) -> Operand:
        if not (isinstance(owner, pd.Series | pd.Index | np.ndarray) and hasattr(owner, name)):
            return getattr(owner, name)(*values, **options)

        def method(owner: Operand, /, *values: Operand, **options: Operand) -> Operand:
            is_array = isinstance(owner, ExtensionArray)
            return getattr(pd.Series(owner) if is_array else owner, name)(*values, **options)

        if name == "map":
            return self._look_up(owner, *values, **options)
        positions = (0, 2) if name in ("where", "mask") else _POSITIONS.get(name)
        return self._apply(method, name, smooth, [owner, *values], options, positions)

    def _stacked(self, columns: Operand) -> Operand:
        """Prepare the columns in ``np.c_[...]``."""
        is_timed = self._is_timed and isinstance(columns, tuple)
        return tuple(times.in_days(columns, self._zone)) if is_timed else columns

    def _elapsed(self, value: Operand) -> Operand:
        """Turn days back into the duration that ``.dt`` needs."""
        if self._is_timed and _dtype_kind(value) == "f":
            return pd.to_timedelta(pd.Series(value), unit="D").dt.round("us")
        return value

    def _look_up(
        self, column: Operand, table: Operand, *arguments: Operand, **options: Operand
    ) -> Operand:
        """``column.map(table)``, in which only the keys meet the column."""
        if type(table) is dict or isinstance(table, pd.Series):
            keys = table.index if isinstance(table, pd.Series) else list(table)
            prepared_column, prepared_keys = self._prepared("map", False, [column, keys])
            _refuse_wider_values(column, prepared_keys)
            if prepared_keys is not keys:
                values = pd.Series(table if isinstance(table, pd.Series) else table.values())
                return pd.Series(prepared_column).map(values.set_axis(pd.Index(prepared_keys)))
        return column.map(table, *arguments, **options)

    def _apply(
        self,
        function: Callable[..., Operand],
        name: str,
        smooth: bool,
        arguments: list[Operand],
        options: dict[str, Operand],
        positions: tuple[int, ...] | None = None,
    ) -> Operand:
        """Call a function, having made its operands agree."""
        if name == "clip":
            function = partial(_clip, function)
        if not options and name not in _MEMBERSHIPS and all(map(_is_plain, arguments)):
            return function(*arguments)
        by_place: dict[int | str, Operand] = dict(enumerate(arguments)) | options
        places = [at for at in by_place if _is_operand(name, at, by_place[at], positions)]

        def call(*operands: Operand) -> Operand:
            replaced = by_place | dict(zip(places, operands, strict=True))
            positional = [replaced[at] for at in range(len(arguments))]
            return function(*positional, **{name: replaced[name] for name in options})

        operands = [by_place[at] for at in places]
        if self._comparisons_only and name not in COMPARISONS:
            return call(*operands)
        if name in _MEMBERSHIPS and len(operands) == 2:
            return self._members(call, operands[0], operands[1], options.get("invert", False))
        operands = self._prepared(name, smooth, operands)
        if not TIMES.isdisjoint(kinds_in(operands)):
            return self._on_times(call, name, operands, is_library_function(function))
        return _on_numbers(call, name, operands)

    def _prepared(self, name: str, smooth: bool, operands: list[Operand]) -> list[Operand]:
        """Return the operands of the operation `name` in types that it treats as they are meant."""
        kinds = kinds_in(operands)
        if "decimal" in kinds:  # as the columns that held them were read
            operands = times.converted(operands, _without_decimal)
            kinds = kinds | {"number"}
        if TIMES.isdisjoint(kinds):
            if self._is_timed and name in _MATCHING and kinds >= {"number", "text"}:
                raise UnknownMeaningError(
                    "it compares a number, or a date counted in days, with text. Compute that "
                    "part as a column of the data"
                )
            return operands
        if name in _SCALINGS | _SUMS:
            operands = list(map(_counted, operands))
            kinds = kinds_in(operands)
        is_numeric = "number" in kinds or (name in _ONLY_FOR_NUMBERS and "text" not in kinds)
        if not is_numeric:
            if name in _MATCHING or not _are_alike(operands, kinds):
                return times.of_one_type(operands, name in _MATCHING)
            return operands
        if name in _SUMS and "period" in kinds:
            return list(map(_as_steps, operands))
        if name in _SCALINGS and not smooth and _scales_safely(name, operands):
            return operands
        if "duration" not in kinds and not (self._is_timed or any(map(_holds_times, operands))):
            raise UnknownMeaningError("a number meets a date. Give the column as dates")
        if "text" in kinds:
            operands = times.of_one_type(operands, name in _MATCHING)
        return times.in_days(operands, self._zone)

    def _members(
        self, call: Callable[..., Operand], column: Operand, values: Operand, invert: bool
    ) -> Operand:
        """``isin``, whose values are a collection even when a Series holds them."""
        column, values = self._prepared("isin", False, [column, _collection(values)])
        if not _holds_times(column):
            _refuse_wider_values(column, values)
            return call(column, values)
        is_member = times.among(column, values) != invert
        return pd.Series(is_member, column.index) if isinstance(column, pd.Series) else is_member

    def _on_times(
        self, call: Callable[..., Operand], name: str, operands: list[Operand], is_numpy: bool
    ) -> Operand:
        """Call a function of times, or of their days if it takes only numbers."""
        kinds = [kinds_in(operand) for operand in operands]
        if name in ("sub", "subtract", "rsub") and kinds == [{"period"}] * 2:
            operands = times.converted(operands, lambda periods: periods.to_timestamp())
        try:
            result = call(*(times.for_numpy(operands) if is_numpy else operands))
        except TypeError:  # such as the log of a duration
            if name in COMPARISONS or {"text"} in kinds:
                raise
            return call(*times.in_days(operands, self._zone))
        is_boxed = isinstance(result, np.ndarray) and result.dtype == object and result.ndim == 1
        return pd.Series(result.tolist()) if is_boxed else result


def is_library_function(function: object) -> bool:
    """Whether a function is one of NumPy's that compute with values, or the like."""
    if isinstance(function, np.ufunc) or any(
        function is known for known in (pd.cut, round, min, max)
    ):
        return True
    library = (getattr(function, "__module__", None) or "").partition(".")[0]
    name = getattr(function, "__name__", "")
    # The arguments of the rest are a type, a unit or a count of working days.
    is_conversion = isinstance(function, type) or "busday" in name or name.endswith("array")
    return library == "numpy" and bool(name) and not is_conversion


def _is_plain(value: object) -> bool:
    """Whether an operand is floats or a short integer, with which nothing can go wrong."""
    if type(value) is int:
        return abs(value) < LONG
    return type(value) is float or _dtype_kind(value) == "f"


def _is_operand(
    name: str, place: int | str, value: object, positions: tuple[int, ...] | None
) -> bool:
    if name == "cut" and pd.api.types.is_integer(value):  # a number of bins
        return False
    if isinstance(place, str):
        return place in _KEYWORDS and not (name == "interp" and place in ("left", "right"))
    return positions is None or place in positions


def _collection(values: Operand) -> Operand:
    """Return the values of ``isin`` as a list or an array: NumPy would take a set for one value."""
    if isinstance(values, pd.Series):
        return values.array if isinstance(values.dtype, ExtensionDtype) else values.to_numpy()
    if isinstance(values, Set | Mapping | Iterator | ValuesView):
        return list(values)
    return as_array(values)


def _holds_times(value: object) -> bool:
    is_array = getattr(value, "ndim", 0) == 1
    return is_array and not TIMES.isdisjoint(kinds_in(value))


def _are_alike(operands: list[Operand], kinds: set[str | None]) -> bool:
    """Whether times are all of one kind, in pandas' own types and without time zones."""
    return len(kinds) == 1 and all(map(_is_naive, operands))


def _is_naive(value: Operand) -> bool:
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return getattr(value, "tz", None) is None
    return _dtype_kind(value) in ("m", "M") and isinstance(value.dtype, np.dtype)


def _without_decimal(piece: Operand) -> Operand:
    if not isinstance(piece, Decimal):
        return piece
    number = plain_number(piece)
    return float(number) if isinstance(number, Decimal) else number


def _as_steps(operand: Operand) -> Operand:
    """A number added to a period counts periods, and so must be whole."""
    if _dtype_kind(operand) != "f":
        return operand
    if (operand != np.rint(operand)).any():
        raise TypeError("only whole numbers can be added to periods")
    return operand.astype(np.int64)


def _scales_safely(name: str, operands: list[Operand]) -> bool:
    """Whether a multiple of a duration can stay a duration without overflowing."""
    kinds = [kinds_in(operand) for operand in operands]
    if name.startswith("mul") and {"duration"} in kinds and {"number"} in kinds:
        scale = operator.mul
    elif kinds == [{"duration"}, {"number"}]:
        scale = operator.truediv
    else:
        return False
    return bool(np.max(np.abs(scale(*times.in_days(operands)))) < _LONGEST_DAYS)


def _refuse_wider_values(column: Operand, values: Operand) -> None:
    """Unlike ``==``, ``isin`` and ``map`` compare in float64, where no float32 is 0.1."""
    if _dtype_kind(column) != "f" or column.dtype.itemsize == 8 or kinds_in(values) != {"number"}:
        return
    wanted = np.array(list(values) if pd.api.types.is_list_like(values) else [values], np.float64)
    if len(lost := wanted[np.abs(wanted - wanted.astype(column.dtype)) > 0]):
        raise UnknownMeaningError(
            f"a look-up would find {lost[0]} in no row of {column.dtype}. Use comparisons, as in "
            f"(x == {lost[0]}) | (x == ...), or give each value as np.{column.dtype}({lost[0]})"
        )


def _on_numbers(call: Callable[..., Operand], name: str, operands: list[Operand]) -> Operand:
    """Compute with integers exactly, unless they would overflow or the function needs floats."""
    dtypes = {"O" if _is_long_integer(operand) else _dtype_kind(operand) for operand in operands}
    if dtypes.isdisjoint("iuO") or not kinds_in(operands) <= {"number", None}:
        return call(*operands)
    in_floats = partial(map, _as_floats, operands)
    if name in _GROWING:
        in_floating_point = call(*in_floats())
        integers = [operand.dtype for operand in operands if _dtype_kind(operand) in ("i", "u")]
        narrowest = f"int{8 * min((operand.itemsize for operand in integers), default=8)}"
        if name == "reciprocal" or not np.all(
            np.abs(in_floating_point) < np.iinfo(narrowest).max / 2
        ):
            is_exact = name in _EXACT and all(map(_is_integer, operands))
            return call(*map(_as_objects, operands)) if is_exact else in_floating_point
        if "u" in dtypes and name in _SUMS:  # which would wrap round below zero
            return call(*map(_as_objects, operands))
        if name.startswith("pow") and ("O" in dtypes or np.min(operands[-1]) < 0):
            return in_floating_point
    try:
        return call(*operands)
    except (TypeError, OverflowError):  # NumPy has few functions of Python's integers
        return call(*in_floats())


def _is_integer(value: object) -> bool:
    return isinstance(value, int) or _dtype_kind(value) in ("i", "u", "b", "O")


def _is_long_integer(value: object) -> bool:
    return type(value) is int and abs(value) >= LONG


def _as_floats(value: Operand) -> Operand:
    if type(value) is int:
        return float(value)
    return value.astype(np.float64) if _dtype_kind(value) in ("i", "u", "O") else value


def _as_objects(value: Operand) -> Operand:
    return value.astype(object) if _dtype_kind(value) in ("i", "u", "b") else value
