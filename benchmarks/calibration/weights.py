"""Weights, amounts and surveys"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers
from benchmarks.calibration.absorbed import classes, ordered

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


def amounts(rng, decimals=2):
    x = rng.normal(size=500)
    y = rng.gamma(2, 50 * np.exp(SLOPE * x)).round(decimals)
    return pd.DataFrame({"y": y, "x": x, "w": 1.0})


def small_sample(rng, response):
    x = rng.normal(size=150)
    return pd.DataFrame({"y": response(rng, SLOPE * x), "x": x, "w": rng.lognormal(size=150)})


def counts_or_zeros(rng, eta):
    return rng.poisson(np.exp(0.5 + eta)) * (rng.random(len(eta)) < 0.7)


def precise_means(rng):
    x = rng.normal(size=40)
    sizes = rng.integers(1, 30, 40)
    return pd.DataFrame({"y": SLOPE * x + rng.normal(size=40) / np.sqrt(sizes), "x": x, "w": sizes})


def slope_is_covered(table, **options):
    rows = gb.fit("y ~ x", table, weights="w", **options).tidy()
    row = rows[rows.index.get_level_values(-1) == "x"].iloc[0]
    return covers(row["conf_low"], row["conf_high"], SLOPE)


def weighted(name, simulate, family, **options):
    default = partial(slope_is_covered, family=family, **options)
    conventional = partial(default, cov_type="nonrobust")
    return Design(name, Measure.COVERAGE, simulate, default, conventional, runs=600)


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


def small_strata(rng):
    """There are 10 strata of three units, and half of the variance of x is between the units."""
    unit = np.repeat(np.arange(30), 10)
    x = (rng.normal(size=30)[unit] + rng.normal(size=300)) / np.sqrt(2)
    y = SLOPE * x + rng.normal(0, 0.5, 30)[unit] + rng.normal(size=300)
    table = pd.DataFrame({"y": y, "x": x, "unit": unit, "stratum": unit // 3})
    return table.assign(w=rng.uniform(100, 3000, 300))


def slope_beside_strata(table, **options):
    design = {"survey_weights": "w", "survey_strata": "stratum", "cluster": "unit"}
    fit = gb.fit("y ~ x + C(stratum)", table, family="gaussian", **design, **options)
    return covers(*fit.conf_int().loc["x"], SLOPE)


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
    weighted("Poisson fit of amounts in whole dollars", partial(amounts, decimals=0), "poisson"),
    *(
        weighted(
            f"{name} with sampling weights, 150 rows",
            partial(small_sample, response=response),
            **options,
        )
        for name, response, options in [
            ("Ordinal", ordered, {"family": "ordinal"}),
            ("Multinomial", classes, {"family": "multinomial"}),
            ("Zero-inflated Poisson", counts_or_zeros, {"family": "poisson", "zero": "~ 1"}),
            ("Poisson hurdle", counts_or_zeros, {"family": "poisson", "hurdle": "~ x"}),
        ]
    ),
    *(
        Design(
            f"Survey: the mean of a subgroup in {count} of 30 units",
            Measure.COVERAGE,
            partial(survey, n_units_in_subgroup=count),
            subgroup_mean,
            partial(subgroup_mean, use_t=True),
        )
        for count in (2, 8)
    ),
    Design(
        "Survey: a slope beside an effect for each stratum of 3 units",
        Measure.COVERAGE,
        small_strata,
        slope_beside_strata,
        partial(slope_beside_strata, use_t=True),
        runs=600,
    ),
    Design(
        "Survey of half a finite population: its mean",
        Measure.COVERAGE,
        half_of_a_population,
        population_mean,
    ),
]
