import numpy as np
import pandas as pd
import pytest
from glm_data import ROWS
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.datasets import fair, star98

import glmnet_bridge as gb


def first_steps(count, **options):
    with pytest.warns(gb.ConvergenceWarning):
        return gb.fit("binary ~ x + z + g", ROWS, maxiter=count, **options).params


@pytest.mark.parametrize("count", [1, 2, 3])
def test_irls_is_newton_under_the_canonical_link(count):
    assert_allclose(first_steps(count, method="irls"), first_steps(count, method="newton"), 1e-12)


def test_irls_and_newton_differ_under_probit():
    irls, newton = (first_steps(2, link="probit", method=each) for each in ("irls", "newton"))
    assert (np.abs(irls / newton - 1) > 1e-4).all()


def test_an_irls_step_is_a_weighted_least_squares_fit():
    x, start = np.column_stack([np.ones(len(ROWS)), ROWS.x]), np.array([0.1, 0.3])
    mean = expit(x @ start)
    root = np.sqrt(mean * (1 - mean))
    working = x @ start + (ROWS.binary - mean) / root**2
    with pytest.warns(gb.ConvergenceWarning):
        result = gb.fit("binary ~ x", ROWS, start_params=start, maxiter=1)
    assert_allclose(result.params, np.linalg.lstsq(x * root[:, None], working * root, None)[0])


@pytest.mark.parametrize("method", ["gd", "lbfgs"])
@pytest.mark.parametrize(
    ("formula", "data"),
    [
        ("I(affairs > 0) ~ age + I(age**2) + yrs_married + C(occupation) + educ", fair),
        ("NABOVE + NBELOW ~ LOWINC + PERBLACK + AVSALK * PERSPENK + PTRATIO + PCTAF", star98),
    ],
)
def test_first_order_solvers_converge_on_unscaled_real_data(formula, data, method):
    rows = data.load_pandas().data
    result = gb.fit(formula, rows, method=method)
    assert_allclose(result.params, gb.fit(formula, rows).params, rtol=1e-7)
    assert list(result.history.columns) == ["deviance", "gradient_norm", "step_size"]
    assert len(result.history) == result.n_iter + 1
    assert (result.history.deviance.diff().dropna() <= 1e-12 * result.deviance).all()


def test_fixed_learning_rate_is_textbook_descent_on_standardised_columns():
    z = ((ROWS.z - ROWS.z.mean()) / ROWS.z.std(ddof=0)).to_numpy()
    x, coefs = np.column_stack([np.ones(len(z)), z]), np.zeros(2)
    for _ in range(5):
        coefs += 0.7 * x.T @ (ROWS.binary - expit(x @ coefs)) / len(z)
    with pytest.warns(gb.ConvergenceWarning, match="maxiter"):
        result = gb.fit(
            "binary ~ z", ROWS, method="gd", learning_rate=0.7, maxiter=5, start_params=[0, 0]
        )
    assert_allclose(result.predict(which="linear"), x @ coefs)
    assert (result.history.step_size[1:] == 0.7).all()


def test_fixed_learning_rate_converges():
    result = gb.fit("binary ~ x + z", ROWS, method="gd", learning_rate=1.0)
    assert_allclose(result.params, gb.fit("binary ~ x + z", ROWS).params, rtol=1e-7)


@pytest.mark.parametrize("family", ["binomial", "poisson", "gaussian"])
def test_too_large_a_learning_rate_is_named(family):
    with pytest.warns(gb.ConvergenceWarning, match="lower learning_rate"):
        gb.fit("binary ~ x", ROWS, family=family, method="gd", learning_rate=500, maxiter=300)


@pytest.mark.parametrize("method", ["irls", "newton", "gd", "lbfgs"])
def test_unconverged_fit_warns_and_says_so(method):
    with pytest.warns(gb.ConvergenceWarning, match="not converged") as caught:
        result = gb.fit("binary ~ x + z", ROWS, method=method, maxiter=1)
    assert caught[0].filename == __file__
    assert (result.converged, result.n_iter) == (False, 1)
    assert "not converged" in str(result.summary())


def test_start_params_are_matched_by_name():
    done = gb.fit("binary ~ x + g", ROWS)
    assert gb.fit("binary ~ x + g", ROWS, start_params=done.params[::-1]).n_iter == 0
    with pytest.raises(ValueError, match="start_params"):
        gb.fit("binary ~ x", ROWS, start_params=pd.Series({"x": 1.0, "other": 2.0}))


def test_progress_bar(capsys):
    gb.fit("binary ~ x", ROWS)
    assert capsys.readouterr().err == ""
    gb.fit("binary ~ x", ROWS, progress=True)
    assert "iteration" in capsys.readouterr().err
