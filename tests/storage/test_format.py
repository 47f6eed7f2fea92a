"""The layout of a saved file, and the migration of older ones."""

import gc
import json
import re
import warnings
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from saved_models import FOLDER, FUNCTIONS, MAKERS, answers, fit_of, rows_of

import glmnet_bridge as gb
from glmnet_bridge.loading import MODEL
from glmnet_bridge.results.base import FormulaResults

OLD = FOLDER / "0.1.0"
each_old_file = pytest.mark.parametrize("name", sorted(file.stem for file in OLD.glob("*.gb")))


def test_the_schema_is_the_one_on_record():
    """After a change that is meant, run `python tests/saved_models.py schema`."""
    assert MODEL.describe() == json.loads((FOLDER / "schema.json").read_text())


def document_of(file):
    with zipfile.ZipFile(file) as archive:
        return next(archive.read(name).decode() for name in archive.namelist() if "json" in name)


def test_a_file_names_no_class_or_module(tmp_path):
    classes = (each for each in gc.get_objects() if isinstance(each, type))
    ours = {each.__name__ for each in classes if str(each.__module__).startswith("glmnet_bridge.")}
    for name in MAKERS:
        fit_of(name).save(tmp_path / name)
        words = set(re.findall(r'"([\w.]+)"', document_of(tmp_path / name)))
        assert "format" in words
        assert words & ours <= {*gb.nn.__all__, "Folds", "GLM"}  # public layers, and two labels
        assert not any(word.startswith("glmnet_bridge") for word in words)


def attributes(results):
    """Return every public attribute that can be had, as numbers or as text."""
    found = {}
    for name in dir(results):
        try:
            value = getattr(results, name) if name[0] != "_" else print
        except (ValueError, AttributeError):
            continue
        if isinstance(value, pd.Series | pd.DataFrame):
            found[name] = pd.DataFrame(value).select_dtypes("number").to_numpy(float)
        elif isinstance(value, int | float | np.ndarray):
            found[name] = np.asarray(value, float)
        elif not callable(value):
            found[name] = type(value).__name__
    return found


@each_old_file
def test_format_1_opens_whole(name, tmp_path):
    """It has all that a fit of today has. Where no random start is involved, that is the same."""
    old, new = gb.load(OLD / f"{name}.gb", functions=FUNCTIONS), fit_of(name)
    assert type(old) is type(new)
    if isinstance(old, FormulaResults):
        old = old.with_data(rows_of(name))
    else:  # it cannot be given its rows back
        new.save(tmp_path / name)
        new = gb.load(tmp_path / name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        then, now = attributes(old), attributes(new)
    assert then.keys() == now.keys()
    if name.startswith(("glm", "multinomial")):
        for key in now.keys() - {"history", "n_iter"}:
            if isinstance(now[key], str):
                assert then[key] == now[key]
            else:
                assert_allclose(then[key], now[key], rtol=1e-6, atol=1e-7, err_msg=key)


@pytest.mark.parametrize(
    "file", sorted(FOLDER.glob("*/*.gb")), ids=lambda file: f"{file.parent.name}-{file.stem}"
)
def test_an_older_format_is_saved_again_as_the_present_one(file, tmp_path):
    old, name = gb.load(file, functions=FUNCTIONS), file.stem
    old.save(tmp_path / name)
    assert json.loads(document_of(tmp_path / name))["format"] == 3
    assert_equal(answers(gb.load(tmp_path / name, functions=FUNCTIONS)), answers(old))
