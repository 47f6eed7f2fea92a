"""What a smooth means, on every kind of row and under every option."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from additive_cases import DATA, gaussian, notes_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import isotonic_regression, minimize

import glmnet_bridge as gb
from glmnet_bridge.fitting import problem

GRID = pd.DataFrame({"x": np.linspace(-0.05, 1.05, 500)})


def assert_same(one, other, rtol=1e-5):
    assert_allclose(one.params, other.params, rtol=rtol)
    assert_allclose(one.bse, other.bse, rtol=rtol)
    assert_allclose(one.smooths, other.smooths, rtol=100 * rtol, atol=1e-8)


def test_frequency_weights_are_repeated_rows():
    formula, repeated = "count ~ g + s(x) + s(z, v)", DATA.loc[DATA.index.repeat(DATA["copies"])]
    weighted = gb.fit(formula, DATA, family="poisson", freq_weights="copies")
    assert_same(weighted, gb.fit(formula, repeated, family="poisson"))


@pytest.mark.parametrize("options", [{}, {"cluster": "site"}, {"family": "negative_binomial"}])
def test_partitions_give_the_same_fit(options):
    formula = "spread ~ g + s(x, by=g) + s(hour, period=24) + ns(z, 3) + poly(v, 3)"
    options = {"family": "poisson", **options}
    with dask.config.set(scheduler="synchronous"):
        found = gb.fit(formula, dd.from_pandas(DATA, 3), **options)
        assert_same(found, whole := gb.fit(formula, DATA, **options))
        assert_allclose(
            found.predict(which="terms").compute(), whole.predict(which="terms"), 0, 1e-5
        )


def test_many_rows_take_a_shortcut_to_the_same_fit(monkeypatch):
    rng = np.random.default_rng(0)
    x, z = rng.random((2, 70_000))
    data = {"x": x, "z": z, "y": rng.poisson(np.exp(np.sin(9 * x) + z - 2))}
    quick = gb.fit("y ~ s(x) + s(z)", data, family="poisson")
    monkeypatch.setattr(problem, "_LEAST_SAMPLE", 10**6)
    exact = gb.fit("y ~ s(x) + s(z)", data, family="poisson").get_prediction(which="linear")
    assert np.abs((quick.predict(which="linear") - exact.predicted) / exact.se).max() < 0.02


def test_a_date_is_its_days():
    days = (DATA["date"] - pd.Timestamp("1970-01-01")).dt.days
    for dated, plain in [("", ""), (", period=pd.Timedelta(days=9000)", ", period=9000")]:
        one, other = (
            gaussian(f"level ~ s(date{dated})"),
            gaussian(f"level ~ s(days{plain})", DATA.assign(days=days)),
        )
        assert_allclose(one.fittedvalues, other.fittedvalues, atol=1e-9)


@pytest.mark.parametrize("scale", [1e-80, 1e80])
def test_units_do_not_matter(scale):
    found = gaussian("level ~ s(x)", DATA.assign(x=DATA["x"] * scale, level=DATA["level"] * 1e9))
    assert_allclose(found.fittedvalues / 1e9, gaussian("level ~ s(x)").fittedvalues, atol=1e-6)


def test_the_level_of_the_response_does_not_matter():
    assert gaussian("I(level + 1e10) ~ s(x)").edf == pytest.approx(
        gaussian("level ~ s(x)").edf, 1e-3
    )


@pytest.mark.parametrize("seed", [1, 2])
def test_a_bend_among_crowded_knots_is_found(seed):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(0, 3, 2000)
    assert gaussian("y ~ s(x)", {"x": x, "y": np.sin(np.log(x)) + rng.normal(0, 0.3, 2000)}).edf > 8
    x = np.r_[rng.random(499), 1e6]
    assert gaussian("y ~ s(x)", {"x": x, "y": np.sin(6 * x) + rng.normal(0, 0.3, 500)}).edf > 6


def test_theta_is_that_of_the_shaped_curve():
    data = DATA.assign(y=np.random.default_rng(0).poisson(np.exp(2 - 3 * DATA["x"] ** 2)))
    flat = gb.fit("y ~ v + s(x, shape='increasing')", data, family="negative_binomial")
    without = gb.fit("y ~ v", data, family="negative_binomial")
    assert flat.family.theta == pytest.approx(without.family.theta, rel=1e-4)
    assert flat.smooths["edf"].item() == pytest.approx(0, abs=1e-6)


def test_rows_with_gaps_are_dropped():
    holed = DATA.assign(x=DATA["x"].mask(DATA["v"] > 1))
    formula = "level ~ g + s(x, by=g) + s(log(z), by=x) + s(x, period=2)"
    assert_same(gaussian(formula, holed), gaussian(formula, holed.dropna()))


def test_a_curve_goes_on_straight_and_far_rows_are_named():
    fit = gaussian("level ~ s(x)")
    fit.predict({"x": [-0.05, 1.05]})
    with pytest.warns(gb.DataWarning, match=r"3 of the values of 'x', whose range was 0\.0"):
        beyond = fit.predict({"x": [DATA["x"].max() - 1e-7, DATA["x"].max(), 2, 3, 1e100]})
    slopes = np.diff(beyond) / np.diff([DATA["x"].max() - 1e-7, DATA["x"].max(), 2, 3, 1e100])
    assert_allclose(slopes, slopes[0], rtol=1e-6)
    with pytest.warns(gb.DataWarning, match="range was 2020-"):
        gaussian("level ~ s(date)").predict({"date": [pd.Timestamp("2100-01-01")]})


def test_a_cycle_repeats():
    means = gaussian("daily ~ s(hour, period=24)").predict({"hour": [-21, 3, 2403, 0, 24 - 1e-9]})
    assert_allclose(means[:3], means[1])
    assert means[3] == pytest.approx(means[4])


def test_few_values_lower_k():
    fit = gaussian("level ~ s(few)", DATA.assign(few=np.rint(3 * DATA["x"])))
    assert "'few' has few distinct values, so s(few) has k=4, not 10" in notes_of(fit)
    flags = DATA.assign(flag=1.0 * (DATA["x"] > 0.5))
    line, two = gaussian("level ~ flag", flags), gaussian("level ~ s(flag)", flags)
    assert_allclose(two.fittedvalues, line.fittedvalues)
    assert two.smooths["pvalue"].item() == pytest.approx(line.pvalues["flag"])


def test_a_basis_that_is_too_small_is_pointed_out():
    fast = DATA.assign(y=np.sin(40 * DATA["x"]) + DATA["v"] / 3)
    assert "k looks too small for s(x)" in notes_of(gaussian("y ~ s(x)", fast))
    assert "too small" not in notes_of(gaussian("y ~ s(x, k=40)", fast))
    assert "too small" not in notes_of(gaussian("I(2 * x) ~ s(x)"))


@pytest.mark.parametrize(
    ("shape", "order", "sign"),
    [("increasing", 1, 1), ("decreasing", 1, -1), ("convex", 2, 1), ("concave", 2, -1)],
)
@pytest.mark.parametrize(("response", "family"), [("level", "gaussian"), ("binary", "binomial")])
def test_a_shape_holds_everywhere(shape, order, sign, response, family):
    data = DATA.assign(x=(DATA["x"] + 0.25) % 1)
    fit = gb.fit(f"{response} ~ s(x, shape={shape!r})", data, family=family)
    free = gb.fit(f"{response} ~ s(x)", data, family=family)
    assert fit.converged
    assert (sign * np.diff(fit.predict(GRID, "linear"), order)).min() > -1e-10
    assert free.deviance < fit.deviance <= fit.null_deviance + 1e-8
    assert 1 - 1e-6 < fit.edf < free.edf


def test_a_shape_that_already_holds_changes_nothing():
    held, free = (gaussian(f"level ~ s(x) + s(log(z){s})") for s in (", shape='increasing'", ""))
    assert_allclose(held.fittedvalues, free.fittedvalues, atol=1e-10)


def test_a_shaped_fit_is_the_constrained_optimum():
    fit = gb.fit("binary ~ s(x, shape=['decreasing', 'concave'])", DATA)
    matrix, penalty = fit._observations.design.to_dense(), fit._linear.estimate.smoothing.penalty
    rows = np.pad(fit._spec.layout.smooths[0].constraints(), [(0, 0), (1, 0)])

    def objective(b):
        return (
            2 * (np.logaddexp(0, matrix @ b) - DATA["binary"] * (matrix @ b)).sum() + penalty @ b**2
        )

    within = {"type": "ineq", "fun": lambda b: rows @ b}
    best = minimize(objective, np.zeros(10), constraints=within, method="SLSQP", tol=1e-12)
    assert_allclose(fit.predict(which="linear"), matrix @ best.x, atol=1e-4)


def test_ordered_levels_with_clear_steps_are_the_isotonic_fit():
    steps = np.array([0, 3, 2, 6, 5.5, 9])[DATA["band"].cat.codes]
    data = DATA.assign(y=steps + DATA["v"] / 1000)
    means = data.groupby("band", observed=True)["y"].agg(["mean", "size"])
    fit = gaussian("y ~ s(band, shape='increasing')", data)
    wanted = isotonic_regression(means["mean"], weights=means["size"]).x
    assert_allclose(fit.predict({"band": means.index}), wanted, atol=1e-4)
    assert fit.edf == pytest.approx(4, abs=1e-3)
    cut = gaussian("y ~ s(pd.cut(x, np.linspace(0, 1, 7)), shape='increasing')", data)
    assert_allclose(cut.fittedvalues, fit.fittedvalues)


def test_a_line_that_another_term_holds_is_left_out():
    plain, doubled = gaussian("level ~ s(x)"), gaussian("level ~ x + s(x)")
    assert_allclose(doubled.fittedvalues, plain.fittedvalues, atol=1e-6)
    assert (doubled.aliased, doubled.edf) == ([], pytest.approx(plain.edf))
    assert "Earlier terms hold some of the straight-line part of 's(x)'" in notes_of(doubled)


def test_a_surface_beside_its_margins_is_the_interaction_alone():
    tests = gaussian("level ~ s(x) + s(z) + s(x, z)").smooths["pvalue"]
    assert tests["s(x)"] < 1e-10 < 0.1 < tests["s(x, z)"]
    assert gaussian("surface ~ v + s(x) + s(z) + s(x, z)").smooths["pvalue"]["s(x, z)"] < 1e-10


def test_curves_by_level_need_the_levels_heights():
    with pytest.raises(gb.FormulaError, match="Add g to the formula"):
        gaussian("grouped ~ s(x, by=g)")
    assert len(gaussian("grouped ~ s(x, by=g) + (1 | g)").smooths) == 3
    assert gaussian("grouped ~ C(g) + s(x, by=g)").smooths.index[1] == "s(x, by=g)[b]"


def test_a_separated_level_leaves_the_fit_of_the_other_rows():
    data = DATA.assign(y=DATA["binary"].where(DATA["g"] != "c", 0), x=np.round(DATA["x"], 1))
    with pytest.warns(gb.SeparationWarning, match=r"g\[T.c\]"):
        fit = gb.fit("y ~ g + s(x)", data)
    rest = gb.fit("y ~ g + s(x)", data[data["g"] != "c"])
    assert fit.params["g[T.c]"] == -np.inf
    assert_allclose(fit.fittedvalues[rest.fittedvalues.index], rest.fittedvalues, atol=1e-6)


def test_a_separated_class_and_a_separating_curve_are_named():
    data = DATA.assign(kind=DATA["kind"].mask((DATA["g"] == "c") & (DATA["kind"] == 2), 0))
    with pytest.warns(gb.SeparationWarning, match=r"2:g\[T.c\]"):
        assert gb.fit("kind ~ g + s(x)", data, family="multinomial").converged
    with pytest.warns(gb.SeparationWarning, match=r"the curve of 's\(v\)' runs off"):
        gb.fit("I(abs(v) > 1) ~ s(v)", DATA)


def test_an_optimum_on_the_boundary_is_named():
    data = DATA.assign(y=np.random.default_rng(0).poisson(3 * DATA["x"] ** 4))
    with pytest.warns(gb.ConvergenceWarning, match="lies on the boundary"):
        fit = gb.fit("y ~ s(x)", data, family="poisson", link="identity")
    assert 0 <= fit.fittedvalues.min() < 1e-6


def test_a_wide_factor_gives_the_dense_fit(monkeypatch):
    rng = np.random.default_rng(0)
    g, x = np.arange(4000) % 410, rng.random(4000)
    data = {"g": g, "x": x, "site": g % 50, "y": np.sin(6 * x) + g / 200 + rng.normal(size=4000)}
    fits = [
        gaussian("y ~ C(g) + s(x)", data, **o) for o in ({}, {"cluster": "site", "cov_type": "HC1"})
    ]
    assert fits[0]._observations.design.wide_factor is not None
    monkeypatch.setattr("glmnet_bridge.linalg.design.LEAST_LEVELS_ELIMINATED", 10**6)
    for fit, options in zip(fits, ({}, {"cluster": "site", "cov_type": "HC1"}), strict=True):
        dense = gaussian("y ~ C(g) + s(x)", data, **options)
        assert_same(fit, dense)
        assert_allclose(fit.get_prediction().se, dense.get_prediction().se, rtol=1e-6)


@pytest.mark.parametrize("options", [{"cov_type": "HC0"}, {"cluster": "site", "cov_type": "HC0"}])
def test_robust_errors_are_the_sandwich_plus_the_smoothing_bias(options):
    fit = gb.fit("count ~ g + s(x)", DATA, family="poisson", **options)
    x, mean = fit._observations.design.to_dense(), fit.fittedvalues.to_numpy()
    penalty, scores = (
        np.diag(fit._linear.estimate.smoothing.penalty),
        x * fit.resid_response.to_numpy()[:, None],
    )
    if "cluster" in options:
        scores = pd.DataFrame(scores).groupby(DATA["site"]).sum().to_numpy() * (40 / 39) ** 0.5
    bread = np.linalg.inv(x.T * mean @ x + penalty)
    wanted = np.einsum("ij,jk,ik->i", x, bread @ (scores.T @ scores + penalty) @ bread, x)
    assert_allclose(fit.get_prediction(which="linear").se ** 2, wanted, rtol=1e-7)


def test_a_family_of_ones_own_has_smooths_in_each_predictor():
    class LocationScale(gb.families.Family):
        name, predictors = "location and scale", ("mean", "log_sd")

        def terms(self, y, eta):
            z, precision = (y - eta[:, 0]) * np.exp(-eta[:, 1]), np.exp(-eta[:, 1])
            information = np.zeros((len(y), 2, 2))
            information[:, 0, 0], information[:, 1, 1] = precision**2, 2
            return z**2 + 2 * eta[:, 1], np.column_stack([z * precision, z**2 - 1]), information

    x, noise = np.linspace(0, 1, 2000), np.random.default_rng(0).normal(size=2000)
    truth = np.column_stack([np.sin(6 * x), np.cos(5 * x) - 1])
    data = {"x": x, "y": truth[:, 0] + np.exp(truth[:, 1]) * noise}
    fit = gb.fit("y ~ s(x)", data, family=LocationScale())
    assert fit.converged
    assert np.sqrt(np.mean((fit.predict(which="linear").to_numpy() - truth) ** 2)) < 0.05
    assert fit.smooths.index.tolist() == [("mean", "s(x)"), ("log_sd", "s(x)")]


def test_threads_change_nothing():
    data, found = pd.concat([DATA] * 60), []
    for count in (1, 2):
        gb.set_num_threads(count)
        found.append(gb.fit("binary ~ s(x) + s(z, v)", data).fittedvalues)
    gb.set_num_threads(None)
    assert_array_equal(*found)


def test_the_callers_own_names_win():
    def s(x):
        return x**2

    def poly(x, degree):
        return x**degree

    data = DATA.assign(ns=DATA["v"])
    fit = gb.fit("level ~ s(x) + poly(z, 3) + ns", data, family="gaussian")
    columns = sm.add_constant(np.column_stack([data["x"] ** 2, data["z"] ** 3, data["v"]]))
    assert_allclose(fit.params, sm.OLS(data["level"], columns).fit().params)


def test_a_column_or_a_number_called_s_or_k_is_no_obstacle():
    s = k = 6  # noqa: F841
    data = DATA.assign(s=DATA["x"], k=1.0, **{"my z": DATA["z"]})
    fit = gb.fit("level ~ s(s, k=k) + s(`my z`)", data, family="gaussian")
    assert_allclose(fit.fittedvalues, gaussian("level ~ s(x, k=6) + s(z)").fittedvalues)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("s(x) * g", r"Write g \+ s\(x, by=g\)"),
        ("I(2 * s(x))", "a term of its own"),
        ("s(x, 5)", "options by name"),
        ("s(x, z, v)", "one variable or two"),
        ("s(x, x)", "one variable twice"),
        ("s(x, k=2)", "whole number from 3"),
        ("s(x, k=(4, 5))", "one value for each variable"),
        ("s(x, bs='cc')", "give period="),
        ("s(x, by='g')", "without quotes"),
        ("s(x, shape='up')", "one of 'increasing'"),
        ("s(x, shape=['convex', 'concave'])", "one direction and one curvature"),
        ("s(x, z, shape='convex')", "a curve in one variable"),
        ("s(x, z, period=24)", r"period=\(24, None\)"),
        ("s(x, period=-1)", "positive number"),
        ("s(xx)", "Did you mean 'x'"),
        ("s(level)", "also on the right"),
        ("s(g)", "labels in no order"),
        ("s(I(0 * x))", "to vary"),
        ("s(bs(x, df=4))", "a single column"),
        ("s(x, z, k=100)", "over the limit of 3,000"),
        ("x + s(x, shape='increasing')", "cannot be held to a shape"),
        ("poly(copies, 3)", "number of distinct values"),
        ("poly(x, z, degree=2)", "takes one variable"),
        ("ns(x, 3, knots=[0.5])", "not both"),
        ("ns(x, knots=[2])", "must lie between"),
    ],
)
def test_bad_terms_are_refused(terms, message):
    with pytest.raises((gb.FormulaError, gb.DataError), match=message):
        gaussian(f"level ~ {terms}")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: gb.fit(f, DATA, hidden=2), "A network has no smooth terms"),
        (lambda f: gb.fit_path(f, DATA), "A path has no smooth terms"),
        (lambda f: gb.classic.Perceptron(f, DATA), "has no smooth terms"),
        (lambda f: gb.fit(f, DATA, method="gd"), "Pass 'irls' or 'newton'"),
        (lambda f: gb.fit(f, DATA, firth=True), "cannot be combined"),
        (lambda f: gb.fit(f, DATA, start_params=[0]), "its own start"),
        (lambda f: gb.fit(f, DATA).anova("lr"), "Pass test='wald'"),
        (lambda f: gb.fit(f, DATA).conf_int(method="profile"), "Pass method='wald'"),
        (lambda f: gb.fit(f, DATA).vif(), r"the penalty of s\(x\)"),
        (lambda f: gb.plots.forest(gb.fit(f, DATA), "s(x)"), "gb.plots.terms"),
    ],
)
def test_what_has_no_meaning_with_a_smooth_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call("binary ~ s(x)")


def test_theta_allows_for_what_the_curves_take_up():
    """The values of 1 / θ are from mgcv's gam with bs="cr", family=nb() and method="ML"."""
    rng = np.random.default_rng(0)
    for expected in (0.352, 0.494, 0.412, 0.436):
        rows = pd.DataFrame(rng.random((120, 3)), columns=list("abc"))
        means = np.exp(1 + 0.7 * np.sin(2 * np.pi * rows).sum(axis=1))
        rows["y"] = rng.poisson(means * rng.gamma(2, 0.5, 120))
        fit = gb.fit("y ~ s(a) + s(b) + s(c)", rows, family="negative_binomial")
        assert 1 / fit.family.theta == pytest.approx(expected, rel=0.04)


def test_a_surface_pays_for_its_two_smoothing_parameters():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.random((400, 2)), columns=["a", "b"])
    rows["y"] = rng.poisson(np.exp(0.4 * np.sin(5 * rows.a) * np.sin(5 * rows.b)))
    _, df, statistic, pvalue = gb.fit("y ~ s(a, b)", rows, family="poisson").smooths.iloc[0]
    assert df > 4
    cost = min(df - 3, 2)  # a plane and its twist have no penalty
    assert np.log(pvalue) == pytest.approx(stats.chi2.logsf(statistic, df + cost), abs=0.3)
