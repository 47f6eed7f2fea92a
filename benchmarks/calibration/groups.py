"""Mixed models after the fit: averages over groups, and single groups"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special, stats

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers, rejects

SLOPE = 0.5
GRID = [-1.0, 0.0, 1.0]
MEANS = {"gaussian": lambda eta: eta, "binomial": special.expit, "poisson": np.exp}
NODES, WEIGHTS = special.roots_hermitenorm(40)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
NEW_EFFECTS = stats.norm.ppf((np.arange(200) + 0.5) / 200)
LIMITS = ["conf_low", "conf_high"]


def simulate(family, n_groups, size, sd, slope_sd, rng):
    """Return rows with η = x / 2 + their group's effects, and the true values in `attrs`."""
    group = np.repeat(np.arange(n_groups), size)
    x = rng.normal(size=len(group))
    intercepts, slopes = rng.normal(size=(2, n_groups)) * [[sd], [slope_sd]]
    mean = MEANS[family](intercepts[group] + (SLOPE + slopes[group]) * x)
    draws = {"gaussian": rng.normal, "binomial": partial(rng.binomial, 1), "poisson": rng.poisson}
    rows = pd.DataFrame({"y": draws[family](mean), "x": x, "g": group, "arm": group % 2})
    rows["own"] = intercepts[group]
    rows.attrs.update(family=family, sd=sd, slope_sd=slope_sd)
    return rows


def fitted(rows, fixed="x", **options):
    term = "(x | g)" if rows.attrs["slope_sd"] else "(1 | g)"
    return gb.fit(f"y ~ {fixed} + {term}", rows, family=rows.attrs["family"], **options)


def population_means(rows, x):
    x = np.asarray(x)
    sds = np.hypot(rows.attrs["sd"], rows.attrs["slope_sd"] * x)
    return MEANS[rows.attrs["family"]](SLOPE * x[:, None] + sds[:, None] * NODES) @ WEIGHTS


def average_effect(rows, random="average"):
    above, below = (population_means(rows, rows.x + step).mean() for step in (1e-4, -1e-4))
    low, high = fitted(rows).effects(random=random).loc["x", LIMITS]
    return covers(low, high, (above - below) / 2e-4)


def curve(rows, random="average", **options):
    table = fitted(rows, **options).effect_curve("x", GRID, random=random)
    return covers(table.conf_low, table.conf_high, population_means(rows, GRID))


def subgroups(rows, random="average"):
    table = fitted(rows, "x * arm").effects("x", by="arm", random=random)
    return rejects(table.pvalue_interaction.iloc[0])


def own_effects(rows):
    table = fitted(rows).random_effects["g"]
    return covers(table.conf_low, table.conf_high, rows.groupby("g").own.first())


def conditional_own_effects(rows):
    table = fitted(rows).random_effects["g"]
    margins = 1.96 * table.conditional_sd
    return covers(table.estimate - margins, table.estimate + margins, rows.groupby("g").own.first())


def new_groups(rows, random=True):
    low, high = fitted(rows).get_prediction({"x": [1.0], "g": [-1]}, random=random).conf_int()[0]
    sd = np.hypot(rows.attrs["sd"], rows.attrs["slope_sd"])
    return covers(low, high, MEANS[rows.attrs["family"]](SLOPE + sd * NEW_EFFECTS))


def curved_rows(family, rng):
    """The mean bends in x, which varies within groups, and in z, which varies only between them."""
    group = np.repeat(np.arange(40), 12)
    x, z = rng.uniform(-2, 2, len(group)), rng.uniform(-2, 2, 40)[group]
    fixed = 1.5 * np.sin(2 * x) + 0.5 * (z + 0.5) ** 2 - 1
    eta = fixed + rng.normal(size=40)[group]
    y = rng.normal(eta) if family == "gaussian" else rng.binomial(1, special.expit(eta))
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": group, "fixed": fixed, "eta": eta})


def network_effects(family, rows, variables):
    fit = gb.fit("y ~ x + z + (1 | g)", rows, family=family, hidden=4)
    return curved_effects(fit, family, rows, variables)


def smooth_slope(rows):
    fit = gb.fit("y ~ s(x) + s(z) + (1 | g)", rows, family="gaussian")
    return curved_effects(fit, "gaussian", rows, ["x"])


def curved_effects(fit, family, rows, variables):
    table = fit.effects(variables)
    points = rows.fixed.to_numpy()[:, None] + NODES
    slopes = (MEANS[family](points + 1e-4) - MEANS[family](points - 1e-4)) @ WEIGHTS / 2e-4
    in_eta = pd.DataFrame({"x": 3 * np.cos(2 * rows.x), "z": rows.z + 0.5})
    return covers(table.conf_low, table.conf_high, slopes @ in_eta[variables] / len(rows))


def network_predictions(family, rows):
    fit = gb.fit("y ~ x + z + (1 | g)", rows, family=family, hidden=4)
    return covers(*fit.get_prediction(which="linear").conf_int().T, rows.eta)


QUANTITIES = {
    "average effect": (average_effect, partial(average_effect, random=True)),
    "averaged curve": (curve, partial(curve, random=True)),
    "test of subgroups": (subgroups, partial(subgroups, random=True)),
    "random effects": (own_effects, conditional_own_effects),
    "mean of a new group": (new_groups, partial(new_groups, random=False)),
    "a network's curve": (partial(curve, hidden=3), None),
}


def design(quantity, family, n_groups, size, sd, slope_sd=0.0, runs=400):
    slopes = " with random slopes" if slope_sd else ""
    return Design(
        f"{family.capitalize()}, {n_groups} groups of {size}{slopes}, sd {sd:g}: {quantity}",
        Measure.SIZE if quantity.startswith("test") else Measure.COVERAGE,
        partial(simulate, family, n_groups, size, sd, slope_sd),
        *QUANTITIES[quantity],
        runs=runs,
    )


DESIGNS = [
    design("average effect", "gaussian", 20, 25, 1, 0.6),
    design("average effect", "binomial", 20, 25, 1, 0.6, runs=200),
    design("average effect", "poisson", 10, 20, 0.7),
    design("average effect", "poisson", 8, 20, 0.7, 0.3, runs=200),
    design("averaged curve", "binomial", 10, 30, 1),
    design("averaged curve", "poisson", 8, 20, 1),
    design("averaged curve", "poisson", 40, 5, 1),
    design("test of subgroups", "gaussian", 20, 25, 1, 0.6),
    design("random effects", "gaussian", 8, 100, 1),
    design("random effects", "gaussian", 20, 5, 0.5),
    design("random effects", "binomial", 15, 30, 0.7),
    design("mean of a new group", "gaussian", 30, 10, 1),
    design("mean of a new group", "gaussian", 8, 10, 0.5),
    design("mean of a new group", "binomial", 12, 30, 1),
    design("a network's curve", "gaussian", 16, 25, 0.5, runs=200),
    *(
        Design(
            f"A {family} network, 40 groups of 12, curved terms: {name}",
            Measure.COVERAGE,
            partial(curved_rows, family),
            partial(quantity, family),
            runs=60,
        )
        for family, name, quantity in [
            ("gaussian", "effect between groups", partial(network_effects, variables=["z"])),
            ("gaussian", "average slope of a wave", partial(network_effects, variables=["x"])),
            ("gaussian", "predictions", network_predictions),
            ("binomial", "effects", partial(network_effects, variables=["x", "z"])),
        ]
    ),
    Design(
        "Gaussian smooths, 40 groups of 12, curved terms: average slope of a wave",
        Measure.COVERAGE,
        partial(curved_rows, "gaussian"),
        smooth_slope,
        runs=400,
    ),
]
