import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plot_cases import DATA, fit_of, legend_of
from tariff_cases import BOOK, LAPSE, TEST, TRAIN, R, frequency

import glmnet_bridge as gb

pyplot = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def by(keys, **columns):
    return pd.DataFrame(columns).groupby(keys).sum()


def test_totals_by_a_column_that_the_model_lacks():
    fit, rows = frequency("age", TRAIN), TEST.assign(age=TEST.age.mask(TEST.index % 50 == 0))
    rows["area"] = rows.area.mask(rows.index % 7 == 0)
    with pytest.warns(gb.DataWarning, match="18 of the rows have missing values"):
        table, rows = fit.actual_expected("area", rows), rows.dropna(subset="age")
    assert table.index.tolist() == ["a", "b", "c", "(missing)"]
    wanted = by(rows.area.fillna("z"), years=rows.years, actual=rows.claims, mean=fit.predict(rows))
    assert_allclose(table[["exposure", "actual", "expected"]], wanted)
    assert_allclose(table.ratio, wanted["actual"] / wanted["mean"])
    with pytest.raises(gb.DataError, match="For 'area', pass the table as data="):
        fit.actual_expected("area")
    with pytest.raises(gb.DataError, match="Did you mean 'area'"):
        fit.actual_expected("aera", TEST)


def test_bands_have_equal_exposure_and_say_what_they_hold():
    book = BOOK.assign(years=BOOK.years * BOOK.age)
    table = frequency("band(age, [30])", book).actual_expected("age", bins=4)
    assert_allclose(table.exposure, book.years.sum() / 4, rtol=0.06)
    for band, actual in table.actual.items():
        assert actual == book.claims[book.age.between(*map(int, band.split(" to ")))].sum()
    own = frequency("band(age, [30])").actual_expected("band(age, [30])")
    assert own.ratio.to_dict() == pytest.approx({"<30": 1, ">=30": 1})


def test_rare_claims_get_the_exact_poisson_interval():
    rows = pd.DataFrame({"claims": np.arange(20_000) < 12, "g": np.arange(20_000) < 10_000}) * 1
    table = gb.fit("claims ~ 1", rows, family="poisson").actual_expected("g", rows)
    limits = table[["conf_low", "conf_high"]].mul(table.expected, axis=0)
    assert_allclose(limits.loc[1], R["exact"], rtol=1e-3)
    assert_allclose(limits.loc[0], [0, -np.log(0.025)], rtol=2e-3)


def test_intervals_count_clusters_and_copies():
    rows = TEST.reset_index().assign(n=3)
    copied, limits = pd.concat([rows] * 3), ["conf_low", "conf_high"]

    def table(data, **options):
        return frequency("1", TRAIN.reset_index().assign(n=3), **options).actual_expected(
            "area", data
        )

    assert_allclose(table(copied, cluster="index")[limits], table(rows)[limits])
    assert_allclose(table(rows, freq_weights="n"), table(copied))


def test_classes_and_signed_responses():
    table = gb.fit("area ~ fuel", BOOK, family="multinomial").actual_expected("fuel")
    assert_allclose(table.expected.unstack(), pd.crosstab(BOOK.area, BOOK.fuel))
    assert "ratio" not in gb.fit("I(age - 40) ~ fuel", BOOK, family="gaussian").actual_expected(
        "fuel"
    )


def test_the_one_way_chart_draws_rates_over_exposure():
    fit = frequency("age", TRAIN)
    ax = gb.plots.actual_expected(fit, "area", data=TEST)
    sums = by(TEST.area, years=TEST.years, actual=TEST.claims, mean=fit.predict(TEST))
    assert_allclose(ax.lines[0].get_ydata(), sums["actual"] / sums["years"])
    assert_allclose(ax.lines[1].get_ydata(), sums["mean"] / sums["years"])
    assert_allclose([bar.get_height() for bar in ax.figure.axes[1].patches], sums["years"])


def test_lift_ranks_by_rate_and_weights_by_exposure():
    fit = frequency("area", TRAIN)
    rates = fit.predict(TEST.assign(years=1))
    sums = by(rates, years=TEST.years, actual=TEST.claims)
    actual, predicted = gb.plots.lift(fit, data=TEST).lines
    assert_allclose(actual.get_ydata(), sums.actual / sums.years)
    assert_allclose(predicted.get_ydata(), sums.index)
    assert len(gb.plots.lift(frequency("1")).lines[0].get_ydata()) == 1
    long = frequency("power", BOOK.assign(years=BOOK.years * BOOK.power**2))
    assert_allclose(gb.plots.lift(long, bins=2).lines[0].get_xdata(), [0.25, 0.75], atol=0.003)


def test_double_lift_sorts_by_the_ratio():
    fits = {"old": frequency("fuel", TRAIN), "new": frequency("area", TRAIN)}
    old, new = (fit.predict(TEST) for fit in fits.values())
    sums = by((new / old).round(6), actual=TEST.claims, old=old, new=new, years=TEST.years)
    for ax in (
        gb.plots.double_lift(fits, data=TEST, bins=100),
        gb.plots.double_lift(gb.compare(fits, test=TEST), bins=100),
    ):
        for line, name in zip(ax.lines, sums.columns[:3], strict=True):
            assert_allclose(line.get_ydata(), sums[name] / sums.years)


def test_the_lorenz_curve_has_the_area_that_r_finds():
    ax = gb.plots.lorenz(frequency("area + age", TRAIN), data=TEST)
    x, y = ax.lines[0].get_data()
    assert 1 - np.diff(x) @ (y[1:] + y[:-1]) == pytest.approx(R["frequency"]["gini"])
    assert legend_of(ax) == [f"Gini {R['frequency']['gini']:.3f}"]


def test_net_benefit_by_its_definition():
    fit, at = gb.fit(LAPSE, TRAIN), [0.3, 0.5, 0.7]
    model, everyone, _ = gb.plots.decision_curve(fit, data=TEST, thresholds=at).lines
    for line, chances in ((model, fit.predict(TEST)), (everyone, 1)):
        true, false = TEST.lapsed == 1, TEST.lapsed == 0
        wanted = [((chances >= t) * (true - false * t / (1 - t))).mean() for t in at]
        assert_allclose(line.get_ydata(), wanted)
    fit = frequency("area + age", TRAIN)
    chosen = TEST[fit.predict(TEST) / TEST.years >= 1.5]
    drawn = gb.plots.decision_curve(fit, data=TEST, thresholds=[1.5]).lines[0].get_ydata()
    assert_allclose(drawn, (chosen.claims - 1.5 * chosen.years).sum() / TEST.years.sum())


@pytest.mark.parametrize("plot", ["lift", "double_lift", "lorenz", "decision_curve", "one way"])
def test_users_text_stays_text(plot):
    if plot == "one way":
        ax = gb.plots.actual_expected({r"$\no$": fit_of("network")}, "g")
    else:
        ax = getattr(gb.plots, plot)(fit_of("comparison"))
    ax.figure.draw_without_rendering()
    assert any(r"$\no$" in text for text in legend_of(ax))


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: gb.plots.double_lift(fit_of("glm")), "two models"),
        (lambda: gb.plots.decision_curve(fit_of("multinomial")), "one event"),
        (lambda: gb.plots.decision_curve(fit_of("glm"), thresholds=[20]), "below 1"),
        (lambda: gb.plots.lorenz(gb.fit("x ~ z", DATA, family="gaussian")), "never negative"),
        (lambda: gb.plots.actual_expected(fit_of("multinomial"), "x"), "For classes"),
        (lambda: gb.plots.lift({1: frequency("1"), 2: fit_of("poisson")}), "different units"),
        (
            lambda: gb.plots.double_lift({1: frequency("1"), 2: frequency("1", TEST)}),
            "different rows",
        ),
    ],
)
def test_refusals_leave_no_figure(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
    assert not pyplot.get_fignums()
