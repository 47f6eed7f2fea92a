"""Random effects in the zero part of a two-part model"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers

TRUTH = pd.Series({"x": 0.3, "zero:Intercept": -0.5, "zero:z": 0.6, "zero:arm": 0.4})
GROUP_SIZE = 20


def simulate(n_groups, rng):
    groups = np.repeat(np.arange(n_groups), GROUP_SIZE)
    x, z = rng.normal(size=(2, len(groups)))
    arm = groups % 2
    log_odds = TRUTH["zero:Intercept"] + TRUTH["zero:z"] * z + TRUTH["zero:arm"] * arm
    log_odds += rng.normal(0, 0.8, n_groups)[groups]
    counts = rng.poisson(np.exp(1.2 + TRUTH["x"] * x + rng.normal(0, 0.3, n_groups)[groups]))
    y = counts * (rng.random(len(groups)) > expit(log_odds))
    return pd.DataFrame({"y": y, "x": x, "z": z, "arm": arm, "g": groups})


def coefficients(names, rows, **options):
    fit = gb.fit("y ~ x + (1 | g)", rows, family="poisson", zero="~ z + arm + (1 | g)", **options)
    low, high = fit.conf_int().loc[names].to_numpy().T
    return covers(low, high, TRUTH[names])


DESIGNS = [
    Design(
        f"Zero-inflated Poisson, {n_groups} groups of {GROUP_SIZE}: coefficients {kind} groups",
        Measure.COVERAGE,
        partial(simulate, n_groups),
        partial(coefficients, names),
        partial(coefficients, names, quadrature=1, use_t=False),
        runs=200,
    )
    for n_groups in (10, 30)
    for kind, names in [("within", ["x", "zero:z"]), ("between", ["zero:Intercept", "zero:arm"])]
]
