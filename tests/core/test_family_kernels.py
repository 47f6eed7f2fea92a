"""Links, deviances and their derivatives against mpmath, far into the tails."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from precise import INVERSE_LINKS, unit_deviance, variance

from glmnet_bridge import families

pytestmark = pytest.mark.usefixtures("each_instruction_set")

WIDE = [-30, -7.5, -1.2, -1e-9, 0.3, 2.0, 5.5]
INSIDE = {"log": [-30, -2, -1e-9], "identity": [1e-9, 0.4, 0.99], "sqrt": [1e-4, 0.6, 0.9]}
CASES = [
    *((families.Binomial(link), [0, 1, 0.25], WIDE) for link in ("logit", "probit", "cloglog")),
    (families.Binomial("logit"), [0, 1], [-400, -60, 60, 400]),
    (families.Binomial("loglog"), [0, 1, 0.25], [-eta for eta in WIDE]),
    (families.Binomial("cauchit"), [0, 1, 0.25], [-1e9, *WIDE, 1e9]),
    *((families.Binomial(link), [0, 1, 0.25], etas) for link, etas in INSIDE.items()),
    *(
        (kind(link, **settings), ys, [0.02, 0.9, 4.0])
        for kind, settings, ys in [
            (families.Gaussian, {}, [-2, 0.7]),
            (families.Poisson, {}, [0, 1, 40]),
            (families.Gamma, {}, [1e-6, 1, 40]),
            (families.InverseGaussian, {}, [1e-3, 1, 40]),
            (families.Tweedie, {"var_power": 1.3}, [0, 1, 40]),
            (families.Tweedie, {"var_power": 2.5}, [0.1, 40]),
            (families.NegativeBinomial, {"theta": 1.7}, [0, 1, 1e12]),
            (families.NegativeBinomial, {"theta": 1e9}, [0, 3]),
        ]
        for link in ("log", "identity", "inverse", "inverse_squared", "sqrt", "logit")
    ),
]


@pytest.mark.parametrize(("family", "ys", "etas"), CASES, ids=lambda part: str(part)[:50])
def test_row_terms(family, ys, etas):
    y, eta = (grid.ravel().astype(float) for grid in np.meshgrid(ys, etas))
    inverse = INVERSE_LINKS[family.link.name]
    wanted = []
    with mp.workdps(400):
        h = mp.mpf(10) ** -30
        for y_i, eta_i in zip(map(mp.mpf, y), map(mp.mpf, eta), strict=True):
            means = [inverse(eta_i + k * h) for k in (-1, 0, 1)]
            below, at, above = (unit_deviance(family, y_i, mean) for mean in means)
            expected = ((means[2] - means[0]) / (2 * h)) ** 2 / variance(family, means[1])
            observed = (above - 2 * at + below) / (2 * h * h)
            wanted.append([at, (below - above) / (4 * h), expected, observed])
    deviance, score, expected, observed = 3 * np.array(wanted, dtype=float).T
    weights = np.full(len(y), 3.0)
    terms = family.row_terms(y, eta, weights)
    assert_allclose(terms.deviance, deviance, rtol=1e-11)
    assert_allclose(terms.score, score, rtol=1e-11)
    assert_allclose(terms.curvature, expected, rtol=1e-11)
    # The observed curvature is a difference, exact to the size of its terms.
    error = np.abs(family.row_terms(y, eta, weights, 2).curvature - observed)
    assert (error <= 1e-10 * (np.abs(observed) + expected + np.abs(score))).all()


@pytest.mark.parametrize("name", ["logit", "probit", "cloglog", "cauchit"])
def test_logs_of_both_tails(name):
    link, eta = families.Link(name), np.linspace(-36, 6, 43) + 0.123
    with mp.workdps(350):
        means = [INVERSE_LINKS[name](mp.mpf(value)) for value in eta]
        wanted = np.array([[m, mp.log(m), mp.log(1 - m)] for m in means], dtype=float).T
    got = [link.inverse(eta), link.log_mean(eta), link.log_complement(eta)]
    assert_allclose(got, wanted, rtol=1e-12)


@pytest.mark.parametrize("name", ["logit", "probit", "cloglog", "loglog", "cauchit"])
def test_limits_and_gaps(name):
    assert_allclose(families.Link(name).inverse([-np.inf, np.nan, np.inf]), [0, np.nan, 1])


def test_probit_beyond_underflow():
    with mp.workdps(50):
        wanted = [float(mp.log(mp.ncdf(-x))) for x in (40, 1e4)]
    assert_allclose(families.Link("probit").log_mean([-40, -1e4]), wanted, rtol=1e-14)


@pytest.mark.parametrize(
    ("family", "eta"),
    [
        (families.Binomial("log"), 0.1),
        (families.Binomial("identity"), -0.1),
        (families.Poisson("identity"), -1.0),
        (families.Poisson("sqrt"), -1.0),
        (families.Poisson(), 800.0),
        (families.Gamma(), -1.0),
        (families.Gaussian(), np.nan),
    ],
)
def test_infeasible_rows_have_infinite_deviance_unless_weightless(family, eta):
    y = np.array([1.0, 1.0])
    assert list(family.row_terms(y, np.full(2, eta), np.array([1.0, 0])).deviance) == [np.inf, 0]


def test_no_rows():
    assert len(families.Poisson().row_terms(np.empty(0), np.empty(0), None).score) == 0


def test_softmax_of_two_classes_is_the_logit():
    eta, codes = np.array([-60.0, -1, 0.5, 60, 60]), np.array([0, 1, 0, 1, 0])
    both = np.column_stack([np.zeros(5), eta])
    multinomial = families.Multinomial(classes=(0, 1))
    deviance, score, _ = multinomial.row_terms(codes, both, np.full(5, 2.0))
    wanted = families.Binomial().row_terms(codes * 1.0, eta, np.full(5, 2.0))
    assert_allclose(deviance, wanted.deviance, rtol=1e-13)
    assert_allclose(score, np.outer(wanted.score, [-1, 1]), rtol=1e-13)
    assert_allclose(multinomial.mean(both)[:, 1], 1 / (1 + np.exp(-eta)))
