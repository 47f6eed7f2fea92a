"""Convolutions as matrices, against SciPy and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, signal

from glmnet_bridge import nn


def test_a_signals_matrix_is_toeplitz_or_circulant():
    weights = [1, -2, 3]
    assert_array_equal(
        nn.convolution_matrix(weights, 6), linalg.toeplitz([1, 0, 0, 0], weights + [0] * 3)
    )
    assert_array_equal(
        nn.convolution_matrix(weights, 6, padding=2), linalg.convolution_matrix(weights[::-1], 6)
    )
    assert_array_equal(
        nn.convolution_matrix(weights, 5, circular=True), linalg.circulant([*weights, 0, 0]).T
    )
    assert_array_equal(nn.convolution_matrix(weights, 2, circular=True), [[4, -2], [-2, 4]])


def test_an_images_matrix_agrees_with_scipy():
    rng = np.random.default_rng(0)
    image, weights = rng.standard_normal((5, 7)), rng.standard_normal((2, 3))
    valid = nn.convolution_matrix(weights, (5, 7)) @ image.ravel()
    assert_allclose(valid, signal.correlate2d(image, weights, "valid").ravel())
    spectrum = np.fft.fft2(image) * np.fft.fft2(weights, image.shape).conj()
    wrapped = nn.convolution_matrix(weights, (5, 7), circular=True) @ image.ravel()
    assert_allclose(wrapped, np.fft.ifft2(spectrum).real.ravel())


def test_the_matrix_is_the_layer():
    options = {"stride": (2, 1), "padding": (1, 2)}
    start = nn.Input(6, 5, 2)
    graph = nn.Graph.chain(start, nn.Convolution(3, (3, 2), bias=False, **options), nn.Flatten())
    params, x = graph.initial_params(), np.random.default_rng(0).standard_normal((4, 6, 5, 2))
    matrix = nn.convolution_matrix(
        graph.unpack(params)["convolution_1"]["weights"], (6, 5), **options
    )
    flat = nn.Graph.chain(start, nn.Flatten()).predict([], x)
    assert_allclose(flat @ matrix.T, graph.predict(params, x))


def test_a_logistic_convolution_is_a_logistic_regression_with_shared_coefficients():
    rng = np.random.default_rng(0)
    images = rng.standard_normal((60, 5, 6))
    graph = nn.Graph.chain(
        nn.Input(5, 6), nn.Convolution(1, 2), nn.Activation("logistic"), nn.Flatten()
    )
    y = rng.binomial(1, graph.predict([1, -1, 0.5, 0, 0.2], images))

    # One regression for all positions: a row for each patch, and a column for each weight.
    flat = images.reshape(60, -1)
    shifts = [nn.convolution_matrix(unit.reshape(2, 2), (5, 6)) for unit in np.eye(4)]
    design = np.column_stack([*((flat @ shift.T).ravel() for shift in shifts), np.ones(y.size)])
    regression = sm.Logit(y.ravel(), design).fit(disp=False)

    tape = graph.forward(regression.params, images)
    assert_allclose(tape.output.ravel(), regression.predict())
    mean = tape.output
    assert_allclose(tape.gradient((y - mean) / (mean * (1 - mean))), 0, atol=1e-8)


@pytest.mark.parametrize(
    ("weights", "shape", "options", "message"),
    [
        (np.ones((2, 2, 2)), 4, {}, "1, 2 or 4 dimensions"),
        ([1, 2], (4, 4), {}, "shape must be a whole number"),
        ([1, 2, 3], 2, {}, "does not fit"),
        ([1, 2], 4, {"circular": True, "padding": 1}, "no padding"),
        (np.ones((3, 3)), (1000, 1000), {}, "too large"),
    ],
)
def test_bad_arguments_are_explained(weights, shape, options, message):
    with pytest.raises(ValueError, match=message):
        nn.convolution_matrix(weights, shape, **options)
