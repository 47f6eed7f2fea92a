"""Labels and notes must be true of the fit that they describe."""

import numpy as np
import pandas as pd
import pytest

import glmnet_bridge as gb

_RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": _RNG.normal(size=300), "g": np.arange(300) % 30})
DATA["arm"] = np.where(DATA["g"] % 2, "a", "b")
DATA["weight"] = _RNG.uniform(1, 5, 300)
_MEANS = np.exp(1 + 0.3 * DATA["x"] + _RNG.normal(0, 0.5, 30)[DATA["g"]])
DATA["count"] = _RNG.negative_binomial(2, 2 / (2 + _MEANS)) * (_RNG.random(300) < 0.7)
DATA["amount"] = DATA["count"] * _RNG.gamma(2, size=300)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("part", ["zero", "hurdle"])
def test_a_deviance_of_counts_is_not_said_to_be_negative(family, part):
    summary = gb.fit("count ~ x", DATA, family=family, **{part: "~ 1"}).summary()
    assert "The deviance is minus twice the log-likelihood." in str(summary)


def test_a_deviance_of_amounts_can_be_negative():
    fit = gb.fit("amount ~ x", DATA, family="gamma", link="log", hurdle="~ 1")
    assert "so can be negative" in str(fit.summary())


@pytest.mark.parametrize("cluster", [None, "g", DATA["g"].to_numpy()])
def test_a_survey_counts_clusters_only_if_it_has_some(cluster):
    fit = gb.fit("amount ~ x", DATA, family="gaussian", survey_weights="weight", cluster=cluster)
    assert ("No. Clusters" in str(fit.summary())) == (cluster is not None)


def test_a_direct_solution_counts_no_iterations():
    fit = gb.fit("amount ~ x", DATA, family="gaussian", absorb="g")
    assert "No. Iterations" not in str(fit.summary())


@pytest.mark.parametrize("formula", ["count ~ x", "count ~ x + (1 | g)"])
def test_anova_tells_apart_the_families_of_one_formula(formula):
    families = ["poisson", "negative_binomial"]
    table = gb.anova(*(gb.fit(formula, DATA, family=family) for family in families))
    assert table.index.tolist() == [f"{formula}, {family}" for family in families]


@pytest.mark.parametrize("test", ["lr", "wald"])
def test_anova_tells_apart_the_zero_parts_of_one_formula(test):
    fits = [gb.fit("count ~ x", DATA, family="poisson", zero=zero) for zero in ("~ 1", "~ x")]
    table = gb.anova(*fits, test=test)
    assert table.index.tolist() == ["count ~ x, zero ~ 1", "count ~ x, zero ~ x"]


def test_anova_adds_nothing_to_formulas_that_differ():
    small = gb.fit("count ~ 1", DATA, family="poisson")
    big = gb.fit("count ~ x", DATA, family="negative_binomial")
    assert gb.anova(small, big).index.tolist() == ["count ~ 1", "count ~ x"]


def test_a_standard_error_beside_a_ratio_is_said_to_be_of_its_log():
    fit = gb.fit("count ~ x + arm", DATA, family="negative_binomial")
    exposures = {"x": (0, 1), "arm": tuple(fit.means("arm")["estimate"].sort_values().index)}
    of_ratios = [
        fit.tidy(exponentiate=True),
        fit.t_test("x = 0").tidy(exponentiate=True),
        fit.effects(scale="ratio"),
        fit.effect_curve("arm", scale="ratio"),
        fit.means("arm", contrast="pairwise"),
        fit.reri("x", "arm", values=exposures),
    ]
    for table in of_ratios:
        assert "SE of log" in str(table)
    for table in (fit.tidy(), fit.effects(), fit.means("arm")):
        assert "of log" not in str(table)
    assert of_ratios[0]["std_error"].tolist() == fit.tidy()["std_error"].tolist()
