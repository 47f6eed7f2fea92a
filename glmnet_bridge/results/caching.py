"""What a part works out once for each fit. Parts are shared between fits, so the fit keeps it."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

PartT = TypeVar("PartT")
FitT = TypeVar("FitT")
ValueT = TypeVar("ValueT")


def once_per_fit(method: Callable[[PartT, FitT], ValueT]) -> Callable[[PartT, FitT], ValueT]:
    """Cache a part's method on the fit that it is given, under "_" and the method's name.

    That is also where a loaded fit puts each saved statistic. So a method that has the name of one
    of its part's `statistics_schema` is never run for a loaded fit, which lacks the rows.
    """
    key = f"_{method.__name__}"

    @wraps(method)
    def _cached(part: PartT, fit: FitT) -> ValueT:
        cache = vars(fit)
        if key not in cache:
            cache[key] = method(part, fit)
        return cache[key]

    return _cached
