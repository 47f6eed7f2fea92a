"""Type III tests against car and lmerTest, which are given sum-to-zero contrasts."""

import numpy as np
import pytest
from means_cases import DATA, R
from numpy.testing import assert_allclose
from reporting_cases import IMPUTED

import glmnet_bridge as gb

GAUSSIAN = {"family": "gaussian"}
CASES = {
    "gaussian": ("y ~ a * b * c + a * x", GAUSSIAN, None),
    "nested": ("y ~ a + a:b + x", GAUSSIAN, None),
    "logit": ("ill ~ a * b + a * x", {}, None),
    "logit_wald": ("ill ~ a * b + a * x", {}, "wald"),
    "multinomial": ("grade ~ b * x + b * C(flag)", {"family": "multinomial"}, None),
    "ordinal": ("grade ~ a * b", {"family": "ordinal"}, None),
    "mixed": ("z ~ arm * b + x + (1 | id)", GAUSSIAN, None),
}


@pytest.mark.parametrize("name", CASES)
def test_the_tests_are_rs(name):
    formula, options, test = CASES[name]
    wanted = R["type3"][name]
    terms = [term.replace("factor(", "C(") for term in wanted["terms"]]
    table = gb.fit(formula, DATA, **options).anova(test, type=3).loc[terms]
    assert_allclose(table["statistic"], wanted["statistic"], rtol=1e-4)
    assert_allclose(table["pvalue"], wanted["pvalue"], rtol=1e-3)
    if wanted["df_denom"]:
        assert_allclose(table["df_denom"], wanted["df_denom"], rtol=1e-3)


@pytest.mark.parametrize("test", ["lr", "wald"])
@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("ill", {}),
        ("ill", {"firth": True}),
        ("visits", {"family": "poisson", "zero": "~ C(flag) * arm"}),
    ],
)
def test_the_coding_does_not_matter(response, options, test):
    codings = ("a * b", "C(a, Sum) * C(b, Sum)", "C(a, Treatment('r')) * C(b, Helmert)")
    fits = (gb.fit(f"{response} ~ {terms} + x", DATA, **options) for terms in codings)
    first, *others = (fit.anova(test, type=3) for fit in fits)
    for table in others:
        assert_allclose(table, first, rtol=1e-5)


def test_a_curve_in_an_interaction_is_averaged_over_the_levels():
    plain, summed = (
        gb.fit(f"y ~ {factor} * poly(x, 2)", DATA, **GAUSSIAN) for factor in ("a", "C(a, Sum)")
    )
    names = summed.params.index
    wanted = summed.wald_test(np.eye(len(names))[names.str.startswith("poly")])
    assert plain.anova(type=3).loc["poly(x, 2)", "pvalue"] == pytest.approx(wanted.pvalue)


def test_a_margin_that_another_term_holds_is_not_tested():
    def tests(terms):
        return gb.fit(f"y ~ {terms}", DATA, **GAUSSIAN).anova(type=3)

    assert_allclose(tests("0 + a * b").loc["b"], tests("a * b").loc["b"])
    assert_allclose(tests("a:x + b:x + a:b:x").iloc[1], tests("x + a:x + b:x + a:b:x").iloc[2])


def test_absorbed_effects_are_dummy_variables():
    absorbed = gb.fit("y ~ a * b", DATA, absorb="c", **GAUSSIAN).anova(type=3)
    dummies = gb.fit("y ~ a * b + c", DATA, **GAUSSIAN).anova(type=3)
    assert_allclose(absorbed, dummies.loc[absorbed.index], rtol=1e-6)


def test_pooled_tests_are_of_the_sum_to_zero_coefficients():
    plain, summed = (
        gb.pool(gb.fit(f"age ~ {terms}", table, **GAUSSIAN) for table in IMPUTED)
        for terms in ("g * C(y)", "C(g, Sum) * C(y, Sum)")
    )
    wanted = summed.wald_test(np.eye(6)[1:3])
    assert plain.anova(type=3).loc["g", "pvalue"] == pytest.approx(wanted.pvalue)


def test_refusals():
    with pytest.raises(ValueError, match=r"gb\.anova"):
        gb.fit("ill ~ a", DATA).anova(type=1)
    with pytest.warns(gb.AliasingWarning):
        holed = gb.fit("ill ~ a * b", DATA.query("not (a == 'r' and b == 'v')"))
    with pytest.raises(gb.DataError, match="without aliasing"):
        holed.anova(type=3)
