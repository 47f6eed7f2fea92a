"""How fast this machine reads memory and multiplies: ``python -m benchmarks.limits``."""

import numpy as np

from benchmarks.measure import machine, measure

if __name__ == "__main__":
    print(machine())
    values = np.ones(50_000_000)
    seconds = measure(lambda: values @ values, repeats=25).seconds
    print(f"reading {values.nbytes / seconds / 1e9:.0f} GB/s")
    for dtype in ("float64", "float32"):
        square = np.ones((2000, 2000), dtype)
        other = square.copy()  # or NumPy might do half the work, by symmetry
        seconds = measure(lambda a=square, b=other: a @ b, repeats=25).seconds
        print(f"{dtype} products {2 * len(square) ** 3 / seconds / 1e9:.0f} GFLOP/s")
