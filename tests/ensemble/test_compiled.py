"""The core's objective for an encoded network, against the general one that it stands in for."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb
from glmnet_bridge._core import native
from glmnet_bridge.linalg.threads import single_threaded
from glmnet_bridge.solvers import stochastic
from glmnet_bridge.solvers.stochastic import minimise

pytestmark = pytest.mark.usefixtures("each_instruction_set")


class Captured(Exception):
    """Carries the arguments of a descent out of a fit."""


def first_sparse_descent(monkeypatch, y, **options) -> tuple[tuple, dict]:
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=300), "k": rng.integers(4, size=300)})
    rows = rows.assign(g=rng.choice(list("abcde"), 300), w=rng.uniform(0.5, 2, 300))
    rows = rows.assign(count=rng.poisson(2, 300), event=rng.integers(2, size=300))

    def capture(*arguments, **keywords):
        if keywords["proximal"] is None:
            return minimise(*arguments[:2], replace(arguments[2], epochs=1), **keywords)
        raise Captured(arguments, keywords)

    monkeypatch.setattr(stochastic, "minimise", capture)
    with single_threaded(), pytest.raises(Captured) as caught:
        gb.fit(f"{y} ~ x + k + g", rows, hidden="auto", **options)
    arguments, keywords = caught.value.args
    arguments[0].cancelled.clear()
    return arguments, keywords


@pytest.mark.parametrize(
    "options",
    [
        {"y": "event", "family": "binomial"},
        {"y": "count", "family": "poisson", "exposure": "w"},
        {"y": "count", "family": "gaussian", "weights": "w"},
        {"y": "event", "family": "binomial", "monotone": {"x": "increasing"}},
    ],
)
@pytest.mark.parametrize("batch_size", [3, 77])
def test_both_take_the_same_steps(monkeypatch, options, batch_size):
    (objective, start, schedule), keywords = first_sparse_descent(monkeypatch, **options)
    assert keywords["compiled"] is not None
    schedule = replace(schedule, epochs=2, batch_size=batch_size)

    def descend(**changes):
        ends = []
        changes["after_epoch"] = lambda params, _: ends.append(params.copy())
        return minimise(objective, start, schedule, **keywords | changes).history, ends[-1]

    history, params = descend()
    expected_history, expected = descend(compiled=None)
    assert_allclose(history, expected_history, rtol=1e-4)
    assert np.linalg.norm(params - expected) < 1e-3 * np.linalg.norm(expected - start)


def test_nothing_outside_the_arrays_is_read():
    increments = native.Increments(np.array([0, 3]), np.ones(1, "f4"), np.ones(3, "f4") / 3)

    def deviance_at(position):
        likelihood = gb.families.Gaussian().compiled
        positions = np.full((1, 1), position, "f4")
        silu = native.Nonlinearity.silu
        return native.EncodedDeviance(
            increments, silu, likelihood, positions, np.full(1, 3.0), None, np.ones(1), 1.0, 1.0
        )

    for position in (-0.1, 2.1, np.nan):
        with pytest.raises(ValueError, match="outside its table"):
            deviance_at(position)
    zeros = np.zeros(3 * 65 + 32 * 66 + 1, "f4")
    assert deviance_at(2).deviance(zeros, np.array([0])) == (3 - 1) ** 2
    with pytest.raises(ValueError, match="out of range"):
        deviance_at(2).deviance(zeros, np.array([1]))
    with pytest.raises(ValueError, match="do not match"):
        deviance_at(2).deviance(zeros[1:], np.array([0]))
