"""What random effects mean, and what their results say."""

import numpy as np
import pandas as pd
import pytest
from additive_cases import gaussian, notes_of
from grouped_cases import DATA
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import glmnet_bridge as gb
from glmnet_bridge.linalg.crossed import CrossedFactor, Levels, Pattern

FIT = gb.fit("count ~ g + x + (x | a) + (1 | b)", DATA, family="poisson", exposure="w")


@pytest.mark.parametrize("widths", [(1,), (3,), (1, 1), (2, 3, 1)])
def test_the_factor_is_that_of_the_dense_matrix(widths):
    rng = np.random.default_rng(0)
    pattern = Pattern([Levels(rng.integers(0, 6, 40), 7, width) for width in widths])
    values, weights = rng.normal(size=(40, sum(widths))), rng.random(40)
    factor = CrossedFactor(pattern, values, weights[:, None] * values, np.ones(pattern.size))
    z = pattern.matrix(values).toarray()
    inverse = np.linalg.inv(z.T * weights @ z + np.eye(z.shape[1]))
    root, spread = factor.inverse_parts()
    assert factor.logdet() == pytest.approx(-np.linalg.slogdet(inverse)[1])
    assert_allclose(factor.solve(np.eye(len(inverse))), inverse, atol=1e-12)
    assert_allclose(factor.inverse_diagonal(), inverse.diagonal())
    assert_allclose(factor.row_products(), np.take_along_axis(z @ inverse, pattern.slots, 1))
    assert_allclose(root.T @ root + spread @ factor.corner_inverse @ spread.T, inverse, atol=1e-12)


def test_a_balanced_layout_gives_the_analysis_of_variance():
    y = np.random.default_rng(0).normal(size=(8, 5)) + 100 * np.arange(8)[:, None] ** 2
    fit = gaussian("y ~ (1 | g)", {"y": y.ravel(), "g": np.repeat(np.arange(8), 5)})
    within, between = y.var(axis=1, ddof=1).mean(), y.mean(axis=1).var(ddof=1)
    assert_allclose(fit.variance_components["variance"], [between - within / 5, within], rtol=1e-4)
    assert fit.icc.item() == pytest.approx(1 - within / (between + 0.8 * within))
    assert fit.pvalues.item() == pytest.approx(
        stats.ttest_1samp(y.mean(axis=1), 0).pvalue, rel=0.01
    )


@pytest.mark.parametrize("family", ["gaussian", "poisson", "negative_binomial"])
def test_frequency_weights_are_repeated_rows(family):
    formula, repeated = (
        "spread ~ x + (1 | a) + (1 | b)",
        DATA.loc[DATA.index.repeat(DATA["copies"])],
    )
    one = gb.fit(formula, DATA, family=family, freq_weights="copies")
    other = gb.fit(formula, repeated, family=family)
    assert_allclose([one.params, one.bse], [other.params, other.bse], rtol=1e-4)
    assert one.llf == pytest.approx(other.llf)
    assert_allclose(one.random_effects["a"], other.random_effects["a"], atol=1e-5)


def test_a_slopes_origin_and_units_change_nothing():
    far = gaussian("level ~ x + (x | a)", DATA.assign(x=1e3 * DATA["x"] + 2e6), reml=False)
    assert far.llf == pytest.approx(gaussian("level ~ x + (x | a)", DATA, reml=False).llf)


def test_a_variance_of_zero_is_named_and_leaves_the_glm():
    data = DATA.assign(y=DATA["level"] - DATA.groupby("b")["level"].transform("mean"))
    fit, glm = gaussian("y ~ x + (1 | b)", data), gaussian("y ~ x", data)
    assert fit.converged
    assert fit.singular == ["the variance of b: Intercept is zero"]
    assert_allclose(fit.tidy(), glm.tidy(), rtol=1e-6)
    assert "Singular fit" in notes_of(fit)
    assert gb.anova(glm, fit)["pvalue"].iloc[1] == pytest.approx(1)


def test_a_variance_of_zero_has_an_upper_limit_and_its_effects_have_errors(tmp_path):
    """With equal group means, REML's criterion is (G - 1) log(1 + mσ² / φ) plus a constant."""
    y = np.random.default_rng(0).normal(size=(8, 5))
    y -= y.mean(axis=1, keepdims=True)
    fit = gaussian("y ~ (1 | g)", {"y": y.ravel(), "g": np.repeat(np.arange(8), 5)})
    fit.save(tmp_path / "fit.gb")
    limit = np.sqrt(fit.scale * np.expm1(1.96**2 / 7) / 5)
    prior = (limit / 1.96) ** 2
    shrinkage = prior / (prior + fit.scale / 5)
    error = np.sqrt(prior * (1 - shrinkage + shrinkage / 8))
    for each in (fit, gb.load(tmp_path / "fit.gb")):
        assert each.variance_components["conf_high"].iloc[0] == pytest.approx(limit, rel=0.01)
        assert_allclose(each.random_effects["g"]["std_error"], error, rtol=0.01)
        unseen = each.get_prediction({"g": [99]}).summary_frame()
        assert unseen["mean_se"].item() == pytest.approx(np.sqrt(fit.scale / 40 + prior), rel=0.01)


@pytest.mark.parametrize("ratio", [1.002, 1.005, 1.01, 1.02])
def test_a_variance_just_above_zero_is_found(ratio):
    """The search passes close to zero, which is a saddle. `ratio` is that of the mean squares."""
    within, between = np.linspace(-1, 1, 12), np.linspace(-1, 1, 8)
    y = within / within.std(ddof=1) + np.sqrt(ratio / 12) * between[:, None] / between.std(ddof=1)
    fit = gaussian("y ~ (1 | g)", {"y": y.ravel(), "g": np.repeat(np.arange(8), 12)})
    assert fit.converged
    assert fit.n_iter < 20
    assert_allclose(fit.variance_components["variance"], [(ratio - 1) / 12, 1], atol=1e-5)


def test_a_correlation_of_one_is_named():
    rng = np.random.default_rng(0)
    g, x, noise = np.repeat(np.arange(10), 4), np.tile([0, 0, 1, 1], 10), np.tile([1, -1], 20)
    fit = gaussian(
        "y ~ x + (x | g)", {"y": 3 * rng.normal(size=10)[g] * (1 + x) + noise, "x": x, "g": g}
    )
    assert fit.converged
    assert fit.singular == ["the correlation in (x | g) is +1"]
    assert fit.random_correlations.item() == pytest.approx(1)


def test_counts_with_no_extra_spread_have_an_infinite_theta():
    data = DATA.assign(y=np.random.default_rng(0).binomial(8, 0.2 + DATA["a"] / 50))
    with pytest.warns(gb.ConvergenceWarning, match="no overdispersion"):
        fit = gb.fit("y ~ x + (1 | a)", data, family="negative_binomial")
    assert fit.llf == pytest.approx(gb.fit("y ~ x + (1 | a)", data, family="poisson").llf)


def test_a_variance_is_tested_against_its_boundary():
    fits = [gaussian(f"level ~ x{more}", DATA) for more in ("", " + (1 | b)", " + (x | b)")]
    table = gb.anova(*fits[::-1])
    first, second = table["statistic"][1:]
    assert min(first, second) > 0.01
    assert table["pvalue"].iloc[1] == pytest.approx(stats.chi2.sf(first, 1) / 2, abs=0)
    assert table["pvalue"].iloc[2] == pytest.approx(stats.chi2.sf(second, [1, 2]).mean())
    assert gb.anova(*fits[1:]).columns.name == "by REML"
    with pytest.raises(gb.DataError, match="not nested"):
        gb.anova(fits[1], gaussian("level ~ x + (x | a)", DATA))


def test_predictions_for_seen_and_unseen_levels():
    new = pd.DataFrame({"g": "p", "x": 2.0, "w": 1.0, "a": [3, 99, 99], "b": ["b", "b", "new"]})
    fixed, effects = FIT.params["Intercept"] + 2 * FIT.params["x"], FIT.random_effects
    of_a, of_b = effects["a"]["estimate"][:, 3] @ [1, 2], effects["b"]["estimate"]["b"]
    assert_allclose(FIT.predict(new, "linear"), fixed + np.array([of_a + of_b, of_b, 0]))
    assert_allclose(FIT.predict(new[["g", "x", "w"]], "linear", random=False), fixed)
    assert_allclose(FIT.predict(random=False), FIT.predict(DATA.assign(a=0, b="new")))
    assert_allclose(FIT.predict(new, "terms").sum(axis=1), FIT.predict(new, "linear"))
    assert effects["b"]["rows"].to_dict() == DATA["b"].value_counts().to_dict()


def test_effects_say_that_they_are_conditional():
    table = FIT.effects(random=True)
    assert (table.index.tolist(), table.columns.name) == (
        ["g[q]", "g[r]", "x"],
        "given each group's effect",
    )
    above, below = (FIT.predict(DATA.assign(x=DATA["x"] + h)).mean() for h in (1e-5, -1e-5))
    assert table["estimate"]["x"] == pytest.approx((above - below) / 2e-5, rel=1e-6)


def test_compare_says_what_it_holds_out():
    fits = {"glm": gaussian("level ~ x", DATA), "mixed": gaussian("level ~ x + (1 | a)", DATA)}
    by_row, by_group = gb.compare(fits), gb.compare(fits, groups="a")
    assert "Single rows are held out" in notes_of(by_row)
    assert "Whole groups are held out" in notes_of(by_group)
    assert by_row.table["conf_high"]["mixed"] < 0 < by_group.table["conf_high"]["mixed"]


def test_smooths_combine_with_random_effects():
    data = DATA.assign(y=DATA["level"] + np.sin(2 * DATA["x"]))
    plain = data.assign(y=data["y"] - data.groupby("c")["y"].transform("mean"))
    with_none, alone = gaussian("y ~ s(x) + (1 | c)", plain), gaussian("y ~ s(x)", plain)
    assert with_none.singular
    assert_allclose(with_none.smooths, alone.smooths, rtol=1e-3, atol=1e-9)
    counts = gb.fit("spread ~ s(x) + s(w) + (1 | a)", DATA, family="poisson")
    assert counts.converged
    assert counts.smooths["pvalue"]["s(x)"] < 1e-6
    assert len(gb.plots.terms(counts)) == 2


def test_separated_and_aliased_fixed_effects_are_named():
    data = DATA.assign(y=DATA["binary"].where(DATA["g"] != "r", 0), twice=2 * DATA["x"])
    with pytest.warns(gb.SeparationWarning), pytest.warns(gb.AliasingWarning):
        fit = gb.fit("y ~ g + x + twice + (1 | a)", data)
    rest = gb.fit("y ~ g + x + (1 | a)", data[data["g"] != "r"])
    assert_allclose(fit.tidy().loc[rest.params.index], rest.tidy(), rtol=1e-3)


def test_a_saved_model_is_whole(tmp_path):
    fit = gaussian("level ~ x + s(w) + (x || a) + (1 | b/c)", DATA)
    fit.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    assert str(loaded.summary()) == str(fit.summary())
    assert_allclose(loaded.get_prediction(DATA).se, fit.get_prediction(DATA).se, rtol=1e-14)
    pd.testing.assert_frame_equal(loaded.random_effects["b:c"], fit.random_effects["b:c"])
    assert_allclose(loaded.with_data(DATA[::-1]).fittedvalues[::-1], fit.fittedvalues)


def test_the_caterpillar_is_in_order():
    intercepts, slopes, of_b = gb.plots.caterpillar(FIT)
    wanted = FIT.random_effects["b"]["estimate"].sort_values()
    assert_array_equal(of_b.lines[0].get_xdata(), wanted)
    assert [label.get_text() for label in of_b.get_yticklabels()] == wanted.index.tolist()
    assert (intercepts.get_title(), slopes.get_title()) == ("a: Intercept", "a: x")
    assert len(gb.plots.residuals(FIT)) == 3


def test_gaps_in_a_grouping_are_pointed_out():
    with pytest.warns(gb.DataWarning, match="'b' is missing in 3 of the rows"):
        fit = gaussian("level ~ (1 | b)", DATA.assign(b=DATA["b"].mask(DATA.index < 3)))
    assert fit.n_dropped == 3


def test_a_bar_inside_a_call_is_pythons():
    fit = gaussian("level ~ I((x > 3) | (w > 2)) + (1 | a)", DATA)
    assert fit.params.index[1] == "I((x > 3) | (w > 2))[T.True]"


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("(1 | one)", {}, "has one level"),
        ("(1 | row)", {}, "cannot be told from the residual's"),
        ("(1 | a):x", {}, r"write \(x \| g\)"),
        ("x | a", {}, "goes in brackets"),
        ("(1 | a | b)", {}, "one bar"),
        ("(0 | a)", {}, "needs terms"),
        ("(1 | aa)", {}, "Did you mean 'a'"),
        ("(s(x) | a)", {}, "cannot hold"),
        ("(1 | level)", {}, "also on the right"),
        ("(x + I(2 * x) | a)", {}, "collinear"),
        ("(C(a) | b)", {}, "over the limit of 12"),
        ("(1 | a)", {"cluster": "b"}, "rows in several clusters"),
        ("(1 | a)", {"method": "gd"}, "cannot be combined"),
        ("(1 | a)", {"quadrature": 5}, "no dispersion"),
        ("(x + w | a)", {"family": "poisson", "quadrature": 25}, "15,625 points"),
        ("(1 | a)", {"family": "quasipoisson"}, "a likelihood"),
        ("(1 | a)", {"family": "poisson", "reml": True}, "needs the Gaussian"),
        ("x", {"reml": False}, "is for random effects"),
    ],
)
def test_bad_models_are_refused(terms, options, message):
    data = DATA.assign(one=1, row=DATA.index, level=DATA["count"])
    with pytest.raises(ValueError, match=message):
        gb.fit(f"level ~ {terms}", data, **{"family": "gaussian", **options})


@pytest.mark.parametrize(
    "name",
    [
        "vif",
        "get_influence",
        "nonlinearity_test",
        "overdispersion_test",
        "interactions",
        "pseudo_rsquared",
    ],
)
def test_what_ignores_the_groups_is_refused(name):
    with pytest.raises(ValueError, match="do not allow for random effects"):
        getattr(FIT, name)()


def test_a_variance_is_not_left_at_a_local_optimum_of_zero():
    """The exact likelihood is maximised from the generating values."""
    rng, g = np.random.default_rng(22), np.arange(80) // 10
    x = rng.normal(5, 1, 80)
    data = {"g": g, "x": x, "y": (x - 5) * rng.normal(0, 1, 8)[g] + rng.normal(size=80)}
    fit, same = gaussian("y ~ x + (x || g)", data, reml=False), np.equal.outer(g, g)

    def llf(variances):
        columns, (first, slope, noise) = np.c_[np.ones(80), x], np.exp(variances)
        covariance = same * (first + slope * np.outer(x, x)) + noise * np.eye(80)
        pulled = np.linalg.solve(covariance, columns)
        mean = columns @ np.linalg.solve(pulled.T @ columns, pulled.T @ data["y"])
        return stats.multivariate_normal.logpdf(data["y"], mean, covariance)

    best = optimize.minimize(lambda at: -llf(at), np.log([25, 1, 1]))
    assert fit.llf == pytest.approx(-best.fun, abs=1e-5)


def test_labels_that_have_lost_their_type_are_not_taken_for_new_groups():
    fit = gaussian("level ~ (1 | a)", DATA.astype({"a": str}))
    with pytest.raises(gb.DataError, match="'a' was text when the model was fitted"):
        fit.predict(DATA)


def test_weights_leave_no_one_intraclass_correlation():
    assert gaussian("level ~ (1 | a)", DATA, weights="w").icc.isna().all()


def test_side_by_side_shows_the_groups_and_marks_reml():
    fits = [gaussian("level ~ x", DATA), gaussian("level ~ x + (1 | a)", DATA)]
    rows = {name: cells for name, *cells in gb.side_by_side(fits).body[0].rows}
    assert rows["Groups, a"] == ["", "30"]
    assert rows["SD, Residual"] == ["", f"{fits[1].scale ** 0.5:.3f}"]
    assert [cell.endswith("(REML)") for cell in rows["AIC"]] == [False, True]


@pytest.mark.parametrize("slope", [0, 1])
def test_a_response_with_no_residual_variance_is_refused(slope):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(20), 5)
    data = pd.DataFrame({"g": group, "x": rng.normal(size=100)})
    data["y"] = rng.normal(size=20)[group] + slope * data["x"]
    with pytest.raises(gb.DataError, match="no residual variance"):
        gaussian("y ~ x + (1 | g)", data)


@pytest.mark.parametrize("ratio", [1.005, 1.2])
def test_a_variance_just_above_zero_has_the_likelihoods_upper_limit(ratio):
    """REML's criterion is explicit in the ratio of the two expected mean squares."""
    within, between = np.linspace(-1, 1, 12), np.linspace(-1, 1, 8)
    y = within / within.std(ddof=1) + np.sqrt(ratio / 12) * between[:, None] / between.std(ddof=1)
    fit = gaussian("y ~ (1 | g)", {"y": y.ravel(), "g": np.repeat(np.arange(8), 12)})

    def criterion(expected):
        return 7 * np.log(expected) + 95 * np.log(88 + 7 * ratio / expected)

    most = optimize.brentq(lambda each: criterion(each) - criterion(ratio) - 1.96**2, ratio, 100)
    limit = np.sqrt((most - 1) / 12)
    assert fit.variance_components["conf_high"].iloc[0] == pytest.approx(limit, rel=0.03)


@pytest.mark.parametrize("ratio", [300, 3000])
@pytest.mark.parametrize("terms", ["(1 | g) + (1 | h)", "(1 | g/h)", "(1 + x || g)"])
def test_a_small_variance_is_found_beside_a_vast_one(terms, ratio):
    rng = np.random.default_rng(0)
    g, h = rng.integers([[8], [10]], size=(2, 200))
    x = rng.normal(size=200)
    of_large = np.eye(8)[g]
    of_small = {
        "(1 | g) + (1 | h)": np.eye(10)[h],
        "(1 | g/h)": np.eye(80)[10 * g + h],
        "(1 + x || g)": of_large * x[:, None],
    }[terms]
    y = x + of_large @ rng.normal(0, ratio, 8) + rng.normal(size=200)
    y += of_small @ rng.normal(0, 0.4, of_small.shape[1])

    def restricted_criterion(log_ratios):
        """Minus the REML log-likelihood, from the QR form of penalised least squares."""
        random = np.c_[of_large * np.exp(log_ratios[0]), of_small * np.exp(log_ratios[1])]
        rows = np.c_[random, np.ones(200), x, y]
        prior = np.eye(random.shape[1], rows.shape[1])
        *pivots, residual = np.abs(np.linalg.qr(np.r_[rows, prior], "r").diagonal())
        return np.log(pivots).sum() + 99 * (1 + np.log(2 * np.pi * residual**2 / 198))

    best = optimize.minimize(restricted_criterion, np.log([ratio, 0.4]), method="Nelder-Mead")
    fit = gb.fit(f"y ~ x + {terms}", {"y": y, "x": x, "g": g, "h": h}, family="gaussian")
    assert_allclose(fit.llf, -best.fun, atol=1e-4)
    assert (fit.variance_components["sd"] > 0.1).all()


def test_correlated_effects_are_found_beside_a_vast_variance():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.integers(10, size=(250, 2)), columns=["g", "h"])
        data["x"] = rng.normal(size=250)
        data["y"] = rng.normal(size=250) + rng.normal(0, 0.3, 10)[data.h] * (1 - data.x)
        data["y"] += rng.normal(0, 800, 10)[data.g]
        # So vast a variance shrinks nothing, and its effects might as well be fixed.
        fit, fixed = (
            gb.fit(f"y ~ x + (1 + x | h) + {term}", data, family="gaussian")
            for term in ("(1 | g)", "C(g)")
        )
        assert_allclose(fit.bse["x"], fixed.bse["x"], rtol=0.01)
