"""CR2 and CR3: against clubSandwich (fixtures/clusters.R), and against their definitions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmnet_bridge as gb
from glmnet_bridge.inference.covariance import cluster_spectra
from glmnet_bridge.inference.tests.score import clustered_score_test
from glmnet_bridge.linalg import design

R = json.loads((Path(__file__).parents[1] / "fixtures" / "clusters.json").read_text())
DATA = pd.DataFrame(R["data"])
ALL = ["f[T.b]", "f[T.c]", "x", "z"]
WITHIN = ALL[:3]


def fit(formula, data=DATA, family="gaussian", cluster="g", **arguments):
    return gb.fit(formula, data, family=family, cluster=cluster, **arguments)


def all_zero(names):
    return ", ".join(f"{name} = 0" for name in names)


def answers(result, names):
    table = result.tidy().loc[names]
    joint = result.wald_test(all_zero(names))
    return {"se": table.std_error, "df": table.df, "F": joint.statistic, "df_denom": joint.df_denom}


def assert_same(one, other, rtol):
    for key in other:
        assert_allclose(one[key], other[key], rtol=rtol, err_msg=key)


@pytest.mark.parametrize(
    ("case", "formula", "arguments", "names"),
    [
        ("linear", "y ~ f + x + z", {}, ALL),
        ("linear", "y ~ f + x + z", {"cov_type": "CR2"}, ALL),
        ("jackknife", "y ~ f + x + z", {"cov_type": "CR3"}, ALL),
        ("weighted", "y ~ x + z", {"weights": "w"}, ["x", "z"]),
        ("nested", "y ~ f + x", {"absorb": "g"}, WITHIN),
        ("crossed", "y ~ f + x + z + C(t)", {}, ALL),
    ],
)
def test_linear_models_give_clubsandwichs_numbers(case, formula, arguments, names):
    assert_same(answers(fit(formula, **arguments), names), R["cases"][case], 1e-6)


@pytest.mark.parametrize(
    ("case", "formula", "arguments", "names"),
    [
        ("logistic", "event ~ f + x + z", {"family": "binomial"}, ALL),
        ("poisson", "count ~ f + x + z", {"family": "poisson"}, ALL),
        ("crossed", "y ~ f + x + z", {"absorb": "t"}, ALL),
        ("both", "y ~ f + x", {"absorb": ["g", "t"]}, WITHIN),
        ("mixed", "y ~ f + x + z + (1 | g)", {}, ALL),
        ("mixed_within", "y ~ f + x + z + (1 | sub)", {}, ALL),
    ],
)
def test_other_models_are_close_to_clubsandwich(case, formula, arguments, names):
    """It takes another root of the same matrix, and has a dummy for each absorbed effect."""
    ours, theirs = answers(fit(formula, **arguments), names), R["cases"][case]
    assert_allclose(ours["se"], theirs["se"], rtol=0.03)
    assert_same(ours, theirs, 0.1)


def test_a_glm_has_the_answers_of_its_working_linear_model():
    result = fit("count ~ f + x + z", family="poisson", tol=1e-12)
    mean = result.predict()
    working = DATA.assign(y=np.log(mean) + (DATA["count"] - mean) / mean, w=mean)
    linear = fit("y ~ f + x + z", working, weights="w")
    assert_same(answers(result, ALL), answers(linear, ALL), 1e-6)


def test_a_mixed_models_conventional_errors_are_clubsandwichs():
    """Its CR1 has only the factor for the number of clusters, as our HC0 has."""
    result = fit("y ~ f + x + z + (1 | g)", cov_type="HC0")
    assert_allclose(result.bse[ALL], R["cases"]["mixed_conventional"]["se"], rtol=1e-4)


def test_groupings_must_nest_in_the_clusters():
    with pytest.raises(gb.DataError, match=r"t\)' have rows in several clusters"):
        fit("y ~ x + (1 | g) + (1 | t)")


def test_effects_curves_predictions_and_tables_use_each_contrasts_df():
    result = fit("y ~ x + z")
    contrast = result.t_test([[1, 0, 2]])
    limits = contrast.conf_int()[0]
    assert contrast.df_denom[0] < 0.8 * result.tidy().df["Intercept"]
    assert_allclose(result.get_prediction({"x": [0], "z": [2]}).conf_int()[0], limits)
    curve = result.effect_curve("z", [2], data=DATA.assign(x=0.0))
    assert_allclose(curve[["conf_low", "conf_high"]].iloc[0], limits)
    assert_allclose(result.effects().pvalue, result.pvalues[["x", "z"]], rtol=1e-5)
    assert_allclose(result.anova("wald").pvalue, result.pvalues[["x", "z"]])
    rates = fit("count ~ f + z", family="poisson")
    of_level = rates.relativities(base={"f": "a"}).loc[("f", "b"), ["conf_low", "conf_high"]]
    assert_allclose(of_level.astype(float), np.exp(rates.conf_int().loc["f[T.b]"]))
    assert f"{result.tidy().df['z']:.1f}" in str(result.summary())


def test_use_t_false_keeps_the_errors_and_takes_the_normal():
    plain, normal = fit("y ~ z"), fit("y ~ z", use_t=False)
    assert_allclose(normal.pvalues, 2 * stats.norm.sf(abs(plain.tvalues)))
    assert "df" not in normal.tidy()


def test_cr3_is_the_jackknife():
    result = fit("y ~ x + z", cov_type="CR3")
    moves = [fit("y ~ x + z", DATA[DATA.g != g]).params - result.params for g in set(DATA.g)]
    assert_allclose(result.cov_params(), np.transpose(moves) @ moves, rtol=1e-8)


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_two_classes_give_the_binomials_answers(family):
    ours = fit(
        "event ~ x + z", DATA.astype({"event": pd.CategoricalDtype(ordered=True)}), family
    ).tidy()
    theirs = fit("event ~ x + z", family="binomial").tidy()
    for column in ("std_error", "df"):
        assert_allclose(np.sort(ours[column]), np.sort(theirs[column]), rtol=1e-5)


def test_a_hurdles_zeros_give_the_binomials_answers():
    ours = fit("count ~ x", family="poisson", hurdle="~ z").tidy().iloc[2:]
    theirs = fit("I(count > 0) ~ z", family="binomial").tidy()
    assert_allclose(ours[["std_error", "df"]], theirs[["std_error", "df"]], rtol=1e-4)


def test_matched_pairs_give_the_answers_of_their_differences():
    rng = np.random.default_rng(1)
    first, second = rng.normal(size=(2, 90))
    wins = rng.logistic(size=90) < first - second
    pairs = pd.DataFrame({"y": wins, "x": first - second, "g": rng.integers(9, size=90)})
    halves = [pairs.assign(x=first), pairs.assign(x=second, y=~wins)]
    rows = pd.concat(halves).rename_axis("pair").reset_index()
    ours = fit("y ~ x + strata(pair)", rows, "binomial")
    assert_allclose(ours.tidy(), fit("y ~ 0 + x", pairs, "binomial").tidy(), rtol=1e-5)


@pytest.mark.parametrize("arguments", [{}, {"absorb": "t"}, {"cluster": ["g", "t"]}])
def test_frequencies_are_repeated_rows_in_any_order(arguments):
    counts = (2 * DATA.w).astype(int)
    repeated = DATA.loc[DATA.index.repeat(counts)].sample(frac=1, random_state=0)
    weighted = fit("y ~ x + z", freq_weights=counts, **arguments)
    assert_allclose(weighted.tidy(), fit("y ~ x + z", repeated, **arguments).tidy(), rtol=1e-6)


def test_large_clusters_take_another_route_to_the_same_answers(monkeypatch):
    monkeypatch.setattr(cluster_spectra, "_MOST_ROWS_FORMED", 7)
    assert_same(answers(fit("y ~ f + x + z"), ALL), R["cases"]["linear"], 1e-6)
    assert_same(answers(fit("y ~ f + x", absorb="g"), WITHIN), R["cases"]["nested"], 1e-6)


def test_clusters_may_span_partitions():
    dd = pytest.importorskip("dask.dataframe")
    frame = dd.from_pandas(DATA.sample(frac=1, random_state=0).reset_index(), npartitions=3)
    assert_same(answers(fit("y ~ f + x + z", frame), ALL), R["cases"]["linear"], 1e-6)


def test_light_clusters_agree_to_three_digits_and_heavy_ones_stay_exact(monkeypatch):
    rng = np.random.default_rng(2)
    g = rng.integers(3000, size=12_000)
    table = pd.DataFrame({"g": g, "x": rng.normal(size=len(g)), "rare": g < 4})
    table["z"], shared = rng.normal(size=(2, 3000))[:, g]
    table["y"] = shared + rng.normal(size=len(g))
    exact = fit("y ~ x + z + rare", table).tidy()
    monkeypatch.setattr(cluster_spectra, "_WORK_FOR_ALL", 0)
    rough = fit("y ~ x + z + rare", table).tidy()
    assert_allclose(rough.std_error, exact.std_error, rtol=1e-3)
    assert_allclose(rough.conf_high - rough.estimate, exact.conf_high - exact.estimate, rtol=2e-3)
    assert rough.df["rare[T.True]"] == pytest.approx(exact.df["rare[T.True]"], rel=1e-3)
    assert not np.array_equal(rough.df, exact.df)


def test_a_wide_factor_agrees_with_its_dense_form(monkeypatch):
    rng = np.random.default_rng(3)
    table = pd.DataFrame(rng.integers([420, 30], size=(6000, 2)), columns=["level", "g"])
    table["x"], table["y"] = rng.normal(size=(2, 6000)) + rng.normal(size=(2, 30))[:, table.g]
    wide = fit("y ~ x + C(level)", table).tidy()
    monkeypatch.setattr(design, "LEAST_LEVELS_ELIMINATED", 1000)
    dense = fit("y ~ x + C(level)", table).tidy()
    assert_allclose(wide.loc["x"], dense.loc["x"], rtol=0.05, atol=1e-3)
    assert_allclose(wide.std_error, dense.std_error, rtol=0.06)
    assert np.median(wide.df / dense.df) == pytest.approx(1, abs=0.25)


def test_what_one_cluster_alone_informs_has_no_test():
    with pytest.warns(gb.DataWarning, match="one cluster alone informs 'treated"):
        result = fit("y ~ x + treated", DATA.assign(treated=DATA.g == 9))
    assert result.pvalues.isna().tolist() == [False, True, False]
    assert result.anova("wald").pvalue.isna().tolist() == [True, False]
    assert np.isnan(result.effects("treated").pvalue).all()
    with pytest.raises(gb.DataError, match="Too few clusters"):
        result.wald_test("x = 0, treated[T.True] = 0")


def test_dummies_for_the_clusters_cost_the_slopes_nothing():
    with pytest.warns(gb.DataWarning, match="one cluster alone"):
        result = fit("y ~ f + x + C(g)")
    assert_same(answers(result, WITHIN), R["cases"]["nested"], 1e-6)


def test_two_clusterings_take_the_most_cautious_of_three_jackknives():
    result = fit("y ~ x + z", cluster=["g", "t"])

    def jackknife(labels):
        count = labels.nunique()
        refits = [fit("y ~ x + z", DATA[labels != each]).params for each in set(labels)]
        moves = np.array(refits) - result.params.to_numpy()
        return moves.T @ moves * (count - 1) / count

    by_g, by_t = jackknife(DATA.g), jackknife(DATA.t)
    three = [by_g, by_t, by_g + by_t - jackknife(10 * DATA.g + DATA.t)]
    variances = np.max([each.diagonal() for each in three], axis=0)
    assert_allclose(result.bse**2, variances, rtol=1e-8)
    assert_allclose(np.diag(result.cov_params()), variances, rtol=1e-8)
    assert_allclose(result.effects().std_error ** 2, variances[1:], rtol=1e-5)
    assert_allclose(result.get_prediction({"x": [0], "z": [0]}).se_mean ** 2, variances[0])
    one_way = [fit("y ~ x + z", cluster=way, cov_type="CR3") for way in "gt"]
    assert_allclose(result.tidy().df, np.min([each.tidy().df for each in one_way], axis=0))
    slopes = result.params.to_numpy()[1:]
    walds = np.array([slopes @ np.linalg.solve(each[1:, 1:], slopes) for each in three])
    joint = result.wald_test("x = 0, z = 0")
    assert joint.df_denom == min(each.wald_test("x = 0, z = 0").df_denom for each in one_way)
    scale = joint.df_denom / (joint.df_denom + 1) / 2
    assert joint.statistic == pytest.approx(scale * walds[walds > 0].min())


@pytest.mark.parametrize("arguments", [{"cluster": "g"}, {"cov_type": "HC0"}])
def test_the_curve_of_an_absorbed_fit_has_the_errors_of_the_fit_with_dummies(arguments):
    def band(formula, **more):
        result = gb.fit(formula, DATA, family="gaussian", **arguments, **more)
        return result.effect_curve("x", [-1, 0, 1]).std_error

    assert_allclose(band("y ~ x", absorb="t"), band("y ~ x + C(t)"), rtol=0.03)


@pytest.mark.parametrize(
    "arguments", [{}, {"cov_type": "HC1"}, {"cov_type": "HC1", "cluster": None}]
)
def test_groups_of_one_row_change_no_robust_error(arguments):
    alone = DATA.assign(sub=100 + np.arange(len(DATA)))
    rows = DATA[DATA.duplicated("sub", keep=False)]
    with_them = fit("y ~ x", pd.concat([rows, alone], ignore_index=True), absorb="sub", **arguments)
    assert_allclose(with_them.bse, fit("y ~ x", rows, absorb="sub", **arguments).bse, rtol=1e-7)


def test_a_loaded_fit_has_its_coefficients_df_and_is_otherwise_cautious(tmp_path):
    result = fit("y ~ f + x + z")
    result.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    pd.testing.assert_frame_equal(loaded.tidy(), result.tidy())
    assert loaded.t_test("z = 1").pvalue == pytest.approx(result.t_test("z = 1").pvalue)
    assert loaded.wald_test("z = 1").pvalue == pytest.approx(result.t_test("z = 1").pvalue)
    contrasts = np.random.default_rng(4).normal(size=(200, 5))
    exact = result.t_test(contrasts).df_denom
    shares = loaded.t_test(contrasts).df_denom / exact
    assert shares.min() > 0.2
    assert shares.max() <= 1
    assert loaded.wald_test(all_zero(ALL[:2])).pvalue >= result.wald_test(all_zero(ALL[:2])).pvalue
    with pytest.raises(gb.DataError, match="with_data"):
        loaded.wald_test(all_zero(ALL))
    assert_allclose(loaded.with_data(DATA).t_test(contrasts).df_denom, exact)


@pytest.mark.parametrize("cov_type", ["CR2", "CR3"])
def test_they_need_clusters(cov_type):
    with pytest.raises(ValueError, match="needs the clusters"):
        fit("y ~ x", cluster=None, cov_type=cov_type)


def test_a_smooth_is_tested_without_its_penalty():
    """With all four components it is the factor's test, corrected for three tries."""
    rng = np.random.default_rng(5)
    g = np.repeat(np.arange(30), 8)
    level = np.tile(np.arange(5), 6)[g]
    y = 2 * (level % 2) + rng.normal(size=30)[g] + rng.normal(size=len(g))
    table = pd.DataFrame({"g": g, "level": level, "y": y})
    smooth = fit("y ~ s(level, k=5)", table).smooths.iloc[0]
    factor = fit("y ~ C(level)", table).anova("wald").iloc[0]
    assert smooth[["df", "statistic"]].tolist() == pytest.approx([4, factor.statistic], rel=1e-6)
    assert smooth.pvalue == pytest.approx(3 * factor.pvalue, rel=1e-5)


def test_a_score_test_is_hotellings_test_of_the_clusters_scores():
    scores = np.random.default_rng(6).normal(0.5, size=(12, 3))
    result = clustered_score_test("", scores.sum(axis=0), scores.T @ scores * 12 / 11, 12)
    mean = scores.mean(axis=0)
    squared_t = 12 * mean @ np.linalg.solve(np.cov(scores.T), mean)
    assert result.pvalue == pytest.approx(stats.f.sf(squared_t * 9 / (3 * 11), 3, 9))


def test_the_df_of_a_mixed_models_rows_are_those_of_their_contrasts():
    result = fit("y ~ z + (0 + x | g)", DATA.assign(x=DATA.x.clip(lower=0)), cluster=None)
    rows = result._observations.design.rebased(result._linear.estimate.basis)
    dfs = result._inference.df_of_rows(rows)
    assert_allclose(dfs, result._inference.df(rows.to_dense()))
    assert len(set(dfs)) > 2


@pytest.mark.parametrize("n_pairs", [10, 50])
def test_a_paired_cluster_trial_with_absorbed_pairs_is_the_paired_t_test(n_pairs):
    rng = np.random.default_rng(0)
    village = np.repeat(np.arange(2 * n_pairs), 6)
    y = rng.normal(size=2 * n_pairs)[village] + rng.normal(size=len(village))
    rows = {"y": y, "village": village, "pair": village // 2, "treated": village % 2}
    trial = gb.fit("y ~ treated", rows, family="gaussian", absorb="pair", cluster="village")
    differences = np.diff(y.reshape(n_pairs, 2, 6).mean(axis=2))
    error = differences.std(ddof=1) / np.sqrt(n_pairs)
    # The two leverages are multiplied, not added, which costs 1 / (4 pairs) of the error.
    assert trial.bse.item() == pytest.approx(error, rel=0.3 / n_pairs)
    assert trial.tidy()["df"].item() == pytest.approx(n_pairs - 1)
