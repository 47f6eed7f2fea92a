"""Validation by segment, the KS statistic and the population stability index."""

import numpy as np
import pandas as pd
import pytest
from explaining_cases import people
from pandas.testing import assert_frame_equal
from saved_models import FOLDER, ROWS
from scipy import stats

import glmnet_bridge as gb

TRAIN, LATER = people(500), people(600, seed=1).query("a > -1")
FIT = gb.fit("bad ~ a + d + g", TRAIN)


def psi(expected, actual):
    edges = np.r_[-np.inf, np.quantile(expected, np.arange(1, 10) / 10, method="midpoint"), np.inf]
    before, after = (np.histogram(each, edges)[0] / len(each) for each in (expected, actual))
    return (after - before) @ np.log(after / before)


def test_ks_and_psi_from_their_definitions():
    found, risks = FIT.validate(LATER, 0)["estimate"], FIT.predict(LATER)
    wanted = stats.ks_2samp(risks[LATER.bad == 1], risks[LATER.bad == 0]).statistic
    assert found["ks"] == pytest.approx(wanted)
    assert found["psi"] == pytest.approx(psi(FIT.predict(), risks))


def test_tied_predictions_and_counted_rows():
    fit = gb.fit("bad ~ g", TRAIN)
    before, after = (each.g.value_counts(normalize=True) for each in (TRAIN, LATER))
    found = fit.validate(LATER, 0)["estimate"]
    assert found["psi"] == pytest.approx(((after - before) * np.log(after / before)).sum())
    counted = [each.groupby(["g", "bad"]).size().reset_index(name="n") for each in (TRAIN, LATER)]
    from_counts = gb.fit("bad ~ g", counted[0], freq_weights="n").validate(counted[1], 0)
    assert from_counts["estimate"].to_dict() == pytest.approx(found.to_dict())
    assert 1 < fit.validate(LATER.query("g == 'p'"), 0).loc["psi", "estimate"] < np.inf


@pytest.mark.parametrize("cluster", [None, "site"])
def test_each_segment_is_validated_as_it_would_be_alone(cluster):
    fit = gb.fit("bad ~ a + d", TRAIN, cluster=cluster)
    rows = LATER.assign(quarter=LATER.day.dt.to_period("Y")).sort_values("site")
    table = fit.validate(rows, 5, by="quarter")
    assert table.index.names == ["quarter", "measure"]
    for (_, segment), label in zip(rows.groupby("quarter"), table.index.unique(0), strict=True):
        assert_frame_equal(table.loc[label], fit.validate(segment, 5))


def test_missing_labels_many_values_and_a_segment_without_events():
    rows = LATER.assign(branch=LATER.h.where(LATER.site > 1), outcome=LATER.bad)
    assert FIT.validate(rows, 0, by="branch").index.unique(0).tolist() == ["u", "v", "(missing)"]
    assert len(FIT.validate(rows, 0, by="day").index.unique(0)) == 10
    assert len(FIT.validate(rows, 0, by="site").index.unique(0)) == 12
    assert np.isnan(FIT.validate(rows, 3, by="outcome").loc[(0, "ks"), "estimate"])


def test_rates_and_classes():
    fit = gb.fit("claims ~ d", TRAIN, family="poisson", exposure="years")
    longer = LATER.assign(years=LATER.years * 5, book="all")
    found = fit.validate(longer, 0, by="book")["estimate"]["all"]
    assert "ks" not in found
    assert found["psi"] == pytest.approx(psi(*(fit.predict(e, "rate") for e in (TRAIN, longer))))
    fit = gb.fit("g ~ d", TRAIN, family="multinomial")
    wanted = np.mean([psi(fit.predict()[k], fit.predict(LATER)[k]) for k in "pqr"])
    assert fit.validate(longer, 0, by="book").loc[("all", "psi"), "estimate"] == pytest.approx(
        wanted
    )


def test_loaded_models(tmp_path):
    FIT.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    assert_frame_equal(loaded.validate(LATER, 3, by="h"), FIT.validate(LATER, 3, by="h"))
    old = gb.load(FOLDER / "0.2.0" / "glm.gb")
    with pytest.warns(gb.DataWarning, match="no psi"):
        assert "psi" not in old.validate(ROWS, 0, by="g").index.unique(1)
    assert old.with_data(ROWS).validate(ROWS, 0).loc["psi", "estimate"] == pytest.approx(0)


def test_refusals():
    with pytest.raises(ValueError, match="by= splits"):
        FIT.validate(by="g")
    with pytest.raises(gb.DataError, match="'sight' is not a column"):
        FIT.validate(LATER, by="sight")
    with pytest.raises(TypeError, match="by must be"):
        FIT.validate(LATER, by=pd.Series([1]))


@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_times_to_an_event(family):
    fit = gb.fit("Surv(years, bad) ~ a + d", TRAIN, family=family)
    found = fit.validate(LATER.assign(book="all"), 0, by="book").loc[("all", "psi"), "estimate"]
    assert found == pytest.approx(psi(*(fit.predict(each, "linear") for each in (TRAIN, LATER))))
