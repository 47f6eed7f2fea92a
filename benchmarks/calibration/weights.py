"""Weights, amounts and surveys"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers

SLOPE = 0.5


def sampled_people(rng, whole=False):
    x = rng.normal(size=500)
    weights = rng.uniform(5_000, 60_000, 500)
    y = rng.logistic(size=500) < SLOPE * x
    return pd.DataFrame({"y": y, "x": x, "w": weights.round() if whole else weights})


def treated_people(rng, binary, stabilised=False):
    """The treatment x is confounded, and each row has the inverse of its propensity."""
    confounder = rng.normal(size=500)
    propensity = expit(confounder - 1)
    x = rng.random(500) < propensity
    weights = np.where(x, 1 / propensity, 1 / (1 - propensity))
    if stabilised:
        weights *= np.where(x, x.mean(), 1 - x.mean())
    y = SLOPE * x + confounder / 2 + rng.normal(size=500)
    if binary:
        y = rng.logistic(size=500) < SLOPE * x
    return pd.DataFrame({"y": y, "x": 1.0 * x, "w": weights})


def sampled_counts(rng):
    x = rng.normal(size=300)
    return pd.DataFrame({"y": rng.poisson(np.exp(SLOPE * x)), "x": x, "w": rng.lognormal(size=300)})


def amounts(rng):
    x = rng.normal(size=500)
    return pd.DataFrame({"y": rng.gamma(2, 50 * np.exp(SLOPE * x)), "x": x, "w": 1.0})


def precise_means(rng):
    x = rng.normal(size=40)
    sizes = rng.integers(1, 30, 40)
    return pd.DataFrame({"y": SLOPE * x + rng.normal(size=40) / np.sqrt(sizes), "x": x, "w": sizes})


def slope_is_covered(table, **options):
    low, high = gb.fit("y ~ x", table, weights="w", **options).conf_int().loc["x"]
    return covers(low, high, SLOPE)


def weighted(name, simulate, family):
    default = partial(slope_is_covered, family=family)
    return Design(name, Measure.COVERAGE, simulate, default, partial(default, cov_type="nonrobust"))


def survey(rng, n_units_in_subgroup):
    """There are 15 strata of two units. The subgroup lives in the first few units."""
    unit = np.repeat(np.arange(30), 20)
    y = rng.normal(0, 0.5, 30)[unit] + rng.normal(size=600)
    table = pd.DataFrame({"y": y, "unit": unit, "stratum": unit // 2})
    return table.assign(w=rng.uniform(100, 3000, 600), remote=unit < n_units_in_subgroup)


def subgroup_mean(table, **options):
    design = {"survey_weights": "w", "survey_strata": "stratum", "cluster": "unit"}
    fit = gb.fit("y ~ remote", table, family="gaussian", **design, **options)
    row = fit.effect_curve("remote").loc[True]
    return covers(row["conf_low"], row["conf_high"], 0.0)


def half_of_a_population(rng):
    """Draw 20 of the 40 units in each of three strata."""
    values = rng.normal(size=(3, 40))
    stratum = np.repeat(np.arange(3), 20)
    return pd.DataFrame({"y": values[:, :20].ravel(), "stratum": stratum, "mean": values.mean()})


def population_mean(table):
    sizes = np.full(len(table), 40)
    fit = gb.fit("y ~ 1", table, family="gaussian", survey_strata="stratum", survey_fpc=sizes)
    return covers(*fit.conf_int().iloc[0], table["mean"].iloc[0])


DESIGNS = [
    weighted("Logit with sampling weights", sampled_people, "binomial"),
    weighted("Logit with whole sampling weights", partial(sampled_people, whole=True), "binomial"),
    weighted("Logit with propensity weights", partial(treated_people, binary=True), "binomial"),
    weighted("Gaussian with propensity weights", partial(treated_people, binary=False), "gaussian"),
    weighted(
        "Gaussian with stabilised propensity weights",
        partial(treated_people, binary=False, stabilised=True),
        "gaussian",
    ),
    weighted("Gaussian with precision weights, 40 rows", precise_means, "gaussian"),
    weighted("Poisson with sampling weights", sampled_counts, "poisson"),
    weighted("Poisson fit of amounts", amounts, "poisson"),
    *(
        Design(
            f"Survey: the mean of a subgroup in {count} of 30 units",
            Measure.COVERAGE,
            partial(survey, n_units_in_subgroup=count),
            subgroup_mean,
            partial(subgroup_mean, use_t=True),
        )
        for count in (2, 4, 8)
    ),
    Design(
        "Survey of half a finite population: its mean",
        Measure.COVERAGE,
        half_of_a_population,
        population_mean,
    ),
]
