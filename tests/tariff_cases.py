"""A small book of policies, and what R makes of it."""

import json
from pathlib import Path

import pandas as pd

import glmnet_bridge as gb

FIXTURES = Path(__file__).parent / "fixtures"
R = json.loads((FIXTURES / "tariff.json").read_text())
BOOK = pd.read_csv(FIXTURES / "tariff.csv")
TRAIN, TEST = BOOK[:300], BOOK[300:]
LAPSE = "lapsed ~ area + fuel + age + power"


def frequency(terms, data=BOOK, **options):
    options = {"family": "poisson", "exposure": "years"} | options
    return gb.fit(f"claims ~ {terms}", data, **options)
