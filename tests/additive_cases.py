"""The rows of the additive models' tests, and what mgcv makes of them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import glmnet_bridge as gb

FIXTURES = Path(__file__).parent / "fixtures"
R = json.loads((FIXTURES / "smooths.json").read_text())
DATA = pd.read_csv(FIXTURES / "smooths.csv").rename(columns={"class": "kind"})
DATA["site"], DATA["copies"] = np.arange(len(DATA)) % 40, 1 + np.arange(len(DATA)) % 3
DATA["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.rint(DATA["x"] * 10_000), "D")
DATA["band"] = pd.cut(DATA["x"], np.linspace(0, 1, 7))


def gaussian(formula, data=DATA, **options):
    return gb.fit(formula, data, family="gaussian", **options)


def notes_of(fit):
    return " ".join(fit.summary().notes)
