"""Prediction intervals for new responses"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers

N_NEW = 200


def tweedie(eta, x, rng):
    return rng.gamma(2 * rng.poisson(np.exp(eta / 2)), np.exp(eta / 2))


#: Each takes the linear predictor, a numeric predictor and a generator.
RESPONSES = {
    "gaussian": lambda eta, x, rng: rng.normal(eta),
    "growing": lambda eta, x, rng: rng.normal(eta, np.exp(x / 2)),
    "skewed": lambda eta, x, rng: eta + rng.exponential(size=len(eta)),
    "student_t": lambda eta, x, rng: eta + rng.standard_t(4, len(eta)),
    "gamma": lambda eta, x, rng: rng.gamma(2, np.exp(eta)),
    "poisson": lambda eta, x, rng: rng.poisson(np.exp(3 + eta)),
    "negative_binomial": lambda eta, x, rng: rng.negative_binomial(3, expit(-2 - eta)),
    "binomial": lambda eta, x, rng: rng.binomial(50, expit(eta)),
    "beta": lambda eta, x, rng: rng.beta(20 * expit(eta), 20 * expit(-eta)),
    "tweedie": tweedie,
    "inflated": lambda eta, x, rng: rng.poisson(np.exp(3 + eta)) * (rng.random(len(x)) > 0.3),
    "ordinal": lambda eta, x, rng: np.clip(np.rint(2 * eta + rng.logistic(size=len(x))), -4, 4),
}


class Truth(NamedTuple):
    """How a sample is made. New rows are of the training groups, unless `new_groups`."""

    response: str
    n_rows: int
    n_groups: int = 1
    new_groups: bool = False
    curved: bool = False
    n_others: int = 0


def simulate(truth, rng):
    """Return the training rows and the new ones."""
    n = truth.n_rows + N_NEW
    x = rng.uniform(-2, 2, n)
    groups = np.arange(n) % truth.n_groups
    if truth.new_groups:
        groups[truth.n_rows :] = truth.n_groups + np.arange(N_NEW)
    periods = np.arange(n) // truth.n_groups % max(truth.n_rows // truth.n_groups, 1)
    others = rng.normal(size=(n, truth.n_others))
    eta = (np.sin(2 * x) if truth.curved else x / 2) + others[:, :10].sum(axis=1) / 3
    if truth.n_groups > 1:
        eta += rng.normal(0, 0.8, groups.max() + 1)[groups]
    y = RESPONSES[truth.response](eta, x, rng)
    rows = pd.DataFrame(others).add_prefix("z").assign(y=y, x=x, g=groups, period=periods)
    return rows[: truth.n_rows], rows[truth.n_rows :]


def holds(make_fit, sample):
    rows, new = sample
    limits = make_fit(rows).predict_interval(new)
    return covers(limits["lower"], limits["upper"], new["y"])


def fitted(formula, family, **options):
    return lambda rows: gb.fit(formula, rows, family=family, **options)


def penalised(family, l1_ratio):
    def make_fit(rows):
        rows = rows.drop(columns=["g", "period"])
        return gb.fit_path("y ~ .", rows, family=family, l1_ratio=l1_ratio, folds=5).at("min")

    return make_fit


def pooled(rows):
    """Impute the first third of x five times, by its regression on y."""
    n_missing = len(rows) // 3
    imputer = gb.fit("x ~ y", rows[n_missing:], family="gaussian")
    draws = imputer.simulate(5, rows[:n_missing], seed=0)
    tables = (rows.assign(x=np.r_[draws[column], rows.x[n_missing:]]) for column in draws)
    return gb.pool(gb.fit("y ~ x", table, family="gaussian") for table in tables)


MIXED = "y ~ x + (1 | g)"
WIDE = "y ~ x + z0 + z1 + z2"
CASES = [
    ("Gamma, 20 rows", Truth("gamma", 20), fitted("y ~ x", "gamma", link="log"), 300),
    ("Poisson, 10 rows", Truth("poisson", 10), fitted("y ~ x", "poisson"), 300),
    (
        "Negative binomial, 30 rows",
        Truth("negative_binomial", 30),
        fitted("y ~ x", "negative_binomial"),
        200,
    ),
    (
        "Binomial of 50 trials, 10 rows",
        Truth("binomial", 10),
        fitted("y + I(50 - y) ~ x", "binomial"),
        300,
    ),
    ("Beta, 30 rows", Truth("beta", 30), fitted("y ~ x", "beta"), 200),
    ("Student's t, 60 rows", Truth("student_t", 60), fitted("y ~ x", "student_t"), 200),
    ("Tweedie, 60 rows", Truth("tweedie", 60), fitted("y ~ x", "tweedie"), 100),
    (
        "Zero-inflated Poisson, 40 rows",
        Truth("inflated", 40),
        fitted("y ~ x", "poisson", zero="~ 1"),
        200,
    ),
    ("Ordinal, 200 rows", Truth("ordinal", 200), fitted("y ~ x", "ordinal"), 50),
    (
        "Gaussian with dispersion=, 30 rows",
        Truth("growing", 30),
        fitted("y ~ x", "gaussian", dispersion="~ x"),
        200,
    ),
    (
        "Additive Gaussian, 50 rows",
        Truth("gaussian", 50, curved=True),
        fitted("y ~ s(x)", "gaussian"),
        200,
    ),
    (
        "Gaussian mixed, new groups after 6",
        Truth("gaussian", 30, 6, True),
        fitted(MIXED, "gaussian"),
        200,
    ),
    (
        "Gaussian mixed, 20 seen groups of 3",
        Truth("gaussian", 60, 20),
        fitted(MIXED, "gaussian"),
        200,
    ),
    (
        "Poisson mixed, new groups after 8",
        Truth("poisson", 40, 8, True),
        fitted(MIXED, "poisson"),
        100,
    ),
    ("Poisson mixed, 20 seen groups of 2", Truth("poisson", 40, 20), fitted(MIXED, "poisson"), 100),
    (
        "Gamma mixed, new groups after 10",
        Truth("gamma", 60, 10, True),
        fitted(MIXED, "gamma", link="log"),
        100,
    ),
    (
        "Gaussian, 30 groups and 4 periods absorbed",
        Truth("gaussian", 120, 30),
        fitted("y ~ x", "gaussian", absorb=["g", "period"]),
        200,
    ),
    (
        "Poisson, 30 groups and 4 periods absorbed",
        Truth("poisson", 120, 30),
        fitted("y ~ x", "poisson", absorb=["g", "period"]),
        100,
    ),
    ("Gaussian, 5 imputations of 45 rows", Truth("gaussian", 45), pooled, 100),
    (
        "Lasso, 80 rows and 100 predictors",
        Truth("gaussian", 80, n_others=99),
        penalised("gaussian", 1.0),
        30,
    ),
    (
        "Poisson ridge, 150 rows and 40 predictors",
        Truth("poisson", 150, n_others=39),
        penalised("poisson", 0.0),
        20,
    ),
    (
        "Network of 6 units, skewed noise, 300 rows",
        Truth("skewed", 300, curved=True, n_others=3),
        fitted(WIDE, "gaussian", hidden=6),
        15,
    ),
    (
        "Poisson network of 6 units, 300 rows",
        Truth("poisson", 300, curved=True, n_others=3),
        fitted(WIDE, "poisson", hidden=6),
        15,
    ),
    (
        "hidden='auto', t noise, 300 rows",
        Truth("student_t", 300, curved=True, n_others=3),
        fitted(WIDE, "gaussian", hidden="auto"),
        10,
    ),
    (
        "Mixed network, new groups after 20",
        Truth("gaussian", 200, 20, True, curved=True),
        fitted(MIXED, "gaussian", hidden=4),
        15,
    ),
    (
        "Mixed network, skewed noise, 30 groups of 10",
        Truth("skewed", 300, 30, curved=True),
        fitted(MIXED, "gaussian", hidden=4),
        15,
    ),
    (
        "Mixed Poisson network, overdispersed counts, 30 groups of 10",
        Truth("negative_binomial", 300, 30, curved=True),
        fitted(MIXED, "poisson", hidden=4),
        15,
    ),
]

DESIGNS = [
    Design(name, Measure.COVERAGE, partial(simulate, truth), partial(holds, make_fit), runs=runs)
    for name, truth, make_fit, runs in CASES
]
