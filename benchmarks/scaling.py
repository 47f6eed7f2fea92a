"""How a GLM fit scales with rows, levels, threads and instruction sets, and what importing costs.

python -m benchmarks.scaling [rows levels threads import]
"""

import statistics
import subprocess
import sys
import warnings
from functools import partial

import glmnet_bridge as gb
from benchmarks import workloads
from benchmarks.measure import Measured, machine, measure
from glmnet_bridge._core import native

WORKLOADS = (workloads.dense, workloads.factors)


def time_fit(formula: str, data: object, repeats: int = 7) -> Measured:
    return measure(lambda: gb.fit(formula, data).bse, repeats)


def rows() -> None:
    for workload in WORKLOADS:
        one, ten = (time_fit(*workload(n=n), repeats=5) for n in (1_000_000, 10_000_000))
        print(
            f"{workload.__name__}: {one.seconds:.3f} s for 1 million rows, {ten.seconds:.3f} s for "
            f"10 million ({ten.seconds / one.seconds:.1f} times), in {ten.megabytes:.0f} MB "
            f"({ten.megabytes / 80:.1f} vectors of length n)"
        )


def levels() -> None:
    first = None
    for count in (500, 5_000, 100_000):
        formula, data = workloads.factors(levels=(count,))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gb.SeparationWarning)  # of the rarest levels
            found = time_fit(formula, data, repeats=5)
        first = first or found.seconds
        print(
            f"{count:,} levels ({len(found.answer):,} coefficients): {found.seconds:.3f} s "
            f"({found.seconds / first:.1f} times), in {found.megabytes:.0f} MB"
        )


def threads() -> None:
    for workload in WORKLOADS:
        run = partial(time_fit, *workload(), repeats=5)
        for name in native.instruction_sets():
            native.use_instruction_set(name)
            seconds = []
            for count in (1, 2):
                gb.set_num_threads(count)
                seconds.append(run().seconds)
            print(
                f"{workload.__name__}, {name}: {seconds[0]:.3f} s on one thread, "
                f"{seconds[1]:.3f} s on two ({seconds[0] / seconds[1]:.2f} times)"
            )
    gb.set_num_threads(None)


def importing() -> None:
    code = (
        "import time, pandas, scipy.linalg; start = time.perf_counter(); "
        "import glmnet_bridge; print(time.perf_counter() - start)"
    )
    times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7)]
    print(f"import: {statistics.median(times):.3f} s beyond pandas and scipy.linalg")


if __name__ == "__main__":
    print(machine())
    parts = {"rows": rows, "levels": levels, "threads": threads, "import": importing}
    for part in sys.argv[1:] or parts:
        parts[part]()
