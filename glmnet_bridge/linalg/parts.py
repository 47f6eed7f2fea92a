"""Products with a design whose columns each enter one of several linear predictors."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.threads import for_each, row_chunks, sum_over

#: Gives one entry of each row's matrix over the linear predictors.
Entry = Callable[[int, int], Floats]
_CACHED_ROWS = 16_384  # whose working vectors stay in cache


class Parts:
    """The columns of each of `count` linear predictors, which `design.owners` tell apart.

    A part that is just an intercept, as a threshold is, has no design: its products are plain sums.
    """

    def __init__(self, design: Design, count: int) -> None:
        self.design = design
        self.count = count
        self._owners = design.working_owners
        self.places = {k: at for k in range(count) if len(at := self._columns_of(k))}
        self.designs = {k: design.owned_by(k) for k in self.places if not self._is_constant(k)}
        at_most = max(_CACHED_ROWS, design.native.packed_size // 16)
        self.chunks = row_chunks(design.n_rows, at_most=at_most)

    def spread(self, coefs: Floats) -> dict[int, Floats]:
        """Turn coefficients into what `multiply` takes."""
        own = {k: coefs[at] for k, at in self.places.items()}
        return own | {k: design.spread(own[k]) for k, design in self.designs.items()}

    def multiply(self, at: slice, slots: dict[int, Floats]) -> Floats:
        """Return some rows' products, with a row for each linear predictor."""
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
        """Return each column's product with its own predictor's row of `values`."""
        sums = sum_over(lambda at: self.sums(at, values[:, at], None), self.chunks)
        return self.unpack(sums, False)[0]

    def outer_products(self, values: Floats) -> Floats:
        """Add up the outer products of the rows whose sum is `transpose_matvec`."""

        def add_chunk(at: slice) -> Floats:
            here = values[:, at]
            return self.sums(at, here, lambda j, k: here[j] * here[k])

        return self.unpack(sum_over(add_chunk, self.chunks), True)[1]

    def covariances(self, matrix: Floats) -> dict[tuple[int, int], Floats]:
        """Return each row's covariance of each pair of predictors, doubled if the two differ."""
        found = {}
        for j, k, design in self._blocks(True):
            block = matrix[np.ix_(self.places[j], self.places[k])] * (1 + (j != k))
            if design is None:
                found[j, k] = np.broadcast_to(block[0, 0], self.design.n_rows)
            elif j in self.designs and k in self.designs:
                owners = self._owners[(self._owners == j) | (self._owners == k)]
                form = np.zeros((len(owners), len(owners)))
                form[np.ix_(owners == j, owners == k)] = block
                found[j, k] = design.quadratic_forms((form + form.T) / 2)
            else:
                found[j, k] = design.matvec(block.ravel())
        return found

    def sums(self, at: slice, values: Floats, entry: Entry | None) -> Floats:
        """Return some rows' share of `transpose_matvec` and, given `entry`, of a Gram."""
        found = []
        for j, k, design in self._blocks(entry is not None):
            vector = np.ascontiguousarray(values[k]) if j == k else None
            weights = None if entry is None else entry(j, k)
            if design is None:
                found.append(np.array([v.sum() for v in (vector, weights) if v is not None]))
                continue
            if not (j in self.designs and k in self.designs):
                vector = weights
                weights = None
            found.append(np.zeros(design.sums_size(weights is not None)))
            design.native.accumulate(at.start, at.stop, vector, weights, found[-1])
        return np.concatenate(found)

    def unpack(self, sums: Floats, with_gram: bool) -> tuple[Floats, Floats]:
        """Turn a total of `sums` into the vector and the Gram, which is empty if it has none."""
        size = len(self._owners)
        vector = np.empty(size)
        gram = np.empty((size * with_gram, size))
        for j, k, design in self._blocks(with_gram):
            is_square = with_gram and j in self.designs and k in self.designs
            length = 1 + (with_gram and j == k) if design is None else design.sums_size(is_square)
            own = sums[:length]
            sums = sums[length:]
            if j == k:
                vector[self.places[k]] = own[0] if design is None else design.unpack_vector(own)
            if with_gram:
                down = self.places[j]
                across = self.places[k]
                block = self._block(j, k, design, own).reshape(len(down), len(across))
                gram[np.ix_(down, across)] = block
                gram[np.ix_(across, down)] = block.T
        return vector, gram

    def _block(self, j: int, k: int, design: Design | None, sums: Floats) -> Floats:
        if design is None:
            return sums[-1:]
        if not (j in self.designs and k in self.designs):
            return design.unpack_vector(sums)
        owners = self._owners[(self._owners == j) | (self._owners == k)]
        return design.dense_gram(sums)[np.ix_(owners == j, owners == k)]

    def _blocks(self, with_gram: bool) -> Iterator[tuple[int, int, Design | None]]:
        """Yield pairs of predictors, each with the design of whichever are not constant."""
        yield from ((k, k, self.designs.get(k)) for k in self.places)
        for pair in combinations(self.places, 2) if with_gram else ():
            varying = [k for k in pair if k in self.designs]
            yield *pair, self.design.owned_by(*varying) if varying else None

    def _columns_of(self, k: int) -> Indices:
        return np.flatnonzero(self._owners == k)

    def _is_constant(self, k: int) -> bool:
        basis = self.design.basis
        first, *others = self.places[k]
        position = first if basis is None else basis.kept[first]
        ones = (column.position for column in self.design.dense if column.values is None)
        return not others and position in ones
