"""Every kind of results answers each public member of `Results`, or refuses it with a way out."""

import inspect
import re
import warnings

import pytest
from saved_models import IMAGES, MAKERS, NEW_ROWS, fit_of, rows_of

import glmnet_bridge as gb

MEMBERS = sorted(name for name in dir(gb.Results) if not name.startswith("_"))


def arguments_of(member, kind, folder):
    """Return the arguments of a call that makes sense, and is quick."""
    fit = fit_of(kind)
    variables = list(getattr(getattr(fit, "_spec", None), "variables", ())) or ["x"]
    new = IMAGES if kind == "images" else NEW_ROWS
    first_is_zero = "no coefficients"
    if member in ("t_test", "wald_test") and hasattr(fit, "bse"):
        first_is_zero = [[1] + [0] * (fit.bse.size - 1)]
    positional = {
        **dict.fromkeys(["effect_curve", "means", "actual_expected"], variables[:1]),
        **dict.fromkeys(["predict", "get_prediction"], (new,)),
        **dict.fromkeys(["t_test", "wald_test"], (first_is_zero,)),
        **dict.fromkeys(["save", "to_onnx"], (folder / "file",)),
        "reri": [*variables, "z"][:2],
        "survival": [new, 1.0],
        "cumulative_incidence": [2 if kind == "cox_causes" else None, new, 1.0],
        "with_data": [rows_of(kind)],
        "bootstrap": [2],
    }
    return positional.get(member, ()), {"bootstrap": 2} if member == "validate" else {}


def is_refusal(error):
    """Say whether the package raised an error on purpose, with a second sentence on what to do."""
    last = inspect.getinnerframes(error.__traceback__)[-1]
    is_ours = last.frame.f_globals["__name__"].startswith("glmnet_bridge")
    is_meant = is_ours and last.code_context[0].lstrip().startswith("raise")
    return is_meant and bool(re.search(r"[.:] \S|which has none", str(error)))


@pytest.mark.parametrize("kind", [kind for kind in MAKERS if kind != "comparison"])
def test_every_member_answers_or_refuses(kind, tmp_path):
    fit = fit_of(kind)  # outside the try, so that a maker which fails is not taken for a refusal
    faults = {}
    for member in MEMBERS:
        try:
            with warnings.catch_warnings(action="ignore"):
                value = getattr(fit, member)
                if inspect.isfunction(getattr(gb.Results, member)):
                    positional, keywords = arguments_of(member, kind, tmp_path)
                    value(*positional, **keywords)
        except Exception as error:
            if not is_refusal(error) or "has no attribute" in str(error):
                faults[member] = repr(error)
    assert faults == {}
