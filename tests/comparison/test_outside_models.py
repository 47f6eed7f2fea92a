"""Estimators, arrays and published scores in a comparison.

An unpenalised estimator is the same model as the GLM, so it must predict the same means.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from outside_cases import BOOK, TEST, TRAIN
from scipy.special import expit
from sklearn import linear_model
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import glmnet_bridge as gb
from glmnet_bridge.comparison.estimator_inputs import Inputs

TERMS = "x + area + C(zone)"
EXACT = {"tol": 1e-10, "max_iter": 1000}
LOGISTIC = linear_model.LogisticRegression(C=1e12, **EXACT)
POISSON = linear_model.PoissonRegressor(alpha=0, **EXACT)
COUNTS = {"family": "poisson", "exposure": "years"}
GAPS = BOOK.assign(x=BOOK.x.mask(BOOK.age % 7 == 0), area=BOOK.area.mask(BOOK.age % 9 == 0))
ENCODER = make_column_transformer((OneHotEncoder(), ["area", "zone"]), remainder="passthrough")
LAPSE = gb.fit(f"status ~ {TERMS}", TRAIN, event="bad")
CHANCES = LAPSE.predict(TEST)

TWINS = {
    "an event that sorts first": ("status", {"event": "bad"}, LOGISTIC),
    "frequency weights": ("status", {"freq_weights": "copies"}, LOGISTIC),
    "trials": ("wins + losses", {}, LOGISTIC),
    "classes in their own order": ("grade", {"family": "multinomial"}, LOGISTIC),
    "missing values": ("status", {"missing": "level"}, make_pipeline(StandardScaler(), LOGISTIC)),
    "dropped rows": ("status", {"missing": "drop"}, LOGISTIC),
    "clusters": ("status", {"cluster": "broker"}, LOGISTIC),
    "an exposure": ("claims", COUNTS, POISSON),
    "an offset too": ("claims", COUNTS | {"offset": "discount"}, make_pipeline(ENCODER, POISSON)),
    "a rate": ("I(claims / years)", {"family": "quasipoisson", "weights": "years"}, POISSON),
    "a Tweedie's exposure": (
        "cost",
        {"family": "tweedie", "exposure": "years"},
        linear_model.TweedieRegressor(power=1.5, alpha=0, **EXACT),
    ),
    "an additive offset": (
        "cost",
        {"family": "gaussian", "offset": "age", "weights": "years"},
        GridSearchCV(linear_model.LinearRegression(), {"fit_intercept": [True]}, cv=2),
    ),
}


@pytest.mark.parametrize("case", TWINS)
@pytest.mark.parametrize("on_test_rows", [False, True])
def test_an_unpenalised_estimator_is_the_glm(case, on_test_rows):
    response, options, estimator = TWINS[case]
    book = GAPS if "missing" in options else BOOK
    fit = gb.fit(f"{response} ~ {TERMS}", book[:1000], **options)
    scheme = {"test": book[1000:]} if on_test_rows else {"folds": 2}
    found = gb.compare({"glm": fit, "twin": estimator}, **scheme)
    assert_allclose(found.predictions["twin"], found.predictions["glm"], rtol=1e-4)
    measures = found.table[["cv_deviance", "calibration_slope", "gini"]]
    assert_allclose(measures.loc["twin"], measures.loc["glm"], rtol=1e-3)
    assert not hasattr(estimator, "n_features_in_")


def test_an_unseen_level_is_the_reference_for_an_estimator_too():
    test = TEST.assign(area=TEST.area.mask(TEST.age > 60, "isle"))
    with pytest.warns(gb.DataWarning, match="reference level"):
        found = gb.compare({"glm": LAPSE, "twin": LOGISTIC}, test=test, unseen="base")
    assert_allclose(found.predictions["twin"], found.predictions["glm"], rtol=1e-4)


def test_counts_by_class_are_weighted_rows():
    fit = gb.fit("wins + losses + claims ~ x", TRAIN, family="multinomial")
    found = gb.compare({"glm": fit, "twin": LOGISTIC, "given": fit.predict(TEST)}, test=TEST)
    assert_allclose(found.table["cv_deviance"], found.table["cv_deviance"].iloc[0], rtol=1e-5)


def test_rows_are_repeated_for_an_estimator_without_weights():
    options = {"event": "bad", "freq_weights": "copies"}
    models = {"glm": gb.fit("status ~ x", TRAIN, **options), "lda": LinearDiscriminantAnalysis()}
    repeated = TRAIN.loc[TRAIN.index.repeat(TRAIN.copies)]
    by_hand = LinearDiscriminantAnalysis().fit(repeated[["x"]], repeated.status)
    expected = by_hand.predict_proba(TEST[["x"]])[:, 0]
    assert_allclose(gb.compare(models, test=TEST).predictions["lda"], expected)


@pytest.mark.parametrize(
    ("estimator", "has_factors", "has_nan"),
    [
        (HistGradientBoostingClassifier(), True, True),
        (GridSearchCV(HistGradientBoostingClassifier(), {}), True, True),
        (DecisionTreeClassifier(), False, True),
        (make_pipeline(SimpleImputer(), LOGISTIC), False, True),
        (make_pipeline(ENCODER, LOGISTIC), True, False),
    ],
)
def test_an_estimator_gets_the_raw_forms_that_it_can_take(estimator, has_factors, has_nan):
    frame = gb.fit("status ~ bs(x, df=4) + area + C(zone)", GAPS, missing="level")._rows().frame
    table = Inputs.of(estimator, frame, is_score=False).table(frame)
    assert (list(table.select_dtypes("category")) == ["area", "zone"]) == has_factors
    assert table.x.isna().sum() == GAPS.x.isna().sum() * has_nan
    assert ("x_missing" in table) != has_nan


def test_a_fitted_tree_is_refitted_and_its_certainties_are_scored():
    tree = DecisionTreeClassifier().fit(TRAIN[["x"]], TRAIN.status)
    found = gb.compare({"glm": LAPSE, "tree": tree})
    assert found.table.loc["tree", "verdict"] == "worse"
    assert "infinite deviance" in " ".join(str(found).split())
    assert found.table["cv_deviance"].equals(
        gb.compare({"glm": LAPSE, "tree": tree}).table["cv_deviance"]
    )


def test_a_negative_mean_earns_no_negative_deviance():
    class Negative(RegressorMixin, BaseEstimator):
        def fit(self, table, y):
            return self

        def predict(self, table):
            return np.full(len(table), -5.0)

    fit = gb.fit("claims ~ x", TRAIN, family="poisson")
    found = gb.compare({"glm": fit, "negative": Negative()}, folds=2)
    assert (found.predictions["negative"] == 0).all()
    assert found.table.loc["negative", "verdict"] == "worse"


def test_estimators_that_cannot_be_right_are_refused():
    counts = gb.fit("claims ~ x", TRAIN, **COUNTS)
    fitted = linear_model.LogisticRegression().fit(TRAIN[["x"]], TRAIN.status)
    for fit, estimator, message in [
        (counts, KNeighborsRegressor(), "no sample_weight"),
        (counts, LOGISTIC, "is a classifier"),
        (LAPSE, LinearSVC(), "no probabilities"),
        (LAPSE, FrozenEstimator(fitted), "may have seen"),
        (LAPSE, LAPSE.predict(), "cannot be refitted"),
        (gb.fit("status ~ x + offset(discount)", TRAIN), LOGISTIC, "cannot take offset"),
        (gb.fit("status ~ 1", TRAIN), LOGISTIC, "has none"),
        (gb.fit("claims ~ x", TRAIN, family="poisson", hurdle="~ x"), POISSON, "only means"),
        (gb.fit("Surv(years, claims > 0) ~ x", TRAIN), POISSON, "of times"),
    ]:
        with pytest.raises(gb.DataError, match=message):
            gb.compare({"glm": fit, "other": estimator})
    with pytest.raises(gb.DataError, match="fitted already"):
        gb.compare({"glm": LAPSE, "other": fitted}, test=TEST)
    with pytest.raises(TypeError, match="At least one model"):
        gb.compare({"a": CHANCES, "b": LOGISTIC}, test=TEST)


@pytest.mark.parametrize(
    "given",
    [
        CHANCES.to_numpy(),
        CHANCES.tolist(),
        CHANCES[::-1],
        LAPSE.predict(BOOK),
        pd.DataFrame({"bad": CHANCES, "good": 1 - CHANCES}),
    ],
)
def test_predictions_meet_their_rows_though_some_are_dropped(given):
    test = TEST.assign(x=TEST.x.mask(TEST.age > 60))
    table = gb.compare({"given": given, "glm": LAPSE}, test=test).table
    assert table.loc["glm", "difference"] == 0


def test_an_array_has_the_interval_of_the_fit_that_made_it():
    small = gb.fit("status ~ x", TRAIN, event="bad", cluster="broker")
    table = gb.compare({"small": small, "fit": LAPSE, "array": CHANCES}, test=TEST).table
    numbers = table.drop(columns="verdict")
    assert_allclose(numbers.loc["array"], numbers.loc["fit"])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (CHANCES.to_numpy()[1:], "499 predictions"),
        (CHANCES[1:], "lacks the rows"),
        (CHANCES.reset_index(drop=True), "default one"),
        (CHANCES.mask(TEST.age > 60), "missing or infinite"),
        (TEST.score, "between 0 and 1"),
        (1 - CHANCES, "the other class"),
        (CHANCES > 0.5, "predicted classes"),
        (np.column_stack([CHANCES, 1 - CHANCES]), "which column"),
    ],
)
def test_doubtful_predictions_are_refused(given, message):
    with pytest.raises(gb.DataError, match=message):
        gb.compare({"glm": LAPSE, "given": given}, test=TEST)


def test_rates_do_not_pass_for_means():
    fit = gb.fit("claims ~ x", TRAIN, **COUNTS)
    with pytest.raises(gb.DataError, match="look like rates"):
        gb.compare({"glm": fit, "given": fit.predict(TEST, "rate")}, test=TEST)
    models = {"glm": fit, "flat": np.full(500, TRAIN.claims.mean()), "dear": 2 * fit.predict(TEST)}
    assert gb.compare(models, test=TEST).table["verdict"].tolist()[1:] == ["worse", "worse"]


def test_a_published_score_is_validated_compared_and_saved(tmp_path):
    score = gb.fit("status ~ 0 + offset(score)", TRAIN, event="bad")
    assert score.params.empty
    score.save(tmp_path / "score.gb")
    loaded = gb.load(tmp_path / "score.gb")
    assert_allclose(loaded.predict(TEST), expit(TEST.score))
    measures = loaded.validate(TEST, 0)["estimate"]
    slope = gb.fit("status ~ score", TEST, event="bad").params["score"]
    assert measures["calibration_slope"] == pytest.approx(slope)
    assert measures["auc"] == pytest.approx(roc_auc_score(TEST.status == "bad", TEST.score))
    assert np.isfinite(score.validate(bootstrap=5)["estimate"]).all()
    own = score.validate(bootstrap=5)
    assert own["estimate"].equals(own["apparent"])
    assert not own["optimism"].any()
    table = gb.compare({"score": score, "glm": LAPSE, "recalibrated": LOGISTIC}).table
    assert_allclose(table["calibration_slope"], 1, atol=0.2)
    assert len(gb.plots.calibration(score).lines[0].get_xdata()) == 10


@pytest.mark.parametrize("options", [{}, {"exposure": "years"}])
def test_a_published_rate_is_no_exposure(options):
    score = gb.fit("claims ~ 0 + offset(score / 2)", TRAIN, family="poisson", **options)
    fitted = gb.fit("claims ~ I(score / 2)", TEST, family="poisson", **options)
    measures = score.validate(TEST, 0)["estimate"]
    assert measures["calibration_slope"] == pytest.approx(fitted.params.iloc[1])
    assert measures["gini"] == pytest.approx(fitted.validate(TEST, 0).loc["gini", "estimate"])


@pytest.mark.parametrize("name", ["lift", "lorenz", "roc", "calibration", "decision_curve"])
def test_the_plots_draw_estimators_and_arrays_as_they_do_fits(name):
    models = {"glm": LAPSE, "array": CHANCES.to_numpy(), "twin": LOGISTIC}
    lines = getattr(gb.plots, name)(models, data=TEST).lines
    step = 2 if name == "lift" else 1
    for number in (1, 2):
        assert_allclose(lines[number * step].get_xydata(), lines[0].get_xydata(), atol=5e-3)
    with pytest.raises(gb.DataError, match="flatter"):
        getattr(gb.plots, name)({"glm": LAPSE, "twin": LOGISTIC})
