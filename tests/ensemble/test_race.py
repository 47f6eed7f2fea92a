"""On how many folds the small network is trained, before it stays in or drops out."""

import numpy as np
import pandas as pd
import pytest

import glmnet_bridge as gb
from glmnet_bridge.fitting.ensemble import fit as ensemble
from glmnet_bridge.fitting.ensemble.folds import FoldFitter


@pytest.fixture
def folds_trained(monkeypatch):
    folds, train = [], FoldFitter.small

    def recorded(fitter, fold):
        folds.append(fold)
        return train(fitter, fold)

    monkeypatch.setattr(FoldFitter, "small", recorded)
    return folds


def draw(surface):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.uniform(-2, 2, (600, 4)), columns=list("abcd"))
    return rows.assign(y=rng.normal(surface(rows), 0.2))


def test_a_useless_small_network_is_trained_once_and_the_fit_is_the_same(
    folds_trained, monkeypatch
):
    rows = draw(lambda rows: np.sin(6 * rows.a) + np.sin(6 * rows.b))  # too rough for eight units
    fit = gb.fit("y ~ .", rows, family="gaussian", hidden="auto")
    assert folds_trained == [0]

    folds_trained.clear()
    monkeypatch.setattr(ensemble, "_has_weight_on_first_fold", lambda *_: True)
    patient = gb.fit("y ~ .", rows, family="gaussian", hidden="auto")
    assert sorted(folds_trained) == [0, 1, 2]
    pd.testing.assert_series_equal(fit.predict(rows), patient.predict(rows))


def test_a_useful_small_network_is_trained_once_on_every_fold(folds_trained):
    fit = gb.fit(
        "y ~ .",
        draw(lambda rows: np.tanh(rows.a + rows.b - rows.c)),
        family="gaussian",
        hidden="auto",
    )
    assert sorted(folds_trained) == list(range(6))
    assert fit.blend["small network"] > 0.5
