import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from parts import Parts
from scipy.special import softmax
from statsmodels.datasets import anes96

import glmnet_bridge as gb
from glmnet_bridge.fitting.glm import estimate_glm


def fit(formula, data, **options):
    return gb.fit(formula, data, family="multinomial", **options)


@pytest.mark.parametrize("method", ["irls", "newton", "gd", "lbfgs"])
@pytest.mark.parametrize(
    ("case", "formula", "options"),
    [
        ("crossed", "y ~ g * x + z", {}),
        ("weighted", "y ~ g + x", {"weights": "w", "cov_type": "nonrobust"}),
        ("no_intercept", "y ~ 0 + x + z", {}),
        ("by_car", "y ~ g + x", {"reference": "car"}),
    ],
)
def test_agrees_with_nnet(r, trips, case, formula, options, method):
    found, expected = fit(formula, trips, method=method, **options), r[case]
    plain = found.params.index.str.replace(r"\[T\.|\]", "", regex=True)
    order = plain.get_indexer([name.strip("()") for name in expected["names"]])
    assert found.converged
    assert_allclose(found.params.iloc[order], expected["params"], atol=1e-6)
    assert_allclose(found.bse.iloc[order], expected["bse"], rtol=1e-6)
    assert_allclose([found.deviance, found.aic], [expected["deviance"], expected["aic"]], 1e-11)
    columns = [found.reference, *found.params.columns]
    assert_allclose(found.fittedvalues.head(6)[columns], expected["fitted"], atol=1e-7)


def test_null_deviance_and_kl(r, trips):
    assert fit("y ~ x", trips).null_deviance == pytest.approx(r["null_deviance"], rel=1e-11)
    assert fit("y ~ 0 + x", trips).null_deviance == pytest.approx(2 * 240 * np.log(4))
    weighted = fit("y ~ g + x", trips, weights="w")
    assert weighted.null_deviance == pytest.approx(r["weighted_null_deviance"], rel=1e-11)
    assert weighted.kl_divergence == pytest.approx(r["weighted"]["deviance"] / 2, rel=1e-11)
    assert weighted.kl_contributions.sum() == pytest.approx(weighted.kl_divergence)


def test_agrees_with_statsmodels():
    data, formula = anes96.load_pandas().data, "PID ~ selfLR + age + logpopul"
    ours, theirs = fit(formula, data), smf.mnlogit(formula, data).fit(disp=0)
    for name in (
        "params",
        "bse",
        "tvalues",
        "pvalues",
        "llf",
        "aic",
        "bic",
        "df_model",
        "df_resid",
    ):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8, err_msg=name)
    assert_allclose(ours.cov_params(), theirs.cov_params(), atol=1e-12)
    assert_allclose(ours.conf_int(), theirs.conf_int(), rtol=1e-8)
    assert_allclose(ours.predict(data.head()), theirs.predict(data.head()), rtol=1e-9)


def test_robust_errors_agree_with_statsmodels():
    data, formula = anes96.load_pandas().data, "PID ~ selfLR + educ"
    model = smf.mnlogit(formula, data)
    theirs = model.fit(disp=0, cov_type="HC0")
    assert_allclose(fit(formula, data, cov_type="HC0").bse, theirs.bse, rtol=1e-8)
    assert_allclose(fit(formula, data, cov_type="HC1").bse, theirs.bse * (944 / 926) ** 0.5, 1e-8)
    theirs = model.fit(disp=0)
    sums = pd.DataFrame(model.score_obs(theirs.params.to_numpy())).groupby(data.age).sum()
    bread, count = theirs.cov_params().to_numpy(), len(sums)
    expected = bread @ (sums.T @ sums).to_numpy() @ bread * count / (count - 1) * 943 / 926
    assert_allclose(
        fit(formula, data, cluster="age", cov_type="HC1").cov_params(), expected, atol=1e-11
    )


def test_two_classes_are_logistic_regression(trips):
    two = trips[trips.y.isin(["bus", "car"])]
    for options in ({}, {"cluster": "z"}, {"weights": "w", "cov_type": "HC1"}):
        ours, glm = fit("y ~ g + x", two, **options), gb.fit("y ~ g + x", two, **options)
        assert_allclose(ours.tidy().loc["car"], glm.tidy(), rtol=1e-7)


def test_frequencies_are_repeated_rows(trips):
    counts = np.arange(240) % 3
    short = fit("y ~ g + x", trips, freq_weights=counts, cov_type="HC1")
    long = fit("y ~ g + x", trips.loc[trips.index.repeat(counts)], cov_type="HC1")
    assert_allclose(short.tidy(), long.tidy(), rtol=1e-7)
    assert_allclose([short.bic, short.llnull], [long.bic, long.llnull])


def test_constraints_across_classes(trips):
    by_bike, by_car = (fit("y ~ g + x", trips, reference=each) for each in ("bike", "car"))
    assert_allclose(by_bike.t_test("bus:x = car:x").tidy(), by_car.tidy().loc[[("bus", "x")]], 1e-7)
    joint = by_bike.wald_test("bus:x, car:x, foot:x")
    assert joint.df == 3
    assert joint.statistic == pytest.approx(by_car.wald_test("bike:x, bus:x, foot:x").statistic)


def test_terms_agree_with_car(r, trips):
    expected = pd.DataFrame(r["anova"]).set_index("_row")[["Df", "LR Chisq", "Pr(>Chisq)"]]
    big = fit("y ~ g * x + z", trips)
    assert_allclose(big.anova().loc[expected.index], expected, rtol=1e-7)
    nested = gb.anova(fit("y ~ g + x + z", trips, reference="car"), big)
    assert_allclose(nested.iloc[1][["df", "statistic", "pvalue"]], expected.loc["g:x"], rtol=1e-7)
    alone = fit("y ~ 0 + x", trips)
    assert alone.anova().statistic["x"] == pytest.approx(2 * 240 * np.log(4) - alone.deviance)


def test_robust_fits_test_terms_by_wald(trips):
    robust = fit("y ~ g + x", trips, cov_type="HC1")
    expected = robust.wald_test("bus:x, car:x, foot:x")
    assert_allclose(robust.anova("wald").loc["x"], [3, expected.statistic, expected.pvalue])
    with pytest.raises(ValueError, match="test='wald'"):
        robust.anova()


def test_predictions_keep_labels_and_rows(trips):
    order = ["foot", "car", "never", "bus", "bike"]
    found = fit("y ~ x", trips.assign(y=pd.Categorical(trips.y, order)))
    assert found.classes == ["foot", "car", "bus", "bike"]
    new = pd.DataFrame({"x": [-9, np.nan, 9]}, index=list("pqr"))
    assert found.predict(new, "class").fillna("?").to_dict() == {"p": "car", "q": "?", "r": "bus"}
    linear = found.predict(new, "linear")
    assert_allclose(linear.loc["r"], [0, *([1, 9] @ found.params)])
    assert_allclose(found.predict(new), softmax(linear.to_numpy(), axis=1))
    assert_allclose(found.resid_response.sum(), 0, atol=1e-9)


def test_aliased_columns_are_dropped_for_every_class(trips):
    with pytest.warns(gb.AliasingWarning, match="'twice'"):
        found = fit("y ~ x + twice + z", trips.assign(twice=2 * trips.x))
    assert found.aliased == ["twice"]
    assert found.params.loc["twice"].isna().all()
    clean = fit("y ~ x + z", trips)
    assert_allclose(found.tidy().dropna(), clean.tidy(), rtol=1e-8)
    assert found.df_resid == clean.df_resid
    with pytest.warns(gb.DataWarning, match="1 of the new rows"):
        found.predict({"x": [1, 1], "twice": [2, 3], "z": [30, 30]})


def test_raw_powers_of_a_year_keep_their_digits(trips):
    raw = fit("y ~ t + I(t**2) + I(t**3)", trips.assign(t=trips.z + 1950.0))
    centred = fit("y ~ t + I(t**2) + I(t**3)", trips.assign(t=trips.z - 45.0))
    assert raw.deviance == pytest.approx(centred.deviance, rel=1e-11)
    assert_allclose(raw.tvalues.iloc[-1], centred.tvalues.iloc[-1], rtol=1e-7)


def test_many_rows_reach_the_optimum_on_any_number_of_threads():
    rng, n = np.random.default_rng(0), 70_000
    data = pd.DataFrame({"x": rng.standard_normal(n), "g": rng.integers(4, size=n)})
    data["y"] = (np.outer(data.x + data.g / 3, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(1)
    found = fit("y ~ x + C(g)", data)
    theirs = smf.mnlogit("y ~ x + C(g)", data).fit(disp=0)
    assert_allclose(found.params, theirs.params, atol=1e-9)
    assert_allclose(found.bse, theirs.bse, rtol=1e-8)
    gb.set_num_threads(1)
    try:
        assert fit("y ~ x + C(g)", data).params.equals(found.params)
    finally:
        gb.set_num_threads(None)


@pytest.mark.filterwarnings("ignore::glmnet_bridge.SeparationWarning")
@pytest.mark.parametrize("separated", [False, True])
def test_the_fit_is_a_sum_over_parts(trips, separated):
    whole = fit("y ~ g + x", trips[(trips.g != "c") | (trips.y != "car") | (not separated)])
    rows, expected = whole._training.data, whole._linear.estimate
    parts = Parts([rows.take(at) for at in np.split(np.arange(rows.n_rows), [0, 2, 100])])
    found, _ = estimate_glm(parts, 4, 0, whole.family, whole._linear.options.control)
    assert np.isinf(found.params()).any() == separated
    assert_allclose(found.params(), expected.params(), rtol=1e-8)


def test_starting_at_the_answer_stays_there(trips):
    first = fit("y ~ g + z", trips)
    again = fit("y ~ g + z", trips, start_params=first.params.iloc[::-1, ::-1])
    assert again.n_iter == 0 < first.n_iter
    assert_allclose(again.params, first.params, rtol=1e-8)


def test_stopping_early_is_reported(trips):
    with pytest.warns(gb.ConvergenceWarning, match="raise maxiter"):
        found = fit("y ~ x", trips, method="gd", maxiter=2)
    assert not found.converged
    assert len(found.history) == 3


def test_summary_has_a_table_for_each_class_and_survives_copying(trips):
    found = fit("y ~ x", trips, reference="car")
    text = found.summary().as_text()
    assert [f"y = {each} against car" in text for each in found.classes] == [1, 1, 0, 1]
    for twin in (pickle.loads(pickle.dumps(found)), copy.deepcopy(found)):
        assert twin.summary().as_text() == text


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"reference": "cra"}, "not a value of 'y'.*Did you mean 'car'"),
        ("y ~ x + offset(z)", {}, r"no use for offset\(z\)"),
        ("y ~ x", {"offset": "z"}, "would ignore 'offset'"),
        ("y ~ x", {"link": "probit"}, "would ignore 'link'"),
        ("y ~ x", {"event": "car"}, "would ignore 'event'"),
        ("y ~ x", {"firth": True}, "would ignore 'firth'"),
        ("y ~ x", {"start_params": [0, 0]}, "a column for each of 'bus'"),
        ("x ~ z", {}, "too many values"),
        ("z ~ C(x) * g", {}, "over the limit"),
    ],
)
def test_bad_arguments_are_refused(trips, formula, options, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, trips, **options)
