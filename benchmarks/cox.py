"""Cox regression beside R's coxph, and how its time and memory grow with the rows.

Run ``python -m benchmarks.cox [race] [growth]``. Times include standard errors.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import glmnet_bridge as gb
from benchmarks.measure import machine, measure

NAMES = [f"x{j}" for j in range(20)]
TERMS = " + ".join(NAMES)
#: The response, and the arguments of the fit.
VARIANTS = {
    "tied times": ("Surv(t, e)", {}),
    "distinct times": ("Surv(exact, e)", {}),
    "start and stop": ("Surv(start, t, e)", {}),
    "start and stop, distinct times": ("Surv(start, exact, e)", {}),
    "clusters of 3 rows": ("Surv(t, e)", {"cluster": "id"}),
}


def cohort(n_rows):
    """Return follow-up of up to 2,000 days, which in `t` are whole."""
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(len(NAMES), n_rows))
    lifetimes = 1000 * rng.exponential(np.exp(rng.normal(0, 0.2, len(NAMES)) @ columns))
    censoring = rng.integers(1, 2000, n_rows)
    exact = np.minimum(lifetimes, censoring)
    rows = pd.DataFrame(dict(zip(NAMES, columns, strict=True)))
    rows = rows.assign(exact=exact, t=np.ceil(exact), e=1 * (lifetimes <= censoring))
    return rows.assign(start=exact * rng.random(n_rows), id=np.arange(n_rows) // 3)


def timed(rows, variant):
    response, options = VARIANTS[variant]
    return measure(lambda: gb.fit(f"{response} ~ {TERMS}", rows, **options).tidy())


def race(n_rows=1_000_000):
    rows = cohort(n_rows)
    seconds, megabytes, table = timed(rows, "tied times")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows"
        rows[["t", "e", *NAMES]].to_numpy(float).T.tofile(path)
        script = Path(__file__).with_suffix(".R")
        printed = subprocess.check_output(["Rscript", script, path, str(n_rows)])
    their_seconds, bare_seconds, their_slope = map(float, printed.split())
    print(f"{n_rows:,} rows, {len(NAMES)} columns, Efron's ties")
    print(f"  ours: {seconds:.3f} s, {megabytes:.0f} MB, x0 {table.loc['x0', 'estimate']:.6f}")
    ratio = their_seconds / seconds
    print(f"  coxph: {their_seconds:.2f} s, x0 {their_slope:.6f}, {ratio:.1f} times ours")
    print(f"  coxph.fit, on a ready matrix: {bare_seconds:.2f} s")


def growth(sizes=(250_000, 1_000_000)):
    for n_rows in sizes:
        rows = cohort(n_rows)
        for variant in VARIANTS:
            seconds, megabytes, _ = timed(rows, variant)
            print(f"{n_rows:,} rows, {variant}: {seconds:.2f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    print(machine())
    for name in sys.argv[1:] or ["race", "growth"]:
        {"race": race, "growth": growth}[name]()
