"""Cox's model against R's survival, mgcv and glmnet, and against its own definition."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from export_cases import run_sql
from numpy.testing import assert_allclose
from scipy.special import gammaln, logsumexp

import glmnet_bridge as gb
from glmnet_bridge.errors import AliasingWarning, DataError, FormulaError, SeparationWarning
from glmnet_bridge.likelihoods.base import Likelihood
from glmnet_bridge.likelihoods.cox import PartialLikelihood

FIXTURES = Path(__file__).parents[1] / "fixtures"
R = json.loads((FIXTURES / "cox.json").read_text())
DATA = pd.read_csv(FIXTURES / "cox.csv")
DATA["cause"] = pd.Categorical(DATA.cause, ["none", "death", "relapse"])
RIGHT = "Surv(t, e) ~ g + x"
LATE = "Surv(t0, t, e) ~ g + x + strata(region)"
CAUSES = "Surv(t, cause) ~ g + x"
BY_SITE = {"cluster": "site", "cov_type": "HC0"}
CASES = {
    "efron": (RIGHT, {}),
    "breslow": (RIGHT, {"ties": "breslow"}),
    "untied": ("Surv(exact, e) ~ g + x", {"family": "cox"}),
    "strata": (f"{RIGHT} + strata(region)", {}),
    "late": (LATE, {}),
    "late_breslow": (LATE, {"family": gb.families.Cox(ties="breslow")}),
    "offset": (RIGHT, {"offset": "o"}),
    "robust": (RIGHT, {"cov_type": "HC0"}),
    "weighted": (LATE, {"weights": "w", "cov_type": "nonrobust"}),
    "weighted_robust": (RIGHT, {"weights": "w", "cov_type": "HC0"}),
    "clustered": (LATE, BY_SITE),
    "clustered_weighted": (LATE, {"weights": "w", **BY_SITE}),
    "copies": (LATE, {"freq_weights": "copies"}),
    "survey": (RIGHT, {"survey_weights": "w", "survey_strata": "region", "cluster": "site"}),
    "causes": (CAUSES, BY_SITE),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_coxph(name):
    formula, options = CASES[name]
    fit = gb.fit(formula, DATA, **options)
    for quantity, expected in R[name].items():
        assert_allclose(getattr(fit, quantity), expected, rtol=1e-6, err_msg=quantity)


def test_likelihood_ratio_inference():
    fit = gb.fit(RIGHT, DATA)
    assert fit.df_model == 3
    assert_allclose(fit.bic, R["bic"], rtol=1e-9)
    assert_allclose(fit.anova()["statistic"], R["drop1"], rtol=1e-6)
    assert_allclose(fit.conf_int(method="profile").loc["x"], R["profile"], rtol=1e-5)
    nested = gb.anova(gb.fit("Surv(t, e) ~ g", DATA), fit)
    assert_allclose(nested["statistic"].iloc[1], R["drop1"][1], rtol=1e-6)


def test_a_smooth_agrees_with_mgcv():
    fit = gb.fit("Surv(exact, e) ~ x + s(z)", DATA)
    curve = fit.predict(which="terms")["s(z)"]
    assert np.max(np.abs(curve - curve.mean() - R["smooth"]["curve"]) / R["smooth"]["se"]) < 0.25
    assert fit.edf == pytest.approx(R["smooth"]["edf"], abs=0.5)


def test_a_frailty_maximises_laplaces_approximation():
    fit = gb.fit("Surv(t, e) ~ x + (1 | site)", DATA, use_t=False)
    expected = R["frailty"]
    # R's coefficient is at the joint mode, and ours also allows for its effect on the determinant.
    assert fit.params["x"] == pytest.approx(expected["params"], abs=0.05 * fit.bse["x"])
    assert_allclose(fit.variance_components["variance"], expected["variance"], rtol=0.01)
    assert 0 <= fit.llf - expected["llf"] < 0.002
    assert_allclose(fit.random_effects["site"]["estimate"], expected["effects"], atol=0.005)


def test_a_frailty_needs_no_other_term():
    assert gb.fit("Surv(t, e) ~ (1 | site)", DATA).variance_components["sd"].item() > 0.2


def test_the_lasso_agrees_with_glmnet():
    lambdas = R["lasso"]["lambdas"]
    path = gb.fit_path("Surv(exact, e) ~ g + x + z", DATA, lambdas=lambdas)
    assert_allclose([path.at(lam).params for lam in lambdas], R["lasso"]["params"], atol=2e-5)


def test_a_paths_folds_are_fits_to_the_other_rows():
    folds = DATA.index % 3
    path = gb.fit_path(LATE, DATA, lambdas=[0.05], folds=folds)
    total = 0
    for fold in range(3):
        refit = gb.fit_path(LATE, DATA[folds != fold], lambdas=[0.05]).at(0.05)
        held_out = DATA[folds == fold]
        total += gb.fit(LATE, held_out, offset=refit.predict(held_out)).null_deviance
    assert_allclose(path.table["cv_deviance"], total / len(DATA), rtol=1e-6)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("terms", ["g + x", "C(I(site + 20 * (z > 0) + 40 * (x > 0))) + x"])
def test_derivatives_match_differences(ties, terms):
    model = gb.GLM(f"Surv(t0, t, e) ~ {terms} + strata(region)", DATA, weights="w")
    rows = model._model.training.data
    likelihood = PartialLikelihood(ties)
    rng = np.random.default_rng(0)
    eta, direction = rng.normal(size=(2, rows.n_rows))
    here, above, below = (
        likelihood.evaluate(eta + step * direction, rows.response) for step in (0, 1e-5, -1e-5)
    )
    slope = (above.deviance.sum() - below.deviance.sum()) / 2e-5
    assert_allclose(-2 * here.score @ direction, slope, rtol=1e-6)
    assert_allclose(here.curvature.times(direction), (below.score - above.score) / 2e-5, atol=1e-7)
    matrix = here.curvature.times(np.eye(rows.n_rows))
    columns = rows.design.to_dense()
    gram = here.curvature.gram(rows.design).dense()
    assert_allclose(gram, columns.T @ matrix @ columns, atol=1e-10)
    assert_allclose(here.curvature.by_row().entry(0, 0), matrix.diagonal(), atol=1e-12)
    arguments = eta, rows.response, rows.design, np.linalg.inv(gram + np.eye(len(gram)))
    by_differences = Likelihood.trace_gradient(likelihood, *arguments)
    assert_allclose(likelihood.trace_gradient(*arguments), by_differences, atol=1e-5)


def test_splitting_follow_up_changes_nothing():
    cut = DATA.t / 2
    halves = pd.concat([DATA.assign(t0=0, t=cut, e=0), DATA.assign(t0=cut)], ignore_index=True)
    whole = gb.fit(RIGHT, DATA, **BY_SITE)
    split = gb.fit("Surv(t0, t, e) ~ g + x", halves, **BY_SITE)
    assert_allclose(split.tidy(), whole.tidy(), rtol=1e-8)


def test_a_vast_risk_that_enters_late_does_not_spoil_earlier_sums():
    rows = DATA.assign(o=np.where(DATA.t0 >= 5, 60.0, 0.0))
    fit = gb.fit("Surv(t0, t, e) ~ x", rows, offset="o", ties="breslow")
    eta = fit.predict()
    expected = sum(
        eta[at] - logsumexp(eta[(rows.t0 < time) & (time <= rows.t)])
        for at, time in rows.t[rows.e == 1].items()
    )
    assert fit.converged
    assert_allclose(fit.llf, expected, rtol=1e-12)


def test_a_predictor_far_from_zero_loses_nothing():
    near = gb.fit(RIGHT, DATA)
    far = gb.fit(RIGHT, DATA.assign(x=DATA.x + 1e6))
    assert_allclose(far.tidy(), near.tidy(), rtol=1e-6)


def test_a_life_table_of_millions():
    table = pd.DataFrame({"t": 1, "e": [1, 0, 1, 0], "x": [0, 0, 1, 1], "n": [2e7, 3e7, 4e7, 1e7]})
    fit = gb.fit("Surv(t, e) ~ x", table, freq_weights="n")
    # With no effect, Efron's likelihood is that of drawing the events in order.
    assert_allclose(fit.llnull, gammaln(4e7 + 1) - gammaln(1e8 + 1), rtol=1e-8)


def test_an_infinite_coefficient_is_named():
    rows = DATA.assign(g=DATA.g.where((DATA.e == 1) | (DATA.x > 0), "safe"))
    with pytest.warns(SeparationWarning, match=r"g\[T.safe\]"):
        fit = gb.fit(RIGHT, rows)
    assert fit.separated == ["g[T.safe]"]
    assert fit.params["g[T.safe]"] == -np.inf
    rest = gb.fit(RIGHT, rows[rows.g != "safe"])
    assert_allclose(fit.tidy().drop("g[T.safe]"), rest.tidy(), rtol=1e-5)


def test_a_number_that_orders_the_events_is_infinite():
    with pytest.warns(SeparationWarning, match="'order'"):
        fit = gb.fit("Surv(t, e) ~ order + x", DATA.assign(order=-DATA.t))
    assert fit.params["order"] == np.inf
    among_ties = gb.fit("Surv(t, e) ~ x + strata(order)", DATA.assign(order=-DATA.t))
    assert_allclose(fit.params["x"], among_ties.params["x"], rtol=1e-5)


def test_a_coefficient_may_be_infinite_for_one_cause_alone():
    rows = DATA.assign(cause=DATA.cause.where((DATA.g != "c") | (DATA.cause != "death"), "none"))
    with pytest.warns(SeparationWarning):
        fit = gb.fit(CAUSES, rows)
    with pytest.warns(SeparationWarning):
        additive = gb.fit(f"{CAUSES} + s(z)", rows)
    assert fit.separated == additive.separated == ["death:g[T.c]"]
    alone = gb.fit("Surv(t, cause == 'relapse') ~ g + x", rows)
    assert_allclose(fit.tidy().iloc[3:], alone.tidy(), rtol=1e-5)


def test_what_no_risk_set_can_see_is_aliased():
    early = DATA.assign(t0=0, t=DATA.t.clip(upper=4), e=DATA.e * (DATA.t <= 4), period=0)
    later = DATA[DATA.t > 4].assign(t0=4, period=1)
    unseen = DATA[:3].assign(t0=0, t=0.5, e=0, period=0, left=1)  # before the first event
    rows = pd.concat([early, later, unseen], ignore_index=True).fillna({"left": 0})
    with pytest.warns(AliasingWarning, match="baseline hazard"):
        fit = gb.fit("Surv(t0, t, e) ~ g + x + period + left + region + strata(region)", rows)
    assert fit.aliased == ["period", "left", "region"]
    assert_allclose(fit.params[:3], R["strata"]["params"], rtol=1e-6)


def test_few_clusters_widen_the_intervals():
    rows = DATA.assign(treated=1 * (DATA.site <= 3))
    default = gb.fit(f"{RIGHT} + treated", rows, cluster="site").tidy().loc["treated"]
    conventional = gb.fit(f"{RIGHT} + treated", rows, **BY_SITE).bse["treated"]
    assert 2 < default["df"] < 4
    assert default["std_error"] > 1.1 * conventional


def test_cr3_is_near_the_jackknife():
    fit = gb.fit(RIGHT, DATA, cluster="site", cov_type="CR3")
    changes = [gb.fit(RIGHT, DATA[DATA.site != site]).params - fit.params for site in range(1, 21)]
    assert_allclose(fit.bse, np.sqrt(np.sum(np.square(changes), axis=0)), rtol=0.05)


def test_sampling_weights_get_errors_near_the_jackknifes():
    rows = DATA[:60].assign(w=DATA.w**2)
    fit = gb.fit("Surv(t, e) ~ x", rows, weights="w")
    refits = (gb.fit(fit.formula, rows.drop(at), weights="w", cov_type="HC0") for at in rows.index)
    jackknife = np.sqrt(sum((refit.params - fit.params) ** 2 for refit in refits))
    assert fit.cov_type == "HC3"
    assert_allclose(fit.bse, jackknife, rtol=0.05)


@pytest.mark.parametrize("options", [{"exposure": "t"}, {}])
def test_cloglog_refuses_an_exposure_that_ends_at_the_event(options):
    formula = "e ~ g + x" + " + offset(log(t))" * (not options)
    with pytest.raises(DataError, match=r"Surv\(time, event\)"):
        gb.fit(formula, DATA, link="cloglog", **options)
    assert gb.fit("e ~ g + x", DATA, link="cloglog", offset=np.log(DATA.t)).converged


def test_cloglog_takes_periods_fixed_in_advance_though_the_riskiest_have_the_shortest():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=2000)})
    rows["period"] = np.exp(rng.normal(-rows.x / 2, 0.3))
    rows["e"] = rng.exponential(np.exp(-rows.x)) < rows.period
    fit = gb.fit("e ~ x", rows, link="cloglog", exposure="period")
    assert fit.params["x"] == pytest.approx(1, abs=0.1)


def test_the_summary_and_the_table_count_events_and_time():
    fit = gb.fit(LATE, DATA, freq_weights="copies")
    events = DATA.e @ DATA.copies
    person_time = (DATA.t - DATA.t0) @ DATA.copies
    head = dict(fit.summary().right)
    assert (head["No. Events"], head["Person-Time"]) == (f"{events}", f"{person_time}")
    total = gb.table(fit).frame.iloc[-1]
    assert (total["Events"], total["Person-time"]) == (f"{events}", f"{person_time:,}")
    assert "Hazard ratio (95% CI)" in total.index
    by_cause = gb.table(gb.fit(CAUSES, DATA)).frame.iloc[-1]
    assert by_cause["death: Events"] == str((DATA.cause == "death").sum())


def test_the_prediction_is_the_linear_predictor_whatever_the_stratum():
    fit = gb.fit("Surv(t, e) ~ x + strata(region)", DATA)
    new = DATA[["x"]]
    assert_allclose(fit.predict(new), fit.params["x"] * new.x)
    assert_allclose(run_sql(fit.to_sql("sqlite"), new, "sqlite"), fit.predict(new))
    assert_allclose(fit.effects(scale="ratio")["estimate"], np.exp(fit.params), rtol=1e-6)


def test_compare_scores_the_partial_likelihood_of_the_test_rows():
    train, test = DATA[::2], DATA[1::2]
    fits = {"x": gb.fit("Surv(exact, e) ~ x", train), "z": gb.fit("Surv(exact, e) ~ s(z)", train)}
    table = gb.compare(fits, test=test).table
    for name, fit in fits.items():
        eta = fit.predict(test)
        events = test.exact[test.e == 1].items()
        llf = sum(eta[at] - logsumexp(eta[test.exact >= time]) for at, time in events)
        assert_allclose(table.loc[name, "cv_deviance"], -2 * llf / len(test))


def test_folds_keep_small_strata_whole():
    rows = DATA.assign(pair=np.arange(len(DATA)) // 2)
    fits = {name: gb.fit(f"Surv(t, e) ~ {name} + strata(pair)", rows) for name in ("o", "x")}
    assert "by 120 groups" in str(gb.compare(fits))


def test_fits_of_other_risk_sets_are_not_compared():
    fit = gb.fit(RIGHT, DATA)
    for other in (f"{RIGHT} + z + strata(region)", "Surv(exact, e) ~ g + x + z"):
        with pytest.raises(DataError, match="cannot be compared"):
            gb.compare({"a": fit, "b": gb.fit(other, DATA)})
        with pytest.raises(ValueError, match=r"same sets|different rows"):
            gb.anova(fit, gb.fit(other, DATA))


def test_networks_find_a_curve_and_distil_it():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "b"])
    truth = 1.2 * np.sin(2 * rows.a)
    rows["t"] = rng.exponential(np.exp(-truth))
    rows["e"] = rng.random(400) < 0.8
    for options in ({"hidden": "auto"}, {"hidden": 3, "penalty": 0.3, "restarts": 1}):
        network = gb.fit("Surv(t, e) ~ a + b", rows, **options)
        assert np.std(network.predict() - truth) < 0.4 * truth.std()
    assert network.distil().formula == "Surv(t, e) ~ s(a)"


def test_imputations_are_pooled_by_rubins_rules():
    fits = [gb.fit(LATE, DATA.assign(x=DATA.x.where(DATA.z < 1.5, fill))) for fill in (-1, 0, 1)]
    between = np.var([fit.params for fit in fits], axis=0, ddof=1)
    within = np.mean([fit.bse**2 for fit in fits], axis=0)
    assert_allclose(gb.pool(fits).bse ** 2, within + 4 / 3 * between)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("Surv(t, e) ~ 1", {}, "kaplan_meier"),
        (f"{RIGHT} + (1 | region) + strata(site)", {}, "the baseline hazard removes it"),
        (f"{RIGHT} + s(site) + strata(site)", {}, "the baseline hazard removes its effect"),
        (f"{RIGHT} + frailty(site)", {}, r"Write \(1 \| g\)"),
        (RIGHT, {"ties": "exact"}, "efron"),
        ("e ~ x", {"ties": "efron"}, "ties= is for a Cox model"),
        (RIGHT, {"link": "logit"}, "only the log link"),
        (RIGHT, {"exposure": "w"}, "time at risk"),
        (RIGHT, {"dispersion": "~ x"}, "dispersion"),
        (RIGHT, {"zero": "~ x"}, "zero="),
        (CAUSES, {"offset": "o"}, "Fit each cause alone"),
        (f"{CAUSES} + (1 | site)", {}, "Fit each cause alone"),
        (RIGHT, {"absorb": "site"}, "A Cox model cannot be combined with absorb="),
        (f"{RIGHT} + x:np.log(t)", {}, "predict the outcome from itself"),
        (f"{LATE} + x:I(t > 5)", {}, "write the term with the start"),
        (f"{RIGHT} + s(np.log(t))", {"family": "weibull"}, "predict the outcome from itself"),
        (f"{RIGHT} + offset(np.log(t))", {}, "predict the outcome from itself"),
        ("e ~ x", {"family": "cox"}, r"Write Surv\(time, event\)"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises((ValueError, FormulaError), match=message):
        gb.fit(formula, DATA, **options)


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0])
def test_a_path_of_causes_is_each_cause_at_the_same_penalty(l1_ratio):
    options = {"lambdas": [0.1, 0.02], "l1_ratio": l1_ratio}
    terms = "g + x + z + strata(region)"
    together = gb.fit_path(f"Surv(t0, t, cause) ~ {terms}", DATA, **options).at(0.02)
    for cause in ("death", "relapse"):
        alone = gb.fit_path(f"Surv(t0, t, cause == {cause!r}) ~ {terms}", DATA, **options).at(0.02)
        assert alone.params.any()
        assert_allclose(together.predict(DATA)[cause], alone.predict(DATA), atol=1e-4)


def test_folds_need_no_censored_rows_but_need_each_cause():
    is_first = np.arange(len(DATA)) == 0
    assert gb.fit_path(RIGHT, DATA.assign(e=~is_first), folds=3).at("min").params.any()
    rare = pd.Categorical.from_codes(np.where(is_first, 2, DATA.e), ["none", "death", "relapse"])
    with pytest.raises(DataError, match=r"'relapse' .* is in one fold"):
        gb.fit_path(CAUSES, DATA.assign(cause=rare), folds=3)


def test_variance_inflation_is_that_of_the_coefficients():
    fit = gb.fit("Surv(t, e) ~ x + z + I(x + z**2) + strata(region)", DATA)
    correlations = fit.cov_params() / np.outer(fit.bse, fit.bse)
    assert_allclose(fit.vif()["gvif"], np.linalg.inv(correlations).diagonal())


@pytest.mark.parametrize("cause", ["death", "relapse"])
def test_the_infinite_slope_of_a_smooth_is_named_with_its_cause(cause):
    rows = DATA.assign(dose=np.where(DATA.cause == cause, 0, DATA.index % 5))
    with pytest.warns(SeparationWarning):
        fit = gb.fit("Surv(t, cause) ~ x + s(dose, k=4)", rows)
    assert fit.separated == [f"{cause}:s(dose, k=4)[0]"]
