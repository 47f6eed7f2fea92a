"""The calibration plot's smooth curve, its band and its histogram."""

import numpy as np
from numpy.testing import assert_allclose
from outside_cases import BOOK, policies
from scipy.special import expit, logit

import glmnet_bridge as gb


def band_of(ax):
    return ax.collections[0].get_paths()[0].vertices


def score_of(book, formula="score", **options):
    return gb.fit(f"status ~ 0 + offset({formula})", book, event="bad", **options)


def test_the_curve_finds_a_score_that_is_twice_too_bold():
    ax = gb.plots.calibration(score_of(policies(20_000), "2 * score"))
    predicted, observed = ax.lines[1].get_data()
    assert_allclose(observed, expit(logit(predicted) / 2), atol=0.03)


def test_copies_count_as_rows_and_copies_within_a_cluster_do_not():
    def height(ax):
        x, y = band_of(ax).T
        return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1))  # twice the band's area

    once = height(gb.plots.calibration(score_of(BOOK)))
    counted = score_of(BOOK.assign(copies=4), freq_weights="copies")
    repeated = BOOK.loc[BOOK.index.repeat(4)].reset_index()
    clustered = score_of(repeated, cluster="index")
    assert_allclose(height(gb.plots.calibration(counted)), once / 2, rtol=0.05)
    assert_allclose(height(gb.plots.calibration(clustered, data=repeated)), once, rtol=0.05)
    held_out = gb.compare({"a": clustered, "b": clustered})
    assert_allclose(height(gb.plots.calibration(held_out)), once, rtol=0.05)


def test_the_histogram_is_of_exposure_by_rate():
    fit = gb.fit("claims ~ x", BOOK, family="poisson", exposure="years")
    heights, edges, _ = gb.plots.calibration(fit).patches[0].get_data()
    expected = np.histogram(fit.predict(which="rate"), edges, weights=BOOK.years)[0]
    assert_allclose(heights / heights.max(), expected / expected.max())


def test_few_distinct_predictions_have_no_curve():
    assert not gb.plots.calibration(gb.fit("status ~ area", BOOK)).collections
