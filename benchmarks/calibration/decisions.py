"""Calibration curves, and the rating table of frequency times severity.

A curve's band is checked at five points along it, from one end to the other.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers
from glmnet_bridge.plots.calibration_curve import calibration_curve
from glmnet_bridge.plots.series import read_series

POINTS = [0, 25, 50, 75, 99]


def calibrated(predicted):
    return predicted


def bent(predicted):
    score = logit(predicted)
    return expit(0.8 * score + 0.5 * np.tanh(score + 1.5))


def defaults(rng, n, truth=calibrated):
    score = rng.normal(-1.5, 1, n)
    return pd.DataFrame({"score": score, "y": rng.random(n) < truth(expit(score))})


def defaults_by_site(rng):
    """A site's rows share part of their score, and most of their luck."""
    site = np.arange(600) // 20
    score = rng.normal(-1, 0.7, 30)[site] + rng.normal(0, 0.7, 600)
    luck = np.where(rng.random(600) < 0.6, rng.random(30)[site], rng.random(600))
    return pd.DataFrame({"score": score, "y": luck < expit(score), "site": site})


def claims(rng, n=3000, as_costs=False):
    score = rng.normal(-1.5, 0.5, n)
    years = rng.uniform(0.1, 1, n)
    counts = rng.poisson(years * np.exp(score) * rng.gamma(2, 0.5, n))
    return pd.DataFrame(
        {"score": score, "years": years, "y": rng.gamma(counts) if as_costs else counts}
    )


def curve_covers(sample, truth=calibrated, **options):
    fit = gb.fit("y ~ 0 + offset(score)", sample, **options)
    ((_, scored, units),) = read_series(fit, None, "raise", gb.Results, "a fit")
    if (curve := calibration_curve(scored, units)) is None:
        return np.nan
    return covers(curve.low, curve.high, truth(curve.predicted))[POINTS]


def book(rng, n=2000):
    age = rng.integers(18, 70, n)
    counts = rng.poisson(0.2 * np.where(age < 30, 2, 1))
    cost = rng.gamma(counts, np.where(age < 45, 100, 150))
    return pd.DataFrame({"age": age, "claims": counts, "cost": cost})


def premium_table(sample):
    frequency = gb.fit("claims ~ band(age, [30])", sample, family="poisson")
    options = {"family": "gamma", "link": "log", "weights": "claims"}
    severity = gb.fit("I(cost / claims) ~ band(age, [45])", sample[sample.claims > 0], **options)
    table = gb.product(frequency, severity).relativities({"age": 20}).drop(("age", "<30"))
    return covers(table["conf_low"], table["conf_high"], [40, 0.5, 0.75])


CURVES = {
    "300 binary rows": (partial(defaults, n=300), {}),
    "3,000 rows of a miscalibrated score": (partial(defaults, n=3000, truth=bent), {"truth": bent}),
    "30 clusters": (defaults_by_site, {"cluster": "site"}),
    "overdispersed claims": (claims, {"family": "poisson", "exposure": "years"}),
    "claim costs": (partial(claims, as_costs=True), {"family": "tweedie", "exposure": "years"}),
}
DESIGNS = [
    *(
        Design(
            f"Calibration curve: {name}",
            Measure.COVERAGE,
            draw,
            partial(curve_covers, **options),
            runs=400,
        )
        for name, (draw, options) in CURVES.items()
    ),
    Design("`relativities` of a product", Measure.COVERAGE, book, premium_table, runs=400),
]
