"""The order of a factor's levels, and the signs that text is not the factor it seems."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from numbers import Real
from typing import Any

from glmnet_bridge._typing import Label
from glmnet_bridge.errors import DataError, DataWarning, listed, warn

#: The level of a factor's missing values, under ``missing="level"``.
MISSING = "(missing)"
_MANY_NUMBERS = 10
_MANY_LABELS = 100
_SAMPLE = 2000
_NUMBER = re.compile(
    r"[-+−–(<>≤≥~'=\"\s]*(?:[$€£¥₹]|R\$|USD|EUR|GBP|CHF)?[-+−\s]*[.,]?\d[\d.,'’_\s]*"
    r"(?:[eE][-+]?\d+)?\s*(?:[%$€£¥₹]|USD|EUR|GBP|CHF|kg|g|cm|mm|km|m|[kKM])?[-)*\"\s]*"
)
_DATE = re.compile(
    r"\s*(?:\d{1,4}[-/. ]+(?:\d{1,2}|[A-Za-z]{3,9})[-/., ]+\d{1,4}"
    r"|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})(?:[T ,]+\d{1,2}:\d\d.*)?\s*"
)
_MARKERS = frozenset(["", ".", "..", "?", "n/a", "n.a.", "#n/a", "nan", "<na>", "null"])
# These are fair labels among other labels, but not among numbers.
_PLACEHOLDERS = _MARKERS | {"-", "--", "–", "—", "na", "none", "missing", "unknown"}


def label(level: object) -> str:
    """Write a level as patsy does in a coefficient's name."""
    if isinstance(level, bytes):
        return level.decode(errors="backslashreplace")
    return level if isinstance(level, str) else repr(level)


def plain_level(level: Label) -> Label:
    """Return a whole float as the integer that equals it, which prints as 2 and not as 2.0."""
    if isinstance(level, float) and level.is_integer() and abs(level) < 2**53:
        return int(level)
    return level


def in_order(levels: Iterable[Any]) -> tuple[Label, ...]:
    """Sort levels; where they cannot be compared, numbers come first and the rest by type."""
    levels = list(levels)
    try:
        return tuple(sorted(levels))
    except TypeError:
        numbers: list[Any] = sorted(level for level in levels if isinstance(level, Real))
        others = (level for level in levels if not isinstance(level, Real))
        return (*numbers, *sorted(others, key=lambda level: (type(level).__name__, label(level))))


def common_order(name: str, orders: list[tuple[Label, ...]], is_ordered: bool) -> tuple[Label, ...]:
    """Merge the categories that partitions declare. If they differ, the order was not chosen."""
    longest = max(orders, key=len)
    if all(order == longest for order in orders):
        return longest
    if not is_ordered:
        return in_order({level: None for order in orders for level in order})
    for order in orders:
        rest = iter(longest)
        if not all(level in rest for level in order):
            raise DataError(f"The order of the levels of {name!r} differs between partitions.")
    return longest


def refuse_false_factor(name: str, levels: Collection[Label], n_rows: int) -> None:
    """Refuse text that holds numbers, dates or an identifier, and warn of near misses."""
    texts = [str(level) for level, _ in zip(levels, range(_SAMPLE), strict=False)]
    as_factor = f"or write C({name if name.isidentifier() else f'`{name}`'}) if it is a factor"
    dates = [text for text in texts if _DATE.fullmatch(text)]
    dates_advice = (
        f"{name!r} is text that looks like dates, such as {listed(dates[:3])}. "
        f"Convert it with pd.to_datetime, {as_factor}."
    )
    if len(dates) > _MANY_NUMBERS and 2 * len(dates) > len(texts):
        raise DataError(dates_advice)
    numbers = [text for text in texts if _NUMBER.fullmatch(text)]
    others = [text for text in texts if not _NUMBER.fullmatch(text)] if numbers else texts
    way_out = (
        f"Convert it (see pd.to_numeric, and read_csv's decimal= and na_values=), {as_factor}."
    )
    if len(numbers) > max(_MANY_NUMBERS, len(others)):
        strays = f", along with {listed(others, most=3)}" if others else ""
        raise DataError(
            f"{name!r} is text, but holds many distinct numbers, such as {listed(numbers[:3])}"
            f"{strays}. {way_out}"
        )
    if len(levels) > max(_MANY_LABELS, 0.9 * n_rows):
        raise DataError(
            f"{name!r} has {len(levels):,} distinct values in {n_rows:,} rows, like an identifier. "
            f"Leave it out, {as_factor}."
        )
    if len(numbers) > 1 and all(map(_is_placeholder, others)):
        if others or any(re.search(r"\d[.,]\d", text) for text in numbers):
            shown = listed([*numbers[:3], *others])
            warn(f"{name!r} is text ({shown}), so it is a factor. {way_out}", DataWarning)
    elif markers := [text for text in others if text.strip().casefold() in _MARKERS]:
        warn(
            f"{name!r} has {listed(markers)}, which is fitted as a level like any other. If it "
            f"means a missing value, replace it with None, {as_factor} level.",
            DataWarning,
        )
    elif 2 * len(dates) > len(texts):
        warn(f"{dates_advice} As it is, each date is a level.", DataWarning)


def _is_placeholder(text: str) -> bool:
    return text.strip().casefold() in _PLACEHOLDERS or text.startswith("#")


def _appearance(text: str) -> str:
    """Return text without the differences that a reader would not notice."""
    if text.isascii() and text.isalnum():
        return text.lower()
    look = "".join(unicodedata.normalize("NFKC", text).casefold().split())
    return "".join(filter(str.isprintable, look)).rstrip(".,;")


def warn_of_lookalikes(name: str, levels: Iterable[Label]) -> None:
    """Point out levels that differ only in case, spaces, a last full stop, encoding or type."""
    groups: dict[str, list[Label]] = {}
    for level in levels:
        groups.setdefault(_appearance(str(level)), []).append(level)
    alike = [listed(group) for group in groups.values() if len(group) > 1]
    if alike:
        warn(
            f"{name!r} has levels that differ only in case, spaces or stray marks: "
            f"{'; '.join(alike[:5])}. They are fitted apart. If they are the same, tidy them, "
            "as with .str.strip().",
            DataWarning,
        )
