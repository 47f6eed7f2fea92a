"""Helpful errors for arguments that an entry point does not have."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from glmnet_bridge.errors import listed, suggestion
from glmnet_bridge.families import Multinomial
from glmnet_bridge.formula.data.arguments import ROW_ARGUMENTS
from glmnet_bridge.supported.combinations import conflict_in
from glmnet_bridge.supported.features import Feature, present

P = ParamSpec("P")
R = TypeVar("R")

_OTHER_NAMES = {
    "var_weights": "weights",
    "sample_weight": "weights",
    "disp": "progress",
    "groups": "cluster",
    "corstr": "correlation",
    "cov_struct": "correlation",
    "solver": "method",
    "alpha": "l1_ratio",
    "nfolds": "folds",
    "foldid": "folds",
    "cv": "folds",
    "thresh": "tol",
    "monotone_constraints": "monotone",
    "monotonic_cst": "monotone",
    "theta": "family=gb.families.NegativeBinomial(theta=...)",
    "power": "family=gb.families.Tweedie(power=...)",
    "var_power": "family=gb.families.Tweedie(var_power=...)",
}
_ELSEWHERE = {"cov_kwds": " For clusters, pass cluster= beside the formula and data."}

#: What an argument would give a model, and the fitter that each entry point stands for.
_FEATURES = {
    "absorb": Feature.ABSORBED_EFFECTS,
    "cluster": Feature.ROBUST,
    "correlation": Feature.CORRELATION,
    "cov_type": Feature.ROBUST,
    "firth": Feature.FIRTH,
    "hidden": Feature.NETWORK,
    "monotone": Feature.MONOTONE,
    **{name: Feature.SURVEY for name, argument in ROW_ARGUMENTS.items() if argument.makes_survey},
}
_FITTERS = {
    "GLM": Feature.COEFFICIENTS,
    "fit_path": Feature.ELASTIC_NET,
    "IteratedGLM": Feature.NETWORK,
    "Multinomial": Feature.REFERENCE_CLASS,
}


def why_not_taken(name: str, entry_point: str) -> str:
    """Return the reason, if the table of conflicts has one, why an argument is not offered."""
    if name not in _FEATURES or entry_point not in _FITTERS:
        return ""
    features = {_FITTERS[entry_point]: entry_point, _FEATURES[name]: f"{name}="}
    if _FITTERS[entry_point] is not Feature.REFERENCE_CLASS:  # the others take any family
        features |= present({Feature.VARIANCE_FUNCTION: True, Feature.MEAN_EQUATION: True})
    conflict = conflict_in(features)
    if conflict is None:
        return ""
    multinomial = Multinomial()  # the one entry point that is tied to a family
    return conflict.message(features, multinomial.name, multinomial.link.name)


@cache
def parameters(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


def naming_unknown_arguments(function: Callable[P, R]) -> Callable[P, R]:
    """Follow Python's complaint about an unknown argument with the way out."""

    @wraps(function)
    def _checked(*args: P.args, **kwargs: P.kwargs) -> R:
        known = parameters(function)
        for name in sorted(kwargs.keys() - known):
            ours = _OTHER_NAMES.get(name, "")
            hint = f" Use {ours}." if ours.partition("=")[0] in known else suggestion(name, known)
            called = function.__qualname__.removesuffix(".__init__")
            if reason := why_not_taken(name, called.partition(".")[0]):
                hint = f" {reason}"
            raise TypeError(
                f"{called}() got an unknown argument {name!r}.{_ELSEWHERE.get(name, hint)} "
                f"Its arguments are {listed(sorted(known - {'self'}), most=40)}."
            )
        return function(*args, **kwargs)

    return _checked
