"""Marks and their labels stand clear of one another, and of the frame."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import glmnet_bridge as gb


@pytest.mark.parametrize("unit", [1, 1e6])
@pytest.mark.parametrize("width", [4.5, 6.8])
def test_a_waterfalls_numbers_are_inside_the_frame(unit, width):
    table = {"y": np.array([1, 2, 5, 7]) * unit, "x": [0, 1, 0, 1], "a_long_name": list("aabb")}
    fit = gb.fit("y ~ x + a_long_name", table, family="gaussian")
    ax = Figure((width, 3), layout="constrained").subplots()
    gb.plots.explanation(fit, {"x": 0, "a_long_name": "b"}, ax=ax)
    ax.figure.draw_without_rendering()
    inside = ax.get_window_extent().padded(-6)
    for text in ax.texts:
        box = text.get_window_extent()
        assert inside.x0 < box.x0 < box.x1 < inside.x1


def test_a_row_on_a_perceptrons_boundary_is_drawn_on_its_own_side():
    gate = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "both": [0, 0, 0, 1]})
    fit = gb.classic.Perceptron("both ~ a + b", gate).fit()
    assert fit.predict(gate, which="linear")[2] == 0
    ax = gb.plots.decision_boundary(fit, ax=Figure().subplots())
    (line,) = (each for each in ax.collections if getattr(each, "filled", None) is False)
    a, b = line.get_paths()[0].vertices.T
    distances = fit.boundary @ np.array([np.ones(len(a)), a, b])
    assert ((distances > 0.03) & (distances < 0.06)).all()


def test_a_float_factors_ticks_are_whole_numbers():
    table = {"y": [1, 2, 5, 7, 3, 4], "dose": [1.0, 1.0, 2.0, 2.0, 2.5, 2.5]}
    fit = gb.fit("y ~ C(dose)", table, family="poisson")
    of_terms, of_totals = Figure().subplots(2)
    gb.plots.terms(fit, ax=of_terms)
    gb.plots.actual_expected(fit, "dose", ax=of_totals)
    for ax in (of_terms, of_totals):
        assert [tick.get_text() for tick in ax.get_xticklabels()] == ["1", "2", "2.5"]


@pytest.mark.parametrize("limits", [(0.21, 1.1), (0.55, 4.9), (0.9, 8.5), (0.3, 4.5), (0.8, 1.3)])
def test_an_axis_of_ratios_has_at_least_three_ticks(limits):
    table = {"ill": [10, 20], "well": [40, 20], "exposed": [0, 1]}
    ax = gb.plots.forest(gb.fit("ill + well ~ exposed", table), ax=Figure().subplots())
    low, high = ax.set_xlim(limits)
    ticks = [tick for tick in ax.get_xticks().round(9) if low <= tick <= high]
    assert len(ticks) >= 3
    assert 1 in ticks


def test_a_long_title_keeps_edf_beside_its_number():
    rng = np.random.default_rng(0)
    seniority = rng.uniform(size=60)
    table = {"y": rng.normal(-seniority, 0.1), "seniority": seniority}
    fit = gb.fit("y ~ s(seniority, shape='decreasing')", table, family="gaussian")
    (ax,) = gb.plots.terms(fit, ax=Figure().subplots())
    assert ax.get_title().splitlines()[-1] == f"edf {fit.smooths['edf'].iloc[0]:.1f}"
