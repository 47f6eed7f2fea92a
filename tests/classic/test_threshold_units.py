import itertools
import pickle

import numpy as np
import pandas as pd
import pytest

import glmnet_bridge as gb
from glmnet_bridge.classic import Circuit, McCullochPitts, Perceptron

GATES = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}).assign(
    both=[0, 0, 0, 1], either=[0, 1, 1, 1], nand=[1, 1, 1, 0], xor=[0, 1, 1, 0]
)


def nand(formula):
    return Perceptron.from_weights(formula, [-2, -2], bias=3)


@pytest.mark.parametrize("threshold", range(5))
@pytest.mark.parametrize("vetoes", [[], ["d"], ["a", "c"], list("abcd")])
def test_a_neuron_counts_its_inputs_unless_vetoed(threshold, vetoes):
    unit = McCullochPitts("y ~ a + b + c + d", threshold=threshold, inhibitory=vetoes).fit()
    expected = []
    for bits in itertools.product((0, 1), repeat=4):
        on = {name for name, bit in zip("abcd", bits, strict=True) if bit}
        expected.append([*bits, int(not on & set(vetoes) and len(on) >= threshold)])
    assert unit.truth_table().to_numpy().tolist() == expected


def test_a_neuron_is_scored_on_data_but_does_not_learn():
    right, wrong = (
        McCullochPitts(f"{y} ~ a + b", GATES, threshold=2).fit() for y in ("both", "xor")
    )
    assert (right.n_errors, wrong.n_errors) == (0, 3)
    assert right.params.equals(wrong.params)
    printed = str(right.summary()).split("Truth table")[1].splitlines()
    assert [line.split() for line in printed[3:7]] == [
        list(r) for r in ("000", "010", "100", "111")
    ]


def test_a_neuron_reads_booleans_and_comparisons():
    table = GATES.astype(bool).assign(x=[5.0, 5.0, 0.0, 5.0])
    unit = McCullochPitts("both ~ a + b", table, threshold=1, inhibitory="b").fit()
    assert unit.truth_table()["both"].tolist() == [0, 0, 1, 0]
    compared = McCullochPitts("both ~ a + I(x > 1)", table, threshold=2).fit()
    assert compared.predict(which="class").tolist() == [False, False, False, True]
    assert "Truth table" not in str(compared.summary())


def test_neurons_compose_into_xor_in_any_order():
    circuit = Circuit(
        [
            McCullochPitts("xor ~ p + q", threshold=1).fit(),
            McCullochPitts("p ~ a + b", threshold=1, inhibitory="b").fit(),
            McCullochPitts("q ~ a + b", threshold=1, inhibitory="a").fit(),
        ]
    )
    assert circuit.inputs == ["a", "b"]
    assert circuit.truth_table()["xor"].tolist() == [0, 1, 1, 0]
    assert "Truth table" in str(circuit.summary())


def test_minus_two_minus_two_and_three_give_nand_and_nands_give_xor():
    assert nand("y ~ a + b").predict(GATES).tolist() == [1, 1, 1, 0]
    assert nand("y ~ a + b").predict(GATES, "linear").tolist() == [3, 1, 1, -1]
    adder = Circuit(list(map(nand, ["m ~ a + b", "p ~ a + m", "q ~ b + m", "xor ~ p + q"])))
    assert adder.truth_table()["xor"].tolist() == [0, 1, 1, 0]
    new = pd.DataFrame({"a": [1, None, 1], "b": [0, 1, 1], "xor": 7}, index=["u", "u", "w"])
    pd.testing.assert_series_equal(
        adder.predict(new)["xor"], pd.Series([1, np.nan, 0], new.index, name="xor")
    )


@pytest.mark.parametrize("dtype", ["Int64", "boolean"])
def test_a_circuit_keeps_the_gaps_of_nullable_columns(dtype):
    new = pd.DataFrame({"a": [1, None, 0], "b": [1, 1, 1]}).astype(dtype)
    np.testing.assert_equal(Circuit([nand("y ~ a + b")]).predict(new)["y"].tolist(), [0, np.nan, 1])


def test_two_hidden_units_learn_xor():
    fit = gb.fit("xor ~ a + b", pd.concat([GATES] * 25), hidden=2)
    assert fit.predict(GATES, which="class").tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("gate", ["both", "either", "nand"])
def test_the_perceptron_learns_separable_gates(gate):
    fit = Perceptron(f"{gate} ~ a + b", GATES).fit()
    assert fit.converged
    assert fit.truth_table()[gate].equals(GATES[gate])
    assert "converged: its boundary separates" in str(fit.summary())


def test_the_perceptron_says_that_it_fails_on_xor():
    with pytest.warns(gb.ConvergenceWarning, match="did not converge, and never will"):
        fit = Perceptron("xor ~ a + b", GATES).fit()
    assert not fit.converged
    assert fit.n_errors == (fit.predict() != GATES["xor"]).sum() > 0
    assert "did not converge" in str(fit.summary())


def test_the_rule_is_rosenblatts_row_by_row():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=20_000), "g": rng.choice(list("abc"), 20_000)})
    table["y"] = table["x"] + (table["g"] == "b") + rng.normal(0, 0.1, len(table)) > 0.5
    with pytest.warns(gb.ConvergenceWarning, match="in 3 epochs"):
        fit = Perceptron("y ~ g + x", table).fit(
            learning_rate=0.3, maxiter=3, start_params=[0.1, -1, 1, 0.5]
        )
    x = np.column_stack([np.ones(len(table)), table["g"] == "b", table["g"] == "c", table["x"]])
    w, y = np.array([0.1, -1, 1, 0.5]), table["y"].to_numpy(int)
    for epoch in (1, 2, 3):
        updates = 0
        for row, target in zip(x, y, strict=True):
            miss = target - (row @ w > 0)
            w, updates = w + 0.3 * miss * row, updates + abs(miss)
        np.testing.assert_allclose(fit.params_history.loc[epoch], w, rtol=1e-12)
        assert fit.history.loc[epoch].tolist() == [updates, ((x @ w > 0) != y).sum()]


def test_updates_keep_within_novikoffs_bound():
    x = np.random.default_rng(1).uniform(-1, 1, (2000, 2))
    margin = (x @ [3, -4] + 1) / np.sqrt(26)
    table = pd.DataFrame({"u": x[:, 0], "v": x[:, 1], "y": margin > 0})[abs(margin) > 0.05]
    fit = Perceptron("y ~ u + v", table).fit()
    assert fit.predict(which="class").equals(table["y"].rename(None))
    assert fit.history["updates"].sum() <= 3 / 0.05**2


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.7, 1e-3])
def test_rounding_at_a_tie_does_not_fake_convergence(rate):
    for gate in ("both", "either", "nand"):
        fit = Perceptron(f"{gate} ~ a + b", GATES).fit(learning_rate=rate)
        assert fit.predict(GATES).tolist() == GATES[gate].tolist()


def test_the_boundary_measures_distance():
    unit = Perceptron.from_weights("y ~ a + b", {"b": 4, "a": 3}, bias=-10)
    assert unit.boundary.tolist() == [-2, 0.6, 0.8]


def test_results_keep_labels_count_gaps_and_pickle():
    table = {"y": ["ill", "well", "ill", "well"], "x": [1, -1, None, -2]}
    fit = pickle.loads(pickle.dumps(Perceptron("y ~ x", table, event="ill").fit()))
    assert (fit.event, fit.nobs, fit.n_dropped) == ("ill", 3, 1)
    assert fit.predict(which="class").to_dict() == {0: "ill", 1: "well", 3: "well"}
    with pytest.raises(AttributeError):
        fit.n_errors = 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: McCullochPitts("y ~ a", threshold=1.5), "threshold must be a whole"),
        (lambda: McCullochPitts("y ~ a", threshold=1, inhibitory="z"), "inhibitory input 'z'"),
        (lambda: McCullochPitts("y ~ a - b", threshold=1), "plain names"),
        (lambda: McCullochPitts("y ~ a", threshold=1, event=0), "describe data"),
        (lambda: McCullochPitts("xor ~ a - 1", GATES, threshold=1), "needs the intercept"),
        (
            lambda: McCullochPitts("xor ~ a", GATES * [2, *[1] * 5], threshold=1).fit(),
            "'a' holds 2",
        ),
        (lambda: McCullochPitts("y ~ a", threshold=1).fit().predict({"a": [0.5]}), "holds 0.5"),
        (lambda: nand("y ~ a + b").predict(), "built without data"),
        (lambda: nand("y ~ a"), "weights needs one finite number"),
        (lambda: Perceptron("y ~ x", {"y": [1, 2, 3], "x": [1, 2, 3]}), "two classes"),
        (lambda: Perceptron("xor ~ a + offset(b)", GATES), "no use for offset"),
        (lambda: Perceptron("xor ~ 1", GATES), "no inputs"),
        (lambda: Perceptron("xor ~ a", GATES).fit(learning_rate=0), "learning_rate"),
        (lambda: Circuit([nand("p ~ a + q"), nand("q ~ a + p")]), "loop"),
        (lambda: Circuit([nand("p ~ a + b")] * 2), "Two units produce 'p'"),
        (lambda: Circuit([nand("p ~ a + b")]).predict({"a": [1]}), "lack 'b'"),
        (
            lambda: (
                McCullochPitts("y ~ " + "+".join(f"x{i}" for i in range(40)), threshold=1)
                .fit()
                .truth_table()
            ),
            "may have 16 inputs",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
