"""Each term's columns made orthonormal, so that a penalty on its norm ignores how it is coded.

Let X be a term's columns, and W the rows' weights, which sum to 1. Its *margins* M are the constant
and the terms that it contains, as a:b contains a and b. Its working columns are

    Z = (X - M B) T,    with Mᵀ W Z = 0 and Zᵀ W Z = I.

The norm of their coefficients is then the root mean square of what the term adds to its margins.
Another reference level, contrast or spline basis only rotates Z, which leaves that norm alone. See
Simon and Tibshirani (2012), "Standardization and the group lasso penalty", Statistica Sinica 22.

Z is never formed. It is the design times a sparse `basis`, so factors stay coded.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.fitting.path.columns import Columns, Selection
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.linalg.blocks import DenseColumn
from glmnet_bridge.linalg.design import Design

_ALIASED = 1e-11  # the mean square below which a combination of standardised columns is rounding


class TermColumns(Columns):
    """Columns that are orthonormal within each term. Those past a term's rank have no scale.

    A term that is `excluded` from the model is no margin of another.

    Attributes
    ----------
    plain : Columns
        The design's own columns, centred but not scaled.
    basis : sparse matrix
        The working columns, as combinations of the `plain` ones.
    term_of : array of int
        The number of each column's term.
    """

    def __init__(
        self,
        design: Design,
        spec: DesignSpec,
        excluded: Mask,
        weights: Floats,
        groups: Indices | None = None,
        units: Floats | float = 1.0,
    ) -> None:
        from scipy import sparse

        super().__init__(design, spec.intercept, weights, groups, units)
        n_columns = design.n_columns
        self._plain = Columns(design, spec.intercept, weights, groups)
        self._plain.scales[:] = 1
        widths = [len(term.positions) for term in spec.layout.terms.values()]
        self.term_of = np.repeat(np.arange(len(widths)), widths)

        # A relative likelihood has no intercept, but ignores a constant all the same.
        measured = _with_constant(design, spec.intercept, is_wanted=groups is not None)
        constant = [] if measured.intercept is None else [measured.intercept]
        units = np.broadcast_to(units, n_columns)
        is_simple = np.ones(n_columns, dtype=bool)
        entries = []
        for own, margins in _compound_terms(spec, excluded):
            positions = np.sort(np.r_[constant, margins, own].astype(np.int64))
            block = _orthonormal(measured, positions, np.isin(positions, own), weights)
            rank = block.shape[1] if self.scales[own].any() else 0
            working = own[:rank]
            is_simple[own] = False
            self.scales[own] = 0
            self.scales[working] = self.norms[working] = units[working]
            in_design = positions < n_columns
            block = block[in_design, :rank] * units[working]
            if self.intercept is not None:  # from the centres that were measured to the plain ones
                block[0] += (self.centres - measured.centres)[positions] @ block
            down, across = np.meshgrid(positions[in_design], working, indexing="ij")
            entries.append((block.ravel(), down.ravel(), across.ravel()))
        simple = np.flatnonzero(is_simple)
        entries.append((self.scales[simple], simple, simple))
        values, down, across = map(np.concatenate, zip(*entries, strict=True))
        self.basis = sparse.csc_array((values, (down, across)), shape=(n_columns, n_columns))

    @property
    def plain(self) -> Columns:
        return self._plain

    @property
    def ranks(self) -> Indices:
        """For each column, the number of working columns in its term."""
        working = self.term_of[self.scales > 0]
        return np.bincount(working, minlength=self.term_of[-1] + 1)[self.term_of]

    def select(self, positions: Indices, rows: Design | None = None) -> Selection:
        return _TermSelection(self, positions, rows)

    def sources(self, positions: Indices) -> Indices:
        return np.union1d(positions, self.basis[:, positions].indices)

    def to_original(self, coefs: Floats, positions: Indices) -> Floats:
        table = coefs.reshape(np.prod(coefs.shape[:-1]), len(positions))
        of_plain = table @ self.basis[:, positions][positions].T
        return self.plain.to_original(of_plain.reshape(coefs.shape), positions)


class _TermSelection(Selection):
    """Working columns, read through the selection of the plain columns that they combine."""

    def __init__(self, columns: TermColumns, positions: Indices, rows: Design | None) -> None:
        sources = columns.sources(positions)
        super().__init__(columns.plain, sources, rows)
        self.positions = positions
        self._basis: Any = columns.basis[:, positions][sources]

    def unscaled(self, coefs: Floats) -> Floats:
        return (self._basis @ coefs.T).T

    def standardised(self, products: Floats) -> Floats:
        return products @ self._basis

    def scaled(self, gram: Floats) -> Floats:
        return np.ascontiguousarray(self.standardised(self.standardised(gram).T))


def _with_constant(design: Design, intercept: int | None, is_wanted: bool) -> Columns:
    """Return the columns standardised over all the rows, and last a constant if one is wanted."""
    if is_wanted and intercept is None:
        intercept = design.n_columns
        design = design.beside([DenseColumn(0, None)], 1)
    return Columns(design, intercept, np.full(design.n_rows, 1 / design.n_rows))


def _compound_terms(spec: DesignSpec, excluded: Mask) -> Iterator[tuple[Indices, Indices]]:
    """Yield the columns of each term that has several or has margins, and those of its margins."""
    by_factors = {
        (term.predictor, frozenset(term.factors)): term.positions
        for term in spec.layout.terms.values()
        if term.positions and not excluded[term.positions.start]
    }
    for (predictor, factors), own in by_factors.items():
        margins = [
            position
            for order in range(1, len(factors))
            for subset in combinations(factors, order)
            for position in by_factors.get((predictor, frozenset(subset)), ())
        ]
        if margins or len(own) > 1:
            yield np.array(own), np.array(margins, dtype=np.int64)


def _orthonormal(columns: Columns, positions: Indices, is_own: Mask, weights: Floats) -> Floats:
    """Return a term's working columns, as combinations of the centred ones at `positions`.

    A fold may lack a level, whose effect is then not identified. So the term is first made
    orthonormal over all the rows, which gives that level an average effect under any coding.
    """
    selection = columns.select(positions)
    identity = np.eye(len(positions))
    own = identity[:, is_own]
    margins = identity[:, ~is_own]
    over_all_rows = [] if weights.all() else [np.full(len(weights), 1 / len(weights))]
    for shares in (*over_all_rows, weights):
        gram = selection.gram(shares)
        margins = _whitened(margins, gram)
        own = _whitened(own - margins @ (margins.T @ gram @ own), gram)
    return own * selection.scales[:, None]


def _whitened(basis: Floats, gram: Floats) -> Floats:
    """Return a basis of the same space that is orthonormal under `gram`."""
    mean_squares, axes = np.linalg.eigh(basis.T @ gram @ basis)
    kept = mean_squares > _ALIASED
    return basis @ (axes[:, kept] / np.sqrt(mean_squares[kept]))
