"""Hurdle models of counts with an exposure"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers

TRUTH = pd.Series({"Intercept": 0.2, "x": 0.4, "hurdle:Intercept": -0.5, "hurdle:x": 0.3})
THETA = 2.0
N_ROWS = 150
NEW = pd.DataFrame({"x": [-1.0, 0.0, 1.0], "years": [0.25, 1.0, 2.0]})


def distribution(family, mean):
    if family == "poisson":
        return stats.poisson(mean)
    return stats.nbinom(THETA, THETA / (THETA + mean))


def parts(rows, family):
    """Return the chance of crossing the hurdle, and the counts' distribution before truncation."""
    rate = np.exp(TRUTH["hurdle:Intercept"] + TRUTH["hurdle:x"] * rows.x)
    mean = rows.years * np.exp(TRUTH["Intercept"] + TRUTH["x"] * rows.x)
    return distribution(family, rows.years * rate).sf(0), distribution(family, mean)


def simulate(family, n, rng):
    rows = pd.DataFrame({"x": rng.normal(size=n), "years": rng.uniform(0.1, 2, n)})
    crosses, counts = parts(rows, family)
    positive = counts.ppf(rng.uniform(counts.cdf(0), 1))
    return rows.assign(y=positive * (rng.random(n) < crosses))


def fitted(family, rows):
    return gb.fit("y ~ x", rows, family=family, hurdle="~ x", exposure="years")


def coefficients(family, rows):
    low, high = fitted(family, rows).conf_int().loc[TRUTH.index].to_numpy().T
    return covers(low, high, TRUTH)


def means(family, rows):
    crosses, counts = parts(NEW, family)
    table = fitted(family, rows).get_prediction(NEW).summary_frame()
    return covers(table.mean_ci_lower, table.mean_ci_upper, crosses * counts.mean() / counts.sf(0))


DESIGNS = [
    Design(
        f"{label}, {N_ROWS} rows: {quantity.__name__}",
        Measure.COVERAGE,
        partial(simulate, family, N_ROWS),
        partial(quantity, family),
        runs=500,
    )
    for family, label in [("poisson", "Poisson"), ("negative_binomial", "Negative binomial")]
    for quantity in (coefficients, means)
]
