import re
import sqlite3
import sys

import numpy as np
import pandas as pd
import pytest
from export_cases import TRAINING, check, fitted, run_sql

import glmnet_bridge as gb


@pytest.mark.parametrize(
    ("term", "reason"),
    [
        ("doubled(x)", "it calls doubled()"),
        ("exp(x)", "it calls exp()"),  # the caller's, below
        ("np.sinc(x)", "it calls sinc()"),
        ("g.str.upper()", "it uses .str.upper"),
        ("day.dt.month", "it uses .dt.month"),
        ("g.str[0]", "it uses .str"),
        ("x.apply(lambda v: v * v)", "it uses .apply"),
        ("x.map(lambda v: v * v)", "it maps by a function"),
        ("I(g == h.replace('u', 'a'))", "it compares two columns of labels"),
        ("I(k & 1)", "it uses '&' or '|' on numbers"),
        ("day.astype('int64')", "it converts to int64"),
    ],
)
def test_a_term_without_a_translation_is_named(term, reason, tmp_path):
    def doubled(x):
        return 2 * x

    def exp(x):
        return np.exp(x) + x

    fit = gb.fit(f"y ~ z + {term}", TRAINING, family="gaussian")
    message = re.escape(f"{term} cannot be exported: {reason}")
    with pytest.raises(gb.FormulaError, match=message):
        fit.to_sql()
    with pytest.raises(gb.FormulaError, match=message):
        fit.to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_term_of_other_rows():
    with pytest.raises(gb.FormulaError, match=r"x.rank\(\) depends on the other rows"):
        fitted("y ~ x.rank()").to_sql()


def test_what_makes_the_sql_too_long_is_named():
    network = fitted("y ~ x + z + g", hidden=(30, 30, 30), penalty=1.0, maxiter=1, restarts=1)
    with pytest.raises(ValueError, match=r"1,000,000 characters.*hidden=\(30, 30, 30\)"):
        network.to_sql()
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"y": rng.normal(size=140_000), "x": rng.normal(size=140_000)})
    with pytest.raises(ValueError, match="because of person"):
        fitted("y ~ x", rows.assign(person=rows.index // 2), absorb="person").to_sql()


def test_arguments():
    fit, classes = fitted("y ~ x"), fitted("rank ~ x", family="ordinal")
    for model, options, message in [
        (fit, {"dialect": "postgresql"}, "Did you mean 'postgres'"),
        (fit, {"which": "linear"}, "Unknown which"),
        (fit, {"which": "rate"}, "needs a fit with exposure="),
        (fit, {"outcome": 1}, "would ignore outcome="),
        (fit, {"random": False}, "would ignore random="),
        (fit, {"exposure": "years"}, "fitted without exposure="),
        (classes, {}, "each of 'no', 'few', 'some', 'all'. Choose one with outcome="),
        (classes, {"outcome": "al"}, "Did you mean 'all'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.to_sql(**options)


def test_a_family_with_its_own_mean():
    class LogNormal(gb.families.Family):
        name = "log-normal"

        def terms(self, y, eta):
            residuals = np.log(y) - eta
            return residuals**2, residuals, np.ones(len(y))

        def mean(self, eta):
            return np.exp(eta + 0.5)

    with pytest.raises(ValueError, match="'log-normal' computes its mean in Python"):
        fitted("amount ~ x", family=LogNormal()).to_sql()


def test_matched_sets():
    with pytest.raises(gb.FormulaError, match=r"strata\(firm\) cannot be exported"):
        fitted("event ~ x + strata(firm)", TRAINING[:60], "binomial").to_sql()


def test_a_threshold_unit():
    unit = gb.classic.Perceptron("y ~ x", {"y": [0, 0, 1, 1], "x": [1, 2, 3, 4]}).fit()
    with pytest.raises(ValueError, match="no mean to export, in a perceptron"):
        unit.to_sql()


def test_an_input_named_as_the_output(tmp_path):
    with pytest.raises(gb.DataError, match="may not be named 'mean'"):
        fitted("y ~ mean", TRAINING.assign(mean=TRAINING.x)).to_onnx(tmp_path / "model.onnx")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    with pytest.raises(ImportError, match=r"glmnet_bridge\[sql\]"):
        fitted("y ~ x").to_sql()


def test_names_that_a_database_would_confuse():
    with pytest.raises(ValueError, match="'x' and 'X' for one column"):
        fitted("y ~ x + X", TRAINING.assign(X=TRAINING.x**2)).to_sql()


def test_text_among_sqlites_numbers_is_null():
    fit = fitted("y ~ x")
    found = run_sql(fit.to_sql("sqlite"), pd.DataFrame({"x": ["", "n/a", "0.5"]}), "sqlite")
    np.testing.assert_allclose(found, [np.nan, np.nan, fit.predict({"x": [0.5]})[0]])


def test_onnx_cannot_tell_a_blank_level_from_a_gap(tmp_path):
    rows = TRAINING.assign(e=np.resize(np.array(["", "a", None]), len(TRAINING)))
    with pytest.raises(ValueError, match="blank level"):
        fitted("y ~ C(e)", rows, missing="level").to_onnx(tmp_path / "model.onnx")


@pytest.mark.skipif(sqlite3.sqlite_version_info >= (3, 46), reason="its parser's stack grows")
def test_a_term_too_deep_for_sqlites_parser():
    fit = fitted("y ~ " + "np.arctan(x + " * 30 + "x" + ")" * 30)
    with pytest.raises(ValueError, match=r"nested too deeply for sqlite.*to_onnx"):
        fit.to_sql("sqlite")
    check(fit, engines=["duckdb", "onnx"])


def test_a_polynomial_that_rounding_would_change_is_refused():
    x = np.resize([0.1, 0.3, 1, 2, 16, 50, 180, 1.1e8], 80)
    fit = gb.fit("y ~ poly(x, 3)", {"x": x, "y": np.sin(np.arange(80))}, family="gaussian")
    with pytest.raises(ValueError, match=r"poly\(x, 3\).*take their logarithm"):
        fit.to_sql()
