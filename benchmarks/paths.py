"""Elastic-net paths beside R's glmnet: python -m benchmarks.paths [CASE ...]."""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import glmnet_bridge as gb
from benchmarks import workloads


class Case(NamedTuple):
    workload: Callable[[], tuple[str, pd.DataFrame]]
    family: str = "binomial"
    l1_ratio: float = 1.0


def _wide() -> tuple[str, pd.DataFrame]:
    return workloads.path(500, 20_000)


CASES = {
    "path": Case(workloads.path),
    "path_gaussian": Case(workloads.path, "gaussian"),
    "wide": Case(_wide),
    "wide_dot": Case(lambda: ("y ~ .", _wide()[1])),
    "wide_net": Case(_wide, l1_ratio=0.5),
    "wide_ridge": Case(_wide, l1_ratio=0.0),
    "factors": Case(workloads.factors),
}


class Inputs(NamedTuple):
    """A workload as plain arrays. Coefficients come as intercept, factors' levels, numbers."""

    y: np.ndarray
    dense: np.ndarray
    codes: list[np.ndarray]
    levels: list[int]

    @classmethod
    def of(cls, data: pd.DataFrame) -> "Inputs":
        factors = [column.cat for _, column in data.select_dtypes("category").items()]
        dense = data.drop(columns="y").select_dtypes("number").to_numpy()
        codes = [factor.codes.to_numpy().astype(np.int32) for factor in factors]
        return cls(data["y"].to_numpy(float), dense, codes, [len(f.categories) for f in factors])


def run_glmnet(inputs: Inputs, case: Case, repeats: int) -> tuple[np.ndarray, ...]:
    """Return glmnet's times by default and at its faster setting, its lambdas and coefficients."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs.y.tofile(folder / "y.bin")
        inputs.dense.T.tofile(folder / "dense.bin")
        np.array(inputs.codes, dtype=np.int32).tofile(folder / "codes.bin")
        task = {"n_rows": len(inputs.y), "n_dense": inputs.dense.shape[1], "levels": inputs.levels}
        task |= {"family": case.family, "l1_ratio": case.l1_ratio, "repeats": repeats}
        (folder / "task.json").write_text(json.dumps(task))
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder], check=True)
        answer = np.fromfile(folder / "glmnet.bin")
    count = int(answer[2])
    return answer[:2], answer[3 : 3 + count], answer[3 + count :].reshape(count, -1)


def kkt_gap(inputs: Inputs, case: Case, lambdas: np.ndarray, coefs: np.ndarray) -> float:
    """Return the worst breach of the optimality conditions, on the standardised scale."""
    y, dense, codes, levels = inputs
    shares = [np.bincount(each)[1:] / len(y) for each in codes]
    means = np.concatenate([*shares, dense.mean(axis=0)])
    spreads = np.concatenate([*(np.sqrt(s * (1 - s)) for s in shares), dense.std(axis=0)])
    ridge = (1 - case.l1_ratio) / (y.std() if case.family == "gaussian" else 1)
    worst = 0.0
    # glmnet's first fit is for an infinite lambda, whatever it reports.
    for lam, row in zip(lambdas[1::4], coefs[1::4], strict=True):
        *by_level, slopes = np.split(row[1:], np.cumsum([k - 1 for k in levels], dtype=int))
        eta = row[0] + dense @ slopes
        eta += sum(np.r_[0, effects][each] for effects, each in zip(by_level, codes, strict=True))
        residuals = (y - (eta if case.family == "gaussian" else expit(eta))) / len(y)
        sums = np.concatenate([*(np.bincount(c, residuals)[1:] for c in codes), residuals @ dense])
        b = row[1:] * spreads
        pull, l1 = (sums - means * residuals.sum()) / spreads - lam * ridge * b, lam * case.l1_ratio
        gaps = np.where(b == 0, np.abs(pull) - l1, np.abs(pull - l1 * np.sign(b)))
        worst = max(worst, gaps.max(), abs(residuals.sum()))
    return worst


def measure(case: Case, repeats: int) -> dict[str, Any]:
    formula, data = case.workload()
    inputs = Inputs.of(data)
    (at_default, theirs), lambdas, their_coefs = run_glmnet(inputs, case, repeats)
    arguments = {"family": case.family, "l1_ratio": case.l1_ratio, "lambdas": lambdas}
    seconds = []
    for turn in range(repeats):
        # New names, or the parsed formula would be remembered from the last turn.
        renamed = data.rename(columns=lambda name, turn=turn: name.replace("x", f"x{turn}_"))
        start = time.perf_counter()
        params = gb.fit_path(
            formula.replace("x", f"x{turn}_"), renamed, **arguments, progress=False
        ).params
        seconds.append(time.perf_counter() - start)
    return {
        "lambdas": len(lambdas),
        "glmnet s": f"{at_default:.2f}",
        "at its faster setting": f"{theirs:.2f}",
        "ours s": f"{min(seconds):.2f}",
        "speed-up": f"{theirs / min(seconds):.1f}",
        "glmnet gap": f"{kkt_gap(inputs, case, lambdas, their_coefs):.0e}",
        "our gap": f"{kkt_gap(inputs, case, lambdas, params.to_numpy()):.0e}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.cases:
        found = measure(CASES[name], arguments.repeats)
        print(f"{name}:", ", ".join(f"{key} {value}" for key, value in found.items()), flush=True)


if __name__ == "__main__":
    main()
