import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import glmnet_bridge as gb

rng = np.random.default_rng(3)
ROWS = pd.DataFrame(
    {
        "x": rng.normal(size=200),
        "z": rng.normal(size=200),
        "a": rng.random(200) < 0.5,
        "b": rng.random(200) < 0.5,
        "y": rng.integers(0, 2, 200),
        "g": rng.choice(list("pqr"), 200),
        "count": rng.poisson(3, 200),
    }
)
LINKS = sm.families.links


@pytest.mark.parametrize(
    ("terms", "argument", "values"),
    [
        ("x + a + z", "penalty_factor", [0, 1, 1]),
        ("x + a + z", "lower_limits", np.array([0, -1, -1])),
        ("0 + x + g", "upper_limits", (0, 1, 1, 1)),
        ("a + b + x + a:b", "penalty_factor", [1, 1, 0, 1]),
    ],
)
def test_a_list_that_the_formulas_order_would_change_is_refused(terms, argument, values):
    with pytest.raises(ValueError, match=f"{argument} could follow the order"):
        gb.fit_path(f"y ~ {terms}", ROWS, lambdas=[0.1], **{argument: values})


def test_a_list_is_checked_against_the_second_formula_too():
    options = {"family": "poisson", "hurdle": "~ x + a", "lambdas": [10]}
    with pytest.raises(ValueError, match="penalty_factor could follow the order"):
        gb.fit_path("count ~ z", ROWS, penalty_factor=[1, 0, 1], **options)
    path = gb.fit_path("count ~ z", ROWS, penalty_factor=[0, 1, 1], **options)
    assert path.params.iloc[0].ne(0).tolist() == [True, True, True, False, False]


@pytest.mark.parametrize("terms", ["a + x + z", "x + a + z"])
def test_a_list_that_means_the_same_in_both_orders_passes(terms):
    path = gb.fit_path(f"y ~ {terms}", ROWS, penalty_factor=[1, 1, 0], lambdas=[10])
    wanted = sm.Logit.from_formula("y ~ z", ROWS).fit(disp=0).params
    assert_allclose(path.params.iloc[0][wanted.index], wanted, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::glmnet_bridge.ConvergenceWarning")
def test_the_order_of_a_start_is_refused_only_where_it_leaves_a_trace():
    start = [0.0, 2.0, 0.0]
    assert gb.fit("y ~ x + a", ROWS, start_params=start).converged
    by_class = {"family": "multinomial", "start_params": np.c_[start, start]}
    for stop_short in (
        lambda: gb.fit("y ~ x + a", ROWS, start_params=start, maxiter=1),
        lambda: gb.fit("g ~ x + a", ROWS, maxiter=1, **by_class),
        lambda: gb.classic.Perceptron("y ~ x + a", ROWS).fit(start_params=start, maxiter=1),
    ):
        with pytest.raises(ValueError, match="start_params could follow the order"):
            stop_short()


def changed(thing, **attributes):
    for name, value in attributes.items():
        setattr(thing, name, value)
    return thing


class Log(LINKS.Log):
    def inverse(self, z):
        return np.exp(z) + 1


class Poisson(sm.families.Poisson):
    def _resid_dev(self, endog, mu):
        return (endog - mu) ** 2


class Wider(gb.families.Poisson):
    def variance(self, mean):
        return mean**2


@pytest.mark.parametrize(
    "family",
    [
        changed(sm.families.Poisson(), variance=sm.families.varfuncs.mu_squared),
        changed(sm.families.Poisson(), variance=lambda mean: np.maximum(mean, mean**2)),
        changed(sm.families.NegativeBinomial(alpha=1), alpha=2),
        changed(sm.families.Poisson(), weights=np.ones_like),
        sm.families.Binomial(LINKS.Probit(dbn=stats.t(3))),
        sm.families.Poisson(Log()),
        Poisson(),
        Wider(),
    ],
)
@pytest.mark.parametrize("fit", [gb.fit, gb.fit_path, gb.IteratedGLM])
def test_customised_families_and_links_are_refused(family, fit):
    with pytest.raises(ValueError, match="custom"):
        fit("y ~ x", ROWS, family=family)


def test_a_subclass_that_changes_nothing_is_the_stock_family():
    class Counts(sm.families.Poisson):
        pass

    wanted = sm.GLM.from_formula("count ~ x", ROWS, family=Counts()).fit().params
    assert_allclose(gb.fit("count ~ x", ROWS, family=Counts()).params, wanted, rtol=1e-6)


def test_a_bare_number_is_answered_with_its_keyword():
    with pytest.raises(ValueError, match=r"Tweedie\(var_power=1.5\)"):
        gb.families.Tweedie(1.5)
    with pytest.raises(ValueError, match=r"theta=2.*alpha=2"):
        gb.families.NegativeBinomial(2)
