"""Error rates of marginal ratios, subgroup tests, RERI and pooled fits.

Run ``python -m benchmarks.reporting [study ...]``.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import glmnet_bridge as gb
from benchmarks.additive_error_rates import percent
from benchmarks.error_rates import row


def covers(found, truth):
    return found["conf_low"] < truth < found["conf_high"]


def ratios(repeats=1000):
    """Two exposures of a logistic risk. Subgroup g and factor k have no effect."""
    row("rows", "risk ratio", "dose ratio", "RERI", "subgroup test", "any pair, by Holm")
    rng = np.random.default_rng(0)
    for n in (300, 2000):
        flags = []
        for _ in range(repeats):
            data = pd.DataFrame(rng.integers(0, 2, (n, 3)), columns=list("abg"))
            data["x"], data["k"] = rng.normal(size=n), rng.choice(list("pqrs"), n)

            def risk(data=data, **at):
                return expit(data.assign(**at).eval("-1.5 + 0.7 * a + 0.5 * b + x / 2"))

            data["y"] = rng.random(n) < risk()
            fit = gb.fit("y ~ a * b + a * g + x + k", data)
            cells = [risk(a=a, b=b).mean() for a in (0, 1) for b in (0, 1)]
            ratio = fit.effects("a", scale="ratio").iloc[0]
            dose = fit.effect_curve("x", [1], reference=0, scale="ratio").iloc[0]
            flags.append([
                covers(ratio, risk(a=1).mean() / risk(a=0).mean()),
                covers(dose, risk(x=1).mean() / risk(x=0).mean()),
                covers(fit.reri("a", "b").loc["RERI"], np.dot(cells, [1, -1, -1, 1]) / cells[0]),
                fit.effects("a", by="g", scale="ratio")["pvalue_interaction"].iloc[0] < 0.05,
                fit.effects("k", contrast="pairwise", correction="holm")["pvalue"].min() < 0.05,
            ])  # fmt: skip
        row(n, *map(percent, np.transpose(flags)))


def imputed(rng, data, gaps):
    """Draw y from its posterior under the model of the analysis."""
    design = np.c_[np.ones(len(data)), data[["x", "u", "v", "g"]], data.x * data.g]
    known, y = design[~gaps], data.y[~gaps]
    coefs, squares, *_ = np.linalg.lstsq(known, y)
    variance = squares[0] / rng.chisquare(len(y) - len(coefs))
    coefs = rng.multivariate_normal(coefs, variance * np.linalg.inv(known.T @ known))
    return data.assign(y=data.y.where(~gaps, rng.normal(design @ coefs, np.sqrt(variance))))


def pooling(repeats=1000):
    """A normal response, missing in 40% of rows, and more often where x is large."""
    row("rows", "imputations", "slope covered", "D1 of 3 terms", "subgroup test")
    rng = np.random.default_rng(0)
    for n, count in ((40, 5), (300, 5), (300, 20)):
        flags = []
        for _ in range(repeats):
            data = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("xuvy"))
            data = data.assign(y=data.y + data.x, g=np.arange(n) % 2)
            gaps = rng.random(n) < expit(data.x.to_numpy() - 0.5)
            tables = (imputed(rng, data, gaps) for _ in range(count))
            fit = gb.pool(gb.fit("y ~ x * g + u + v", each, family="gaussian") for each in tables)
            subgroups = fit.effects("x", by="g")["pvalue_interaction"].iloc[0]
            joint = fit.wald_test("u, v, g").pvalue
            flags.append([covers(fit.tidy().loc["x"], 1), joint < 0.05, subgroups < 0.05])
        row(n, count, *map(percent, np.transpose(flags)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    gb.set_num_threads(1)
    studies = {each.__name__: each for each in (ratios, pooling)}
    for name in sys.argv[1:] or studies:
        print(f"\n{name}", flush=True)
        studies[name]()
