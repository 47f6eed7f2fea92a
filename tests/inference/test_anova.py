import numpy as np
import pytest
from inference_cases import (
    CASES,
    DATA,
    RAW_CUBIC,
    REPEATED,
    SEPARATED,
    UNIT_CUBIC,
    R,
    fit_case,
    quietly,
    timestamps,
)
from numpy.testing import assert_allclose
from statsmodels.iolib.summary2 import summary_col

import glmnet_bridge as gb

COLUMNS = ["df", "statistic", "pvalue"]


@pytest.mark.parametrize(("key", "cov_type"), [("anova", None), ("anova_wald", "HC3")])
@pytest.mark.parametrize("case", [case for case in CASES if case != "aliased"])
def test_terms_are_tested_as_car_tests_them(case, key, cov_type):
    table = fit_case(case, cov_type=cov_type).anova("wald" if cov_type else "lr")
    expected = R["fits"][case][key]
    assert list(table) == COLUMNS
    assert sorted(table.index) == sorted(expected["term"])
    assert_allclose(table.loc[expected["term"]].T, [expected[key] for key in COLUMNS], rtol=1e-5)


def test_contrasts_gaps_and_frequencies_change_nothing():
    gapped = DATA.assign(z=DATA["z"].mask(DATA.index == 4))
    coded = gb.fit("yes ~ C(g, Helmert) * x + z", gapped, freq_weights="f")
    assert_allclose(coded.anova(), gb.fit("yes ~ g * x + z", REPEATED.drop(4)).anova(), rtol=1e-7)


def test_terms_that_alias_each_other_have_nothing_to_test():
    table = fit_case("aliased").anova()
    assert table.loc[["x", "twice"], "df"].tolist() == [0, 0]
    assert table.loc[["x", "twice"], "pvalue"].isna().all()
    expected = gb.fit("count ~ g + x + z", DATA, family="poisson").anova()
    assert_allclose(table.loc[["g", "z"]], expected.loc[["g", "z"]])


def test_a_separated_term_has_a_likelihood_ratio_but_no_wald_test():
    fit = fit_case("logit", SEPARATED)
    gain = gb.fit("yes ~ x + z", SEPARATED).deviance - fit_case("logit").deviance
    assert_allclose(fit.anova().loc["g", ["df", "statistic"]], [3, gain])
    assert_allclose(fit.anova("wald")["pvalue"], [np.nan, *fit.pvalues[["x", "z"]]])


def test_models_of_one_term_or_none():
    assert gb.fit("yes ~ 1", DATA).anova().empty
    fit = gb.fit("count ~ 0 + x", DATA, family="poisson", exposure="t")
    assert fit.anova().loc["x", "statistic"] == pytest.approx(fit.null_deviance - fit.deviance)


@pytest.mark.parametrize(
    ("case", "formula"),
    [
        ("logit", "yes ~ x"),
        ("gamma", "amount ~ x"),
        ("negative_binomial", "count ~ x + offset(log(t))"),
    ],
)
def test_nested_fits_are_tested_as_in_r(case, formula):
    small = gb.fit(formula, DATA, **CASES[case][1])
    for table in (gb.anova(small, fit_case(case)), gb.anova(fit_case(case), small)):
        expected = R["nested"][case] | {"df": 3}
        assert_allclose(table[COLUMNS].iloc[1], [expected[key] for key in COLUMNS], rtol=1e-6)


@pytest.mark.parametrize(
    ("small", "big"),
    [("x", "bs(x, df=4)"), ("f", "C(f)"), ("g + offset(z)", "g + z"), ("1", "0 + g")],
)
def test_nesting_is_a_matter_of_spans_not_names(small, big):
    fits = [gb.fit(f"yes ~ {terms}", DATA) for terms in (small, big)]
    assert gb.anova(*fits)["statistic"].iloc[1] == pytest.approx(
        fits[0].deviance - fits[1].deviance
    )


def test_raw_powers_keep_their_digits():
    formulas = "count ~ g + unit + I(unit**2)", RAW_CUBIC, UNIT_CUBIC
    small, raw, unit = (gb.fit(each, timestamps(), family="poisson") for each in formulas)
    expected = unit.anova()["statistic"].iloc[-1]
    assert raw.anova()["statistic"].iloc[-1] == pytest.approx(expected)
    assert gb.anova(small, raw)["statistic"].iloc[-1] == pytest.approx(expected)


def test_multinomial_fits():
    small, big = (gb.fit(each, DATA, family="multinomial") for each in ("g ~ x", "g ~ x + z"))
    expected = [2, small.deviance - big.deviance]
    assert_allclose(gb.anova(small, big)[["df", "statistic"]].iloc[1], expected)


@pytest.mark.parametrize(
    ("formula", "data", "arguments", "message"),
    [
        ("yes ~ x", DATA[1:], {}, "different rows"),
        ("yes ~ x", DATA, {"weights": "w", "cov_type": "nonrobust"}, "different rows"),
        ("I(1 - yes) ~ x", DATA, {}, "different rows"),
        ("yes ~ w", DATA, {}, "not nested"),
        ("yes ~ x", DATA.assign(x=DATA["x"] ** 3), {}, "not nested"),
        ("yes ~ x", DATA, {"offset": "w"}, "not nested"),
        ("yes ~ x", DATA, {"link": "probit"}, "family or link"),
        ("yes ~ x", DATA, {"cov_type": "HC0"}, "robust"),
        ("yes ~ x", DATA, {"firth": True}, "Firth"),
        ("yes ~ x", DATA, {"maxiter": 1}, "not converged"),
    ],
)
def test_fits_that_cannot_be_compared(formula, data, arguments, message):
    with pytest.raises(ValueError, match=message):
        gb.anova(quietly(formula, data, **arguments), fit_case("logit"))


def test_robust_errors_are_not_dropped_silently():
    with pytest.raises(ValueError, match="Pass test='wald'"):
        fit_case("logit", cluster="id").anova()


def test_fits_side_by_side():
    small, big = gb.fit("yes ~ x", DATA), fit_case("logit", SEPARATED, cov_type="HC1")
    table = gb.side_by_side({"<crude>": small, "50%": big}, stars=True)
    rows = table.body[0].rows
    assert rows[2][1].rstrip("*") == f"{small.params['x']:.3f}"
    assert rows[2][1].count("*") == (small.pvalues["x"] < np.array([0.05, 0.01, 0.001])).sum()
    assert rows[3] == ("", f"({small.bse['x']:.3f})", f"({big.bse['x']:.3f})")
    assert ("g[T.d]", "", "-inf") in rows
    assert "50%: Separation" in table.as_text()
    assert "&lt;crude&gt;" in table.as_html()
    assert r"50\%" in table.as_latex()
    low, high = np.exp(small.conf_int().loc["x"])
    assert f"[{low:.3f}, {high:.3f}]" in gb.side_by_side([small], exponentiate=True).as_text()


def test_statsmodels_tabulates_our_fits():
    fits = [fit_case("logit"), fit_case("gamma")]
    table = summary_col(fits, stars=True, info_dict={"N": lambda fit: fit.nobs}).tables[0]
    assert list(table) == ["yes", "amount"]
    assert table.loc["z", "amount"].rstrip("*") == f"{fits[1].params['z']:.4f}"


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("I(y > 1)", {"link": "probit"}),
        ("I(y + 0.5)", {"family": "gamma", "link": "log"}),
        ("np.minimum(y, 2)", {"family": "multinomial"}),
        ("np.minimum(y, 3)", {"family": "ordinal"}),
        ("y", {"family": "poisson", "hurdle": "~ 1"}),
    ],
)
def test_many_rows_give_the_tests_of_separate_fits(response, options):
    """There each submodel goes on from the whole fit, on that fit's curvature."""
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(3, 1, 20_000), "g": rng.choice(list("abc"), 20_000)}
    table["z"] = rng.normal(size=20_000)
    table["y"] = rng.poisson(np.exp(table["x"] / 2 - 1 + 0.1 * (table["g"] == "b")))
    fits = {
        f: gb.fit(f"{response} ~ {f}", table, **options) for f in ("x + g + z", "g + z", "x + g")
    }
    whole, found = fits["x + g + z"], fits["x + g + z"].anova()["statistic"]
    for term, rest in (("x", "g + z"), ("z", "x + g")):
        gain = (fits[rest].deviance - whole.deviance) / whole.scale
        assert found[term] == pytest.approx(gain, rel=1e-9, abs=1e-8)
