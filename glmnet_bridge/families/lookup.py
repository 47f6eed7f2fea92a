"""From what a user passes as `family=` and `link=` to a family."""

from typing import Any

from glmnet_bridge.errors import check_choice
from glmnet_bridge.families.base import Family
from glmnet_bridge.families.continuous import Gamma, Gaussian, InverseGaussian, Tweedie
from glmnet_bridge.families.discrete import (
    Binomial,
    NegativeBinomial,
    Poisson,
    QuasiBinomial,
    QuasiPoisson,
)
from glmnet_bridge.families.links import LINK_NAMES, Link

_KINDS: tuple[type[Family], ...] = (
    Binomial,
    Gaussian,
    Poisson,
    Gamma,
    InverseGaussian,
    NegativeBinomial,
    Tweedie,
    QuasiBinomial,
    QuasiPoisson,
)
FAMILIES = {kind.name: kind for kind in _KINDS}

_STATSMODELS_LINKS = {
    "logit": "logit",
    "probit": "probit",
    "cloglog": "cloglog",
    "cauchy": "cauchit",
    "log": "log",
    "identity": "identity",
    "inversepower": "inverse",
    "inversesquared": "inverse_squared",
    "sqrt": "sqrt",
}
_POWER_LINKS = {1: "identity", -1: "inverse", -2: "inverse_squared", 0.5: "sqrt"}


def resolve_family(family: Any, link: Any = None) -> Family:
    """Return the family that a name, one of our objects or a statsmodels object stands for."""
    if link is not None:
        link = _link_from_statsmodels(link) if _is_statsmodels(link) else link
    if isinstance(family, type):
        raise TypeError(f"family must be a name or an object: write {family.__name__}().")
    if _is_statsmodels(family):
        family = _family_from_statsmodels(family)
    if not isinstance(family, Family):
        check_choice("family", family, [*FAMILIES, "multinomial"])
        if family == "multinomial":
            raise ValueError("This model has one mean. For classes, use gb.Multinomial or gb.fit.")
        return FAMILIES[family](link)
    if link is None:
        return family
    relinked = family._with_link(link)
    if family.link.name not in (relinked.link.name, family._default_link):
        raise ValueError(
            f"The family has the {family.link.name} link, but link={relinked.link.name!r}. "
            "Give the link in one place."
        )
    return relinked


def _is_statsmodels(thing: object) -> bool:
    return type(thing).__module__.startswith("statsmodels.")


def _link_from_statsmodels(link: Any) -> Link:
    kind = type(link).__name__.lower().replace("_", "")
    name = _POWER_LINKS.get(link.power) if kind == "power" else _STATSMODELS_LINKS.get(kind)
    if name is None:
        raise ValueError(
            f"This statsmodels {type(link).__name__} link has no counterpart here. "
            f"Choose from {', '.join(LINK_NAMES)}."
        )
    return Link(name)


def _family_from_statsmodels(family: Any) -> Family:
    by_class = {kind.__name__: kind for kind in _KINDS}
    check_choice("statsmodels family", type(family).__name__, by_class)
    kind, link = by_class[type(family).__name__], _link_from_statsmodels(family.link)
    if kind is NegativeBinomial:
        return NegativeBinomial(link, alpha=family.alpha)
    if kind is Tweedie:
        return Tweedie(link, var_power=family.var_power)
    return kind(link)
