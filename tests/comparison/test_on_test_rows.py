import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from tariff_cases import BOOK, LAPSE, TEST, TRAIN, R, frequency

import glmnet_bridge as gb


@pytest.fixture(scope="module")
def fits():
    return {"flat": frequency("1", BOOK[:200]), "rated": frequency("area + age", TRAIN)}


def test_the_interval_is_a_paired_t_test(fits):
    found = gb.compare(fits, test=TEST)
    flat, rated = (-2 * stats.poisson.logpmf(TEST.claims, f.predict(TEST)) for f in fits.values())
    row = found.table.loc["rated"]
    assert_allclose(
        [row.conf_low, row.conf_high], stats.ttest_rel(rated, flat).confidence_interval()
    )
    assert row.cv_deviance == pytest.approx(R["frequency"]["deviance"])
    assert row.gini == pytest.approx(R["frequency"]["gini"])
    assert "test rows" in str(found)
    assert "Folds" not in str(found)


def test_groups_are_counted_once(fits):
    copied = pd.concat([TEST] * 2).reset_index()
    tables = gb.compare(fits, test=copied, groups="index"), gb.compare(fits, test=TEST)
    assert_allclose(*(each.table[["conf_low", "conf_high"]] for each in tables))


def test_saved_models_need_no_training_rows(fits, tmp_path):
    fits["rated"].save(tmp_path / "fit.gb")
    loaded = fits | {"rated": gb.load(tmp_path / "fit.gb")}
    found = gb.compare(loaded, test=TEST)
    pd.testing.assert_frame_equal(found.table, gb.compare(fits, test=TEST).table)
    found.save(tmp_path / "found.gb")
    assert str(gb.load(tmp_path / "found.gb")) == str(found)
    assert "'rated' was fitted to these very rows" in str(gb.compare(loaded, test=TRAIN))


def test_opposite_events_are_one_model():
    found = gb.compare({k: gb.fit(LAPSE, TRAIN, event=k) for k in (1, 0)}, test=TEST)
    assert_allclose(found.table.auc, R["lapse"]["auc"][0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 3}, "leave folds= out"),
        ({"data": TRAIN}, "leave data= out"),
        ({"test": TEST.drop(columns="age")}, "'rated' cannot be scored on test=. The data lack"),
        ({"test": TEST.assign(age=TEST.age.mask(TEST.age > 70))}, "different rows of test="),
    ],
)
def test_refusals(fits, options, message):
    with pytest.raises(ValueError, match=message):
        gb.compare(fits, **{"test": TEST} | options)


def test_holding_out_absorbed_groups_is_explained():
    absorbed = {terms: frequency(terms, absorb="brand") for terms in ("age", "area")}
    with pytest.raises(gb.DataError, match=r"absorbed 'brand'.*write \(1 \| brand\)"):
        gb.compare(absorbed, groups="brand")


def test_reusing_the_design_changes_nothing():
    # Centring is learnt from the rows, so that model's columns are made again for each fold.
    pair = {terms: frequency(f"area * {terms}") for terms in ("age", "center(age)")}
    assert np.allclose(*gb.compare(pair).predictions.values(), rtol=1e-7)
