"""Coverage by simulation: of validate(), compare(test=), actual_expected() and relativities().

Run ``python -m benchmarks.validation [new_rows] [optimism] [penalised] [tables]``.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import glmnet_bridge as gb
from benchmarks.error_rates import normals, row, shared

MEASURES = ["deviance", "brier", "auc", "gini"]
MEASURES += ["calibration_slope", "calibration_intercept", "observed_expected"]
BOOTSTRAP = 40
POPULATION = 20_000
SIX = "y ~ x0 + x1 + x2 + x3 + x4 + x5"


def binary(rng, n):
    data = normals(rng, n, 6)
    return data.assign(y=rng.binomial(1, expit(data.x0 - data.x1 / 2 - 1)))


def clustered(rng, n):
    data = normals(rng, n, 6).assign(x0=shared(rng, n), x2=shared(rng, n))
    return data.assign(y=rng.binomial(1, expit(data.x0 - data.x1 / 2 - 1 + 1.5 * shared(rng, n))))


def claims(rng, n):
    data = normals(rng, n, 6).assign(years=rng.uniform(0.1, 1, n))
    return data.assign(y=rng.poisson(data.years * rng.gamma(2, np.exp(data.x0 / 2 - 1) / 2)))


def sampled(rng, n):
    data = clustered(rng, n)
    return data.assign(stratum=data.site // 2, weight=np.where(data.x1 > 0, 3.0, 1.0))


CASES = {
    "logistic": (binary, {}),
    "overdispersed claims": (claims, {"family": "poisson", "exposure": "years"}),
    "clusters of 5": (clustered, {"cluster": "site"}),
    "survey, 2 units a stratum": (
        sampled,
        {"cluster": "site", "survey_strata": "stratum", "survey_weights": "weight"},
    ),
}


def covers(table, truth):
    return (table.conf_low <= truth) & (truth <= table.conf_high)


def report(label, hits, *more):
    rates = pd.DataFrame(hits).mean().reindex(MEASURES)
    row(label, *("" if np.isnan(rate) else f"{rate:.1%}" for rate in rates), *more)


def new_rows(repeats=200, n=400):
    row("case", *MEASURES, "compare")
    for label, (make, options) in CASES.items():
        rng = np.random.default_rng(0)
        train, population = make(rng, n), make(rng, 10 * POPULATION)
        fits = {"one": gb.fit("y ~ x0", train, **options), "six": gb.fit(SIX, train, **options)}
        truth = fits["six"].validate(population, 0).estimate
        gap = truth["deviance"] - fits["one"].validate(population, 0).estimate["deviance"]
        tests = [make(rng, n) for _ in range(repeats)]
        tables = (fits["six"].validate(each, BOOTSTRAP, seed=k) for k, each in enumerate(tests))
        paired = [covers(gb.compare(fits, test=each).table.loc["six"], gap) for each in tests]
        report(label, [covers(table, truth) for table in tables], f"{np.mean(paired):.1%}")


def judge_optimism(label, make, n, fit_to, repeats):
    rng = np.random.default_rng(1)
    population, hits, slopes = make(rng, POPULATION), [], []
    for seed in range(repeats):
        fit = fit_to(make(rng, n))
        table = fit.validate(None, BOOTSTRAP, seed=seed)
        truth = fit.validate(population.assign(site=-1 - population.site), 0).estimate
        hits.append(covers(table, truth))
        slopes.append([table.estimate["calibration_slope"], truth["calibration_slope"]])
    report(label, hits, repeats, *(f"{each:.3f}" for each in np.mean(slopes, axis=0)))


def optimism(repeats=150):
    row("case", *MEASURES, "samples", "corrected slope", "true slope")
    sizes = [("logistic", 100), *((label, 400) for label in CASES)]
    for label, n in sizes:
        make, options = CASES[label]
        fit_to = lambda data, options=options: gb.fit(SIX, data, **options)  # noqa: E731
        judge_optimism(f"{label}, {n} rows", make, n, fit_to, repeats)


def penalised(repeats=40):
    row("case", *MEASURES, "samples", "corrected slope", "true slope")
    cases = {
        "two smooths": (binary, lambda data: gb.fit("y ~ s(x0) + s(x1)", data)),
        "random intercepts": (clustered, lambda data: gb.fit(f"{SIX} + (1 | site)", data)),
        "lasso by cross-validation": (
            binary,
            lambda data: gb.fit_path(SIX, data, n_lambdas=20, folds=3).at("min"),
        ),
    }
    for label, (make, fit_to) in cases.items():
        judge_optimism(f"{label}, 400 rows", make, 400, fit_to, repeats)


def tables(repeats=400):
    row("actual over expected", "rows a level", "coverage")
    for label in ("overdispersed claims", "clusters of 5"):
        (make, options), rng = CASES[label], np.random.default_rng(2)
        fit = gb.fit("y ~ x0", make(rng, 400), **options)
        truth = fit.validate(make(rng, 10 * POPULATION), 0).estimate["observed_expected"]
        for size in (25, 250):
            data = make(rng, size * repeats).assign(level=np.arange(size * repeats) // size)
            table = fit.actual_expected("level", data, bins=repeats)
            row(label, size, f"{covers(table, truth).mean():.1%}")
    rng, hits = np.random.default_rng(3), []
    for _ in range(repeats // 2):
        age, brand = rng.integers(18, 81, 3000), rng.integers(40, size=3000)
        effects = rng.normal(0, 0.3, 40)
        curve = lambda age: 0.8 * np.exp((18 - age) / 15)  # noqa: E731
        data = {
            "age": age,
            "brand": brand,
            "y": rng.poisson(np.exp(curve(age) + effects[brand] - 1)),
        }
        fit = gb.fit("y ~ s(age) + (1 | brand)", data, family="poisson")
        table = fit.relativities(base={"age": 50})
        ages = table.loc["age"].drop(50)
        of_ages = covers(ages, np.exp(curve(ages.index.to_numpy(float)) - curve(50)))
        hits.append([of_ages.mean(), covers(table.loc["brand"], np.exp(effects)).mean()])
    row("relativities of a smooth, and of random effects", *map("{:.1%}".format, np.mean(hits, 0)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # a few of many thousand fits are separated
    studies = {each.__name__: each for each in (new_rows, optimism, penalised, tables)}
    for name in sys.argv[1:] or studies:
        print(f"\n{name}")
        studies[name]()
