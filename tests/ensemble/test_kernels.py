"""The embedding, its increments and Adam's step, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.special import expit

from glmnet_bridge import nn
from glmnet_bridge._core import native

pytestmark = pytest.mark.usefixtures("each_instruction_set")
SIZES = (5, 1, 2, 9)


def hats(x):
    """Return the dense design of which an embedding is a linear function."""
    blocks = [
        [np.interp(column, np.arange(size), unit) for unit in np.eye(size)]
        for column, size in zip(x.T, SIZES, strict=True)
    ]
    return np.vstack(blocks).T


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "units"), [(1, 1), (37, 3), (130, 16), (300, 77)])
def test_an_embedding_is_a_product_with_hat_functions(n, units, dtype):
    rng = np.random.default_rng(n)
    x = rng.uniform(-1, 9, (n, 4))
    x[::3, 3] = np.floor(x[::3, 3])
    graph = nn.Graph.chain(nn.Input(4), nn.Embedding(units, SIZES))
    table, cotangent = rng.normal(size=(17, units)), rng.normal(size=(n, units))
    tape, close = graph.forward(table.ravel().astype(dtype), x), {"atol": 300 * np.finfo(dtype).eps}
    assert_allclose(tape.output, hats(x) @ table, **close)
    assert_allclose(tape.gradient(cotangent), (hats(x).T @ cotangent).ravel(), 1e-5, **close)
    jacobian = np.einsum("ik,iu->iku", hats(x), cotangent).reshape(n, -1)
    assert_allclose(tape.jacobian(cotangent), jacobian, **close)
    slopes = [((hats(x + 1e-7 * unit) - hats(x)) @ table * cotangent).sum(1) for unit in np.eye(4)]
    assert_allclose(tape.input_gradient(cotangent), np.transpose(slopes) / 1e-7, atol=1e-4)


def test_no_position_reads_outside_the_table():
    graph = nn.Graph.chain(nn.Input(1), nn.Embedding(1, (3,)))
    found = graph.predict([1.0, 2, 3], [[-np.inf], [np.inf], [1e300], [np.nan]])
    assert_allclose(found.ravel(), [1, 3, 3, np.nan])
    with pytest.raises(ValueError, match="2 sizes"):
        nn.Embedding(1, (3, 3))(nn.Input(1))


def test_silu():
    x = np.array([-800, -20, -1.3, -1e-30, 0, 1e-9, 0.4, 30, 800])[:, None]
    graph = nn.Graph.chain(nn.Input(1), nn.Dense(1), nn.Activation("silu"))
    tape, logistic = graph.forward([1.0, 0.0], x), expit(x)
    assert_allclose(tape.output, x * logistic, rtol=1e-14)
    slopes = logistic * (1 + x * (1 - logistic))
    assert_allclose(tape.input_gradient(np.ones(9)), slopes, rtol=1e-12)


def test_increments_are_centred_running_sums():
    rng, scales = np.random.default_rng(0), np.array([0.5, 0, 2, 0], "f4")
    shares = [rng.dirichlet(np.ones(size)) for size in SIZES]
    sums = [s * np.tri(n) if s else np.eye(n) for n, s in zip(SIZES, scales, strict=True)]
    matrix = block_diag(*(each - share @ each for each, share in zip(sums, shares, strict=True)))
    layout = native.Increments(np.cumsum((0, *SIZES)), scales, np.hstack(shares).astype("f4"))
    values = rng.normal(size=(17, 11)).astype("f4")
    for change, expected in ((layout.to_table, matrix), (layout.to_increments, matrix.T)):
        change(changed := values.copy())
        assert_allclose(changed, expected @ values, atol=1e-5)
    with pytest.raises(ValueError, match="wrong number of rows"):
        layout.to_table(values[1:])
    with pytest.raises(ValueError, match="no rows"):
        native.Increments(np.array([0, 9, 2]), scales[:2], np.ones(2, "f4"))


def test_shrinking_shortens_each_row():
    rows = np.random.default_rng(0).normal(size=(40, 21)).astype("f4")
    expected = rows * np.maximum(1 - 4.5 / np.linalg.norm(rows, axis=1, keepdims=True), 0)
    native.shrink_rows(rows, 4.5)
    assert 0 < np.count_nonzero(rows.any(axis=1)) < 40
    assert_allclose(rows, expected, atol=1e-6)


@pytest.mark.parametrize("size", [0, 3, 16, 45])
def test_adams_step(size):
    params, score, *state = np.random.default_rng(size).uniform(0.1, 1, (5, size))
    velocity, squares = 0.9 * state[0] + score / 2, 0.99 * state[1] + (score / 2) ** 2
    expected = 0.97 * params + 0.1 * velocity / (np.sqrt(squares) + 0.01)
    average, state = 0.75 * state[2] + 0.25 * expected, np.array(state)
    native.adam_step(params, score, state, 0.5, 0.9, 0.99, 0.1, 0.01, 0.97, 0.25)
    assert_allclose([params, *state], [expected, velocity, squares, average])
