"""The note on fitted totals that do not balance under an exposure or an offset."""

from glmnet_bridge.families import Family
from glmnet_bridge.inference.goodness import ResponseTotals
from glmnet_bridge.inference.summary import format_total

_NOTABLE_IMBALANCE = 0.005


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
    return [f"{note} {family.imbalance_advice}".rstrip()]
