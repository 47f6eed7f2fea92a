"""A Cox model's curves, standardised risks, residuals and checks, against R and the jackknife."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from lifetime_cases import NEW, REPEATED, ROWS, TIMES, R
from numpy.testing import assert_allclose

import glmnet_bridge as gb
from glmnet_bridge.inference.survival import baseline

FORMULA = "Surv(t, e) ~ x + arm"
COMPETING = "Surv(t, fate) ~ x + arm"
CASES = {
    "efron": (FORMULA, {}),
    "breslow": (FORMULA, {"ties": "breslow"}),
    "strata": (f"{FORMULA} + strata(sex)", {}),
    "late": ("Surv(entry, t, e) ~ x + arm", {}),
    "weights": (FORMULA, {"weights": "w", "cov_type": "nonrobust"}),
}


@cache
def fit_of(case):
    formula, options = CASES[case]
    return gb.fit(formula, ROWS, **options)


@pytest.mark.parametrize("case", CASES)
def test_survival_and_its_bands(case):
    table = fit_of(case).survival(NEW, TIMES, intervals=True)
    for column in table:
        assert_allclose(table[column], R["cox"][case]["curves"][column], rtol=1e-5)
    risks = fit_of(case).cumulative_incidence(new=NEW, times=TIMES, intervals=True)
    assert_allclose(1 - risks[["estimate", "conf_high", "conf_low"]], table.iloc[:, [0, 2, 3]])


@pytest.mark.parametrize("case", CASES)
def test_proportional_hazards_and_residuals(case):
    fit, expected = fit_of(case), R["cox"][case]
    order = ["x", "arm", "GLOBAL"]
    assert_allclose(fit.proportional_hazards_test().loc[order], expected["zph"], rtol=1e-5)
    assert_allclose(fit.proportional_hazards_test("log").loc[order], expected["zph_log"], rtol=1e-5)
    assert_allclose(fit.resid_martingale, expected["martingale"], atol=1e-6)
    assert_allclose(fit.resid_deviance, expected["deviance"], atol=1e-6)
    schoenfeld = fit.resid_schoenfeld[["x", "arm[T.b]", "arm[T.c]"]]
    assert_allclose(schoenfeld, expected["schoenfeld"], atol=1e-6)
    assert schoenfeld.index.equals(ROWS.index[ROWS.e == 1])


@pytest.mark.parametrize("case", CASES)
def test_concordance(case):
    found = fit_of(case).validate(ROWS, 0).loc["concordance", "estimate"]
    assert found == pytest.approx(R["cox"][case]["concordance"])


def test_measures_at_a_time():
    table = fit_of("efron").validate(ROWS, 20, times=[20.5])
    for name, expected in R["validation"].items():
        assert table.loc[f"{name}[20.5]", "estimate"] == pytest.approx(expected, rel=1e-5)
    assert (table["conf_low"] < table["estimate"]).all()
    corrected = gb.fit(COMPETING, ROWS).validate(bootstrap=20, times=10)
    assert (corrected.loc[["concordance[death]", "auc[relapse, 10]"], "optimism"] > 0).all()


def test_competing_causes():
    fit = gb.fit(COMPETING, ROWS, ties="breslow")
    assert_allclose(fit.survival(NEW, TIMES), R["competing"]["survival"], rtol=1e-5)
    for cause in ("relapse", "death"):
        assert_allclose(fit.cumulative_incidence(cause, NEW, TIMES), R["competing"][cause], 1e-5)
    alone = gb.fit("Surv(t, fate == 'death') ~ x + arm", ROWS, ties="breslow")
    assert_allclose(
        fit.proportional_hazards_test().loc["death"], alone.proportional_hazards_test(), 1e-5
    )
    assert_allclose(fit.resid_martingale["death"], alone.resid_martingale, atol=1e-6)
    for ask in (lambda: fit.cumulative_incidence(new=NEW, times=5), lambda: fit.effects(time=5)):
        with pytest.raises(ValueError, match="several causes"):
            ask()


@pytest.mark.parametrize("which", ["risk", "rmst"])
def test_standardised_differences_and_ratios(which):
    first, second = (R["standardised"][level][which] for level in "ab")
    fit = fit_of("efron")
    curve = fit.effect_curve("arm", time=20, which=which)
    assert_allclose(curve["estimate"][:2], [first, second], rtol=1e-6)
    for scale, expected in {"difference": second - first, "ratio": second / first}.items():
        table = fit.effects("arm", time=20, which=which, scale=scale)
        assert table.loc["arm[b]", "estimate"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("question", [{"cause": "death"}, {"which": "rmst"}])
def test_robust_errors_are_the_infinitesimal_jackknife(question):
    rows = ROWS.assign(site=ROWS.site % 8)
    options = {"ties": "breslow", "cluster": "site", "tol": 1e-12}

    def curve(weights):
        formula = "Surv(entry, t, fate) ~ x + arm + strata(sex)"
        fit = gb.fit(formula, rows.assign(v=weights), survey_weights="v", **options)
        return fit.effect_curve("arm", time=15, data=rows.assign(v=1.0), **question)

    weights = rows.w
    table = curve(weights)
    moved = [curve(weights * (1 + 1e-5 * (rows.site == k)))["estimate"] for k in range(8)]
    influences = (np.array(moved) - table["estimate"].to_numpy()) / 1e-5
    ratios = table["std_error"] ** 2 / (influences**2).sum(axis=0)
    assert_allclose(ratios, 8 / 7, rtol=1e-3)


def test_merged_jumps_keep_four_digits(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    times = np.array([rng.weibull(k, 2000) * np.exp(b * x) for k, b in [(1, 0), (2, 1), (0.7, -1)]])
    fate = pd.Categorical.from_codes(times.argmin(axis=0), ["none", "a", "b"])
    fit = gb.fit("Surv(t, fate) ~ x", {"t": times.min(axis=0), "fate": fate, "x": x})

    def answers():
        risks = fit.cumulative_incidence("a", {"x": [-2, 0, 2]}, 1.0, intervals=True)
        means = fit.effect_curve("x", [-2, 0, 2], time=1.0, which="rmst", data={"x": [0]})
        return np.vstack([risks, means])

    merged = answers()
    monkeypatch.setattr(baseline, "_MOST_BLOCKS", 2000)
    assert not np.array_equal(merged, answers())
    assert_allclose(merged, answers(), atol=1e-4)


def test_frequencies_are_repeated_rows():
    fits = gb.fit(COMPETING, ROWS, freq_weights="copies"), gb.fit(COMPETING, REPEATED)
    assert_allclose(*(fit.effects(time=15, cause="death") for fit in fits), rtol=1e-5)
    assert_allclose(*(fit.proportional_hazards_test() for fit in fits), rtol=1e-5)


def test_a_column_far_from_zero():
    far = gb.fit(FORMULA, ROWS.assign(x=ROWS.x + 1e4))
    found = far.survival(NEW.assign(x=NEW.x + 1e4), TIMES, intervals=True)
    assert_allclose(found, fit_of("efron").survival(NEW, TIMES, intervals=True), rtol=1e-6)


PREDICTORS = {
    "smooth": lambda: gb.fit("Surv(t, e) ~ s(x) + arm", ROWS),
    "frailty": lambda: gb.fit(
        f"{FORMULA} + (1 | site)", ROWS.assign(t=ROWS.t * (1 + ROWS.site % 2))
    ),
    "path": lambda: gb.fit_path(FORMULA, ROWS, lambdas=[0.02]).at(0.02),
    "network": lambda: gb.fit(FORMULA, ROWS, hidden=2, penalty=3.0, restarts=1),
    "bootstrapped network": lambda: PREDICTORS["network"]().bootstrap(4),
}


@pytest.mark.parametrize("kind", PREDICTORS)
def test_every_predictor_has_a_baseline_that_is_saved(kind, tmp_path):
    fit = PREDICTORS[kind]()
    assert fit.resid_martingale.sum() == pytest.approx(0, abs=1e-8)
    fit.save(tmp_path / "fit.gb")
    assert_allclose(gb.load(tmp_path / "fit.gb").survival(ROWS, TIMES), fit.survival(times=TIMES))
    curve = fit.effect_curve("arm", time=20, which="survival")
    options = {"random": "average"} if kind == "frailty" else {}
    average = fit.survival(ROWS.assign(arm="b"), 20, **options).mean().item()
    assert curve.loc["b", "estimate"] == pytest.approx(average)
    if kind == "path":
        with pytest.raises(ValueError, match="usual intervals would be wrong"):
            fit.survival(NEW, 20, intervals=True)
    else:
        assert curve["std_error"].between(0.03, 0.12).all()


def test_a_loaded_fit_needs_its_rows_for_errors(tmp_path):
    fit = fit_of("strata")
    fit.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    assert_allclose(loaded.effects(time=20, data=ROWS), fit.effects(time=20))
    with pytest.warns(gb.DataWarning, match="need the training rows"):
        table = loaded.survival(NEW, TIMES, intervals=True)
    assert table["std_error"].isna().all()
    assert_allclose(table["estimate"], fit.survival(NEW, TIMES).stack())


def test_nothing_is_extrapolated():
    fit = fit_of("strata")
    ends = ROWS.groupby("sex").t.max()
    with pytest.warns(gb.DataWarning, match=f"one of the strata ends at {ends.min()}"):
        found = fit.survival(NEW, ends.max())
    assert found.isna().squeeze().tolist() == (ends < ends.max()).tolist()
    for ask in (lambda: fit.effects(time=ends.max()), lambda: fit.validate(ROWS, times=ends.max())):
        with pytest.raises(gb.DataError, match="earlier time"):
            ask()
    with pytest.warns(gb.DataWarning, match="strata that the fit did not have"):
        assert fit.survival(NEW.assign(sex=["f", "?"]), 5).isna().squeeze().tolist() == [
            False,
            True,
        ]


def test_rows_keep_their_places():
    new = NEW.assign(x=[np.nan, 0.5]).set_axis(["p", "q"])
    table = fit_of("strata").survival(new, TIMES, intervals=True)
    assert table.loc["p"].isna().all(axis=None)
    assert_allclose(table.loc["q"], fit_of("strata").survival(NEW, TIMES, intervals=True).loc[1])


def test_imputations_are_pooled():
    fits = [gb.fit(FORMULA, ROWS.assign(x=ROWS.x.where(ROWS.w > 1, fill))) for fill in (-0.5, 0.5)]
    each = [fit.effects("arm", time=20) for fit in fits]
    pooled = gb.pool(fits).effects("arm", time=20)
    assert_allclose(pooled["estimate"], (each[0]["estimate"] + each[1]["estimate"]) / 2)
    assert "Risk difference at 20" in str(gb.table({"pooled": pooled}))


def test_what_is_refused():
    fit = fit_of("efron")
    with pytest.raises(ValueError, match="Pass time= as well"):
        fit.effects(which="rmst")
    with pytest.raises(ValueError, match="no odds"):
        fit.effects(time=5, which="rmst", scale="odds_ratio")
    with pytest.raises(ValueError, match="times= is needed"):
        fit.survival(NEW)
    with pytest.raises(TypeError, match="The cause comes first"):
        fit.cumulative_incidence(NEW, times=5)
    with pytest.raises(gb.DataError, match="followed from time 0"):
        fit_of("late").validate(ROWS, times=5)
    other = gb.fit("e ~ x", ROWS)
    for ask in (
        lambda: other.effects(time=5),
        lambda: other.validate(ROWS, times=5),
        other.survival,
    ):
        with pytest.raises(ValueError, match="Only a fit of a time to an event"):
            ask()


def test_an_effect_that_the_strata_take_up_spoils_nothing_else():
    with pytest.warns(gb.AliasingWarning):
        fit = gb.fit(f"{FORMULA} + male + strata(sex)", ROWS.assign(male=1.0 * (ROWS.sex == "m")))
    assert_allclose(fit.effects("x", time=10), fit_of("strata").effects("x", time=10), rtol=1e-6)
    with pytest.warns(gb.DataWarning, match="do not determine"):
        assert fit.effects("male", time=10)["estimate"].isna().all()
    with pytest.warns(gb.DataWarning, match="their results are NaN"):
        found = fit.survival(NEW.assign(male=1.0), 10)[10]
    assert_allclose(found, [np.nan, fit_of("strata").survival(NEW, 10).iloc[1, 0]], rtol=1e-6)


@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_a_level_without_events_has_no_standard_error(family):
    with pytest.warns(gb.SeparationWarning):
        fit = gb.fit(FORMULA, ROWS.assign(e=ROWS.e * (ROWS.arm != "c")), family=family)
    errors = fit.effects("arm", time=10)["std_error"]
    assert errors.isna().to_dict() == {"arm[b]": False, "arm[c]": True}
    table = fit.survival(NEW.assign(arm=["a", "c"]), 10, intervals=True)
    assert table["conf_low"].isna().tolist() == [False, True]


def test_a_cause_whose_rivals_are_censored_has_no_risk(tmp_path):
    formula = "Surv(t, fate == 'death') ~ arm"
    fit = gb.fit(formula, ROWS)
    fit.save(tmp_path / "fit.gb")
    curves = gb.kaplan_meier(formula, ROWS)
    for ask in (
        lambda: fit.cumulative_incidence(times=10),
        lambda: fit.effects(time=10),
        lambda: fit.validate(ROWS, times=10),
        lambda: gb.load(tmp_path / "fit.gb").cumulative_incidence(new=NEW, times=10),
        lambda: gb.fit(formula, ROWS, family="weibull").cumulative_incidence(times=10),
        lambda: curves.cumulative_incidence(times=10),
        lambda: curves.cumulative_incidence(times=10, intervals=True),
    ):
        with pytest.raises(gb.DataError, match="would overstate a risk"):
            ask()
    of_any = gb.fit(f"Surv(t, fate != {ROWS.fate.cat.categories[0]!r}) ~ arm", ROWS)
    assert_allclose(of_any.cumulative_incidence(times=10), 1 - of_any.survival(times=10))


def in_periods():
    periods = [
        ROWS[ROWS.t > start].assign(
            start=start, e=lambda r, end=end: r.e * (r.t <= end), t=ROWS.t.clip(upper=end)
        )
        for start, end in [(0, 4), (4, 9), (9, np.inf)]
    ]
    return pd.concat(periods, ignore_index=True)


def test_an_effect_that_changes_with_time_is_not_held_at_its_first_value():
    fit = gb.fit("Surv(start, t, e) ~ x + x:I(start >= 4)", in_periods())
    for ask in (lambda: fit.survival(times=10), lambda: fit.effects("x", time=10)):
        with pytest.raises(gb.DataError, match="change with time"):
            ask()
    assert np.isfinite(fit.resid_martingale).all()
    by_age_at_entry = gb.fit("Surv(entry, t, e) ~ x + entry", ROWS)
    assert np.isfinite(by_age_at_entry.survival(times=10)).all(axis=None)


@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_splitting_follow_up_leaves_standardised_risks_as_they_were(family):
    split = gb.fit("Surv(start, t, e) ~ x + arm", in_periods(), family=family)
    whole = gb.fit(FORMULA, ROWS, family=family)
    for which in ("risk", "rmst"):
        ours, theirs = (fit.effects(time=15, which=which).iloc[:, :2] for fit in (split, whole))
        assert_allclose(ours, theirs, rtol=1e-5)
    drawn = [gb.plots.survival(fit).lines[0].get_ydata() for fit in (split, whole)]
    plt.close("all")
    assert_allclose(*drawn, rtol=1e-5)


def test_late_entrants_all_count_in_standardised_risks():
    fit = fit_of("late")
    assert_allclose(fit.effects(time=15), fit.effects(time=15, data=ROWS))
