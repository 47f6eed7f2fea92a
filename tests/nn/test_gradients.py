"""Each kernel against NumPy, and each derivative against finite differences."""

import network_reference as reference
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glmnet_bridge import nn
from glmnet_bridge.linalg.threads import set_num_threads
from glmnet_bridge.nn.layers import ACTIVATIONS


def mlp(function):
    x = nn.Input(5)
    hidden = nn.Activation(function)(nn.Dense(13)(x))
    return nn.Graph(nn.Add()(nn.Dense(2)(hidden), nn.Dense(2, bias=False)(x)))


def tangle():
    """Sources read twice, activations that cannot work in place, and one on the output."""
    x = nn.Input(3)
    first = nn.Dense(3)(nn.Activation("tanh")(x))
    bent = nn.Activation("softplus")(nn.Activation("tanh")(first))
    joined = nn.Concatenate()(nn.Add()(first, bent, bent, x), x, nn.Dropout(0.5)(first))
    return nn.Graph(nn.Activation("logistic")(nn.Dense(3)(joined)))


def convolutions():
    return nn.Graph.chain(
        nn.Input(9, 8, 2),
        nn.Convolution(7, (3, 2), padding=(1, 2)),
        nn.Activation("relu"),
        nn.MaxPool(2),
        nn.Convolution(3, 2, stride=(2, 1), padding=1, bias=False),
        nn.MaxPool((2, 3), stride=1),
        nn.Flatten(),
        nn.Dense(2),
    )


def residual():
    x = nn.Input(12, 11, 2)
    bent = nn.Activation("tanh")(nn.Convolution(2, 3, padding=1)(x))
    return nn.Graph(nn.Convolution(2, 3, stride=4)(nn.Concatenate()(nn.Add()(x, bent), x)))


def normalised():
    x = nn.Input(4, 5, 1)
    maps = nn.BatchNorm()(nn.Activation("tanh")(nn.Convolution(3, 2)(nn.BatchNorm()(x))))
    units = nn.Dense(4)(nn.Flatten()(maps))
    bent = nn.Activation("tanh")(nn.BatchNorm()(units))
    return nn.Graph(nn.Dense(2)(nn.Add()(units, bent)))


GRAPHS = {name: mlp(name) for name in ("logistic", "tanh", "relu", "softplus", "probit")}
GRAPHS |= {make.__name__: make() for make in (tangle, convolutions, residual, normalised)}


def draw(graph, n_rows):
    rng = np.random.default_rng(n_rows)
    params = graph.initial_params(rng) + 0.1 * rng.standard_normal(graph.n_params)
    x = rng.standard_normal((n_rows, *graph.input_shape))
    return params, x, rng.standard_normal((n_rows, *graph.output_shape))


def by_row(values):
    return values.reshape(len(values), -1).sum(axis=1)


def linear_loss(seed):
    return lambda output, rows: (np.sum(seed[rows] * output), seed[rows])


@pytest.fixture
def tiny_chunks(monkeypatch):
    monkeypatch.setattr("glmnet_bridge.nn.backprop._CHUNK_PRODUCTS", 1)


@pytest.mark.parametrize("n_rows", [2, 37, 300])
@pytest.mark.parametrize("name", GRAPHS)
def test_forward_matches_numpy(each_instruction_set, name, n_rows):
    graph = GRAPHS[name]
    params, x, _ = draw(graph, n_rows)
    state = nn.Backprop(graph).state(params, x, batch_size=n_rows)
    expected = reference.output(graph, params, x)
    assert_allclose(graph.predict(params, x, state), expected, atol=1e-10)
    single = graph.predict(params.astype(np.float32), x, state)
    assert single.dtype == np.float32
    assert_allclose(single, expected, atol=1e-4)


@pytest.mark.parametrize("name", GRAPHS)
def test_derivatives_match_finite_differences(each_instruction_set, name):
    graph = GRAPHS[name]
    params, x, seed = draw(graph, 19 if len(graph.input_shape) > 1 else 275)
    state = nn.Backprop(graph).state(params, x)

    def weighted(params, x):
        return by_row(seed * graph.forward(params, x, state).output)

    jacobian = reference.differences(lambda p: weighted(p, x), params)
    slopes = reference.differences(lambda h: weighted(params, x + h), np.zeros(graph.input_shape))
    for dtype, tolerance in [(np.float64, 1e-7), (np.float32, 1e-5)]:
        tape = graph.forward(params.astype(dtype), x, state)
        for found, expected in [
            (tape.jacobian(seed), jacobian),
            (tape.gradient(seed), jacobian.sum(axis=0)),
            (tape.gram(seed), jacobian.T @ jacobian),
            (tape.input_gradient(seed), slopes.reshape(x.shape)),
        ]:
            assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("name", ["tangle", "normalised"])
def test_training_gradient_matches_finite_differences(each_instruction_set, tiny_chunks, name):
    graph = GRAPHS[name]
    params, x, seed = draw(graph, 21)
    backprop, loss = nn.Backprop(graph), linear_loss(seed)
    expected = reference.differences(lambda p: backprop.run(p, x, loss, noise=3)[0], params)
    assert_allclose(backprop.run(params, x, loss, noise=3)[1], expected, atol=1e-6)
    assert_allclose(backprop.run(params.astype(np.float32), x, loss, 3)[1], expected, atol=1e-3)


def test_training_normalises_over_the_whole_batch(tiny_chunks):
    graph = GRAPHS["normalised"]
    params, x, seed = draw(graph, 70)
    found, _ = nn.Backprop(graph).run(params, x, linear_loss(seed))
    assert_allclose(found, np.sum(seed * reference.output(graph, params, x)))


def test_state_pools_its_batches():
    graph = nn.Graph.chain(nn.Input(2), nn.BatchNorm())
    x = 1000 + np.sort(np.random.default_rng(0).standard_normal((96, 2)), axis=0)
    state = nn.Backprop(graph).state(graph.initial_params(dtype=np.float32), x, batch_size=32)
    assert_allclose(state, [*x.mean(axis=0), *x.var(axis=0)], rtol=1e-4)


@pytest.mark.parametrize("name", ["tangle", "normalised"])
def test_threads_do_not_change_a_bit(tiny_chunks, name):
    graph = GRAPHS[name]
    params, x, seed = draw(graph, 150)
    results = []
    for count in (1, 3, None):
        set_num_threads(count)
        results.append(nn.Backprop(graph).run(params.astype(np.float32), x, linear_loss(seed)))
    assert results[0][0] == results[1][0]
    assert_array_equal(results[0][1], results[1][1])


def test_dropout_keeps_the_mean_and_draws_afresh(each_instruction_set, tiny_chunks):
    graph = nn.Graph.chain(nn.Input(200), nn.Dropout(0.25))

    def mask(noise):
        seen = np.empty((256, 200))

        def keep(output, rows):
            seen[rows] = output
            return 0.0, output

        nn.Backprop(graph).run([], np.ones_like(seen), keep, noise)
        return seen

    first = mask(0)
    assert set(np.unique(first)) == {0, 1 / 0.75}
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert_array_equal(first, mask(0))
    for other in (mask(1), np.roll(first, 1, 0), np.roll(first, 16, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.02


@pytest.mark.parametrize("function", ACTIVATIONS)
def test_every_activation_and_its_slope(each_instruction_set, function):
    graph = nn.Graph.chain(nn.Input(1), nn.Dense(1), nn.Activation(function))
    x, exact = np.linspace(0.3, 3, 21)[:, None], reference.FUNCTIONS[function]
    slope = (exact(x + 1e-6) - exact(x - 1e-6)) / 2e-6
    for dtype in (np.float32, np.float64):
        tape = graph.forward(np.array([1, 0], dtype), x)
        assert_allclose(tape.output, exact(x), rtol=8 * np.finfo(dtype).eps)
        assert_allclose(tape.input_gradient(np.ones_like(x)), slope, atol=1e-5)
        assert_allclose(tape.gradient(np.ones_like(x))[1], slope.sum(), rtol=1e-5)


def test_tied_maxima_pass_the_gradient_on_once(each_instruction_set):
    graph = nn.Graph.chain(nn.Input(2, 2), nn.MaxPool(2))
    slopes = graph.forward([], np.ones((1, 2, 2))).input_gradient(np.ones((1, 1, 1, 1)))
    assert slopes.ravel().tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", ["logistic", "tanh", "relu", "softplus"])
def test_activations_hold_in_the_tails(each_instruction_set, function, dtype):
    x = np.array([-1e30, -800, -30, -1e-9, 0, 1e-9, 0.3, 30, 800, 1e30, np.nan])[:, None]
    tape = nn.Graph.chain(nn.Input(1), nn.Activation(function)).forward(np.empty(0, dtype), x)
    expected = reference.FUNCTIONS[function](x[:-1])
    assert_allclose(tape.output[:-1], expected, rtol=8 * np.finfo(dtype).eps, atol=1e-300)
    assert np.isnan(tape.output[-1])
    assert np.isfinite(tape.input_gradient(np.ones_like(x))[:-1]).all()
