"""One short class, the manual's example, works with every predictor, penalty and report."""

import inspect
import re
import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest
from export_cases import check
from numpy.testing import assert_allclose
from scipy import optimize, stats

import glmnet_bridge as gb
from glmnet_bridge.families import lookup
from glmnet_bridge.families.dispersed import Dispersed
from glmnet_bridge.families.distributions import Continuous
from glmnet_bridge.families.laws import Derivatives, Law
from glmnet_bridge.supported import page

EXAMPLE = Path(__file__).parents[2] / "docs" / "location_scale.py"
FAMILY = runpy.run_path(str(EXAMPLE))["LocationScale"]()
FORMULA = "y ~ x + z + g"


def truth(rows):
    mean = 100 + 10 * np.sin(2 * rows.x) + 5 * rows.z + 10 * (rows.g == "b")
    return mean, 4 * np.exp(0.4 * rows.z)


def draw(n, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.uniform(-2, 2, n), "z": rng.uniform(-2, 2, n)})
    rows["g"] = rng.choice(list("abc"), n)
    return rows.assign(y=rng.normal(*truth(rows)))


ROWS = draw(1500)
X = np.asarray(patsy.dmatrix("g + x + z", ROWS))


@cache
def fitted(kind):
    if kind == "ridge":
        return gb.fit_path(FORMULA, ROWS, family=FAMILY, l1_ratio=0, folds=3).at("min")
    return gb.fit(FORMULA, ROWS, family=FAMILY, hidden={"glm": None, "network": 4}[kind])


each_kind = pytest.mark.parametrize("kind", ["glm", "ridge", "network"])


def row_losses(params):
    mean, log_sd = params.reshape(2, -1) @ X.T
    return -stats.norm.logpdf(ROWS.y, mean, np.exp(log_sd))


def by_scipy(penalty=lambda params: 0.0):
    start = np.r_[100, np.zeros(4), 2, np.zeros(4)]
    return optimize.minimize(
        lambda params: row_losses(params).sum() + penalty(params), start, jac="3-point", tol=1e-9
    )


@pytest.mark.parametrize("method", ["irls", "newton", "gd", "lbfgs"])
def test_as_a_glm_it_maximises_the_likelihood(method):
    fit, expected = gb.fit(FORMULA, ROWS, family=FAMILY, method=method), by_scipy()
    assert fit.converged
    assert list(fit.params.index[4:6]) == ["z", "log_sd:Intercept"]
    assert_allclose(fit.params, expected.x, atol=1e-5)
    assert fit.llf == pytest.approx(-expected.fun, abs=1e-7)
    assert fit.aic == pytest.approx(2 * expected.fun + 20, abs=1e-6)


def test_its_errors_are_those_of_the_textbook():
    fit = fitted("glm")
    sd = np.exp(X @ fit.params.to_numpy()[5:])
    blocks = np.linalg.inv(X.T / sd**2 @ X), np.linalg.inv(2 * X.T @ X)
    assert_allclose(fit.bse, np.sqrt(np.concatenate([np.diag(each) for each in blocks])), rtol=1e-6)

    steps, params = 1e-5 * np.eye(10), fit.params.to_numpy()
    scores = np.array([row_losses(params - h) - row_losses(params + h) for h in steps]) / 2e-5
    bread = fit.cov_params().to_numpy()
    robust = gb.fit(FORMULA, ROWS, family=FAMILY, cov_type="HC0")
    assert_allclose(robust.cov_params(), bread @ scores @ scores.T @ bread, rtol=1e-4, atol=1e-9)


def test_its_intervals_cover():
    rng, rows = np.random.default_rng(1), ROWS[:300]
    true, covered = np.array([3.0, -2.0, 0.5, 0.3]), []
    for _ in range(250):
        y = rng.normal(true[0] + true[1] * rows.z, np.exp(true[2] + true[3] * rows.z))
        low, high = gb.fit("y ~ z", rows.assign(y=y), family=FAMILY).conf_int().to_numpy().T
        covered.append((low < true) & (true < high))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.021)  # three standard errors


def test_with_a_ridge_it_minimises_the_penalised_likelihood():
    point = gb.fit_path(FORMULA, ROWS, family=FAMILY, l1_ratio=0, lambdas=0.01).at(0.01)
    sizes = np.tile(X.std(axis=0), 2)
    expected = by_scipy(lambda params: len(X) * 0.01 * np.sum((sizes * params) ** 2) / 2)
    assert_allclose(point.params.to_numpy().T.ravel(), expected.x, atol=1e-4)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_a_path_runs_from_the_null_model_to_the_glm_in_any_units(l1_ratio, unit):
    rows = ROWS.assign(y=ROWS.y * unit)
    glm = gb.fit(FORMULA, rows, family=FAMILY)
    path = gb.fit_path(FORMULA, rows, family=FAMILY, l1_ratio=l1_ratio, n_lambdas=30)
    explained = (glm.null_deviance - path.table["deviance"]) / (glm.null_deviance - glm.deviance)
    assert explained.iloc[0] < 0.01
    assert explained.iloc[-1] > 0.999


def test_as_a_network_it_finds_the_mean_and_the_spread():
    new = draw(500, seed=1)
    mean, sd = truth(new)
    found = fitted("network").predict(new, "linear")
    assert list(found.columns) == ["mean", "log_sd"]
    assert np.std(found["mean"] - mean) < 0.1 * np.std(mean)
    assert np.abs(found["log_sd"] - np.log(sd)).mean() < 0.1
    assert_allclose(fitted("network").predict(new), found["mean"])


@each_kind
def test_the_summary_reports_the_likelihood(kind):
    mean, log_sd = fitted(kind).predict(which="linear").to_numpy().T
    expected = stats.norm.logpdf(ROWS.y, mean, np.exp(log_sd)).sum()
    summary = fitted(kind).summary().as_text()
    assert "location-scale" in summary
    shown = re.search(r"Log-Likelihood: +(\S+)", summary)[1]
    assert float(shown) == pytest.approx(expected, abs=1e-3)


@each_kind
def test_effects_are_on_the_mean(kind):
    fit = fitted(kind)
    contrast = (fit.predict(ROWS.assign(g="b")) - fit.predict(ROWS.assign(g="a"))).mean()
    slope = (fit.predict(ROWS.assign(z=ROWS.z + 1e-5)) - fit.predict(ROWS)).mean() / 1e-5
    assert_allclose(fit.effects()["estimate"][["g[b]", "z"]], [contrast, slope], rtol=1e-4)


def test_an_effect_of_the_glm_has_the_error_of_its_coefficient():
    assert fitted("glm").effects()["std_error"]["z"] == pytest.approx(fitted("glm").bse["z"], 1e-5)


def test_compare_finds_that_the_network_earns_its_keep():
    network = gb.fit(FORMULA, ROWS, family=FAMILY, hidden=4, penalty=0.1, restarts=1)
    table = gb.compare({"glm": fitted("glm"), "ridge": fitted("ridge"), "net": network}).table
    best = -2 * stats.norm.logpdf(ROWS.y, *truth(ROWS)).mean()
    assert table["cv_deviance"]["net"] == pytest.approx(best, abs=0.1)
    assert table["cv_deviance"]["glm"] > best + 1
    assert table["cv_deviance"]["ridge"] == pytest.approx(table["cv_deviance"]["glm"], abs=0.01)


@each_kind
def test_it_is_saved_and_asked_for_again(kind, tmp_path):
    fitted(kind).save(tmp_path / "model")
    loaded = gb.load(tmp_path / "model", functions={"family": FAMILY})
    assert loaded.predict(ROWS, "linear").equals(fitted(kind).predict(ROWS, "linear"))
    assert loaded.summary().as_text() == fitted(kind).summary().as_text()
    with pytest.raises(gb.FormulaError, match=r"functions=\{'family'"):
        gb.load(tmp_path / "model")


def test_what_needs_a_variance_function_is_refused_by_name():
    with pytest.raises(ValueError, match=r"get_influence.* needs .* location-scale"):
        fitted("glm").get_influence()
    with pytest.raises(ValueError, match="firth=True is not available"):
        gb.fit(FORMULA, ROWS, family=FAMILY, firth=True)


def test_terms_of_the_wrong_shape_are_named():
    class Flat(type(FAMILY)):
        def terms(self, y, eta):
            deviance, score, information = super().terms(y, eta)
            return deviance, score, information[:, 0]

    with pytest.raises(ValueError, match=r"Flat\.terms\(\) must return arrays of shapes"):
        gb.fit(FORMULA, ROWS, family=Flat())


@pytest.mark.parametrize("seed", range(20))
def test_it_converges_on_a_wrong_model(seed):
    x, z, error = np.random.default_rng(seed).normal(size=(3, 400))
    rows = {"x": x, "z": z, "y": x + 0.7 * x * z + error}
    fits = [gb.fit("y ~ x + z", rows, family=FAMILY, method=each) for each in ("irls", "lbfgs")]
    assert_allclose(fits[0].params, fits[1].params, atol=1e-7)


class Counts(gb.families.Family):
    """A Poisson, written without thought for the base class."""

    name = "counts"

    def __init__(self, powers):
        self.powers = np.array(powers)

    def terms(self, y, eta):
        return -2 * stats.poisson.logpmf(y, np.exp(eta)), y - np.exp(eta), np.exp(eta)


def test_a_family_of_one_predictor_with_its_own_constructor():
    rows = ROWS.assign(y=np.random.default_rng(0).poisson(np.exp(0.3 * ROWS.x)))
    small, big = (gb.fit(f, rows, family=Counts([1, 2]), link="log") for f in ("y ~ 1", "y ~ x"))
    stock = gb.fit("y ~ x", rows, family="poisson")
    assert_allclose([*big.params, *big.bse, big.aic], [*stock.params, *stock.bse, stock.aic])
    assert_allclose(big.predict(), stock.predict())
    assert_allclose(gb.anova(small, big)["statistic"].iloc[1], stock.anova()["statistic"]["x"])
    assert len({Counts([1, 2]), Counts([1, 2]), Counts([1, 3])}) == 2


def test_separation_is_not_called_convergence():
    rows = ROWS.assign(y=np.where(ROWS.g == "c", 0, np.arange(len(ROWS)) % 3))
    with pytest.warns(gb.ConvergenceWarning, match="separation"):
        assert not gb.fit("y ~ g + x", rows, family=Counts([]), link="log").converged


def test_predictions_have_no_intervals_on_a_log_scale():
    with pytest.raises(ValueError, match="effect_curve"):
        gb.fit("y ~ z", draw(200), family=FAMILY).get_prediction({"z": [0]})


# A family that is built in: one file, and its export


@pytest.fixture(scope="module")
def registry_patch():
    with pytest.MonkeyPatch.context() as patch:
        yield patch


@pytest.fixture(scope="module")
def registered(registry_patch):
    """Register what a file would hold: a log-normal with the mean exp(η), and its log σ."""
    registry_patch.setattr(Law, "_by_name", dict(Law._by_name))

    class SkewedLaw(Law):
        name = "skewed"
        is_positive = True
        dispersion_name = "sigma"

        def observed(self, y, with_curvature):
            sd = self.dispersion
            z = (np.log(y) - self.eta) / sd + sd / 2
            value = stats.norm.logpdf(z) - np.log(sd * y)
            curvature = self.expected()
            curvature[0, 1] = 2 * z / sd - 1
            curvature[1, 1] = (z - sd) ** 2 + z**2
            return Derivatives(value, [z / sd, z * (z - sd) - 1], curvature)

        def expected(self):
            ones = np.ones(len(self.eta))
            variance = self.dispersion**2
            return {(0, 0): ones / variance, (0, 1): -ones, (1, 1): ones * (2 + variance)}

        @property
        def variance(self):
            return self.mean**2 * np.expm1(self.dispersion**2)

        def distribution(self):
            median = self.mean * np.exp(-(self.dispersion**2) / 2)
            return Continuous(stats.lognorm(self.dispersion, scale=median))

        def kl(self, y):
            return (np.log(y) - self.eta) ** 2 / (2 * self.dispersion**2)

    class Skewed(Dispersed):
        name = "skewed"
        default_link = "log"

    registry_patch.setitem(lookup.FAMILIES, "skewed", Skewed)
    registry_patch.setitem(lookup.SAVED_FAMILIES, "skewed", Skewed)
    rng = np.random.default_rng(0)
    rows = ROWS[:240].assign(id=np.arange(240) // 6)
    return rows.assign(
        y=np.exp(rows.x / 2 + rng.normal(size=40)[rows.id] / 2 + rng.normal(size=240))
    )


def test_a_registered_family_maximises_its_likelihood(registered):
    fit = gb.fit("y ~ x", registered, family="skewed")
    of_logs = gb.fit("np.log(y) ~ x", registered, family="gaussian")
    assert fit.params["x"] == pytest.approx(of_logs.params["x"])
    assert fit.llf == pytest.approx(of_logs.llf - np.log(registered.y).sum())
    assert fit.kl_divergence > 0
    assert gb.fit_path("y ~ x + z", registered, family="skewed", lambdas=0.01).at(0.01).converged


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(x, k=5)", {"dispersion": "~ z"}),
        ("y ~ x + (1 | id)", {}),
        ("y ~ x", {"absorb": "id"}),
        ("y ~ x", {"correlation": "exchangeable(id)"}),
        ("I(y * (g != 'a')) ~ x", {"hurdle": "~ z"}),
        ("y ~ x", {"hidden": 1, "penalty": 3.0, "restarts": 1}),
    ],
)
def test_a_registered_family_joins_every_model(registered, formula, options, tmp_path):
    fit = gb.fit(formula, registered, family="skewed", **options)
    assert fit.converged
    assert "skewed" in str(fit.summary())
    assert fit.effects().loc["x", "conf_low"] > 0
    check(fit, registered[:20])
    fit.save(tmp_path / "model")
    assert_allclose(gb.load(tmp_path / "model").predict(registered), fit.predict(registered))
    if "correlation" not in options:
        limits = fit.predict_interval(registered)
        y = registered.y * ((registered.g != "a") | ("hurdle" not in options))
        assert y.between(limits["lower"], limits["upper"]).mean() > 0.9


@pytest.mark.parametrize("name", ["Beta", "BetaBinomial", "NegativeBinomial1", "StudentT"])
def test_only_its_own_file_and_its_export_know_a_family(name):
    package = Path(gb.__file__).parent
    kind = getattr(gb.families, name)
    pattern = re.compile(rf"import .*\b{name}\b|families\.{name}\b|{kind.__module__} import")
    knowing = {path for path in package.rglob("*.py") if pattern.search(path.read_text("utf-8"))}
    assert knowing - {Path(inspect.getfile(kind))} == {package / "families" / "__init__.py"}
    assert lookup.FAMILIES[kind.name] is kind
    assert kind.name in page.RESPONSES
