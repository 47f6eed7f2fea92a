"""Older formats as the present one. This works on plain data, so no change to a class can reach it.

Format 1 tagged each record with its kind. Most have kept their keys, and only lose the tag.
Format 2 had a kind for each combination of a predictor, a response and a grouping. Format 3 has one
kind for them all, which holds parts. Its other new keys all have defaults.
"""

from functools import partial

import numpy as np

from glmnet_bridge._typing import Plain
from glmnet_bridge.formula.data import encoding
from glmnet_bridge.storage.document import Readers

Saved = dict[str, Plain]

_UNCHANGED = (
    *("status", "graph", "formula", "frame", "row counts", "goodness", "basis", "separation"),
    *("control", "schedule", "glm options", "multinomial options", "classes", "network options"),
    *("network weights", "architecture", "input scaling", "penalty choice", "penalty candidate"),
    *("penalty rule", "variables", "variable row", "path estimate", "path options", "path trace"),
    *("path validation", "path point", "numbers by name", "pixel scale", "label coding"),
    "image score",
)
_MODELS = (
    *("glm", "multinomial", "network", "multinomial network", "path", "penalised", "images"),
    *("penalised multinomial", "comparison", "mcculloch-pitts", "perceptron", "circuit"),
    *("sigmoid neuron", "kernel mean"),
)


def _dense(matrix: Plain) -> Plain:
    return None if matrix is None else {"form": "dense", "matrix": matrix}


def _family(pair: Plain) -> Saved:
    name, settings = pair
    return {"name": name, "link": settings.pop("link"), "settings": settings}


def _glm_estimate(old: Saved) -> Saved:
    classes = old.pop("classes", {"n_classes": 1, "reference": None})
    basis = old.pop("basis")
    linear = {"n_predictors": classes["n_classes"], "held": classes["reference"], "basis": basis}
    if "aliased" not in old:  # a multinomial's basis lacked only those columns
        old["aliased"] = np.setdiff1d(np.arange(basis["n_columns"]), basis["kept"])
    old["predictor"] = linear | {"coefs": old.pop("coefs")}
    return old | {"inverse_information": _dense(old["inverse_information"])}


def _multinomial(formula: Saved, reference: int | None = None) -> Saved:
    """Return the family that format 1 left unsaid."""
    classes = encoding.decode(formula["response"]["classes"])
    chosen = None if reference is None else classes[reference]
    settings = {"reference": chosen, "classes": classes}
    return {"name": "multinomial", "link": "logit", "settings": settings}


def _model(kind: str, old: Saved) -> Saved:
    if "spec" in old:
        old["formula"] = old.pop("spec")
    if kind == "multinomial":
        family = _multinomial(old["formula"], old["options"].pop("reference"))
        old["family"] = old["options"]["family"] = family
    elif kind == "multinomial network":
        old["family"] = old["given_family"] = _multinomial(old["formula"])
    elif kind == "penalised multinomial":
        old["family"] = old["point"]["options"]["family"] = _multinomial(old["formula"])
    elif kind == "path" and old["estimate"]["family"] is None:
        old["estimate"]["family"] = old["options"]["family"] = _multinomial(old["formula"])
    return {"kind": kind, **old}


FORMAT_1: Readers = {
    **dict.fromkeys(_UNCHANGED, lambda old: old),
    **{kind: partial(_model, kind) for kind in _MODELS},
    **dict.fromkeys(["iteration", "epoch"], lambda old: list(old.values())),
    **dict.fromkeys(["glm estimate", "multinomial estimate"], _glm_estimate),
    "network estimate": lambda old: (
        old | {"form": "single", "inverse_information": _dense(old["inverse_information"])}
    ),
    "sandwich": lambda old: old | {"covariance": _dense(old["covariance"])},
    "kernel": lambda pair: {"name": pair[0], "settings": pair[1]},
    "family": _family,
}


#: The main part of each kind of format 2, and the keys that it takes.
_MAIN_PARTS = {
    **dict.fromkeys(
        (
            *("glm", "multinomial", "conditional"),
            *("mixed", "mixed multinomial", "absorbed", "absorbed multinomial"),
        ),
        ("coefficients", ("estimate", "options")),
    ),
    **dict.fromkeys(
        ("network", "multinomial network", "mixed network"),
        ("network", ("estimate", "options", "given_family")),
    ),
    **dict.fromkeys(("penalised", "penalised multinomial"), ("elastic net", ("point",))),
}


def format_2_as_3(model: Saved) -> Saved:
    """Gather the keys of a fitted model into its parts."""
    _drop_sampling_weights(model)
    kind = model["kind"]
    if kind not in _MAIN_PARTS:
        return model
    main, keys = _MAIN_PARTS[kind]
    parts = {main: {key: model.pop(key) for key in keys}}
    if main == "network":
        parts[main]["sandwich"] = parts[main]["estimate"].pop("sandwich", None)
    if kind == "mixed network":
        parts[main]["groups"] = {"linear": model.pop("linear"), "shifts": model.pop("shifts")}
    statistics = model["statistics"]
    if statistics.get("smooth_tests") is None:
        statistics.pop("smooth_tests", None)
    else:
        parts["smooths"] = {}
    if "variances" in model:
        parts["random effects"] = {"variances": model.pop("variances")}
    if "rank_is_exact" in model:
        parts["absorbed effects"] = {"rank_is_exact": model.pop("rank_is_exact")}
        statistics.pop("n_trials", None)
    if kind == "conditional":
        parts["matched sets"] = {}
    if (distilled := model.pop("distilled", None)) is not None:
        parts["distilled"] = distilled
    return model | {"kind": "fit", "parts": parts}


def _drop_sampling_weights(saved: Plain) -> None:
    """Remove a statistic that served only a warning. A path has one for each of its points."""
    if isinstance(saved, dict) and "goodness" in saved:
        saved.pop("sampling_weight", None)
    elif isinstance(saved, dict | list):
        for item in saved.values() if isinstance(saved, dict) else saved:
            _drop_sampling_weights(item)
