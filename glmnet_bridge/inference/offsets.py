"""Mistakes and surprises that come with an exposure or an offset."""

from itertools import combinations

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataWarning, warn
from glmnet_bridge.families import Family, Tweedie
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.formula.rows import Rows
from glmnet_bridge.inference.goodness import ResponseTotals
from glmnet_bridge.inference.summary import format_total

_ROUNDING = 0.01  # of an offset's range, since a column of logs may have been rounded
_NOTABLE_IMBALANCE = 0.005


def count_offsets(spec: DesignSpec) -> int:
    return len(spec.offsets) + ("offset" in spec.arguments) + ("exposure" in spec.arguments)


def warn_of_repeated_offset(frame: ModelFrame) -> None:
    parts = frame.spec.offset_parts(Rows(frame.source, frame.kept))
    for (first, a), (second, b) in combinations(parts.items(), 2):
        with np.errstate(divide="ignore", invalid="ignore"):
            repeated = _alike(a, b) or _alike(np.log(a), b) or _alike(a, np.log(b))
        if repeated:
            warn(
                f"{first} and {second} hold the same exposure. Both are added to the linear "
                "predictor, so it counts twice. Leave one out.",
                DataWarning,
            )
            return


def _alike(a: Floats, b: Floats) -> bool:
    """Say whether two logs are of one quantity, in whatever units."""
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return False
    if np.ptp(a) == 0:
        return bool(a[0] != 0 and np.allclose(a, b))
    return bool(np.ptp(a - b) <= _ROUNDING * np.ptp(a))


def imbalance_notes(totals: ResponseTotals, family: Family) -> list[str]:
    """Point out fitted means that do not add up to the response, as users of rates expect."""
    if totals.observed <= 0 or family.link.name == "identity":
        return []
    excess = totals.fitted / totals.observed - 1
    if not abs(excess) >= _NOTABLE_IMBALANCE:
        return []
    note = (
        f"The fitted total, {format_total(totals.fitted)}, is {abs(excess):.1%} "
        f"{'above' if excess > 0 else 'below'} the observed total, "
        f"{format_total(totals.observed)}. They balance under a canonical link with an intercept."
    )
    if isinstance(family, Tweedie) and family.link.name == "log":
        note += (
            " An offset gives short exposures more than their share of weight: for amounts that "
            "accrue with exposure, model amount / exposure, with the exposure as weights=."
        )
    return [note]
