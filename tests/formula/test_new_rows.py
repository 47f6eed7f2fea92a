"""Prediction rows, subsets, refits and partitions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glmnet_bridge import DataError
from glmnet_bridge.formula.data.tables import Table
from glmnet_bridge.formula.evaluate.namespace import resolve
from glmnet_bridge.formula.frame import Recipe
from glmnet_bridge.formula.other_rows import model_frame


def test_one_output_for_each_input_row(build, df):
    spec = build("y ~ 0 + center(x) + g", df).spec
    new = spec.new_rows(pd.DataFrame({"x": [1, None, 3], "g": ["a", "?", "c"]}, index=[7, 7, 2]))
    pd.testing.assert_series_equal(new.in_place([4.0, 5.0]), pd.Series([4, None, 5], [7, 7, 2]))
    assert new.in_place(np.array(["u", "v"])).isna().tolist() == [False, True, False]
    table = new.in_place(np.eye(2), columns=["p", "q"])
    assert_array_equal(table.q, [0, np.nan, 1])


@pytest.mark.parametrize("n", [0, 2])
def test_no_usable_rows(build, df, n):
    spec = build("y ~ bs(x, df=4) * g + z + offset(z)", df).spec
    new = spec.new_rows(pd.DataFrame({"x": [None] * n, "g": [None] * n, "z": [None] * n}))
    values = new.design.matvec(np.ones(new.design.n_columns)) + new.offset
    assert new.in_place(values).isna().tolist() == [True] * n


def test_model_without_predictors(build, df):
    assert build("y ~ 1", df).spec.new_rows(df[[]]).design.to_dense().shape == (len(df), 1)


def test_levels_match_by_value(build, df):
    spec = build("y ~ C(k) + g + flag", df.assign(flag=df.x > 0)).spec
    new = {"k": [3.0, 2.0], "g": pd.Categorical(["b", "c"], ["zz", "c", "b"]), "flag": [1, 0]}
    assert spec.new_rows(new).design.to_dense().tolist() == [[1, 0, 1, 1, 0, 1], [1, 1, 0, 0, 1, 0]]


def test_new_text_takes_the_order_of_the_training_categories(build, df):
    data = df.assign(g=pd.Categorical(df.g, ["c", "b", "a"], ordered=True))
    spec = build("y ~ I(g > 'b')", data).spec
    assert spec.new_rows({"g": ["a", "c"]}).design.to_dense()[:, 1].tolist() == [1, 0]
    with pytest.raises(DataError, match="'east', which the model has not seen"):
        spec.new_rows({"g": ["east"]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"g": "east"}, "'east', which the model has not seen"),
        ({"k": 9}, "9, which the model has not seen"),
        ({"x": "1,5"}, "'x' was not text"),
        ({"x": pd.Timestamp(0)}, "'x' held numbers"),
        ({"x": np.inf}, "'x' is infinite"),
    ],
)
def test_unusable_new_values(build, df, change, message):
    with pytest.raises(DataError, match=message):
        build("y ~ x + g + C(k)", df).spec.new_rows(df.assign(**change))


def test_offset_and_exposure_are_applied_again(build, df):
    new = df.iloc[:3].assign(z=2.0)
    named = build("y ~ offset(x)", df, exposure="z").spec
    assert_allclose(named.new_rows(new).offset, new.x + np.log(2))
    assert_allclose(named.new_rows(new[["x"]], exposure=1).offset, new.x)
    with pytest.raises(DataError, match="without offset="):
        named.new_rows(new, offset=1)
    with pytest.raises(DataError, match="Pass exposure="):
        build("y ~ x", df, exposure=df.z).spec.new_rows(new)


def test_variables(build, df):
    data = df.assign(day=pd.to_datetime(df.k, unit="D"), x=df.x.mask(df.index == 0))
    frame = build("y ~ x*C(g, Treatment('b')) + C(k) + I(z > 2) + day", data)
    described = {n: (v.kind, v.levels, v.stepwise) for n, v in frame.spec.variables.items()}
    assert described == {
        "x": ("numeric", (), False),
        "g": ("categorical", ("b", "a", "c"), False),
        "k": ("categorical", (1, 2, 3), False),
        "z": ("numeric", (), True),
        "day": ("date", (), False),
    }
    pd.testing.assert_frame_equal(frame.variables, data[list(described)].iloc[1:])
    assert_array_equal(frame.spec.design_for(frame.variables).to_dense(), frame.design.to_dense())


@pytest.mark.parametrize("positions", [[5, 5, 1, 2, 8, 7, 4], np.resize([1, 2, 4, 5], 300)])
def test_take_and_refit(build, df, positions):
    data = df.assign(y=df.y.map({0: "no", 1: "yes"}), x=df.x.mask(df.index == 0))
    formula, options = "y ~ g*x + center(z) + x:z", {"weights": "z", "event": "no", "cluster": "k"}
    frame = build(formula, data, exposure="k", **options)
    taken = frame.take(positions)
    assert_array_equal(taken.design.to_dense(), frame.design.to_dense()[positions])
    fresh = build(formula, data.iloc[1:].iloc[positions], exposure="k", **options)
    refit = frame.refit_on(positions)
    assert refit.spec.column_names == fresh.spec.column_names != frame.spec.column_names
    assert_array_equal(refit.design.to_dense(), fresh.design.to_dense())
    assert_array_equal(taken.under(refit.spec).design.to_dense(), fresh.design.to_dense())
    for name in ("y", "weights", "offset", "cluster", "index"):
        assert_array_equal(getattr(refit, name), getattr(fresh, name))
        assert_array_equal(getattr(taken, name), getattr(fresh, name))


def test_refit_keeps_classes_that_it_does_not_see(build, df):
    refit = build("g ~ x", df, "classes").refit_on([2, 5])
    assert (refit.spec.classes, refit.y.tolist()) == (("a", "b", "c"), [2, 2])


def test_spec_learnt_from_partitions_equals_that_of_the_whole(build, df):
    data = df.sort_values(["y", "g"]).assign(g=lambda d: [*d.g[:-1], "a first"])
    formula = (
        "y ~ g + C(k) + I(x > 0) + scale(z) + te(cr(x, df=3), bs(z, df=4), constraints='center')"
    )
    whole = build(formula, data)
    parts = [data.iloc[:20], data.iloc[:0], data.iloc[20:-1], data.iloc[-1:]]
    plan, constants = resolve(formula, Table(parts[1]), (), {})
    recipe = Recipe(plan, constants, {}, "binomial", None, "drop", 1000)

    def gather(find):
        each = (recipe.rows(Table(part).snapshot(plan.columns, {})) for part in parts)
        return [find(rows) for rows in each if rows.n]

    spec = recipe.learn(gather)
    frames = [model_frame(spec, part, allow_empty=True) for part in parts]
    assert spec.column_names == whole.spec.column_names
    stacked = np.vstack([frame.design.to_dense() for frame in frames])
    assert_allclose(stacked, whole.design.to_dense(), atol=1e-12)
    assert_array_equal(np.concatenate([frame.y for frame in frames]), whole.y)
