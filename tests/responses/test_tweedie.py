"""The Tweedie's likelihood and power, against glmmTMB and mgcv."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import glmnet_bridge as gb

FIXTURES = Path(__file__).parents[1] / "fixtures"
R = json.loads((FIXTURES / "tweedie.json").read_text())
DATA = pd.read_csv(FIXTURES / "tweedie.csv")
AUTO = gb.families.Tweedie(power="auto")


@pytest.mark.parametrize("power", R["given"])
def test_the_likelihood_at_a_given_power(power):
    fit = gb.fit("y ~ x", DATA, family=gb.families.Tweedie(power=float(power)))
    assert fit.llf == pytest.approx(R["given"][power], abs=1e-5)
    assert fit.aic == pytest.approx(6 - 2 * fit.llf)


@pytest.mark.parametrize(
    ("case", "formula", "options"),
    [
        ("plain", "y ~ x", {}),
        ("weighted", "y ~ x", {"weights": "w"}),
        ("mixed", "y ~ x + (1 | g)", {}),
        ("absorbed", "y ~ x", {"absorb": "g"}),
    ],
)
def test_the_estimated_power_is_glmmtmbs(case, formula, options, tmp_path):
    fit, r = gb.fit(formula, DATA, family=AUTO, **options), R[case]
    assert fit.converged
    assert fit.family.power == pytest.approx(r["power"], abs=1e-4)
    assert fit.params["x"] == pytest.approx(r["params"][1], abs=1e-4)
    assert (fit.llf, fit.aic) == pytest.approx((r["llf"], r["aic"]), abs=1e-3)
    fit.save(tmp_path / "fit.gb")
    assert gb.load(tmp_path / "fit.gb").power_interval() == pytest.approx(r["limits"], abs=1e-3)
    assert "power estimated as" in str(fit.summary())


def test_the_null_model_has_its_own_power():
    assert gb.fit("y ~ x", DATA, family=AUTO).llnull == pytest.approx(R["null"]["llf"], abs=1e-3)


def test_a_smooth_is_near_mgcvs():
    fit = gb.fit("y ~ s(x)", DATA, family=AUTO)
    assert fit.family.power == pytest.approx(R["smooth"]["power"], abs=0.005)
    assert fit.edf == pytest.approx(R["smooth"]["edf"], abs=0.3)


def test_partitions_and_frequencies_change_nothing():
    counts = 1 + DATA.index % 3
    repeated = DATA.loc[DATA.index.repeat(counts)].reset_index(drop=True)
    one = gb.fit("y ~ x", DATA, family=AUTO, freq_weights=counts)
    other = gb.fit("y ~ x", dd.from_pandas(repeated, 2), family=AUTO)
    assert one.power_interval() == pytest.approx(other.power_interval(), abs=1e-5)
    assert one.llf == pytest.approx(other.llf)


def test_networks_and_paths_estimate_it_too():
    glm = gb.fit("y ~ x", DATA, family=AUTO)
    for hidden in (3, "auto"):
        network = gb.fit("y ~ x", DATA, family=AUTO, hidden=hidden)
        assert network.family.power == pytest.approx(R["smooth"]["power"], abs=0.02)
    point = gb.fit_path("y ~ x + w", DATA, family=AUTO, lambdas=[0.1]).at(0.1)
    assert "power = 1.4" in str(point.summary())
    fits = {"glm": glm, "gam": gb.fit("y ~ s(x)", DATA, family=AUTO)}
    assert gb.compare(fits, folds=2).table["cv_deviance"].idxmin() == "gam"


def test_a_given_power_can_be_tested():
    fits = (gb.fit("y ~ x", DATA, family=each) for each in ("tweedie", AUTO))
    statistic = 2 * (R["plain"]["llf"] - R["given"]["1.5"])
    found = gb.anova(*fits).iloc[1]
    assert found["pvalue"] == pytest.approx(stats.chi2.sf(statistic, 1), rel=1e-3)


@pytest.mark.parametrize(("response", "other"), [("np.exp(k)", "gamma"), ("k", "quasipoisson")])
def test_a_power_at_its_limit_is_named(response, other):
    with pytest.warns(gb.ConvergenceWarning, match=other):
        fit = gb.fit(f"{response} ~ x", DATA, family=AUTO)
    assert np.isnan(fit.power_interval()).all()


def test_only_an_estimated_power_has_an_interval():
    with pytest.raises(ValueError, match="power='auto'"):
        gb.fit("y ~ x", DATA, family="tweedie").power_interval()


def test_overdispersion_is_tested_on_the_boundary():
    fits = [gb.fit("k ~ x", DATA, family=each) for each in ("negative_binomial", "poisson")]
    found = gb.anova(*fits).iloc[1]
    assert found[["statistic", "pvalue"]].to_dict() == pytest.approx(R["overdispersion"], rel=1e-5)
