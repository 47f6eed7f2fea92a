"""The plots of a time to an event draw the numbers that the tables give."""

import numpy as np
import pytest
from lifetime_cases import NEW, ROWS
from numpy.testing import assert_allclose

import glmnet_bridge as gb

pyplot = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def at(line, time):
    return line.get_ydata()[np.searchsorted(line.get_xdata(), time, "right") - 1]


def band_at(band, time):
    x, y = band.get_paths()[0].vertices.T
    return y[x == time]


def test_curves_bands_and_numbers_at_risk():
    curves = gb.kaplan_meier("Surv(t, fate) ~ sex", ROWS)
    ax = gb.plots.survival(curves, cause="death")
    table = curves.cumulative_incidence("death", 10, intervals=True)
    assert_allclose([at(line, 10) for line in ax.lines], table["estimate"])
    assert np.isclose(band_at(ax.collections[0], 10), table["conf_high"].iloc[0]).any()
    printed = [int(text.get_text()) for text in ax.texts if text.xy[0] == 10]
    assert printed == curves.at_risk(10)[10].tolist()
    assert ax.get_ylabel() == "Cumulative incidence of death"
    with pytest.raises(ValueError, match="several causes"):
        gb.plots.survival(curves, risk=True)


def test_a_models_curves(tmp_path):
    fit = gb.fit("Surv(t, e) ~ x + arm + strata(sex)", ROWS)
    ax = gb.plots.survival(fit, by="arm", risk=True)
    assert_allclose(
        [at(line, 10) for line in ax.lines], fit.effect_curve("arm", time=10)["estimate"]
    )
    assert gb.plots.effects(fit, time=10, scale="ratio").get_xlabel().startswith("Risk ratio at 10")
    fit.save(tmp_path / "fit.gb")
    ax = gb.plots.survival(gb.load(tmp_path / "fit.gb"), NEW, alpha=None)
    assert_allclose([at(line, 10) for line in ax.lines], fit.survival(NEW, 10)[10])
    with pytest.raises(TypeError, match="a fit of Surv"):
        gb.plots.survival(gb.fit("e ~ x", ROWS))


def test_a_hazard_ratio_that_fades_is_drawn_so():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=3000)
    early = rng.exponential(size=3000) / np.exp(x)
    times = np.where(early < 0.4, early, 0.4 + rng.exponential(size=3000))
    fit = gb.fit("Surv(t, e) ~ x", {"t": times, "e": times > 0, "x": x})
    (ax,) = gb.plots.proportional_hazards(fit)
    curve = ax.lines[0].get_ydata()
    assert_allclose([curve[10], curve[50]], [1, 0], atol=0.25)
    assert ax.collections[0].get_offsets()[:, 1].mean() == pytest.approx(fit.params["x"], abs=1e-6)


def test_calibration_at_a_time():
    fit = gb.fit("Surv(t, fate) ~ sex", ROWS)
    predicted, observed = gb.plots.calibration(fit, time=20, cause="death").lines[0].get_data()
    curves = gb.kaplan_meier("Surv(t, fate) ~ sex", ROWS)
    assert_allclose(sorted(observed), sorted(curves.cumulative_incidence("death", 20)[20]))
    assert_allclose(predicted, sorted(fit.cumulative_incidence("death", NEW, 20)[20]))


@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_plots_of_means_are_refused_and_residuals_are_martingales(family):
    fit = gb.fit("Surv(t, e) ~ x", ROWS, family=family)
    for plot in (gb.plots.calibration, gb.plots.lift, gb.plots.roc):
        with pytest.raises(ValueError, match=r"time=|survival\(\)"):
            plot(fit)
    axes = gb.plots.residuals(fit)
    assert_allclose(axes[0].collections[0].get_offsets()[:, 1], fit.resid_martingale)


@pytest.mark.parametrize("fitter", [gb.kaplan_meier, gb.fit])
def test_no_curve_is_drawn_before_anyone_is_at_risk(fitter):
    aged = ROWS.assign(entry=ROWS.entry + 50, t=ROWS.t + 50)
    ax = gb.plots.survival(fitter("Surv(entry, t, e) ~ arm", aged))
    assert ax.get_xlim()[0] == aged.entry.min()


def test_a_path_of_causes_names_each_line_by_its_cause():
    ax = gb.plots.path(gb.fit_path("Surv(t, fate) ~ x", ROWS, n_lambdas=8))
    assert {text.get_text() for text in ax.get_legend().get_texts()} == {"death:x", "relapse:x"}
