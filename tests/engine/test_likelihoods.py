"""A likelihood's score and curvature against sums over every possible outcome."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

from glmnet_bridge.families import Multinomial, Poisson
from glmnet_bridge.likelihoods.matched import MatchedSets
from glmnet_bridge.linalg.blocks import CodedBlock, DenseColumn
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.differences import less_first_rows
from glmnet_bridge.linalg.observations import Observations, Response, run_starts

#: The rows and the events of each set.
SETS = [(2, 1), (5, 1), (5, 2), (6, 4), (7, 3), (3, 0), (2, 2), (4, 3), (6, 2)]


@pytest.fixture(params=["sorted", "shuffled"])
def response(request):
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.permutation(size) < events for size, events in SETS])
    sets = np.repeat(np.arange(len(SETS)), [size for size, _ in SETS])
    response = Response(1.0 * y, weights=rng.uniform(0.5, 3, len(SETS))[sets], sets=sets)
    return response if request.param == "sorted" else response.take(rng.permutation(len(y)))


def by_enumeration(eta, response):
    """Return the deviance, the score and the whole matrix of curvature."""
    deviance, score, curvature = 0.0, np.zeros(len(eta)), np.zeros((len(eta), len(eta)))
    for label in np.unique(response.sets):
        rows = np.flatnonzero(response.sets == label)
        y, weight = response.y[rows], response.weights[rows[0]]
        outcomes = np.array(sorted(set(itertools.permutations(y))))
        log_total = logsumexp(outcomes @ eta[rows])
        chances = np.exp(outcomes @ eta[rows] - log_total)
        centred = outcomes - chances @ outcomes
        deviance += 2 * weight * (log_total - y @ eta[rows])
        score[rows] = weight * (y - chances @ outcomes)
        curvature[np.ix_(rows, rows)] = weight * centred.T * chances @ centred
    return deviance, score, curvature


def with_factor(n_rows, n_levels):
    rng = np.random.default_rng(1)
    cells = np.arange(1, n_levels)
    factor = CodedBlock(cells, rng.integers(n_levels, size=n_rows), n_levels, cells)
    return Design(n_rows, n_levels, [DenseColumn(0, rng.normal(size=n_rows))], [factor])


@pytest.mark.parametrize("n_levels", [3, 12])  # fewer columns than a set has rows, and more
def test_matched_sets_agree_with_enumeration(response, n_levels):
    design = with_factor(len(response.y), n_levels)
    columns, eta = design.to_dense(), np.random.default_rng(2).normal(size=design.n_rows)
    deviance, score, curvature = by_enumeration(eta, response)
    terms = MatchedSets().evaluate(eta, response)
    assert terms.deviance.sum() == pytest.approx(deviance)
    assert terms.score == pytest.approx(score)
    assert terms.curvature.times(eta) == pytest.approx(curvature @ eta)
    assert terms.curvature.times(columns) == pytest.approx(curvature @ columns)
    assert terms.curvature.gram(design).dense() == pytest.approx(columns.T @ curvature @ columns)
    assert terms.curvature.by_row().entry(0, 0) == pytest.approx(curvature.diagonal())


def test_the_gradient_of_a_trace_agrees_with_differences(response):
    design, rng = with_factor(len(response.y), 4), np.random.default_rng(3)
    eta, root = rng.normal(size=design.n_rows), rng.normal(size=(4, 4))
    spread = design.to_dense() @ root

    def trace(at):
        return np.trace(spread.T @ by_enumeration(at, response)[2] @ spread)

    steps = 1e-5 * np.eye(len(eta))[:12]
    expected = [(trace(eta + step) - trace(eta - step)) / 2e-5 for step in steps]
    gradient = MatchedSets().trace_gradient(eta, response, design, root @ root.T)
    assert gradient[:12] == pytest.approx(expected, abs=1e-5)


def test_independent_rows_have_a_curvature_by_row():
    design, rng = with_factor(30, 4), np.random.default_rng(4)
    columns, eta = design.to_dense(), rng.normal(size=30)
    curvature = Poisson().joint_likelihood.evaluate(eta, Response(np.ones(30))).curvature
    assert curvature.gram(design).dense() == pytest.approx(columns.T * np.exp(eta) @ columns)
    assert curvature.times(columns) == pytest.approx(np.exp(eta)[:, None] * columns)

    family, eta = Multinomial().for_response("y", ("a", "b", "c")), rng.normal(size=(30, 3))
    curvature = family.joint_likelihood.evaluate(eta, Response(np.zeros(30, int))).curvature
    shares = np.exp(eta - logsumexp(eta, axis=1, keepdims=True))
    blocks = shares[:, :, None] * (np.eye(3) - shares[:, None])
    gram = np.einsum("ia,ijk,ib->jakb", columns, blocks[:, 1:, 1:], columns).reshape(8, 8)
    assert curvature.gram(design).dense() == pytest.approx(gram)
    assert curvature.times(eta) == pytest.approx(np.einsum("ijk,ik->ij", blocks, eta))


def test_chunks_and_thinning_keep_sets_whole():
    sets = np.repeat(np.arange(1000), 7)
    rows = Observations(with_factor(7000, 3), np.zeros(7000), sets=sets)
    chunks = MatchedSets().chunks(rows.response, [slice(0, 3000), slice(3000, 7000)])
    assert chunks == [slice(0, 3003), slice(3003, 7000)]
    thinned = rows.thinned(4)
    assert set(np.unique(thinned.sets, return_counts=True)[1]) == {7}
    assert thinned.n_rows == pytest.approx(7000 / 4, rel=0.1)


def test_differences_keep_a_factor_coded():
    design, sets = with_factor(4000, 50), np.arange(4000) // 4
    references = run_starts(sets)[sets]
    within, columns = less_first_rows(design, sets), design.to_dense()
    assert len(within.dense) == 1
    assert np.array_equal(within.to_dense(), columns - columns[references])
