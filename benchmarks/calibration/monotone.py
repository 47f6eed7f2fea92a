"""Monotone networks, and GLMs by mini-batches"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers

N_ROWS = 500
INCREASING = {"step": "increasing", "idle": "increasing"}
COEFFICIENTS = pd.Series({"Intercept": -0.5, "step": 0.8, "idle": 0.0, "free": -0.4})


def mean_of(rows):
    """`idle` has no effect, so its weights lie on their bounds about half the time."""
    return np.tanh(2 * rows["step"]) + 0.6 * np.abs(rows["free"])


def variables(rng):
    return pd.DataFrame(rng.normal(size=(N_ROWS, 3)), columns=["step", "idle", "free"])


def curved(rng):
    rows = variables(rng)
    return rows.assign(y=rng.normal(mean_of(rows)))


def average_effects(hidden, names, rows):
    formula = "y ~ step + idle + free"
    fit = gb.fit(formula, rows, family="gaussian", hidden=hidden, monotone=INCREASING)
    effects = fit.effects().loc[names]
    rises = [(mean_of(rows.assign(**{v: rows[v] + 1e-6})) - mean_of(rows)).mean() for v in names]
    return covers(effects["conf_low"], effects["conf_high"], 1e6 * np.array(rises))


def logistic(rng):
    rows = variables(rng)
    log_odds = rows.assign(Intercept=1.0)[COEFFICIENTS.index] @ COEFFICIENTS
    return rows.assign(y=rng.binomial(1, expit(log_odds)))


def by_mini_batches(rows):
    fit = gb.fit("y ~ step + idle + free", rows, method="sgd", batch_size=100, maxiter=50)
    return covers(*fit.conf_int().to_numpy().T, COEFFICIENTS)


DESIGNS = [
    *(
        Design(
            f"Monotone network, hidden={hidden!r}, {N_ROWS} rows: the average effect of {which}",
            Measure.COVERAGE,
            curved,
            partial(average_effects, hidden, [name]),
            runs=runs,
        )
        for hidden, runs in [(4, 100), ("auto", 60)]
        for name, which in [("step", "a variable that rises"), ("idle", "one with no effect")]
    ),
    Design(
        f"Logistic regression by SGD, {N_ROWS} rows: coefficients",
        Measure.COVERAGE,
        logistic,
        by_mini_batches,
        runs=400,
    ),
]
