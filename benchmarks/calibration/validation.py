"""Validation, comparisons and subgroups.

The truth for a measure of performance is the fit's own, on a large sample of fresh rows.
"""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers, rejects

SIX = "y ~ x0 + x1 + x2 + x3 + x4 + x5"
BOOTSTRAP = 30
POPULATION = 20_000


def predictors(rng, n):
    table = pd.DataFrame(rng.standard_normal((n, 6))).add_prefix("x")
    return table.assign(site=np.arange(n) // 5)


def binary(rng, n):
    table = predictors(rng, n)
    return table.assign(y=rng.binomial(1, expit(table.x0 - table.x1 / 2 - 1)))


def clustered(rng, n):
    table = predictors(rng, n)
    table["x0"], table["x2"], luck = rng.standard_normal((3, n // 5))[:, table.site]
    return table.assign(y=rng.binomial(1, expit(table.x0 - table.x1 / 2 - 1 + 1.5 * luck)))


def claims(rng, n):
    table = predictors(rng, n).assign(years=rng.uniform(0.1, 1, n))
    return table.assign(y=rng.poisson(table.years * rng.gamma(2, np.exp(table.x0 / 2 - 1) / 2)))


def surveyed(rng, n):
    table = clustered(rng, n)
    return table.assign(stratum=table.site // 2, weight=np.where(table.x1 > 0, 3.0, 1.0))


def of_formula(formula=SIX, **options):
    return partial(gb.fit, formula, **options)


def lasso(table):
    return gb.fit_path(SIX, table, n_lambdas=20, folds=3).at("min")


SURVEY = {"cluster": "site", "survey_strata": "stratum", "survey_weights": "weight"}
CASES = {
    "logistic, 100 rows": (binary, 100, of_formula()),
    "overdispersed claims": (claims, 400, of_formula(family="poisson", exposure="years")),
    "clusters of 5": (clustered, 400, of_formula(cluster="site")),
    "a survey": (surveyed, 400, of_formula(**SURVEY)),
}
TUNED = {
    "two smooths": (binary, 400, of_formula("y ~ s(x0) + s(x1)")),
    "random intercepts": (clustered, 400, of_formula(f"{SIX} + (1 | site)")),
    "a lasso": (binary, 400, lasso),
}


@cache
def population(draw):
    table = draw(np.random.default_rng(0), POPULATION)
    return table.assign(site=-1 - table.site)


def holds(table, truth):
    return covers(table["conf_low"], table["conf_high"], truth)


def optimism(case, measures, sample):
    draw, _, fitter = case
    fit = fitter(sample)
    truth = fit.validate(population(draw), 0)["estimate"]
    return holds(fit.validate(bootstrap=BOOTSTRAP).loc[measures], truth[measures])


@cache
def trained(name):
    draw, n, fitter = CASES[name]
    fit = fitter(draw(np.random.default_rng(1), n))
    truth = fit.validate(draw(np.random.default_rng(2), 10 * POPULATION), 0)["estimate"]
    return fit, truth.drop(["ks", "psi"], errors="ignore")  # which have no interval


def on_new_rows(name, sample):
    fit, truth = trained(name)
    return holds(fit.validate(sample, BOOTSTRAP).loc[truth.index], truth)


def actual_over_expected(name, sample):
    fit, truth = trained(name)
    table = fit.actual_expected("level", sample.assign(level=np.arange(len(sample)) // 25), bins=99)
    return holds(table, truth["observed_expected"])


# Firms by years. Each firm and each year has its own luck, and each year has two indices.

PANEL = {"family": "poisson", "cluster": ["firm", "year"]}


def panel(rng, n_firms=60, n_years=15, slope=0.0):
    firm, year = np.divmod(np.arange(n_firms * n_years), n_years)
    x = rng.standard_normal(len(firm))
    a, b = rng.standard_normal((2, n_years))[:, year]
    luck = rng.gamma(25, 1 / 25, n_firms)[firm] * rng.gamma(10, 1 / 10, n_years)[year]
    y = rng.poisson(2 * luck * np.exp(slope * x - slope**2 / 2))
    return pd.DataFrame({"y": y, "x": x, "a": a, "b": b, "firm": firm, "year": year, "book": "all"})


@cache
def flat_rate():
    table = panel(np.random.default_rng(1))
    return gb.fit("y ~ 1", table, **PANEL), 2 / table.y.mean()


def panel_total(sample):
    fit, truth = flat_rate()
    return holds(fit.actual_expected("book", sample), truth)


def panel_validation(sample):
    fit, truth = flat_rate()
    return holds(fit.validate(sample, BOOTSTRAP).loc["observed_expected"], truth)


def panel_optimism(sample):
    table = gb.fit("y ~ 1", sample, **PANEL).validate(bootstrap=BOOTSTRAP)
    return holds(table.loc["observed_expected"], 2 / sample.y.mean())


def panel_verdict(terms, sample):
    fits = {name: gb.fit(f"y ~ {name}", sample, **PANEL) for name in ("1", terms)}
    return gb.compare(fits, folds=3).table["conf_high"].iloc[1] < 0


def panel_difference(sample):
    """The other model is the flat rate times exp(0.2 a), whose loss is known."""
    fit, _ = flat_rate()
    other = tilted_rate()
    rates = np.exp([fit.params.item(), other.params.item()])
    truth = 2 * (rates[1] * np.exp(0.2**2 / 2) - rates[0] - 2 * np.log(rates[1] / rates[0]))
    return holds(gb.compare({"flat": fit, "tilted": other}, test=sample).table.iloc[1], truth)


@cache
def tilted_rate():
    return gb.fit("y ~ offset(0.2 * a)", panel(np.random.default_rng(1)), **PANEL)


def unequal_sites(rng):
    site = np.repeat(np.arange(12), [200, 100, 50, 50, 20, 20, 10, 10, 10, 10, 10, 10])
    y = rng.poisson(2 * rng.gamma(20, 1 / 20, 12)[site])
    return pd.DataFrame({"y": y, "site": site, "book": "all"})


def total_of_sites(sample):
    fit = gb.fit("y ~ 1", sample, family="poisson", cluster="site")
    return holds(fit.actual_expected("book", sample), 2 / sample.y.mean())


def early_and_late(rng):
    firm, year = np.divmod(np.arange(40 * 30), 30)
    x = rng.standard_normal(1200)
    z = rng.standard_normal(30)[year]
    y = rng.logistic(size=1200) < 1.5 * x + 1.5 * z + 1
    return pd.DataFrame({"y": y, "x": x, "z": z, "late": year >= 15, "firm": firm, "year": year})


def subgroups(cluster, sample):
    fit = gb.fit("y ~ x + z + late", sample, cluster=cluster)
    return rejects(fit.effects("x", by="late", data=sample)["pvalue_interaction"].iloc[0])


def young_drivers(age):
    return 0.8 * np.exp((18 - age) / 15)


def tariff(rng):
    age = rng.integers(18, 81, 3000)
    brand = rng.integers(40, size=3000)
    effects = rng.normal(0, 0.3, 40)
    y = rng.poisson(np.exp(young_drivers(age) + effects[brand] - 1))
    return {"age": age, "brand": brand, "y": y}, effects


def relativities(sample):
    rows, effects = sample
    fit = gb.fit("y ~ s(age) + (1 | brand)", rows, family="poisson")
    table = fit.relativities(base={"age": 50})
    ages = table.loc["age"].drop(50)
    of_ages = np.exp(young_drivers(ages.index.to_numpy(float)) - young_drivers(50))
    return holds(ages, of_ages).mean(), holds(table.loc["brand"], np.exp(effects)).mean()


def optimism_designs():
    for name, case in (CASES | TUNED).items():
        draw, n, _ = case
        runs = 200 if name in CASES else 40
        of_measures = {"calibration slope": ["calibration_slope"]}
        if name == "overdispersed claims":
            of_measures["Gini"] = ["gini"]
        if name in TUNED:
            of_measures = {"slope, Gini and deviance": ["calibration_slope", "gini", "deviance"]}
        for label, measures in of_measures.items():
            yield Design(
                f"Optimism-corrected {label}: {name}",
                Measure.COVERAGE,
                partial(draw, n=n),
                partial(optimism, case, measures),
                runs=runs,
            )


def new_row_designs():
    for name, (draw, _, _) in CASES.items():
        sample = partial(draw, n=400)
        measures = partial(on_new_rows, name)
        yield Design(
            f"`validate` on new rows: {name}", Measure.COVERAGE, sample, measures, runs=200
        )
    for name in ("overdispersed claims", "clusters of 5"):
        sample = partial(CASES[name][0], n=500)
        ratios = partial(actual_over_expected, name)
        title = f"`actual_expected`, levels of 25 rows: {name}"
        yield Design(title, Measure.COVERAGE, sample, ratios, runs=100)


DESIGNS = [
    *optimism_designs(),
    *new_row_designs(),
    Design(
        "`relativities` of a smooth and of groups", Measure.COVERAGE, tariff, relativities, runs=100
    ),
    Design("`actual_expected`, 12 unequal sites", Measure.COVERAGE, unequal_sites, total_of_sites),
    Design("`actual_expected`, 60 firms by 15 years", Measure.COVERAGE, panel, panel_total),
    Design("`validate`, firms by years", Measure.COVERAGE, panel, panel_validation, runs=300),
    Design("Its optimism, firms by years", Measure.COVERAGE, panel, panel_optimism, runs=100),
    Design("`compare(test=)`, firms by years", Measure.COVERAGE, panel, panel_difference, runs=500),
    Design(
        "`compare`, useless splines of the years' indices",
        Measure.SIZE,
        panel,
        partial(panel_verdict, "ns(a, 3) + ns(b, 3)"),
        runs=100,
    ),
    Design(
        "`compare`, a slope of 0.3, firms by years",
        Measure.POWER,
        partial(panel, slope=0.3),
        partial(panel_verdict, "x"),
        runs=100,
    ),
    Design(
        "`effects(by=, data=)`, 30 clusters",
        Measure.SIZE,
        early_and_late,
        partial(subgroups, "year"),
        runs=500,
    ),
    Design(
        "`effects(by=)`, 40 firms by 30 years",
        Measure.SIZE,
        early_and_late,
        partial(subgroups, ["firm", "year"]),
        runs=500,
    ),
]
