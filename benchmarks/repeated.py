"""Repeated measures beside nlme's gls, GEE beside geepack, and a mixed beta model beside glmmTMB.

Run ``python -m benchmarks.repeated [gaussian] [gee] [beta]``. Times include standard errors.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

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


def race(peer, formula, rows, family, **options):
    def ours():
        return gb.fit(formula, rows, family=family, **options).tidy()

    seconds, megabytes, table = measure(ours)
    script = Path(__file__).with_suffix(".R")
    structure = options.get("correlation", "mixed").partition("(")[0]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.csv"
        rows.to_csv(path, index=False)
        printed = subprocess.check_output(["Rscript", script, path, family, structure])
    their_seconds, their_arm = map(float, printed.split())
    print(f"{family}, {structure}, {len(rows):,} rows")
    print(f"  ours: {seconds:.3f} s, {megabytes:.0f} MB, arm {table.loc['arm', 'estimate']:.5f}")
    ratio = their_seconds / seconds
    print(f"  {peer}: {their_seconds:.2f} s, arm {their_arm:.5f}, {ratio:.1f} times ours")


def gaussian():
    rows = visits(1000, 6, missed=0.15)
    race("gls", "y ~ arm * C(visit)", rows, "gaussian", correlation="unstructured(visit | id)")


def gee():
    rows = visits(20_000, 5, missed=0)
    rows["y"] = (rows.y + rows.x / 2 + rows.arm / 4 > 0.5).astype(int)
    for correlation in ("exchangeable(id)", "ar1(visit | id)", "unstructured(visit | id)"):
        race("geepack", "y ~ arm + visit + x", rows, "binomial", correlation=correlation)


def beta():
    rng = np.random.default_rng(0)
    n_rows, n_groups = 20_000, 400
    rows = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["arm", "x", "z"])
    rows["id"] = rng.integers(n_groups, size=n_rows)
    mean = expit(rows.arm / 2 + rng.normal(0, 0.5, n_groups)[rows.id])
    precision = np.exp(2.5 + rows.x / 3)
    rows["y"] = rng.beta(mean * precision, (1 - mean) * precision).clip(1e-6, 1 - 1e-6)
    race("glmmTMB", "y ~ arm + x + z + (1 | id)", rows, "beta", dispersion="~ x")


if __name__ == "__main__":
    print(machine())
    studies = {each.__name__: each for each in (gaussian, gee, beta)}
    for name in sys.argv[1:] or studies:
        studies[name]()
