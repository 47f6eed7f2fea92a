"""Fits whose files in format 2 gave away their rows.

Release 0.2.0 ran this file to write tests/fixtures/revealing. No later release can.
"""

import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import glmnet_bridge as gb

REVEALING = Path(__file__).parent / "fixtures" / "revealing"
N_PEOPLE = 1230


def people():
    """Three to a postcode, and matched in pairs. A few have a job that nobody else has."""
    rng, person = np.random.default_rng(7), np.arange(N_PEOPLE)
    jobs = np.where(
        person < 12, [f"rare job {at}" for at in person], rng.choice(["cook", "vet"], N_PEOPLE)
    )
    return pd.DataFrame(
        {
            "person": person,
            "postcode": rng.permutation(N_PEOPLE) % 410,
            "pair": [f"pair {at // 2}" for at in person],
            "case": person % 2,
            "job": jobs,
            "salary": rng.integers(20_000, 150_000, N_PEOPLE),
            "hired": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(0, 2000, N_PEOPLE), "D"),
            "x": rng.normal(size=N_PEOPLE),
            "pay": rng.lognormal(1, 0.5, N_PEOPLE),
        }
    )


PEOPLE = people()
FEW = PEOPLE[:60]


def gaussian(formula, rows=FEW, **arguments):
    return gb.fit(formula, rows, family="gaussian", **arguments)


MAKERS = {
    "scores": lambda: gaussian("pay ~ x + C(postcode)", PEOPLE, cluster="person"),
    "columns": lambda: gaussian("pay ~ salary + hired"),
    "pooled": lambda: gaussian("pay ~ x + lump(job, min_count=10)"),
    "pooled_network": lambda: gaussian("pay ~ x + lump(job, min_count=10)", hidden=2, penalty=1),
    "matched": lambda: gb.fit("case ~ x + strata(pair)", FEW),
    "perceptron": lambda: gb.classic.Perceptron("I(x > 0.5) ~ x", FEW).fit(maxiter=30),
    "folds": lambda: gb.compare(
        {"x": gaussian("pay ~ x", FEW[:25]), "null": gaussian("pay ~ 1", FEW[:25])}, folds=25
    ),
}


@cache
def fit_of(name):
    with warnings.catch_warnings(action="ignore", category=gb.ConvergenceWarning):
        return MAKERS[name]()


def answers(results):
    if isinstance(results, gb.Comparison):
        numbers = [results.table[["cv_deviance", "difference"]]]
    else:
        numbers = [results.predict(FEW), getattr(results, "bse", [])]
    flat = np.concatenate([np.ravel(table) for table in numbers])
    return {"summary": results.summary().as_text(), "numbers": flat.tolist()}


if __name__ == "__main__":
    assert gb.__version__ == "0.2.0"
    for name in MAKERS:
        fit_of(name).save(REVEALING / f"{name}.gb")
    expected = {name: answers(fit_of(name))["numbers"] for name in MAKERS}
    (REVEALING / "expected.json").write_text(json.dumps(expected) + "\n")
