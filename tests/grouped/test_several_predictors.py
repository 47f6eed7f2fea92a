"""Random effects in families of several linear predictors."""

import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from grouped_cases import LAPLACE
from numpy.testing import assert_allclose
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import glmnet_bridge as gb

EXAMPLE = Path(__file__).parents[2] / "docs" / "location_scale.py"
rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"g": np.arange(600) // 30, "x": rng.normal(size=600)})
EFFECTS = rng.multivariate_normal([0, 0], [[1.5, 0.5], [0.5, 1]], 20)[ROWS.g]
UTILITIES = np.c_[np.zeros(600), EFFECTS + np.outer(ROWS.x, [0.5, -0.5])]
ROWS["c"] = (UTILITIES + rng.gumbel(size=(600, 3))).argmax(axis=1)
ROWS["y"] = rng.normal(ROWS.x + EFFECTS[:, 0], np.exp(0.4 * ROWS.x))
X = np.c_[np.ones(600), ROWS.x].reshape(20, 30, 2)


@cache
def classes(formula="c ~ x + (1 | g)", reference=None):
    options = LAPLACE if "|" in formula else {}
    return gb.fit(formula, ROWS, family="multinomial", reference=reference, **options)


def laplace(params):
    """Return the approximate log-likelihood and the modes, group by group."""
    root = np.array([[params[4], 0], params[5:]])
    precision, total, modes = np.linalg.inv(root @ root.T), 0.0, []
    for x, codes in zip(X, ROWS.c.to_numpy().reshape(20, 30), strict=True):
        mode = np.zeros(2)
        for _ in range(12):
            logs = special.log_softmax(np.c_[np.zeros(30), x @ params[:4].reshape(2, 2) + mode], 1)
            p = np.exp(logs[:, 1:])
            information = np.diag(p.sum(axis=0)) - p.T @ p + precision
            score = (np.eye(3)[codes, 1:] - p).sum(axis=0) - precision @ mode
            mode = mode + np.linalg.solve(information, score)
        total += logs[np.arange(30), codes].sum() - mode @ precision @ mode / 2
        total -= np.log(np.linalg.det(information) / np.linalg.det(precision)) / 2
        modes.append(mode)
    return total, np.array(modes)


def assert_maximises(function, params, fit, errors):
    covariance = np.linalg.inv(-approx_hess(params, function))
    wanted = np.sqrt(covariance.diagonal())
    assert fit.converged
    assert fit.llf == pytest.approx(function(params), abs=1e-6)
    assert_allclose(
        covariance @ approx_fprime(params, function, centered=True) / wanted, 0, 0, 1e-3
    )
    assert_allclose(errors, wanted[: len(errors)], rtol=2e-3)
    assert fit.aic == pytest.approx(2 * len(params) - 2 * fit.llf)


def test_a_multinomial_maximises_laplaces_approximation():
    fit = classes()
    (first, second), rho = fit.variance_components["sd"], fit.random_correlations.item()
    params = np.r_[fit.params.to_numpy().ravel(), first, rho * second, (1 - rho**2) ** 0.5 * second]
    assert_maximises(lambda at: laplace(at)[0], params, fit, fit.bse.to_numpy().ravel())
    found = fit.random_effects["g"]["estimate"].unstack("slope")
    assert found.columns.tolist() == ["1:Intercept", "2:Intercept"]
    assert_allclose(found, laplace(params)[1], atol=1e-4)


def test_a_location_and_scale_model_maximises_its_exact_likelihood():
    family = runpy.run_path(str(EXAMPLE))["LocationScale"]()
    fit = gb.fit("y ~ x + (1 | g)", ROWS, family=family, use_t=False)

    def exact(params):
        return sum(
            stats.multivariate_normal.logpdf(
                y, x @ params[:2], np.diag(np.exp(2 * x @ params[2:4])) + params[4] ** 2
            )
            for x, y in zip(X, ROWS.y.to_numpy().reshape(20, 30), strict=True)
        )

    assert_maximises(exact, np.r_[fit.params, fit.variance_components["sd"]], fit, fit.bse)
    assert 4 < fit.edf < 4 + 20


@pytest.mark.parametrize("formula", ["c ~ x + (1 | g)", "c ~ x + (1 | g) + (0 + x | g)"])
def test_the_reference_class_changes_no_prediction(formula):
    assert_allclose(classes(formula, 2).predict(), classes(formula).predict(), atol=1e-4)
    assert classes(formula, 2).llf == pytest.approx(classes(formula).llf, abs=1e-5)


def test_two_classes_are_the_binomial():
    rows = ROWS.assign(c=ROWS.c.clip(0, 1))
    one, other = (gb.fit("c ~ x + (x | g)", rows, family=f) for f in ("multinomial", "binomial"))
    assert_allclose([one.params[1], one.bse[1]], [other.params, other.bse], rtol=1e-3)


def test_a_multinomial_has_every_report(tmp_path):
    fit, plain = classes(), classes("c ~ x")
    assert gb.anova(plain, fit)["df"].iloc[1] == 3
    assert "Log odds of c = 2 against 0" in str(fit.summary())
    assert fit.effects()["std_error"].between(0.005, 0.05).all()
    unseen = fit.predict({"x": [0], "g": [99]})
    assert_allclose(unseen.iloc[0], special.softmax(np.r_[0, fit.params.loc["Intercept"]]))
    assert_allclose(fit.predict({"x": [0]}, random=False), unseen)
    assert len(gb.plots.caterpillar(fit)) == 2
    fit.save(tmp_path / "fit.gb")
    assert str(gb.load(tmp_path / "fit.gb").summary()) == str(fit.summary())


def test_a_class_that_a_level_lacks_is_named_as_separated():
    rows = ROWS.assign(rare=(ROWS.index % 7 == 0) & (ROWS.c != 2))
    with pytest.warns(gb.SeparationWarning):
        fit = gb.fit("c ~ x + rare + (1 | g)", rows, family="multinomial")
    assert fit.converged
    assert fit.separated == ["2:rare[T.True]"]
    assert (fit.fittedvalues[2][rows.rare] == 0).all()


def test_too_many_effects_for_a_group_are_refused():
    with pytest.raises(gb.DataError, match="14 effects for each group"):
        gb.fit("c ~ (x | g)", ROWS.assign(c=np.arange(600) % 8), family="multinomial")


@pytest.mark.filterwarnings("ignore:Separation")
@pytest.mark.parametrize(
    ("absorb", "options"),
    [
        (["g"], {}),
        (["h", "g"], {"cluster": "g", "cov_type": "HC1", "reference": 1}),
        (["small", "h"], {"cov_type": "HC0"}),
        (["small"], {"reference": 2}),
    ],
)
def test_an_absorbed_multinomial_is_the_dummy_variable_fit(absorb, options):
    """Many small groups lack a class, and some have only one."""
    rows = ROWS.assign(h=ROWS.index % 4, small=ROWS.index // 8, z=np.cos(ROWS.index))[:320]
    fit = gb.fit(
        "c ~ x + z", rows, family="multinomial", absorb=absorb, bias_correction=False, **options
    )
    dummies = " + ".join(f"C({name})" for name in absorb)
    wanted = gb.fit(f"c ~ 0 + {dummies} + x + z", rows, family="multinomial", **options)
    assert fit.converged
    assert_allclose(fit.tidy(), wanted.tidy().loc[fit.tidy().index], rtol=1e-5)
    assert_allclose([fit.llf, fit.df_resid], [wanted.llf, wanted.df_resid])
    assert_allclose(fit.fittedvalues, wanted.fittedvalues, atol=1e-6)
    assert ("lack a class" in " ".join(fit.summary().notes)) == bool(wanted.separated)
    if absorb == ["g"]:
        assert_allclose(
            fit.fixed_effects["g"], wanted.params.filter(like="C(g)", axis=0), atol=1e-6
        )
        assert_allclose(fit.effects("x"), wanted.effects("x"), rtol=1e-4, atol=1e-12)


def test_every_predictor_of_ones_own_family_has_absorbed_effects():
    family, rows = runpy.run_path(str(EXAMPLE))["LocationScale"](), ROWS.assign(z=ROWS.g**2)
    with pytest.warns(gb.AliasingWarning, match="'z'"):
        fit = gb.fit("y ~ x + z", rows, family=family, absorb="g")
    wanted = gb.fit("y ~ x + C(g)", rows, family=family)
    found = fit.tidy().dropna()
    assert len(found) == 2
    assert_allclose(found, wanted.tidy().loc[found.index], rtol=1e-5, atol=1e-12)


def ordered():
    return ROWS.assign(y=np.digitize(ROWS.y + np.sin(2 * ROWS.x), [-1.5, 0, 1.5]))


def test_an_ordinal_level_in_the_top_class_is_named_as_separated():
    rows = ordered().assign(top=lambda d: (d.y == 3) & (d.index % 5 == 0))
    with pytest.warns(gb.SeparationWarning):
        fit = gb.fit("y ~ x + top + (1 | g)", rows, family="ordinal")
    rest = gb.fit("y ~ x + (1 | g)", rows[~rows.top], family="ordinal")
    assert fit.converged
    assert fit.params["top[T.True]"] == np.inf
    assert_allclose(fit.tidy().drop("top[T.True]").iloc[:, :2], rest.tidy().iloc[:, :2], atol=1e-3)


@pytest.mark.parametrize(("term", "hidden"), [("s(x)", None), ("x", 3)])
def test_an_ordinal_model_has_curves_beside_random_effects(term, hidden):
    line = gb.fit("y ~ x + (1 | g)", ordered(), family="ordinal")
    fit = gb.fit(f"y ~ {term} + (1 | g)", ordered(), family="ordinal", hidden=hidden)
    assert fit.converged
    assert fit.deviance < line.deviance - 60
    assert np.corrcoef(fit.random_effects["g"]["estimate"], EFFECTS[::30, 0])[0, 1] > 0.95
    assert "on the latent scale" in " ".join(fit.summary().notes)
    assert_allclose(fit.predict(random=False).sum(axis=1), 1)
