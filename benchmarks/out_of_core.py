"""Fit Parquet files larger than the workers' memory, and race dask-glm on files that it can hold.

python -m benchmarks.out_of_core [large] [peer]

The files, about 4 GB, go in a temporary folder.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from scipy.special import expit

import glmnet_bridge as gb
from benchmarks.measure import machine, megabytes
from glmnet_bridge.distributed.partitions import Partitions

COLUMNS = [f"x{j}" for j in range(50)]
FORMULA = "y ~ " + " + ".join(COLUMNS)
TRUTH = np.r_[-1, np.random.default_rng(0).normal(0, 0.2, len(COLUMNS))]
ROWS_IN_A_FILE = 50_000


def write(folder: Path, n_files: int) -> int:
    """Write the files, and return their size in bytes."""
    for k in range(n_files):
        rng = np.random.default_rng(k + 1)
        x = rng.standard_normal((len(COLUMNS), ROWS_IN_A_FILE)).T
        y = rng.random(len(x)) < expit(TRUTH[0] + x @ TRUTH[1:])
        rows = pd.DataFrame(x, columns=COLUMNS).assign(y=y.astype(float))
        rows.to_parquet(folder / f"{k:04d}.parquet", compression=None, use_dictionary=False)
    return sum(path.stat().st_size for path in folder.iterdir())


@contextmanager
def two_workers(megabytes_each: int) -> Iterator[Client]:
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, memory_limit=megabytes_each * 10**6, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def timed_fit(frame: dd.DataFrame) -> tuple[gb.Results, float, int]:
    """Return the fit, its seconds to the standard errors, and its passes over the whole frame."""
    watched = {"autospec": True, "side_effect": Partitions._tasks}
    with mock.patch.object(Partitions, "_tasks", **watched) as spy:
        start = time.perf_counter()
        result = gb.fit(FORMULA, frame, progress=False)
        result.bse  # noqa: B018
        seconds = time.perf_counter() - start
    sources = [call.args[0]._sources[0].key for call in spy.call_args_list]
    return result, seconds, sources.count(sources[0])


def large(folder: Path) -> None:
    size = write(folder, 190)
    with two_workers(600) as client:
        before = client.run(megabytes, "VmHWM")
        result, seconds, passes = timed_fit(dd.read_parquet(folder))
        peaks = client.run(megabytes, "VmHWM")
    assert peaks.keys() == before.keys(), "a worker was restarted"
    error = np.abs((result.params - TRUTH) / result.bse).max()
    assert error < 4.5, "the estimates are not near the truth"
    print(
        f"{result.nobs:,} rows, {size / 1e9:.2f} GB, {size / 1.2e9:.1f} times the workers' limit: "
        f"{seconds:.1f} s in {passes} passes; the workers peaked at "
        f"{' and '.join(f'{peak:.0f}' for peak in peaks.values())} MB"
    )


def peer(folder: Path) -> None:
    from dask_glm.algorithms import lbfgs, newton

    size = write(folder, 20)
    with two_workers(4000):
        frame = dd.read_parquet(folder).persist()
        x = frame[COLUMNS].assign(one=1.0)[["one", *COLUMNS]].to_dask_array(lengths=True).persist()
        y = frame.y.to_dask_array(lengths=True).persist()
        x.sum().compute()
        timed_fit(frame.partitions[:2])  # the workers import the package
        result, seconds, passes = timed_fit(frame)
        print(f"{result.nobs:,} rows, {size / 1e9:.2f} GB, held by the workers")
        print(f"glmnet_bridge: {seconds:.2f} s in {passes} passes")
        for solver in (newton, lbfgs):
            start = time.perf_counter()
            coefs = np.asarray(solver(x, y))
            seconds = time.perf_counter() - start
            gap = np.abs((coefs - result.params) / result.bse).max()
            print(f"dask-glm {solver.__name__}: {seconds:.2f} s, within {gap:.1e} standard errors")


if __name__ == "__main__":
    print(machine())
    for part in sys.argv[1:] or ["large", "peer"]:
        with tempfile.TemporaryDirectory() as name:
            {"large": large, "peer": peer}[part](Path(name))
