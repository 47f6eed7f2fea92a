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
