"""Everyday problems beside R: python -m benchmarks.everyday [problem ...].

Each side's time is its best of several warm runs. Ours runs from the data frame to the standard
errors. The last column compares the log-likelihoods, or a path's deviances at one penalty.
"""

import json
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import gmean

import glmnet_bridge as gb
from benchmarks.measure import machine

REPEATS = 20
PATIENCE = 2.0  # seconds, after which no further run starts
PLACE = 20  # of the penalty along a path at which the deviances are compared


class Problem(NamedTuple):
    """Rows, with our call and R's. R's reads the frame `rows`, or the matrix `x` of its x's."""

    title: str
    rows: pd.DataFrame
    formula: str
    options: dict[str, Any]
    package: str
    call: str

    def fit(self):
        if self.package == "glmnet":
            return gb.fit_path(self.formula, self.rows, **self.options)
        fit = gb.fit(self.formula, self.rows, **self.options)
        assert np.isfinite(fit.bse).all()
        return fit

    def reached(self, fit) -> float:
        return fit.at(fit.lambdas[PLACE]).deviance if self.package == "glmnet" else fit.llf


def predictors(rng, n_rows, n_columns, correlation=0.0):
    shared = np.sqrt(correlation) * rng.normal(size=(n_rows, 1))
    values = shared + np.sqrt(1 - correlation) * rng.normal(size=(n_rows, n_columns))
    return pd.DataFrame(values, columns=[f"x{j}" for j in range(n_columns)])


def response(rng, eta, family):
    if family == "gaussian":
        return eta + rng.normal(size=len(eta))
    return rng.poisson(np.exp(eta / 2)) if family == "poisson" else rng.binomial(1, expit(eta))


def lasso(rng, n_rows, n_columns, family="binomial", folds=None, correlation=0.0):
    rows = predictors(rng, n_rows, n_columns, correlation)
    signals = rows.to_numpy()[:, :10] @ rng.normal(0, 0.7, (10, 5))
    if family == "multinomial":
        rows["y"] = (signals + rng.gumbel(size=signals.shape)).argmax(axis=1)
    else:
        rows["y"] = response(rng, signals[:, 0], family)
    title = f"{family.capitalize()} lasso, {n_rows:,} by {n_columns:,}"
    title += ", correlated" * (correlation > 0) + f", {folds} folds" * bool(folds)
    call = f"{'cv.glmnet' if folds else 'glmnet'}(x, rows$y, family = '{family}')"
    return Problem(title, rows, "y ~ .", {"family": family, "folds": folds}, "glmnet", call)


def pupils(rng, n_rows, n_schools):
    """Return pupils in four classrooms of each school, who also answer one of 50 items."""
    rows = predictors(rng, n_rows, 1)
    rows["school"] = rng.integers(n_schools, size=n_rows)
    rows["room"] = 4 * rows["school"] + rng.integers(4, size=n_rows)
    rows["item"] = rng.integers(50, size=n_rows)
    rows["kind"] = rng.integers(100, size=n_rows)
    return rows


def effect_of(rng, groups):
    return rng.normal(size=groups.max() + 1)[groups]


def mixed(rng, n_rows, n_schools, terms, family="gaussian"):
    rows = pupils(rng, n_rows, n_schools)
    eta = rows["x0"] + effect_of(rng, rows["school"])
    for grouping in ("room", "item"):
        if grouping in terms:
            eta += 0.7 * effect_of(rng, rows[grouping])
    if "x0 |" in terms:
        eta += 0.5 * rows["x0"] * effect_of(rng, rows["school"])
    rows["y"] = response(rng, eta, family)
    formula = f"y ~ x0 + {terms}"
    call = f"lmer({formula}, rows)"
    options = {"family": family}
    if family != "gaussian":
        call = f"glmer({formula}, rows, {family})"
    title = f"{family.capitalize()} `{terms}`, {n_rows:,} rows, {n_schools:,} schools"
    ours = formula.replace("kind", "C(kind)")
    return Problem(title, rows, ours, options, "lme4", call)


def ordinal(rng, n_rows, n_classes, n_schools=0):
    rows = pupils(rng, n_rows, max(n_schools, 1))
    latent = rows["x0"] + effect_of(rng, rows["school"]) + rng.logistic(size=n_rows)
    rows["y"] = pd.qcut(latent, n_classes, labels=False)
    terms = "x0 + (1 | school)" if n_schools else "x0"
    call = f"{'clmm' if n_schools else 'clm'}(ordered(y) ~ {terms}, data = rows)"
    title = f"Ordinal `{terms}`, {n_classes} classes, {n_rows:,} rows"
    return Problem(title, rows, f"y ~ {terms}", {"family": "ordinal"}, "ordinal", call)


def additive(rng, n_rows, n_smooths, family="binomial"):
    rows = predictors(rng, n_rows, n_smooths)
    names = list(rows)
    rows["y"] = response(rng, np.sin(2 * rows[names[:5]]).sum(axis=1), family)
    theirs = " + ".join(f"s({name}, bs = 'cr')" for name in names)
    call = f"bam(y ~ {theirs}, {family}, rows, discrete = TRUE)"
    title = f"{family.capitalize()} additive, {n_smooths} smooths, {n_rows:,} rows"
    formula = "y ~ " + " + ".join(f"s({name})" for name in names)
    return Problem(title, rows, formula, {"family": family}, "mgcv", call)


NESTED = "(1 | school) + (1 | room)"
PROBLEMS = {
    "wide_lasso": partial(lasso, n_rows=200, n_columns=10_000),
    "wide_lasso_cv": partial(lasso, n_rows=200, n_columns=10_000, folds=10),
    "small_lasso_cv": partial(lasso, n_rows=1000, n_columns=30, folds=10),
    "class_lasso": partial(lasso, n_rows=2000, n_columns=200, family="multinomial"),
    "linear_lasso_cv": partial(
        lasso, n_rows=500, n_columns=1000, family="gaussian", folds=10, correlation=0.5
    ),
    "count_lasso": partial(lasso, n_rows=3000, n_columns=100, family="poisson"),
    "tiny_lasso": partial(lasso, n_rows=100, n_columns=10, family="gaussian"),
    "small_mixed": partial(mixed, n_rows=120, n_schools=10, terms=NESTED),
    "nested_mixed": partial(mixed, n_rows=100_000, n_schools=3000, terms=NESTED),
    "factor_mixed": partial(mixed, n_rows=50_000, n_schools=2000, terms="kind + (1 | school)"),
    "slopes_mixed": partial(mixed, n_rows=2000, n_schools=100, terms="(1 + x0 | school)"),
    "crossed_mixed": partial(
        mixed, n_rows=10_000, n_schools=500, terms="(1 | school) + (1 | item)"
    ),
    "logistic_mixed": partial(
        mixed, n_rows=1000, n_schools=50, terms="(1 | school)", family="binomial"
    ),
    "nested_counts": partial(mixed, n_rows=20_000, n_schools=500, terms=NESTED, family="poisson"),
    "small_ordinal": partial(ordinal, n_rows=100, n_classes=5),
    "long_ordinal": partial(ordinal, n_rows=20_000, n_classes=20),
    "ordinal_mixed": partial(ordinal, n_rows=5000, n_classes=11, n_schools=200),
    "many_smooths": partial(additive, n_rows=5000, n_smooths=20),
    "small_additive": partial(additive, n_rows=400, n_smooths=3, family="gaussian"),
}


def ours(problem: Problem) -> tuple[float, float]:
    times = []
    while len(times) < REPEATS and sum(times) < PATIENCE:
        started = time.perf_counter()
        fit = problem.fit()
        times.append(time.perf_counter() - started)
    return min(times), problem.reached(fit)


def theirs(problem: Problem) -> tuple[float, float]:
    task = {
        "package": problem.package,
        "call": problem.call,
        "n_rows": len(problem.rows),
        "columns": list(problem.rows),
        "repeats": REPEATS,
        "patience": PATIENCE,
        "place": PLACE + 1,
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "task.json").write_text(json.dumps(task))
        (folder / "rows.bin").write_bytes(problem.rows.to_numpy(np.float64).tobytes("F"))
        printed = subprocess.check_output(["Rscript", Path(__file__).with_suffix(".R"), folder])
    seconds, reached = map(float, printed.split())
    return seconds, reached


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore")
    print(machine())
    print("| Problem | R's package | Its seconds | Ours | Times as fast | Relative difference |")
    print("| --- " * 6 + "|")
    ratios = []
    for name in names:
        problem = PROBLEMS[name](np.random.default_rng(0))
        our_seconds, our_answer = ours(problem)
        their_seconds, their_answer = theirs(problem)
        ratios.append(their_seconds / our_seconds)
        title = problem.title.replace("|", r"\|")
        times = f"{their_seconds:.3g} | {our_seconds:.3g} | {ratios[-1]:.1f}"
        difference = abs(our_answer / their_answer - 1)
        print(f"| {title} | {problem.package} | {times} | {difference:.0e} |", flush=True)
    print(f"Geometric mean: {gmean(ratios):.1f}")


if __name__ == "__main__":
    main(sys.argv[1:] or list(PROBLEMS))
