"""How Surv() is read, and what it refuses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmnet_bridge as gb
from glmnet_bridge.errors import DataError, FormulaError
from glmnet_bridge.formula import build_frame

ORIGIN = pd.Timestamp("2020-01-01")
ROWS = pd.DataFrame(
    {"t0": [0, 1, 0, 2], "t": [5.0, 3, 2.5, 8], "e": [1, 0, 1, 0], "x": [0.1, 0.5, 0.2, 0.9]}
).assign(
    coded=[2, 1, 2, 1],
    three=[2, 0, 1, 0],
    text=["dead", "alive", "dead", "alive"],
    cause=pd.Categorical(["b", "none", "a", "none"], ["none", "unused", "a", "b"]),
    span=lambda rows: pd.to_timedelta(rows.t, "D"),
    entered=ORIGIN,
    left=lambda rows: ORIGIN + rows.span,
)


def read(response, rows=ROWS, **options):
    return build_frame(f"{response} ~ x", rows, response="survival", namespace={}, **options)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("Surv(t, e)", {}),
        ("Surv(event=e, time=t)", {}),
        ("Surv(t, coded == 2)", {}),
        ("Surv(t, coded)", {"event": 2}),
        ("Surv(t, text)", {"event": "dead"}),
        ("Surv(span, e)", {}),
        ("Surv(left - entered, e)", {}),
    ],
)
def test_spellings_of_one_response(response, options):
    frame = read(response, **options)
    assert_allclose(frame.follow_up.stop, ROWS.t)
    assert_array_equal(frame.follow_up.event, ROWS.e)
    assert_array_equal(frame.y, ROWS.e)
    assert frame.follow_up.start is None


def test_intervals_and_causes_follow_their_rows():
    frame = read("Surv(t0, t, cause)")
    assert frame.spec.response.causes == ("a", "b")
    assert frame.spec.response_name == "Surv(t0, t, cause)"
    follow_up = frame.take(np.array([2, 0, 1])).observations.response.follow_up
    assert_array_equal(follow_up.event, [1, 2, 0])
    assert_allclose(follow_up.durations, [2.5, 5, 2])


@pytest.mark.parametrize(
    ("response", "message"),
    [
        ("Surv(t - 3, e)", "is negative in row 2"),
        ("Surv(t0 + 2, t, e)", "is not after the start .* in row 1"),
        ("Surv(t, e > 1)", "There are no events"),
        ("Surv(t, coded)", r"Which is the event\? Pass it as event="),
        ("Surv(t, text)", "Which is the event"),
        ("Surv(t, three)", "Which is the event.*competing causes"),
        ("Surv(e, t)", "the event comes last"),
        ("Surv(e, span)", "the event comes last"),
        ("Surv(left, e)", "needs durations"),
        ("Surv(entered, left, e)", "needs durations"),
        ("Surv(t0, span, e)", "Only one of"),
        ("Surv(text, e)", "must be a number or a timedelta"),
        ("Surv(t / t0, e)", "infinite"),
        ("Surv(t)", r"Write Surv\(time, event\)"),
        ("Surv(t0, t, e, type='interval')", "interval censoring"),
        ("Surv(x, e)", "also on the right"),
        ("t", "is for a time to an event"),
    ],
)
def test_bad_responses_are_refused(response, message):
    with pytest.raises((DataError, FormulaError), match=message):
        read(response)


def test_other_families_refuse_surv():
    with pytest.raises(FormulaError, match="family='cox'"):
        gb.fit("Surv(t, e) ~ x", ROWS, family="poisson")


@pytest.mark.parametrize("labels", [["dead", "living"], ["Death", "No event", "Relapse"]])
def test_an_alphabetical_order_does_not_make_the_dead_censored(labels):
    rows = ROWS.assign(fate=pd.Categorical(np.resize(labels, 4)))
    with pytest.raises(DataError, match=f"{labels[1]!r} would be an event"):
        read("Surv(t, fate)", rows)
