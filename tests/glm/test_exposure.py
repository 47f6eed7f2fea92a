"""An exposure counts once, multiplies a rate, and is told apart from other offsets."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb

rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": rng.normal(size=300), "years": rng.uniform(0.1, 2, 300)})
ROWS["fixed"], ROWS["months"] = rng.choice([1, 1.5], 300), rng.integers(1, 13, 300)
ROWS["claims"] = rng.poisson(ROWS.years * ROWS.fixed)
ROWS["cost"], ROWS["site"] = rng.gamma(3, 100 * ROWS.years), np.arange(300) % 6
RATE = ROWS.claims.sum() / (ROWS.years * ROWS.fixed).sum()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(claims / years) ~ x", {"exposure": "years"}, "already a rate"),
        ("I(100 * claims / years) ~ x + offset(log(years))", {}, "already a rate"),
        ("claims ~ s(x)", {"exposure": "months", "freq_weights": "months"}, "count twice"),
        ("claims ~ (1 | site)", {"exposure": "years", "weights": 12 * ROWS.years}, "count twice"),
        ("claims ~ x", {"exposure": "years", "weights": "years", "absorb": "site"}, "count twice"),
        ("claims ~ x", {"exposure": "years", "link": "sqrt"}, "link='log'"),
        ("cost ~ x", {"exposure": "years", "family": "gamma"}, "link='log'"),
        ("cost ~ x + offset(np.log(years))", {"family": "gamma"}, "link='log'"),
        ("I(claims > 0) ~ x", {"exposure": "years", "family": "binomial"}, "link='cloglog'"),
    ],
)
def test_an_exposure_that_would_mislead_is_refused(formula, options, message):
    with pytest.raises(gb.DataError, match=message):
        gb.fit(formula, ROWS, **({"family": "poisson"} | options))


def test_the_hazard_of_an_event_is_in_proportion_to_the_exposure():
    fit = gb.fit("I(claims > 0) ~ 1", ROWS, link="cloglog", exposure="years")
    survival = 1 - fit.predict({"years": [1, 3]})
    assert survival[1] == pytest.approx(survival[0] ** 3)


def test_a_binary_fit_with_an_exposure_claims_no_hazard_ratio():
    table = str(gb.table(gb.fit("I(claims > 0) ~ x", ROWS, link="cloglog", exposure="years")))
    assert "Ratio of -log(1 - risk)" in table
    assert "Hazard" not in table


def test_a_rate_keeps_the_other_offsets():
    fit = gb.fit("claims ~ offset(log(fixed))", ROWS, family="poisson", exposure="years")
    assert_allclose(fit.predict(which="rate"), RATE * ROWS.fixed)
    assert fit.predict({"fixed": [1.5]}, which="rate").item() == pytest.approx(1.5 * RATE)
    predicted = gb.plots.calibration(fit, bins=1).lines[0].get_xdata()
    assert_allclose(predicted, ROWS.claims.sum() / ROWS.years.sum())
    plt.close("all")


@pytest.mark.parametrize(
    ("offsets", "options"),
    [
        ("offset(log(years)) + offset(log(fixed))", {}),
        ("offset(log(years) + log(fixed))", {}),
        ("offset(log(years))", {"offset": np.log(ROWS.fixed)}),
    ],
)
def test_no_rate_is_guessed_among_several_offsets(offsets, options):
    fit = gb.fit(f"claims ~ x + {offsets}", ROWS, family="poisson", **options)
    for ask in (
        lambda: fit.predict(which="rate"),
        lambda: fit.effects(per=1000),
        lambda: fit.to_sql(which="rate"),
        lambda: fit.actual_expected("x"),
        fit.relativities,
        lambda: gb.plots.lift(fit),
        lambda: gb.plots.calibration(fit),
    ):
        with pytest.raises(ValueError, match="Fit with that as exposure="):
            ask()
    assert "Exposure" not in str(gb.table(fit))


def test_the_offset_of_a_weighted_rate_is_no_exposure():
    fit = gb.fit("I(claims / years) ~ offset(log(fixed))", ROWS, family="poisson", weights="years")
    assert fit.actual_expected("fixed")["exposure"].sum() == pytest.approx(ROWS.years.sum())
    with pytest.raises(ValueError, match="already a rate"):
        fit.predict(which="rate")


BOOK = ROWS.assign(rate=np.exp(ROWS.x / 4), frequency=ROWS.claims / ROWS.years)
BOOK["premium"] = BOOK.cost / BOOK.years
OF_SKILL = ["gini", "calibration_slope"]


@pytest.mark.parametrize(
    "terms",
    [
        "0 + offset(log(rate)) + offset(log(years))",
        "0 + offset(log(rate) + log(years))",
        "0 + offset(log(rate * years))",
        "offset(log(rate)) + offset(log(years))",
    ],
)
def test_an_exposure_within_a_score_earns_no_credit(terms):
    mixed = gb.fit(f"claims ~ {terms}", BOOK, family="poisson")
    with pytest.warns(gb.DataWarning, match="as exposure="):
        measures = mixed.validate(BOOK, bootstrap=5)["estimate"]
    assert measures[OF_SKILL].isna().all()
    assert measures.drop(OF_SKILL).notna().all()

    own = gb.fit("claims ~ x", BOOK, family="poisson", exposure="years")
    for rows in ({"test": BOOK}, {"folds": 3}):
        first = gb.compare({"mixed": mixed, "own": own}, **rows).table[OF_SKILL]
        second = gb.compare({"own": own, "mixed": mixed}, **rows).table[OF_SKILL]
        assert first.notna().all(axis=None)
        assert_allclose(first, second.loc[first.index])

    neither = gb.compare({"a": mixed, "b": mixed}, test=BOOK)
    assert neither.table[OF_SKILL].isna().all(axis=None)
    with pytest.raises(ValueError, match="as exposure="):
        gb.plots.lift(neither)


def test_a_score_with_coefficients_holds_no_exposure():
    score = gb.fit("claims ~ 0 + offset(0.1 * x + 0.9 * log(fixed))", BOOK, family="poisson")
    assert score.validate(BOOK, bootstrap=0).loc[OF_SKILL, "estimate"].notna().all()


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
def test_a_column_of_rates_is_read_as_its_formula_would_be(family, tmp_path):
    column, written = (
        gb.fit(f"{rate} ~ C(site) + offset(log(fixed))", BOOK, family=family, weights="years")
        for rate in ("frequency", "I(claims / years)")
    )
    assert_allclose(column.relativities().loc["fixed", "relativity"], [1, 1.5])
    pd.testing.assert_frame_equal(column.relativities(), written.relativities())
    pd.testing.assert_frame_equal(column.validate(bootstrap=3), written.validate(bootstrap=3))
    column.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    whole_years = BOOK.assign(years=1, frequency=BOOK.claims)
    assert loaded.actual_expected("site", whole_years)["exposure"].sum() == len(BOOK)
    with pytest.raises(ValueError, match="already a rate"):
        loaded.predict(BOOK, which="rate")


def test_weighted_counts_keep_their_offset_as_the_exposure():
    fit = gb.fit("claims ~ x + offset(log(years))", BOOK, family="poisson", weights="fixed")
    assert fit.actual_expected("x")["exposure"].sum() == pytest.approx(BOOK.years @ BOOK.fixed)


def test_no_table_guesses_whether_weighted_amounts_are_rates():
    options = {"family": "gamma", "link": "log", "weights": "years"}
    fit = gb.fit("premium ~ x + offset(log(fixed))", BOOK, **options)
    for ask in (fit.relativities, lambda: fit.actual_expected("x"), lambda: gb.plots.lift(fit)):
        with pytest.raises(ValueError, match=r"or in weights=\. Fit the total with that as"):
            ask()
