"""Two-part models of counts over an exposure. R's answers come from fixtures/exposure.R."""

import json
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb

R = json.loads((Path(__file__).parents[1] / "fixtures" / "exposure.json").read_text())
ROWS = pd.DataFrame(R["data"]).assign(site=lambda rows: rows.index % 8)
FAMILIES = {
    "poisson": "poisson",
    "geometric": gb.families.NegativeBinomial(theta=1.0),
    "negative_binomial": "negative_binomial",
}


def hurdle(formula="claims ~ x", data=ROWS, **options):
    defaults = {"family": "poisson", "hurdle": "~ z", "exposure": "years"}
    return gb.fit(formula, data, **(defaults | options))


@pytest.mark.parametrize("name", FAMILIES)
def test_the_exposure_enters_both_parts(name, tmp_path):
    fit = hurdle(family=FAMILIES[name])
    assert_allclose(fit.params, R[name]["params"], atol=1e-5)
    assert_allclose(fit.bse, R[name]["bse"], rtol=1e-4)
    assert fit.llf == pytest.approx(R[name]["llf"])

    fit.save(tmp_path / "fit.gb")
    assert_allclose(gb.load(tmp_path / "fit.gb", data=ROWS).predict(), fit.predict(ROWS))
    assert_allclose(fit.predict(which="rate"), fit.predict(ROWS.assign(years=1)))
    exported = duckdb.connect().register("book", ROWS).sql(f"SELECT {fit.to_sql()} FROM book")
    assert_allclose(exported.df().iloc[:, 0], fit.predict())


def test_every_way_to_fit_it_agrees():
    options = {"family": "poisson", "hurdle": "~ z", "exposure": "years"}
    for fit in (
        hurdle("claims ~ x + offset(log(years))", exposure=None),
        hurdle(exposure=None, offset=np.log(ROWS.years)),
        hurdle(data=dd.from_pandas(ROWS, npartitions=2)),
        gb.fit_path("claims ~ x", ROWS, lambdas=[0.0], **options).at(0.0),
    ):
        assert_allclose(fit.params, R["poisson"]["params"], atol=1e-4)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("claims ~ x", {}),
        ("claims ~ x", {"family": "negative_binomial"}),
        ("claims ~ s(x)", {"hurdle": "~ s(x)"}),
        ("claims ~ x + (1 | site)", {}),
        ("claims ~ x", {"hidden": 2, "seed": 0}),
        ("claims ~ x + (1 | site)", {"hidden": 2, "seed": 0}),
    ],
)
def test_means_are_right_at_short_and_long_exposures(formula, options):
    rng, size = np.random.default_rng(0), 4000
    rows = pd.DataFrame({"x": rng.normal(size=size), "years": rng.uniform(0.1, 2, size)})
    rows["site"] = rng.integers(0, 8, size)
    means = rows.years * np.exp(0.3 * rows.x + np.linspace(-0.1, 0.1, 8)[rows.site])
    is_overdispersed = "family" in options
    rows["claims"] = rng.poisson(means * (rng.exponential(size=size) if is_overdispersed else 1))
    fit = hurdle(formula, rows, **({"hurdle": "~ x"} | options))
    predicted = fit.predict({"x": [0, 0], "site": [4, 4], "years": [0.2, 2]})
    assert_allclose(predicted, [0.2, 2], rtol=0.08)


def test_reports_allow_for_the_exposure():
    fit, smaller = hurdle(), hurdle(hurdle="~ 1")
    statistic = 2 * (fit.llf - smaller.llf)
    assert gb.anova(smaller, fit)["statistic"].iloc[1] == pytest.approx(statistic)
    assert fit.anova()["statistic"]["hurdle:z"] == pytest.approx(statistic)
    curve = fit.effect_curve("z", [0], at={"years": 2})
    assert curve["estimate"].item() == pytest.approx(fit.predict(ROWS.assign(z=0, years=2)).mean())
    assert fit.actual_expected("x")["exposure"].sum() == pytest.approx(ROWS.years.sum())
    assert_allclose(fit.predict(which="terms")["(offset)"], np.log(ROWS.years))
    assert "Log rate of a first event" in str(fit.summary())
    assert "model the rate of a first event" in str(gb.table(fit, univariable=True))
    held_out = gb.compare({"z": fit, "constant": smaller}, folds=2)
    assert_allclose(held_out.rows["offset"], np.log(ROWS.years))
    with pytest.raises(ValueError, match="not in proportion"):
        fit.effects(per=1000)


def test_a_hurdle_with_its_own_term_in_the_exposure_is_logistic():
    fit = hurdle(hurdle="~ z + log(years)")
    assert_allclose(fit.params[2:], gb.fit("I(claims > 0) ~ z + log(years)", ROWS).params, 1e-6)
    with pytest.raises(ValueError, match="not in proportion"):
        fit.predict(which="rate")


def test_a_hurdle_on_amounts_must_say_what_the_exposure_does():
    with pytest.raises(gb.DataError, match="a term of both formulas"):
        hurdle(family="gamma", link="log")


def test_a_zero_inflated_mean_is_in_proportion_to_the_exposure():
    fit = hurdle(hurdle=None, zero="~ z")
    assert_allclose(fit.predict(), ROWS.years * fit.predict(which="rate"))
