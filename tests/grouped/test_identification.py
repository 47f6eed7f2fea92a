"""Random terms are refused if, and only if, the data cannot determine their variances."""

import numpy as np
import pandas as pd
import pytest

import glmnet_bridge as gb


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(3), 240
    g = np.arange(n) // 6
    table = pd.DataFrame({"g": g, "twin": -g, "region": g // 8, "row": np.arange(n)})
    table = table.assign(x=rng.normal(size=n), arm=g % 2, age=rng.normal(size=40)[g], copies=3)
    table = table.assign(pair=table.row // 2, side=table.row % 2, f=np.tile(list("abc"), n // 3))
    eta = 0.5 * table.x + rng.normal(size=40)[g] * (1 + table.arm / 2)
    return table.assign(
        y=eta + rng.normal(size=n),
        event=(eta > rng.logistic(size=n)) * 1,
        grade=np.digitize(eta + rng.logistic(size=n), [-1, 1]),
        count=rng.poisson(np.exp(1 + eta / 2)),
        cost=rng.gamma(3, np.exp(eta / 2)) * table.side,
        wins=(wins := rng.binomial(8, 1 / (1 + np.exp(-eta)))),
        losses=8 - wins,
    )


GAUSSIAN, POISSON = {"family": "gaussian"}, {"family": "poisson"}
ORDINAL, MULTINOMIAL = {"family": "ordinal"}, {"family": "multinomial"}
GAMMA_HURDLE = {"family": "gamma", "link": "log", "hurdle": "~ 1"}
ONE_ROW = r"\(1 \| row\) has a level for each row"


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("event ~ x + (1 | row)", {}, ONE_ROW),
        ("event ~ x + (1 | row)", {"freq_weights": "copies"}, ONE_ROW),
        ("event ~ x + (1 | row)", {"hidden": 2}, ONE_ROW),
        ("event + I(1 - event) ~ x + (1 | row)", {}, ONE_ROW),
        ("grade ~ x + (1 | row)", ORDINAL, ONE_ROW),
        ("grade ~ x + (1 | row)", MULTINOMIAL, ONE_ROW),
        ("grade ~ x + (1 | g/row)", ORDINAL, "has a level for each row"),
        ("arm ~ x + (1 | g)", {}, r"never varies within a group of \(1 \| g\)"),
        ("event ~ x + (side | pair)", {}, r"\(side \| pair\) cannot all be identified"),
        ("cost ~ x + (1 | pair)", GAMMA_HURDLE, r"\(1 \| pair\) cannot be told from the residual"),
        ("y ~ x + (1 | row)", GAUSSIAN | {"freq_weights": "copies"}, "told from the residual"),
        ("y ~ arm + (arm | g)", GAUSSIAN, "'arm' does not vary within groups"),
        ("count ~ arm + (x + arm | g)", POISSON, "'arm' does not vary within groups"),
        ("count ~ arm + (0 + C(arm) | g)", POISSON, "does not vary within groups"),
        ("grade ~ age + (age | g)", MULTINOMIAL, "'age' does not vary within groups"),
        ("count ~ (1 | g/twin)", POISSON, "cannot be told apart"),
        ("count ~ (1 | g) + (x | twin)", POISSON, r"\(1 \| g\) and \(x \| twin\) describe"),
        ("count ~ (1 | g) + (0 + f | g)", POISSON, "cannot be told apart"),
        ("count ~ C(g) + (1 | g)", POISSON, r"fixed effect for each group of \(1 \| g\)"),
        ("y ~ x + C(g) + (1 | region)", GAUSSIAN, r"of \(1 \| region\), from 'C\(g\)', so"),
        ("y ~ C(region):x + (0 + x | region)", GAUSSIAN, "variance of its 'x'"),
    ],
)
def test_variances_that_nothing_could_determine_are_refused(rows, formula, options, message):
    with pytest.raises(gb.DataError, match=message):
        gb.fit(formula, rows, **options)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("count ~ x + (1 | row)", POISSON),
        ("wins + losses ~ x + (1 | row)", {}),
        ("grade ~ x + (1 | pair)", ORDINAL),
        ("y ~ arm + (arm || g)", GAUSSIAN),
        ("y ~ age + (age | g)", GAUSSIAN),
        ("y ~ x + (1 | g) + (0 + x | twin)", GAUSSIAN),
        ("y ~ C(region) + (1 | g)", GAUSSIAN),
        ("y ~ x + (1 | region/g)", GAUSSIAN),
        ("cost ~ x + (1 | g)", GAMMA_HURDLE),
    ],
)
def test_identified_terms_are_fitted(rows, formula, options):
    assert gb.fit(formula, rows, **options).converged


def test_a_variance_for_each_arm_is_that_of_a_balanced_one_way_layout(rows):
    """The way out of a slope that is constant within groups."""
    fit = gb.fit("y ~ arm + (0 + C(arm) || g)", rows, family="gaussian")
    means = rows.groupby("g")[["y", "arm"]].mean()
    within = rows.groupby("g")["y"].var().mean()
    between = means.groupby("arm")["y"].var() - within / 6
    np.testing.assert_allclose(fit.variance_components["variance"], [*between, within], rtol=1e-3)
