"""A bar that ends on the frame would seem to go on beyond it."""

import numpy as np
import pytest

import glmnet_bridge as gb

plt = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture(params=[0.0, 0.7, 1.5])
def counts(request):
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    data = {"x": x, "y": rng.poisson(np.exp(0.5 * x + request.param * rng.normal(size=600)))}
    yield gb.fit("y ~ x", data, family="poisson")
    plt.close("all")


def clearances(ax):
    """Return the least room from the bars to the left, bottom, right and top, as shares."""
    ax.figure.draw_without_rendering()
    boxes = [bar.get_window_extent().transformed(ax.transAxes.inverted()) for bar in ax.patches]
    return np.min([(box.x0, box.y0, 1 - box.x1, 1 - box.y1) for box in boxes], axis=0)


def test_hanging_bars_are_clear_of_the_frame(counts):
    assert clearances(gb.plots.rootogram(counts)).min() > 0.04


@pytest.mark.parametrize("x", [-2, 2])
def test_the_steps_of_a_waterfall_are_clear_of_the_frame(counts, x):
    assert clearances(gb.plots.explanation(counts, {"x": x})).min() > 0.04


def test_bars_of_exposure_only_stand_on_the_frame(counts):
    bars = gb.plots.actual_expected(counts, "x").figure.axes[-1]
    left, _, right, top = clearances(bars)
    assert min(left, right, top) > 0.005
