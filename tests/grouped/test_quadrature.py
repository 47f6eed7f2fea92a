"""Quadrature against integrals by brute force, and the default's choice of nodes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import glmnet_bridge as gb

GRID = np.linspace(-6.6, 6.6, 45)
LOG_MASSES = stats.norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])


def simulated(n=360):
    """Return rows in pairs, within groups of six."""
    rng = np.random.default_rng(3)
    index = np.arange(n)
    rows = pd.DataFrame({"x": rng.normal(size=n), "pair": index // 2, "six": index // 6})
    of_pairs, of_sixes, slopes = rng.normal(size=(3, n))
    eta = rows.x + 1.3 * of_pairs[rows.pair] + of_sixes[rows.six] + slopes[rows.six] * rows.x
    return rows.assign(
        y=1 * (eta > rng.logistic(size=n)),
        count=rng.poisson(np.exp(eta / 2 - 1) * rng.gamma(1.5, 1 / 1.5, n)),
        kind=np.argmax(np.c_[0 * eta, eta, 1.5 * slopes[rows.six]] + rng.gumbel(size=(n, 3)), 1),
    )


ROWS = simulated()
X = np.c_[np.ones(len(ROWS)), ROWS.x]


def by_group(log_likelihoods, size):
    """Add up consecutive rows, and integrate over the last axis."""
    sums = log_likelihoods.reshape(-1, size, *log_likelihoods.shape[1:]).sum(axis=1)
    return special.logsumexp(sums + LOG_MASSES, axis=-1)


def binary(eta):
    return special.log_expit((eta.T * (2 * ROWS.y.to_numpy() - 1)).T)


def of_pairs(params):
    return by_group(binary((X @ params[:2])[:, None] + params[2] * GRID), 2).sum()


def of_nested(params):
    eta = (X @ params[:2])[:, None, None] + params[2] * GRID[:, None] + params[3] * GRID
    return by_group(by_group(binary(eta), 2), 3).sum()


def correlated(params):
    """Return two effects over the grid, from their standard deviations and correlation."""
    first, second, rho = params
    return first * GRID[:, None], second * (rho * GRID[:, None] + np.sqrt(1 - rho**2) * GRID)


def of_slopes(params):
    intercepts, slopes = correlated(params[2:])
    eta = (X @ params[:2])[:, None, None] + intercepts + X[:, 1, None, None] * slopes
    return by_group(by_group(binary(eta), 6), 1).sum()


def of_classes(params):
    first, second = correlated(params[4:])
    linear = (X @ params[:4].reshape(2, 2))[:, :, None, None]
    eta = np.stack(np.broadcast_arrays(0.0, linear[:, 0] + first, linear[:, 1] + second))
    logs = special.log_softmax(eta, axis=0)[ROWS.kind, np.arange(len(ROWS))]
    return by_group(by_group(logs, 6), 1).sum()


def of_counts(params):
    means = np.exp((X @ params[:2])[:, None] + params[2] * GRID)
    theta = params[3]
    counts = ROWS["count"].to_numpy()[:, None]
    return by_group(stats.nbinom.logpmf(counts, theta, theta / (theta + means)), 6).sum()


@pytest.mark.parametrize(
    ("formula", "family", "exact"),
    [
        ("y ~ x + (1 | pair)", "binomial", of_pairs),
        ("y ~ x + (1 | six) + (1 | pair)", "binomial", of_nested),
        ("y ~ x + (x | six)", "binomial", of_slopes),
        ("kind ~ x + (1 | six)", "multinomial", of_classes),
        ("count ~ x + (1 | six)", "negative_binomial", of_counts),
    ],
)
def test_the_fit_maximises_the_exact_likelihood(formula, family, exact):
    fit = gb.fit(formula, ROWS, family=family, quadrature=21)
    shape = [fit.family.theta] if family == "negative_binomial" else []
    sds = fit.variance_components["sd"]
    params = np.r_[np.ravel(fit.params), sds, fit.random_correlations, shape]
    best = exact(params)
    assert fit.llf == pytest.approx(best, abs=1e-4)
    slopes = [(exact(params + step) - best) / 1e-5 for step in 1e-5 * np.eye(len(params))]
    assert_allclose(slopes, 0, atol=0.01)

    default = gb.fit(formula, ROWS, family=family)
    assert_allclose((default.params - fit.params) / fit.bse, 0, atol=0.15)
    assert default.llf == pytest.approx(best, abs=0.03)


def pairs(seed, n_pairs, intercept, sd):
    rng = np.random.default_rng(seed)
    n = 2 * n_pairs
    pair = np.arange(n) // 2
    rows = pd.DataFrame({"x": rng.normal(size=n), "t": rng.uniform(-2, 2, n), "pair": pair})
    rows = rows.assign(site=pair % 12, rater=rng.integers(12, size=n))
    eta = intercept + rows.x + sd * rng.normal(size=n_pairs)[pair] - rng.logistic(size=n)
    return rows.assign(latent=eta, y=eta > 0)


def test_pairs_with_a_rare_event_avoid_the_false_optimum_of_laplaces_approximation():
    rows = pairs(1, 1000, -3.5, 1.3)
    fit, exact, laplace = (gb.fit("y ~ x + (1 | pair)", rows, quadrature=n) for n in (None, 41, 1))
    assert laplace.variance_components["sd"].item() > 5
    assert_allclose(fit.variance_components["sd"], exact.variance_components["sd"], rtol=0.02)
    assert "nodes" in str(fit.summary())


@pytest.mark.parametrize(
    ("term", "fixed", "variable"),
    [
        ("s(t)", "ns(t, 7)", "t"),
        ("(1 | rater)", "C(rater)", "rater"),
        ("(1 | site)", "C(site)", "site"),
    ],
)
def test_other_penalised_terms_are_not_shrunk_with_the_joint_modes(term, fixed, variable):
    """They are so well informed that their fixed twins have nearly the same estimates."""
    rows = pairs(2, 2500, 0, 2)
    rows["y"] = rows.latent + 2 * np.sin(2 * rows[variable]) > 0
    penalised, twin = (gb.fit(f"y ~ x + {each} + (1 | pair)", rows) for each in (term, fixed))
    sds = [fit.variance_components["sd"]["pair: Intercept"] for fit in (penalised, twin)]
    assert sds[0] == pytest.approx(sds[1], rel=0.02)
    unseen = rows.assign(pair=-1, x=0.0)
    linear = [fit.predict(unseen, which="linear") for fit in (penalised, twin)]
    assert np.std(linear[0]) == pytest.approx(np.std(linear[1]), rel=0.04)


def test_large_groups_keep_laplaces_estimates():
    rng = np.random.default_rng(0)
    g = np.arange(4000) % 20
    rows = pd.DataFrame({"g": g, "y": rng.normal(size=20)[g] > rng.logistic(size=4000)})
    fit, laplace, exact = (gb.fit("y ~ (1 | g)", rows, quadrature=n) for n in (None, 1, 15))
    assert fit.params.item() == laplace.params.item()
    assert abs(fit.llf - exact.llf) < abs(laplace.llf - exact.llf) / 10


def test_a_likelihood_ratio_leaves_a_grouping_the_same_approximation_in_both_fits():
    """Crossed pairs have no quadrature, so the larger model would otherwise seem the worse."""
    rows = pairs(5, 300, 0, 2)
    rows["finer"] = np.r_[np.arange(1, 600) // 2 + 1, 0] + 1000 * (rows.index % 50 == 0)
    small, big = (gb.fit(f"y ~ x + (1 | pair){more}", rows) for more in ("", " + (1 | finer)"))
    assert big.llf < small.llf - 1
    table = gb.anova(small, big)
    assert table["llf"].iloc[1] > table["llf"].iloc[0] - 0.01
    assert "Quadrature is not applied to (1 | pair)" in str(big.summary())
    with pytest.raises(ValueError, match="those of 'pair' are not"):
        gb.fit(big.formula, rows, quadrature=5)


def test_crossed_effects_that_are_hardly_determined_keep_laplaces_approximation():
    rows = pairs(5, 300, 0, 2)
    rng = np.random.default_rng(1)
    rows["rater"] = rng.permutation(600) // 15
    rows["y"] = rows.latent + 4 * rng.normal(size=40)[rows.rater] > 0
    fit, laplace = (
        gb.fit("y ~ x + (1 | pair) + (1 | rater)", rows, quadrature=n) for n in (None, 1)
    )
    assert_allclose(fit.params, laplace.params, rtol=1e-6)
    assert "Quadrature is not applied to (1 | pair)" in str(fit.summary())


def test_a_search_passes_where_a_two_part_models_information_is_not_positive():
    rng = np.random.default_rng(9)
    g = np.arange(200) // 20
    z, own, of_zeros = rng.normal(size=(3, 10))[:, g]
    counts = rng.poisson(np.exp(1.3 * own) * rng.gamma(2, 0.5, 200))
    rows = pd.DataFrame({"g": g, "z": z, "y": counts * (rng.logistic(size=200) < 1 + of_zeros)})
    options = {"family": "negative_binomial", "hurdle": "~ z + (1 | g)", "use_t": False}
    fit, default = (gb.fit("y ~ z + (1 | g)", rows, quadrature=n, **options) for n in (7, None))
    assert fit.llf == pytest.approx(default.llf, abs=0.02)
