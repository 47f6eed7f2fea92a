"""No text in a file runs unchecked. The payload only makes an empty file in a temporary folder."""

import ast
import inspect
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from saved_models import FUNCTIONS, IMAGES, MAKERS, ROWS, fit_of, rows_of

import glmnet_bridge as gb
from glmnet_bridge.loading import MODEL
from glmnet_bridge.results.base import FormulaResults
from glmnet_bridge.storage import archive

MARK = "(open('ran', 'w').close() or 0)"
# Where a file names columns of the data, or holds code that is checked on loading.
NOT_NAMES = {"columns", "code", "options", "arguments", "fills", "domains", "matching"}
EVERY_KIND = [
    *("glm_clustered", "additive", "inflated", "multinomial", "absorbed", "absorbed_multinomial"),
    *("conditional", "mixed", "mixed_multinomial", "mixed_network", "network_clustered"),
    *("network_multinomial", "path", "penalised", "penalised_multinomial", "images", "comparison"),
    *("glm_negative_binomial", "tweedie", "survey", "filled", "ordinal", "pooled", "product"),
    *("glm", "mcculloch_pitts", "perceptron", "circuit", "sigmoid_neuron", "kernel_mean"),
]


@pytest.fixture(autouse=True)
def marker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings(action="ignore"):
        yield tmp_path / "ran"
    assert not (tmp_path / "ran").exists()


def tampered(results, *changes):
    """Save results, change the document, and seal the file again."""
    file = Path("model.gb")
    results.save(file)
    with file.open("rb") as opened:
        document, arrays = archive.read(opened, 10**7)
    for change in changes:
        document = change(document)
    archive.write(file, document, arrays)
    return file


def parts_of(node):
    yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from parts_of(child)


def formulas_in(document):
    return [part for part in parts_of(document) if isinstance(part, dict) and "factors" in part]


def with_strings(node, changes, spared=()):
    if isinstance(node, dict):
        return {
            key: child if key in spared else with_strings(child, changes, spared)
            for key, child in node.items()
        }
    if isinstance(node, list):
        return [with_strings(child, changes, spared) for child in node]
    return changes.get(node, node) if isinstance(node, str) else node


def running(column):
    return f"I({column} + {MARK})"


def in_formula(document):
    for state in formulas_in(document):
        if "response" in state:
            response = state["response"]["parts"][0]["expression"]["name"]
            state["formula"] = state["formula"].replace(response, running(response), 1)
    return document


def in_term_names(document):
    for state in (each for each in formulas_in(document) if "response" in each):
        factors = [factor["expression"] for factor in state["factors"] + state["offsets"]]
        names = {each["name"]: f"I({each['name']} + {MARK})" for each in factors}
        for smooth in state["smooths"]:
            names[smooth["call"]["name"]] = f"s(z, k=4 + {MARK}, period={len(names)})"
        for key in ("factors", "offsets", "terms", "parts", "smooths", "random"):
            state[key] = with_strings(state[key], names, NOT_NAMES)
    return document


def in_labels(document):
    for state in (each for each in formulas_in(document) if "response" in each):
        state["column_names"][1:] = [running(name) for name in state["column_names"][1:]]
        for part in state["parts"]:
            part["text"] = f"~ {running('x')}"
    return document


def calls_on(loaded, rows):
    """Yield every public attribute and method of some results, ready to be called."""
    first = next(iter(getattr(loaded, "model", None).exog_names[1:]), "") if rows is ROWS else ""
    values = {"variable": "x", "first": "x", "second": "z", "path": "out", "lam": 0.01}
    values |= dict.fromkeys(["data", "new", "test", "images"], rows)
    values |= dict.fromkeys(["hypotheses", "hypothesis", "r_matrix"], f"{first} = 0")
    values["labels"] = ["ab", "ba", "aa", "bb"]
    cheap = {"bootstrap": 2, "replicates": 2, "n_replicates": 2, "folds": 2}
    for name in (name for name in dir(loaded) if not name.startswith("_")):
        if not inspect.isfunction(getattr(type(loaded), name, None)):
            yield partial(getattr, loaded, name)
            continue
        method = getattr(loaded, name)
        parameters = inspect.signature(method).parameters
        required = [
            key
            for key, each in parameters.items()
            if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
        ]
        given = {key: values.get(key, "x") for key in required}
        given |= {key: cheap[key] for key in cheap.keys() & parameters.keys()}
        if name == "reri":
            given = dict(zip(required, "xz", strict=True), values={"x": (0, 1), "z": (2, 3)})
        yield partial(method, **given)


def functions_of(loaded, live, rows):
    yield partial(gb.table, loaded)
    yield partial(gb.table, loaded, univariable=True)
    yield lambda: gb.table(gb.pool([loaded, loaded.with_data(rows)]), univariable=True)
    yield partial(gb.anova, loaded, live)
    yield partial(gb.side_by_side, {"loaded": loaded, "live": live})
    yield partial(gb.compare, {"loaded": loaded, "again": loaded}, folds=2)
    yield partial(gb.plots.double_lift, {"loaded": loaded, "live": live})
    for name in gb.plots.__all__:
        needs_variable = name in ("effect_curve", "actual_expected")
        extra = ["x"] if needs_variable else []
        yield partial(getattr(gb.plots, name), loaded, *extra)


def test_the_payload_runs_when_the_caller_types_it(marker):
    gb.fit(f"yes ~ {running('x')}", ROWS)
    marker.unlink()


def test_every_kind_is_tried():
    assert {type(fit_of(name)) for name in EVERY_KIND} == set(MODEL.kinds.values())
    assert set(EVERY_KIND) <= set(MAKERS)


@pytest.mark.parametrize("name", [*EVERY_KIND, "poisson"])
def test_nothing_that_takes_a_loaded_result_runs_its_text(name, marker):
    live = gb.fit("count ~ x + z", ROWS, family="poisson") if name == "poisson" else fit_of(name)
    loaded = gb.load(tampered(live, in_formula, in_term_names, in_labels), functions=FUNCTIONS)
    rows = IMAGES if name == "images" else ROWS.copy()
    if isinstance(loaded, FormulaResults):
        rows = rows_of(name)
        loaded = loaded.with_data(rows)
        assert "open(" in loaded.formula
    n_answered = 0
    for call in (*calls_on(loaded, rows), *functions_of(loaded, live, rows)):
        with suppress(ValueError, TypeError, AttributeError, LookupError):
            call()
            n_answered += 1
        plt.close("all")
        assert not marker.exists(), call
    assert n_answered >= 5


@pytest.mark.parametrize("change", [in_formula, in_term_names])
@pytest.mark.parametrize(
    ("name", "ask"),
    [
        ("glm_clustered", partial(gb.table, univariable=True)),
        ("additive", partial(gb.table, univariable=True)),
        ("multinomial", lambda fit: fit.interactions()),
        ("network_clustered", lambda fit: fit.distil()),
    ],
)
def test_what_reads_the_text_again_refuses_it(name, ask, change):
    loaded = gb.load(tampered(fit_of(name), change), data=ROWS)
    with pytest.raises(ValueError, match="saved model may not run"):
        ask(loaded)


def test_text_from_a_file_is_not_trusted_beside_a_fit_made_here():
    live = gb.fit("yes ~ x + z", ROWS)
    loaded = gb.load(tampered(live, in_term_names), data=ROWS)
    with pytest.raises(gb.FormulaError, match="saved model may not run"):
        live._rows().frame.reformulated(" + ".join(loaded._spec.factors))


@pytest.mark.parametrize("call", ["open('ran', 'w')", "touch(x)", "np.save('ran', x)"])
def test_a_loaded_model_reaches_no_builtin_and_nothing_of_the_callers(call):
    def touch(x):
        Path("ran").touch()

    def change(document):
        (state,) = (each for each in formulas_in(document) if "response" in each)
        state["formula"] = f"I(yes + {call}) ~ x"
        state["functions"] += ["open", "touch", "np"]
        return document

    file = tampered(gb.fit("yes ~ x", ROWS), change)
    loaded = gb.load(file, data=ROWS, functions={"touch": touch})  # which no term of it uses
    with pytest.raises(ValueError, match="saved model may not run"):
        gb.table(loaded, univariable=True)


def test_each_string_of_a_file_in_turn(marker):
    """Among them are the family, the link, the levels, the contrast and the columns' names."""
    fit = gb.fit("count ~ C(g, Sum) + s(x, k=4)", ROWS, family="poisson", zero="~ z", exposure="t")
    with tampered(fit).open("rb") as opened:
        document, arrays = archive.read(opened, 10**7)
    payload, n_loaded = running("x"), 0
    for text in {part for part in parts_of(document) if isinstance(part, str)}:
        archive.write(Path("model.gb"), with_strings(document, {text: payload}), arrays)
        with suppress(ValueError):
            loaded = gb.load("model.gb")
            n_loaded += 1
            rows = ROWS.rename(columns={text: payload}).replace({"g": {text: payload}})
            loaded.predict(rows)
            gb.table(loaded.with_data(rows), univariable=True)
        assert not marker.exists(), text
    assert n_loaded >= 10


def test_honest_files_still_refit_with_their_own_functions_and_options():
    def twice(x):
        return 2 * x

    size = np.array([4, 5])  # noqa: F841
    fit = gb.fit("yes ~ twice(x) + s(z, k=size.item(0)) + np.log(t)", ROWS)
    fit.save("model.gb")
    loaded = gb.load("model.gb", data=ROWS, functions={"twice": twice})
    tables = [gb.table(each, univariable=True).estimates for each in (loaded, fit)]
    pd.testing.assert_frame_equal(*tables)


def test_a_typed_formula_is_not_held_to_the_allow_list():
    fit = gb.fit("yes ~ x.apply(lambda v: 2 * v) + z", ROWS)
    plain = gb.fit("yes ~ I(2 * x) + z", ROWS)
    tables = [gb.table(each, univariable=True).estimates for each in (fit, plain)]
    np.testing.assert_allclose(*tables)


def test_only_the_gate_evaluates():
    package, found = Path(gb.__file__).parent, set()
    for file in package.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Name) and node.id in ("eval", "exec", "__import__"):
                found.add(file.relative_to(package).as_posix())
            assert not (isinstance(node, ast.Attribute) and node.attr == "eval"), file
    assert found == {"formula/evaluate/gate.py"}
