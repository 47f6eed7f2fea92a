"""Each kind of model at a usual size and at ten times the rows, with groups growing in step.

python -m benchmarks.tenfold [kind ...]

Times are processor seconds on one thread, from the data frame to the table of standard errors,
in the best of up to three runs. Memory is the first run's peak beyond the data.
"""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import glmnet_bridge as gb
from benchmarks import cox, many_groups, repeated, responses, workloads
from benchmarks.measure import machine, measure

TERMS = responses.TERMS
WARMING_ROWS = 2_000  # of an untimed fit, which imports what the model needs


class Kind(NamedTuple):
    """A model, its usual number of rows, and a function that draws so many."""

    title: str
    n_rows: int
    draw: Callable[[int], pd.DataFrame]
    formula: str
    options: dict[str, Any]


def table(n_rows: int) -> pd.DataFrame:
    """Return ten predictors, a response of each type, and the columns of a design."""
    rng = np.random.default_rng(0)
    rows, eta = responses.draw(rng, n_rows)
    latent = eta + rng.logistic(size=n_rows)
    utilities = np.outer(eta, np.linspace(-1, 1, 5)) + rng.gumbel(size=(n_rows, 5))
    in_sets = latent.reshape(-1, 5)
    return rows.assign(
        event=latent > 0,
        grade=pd.qcut(latent, 7, labels=False),
        choice=utilities.argmax(axis=1),
        count=responses.counts(rng, eta + 1, rows.x1 - 1, None),
        amount=eta + np.exp(rows.x1 / 3) * rng.normal(size=n_rows),
        case=(in_sets == in_sets.max(axis=1, keepdims=True)).ravel(),
        matched_set=rows.index // 5,
        unit=rows.index // 50,
        stratum=rows.index // 500,
        weight=rng.integers(500, 9000, n_rows),
    )


def rows_of(workload: Callable[[int], tuple[str, pd.DataFrame]]) -> Callable[[int], pd.DataFrame]:
    return lambda n_rows: workload(n_rows)[1].drop(columns="truth", errors="ignore")


def pupils(n_rows: int) -> pd.DataFrame:
    return many_groups.pupils(n_rows, n_schools=n_rows // 20)


def visits(n_rows: int) -> pd.DataFrame:
    rows = repeated.visits(n_rows // 5, n_visits=6, missed=1 / 6)
    return rows.assign(event=expit(rows.y + rows.x / 2) > 0.6)


def on_table(title: str, response: str, more_terms: str = "", **options: Any) -> Kind:
    return Kind(title, 100_000, table, f"{response} ~ {TERMS}{more_terms}", options)


SMOOTHS = "y ~ g + " + " + ".join(f"s(x{j})" for j in range(6))
LIFETIMES = f"Surv(exact, e) ~ {cox.TERMS}"
KINDS = {
    "glm": Kind("Logistic, 506 coefficients", 100_000, rows_of(workloads.factors), "y ~ .", {}),
    "multinomial": on_table("Multinomial, 5 classes", "choice", family="multinomial"),
    "ordinal": on_table("Ordinal, 7 classes", "grade", family="ordinal"),
    "zero": on_table("Zero-inflated Poisson", "count", family="poisson", zero="~ x1 + x2"),
    "dispersion": on_table(
        "Gaussian with `dispersion=`", "amount", family="gaussian", dispersion="~ x1 + x2"
    ),
    "additive": Kind("Logistic, 6 smooths", 100_000, rows_of(workloads.smooth), SMOOTHS, {}),
    "linear_mixed": Kind(
        "Linear mixed, classes in schools of 20",
        50_000,
        pupils,
        f"y ~ {many_groups.NESTED}",
        {"family": "gaussian"},
    ),
    "logistic_mixed": Kind(
        "Logistic mixed, schools of 20", 50_000, pupils, "passed ~ x + (1 | school)", {}
    ),
    "absorbed": Kind(
        "Poisson, two absorbed groupings",
        100_000,
        rows_of(workloads.absorbed),
        "y ~ x0 + x1 + x2 + x3 + x4",
        {"family": "poisson", "absorb": ["a", "b"]},
    ),
    "matched": on_table("Matched sets of 5", "case", " + strata(matched_set)"),
    "cox": Kind("Cox, distinct times", 100_000, cox.cohort, LIFETIMES, {}),
    "weibull": Kind("Weibull", 100_000, cox.cohort, LIFETIMES, {"family": "weibull"}),
    "gee": Kind(
        "Logistic GEE, 6 visits",
        50_000,
        visits,
        "event ~ arm + visit + x",
        {"correlation": "ar1(visit | id)"},
    ),
    "mmrm": Kind(
        "MMRM, 6 visits",
        50_000,
        visits,
        "y ~ arm * C(visit) + x",
        {"family": "gaussian", "correlation": "unstructured(visit | id)"},
    ),
    "clustered": on_table("Logistic, CR2 with clusters of 50", "event", cluster="unit"),
    "survey": on_table(
        "Logistic survey, units of 50",
        "event",
        survey_weights="weight",
        survey_strata="stratum",
        cluster="unit",
    ),
    "lasso": Kind("Logistic lasso path, 200 columns", 10_000, rows_of(workloads.path), "y ~ .", {}),
    "network": Kind("`hidden=8`", 10_000, rows_of(workloads.nonlinear), "y ~ .", {"hidden": 8}),
    "auto": Kind(
        '`hidden="auto"`', 10_000, rows_of(workloads.nonlinear), "y ~ .", {"hidden": "auto"}
    ),
}


def fit(name: str, rows: pd.DataFrame) -> pd.DataFrame:
    kind = KINDS[name]
    if name == "lasso":
        return gb.fit_path(kind.formula, rows).table
    results = gb.fit(kind.formula, rows, **kind.options)
    return results.effects("x0") if "hidden" in kind.options else results.tidy()


def cost(name: str, n_rows: int) -> tuple[float, float]:
    """Return a fit's processor seconds and megabytes."""
    rows = KINDS[name].draw(n_rows)
    times = []

    def timed_fit() -> None:
        start = time.process_time()
        fit(name, rows)
        times.append(time.process_time() - start)

    megabytes = measure(timed_fit, repeats=3, patience=5).megabytes
    return min(times), megabytes


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore")
    gb.set_num_threads(1)
    print(machine())
    print("| Model | Rows | Seconds | Tenfold | Ratio | MB | Tenfold | Ratio |")
    print("| --- " * 8 + "|")
    for name in names:
        kind = KINDS[name]
        fit(name, kind.draw(WARMING_ROWS))
        seconds, megabytes = cost(name, kind.n_rows)
        more_seconds, more_megabytes = cost(name, 10 * kind.n_rows)
        times = f"{seconds:.2g} | {more_seconds:.2f} | {more_seconds / seconds:.1f}"
        memory = f"{megabytes:.0f} | {more_megabytes:.0f} | {more_megabytes / megabytes:.1f}"
        print(f"| {kind.title} | {kind.n_rows:,} | {times} | {memory} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(KINDS))
