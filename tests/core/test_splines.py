"""The spline blocks of a design against SciPy's B-splines."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.blocks import CodedBlock, DenseColumn, SplineBlock
from glmnet_bridge.linalg.bsplines import BSplines
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.grouped import GroupSums

pytestmark = pytest.mark.usefixtures("each_instruction_set")
CLOSE = {"rtol": 1e-9, "atol": 1e-8}


def bsplines(x, knots):
    curve = BSpline(np.pad(knots, 3, "edge"), np.eye(len(knots) + 2), 3)
    inside = np.clip(x, knots[0], knots[-1])
    return curve(inside) + (x - inside)[:, None] * curve(inside, 1)


def crossed(slow, fast):
    return (slow[:, :, None] * fast[:, None]).reshape(len(slow), slow.shape[1] * fast.shape[1])


def spline_design(n):
    rng = np.random.default_rng(n)
    x, z, by = rng.uniform(-1, 11, n), rng.integers(0, 11, n).astype("i2"), rng.normal(size=n)
    g, few, many = rng.integers(0, 3, n), np.array([0, 2.5, 3, 10]), np.linspace(0, 10, 41)
    slots = [
        bsplines(x, many),
        crossed(np.eye(3)[g], bsplines(z, few[[0, -1]])) * by[:, None],
        crossed(np.eye(3)[g], crossed(bsplines(z, few[1:]), bsplines(x, few))),
    ]
    contrasts = [rng.normal(size=(each.shape[1], 4)) for each in slots]
    knots = [(many,), (few[[0, -1]],), (few, few[1:])]
    extras = [(), (g, 3, by), (g, 3)]
    parts = zip([(x,), (z,), (x, z)], knots, contrasts, extras, strict=True)
    splines = [
        SplineBlock(np.arange(4) + 4 * (at + 1), values, tuple(map(BSplines, own)), contrast, *more)
        for at, (values, own, contrast, more) in enumerate(parts)
    ]
    dense = [DenseColumn(0, None), DenseColumn(1, by)]
    coded = [CodedBlock(np.array([2, 3]), g, 3, np.array([1, 2]), None, x)]
    columns = [np.ones(n), by, np.eye(3)[g][:, 1:] * x[:, None], *map(np.matmul, slots, contrasts)]
    return Design(n, 16, dense, coded, splines=splines), np.column_stack(columns)


def assert_acts_like(design, matrix):
    rng = np.random.default_rng(0)
    coefs, values = rng.normal(size=matrix.shape[1]), rng.normal(size=len(matrix))
    square = np.add.outer(coefs, coefs)
    assert_allclose(design.to_dense(), matrix, **CLOSE)
    assert_allclose(design.matvec(coefs), matrix @ coefs, **CLOSE)
    assert_allclose(design.transpose_matvec(values), values @ matrix, **CLOSE)
    assert_allclose(design.sandwich(values), matrix.T * values @ matrix, **CLOSE)
    assert_allclose(design.quadratic_forms(square), (matrix @ square * matrix).sum(1), **CLOSE)


@pytest.mark.parametrize("n", [1, 7, 256, 257, 20_001])
def test_products(n):
    assert_acts_like(*spline_design(n))


def test_rows_columns_and_copies():
    design, matrix = spline_design(600)
    rows, columns = np.arange(0, 600, 2), np.array([9, 0, 14, 3])
    assert_acts_like(design.take(rows), matrix[rows])
    assert_acts_like(pickle.loads(pickle.dumps(design.take(rows).compacted())), matrix[rows])
    assert_acts_like(design.select(columns), matrix[:, columns])
    assert_allclose(
        design.precise_transpose_matvec(matrix[:, 1].copy()), matrix[:, 1] @ matrix, **CLOSE
    )


def test_a_derived_column_may_hold_splines():
    design, matrix = spline_design(300)
    recipe = np.random.default_rng(0).normal(size=(1, 16))
    basis = Basis(16, np.arange(16), None, np.zeros(16), np.array([5]), recipe)
    assert_acts_like(design.rebased(basis), matrix @ basis.to_original(np.eye(16)))


def test_sums_within_groups():
    design, matrix = spline_design(300)
    groups, values = np.arange(300) % 7, np.linspace(1, 2, 300)
    sums, wanted = (
        GroupSums.of(design, values[None], groups, 7),
        np.eye(7)[groups].T * values @ matrix,
    )
    assert_allclose(sums.matrix().toarray(), wanted, **CLOSE)
    assert_allclose(sums.gram(), wanted.T @ wanted, **CLOSE)


def test_any_value_stays_within_the_pieces_and_bad_codes_are_refused():
    x = np.array([np.nan, np.inf, -np.inf, 0.5])
    for knots in (np.linspace(0, 1, 3), np.linspace(0, 1, 50)):
        block = SplineBlock(np.empty(0), (x,), (BSplines(knots),), None).as_bsplines(0)
        sums = Design(4, block.n_slots, [], [], splines=[block]).matvec(np.ones(block.n_slots))
        assert_allclose(sums, [np.nan] * 3 + [1])
    block = block._replace(codes=np.array([0, 0, 0, 1]))
    with pytest.raises(IndexError, match="out of range"):
        Design(4, block.n_slots, [], [], splines=[block]).matvec(np.ones(block.n_slots))
