"""correlation=, against nlme, emmeans and geepack, and against exact small-sample results."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmnet_bridge as gb
from glmnet_bridge.fitting.correlated.products import reduce_rows
from glmnet_bridge.fitting.correlated.reml import Criterion
from glmnet_bridge.fitting.correlated.rows import by_subject
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.likelihoods.correlations import Subjects

FIXTURES = Path(__file__).parents[1] / "fixtures"
R = json.loads((FIXTURES / "correlated.json").read_text())
TRIAL = pd.read_csv(FIXTURES / "correlated.csv").sample(frac=1, random_state=0)
CALLS = {
    "exchangeable": "exchangeable(id)",
    "ar1": "ar1(week | id)",
    "unstructured": "unstructured(week | id)",
}
GEE = {
    "event": {},
    "count": {"family": "poisson", "exposure": "w"},
    "size": {"family": "gamma", "link": "log"},
}
each_structure = pytest.mark.parametrize("structure", CALLS)


def gaussian(structure="unstructured", rows=TRIAL, formula="y ~ arm + base + x", **options):
    call = CALLS.get(structure, structure)
    return gb.fit(formula, rows, family="gaussian", correlation=call, **options)


def gee(structure="exchangeable", rows=TRIAL, response="event", **options):
    options |= GEE[response]
    return gb.fit(f"{response} ~ arm + x", rows, correlation=CALLS[structure], **options)


def matrix_of(fit, structure, n_visits=4):
    lags = np.abs(np.subtract.outer(range(n_visits), range(n_visits)))
    if structure == "unstructured":
        return fit.correlation.to_numpy()
    return fit.correlation ** (lags if structure == "ar1" else lags > 0)


def balanced(n_subjects, n_visits, seed=0):
    rng = np.random.default_rng(seed)
    wide = rng.normal(size=(n_subjects, n_visits)).cumsum(axis=1)
    subject, week = np.divmod(np.arange(wide.size), n_visits)
    return wide, pd.DataFrame({"y": wide.ravel(), "id": subject, "week": week, "arm": subject % 2})


# The Gaussian


@each_structure
@pytest.mark.parametrize("method", ["reml", "ml"])
def test_gaussian_fits_agree_with_gls(structure, method):
    fit = gaussian(structure, reml=method == "reml")
    expected = R[method][structure]
    # By maximum likelihood, gls alone rescales its errors to the residual degrees of freedom.
    rescaling = 1 if fit.reml else np.sqrt(fit.nobs / fit.df_resid)
    assert_allclose(fit.params, expected["params"], atol=1e-4)
    assert_allclose(fit.bse * rescaling, expected["bse"], rtol=1e-4)
    assert_allclose([fit.llf, fit.aic], [expected["llf"], expected["aic"]], atol=1e-5)
    if structure == "unstructured":
        assert fit.visit_covariance.index.tolist() == [1, 2, 4, 8]
        assert_allclose(fit.visit_covariance, expected["covariance"], rtol=1e-3)
    else:
        assert_allclose(fit.scale * matrix_of(fit, structure), expected["covariance"], rtol=1e-4)


def test_weights_divide_the_variances():
    fit = gaussian("ar1", weights="w")
    assert_allclose(fit.params, R["weighted"]["params"], atol=1e-5)
    assert_allclose(fit.bse, R["weighted"]["bse"], rtol=1e-5)
    assert fit.llf == pytest.approx(R["weighted"]["llf"], abs=1e-6)


def test_degrees_of_freedom_agree_with_lmertest():
    assert_allclose(gaussian("exchangeable").tidy()["df"], R["exchangeable_df"], rtol=1e-4)


def test_means_agree_with_emmeans():
    means = gaussian(formula="y ~ base + arm * C(week)").means("arm", by="week")
    assert_allclose(means["estimate"], R["means"]["emmean"], atol=1e-4)
    assert_allclose(means["std_error"], R["means"]["SE"], rtol=1e-4)
    assert_allclose(means["df"], R["means"]["df"], rtol=0.05)  # which emmeans approximates


def test_complete_visits_give_the_t_test_and_hotellings_test():
    wide, rows = balanced(14, 4)
    fit = gaussian(rows=rows, formula="y ~ arm * C(week)")
    first_visit = stats.ttest_ind(wide[1::2, 0], wide[::2, 0])
    assert_allclose(fit.tidy().loc["arm", ["df", "pvalue"]], [12, first_visit.pvalue], rtol=1e-7)

    changes = np.diff(wide)
    gap = changes[1::2].mean(axis=0) - changes[::2].mean(axis=0)
    pooled = (np.cov(changes[1::2].T) + np.cov(changes[::2].T)) / 2
    t_squared = gap @ np.linalg.solve(pooled * 2 / 7, gap)
    test = fit.anova().loc["arm:C(week)"]
    assert test["df_denom"] == pytest.approx(10)
    assert test["pvalue"] == pytest.approx(stats.f.sf(t_squared * 10 / (3 * 12), 3, 10))


def test_an_exchangeable_fit_gives_the_split_plot_analysis():
    _, rows = balanced(10, 4)
    test = gaussian("exchangeable", rows, "y ~ C(week)").anova().loc["C(week)"]
    exact = gb.fit("y ~ C(id) + C(week)", rows, family="gaussian").anova().loc["C(week)"]
    assert_allclose(test[["df_denom", "pvalue"]], [27, exact["pvalue"]], rtol=1e-6)


@each_structure
@pytest.mark.parametrize("reml", [True, False])
def test_the_criterion_has_its_derivatives(structure, reml):
    rows = by_subject(gaussian("ar1")._rows().frame, "ar1")
    columns = np.column_stack([rows.design.to_dense(), stats.zscore(rows.y)])
    products = reduce_rows(structure, Subjects.of(rows.response), columns, 4)
    criterion = Criterion(products, reml)
    here = criterion.evaluate(products.start, Curvature.OBSERVED)
    for at, step in enumerate(1e-6 * np.eye(len(products.start))):
        up, down = (criterion.evaluate(products.start + s, Curvature.NONE) for s in (step, -step))
        assert (down.deviance - up.deviance) / 4e-6 == pytest.approx(here.score[at], abs=1e-5)
        assert_allclose((down.score - up.score) / 2e-6, here.matrix.dense()[at], 1e-5, 1e-4)


@each_structure
def test_units_levels_and_offsets_change_nothing(structure):
    fit = gaussian(structure)
    rows = TRIAL.assign(y=1e6 * (TRIAL.y + 1e4 + TRIAL.w), shift=1e6 * TRIAL.w, x=TRIAL.x + 1e5)
    moved = gaussian(structure, rows, offset="shift")
    assert_allclose(moved.pvalues[1:], fit.pvalues[1:], rtol=1e-6)


def test_an_aliased_column_is_dropped():
    with pytest.warns(gb.errors.AliasingWarning, match="twice"):
        fit = gaussian(rows=TRIAL.assign(twice=2 * TRIAL.x), formula="y ~ arm + base + x + twice")
    assert fit.llf == pytest.approx(R["reml"]["unstructured"]["llf"], abs=1e-5)


def test_one_long_series_and_large_subjects_need_no_matrix():
    from scipy.signal import lfilter

    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"week": np.arange(50_000), "id": 0})
    rows["y"] = lfilter([1], [1, 0.6], rng.normal(size=len(rows)))
    assert gaussian("ar1", rows[::-1], "y ~ 1").correlation == pytest.approx(-0.6, abs=0.02)
    rows["id"] = rows.week % 5
    rows["y"] += rows.id
    mixed = gb.fit("y ~ (1 | id)", rows, family="gaussian")
    assert_allclose(gaussian("exchangeable", rows, "y ~ 1").bse, mixed.bse, rtol=1e-4)


# GEE


@pytest.mark.parametrize(
    ("response", "structure"), [(name, each) for name in GEE for each in R["gee"][name]]
)
def test_gee_agrees_with_geepack(response, structure):
    fit = gee(structure, response=response, cov_type="HC0")
    expected = R["gee"][response][structure]
    assert_allclose(fit.params, expected["params"], atol=1e-7)
    assert_allclose(fit.bse, expected["bse"], rtol=1e-6)
    pairs = matrix_of(fit, structure)[np.triu_indices(4, 1)]
    assert_allclose(pairs if structure == "unstructured" else pairs[0], expected["alpha"], 1e-6)
    assert np.isnan([fit.llf, fit.aic]).all()


@each_structure
@pytest.mark.parametrize(("cov_type", "power"), [(None, 0.5), ("CR3", 1)])
def test_small_sample_errors_follow_their_definition(structure, cov_type, power):
    fit = gee(structure, cov_type=cov_type)
    matrix = matrix_of(fit, structure)
    whitened = []
    for _, own in TRIAL.assign(mean=fit.predict()).groupby("id"):
        sds = np.sqrt(own["mean"] * (1 - own["mean"])).to_numpy()
        design = np.column_stack([np.ones(len(own)), own.arm == "control", own.x])
        root = np.linalg.cholesky(matrix[np.ix_(own.visit - 1, own.visit - 1)])
        residuals = (own.event - own["mean"]).to_numpy() / sds
        whitened.append(
            [np.linalg.solve(root, each) for each in (sds[:, None] * design, residuals)]
        )
    bread = np.linalg.inv(sum(x.T @ x for x, _ in whitened))
    scores = []
    for x, residuals in whitened:
        sizes, axes = np.linalg.eigh(np.eye(len(x)) - x @ bread @ x.T)
        scores.append(x.T @ (axes / sizes**power) @ axes.T @ residuals)
    assert_allclose(fit.cov_params(), bread @ np.transpose(scores) @ scores @ bread, rtol=1e-7)
    assert (fit.tidy()["df"] < fit.n_subjects).all()


def test_clusters_may_hold_whole_subjects():
    rows = TRIAL.assign(site=TRIAL.id % 11)
    fit = gee(rows=rows, cluster="site")
    assert_allclose(fit.params, gee().params)
    assert (fit.tidy()["df"] <= 10).all()
    robust = gaussian("exchangeable", rows, cluster="site")
    mixed = gb.fit("y ~ arm + base + x + (1 | id)", rows, family="gaussian", cluster="site")
    assert_allclose(robust.bse, mixed.bse, rtol=1e-4)
    with pytest.raises(gb.DataError, match="divides a subject"):
        gee(cluster="week")


def test_gee_refuses_a_response_that_is_constant_within_subjects():
    rows = TRIAL.assign(event=(TRIAL.id % 3 == 0).astype(int))
    rows = rows[rows.groupby("id").id.transform("size") == 4]
    with pytest.raises(gb.DataError, match=r"no valid correlation.*cluster='id'"):
        gb.fit("event ~ arm", rows, correlation="exchangeable(id)")


def test_gee_takes_the_gaussian_estimate_where_moments_give_no_correlation():
    rng = np.random.default_rng(0)
    subject, visit = np.divmod(np.arange(240), 4)
    # The last visits vary most, so their mean products exceed the mean square.
    noise = (1 + visit) * (rng.normal(size=60)[subject] + rng.normal(size=240) / 2)
    rows = pd.DataFrame({"id": subject, "week": visit, "x": rng.normal(size=240), "y": 40 + noise})
    independent = gb.fit("y ~ x", rows, family="gamma", link="log")
    table = independent.resid_pearson.to_numpy().reshape(60, 4)
    assert np.mean(table[:, 2] * table[:, 3]) > np.mean(table**2)

    fit = gb.fit("y ~ x", rows, family="gamma", link="log", correlation=CALLS["unstructured"])
    unit_columns = table / np.linalg.norm(table, axis=0)
    assert_allclose(fit.correlation, unit_columns.T @ unit_columns, rtol=1e-6)
    residuals = fit.resid_pearson.to_numpy().reshape(60, 4)
    solved = np.linalg.solve(fit.correlation, residuals.T).T.ravel()
    assert_allclose([solved.sum(), solved @ rows.x], 0, atol=1e-6)


@each_structure
def test_a_visit_without_events_is_separated_and_the_rest_are_fitted(structure):
    rows = TRIAL.assign(event=TRIAL.event * (TRIAL.week > 1), first=TRIAL.week == 1)
    with pytest.warns(gb.errors.SeparationWarning):
        fit = gb.fit("event ~ arm + x + first", rows, correlation=CALLS[structure])
    rest = gee(structure, rows[rows.week > 1])
    assert_allclose(fit.params[rest.params.index], rest.params, rtol=1e-6)
    assert_allclose(fit.bse[rest.params.index], rest.bse, rtol=1e-6)


# Subjects and visits


@pytest.mark.parametrize(
    "labels",
    [
        lambda week: "week " + (week * 2).astype(str),
        lambda week: pd.Timestamp("2020-01-01") + pd.to_timedelta(week, "W"),
        lambda week: pd.Categorical(week.map({1: "b", 2: "d", 4: "a", 8: "c"}), list("bdac")),
        lambda week: week / 10 - 1,
        lambda week: "2020-0" + week.astype(str) + "-15",
    ],
)
def test_visits_of_any_type_keep_their_order(labels, tmp_path):
    rows = TRIAL.assign(week=labels(TRIAL.week), id="patient " + TRIAL.id.astype(str))
    assert gaussian("ar1", rows).llf == pytest.approx(R["reml"]["ar1"]["llf"], abs=1e-5)
    fit = gaussian(rows=rows)
    fit.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    pd.testing.assert_frame_equal(loaded.visit_covariance, fit.visit_covariance)


def test_alphabetical_categories_are_not_taken_for_the_order_of_the_visits():
    names = TRIAL.week.map({1: "start", 2: "middle", 4: "end", 8: "follow-up"})
    with pytest.raises(gb.DataError, match="needs the order of the visits"):
        gaussian("ar1", TRIAL.assign(week=names.astype("category")))


def test_the_summary_of_repeated_measures_has_no_deviance_of_independent_rows():
    assert "Deviance" not in str(gaussian().summary())


@pytest.mark.parametrize("options", [{}, {"cluster": "id"}])
def test_vif_suggests_firths_method_only_where_it_is_allowed(options):
    rows = TRIAL.assign(event=TRIAL.event * (TRIAL.week > 1), first=TRIAL.week == 1)
    with pytest.warns(gb.errors.SeparationWarning):
        fit = gb.fit("event ~ x + first", rows, **options)
    with pytest.raises(gb.DataError, match="need finite estimates") as refusal:
        fit.vif()
    assert ("firth=True" in str(refusal.value)) == (not options)


def test_simulated_visits_keep_the_lags_of_the_fit(tmp_path):
    _, rows = balanced(2000, 4)
    fit = gaussian("ar1", rows, "y ~ 1")
    fit.save(tmp_path / "fit.gb")
    ends = rows[rows.week.isin([0, 3])]
    draws = gb.load(tmp_path / "fit.gb").simulate(1, ends, seed=0).to_numpy().reshape(-1, 2)
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(fit.correlation**3, abs=0.05)


def test_a_visit_whose_responses_are_all_missing_is_still_a_lag():
    wide, rows = balanced(40, 4)
    rows = rows.assign(y=rows.y.mask(rows.week == 1))
    fit = gaussian("ar1", rows, "y ~ 1", reml=False)
    seen = [0, 2, 3]
    covariance = fit.scale * matrix_of(fit, "ar1")[np.ix_(seen, seen)]
    normal = stats.multivariate_normal(np.full(3, fit.params.iloc[0]), covariance)
    assert fit.llf == pytest.approx(normal.logpdf(wide[:, seen]).sum())
    # A subset stands for a table without the other rows.
    chosen = gaussian("ar1", rows, "y ~ 1", subset=rows.week != 1)
    assert chosen.llf == pytest.approx(gaussian("ar1", rows.dropna(), "y ~ 1").llf)


def test_rows_without_a_response_subject_or_visit_are_dropped():
    gaps = TRIAL[:3].assign(y=[np.nan, 1, 1], id=[1, np.nan, 1], week=[1, 1, np.nan])
    fit = gaussian(rows=pd.concat([gaps, TRIAL]))
    assert fit.n_dropped == 3
    assert fit.llf == pytest.approx(R["reml"]["unstructured"]["llf"], abs=1e-5)


@pytest.mark.parametrize(
    ("structure", "rows", "message"),
    [
        ("ar1", pd.concat([TRIAL, TRIAL.query("id == 2 and week == 2")]), "id = 2 has week = 2"),
        ("unstructured", TRIAL.assign(id=TRIAL.id // 2), "more than once"),
        ("exchangeable", TRIAL.drop_duplicates("id"), "No subject .* more than one row"),
        ("unstructured", TRIAL[TRIAL.week != 1 + 7 * (TRIAL.id % 2)], "both week = 1 and 8"),
        ("unstructured", balanced(4, 4)[1], "too few subjects: 4 for 4"),
        ("unstructured", balanced(5, 4)[1], "do not identify the covariance"),
        ("unstructured", TRIAL.assign(y=TRIAL.y * (TRIAL.week > 1)), "change from baseline"),
        ("unstructured", TRIAL.assign(week=TRIAL.week + TRIAL.id / 100), "scheduled visit"),
        ("exchangeable", TRIAL.assign(id=1), "do not identify the correlation"),
        ("exchangeable", TRIAL.assign(y=TRIAL.base), "do not identify the correlation"),
        ("ar1", TRIAL.assign(y=TRIAL.base), "do not identify the correlation"),
        ("ar1", TRIAL.assign(y=3.0), "do not identify the correlation"),
        ("ar1", TRIAL.assign(week=TRIAL.visit.map(dict(enumerate("_bdac")))), "order of the"),
        ("exchangeable(idd)", TRIAL, "'idd' is not a column"),
    ],
)
def test_rows_that_cannot_be_fitted_say_why(structure, rows, message):
    by_visit = "C(week)" if rows.week.nunique() < 9 else "week"
    with pytest.raises(gb.DataError, match=message):
        gaussian(structure, rows, f"y ~ arm * {by_visit}")


@pytest.mark.parametrize("text", ["ar1(id)", "exchangeable(week | id)", "toeplitz(week | id)", 1])
def test_an_unknown_structure_lists_the_known_ones(text):
    with pytest.raises(ValueError, match=r"must be 'exchangeable\(id\)'"):
        gaussian(text)


@pytest.mark.parametrize(
    "options",
    [
        {"freq_weights": "visit"},
        {"method": "newton"},
        {"start_params": [0, 0, 0]},
        {"reml": False},
        {"quadrature": 3},
        {"cov_type": "HC3"},
    ],
)
def test_an_option_that_would_be_ignored_is_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        gee(**options)


@pytest.mark.parametrize("model", [gaussian, gee])
def test_a_fit_that_is_cut_short_warns(model):
    with pytest.warns(gb.errors.ConvergenceWarning):
        assert not model("unstructured", maxiter=1).converged


# After the fit


def test_structures_are_tested_by_reml():
    table = gb.anova(gaussian("unstructured"), gaussian("ar1"))
    assert table.index[0] == "y ~ arm + base + x, ar1(week | id)"
    expected = [8, R["structures"]["L.Ratio"], R["structures"]["p-value"]]
    assert_allclose(table[["df", "statistic", "pvalue"]].iloc[1], expected, rtol=1e-4)


def test_other_likelihood_ratios_are_by_maximum_likelihood():
    independent = gb.fit("y ~ arm + base + x", TRIAL, family="gaussian")
    table = gb.anova(independent, gaussian("ar1"))
    assert_allclose(table["llf"], [independent.llf, R["ml"]["ar1"]["llf"]])
    assert table["df"].iloc[1] == 1
    small, big = gaussian(formula="y ~ base + x"), gaussian()
    assert gb.anova(small, big)["llf"].iloc[1] == pytest.approx(R["ml"]["unstructured"]["llf"])
    wald = gb.anova(small, big, test="wald")["pvalue"].iloc[1]
    assert wald == pytest.approx(big.pvalues["arm[T.control]"])


def test_fits_that_are_not_nested_are_refused():
    mixed = gb.fit("y ~ arm + base + x + (1 | id)", TRIAL, family="gaussian")
    for other in (gaussian("exchangeable"), mixed):
        with pytest.raises(gb.DataError, match="not nested"):
            gb.anova(other, gaussian("ar1"))
    with pytest.raises(ValueError, match="GEE has no likelihood"):
        gb.anova(gee(), gee("unstructured"))
    with pytest.raises(ValueError, match="do not allow for correlation="):
        gaussian().anova("lr")


def test_new_responses_and_quantile_residuals_have_their_visits_variance():
    wide, rows = balanced(14, 4)
    fit = gaussian(rows=rows, formula="y ~ C(week)")
    half_widths = stats.t.ppf(0.975, 13) * wide.std(axis=0, ddof=1) * np.sqrt(1 + 1 / 14)
    expected = (wide.mean(axis=0) + half_widths)[::-1]
    assert_allclose(fit.predict_interval({"week": [3, 2, 1, 0]})["upper"], expected, rtol=1e-3)
    assert_allclose(fit.predict_interval()["upper"][3::-1], expected, rtol=1e-3)
    assert_allclose(fit.quantile_residuals(), stats.zscore(wide, ddof=1).ravel(), atol=1e-6)
    with pytest.raises(gb.DataError, match="none for 7"):
        gaussian(rows=rows, formula="y ~ week").predict_interval({"week": [7]})


def test_subjects_among_the_terms_leave_no_exchangeable_correlation():
    with pytest.raises(gb.DataError, match="subjects among the terms"):
        gaussian("exchangeable", balanced(200, 4)[1].sample(700, random_state=0), "y ~ C(id)")


def test_pooling_follows_rubins_rules():
    noise = np.random.default_rng(0).normal(0, 0.2, (3, len(TRIAL)))
    for model in (gaussian, gee):
        fits = [model("ar1", TRIAL.assign(x=TRIAL.x + each)) for each in noise]
        within = np.mean([fit.bse**2 for fit in fits], axis=0)
        between = np.var([fit.params for fit in fits], axis=0, ddof=1)
        assert_allclose(gb.pool(fits).bse ** 2, within + between * 4 / 3)
    with pytest.raises(ValueError, match="differs from the first"):
        gb.pool([gee("ar1"), gee("unstructured")])


def test_subjects_are_held_out_and_resampled_whole():
    n_subjects = TRIAL.id.nunique()
    comparison = gb.compare({name: gaussian(name) for name in CALLS}, folds=3)
    assert f"by {n_subjects} groups" in str(comparison.summary())
    assert np.isfinite(gee("ar1").validate(bootstrap=10).to_numpy()[:, :2]).all()


@pytest.mark.parametrize("model", [gaussian, gee])
@each_structure
def test_a_saved_fit_is_whole_and_names_no_subject(model, structure, tmp_path):
    rows = TRIAL.assign(id="patient" + TRIAL.id.astype(str))
    fit = model(structure, rows)
    fit.save(tmp_path / "fit.gb")
    with zipfile.ZipFile(tmp_path / "fit.gb") as archive:
        assert not any(b"patient" in archive.read(name) for name in archive.namelist())
    loaded = gb.load(tmp_path / "fit.gb")
    assert str(loaded.summary()) == str(fit.summary())
    assert_allclose(loaded.correlation, fit.correlation)
    assert_allclose(loaded.predict(rows.drop(columns=["id", "week"])), fit.predict())
    assert_allclose(loaded.with_data(rows[::-1]).effects(), fit.effects())
