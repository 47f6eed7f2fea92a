"""Families with dispersion coefficients, and dispersion="""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers, rejects

TRIALS = 15
SLOPE = 0.4  # of the mean in x, and of the log dispersion in z
OF_MEAN = ["Intercept", "x", "w"]
OF_DISPERSION = ["dispersion:Intercept", "dispersion:z"]


def tweedie(eta, dispersion, rng):
    root_mean = np.exp(eta / 2)
    return rng.gamma(rng.poisson(2 * root_mean / dispersion), dispersion * root_mean / 2)


def beta(eta, precision, rng):
    return rng.beta(expit(eta) * precision, expit(-eta) * precision).clip(1e-12, 1 - 1e-12)


def counts(eta, theta, rng):
    return rng.poisson(rng.gamma(theta, np.exp(eta) / theta))


#: For each family: its name in the table, both intercepts, and how to draw a response.
FAMILIES = {
    "gaussian": ("Gaussian", 0, 0, lambda eta, sd, rng: rng.normal(eta, sd)),
    "gamma": ("Gamma", 0, 1, lambda eta, shape, rng: rng.gamma(shape, np.exp(eta) / shape)),
    "inverse_gaussian": (
        "Inverse Gaussian",
        0,
        -1.5,
        lambda eta, dispersion, rng: rng.wald(np.exp(eta), 1 / dispersion),
    ),
    "tweedie": ("Tweedie", 0.5, 0, tweedie),
    "negative_binomial": ("Negative binomial", 2, 0.5, counts),
    "negative_binomial_1": (
        "Linear negative binomial",
        2,
        1,
        lambda eta, dispersion, rng: counts(eta, np.exp(eta) / dispersion, rng),
    ),
    "beta": ("Beta", -0.5, 2, beta),
    "beta_binomial": (
        "Beta-binomial",
        -0.5,
        1.2,
        lambda eta, precision, rng: rng.binomial(TRIALS, beta(eta, precision, rng)) / TRIALS,
    ),
    "student_t": (
        "Student's t",
        0,
        0,
        lambda eta, scale, rng: eta + scale * rng.standard_t(4, len(eta)),
    ),
}


def simulate(family, n_rows, rng, n_groups=1, group_sd=0.0, spread_sd=0.0):
    _, of_mean, of_dispersion, draw = FAMILIES[family]
    x, z, w, v = rng.normal(size=(4, n_rows))
    groups = np.arange(n_rows) % n_groups
    eta = of_mean + SLOPE * x + rng.normal(0, group_sd, n_groups)[groups]
    log_dispersion = of_dispersion + SLOPE * z + rng.normal(0, spread_sd, n_groups)[groups]
    y = draw(eta, np.exp(log_dispersion), rng)
    return pd.DataFrame({"y": y, "x": x, "z": z, "w": w, "v": v, "g": groups, "trials": TRIALS})


def fitted(family, rows, formula="y ~ x + w", dispersion="~ z", **options):
    if family == "beta_binomial":
        options["weights"] = "trials"
    if family in ("gamma", "inverse_gaussian"):
        options["link"] = "log"
    return gb.fit(formula, rows, family=family, dispersion=dispersion, **options)


def intervals(family, names, rows, **options):
    _, of_mean, of_dispersion, _ = FAMILIES[family]
    truth = pd.Series([of_mean, SLOPE, 0, of_dispersion, SLOPE], OF_MEAN + OF_DISPERSION)
    low, high = fitted(family, rows, **options).conf_int().loc[names].to_numpy().T
    return covers(low, high, truth[names])


def default_tests(family, rows):
    """Test the term of each formula that has no effect."""
    table = fitted(family, rows, dispersion="~ z + v").anova()
    return rejects(table.loc[["w", "dispersion:v"], "pvalue"])


def two_arms(rng):
    arm = np.repeat([0, 1], [40, 6])
    return pd.DataFrame({"y": rng.normal(0, 1 + 2 * arm), "arm": arm})


def difference_of_arms(rows, **options):
    return rejects(fitted("gaussian", rows, "y ~ arm", "~ arm", **options).pvalues["arm"])


def smooth_of_dispersion(rows):
    fit = fitted("gaussian", rows, "y ~ x", "~ z + s(v)")
    return rejects(fit.smooths.loc["dispersion:s(v)", "pvalue"])


def without_overdispersion(family, n_rows, n_groups, rng):
    x = rng.normal(size=n_rows)
    groups = np.arange(n_rows) % n_groups
    eta = SLOPE * x + rng.normal(0, 0.5 * (n_groups > 1), n_groups)[groups]
    is_count = family == "poisson"
    y = rng.poisson(np.exp(1 + eta)) if is_count else rng.binomial(TRIALS, expit(eta))
    return pd.DataFrame({"y": y, "failures": TRIALS - y, "x": x, "g": groups})


def boundary_test(simpler, wider, rows):
    formula = "y ~ x" if simpler == "poisson" else "y + failures ~ x"
    formula += " + (1 | g)" * (rows.g.nunique() > 1)
    fits = [gb.fit(formula, rows, family=family) for family in (simpler, wider)]
    return rejects(gb.anova(*fits)["pvalue"].iloc[1])


def dispersion_term(family, rows):
    fits = [fitted(family, rows, "y ~ x + (1 | g)", terms) for terms in ("~ z", "~ z + v")]
    return rejects(gb.anova(*fits)["pvalue"].iloc[1])


def coverage(label, family, sample, names_by_kind, runs, **options):
    conventional = {"use_t": False}
    if "|" in options.get("formula", ""):
        conventional["quadrature"] = 1
    if "absorb" in options:
        conventional["bias_correction"] = False
    return [
        Design(
            f"{FAMILIES[family][0]}, {label}: {kind} coefficients",
            Measure.COVERAGE,
            sample_of(family, **sample),
            partial(intervals, family, names, **options),
            partial(intervals, family, names, **options, **conventional),
            runs,
        )
        for kind, names in names_by_kind.items()
    ]


def sample_of(family, n_rows, **settings):
    return partial(simulate, family, n_rows, **settings)


BOTH = {"mean": OF_MEAN, "dispersion": OF_DISPERSION}
GROUPS = {"n_rows": 120, "n_groups": 12, "group_sd": 0.5}
SIZES = [("gaussian", 15), *((family, 30) for family in FAMILIES), ("gaussian", 200)]

DESIGNS = [
    *(
        design
        for family, n_rows in SIZES
        for design in coverage(f"{n_rows} rows", family, {"n_rows": n_rows}, BOTH, 400)
    ),
    *(
        Design(
            f"{FAMILIES[family][0]}, {n_rows} rows: anova() of a mean and a dispersion term",
            Measure.SIZE,
            sample_of(family, n_rows),
            partial(default_tests, family),
            runs=400,
        )
        for family, n_rows in [("gaussian", 20), ("beta", 30), ("negative_binomial", 50)]
    ),
    Design(
        "Gaussian, arms of 40 and 6 with unequal variances: their difference",
        Measure.SIZE,
        two_arms,
        difference_of_arms,
        partial(difference_of_arms, use_t=False),
    ),
    Design(
        "Gaussian, 100 rows: a smooth of the dispersion",
        Measure.SIZE,
        sample_of("gaussian", 100),
        smooth_of_dispersion,
        runs=300,
    ),
    *coverage("12 groups of 10", "beta", GROUPS, BOTH, 200, formula="y ~ x + w + (1 | g)"),
    *coverage(
        "8 groups of 5",
        "gaussian",
        GROUPS | {"n_rows": 40, "n_groups": 8},
        BOTH,
        200,
        formula="y ~ x + w + (1 | g)",
    ),
    *coverage(
        "12 groups of 10, with random dispersions",
        "gaussian",
        GROUPS | {"spread_sd": 0.4},
        BOTH,
        150,
        formula="y ~ x + w + (1 | g)",
        dispersion="~ z + (1 | g)",
    ),
    *coverage(
        "20 absorbed groups of 16",
        "gaussian",
        GROUPS | {"n_rows": 320, "n_groups": 20},
        {"mean": OF_MEAN[1:], "dispersion": OF_DISPERSION},
        300,
        absorb="g",
    ),
]
DESIGNS += [
    Design(
        f"gb.anova of {simpler} against {wider}, {label}",
        Measure.SIZE,
        partial(without_overdispersion, simpler, n_rows, n_groups),
        partial(boundary_test, simpler, wider),
        runs=400,
    )
    for simpler, wider in [("poisson", "negative_binomial_1"), ("binomial", "beta_binomial")]
    for label, n_rows, n_groups in [
        ("30 rows", 30, 1),
        ("300 rows", 300, 1),
        ("12 groups", 120, 12),
    ]
]
DESIGNS += [
    Design(
        f"{FAMILIES[family][0]}, {n_groups} groups of {size}: gb.anova of a dispersion term",
        Measure.SIZE,
        sample_of(family, n_groups * size, n_groups=n_groups, group_sd=0.5),
        partial(dispersion_term, family),
        runs=400,
    )
    for family, n_groups, size in [("gaussian", 8, 5), ("beta", 12, 10)]
]
