"""statsmodels' families and links as ours, unless they have been customised."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import check_choice, listed
from glmnet_bridge.families.base import Family
from glmnet_bridge.families.continuous import Tweedie
from glmnet_bridge.families.discrete import NegativeBinomial
from glmnet_bridge.families.exponential import CompiledFamily
from glmnet_bridge.families.links import LINK_NAMES, Link

_LINKS = {name: name for name in ("logit", "probit", "cloglog", "loglog", "log")} | {
    "cauchy": "cauchit"
}
_POWER_LINKS = {1: "identity", -1: "inverse", -2: "inverse_squared", 0.5: "sqrt"}
_MEANS = np.array([0.001, 0.2, 0.7, 0.999])  # valid under every family and link
_LINK_METHODS = ("__call__", "inverse", "deriv", "inverse_deriv", "inverse_derivative", "_clean")
_FAMILY_METHODS = (
    "deviance",
    "_resid_dev",
    "loglike",
    "loglike_obs",
    "weights",
    "fitted",
    "predict",
)
_OTHER_LINK = f"Choose from {', '.join(LINK_NAMES)}."
_OWN_FAMILY = "Define it with gb.families.Custom(deviance, variance, link)."


def is_statsmodels(thing: object) -> bool:
    return _stock_class(thing, "statsmodels") is not None


def link_from_statsmodels(link: Any) -> Link:
    _refuse_overrides(link, "statsmodels", _LINK_METHODS, _OTHER_LINK)
    name = _POWER_LINKS.get(getattr(link, "power", 0)) or _LINKS.get(_stock_name(link).lower())
    if name is None:
        raise ValueError(
            f"This statsmodels {type(link).__name__} link has no counterpart here. {_OTHER_LINK}"
        )
    if not _agree(link, Link(name)):
        raise ValueError(
            f"This statsmodels {type(link).__name__} link has been customised, and is not the "
            f"{name} link. {_OTHER_LINK}"
        )
    return Link(name)


def family_from_statsmodels(family: Any, kinds: Mapping[str, type[Family]]) -> Family:
    """Return our family of the same class name, among `kinds`."""
    check_choice("statsmodels family", _stock_name(family), kinds)
    _refuse_overrides(family, "statsmodels", _FAMILY_METHODS, _OWN_FAMILY)
    kind = kinds[_stock_name(family)]
    link = link_from_statsmodels(family.link)
    ours: Family
    if kind is NegativeBinomial:
        ours = NegativeBinomial(link, alpha=family.alpha)
    elif kind is Tweedie:
        ours = Tweedie(link, var_power=family.var_power)
    else:
        ours = kind(link)
    if not (_agree(family.variance, ours.variance) and _agree_above_one(family, ours)):
        raise ValueError(
            f"This statsmodels {type(family).__name__} family has a custom variance, which is "
            f"not that of {ours.display_name}. {_OWN_FAMILY}"
        )
    return ours


def refuse_customised(family: Family) -> None:
    """Refuse changes to our own stock classes, which the compiled core would not see."""
    if isinstance(family, CompiledFamily):
        _refuse_overrides(
            family, "glmnet_bridge", ("variance", "unit_deviance", "terms", "mean"), _OWN_FAMILY
        )
    _refuse_overrides(family.link, "glmnet_bridge", _LINK_METHODS, _OTHER_LINK)


def _refuse_overrides(thing: object, package: str, methods: Collection[str], way_out: str) -> None:
    """Refuse an object in which a subclass, or an assignment, replaces a stock class's method."""
    stock = _stock_class(thing, package)
    changed = [name for name in methods if name in vars(thing)]
    if type(thing) is not stock:
        own = type(thing)
        changed += [name for name in methods if _definer(own, name) is not _definer(stock, name)]
    if changed:
        raise ValueError(
            f"This {type(thing).__name__} has a custom {listed(changed)}, which a fit would "
            f"ignore: only stock families and links are taken as they are. {way_out}"
        )


def _definer(kind: Any, name: str) -> type | None:
    return next((each for each in kind.__mro__ if name in vars(each)), None)


def _stock_class(thing: object, package: str) -> type | None:
    """Return the nearest ancestor that a package defines."""
    ancestors = type(thing).__mro__
    return next((each for each in ancestors if each.__module__.startswith(f"{package}.")), None)


def _stock_name(thing: object) -> str:
    return getattr(_stock_class(thing, "statsmodels"), "__name__", "")


def _agree(
    theirs: Callable[[Floats], Floats], ours: Callable[[Floats], Floats], means: Floats = _MEANS
) -> bool:
    expected = ours(means)
    return bool((np.abs(theirs(means) - expected) <= 1e-9 * np.abs(expected)).all())


def _agree_above_one(family: Any, ours: Family) -> bool:
    return ours.mean_range[1] <= 1 or _agree(family.variance, ours.variance, 1e3 / _MEANS)
