"""Eliminating the largest factor changes no answer, and lets it have very many levels."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import glmnet_bridge as gb
from glmnet_bridge.fitting import small
from glmnet_bridge.linalg import design
from glmnet_bridge.linalg.covariance import LowRankCovariance
from glmnet_bridge.linalg.information import DenseInformation, SchurInformation


def draw(n, levels, seed=0):
    rng = np.random.default_rng(seed)
    code, x, z = rng.permutation(n) % levels, rng.normal(size=n), rng.uniform(1, 3, n)
    eta = 0.3 * np.sin(code) + 0.4 * x - 0.2 * z
    rows = pd.DataFrame({"g": pd.Categorical(code), "x": x, "z": z, "code": code})
    return rows.assign(
        h=rng.choice(list("abc"), n),
        yes=1.0 * (rng.random(n) < 1 / (1 + np.exp(-eta))),
        count=rng.poisson(np.exp(1.5 + eta) * rng.gamma(5, 0.2, n)),
        amount=rng.gamma(4, np.exp(eta) / 4),
        w=rng.uniform(0.5, 2, n),
        f=rng.integers(1, 4, n),
        id=rng.integers(0, 45, n),
    )


ROWS = draw(900, 12)
ROWS = ROWS.assign(region=ROWS.code // 4, size=np.sqrt(ROWS.code), twice=2 * ROWS.x)
ROWS["stamp"] = 1.7e9 + 1e3 * ROWS.x
ROWS["one_pure"] = ROWS.yes.where(ROWS.code != 5, 1)
ROWS["first_pure"] = ROWS.yes.where(ROWS.code != 0, 0)
ROWS["some_zero"] = ROWS["count"].where(~ROWS.code.isin([3, 7]), 0)
ROWS["h_pure"] = ROWS.yes.where(ROWS.h != "b", 1)
ROWS["none_in_4"] = ROWS.w.where(ROWS.code != 4, 0)
POISSON, GAMMA = {"family": "poisson"}, {"family": "gamma", "link": "log"}
CASES = [
    ("yes ~ x + g + h", {}),
    ("yes ~ 0 + g + x", {"link": "probit", "method": "newton"}),
    ("yes ~ g", {"freq_weights": "f"}),
    ("yes ~ 0 + g", {}),
    ("yes ~ C(g, Treatment(5)) + C(h, Sum) * x", {"method": "lbfgs"}),
    ("yes ~ g:h + x", {}),
    ("yes ~ g * x", {}),
    ("yes ~ g + x", {"firth": True}),
    ("count ~ g + bs(x, df=4)", POISSON | {"exposure": "z"}),
    ("count ~ g + x", {"family": "negative_binomial"}),
    ("count ~ g + x", POISSON | {"link": "identity"}),
    ("count ~ g + stamp + I(stamp ** 2)", POISSON),
    ("amount ~ g + x + h", GAMMA | {"weights": "w"}),
    ("amount ~ g + x", GAMMA | {"weights": "none_in_4"}),
    ("amount ~ g + x", {"family": "gaussian"}),
    *(("count ~ g + x + h", POISSON | {"cov_type": kind}) for kind in ("HC0", "HC1", "HC3")),
    *(
        ("count ~ g + x + h", POISSON | {"cluster": by, "cov_type": "HC1"})
        for by in ("id", "region")
    ),
    ("yes ~ g + x + twice", {}),
    ("yes ~ g + x + size", {}),
    ("yes ~ C(region) + g + x", {}),
    ("yes ~ g + C(region) + x", {"cov_type": "HC1"}),
    ("one_pure ~ g + x", {}),
    ("first_pure ~ g + x", {}),
    ("h_pure ~ g + h + x", {}),
    ("some_zero ~ g + x", POISSON | {"cluster": "id", "cov_type": "HC1"}),
]


def reports(fit):
    """Return all that a user can ask of a GLM, or the error that they get."""
    new = ROWS[:40].assign(x=0.3)
    questions = {
        "params": lambda: fit.params,
        "bse": lambda: fit.bse,
        "covariance": fit.cov_params,
        "totals": lambda: [fit.deviance, fit.null_deviance, fit.df_resid, fit.scale],
        "fitted": lambda: fit.fittedvalues,
        "new": lambda: fit.get_prediction(new).summary_frame(),
        "leverage": lambda: fit.get_influence().hat_matrix_diag,
        "effects": lambda: fit.effects()[["estimate", "std_error"]],
        "wald": lambda: fit.anova("wald")[["df", "statistic"]],
        "anova": lambda: fit.anova()[["df", "statistic"]],
        "profile": lambda: fit.conf_int(cols=fit.params.index[-1], method="profile"),
        "test": lambda: fit.t_test(np.eye(len(fit.params))[[1, -1]].sum(axis=0)).statistic,
        "vif": fit.vif,
    }
    found = {}
    for name, ask in questions.items():
        try:
            found[name] = np.asarray(ask(), float)
        except ValueError as error:
            found[name] = str(error)
    return found


def with_warnings(formula, options, data=ROWS):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = gb.fit(formula, data, **options)
        return fit, reports(fit), [str(each.message) for each in caught]


@pytest.fixture
def eliminating(monkeypatch):

    def lower_the_limits():
        monkeypatch.setattr(design, "LEAST_LEVELS_ELIMINATED", 8)
        monkeypatch.setattr(small, "_MOST_COLUMNS", 8)

    return lower_the_limits


@pytest.mark.parametrize(("formula", "options"), CASES, ids=str)
def test_the_answers_are_those_of_the_dense_form(formula, options, eliminating, tmp_path):
    _, expected, said = with_warnings(formula, options)
    eliminating()
    fit, found, now_said = with_warnings(formula, options)
    assert isinstance(fit._linear.estimate.inverse_information, LowRankCovariance)
    assert now_said == said
    for name, value in expected.items():
        if isinstance(value, str):
            assert found[name] == value
        else:
            size = np.abs(value[np.isfinite(value)]).max(initial=0)
            assert_allclose(found[name], value, rtol=2e-6, atol=1e-7 * size, err_msg=name)
    fit.save(tmp_path / "model")
    assert gb.load(tmp_path / "model").bse.equals(fit.bse)


def test_the_two_forms_of_one_matrix_agree():
    rng, rest = np.random.default_rng(0), np.array([0, 3, 8])
    levels, rows = np.setdiff1d(np.arange(9), rest), np.zeros((50, 9))
    rows[:, rest], rows[np.arange(50), levels[np.arange(50) % 6]] = rng.normal(size=(50, 3)), 1
    matrix, vectors = rows.T @ rows, rng.normal(size=(2, 9))
    blocks = matrix[np.ix_(rest, rest)], matrix[np.ix_(levels, rest)], matrix.diagonal()[levels]
    for form in (DenseInformation(matrix), SchurInformation(rest, levels, *blocks)):
        assert_allclose((form + form.scaled(2)).plus_diagonal(1).dense(), 3 * matrix + np.eye(9))
        assert_allclose(form.among(np.arange(9) > 1).dense(), matrix[2:, 2:])
        assert_allclose(form.times(vectors.T), matrix @ vectors.T)
        assert_allclose(form.factorise().solve(vectors), np.linalg.solve(matrix, vectors.T).T)
        assert_allclose(form.logdet(), np.linalg.slogdet(matrix)[1])
        assert_allclose(form.inverse().dense(), np.linalg.inv(matrix))
        assert_allclose(form.inverse().diagonal(), np.linalg.inv(matrix).diagonal())
        assert form.plus_diagonal(-100).inverse() is None


def test_five_hundred_levels_agree_with_statsmodels():
    rows = draw(4000, 500)
    fit = gb.fit("count ~ x + g", rows, family="poisson")
    expected = smf.glm("count ~ x + g", rows, family=sm.families.Poisson()).fit(tol=1e-12)
    assert isinstance(fit._linear.estimate.inverse_information, LowRankCovariance)
    assert_allclose(fit.params, expected.params, atol=1e-8)
    assert_allclose(fit.bse, expected.bse, rtol=1e-6)


def test_a_hundred_thousand_levels_agree_with_the_within_estimator():
    rows = draw(400_000, 100_000)
    fit = gb.fit("amount ~ g + x + z", rows, family="gaussian")
    columns = rows[["amount", "x", "z"]]
    means = columns.groupby(rows.code).mean().to_numpy()
    within = columns.to_numpy() - means[rows.code]
    slopes, (squares,), *_ = np.linalg.lstsq(within[:, 1:], within[:, 0], rcond=None)
    scale = squares / (400_000 - 100_002)
    covariance = scale * np.linalg.inv(within[:, 1:].T @ within[:, 1:])
    gaps = means[1:] - means[0]
    variances = scale / 2 + np.einsum("ij,jk,ik->i", gaps[:, 1:], covariance, gaps[:, 1:])
    assert_allclose(fit.params[1:], [*(gaps[:, 0] - gaps[:, 1:] @ slopes), *slopes], atol=1e-7)
    assert_allclose(fit.bse[1:], np.sqrt([*variances, *covariance.diagonal()]), rtol=1e-6)
    with pytest.raises(gb.DataError, match=r"cov_params needs a matrix over all 100,002"):
        fit.cov_params()


@pytest.mark.parametrize("weight", [1e-3, 1e-6])
@pytest.mark.parametrize(
    "options", [{"cov_type": "HC0"}, {"cov_type": "HC3"}, {"cluster": "id", "cov_type": "HC1"}]
)
def test_robust_errors_of_a_reference_level_that_says_little(weight, options, eliminating):
    rows = ROWS.assign(w=np.where(ROWS.code == 0, weight, 1))
    expected = gb.fit("amount ~ g + x", rows, family="gaussian", weights="w", **options).bse
    eliminating()
    found = gb.fit("amount ~ g + x", rows, family="gaussian", weights="w", **options).bse
    assert_allclose(found, expected, rtol=1e-6)
