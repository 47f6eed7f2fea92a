"""Absorbed effects

Each person has an effect of their own, with which the predictor is correlated.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers, rejects


def logit(rng, eta):
    return rng.logistic(size=len(eta)) < eta


def probit(rng, eta):
    return rng.normal(size=len(eta)) < eta


def cloglog(rng, eta):
    return -rng.gumbel(size=len(eta)) < eta - 0.6


def ordered(rng, eta):
    return np.digitize(eta + rng.logistic(size=len(eta)), [-1, 0.5, 1.5])


def classes(rng, eta):
    return np.argmax(np.outer(eta, [0, 1, -0.5]) + rng.gumbel(size=(len(eta), 3)), axis=1)


def overdispersed(rng, eta):
    return rng.poisson(np.exp(1 + eta) * rng.gamma(2, 0.5, len(eta)))


def mostly_inactive(rng, eta):
    return overdispersed(rng, eta) * (np.arange(len(eta)) < 0.4 * len(eta))


def amounts_or_zeros(rng, eta):
    return rng.gamma(2, np.exp(eta)) * (rng.random(len(eta)) < 0.7)


def panel(rng, response, n_people, n_waves, slope, scale=1.0, wave_sd=0.0):
    """`scale` multiplies the effects, to suit the link."""
    person, wave = np.divmod(np.arange(n_people * n_waves), n_waves)
    own = rng.normal(size=n_people)[person] + wave_sd * rng.normal(size=n_waves)[wave]
    x = own / 2 + rng.normal(size=len(person))
    eta = scale * own + slope * x
    table = pd.DataFrame({"y": response(rng, eta), "x": x, "person": person, "wave": wave})
    return table.assign(z=rng.normal(size=len(x)), effect=slope * expit(eta) * expit(-eta))


def slope_is_covered(table, slope, **options):
    row = gb.fit("y ~ x", table, **{"absorb": "person"} | options).tidy()
    row = row[row.index.get_level_values(-1) == "x"].iloc[0]
    return covers(row["conf_low"], row["conf_high"], slope)


def coverage(name, response, n_people, n_waves, slope, runs, scale=1.0, wave_sd=0.0, **options):
    return Design(
        f"{name}, {n_people} people in {n_waves} waves: a slope of {slope:g}",
        Measure.COVERAGE,
        lambda rng: panel(rng, response, n_people, n_waves, slope, scale, wave_sd),
        partial(slope_is_covered, slope=slope, **options),
        partial(slope_is_covered, slope=slope, bias_correction=False, **options),
        runs,
    )


def useless_term(table, **options):
    return rejects(gb.fit("y ~ x + z", table, absorb="person", **options).pvalues["z"])


def likelihood_ratio(table, **options):
    fits = (gb.fit(each, table, absorb="person", **options) for each in ("y ~ x", "y ~ x + z"))
    return rejects(gb.anova(*fits)["pvalue"].iloc[-1])


def average_effect(table, **options):
    row = gb.fit("y ~ x", table, absorb="person", **options).effects("x").iloc[0]
    return covers(row["conf_low"], row["conf_high"], table["effect"].mean())


def logit_design(name, measure, n_waves, slope, method, runs):
    return Design(
        f"Logit, 300 people in {n_waves} waves: {name}",
        measure,
        lambda rng: panel(rng, logit, 300, n_waves, slope),
        method,
        partial(method, bias_correction=False),
        runs,
    )


def weak_slope(table, **options):
    return rejects(gb.fit("y ~ x", table, absorb="person", **options).pvalues["x"])


DESIGNS = [
    coverage("Logit", logit, 300, 6, 1, 600),
    coverage("Logit", logit, 400, 4, 2, 500),
    coverage("Logit, clustered", logit, 300, 6, 1, 400, cluster="person"),
    coverage("Logit, waves too", logit, 200, 8, 1, 500, wave_sd=0.5, absorb=["person", "wave"]),
    coverage("Probit", probit, 300, 6, 0.6, 600, scale=0.6, link="probit"),
    coverage("Complementary log-log", cloglog, 300, 6, 0.6, 600, scale=0.6, link="cloglog"),
    coverage("Ordinal", ordered, 200, 6, 1, 250, family="ordinal"),
    coverage("Multinomial", classes, 200, 6, 1, 250, family="multinomial"),
    coverage("Negative binomial", overdispersed, 200, 4, 0.5, 400, 0.5, family="negative_binomial"),
    coverage(
        "Gamma hurdle", amounts_or_zeros, 200, 6, 0.5, 200, family="gamma", link="log", hurdle="~ 1"
    ),
    logit_design("a useless term", Measure.SIZE, 4, 1, useless_term, 600),
    logit_design("a slope of 0.2", Measure.POWER, 6, 0.2, weak_slope, 400),
    logit_design(
        "the likelihood ratio of a useless term", Measure.SIZE, 4, 1, likelihood_ratio, 400
    ),
    logit_design("the average effect", Measure.COVERAGE, 6, 1, average_effect, 500),
    logit_design("the average effect", Measure.COVERAGE, 4, 1, average_effect, 500),
    Design(
        "Quasi-Poisson, 60 of 100 people all zeros: a useless term",
        Measure.SIZE,
        lambda rng: panel(rng, mostly_inactive, 100, 8, 0.0, scale=0.0),
        partial(useless_term, family="quasipoisson"),
        partial(useless_term, family="quasipoisson", bias_correction=False),
        500,
    ),
]
