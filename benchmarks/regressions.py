"""This tree against another installed version, workload by workload, in alternating processes.

python -m benchmarks.regressions OTHER_PYTHON [workload ...]

Give both the same dependencies: with pyarrow installed, pandas is slower to list its columns.
"""

import statistics
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import glmnet_bridge as gb
from benchmarks import workloads
from benchmarks.measure import machine, measure

ROUNDS = 3


def glm(formula, data, **options):
    return lambda: gb.fit(formula, data, **options).bse


def many(call, count):
    return lambda: [call() for _ in range(count)]


def noisy_classes(n):
    formula, data = workloads.dense(n, 20)
    return formula, data.assign(y=data["y"] + 2 * np.random.default_rng(0).integers(0, 2, n))


def after_fit(method):
    return getattr(gb.fit(*workloads.dense(100_000, 20)), method)


def images():
    pictures, labels = gb.character_images(3_000, length=1)
    return partial(gb.fit_images, pictures, labels, epochs=2)


CASES = {
    "dense": lambda: glm(*workloads.dense()),
    "factors": lambda: glm(*workloads.factors()),
    "small": lambda: many(glm(*workloads.small()), 300),
    "robust": lambda: glm(*workloads.factors(300_000), cov_type="HC3"),
    "lbfgs": lambda: glm(*workloads.dense(200_000), method="lbfgs"),
    "multinomial": lambda: glm(*noisy_classes(200_000), family="multinomial"),
    "smooth": lambda: glm(*workloads.smooth()),
    "mixed": lambda: glm(*workloads.mixed()),
    "absorbed": lambda: glm(*workloads.absorbed(), family="poisson", absorb=["a", "b"]),
    "path": lambda: partial(gb.fit_path, *workloads.path()),
    "small path": lambda: partial(gb.fit_path, *workloads.path(1_000, 50), folds=10),
    "wide path": lambda: partial(gb.fit_path, *workloads.path(500, 20_000)),
    "class path": lambda: partial(gb.fit_path, *noisy_classes(20_000), family="multinomial"),
    "network": lambda: partial(gb.fit, *workloads.nonlinear()[:2], hidden=16),
    "small network": lambda: partial(gb.fit, *workloads.nonlinear(1_000)[:2], hidden=8),
    "images": images,
    "effects": lambda: after_fit("effects"),
    "anova": lambda: after_fit("anova"),
}


def seconds_under(python: str, case: str) -> float:
    """Run from an empty folder, so that `python` finds its own package and only our benchmarks."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "benchmarks").symlink_to(Path(__file__).parent)
        command = [python, "-m", "benchmarks.regressions", "--time", case]
        return float(subprocess.check_output(command, cwd=folder))


if __name__ == "__main__":
    other, *cases = sys.argv[1:]
    if other == "--time":
        warnings.simplefilter("ignore")
        print(measure(CASES[cases[0]](), repeats=7, patience=2.5).seconds)
        sys.exit()
    print(machine())
    for case in cases or CASES:
        runs = [[seconds_under(p, case) for p in (other, sys.executable)] for _ in range(ROUNDS)]
        before, after = map(statistics.median, zip(*runs, strict=True))
        print(
            f"{case:14} {before:7.3f} s there, {after:7.3f} s here: {after / before:.2f}",
            flush=True,
        )
