"""Ordinal, two-part, survey and matched models beside R's, and the error rates of their tests.

Run ``python -m benchmarks.responses [study ...]``. Times are processor seconds, on one thread.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import glmnet_bridge as gb
from benchmarks.additive_error_rates import percent
from benchmarks.error_rates import row
from benchmarks.measure import machine

N_ROWS = 1_000_000
TERMS = " + ".join(f"x{j}" for j in range(10))


def draw(rng, n=N_ROWS):
    """Return ten normal columns, and a linear predictor of them."""
    data = pd.DataFrame(rng.normal(size=(n, 10)).round(4)).add_prefix("x")
    return data, data.to_numpy() @ np.linspace(0.3, -0.2, 10)


def race(name, formula, data, options, package, call):
    times = []
    for _ in range(3):
        start = time.process_time()
        table = gb.fit(formula, data, **options).tidy()
        times.append(time.process_time() - start)
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder) / "rows.csv", index=False)
        script = Path(__file__).with_suffix(".R")
        printed = subprocess.check_output(["Rscript", script, folder, package, call], text=True)
    ours, (theirs, x0) = np.median(times), map(float, printed.splitlines()[-1].split())
    gap = abs(table["estimate"][table.index.get_level_values(-1) == "x0"].iloc[0] - x0)
    row(name, f"{ours:.2f} s", package, f"{theirs:.1f} s", f"{theirs / ours:.0f}", f"{gap:.0e}")


def ordinal():
    data, eta = draw(rng := np.random.default_rng(0))
    data["y"] = np.digitize(eta + rng.logistic(size=N_ROWS), [-1.5, -0.5, 0.5, 1.5])
    call = f"clm(ordered(y) ~ {TERMS}, data = rows)"
    race("ordinal, 5 classes", f"y ~ {TERMS}", data, {"family": "ordinal"}, "ordinal", call)


def counts(rng, eta, odds, theta):
    means = np.exp(eta) * (1 if theta is None else rng.gamma(theta, 1 / theta, len(eta)))
    return rng.poisson(means) * (rng.random(len(eta)) > expit(odds))


def two_part(argument, family):
    data, eta = draw(rng := np.random.default_rng(0))
    data["y"] = counts(rng, eta + 1, data.x1 - 1, None if family == "poisson" else 2)
    fitter = "zeroinfl" if argument == "zero" else "hurdle"
    dist = "poisson" if family == "poisson" else "negbin"
    call = f"{fitter}(y ~ {TERMS} | x1 + x2, rows, dist = '{dist}')"
    options = {"family": family, argument: "~ x1 + x2"}
    race(f"{family}, {argument}=", f"y ~ {TERMS}", data, options, "pscl", call)


def inflated():
    two_part("zero", "poisson")
    two_part("zero", "negative_binomial")


def hurdle():
    two_part("hurdle", "negative_binomial")


def survey():
    data, eta = draw(rng := np.random.default_rng(0))
    data["y"], data["w"] = 1 * (rng.logistic(size=N_ROWS) < eta), rng.integers(500, 9000, N_ROWS)
    data["stratum"], data["unit"] = rng.integers([[100], [20]], size=(2, N_ROWS))
    design = "svydesign(~unit, strata = ~stratum, weights = ~w, nest = TRUE, data = rows)"
    options = {"survey_weights": "w", "survey_strata": "stratum", "cluster": "unit"}
    call = f"svyglm(y ~ {TERMS}, {design}, family = quasibinomial())"
    race("survey, 2,000 units", f"y ~ {TERMS}", data, options, "survey", call)
    call = f"{{f <- glm(y ~ {TERMS}, binomial, rows); vcovCL(f, rows[c('stratum', 'unit')]); f}}"
    race(
        "two-way clusters",
        f"y ~ {TERMS}",
        data,
        {"cluster": ["stratum", "unit"], "cov_type": "HC1"},
        "sandwich",
        call,
    )


def matched():
    data, eta = draw(rng := np.random.default_rng(0))
    formula = f"y ~ {TERMS} + strata(set)"
    for size, n_events in ((5, 1), (100, 20)):
        ranks = (eta + rng.logistic(size=N_ROWS)).reshape(-1, size).argsort().argsort()
        data["y"], data["set"] = 1 * (ranks.ravel() >= size - n_events), data.index // size
        race(
            f"sets of {size}, {n_events} in each",
            formula,
            data,
            {},
            "survival",
            f"clogit({formula}, rows)",
        )


def counted():
    data, eta = draw(rng := np.random.default_rng(0))
    odds = np.exp(np.outer(eta, [0, 1, -1]))
    data[["a", "b", "c"]] = rng.multinomial(5, odds / odds.sum(axis=1, keepdims=True))
    call = f"multinom(cbind(a, b, c) ~ {TERMS}, rows, Hess = TRUE, trace = FALSE)"
    race(
        "3 columns of counts", f"a + b + c ~ {TERMS}", data, {"family": "multinomial"}, "nnet", call
    )


def compound(rng, eta, power):
    """Draw Tweedie amounts of mean exp(eta) and dispersion 2."""
    means, shape = np.exp(eta), (2 - power) / (power - 1)
    claims = rng.poisson(means ** (2 - power) / (2 * (2 - power)))
    return rng.gamma(shape * claims, 2 * (power - 1) * means ** (power - 1))


def tweedie():
    data, eta = draw(rng := np.random.default_rng(0))
    data["y"], options = compound(rng, eta - 1, 1.4), {"family": gb.families.Tweedie(power="auto")}
    call = f"gam(y ~ {TERMS}, tw(), rows, method = 'ML')"
    race("Tweedie, with its power", f"y ~ {TERMS}", data, options, "mgcv", call)


def powers(repeats=500):
    """Coverage of the Tweedie power's 95% interval, and rejections at 5% of a true Poisson."""
    row("rows", "power 1.2", "power 1.5", "power 1.8", "Poisson rejected")
    rng, free = np.random.default_rng(0), gb.families.Tweedie(power="auto")
    for n in (200, 2000):
        flags = []
        for _ in range(repeats):
            x, own = rng.normal(size=n), []
            for power in (1.2, 1.5, 1.8):
                fit = gb.fit("y ~ x", {"x": x, "y": compound(rng, x / 2, power)}, family=free)
                own.append(fit.power_interval()[0] < power < fit.power_interval()[1])
            data = {"x": x, "y": rng.poisson(np.exp(x / 2))}
            fits = (gb.fit("y ~ x", data, family=f) for f in ("poisson", "negative_binomial"))
            flags.append([*own, gb.anova(*fits)["pvalue"].iloc[1] < 0.05])
        row(n, *map(percent, np.transpose(flags)))


def parallel_lines(repeats=1000):
    """Rejections at 5% of proportional odds, where they hold."""
    row("rows", "classes", "slopes", "rejected")
    rng = np.random.default_rng(0)
    for n, n_classes, width in ((100, 4, 2), (500, 4, 2), (500, 5, 10), (5000, 5, 10)):
        formula, pvalues = "y ~ " + " + ".join(f"x{j}" for j in range(width)), []
        for _ in range(repeats):
            data = draw(rng, n)[0]
            latent = data.x0 - data.x1 / 2 + rng.logistic(size=n)
            data["y"] = np.digitize(latent, np.linspace(-1.5, 1.5, n_classes - 1))
            pvalues.append(gb.fit(formula, data, family="ordinal").proportional_odds_test().pvalue)
        row(n, n_classes, width, percent(np.less(pvalues, 0.05)))


def starts(repeats=200):
    """Zero-inflated negative binomials of 300 rows, beside statsmodels' from its own start."""
    from statsmodels.discrete.count_model import ZeroInflatedNegativeBinomialP

    warnings.simplefilter("ignore")  # again, since that import turns its own on
    row("inflation", "converged", "at a limit", "x0 covered", "theirs converged", "higher", "lower")
    rng = np.random.default_rng(0)
    for odds in (-0.5, -2, -np.inf):
        flags = []
        for _ in range(repeats):
            data = draw(rng, 300)[0].assign(one=1.0)
            data["y"] = counts(rng, 1 + data.x0 / 2, odds + data.x1, 1.5)
            ours = gb.fit("y ~ x0 + x1", data, family="negative_binomial", zero="~ x1")
            model = ZeroInflatedNegativeBinomialP(
                data.y, data[["one", "x0", "x1"]], data[["one", "x1"]]
            )
            theirs, (low, high) = model.fit(disp=False), ours.conf_int().loc["x0"]
            gain = np.nan_to_num(ours.llf - theirs.llf, nan=np.inf)
            own = ours.converged, bool(ours.separated), low < 0.5 < high
            flags.append((*own, theirs.mle_retvals["converged"], gain > 0.01, gain < -0.01))
        row(f"{expit(odds):.0%}", *map(percent, np.transpose(flags)))


STUDIES = (
    ordinal,
    inflated,
    hurdle,
    survey,
    matched,
    counted,
    tweedie,
    powers,
    parallel_lines,
    starts,
)

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    gb.set_num_threads(1)
    print(machine())
    studies = {each.__name__: each for each in STUDIES}
    for name in sys.argv[1:] or studies:
        print(f"\n{name}", flush=True)
        studies[name]()
