"""The times and the cause that a user asks about, and the tables of chances that answer them."""

from collections.abc import Iterable
from datetime import timedelta
from numbers import Real
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.errors import DataWarning, described, listed, warn
from glmnet_bridge.formula import DesignSpec

Time: TypeAlias = float | timedelta | np.timedelta64
TimesLike: TypeAlias = Time | Iterable[Time]

INTERVAL_COLUMNS = ["estimate", "std_error", "conf_low", "conf_high"]


class Times(NamedTuple):
    """Some times as numbers, and the `labels` by which the user gave them."""

    values: Floats
    labels: pd.Index

    @classmethod
    def read(cls, times: TimesLike | None, spec: DesignSpec, argument: str = "times") -> Self:
        """Read one time or several. A timedelta counts in days, as a response's do."""
        if times is None:
            raise ValueError(f"{argument}= is needed. Give it in the units of the response.")
        given = list(times) if pd.api.types.is_list_like(times) else [times]  # type: ignore[arg-type]
        values = np.array([_as_number(time, spec, argument) for time in given], np.float64)
        if not (len(values) and np.isfinite(values).all() and (values >= 0).all()):
            raise ValueError(f"{argument} must be finite, and zero or more; got {times!r}.")
        return cls(values, pd.Index(given, name="time"))

    @classmethod
    def read_one(cls, time: Time | None, spec: DesignSpec) -> float:
        if pd.api.types.is_list_like(time):
            raise ValueError(f"time must be one time; got {time!r}. Ask for each in turn.")
        return float(cls.read(time, spec, "time").values[0])


def _as_number(time: object, spec: DesignSpec, argument: str) -> float:
    if isinstance(time, timedelta | np.timedelta64):
        if not counts_days(spec):
            raise TypeError(
                f"The response's times are plain numbers, whose unit is unknown. Give {argument}= "
                "as numbers too."
            )
        return pd.Timedelta(time) / pd.Timedelta(days=1)
    if isinstance(time, bool) or not isinstance(time, Real):
        raise TypeError(f"{argument} must be in numbers or timedeltas; got {described(time)}.")
    return float(time)


def counts_days(spec: DesignSpec) -> bool:
    """Say whether the response's times were timedeltas."""
    columns = spec.response.parts[-2].expression.columns
    return any(spec.inputs[name].kind == "date" for name in columns)


def cause_number(cause: Label, spec: DesignSpec) -> int:
    """Return the position of a cause among the response's. The only one need not be named."""
    causes = list(spec.response.causes)
    if cause is None and len(causes) == 1:
        return 0
    if cause is None:
        raise ValueError(f"There are several causes. Name one of {listed(causes)} as cause=.")
    if not pd.api.types.is_scalar(cause):
        raise TypeError(
            f"The cause comes first, and is one of {listed(causes)}; got {described(cause)}. "
            "Pass rows as new=, and times as times=."
        )
    if cause not in causes:
        raise ValueError(f"cause must be one of {listed(causes)}; got {cause!r}.")
    return causes.index(cause)


def check_alpha_is_used(alpha: float, intervals: bool) -> None:
    if alpha != 0.05 and not intervals:
        raise ValueError("alpha= sets the level of intervals. Pass intervals=True as well.")


def warn_of_late_times(late: pd.Index, last: float, whose: str = "") -> None:
    """Say why the estimates at some times are missing."""
    if len(late):
        warn(
            f"Follow-up{whose} ends at {last:g}, so the data say nothing of the time "
            f"{listed(late, quote=str)}. The result is NaN there.",
            DataWarning,
        )


def chance_limits(chances: Floats, margins: Floats, scale: str = "log-log") -> Floats:
    """Return limits for chances of surviving that are symmetric in log(-log S), or in log S.

    At 0 or 1 the standard error is zero, which is no sign of precision, so the limits are NaN.
    """
    chances = np.where((chances > 0) & (chances < 1), chances, np.nan)
    sides = np.multiply.outer([-1, 1], margins / chances)
    with np.errstate(over="ignore"):
        if scale == "log":
            return np.minimum(chances * np.exp(sides), 1)
        return chances ** np.exp(sides / np.log(chances))


def risk_limits(risks: Floats, margins: Floats, scale: str = "log-log") -> Floats:
    """Do as `chance_limits` does, for risks. With one cause, they are one less the survival's."""
    if scale == "log":
        return chance_limits(risks, margins, scale)
    return 1 - chance_limits(1 - risks, margins)[::-1]


def interval_table(index: pd.Index, times: pd.Index, columns: Iterable[Floats]) -> pd.DataFrame:
    """Stack arrays that have a row for each of `index`, and a column for each time."""
    rows = index.repeat(len(times))
    levels = [rows.get_level_values(k) for k in range(rows.nlevels)]
    stacked = pd.MultiIndex.from_arrays([*levels, times[np.tile(range(len(times)), len(index))]])
    return pd.DataFrame(dict(zip(INTERVAL_COLUMNS, map(np.ravel, columns), strict=True)), stacked)
