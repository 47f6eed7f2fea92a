"""The scores of columns outside the working set, found without reading most of them.

A column z has the score zᵀr, where r holds the rows' scores (their weighted residuals). Those
change smoothly along a path, so regress r on a few earlier r₁, ..., rₘ, whose scores are all known:

    r = Σₖ cₖ rₖ + e,    |zᵀr - Σₖ cₖ zᵀrₖ| = |zᵀe| ≤ ‖W^½ z‖ ‖W^-½ e‖,

by Cauchy-Schwarz, with W the rows' weights. A column need be read only if this bound leaves in
doubt whether its score reaches the threshold for entry.
"""

import numpy as np
from scipy.linalg.blas import dgemv

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.path.columns import Columns

_REFERENCES = 4  # m, the number of earlier residuals kept
_MOST_DOUBTFUL = 0.15  # of the columns; any more, and all are read to make a new reference


class Screen:
    """The last few reference residuals, as W^-½ rₖ, with their Gram matrix and columns' scores."""

    def __init__(self, columns: Columns, weights: Floats, n_outputs: int = 1) -> None:
        self._columns = columns
        self._varying = columns.scales > 0
        self._inverse_root_weights = np.divide(
            1, np.sqrt(weights), np.zeros(len(weights)), where=weights > 0
        )
        self._residuals = np.zeros((_REFERENCES, n_outputs * len(weights)))
        self._scores = np.zeros((_REFERENCES, n_outputs * len(columns.scales)))
        self._gram = np.zeros((_REFERENCES, _REFERENCES))
        self._n_references = 0

    def scores(
        self, residuals: Floats, limits: Floats, known: Indices, known_scores: Floats
    ) -> Floats:
        """Return every column's scores, exactly unless they are surely within `limits` of zero.

        The columns at `known` have the scores `known_scores`.
        """
        scaled = residuals * self._inverse_root_weights
        unknown = self._varying.copy()
        unknown[known] = False
        if self._n_references:
            scores, remainder_norms = self._predict_scores(scaled)
            upper_bounds = np.multiply.outer(remainder_norms, self._columns.norms)
            upper_bounds += np.abs(scores)
            doubtful = unknown & ~(upper_bounds < limits).all(axis=0)
        else:
            scores = np.zeros((len(residuals), len(unknown)))
            doubtful = unknown
        too_many = np.count_nonzero(doubtful) > _MOST_DOUBTFUL * np.count_nonzero(unknown)
        makes_reference = too_many or not self._n_references
        positions = np.flatnonzero(unknown if makes_reference else doubtful)
        scores[:, known] = known_scores
        if len(positions):
            scores[:, positions] = self._columns.select(positions).products(residuals)
        if makes_reference:
            self._remember(scaled.ravel(), scores.ravel())
        return scores

    def _remember(self, scaled: Floats, scores: Floats) -> None:
        """Replace the oldest reference by residuals whose scores are all exact."""
        oldest = self._n_references % _REFERENCES
        self._residuals[oldest] = scaled
        self._scores[oldest] = scores
        products = self._residuals @ scaled
        self._gram[oldest] = products
        self._gram[:, oldest] = products
        self._n_references += 1

    def _predict_scores(self, scaled: Floats) -> tuple[Floats, Floats]:
        """Return Σₖ cₖ zᵀrₖ for every column, and ‖W^-½ e‖ for each linear predictor."""
        references = self._residuals
        target = scaled.ravel()
        coefs = np.linalg.lstsq(self._gram, references @ target, rcond=1e-13)[0]
        # target - referencesᵀ coefs, in one pass over the rows
        remainders = dgemv(-1.0, references.T, coefs, 1.0, target).reshape(scaled.shape)
        remainder_norms = np.sqrt([remainder @ remainder for remainder in remainders])
        return (coefs @ self._scores).reshape(len(scaled), -1), remainder_norms
