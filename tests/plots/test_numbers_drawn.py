import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from plot_cases import DATA, fit_of, legend_of, rows_of, table
from scipy import signal, stats

import glmnet_bridge as gb
from glmnet_bridge import plots


@pytest.fixture(scope="module")
def peer():
    return smf.glm("y ~ x + z + g", DATA, family=sm.families.Binomial()).fit(tol=1e-13)


def points(ax, number=0):
    return np.asarray(ax.collections[number].get_offsets())


def limits(ax):
    return np.array(ax.collections[0].get_segments())[:, :, 0]


def boundary(ax):
    (lines,) = [each for each in ax.collections if getattr(each, "filled", None) is False]
    return np.vstack([path.vertices for path in lines.get_paths()])


def test_residual_panels(peer):
    fitted, _, spread, leverage = plots.residuals(fit_of("glm"))
    eta, influence = peer.predict(which="linear"), peer.get_influence()
    assert_allclose(points(fitted), np.c_[eta, peer.resid_pearson], atol=1e-6)
    assert_allclose(points(spread)[:, 1], abs(peer.resid_pearson), atol=1e-6)
    expected = np.c_[influence.hat_matrix_diag, influence.resid_studentized]
    assert_allclose(points(leverage), expected, atol=1e-6)
    worst = np.argsort(influence.cooks_distance[0])[-3:]
    assert {text.get_text() for text in leverage.texts} == set(map(str, worst))


def test_the_qq_plot_counts_each_copy_of_a_row():
    ax = plots.residuals(gb.fit("z ~ x", DATA, family="gaussian", freq_weights="w"))[1]
    ols = smf.ols("z ~ x", DATA.loc[DATA.index.repeat(DATA["w"])].reset_index()).fit()
    normal = stats.norm.ppf((np.arange(ols.nobs) + 0.5) / ols.nobs)
    assert_allclose(points(ax), np.c_[normal, np.sort(ols.resid_pearson)], atol=1e-9)


def test_a_family_with_no_distribution_gets_deviance_residuals():
    ax = plots.residuals(gb.fit("count ~ x", DATA, family="quasipoisson"))[1]
    other = smf.glm("count ~ x", DATA, family=sm.families.Poisson()).fit(scale="X2")
    assert ax.get_ylabel() == "Scaled deviance residual"
    assert_allclose(points(ax)[:, 1], np.sort(other.resid_deviance) / other.scale**0.5, atol=1e-6)


def test_many_rows_are_thinned_but_keep_their_outlier_and_area():
    big = table(60_000)
    big.loc[123, "z"] = 40
    for ax in plots.residuals(gb.fit("z ~ x", big, family="gaussian")):
        assert len(points(ax)) < 4000 + 61**2
        assert points(ax)[:, 1].max() > 35
    x, y = plots.roc(gb.fit("y ~ x", big)).lines[0].get_data()
    ill, well = (big.loc[big["y"] == value, "x"] for value in (1, 0))
    area = stats.mannwhitneyu(ill, well).statistic / len(ill) / len(well)
    assert len(x) < 4500
    assert np.diff(x) @ (y[1:] + y[:-1]) / 2 == pytest.approx(area, abs=1e-5)


def test_calibration_is_by_deciles_of_new_rows(peer):
    new = table(500, seed=1)
    predicted = peer.predict(new)
    expected = pd.DataFrame({"p": predicted, "y": new["y"]}).groupby(
        pd.qcut(predicted, 10), observed=True
    )
    drawn = plots.calibration(fit_of("glm"), data=new).lines[0].get_xydata()
    assert_allclose(drawn, expected.mean(), atol=1e-8)


def test_roc_has_a_point_for_each_threshold_with_weights_and_ties():
    rounded = DATA.assign(x=DATA["x"].round())
    ax = plots.roc(gb.fit("y ~ x", rounded, freq_weights="w"))
    copies = rounded.loc[rounded.index.repeat(rounded["w"])]
    well, ill = (copies.loc[copies["y"] == value, "x"] for value in (0, 1))
    cuts = [np.inf, *np.unique(rounded["x"])[::-1]]
    assert_allclose(
        ax.lines[0].get_xydata(), [[(well >= c).mean(), (ill >= c).mean()] for c in cuts]
    )
    area = stats.mannwhitneyu(ill, well).statistic / len(ill) / len(well)
    assert legend_of(ax) == [f"AUC {area:.3f}"]


def test_a_comparison_of_classes_has_a_curve_for_each_model_and_class():
    found = gb.compare({"a": fit_of("multinomial"), "b": fit_of("class penalised")}, folds=2)
    ax = plots.calibration(found, bins=1)
    shares = DATA["kind"].value_counts(normalize=True).sort_index()
    assert_allclose([line.get_ydata()[0] for line in ax.lines[:6]], [*shares, *shares])
    assert legend_of(ax)[-1] == "b: _a"


def test_forest_draws_odds_ratios(peer):
    ax = plots.forest(fit_of("glm"), alpha=0.1)
    assert rows_of(ax) == ["x", "z", "g: $5-$10", r"g: $\nope$", "g: _a"]
    as_written = [3, 4, 1, 2]
    assert_allclose(ax.lines[1].get_xdata(), np.exp(peer.params.iloc[as_written]), rtol=1e-7)
    assert_allclose(limits(ax), np.exp(peer.conf_int(0.1).iloc[as_written]), rtol=1e-6)
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "Odds ratio (90% interval)")
    chosen = plots.forest(fit_of("glm"), ["z", "g"], exponentiate=False)
    assert_allclose(chosen.lines[1].get_xdata(), peer.params.iloc[[4, 1, 2]], rtol=1e-7)


def test_forest_of_a_multinomial():
    codes = DATA.assign(kind=pd.factorize(DATA["kind"], sort=True)[0])
    other = smf.mnlogit("kind ~ x + z", codes).fit(disp=False)
    ax = plots.forest(fit_of("multinomial"), "x")
    assert rows_of(ax) == [r"$\nope$: x", "_a: x"]
    assert_allclose(ax.lines[1].get_xdata(), np.exp(other.params.loc["x"]), rtol=1e-6)


def test_forest_marks_what_has_no_estimate():
    ax = plots.forest(fit_of("separated"))
    marks = {text.get_text(): rows_of(ax)[round(text.get_position()[1])] for text in ax.texts}
    assert marks == {"aliased": "twice", "separated": "rare"}
    assert 0.1 < min(ax.get_xlim()) < max(ax.get_xlim()) < 10


def test_forest_keeps_the_strongest_of_many():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 121))).add_prefix("v")
    ax = plots.forest(gb.fit("v0 ~ .", wide, family="gaussian"), top=10)
    strengths = sm.OLS(wide["v0"], wide.assign(v0=1.0)).fit().tvalues[1:].abs()
    assert set(rows_of(ax)) == set(strengths.nlargest(10).index)
    assert ax.get_title() == "The 10 strongest of 120"


def test_effects(peer):
    ax, margins = plots.effects(fit_of("glm"), ["x", "z"]), peer.get_margeff()
    assert_allclose(ax.lines[1].get_xdata(), margins.margeff[2:], rtol=1e-5)
    assert_allclose(limits(ax), margins.conf_int()[2:], rtol=1e-4)


def test_a_networks_curve_has_its_glm_overlaid(peer):
    values, network = [-1.0, 0.0, 0.5, 2.0], fit_of("network")
    ax = plots.effect_curve(network, "z", values)
    assert legend_of(ax) == ["network", "GLM"]
    for line, fit in zip(ax.lines, (network, peer), strict=True):
        means = [fit.predict(DATA.assign(z=value)).mean() for value in values]
        assert_allclose(line.get_xydata(), np.c_[values, means], rtol=1e-7)


def test_a_networks_curve_over_many_rows_says_that_it_sampled():
    big = table(60_000)
    with pytest.warns(gb.ConvergenceWarning):
        network = gb.fit("y ~ x + z", big, hidden=1, penalty=1, maxiter=2)
    ax = plots.effect_curve(network, "z", [0.0, 1.0])
    means = [network.predict(big.assign(z=value)).mean() for value in (0, 1)]
    assert "over 50,000 sampled rows" in ax.get_title()
    assert_allclose(ax.lines[0].get_ydata(), means, atol=2e-3)  # four sampling errors


def test_the_band_is_the_mean_responses_interval():
    ax = plots.effect_curve(gb.fit("z ~ x", DATA, family="gaussian"), "x", [-1.0, 2.0])
    expected = smf.ols("z ~ x", DATA).fit().get_prediction(pd.DataFrame({"x": [-1, 2]})).conf_int()
    assert_allclose(np.unique(ax.collections[0].get_paths()[0].vertices[:, 1]), np.unique(expected))


def test_a_factors_curve_names_its_levels(peer):
    ax = plots.effect_curve(fit_of("glm"), "g", at={"x": [0, 1]})
    ax.figure.draw_without_rendering()
    levels = [text.get_text() for text in ax.get_xticklabels()]
    means = [peer.predict(DATA.assign(g=level, x=1)).mean() for level in levels]
    assert legend_of(ax) == ["x = 0", "x = 1"]
    assert_allclose(ax.lines[1].get_ydata(), means, rtol=1e-7)


def test_the_boundary_is_where_the_odds_are_even(peer):
    x, z = boundary(plots.decision_boundary(fit_of("glm"), at={"g": "_a"})).T
    assert_allclose(peer.predict(pd.DataFrame({"x": x, "z": z, "g": "_a"})), 0.5, atol=1e-5)


def test_the_boundary_keeps_within_a_transforms_domain():
    shifted = DATA.assign(x=np.exp(DATA["x"]))
    ax = plots.decision_boundary(gb.fit("y ~ log(x) + bs(z, df=4)", shifted))
    assert boundary(ax)[:, 0].min() >= shifted["x"].min()


def test_classic_boundaries():
    nand = gb.classic.Perceptron.from_weights("y ~ a + b", [-2, -2], bias=3)
    both = gb.classic.McCullochPitts("y ~ a + b", threshold=2).fit()
    for unit in (nand, both):
        assert_allclose(boundary(plots.decision_boundary(unit)).sum(axis=1), 1.5)
    ax = plots.decision_boundary(gb.classic.Circuit([both]))
    assert_allclose(boundary(ax).min(axis=1), 0.5, atol=0.01)
    assert points(ax, -1).tolist() == [[1, 1]]


def test_convergence_is_measured_from_the_optimum(peer):
    with pytest.warns(gb.ConvergenceWarning):
        slow = gb.fit("y ~ x + z + g", DATA, method="gd", maxiter=2)
    ax = plots.convergence({"gd": slow, "irls": fit_of("glm"), "other": fit_of("poisson")})
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(slow.deviance - peer.deviance)
    assert all(line.get_ydata()[-1] < 1e-11 for line in ax.lines[1:])
    assert legend_of(ax)[0] == "gd (2 steps, not converged)"


def test_comparison_draws_the_gap_in_held_out_deviance():
    found = fit_of("comparison")
    y, ax = found.rows["observed"], plots.comparison(found)
    base, other = (-2 * stats.bernoulli.logpmf(y, p) for p in found.predictions.values())
    assert ax.lines[1].get_xdata() == pytest.approx([(other - base).mean()])
    by_fold = pd.Series(other - base).groupby(found.rows["fold"].to_numpy()).mean()
    assert_allclose(points(ax, 1)[:, 0], by_fold)


def test_the_path_of_orthogonal_columns_is_soft_thresholding():
    x = pd.DataFrame({"a": [1, 1, -1, -1], "b": [1, -1, 1, -1], "c": [1, -1, -1, 1]})
    lambdas = np.array([4, 2.5, 1.5, 0.5, 0])
    fits = gb.fit_path("y ~ .", x.assign(y=x @ [1, -3, 2]), family="gaussian", lambdas=lambdas)
    ax = plots.path(fits, top=2)
    assert legend_of(ax) == ["b", "c"]
    assert_allclose(ax.lines[0].get_ydata(), -np.maximum(3 - lambdas, 0), atol=1e-9)
    (rest,) = ax.collections[0].get_segments()
    assert_allclose(rest, np.c_[lambdas, np.maximum(1 - lambdas, 0)], atol=1e-9)
    assert [text.get_text() for text in ax.child_axes[0].get_xticklabels()] == list("01233")


def test_the_cross_validation_curve_marks_its_least():
    curve, least, within = plots.cross_validation(fit_of("path")).lines
    lambdas, deviances = curve.get_data()
    assert least.get_xdata()[0] == lambdas[deviances.argmin()]
    ceiling = deviances.min() + fit_of("path").table["cv_std_error"].iloc[deviances.argmin()]
    assert within.get_xdata()[0] == lambdas[deviances <= ceiling].max()


def test_a_graph_has_an_edge_for_each_weight(peer):
    ax = plots.graph(fit_of("glm"))
    assert [text.get_text() for text in ax.texts[-5:]] == [f"{b:.3g}" for b in peer.params]
    assert len(plots.graph(fit_of("network")).lines) == 4 * 2 + 2 + 4
    wiring = ["m ~ a + b", "p ~ a + m", "q ~ b + m", "xor ~ p + q"]
    circuit = gb.classic.Circuit(
        [gb.classic.Perceptron.from_weights(f, [-2, -2], 3) for f in wiring]
    )
    spans = sorted(tuple(line.get_xdata()[[0, -1]]) for line in plots.graph(circuit).lines)
    assert spans == 2 * [(0, 1)] + 2 * [(0, 2)] + 2 * [(1, 2)] + 2 * [(2, 3)]


@pytest.fixture(scope="module")
def images():
    pixels = np.random.default_rng(0).normal(size=(60, 14, 14))
    layers = gb.nn.Convolution(2, 3), gb.nn.Convolution(3, 4), gb.nn.Flatten(), gb.nn.Dense(2)
    graph = gb.nn.Graph.chain(gb.nn.Input(14, 14, 1), *layers)
    return pixels, gb.fit_images(pixels, np.arange(60) % 2, network=graph, epochs=3)


def test_filters_are_tiled_by_channel_and_filter(images):
    _, fit = images
    sheet = plots.filters(fit, "convolution_2").images[0].get_array()
    weights = fit.graph.unpack(fit.params)["convolution_2"]["weights"]
    assert_array_equal(sheet[13:25:3, 26:38:3], weights[2, 1])


def test_a_feature_map_is_the_correlation_with_its_filter(images):
    pixels, fit = images
    sheet = plots.feature_maps(fit, pixels[0])[1].images[0].get_array()
    layer = fit.graph.unpack(fit.params)["convolution_1"]
    scaled = (pixels[0] - fit.pixel_scale.mean) / fit.pixel_scale.deviation
    expected = signal.correlate2d(scaled, layer["weights"][1, 0], "valid") + layer["bias"][1]
    assert_allclose(sheet[:, 13:], expected, atol=1e-5)
    with pytest.raises(ValueError, match="Pass one image"):
        plots.feature_maps(fit, pixels)
    with pytest.raises(ValueError, match="is flat"):
        plots.feature_maps(fit, pixels[0], "dense_1")


def test_learning_curves_pass_through_the_epoch_kept(images):
    _, fit = images
    deviance, error = plots.learning_curves(fit)
    held_out = dict(deviance.lines[1].get_xydata())
    assert held_out[fit.best_epoch] == pytest.approx(
        fit.held_out.deviance / fit.held_out.nobs, 1e-5
    )
    assert dict(error.lines[0].get_xydata())[fit.best_epoch] == fit.held_out_error
    assert rows_of(plots.graph(fit)) == ["input", *fit.graph.layers]


def test_other_rows_are_drawn_without_their_clusters():
    fit, some = gb.fit("y ~ x", DATA, cluster=np.arange(len(DATA)) // 2), DATA[:60]
    drawn = plots.effect_curve(fit, "x", data=some).lines[0].get_xydata()
    assert_allclose(drawn[[0, -1], 0], [some.x.min(), some.x.max()])
    assert_allclose(drawn[:, 1], fit.predict({"x": drawn[:, 0]}))
    observed = plots.calibration(fit, data=some, bins=1).lines[0].get_ydata()
    assert_allclose(observed, some.y.mean())


def test_a_matched_fits_band_has_no_error_of_a_level():
    """The sets' levels are conditioned away, so the origin of another variable cannot matter."""
    rows = DATA.assign(set=np.arange(len(DATA)) // 10, z=DATA["z"] + 2000)
    fit = gb.fit("y ~ x + z + strata(set)", rows)
    band = plots.terms(fit, "x")[0].collections[0].get_paths()[0].vertices
    end = band[band[:, 0] == band[:, 0].max(), 1]
    reach = rows["x"].max() - rows["x"].mean()
    assert_allclose([end.min(), end.max()], reach * fit.conf_int().loc["x"], rtol=1e-6)
