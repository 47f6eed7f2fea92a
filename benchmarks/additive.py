"""Additive models beside mgcv's bam, and what distilling keeps of a network.

Run ``python -m benchmarks.additive speed``, ``distil``, or ``claims FILE``. The file is a Parquet
table of the French motor claims (freMTPL2freq), with a column `test` that marks the held-out rows.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import glmnet_bridge as gb
from benchmarks import workloads
from benchmarks.measure import machine, measure


def speed():
    formula, data = workloads.smooth()
    gb.fit(formula, data[:1000])  # so that imports are not counted as memory

    def with_errors():
        fit = gb.fit(formula, data)
        return fit, fit.bse

    seconds, megabytes, (fit, _) = measure(with_errors)
    error = np.sqrt(np.mean((fit.predict(which="linear") - data["truth"]) ** 2))
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder) / "rows.csv", index=False)
        command = ["Rscript", Path(__file__).with_suffix(".R"), folder]
        theirs, edf, their_error = map(float, subprocess.check_output(command).split())
    print(f"ours: {seconds:.2f} s, edf {fit.edf:.1f}, error {error:.5f}, {megabytes:.0f} MB")
    print(f"bam: {theirs:.2f} s, edf {edf:.1f}, error {their_error:.5f}")
    print(
        f"{theirs / seconds:.1f} times as fast; the summary adds {measure(fit.summary, 1)[0]:.2f} s"
    )


def distilled(network):
    start = time.perf_counter()
    back = network.distil()
    print(f"{back.formula}\nshare {back.share:.3f}, in {time.perf_counter() - start:.0f} s")
    return back


def distil():
    formula, data = workloads.nonlinear()
    for hidden in (16, "auto"):
        distilled(gb.fit(formula, data, hidden=hidden))


def claims(path):
    data = pd.read_parquet(path)
    held_out = data.pop("test").astype(bool)
    train, test = data[~held_out], data[held_out]
    formula = "ClaimNb ~ " + " + ".join(data.columns.drop(["ClaimNb", "Exposure"]))
    formula = formula.replace("Density", "log(Density)")
    network = gb.fit(formula, train, family="poisson", exposure="Exposure", hidden="auto")
    fits = {"GLM": network.glm, "network": network, "distilled": distilled(network)}
    for name, fit in fits.items():
        deviance = fit.family.unit_deviance(test["ClaimNb"], fit.predict(test)).mean()
        print(f"{name}: {100 * deviance:.3f}")
    print(fits["distilled"].summary())


if __name__ == "__main__":
    print(machine())
    {"speed": speed, "distil": distil, "claims": claims}[sys.argv[1]](*sys.argv[2:])
