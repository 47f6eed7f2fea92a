"""What an additive model's results say, and the plot of its terms."""

import pandas as pd
import pytest
from additive_cases import DATA, gaussian
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose, assert_array_equal

import glmnet_bridge as gb

FORMULA = "count ~ g + v + s(x) + s(z, by=g)"
FIT = gb.fit(FORMULA, DATA, family="poisson", exposure="years")


def test_only_unpenalised_coefficients_are_shown():
    names = ["Intercept", "g[T.b]", "g[T.c]", "v"]
    for table in (FIT.params, FIT.bse, FIT.tidy(), FIT.conf_int(), FIT.cov_params()):
        assert table.index.tolist() == names
    assert FIT.model.exog_names == names
    assert FIT.t_test("v = 0").tidy()["pvalue"].item() == pytest.approx(FIT.pvalues["v"])
    assert FIT.edf == pytest.approx(4 + FIT.smooths["edf"].sum())
    assert FIT.df_resid == pytest.approx(len(DATA) - FIT.edf)
    influence = FIT.get_influence()
    assert influence.hat_matrix_diag.sum() == pytest.approx(FIT.edf)
    assert influence.dfbetas.shape == (len(DATA), 4)
    assert "Additive" in FIT.summary().title
    assert "s(z, by=g)[c]" in FIT.summary().as_text()


def test_a_glm_has_no_smooths():
    fit = gaussian("level ~ x + g")
    assert (fit.edf, fit.df_model, fit.smooths.shape) == (4, 3, (0, 4))
    assert not hasattr(fit, "share")


def test_anova_has_a_row_for_each_term():
    table = FIT.anova()
    assert table.index.tolist() == ["g", "v", "s(x)", "s(z, by=g)"]
    assert table.loc["g", "pvalue"] == pytest.approx(FIT.wald_test("g[T.b], g[T.c]").pvalue)
    assert table.loc["s(x)", "pvalue"] == FIT.smooths.loc["s(x)", "pvalue"]
    assert table.loc["s(z, by=g)", "df"] == pytest.approx(FIT.smooths["df"][1:].sum())


def test_a_curve_is_tested_against_its_line():
    line = gaussian("level ~ x + v")
    assert gb.anova(gaussian("level ~ s(x) + v"), line)["pvalue"].iloc[-1] < 1e-10
    assert gb.anova(gaussian("level ~ x + s(v)"), line)["pvalue"].iloc[-1] > 0.05
    with pytest.raises(gb.DataError, match="not nested"):
        gb.anova(gaussian("level ~ s(x)"), line)


@pytest.mark.parametrize(
    "fit",
    [
        FIT,
        gaussian("level ~ g * x + offset(v)"),
        gb.fit_path("binary ~ g + x", DATA).at(0.01),
        gb.fit("kind ~ g + s(x)", DATA, family="multinomial"),
    ],
)
def test_terms_add_up_to_the_linear_predictor(fit):
    new = DATA.assign(x=DATA["x"].mask(DATA.index == 1))[:9]
    terms, linear = fit.predict(new, "terms"), fit.predict(new, "linear")
    sums = terms.sum(axis=1) if linear.ndim == 1 else terms.T.groupby(level=0).sum().T
    assert_allclose(sums.drop(1), linear.drop(1), atol=1e-12)
    assert terms.loc[1].isna().all()


def test_terms_are_centred_curves_and_plain_products():
    terms = FIT.predict(which="terms")
    assert terms.columns.tolist() == ["Intercept", "g", "v", "s(x)", "s(z, by=g)", "(offset)"]
    assert terms["s(x)"].mean() == pytest.approx(0, abs=1e-12)
    assert_allclose(terms["v"], FIT.params["v"] * DATA["v"])
    with pytest.raises(ValueError, match="distil"):
        gb.fit("binary ~ x", DATA, hidden=2, penalty=1).predict(which="terms")


def test_effects_go_through_the_curve():
    above, below = (FIT.predict(DATA.assign(x=DATA["x"] + h)) for h in (1e-6, -1e-6))
    slope = FIT.effects("x")["estimate"].item()
    assert slope == pytest.approx((above - below).mean() / 2e-6, rel=1e-5)
    fit = gaussian("level ~ s(x)")
    curve, wanted = fit.effect_curve("x", [0.2, 0.7]), fit.get_prediction({"x": [0.2, 0.7]})
    assert_allclose(curve[["estimate", "std_error"]].T, [wanted.predicted, wanted.se])


def test_compare_refits_the_smooths():
    fits = {"line": gaussian("level ~ x"), "curve": gaussian("level ~ s(x) + s(band) + s(x, z)")}
    assert gb.compare(fits).table.loc["curve", "conf_high"] < 0


def test_the_nonlinearity_test_asks_about_what_the_smooths_leave():
    assert gaussian("level ~ g + s(x) + s(z)", weights="w").nonlinearity_test().pvalue > 0.01
    assert gaussian("surface ~ s(v) + s(x) + s(z)").nonlinearity_test().pvalue < 1e-10


def test_a_saved_model_is_whole(tmp_path):
    fit = gaussian(
        "level ~ g + s(date, by=g) + s(band, shape='convex') + s(hour, z, period=(24, None))"
    )
    fit.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    assert str(loaded.summary()) == str(fit.summary())
    assert_array_equal(loaded.get_prediction(DATA).se, fit.get_prediction(DATA).se)
    pd.testing.assert_frame_equal(loaded.anova(), fit.anova())
    refitted = loaded._refit(loaded.with_data(DATA)._rows().frame.refit_on(slice(None)))
    assert refitted.deviance == pytest.approx(fit.deviance)
    with pytest.raises(gb.DataError, match="not the rows"):
        loaded.with_data(DATA.assign(hour=DATA["hour"] + 1))


def test_the_plot_draws_each_terms_own_numbers():
    fit = gaussian("level ~ g + v + I(v**2) + s(x)")
    curve, factor, square = gb.plots.terms(fit)
    x, height = curve.lines[-1].get_data()
    terms = fit.predict({"x": x, "v": 0 * x, "g": ["a"] * len(x)}, "terms")
    assert_allclose(height, terms["s(x)"], atol=1e-12)
    assert_allclose(factor.lines[-1].get_ydata(), [0, *fit.params[1:3]])
    assert square.get_title() == "v + I(v ** 2)"


def test_a_flag_is_drawn_as_a_factor_is():
    data = DATA.assign(flag=1 * (DATA["v"] > DATA["v"].median()))
    fit = gb.fit("level ~ flag + x + x:flag", data, family="gaussian")
    flag, _, slopes = gb.plots.terms(fit)
    assert flag.lines[-1].get_linestyle() == "None"
    assert [text.get_text() for text in flag.get_xticklabels()] == ["0", "1"]
    assert_allclose(flag.lines[-1].get_ydata(), [0, fit.params["flag"]])
    x, height = slopes.lines[-1].get_data()
    assert_allclose(height, x * fit.params["x:flag"])


def test_a_long_title_is_wrapped_whole_over_its_panel():
    name = "years_since_first_registration"
    data = DATA.rename(columns={"v": name})
    fit = gb.fit(f"level ~ {name} + I({name} ** 2) + x", data, family="gaussian")
    ax, neighbour = gb.plots.terms(fit)
    assert " ".join(ax.get_title().split()) == f"{name} + I({name} ** 2)"
    ax.figure.draw_without_rendering()
    assert 0 < ax.title.get_window_extent().x0 < ax.title.get_window_extent().x1 < neighbour.bbox.x0


def test_a_lone_curves_band_is_that_of_the_prediction():
    fit = gb.fit("binary ~ s(x)", DATA)
    (ax,) = gb.plots.terms(fit, alpha=0.1)
    limits = fit.get_prediction({"x": ax.lines[-1].get_xdata()}, "linear").conf_int(0.1)
    band = ax.collections[0].get_paths()[0].vertices[:, 1] + fit.params["Intercept"]
    assert_allclose([band.min(), band.max()], [limits.min(), limits.max()])


def test_the_plot_has_a_panel_for_every_kind_of_term():
    data = DATA.rename(columns={"v": "$v^$"})
    formula = "kind ~ g + s(x, z) + s(date) + g:`$v^$` + hour:z + hour:z:w"
    axes = gb.plots.terms(gb.fit(formula, data, family="multinomial"))
    axes[0].figure.draw_without_rendering()
    assert len(axes) == 11
    assert [ax.get_title()[:10] for ax in axes[:2]] == ["1: s(x, z)", "2: s(x, z)"]
    _, given = plt.subplots()
    assert gb.plots.terms(FIT, "s(x)", ax=given)[0] is given
    with pytest.raises(ValueError, match=r"Did you mean 's\(x\)'"):
        gb.plots.terms(FIT, "s(X)")
