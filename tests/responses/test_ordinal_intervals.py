"""An ordinal fit reads only each row's own thresholds, and gives what whole tables would."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import glmnet_bridge as gb
from glmnet_bridge._core import native
from glmnet_bridge.families import Ordinal
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.likelihoods.thresholds import ThresholdRows
from glmnet_bridge.linalg.observations import Response
from glmnet_bridge.linalg.parts import as_table, summed
from glmnet_bridge.linalg.threads import single_threaded

LATENT = {
    "logit": stats.logistic,
    "probit": stats.norm,
    "cloglog": stats.gumbel_l,
    "loglog": stats.gumbel_r,
    "cauchit": stats.cauchy,
}
N_ROWS = 37  # not a whole number of vectors


def rows_of(link, n_classes=6):
    """Return a likelihood, a compact η and a response."""
    rng = np.random.default_rng(0)
    eta = np.r_[rng.normal(1, 1, N_ROWS), rng.normal(-0.7, 0.5, n_classes - 2)]
    weights = rng.integers(3, size=N_ROWS).astype(float)
    family = Ordinal(link, classes=tuple(range(n_classes)))
    return family.joint_likelihood, eta, Response(rng.integers(n_classes, size=N_ROWS), weights)


def ratings(n_rows=400, n_classes=6, n_groups=25):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"x": rng.normal(3, 1, n_rows), "z": rng.normal(size=n_rows)})
    rows["g"] = rng.integers(n_groups, size=n_rows)
    rows["h"] = rng.integers(4, size=n_rows)
    rows["w"] = rng.integers(1, 4, n_rows)
    rows["o"] = rng.normal(0, 0.3, n_rows)
    rows["period"] = np.arange(n_rows) % 12
    of_groups = rng.normal(size=n_groups)[rows.g] + rows.z * rng.normal(size=n_groups)[rows.g] / 2
    latent = rows.x + np.sin(2 * rows.z) + of_groups + rows.h / 2 + rng.logistic(size=n_rows)
    return rows.assign(y=pd.qcut(latent, n_classes, labels=False))


@pytest.mark.parametrize("link", LATENT)
def test_the_deviance_is_that_of_the_latent_distribution(link):
    likelihood, eta, response = rows_of(link)
    thresholds = np.r_[-np.inf, 0, np.exp(eta[N_ROWS:]).cumsum(), np.inf]
    lower = thresholds[response.y] - eta[:N_ROWS]
    upper = thresholds[response.y + 1] - eta[:N_ROWS]
    law = LATENT[link]
    chances = np.where(lower > 0, law.sf(lower) - law.sf(upper), law.cdf(upper) - law.cdf(lower))
    deviance = likelihood.evaluate(eta, response, Curvature.NONE).deviance
    assert_allclose(deviance, -2 * response.weights * np.log(chances), rtol=1e-8)


@pytest.mark.parametrize("kind", [Curvature.OBSERVED, Curvature.EXPECTED])
@pytest.mark.parametrize("link", LATENT)
def test_the_derivatives_are_those_of_the_tables(link, kind):
    likelihood, eta, response = rows_of(link)
    compact = likelihood.evaluate(eta, response, kind)
    tabled = likelihood.evaluate(as_table(eta, N_ROWS), response, kind)
    assert_allclose(compact.score, summed(tabled.score), atol=1e-11)
    move = np.sin(np.arange(len(eta)))
    expected = summed(tabled.curvature.times(as_table(move, N_ROWS)))
    assert_allclose(compact.curvature.times(move), expected, atol=1e-10)
    for pair in [(0, 0), (0, 2), (1, 3), (2, 2)]:
        entries = (terms.curvature.by_row().entry(*pair) for terms in (compact, tabled))
        assert_allclose(*entries, atol=1e-10)


@pytest.mark.parametrize("link", LATENT)
def test_the_gradient_of_a_trace_is_its_central_difference(link):
    likelihood, eta, response = rows_of(link)
    rng = np.random.default_rng(2)
    variances = rng.random(N_ROWS)
    moves = rng.normal(size=(3, len(eta)))

    def curvature(at):
        return likelihood.evaluate(at, response, Curvature.OBSERVED).curvature

    def trace(at):
        of_moves = sum(move @ curvature(at).times(move) for move in moves)
        return variances @ curvature(at).by_row().entry(0, 0) + of_moves

    expected = [(trace(eta + step) - trace(eta - step)) / 2e-5 for step in 1e-5 * np.eye(len(eta))]
    assert_allclose(curvature(eta).trace_gradient(variances, moves), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("link", LATENT)
def test_a_row_far_within_an_open_class_adds_nothing(link):
    likelihood = rows_of(link)[0]
    eta = np.r_[-1e30, 1e30, np.zeros(4)]
    terms = likelihood.evaluate(eta, Response(np.array([0, 5])), Curvature.OBSERVED)
    gradient = terms.curvature.trace_gradient(np.ones(2), [])
    assert_allclose(np.r_[terms.deviance, terms.score, gradient], 0, atol=1e-20)


@pytest.mark.parametrize("code", [-1.0, 3.0, np.nan])
def test_the_core_refuses_a_response_that_is_no_class(code):
    arguments = np.array([code]), None, np.zeros(1), np.zeros(1), np.empty((3, 1))
    with pytest.raises(ValueError, match="code of a class"):
        native.interval_terms(native.Link.logit, 1, 0, 1, *arguments)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * C(h)", {"link": "cauchit", "offset": "o"}),
        ("y ~ x + s(z)", {"link": "cloglog"}),
        ("y ~ x + (1 + z | g)", {"link": "probit", "quadrature": 1}),
        ("y ~ x + (1 | g)", {"quadrature": 5, "freq_weights": "w", "offset": "o"}),
        ("y ~ x + s(z) + (1 | g)", {}),
        ("y ~ x + (1 | g)", {"absorb": "h"}),
        ("y ~ x + z", {"absorb": "g", "link": "loglog", "freq_weights": "w"}),
        ("y ~ x + s(z)", {"absorb": "g"}),
    ],
)
def test_a_fit_is_the_one_that_tables_give(monkeypatch, formula, options):
    compact = gb.fit(formula, ratings(), family="ordinal", **options)
    monkeypatch.setattr(ThresholdRows, "takes_compact", lambda self, rows: False)
    tabled = gb.fit(formula, ratings(), family="ordinal", **options)
    assert compact.llf == pytest.approx(tabled.llf, abs=1e-4)
    assert_allclose(compact.params, tabled.params, atol=1e-4)
    assert_allclose(compact.bse, tabled.bse, rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + s(z)", {}),
        ("y ~ x + (1 | g)", {"quadrature": 3}),
        ("y ~ x", {"absorb": "g"}),
    ],
)
def test_memory_hardly_grows_with_the_classes(formula, options):
    def peak(n_classes):
        rows = ratings(10_000, n_classes, n_groups=60)
        tracemalloc.start()
        try:
            with single_threaded():  # the peak of several threads depends on their timing
                gb.fit(formula, rows, family="ordinal", **options)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(24) < 1.5 * peak(4)


@pytest.mark.parametrize(
    "options",
    [
        {"cov_type": "HC1", "freq_weights": "w"},
        {"cov_type": "HC1", "cluster": "g", "link": "cauchit"},
        {"cov_type": "HC0", "cluster": ["g", "period"]},
    ],
)
def test_a_conventional_sandwich_is_the_one_that_tables_give(monkeypatch, options):
    def covariance():
        return gb.fit("y ~ x + C(h) + s(z)", ratings(), family="ordinal", **options).cov_params()

    compact = covariance()
    monkeypatch.setattr(ThresholdRows, "takes_compact", lambda self, rows: False)
    assert_allclose(compact, covariance(), atol=1e-6)


@pytest.mark.parametrize(("n_rows", "n_clusters"), [(400, 25), (3300, 3)])  # formed, and not
def test_cr3_takes_a_newton_step_without_each_cluster(n_rows, n_clusters):
    rows = ratings(n_rows, n_classes=4, n_groups=n_clusters)
    fit = gb.fit("y ~ x + z", rows, family="ordinal", cluster="g", cov_type="CR3")
    steps = 1e-4 * np.eye(5)

    def derivatives(part):
        """Return the score and the information in the slopes and thresholds, by differences."""
        columns = part[["x", "z"]].to_numpy()
        y = part.y.to_numpy()

        def llf(params):
            cuts = np.r_[-np.inf, params[2:], np.inf]
            eta = columns @ params[:2]
            return np.log(expit(cuts[y + 1] - eta) - expit(cuts[y] - eta)).sum()

        def slopes(function, at):
            return np.array([(function(at + step) - function(at - step)) / 2e-4 for step in steps])

        estimate = fit.params.to_numpy()
        return slopes(llf, estimate), -slopes(lambda at: slopes(llf, at), estimate)

    scores, informations = zip(*(derivatives(part) for _, part in rows.groupby("g")), strict=True)
    moves = np.linalg.solve(sum(informations) - np.array(informations), np.array(scores)[..., None])
    assert_allclose(fit.cov_params(), moves[..., 0].T @ moves[..., 0], rtol=1e-4, atol=1e-7)
