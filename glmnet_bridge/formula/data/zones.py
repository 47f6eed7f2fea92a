"""Time zones by name, and new dates put in the zone that a fit's had."""

import datetime
import zoneinfo

import pandas as pd

from glmnet_bridge.errors import DataError
from glmnet_bridge.formula.data.columns import Times


def zone_name(dates: Times | None) -> str:
    """Name a time zone, if there is one: "Europe/Paris", or "UTC+01:00" if it is fixed."""
    zone = getattr(dates, "tz", None)
    if zone is None:
        return ""
    offset = zone.utcoffset(None)
    return str(zone if offset is None else datetime.timezone(offset))


def named_zone(name: str) -> datetime.tzinfo | None:
    """Return the zone of a standard name, or else None.

    The name may come from a saved file, and pandas would read "dateutil/..." from any path.
    """
    try:
        return pd.DatetimeTZDtype(tz=name).tz if name.startswith("UTC") else zoneinfo.ZoneInfo(name)
    except (LookupError, ValueError, TypeError, OSError):
        return None


def in_zone(name: str, dates: Times, trained: str) -> Times:
    """Return the same instants in the `trained` zone. Only UTC may stand for no zone."""
    current = zone_name(dates)
    if current == trained:
        return dates
    if current == "UTC" and not trained:
        return dates.tz_convert(None)
    if trained == "UTC" and not current:
        return dates.tz_localize("UTC")
    if not trained:
        raise DataError(
            f"{name!r} had no time zone when the model was fitted, but is now in {current}. Remove "
            "the zone with .dt.tz_localize(None) to keep the clock times, or with "
            ".dt.tz_convert(None) if the fit's dates were in UTC."
        )
    if not current:
        raise DataError(
            f"{name!r} was in the time zone {trained} when the model was fitted, but now has "
            "none. Say which zone these dates are in, with .dt.tz_localize()."
        )
    if (zone := named_zone(trained)) is None:
        raise DataError(
            f"{name!r} was in the time zone {trained} when the model was fitted, but is now in "
            f"{current}. Convert it with .dt.tz_convert()."
        )
    return dates.tz_convert(zone)
