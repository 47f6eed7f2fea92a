"""Images and labels as users have them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import glmnet_bridge as gb
from glmnet_bridge import nn

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 12, 12), np.uint8)
LABELS = np.arange(40) % 2
CODES = [f"{i:03d}" for i in range(40)]


def fit(images=IMAGES, labels=LABELS, **options):
    return gb.fit_images(images, labels, **{"epochs": 1, "validation": None} | options)


@pytest.mark.parametrize(
    "images",
    [
        IMAGES / 255,
        IMAGES[..., None].astype(np.float16),
        IMAGES.astype(">i4") + 10**9,
        np.asfortranarray(IMAGES),
        [Image.fromarray(image) for image in IMAGES],
    ],
)
def test_the_form_of_the_pixels_does_not_matter(images):
    assert_allclose(fit(images).predict(images, "mean"), fit().predict(IMAGES, "mean"), atol=1e-3)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (LABELS == 1, (False, True)),
        (LABELS[:, None] * 7, (0, 7)),
        (LABELS.astype(float), (0.0, 1.0)),
        (["dog", "cat"] * 20, ("cat", "dog")),
        (pd.Series(["shirt", "ankle boot"] * 20, index=range(40, 0, -1)), ("ankle boot", "shirt")),
        (pd.Categorical(["low", "high"] * 20, ["low", "mid", "high"]), ("low", "high")),
        (pd.Categorical(CODES), tuple(CODES)),
    ],
)
def test_classes_keep_their_values(labels, classes):
    result = fit(labels=labels)
    assert result.classes == classes
    assert set(result.predict(IMAGES)) <= set(classes)
    assert result.evaluate(IMAGES, labels).deviance == result.deviance


def test_strings_are_spelt_when_they_are_many_or_on_request():
    assert fit(labels=CODES).coding.shape == (3, 10)
    assert fit(labels=np.array(CODES, "S")).coding.shape == (3, 10)
    assert fit(labels=CODES, by_character=False).coding.shape == (1, 40)
    assert fit(labels=[a + b for a in "abc" for b in "abc"] * 4 + ["aa"] * 4).coding.shape == (2, 3)
    assert fit(labels=["cat", "dog"] * 20, by_character=True, epochs=20).coding.shape == (3, 6)


@pytest.mark.filterwarnings("ignore::glmnet_bridge.ConvergenceWarning")
def test_a_rare_class_stays_in_training():
    labels = np.array([*range(10), *[10] * 30])
    result = fit(labels=labels, validation=0.5)
    assert result.held_out.nobs == 15
    assert result.null_deviance == pytest.approx(2 * (10 * np.log(25) + 15 * np.log(25 / 15)))


def test_codes_given_as_numbers_are_noticed():
    with pytest.warns(gb.DataWarning, match="80 classes among 80 images"):
        fit(np.concatenate([IMAGES, IMAGES]), np.arange(1000, 1080))


def with_nan():
    images = IMAGES.astype(float)
    images[17, 3, 3] = np.nan
    return images


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"images": IMAGES.reshape(40, -1)}, r"got \(40, 144\). Reshape"),
        ({"images": np.stack([IMAGES] * 3, axis=1)}, "channels come first"),
        ({"images": IMAGES[:, :8]}, "at least 12×12"),
        ({"images": [*IMAGES[:39], IMAGES[0, :5]]}, r"Image 39 has shape \(5, 12\)"),
        ({"images": ["a.png"] * 40}, "must hold numbers"),
        ({"images": with_nan()}, "Image 17 has NaN"),
        ({"images": np.ma.masked_equal(IMAGES, 0)}, "masked"),
        ({"images": IMAGES[:0], "labels": []}, "At least two"),
        ({"labels": LABELS[1:]}, "40 images and 39 labels"),
        ({"labels": np.eye(2)[LABELS]}, "argmax"),
        ({"labels": [*CODES[:39], "12"]}, "length 3, and those at positions 39 do not: '12'"),
        ({"labels": [None, *CODES[1:]]}, "missing at positions 0"),
        ({"labels": [[1], [1, 2]] * 20}, "one class or one string"),
        ({"labels": np.zeros(40, int)}, "two classes are needed"),
        ({"labels": np.linspace(0, 1, 40)}, "look like measurements"),
        ({"by_character": True}, "Label 0 is 0"),
        ({"validation": (IMAGES, LABELS + 1)}, "In validation: The labels hold 2"),
        ({"network": nn.Graph(nn.Input(12, 13))}, r"nn.Input\(12, 12, 1\)"),
        ({"network": nn.Graph.chain(nn.Input(12, 12), nn.Flatten())}, r"nn.Dense\(2\)"),
    ],
)
def test_bad_data_is_named(arguments, message):
    with pytest.raises(gb.DataError, match=message):
        fit(**arguments)


@pytest.mark.parametrize(
    "bad", [{"network": "lenet"}, {"validation": 1}, {"patience": 2}, {"seed": -1}, {"epochs": 0}]
)
def test_a_bad_option_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        fit(**bad)


def test_new_images_must_match():
    result = fit()
    with pytest.raises(gb.DataError, match=r"pass images\[None\]"):
        result.predict(IMAGES[0])
    with pytest.raises(gb.DataError, match="12×12 pixels in 1 channel;"):
        result.predict(IMAGES[:, :5])
    with pytest.raises(gb.DataError, match="Image 17 has NaN"):
        result.predict(with_nan())
