"""The core's objective for an encoded network, against the general one that it stands in for."""

import threading
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb
from glmnet_bridge._core import native
from glmnet_bridge.fitting.ensemble.increments import CompiledObjective, IncrementObjective

pytestmark = pytest.mark.usefixtures("each_instruction_set")


class Captured(Exception):
    """Carries the first objective out of a fit."""


def first_objective(monkeypatch, y, **options) -> IncrementObjective:
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=300), "k": rng.integers(4, size=300)})
    rows = rows.assign(g=rng.choice(list("abcde"), 300), w=rng.uniform(0.5, 2, 300))
    rows = rows.assign(count=rng.poisson(2, 300), event=rng.integers(2, size=300))

    def capture(objective):
        raise Captured(objective)

    with monkeypatch.context() as patch:
        patch.setattr(IncrementObjective, "fastest", capture)
        with pytest.raises(Captured) as caught:
            gb.fit(f"{y} ~ x + k + g", rows, hidden="auto", **options)
    return replace(caught.value.args[0], cancelled=threading.Event())


@pytest.mark.parametrize(
    "options",
    [
        {"y": "event", "family": "binomial"},
        {"y": "count", "family": "poisson", "exposure": "w"},
        {"y": "count", "family": "gaussian", "weights": "w"},
        {"y": "event", "family": "binomial", "monotone": {"x": "increasing"}},
    ],
)
def test_both_give_the_same_deviance_and_score(monkeypatch, options):
    general = first_objective(monkeypatch, **options)
    compiled = general.fastest()
    assert isinstance(compiled, CompiledObjective)
    rng = np.random.default_rng(1)
    params = rng.normal(0, 0.2, general.batches.network.graph.n_params).astype(np.float32)
    for n_rows in (1, 32, 77):
        rows = np.sort(rng.choice(general.n_rows, n_rows, replace=False))
        expected = general.evaluate_batch(params, rows, seed=0)
        found = compiled.evaluate_batch(params, rows, seed=0)
        assert_allclose(found.deviance, expected.deviance, rtol=1e-4)
        assert_allclose(found.score, expected.score, atol=1e-5 * np.abs(expected.score).max())
    assert_allclose(compiled.held_out(params)[0], general.held_out(params)[0], rtol=1e-5)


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
    assert deviance_at(2).evaluate(zeros, np.array([0])) == (3 - 1) ** 2
    with pytest.raises(ValueError, match="out of range"):
        deviance_at(2).evaluate(zeros, np.array([1]))
    with pytest.raises(ValueError, match="do not match"):
        deviance_at(2).evaluate(zeros[1:], np.array([0]))
