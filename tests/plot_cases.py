"""Small fits to draw, with names that matplotlib would read as mathematics or hide."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import glmnet_bridge as gb

HOSTILE = ["_a", r"$\nope$", "$5-$10"]


def table(n=300, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(size=n), rng.normal(size=n), rng.choice(HOSTILE, n)
    y = 1 * (x + z**2 - 1 + (g == "_a") + rng.logistic(size=n) > 0)
    kind = np.array(HOSTILE)[np.digitize(x + rng.normal(size=n), [-0.6, 0.6])]
    columns = {"x": x, "z": z, "g": g, "y": y, "kind": kind, "twice": 2 * x}
    columns |= {"count": rng.poisson(np.exp(0.5 + 0.4 * x)), "w": rng.integers(1, 4, n)}
    return pd.DataFrame(columns).assign(rare=1.0 * y * (np.arange(n) % 20 == 0))


DATA = table()
_MAKERS = {
    "glm": lambda: gb.fit("y ~ x + z + g", DATA),
    "poisson": lambda: gb.fit("count ~ x + z", DATA, family="poisson"),
    "separated": lambda: gb.fit("y ~ x + twice + rare + z", DATA),
    "multinomial": lambda: gb.fit("kind ~ x + z", DATA, family="multinomial"),
    "network": lambda: gb.fit("y ~ x + z + g", DATA, hidden=2, penalty=1),
    "class network": lambda: gb.fit(
        "kind ~ x + z", DATA, family="multinomial", hidden=2, penalty=1
    ),
    "path": lambda: gb.fit_path("y ~ x + z + g", DATA, folds=3, n_lambdas=10),
    "class path": lambda: gb.fit_path("kind ~ x + z", DATA, family="multinomial", n_lambdas=10),
    "penalised": lambda: fit_of("path").at(0.01),
    "class penalised": lambda: fit_of("class path").at(0.01),
    "comparison": lambda: gb.compare({"_glm": fit_of("glm"), r"$\no$": gb.fit("y ~ x", DATA)}),
    "perceptron": lambda: gb.classic.Perceptron("y ~ x + z", DATA).fit(maxiter=3),
    "sigmoid": lambda: gb.classic.SigmoidNeuron("kind ~ x + z", DATA).fit(),
    "kernel": lambda: gb.classic.KernelMeanClassifier("y ~ x + z", DATA, "rbf").fit(),
}


@cache
def fit_of(name):
    with warnings.catch_warnings():
        for category in (gb.AliasingWarning, gb.SeparationWarning, gb.ConvergenceWarning):
            warnings.simplefilter("ignore", category)
        return _MAKERS[name]()


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def rows_of(ax):
    return [text.get_text() for text in ax.get_yticklabels()]
