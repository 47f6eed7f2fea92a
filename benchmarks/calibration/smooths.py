"""Tests of smooths.

Each sample has several smooths of no effect, beside a wave. Their rates are averaged.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, rejects

CURVES = "s(a) + s(b) + s(c) + s(d)"
WITH_WAVE = f"s(wave) + {CURVES}"
SURFACES = "s(a) + s(b) + s(a, b) + s(c) + s(d) + s(c, d)"
SURVEY = {"survey_weights": "weight", "survey_strata": "stratum", "cluster": "unit"}


def response(rng, eta, family):
    if family == "gaussian":
        return eta + rng.standard_normal(len(eta))
    if family == "binomial":
        return rng.binomial(1, expit(eta))
    if family == "negative_binomial":
        return rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(eta)))
    utilities = np.outer(eta, [0, 1, -0.5]) + rng.gumbel(size=(len(eta), 3))
    return np.array(list("pqr"))[utilities.argmax(axis=1)]


def independent(rng, n_rows, family, terms=CURVES, height=1.0):
    rows = pd.DataFrame(rng.random((n_rows, 5)), columns=["wave", *"abcd"])
    rows["y"] = response(rng, height * np.sin(2 * np.pi * rows.wave.to_numpy()), family)
    return gb.fit(f"y ~ s(wave) + {terms}", rows, family=family)


def survey(rng, n_strata, units_in_stratum, unit_size, family, height=1.0, terms=WITH_WAVE):
    """Weights vary within and among units. Half of each variable's variance is among them."""
    unit = np.arange(n_strata * units_in_stratum).repeat(unit_size)

    def shared():
        return rng.standard_normal(unit[-1] + 1)[unit]

    def half_shared():
        return (shared() + rng.standard_normal(len(unit))) / np.sqrt(2)

    rows = pd.DataFrame({name: ndtr(half_shared()) for name in ["wave", *"abcd"]})
    rows = rows.assign(unit=unit, stratum=unit // units_in_stratum)
    rows["weight"] = 100 * np.exp(0.6 * half_shared())
    eta = height * np.sin(2 * np.pi * rows.wave.to_numpy()) + 0.5 * shared() * (unit_size > 1)
    rows["y"] = response(rng, eta, family)
    return gb.fit(f"y ~ {terms}", rows, family=family, **SURVEY)


def of_no_effect(fit):
    return rejects(fit.anova()["pvalue"].iloc[1:])


def of_surfaces(fit):
    return rejects(fit.anova()["pvalue"][["s(a, b)", "s(c, d)"]])


def of_curves(fit):
    return rejects(fit.anova()["pvalue"][CURVES.split(" + ")])


def of_wave(fit):
    return rejects(fit.anova()["pvalue"].iloc[0])


def of_scores(fit):
    """Test the straight lines of a true model for bends and for interactions."""
    return rejects([fit.nonlinearity_test().pvalue, fit.interactions()["pvalue"].min()])


def of_rows(n_rows, family, **options):
    return partial(independent, n_rows=n_rows, family=family, **options)


def of_survey(n_strata, units_in_stratum, unit_size, family, **options):
    sizes = {"n_strata": n_strata, "units_in_stratum": units_in_stratum, "unit_size": unit_size}
    return partial(survey, **sizes, family=family, **options)


def size(name, simulate, test=of_no_effect):
    return Design(name, Measure.SIZE, simulate, test, runs=250)


def power(name, simulate):
    return Design(name, Measure.POWER, simulate, of_wave, runs=200)


DESIGNS = [
    size("Linear, 60 rows", of_rows(60, "gaussian")),
    size("Linear, 200 rows", of_rows(200, "gaussian")),
    size("Logistic, 400 rows", of_rows(400, "binomial")),
    size("Negative binomial, 200 rows", of_rows(200, "negative_binomial")),
    size("Multinomial, 400 rows", of_rows(400, "multinomial")),
    size(
        "A surface, negative binomial, 200 rows",
        of_rows(200, "negative_binomial", terms=SURFACES),
        of_surfaces,
    ),
    size("A surface, linear, 200 rows", of_rows(200, "gaussian", terms=SURFACES), of_surfaces),
    size(
        "Curves beside two surfaces, negative binomial, 200 rows",
        of_rows(200, "negative_binomial", terms=SURFACES),
        of_curves,
    ),
    power("Linear, 200 rows, a wave of height 0.3", of_rows(200, "gaussian", height=0.3)),
    size("Survey, linear, 15 strata of 2 units", of_survey(15, 2, 20, "gaussian")),
    size("Survey, logistic, 25 strata of 4 units", of_survey(25, 4, 8, "binomial")),
    size("Survey, linear, 300 people in 5 strata", of_survey(5, 60, 1, "gaussian")),
    size(
        "Survey, logistic, 25 strata of 2 units: nonlinearity and interactions",
        of_survey(25, 2, 20, "binomial", height=0, terms="a + b + c"),
        of_scores,
    ),
    power(
        "Survey, linear, 15 strata of 2 units, a wave of height 0.4",
        of_survey(15, 2, 20, "gaussian", height=0.4),
    ),
]
