import copy
import dataclasses
import inspect
import json
import pickle
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from saved_models import FOLDER, FUNCTIONS, MAKERS, ROWS, answers, fit_of, rows_of

import glmnet_bridge as gb
from glmnet_bridge.families.lookup import FAMILIES
from glmnet_bridge.loading import MODEL
from glmnet_bridge.results.base import FormulaResults

each_kind = pytest.mark.parametrize("name", MAKERS)


@pytest.fixture
def reloaded(tmp_path):
    def reload(results, **arguments):
        results.save(tmp_path / "model")
        return gb.load(tmp_path / "model", functions=FUNCTIONS, **arguments)

    return reload


def test_every_public_kind_of_result_is_saved_here():
    public = {
        kind
        for module in (gb, gb.classic)
        for kind in (getattr(module, name) for name in module.__all__)
        if inspect.isclass(kind) and hasattr(kind, "summary")
    }
    public.remove(gb.KaplanMeier)  # which is a table of its rows, and predicts nothing
    assert public == set(MODEL.kinds.values()) == {type(fit_of(name)) for name in MAKERS}
    families = (vars(gb.families)[name] for name in gb.families.__all__)
    concrete = {kind for kind in families if inspect.isclass(kind) and not inspect.isabstract(kind)}
    assert concrete - {gb.families.Link, gb.families.Custom} == set(FAMILIES.values())


@each_kind
def test_a_loaded_model_gives_exactly_the_same(name, reloaded):
    loaded = reloaded(fit_of(name))
    assert type(loaded) is type(fit_of(name))
    assert_equal(answers(loaded), answers(fit_of(name)))
    assert_equal(answers(reloaded(loaded)), answers(loaded))


def test_so_it_does_in_a_new_process(tmp_path):
    for name in MAKERS:
        fit_of(name).save(tmp_path / name)
    code = (
        f"import json, sys; sys.path[:0] = {sys.path!r}; from saved_models import *; "
        "print(json.dumps([answers(gb.load(name, functions=FUNCTIONS)) for name in MAKERS]))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert_equal(json.loads(printed), [answers(fit_of(name)) for name in MAKERS])


@pytest.mark.parametrize(
    "file", sorted(FOLDER.glob("*/*.gb")), ids=lambda file: f"{file.parent.name}-{file.stem}"
)
def test_files_of_every_release_still_open(file):
    expected = json.loads((file.parent / "expected.json").read_text())[file.stem]
    loaded = gb.load(file, functions=FUNCTIONS)
    found = answers(loaded)
    assert_allclose(found["numbers"], expected["numbers"], 1e-5 if file.stem == "images" else 1e-9)
    # Later releases may reword a summary or add to it, but must show the same figures.
    then, now = (set(re.findall(r"-?\d+\.\d+", each["summary"])) for each in (expected, found))
    if "9.243" in then:  # 9.243e-04, which now has the four decimals of its standard error
        then = then - {"9.243"} | {"0.0009"}
    assert then - _divergences_at_the_estimated_scale(loaded) <= now
    if isinstance(loaded, FormulaResults):
        assert loaded.with_data(rows_of(file.stem)).nobs == loaded.nobs


def _divergences_at_the_estimated_scale(results):
    """Return the figures that summaries up to 0.2.0 showed, and later ones do not."""
    if isinstance(results, gb.PathResults):
        results = results.at("min")
    if not (hasattr(results, "scale") and results.family.estimates_scale):
        return set()
    divergences = [results.kl_divergence]
    if hasattr(results, "glm_deviance"):
        deviances = results.null_deviance, results.glm_deviance
        divergences += [deviance / (2 * results.scale) for deviance in deviances]
    return {f"{divergence:.7g}" for divergence in divergences}


def test_this_release_has_a_file_of_each_kind():
    assert {file.stem for file in (FOLDER / gb.__version__).glob("*.gb")} == set(MAKERS)


@each_kind
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda fit: pickle.loads(pickle.dumps(fit))])
def test_copies_give_the_same_and_keep_their_rows(name, clone, reloaded):
    fit = fit_of(name)
    assert_equal(answers(clone(fit)), answers(fit))
    assert_equal(answers(clone(reloaded(fit))), answers(fit))
    if hasattr(fit, "resid_response"):
        assert clone(fit).resid_response.equals(fit.resid_response)


def test_copies_of_formulas_with_a_local_function(tmp_path):
    import cloudpickle

    cube = lambda x: x**3  # noqa: E731
    fit = gb.fit("yes ~ cube(x) + np.sqrt(z)", ROWS)
    fit.save(tmp_path / "model")
    loaded = gb.load(tmp_path / "model", functions={"cube": cube})
    for each in (copy.deepcopy(fit), pickle.loads(cloudpickle.dumps(fit)), copy.deepcopy(loaded)):
        assert each.predict(ROWS).equals(fit.predict(ROWS))


def scribble(value):
    if isinstance(value, pd.Series | pd.DataFrame):
        value.iloc[:] = value.iloc[::-1].set_axis(value.index)
        value.index.names = ["scribbled"] * value.index.nlevels
    elif isinstance(value, np.ndarray) and value.flags.writeable:
        value[...] = 0
    elif isinstance(value, list | dict):
        value.clear()


@each_kind
def test_results_are_immutable(name):
    fit = copy.deepcopy(fit_of(name))
    for key in (key for key in dir(fit) if key[0] != "_"):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(fit, key, None)
        before = repr(getattr(fit, key))
        scribble(getattr(fit, key))
        assert repr(getattr(fit, key)) == before, key
    assert_equal(answers(fit), answers(fit_of(name)))


def test_a_file_holds_no_rows(tmp_path):
    sizes = []
    for copies in (1, 100):
        many = pd.concat([ROWS] * copies).rename(index=lambda at: f"patient {at}")
        gb.fit("level ~ x + g", many, family="gaussian", cluster="id").save(tmp_path / "model")
        sizes.append((tmp_path / "model").stat().st_size)
    assert abs(sizes[1] - sizes[0]) < 500
    with zipfile.ZipFile(tmp_path / "model") as archive:
        assert b"patient" not in archive.read("model.json")
        assert {Path(each).suffix for each in archive.namelist()} == {".json", ".npy"}


def test_a_comparison_keeps_its_tables_but_not_its_rows(reloaded):
    found, loaded = fit_of("comparison"), reloaded(fit_of("comparison"))
    pd.testing.assert_frame_equal(loaded.table, found.table)
    pd.testing.assert_frame_equal(loaded.fold_deviances, found.fold_deviances)
    with pytest.raises(gb.DataError, match="holds no rows"):
        _ = loaded.predictions


NEED_ROWS = [
    ("glm", lambda fit, **given: fit.conf_int(cols="np.log(t)", method="profile", **given)),
    ("glm", lambda fit, **given: fit.anova(**given)),
    ("glm", lambda fit, **given: fit.quantile_residuals(**given)),
    ("glm_clustered", lambda fit, **given: fit.get_influence(**given).summary_frame()),
    ("glm_firth", lambda fit, **given: fit.overdispersion_test(**given).pvalue),
    ("glm", lambda fit, **given: gb.anova(gb.fit("yes ~ g", ROWS), fit, **given)),
    ("glm", lambda fit, **given: fit.nonlinearity_test(**given).pvalue),
    ("penalised", lambda fit, **given: gb.compare({1: fit, 2: fit}, **given).fold_deviances),
    ("multinomial", lambda fit, **given: fit.effects(**given)),
    ("network", lambda fit, **given: fit.bootstrap(2, **given).effects()),
    ("path", lambda fit, **given: fit.at(0.0123, **given).params),
]


@pytest.mark.parametrize(("name", "ask"), NEED_ROWS)
def test_methods_that_need_the_rows_ask_for_them(name, ask, reloaded):
    loaded = reloaded(fit_of(name))
    with pytest.raises(gb.DataError, match="data="):
        ask(loaded)
    assert_allclose(ask(loaded, data=ROWS), ask(fit_of(name)), rtol=1e-9)


def test_rows_may_come_back_reordered_and_through_a_text_file(reloaded, tmp_path):
    data = ROWS.assign(z=ROWS["z"] / 3)
    fit = gb.fit("yes ~ bs(x, df=4) + g * z", data)
    data.sample(frac=1, random_state=0).to_csv(tmp_path / "rows.csv")
    with pytest.raises(gb.DataError, match="with_data"):
        _ = reloaded(fit).resid_pearson
    loaded = reloaded(fit, data=pd.read_csv(tmp_path / "rows.csv", index_col=0))
    assert_allclose(loaded.resid_pearson.sort_index(), fit.resid_pearson)


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows[1:],
        lambda rows: rows.assign(amount=rows["amount"].to_numpy()[::-1]),
        lambda rows: rows.assign(z=rows["z"] + 1e-4 * (rows.index == 9)),
        lambda rows: rows.assign(g=rows["g"].replace({"a": "b", "b": "a"})),
        lambda rows: rows.assign(w=rows["w"] * 2),
    ],
)
def test_other_rows_are_refused(change, reloaded):
    with pytest.raises(gb.DataError, match="not the rows"):
        reloaded(fit_of("glm_clustered")).get_influence(data=change(ROWS))


def test_weights_given_as_values_are_asked_for_again(reloaded):
    fit = gb.fit("yes ~ x", ROWS, weights=ROWS["w"], cov_type="nonrobust")
    with pytest.raises(gb.DataError, match=r"with_data\(data, weights="):
        reloaded(fit).anova(data=ROWS)
    assert reloaded(fit).with_data(ROWS, weights=ROWS["w"]).anova().equals(fit.anova())
