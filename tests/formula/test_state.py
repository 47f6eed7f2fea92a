"""Specs survive saving and pickling, and a saved one runs only what is allowed."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import special

from glmnet_bridge import DataError, FormulaError
from glmnet_bridge.formula.other_rows import model_frame
from glmnet_bridge.formula.state import from_state, to_state


def through_json(state):
    arrays = []

    def store(array):
        assert array.dtype.kind in "fiub"
        arrays.append(array)
        return {"$array": len(arrays) - 1}

    text = json.dumps(state, default=store, allow_nan=False)
    return json.loads(text, object_hook=lambda d: arrays[d["$array"]] if "$array" in d else d)


@pytest.mark.parametrize(
    "right",
    [
        "x*g + C(k, Sum) + offset(log(z))",
        "bs(x, knots=knots) + cr(z, df=3, constraints='center') + te(cc(x, df=3), cr(z, df=3))",
        "C(g, Helmert):scale(z) + C(k, Poly) + I(x - x.mean())",
        "C(g, Treatment('b'), levels=order) + numpy.log1p(z) + g.map(scores)",
        "pd.cut(x, [-np.inf, 0, np.inf]) + C(day) + C(day - day.min()) + I(day > start)",
        "C(zoned) + C(k / 2) + I(z > 2)",
    ],
)
def test_round_trips(build, df, right):
    day = pd.to_datetime(df.k, unit="D")
    data = df.assign(y=df.y.map({0: "no", 1: "yes"}), day=day, zoned=day.dt.tz_localize("CET"))
    constants = {"knots": np.array([0.0]), "order": ["c", "b", "a"], "numpy": np}
    constants |= {"scores": {"a": 1, "b": 2.5, "c": 4}, "start": pd.Timestamp("1970-01-02")}
    frame = build(f"y ~ {right}", data, namespace=constants, event="no", weights="z")
    loaded = from_state(through_json(to_state(frame.spec)))
    for spec in (loaded, pickle.loads(pickle.dumps(frame.spec)), copy.deepcopy(frame.spec)):
        again = model_frame(spec, data)
        assert (spec.column_names, spec.event) == (frame.spec.column_names, "no")
        assert (spec.terms, spec.variables) == (frame.spec.terms, frame.spec.variables)
        assert_array_equal(again.design.to_dense(), frame.design.to_dense())
        for name in ("y", "weights", "offset"):
            assert_array_equal(getattr(again, name), getattr(frame, name))
        half = np.arange(60)
        expected = frame.refit_on(half).design.to_dense()
        assert_array_equal(again.refit_on(half).design.to_dense(), expected)


def test_pickled_frame_holds_only_the_columns_used(build, df):
    frame = build("y ~ x + g", df.assign(note="private"))
    pickled = pickle.dumps(frame)
    assert b"private" not in pickled
    assert_array_equal(pickle.loads(pickled).design.to_dense(), frame.design.to_dense())


def test_own_functions_are_passed_by_name(build, df):
    frame = build("y ~ log(z) + sp.expit(x)", df, namespace={"log": np.log2, "sp": special})
    state = through_json(to_state(frame.spec))
    with pytest.raises(FormulaError, match=r"'log', 'sp\.expit'"):
        from_state(state)
    spec = from_state(state, {"log": np.log2, "sp.expit": special.expit})
    assert_array_equal(spec.new_rows(df).design.to_dense(), frame.design.to_dense())


@pytest.mark.parametrize("field", ["code", "options"])
@pytest.mark.parametrize(
    "code",
    [
        "__import__('math')",
        "eval('1')",
        "np.load('file')",
        "np.add.reduce(Q('x'))",
        "I(np).pi",
        "Q('x').__class__",
        "Q('x').to_csv()",
        "Q('x').apply('to_csv')",
        "pd.eval('1')",
        "(lambda: 1)()",
        "[v for v in Q('x')]",
        "f'{Q}'",
        "[0] * 10",
        "_step(0)",
    ],
)
def test_code_off_the_allow_list_is_not_loaded(build, df, field, code):
    state = to_state(build("y ~ I(x)", df).spec)
    state["factors"][0]["expression"][field] = code
    with pytest.raises(FormulaError, match="saved model"):
        from_state(state)


def test_a_saved_formula_cannot_call_the_helpers_of_its_code(build, df):
    state = to_state(build("y ~ I(x)", df).spec)
    state["factors"][0]["expression"]["code"] = "_method(Q('x'), 'cumsum', True)"
    state["constants"]["_method"] = 0
    with pytest.raises(FormulaError, match="not callable"):
        from_state(state).new_rows(df)


def test_what_could_not_be_loaded_is_not_saved(build, df):
    with pytest.raises(FormulaError, match="function of your own"):
        to_state(build("y ~ x.apply(lambda v: v + 1)", df).spec)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "newer"),
        ({"modules": {"np": "math"}}, "may not import"),
        ({"terms": [["absent"]]}, "damaged"),
        ({"column_names": ["Intercept"]}, "damaged"),
        ({"factors": 3}, "damaged"),
        ({"inputs": []}, "damaged"),
    ],
)
def test_altered_state(build, df, change, message):
    with pytest.raises((DataError, FormulaError), match=message):
        from_state(to_state(build("y ~ x + g", df).spec) | change)
