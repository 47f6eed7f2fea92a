"""From what a user passes as `family=` and `link=` to a family."""

from functools import cache
from typing import Protocol, TypeAlias

from numpy.typing import ArrayLike

from glmnet_bridge import families
from glmnet_bridge.errors import DataError, check_choice
from glmnet_bridge.families.base import Family
from glmnet_bridge.families.custom import Custom
from glmnet_bridge.families.dispersed import WithDispersion
from glmnet_bridge.families.foreign import (
    family_from_statsmodels,
    is_statsmodels,
    link_from_statsmodels,
    refuse_customised,
)
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.zeros.hurdle import Hurdle, RateHurdle
from glmnet_bridge.families.zeros.inflated import ZeroInflated

# To export a family from the package registers it.
_KINDS: list[type[Family]] = [
    kind
    for kind in vars(families).values()
    if isinstance(kind, type) and issubclass(kind, Family) and kind not in (Family, Custom)
]
#: The families that `family=` can name.
FAMILIES = {kind.name: kind for kind in _KINDS}
#: The name under which a file holds each built-in family. `family=` cannot name the later ones.
SAVED_FAMILIES = FAMILIES | {
    "custom": Custom,
    "zero-inflated": ZeroInflated,
    "hurdle": Hurdle,
    "rate hurdle": RateHurdle,
    "with dispersion": WithDispersion,
}
_BY_CLASS_NAME = {kind.__name__: kind for kind in _KINDS}


class _ForeignLink(Protocol):
    def inverse(self, z: ArrayLike, /) -> ArrayLike: ...


class _ForeignFamily(Protocol):
    def starting_mu(self, y: ArrayLike, /) -> ArrayLike: ...


#: A name, one of our objects, or one of statsmodels'.
FamilyLike: TypeAlias = str | Family | _ForeignFamily
LinkLike: TypeAlias = str | Link | _ForeignLink | None


def saved_name(family: Family) -> str | None:
    """Return a family's key in `SAVED_FAMILIES`, or None if it is a class of the user's own."""
    for name, kind in SAVED_FAMILIES.items():
        if type(family) is kind:
            return name
    if isinstance(family, tuple(SAVED_FAMILIES.values())):
        raise DataError(
            f"A {type(family).__name__} cannot be saved. Define the family with families.Custom."
        )
    return None


@cache
def _with_default_link(name: str) -> Family:
    """Return a named family. It never changes, so all fits share it and what it has worked out."""
    return FAMILIES[name](None)


def resolve_family(family: FamilyLike, link: LinkLike = None) -> Family:
    """Return the family that a name, one of our objects or a statsmodels object stands for."""
    if link is None and isinstance(family, str) and family in FAMILIES:
        return _with_default_link(family)
    if is_statsmodels(link):
        link = link_from_statsmodels(link)
    elif not isinstance(link, Link | None):
        link = Link(link)  # type: ignore[arg-type]  # which refuses anything but a name
    if isinstance(family, type):
        raise TypeError(f"family must be a name or an object: write {family.__name__}().")
    if is_statsmodels(family):
        family = family_from_statsmodels(family, _BY_CLASS_NAME)
    if not isinstance(family, Family):
        check_choice("family", family, FAMILIES)
        family = FAMILIES[str(family)](link)
        link = None
    refuse_customised(family)
    if link is None:
        return family
    relinked = family.with_link(link)
    refuse_customised(relinked)
    if family.link.name not in (relinked.link.name, family.default_link):
        raise ValueError(
            f"The family has the {family.link.name} link, but link={relinked.link.name!r}. "
            "Give the link in one place."
        )
    return relinked
