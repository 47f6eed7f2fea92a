"""Standard errors and intervals of each class's probability."""

import numpy as np
import pandas as pd
import pytest
from means_cases import DATA, R
from numpy.testing import assert_allclose

import glmnet_bridge as gb

NEW = pd.DataFrame({"a": "q", "b": "v", "x": [-1, 2.5], "id": 3})
NETWORK = {"hidden": 2, "penalty": 1}


@pytest.mark.parametrize(
    ("family", "formula"), [("ordinal", "grade ~ a * b + x"), ("multinomial", "grade ~ a + b + x")]
)
def test_standard_errors_are_emmeans(family, formula):
    prediction = gb.fit(formula, DATA, family=family).get_prediction(NEW)
    table = prediction.summary_frame()
    assert table.index.tolist() == [(grade, row) for grade in (1, 2, 3, 4) for row in (0, 1)]
    assert_allclose(table.iloc[:, :2], [row[:2] for row in R["predictions"][family]], rtol=2e-4)
    assert prediction.conf_int().shape == (2, 4, 2)


def test_two_classes_are_a_logistic_regression():
    table = gb.fit("ill ~ a + x", DATA, family="multinomial").get_prediction(NEW).summary_frame()
    wanted = gb.fit("ill ~ a + x", DATA).get_prediction(NEW).summary_frame()
    assert_allclose(table.loc[1], wanted, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("grade ~ a + x", {"family": "multinomial", "cluster": "id"}),
        ("grade ~ a + s(x, k=4)", {"family": "ordinal"}),
        ("grade ~ a + x", {"family": "multinomial", **NETWORK, "restarts": 1}),
        ("grade ~ a + x", {"family": "ordinal", **NETWORK, "restarts": 1}),
        ("visits ~ a + x", {"family": "poisson", "zero": "~ x", **NETWORK, "restarts": 1}),
    ],
)
def test_a_row_has_the_errors_of_a_curve_through_it(formula, options):
    fit = gb.fit(formula, DATA, **options)
    table = fit.get_prediction(NEW).summary_frame()
    assert_allclose(table, fit.effect_curve("x", NEW.x, at={"a": "q"}), rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("grade ~ a + x + (1 | id)", {"family": "ordinal"}),
        ("grade ~ x + (1 | id)", {"family": "multinomial"}),
        ("grade ~ a + x", {"family": "multinomial", "hidden": "auto"}),
    ],
)
def test_intervals_hold_the_prediction_and_stay_probabilities(formula, options):
    fit = gb.fit(formula, DATA, **options)
    prediction = fit.get_prediction(NEW)
    low, high = np.moveaxis(prediction.conf_int(), -1, 0)
    means = fit.predict(NEW).to_numpy()
    assert_allclose(prediction.predicted_mean, means)
    assert ((low > 0) & (low < means) & (means < high) & (high < 1)).all()


def test_rows_without_a_prediction_have_no_interval():
    fit = gb.fit("grade ~ x", DATA, family="ordinal")
    table = fit.get_prediction({"x": [np.nan, 1]}).summary_frame()
    assert table.isna().all(axis=1).tolist() == [True, False] * 4
    assert fit.get_prediction(NEW[:0]).summary_frame().empty
