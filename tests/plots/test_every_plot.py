import subprocess
import sys

import numpy as np
import pytest
from matplotlib import pyplot as plt
from plot_cases import DATA, HOSTILE, fit_of, legend_of

import glmnet_bridge as gb

DRAWN = {
    "residuals": ["separated", "network", "class penalised"],
    "calibration": ["poisson", "class network", "comparison", "sigmoid"],
    "roc": ["separated", "multinomial", "penalised", "comparison", "kernel"],
    "forest": ["glm", "multinomial", "penalised", "class penalised"],
    "effects": ["network", "class penalised"],
    "effect_curve": ["class network", "penalised"],
    "decision_boundary": ["class network", "class penalised", "perceptron", "sigmoid"],
    "convergence": ["separated", "multinomial", "network", "sigmoid"],
    "learning_curves": ["network", "perceptron", "sigmoid"],
    "comparison": ["comparison"],
    "path": ["path", "class path"],
    "cross_validation": ["path"],
    "graph": ["separated", "network", "class network", "class penalised", "sigmoid"],
}


def draw(plot, fit, **options):
    return getattr(gb.plots, plot)(fit, *["x"] * (plot == "effect_curve"), **options)


@pytest.mark.parametrize(("plot", "name"), [(p, n) for p, names in DRAWN.items() for n in names])
def test_it_renders_with_labels_and_users_text(plot, name):
    axes = np.ravel(draw(plot, fit_of(name)))
    axes[0].figure.set_layout_engine("none")
    axes[0].figure.draw_without_rendering()  # any name read as mathematics fails here
    assert all(ax.get_xlabel() and (ax.get_ylabel() or plot == "graph") for ax in axes)


@pytest.mark.parametrize("plot", DRAWN)
def test_it_draws_on_the_axes_given(plot):
    count = 4 if plot == "residuals" else 1
    figure, given = plt.subplots(count)
    drawn = draw(plot, fit_of(DRAWN[plot][0]), ax=given)
    assert list(np.ravel(drawn)) == list(np.ravel(given))
    assert all(ax.has_data() for ax in figure.axes)
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize("plot", gb.plots.__all__)
def test_what_is_not_a_result_is_refused_before_any_figure(plot):
    with pytest.raises(TypeError, match=r"This plot needs .*; got a DataFrame"):
        getattr(gb.plots, plot)(
            DATA,
            *["x"] * (plot in ("effect_curve", "feature_maps", "actual_expected", "explanation")),
        )
    assert not plt.get_fignums()


def test_legends_keep_underscores_and_dollars():
    assert legend_of(gb.plots.calibration(fit_of("multinomial"))) == sorted(HOSTILE)


@pytest.mark.parametrize(
    ("plot", "name", "options", "message"),
    [
        ("roc", "poisson", {}, "binomial or multinomial"),
        ("roc", "glm", {"data": DATA[DATA["y"] == 1]}, "rows without"),
        ("roc", "comparison", {"data": DATA}, "Leave out data"),
        ("calibration", "perceptron", {}, "a model of the mean"),
        ("forest", "network", {}, "gb.plots.effects"),
        ("forest", "glm", {"terms": "xx"}, "Did you mean 'x'"),
        ("forest", "penalised", {"method": "profile"}, "Only a GLM"),
        ("residuals", "path", {}, r"path.at\(lam\)"),
        ("residuals", "glm", {"ax": [None]}, "a sequence of 4 Axes"),
        ("cross_validation", "class path", {}, "pass folds="),
        ("convergence", "network", {"which": "excess"}, "no one optimum"),
        ("decision_boundary", "poisson", {}, "Only a model of classes"),
        ("decision_boundary", "separated", {}, "Name the two variables"),
        ("decision_boundary", "glm", {"x": "g"}, "Unknown numeric variable 'g'"),
        ("decision_boundary", "glm", {"at": {"x": 1}}, "at= names 'x'"),
        ("graph", "kernel", {}, "no weights to draw"),
    ],
)
def test_what_makes_no_sense_is_refused(plot, name, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(plot, fit_of(name), **options)
    assert not plt.get_fignums()


@pytest.mark.parametrize("plot", ["residuals", "roc", "effect_curve", "decision_boundary"])
def test_a_loaded_model_takes_its_rows(plot, tmp_path):
    fit_of("glm").save(tmp_path / "model")
    loaded = gb.load(tmp_path / "model")
    with pytest.raises(gb.DataError, match="data="):
        draw(plot, loaded)
    assert np.ravel(draw(plot, loaded, data=DATA))[0].has_data()


def test_matplotlib_is_needed_only_to_draw():
    code = (
        f"import sys; sys.path[:0] = {sys.path!r}; sys.modules['matplotlib'] = None\n"
        "import glmnet_bridge as gb\n"
        "gb.plots.roc(gb.fit('y ~ x', {'y': [0, 1, 0, 1], 'x': [1, 2, 3, 4]}))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.strip().endswith("pip install 'glmnet_bridge[plot]'.")


def test_a_path_on_which_nothing_enters_still_has_its_axis():
    ax = gb.plots.path(gb.fit_path("y ~ x + z", DATA, lambdas=[9, 8]))
    ax.figure.draw_without_rendering()
    assert 7 < ax.get_xlim()[0] <= 8 < 9 <= ax.get_xlim()[1] < 10


def test_separated_levels_do_not_crowd_out_finite_estimates():
    ax = gb.plots.forest(fit_of("separated"), top=2)
    assert [text.get_text() for text in ax.get_yticklabels()] == ["x", "z"]
    assert "2 of the rest have no finite estimate" in ax.get_title()


def test_residuals_of_a_wholly_separated_fit_are_refused():
    with pytest.warns(gb.SeparationWarning):
        fit = gb.fit("y ~ x", {"y": [0, 0, 1, 1], "x": [1, 2, 3, 4]})
    with pytest.raises(gb.DataError, match="Every row is separated"):
        gb.plots.residuals(fit)


def test_a_fit_on_a_boundary_keeps_the_panels_that_hold():
    with pytest.warns(gb.ConvergenceWarning):
        fit = gb.fit("y ~ x", {"y": [0, 1, 0, 1, 1, 1], "x": range(6)}, link="log")
    assert [ax.has_data() for ax in gb.plots.residuals(fit)] == [True, True, True, False]
