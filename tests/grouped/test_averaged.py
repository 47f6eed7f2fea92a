"""Averages over groups, predictions for new groups, and the errors of random effects."""

import itertools

import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import glmnet_bridge as gb

matplotlib.use("Agg")


def simulated(seed=0, n_groups=24, size=25):
    rng = np.random.default_rng(seed)
    n = n_groups * size
    g, h = np.repeat(np.arange(n_groups), size), rng.integers(9, size=n)
    x, a, b = rng.normal(size=n), rng.integers(2, size=n), rng.integers(2, size=n)
    own, tilt, other = rng.normal(size=(3, n_groups))[:, g]
    eta = 0.9 * own + (0.5 + 0.5 * tilt) * x + 0.4 * (a + b) + rng.normal(0, 0.6, 9)[h] - 0.4
    counts = rng.poisson(np.exp(0.5 + eta / 2))
    utilities = np.c_[0 * x, eta, other - x] + rng.gumbel(size=(n, 3))
    return pd.DataFrame({"g": g, "h": h, "x": x, "a": a, "b": b}).assign(
        y=(eta > rng.logistic(size=n)) * 1,
        real=eta + rng.normal(size=n),
        count=counts,
        visits=counts * (other + 1 > rng.logistic(size=n)),
        amount=rng.gamma(8, 1 / (8 * (3 + 0.2 * own + 0.1 * x))),
        grade=np.digitize(eta + rng.logistic(size=n), [-1, 0, 1]),
        kind=utilities.argmax(axis=1),
    )


DATA = simulated()
NEW = pd.DataFrame({"x": [-1.5, 0.0, 2.0], "a": [0, 1, 1], "b": [1, 0, 1]})
LOGIT = gb.fit("y ~ x + a * b + (1 | g)", DATA)


def over_normal(function, sd):
    return integrate.quad_vec(lambda z: function(sd * z) * stats.norm.pdf(z), -9, 9)[0]


@pytest.mark.parametrize(
    ("response", "family", "link"),
    [
        *(("y", "binomial", link) for link in ("logit", "probit", "cloglog")),
        ("count", "poisson", "log"),
        ("real", "gaussian", "identity"),
    ],
)
def test_an_average_is_the_integral_over_slopes_and_groupings(response, family, link):
    fit = gb.fit(f"{response} ~ x + (x | g) + (1 | h)", DATA, family=family, link=link)
    first, slope, crossed = fit.variance_components["sd"][:3]
    covariance = fit.random_correlations.iloc[0] * first * slope
    x = NEW["x"].to_numpy()
    sds = np.sqrt(first**2 + 2 * covariance * x + (slope * x) ** 2 + crossed**2)
    eta = fit.params["Intercept"] + fit.params["x"] * x
    wanted = over_normal(lambda b: fit.family.link.inverse(eta + b), sds)
    assert_allclose(fit.predict(NEW, random="average"), wanted, rtol=2e-5)
    assert_allclose(fit.effect_curve("x", x)["estimate"], wanted, rtol=2e-5)
    assert_allclose(fit.predict(NEW, "linear", random="average"), eta)


def test_the_square_root_link_adds_the_variance():
    fit = gb.fit("count ~ a + (1 | g)", DATA, family="poisson", link="sqrt")
    wanted = fit.predict(NEW, random=False) + fit.variance_components["variance"].iloc[0]
    assert_allclose(fit.predict(NEW, random="average"), wanted)


def test_the_inverse_link_has_an_average_only_far_from_its_pole():
    fit = gb.fit("amount ~ x + (1 | g)", DATA, family="gamma", link="inverse")
    eta = fit.predict(NEW, "linear", random=False).to_numpy()
    wanted = over_normal(lambda b: 1 / (eta + b), fit.variance_components["sd"].iloc[0])
    assert_allclose(fit.predict(NEW, random="average"), wanted, rtol=1e-6)
    near_pole = (0.1 - fit.params["Intercept"]) / fit.params["x"]
    with pytest.raises(gb.DataError, match="no average over groups"):
        fit.predict({"x": [near_pole]}, random="average")


def test_an_ordinal_average():
    fit = gb.fit("grade ~ x + (1 | g)", DATA, family="ordinal")
    ends = fit.thresholds.to_numpy() - fit.params["x"] * NEW[["x"]].to_numpy()
    below = over_normal(lambda b: special.expit(ends - b), fit.variance_components["sd"].iloc[0])
    wanted = np.diff(below, prepend=0, append=1)
    assert_allclose(fit.predict(NEW, random="average"), wanted, atol=1e-6)
    assert fit.predict(NEW, "class", random="average").tolist() == wanted.argmax(axis=1).tolist()


def test_a_multinomial_average_has_correlated_effects():
    fit = gb.fit("kind ~ x + (1 | g)", DATA, family="multinomial")
    sds, correlation = fit.variance_components["sd"].to_numpy(), fit.random_correlations.iloc[0]
    root = sds[:, None] * np.array([[1, 0], [correlation, np.sqrt(1 - correlation**2)]])
    grid = np.array(list(itertools.product(np.linspace(-7, 7, 71), repeat=2)))
    weights = stats.norm.pdf(grid).prod(axis=1) * 0.2**2
    eta = np.log(fit.predict(NEW, random=False).to_numpy())
    moved = eta[:, None] + np.c_[np.zeros(len(grid)), grid @ root.T]
    wanted = weights @ special.softmax(moved, axis=2)
    assert_allclose(fit.predict(NEW, random="average"), wanted, atol=1e-6)


def test_many_classes_are_averaged_over_a_sample_of_points():
    from glmnet_bridge.inference.effects.normal_averages import normal_rule

    nodes, weights = normal_rule(20, 6)
    direction = np.ones(6) / np.sqrt(6)
    wanted = over_normal(lambda b: special.expit(1 + b), 1.5)
    assert weights @ special.expit(1 + 1.5 * nodes @ direction) == pytest.approx(wanted, abs=2e-3)


def test_each_part_of_a_two_part_mean_is_averaged():
    fit = gb.fit("visits ~ x + (1 | g)", DATA, family="poisson", zero="~ 1 + (1 | g)")
    of_counts, of_zeros = fit.variance_components["sd"]
    counts, zeros = fit.predict(NEW, "linear", random=False).to_numpy().T
    kept = over_normal(lambda b: special.expit(-zeros - b), of_zeros)
    wanted = kept * np.exp(counts + of_counts**2 / 2)
    assert_allclose(fit.predict(NEW, random="average"), wanted, rtol=1e-6)


def test_the_error_of_an_average_is_the_delta_method_in_all_the_parameters():
    """The reference differentiates the marginal likelihood, by plain quadrature."""
    fit = gb.fit("y ~ x + (1 | g)", DATA, quadrature=15, use_t=False)
    nodes, weights = special.roots_hermitenorm(80)
    weights /= weights.sum()
    x, signs = DATA[["x"]].to_numpy(), 2 * DATA[["y"]].to_numpy() - 1

    def llf(p):
        by_row = special.log_expit(signs * (p[0] + p[1] * x + p[2] * nodes))
        return np.log(np.exp(by_row.reshape(24, 25, -1).sum(axis=1)) @ weights).sum()

    def mean(p, at):
        return special.expit(p[0] + p[1] * at + p[2] * nodes) @ weights

    def slope(p):
        return (mean(p, x + 1e-3) - mean(p, x - 1e-3)).mean() / 2e-3

    best = np.r_[fit.params, fit.variance_components["sd"]]
    hessian = optimize.approx_fprime(best, lambda p: optimize.approx_fprime(p, llf, 1e-4), 1e-4)

    def error(function):
        gradient = optimize.approx_fprime(best, function, 1e-6)
        return np.sqrt(gradient @ np.linalg.solve(-hessian, gradient))

    wanted = error(lambda p: mean(p, 3.0))
    assert fit.effect_curve("x", [3.0])["std_error"].iloc[0] == pytest.approx(wanted, rel=3e-3)
    assert fit.get_prediction({"x": [3.0]}, random="average").se[0] == pytest.approx(
        wanted, rel=3e-3
    )
    assert fit.effects()["std_error"]["x"] == pytest.approx(error(slope), rel=3e-3)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("count ~ x + (x | g)", {"family": "poisson"}),
        ("y ~ s(x) + (1 | g)", {}),
        ("y ~ x + (1 | g)", {"absorb": "h", "bias_correction": False}),
        ("grade ~ x + (x || g)", {"family": "ordinal"}),
        ("kind ~ x + (1 | g)", {"family": "multinomial"}),
        ("visits ~ x + (1 | g)", {"family": "poisson", "hurdle": "~ x + (1 | g)"}),
        ("y ~ x + (1 | g)", {"hidden": 2}),
    ],
)
@pytest.mark.parametrize("random", ["average", False])
def test_a_loaded_fits_curve_at_one_row_is_its_prediction(formula, options, random, tmp_path):
    fit = gb.fit(formula, DATA, **options)
    row = {"x": [0.7], "h": [3]}
    fit.save(tmp_path / "fit")
    curve = gb.load(tmp_path / "fit").effect_curve("x", [0.7], data=row, random=random)
    table = fit.get_prediction(row, random=random).summary_frame()
    assert_allclose(curve["estimate"], np.ravel(fit.predict(row, random=random)))
    assert_allclose(curve["estimate"], table["mean"])
    # Only a network's predictions add the disagreement between its restarts.
    assert_allclose(curve["std_error"], table["mean_se"], rtol=0.1 if "hidden" in options else 1e-5)


def test_a_random_slope_has_the_effect_and_interval_of_its_coefficient():
    fit = gb.fit("real ~ x + (x | g)", DATA, family="gaussian")
    columns = ["estimate", "std_error", "conf_low", "conf_high"]
    assert_allclose(fit.effects().loc["x", columns], fit.tidy().loc["x", columns], rtol=1e-6)
    assert fit.effects(random=True)["std_error"]["x"] < fit.bse["x"] / 2
    fit.effects("x", by="a", data=DATA)  # and warns of nothing


def test_the_levels_of_a_large_factor_are_averaged_as_a_few_are():
    data = DATA.assign(f=pd.Categorical(np.arange(len(DATA)) * 7 % 60))
    fit = gb.fit("count ~ x + f + (1 | g)", data, family="poisson")
    alone = fit.effects(values={"f": [0, 31]})
    assert_allclose(fit.effects("f").loc["f[31]"], alone.iloc[0], rtol=1e-6)


@pytest.mark.parametrize("random", ["average", True, False])
def test_reri_is_of_the_same_means(random):
    pairs = [(0, 0), (1, 0), (0, 1), (1, 1)]
    means = np.array([LOGIT.predict(DATA.assign(a=a, b=b), random=random).mean() for a, b in pairs])
    table = LOGIT.reri("a", "b", random=random)
    assert table["estimate"]["RERI"] == pytest.approx(means @ [1, -1, -1, 1] / means[0])


def test_pooled_fits_average_their_averages():
    fits = [gb.fit("y ~ x + (1 | g)", DATA.assign(x=DATA["x"] + k * DATA["a"])) for k in (0, 0.3)]
    pooled = gb.pool(fits)
    for random in ("average", True, False):
        wanted = np.mean([fit.effects(random=random)["estimate"] for fit in fits])
        assert pooled.effects(random=random)["estimate"]["x"] == pytest.approx(wanted)
    averaged = pooled.get_prediction(NEW, random="average")
    assert_allclose(averaged.predicted_mean, pooled.predict(NEW, random="average"))


@pytest.mark.parametrize(
    ("random", "label"),
    [
        ("average", "averaged over groups"),
        (True, "given each group's effect"),
        (False, "for a typical group"),
    ],
)
def test_tables_and_plots_say_what_they_show(random, label):
    curve = LOGIT.effect_curve("x", [0, 1], random=random)
    assert curve.columns.name == LOGIT.effects(random=random).columns.name == label
    assert label in str(gb.table(LOGIT.effects(random=random)))
    fits = {"mixed": LOGIT, "plain": gb.fit("y ~ x", DATA)}
    ax = gb.plots.effect_curve(fits, "x", [0, 1], random=random)
    assert_allclose(ax.lines[0].get_ydata(), curve["estimate"])
    assert label in ax.get_title().lower()
    assert label in gb.plots.effects(fits, random=random).get_title().lower()


def test_random_is_refused_where_it_has_no_meaning():
    plain = gb.fit("y ~ x", DATA)
    for ask in (
        lambda: plain.effects(random=True),
        lambda: plain.predict(random="average"),
        lambda: plain.get_prediction(random=False),
        lambda: gb.plots.effect_curve(plain, "x", random=False),
    ):
        with pytest.raises(ValueError, match="no random effects"):
            ask()
    with pytest.raises(ValueError, match="'average', True or False"):
        LOGIT.effects(random="mean")
    with pytest.raises(ValueError, match="cannot be exported"):
        LOGIT.to_sql(random="average")


def test_the_errors_of_random_effects_are_those_of_a_balanced_design():
    """With shrinkage k, an effect's error has the variance σ²(1 - k) + kσ² / G."""
    fit = gb.fit("real ~ (1 | g)", DATA, family="gaussian")
    between, within = fit.variance_components["variance"]
    k = between / (between + within / 25)
    table = fit.random_effects["g"]
    assert_allclose(table["conditional_sd"], np.sqrt(between * (1 - k)), rtol=1e-5)
    given_variances = np.sqrt(between * (1 - k) + k * between / 24)
    assert table["std_error"].between(0.9999 * given_variances, 1.05 * given_variances).all()
    (ax,) = gb.plots.caterpillar(fit)
    drawn = np.array(ax.collections[0].get_segments())[:, :, 0]
    assert_allclose(drawn, table.sort_values("estimate")[["conf_low", "conf_high"]])


def test_a_groups_relativity_has_the_interval_of_its_effect():
    fit = gb.fit("count ~ a + (1 | g) + (1 | h)", DATA, family="poisson")
    limits = ["conf_low", "conf_high"]
    assert_allclose(fit.relativities().loc["h", limits], np.exp(fit.random_effects["h"][limits]))


def test_an_unseen_group_adds_its_own_terms_variances():
    fit = gb.fit("real ~ x + (x || g) + (1 | h)", DATA, family="gaussian")
    first, slope, crossed, _ = fit.variance_components["variance"]
    new = {"x": [2.0] * 3, "g": [-1, -1, 0], "h": [-1, 0, 0]}
    errors = fit.get_prediction(new).se
    typical = fit.get_prediction(new, random=False).se[0]
    assert errors[0] ** 2 == pytest.approx(typical**2 + first + 4 * slope + crossed)
    assert errors[2] ** 2 < first + 4 * slope < errors[1] ** 2 < errors[0] ** 2


def test_the_interval_of_each_class_holds_new_groups():
    fit = gb.fit("grade ~ x + (1 | g)", DATA, family="ordinal")
    effects = stats.norm.ppf(np.linspace(0.005, 0.995, 199)) * fit.variance_components["sd"].iloc[0]
    chances = np.diff(
        special.expit(fit.thresholds.to_numpy() - effects[:, None]), prepend=0, append=1
    )
    low, high = fit.get_prediction({"x": [0.0], "g": [-1]}).conf_int()[0].T
    assert ((low < chances) & (chances < high)).mean(axis=0).min() > 0.93


@pytest.mark.parametrize("seed", range(3))
def test_a_network_is_no_more_certain_than_its_mixed_model_allows(seed):
    data = simulated(seed, 16)
    data["real"] += np.sin(2 * data["x"])
    fit = gb.fit("real ~ x + a + (1 | g)", data, family="gaussian", hidden=3)
    least = np.sqrt(fit.variance_components["variance"].iloc[0] / 16)
    assert fit.effect_curve("x", [-1, 0, 1])["std_error"].between(0.95 * least, 2 * least).all()
    for random in ("average", True, False):
        assert fit.effects(random=random)["std_error"].between(0.02, 0.3).all()
        assert np.isfinite(fit.get_prediction(random=random).se).all()
    assert_allclose(fit.tidy()["estimate"], fit.effects()["estimate"])
    assert "averaged over groups" in " ".join(str(fit.summary()).split())


def test_a_networks_summary_is_conditional_under_the_inverse_link():
    fit = gb.fit("amount ~ x + (1 | g)", DATA, family="gamma", link="inverse", hidden=2)
    assert_allclose(fit.tidy()["estimate"], fit.effects(random=True)["estimate"])
    assert "given each group's effect" in " ".join(str(fit.summary()).split())
