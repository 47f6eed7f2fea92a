"""The design kernels against a few lines of NumPy."""

import pickle
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glmnet_bridge.formula.data.rows import summarise
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.blocks import CodedBlock, DenseColumn
from glmnet_bridge.linalg.cholesky import Cholesky
from glmnet_bridge.linalg.design import Design

pytestmark = pytest.mark.usefixtures("each_instruction_set")
DTYPES = ["f8", "f4", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]


def awkward_column(rng, n, j):
    """Each type in turn: plain, strided or reversed, and always read-only."""
    values = rng.uniform(0, 5, 2 * n).astype(DTYPES[j % len(DTYPES)])
    values.flags.writeable = False
    return (values[:n], values[::2], values[::-2])[j % 3]


def mixed_design(n, n_dense, contrast=False):
    rng = np.random.default_rng(n + n_dense)
    columns = [awkward_column(rng, n, j) for j in range(n_dense)]
    f, g, x = rng.integers(0, 4, n).astype("i1"), rng.integers(0, 3, n), rng.normal(size=n)
    coding = rng.normal(size=(3, 2)) if contrast else np.eye(3)[:, 1:]
    dense = [DenseColumn(0, None), *(DenseColumn(10 + j, c) for j, c in enumerate(columns))]
    coded = [
        CodedBlock(np.arange(1, 4), f, 4, cells=np.arange(1, 4)),
        CodedBlock(np.arange(4, 8), f, 4, cells=np.arange(4), multiplier=x),
        CodedBlock(np.arange(8, 10), g, 3, None if contrast else np.arange(1, 3), coding),
    ]
    parts = [np.ones(n), np.eye(4)[f][:, 1:], np.eye(4)[f] * x[:, None], coding[g], *columns]
    return Design(n, 10 + n_dense, dense, coded), np.column_stack(parts)


def assert_acts_like(design, matrix):
    rng = np.random.default_rng(0)
    n, p = matrix.shape
    coefs, values, square = rng.normal(size=p), rng.normal(size=n), rng.normal(size=(p, p))
    square += square.T
    close = {"rtol": 1e-11, "atol": 1e-9}
    assert_allclose(design.to_dense(), matrix, **close)
    assert_allclose(design.matvec(coefs), matrix @ coefs, **close)
    assert_allclose(design.transpose_matvec(values), values @ matrix, **close)
    for weights in (values, values**2):
        assert_allclose(design.sandwich(weights), matrix.T * weights @ matrix, **close)
    assert_allclose(design.quadratic_forms(square), (matrix @ square * matrix).sum(1), **close)


@pytest.mark.parametrize("n", [0, 1, 7, 256, 257, 1001])
@pytest.mark.parametrize("n_dense", [0, 1, 6, 34, 130])
def test_products(n, n_dense):
    assert_acts_like(*mixed_design(n, n_dense, contrast=n % 2))


def test_products_over_many_chunks():
    assert_acts_like(*mixed_design(40_001, 3))


def test_blocks_without_dense_columns():
    codes = np.array([2, 0, 1, 2, 2])
    block = CodedBlock(np.arange(3), codes, 3, cells=np.arange(3))
    assert_acts_like(Design(5, 3, [], [block]), np.eye(3)[codes])


@pytest.mark.parametrize("count", [0, 5, 300, 700])
def test_taken_rows(count):
    design, matrix = mixed_design(300, 12)
    rng = np.random.default_rng(1)
    first, second = rng.integers(0, 300, 280), rng.integers(0, 280, count)
    assert_acts_like(design.take(first).take(second), matrix[first][second])


@pytest.mark.parametrize("contrast", [False, True])
def test_rebased_design_is_the_design_times_the_basis(contrast):
    design, matrix = mixed_design(300, 4, contrast)
    rng = np.random.default_rng(2)
    basis = replace(
        Basis.shifted(np.r_[np.zeros(10), rng.normal(size=4)], 0),
        kept=np.delete(np.arange(14), [2, 12]),
        replaced=np.array([8, 13]),
        combinations=rng.normal(size=(2, 14)),
    )
    change = basis.to_original(np.eye(12))
    assert_acts_like(pickle.loads(pickle.dumps(design.rebased(basis))), matrix @ change)
    assert_allclose(basis.to_working_rows(matrix), matrix @ change, atol=1e-12)


def test_derived_column_survives_cancellation():
    x = np.linspace(2000, 2020, 37)
    matrix, combination = np.vander(x, 4, increasing=True), np.poly([2003.1, 2010.2, 2017.3])[::-1]
    basis = replace(
        Basis.shifted(np.zeros(4), 0), replaced=np.array([3]), combinations=combination[None]
    )
    exact = [
        float(sum(Fraction(a) * Fraction(b) for a, b in zip(row, combination, strict=True)))
        for row in matrix
    ]
    assert_allclose(Design.from_array(matrix).rebased(basis).to_dense()[:, 3], exact, rtol=3e-16)


@pytest.mark.parametrize("code", [-1, 3])
def test_code_out_of_range_is_an_error(code):
    block = CodedBlock(np.arange(3), np.array([0, code]), 3, cells=np.arange(3))
    with pytest.raises(IndexError, match="out of range"):
        Design(2, 3, [], [block]).matvec(np.zeros(3))


@pytest.mark.parametrize("rows", [None, np.array([0, 3]), np.array([-1, 0])])
def test_column_that_does_not_cover_the_rows_is_an_error(rows):
    with pytest.raises(ValueError, match="row"):
        Design(2, 1, [DenseColumn(0, np.zeros(3))], [], rows)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("step", [1, 3])
def test_summary_of_a_column(dtype, step):
    values = np.tile(np.array([1, np.nan, -7, np.inf, np.nan, -np.inf, 2], dtype), 100)[::step]
    assert summarise([values, values[:0]]) == [
        (np.isnan(values).sum(), np.isinf(values).sum(), 7),
        (0, 0, 0),
    ]


@pytest.mark.parametrize("size", [0, 1, 9])
def test_cholesky_ignores_units(size):
    rng = np.random.default_rng(size)
    rows, scale = rng.normal(size=(30, size)), np.logspace(-30, 30, size)
    inverse = np.linalg.inv(rows.T @ rows) / np.outer(scale, scale)
    factor = Cholesky(rows.T @ rows * np.outer(scale, scale))
    assert_allclose(factor.inverse().dense(), inverse, rtol=1e-10)
    assert_allclose(factor.solve(scale), inverse @ scale, rtol=1e-10)
    assert_array_equal(factor.inverse().dense(), factor.inverse().dense().T)


@pytest.mark.parametrize("corner", [-1.0, 0.0, np.nan])
def test_cholesky_reports_a_matrix_that_is_not_positive(corner):
    assert not Cholesky(np.array([[1, 0.5], [0.5, corner]])).positive
