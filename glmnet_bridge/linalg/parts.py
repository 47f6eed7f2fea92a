"""Products with a design whose columns each enter one of several linear predictors.

Predictor k has its own columns Xₖ and coefficients βₖ, as the count and the zeros of a two-part
model do. With a score vₖ and working weights Wⱼₖ, each of which has a value for every row,

    ηₖ = Xₖβₖ,    the gradient's block k is Xₖᵀvₖ,    the information's block (j, k) is XⱼᵀWⱼₖXₖ.

A block has one of three forms. If both predictors are bare intercepts, it is the sum of the
weights. If one is, it is the other's columns times the weights. If neither is, it is read from the
Gram of their columns together.

If every predictor but the first is a bare intercept, as an ordinal model's thresholds are, the
table of η repeats those in every row. Its *compact* form is one vector: the first predictor's value
in each row, and then each of the others once. A gradient in it has the sums of their columns.

Reference: Yee and Wild (1996), Vector generalized additive models.
"""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.linalg.blocks import pieces_of
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.threads import for_each, row_chunks, sum_over

#: Gives one entry of each row's matrix over the linear predictors.
Entry = Callable[[int, int], Floats]
_CACHED_ROWS = 16_384  # whose working vectors stay in cache


class Parts:
    """The matrices Xₖ of `count` linear predictors. Column j is in Xₖ if `design.owners[j]` is k.

    A part that is just an intercept, as a threshold is, has no design: its products are plain sums.

    Attributes
    ----------
    positions : dict
        For each predictor k, where βₖ lies in the vector of all the coefficients.
    designs : dict
        Xₖ, for each predictor that is more than an intercept.
    """

    def __init__(self, design: Design, count: int) -> None:
        self.design = design
        self.count = count
        self._predictor_of_column = design.working_owners
        self.positions = {k: at for k in range(count) if len(at := self._columns_of(k))}
        self.designs = {k: design.owned_by(k) for k in self.positions if not self._is_constant(k)}
        # Each chunk fills a Gram of `packed_size` entries, so a wide design needs longer chunks.
        at_most = max(_CACHED_ROWS, design.native.packed_size // 16)
        self.chunks = row_chunks(design.n_rows, at_most=at_most)

    def spread(self, coefs: Floats) -> dict[int, Floats]:
        """Return each βₖ with its contrasts expanded (Sβₖ in `design`), for `multiply`."""
        by_predictor = {k: coefs[at] for k, at in self.positions.items()}
        return by_predictor | {
            k: design.spread(by_predictor[k]) for k, design in self.designs.items()
        }

    def multiply(self, at: slice, slots: dict[int, Floats]) -> Floats:
        """Return ηₖ = Xₖβₖ on the rows `at`, as row k. `slots` is the result of `spread`."""
        out = np.empty((self.count, at.stop - at.start))
        for k, products in enumerate(out):
            if k in self.designs:
                self.designs[k].multiply(at, slots[k], products)
            else:
                products[:] = slots.get(k, 0.0)
        return out

    def matvec(self, coefs: Floats) -> Floats:
        """Return the linear predictors, as columns that are contiguous."""
        slots = self.spread(coefs)
        out = np.empty((self.count, self.design.n_rows))
        for_each(lambda at: np.copyto(out[:, at], self.multiply(at, slots)), self.chunks)
        return out.T

    def transpose_matvec(self, values: Floats) -> Floats:
        """Return the gradient's blocks Xₖᵀvₖ as one vector, where vₖ is row k of `values`."""
        sums = sum_over(lambda at: self.sums(at, values[:, at], None), self.chunks)
        vector, _ = self.unpack(sums, with_gram=False)
        return vector

    def outer_products(self, values: Floats) -> Floats:
        """Return Σᵢ gᵢgᵢᵀ, where gᵢ is observation i's term of `transpose_matvec`."""

        def add_chunk(at: slice) -> Floats:
            scores = values[:, at]
            return self.sums(at, scores, lambda j, k: scores[j] * scores[k])

        _, gram = self.unpack(sum_over(add_chunk, self.chunks), with_gram=True)
        return gram

    def covariances(self, matrix: Floats) -> dict[tuple[int, int], Floats]:
        """Return each row's Cov(ηⱼ, ηₖ) = xⱼᵀVⱼₖxₖ for j ≤ k, where `matrix` is V = Cov(β).

        It is doubled for j < k, so that a sum over these pairs is a sum over all j and k.
        """
        covariances = {}
        for j, k, design in self._pairs(with_gram=True):
            block = matrix[np.ix_(self.positions[j], self.positions[k])] * (1 + (j != k))
            if design is None:
                covariances[j, k] = np.broadcast_to(block[0, 0], self.design.n_rows)
            elif j in self.designs and k in self.designs:
                predictors = self._predictors_in_pair(j, k)
                form = np.zeros((len(predictors), len(predictors)))
                form[np.ix_(predictors == j, predictors == k)] = block
                covariances[j, k] = design.quadratic_forms((form + form.T) / 2)
            else:
                covariances[j, k] = design.matvec(block.ravel())
        return covariances

    def sums(self, at: slice, values: Floats, entry: Entry | None) -> Floats:
        """Return some rows' share of `transpose_matvec` and, given `entry`, of a Gram."""
        block_sums = []
        for j, k, design in self._pairs(entry is not None):
            vector = np.ascontiguousarray(values[k]) if j == k else None
            weights = None if entry is None else entry(j, k)
            if design is None:
                block_sums.append(np.array([v.sum() for v in (vector, weights) if v is not None]))
                continue
            if not (j in self.designs and k in self.designs):
                # Against an intercept, the block is Xᵀw: a product with a vector, and no Gram.
                vector = weights
                weights = None
            block_sums.append(np.zeros(design.sums_size(weights is not None)))
            design.native.accumulate(at.start, at.stop, vector, weights, block_sums[-1])
        return np.concatenate(block_sums)

    def unpack(self, sums: Floats, with_gram: bool) -> tuple[Floats, Floats]:
        """Turn a total of `sums` into the vector and the Gram, which is empty if it has none."""
        size = len(self._predictor_of_column)
        vector = np.empty(size)
        gram = np.empty((size * with_gram, size))
        for j, k, design in self._pairs(with_gram):
            has_gram = with_gram and j in self.designs and k in self.designs
            if design is not None:
                length = design.sums_size(has_gram)
            else:
                length = 2 if with_gram and j == k else 1
            block_sums = sums[:length]
            sums = sums[length:]
            if j == k:
                vector[self.positions[k]] = (
                    block_sums[0] if design is None else design.unpack_vector(block_sums)
                )
            if with_gram:
                rows = self.positions[j]
                columns = self.positions[k]
                block = self._gram_block(j, k, design, block_sums).reshape(len(rows), len(columns))
                gram[np.ix_(rows, columns)] = block
                gram[np.ix_(columns, rows)] = block.T
        return vector, gram

    def _gram_block(self, j: int, k: int, design: Design | None, sums: Floats) -> Floats:
        """Return XⱼᵀWⱼₖXₖ, from that pair's share of the sums."""
        if design is None:
            return sums[-1:]
        if not (j in self.designs and k in self.designs):
            return design.unpack_vector(sums)
        predictors = self._predictors_in_pair(j, k)
        return design.dense_gram(sums)[np.ix_(predictors == j, predictors == k)]

    def _pairs(self, with_gram: bool) -> Iterator[tuple[int, int, Design | None]]:
        """Yield pairs of predictors, each with the design of whichever are not constant."""
        yield from ((k, k, self.designs.get(k)) for k in self.positions)
        for pair in combinations(self.positions, 2) if with_gram else ():
            varying = [k for k in pair if k in self.designs]
            yield *pair, self.design.owned_by(*varying) if varying else None

    def _predictors_in_pair(self, j: int, k: int) -> Indices:
        """Return the predictor, j or k, of each column in the design of the two together."""
        predictors = self._predictor_of_column
        return predictors[(predictors == j) | (predictors == k)]

    def _columns_of(self, k: int) -> Indices:
        return np.flatnonzero(self._predictor_of_column == k)

    def _is_constant(self, k: int) -> bool:
        """Say whether predictor `k` has an intercept and no other column."""
        basis = self.design.basis
        first, *others = self.positions[k]
        position = first if basis is None else basis.kept[first]
        ones = (column.position for column in self.design.dense if column.values is None)
        return not others and position in ones


class CompactParts:
    """The products of `Parts` with compact vectors, for a design that they `suit`.

    Attributes
    ----------
    first : Design or None
        The columns of the first linear predictor, if it has any.
    of_first, of_constants : array of int
        Where its coefficients, and those of the others, lie in the vector of them all.
    constants : array of int
        Which of the later predictors, counted from zero, those others are.
    """

    def __init__(self, design: Design, count: int) -> None:
        owners = design.working_owners
        self._n_rows = design.n_rows
        self._count = count
        self.of_first = np.flatnonzero(owners == 0)
        self.of_constants = np.flatnonzero(owners)
        self.constants = owners[self.of_constants] - 1
        self.first = design.owned_by(0) if len(self.of_first) else None

    @staticmethod
    def suit(design: Design) -> bool:
        """Say whether the design has later linear predictors, and each is just an intercept."""
        if design.owners is None:
            return False
        later = {position: k for position, k in enumerate(design.owners.tolist()) if k}
        ones = {piece.position for piece in pieces_of(design.dense) if piece.values is None}
        return ones.issuperset(later) and 0 < len(later) == len(set(later.values()))

    @property
    def has_constants_last(self) -> bool:
        """Whether every later predictor has a coefficient, and they come last and in order."""
        is_each_in_turn = np.array_equal(self.constants, np.arange(self._count - 1))
        return is_each_in_turn and 0 < len(self.of_first) == self.of_constants[0]

    def matvec(self, coefs: Floats) -> Floats:
        out = np.zeros(self._n_rows + self._count - 1)
        out[self._n_rows + self.constants] = coefs[self.of_constants]
        if (first := self.first) is not None:
            slots = first.spread(coefs[self.of_first])
            for_each(lambda at: first.multiply(at, slots, out[at]), first.chunks)
        return out

    def transpose_matvec(self, values: Floats) -> Floats:
        out = np.empty(len(self.of_first) + len(self.of_constants))
        out[self.of_constants] = values[self._n_rows + self.constants]
        if self.first is not None:
            out[self.of_first] = self.first.transpose_matvec(values[: self._n_rows])
        return out


def is_compact(eta: Floats, n_rows: int) -> bool:
    return eta.ndim == 1 and len(eta) > n_rows


def as_table(eta: Floats, n_rows: int) -> Floats:
    """Return linear predictors with a column for each, if they are compact."""
    if not is_compact(eta, n_rows):
        return eta
    table = np.empty((1 + len(eta) - n_rows, n_rows))
    table[0] = eta[:n_rows]
    table[1:] = eta[n_rows:, None]
    return table.T


def summed(gradient: Floats) -> Floats:
    """Turn a gradient in a table into one in its compact vector."""
    return np.concatenate([gradient[:, 0], gradient[:, 1:].sum(axis=0)])
