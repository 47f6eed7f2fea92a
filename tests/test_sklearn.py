import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from export_cases import TRAINING
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_estimator

import glmnet_bridge as gb
from glmnet_bridge.sklearn import GLMClassifier, GLMRegressor

X = TRAINING[["x", "z", "g", "firm", "years"]]
NUMBERS, WEIGHTS = X[["x", "z"]].to_numpy(), TRAINING.years.to_numpy()


# The checks' tiny tables are separated and aliased, of which a fit rightly warns.
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "model", [GLMClassifier(), GLMRegressor(), GLMClassifier(family="binomial")], ids=repr
)
def test_scikit_learns_own_checks(model):
    broken = {}
    if model.family == "binomial" and sklearn.__version__.startswith("1.6."):
        reason = "It makes the classes binary after shuffling, so its two fits get different y."
        broken["check_sample_weight_equivalence_on_dense_data"] = reason
    check_estimator(model, expected_failed_checks=broken)


GRADES = ["no", "few", "some", "all"]
GRADE = TRAINING["rank"].astype(str)


def ordinal_probabilities(rows=slice(None)):
    table = X.assign(grade=pd.Categorical(GRADE, GRADES, ordered=True))
    return gb.fit("grade ~ x", table[rows], family="ordinal").predict(X)[sorted(GRADES)]


@pytest.mark.parametrize(
    ("y", "order"),
    [
        (GRADE, GRADES),
        (GRADE.to_numpy(), ("below", *GRADES)),
        (GRADE.astype(pd.CategoricalDtype(GRADES, ordered=True)), None),
        (GRADE.astype(pd.CategoricalDtype(sorted(GRADES), ordered=True)), GRADES),
        (pl.Series(GRADE.tolist(), dtype=pl.Enum(GRADES)), None),
    ],
)
def test_ordinal_classes_follow_the_order_given(y, order):
    model = GLMClassifier("x", family="ordinal", order=order).fit(X, y)
    assert_allclose(model.predict_proba(X), ordinal_probabilities())


def test_the_order_survives_scikit_learns_numbering_of_labels():
    model = GLMClassifier("x", family="ordinal", order=GRADES)
    held_out = cross_val_predict(model, X, GRADE, cv=KFold(2), method="predict_proba")
    half = len(X) // 2
    assert_allclose(held_out[:half], ordinal_probabilities(slice(half, None))[:half])


@pytest.mark.parametrize(
    ("y", "order", "message"),
    [
        (GRADE, None, "have no order"),
        (GRADE.astype("category"), None, "have no order"),
        (pl.Series(GRADE.tolist(), dtype=pl.Categorical), None, "have no order"),
        (GRADE, GRADES[1:], "'no', which order= lacks"),
        (GRADE, set(GRADES), "each class once"),
    ],
)
def test_ordinal_text_needs_a_whole_order(y, order, message):
    with pytest.raises(ValueError, match=message):
        GLMClassifier("x", family="ordinal", order=order).fit(X, y)


def test_a_categorical_of_bools_is_its_two_classes():
    y = TRAINING.x + TRAINING.z > TRAINING.x.median() + TRAINING.z.median()
    model = GLMClassifier("x").fit(X, y.astype("category"))
    assert_allclose(model.predict_proba(X), GLMClassifier("x").fit(X, y).predict_proba(X))


@pytest.mark.parametrize("terms", ["x + y", "I(x + y)", "x:y"])
@pytest.mark.parametrize("name", ["y", "price", None])
def test_a_formula_cannot_read_the_target(terms, name):
    y = TRAINING.y.rename(name)
    for model in (GLMRegressor(terms), make_pipeline(GLMRegressor(terms))):
        with pytest.raises(gb.FormulaError, match="X has no column 'y'"):
            model.fit(X, y)


def test_a_search_sees_the_users_functions():
    def doubled(values):
        return 2 * values

    search = GridSearchCV(GLMRegressor(), {"formula": ["doubled(x)"]}, cv=2).fit(X, TRAINING.y)
    slope = search.best_estimator_.results_.params["doubled(x)"]
    assert slope == pytest.approx(np.polyfit(X.x, TRAINING.y, 1)[0] / 2)


def test_tags_follow_the_family():
    for family in ("poisson", "gamma", "binomial", gb.families.Tweedie(power=1.5)):
        assert get_tags(GLMRegressor(family=family)).target_tags.positive_only
    for family in ("gaussian", "misspelt"):
        assert not get_tags(GLMRegressor(family=family)).target_tags.positive_only
    assert get_tags(GLMClassifier(family="ordinal")).classifier_tags.multi_class
    assert not get_tags(GLMClassifier(family="binomial")).classifier_tags.multi_class


def test_every_option_of_fit_is_a_parameter():
    """Only Surv() has ties, and an estimator has no such response."""
    own = GLMClassifier().get_params().keys() | GLMRegressor().get_params().keys()
    assert inspect.signature(gb.fit).parameters.keys() - own == {"data", "event", "ties"}


@pytest.mark.parametrize("response", ["event", "rank"])
def test_weighted_classes_agree_with_scikit_learn(response):
    y = TRAINING[response]
    peer = LogisticRegression(C=1e12, solver="newton-cg", tol=1e-12).fit(NUMBERS, y, WEIGHTS)
    model = GLMClassifier().fit(NUMBERS, y, WEIGHTS)
    assert model.classes_.tolist() == peer.classes_.tolist()
    assert_allclose(model.predict_proba(NUMBERS), peer.predict_proba(NUMBERS), rtol=1e-6)
    assert model.predict(NUMBERS).tolist() == peer.predict(NUMBERS).tolist()


def test_weighted_counts_in_a_pipeline_agree_with_scikit_learn():
    peer = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12)
    peer.fit(NUMBERS, TRAINING["count"], WEIGHTS)
    pipeline = make_pipeline(StandardScaler(), GLMRegressor("x0 + x1", family="poisson"))
    pipeline.fit(NUMBERS, TRAINING["count"], glmregressor__sample_weight=WEIGHTS)
    assert_allclose(pipeline.predict(NUMBERS), peer.predict(NUMBERS), rtol=1e-7)


@pytest.mark.parametrize(
    ("kind", "response", "terms", "options"),
    [
        (GLMRegressor, "count", "s(z) + g", {"family": "poisson", "exposure": "years"}),
        (GLMRegressor, "count", "x", {"family": "poisson", "zero": "~ z"}),
        (GLMRegressor, "y", "x + (1 | firm)", {"family": "gaussian"}),
        (GLMRegressor, "y", None, {"family": "gaussian", "absorb": "firm", "weights": "years"}),
        (GLMRegressor, "y", "x + g", {"family": "gaussian", "hidden": 2, "penalty": 1.0}),
        (GLMClassifier, "rank", "x + g", {"family": "ordinal", "link": "probit"}),
    ],
)
def test_any_model_is_that_of_fit(kind, response, terms, options):
    rows = TRAINING.sample(500, replace=True, random_state=0)  # whose index repeats
    model = pickle.loads(pickle.dumps(kind(terms, **options).fit(rows[X.columns], rows[response])))
    expected = gb.fit(f"{response} ~ {terms or 'x + z + g'}", rows, **options).predict(X)
    if kind is GLMClassifier:
        assert_allclose(model.predict_proba(X), expected[["all", "few", "no", "some"]])
    else:
        assert_allclose(model.predict(X), expected)


@pytest.mark.filterwarnings("ignore:Some rows lie far outside")
def test_a_grid_search_finds_the_curve():
    grid = {"formula": ["x + g", "s(x) + g", "g"]}
    search = GridSearchCV(GLMRegressor(), grid, cv=3, error_score="raise").fit(X, TRAINING.y)
    assert search.best_params_ == {"formula": "s(x) + g"}
    assert search.best_estimator_.results_.formula == "y ~ s(x) + g"


def test_cross_validation_splits_the_weights():
    folds, y = KFold(3), TRAINING.event
    with config_context(enable_metadata_routing=True):
        model = GLMClassifier("x + g").set_fit_request(sample_weight=True)
        scores = cross_validate(
            model, X, y, cv=folds, scoring=_log_loss, params={"sample_weight": WEIGHTS}
        )
    for score, (train, test) in zip(scores["test_score"], folds.split(X), strict=True):
        fit = gb.fit("event ~ x + g", TRAINING.iloc[train], weights="years")
        assert score == pytest.approx(log_loss(y[test], fit.predict(X.iloc[test])))


def _log_loss(model, X, y):
    return log_loss(y, model.predict_proba(X))


def test_other_frames_and_a_column_named_as_the_response():
    expected = gb.fit("y ~ x + g", TRAINING, family="gaussian").predict()
    renamed = X[["x", "g"]].rename(columns={"x": "y"})
    for table in (renamed, pl.from_pandas(renamed), renamed.set_axis([0, 1], axis=1)):
        assert_allclose(GLMRegressor().fit(table, TRAINING.y).predict(table), expected)


def test_a_categoricals_order_does_not_swap_the_probabilities():
    y = pd.Series(pd.Categorical(np.where(TRAINING.event, "a", "b"), ["b", "a"]))
    probabilities = GLMClassifier("x").fit(X, y).predict_proba(X)
    assert_allclose(probabilities[:, 0], gb.fit("event ~ x", TRAINING).predict())


def test_a_class_without_weight_has_no_probability():
    y, kept = TRAINING["rank"].astype(str), TRAINING["rank"].isin(["no", "some"])
    probabilities = GLMClassifier("1").fit(X, y, 1.0 * kept).predict_proba(X[:1])
    assert_allclose(probabilities[0], [0, 0, (y[kept] == "no").mean(), (y[kept] == "some").mean()])


def test_missing_values_and_unseen_levels():
    holed, y = X.assign(x=X.x.mask(X.index % 9 == 0)), TRAINING.event
    with pytest.raises(gb.DataError, match="'x' are missing"):
        GLMClassifier().fit(holed, y)
    with pytest.raises(gb.DataError, match="rows 0, 9, 18"):
        GLMClassifier().fit(X, y).predict_proba(holed)
    assert np.isfinite(GLMClassifier(missing="level").fit(holed, y).predict_proba(holed)).all()
    model = GLMClassifier("g", unseen="base").fit(X, y)
    with pytest.warns(gb.DataWarning):
        unseen = model.predict_proba(X.assign(g="new"))
    assert_allclose(unseen[:, 1], y[X.g == "a"].mean())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (GLMRegressor("y ~ x"), "only the right-hand side"),
        (GLMRegressor(family="ordinal"), "use GLMClassifier"),
        (GLMRegressor(weights="years"), "in one place"),
        (GLMRegressor(seed=1), "would ignore 'seed'"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, TRAINING.y, WEIGHTS)


def test_the_target_is_not_suggested_as_a_column():
    rows = pd.DataFrame({"x": [1.0, 2, 3, 4]})
    with pytest.raises(gb.FormulaError, match="no column 'y'") as refusal:
        GLMRegressor("x + y", family="gaussian").fit(rows, [1.0, 3, 2, 5])
    assert "Did you mean" not in str(refusal.value)
