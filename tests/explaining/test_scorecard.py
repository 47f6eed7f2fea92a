"""Points against the model's own odds, the table against the scores, and the SQL against both."""

import numpy as np
import pandas as pd
import pytest
from export_cases import DIALECTS, NEW, TRAINING, fitted, run_sql, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import glmnet_bridge as gb

GAPS = with_gaps(TRAINING, ["x", "z", "age", "g", "h", "flag"], 15)
CARDS = {
    "band(age, 4) + g + flag + grade": TRAINING,
    "s(x) + z + poly(age, 2) + np.log(years) + dose": TRAINING,
    "band(x, 3) + s(z) + age + g + lump(h, min_count=60) + flag": GAPS,
    "band(x / z, 3) + band(age, 3) + age + I(k > 3) + C(k // 3, Sum) + band(day, 2)": GAPS,
}


def logistic(terms, rows=TRAINING, **options):
    return fitted(f"event ~ {terms}", rows, "binomial", missing="level", **options)


@pytest.mark.parametrize("terms", CARDS)
def test_points_are_the_odds_to_within_rounding(terms):
    fit = logistic(terms, CARDS[terms])
    card = fit.scorecard(points=500, odds=20, pdo=40)
    exact = 500 + 40 * np.log2((1 / fit.predict() - 1) / 20)
    error = card.score() - exact
    assert card.score().dtype == card.frame["points"].dtype == np.int64
    assert error.abs().max() <= 0.55 * len(card.frame.index.unique("variable"))
    assert (card.frame.drop("(base)").groupby("variable")["points"].min() == 0).all()


@pytest.mark.filterwarnings("ignore::glmnet_bridge.DataWarning")
@pytest.mark.parametrize("terms", CARDS)
def test_sql_and_a_loaded_model_give_the_same_scores(terms, tmp_path):
    fit = logistic(terms, CARDS[terms])
    card = fit.scorecard()
    rows = pd.concat([NEW, CARDS[terms][:200]], ignore_index=True)
    rows = rows[~rows.k.isin([0, 99])]
    scores = card.score(rows, unseen="nan")
    assert scores.isna().equals(fit.predict(rows, unseen="nan").isna())
    assert 0 < scores.isna().sum() < 20
    for dialect in DIALECTS:
        assert_array_equal(run_sql(card.to_sql(dialect), rows, dialect), scores)
    fit.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb").scorecard()
    assert_frame_equal(loaded.frame, card.frame)
    assert_array_equal(loaded.score(rows, unseen="nan"), scores)


def test_the_table_can_be_added_up_by_hand():
    card = logistic("band(x, [0]) + g + lump(h, min_count=60)", GAPS).scorecard()
    points = card.frame["points"]
    rows = {"x": [0.0, None], "g": [None, "c"], "h": ["never seen", "u"]}
    first = [("x", ">=0"), ("g", "(missing)"), ("h", "(other)")]
    second = [("x", "(missing)"), ("g", "c"), ("h", "u")]
    by_hand = [points[[("(base)", ""), *levels]].sum() for levels in (first, second)]
    assert card.score(rows).tolist() == by_hand
    with pytest.raises(gb.DataError, match="has not seen"):
        card.score(rows | {"g": ["new", "c"]})
    with pytest.warns(gb.DataWarning, match="reference level"):
        as_base = card.score(rows | {"g": ["new", "c"]}, unseen="base")
    assert as_base.equals(card.score(rows | {"g": ["a", "c"]}))


def test_a_curve_is_flat_beyond_the_training_range():
    card = logistic("z").scorecard()
    assert_array_equal(card.score({"z": [-50, 50]}), card.score({"z": [0.5, 4]}))


def test_a_lasso_and_a_flat_curve():
    fit = gb.fit_path("event ~ x + years + g", TRAINING).at(0.03)
    assert fit.params["years"] == 0
    exact = 600 + 20 * np.log2((1 / fit.predict() - 1) / 50)
    assert_allclose(fit.scorecard().score(TRAINING), exact, atol=1.6)


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("x * g", {}, "x:g is an interaction"),
        ("s(x, z)", {}, "interaction"),
        ("I(x / z)", {}, r"band\(\)"),
        ("day", {}, r"band\(\)"),
        ("x + offset(z)", {}, "no points for"),
        ("same", {}, "would be infinite"),
        ("x", {"link": "probit"}, r"scorecard\(\) is not available.*logit"),
        ("x", {"hidden": 1, "penalty": 1}, r"scorecard\(\) is not available.*distil"),
        ("x + (1 | firm)", {}, r"scorecard\(\) is not available"),
        ("x", {"absorb": "firm"}, r"scorecard\(\) is not available"),
        ("x + strata(firm)", {}, r"scorecard\(\) is not available"),
    ],
)
def test_refusals(terms, options, message):
    rows = TRAINING.assign(same=TRAINING.event)
    with pytest.raises(ValueError, match=message):
        fitted(f"event ~ {terms}", rows, "binomial", **options).scorecard()


@pytest.mark.parametrize("options", [{"pdo": 0}, {"odds": -1}, {"points": np.nan}])
def test_bad_scales(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        logistic("g").scorecard(**options)
