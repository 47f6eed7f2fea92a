"""Kaplan-Meier and Aalen-Johansen curves, against R's survival, cmprsk and survey."""

import numpy as np
import pandas as pd
import pytest
from lifetime_cases import REPEATED, ROWS, TIMES, R
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import glmnet_bridge as gb

BY_ARM = "Surv(t, e) ~ arm"


@pytest.mark.parametrize(
    ("case", "formula", "options"),
    [
        ("km", BY_ARM, {}),
        ("km_log", BY_ARM, {"conf_type": "log"}),
        ("km_late", "Surv(entry, t, e) ~ arm", {}),
        ("km_weights", BY_ARM, {"weights": "w"}),
    ],
)
def test_survival_and_its_bands(case, formula, options):
    curves = gb.kaplan_meier(formula, ROWS, **options)
    table = curves.survival(TIMES, intervals=True)
    for column in table:
        assert_allclose(table[column], R[case][column], rtol=1e-7)
    assert_array_equal(curves.survival(TIMES).to_numpy().ravel(), table["estimate"])
    assert table.index.names == ["arm", "time"]


def test_numbers_at_risk():
    assert_array_equal(gb.kaplan_meier(BY_ARM, ROWS).at_risk(TIMES).stack(), R["km"]["at_risk"])
    late = gb.kaplan_meier("Surv(entry, t, e) ~ 1", ROWS).at_risk([0, *TIMES])
    expected = [((ROWS.entry < time) & (ROWS.t >= time)).sum() for time in [0.01, *TIMES]]
    assert late.loc["all"].tolist() == expected


def test_clusters_and_surveys():
    table = gb.kaplan_meier("Surv(t, e) ~ 1", ROWS, cluster="site").survival(TIMES, intervals=True)
    corrected = np.multiply(R["km_clusters"]["std_error"], np.sqrt(30 / 29))
    assert_allclose(table["std_error"], corrected, rtol=1e-7)
    design = {"survey_weights": "w", "cluster": "site", "survey_strata": ROWS.site % 3}
    table = gb.kaplan_meier("Surv(t, e) ~ 1", ROWS, **design).survival(3, intervals=True)
    assert table["std_error"].item() == pytest.approx(np.ravel(R["km_survey"])[0], rel=1e-7)


def test_medians_and_restricted_means():
    curves = gb.kaplan_meier(BY_ARM, ROWS)
    assert_allclose(curves.medians(), np.array(R["medians"], float))
    assert_allclose(curves.restricted_means(20).iloc[:, :2], R["restricted_means"], rtol=1e-7)
    even = gb.kaplan_meier("Surv(t, e) ~ 1", {"t": [1, 2, 4, 8], "e": [1, 1, 1, 1]})
    assert even.medians()["estimate"].item() == 3


@pytest.mark.parametrize(
    ("case", "formula", "cause"),
    [
        ("logrank", BY_ARM, "event"),
        ("logrank_strata", f"{BY_ARM} + strata(sex)", "event"),
        ("logrank_late", "Surv(entry, t, e) ~ arm", "event"),
        ("logrank_death", "Surv(t, fate) ~ arm", "death"),
    ],
)
def test_logrank(case, formula, cause):
    test = gb.kaplan_meier(formula, ROWS).logrank_test().loc[cause]
    assert (test["statistic"], test["df"]) == (pytest.approx(R[case], rel=1e-7), 2)


def test_the_weighted_logrank_test_by_its_definition():
    arms = pd.get_dummies(ROWS.arm).to_numpy(float)[:, 1:]
    t, w, died = ROWS.t.to_numpy(), ROWS.w.to_numpy(), ROWS.e.to_numpy() == 1
    score = np.zeros(2)
    residuals = np.zeros_like(arms)
    expected, weighted_shares = np.zeros((2, len(t)))
    for time in np.unique(t[died]):
        shares = w * (t >= time) / w[t >= time].sum()
        events = w * died * (t == time)
        centred = arms - shares @ arms
        score += events @ centred
        residuals += (events - events.sum() * shares)[:, None] * centred
        if (t >= time).sum() > 1:
            expected += events.sum() * shares
            weighted_shares += events.sum() * shares**2
    residuals /= np.sqrt(1 - weighted_shares / np.maximum(expected, 1e-300))[:, None]
    statistic = score @ np.linalg.solve(len(t) * np.cov(residuals.T), score)
    test = gb.kaplan_meier(BY_ARM, ROWS, weights="w").logrank_test().iloc[0]
    assert test["statistic"] == pytest.approx(statistic, rel=1e-9)
    df = w.sum() ** 2 / (w @ w) - 1  # Kish's, which is close to Bell and McCaffrey's
    hotelling = stats.f.sf(statistic * (df - 1) / (2 * df), 2, df - 1)
    assert test["pvalue"] == pytest.approx(hotelling, rel=0.01)


def test_the_robust_logrank_test_of_pairs_is_near_the_sign_test():
    first = 1 * (np.arange(80) < 46)  # the arm that dies first in each pair
    rows = {"t": np.tile([1, 2], 80), "e": 1, "pair": np.arange(160) // 2}
    rows = pd.DataFrame(rows).assign(arm=np.column_stack([first, 1 - first]).ravel(), w=1.5)
    test = gb.kaplan_meier("Surv(t, e) ~ arm + strata(pair)", rows, weights="w").logrank_test()
    assert test["statistic"].item() == pytest.approx((46 - 34) ** 2 / 80, rel=0.03)


def test_the_weighted_logrank_test_takes_copies_and_clusters_of_one_row_as_rows():
    copies = 1 + ROWS.index % 3
    short = gb.kaplan_meier(BY_ARM, ROWS, weights="w", freq_weights=copies).logrank_test()
    long = ROWS.loc[ROWS.index.repeat(copies)].reset_index(drop=True)
    for options in ({}, {"cluster": 2 * long.index}):
        assert_allclose(gb.kaplan_meier(BY_ARM, long, weights="w", **options).logrank_test(), short)


def test_weights_of_any_size_give_one_logrank_test():
    tests = [gb.kaplan_meier(BY_ARM, ROWS, weights=k * ROWS.w).logrank_test() for k in (1, 1000)]
    assert_allclose(*tests)


@pytest.mark.parametrize(
    ("case", "weights"), [("aalen_johansen", None), ("aalen_johansen_weights", "w")]
)
def test_cumulative_incidence(case, weights):
    curves = gb.kaplan_meier("Surv(t, fate) ~ arm", ROWS, weights=weights)
    table = curves.cumulative_incidence("death", TIMES, intervals=True)
    for column, expected in R[case].items():
        assert_allclose(table[column], expected, rtol=1e-7)
    risks = [curves.cumulative_incidence(cause, TIMES) for cause in curves.causes]
    assert_allclose(sum(risks) + curves.survival(TIMES), 1)
    if weights is None:
        assert_allclose(table["estimate"], R["cuminc"], rtol=1e-7)


def test_several_causes_have_no_risk_without_a_name():
    curves = gb.kaplan_meier("Surv(t, fate) ~ 1", ROWS)
    with pytest.raises(ValueError, match="Name one of 'relapse', 'death'"):
        curves.cumulative_incidence(times=5)
    with pytest.raises(ValueError, match="cause must be one of"):
        curves.cumulative_incidence("none", 5)


def test_frequencies_are_repeated_rows():
    formula = "Surv(entry, t, fate) ~ arm + sex"
    counted = gb.kaplan_meier(formula, ROWS, freq_weights="copies")
    repeated = gb.kaplan_meier(formula, REPEATED)
    assert str(counted.summary()) == str(repeated.summary())
    assert_allclose(*(each.survival(10, intervals=True) for each in (counted, repeated)))


def test_a_time_past_follow_up_is_missing_unless_no_one_is_left():
    rows = {"t": [1, 2, 1, 2], "e": [1, 0, 1, 1], "g": [1, 1, 2, 2]}
    curves = gb.kaplan_meier("Surv(t, e) ~ g", rows)
    with pytest.warns(gb.DataWarning, match="Follow-up for g=1 ends at 2"):
        assert_array_equal(curves.survival([0, 2, 3]), [[1, 0.5, np.nan], [1, 0, 0]])
    with pytest.warns(gb.DataWarning, match="say nothing of the time 3"):
        assert_array_equal(curves.restricted_means(3)["estimate"], [np.nan, 1.5])


def test_a_group_without_events():
    rows = {"t": [1, 2, 3, 4], "e": [1, 1, 0, 0], "g": list("aabb")}
    for weights in (None, [1, 2, 1, 2]):
        curves = gb.kaplan_meier("Surv(t, e) ~ g", rows, weights=weights)
        assert_array_equal(curves.survival(2, intervals=True).loc["b"], [[1, 0, np.nan, np.nan]])
        assert "not reached" in str(curves.summary())


def test_timedeltas():
    rows = ROWS.assign(t=pd.to_timedelta(ROWS.t, "D"))
    expected = gb.kaplan_meier(BY_ARM, ROWS).survival(14)
    assert_array_equal(gb.kaplan_meier(BY_ARM, rows).survival(pd.Timedelta(weeks=2)), expected)
    with pytest.raises(TypeError, match="unit is unknown"):
        gb.kaplan_meier(BY_ARM, ROWS).survival(pd.Timedelta(weeks=2))


def test_bands_of_a_number_are_groups():
    curves = gb.kaplan_meier("Surv(t, e) ~ band(x, 3) + I(w > 2)", ROWS)
    assert curves.at_risk(0).index.nlevels == 2
    assert curves.at_risk(0).sum().item() == len(ROWS)


def test_what_is_refused():
    with pytest.raises(gb.FormulaError, match="no smooths"):
        gb.kaplan_meier("Surv(t, e) ~ s(x)", ROWS)
    with pytest.raises(gb.DataError, match="only one"):
        gb.kaplan_meier("Surv(t, e) ~ 1", ROWS).logrank_test()
    with pytest.raises(gb.DataError, match="band"):
        gb.kaplan_meier("Surv(t, e) ~ k", REPEATED.assign(k=REPEATED.index))
    curves = gb.kaplan_meier(BY_ARM, ROWS)
    for times in (-1, [np.nan], []):
        with pytest.raises(ValueError, match="finite, and zero or more"):
            curves.survival(times)
    with pytest.raises(ValueError, match="intervals=True"):
        curves.survival(3, alpha=0.1)
