"""Measure how often a network's 95% intervals cover the truth.

python -m benchmarks.coverage [--runs 200] [--replicates 30] [case ...]

The targets are the true average effects over each simulated set of rows, the true effect curve,
and the true means of fresh rows.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import glmnet_bridge as gb

FORMULA = "y ~ bend + slope + group + noise"
CURVE = [-1.5, -0.75, 0.0, 0.75, 1.5]


def straight(rows: pd.DataFrame) -> pd.Series:
    return 0.8 * rows.bend + 0.5 * rows.slope + 0.6 * rows.group - 0.3


def bent(rows: pd.DataFrame) -> pd.Series:
    return 1.5 * np.sin(1.5 * rows.bend) + (0.2 + rows.group) * rows.slope + 0.6 * rows.group - 0.3


class Case(NamedTuple):
    n_rows: int
    family: str
    eta: Callable[[pd.DataFrame], pd.Series]
    uneven_variance: bool = False

    def mean(self, rows: pd.DataFrame) -> pd.Series:
        return expit(self.eta(rows)) if self.family == "binomial" else self.eta(rows)

    def draw(self, seed: int) -> pd.DataFrame:
        rng, n = np.random.default_rng(seed), self.n_rows
        rows = pd.DataFrame(rng.standard_normal((n, 3)), columns=["bend", "slope", "noise"])
        rows["group"] = rng.integers(2, size=n)
        if self.family == "binomial":
            return rows.assign(y=rng.binomial(1, self.mean(rows)))
        spread = np.abs(rows.slope) if self.uneven_variance else 1.0
        return rows.assign(y=rng.normal(self.mean(rows), spread))

    def effects(self, rows: pd.DataFrame) -> pd.Series:
        def average(**values: object) -> float:
            return self.mean(rows.assign(**values)).mean()

        slopes = {
            name: (average(**{name: rows[name] + 1e-5}) - average(**{name: rows[name] - 1e-5}))
            / 2e-5
            for name in ("bend", "slope", "noise")
        }
        return pd.Series(slopes | {"group": average(group=1) - average(group=0)})


CASES = {
    "straight": Case(500, "binomial", straight),
    "bent": Case(500, "binomial", bent),
    "large": Case(3_000, "binomial", bent),
    "gaussian": Case(500, "gaussian", bent),
    "uneven": Case(500, "gaussian", bent, uneven_variance=True),
}


def covers(table: pd.DataFrame, truth: pd.Series) -> pd.Series:
    return table.conf_low.le(truth) & table.conf_high.ge(truth)


def row_limits(fit: gb.Results, rows: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(fit.get_prediction(rows).conf_int(), columns=["conf_low", "conf_high"])


def one_run(case: Case, seed: int, replicates: int) -> pd.DataFrame:
    rows = case.draw(seed)
    fit = partial(gb.fit, FORMULA, rows, family=case.family, hidden=6, progress=False)
    fits = {"Laplace": fit()}
    if case.uneven_variance:
        fits["HC1"] = fit(cov_type="HC1")
    if replicates:
        fits["bootstrap"] = fits["Laplace"].bootstrap(replicates, progress=False)
    fresh = case.draw(10**6 + seed)
    curve = pd.Series({value: case.mean(rows.assign(bend=value)).mean() for value in CURVE})
    found = {
        name: {
            **covers(fit.effects(), case.effects(rows)),
            "curve": covers(fit.effect_curve("bend", CURVE), curve).mean(),
            "row": covers(row_limits(fit, fresh), case.mean(fresh)).mean(),
            "GLM chosen": fit.n_iter == 0,
        }
        for name, fit in fits.items()
    }
    return pd.DataFrame.from_dict(found, orient="index", dtype=float)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--replicates", type=int, default=30, help="0 skips the bootstrap")
    arguments = parser.parse_args()
    gb.set_num_threads(1)  # so that cases can run side by side
    for name in arguments.cases:
        runs = [one_run(CASES[name], seed, arguments.replicates) for seed in range(arguments.runs)]
        print(
            f"{name}, % of {len(runs)} runs\n{(100 * sum(runs) / len(runs)).round(1)}\n", flush=True
        )


if __name__ == "__main__":
    main()
