"""The models whose inference R has done, in fixtures/inference.R."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import glmnet_bridge as gb

R = json.loads((Path(__file__).parent / "fixtures" / "inference.json").read_text())
DATA, NEW = pd.DataFrame(R["data"]), pd.DataFrame(R["new"])
CASES = {
    "logit": ("yes ~ g + x + z", {}),
    "probit": ("yes ~ g * x", {"link": "probit"}),
    "grouped": ("wins + losses ~ g + x + z", {}),
    "poisson": ("count ~ g + x + z", {"family": "poisson", "exposure": "t"}),
    "quasipoisson": ("count ~ g * x + z", {"family": "quasipoisson", "weights": "w"}),
    "gamma": ("amount ~ g + x + z", {"family": "gamma", "link": "log", "weights": "w"}),
    "inverse_gaussian": ("amount ~ g + x", {"family": "inverse_gaussian", "link": "log"}),
    "gaussian": ("level ~ g + x * z", {"family": "gaussian", "weights": "w"}),
    "negative_binomial": ("count ~ g + x + z + offset(log(t))", {"family": "negative_binomial"}),
    "aliased": ("count ~ g + x + twice + z", {"family": "poisson"}),
}
REPEATED = DATA.loc[DATA.index.repeat(DATA["f"])]
#: Level "d" has no events, so its coefficient is minus infinity.
SEPARATED = pd.concat([DATA, DATA.head(5).assign(g="d", yes=0, count=0)], ignore_index=True)
#: A risk model whose optimum has a fitted risk of 1.
BOUNDARY = pd.DataFrame({"x": np.arange(10.0), "y": [0, 0, 1, 0, 0, 1, 1, 1, 1, 1]})


def quietly(formula, data=DATA, **arguments):
    with warnings.catch_warnings():
        for category in (gb.AliasingWarning, gb.SeparationWarning, gb.ConvergenceWarning):
            warnings.simplefilter("ignore", category)
        return gb.fit(formula, data, **arguments)


def fit_case(name, data=DATA, **more):
    formula, arguments = CASES[name]
    return quietly(formula, data, **arguments | more)


def in_r_order(fit):
    """Return the estimable coefficients' names, with main effects first as R has them."""
    return sorted(fit.params.dropna().index, key=lambda label: ":" in label)


def timestamps():
    """Return rows with a cubic in a huge `stamp`, which spans what one in `unit` does."""
    unit = np.arange(len(DATA)) - 30.0
    return DATA.assign(unit=unit / 32, stamp=unit + 20_000)


RAW_CUBIC = "count ~ g + stamp + I(stamp**2) + I(stamp**3)"
UNIT_CUBIC = "count ~ g + unit + I(unit**2) + I(unit**3)"
