"""Survival curves, risks by a time, and the checks of a model of a time to an event.

Unless a design says otherwise, the hazard is exp(0.5 x - 0.5 arm), and about 35% are censored.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import roots_hermitenorm

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers, rejects
from glmnet_bridge.inference.survival.trends import Trends
from glmnet_bridge.inference.tests.wald import critical_value
from glmnet_bridge.results.hazard_checks import HazardColumns, event_counts

SLOPE = 0.5
ARM = -0.5
RIVAL_HAZARD = 0.6
TIME = 0.8
FORMULA = "Surv(t, e) ~ x + arm"
NEW = pd.DataFrame({"x": [-1.0, 1.0], "arm": [1, 0]})
NODES, NODE_WEIGHTS = roots_hermitenorm(40)


def cohort(rng, n, slope=SLOPE, arm=ARM, rival=0.0, n_sites=0, site_sd=0.0, late=False):
    """Sites have a normal frailty, and are treated whole. `w` are sampling weights."""
    rows = pd.DataFrame({"x": rng.normal(size=n), "site": np.arange(n) % (n_sites or n)})
    rows["arm"] = rows.site % 2
    frailties = rng.normal(0, site_sd, n)[rows.site]
    rows["entry"] = rng.uniform(0, 0.6, n) * rng.integers(2, size=n) * late
    own = rng.exponential(size=n) / np.exp(slope * rows.x + arm * rows.arm + frailties)
    other = rng.exponential(size=n) / rival if rival else np.full(n, np.inf)
    waits = np.array([rng.uniform(0.2, 3, n), own, other])
    rows["t"] = rows.entry + waits.min(axis=0)
    rows["e"] = waits.argmin(axis=0) > 0
    rows["fate"] = pd.Categorical.from_codes(waits.argmin(axis=0), ["none", "own", "other"])
    rows["w"] = rng.uniform(1, 5, n)
    return rows


def risk(rows, time=TIME, rival=0.0, site_sd=0.0):
    """Return each row's true risk, averaged over the frailties."""
    hazards = np.exp(
        np.add.outer(SLOPE * rows.x.to_numpy() + ARM * rows.arm.to_numpy(), site_sd * NODES)
    )
    risks = -np.expm1(-(hazards + rival) * time) * hazards / (hazards + rival)
    return np.average(risks, axis=1, weights=NODE_WEIGHTS)


def restricted_mean(rows):
    return risk(rows) / np.exp(SLOPE * rows.x + ARM * rows.arm)


def holds(table, truth):
    return covers(table["conf_low"], table["conf_high"], truth)


def kaplan_meier_band(rows, **options):
    times = np.array([0.06, 0.1, 0.17])
    curves = gb.kaplan_meier("Surv(t, e) ~ 1", rows, **options)
    return holds(curves.survival(times, intervals=True), np.exp(-times))


def median_and_restricted_mean(rows):
    curves = gb.kaplan_meier("Surv(t, e) ~ 1", rows)
    median = curves.medians().fillna(np.inf)
    return np.append(holds(median, np.log(2)), holds(curves.restricted_means(1), 1 - np.exp(-1)))


def aalen_johansen(rows, **options):
    curves = gb.kaplan_meier("Surv(entry, t, fate) ~ 1", rows, **options)
    times = np.array([0.3, 1.0])
    truth = -np.expm1(-(1 + RIVAL_HAZARD) * times) / (1 + RIVAL_HAZARD)
    return holds(curves.cumulative_incidence("own", times, intervals=True), truth)


def clustered_band(rows):
    table = gb.kaplan_meier("Surv(t, e) ~ 1", rows, cluster="site").survival(TIME, intervals=True)
    return holds(table, 1 - risk(pd.DataFrame({"x": [0], "arm": [0]}), site_sd=0.5))


def logrank(rows, **options):
    return rejects(gb.kaplan_meier("Surv(t, e) ~ arm", rows, **options).logrank_test()["pvalue"])


def logrank_of_four_arms(rows, **options):
    return logrank(rows.assign(arm=rows.site % 4), **options)


def unevenly_weighted(rng, n):
    return cohort(rng, n, arm=0.0).assign(w=rng.lognormal(size=n))


def uneven_sites(rng):
    """Keep about 3 to 30 rows of each of 20 sites."""
    rows = cohort(rng, 600, arm=0.0, n_sites=20, site_sd=0.5)
    return rows[rng.random(600) < np.geomspace(0.1, 1, 20)[rows.site]]


def row_bands(rows, formula=FORMULA, **options):
    table = gb.fit(formula, rows, **options).survival(NEW, [0.2, TIME], intervals=True)
    return holds(table, 1 - np.column_stack([risk(NEW, 0.2), risk(NEW)]).ravel())


def competing_risks(rows):
    fit = gb.fit("Surv(entry, t, fate) ~ x + arm", rows)
    table = fit.cumulative_incidence("own", NEW, TIME, intervals=True)
    return holds(table, risk(NEW, rival=RIVAL_HAZARD))


def standardised(rows, formula=FORMULA, site_sd=0.0, **options):
    """Cover each arm's risk, and their difference and ratio."""
    fit = gb.fit(formula, rows, **options)
    control, treated = (risk(rows.assign(arm=arm), site_sd=site_sd).mean() for arm in (0, 1))
    return np.concatenate(
        [
            holds(fit.effect_curve("arm", time=TIME), [control, treated]),
            holds(fit.effects("arm", time=TIME), treated - control),
            holds(fit.effects("arm", time=TIME, scale="ratio"), treated / control),
        ]
    )


def rmst_difference(rows):
    control, treated = (restricted_mean(rows.assign(arm=arm)).mean() for arm in (0, 1))
    return holds(gb.fit(FORMULA, rows).effects("arm", time=TIME, which="rmst"), treated - control)


def proportional_hazards(rows, formula=FORMULA, **options):
    return rejects(gb.fit(formula, rows, **options).proportional_hazards_test()["pvalue"])


def band_of_a_coefficient_over_time(rows):
    """Take the band of ``plots.proportional_hazards``, without drawing it."""
    fit = gb.fit(FORMULA, rows)
    columns = HazardColumns.of(fit, 0)
    trends = Trends.of(event_counts(fit)[0], columns.values, columns.coefs, fit._observations, 0)
    margins = critical_value(0.05, trends.df) * trends.errors
    return covers(trends.curves - margins, trends.curves + margins, [SLOPE, ARM])


def lognormal_cohort(rng, n):
    rows = cohort(rng, n)
    times = np.exp(rng.normal(-SLOPE * rows.x - ARM * rows.arm))
    ends = rng.uniform(0.2, 4, n)
    return rows.assign(t=np.minimum(times, ends), e=times < ends)


def time_ratios(rows, family, formula=FORMULA, **options):
    table = gb.fit(formula, rows, family=family, **options).tidy()
    return holds(table.loc[["x", "arm", "dispersion:Intercept"]], [-SLOPE, -ARM, 0])


@cache
def population():
    return cohort(np.random.default_rng(0), 20_000)


@cache
def fit_and_its_measures():
    fit = gb.fit(FORMULA, cohort(np.random.default_rng(1), 300))
    return fit, fit.validate(cohort(np.random.default_rng(0), 200_000), 0, times=TIME)["estimate"]


def validation(rows):
    fit, truth = fit_and_its_measures()
    return holds(fit.validate(rows, 40, times=TIME, progress=False), truth)


def corrected_concordance(rows):
    fit = gb.fit(FORMULA, rows)
    truth = fit.validate(population(), 0)["estimate"]
    return holds(fit.validate(bootstrap=30, progress=False), truth)


def _coverage(name, simulate, default, conventional=None, runs=400):
    return Design(name, Measure.COVERAGE, simulate, default, conventional, runs)


_alike = partial(cohort, slope=0.0, arm=0.0)
_in_sites = {"n": 240, "n_sites": 12, "site_sd": 0.5}

DESIGNS = [
    _coverage(
        "Kaplan-Meier bands after 3 to 8 events, 50 rows",
        partial(_alike, n=50),
        kaplan_meier_band,
        partial(kaplan_meier_band, conf_type="log"),
        runs=1000,
    ),
    _coverage(
        "The median and the restricted mean, 40 rows",
        partial(_alike, n=40),
        median_and_restricted_mean,
    ),
    _coverage(
        "Aalen-Johansen bands with late entry and weights, 80 rows",
        partial(_alike, n=80, rival=RIVAL_HAZARD, late=True),
        partial(aalen_johansen, weights="w"),
    ),
    _coverage("Kaplan-Meier bands, 12 clusters", partial(_alike, **_in_sites), clustered_band),
    Design("The log-rank test, 40 rows", Measure.SIZE, partial(cohort, n=40, arm=0.0), logrank),
    Design(
        "The log-rank test with weights, 60 rows",
        Measure.SIZE,
        partial(cohort, n=60, arm=0.0),
        partial(logrank, weights="w"),
    ),
    Design(
        "The log-rank test of four arms with log-normal weights, 100 rows",
        Measure.SIZE,
        partial(unevenly_weighted, n=100),
        partial(logrank_of_four_arms, weights="w"),
    ),
    Design(
        "The log-rank test of four arms, 20 uneven clusters",
        Measure.SIZE,
        uneven_sites,
        partial(logrank_of_four_arms, cluster="site"),
    ),
    Design(
        "The log-rank test, 12 clusters",
        Measure.SIZE,
        partial(cohort, arm=0.0, **_in_sites),
        partial(logrank, cluster="site"),
    ),
    _coverage("A Cox model's survival bands, 60 rows", partial(cohort, n=60), row_bands),
    _coverage(
        "A Cox model's cumulative incidence with late entry, 120 rows",
        partial(cohort, n=120, rival=RIVAL_HAZARD, late=True),
        competing_risks,
    ),
    _coverage(
        "Standardised risks, their difference and ratio, 80 rows",
        partial(cohort, n=80),
        standardised,
        runs=300,
    ),
    _coverage(
        "Standardised risks, 12 clusters",
        partial(cohort, **_in_sites),
        partial(standardised, site_sd=0.5, cluster="site"),
        runs=200,
    ),
    _coverage(
        "Standardised risks, with a frailty for 80 groups of 4",
        partial(cohort, n=320, n_sites=80, site_sd=0.8),
        partial(standardised, formula=f"{FORMULA} + (1 | site)", site_sd=0.8),
        runs=150,
    ),
    _coverage("A difference in restricted means, 80 rows", partial(cohort, n=80), rmst_difference),
    Design(
        "Proportional hazards, 80 rows",
        Measure.SIZE,
        partial(cohort, n=80),
        proportional_hazards,
        runs=500,
    ),
    Design(
        "Proportional hazards, with log-normal weights, 100 rows",
        Measure.SIZE,
        partial(unevenly_weighted, n=100),
        partial(proportional_hazards, weights="w"),
        runs=500,
    ),
    Design(
        "Proportional hazards, with a smooth and 20 clusters",
        Measure.SIZE,
        partial(cohort, n=200, n_sites=20),
        partial(proportional_hazards, formula="Surv(t, e) ~ s(x) + arm", cluster="site"),
        runs=200,
    ),
    _coverage(
        "The band of a log hazard ratio over time, 80 rows",
        partial(cohort, n=80),
        band_of_a_coefficient_over_time,
    ),
    _coverage(
        "Weibull coefficients with late entry, 40 rows",
        partial(cohort, n=40, late=True),
        partial(time_ratios, family="weibull", formula="Surv(entry, t, e) ~ x + arm"),
        partial(time_ratios, family="weibull", formula="Surv(entry, t, e) ~ x + arm", use_t=False),
    ),
    _coverage(
        "Log-normal coefficients, 30 rows",
        partial(lognormal_cohort, n=30),
        partial(time_ratios, family="lognormal"),
        partial(time_ratios, family="lognormal", use_t=False),
    ),
    _coverage(
        "Weibull survival bands, 40 rows",
        partial(cohort, n=40),
        partial(row_bands, family="weibull"),
    ),
    _coverage(
        "Concordance and the measures at a time, 150 new rows",
        partial(cohort, n=150),
        validation,
        runs=150,
    ),
    _coverage(
        "Concordance corrected for optimism, 100 rows",
        partial(cohort, n=100),
        corrected_concordance,
        runs=100,
    ),
]
