"""The core's selected products and coordinate descent, against NumPy and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from glmnet_bridge._core import native
from glmnet_bridge.fitting.path.columns import Columns, Selection
from glmnet_bridge.fitting.path.screening import Screen
from glmnet_bridge.linalg.blocks import CodedBlock, DenseColumn
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.penalties import ElasticNet
from glmnet_bridge.solvers.coordinate import GramQuadratic

pytestmark = pytest.mark.usefixtures("each_instruction_set")
NONE = np.zeros(0, np.int64)


@pytest.mark.parametrize("n", [7, 45, 4999])
def test_selected_products(n):
    rng = np.random.default_rng(n)
    x, codes, times = 3 + 9 * rng.normal(size=(n, 6)), np.arange(n) % 3, rng.normal(size=n)
    values = [None, x[:, 0], x[:, 1].copy(), x[:, 2].astype("f4"), x[:, 3].astype("i2"), x[:, 4]]
    block = CodedBlock(np.array([6, 7]), codes, 3, np.array([1, 2]), multiplier=times)
    design = Design(n, 8, [DenseColumn(*each) for each in enumerate(values)], [block])
    z = np.column_stack([np.ones(n), *values[1:], times * (codes == 1), times * (codes == 2)])
    z[:, 1:] /= z[:, 1:].std(axis=0)
    z[:, 1:6] -= z[:, 1:6].mean(axis=0)

    chosen = np.array([0, 1, 2, 3, 4, 7])
    selection, z = Selection(Columns(design, 0, np.full(n, 1 / n)), chosen), z[:, chosen]
    coefs, rows = rng.normal(size=(2, 6)) * [1, 0, 1, 1, 1, 1], rng.normal(size=(2, n))
    assert_allclose(
        selection.combine(slice(0, n), selection.spread(coefs)), coefs @ z.T, atol=1e-12
    )
    assert_allclose(selection.products(rows), rows @ z, atol=1e-10)
    assert_allclose(selection.gram(rows[0]), z.T * rows[0] @ z, atol=1e-9)


def test_screened_scores_are_exact_or_truly_within_their_limits():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(50, 400)), rng.dirichlet(np.ones(50))
    columns = Columns(Design.from_array(x), None, weights)
    screen, residuals, skipped = Screen(columns, weights), rng.normal(size=(1, 50)), 0
    for _ in range(30):
        residuals += 0.03 * rng.normal(size=50)
        exact = residuals * weights @ x * columns.scales
        limit = np.quantile(np.abs(exact), 0.98)
        found = screen.scores(residuals * weights, limit, np.arange(0), exact[:, :0])
        estimated = np.abs(found - exact) > 1e-12
        assert (np.abs(exact[estimated]) < limit).all()
        skipped += estimated.sum()
    assert skipped > 15 * 400


@pytest.mark.parametrize("size", [5, 150])
def test_descent_on_a_gram_matches_bounded_least_squares(size):
    rng = np.random.default_rng(size)
    x, y = rng.normal(size=(300, size)) + 3 * rng.normal(size=(300, 1)), rng.normal(size=300)
    gram, ones = x.T @ x, np.ones(size)
    penalty = ElasticNet(2 * ones, ones, 0 * ones, 0.05 * ones)
    found = GramQuadratic(gram).minimise(0 * ones, x.T @ y, penalty, 1e-20, 0)
    # On positive coefficients the lasso term is linear, so this is a bounded least squares.
    root = np.linalg.cholesky(gram + np.eye(size))
    expected = optimize.lsq_linear(root.T, np.linalg.solve(root, x.T @ y - 2), (0, 0.05), "bvls")
    assert found.solved
    assert_allclose(found.point, expected.x, atol=1e-9)
    assert_allclose(found.deviance_decrease, y @ y - np.sum((y - x @ found.point) ** 2))


def test_bindings_refuse_what_would_be_out_of_bounds():
    design, one = Design.from_array(np.ones((4, 2))).native, np.array([1])
    selection = native.Selection(design, one, np.zeros(1), NONE)
    task = np.zeros((4, 1)), np.zeros((2, 1)), (0.0, 0.0, 5)
    rows = np.ones(1), np.ones((1, 4)), None, np.ones(1)
    no_sparse, bad_sparse = (0 * one, NONE, np.zeros(0)), (np.array([0, 1]), 4 * one, np.ones(1))
    for call in (
        lambda: native.Selection(design, 2 * one, np.zeros(1), NONE),
        lambda: native.Selection(design, one, np.zeros(1), 0 * one),
        lambda: selection.combine(0, 5, np.ones((1, 1)), np.ones((1, 5))),
        lambda: selection.correlate(0, 4, np.ones((2, 4)), np.ones((1, 1))),
        lambda: native.column_moments(design, 1, np.ones(4), np.ones((2, 2))),
        lambda: native.descend_gram(*task, np.ones((2, 2))),
        lambda: native.descend_rows(*task, selection, no_sparse, one, 0 * one, *rows),
        lambda: native.descend_rows(*task, selection, no_sparse, 0 * one, one, *rows),
        lambda: native.descend_rows(*task, selection, bad_sparse, one, 0 * one, *rows),
    ):
        with pytest.raises(ValueError, match=r"range|shape"):
            call()
