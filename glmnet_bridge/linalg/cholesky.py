"""The Cholesky factorisation H + δ diag(H) = LLᵀ of a dense symmetric matrix.

The damping δ is zero unless H is not positive definite (Marquardt 1963).
"""

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats
from glmnet_bridge.linalg.covariance import DenseCovariance


class Cholesky:
    """The factor of a symmetric matrix, with `damping` times its diagonal added.

    Only a factor that is `positive` can solve or invert.
    """

    def __init__(self, matrix: Floats, damping: float = 0.0) -> None:
        self._factor = native.Cholesky(matrix, damping)
        self._size = len(matrix)
        self.positive = self._factor.positive

    def solve(self, rhs: Floats) -> Floats:
        """Solve for a vector, or for each row of a matrix."""
        solution = np.array(rhs, dtype=np.float64, order="C")
        self._factor.solve(solution)
        return solution

    def logdet(self) -> float:
        return self._factor.logdet()

    def inverse(self) -> DenseCovariance:
        out = np.empty((self._size, self._size))
        self._factor.invert(out)
        return DenseCovariance(out)
