"""zero= and hurdle= take offsets and random effects of their own, as they take smooths."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from export_cases import check
from numpy.testing import assert_allclose

import glmnet_bridge as gb

FIXTURE = json.loads((Path(__file__).parents[1] / "fixtures/further_predictors.json").read_text())
DATA = pd.DataFrame(FIXTURE["data"])

# glmmTMB's hurdle is the log odds of a zero, and ours of a positive response, so signs differ.
CASES = {
    "offset": ("y ~ x", "poisson", {"zero": "~ z + offset(w)"}),
    "both_offsets": ("y ~ x", "poisson", {"zero": "~ z + offset(w)", "exposure": "years"}),
    "zero_only": ("y ~ x", "poisson", {"zero": "~ z + (1 | g)"}),
    "both": (
        "y ~ x + offset(log(years)) + (1 | g)",
        "poisson",
        {"zero": "~ z + offset(w) + (1 | g)"},
    ),
    "crossed": ("spread ~ x + (1 | g)", "negative_binomial", {"zero": "~ z + (1 | h)"}),
    "slopes": ("y ~ x + (1 | g)", "poisson", {"zero": "~ z + (z | g)"}),
    "hurdle": ("y ~ x + (1 | g)", "poisson", {"hurdle": "~ z + offset(-w) + (1 | g)"}),
    "hurdle_exposure": (
        "y ~ x",
        "poisson",
        {"hurdle": "~ z + offset(log(years))", "exposure": "years"},
    ),
    "hurdle_gamma": (
        "amount ~ x + (1 | g)",
        "gamma",
        {"hurdle": "~ z + (1 | g) + (1 | h)", "link": "log"},
    ),
}


def fit_of(case, data=DATA, **options):
    formula, family, arguments = CASES[case]
    if "|" in f"{formula} {arguments}":
        options = {"quadrature": 1, "use_t": False} | options
    return gb.fit(formula, data, family=family, **arguments, **options)


@pytest.mark.parametrize("case", CASES)
def test_estimates_agree_with_glmmtmb(case):
    fit, expected = fit_of(case), FIXTURE["fits"][case]
    sign = -1 if case.startswith("hurdle") else 1
    assert fit.converged
    assert_allclose(fit.llf, expected["llf"], atol=1e-4)
    coefs = np.r_[expected["mean"], sign * np.array(expected["zero"])]
    assert_allclose(fit.params[:4], coefs, atol=5e-4)
    assert_allclose(fit.bse[:4], expected["mean_errors"] + expected["zero_errors"], rtol=2e-3)
    assert_allclose(fit.predict(DATA[::40]), expected["fitted"], rtol=2e-3)
    if expected["sds"]:
        assert_allclose(fit.variance_components["sd"], expected["sds"], atol=1e-3)


def test_each_predictor_holds_its_own_terms():
    predictors = fit_of("both")._spec.predictors
    assert list(predictors) == ["mean", "zero"]
    zero = predictors["zero"]
    assert list(zero.terms) == ["zero:Intercept", "zero:z"]
    assert [term.call.name for term in zero.grouped] == ["zero:(1 | g)"]
    assert [offset.expression.name for offset in zero.offsets] == ["offset(w)"]


@pytest.mark.parametrize(
    "terms", ["s(z) + offset(w)", "s(z) + offset(w) + (1 | g)", "z + (1 | g)", "z + (z || g)"]
)
def test_a_hurdle_is_the_logistic_regression_of_its_formula(terms):
    both = gb.fit("y ~ x", DATA, family="poisson", hurdle=f"~ {terms}")
    alone = gb.fit(f"I(y > 0) ~ {terms}", DATA)
    log_odds = both.predict(which="linear")["hurdle"]
    assert_allclose(log_odds, alone.predict(which="linear"), atol=2e-3)


@pytest.mark.parametrize("case", ["offset", "both", "hurdle_exposure"])
def test_a_saved_fit_predicts_alike_and_knows_its_rows(case, tmp_path):
    fit = fit_of(case)
    fit.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    assert_allclose(loaded.predict(DATA), fit.predict(), rtol=1e-12)
    assert_allclose(loaded.with_data(DATA[::-1]).predict()[::-1], fit.predict(), rtol=1e-12)
    with pytest.raises(gb.DataError, match="not the rows"):
        loaded.with_data(DATA.assign(w=DATA["w"] + 1, years=DATA["years"] + 1))


@pytest.mark.parametrize("case", ["offset", "both", "slopes", "hurdle_exposure"])
def test_exports_predict_alike(case):
    check(fit_of(case), DATA[::20])


def test_frequency_weights_repeat_rows():
    counts = 1 + DATA.index % 2
    weighted = fit_of("both", freq_weights=counts.to_numpy())
    repeated = fit_of("both", DATA.loc[DATA.index.repeat(counts)])
    assert_allclose(weighted.params, repeated.params, atol=1e-4)
    assert_allclose(weighted.bse, repeated.bse, rtol=1e-3)


def test_a_refit_keeps_each_offset_in_its_predictor():
    fit = fit_of("both_offsets")
    frame = fit._rows().frame
    half = fit._refit(frame.refit_on(slice(300)))
    assert_allclose(half.params, fit_of("both_offsets", DATA[:300]).params, atol=1e-6)
    crude = fit._refit(frame.reformulated("1"))
    expected = gb.fit("y ~ 1", DATA, family="poisson", **CASES["both_offsets"][2])
    assert_allclose(crude.params, expected.params, atol=1e-6)


def test_the_rate_drops_only_the_means_offset():
    fit = gb.fit("y ~ x + offset(log(years))", DATA, family="poisson", zero="~ z + offset(w)")
    assert_allclose(fit.predict(DATA, which="rate"), fit.predict(DATA.assign(years=1.0)))


def test_a_path_and_a_network_keep_each_offset_in_its_predictor():
    arguments = {"family": "poisson", "zero": "~ z + offset(w)"}
    expected = fit_of("offset")
    path = gb.fit_path("y ~ x", DATA, lambdas=[1e-9], **arguments)
    assert_allclose(path.at(1e-9).predict(DATA), expected.predict(), rtol=1e-4)
    network = gb.fit("y ~ x", DATA, hidden=2, penalty=1e6, **arguments)
    assert_allclose(network.predict(DATA), expected.predict(), rtol=2e-2)


def test_random_effects_go_beside_absorbed_ones():
    arguments = {"family": "poisson", "zero": "~ z + (1 | g)", "quadrature": 1, "use_t": False}
    absorbed = gb.fit("y ~ x", DATA, absorb="g", **arguments)
    dummies = gb.fit("y ~ x + C(g)", DATA, **arguments)
    assert_allclose(absorbed.params, dummies.params[absorbed.params.index], atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"zero": "~ (1 | g)", "hidden": 2}, r"cannot have zero:\(1 \| g\)"),
        ({"hurdle": "~ (1 | row)"}, "a level for each row"),
        ({"zero": "~ C(h) + (1 | h)"}, "already a fixed effect for each group"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        gb.fit("y ~ x", DATA.assign(row=DATA.index), family="poisson", **arguments)


def test_the_terms_of_each_predictor_add_up_with_its_offset():
    fit = fit_of("both")
    terms = fit.predict(DATA, which="terms")
    linear = fit.predict(DATA, which="linear")
    assert_allclose(terms.filter(like="zero:").sum(axis=1), linear["zero"], atol=1e-10)
    assert_allclose(terms.sum(axis=1), linear["count"] + linear["zero"], atol=1e-10)


def test_a_dot_leaves_out_the_offsets_and_groupings_of_every_formula():
    data = DATA[["y", "x", "g", "w"]]
    fit = gb.fit("y ~ .", data, family="poisson", zero="~ offset(w) + (1 | g)")
    assert list(fit.params.index) == ["Intercept", "x", "zero:Intercept"]
