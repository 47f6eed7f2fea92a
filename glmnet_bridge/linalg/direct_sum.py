"""Small matrices along one diagonal."""

from collections.abc import Sequence

import numpy as np

from glmnet_bridge._typing import Floats


def direct_sum(blocks: Sequence[Floats]) -> Floats:
    """Return some square matrices as a block-diagonal one.

    SciPy's `block_diag` takes many times as long, which shows in the fit of a small mixed model.
    """
    size = sum(map(len, blocks))
    matrix = np.zeros((size, size))
    start = 0
    for block in blocks:
        stop = start + len(block)
        matrix[start:stop, start:stop] = block
        start = stop
    return matrix
