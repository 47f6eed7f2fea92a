"""The change of basis from a design's columns X to the working columns Z = XT of a fit.

Coefficients γ of Z give the same linear predictor as coefficients β = Tγ of X. So

    Cov(β) = T Cov(γ) Tᵀ,    and a contrast Lβ is (LT)γ.

T is never formed. A working column is either xⱼ - shiftⱼ, or Xr for a row r of `combinations`.
`conditioning` chooses which.
"""

from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats, Indices


@dataclass(frozen=True)
class Basis:
    """Working columns Z = X T that span the same space as X, but are well conditioned.

    Attributes
    ----------
    n_columns : int
        The width of X.
    kept : array of int
        The columns of X that have a working column, in order. The others are aliased.
    intercept : int or None
        Which column of X is all ones.
    shift : array
        What is subtracted from each column of X that is not replaced. Only dense columns are
        shifted, and only when there is an intercept.
    replaced : array of int
        Columns of X, in order, that are nearly combinations of earlier ones.
    combinations : array
        A row r for each of those. Its working column Xr is its residual on the earlier columns.
    """

    n_columns: int
    kept: Indices
    intercept: int | None
    shift: Floats
    replaced: Indices
    combinations: Floats

    @classmethod
    def shifted(cls, shift: Floats, intercept: int | None) -> "Basis":
        """Return the basis that keeps every column and subtracts `shift`."""
        width = len(shift)
        none_replaced = np.empty(0, dtype=np.int64)
        return cls(width, np.arange(width), intercept, shift, none_replaced, np.empty((0, width)))

    def embedded(self, columns: Indices, n_columns: int) -> "Basis":
        """Return the basis of a wider X that has these `columns`. Its others stay as they are."""
        shift = np.zeros(n_columns)
        combinations = np.zeros((len(self.replaced), n_columns))
        shift[columns] = self.shift
        combinations[:, columns] = self.combinations
        is_kept = np.ones(n_columns, bool)
        is_kept[columns[self.aliased]] = False
        kept = np.flatnonzero(is_kept)
        return Basis(n_columns, kept, self.intercept, shift, columns[self.replaced], combinations)

    def among(self, columns: Indices) -> "Basis":
        """Return the basis of some of X's `columns`, whose working columns need no others."""
        kept = np.flatnonzero(np.isin(columns, self.kept))
        matches = np.flatnonzero(columns == self.intercept)
        intercept = int(matches[0]) if len(matches) else None
        replaced = np.flatnonzero(np.isin(columns, self.replaced))
        combinations = self.combinations[np.isin(self.replaced, columns)][:, columns]
        return Basis(len(columns), kept, intercept, self.shift[columns], replaced, combinations)

    @property
    def aliased(self) -> Indices:
        """The columns of X that have no working column."""
        if len(self.kept) == self.n_columns:
            return self.kept[:0]
        return np.setdiff1d(np.arange(self.n_columns), self.kept)

    def to_original(self, working: Floats) -> Floats:
        """Return T times a vector or matrix: working coefficients as coefficients of X.

        Those of several linear predictors may come one set after another.
        """
        if len(working) > len(self.kept):
            sets = np.split(working, len(working) // len(self.kept))
            return np.concatenate(list(map(self.to_original, sets)))
        original = np.zeros((self.n_columns, *working.shape[1:]))
        original[self.kept] = working
        if len(self.replaced):
            of_replaced = original[self.replaced]
            original[self.replaced] = 0
        if self.intercept is not None:
            original[self.intercept] -= self.shift @ original
        if len(self.replaced):
            original += self.combinations.T @ of_replaced
        return original

    def to_working_rows(self, rows: Floats) -> Floats:
        """Return `rows` times T: linear functions of X's coefficients, on the working ones."""
        n_sets = rows.shape[-1] // self.n_columns
        sets = rows.reshape(*rows.shape[:-1], n_sets, self.n_columns)
        working = np.array(sets, dtype=np.float64)
        if self.intercept is not None:
            working -= sets[..., self.intercept, None] * self.shift
        working[..., self.replaced] = sets @ self.combinations.T
        return working[..., self.kept].reshape(*rows.shape[:-1], n_sets * len(self.kept))
