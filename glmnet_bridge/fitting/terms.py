"""The terms of a model whose predictors are linear, as its fitter sees them.

The design's columns come in this order, and each kind of term has its own penalty:

| term     | columns                            | penalty                                      |
| -------- | ---------------------------------- | -------------------------------------------- |
| fixed    | numbers and coded factors          | none                                         |
| smooth   | splines, evaluated as they're read | λ times a diagonal of roughness              |
| absorbed | an indicator for each level        | none                                         |
| random   | slopes within each level           | the inverse of the effects' covariance, Σ(θ) |

"Fixed columns" elsewhere means the first two kinds, and "effects" the last two.
"""

from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.terms.layout import RandomTerm
from glmnet_bridge.formula.terms.smooths import SmoothTerm


@dataclass(frozen=True, eq=False)
class Terms:
    """What the `n_columns` of a design are. Those in none of the other terms are fixed."""

    n_columns: int
    intercept: int | None
    smooths: tuple[SmoothTerm, ...] = ()
    absorbed: tuple[RandomTerm, ...] = ()
    random: tuple[RandomTerm, ...] = ()

    @classmethod
    def of(cls, spec: DesignSpec) -> "Terms":
        layout = spec.layout
        n_columns = len(layout.column_names)
        return cls(n_columns, spec.intercept, layout.smooths, layout.absorbed, layout.random)

    @property
    def n_fixed(self) -> int:
        grouped = self.absorbed + self.random
        return grouped[0].start if grouped else self.n_columns

    @property
    def is_penalised(self) -> bool:
        return bool(self.smooths or self.random)

    def roughness(self) -> Floats:
        """Return the diagonal of each smoothing parameter's penalty, over the fixed columns.

        A curve has one smoothing parameter for each of its variables.
        """
        blocks = [np.empty((0, self.n_fixed))]
        for term in self.smooths:
            blocks += self._for_each_curve(term, term.smooth.basis.roughness)
        diagonals = np.vstack(blocks)
        return diagonals[diagonals.any(axis=1)]

    def unpenalised_columns(self) -> Indices:
        """Return the fixed columns that have no penalty, a smooth's straight line among them."""
        return np.flatnonzero(~self.roughness().any(axis=0))

    def constraints(self, unpenalised: Estimate) -> Floats:
        """Return R over the fixed columns, where Rβ ≥ 0 holds each curve to its ``shape=``."""
        basis = unpenalised.basis
        blocks = [np.empty((0, self.n_fixed))]
        for term in self.smooths:
            if not term.call.shapes:
                continue
            lost = np.r_[basis.aliased, unpenalised.separated % basis.n_columns]
            if np.isin(term.positions, lost).any():
                raise DataError(
                    f"{term.call.name} cannot be held to a shape, since its slope is aliased with "
                    "another term or has no finite estimate. Remove that term, or shape=."
                )
            blocks += self._for_each_curve(term, term.constraints())
        return np.vstack(blocks)

    def _for_each_curve(self, term: SmoothTerm, rows: Floats) -> list[Floats]:
        """Repeat rows over one curve's columns for each curve, among all the fixed columns."""
        blocks = []
        for columns in term.curves.values():
            block = np.zeros((len(rows), self.n_fixed))
            block[:, columns] = rows
            blocks.append(block)
        return blocks
