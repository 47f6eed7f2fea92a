"""Classes from columns of counts, against R's multinom and polr."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import glmnet_bridge as gb

FIXTURES = Path(__file__).parents[1] / "fixtures"
R = json.loads((FIXTURES / "matched.json").read_text())
DATA = pd.read_csv(FIXTURES / "class_counts.csv")
COUNTS = DATA[["low", "mid", "high"]]
SOME = COUNTS.sum(axis=1) > 0
FORMULA = "low + mid + high ~ x"


@pytest.mark.parametrize("formula", [FORMULA, "cbind(low, mid, high) ~ ."])
@pytest.mark.parametrize("data", [DATA, dd.from_pandas(DATA, 3)], ids=["pandas", "dask"])
def test_it_is_rs_multinomial(formula, data):
    fit, r = gb.fit(formula, data, family="multinomial"), R["classes"]
    assert list(fit.params.columns) == ["mid", "high"]
    np.testing.assert_allclose(fit.params.T.to_numpy().ravel(), r["params"], atol=1e-5)
    np.testing.assert_allclose(fit.bse.T.to_numpy().ravel(), r["bse"], rtol=1e-5)
    assert fit.aic == pytest.approx(r["aic"])
    assert (fit.nobs, fit.n_dropped) == (COUNTS.sum().sum(), sum(~SOME))


def test_results_have_the_tables_own_rows(tmp_path):
    gb.fit(FORMULA, DATA, family="multinomial").save(tmp_path / "fit.gb")
    fit = gb.load(tmp_path / "fit.gb", data=DATA)
    fitted = pd.DataFrame(R["classes"]["fitted"], DATA.index[SOME], COUNTS.columns)
    for found in (fit.fittedvalues, fit.predict(), fit.predict(DATA[SOME][["x"]])):
        pd.testing.assert_frame_equal(found, fitted, atol=1e-5)
    shares = COUNTS[SOME].div(COUNTS[SOME].sum(axis=1), axis=0)
    pd.testing.assert_frame_equal(fit.resid_response, shares - fitted, atol=1e-5)
    assert fit.kl_contributions.sum() == pytest.approx(fit.deviance / 2)
    pd.testing.assert_frame_equal(fit.effects(), fit.effects(data=DATA))


def test_ordered_columns_are_rs_polr():
    fit = gb.fit(FORMULA, DATA, family="ordinal")
    assert (fit.params["x"], fit.aic) == pytest.approx(tuple(R["ordinal"].values()), rel=1e-5)


def test_other_models_take_counts():
    glm = gb.fit(FORMULA, DATA, family="multinomial")
    smooth = gb.fit("low + mid + high ~ s(x, k=5)", DATA, family="multinomial")
    network = gb.fit(FORMULA, DATA, family="multinomial", hidden=2)
    point = gb.fit_path(FORMULA, DATA, family="multinomial", lambdas=[1e-7]).at(1e-7)
    np.testing.assert_allclose(point.predict(), glm.predict(), atol=1e-4)
    assert network.predict().shape == smooth.predict().shape == (SOME.sum(), 3)
    gb.compare({"glm": glm, "network": network}, folds=2).summary()


@pytest.mark.parametrize(
    ("data", "family", "message"),
    [
        (DATA.assign(low=DATA.low / 7), "multinomial", "whole numbers"),
        (DATA.assign(low=-1), "multinomial", "zero or more"),
        (DATA.assign(mid=0), "multinomial", "'mid' are all zero"),
        (DATA, "binomial", "family='multinomial'"),
        (DATA, "poisson", "wrap them in I"),
    ],
)
def test_other_counts_are_refused(data, family, message):
    with pytest.raises(ValueError, match=message):
        gb.fit(FORMULA, data, family=family)
