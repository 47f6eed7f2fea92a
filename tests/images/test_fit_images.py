"""Fitting, predicting and scoring on small generated images."""

import dataclasses
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import glmnet_bridge as gb
from glmnet_bridge import nn


def bars(n, seed=0):
    """A bright row or column, anywhere, on noise."""
    rng = np.random.default_rng(seed)
    images, upright = rng.integers(0, 100, (n, 12, 12), np.uint8), rng.random(n) < 0.5
    images[np.arange(n), rng.integers(0, 12, n)] = 255
    images[upright] = images[upright].transpose(0, 2, 1)
    return images, np.where(upright, "upright", "flat")


@pytest.fixture(scope="module")
def fitted():
    return gb.fit_images(*bars(400), epochs=6, batch_size=32)


@pytest.fixture(scope="module")
def spelt():
    images, labels = gb.character_images(1200, length=2, alphabet="OXL", height=12)
    return gb.fit_images(images, labels, network="lenet3", epochs=4, batch_size=32)


def test_lenet5_learns_classes(fitted):
    images, labels = bars(200, seed=1)
    assert (fitted.predict(images) == labels).mean() > 0.98
    assert (fitted.nobs, fitted.held_out.nobs) == (360, 40)
    assert fitted.history.held_out_deviance.idxmin() == fitted.best_epoch
    assert fitted.history.held_out_deviance.min() == fitted.held_out.deviance / 40


def test_lenet3_reads_strings(spelt):
    images, labels = gb.character_images(300, length=2, alphabet="OXL", height=12, seed=1)
    read, score = spelt.predict(images), spelt.evaluate(images, labels)
    assert score.error == (read != labels).mean() < 0.15
    wrong = [a != b for pair in zip(read, labels, strict=True) for a, b in zip(*pair, strict=True)]
    assert score.character_error == np.mean(wrong)
    shares = spelt.predict(images, which="mean")
    assert_allclose(shares[1].sum(axis=1), 1)
    own = [shares.at[i, place] for i, label in enumerate(labels) for place in enumerate(label)]
    assert score.deviance == pytest.approx(-2 * np.log(own).sum())
    certain = [[each == label[at] for at, each in shares.columns] for label in labels]
    by_position = (np.reshape(each, (600, 3)) for each in (certain, shares))
    assert score.kl_divergence == pytest.approx(stats.entropy(*by_position, axis=1).sum())


def test_the_ready_networks_have_their_published_sizes():
    images, labels = np.random.default_rng(0).random((10, 28, 28)), np.arange(10)
    sizes = {
        name: gb.fit_images(images, labels, network=name, epochs=1).graph.table().n_params
        for name in ("lenet5", "lenet3")
    }
    assert [n for n in sizes["lenet5"] if n] == [156, 2416, 48120, 10164, 850]
    assert [n for n in sizes["lenet3"] if n] == [320, 64, 18496, 128, 36928, 128, 115400, 2010]


@pytest.mark.parametrize(("method", "rate"), [("adam", 0.05), ("sgd", 0.3)])
def test_a_linear_graph_is_multinomial_logistic_regression(method, rate):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((400, 4))
    labels = np.argmax(x[:, :3] + rng.gumbel(size=(400, 3)), axis=1)
    exact = sm.MNLogit(labels, sm.add_constant(x)).fit(disp=False)
    graph = nn.Graph.chain(nn.Input(1, 2, 2), nn.Flatten(), nn.Dense(3))
    images = (x * [1, 50, 1, 50] + 7).reshape(400, 1, 2, 2)
    options = {"epochs": 300, "batch_size": 400, "validation": None, "learning_rate": rate}
    result = gb.fit_images(images, labels, network=graph, method=method, **options)
    assert result.llf == pytest.approx(exact.llf, rel=1e-6)
    assert result.null_deviance == pytest.approx(-2 * exact.llnull)
    assert_allclose(result.predict(images, "mean"), exact.predict(), atol=1e-3)


@pytest.mark.parametrize("network", ["lenet5", "lenet3"])
def test_only_the_seed_changes_the_answer(network):
    images, labels = gb.character_images(150, length=1, alphabet="OX")
    fits = []
    for threads, seed in [(1, 0), (3, 0), (None, 1)]:
        gb.set_num_threads(threads)
        options = {"epochs": 1, "validation": None, "batch_size": 150, "seed": seed}
        fits.append(gb.fit_images(images, labels, network=network, **options))
    assert_array_equal(fits[0].params, fits[1].params)
    assert fits[0].deviance == fits[1].deviance != fits[2].deviance


def test_a_prediction_does_not_depend_on_its_company(spelt):
    images, _ = gb.character_images(40, length=2, height=12)
    together = spelt.predict(images, "linear")
    assert_allclose(spelt.predict(images[33:34], "linear"), together[33:34], rtol=1e-6)
    assert spelt.predict(images[:0], "mean").shape == (0, 6)
    assert len(spelt.predict(images[:0])) == 0


def test_a_memory_map_is_read_a_batch_at_a_time(tmp_path):
    images = np.lib.format.open_memmap(tmp_path / "images.npy", "w+", np.uint8, (16_000, 64, 64))
    images[::2, :8] = 255
    graph = nn.Graph.chain(nn.Input(64, 64), nn.MaxPool(8), nn.Flatten(), nn.Dense(2))
    tracemalloc.start()
    result = gb.fit_images(images, np.arange(16_000) % 2, network=graph, epochs=1, progress=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.75 * images.nbytes
    assert result.held_out_error == 0


def test_overfitting_stops_early():
    images, labels = bars(200)
    labels[::4] = "flat"
    result = gb.fit_images(images, labels, epochs=200, batch_size=16, validation=0.3, patience=3)
    assert result.n_iter == result.best_epoch + 3 < 200


def test_validation_may_be_other_images():
    other = bars(50, seed=1)
    result = gb.fit_images(*bars(200), validation=other, epochs=2, batch_size=16)
    assert result.nobs == 200
    assert result.held_out.deviance == result.evaluate(*other).deviance


def test_failure_is_never_silent():
    images, labels = bars(100)
    with pytest.warns(gb.ConvergenceWarning, match="diverged; lower learning_rate"):
        gb.fit_images(images, labels, method="sgd", learning_rate=1e6, batch_size=8)
    with pytest.warns(gb.ConvergenceWarning, match="far worse"):
        gb.fit_images(images, labels, learning_rate=1, epochs=1, validation=None)
    opposite = np.where(labels == "flat", "upright", "flat")
    with pytest.warns(gb.ConvergenceWarning, match="untrained weights"):
        gb.fit_images(images, labels, validation=(images, opposite), batch_size=8)


def test_feature_maps_are_the_filters_slid_over_the_image(fitted):
    images = bars(2)[0]
    scaled = (images[1] - fitted.pixel_scale.mean) / fitted.pixel_scale.deviation
    bias = fitted.graph.unpack(fitted.params)["convolution_1"]["bias"]
    expected = signal.correlate2d(scaled, fitted.filters()[4, :, :, 0], "same") + bias[4]
    assert_allclose(fitted.feature_maps(images)[1, :, :, 4], expected, atol=1e-5)
    assert_allclose(fitted.feature_maps(images, "output"), fitted.predict(images, "linear"))
    with pytest.raises(ValueError, match="Unknown convolution 'dense_1'"):
        fitted.filters("dense_1")


def test_the_summary_lists_layers_and_scores(fitted, spelt):
    rows = [line.split() for line in str(fitted.summary()).splitlines()]
    assert ["convolution_1", "5x5,", "padding", "2x2", "12x12x6", "156"] in rows
    held_out = next(row for row in rows if row[:2] == ["held", "out"])
    mean = fitted.history.held_out_deviance.min()
    assert list(map(float, held_out[2:5])) == pytest.approx([40, mean, mean / 2], abs=1e-4)
    assert "2 classes: 'flat', 'upright'" in str(fitted.summary())
    assert f"{spelt.held_out.character_error:.2%}" in spelt.summary().as_html()
    assert "strings of length 2" in spelt.summary().as_latex()


def test_results_are_frozen_and_picklable(spelt):
    with pytest.raises(dataclasses.FrozenInstanceError):
        spelt.best_epoch = 0
    with pytest.raises(ValueError, match="read-only"):
        spelt.params[0] = 0
    images, _ = gb.character_images(5, length=2, height=12)
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(spelt)).predict(images, "mean"), spelt.predict(images, "mean")
    )


def test_other_units_are_noticed(fitted):
    with pytest.warns(
        gb.DataWarning, match="from 0 to 1, and the training images' ran from 0 to 255"
    ):
        fitted.predict(bars(5)[0] / 255)


def test_generated_images_follow_their_seed():
    first, again, other = (
        gb.character_images(6, length=3, alphabet="ab", seed=s) for s in (0, 0, 1)
    )
    assert (first[0].dtype, first[0].shape) == (np.uint8, (6, 24, 56))
    assert set("".join(first[1])) == {"a", "b"}
    assert_array_equal(first[0], again[0])
    assert not np.array_equal(first[0], other[0])
    with pytest.raises(ValueError, match="visible ASCII"):
        gb.character_images(1, alphabet="a é")
