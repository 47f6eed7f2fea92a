"""New dates are read in the time zone of the fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb

DAYS = pd.Series(pd.date_range("2020-05-28", periods=96, freq="2h"))
Y = np.random.default_rng(0).normal(size=96)
TERMS = ["I(day > '2020-06-01')", "day.dt.hour", "C(day.dt.day)", "band(day, ['2020-06-01'])"]


def fitted(term, days, **options):
    return gb.fit(f"y ~ {term}", {"y": Y, "day": days}, family="gaussian", **options)


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("zone", ["America/New_York", "UTC", "+05:30"])
def test_the_same_instants_have_the_same_predictions(term, zone, tmp_path):
    days = DAYS.dt.tz_localize(zone)
    fit = fitted(term, days)
    fit.save(tmp_path / "fit.gb")
    for each in (fit, gb.load(tmp_path / "fit.gb")):
        assert_allclose(each.predict({"day": days.dt.tz_convert("Asia/Tokyo")}), fit.fittedvalues)


@pytest.mark.parametrize(("trained", "given"), [(None, "UTC"), ("UTC", None)])
def test_utc_stands_for_no_zone(trained, given):
    days = DAYS.mask(DAYS.index % 9 == 0)
    fit = fitted("day", days.dt.tz_localize(trained), missing="level")
    assert_allclose(fit.predict({"day": days.dt.tz_localize(given)}), fit.fittedvalues)


@pytest.mark.parametrize(("trained", "given"), [(None, "Asia/Tokyo"), ("Asia/Tokyo", None)])
def test_no_other_zone_does(trained, given):
    days = DAYS.mask(DAYS.index % 9 == 0)
    fit = fitted("day", days.dt.tz_localize(trained), missing="level")
    with pytest.raises(gb.DataError, match=r"'day' .* time zone .*tz_localize"):
        fit.predict({"day": days.dt.tz_localize(given)})
