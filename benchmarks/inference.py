"""Error rates of the tests and intervals that R's packages do not give to check against."""

import numpy as np
import pandas as pd
from scipy.special import expit

import glmnet_bridge as gb

REPLICATES = 2_000


def _design(rng: np.random.Generator, n: int, intercept: float) -> tuple[dict, np.ndarray]:
    columns = dict(zip("abc", rng.normal(size=(3, n)), strict=True))
    return columns, intercept + columns["a"] / 2


def overdispersion_size(n: int, intercept: float, trials: int | None) -> float:
    rng = np.random.default_rng(0)
    columns, eta = _design(rng, n, intercept)

    def rejects() -> bool:
        if trials is None:
            fit = gb.fit("y ~ .", columns | {"y": rng.poisson(np.exp(eta))}, family="poisson")
        else:
            shares = rng.binomial(trials, expit(eta)) / trials
            fit = gb.fit("y ~ .", columns | {"y": shares}, weights=np.full(n, trials))
        return fit.overdispersion_test().pvalue < 0.05

    return np.mean([rejects() for _ in range(REPLICATES)])


def firth_misses(n: int, intercept: float) -> float:
    rng = np.random.default_rng(0)
    columns, eta = _design(rng, n, intercept)

    def misses() -> bool:
        while not (y := rng.random(n) < expit(eta)).any():
            pass
        fit = gb.fit("y ~ .", columns | {"y": y}, firth=True)
        low, high = fit.conf_int(cols="a", method="profile").iloc[0]
        return not low < 0.5 < high

    return np.mean([misses() for _ in range(REPLICATES)])


if __name__ == "__main__":
    counts = [(30, 1, None), (100, -1.5, None), (100, 3, None), (2000, -3, None)]
    counts += [(30, 0, 10), (100, -3, 20), (100, 0, 2)]
    rates = {("overdispersion", *case): overdispersion_size(*case) for case in counts}
    rates |= {("Firth profile", *case, 1): firth_misses(*case) for case in [(30, 0), (100, -2.5)]}
    print(pd.Series(rates).rename_axis(["method", "rows", "intercept", "trials"]).to_string())
