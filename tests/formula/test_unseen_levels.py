"""`unseen=` means the same wherever new rows are taken.

"nan" must give what the rows without the new level give, and "base" what they give with the
reference level in its place.
"""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import glmnet_bridge as gb

_RNG, _N = np.random.default_rng(0), 400
ROWS = pd.DataFrame({"g": _RNG.choice(list("abc"), _N), "id": _RNG.integers(8, size=_N)})
ROWS["x"], ROWS["z"] = _RNG.normal(size=(2, _N))
ROWS["y"] = 1 * (_RNG.logistic(size=_N) < ROWS.x + (ROWS.g == "b") + ROWS.id / 4 - 1)
ROWS["n"], ROWS["m"], ROWS["k"] = _RNG.poisson(2, (3, _N))
TRAIN = ROWS[:300]
NEW = ROWS[300:].assign(g=lambda rows: rows.g.mask(rows.index % 10 == 0, "new"))
EQUIVALENT = {"nan": NEW[NEW.g != "new"], "base": NEW.replace({"g": {"new": "a"}})}
each_policy = pytest.mark.parametrize("unseen", list(EQUIVALENT))


def warns():
    return pytest.warns(gb.DataWarning, match="10 of 100 rows have a level")


QUESTIONS = {
    "validate": lambda fit, rows, **options: fit.validate(rows, bootstrap=5, **options),
    "actual_expected": lambda fit, rows, **options: fit.actual_expected("id", rows, **options),
    "effects": lambda fit, rows, **options: fit.effects(data=rows, **options),
    "effect_curve": lambda fit, rows, **options: fit.effect_curve("x", [0], data=rows, **options),
}


@each_policy
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ g + x", {}),
        ("y ~ lump(g, 5) + x + (1 | id)", {}),
        ("y ~ g + x", {"hidden": 2, "penalty": 1}),
        ("n + m ~ g + x", {}),
        ("n + m + k ~ g + x", {"family": "multinomial"}),
    ],
)
def test_methods_give_what_the_equivalent_rows_give(formula, options, unseen, tmp_path):
    gb.fit(formula, TRAIN, **options).save(tmp_path / "fit.gb")
    fit = gb.load(tmp_path / "fit.gb")
    for ask in QUESTIONS.values():
        with pytest.raises(gb.DataError, match=r"'new'.*unseen='nan'"):
            ask(fit, NEW)
        with warns():
            answer = ask(fit, NEW, unseen=unseen)
        pd.testing.assert_frame_equal(answer, ask(fit, EQUIVALENT[unseen]))


@each_policy
def test_pooled_effects_and_reri(unseen):
    fit = gb.pool([gb.fit("y ~ g + x * z", rows) for rows in (TRAIN, TRAIN.assign(z=TRAIN.z**3))])
    with warns():
        effects = fit.effects(data=NEW, unseen=unseen)
    pd.testing.assert_frame_equal(effects, fit.effects(data=EQUIVALENT[unseen]))
    fit, values = gb.fit("y ~ g + x + id", TRAIN), {"x": (0, 1), "id": (0, 4)}
    with warns():
        reri = fit.reri("x", "id", values=values, data=NEW, unseen=unseen)
    pd.testing.assert_frame_equal(reri, fit.reri("x", "id", values=values, data=EQUIVALENT[unseen]))


@each_policy
@pytest.mark.parametrize(
    "options", [{}, {"hidden": 2, "penalty": 1}, {"hurdle": "~ 1"}, {"absorb": "id"}]
)
def test_predictions_with_intervals(options, unseen):
    fit = gb.fit("n ~ g + x", TRAIN, family="poisson", **options)
    with warns():
        frame = fit.get_prediction(NEW, unseen=unseen).summary_frame()
    expected = fit.get_prediction(EQUIVALENT[unseen]).summary_frame().reindex(NEW.index)
    pd.testing.assert_frame_equal(frame, expected)


@each_policy
def test_compared_models_are_scored_on_the_same_rows(unseen):
    fits = {"without": gb.fit("y ~ x", TRAIN), "with": gb.fit("y ~ x + g", TRAIN)}
    with warns():
        table = gb.compare(fits, test=NEW, groups="id", unseen=unseen).table
    expected = gb.compare(fits, test=EQUIVALENT[unseen], groups="id").table
    pd.testing.assert_frame_equal(table, expected)


@each_policy
@pytest.mark.parametrize(
    "name",
    [
        *("calibration", "roc", "lift", "double_lift", "lorenz", "decision_curve"),
        *("actual_expected", "effects", "effect_curve", "rootogram", "decision_boundary"),
    ],
)
def test_plots_draw_what_the_equivalent_rows_draw(name, unseen):
    fits = {"without": gb.fit("y ~ x + z", TRAIN), "with": gb.fit("y ~ x + z + g", TRAIN)}
    arguments = {
        "actual_expected": (fits, "id"),
        "effects": (fits["with"],),
        "effect_curve": (fits["with"], "x", [0, 1]),
        "rootogram": (gb.fit("n ~ g", TRAIN, family="poisson"),),
        "decision_boundary": (fits["with"], "x", "z"),
    }.get(name, (fits,))

    def drawn(rows, **options):
        options |= {"at": {"g": "b"}} if name == "decision_boundary" else {}
        ax = getattr(gb.plots, name)(*arguments, data=rows, ax=Figure().subplots(), **options)
        points = [line.get_xydata() for line in ax.lines]
        return np.concatenate(points + [marks.get_offsets() for marks in ax.collections])

    with warns():
        points = drawn(NEW, unseen=unseen)
    np.testing.assert_allclose(points, drawn(EQUIVALENT[unseen]))


@pytest.mark.parametrize("ordered", [False, True])
def test_a_new_level_has_its_own_row_of_actual_against_expected(ordered):
    fit = gb.fit("y ~ g + x", TRAIN.assign(g=pd.Categorical(TRAIN.g, ordered=ordered)))
    with warns():
        table = fit.actual_expected("g", NEW, unseen="base")
    assert table["actual"].to_dict() == NEW.groupby("g").y.sum().to_dict()
    as_reference = fit.predict(EQUIVALENT["base"])[NEW.g == "new"]
    assert table.loc["new", "expected"] == pytest.approx(as_reference.sum())


def test_a_new_absorbed_level_can_only_be_left_out():
    fit = gb.fit("n ~ x", TRAIN, family="poisson", absorb="g")
    with warns():
        measures = fit.validate(NEW, 0, unseen="nan")
    pd.testing.assert_frame_equal(measures, fit.validate(EQUIVALENT["nan"], 0))
    with pytest.raises(gb.DataError, match="no base level"):
        fit.validate(NEW, 0, unseen="base")


@pytest.mark.parametrize("unseen", ["raise", "nan", "base"])
def test_a_new_class_of_the_response_is_always_refused(unseen):
    fit = gb.fit("g ~ x", TRAIN.assign(g=pd.Categorical(TRAIN.g, ordered=True)), family="ordinal")
    with pytest.raises(gb.DataError, match="'new'") as raised:
        fit.validate(NEW, 0, unseen=unseen)
    assert "unseen=" not in str(raised.value)


def test_refusals():
    fit = gb.fit("y ~ g", TRAIN)
    with pytest.warns(gb.DataWarning), pytest.raises(gb.DataError, match="Every row has a level"):
        fit.validate(NEW.assign(g="new"), unseen="nan")
    with pytest.raises(ValueError, match="unseen"):
        fit.effects(unseen="drop")
    with pytest.raises(ValueError, match="about new rows"):
        fit.validate(unseen="base")
    with pytest.raises(ValueError, match="rows of test="):
        gb.compare({"a": fit, "b": fit}, unseen="base")
