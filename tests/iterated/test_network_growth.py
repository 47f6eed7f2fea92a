"""More layers or more units do not do much worse than fewer."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from network_cases import ACTIVATIONS, FORMULA, bent
from scipy.special import expit, softmax

import glmnet_bridge as gb

DATA = bent()
WITHOUT_POLES = [each for each in ACTIVATIONS if not each.startswith("inverse")]


def normal_rows(n_rows, n_inputs):
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(n_rows, n_inputs))).add_prefix("x"), rng


def errors(rows, truth, n_fitted, sizes, **options):
    fits = [gb.fit("y ~ .", rows[:n_fitted], hidden=each, **options) for each in sizes]
    return [np.mean((fit.predict(rows[n_fitted:]) - truth[n_fitted:]) ** 2) for fit in fits], fits


@cache
def one_layer(activation="tanh", skip=True):
    return gb.fit(FORMULA, DATA, hidden=3, activation=activation, skip=skip)


def test_a_deep_network_ignores_useless_terms_as_one_layer_does():
    rows, rng = normal_rows(2600, 10)
    truth = expit(2 * np.cos(2 * rows.x0) + rows.x1)
    rows["y"] = rng.random(len(rows)) < truth
    (few, many), (_, deep) = errors(rows, truth, 600, [4, (4, 30, 20, 10)])
    assert many < 1.1 * few
    assert deep.converged
    assert deep.penalties["x9"] > 30 * deep.penalties["x0"]


def test_later_layers_are_used_where_they_help():
    rows, rng = normal_rows(2000, 3)
    truth = np.sin(2 * np.hypot(rows.x0, rows.x1) + np.abs(rows.x2))
    rows["y"] = rng.normal(truth, 0.2)
    (few, many), _ = errors(rows, truth, 1000, [6, (6, 5)], family="gaussian")
    assert many < 0.5 * few


def test_a_layer_too_wide_for_irls_uses_more_than_eight_units():
    rows, rng = normal_rows(1700, 10)
    truth = np.sin(2 * rows).sum(axis=1)
    rows["y"] = rng.normal(truth, 0.5)
    (few, many), (_, wide) = errors(rows, truth, 700, [8, 70], family="gaussian")
    assert (wide.method, wide.converged) == ("lbfgs", True)
    assert many < 0.7 * few


@pytest.mark.parametrize(
    ("activation", "skip"), [*((each, True) for each in WITHOUT_POLES), ("logistic", False)]
)
def test_needless_layers_pass_the_first_on(activation, skip):
    fit = gb.fit(FORMULA, DATA, hidden=(3, 4, 2), activation=activation, skip=skip)
    shallow = one_layer(activation, skip)
    assert fit.converged
    assert np.std(fit.fittedvalues - shallow.fittedvalues) < 0.02
    np.testing.assert_allclose(fit.restart_deviances, shallow.restart_deviances, rtol=0.01)


def test_needless_layers_leave_the_intervals_as_they_are():
    deep, shallow = gb.fit(FORMULA, DATA, hidden=(3, 4)), one_layer()
    np.testing.assert_allclose(deep.effects().std_error, shallow.effects().std_error, rtol=0.1)
    spreads = [each.bootstrap(6).effects().std_error for each in (deep, shallow)]
    np.testing.assert_allclose(*spreads, rtol=0.25)


@pytest.mark.parametrize("hidden", [(3, 5), (3, 1), (3, 1, 300)])
def test_several_outputs_with_and_without_room_to_pass(hidden):
    shares = softmax(np.c_[DATA.eta, -DATA.eta, DATA.noise], axis=1)
    data = DATA.assign(y=np.random.default_rng(0).multinomial(1, shares).argmax(axis=1))
    fit = gb.fit(FORMULA, data, family="multinomial", hidden=hidden)
    ours, glm = (np.mean(np.square(each.fittedvalues - shares)) for each in (fit, fit.glm))
    assert ours < 0.5 * glm
