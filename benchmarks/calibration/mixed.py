"""Mixed models with few groups, or small ones."""

from functools import partial

import numpy as np
import pandas as pd

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers, rejects

_LAPLACE = {"quadrature": 1, "use_t": False}
_OPTIONS = {
    "logistic": {"family": "binomial"},
    "Poisson": {"family": "poisson"},
    "negative binomial": {"family": "negative_binomial"},
    "ordinal": {"family": "ordinal"},
    "gamma": {"family": "gamma", "link": "log"},
    "Gaussian": {"family": "gaussian"},
}


def _response(rng, model, eta):
    if model == "logistic":
        return 1 * (rng.logistic(size=len(eta)) < eta)
    if model == "ordinal":
        return np.digitize(eta + rng.logistic(size=len(eta)), [-1, 0, 1])
    if model == "Gaussian":
        return eta + rng.normal(size=len(eta))
    if model == "Poisson":
        return rng.poisson(np.exp(eta))
    amounts = np.exp(eta) * rng.gamma(2, 1 / 2, len(eta))
    return amounts if model == "gamma" else rng.poisson(amounts)


def _rows(rng, model, groups, size, sd=1.0, intercept=0.0, of_x=0.0, of_z=0.0, **others):
    """Return rows in groups g. z and w differ only between groups, and x within them.

    `others` are the standard deviations of `slopes` in x, of `pairs` of rows within groups, and of
    30 `crossed` levels. `curve` is the height of a sine in x.
    """
    g = np.repeat(np.arange(groups), size)
    z, w, own, tilt = rng.normal(size=(4, groups))[:, g]
    x = rng.normal(size=len(g))
    pair = np.arange(len(g)) // 2
    h = rng.integers(30, size=len(g))
    eta = intercept + sd * own + of_z * z + (of_x + others.get("slopes", 0) * tilt) * x
    eta += others.get("pairs", 0) * rng.normal(size=len(g))[pair]
    eta += others.get("crossed", 0) * rng.normal(size=30)[h]
    t = rng.uniform(-2, 2, len(g))
    eta += others.get("curve", 0) * np.sin(2 * t)
    columns = {"x": x, "z": z, "w": w, "t": t, "g": g, "pair": pair, "h": h}
    return pd.DataFrame(columns).assign(y=_response(rng, model, eta))


def _design(name, measure, model, judge, runs=400, **layout):
    """`judge` takes a function that fits a formula to the sample."""

    def answer(rows, **conventional):
        def fit(terms):
            of_mixed = conventional if "|" in terms else {}
            return gb.fit(f"y ~ {terms}", rows, **_OPTIONS[model], **of_mixed)

        return judge(fit)

    # For a Gaussian model R's usual tests are lmerTest's, and those are the default.
    conventional = None if model == "Gaussian" else partial(answer, **_LAPLACE)
    if model == "Gaussian" and judge is _ADDS_Z:  # but anova() refers the ratio to chi-squared
        conventional = partial(answer, use_t=False)
    simulate = partial(_rows, model=model, **layout)
    return Design(
        f"{model[0].upper()}{model[1:]}, {name}", measure, simulate, answer, conventional, runs
    )


def _wald(terms, column):
    return lambda fit: rejects(fit(terms).pvalues[column])


def _interval(terms, column, truth):
    return lambda fit: covers(*fit(terms).conf_int().loc[column], truth)


def _ratio(small, big):
    return lambda fit: rejects(gb.anova(fit(small), fit(big))["pvalue"].iloc[-1])


def _sd_interval(terms, truth):
    def judge(fit):
        first = fit(terms).variance_components.iloc[0]
        return covers(first["conf_low"], first["conf_high"], truth)

    return judge


def _joint(fit):
    return rejects(fit("z + w + (1 | g)").wald_test("z = 0, w = 0").pvalue)


SIZE, POWER, COVERAGE = Measure.SIZE, Measure.POWER, Measure.COVERAGE
_BETWEEN = _wald("z + (1 | g)", "z")
_SLOPE = _wald("x + (x | g)", "x")
_ADDS_Z = _ratio("(1 | g)", "z + (1 | g)")
_EIGHT = {"groups": 8, "size": 25}
_RARE_PAIRS = {"groups": 1000, "size": 2, "intercept": -3, "of_x": 1, "runs": 200}
_PAIRS = {"groups": 300, "size": 2, "sd": 2, "of_x": 1, "runs": 100}

DESIGNS = [
    *(_design("8 groups: a group-level variable", SIZE, m, _BETWEEN, **_EIGHT) for m in _OPTIONS),
    _design("8 groups: a group-level variable", POWER, "logistic", _BETWEEN, of_z=1.5, **_EIGHT),
    *(
        _design(
            f"{n} similar groups: a group-level variable",
            SIZE,
            m,
            _BETWEEN,
            groups=n,
            size=25,
            sd=sd,
        )
        for n, m, sd in [
            (3, "Gaussian", 0.8),
            (4, "Gaussian", 0.35),
            (4, "logistic", 0.7),
            (6, "Gaussian", 0.35),
            (6, "logistic", 0.7),
        ]
    ),
    _design("8 groups: two group-level variables", SIZE, "logistic", _joint, **_EIGHT),
    *(
        _design("8 groups: likelihood ratio for a group-level variable", SIZE, m, _ADDS_Z, **_EIGHT)
        for m in ("logistic", "Gaussian")
    ),
    *(
        _design(
            "8 groups: the mean of random slopes", SIZE, m, _SLOPE, slopes=0.5, runs=300, **_EIGHT
        )
        for m in ("logistic", "Gaussian")
    ),
    _design(
        "8 groups crossed with 30: a group-level variable",
        SIZE,
        "logistic",
        _wald("z + (1 | g) + (1 | h)", "z"),
        crossed=0.5,
        runs=200,
        **_EIGHT,
    ),
    _design(
        "pairs in 8 groups: a group-level variable",
        SIZE,
        "logistic",
        _wald("z + (1 | g/pair)", "z"),
        groups=8,
        size=60,
        pairs=1,
        runs=100,
    ),
    *(
        _design(
            "8 groups: their standard deviation",
            COVERAGE,
            m,
            _sd_interval("z + (1 | g)", 1),
            **_EIGHT,
        )
        for m in ("logistic", "Gaussian")
    ),
    _design(
        "pairs, rare event: a slope",
        COVERAGE,
        "logistic",
        _interval("x + (1 | g)", "x", 1),
        **_RARE_PAIRS,
    ),
    _design(
        "pairs, rare event: their standard deviation",
        COVERAGE,
        "logistic",
        _sd_interval("x + (1 | g)", 1),
        **_RARE_PAIRS,
    ),
    _design(
        "pairs: their standard deviation",
        COVERAGE,
        "ordinal",
        _sd_interval("x + (1 | g)", 2),
        **_PAIRS,
    ),
    _design(
        "pairs: a slope beside a smooth",
        COVERAGE,
        "logistic",
        _interval("x + s(t) + (1 | g)", "x", 1),
        curve=1,
        **_PAIRS,
    ),
    _design(
        "pairs: a variance for 30 crossed levels",
        SIZE,
        "logistic",
        _ratio("x + (1 | g)", "x + (1 | g) + (1 | h)"),
        **_PAIRS,
    ),
    _design(
        "20 groups: their variance beside a smooth",
        SIZE,
        "Poisson",
        _ratio("s(t)", "s(t) + (1 | g)"),
        groups=20,
        size=15,
        sd=0,
        curve=0.5,
        runs=200,
    ),
]
