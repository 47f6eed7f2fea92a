"""Marginal means, several contrasts, whole curves and pooled fits."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers, rejects

POINTS = np.linspace(0.02, 0.98, 25)
CURVES = {
    "a line": lambda x: x,
    "a faint curve": lambda x: x + 0.25 * np.sin(2 * np.pi * x),
    "a faint ripple": lambda x: 0.25 * np.sin(4 * np.pi * x),
    "a wave": lambda x: np.sin(2 * np.pi * x),
    "a narrow peak": lambda x: 2 * np.exp(-(((x - 0.5) / 0.1) ** 2)),
}
NEW = pd.DataFrame({"x": [-1.5, 0, 1.5]})


def unequal_arms(rng, family):
    """Five arms that do not differ, of unequal size and confounded with a second factor."""
    arm = np.repeat(np.arange(5), np.array([6, 6, 8, 12, 16]) * (1 if family == "gaussian" else 5))
    late = rng.random(len(arm)) < 0.3 + 0.1 * arm
    y = late + rng.normal(size=len(arm)) if family == "gaussian" else rng.binomial(1, expit(late))
    table = pd.DataFrame({"y": y, "arm": arm, "late": late})
    return gb.fit("y ~ C(arm) + late", table, family=family)


def split_plot(rng):
    """Twelve subjects in three arms, with two periods and a fifth of the rows missing."""
    subject = np.repeat(np.arange(12), 6)
    late = np.tile([False, True], 36)
    arm = subject % 3
    # The arms differ in each period, but not on average over the two.
    y = (arm - 1) * (late - 0.5) + rng.normal(size=12)[subject] + rng.normal(size=72)
    table = pd.DataFrame({"y": y, "arm": arm, "late": late, "subject": subject})
    table = table[rng.random(72) > 0.4 * late]
    return gb.fit("y ~ C(arm) * late + (1 | subject)", table, family="gaussian")


def any_contrast_rejects(fit, contrast):
    return rejects(fit.means("arm", contrast=contrast)["pvalue"].min())


def means_cover(fit):
    means = fit.means("arm")
    return covers(means["conf_low"], means["conf_high"], 0)


def type_three_rejects(fit):
    return rejects(fit.anova(type=3).loc["C(arm)", "pvalue"])


def smooth(rng, curve, family):
    x = np.linspace(0, 1, 200 if family == "gaussian" else 600)
    eta = CURVES[curve](x)
    y = eta + rng.normal(size=len(x)) if family == "gaussian" else rng.binomial(1, expit(eta))
    fit = gb.fit("y ~ s(x)", {"y": y, "x": x}, family=family)
    return fit, fit.family.link.inverse(CURVES[curve](POINTS))


def band_covers(sample):
    fit, truth = sample
    band = fit.effect_curve("x", POINTS, simultaneous=True)
    return covers(band["conf_low"], band["conf_high"], truth).min()


def class_probabilities(x, family):
    x = np.asarray(x)[:, None]
    if family == "ordinal":
        return np.diff(expit(np.array([-2, 0, 1.5]) - x), prepend=0, append=1)
    return softmax(np.array([0, -0.5, -1.5]) + x * np.array([0, 0.8, -0.6]), axis=1)


def classes(rng, family, n_rows, **options):
    x = rng.normal(size=n_rows)
    below = class_probabilities(x, family).cumsum(axis=1)
    y = (rng.random((n_rows, 1)) > below[:, :-1]).sum(axis=1)
    fit = gb.fit("y ~ x", {"y": y, "x": x}, family=family, **options)
    return fit, class_probabilities(NEW["x"], family)


def predictions_cover(sample):
    fit, truth = sample
    limits = fit.get_prediction(NEW).conf_int()
    return covers(limits[..., 0], limits[..., 1], truth).ravel()


def imputations(rng, n_rows=150, count=5):
    """Draw tables whose x is missing in two rows of five, and impute it from its posterior."""
    x, z, noise = rng.normal(size=(3, n_rows))
    y = x + noise
    is_missing = rng.random(n_rows) < 0.4
    design = np.column_stack([np.ones(n_rows), y, z])
    known = design[~is_missing]
    coefs, (squares,), *_ = np.linalg.lstsq(known, x[~is_missing], rcond=None)
    root = np.linalg.cholesky(np.linalg.inv(known.T @ known))
    tables = []
    for _ in range(count):
        sigma = np.sqrt(squares / rng.chisquare(len(known) - 3))
        drawn = design @ (coefs + sigma * root @ rng.normal(size=3))
        drawn += sigma * rng.normal(size=n_rows)
        tables.append(pd.DataFrame({"y": y, "x": np.where(is_missing, drawn, x), "z": z}))
    return tables


def pooled(formula, tables):
    return gb.pool(gb.fit(formula, table, family="gaussian") for table in tables)


def pooled_predictions_cover(tables):
    return predictions_cover((pooled("y ~ x", tables), NEW["x"]))


def pooled_noise_is_better(tables):
    fits = {"x": pooled("y ~ x", tables), "with noise": pooled("y ~ x + z", tables)}
    return gb.compare(fits).table.loc["with noise", "verdict"] == "better"


def pooled_smooth_rejects(tables):
    """The imputed x is the response here, and `z` has no effect on it."""
    return rejects(pooled("x ~ y + s(z)", tables).anova().loc["s(z)", "pvalue"])


def equally_good_models(rng):
    """Each of seven models has the exact slope of one of seven variables that matter equally."""
    rows = pd.DataFrame(rng.normal(size=(200, 7)), columns=list("abcdefg"))
    fits = {
        name: gb.fit(f"y ~ 0 + {name}", rows.assign(y=rows[name]), family="gaussian")
        for name in rows
    }
    return fits, rows.assign(y=rows.sum(axis=1) + rng.normal(size=len(rows)))


def any_verdict(sample):
    fits, rows = sample
    return gb.compare(fits, test=rows).table["verdict"].isin(["better", "worse"]).any()


def pooled_deviance_covers(tables):
    fit = pooled("y ~ x", tables)
    intercept, slope = fit.params
    row = fit.validate(bootstrap=25).loc["deviance"]
    return covers(row["conf_low"], row["conf_high"], 1 + intercept**2 + (slope - 1) ** 2)


def pooled_ratios_cover(tables):
    """The response is x, shifted to be positive, and its true mean is the same in every row."""
    counts = [table.assign(x=table["x"] + 10, high=table["z"] > 0) for table in tables]
    counts = [table.assign(known=10.0) for table in counts]
    fit = pooled("x ~ 0 + offset(known) + z:high", counts)
    table = fit.actual_expected("high")
    truth = 10 * table["exposure"] / table["expected"]
    return covers(table["conf_low"], table["conf_high"], truth)


DESIGNS = [
    *(
        Design(
            f"{name}'s test of five unequal arms, {family}: any contrast",
            Measure.SIZE,
            partial(unequal_arms, family=family),
            partial(any_contrast_rejects, contrast=contrast),
            runs=600,
        )
        for name, contrast in (("Tukey", "pairwise"), ("Dunnett", "reference"))
        for family in ("gaussian", "binomial")
    ),
    Design("Split plot, 12 subjects: marginal means", Measure.COVERAGE, split_plot, means_cover),
    Design(
        "Split plot, 12 subjects: Tukey's test, any pair",
        Measure.SIZE,
        split_plot,
        partial(any_contrast_rejects, contrast="pairwise"),
        runs=500,
    ),
    Design("Split plot, 12 subjects: type III test", Measure.SIZE, split_plot, type_three_rejects),
    *(
        Design(
            f"Simultaneous band of s(x), {family}: the whole of {curve}",
            Measure.COVERAGE,
            partial(smooth, curve=curve, family=family),
            band_covers,
            runs=300,
        )
        for family in ("gaussian", "binomial")
        for curve in CURVES
        if family == "gaussian" or curve in ("a faint ripple", "a narrow peak")
    ),
    *(
        Design(
            f"Probabilities of classes, {family}, {n_rows} rows",
            Measure.COVERAGE,
            partial(classes, family=family, n_rows=n_rows),
            predictions_cover,
        )
        for family, n_rows in (("multinomial", 150), ("ordinal", 80))
    ),
    *(
        Design(
            f"Probabilities of classes, {family} network, 400 rows",
            Measure.COVERAGE,
            partial(classes, family=family, n_rows=400, hidden=3),
            predictions_cover,
            runs=60,
        )
        for family in ("multinomial", "ordinal")
    ),
    Design(
        "Five imputations: predictions",
        Measure.COVERAGE,
        imputations,
        pooled_predictions_cover,
        runs=500,
    ),
    Design(
        "Five imputations: the test of a smooth",
        Measure.SIZE,
        imputations,
        pooled_smooth_rejects,
        runs=300,
    ),
    Design(
        "compare() of seven equally good models: any verdict",
        Measure.SIZE,
        equally_good_models,
        any_verdict,
        runs=300,
    ),
    Design(
        "Five imputations: actual over expected",
        Measure.COVERAGE,
        imputations,
        pooled_ratios_cover,
        runs=200,
    ),
    Design(
        "Five imputations: compare() finds a gain from noise",
        Measure.SIZE,
        imputations,
        pooled_noise_is_better,
        runs=80,
    ),
    Design(
        "Five imputations: deviance corrected for optimism",
        Measure.COVERAGE,
        imputations,
        pooled_deviance_covers,
        runs=60,
    ),
]
