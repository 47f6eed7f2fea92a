"""Clustered standard errors.

Unless a design says otherwise, the variable that is tested is constant within clusters, and the
rows of a cluster share a normal error. R's default is ``vcovCL``, which is ``cov_type="HC1"``.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers, rejects

GAUSSIAN = {"family": "gaussian"}
TWO_WAY = {"cluster": ["g", "period"]}
FOUR = "a + b + c + d"


def clusters(rng, count=12, size=30, unequal=False, slope=0.0, bend=0.0):
    """Variables `a` to `d` are of clusters, and `x` and `v` of rows. Only `a` may matter."""
    shares = np.exp(np.linspace(0, 3 * unequal, count))
    g = np.repeat(np.arange(count), np.rint(count * size * shares / shares.sum()).astype(int))
    rows = pd.DataFrame(rng.normal(size=(count, 4))[g], columns=list("abcd")).assign(g=g)
    rows["x"], rows["v"] = (
        rng.normal(size=(2, count))[:, g] + rng.normal(size=(2, len(g)))
    ) / 2**0.5
    rows["level"] = rng.uniform(-1, 1, count)[g]
    rows["sub"] = 3 * g + np.arange(len(g)) % 3
    rows["period"] = np.arange(len(g)) % size
    rows["truth"] = slope * rows.a + bend * np.cos(3 * rows.level)
    return with_responses(rng, rows, rows.truth + rng.normal(size=count)[g] / 2)


def with_responses(rng, rows, eta):
    latent = eta + rng.logistic(size=len(rows))
    count = rng.poisson(np.exp(eta / 2 + 0.5))
    return rows.assign(
        y=eta + rng.normal(size=len(rows)),
        event=latent > 0,
        grade=np.digitize(latent, [-1, 0, 1]),
        kind=np.digitize(latent, [-0.7, 0.7]),
        count=count,
        visits=count * (rng.random(len(rows)) < 0.7),
    )


def panel(rng, count=30, periods=15, slope=0.0, n_treated=0, shocks=0.5):
    """Clusters by periods. Every variable, and the error, has a part from each."""
    g, period = np.divmod(np.arange(count * periods), periods)
    shared = rng.normal(size=(count, 5))[g] + rng.normal(size=(periods, 5))[period]
    values = shocks * shared + rng.normal(size=(len(g), 5))
    rows = pd.DataFrame(values[:, :4], columns=list("abcd")).assign(g=g, period=period)
    drift = rng.normal(size=(count, periods)).cumsum(axis=1).ravel() * (n_treated > 0) / 2
    rows["treated"] = 1.0 * ((g < n_treated) & (period >= periods / 2))
    y = slope * rows.a + values[:, 4] + drift
    return rows.assign(y=y, event=y > 0)


def own_slopes(rng):
    """The slope of `x` varies between clusters, about zero."""
    rows = clusters(rng, 15, 20)
    return with_responses(
        rng, rows, (rng.normal(size=(2, 15))[:, rows.g] / 2 * [rows.x**0, rows.x]).sum(axis=0)
    )


def paired_trial(rng):
    """Ten pairs of clusters, of which one in each pair is treated."""
    rows = clusters(rng, 20, 10)
    return rows.assign(pair=rows.g // 2, treated=rows.g % 2)


def matched_sets(rng):
    """Sets of one case and three controls, in clusters that each have a slope of their own."""
    sets = np.repeat(np.arange(240), 4)
    rows = pd.DataFrame({"set": sets, "g": sets // 20, "x": rng.normal(size=len(sets))})
    utility = rng.normal(size=12)[rows.g] / 2 * rows.x + rng.gumbel(size=len(sets))
    return rows.assign(event=utility == utility.groupby(sets).transform("max"))


def shops_by_weeks(rng):
    shop, week = np.divmod(np.arange(20 * 15), 15)
    x = rng.normal(size=len(shop))
    y = x + np.sin(shop) + rng.normal(size=15)[week] + rng.normal(size=len(shop))
    return pd.DataFrame({"y": y, "x": x, "shop": shop, "g": week})


def design(name, measure, simulate, formula, verdict: Callable, runs=600, in_r=True, **arguments):
    """`verdict` takes a fit and its rows."""

    def run(rows, **more):
        return verdict(gb.fit(formula, rows, **{"cluster": "g"} | arguments | more), rows)

    conventional = partial(run, cov_type="HC1") if in_r else None
    return Design(name, measure, simulate, run, conventional, runs)


def term(name):
    return lambda fit, rows: rejects(fit.anova("wald").loc[name, "pvalue"])


def all_four(fit, rows):
    return rejects(fit.wald_test("a = 0, b = 0, c = 0, d = 0").pvalue)


def smooth(fit, rows):
    return rejects(fit.smooths["pvalue"].iloc[0])


def band(fit, rows):
    grid = np.linspace(-0.8, 0.8, 9)
    limits = fit.get_prediction({"level": grid}).conf_int()
    return covers(*limits.T, np.cos(3 * grid))


def level_of_shops(fit, rows):
    curve = fit.effect_curve("x", [0])
    return covers(curve.conf_low, curve.conf_high, np.sin(np.arange(20)).mean())


def effect(fit, rows):
    table = fit.effects("a")
    return covers(table.conf_low, table.conf_high, 0.0)


def nonlinearity(fit, rows):
    return rejects(fit.nonlinearity_test().pvalue)


def interactions(fit, rows):
    return rejects(fit.interactions(None)["pvalue"].min())


def proportional_odds(fit, rows):
    return rejects(fit.proportional_odds_test().pvalue)


def size(name, simulate, formula, verdict, **arguments):
    return design(name, Measure.SIZE, simulate, formula, verdict, **arguments)


def power(name, simulate, formula, verdict, **arguments):
    return design(name, Measure.POWER, simulate, formula, verdict, runs=300, **arguments)


def coverage(name, simulate, formula, verdict, **arguments):
    return design(name, Measure.COVERAGE, simulate, formula, verdict, **arguments)


def of(count, size=20, **options):
    return partial(clusters, count=count, size=size, **options)


A = term("a")
DID = {"absorb": ["g", "period"], **GAUSSIAN}
SLOW = {"runs": 400}
OURS = {"runs": 400, "in_r": False}
DESIGNS = [
    size("Linear, 6 clusters", of(6), "y ~ a + x", A, **GAUSSIAN),
    size("Logistic, 12 clusters", of(12, 30), "event ~ a", A),
    power("Logistic, 12 clusters, slope 1", of(12, 30, slope=1), "event ~ a", A),
    size(
        "Linear, 20 clusters of sizes 1 to 20 times the least",
        of(20, unequal=True),
        "y ~ a + x",
        A,
        **GAUSSIAN,
    ),
    size(
        "Poisson, 20 clusters of sizes 1 to 20 times the least",
        of(20, unequal=True),
        "count ~ a + x",
        A,
        family="poisson",
    ),
    size("Multinomial, 12 clusters", of(12, 30), "kind ~ a", A, family="multinomial"),
    size("Ordinal, 12 clusters", of(12, 30), "grade ~ a", A, family="ordinal"),
    size(
        "Zero-inflated Poisson, 12 clusters",
        of(12, 40),
        "visits ~ a",
        A,
        family="poisson",
        zero="~ 1",
        **SLOW,
    ),
    size(
        "Matched sets in 12 clusters, slopes that vary",
        matched_sets,
        "event ~ x + strata(set)",
        term("x"),
    ),
    size(
        "Linear mixed, 15 clusters, a random slope left out",
        own_slopes,
        "y ~ x + (1 | g)",
        term("x"),
        **GAUSSIAN,
        **SLOW,
    ),
    size(
        "Logistic mixed, 15 clusters, a random slope left out",
        own_slopes,
        "event ~ x + (1 | g)",
        term("x"),
        **SLOW,
    ),
    size(
        "Logistic mixed, 3 groups in each of 12 clusters",
        of(12, 30),
        "event ~ a + (1 | sub)",
        A,
        **SLOW,
    ),
    size(
        "Difference in differences, 3 of 30 clusters treated",
        partial(panel, n_treated=3),
        "y ~ treated",
        term("treated"),
        **DID,
    ),
    size(
        "Difference in differences, 15 of 30 clusters treated",
        partial(panel, n_treated=15),
        "y ~ treated",
        term("treated"),
        **DID,
    ),
    size(
        "Paired trial, 10 absorbed pairs of clusters",
        paired_trial,
        "y ~ treated",
        term("treated"),
        absorb="pair",
        **GAUSSIAN,
    ),
    size(
        "Two waves, 40 clusters, each absorbed",
        partial(panel, count=40, periods=2),
        "y ~ a",
        A,
        **DID,
    ),
    power(
        "Two waves, 40 clusters, each absorbed, slope 0.5",
        partial(panel, count=40, periods=2, slope=0.5),
        "y ~ a",
        A,
        **DID,
    ),
    coverage(
        "Curve with 20 absorbed shops, clustered by 15 weeks",
        shops_by_weeks,
        "y ~ x",
        level_of_shops,
        absorb="shop",
        **GAUSSIAN,
    ),
    coverage("Average effect, logistic, 12 clusters", of(12, 30), "event ~ a + x", effect),
    coverage(
        "Average effect, network, 15 clusters",
        of(15),
        "y ~ a + x",
        effect,
        hidden=2,
        runs=100,
        in_r=False,
        **GAUSSIAN,
    ),
    size("Joint test of 4, linear, 25 clusters", of(25, 12), f"y ~ {FOUR}", all_four, **GAUSSIAN),
    power(
        "Joint test of 4, linear, 25 clusters, slope 0.7",
        of(25, 12, slope=0.7),
        f"y ~ {FOUR}",
        all_four,
        **GAUSSIAN,
    ),
    size(
        "Joint test of 4, logistic, 30 unequal clusters",
        of(30, unequal=True),
        f"event ~ {FOUR}",
        all_four,
    ),
    size("Two clusterings, 30 by 15", panel, f"y ~ {FOUR}", A, **TWO_WAY, **GAUSSIAN),
    size(
        "Two clusterings, 10 by 10, logistic",
        partial(panel, count=10, periods=10, shocks=1),
        "event ~ a",
        A,
        **TWO_WAY,
    ),
    size(
        "Two clusterings, 30 by 15, joint test of 4",
        panel,
        f"y ~ {FOUR}",
        all_four,
        **TWO_WAY,
        **GAUSSIAN,
    ),
    power(
        "Two clusterings, 30 by 15, joint test of 4, slope 0.35",
        partial(panel, slope=0.35),
        f"y ~ {FOUR}",
        all_four,
        **TWO_WAY,
        **GAUSSIAN,
    ),
    size(
        "Two clusterings, 30 by 15, both absorbed", panel, "y ~ a + b", A, **TWO_WAY, **DID, **SLOW
    ),
    size(
        "Two clusterings, 30 by 15, 3 clusters treated",
        partial(panel, n_treated=3),
        "y ~ treated",
        term("treated"),
        **TWO_WAY,
        **DID,
        **SLOW,
    ),
    size("Smooth, linear, 40 clusters", of(40, 15), "y ~ s(level)", smooth, **GAUSSIAN, **OURS),
    power(
        "Smooth, linear, 40 clusters, a wave of height 0.5",
        of(40, 15, bend=0.5),
        "y ~ s(level)",
        smooth,
        in_r=False,
        **GAUSSIAN,
    ),
    size("Smooth, logistic, 15 clusters", of(15, 40), "event ~ s(level)", smooth, **OURS),
    power(
        "Smooth, logistic, 15 clusters, a wave of height 1",
        of(15, 40, bend=1),
        "event ~ s(level)",
        smooth,
        in_r=False,
    ),
    size("Smooth, linear, 300 clusters", of(300, 5), "y ~ s(level)", smooth, **GAUSSIAN, **OURS),
    size(
        "Smooth of a variable of rows, 20 clusters", of(20), "y ~ s(x)", smooth, **GAUSSIAN, **OURS
    ),
    size(
        "Smooth, two clusterings, 30 by 15",
        panel,
        "y ~ s(a)",
        smooth,
        **TWO_WAY,
        **GAUSSIAN,
        **OURS,
    ),
    size(
        "Smooth, 30 clusters and a second clustering",
        of(30),
        "y ~ s(level)",
        smooth,
        **TWO_WAY,
        **GAUSSIAN,
        **OURS,
    ),
    coverage(
        "Band of a smooth, 40 clusters",
        of(40, 15, bend=1),
        "y ~ s(level)",
        band,
        **GAUSSIAN,
        **OURS,
    ),
    size(
        "Nonlinearity test, 15 clusters", of(15), "y ~ a + b + x", nonlinearity, **GAUSSIAN, **OURS
    ),
    size(
        "Nonlinearity test, 8 clusters and 3 variables of theirs",
        of(8),
        "y ~ a + b + c + x",
        nonlinearity,
        **GAUSSIAN,
        **OURS,
    ),
    size(
        "Nonlinearity test, logistic, 30 unequal clusters",
        of(30, unequal=True),
        "event ~ a + b + x",
        nonlinearity,
        **OURS,
    ),
    power(
        "Nonlinearity test, 30 clusters, a wave of height 0.5",
        of(30, bend=0.5),
        "y ~ level + x",
        nonlinearity,
        in_r=False,
        **GAUSSIAN,
    ),
    size(
        "Tests of interactions, 15 clusters: any of three",
        of(15),
        "y ~ a + b + x",
        interactions,
        **GAUSSIAN,
        **OURS,
    ),
    size(
        "The interaction of two variables of 10 clusters",
        of(10),
        "y ~ a + b",
        interactions,
        **GAUSSIAN,
        **OURS,
    ),
    size(
        "Test of proportional odds, 15 clusters",
        of(15, 40),
        "grade ~ a + x",
        proportional_odds,
        family="ordinal",
        **OURS,
    ),
    size(
        "Test of proportional odds, 6 terms, 10 clusters",
        of(10, 60),
        f"grade ~ {FOUR} + x + v",
        proportional_odds,
        family="ordinal",
        **OURS,
    ),
]
