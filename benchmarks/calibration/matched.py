"""Matched sets with smooths, random effects and networks.

Each set has one case and three controls. `x` raises the log odds by 0.5, and `z` has no effect.
"""

from functools import partial

import numpy as np
import pandas as pd

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers, rejects

SLOPE = 0.5
SET_SIZE = 4
N_CENTRES = 15


def sets(rng, n_sets, wave=0.0, slope_sd=0.0):
    """`v` has a `wave` of some height. The slope of `x` may vary among centres of whole sets."""
    rows = pd.DataFrame(rng.standard_normal((n_sets * SET_SIZE, 3)), columns=["x", "z", "v"])
    rows["set"] = np.arange(n_sets).repeat(SET_SIZE)
    rows["centre"] = rows["set"] % N_CENTRES
    slopes = rng.normal(SLOPE, slope_sd, N_CENTRES)[rows["centre"]]
    log_odds = slopes * rows.x + wave * np.sin(1.5 * rows.v)
    utilities = (log_odds + rng.gumbel(size=len(rows))).groupby(rows["set"])
    rows["case"] = utilities.rank() == SET_SIZE
    return rows


def smooth_of_no_effect(rows):
    fit = gb.fit("case ~ x + s(z) + s(v) + strata(set)", rows)
    return rejects(fit.smooths.loc["s(z)", "pvalue"])


def mean_slope(rows, **options):
    fit = gb.fit("case ~ x + (0 + x | centre) + strata(set)", rows, **options)
    return covers(*fit.conf_int().loc["x"], SLOPE)


def effects_of_network(rows):
    fit = gb.fit("case ~ x + z + v + strata(set)", rows, hidden=3, progress=False)
    effects = fit.tidy().loc[["x", "z"]]
    return covers(effects["conf_low"], effects["conf_high"], [SLOPE, 0])


DESIGNS = [
    Design(
        "A smooth of no effect, 150 sets",
        Measure.SIZE,
        partial(sets, n_sets=150, wave=1.0),
        smooth_of_no_effect,
        runs=400,
    ),
    Design(
        f"The mean of a random slope, 300 sets in {N_CENTRES} centres",
        Measure.COVERAGE,
        partial(sets, n_sets=300, slope_sd=0.4),
        mean_slope,
        partial(mean_slope, use_t=False),
        runs=300,
    ),
    Design(
        "A network's average effects beside a wave, 150 sets",
        Measure.COVERAGE,
        partial(sets, n_sets=150, wave=1.0),
        effects_of_network,
        runs=100,
    ),
]
