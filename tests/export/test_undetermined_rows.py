"""An export has no value for the rows that `predict` leaves NaN as undetermined."""

import warnings

import numpy as np
import pandas as pd
import pytest
from export_cases import check

import glmnet_bridge as gb

CELLS = pd.DataFrame({"a": list("ppqq"), "b": list("uvuv")})
THREE_CELLS = pd.concat([CELLS[:3]] * 2).assign(y=[1, 2, 4, 2, 4, 5])
LINE = pd.DataFrame({"x": np.arange(-2, 14, 0.5)})
POINTS = np.random.default_rng(2).normal(size=(80, 2))
PLANE = pd.DataFrame(POINTS, columns=["x", "z"]).assign(y=POINTS.sum(axis=1) > 0)
CASES = {
    "empty cell": ("y ~ a * b", THREE_CELLS, {"family": "poisson"}, CELLS),
    "groupings apart": (
        "y ~ 1",
        pd.concat([CELLS[::3]] * 2).assign(y=[1, 2, 3, 5]),
        {"family": "poisson", "absorb": ["a", "b"]},
        CELLS,
    ),
    "gap": ("y ~ x", {"x": [0, 1, 5, 9.0], "y": [0, 0, 1, 1]}, {}, LINE),
    "plane": ("y ~ x + z", PLANE[:15], {}, PLANE),
    "classes": (
        "y ~ x",
        {"x": [0, 1, 5, 6, 10, 11.0], "y": list("aabbcc")},
        {"family": "multinomial"},
        LINE,
    ),
    "negative mean": (
        "y ~ x",
        {"x": [1, 2, 3, 4.0], "y": [9, 7, 6, 3]},
        {"family": "poisson", "link": "identity"},
        LINE,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_same_rows_have_no_value(name):
    formula, training, options, new = CASES[name]
    with warnings.catch_warnings(action="ignore"):
        fit = gb.fit(formula, training, **options)
        assert fit.predict(new).isna().any(axis=None)
    check(fit, new)
