"""What crossed factors cost, beside the same columns given as numbers.

python -m benchmarks.interactions
"""

import time
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

import glmnet_bridge as gb
from benchmarks.measure import machine, measure
from glmnet_bridge.formula import build_frame


class Case(NamedTuple):
    n_factors: int
    n_levels: int
    order: int
    coding: str = "Treatment"


CASES = (Case(12, 2, 4), Case(8, 3, 3), Case(5, 6, 3), Case(10, 2, 10), Case(10, 2, 10, "Sum"))
N_ROWS = 20_000


def cost(formula: str, data: pd.DataFrame) -> str:
    def processor_seconds() -> float:
        start = time.process_time()
        gb.fit(formula, data, progress=False)
        return time.process_time() - start

    megabytes = measure(processor_seconds, repeats=1).megabytes
    return f"{processor_seconds():.2f} s in {megabytes:.0f} MB"


def run(case: Case) -> None:
    draw = partial(np.random.default_rng(0).integers, size=N_ROWS)
    data = pd.DataFrame({f"f{j}": draw(case.n_levels) for j in range(case.n_factors)})
    factors = " + ".join(f"C({name}, {case.coding})" for name in data)
    formula, data["y"] = f"y ~ ({factors})**{case.order}", draw(2)
    columns = build_frame(formula, data, response="binomial", namespace={}).design.to_dense()
    numbers = pd.DataFrame(columns[:, 1:]).add_prefix("x").assign(y=data.y)
    print(
        f"{case}, {columns.shape[1]} columns: {cost(formula, data)} as factors, "
        f"{cost('y ~ .', numbers)} as numbers",
        flush=True,
    )


if __name__ == "__main__":
    gb.set_num_threads(1)
    warnings.simplefilter("ignore", gb.SeparationWarning)
    print(machine())
    for case in CASES:
        run(case)
