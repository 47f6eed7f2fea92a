"""Dependent variables, and Shapley values from their definition and `predict` alone."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import expit


def people(n, seed=0):
    rng = np.random.default_rng(seed)
    a, b, c, d, noise = rng.normal(size=(5, n))
    rows = pd.DataFrame(
        {"a": a, "b": 0.7 * a + 0.7 * b, "c": np.exp(0.4 * (c + a)), "d": d - b / 2}
    )
    rows["g"] = np.array(list("pqr"))[np.digitize(a + rng.normal(size=n), [-0.6, 0.7])]
    rows["h"] = np.where(rng.random(n) < expit(rows.b), "u", "v")
    rows["site"] = rng.integers(12, size=n)
    rows["years"] = rng.uniform(0.5, 2, n)
    rows["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D")
    eta = np.sin(2 * a) + 0.6 * a * rows.b + 0.5 * rows.c * (rows.g == "q") - 0.5 * rows.d
    eta += np.cos(rows.site) * (0.6 + 0.4 * a) - 0.5
    rows["y"] = eta + noise / 2
    rows["bad"] = (rng.random(n) < expit(eta)).astype(int)
    rows["claims"] = rng.poisson(rows.years * np.exp(eta / 3)) * (rng.random(n) < 0.8)
    return rows


def by_enumeration(fit, rows, background, variables, weights=None):
    """Return the Shapley values by row, variable and linear predictor, and the base."""
    k = len(variables)
    own = rows.iloc[np.repeat(np.arange(len(rows)), len(background))].reset_index(drop=True)
    others = pd.concat([background] * len(rows), ignore_index=True)
    worth = {}
    for size in range(k + 1):
        for subset in combinations(variables, size):
            eta = fit.predict(others.assign(**own[list(subset)]), which="linear").to_numpy()
            by_row = eta.reshape(len(rows), len(background), -1)
            worth[frozenset(subset)] = np.average(by_row, axis=1, weights=weights)
    base = worth[frozenset()]
    values = np.zeros((len(rows), k, base.shape[1]))
    for j, variable in enumerate(variables):
        for subset in (each for each in worth if variable not in each):
            orders = math.factorial(len(subset)) * math.factorial(k - len(subset) - 1)
            values[:, j] += (
                orders / math.factorial(k) * (worth[subset | {variable}] - worth[subset])
            )
    return values, base[0]
