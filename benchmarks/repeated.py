"""Repeated measures beside nlme's gls, and GEE beside geepack.

Run ``python -m benchmarks.repeated [gaussian] [gee]``. Each time includes the standard errors.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import glmnet_bridge as gb
from benchmarks.measure import machine, measure


def visits(n_subjects, n_visits, missed):
    """Return the visits of a trial whose noise is autoregressive, less a share `missed`."""
    rng = np.random.default_rng(0)
    lags = np.abs(np.subtract.outer(range(n_visits), range(n_visits)))
    y = rng.multivariate_normal(np.zeros(n_visits), 0.7**lags, n_subjects).ravel()
    subject, visit = np.divmod(np.arange(len(y)), n_visits)
    rows = pd.DataFrame({"y": y, "id": subject, "visit": visit + 1, "arm": subject % 2})
    return rows.assign(x=rng.normal(size=len(y)))[rng.random(len(y)) >= missed]


def race(peer, formula, rows, family, correlation):
    def ours():
        return gb.fit(formula, rows, family=family, correlation=correlation).tidy()

    seconds, megabytes, table = measure(ours)
    script = Path(__file__).with_suffix(".R")
    structure = correlation.partition("(")[0]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        rows.to_csv(path, index=False)
        printed = subprocess.check_output(["Rscript", script, path, family, structure])
    their_seconds, their_arm = map(float, printed.split())
    print(f"{family}, {correlation}, {len(rows):,} rows")
    print(f"  ours: {seconds:.3f} s, {megabytes:.0f} MB, arm {table.loc['arm', 'estimate']:.5f}")
    ratio = their_seconds / seconds
    print(f"  {peer}: {their_seconds:.2f} s, arm {their_arm:.5f}, {ratio:.1f} times ours")


def gaussian():
    rows = visits(1000, 6, missed=0.15)
    race("gls", "y ~ arm * C(visit)", rows, "gaussian", "unstructured(visit | id)")


def gee():
    rows = visits(20_000, 5, missed=0)
    rows["y"] = (rows.y + rows.x / 2 + rows.arm / 4 > 0.5).astype(int)
    for correlation in ("exchangeable(id)", "ar1(visit | id)", "unstructured(visit | id)"):
        race("geepack", "y ~ arm + visit + x", rows, "binomial", correlation)


if __name__ == "__main__":
    print(machine())
    studies = {each.__name__: each for each in (gaussian, gee)}
    for name in sys.argv[1:] or studies:
        studies[name]()
