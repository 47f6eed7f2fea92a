import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from glmnet_bridge import DataError, FormulaError
from glmnet_bridge.formula.other_rows import model_frame


@pytest.mark.parametrize(
    "values", [(False, True), ("No", "Yes"), ("no", "Yes"), (1, 2), (-1, 1), (0.0, 1.0), (0, 7)]
)
def test_two_values_model_the_later_or_the_event(build, df, values):
    data = df.assign(y=df.y.map(dict(enumerate(values))))
    frame = build("y ~ x", data)
    assert_array_equal(frame.y, df.y)
    assert repr(frame.spec.classes) == repr(values)
    flipped = build("y ~ x", data, event=values[0])
    assert_array_equal(flipped.y, 1 - df.y)
    assert flipped.spec.event == values[0]


def test_categorical_keeps_its_own_order(build, df):
    frame = build("y ~ x", df.assign(y=pd.Categorical.from_codes(df.y * 2, ["well", "?", "ill"])))
    assert frame.spec.event == "ill"
    assert_array_equal(frame.y, df.y)


@pytest.mark.parametrize("value", [0, 1.0, False, True])
def test_constant_indicator(build, df, value):
    assert_array_equal(build("y ~ x", df.assign(y=value)).y, float(value))


def test_proportion_and_condition(build, df):
    frame = build("I(k / 4) ~ x", df)
    assert_array_equal(frame.y, df.k / 4)
    assert frame.spec.event is None
    assert_array_equal(build("g == 'a' ~ x", df).y, df.g == "a")


@pytest.mark.parametrize("left", ["s + f", "cbind(s, f)", "s + I(n - s)"])
def test_groups_without_trials_are_dropped_before_learning(build, left):
    data = {"s": [1, 0, 3], "f": [3, 0, 0], "n": [4, 0, 3], "x": [1, 100, 3]}
    frame = build(f"{left} ~ 0 + center(x)", data)
    assert (frame.y.tolist(), frame.trials.tolist()) == ([0.25, 1], [4, 3])
    assert frame.n_zero_weight == 1
    assert frame.design.to_dense().ravel().tolist() == [-1, 1]
    assert model_frame(frame.spec, data).kept.tolist() == [0, 2]


def test_classes(build, df):
    frame = build("g ~ x", df, "classes")
    assert frame.spec.classes == ("a", "b", "c")
    assert frame.y.dtype == np.int64
    assert_array_equal(np.array(frame.spec.classes)[frame.y], df.g)


@pytest.mark.parametrize(
    ("formula", "response", "event", "message"),
    [
        ("k ~ x", "binomial", None, "has 1, 2, 3. Pass family='poisson'"),
        ("g ~ x", "binomial", None, "has 'a', 'b', 'c'.*family='multinomial'"),
        ("z ~ x", "binomial", None, "family='gaussian' or family='gamma'"),
        ("I(k * 0 + 2) ~ x", "binomial", None, "always 2"),
        ("y ~ x", "binomial", "yes", "not a value"),
        ("y ~ x", "numeric", 1, "Leave it out"),
        ("I(k / 4) ~ x", "binomial", 1, "proportion"),
        ("y + k ~ x", "binomial", 1, "Leave it out"),
        ("y + I(k - 2) ~ x", "binomial", None, "negative"),
        ("y + k ~ x", "numeric", None, "A binomial family reads two"),
        ("g ~ x", "numeric", None, "'g' must be numbers"),
        ("z ~ x", "classes", None, "too many values"),
        ("log(y) ~ x", "numeric", None, "infinite"),
    ],
)
def test_refused(build, df, formula, response, event, message):
    with pytest.raises((DataError, FormulaError), match=message):
        build(formula, df, response, event=event)
