"""Formulas mean what they seem to, or are refused."""

import math
from dataclasses import astuple

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glmnet_bridge import DataError, DataWarning, FormulaError
from glmnet_bridge.formula import build_frame, caller_namespace
from glmnet_bridge.formula.other_rows import model_frame
from glmnet_bridge.formula.syntax.plan import _parse, make_plan


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ log(z)**0.5", r"I\(log\(z\)\*\*0.5\)"),
        ("y ~ x*x", r"I\(x\*\*2\)"),
        ("y ~ I(x^2)", r"I\(x\*\*2\)"),
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ (x + z)^2", r"\(a \+ b\)\*\*2"),
        ("y ~ x - z", "removes a term"),
        ("y ~ 2*x", r"I\(\)"),
        ("y ~ 1/x", r"I\(\)"),
        ("y ~ x * (1|g)", "random effect"),
        ("y ~ x +", "term is missing"),
        ("y ~", "term is missing"),
        ("", "needs a response"),
        ("~ x", "needs a response"),
        ("y = x", "needs a response"),
        ("y ~ x ~ z", "only one"),
        ("y ~ (x + z", "never closed"),
        ("y ~ log(x", "never closed"),
        ("y ~ x)", "never opened"),
        ("y ~ `x", "never closed"),
        ("y ~ x z", "Join terms"),
        ("y ~ x, z", "Join terms"),
        ("y ~ 0", "nothing to estimate"),
        ("y ~ y + x", "also on the right"),
        ("y + y ~ x", "one term"),
        ("y/k ~ x", r"I\(\)"),
        ("y ~ x:offset(z)", "interaction"),
        ("y ~ I(offset(z))", "term of its own"),
        ("y ~ X", "Did you mean 'x'"),
        ("y ~ . - zz", "Did you mean 'z'"),
        ("y ~ . - C(k)", r"'C\(k\)' is not among the terms"),
        ("y ~ . - offset(z)", "is not among the terms"),
        ("y ~ weight", "They have 'y', 'x', 'z', 'k', 'g'"),
        ("y ~ type", "no column 'type'"),
        ("y ~ sum", "no column 'sum'"),
        ("y ~ lgo(z)", "Did you mean 'log'"),
        ("y ~ factor(k)", r"C\(x\)"),
        ("y ~ tanh(x)", "np.tanh"),
        ("y ~ as.factor(k)", r"'as.factor' is R's. Write C\(x\)"),
        ("y ~ I(k %in% c(1, 2))", r"x\.isin"),
        ("y ~ pmin(x, 1)", "np.minimum"),
        ("y ~ I(k %% 2)", r"I\(a % b\)"),
        ("y ~ is.na(x)", "isna"),
        ("y ~ I(!(x > 0))", "~"),
        ("y ~ splines::ns(x, 3)", r"function alone, as in ns\(x"),
        ("y ~ C(k, contr.sum)", r"C\(x, Sum\)"),
        ("y ~ scale(x, center=FALSE)", "write False"),
        ("y ~ I(g == 'wow!') + zz", "no column 'zz'"),
        ("y ~ x.fillna(0)", "dropped before"),
        ("y ~ I(x > 0 and z > 2)", r"\(a\) & \(b\)"),
        ("'y' ~ x", "uses no column"),
        ("y ~ x.mean()", "one value for each row"),
        ("y ~ x.sort_values()", "reorders"),
        ("y ~ C(g, 'a')", "Treatment"),
        ("y ~ C(g, [[1], [2]])", "3 levels"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "nested"),
        (None, "must be text"),
    ],
)
def test_refused(build, df, formula, message):
    with pytest.raises(FormulaError, match=message):
        build(formula, df)


def test_error_points_at_the_place(build, df):
    with pytest.raises(FormulaError) as raised:
        build("y ~ x + zz + g", df)
    assert str(raised.value).endswith("    y ~ x + zz + g\n            ^^")


def test_dot_leaves_out_what_has_another_role(build, df):
    frame = build("y ~ . - g + offset(log(z))", df, weights="k")
    assert frame.spec.column_names == ("Intercept", "x")
    assert_allclose(frame.offset, np.log(df.z))


@pytest.mark.parametrize("name", ["a b", "class", "a+b", "it's", 'q"', "2020", "µ", "a~b", "f(x)"])
def test_awkward_names(build, df, name):
    data = df[["y", "z"]].rename(columns={"z": name})
    for formula in ("y ~ .", f"y ~ `{name}`"):
        assert build(formula, data).spec.column_names == ("Intercept", name)
    frame = build(f"y ~ log( `{name}` )", data)
    assert frame.spec.column_names[1] == f"log(`{name}`)"
    assert_allclose(frame.design.to_dense()[:, 1], np.log(df.z))


def test_dotted_and_integer_names(build, df):
    data = df[["y", "z", "x"]].rename(columns={"z": "Sepal.Length", "x": 7})
    assert build("y ~ .", data).spec.column_names == ("Intercept", "Sepal.Length", "7")
    assert_allclose(build("y ~ 0 + log(Sepal.Length)", data).design.to_dense()[:, 0], np.log(df.z))


def test_columns_named_like_functions(build, df):
    data = df.rename(columns={"k": "C", "x": "I", "z": "log"})
    frame = build("y ~ C(C) + I(I**2) + log(log)", data, namespace={"C": 1.0, "I": np.eye(2)})
    expected = patsy.dmatrix("C(k) + I(x**2) + np.log(z)", df)
    assert_allclose(frame.design.to_dense(), expected)


def test_callers_functions_and_constants(df):
    edges, log = [0.0], math.log  # noqa: F841

    def twice(values):
        return 2 * values

    formula = "y ~ twice(z) + I(x > edges[0]) + log(z)"
    frame = build_frame(formula, df, response="binomial", namespace=caller_namespace())
    edges[0] = 99
    assert set(frame.spec.constants) == {"twice", "edges"}
    expected = np.c_[np.ones(len(df)), df.x > 0, 2 * df.z, np.log(df.z)]
    assert_allclose(frame.spec.new_rows(df).design.to_dense(), expected)


def test_callers_array_is_a_column(build, df):
    extra = df.z.to_numpy().copy()
    extra[0] = np.nan
    frame = build("y ~ extra", df, namespace={"extra": extra})
    extra[:] = 0
    assert_array_equal(frame.design.to_dense()[:, 1], df.z[1:])
    with pytest.raises(DataError, match="lack 'extra'"):
        frame.spec.new_rows(df)
    with pytest.raises(FormulaError, match="one value for each"):
        build("y ~ extra", df, namespace={"extra": extra[:5]})
    with pytest.raises(FormulaError, match="whole table"):
        build("y ~ df.x", df, namespace={"df": df})


def test_a_function_cannot_edit_the_data(build, df):
    def spoil(values):
        values[:] = 0
        return values

    before = df.copy()
    build("y ~ spoil(x)", df, namespace={"spoil": spoil})
    pd.testing.assert_frame_equal(df, before)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "Int8", "float32"])
def test_integers_do_not_overflow(build, df, dtype):
    data = df.assign(k=(df.k * 40).astype(dtype), j=(df.k * 41).astype(dtype))
    k, j = df.k * 40.0, df.k * 41.0
    design = build("y ~ 0 + I(k**12) + I(k - j) + k:j + np.square(k)", data).design.to_dense()
    assert_allclose(design, np.c_[k**12, k - j, k * j, k**2])


def test_conditions_add_as_numbers(build, df):
    design = build("y ~ 0 + I((x > 0) + (z > 2))", df).design.to_dense()
    assert_array_equal(design[:, 0], 1 * (df.x > 0) + 1 * (df.z > 2))


@pytest.mark.parametrize(
    "term",
    [
        "I(x - x.mean())",
        "I((x - np.mean(x)) / x.std())",
        "I(z / max(z))",
        "I(x > x.median())",
        "x.clip(upper=x.quantile(0.9))",
        "bs(x, knots=np.quantile(x, [0.3, 0.6]))",
        "pd.cut(z, [0, 2, 9])",
        "np.max([x, z], axis=0)",
        "I(g == 'a')",
        "g.map({'a': 1, 'b': 2, 'c': 5})",
    ],
)
def test_new_rows_are_treated_as_in_training(build, df, term):
    frame = build(f"y ~ {term}", df)
    expected = patsy.dmatrix(term, df)
    assert_allclose(frame.design.to_dense(), expected)
    assert_allclose(frame.spec.new_rows(df.iloc[4:5]).design.to_dense(), expected[4:5])


@pytest.mark.parametrize(
    "term",
    [
        "x.rank()",
        "pd.qcut(x, 3)",
        "pd.cut(x, 3)",
        "np.cumsum(x)",
        "zscore(x)",
        "capped(x)",
        "x.groupby(g).transform('mean')",
    ],
)
def test_terms_that_depend_on_other_rows_fit_but_do_not_predict(build, df, term):
    own = {
        "zscore": lambda v: (v - v.mean()) / v.std(),
        "capped": lambda v: v.clip(v.quantile(0.01)),
    }
    frame = build(f"y ~ {term}", df, namespace=own)
    assert_array_equal(model_frame(frame.spec, df).design.to_dense(), frame.design.to_dense())
    with pytest.raises(FormulaError, match="depends on the other rows"):
        frame.spec.new_rows(df.iloc[:9])


def test_callers_stateful_transform(build, df):
    class Top:
        def memorize_chunk(self, x):
            self.top = max(x)

        def memorize_finish(self):
            pass

        def transform(self, x):
            return x / self.top

    spec = build("y ~ 0 + top(z)", df, namespace={"top": patsy.stateful_transform(Top)}).spec
    assert spec.new_rows({"z": [1.0]}).design.to_dense()[0, 0] == 1 / df.z.max()


def test_splines_extrapolate_with_a_warning(build, df):
    spec = build("y ~ 0 + bs(z, df=1, degree=1)", df).spec
    with pytest.warns(DataWarning, match="extrapolating"):
        design = spec.new_rows({"z": [9.0]}).design.to_dense()
    assert_allclose(design, [[(9 - df.z.min()) / np.ptp(df.z.to_numpy())]])


@pytest.mark.parametrize(
    "term", ["log(x)", "I(1 / (k - 1))", "x.shift(1)", "pd.cut(z, [2, 3])", "C(sqrt(x))"]
)
def test_term_without_a_finite_value_is_named(build, df, term):
    with pytest.raises(DataError, match=r"no (value|input) is missing") as raised:
        build(f"y ~ {term}", df)
    assert term in str(raised.value)


def test_thousands_of_terms(build):
    data = pd.DataFrame(np.random.default_rng(0).random((5, 3000))).add_prefix("x")
    frame = build("x0 ~ " + " + ".join(data.columns[1:]), data, "numeric")
    assert frame.spec.column_names[1:] == tuple(data.columns[1:])
    assert_array_equal(frame.design.to_dense()[:, 1:], data.iloc[:, 1:])


def test_width_limit(build):
    rows = np.arange(30_000)
    data = pd.DataFrame({"y": rows % 2, "id": rows, "a": rows % 5000, "b": rows % 7})
    assert build("y ~ C(a, Sum)", data).design.n_columns == 5000
    with pytest.raises(DataError, match=r"'C\(id\)' needs 29,999"):
        build("y ~ C(id)", data)
    with pytest.raises(DataError, match=r"'C\(a\):C\(b\)' needs"):
        build("y ~ C(a) * C(b)", data)
    assert build("y ~ C(id)", data, max_columns=30_000).design.n_columns == 30_000


def test_callers_variables_are_seen_from_a_comprehension():
    cutoff = 3
    assert [caller_namespace()["cutoff"] for _ in range(1)] == [cutoff]


@pytest.mark.parametrize("term", ["k.map(rates)", "rates[k]"])
def test_look_up_table_as_long_as_the_data_is_not_a_column(build, df, term):
    rates = pd.Series(np.arange(len(df)) ** 2.0)
    frame = build(f"y ~ 0 + {term}", df, namespace={"rates": rates})
    assert_array_equal(frame.design.to_dense()[:, 0], df.k**2)
    assert frame.spec.new_rows({"k": [7]}).design.to_dense().item() == 49


@pytest.mark.parametrize("formula", ["y ~ a + g + b", "y~.", " y ~ b\n+ a ", "y ~ a + a"])
def test_plain_sum_is_read_as_the_parser_reads_it(formula):
    arguments = formula, ("a", "y", "w", "g", "b"), ("w",)
    assert astuple(make_plan(*arguments)) == astuple(_parse(*arguments, 100, True))


def test_removing_what_the_dot_already_leaves_out_does_no_harm(build, df):
    assert list(build("y ~ . - k - y - g", df, weights="k").spec.variables) == ["x", "z"]


def test_a_file_read_with_the_wrong_separator_is_pointed_out(build):
    with pytest.raises(FormulaError, match=r"only column is 'ill;age;dose'.*sep="):
        build("ill ~ age", {"ill;age;dose": ["1;40;2"]})


@pytest.mark.parametrize(
    ("levels", "reference"),
    [
        ([2, 3, 4], 1),
        ([-2, 0, 1], -1),
        ([-1, 1, 2], 0),
        (["1", "3", "4+"], 2),
        (["1", "01", "2"], 1),
    ],
)
def test_a_number_that_could_be_an_absent_level_is_not_a_position(build, df, levels, reference):
    with pytest.raises(DataError, match=f"{reference} is not one of the levels.*position"):
        build(f"y ~ C(k, Treatment({reference}))", df.assign(k=np.resize(levels, len(df))))


@pytest.mark.parametrize("contrast", ["Treatment({})", "Sum({})", "Sum(omit={})"])
@pytest.mark.parametrize("spelling", ["{}", "0{}", "{}.0"])
def test_a_number_names_the_level_that_spells_it(build, df, contrast, spelling):
    data = df.assign(k=df.k.map(spelling.format))
    expected = patsy.dmatrix(f"C(k, {contrast.format(repr(spelling.format(2)))})", data)
    assert_array_equal(build(f"y ~ C(k, {contrast.format(2)})", data).design.to_dense(), expected)


def test_numbers_name_an_event_and_an_order_among_digits_held_as_text(build, df):
    spec = build("y ~ C(k, levels=[3, 1, 2])", df.astype({"y": str, "k": str}), event=0).spec
    assert spec.event == "0"
    assert [name[-5:] for name in spec.column_names[1:]] == ["[T.1]", "[T.2]"]


@pytest.mark.parametrize(
    "term", ["te(x, z)", "te(x)", "te(x, log(z), k=5)", "t2(x, z)", "ti(x, z)"]
)
def test_a_tensor_smooth_of_mgcv_is_not_fitted_as_a_product(build, df, term):
    with pytest.raises(FormulaError, match=r"s\(x, z\)"):
        build(f"y ~ {term}", df)


@pytest.mark.parametrize("term", ["C(g, Treatment(1))", "C(k, Treatment(0))", "C(k, Sum(-1))"])
def test_a_position_that_could_be_nothing_else_is_one(build, df, term):
    data = df.astype({"k": str})
    assert_array_equal(build(f"y ~ {term}", data).design.to_dense(), patsy.dmatrix(term, data))
