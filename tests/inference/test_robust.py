import numpy as np
import pytest
import statsmodels.formula.api as smf
from inference_cases import (
    BOUNDARY,
    CASES,
    DATA,
    RAW_CUBIC,
    REPEATED,
    SEPARATED,
    UNIT_CUBIC,
    R,
    fit_case,
    in_r_order,
    quietly,
    timestamps,
)
from numpy.testing import assert_allclose
from parts import Parts

import glmnet_bridge as gb
from glmnet_bridge.inference.covariance import robust
from glmnet_bridge.linalg.covariance import DenseCovariance

TYPES = {name: {"cov_type": name} for name in ("HC0", "HC1", "HC2", "HC3")} | {
    "cluster": {"cluster": "id", "cov_type": "HC1"},
    "cluster_HC0": {"cluster": "id", "cov_type": "HC0"},
}
each_type = pytest.mark.parametrize("kind", list(TYPES))
TYPES["CR2"] = {"cluster": "id"}  # which R's sandwich lacks


@each_type
@pytest.mark.parametrize("case", CASES)
def test_covariance_is_that_of_r_sandwich(case, kind):
    fit = fit_case(case, **TYPES[kind])
    names = in_r_order(fit)
    expected = R["fits"][case]["cov"][kind]
    assert_allclose(fit.cov_params().loc[names, names], expected, rtol=1e-6, atol=1e-9)
    assert fit.bse[fit.aliased].isna().all()


@each_type
@pytest.mark.parametrize("case", ["logit", "grouped", "gamma", "negative_binomial"])
def test_frequencies_are_repeated_rows(case, kind):
    counted = fit_case(case, freq_weights="f", **TYPES[kind])
    assert_allclose(counted.bse, fit_case(case, REPEATED, **TYPES[kind]).bse, rtol=1e-7)


@each_type
def test_separated_coefficients_get_no_error_and_the_rest_their_limits(kind):
    fit = fit_case("logit", SEPARATED, **TYPES[kind])
    assert fit.tidy().loc["g[T.d]"].iloc[1:].isna().all()
    counts = {"HC1": (65 / 59) / (60 / 55), "cluster": (64 / 59) / (59 / 55)}.get(kind, 1)
    expected = np.diag(R["fits"]["logit"]["cov"][kind]) * counts
    assert_allclose(fit.bse.drop("g[T.d]") ** 2, expected, rtol=1e-6)


@pytest.mark.parametrize("kind", TYPES)
def test_no_errors_under_complete_separation_or_on_a_boundary(kind):
    data = BOUNDARY.assign(id=np.arange(10))
    assert quietly("y ~ x", data, link="log", **TYPES[kind]).bse.isna().all()
    assert quietly("I(x > 4) ~ x", data, **TYPES[kind]).pvalues.isna().all()


@pytest.mark.parametrize("kind", TYPES)
def test_raw_powers_keep_their_digits(kind):
    raw, unit = (
        gb.fit(formula, timestamps(), family="poisson", **TYPES[kind])
        for formula in (RAW_CUBIC, UNIT_CUBIC)
    )
    assert_allclose(raw.tvalues.iloc[[1, 2, -1]], unit.tvalues.iloc[[1, 2, -1]], rtol=1e-7)


def two_scores(part):
    return robust.Scores(part.design, np.array([part.y - 2, np.cos(part.y)]))


@pytest.mark.parametrize("cuts", [[], [0, 7, 7, 31]])
@pytest.mark.parametrize("kind", ["HC0", "cluster-HC0"])
def test_several_scores_over_parts_that_split_clusters(kind, cuts):
    data = DATA.assign(x=DATA["x"].mask(DATA.index == 3), id=DATA["id"].where(DATA.index > 5, 99))
    formula = "count ~ C(g, Helmert) * x + C(f):z"
    whole = gb.GLM(formula, data, "poisson", cluster="id")._model.training.data
    design, values, _ = two_scores(whole)
    scores = np.hstack([design.to_dense() * each[:, None] for each in values])
    factor = 1
    if kind != "HC0":
        scores = np.array([scores[whole.cluster == k].sum(axis=0) for k in set(whole.cluster)])
        factor = len(scores) / (len(scores) - 1)
    bread = DenseCovariance(np.eye(scores.shape[1]))
    found = robust.sandwich(Parts.of(whole, cuts), two_scores, bread, kind, 59, 9)
    assert_allclose(found.covariance.dense(), factor * scores.T @ scores, atol=1e-9)


def test_robust_errors_reach_the_effects():
    formula = "count ~ x + z"
    theirs = smf.poisson(formula, DATA).fit(cov_type="HC0", disp=False).get_margeff()
    ours = gb.fit(formula, DATA, family="poisson", cov_type="HC0").effects()
    assert_allclose(ours["std_error"], theirs.margeff_se, rtol=1e-6)


def test_a_row_that_fits_itself_leaves_hc3_undefined():
    data = DATA.assign(g=DATA["g"].mask(DATA.index == 0, "alone"))
    with pytest.warns(gb.DataWarning, match="leverage of 1 in 1 of"):
        fit = gb.fit("level ~ g", data, family="gaussian", cov_type="HC3")
    assert fit.bse.isna().all()


def test_the_summary_counts_the_clusters():
    text = (
        fit_case("logit", cluster=DATA["id"].astype(str).to_numpy(), cov_type="HC1")
        .summary()
        .as_text()
    )
    assert "No. Clusters:" in text
    assert "With only 14 clusters" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cov_type": "hc3"}, "Did you mean 'HC3'"),
        ({"cov_type": "cluster"}, "pass cluster="),
        ({"cov_type": "nonrobust", "cluster": "id"}, "would ignore cluster="),
        ({"cov_type": "HC3", "cluster": "id"}, "would ignore cluster="),
        ({"cluster": np.ones(len(DATA))}, "only one value"),
        ({"cov_type": "HC0", "firth": True}, "too small"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit_case("logit", **arguments)


def test_a_handful_of_clusters_draws_a_warning():
    with pytest.warns(gb.DataWarning, match="only 3 clusters"):
        fit = gb.fit("yes ~ x", DATA, cluster="g", cov_type="HC1")
    assert str(fit.summary()).count("only 3 clusters") == 1
