"""The scores of columns outside the working set, found without reading most of them.

A column z has the score zᵀr, where r holds the rows' scores (their weighted residuals). Those
change smoothly along a path, so regress r on a few earlier r₁, ..., rₘ, whose scores are all known:

    r = Σₖ cₖ rₖ + e,    |zᵀr - Σₖ cₖ zᵀrₖ| = |zᵀe| ≤ ‖W^½ z‖ ‖W^-½ e‖,

by Cauchy-Schwarz, with W the rows' weights. A column need be read only if this bound leaves in
doubt whether its score reaches the threshold for entry. The remainder e is never formed: its norm
comes from the products of r with the rₖ, which the regression needs anyway.
"""

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.path.columns import Columns

_REFERENCES = 4  # m, the number of earlier residuals kept
_MOST_DOUBTFUL = 0.15  # of the columns; any more, and all are read to make a new reference
_ROUNDING = 1e-12  # a generous bound on the relative error of a sum of products


class Screen:
    """The last few reference residuals, as W^-½ rₖ, with their Gram matrices and columns' scores.

    The first axis of each array is the linear predictor, and the second is k.
    """

    def __init__(self, columns: Columns, weights: Floats, n_outputs: int = 1) -> None:
        self._columns = columns
        self._varying = columns.scales > 0
        self._inverse_root_weights = np.divide(
            1, np.sqrt(weights), np.zeros(len(weights)), where=weights > 0
        )
        self._residuals = np.zeros((n_outputs, _REFERENCES, len(weights)))
        self._scores = np.zeros((n_outputs, _REFERENCES, len(columns.scales)))
        self._grams = np.zeros((n_outputs, _REFERENCES, _REFERENCES))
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
            self._remember(scaled, scores)
        return scores

    def _remember(self, scaled: Floats, scores: Floats) -> None:
        """Replace the oldest reference by residuals whose scores are all exact."""
        oldest = self._n_references % _REFERENCES
        self._residuals[:, oldest] = scaled
        self._scores[:, oldest] = scores
        products = self._products(scaled)
        self._grams[:, oldest] = products
        self._grams[:, :, oldest] = products
        self._n_references += 1

    def _products(self, scaled: Floats) -> Floats:
        """Return each linear predictor's products of the references with `scaled`."""
        return (self._residuals @ scaled[:, :, None])[:, :, 0]

    def _predict_scores(self, scaled: Floats) -> tuple[Floats, Floats]:
        """Return Σₖ cₖ zᵀrₖ for every column, and a bound on ‖W^-½ e‖ for each linear predictor."""
        products = self._products(scaled)
        squares = np.array([each @ each for each in scaled])
        coefs = np.linalg.lstsq(self._grams.sum(axis=0), products.sum(axis=0), rcond=1e-13)[0]
        remainder_squares = squares - 2 * products @ coefs + self._grams @ coefs @ coefs
        # That difference cancels, so allow for the rounding of its terms.
        magnitudes = np.sqrt(squares) + np.sqrt(self._grams.diagonal(0, 1, 2)) @ np.abs(coefs)
        remainder_norms = np.sqrt(np.abs(remainder_squares) + _ROUNDING * magnitudes**2)
        return coefs @ self._scores, remainder_norms
