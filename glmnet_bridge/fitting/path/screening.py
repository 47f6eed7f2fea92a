"""The scores of columns outside the working set, found without reading most of them."""

import numpy as np
from scipy.linalg.blas import dgemv

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.path.columns import Columns, Selection

_REFERENCES = 4
_MOST_DOUBTFUL = 0.15  # of the columns; any more, and all are read to make a new reference


class Screen:
    """Scores are linear in the residuals, which change smoothly along a path.

    So write the residuals as a mix of a few earlier ones, whose scores are known, and a remainder.
    The same mix of those scores is out by at most the remainder's norm times the column's
    (Cauchy-Schwarz). Only a column that this leaves in doubt need be read.
    """

    def __init__(self, columns: Columns, weights: Floats, n_outputs: int = 1) -> None:
        self._columns, self._varying = columns, columns.scales > 0
        self._per_root = np.divide(1, np.sqrt(weights), np.zeros(len(weights)), where=weights > 0)
        self._residuals = np.zeros((_REFERENCES, n_outputs * len(weights)))
        self._scores = np.zeros((_REFERENCES, n_outputs * len(columns.scales)))
        self._gram, self._n_renewals = np.zeros((_REFERENCES, _REFERENCES)), 0

    def scores(self, residuals: Floats, limits: Floats, known: Indices, values: Floats) -> Floats:
        """Return every column's scores, exactly unless they are surely within `limits` of zero.

        The columns at `known` have the scores `values`.
        """
        scaled = residuals * self._per_root
        scores, slack = self._mix(scaled)
        largest = np.multiply.outer(slack, self._columns.norms)
        largest += np.abs(scores)
        unknown = self._varying.copy()
        unknown[known] = False
        doubtful = unknown & ~(largest < limits).all(axis=0)
        too_many = np.count_nonzero(doubtful) > _MOST_DOUBTFUL * np.count_nonzero(unknown)
        renew = too_many or not self._n_renewals
        positions = np.flatnonzero(unknown if renew else doubtful)
        scores[:, known] = values
        if len(positions):
            scores[:, positions] = Selection(self._columns, positions).products(residuals)
        if renew:
            oldest = self._n_renewals % _REFERENCES
            self._residuals[oldest], self._scores[oldest] = scaled.ravel(), scores.ravel()
            self._gram[oldest] = self._gram[:, oldest] = self._residuals @ scaled.ravel()
            self._n_renewals += 1
        return scores

    def _mix(self, scaled: Floats) -> tuple[Floats, Floats]:
        earlier, flat = self._residuals, scaled.ravel()
        mix = np.linalg.lstsq(self._gram, earlier @ flat, rcond=1e-13)[0]
        remainder = dgemv(-1.0, earlier.T, mix, 1.0, flat).reshape(scaled.shape)
        slack = np.sqrt([each @ each for each in remainder])
        return (mix @ self._scores).reshape(len(scaled), -1), slack
