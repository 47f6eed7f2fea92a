"""Error rates of additive models and of interaction tests, by simulation.

Run ``python -m benchmarks.additive_error_rates [bands] [pairs]``.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.special import ndtr

from benchmarks.error_rates import RESPONSES, fit, row, shared
from glmnet_bridge.plots.term_grids import TermGrids

CASES = [
    *[("gaussian", 200), ("binomial", 400), ("binomial, rare", 1000), ("poisson", 200)],
    *[("gamma", 200), ("negative_binomial", 200), ("quasipoisson", 200)],
    *[("gaussian, HC1", 400), ("multinomial", 400)],
]
CURVES = {
    "wave": lambda x: np.sin(2 * np.pi * x),
    "bump": lambda x: 1.5 * np.exp(-30 * (x - 0.4) ** 2),
    "line": lambda x: x,
    "rise": lambda x: np.tanh(6 * (x - 0.6)),
}
#: What the response's recipe makes of a linear predictor, on the scale of the fit.
SCALES = {"gaussian": 1, "binomial": 1, "multinomial": 1}


def uniforms(rng, n, names):
    """Half of each variable's variance is shared within clusters."""
    columns = {name: ndtr((rng.standard_normal(n) + shared(rng, n)) / 2**0.5) for name in names}
    return pd.DataFrame(columns)


def attempts(formula, case, draw, repeats):
    """Yield fits of fresh rows, with those rows."""
    rng = np.random.default_rng(0)
    for _ in range(repeats):
        data, eta = draw(rng)
        data["y"] = RESPONSES[case](rng, np.asarray(eta))
        yield fit(formula, data, case), data


def percent(flags):
    return f"{100 * np.mean(flags):.1f}"


def bands(repeats=200):
    """The share of each curve, along its rows' range, that its 95% band holds."""
    row("response", "rows", *CURVES, "not converged")
    formula = "y ~ s(wave) + s(bump) + s(line) + s(rise, shape='increasing')"
    for case, n in CASES:

        def draw(rng, n=n):
            data = uniforms(rng, n, CURVES)
            return data, sum(curve(data[name]) for name, curve in CURVES.items()) - 1

        scale = SCALES.get(case.split(",")[0], 0.5)
        held, failed = {name: [] for name in CURVES}, []
        terms = formula if case != "multinomial" else formula.replace(", shape='increasing'", "")
        for found, data in attempts(terms, case, draw, repeats):
            failed.append(not found.converged)
            for grid in TermGrids(found).of(list(found._spec.terms)):
                name, points = grid.axes[0][:2]
                truth = scale * (CURVES[name](points) - CURVES[name](data[name]).mean())
                held[name].append(np.abs(grid.estimates[0] - truth) <= 1.96 * grid.errors[0])
        row(case, n, *map(percent, held.values()), sum(failed))


def pairs(repeats=300):
    """How often some pair of six variables is named at 5%, where none interacts."""
    row("response", "rows", "the GLM is true", "it misses a bend", "finds x0:x2")
    formula = "y ~ x0 + x1 + x2 + skewed + flag + g"
    signals = [
        lambda data: 0.7 * data.x0 - 0.5 * data.x1 + 0.3 * data.flag,
        lambda data: 0.7 * data.x0 - np.sqrt(1 + 2 * data.x1**2) + 1.5,
        lambda data: 0.7 * data.x0 + 0.5 * data.x0 * data.x2,
    ]
    for case, n in CASES:
        if case in ("poisson", "negative_binomial", "quasipoisson"):
            continue
        rates = []
        for signal in signals:

            def draw(rng, n=n, signal=signal):
                x = (rng.standard_normal((4, n)) + [shared(rng, n) for _ in range(4)]) / 2**0.5
                data = pd.DataFrame({"x0": x[0], "x1": 0.6 * x[0] + 0.8 * x[1], "x2": x[2]})
                data = data.assign(skewed=np.exp(x[3]), flag=rng.binomial(1, 0.3, n))
                data["g"] = rng.choice(list("abcde"), n, p=[0.4, 0.3, 0.15, 0.1, 0.05])
                return data, signal(data)

            count = repeats // 5 if signal is signals[-1] else repeats
            tables = [found.interactions(None) for found, _ in attempts(formula, case, draw, count)]
            pair = ("x0", "x2") if signal is signals[-1] else slice(None)
            rates.append(percent([np.nanmin(table["pvalue"][pair]) < 0.05 for table in tables]))
        row(case, n, *rates)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # a few of many thousand fits are separated
    studies = {each.__name__: each for each in (bands, pairs)}
    for name in sys.argv[1:] or studies:
        print(f"\n{name}")
        studies[name]()
