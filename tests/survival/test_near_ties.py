"""Fits, Kaplan-Meier curves and validation agree on which times differ only by rounding."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb

TIMES = [0.001, 3.0, 7.0, 12.0]


def cohort():
    rng = np.random.default_rng(0)
    times = rng.choice([0.001, *range(1, 13)], 150)
    return pd.DataFrame({"t": times, "e": rng.random(150) < 0.6, "x": rng.normal(size=150)})


def rounded(times, seed=1):
    """Recover each time from calendar years, which leaves it a little too short or too long."""
    entry = np.random.default_rng(seed).uniform(2040, 2050, len(times))
    blurred = (entry + times / 3 + times * 2 / 3) - entry
    assert (blurred < times).any()
    assert (blurred > times).any()
    return blurred


ANSWERS = {
    "coefficients": lambda fit, rows: fit.tidy(),
    "survival": lambda fit, rows: fit.survival({"x": [0, 1]}, times=TIMES, intervals=True),
    "hazards test": lambda fit, rows: fit.proportional_hazards_test(),
    "validation": lambda fit, rows: fit.validate(rows, bootstrap=20, times=TIMES[:-1]),
    "curve": lambda fit, rows: gb.kaplan_meier("Surv(t, e) ~ 1", rows).survival(TIMES),
    "at risk": lambda fit, rows: gb.kaplan_meier("Surv(t, e) ~ 1", rows).at_risk(TIMES),
}


@pytest.mark.parametrize("answer", ANSWERS.values(), ids=ANSWERS)
def test_rounding_changes_no_answer(answer):
    exact = cohort()
    blurred = exact.assign(t=rounded(exact.t))
    expected, found = (answer(gb.fit("Surv(t, e) ~ x", rows), rows) for rows in (exact, blurred))
    assert_allclose(found, expected, rtol=1e-8)


@pytest.mark.parametrize(("gap", "n_events"), [(3e-12, 2), (3e-11, 1)])
def test_all_draw_the_line_between_ties_and_later_times_in_one_place(gap, n_events):
    rows = pd.DataFrame({"t": [1, 1 + gap, 2, 3, 4], "e": [1, 1, 1, 1, 0], "x": [0, 1, 1, 0, 1]})
    fit = gb.fit("Surv(t, e) ~ x", rows)
    plain = gb.fit("Surv(t, e) ~ x", rows.assign(t=[1, 1 if n_events == 2 else 1.5, 2, 3, 4]))
    assert_allclose(fit.params, plain.params)
    risks = 1 - fit.survival(rows, times=1)
    assert_allclose(risks, 1 - plain.survival(rows, times=1))
    assert_allclose(gb.kaplan_meier("Surv(t, e) ~ 1", rows).survival(1), 1 - n_events / 5)
    measures = fit.validate(rows, bootstrap=20, times=1).iloc[:, 0]
    assert_allclose(measures["observed_expected[1]"] * risks.mean(), n_events / 5)


def test_a_period_continues_one_that_stops_within_rounding_of_its_start():
    whole = cohort().query("t > 1")
    first = whole.assign(start=0.0, t=0.3, e=False)
    lasting = whole[whole.x > 0]  # so that averages over rows and over people differ
    effects = []
    for start in (0.3, 0.1 + 0.2):
        rows = pd.concat([first, lasting.assign(start=start)], ignore_index=True)
        effects.append(gb.fit("Surv(start, t, e) ~ x", rows).effects(time=7))
    assert_allclose(effects[1], effects[0], rtol=1e-8)
