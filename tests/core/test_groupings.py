"""The kernels for grouped rows, against dense algebra and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from glmnet_bridge._core import native
from glmnet_bridge.linalg import absorption
from glmnet_bridge.linalg.crossed import Levels, Pattern


@pytest.mark.parametrize("sizes", [(30,), (30, 7), (30, 7, 4)])
@pytest.mark.parametrize("width", [1, 5, 19])
def test_absorbing_is_weighted_least_squares(sizes, width, monkeypatch):
    monkeypatch.setattr(absorption, "_CHUNK_ROWS", 1)
    rng, n = np.random.default_rng(0), 20_000
    codes = [rng.integers(size - 1, size=n) for size in sizes]  # so that one level has no rows
    codes[0].sort()
    pattern = Pattern([Levels(*each, 1) for each in zip(codes, sizes, strict=True)])
    columns, weights = rng.normal(size=(n, width)), rng.uniform(size=n)
    z, roots = pattern.matrix(np.ones(pattern.slots.shape)).toarray(), np.sqrt(weights)[:, None]
    gram, cross = absorption.indicator_products(pattern, columns, weights)
    found = absorption.AbsorbedFactor(pattern, weights).solve(cross, 1e-12)
    assert_allclose(gram, columns.T * weights @ columns, atol=1e-8)
    assert_allclose(z @ found, z @ np.linalg.lstsq(roots * z, roots * columns, 1e-9)[0], atol=1e-10)


def test_connected_sets_are_scipys():
    one, other = np.random.default_rng(0).integers(200, size=(2, 220))
    links = sparse.coo_array((np.ones(220), (one, 200 + other)), (400, 400))
    found = absorption.connected_sets(Levels(one, 200, 1), Levels(other, 200, 1))
    assert np.concatenate(found).tolist() == connected_components(links, False)[1].tolist()


@pytest.mark.parametrize("bad", [-1, 2, -(2**63), 2**63 - 1])
def test_codes_out_of_range_are_refused(bad):
    codes, ones, table = np.array([0, bad]), np.ones(2), np.ones((2, 1))
    with pytest.raises(ValueError, match="out of range"):
        native.sweep(np.arange(3), codes[:, None], ones, ones, table, table.copy(), table.copy())
    with pytest.raises(ValueError, match="out of range"):
        native.lowest_connected(codes, codes, np.empty(2, np.int64))
    with pytest.raises(ValueError, match="out of range"):
        native.add_slot_sums(codes[:, None], table, ones, table.copy())
