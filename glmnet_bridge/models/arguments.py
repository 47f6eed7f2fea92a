"""Helpful errors for arguments that an entry point does not have."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from glmnet_bridge.errors import listed, suggestion

P = ParamSpec("P")
R = TypeVar("R")

_OTHER_NAMES = {
    "var_weights": "weights",
    "sample_weight": "weights",
    "disp": "progress",
    "groups": "cluster",
    "solver": "method",
    "alpha": "l1_ratio",
    "nfolds": "folds",
    "foldid": "folds",
    "cv": "folds",
    "thresh": "tol",
    "theta": "family=gb.families.NegativeBinomial(theta=...)",
    "power": "family=gb.families.Tweedie(power=...)",
    "var_power": "family=gb.families.Tweedie(var_power=...)",
}
_ELSEWHERE = {"cov_kwds": " For clusters, pass cluster= beside the formula and data."}


@cache
def parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def naming_unknown_arguments(function: Callable[P, R]) -> Callable[P, R]:
    """Follow Python's complaint about an unknown argument with the way out."""

    @wraps(function)
    def _checked(*args: P.args, **kwargs: P.kwargs) -> R:
        known = parameters(function)
        for name in kwargs.keys() - known:
            ours = _OTHER_NAMES.get(name, "")
            hint = f" Use {ours}." if ours.partition("=")[0] in known else suggestion(name, known)
            called = function.__qualname__.removesuffix(".__init__")
            raise TypeError(
                f"{called}() got an unknown argument {name!r}.{_ELSEWHERE.get(name, hint)} "
                f"Its arguments are {listed(sorted(known - {'self'}), most=40)}."
            )
        return function(*args, **kwargs)

    return _checked
