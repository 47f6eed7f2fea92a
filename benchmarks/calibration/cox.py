"""Cox's model.

Times have a rising hazard and are rounded up, so many are tied. About a third are censored. `x`
raises the log hazard by 0.5, and `z` and `treated` have no effect.
"""

from functools import partial

import numpy as np
import pandas as pd

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers, rejects

SLOPE = 0.5
AS_COXPH = {"cov_type": "HC0"}
TRIAL = "Surv(t, e) ~ x + treated"


def followed(rng, rows, log_hazard):
    lifetimes = 50 * (rng.exponential(size=len(rows)) * np.exp(-log_hazard)) ** (2 / 3)
    censoring = rng.integers(1, 140, len(rows))
    return rows.assign(t=np.minimum(np.ceil(lifetimes), censoring), e=lifetimes <= censoring)


def cohort(rng, n_rows, wave=0.0):
    rows = pd.DataFrame(rng.standard_normal((n_rows, 3)), columns=["x", "z", "v"])
    return followed(rng, rows, SLOPE * rows.x + wave * np.sin(1.5 * rows.v))


def late_entries(rng, n_rows):
    rows = cohort(rng, n_rows).assign(t0=rng.integers(0, 40, n_rows))
    return rows[rows.t > rows.t0].assign(cause=lambda kept: causes(rng, kept))


def causes(rng, rows):
    """Give each event either cause, so that `x` has the same slope in both hazards."""
    return pd.Categorical(rows.e * rng.integers(1, 3, len(rows)), [0, 1, 2])


def clusters(rng, n_clusters, n_treated, sd=0.5, size=25, size_sd=0.0):
    """Whole clusters are treated. The first half of them are each paired with one of the rest."""
    sizes = np.ceil(size * rng.lognormal(0, size_sd, n_clusters)).astype(int)
    site = np.arange(n_clusters).repeat(sizes)
    rows = pd.DataFrame({"site": site, "treated": 1 * (site < n_treated)})
    rows["pair"] = site % (n_clusters // 2)
    rows["x"] = rng.standard_normal(len(rows))
    rows["z"] = rng.normal(size=n_clusters)[site] + rng.standard_normal(len(rows))
    return followed(rng, rows, SLOPE * rows.x + rng.normal(0, sd, n_clusters)[site])


def weighted(rng, n_rows):
    return cohort(rng, n_rows).assign(w=rng.lognormal(0, 0.8, n_rows))


def survey(rng):
    rows = clusters(rng, 30, 15, size=15)
    return rows.assign(stratum=rows.site % 10, w=rng.lognormal(0, 0.5, len(rows)))


def slope_is_covered(formula, rows, **options):
    table = gb.fit(formula, rows, **options).tidy().filter(regex=r"\bx$", axis=0)
    return covers(table["conf_low"], table["conf_high"], SLOPE)


def treatment_is_found(formula, rows, **options):
    return rejects(gb.fit(formula, rows, **options).pvalues["treated"])


def smooth_is_found(formula, rows, **options):
    return rejects(gb.fit(formula, rows, **options).smooths.loc["s(z)", "pvalue"])


def frailty_is_found(rows):
    fits = gb.fit("Surv(t, e) ~ x", rows), gb.fit("Surv(t, e) ~ x + (1 | site)", rows)
    return rejects(gb.anova(*fits)["pvalue"].iloc[1])


def frailty_sd_is_covered(rows):
    table = gb.fit("Surv(t, e) ~ x + (1 | site)", rows).variance_components
    return covers(table["conf_low"], table["conf_high"], 0.5)


def clustered(name, formula, **sample):
    test = partial(treatment_is_found, formula, cluster="site")
    return Design(name, Measure.SIZE, partial(clusters, **sample), test, partial(test, **AS_COXPH))


DESIGNS = [
    Design(
        "A slope, 60 rows",
        Measure.COVERAGE,
        partial(cohort, n_rows=60),
        partial(slope_is_covered, "Surv(t, e) ~ x + z"),
    ),
    Design(
        "The slopes of two causes, with late entry, about 200 rows",
        Measure.COVERAGE,
        partial(late_entries, n_rows=280),
        partial(slope_is_covered, "Surv(t0, t, cause) ~ x + z"),
    ),
    Design(
        "A slope under uneven sampling weights, 150 rows",
        Measure.COVERAGE,
        partial(weighted, n_rows=150),
        partial(slope_is_covered, "Surv(t, e) ~ x + z", weights="w"),
        partial(slope_is_covered, "Surv(t, e) ~ x + z", weights="w", **AS_COXPH),
    ),
    clustered("A treatment of 4 of 8 clusters", TRIAL, n_clusters=8, n_treated=4),
    clustered(
        "A treatment of 4 of 20 uneven clusters", TRIAL, n_clusters=20, n_treated=4, size_sd=0.7
    ),
    clustered(
        "A treatment of one cluster in each of 6 strata of two",
        f"{TRIAL} + strata(pair)",
        n_clusters=12,
        n_treated=6,
    ),
    Design(
        "A treatment of whole units in a survey of 30 units and 10 strata",
        Measure.SIZE,
        survey,
        partial(
            treatment_is_found, TRIAL, survey_weights="w", survey_strata="stratum", cluster="site"
        ),
    ),
    Design(
        "A smooth of no effect, 200 rows",
        Measure.SIZE,
        partial(cohort, n_rows=200, wave=1.0),
        partial(smooth_is_found, "Surv(t, e) ~ x + s(z) + s(v)"),
        runs=400,
    ),
    Design(
        "A smooth of no effect, 15 clusters",
        Measure.SIZE,
        partial(clusters, n_clusters=15, n_treated=0),
        partial(smooth_is_found, "Surv(t, e) ~ x + s(z)", cluster="site"),
        runs=400,
    ),
    Design(
        "A treatment of 5 of 10 groups with a frailty",
        Measure.SIZE,
        partial(clusters, n_clusters=10, n_treated=5),
        partial(treatment_is_found, f"{TRIAL} + (1 | site)"),
        partial(treatment_is_found, f"{TRIAL} + (1 | site)", use_t=False),
        runs=300,
    ),
    Design(
        "A frailty of no variance, 20 groups",
        Measure.SIZE,
        partial(clusters, n_clusters=20, n_treated=0, sd=0.0, size=10),
        frailty_is_found,
        runs=300,
    ),
    Design(
        "A frailty's standard deviation, 30 groups of 10",
        Measure.COVERAGE,
        partial(clusters, n_clusters=30, n_treated=0, size=10),
        frailty_sd_is_covered,
        runs=300,
    ),
]
