"""The running sums over risk sets, against the matrix that they stand for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glmnet_bridge.linalg.follow_up import FollowUp


@pytest.mark.parametrize("spread", [1, 20, 2000])
@pytest.mark.parametrize("n_strata", [1, 3, 60])
@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(("n", "ticks"), [(300, 1), (1500, 1024)], ids=["tied", "distinct"])
def test_sums_keep_their_digits_however_the_risks_differ(spread, n_strata, is_late, n, ticks):
    rng = np.random.default_rng(0)
    start = rng.integers(0, 80 * ticks, n) * float(is_late)
    stop = start + np.ceil(rng.exponential(15 * ticks, n))
    strata = rng.integers(n_strata, size=n)
    sets = FollowUp(stop, rng.integers(2, size=n), start if is_late else None, strata).risk_sets()
    eta = rng.normal(0, spread, n)
    weights = rng.uniform(1, 2, n)
    sums = sets.weighted(eta, weights)

    times = sets.times[:, None]
    at_risk = (start < times) & (times <= stop) & (strata == sets.strata[:, None])
    matrix = weights * np.exp(np.where(at_risk, eta - sums.shifts[:, None], -np.inf))
    assert matrix.sum(axis=1).min() > 1e-50
    values = rng.uniform(1, 2, (n, 2))
    by_time = rng.uniform(1, 2, len(times))
    assert_allclose(sums.at_risk(), matrix.sum(axis=1), rtol=1e-11)
    assert_allclose(sums.at_risk(values), matrix @ values, rtol=1e-11)
    assert_allclose(sums.over_follow_up(by_time), by_time @ matrix, rtol=1e-11, atol=1e-300)
    assert_array_equal(sets.times[sets.event_times], stop[sets.events])


def test_times_that_differ_by_rounding_are_tied():
    sets = FollowUp(np.array([0.1 + 0.2, 0.3, 0.0, 1.0]), np.array([1, 0, 1, 1])).risk_sets()
    assert_allclose(sets.weighted(np.zeros(4)).at_risk(), [4, 3, 1])


def test_a_far_censoring_time_does_not_tie_the_others():
    times = np.array([0.001, 0.002, 1.0, 1.5, 1e15])
    sets = FollowUp(times, np.array([1, 1, 1, 1, 0])).risk_sets()
    assert_allclose(sets.weighted(np.zeros(5)).at_risk(), [5, 4, 3, 2])


@pytest.mark.parametrize("length", [1e-3, 1e-2, 1.0])
def test_late_entry_needs_nodes_in_proportion_to_the_rows(length):
    rng = np.random.default_rng(0)
    n = 50_000
    start = rng.random(n)
    stop = start + length * rng.random(n)
    sets = FollowUp(stop, np.ones(n, np.int64), start).risk_sets()
    most = 8 if length < 1 else 3  # runs within one span have up to six nodes for each time
    assert sets.weighted(np.zeros(n)).n_nodes < most * n
