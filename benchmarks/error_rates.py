"""Error rates by simulation: of the nonlinearity test, of effects' intervals and of comparisons.

Run ``python -m benchmarks.error_rates [size] [power] [effects] [compare] [networks]``.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, softmax

import glmnet_bridge as gb

RESPONSES = {
    "binomial": lambda rng, eta: rng.binomial(1, expit(eta)),
    "binomial, rare": lambda rng, eta: rng.binomial(1, expit(eta - 2.5)),
    "binomial, probit": lambda rng, eta: rng.binomial(1, ndtr(0.6 * eta)),
    "gaussian": lambda rng, eta: rng.normal(eta),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta / 2)),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta / 2) / 3),
    "negative_binomial": lambda rng, eta: rng.poisson(rng.gamma(2, np.exp(1 + eta / 2) / 2)),
    "quasipoisson": lambda rng, eta: 3 * rng.poisson(np.exp(eta / 2)),
    "gaussian, HC1": lambda rng, eta: rng.normal(eta, np.exp(eta / 2)),
    "multinomial": lambda rng, eta: (
        np.outer(eta, [0, 1, -0.5]) + rng.gumbel(size=(len(eta), 3))
    ).argmax(axis=1),
}
OPTIONS = {
    "binomial, probit": {"link": "probit"},
    "gamma": {"link": "log"},
    "gaussian, HC1": {"cov_type": "HC1"},
}
CLUSTER_SIZE = 5


def shared(rng, n):
    """A normal value for each cluster, repeated over its rows."""
    return np.repeat(rng.standard_normal(n // CLUSTER_SIZE), CLUSTER_SIZE)


def normals(rng, n, p):
    return pd.DataFrame(rng.standard_normal((n, p)), columns=[f"x{j}" for j in range(p)])


def fit(formula, data, case, **more):
    return gb.fit(formula, data, family=case.split(",")[0], **OPTIONS.get(case, {}), **more)


def plain(rng, n, p):
    data = normals(rng, n, p)
    return "y ~ " + " + ".join(data.columns[:p]), data, 0.7 * data.x0 - 0.5 * data.x1


def mixed(rng, n):
    data = normals(rng, n, 2).assign(g=rng.choice(list("abcd"), n, p=[0.4, 0.3, 0.2, 0.1]))
    data["x0"] = (data.x0 + shared(rng, n)) / 2**0.5
    data["skewed"] = np.exp(0.4 * data.x0 + 0.5 * data.x1)
    return "y ~ x0 + skewed + g", data, 0.5 * data.x0 - 0.3 * data.skewed + 0.5 * (data.g == "b")


DESIGNS = {
    "2 normals, 200 rows": lambda rng: plain(rng, 200, 2),
    "6 normals, 600 rows": lambda rng: plain(rng, 600, 6),
    "skewed and a factor, 500 rows": lambda rng: mixed(rng, 500),
}


def rejections(design, case, repeats, bend=lambda data: 0):
    rng, rejected = np.random.default_rng(1), []
    for _ in range(repeats):
        formula, data, eta = design(rng)
        data["y"] = RESPONSES[case](rng, (eta + bend(data)).to_numpy())
        rejected.append(fit(formula, data, case).nonlinearity_test().pvalue < 0.05)
    return f"{np.mean(rejected):.1%}"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def size(repeats=1000):
    row("family", *DESIGNS)
    for case in RESPONSES:
        if case != "multinomial":
            count = repeats * (3 if "rare" in case else 1)  # the case nearest to the limit
            row(case, *(rejections(design, case, count) for design in DESIGNS.values()))


def power(repeats=100):
    bends = {
        "0.3 x0²": lambda data: 0.3 * data.x0**2,
        "0.5 x0 x1": lambda data: 0.5 * data.x0 * data.x1,
        "sin(2 x0)": lambda data: np.sin(2 * data.x0),
        "0.8 \\|x1\\|": lambda data: 0.8 * data.x1.abs(),
    }
    shapes = [(1000, 2), (1000, 5), (1000, 10), (3000, 10)]
    row("added to the log odds", *(f"{p} normals, {n:,} rows" for n, p in shapes))
    for name, bend in bends.items():
        designs = (lambda rng, shape=shape: plain(rng, *shape) for shape in shapes)
        row(name, *(rejections(design, "binomial", repeats, bend) for design in designs))


def effects(repeats=1000, n=500):
    """Coverage of the average, over the sample's own rows, of the true effects."""
    means = {
        "binomial": expit,
        "poisson": lambda eta: np.exp(eta / 2),
        "gamma": lambda eta: np.exp(eta / 2),
        "multinomial": lambda eta: softmax(np.outer(eta, [0, 1, -0.5]), axis=1)[:, 1],
    }
    row("family", "slope of x", "level of g", "curve at x = 1")
    for case, mean in means.items():
        rng, covered = np.random.default_rng(2), []

        def average(x, g, mean=mean):
            return mean(0.6 * x - 0.3 * x**2 + 0.5 * g + 0.4 * g * x).mean()

        for _ in range(repeats):
            x, g = rng.standard_normal(n), rng.random(n) < 0.4
            y = RESPONSES[case](rng, 0.6 * x - 0.3 * x**2 + 0.5 * g + 0.4 * g * x)
            model = fit("y ~ x * g + I(x**2)", {"y": y, "x": x, "g": g}, case)
            table, curve = model.effects(), model.effect_curve("x", [1])
            if case == "multinomial":
                table, curve = table.loc[1], curve.loc[1]
            found = pd.concat([table.loc[["x", "g[True]"]], curve])
            slope = (average(x + 1e-6, g) - average(x - 1e-6, g)) / 2e-6
            truth = [slope, average(x, 1) - average(x, 0), average(np.ones(n), g)]
            covered.append((found.conf_low <= truth) & (truth <= found.conf_high))
        row(case, *(f"{rate:.1%}" for rate in np.mean(covered, axis=0)))


def judge(label, case, n, signal, baseline, rival, repeats, **options):
    """The truth is the gap on fresh rows between fits to as many rows as a training set has."""
    rng, tables, gaps = np.random.default_rng(3), [], []

    def sample(size):
        data = normals(rng, size, 6)
        return data.assign(y=RESPONSES[case](rng, signal(data).to_numpy()))

    def fits(data):
        return {"baseline": fit(baseline, data, case), "rival": fit(rival, data, case, **options)}

    for repeat in range(repeats):
        tables.append(gb.compare(fits(sample(n)), seed=repeat, progress=False).table.loc["rival"])
        fresh, (first, second) = sample(5000), fits(sample(n * 4 // 5)).values()
        gaps.append(deviance(second, fresh) - deviance(first, fresh))
    table, truth = pd.DataFrame(tables), np.mean(gaps)
    covered = (table.conf_low <= truth) & (truth <= table.conf_high)
    rates = covered, table.verdict == "better", table.verdict == "worse"
    row(label, case, f"{n:,}", f"{truth:+.4f}", *(f"{rate.mean():.1%}" for rate in rates))


def deviance(model, data):
    means = model.predict(data).to_numpy()
    if means.ndim > 1:
        return -2 * np.log(means[np.arange(len(data)), data.y]).mean()
    return model.family.unit_deviance(data.y, means).mean()


HEADINGS = ("rival", "family", "rows", "true difference", "coverage", '"better"', '"worse"')
ALL_SIX = "y ~ x0 + x1 + x2 + x3 + x4 + x5"


def compare(repeats=500):
    row(*HEADINGS)
    tie = lambda data: 0.6 * (data.x0 + data.x1), "y ~ x0", "y ~ x1", repeats
    for case in ("binomial", "gaussian", "poisson", "gamma", "multinomial"):
        judge("as good, with another predictor", case, 300, *tie)
    for n in (100, 1000):
        judge("adds 5 useless terms", "binomial", n, lambda d: d.x0, "y ~ x0", ALL_SIX, repeats)
    for case, weak in (("binomial", 0.14), ("gaussian", 0.065)):

        def signal(data, weak=weak):
            return data.x0 + weak * (data.x1 + data.x2 + data.x3 + data.x4 + data.x5)

        judge("adds 5 terms that break even", case, 300, signal, "y ~ x0", ALL_SIX, repeats)
    for n in (300, 1000):
        curved = lambda data: data.x0 + 0.5 * data.x0**2, "y ~ x0", "y ~ x0 + I(x0**2)", repeats
        judge("adds a needed square", "binomial", n, *curved)


def networks(repeats=30):
    row(*HEADINGS)
    formula = "y ~ x0 + x1"
    signals = {
        "4 hidden units, where the GLM is true": lambda data: data.x0 - data.x1 / 2,
        "4 hidden units, with an interaction": lambda data: data.x0 + data.x0 * data.x1,
    }
    for label, signal in signals.items():
        judge(label, "binomial", 500, signal, formula, formula, repeats, hidden=4)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # a few of many thousand fits are separated
    studies = {each.__name__: each for each in (size, power, effects, compare, networks)}
    for name in sys.argv[1:] or studies:
        print(f"\n{name}")
        studies[name]()
