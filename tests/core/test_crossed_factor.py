"""The sparse factor of nested and crossed groupings, against dense linear algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from glmnet_bridge._core import native
from glmnet_bridge.linalg.crossed import CrossedFactor, Levels, Pattern, redundant_columns

RNG = np.random.default_rng(0)
N_ROWS = 900
CLASS = RNG.integers(180, size=N_ROWS)
SCHOOL = CLASS % 60
GROUPINGS = {
    "class": (CLASS, 181),  # the last has no rows
    "school": (SCHOOL, 60),
    "district": (SCHOOL % 20, 20),
    "teacher": (2 * SCHOOL + RNG.integers(2, size=N_ROWS), 120),  # crossed within each school
    "rater": (RNG.integers(70, size=N_ROWS), 70),
    "year": (RNG.integers(2, size=N_ROWS), 2),
}
#: The groupings with their widths, and how many effects are left to the dense corner.
LAYOUTS = [
    ({"class": 2, "school": 3}, 0),
    ({"class": 1, "school": 1, "district": 2}, 0),
    ({"class": 1, "teacher": 1}, 0),
    ({"class": 2, "teacher": 2, "school": 1}, 0),
    ({"class": 1, "rater": 2}, 140),
    ({"class": 1, "rater": 1, "school": 1}, 70),
    ({"class": 1, "year": 2, "school": 2}, None),
]


def pattern_of(widths):
    return Pattern([Levels(*GROUPINGS[name], width) for name, width in widths.items()])


@pytest.mark.parametrize(("widths", "n_corner"), LAYOUTS)
def test_the_factor_follows_the_structure_and_is_that_of_the_dense_matrix(widths, n_corner):
    rng = np.random.default_rng(1)
    pattern = pattern_of(widths)
    values = rng.normal(size=pattern.slots.shape)
    weights = rng.random(N_ROWS)
    prior = rng.uniform(0.5, 2, pattern.size)
    factor = CrossedFactor(pattern, values, weights[:, None] * values, prior)
    z = pattern.matrix(values).toarray()
    inverse = np.linalg.inv(z.T * weights @ z + np.diag(prior))
    root, spread = factor.inverse_parts()

    assert n_corner in (None, pattern.n_corner)
    assert factor.logdet() == pytest.approx(-np.linalg.slogdet(inverse)[1])
    assert_allclose(factor.solve(np.eye(pattern.size)), inverse, atol=1e-12)
    assert_allclose(factor.inverse_diagonal(), inverse.diagonal())
    in_slots = np.take_along_axis(z @ inverse, pattern.slots, 1)
    assert_allclose(factor.row_products(), in_slots, atol=1e-12)
    assert_allclose(root.T @ root + spread @ factor.corner_inverse @ spread.T, inverse, atol=1e-12)


@pytest.mark.parametrize("widths", [widths for widths, _ in LAYOUTS])
def test_the_redundant_columns_are_just_enough(widths):
    pattern = pattern_of(dict.fromkeys(widths, 1))
    ones = np.ones(pattern.slots.shape)
    z = pattern.matrix(ones).toarray()
    kept = z[:, ~redundant_columns(pattern, ones, ones)]
    assert np.linalg.matrix_rank(z.T @ z) == np.linalg.matrix_rank(kept.T @ kept) == len(kept.T)


@pytest.mark.parametrize("weight", [-5.0, np.nan, np.inf])
@pytest.mark.parametrize("other", ["school", "rater"])
def test_a_matrix_without_a_factor_is_not_positive(weight, other):
    pattern = pattern_of({"class": 1, other: 1})
    ones = np.ones(pattern.slots.shape)
    assert not CrossedFactor(pattern, ones, weight * ones, np.ones(pattern.size)).positive


@pytest.mark.parametrize("slots", [[[4, 5]], [[-2, -1]], [[1, 2]], [[0]]])
def test_slots_outside_their_grouping_are_refused(slots):
    with pytest.raises(ValueError, match=r"out of range|wrong shape"):
        native.CrossedStructure(np.array(slots), np.array([2]), np.array([2]))


def test_products_with_the_rows_are_those_of_the_dense_matrix():
    rng = np.random.default_rng(2)
    pattern = pattern_of({"class": 2, "rater": 1})
    values = rng.normal(size=pattern.slots.shape)
    z = pattern.matrix(values).toarray()
    effects = rng.normal(size=pattern.size)
    vector = rng.normal(size=N_ROWS)
    assert_allclose(pattern.times(values, effects), z @ effects, atol=1e-13)
    assert_allclose(pattern.transpose_times(values, vector), z.T @ vector, atol=1e-13)
    with pytest.raises(ValueError, match="out of range"):
        pattern.times(values, effects[:100])
