"""Building, describing and misusing graphs."""

import json
import pickle

import network_reference as reference
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glmnet_bridge import nn
from glmnet_bridge._core import native
from glmnet_bridge.nn.program import Op, Slot


@pytest.fixture
def graph():
    x = nn.Input(6, 6, 2, name="pixels")
    side = nn.BatchNorm()(nn.MaxPool(3, stride=1)(x))
    maps = nn.Activation("relu")(nn.Convolution(np.int64(3), 3)(x, name="edges"))
    both = nn.Concatenate()(side, nn.BatchNorm()(maps))
    return nn.Graph(nn.Dense(2)(nn.Dropout(0.1)(nn.Flatten()(both))))


def test_a_graph_survives_json_and_pickle(graph):
    description = json.loads(json.dumps(graph.to_dict()))
    assert description == graph.to_dict()
    for copy in (nn.Graph.from_dict(description), pickle.loads(pickle.dumps(graph))):
        assert copy == graph
        assert hash(copy) == hash(graph)
    assert graph != nn.Graph.chain(nn.Input(2), nn.Dense(1))


def test_the_table_counts_parameters(graph):
    table = graph.table()
    assert table.loc["edges"].tolist()[1:] == ["pixels", (4, 4, 3), 3 * (2 * 9 + 1)]
    assert table.n_params.sum() == graph.n_params == 4 + 57 + 6 + 2 * 81


def test_every_layers_values_can_be_read(graph):
    rng = np.random.default_rng(0)
    params, x = rng.standard_normal(graph.n_params), rng.standard_normal((9, 6, 6, 2))
    state = nn.Backprop(graph).state(params, x)
    for name, expected in reference.all_values(graph, params, x).items():
        assert_allclose(graph.values_at(name, params, x, state), expected, atol=1e-10)


def test_rows_may_have_any_layout_and_number():
    graph = nn.Graph.chain(nn.Input(3), nn.Dense(40), nn.Activation("tanh"), nn.Dense(1))
    params = graph.initial_params()
    x = np.random.default_rng(0).integers(-3, 3, (20_001, 3))
    expected = reference.output(graph, params, x)
    assert len(graph.chunks(len(x))) > 1
    for same in (x, np.asfortranarray(x, float), x[::-1].astype(float)[::-1], x.astype(">f8")):
        assert_allclose(graph.predict(params, same), expected, atol=1e-12)
    assert graph.predict(params, x[:0]).shape == (0, 1)
    assert not graph.forward(params, x[:0]).gram(np.empty(0)).any()


def test_a_tape_keeps_its_own_parameters():
    graph = nn.Graph.chain(nn.Input(1), nn.Dense(1))
    params = np.array([2.0, 0.0])
    tape = graph.forward(params, [[1.0]])
    params[:] = 0
    assert_array_equal(tape.input_gradient([1.0]), [[2.0]])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Dense(0), "units must be a whole number"),
        (lambda: nn.Dense(2, "relu"), "bias must be True or False"),
        (lambda: nn.Convolution(2, (3, 3, 3)), "size must be a whole number"),
        (lambda: nn.Dropout(1), "below 1"),
        (lambda: nn.Activation("Relu"), "Did you mean 'relu'"),
        (lambda: nn.Dense(2)(nn.Input(4, 4)), "put Flatten"),
        (lambda: nn.MaxPool()(nn.Input(4)), "needs images"),
        (lambda: nn.Convolution(2, 5)(nn.Input(4, 9)), "does not fit in 4×9"),
        (lambda: nn.Add()(nn.Input(4)), "two or more"),
        (lambda: nn.Add()(nn.Input(4), nn.Input(3)), "one shape"),
        (lambda: nn.Concatenate()(nn.Input(4), nn.Input(3, 3)), "only in their last"),
        (lambda: nn.Graph(nn.Add()(nn.Input(4), nn.Input(4))), "one Input"),
        (lambda: nn.Graph(nn.Dense(1)(nn.Input(4), name="input")), "of its own"),
        (lambda: nn.Graph.chain(nn.Input(10**6), nn.Dense(10**6)), "A graph may have"),
        (lambda: nn.Graph.from_dict({"layers": [{"name": "a", "kind": "?"}]}), "not describe"),
    ],
)
def test_a_bad_graph_is_explained(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_bad_arrays_are_explained(graph):
    params, x, state = graph.initial_params(), np.ones((3, 6, 6, 2)), np.ones(10)
    with pytest.raises(ValueError, match="params must have shape"):
        graph.predict(params[1:], x, state)
    with pytest.raises(ValueError, match=r"rows of shape \(6, 6, 2\)"):
        graph.predict(params, x[..., 0], state)
    with pytest.raises(ValueError, match="10 means and variances"):
        graph.predict(params, x)
    with pytest.raises(ValueError, match="seed has shape"):
        graph.forward(params, x, state).gradient(np.ones(3))


@pytest.mark.parametrize(
    "change",
    [
        {"source": Slot(2, 2)},
        {"target": Slot(-1, 1)},
        {"patch": np.array([0, 2])},
        {"corners": np.array([-1])},
        {"units": 2},
        {"params": 1},
    ],
)
def test_the_core_checks_every_index(change):
    slots = Slot(0, 2), Slot(2, 1)
    op = Op(native.OpKind.linear, *slots, corners=np.array([0]), patch=np.array([0, 1]))
    native.Program([op], 3, 2, 0, *slots)
    with pytest.raises(ValueError, match=r"range|leaves|wrong size"):
        native.Program([op._replace(**change)], 3, 2, 0, *slots)
