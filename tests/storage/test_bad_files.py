import json
import pickle

import numpy as np
import pytest
from saved_models import FUNCTIONS, ROWS, fit_of

import glmnet_bridge as gb
from glmnet_bridge.storage import archive


@pytest.fixture
def file(tmp_path):
    gb.fit("yes ~ np.exp(x)", ROWS).save(tmp_path / "model.gb")
    return tmp_path / "model.gb"


def reseal(file, old, new, arrays=None):
    """Edit the JSON, and give the file a true digest again."""
    with file.open("rb") as opened:
        document, own = archive.read(opened, 10**6)
    text = json.dumps(document)
    assert old in text
    archive.write(file, json.loads(text.replace(old, new)), arrays or own)


def test_any_altered_byte_or_truncation_is_noticed(file):
    whole = file.read_bytes()
    for at in [*range(60, len(whole), 37), len(whole) - 1]:
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(gb.DataError, match="altered"):
            gb.load(file)
        file.write_bytes(whole[:at])
        with pytest.raises(gb.DataError, match="truncated"):
            gb.load(file)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "empty"), (b"x,y\n1,2\n", "not a file that save"), (pickle.dumps([1]), "pickle")],
)
def test_other_files(file, content, message):
    file.write_bytes(content)
    with pytest.raises(gb.DataError, match=message):
        gb.load(file)


def test_an_oversized_file_is_refused(file, monkeypatch):
    with pytest.raises(gb.DataError, match="raise max_bytes"):
        gb.load(file, max_bytes=1000)
    monkeypatch.setattr(archive, "MOST_JSON_BYTES", 100)
    with pytest.raises(gb.DataError, match="JSON is over the limit"):
        gb.load(file)
    with pytest.raises(gb.DataError, match="over the limit"):
        fit_of("glm").save(file)


def test_a_newer_file_asks_for_an_upgrade(file):
    reseal(file, f'"release": "{gb.__version__}"', '"release": "99.0"')
    assert gb.load(file).nobs == 60
    reseal(file, '"kind": "fit"', '"kind": "survival"')
    with pytest.raises(gb.DataError, match=r"Release 99\.0 saved it.*upgrade"):
        gb.load(file)
    reseal(file, '"format": 3', '"format": 4')
    with pytest.raises(gb.DataError, match=r"format 4, from the newer release 99\.0"):
        gb.load(file)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"$": "array"', '"$": "pathlib.Path"'),
        ('"form": "dense"', '"form": "pathlib.Path"'),
        ('"fingerprint"', '"predict"'),
        ('"n_columns": 2', '"n_columns": 7'),
        ('"n_columns": 2', '"n_columns": "two"'),
        ('"CONVERGED"', '"FINISHED"'),
        ('"link": "logit"', '"link": "exec"'),
    ],
)
def test_contents_that_are_no_model_are_refused(file, old, new):
    reseal(file, old, new)
    with pytest.raises(gb.DataError, match="not those of a model"):
        gb.load(file)


def test_arrays_hold_only_numbers(file):
    reseal(file, "", "", [np.array(["text"])])
    with pytest.raises(gb.DataError, match="does not hold numbers"):
        gb.load(file)


@pytest.mark.parametrize("call", ["np.savetxt('ran', x) or np.exp(", "open('ran', 'w'), np.exp("])
def test_a_formula_runs_nothing_beyond_the_allow_list(file, call, monkeypatch):
    monkeypatch.chdir(file.parent)
    reseal(file, "np.exp(", call)
    with pytest.raises(gb.FormulaError, match=r"may not run|If you trust it"):
        gb.load(file).predict(ROWS)
    assert [each.name for each in file.parent.iterdir()] == [file.name]


@pytest.mark.parametrize("absent", FUNCTIONS)
def test_a_missing_function_is_named(file, absent):
    fit_of("glm_custom").save(file)
    with pytest.raises(gb.FormulaError, match=f"'{absent}': ..."):
        gb.load(file, functions={key: each for key, each in FUNCTIONS.items() if key != absent})


def test_a_subclass_of_a_family_is_not_saved_as_its_parent(file):
    class Mine(gb.families.Poisson):
        pass

    with pytest.raises(gb.DataError, match=r"families\.Custom"):
        gb.fit("count ~ x", ROWS, family=Mine()).save(file)


def test_a_failed_save_leaves_the_old_file_and_no_other(file, monkeypatch):
    before = file.read_bytes()

    def fail(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(OSError, match="No space"):
        fit_of("glm").save(file)
    assert [each.read_bytes() for each in file.parent.iterdir()] == [before]


def test_saving_again_keeps_permissions_and_gives_the_same_bytes(file):
    before = file.read_bytes()
    file.chmod(0o600)
    mode = file.stat().st_mode
    gb.load(file).save(file)
    assert (file.stat().st_mode, file.read_bytes()) == (mode, before)


def test_places_that_cannot_be_saved_to(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        fit_of("glm").save(tmp_path / "absent" / "model")
    with pytest.raises(ValueError, match="not a file"):
        fit_of("glm").save(tmp_path)


def test_every_path_may_start_at_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    fit = gb.fit("yes ~ x", ROWS)
    table = gb.table(fit)
    writers = (fit.save, fit.to_onnx, table.to_excel, table.to_html, table.to_latex)
    for write in (*writers, table.to_markdown):
        write(f"~/{write.__name__}")
        assert (tmp_path / write.__name__).stat().st_size
    assert gb.load("~/save").nobs == fit.nobs
