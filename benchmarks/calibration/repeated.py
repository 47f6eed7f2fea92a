"""Repeated measures with dropout, and GEE with few subjects"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import glmnet_bridge as gb
from benchmarks.calibration import Design, Measure, covers, rejects

N_VISITS = 4
LAGS = np.abs(np.subtract.outer(range(N_VISITS), range(N_VISITS)))
SDS = np.sqrt(1 + np.arange(N_VISITS) / 2)
COVARIANCES = {
    "exchangeable(id)": 0.5 ** (LAGS > 0),
    "ar1(visit | id)": 0.6**LAGS,
    "unstructured(visit | id)": (0.3 + 0.7 * 0.5**LAGS) * SDS * SDS[:, None],
}
EXCHANGEABLE, AR1, UNSTRUCTURED = COVARIANCES
MARGINALS = {
    "beta": stats.beta(3, 5),
    "beta_binomial": stats.betabinom(10, 2, 3),
    "negative_binomial_1": stats.nbinom(3, 0.4),
    "student_t": stats.t(4),
}
TRIAL = "y ~ base + arm * C(visit)"


def visits(n_subjects, covariance, rng):
    """Return complete visits, in two arms that do not differ, with each row's `noise`."""
    noise = rng.multivariate_normal(np.zeros(N_VISITS), covariance, n_subjects)
    subject, visit = np.divmod(np.arange(noise.size), N_VISITS)
    base = rng.normal(size=n_subjects)[subject]
    columns = {"id": subject, "visit": visit, "arm": subject % 2, "base": base}
    return pd.DataFrame(columns | {"noise": noise.ravel()})


def trial(n_subjects, correlation, rng):
    """About 30% drop out, mostly after a high response: they are missing at random."""
    rows = visits(n_subjects, COVARIANCES[correlation], rng)
    leaves = pd.Series(rng.random(len(rows)) < np.where(rows.noise > 0, 0.2, 0.04))
    has_left = leaves.groupby(rows.id).cumsum() > leaves
    return rows.assign(y=rows.base / 2 + rows.noise)[~has_left]


def gaussian(correlation, rows, formula=TRIAL):
    return gb.fit(formula, rows, family="gaussian", correlation=correlation)


def last_difference(correlation, rows):
    fit = gaussian(correlation, rows)
    return rejects(fit.means("arm", at={"visit": N_VISITS - 1}, contrast="pairwise")["pvalue"])


def last_means(correlation, rows):
    means = gaussian(correlation, rows).means("arm", at={"visit": N_VISITS - 1, "base": 0})
    return covers(means["conf_low"], means["conf_high"], 0)


def new_subjects(rows):
    """Return the chance that a new subject's response at each visit lies within its interval."""
    new = {"base": 0, "arm": 0, "visit": np.arange(N_VISITS)}
    limits = gaussian(UNSTRUCTURED, rows).predict_interval(new)
    return stats.norm.cdf(limits["upper"] / SDS) - stats.norm.cdf(limits["lower"] / SDS)


def interaction(correlation, rows):
    return rejects(gaussian(correlation, rows).anova().loc["arm:C(visit)", "pvalue"])


def nested_terms(rows):
    small = gaussian(UNSTRUCTURED, rows, "y ~ base + arm + C(visit)")
    return rejects(gb.anova(small, gaussian(UNSTRUCTURED, rows))["pvalue"].iloc[1])


def nested_structures(rows):
    return rejects(gb.anova(gaussian(AR1, rows), gaussian(UNSTRUCTURED, rows))["pvalue"].iloc[1])


def outcomes(n_subjects, family, rng):
    """Binary responses or overdispersed counts, with 15% of the visits missed by chance."""
    rows = visits(n_subjects, 0.3 + 0.7 * 0.5**LAGS, rng)
    distribution = stats.bernoulli(0.4) if family == "binomial" else stats.nbinom(3, 0.5)
    rows["y"] = distribution.ppf(stats.norm.cdf(rows.noise))
    return rows[rng.random(len(rows)) > 0.15]


def gee(family, correlation, rows, **options):
    fit = gb.fit("y ~ arm + base + visit", rows, family=family, correlation=correlation, **options)
    return rejects(fit.pvalues[["arm", "base", "visit"]])


def gee_joint(rows, **options):
    fit = gb.fit("y ~ arm + C(visit)", rows, correlation=EXCHANGEABLE, **options)
    return rejects(fit.anova().loc["C(visit)", "pvalue"])


def dispersed_outcomes(n_subjects, family, rng):
    """Responses of a family with dispersion coefficients, on which no predictor has an effect."""
    rows = visits(n_subjects, 0.3 + 0.7 * 0.5**LAGS, rng)
    rows["y"] = MARGINALS[family].ppf(stats.norm.cdf(rows.noise))
    return rows[rng.random(len(rows)) > 0.15]


def dispersed_gee(family, rows):
    response = "y + I(10 - y)" if family == "beta_binomial" else "y"
    formula = f"{response} ~ arm + base + visit"
    fit = gb.fit(formula, rows, family=family, dispersion="~ arm", correlation=EXCHANGEABLE)
    return fit.pvalues


def of_mean(family, rows):
    return rejects(dispersed_gee(family, rows)[["arm", "base", "visit"]])


def of_dispersion(family, rows):
    return rejects(dispersed_gee(family, rows)["dispersion:arm"])


def clustered_dispersion(n_arms, rows):
    rows = rows.assign(arm=rows.id % n_arms)
    fit = gb.fit("noise ~ C(arm)", rows, family="gaussian", dispersion="~ C(arm)", cluster="id")
    return rejects(fit.wald_test(np.eye(2 * n_arms)[n_arms + 1 :]).pvalue)


def curves(family, rng):
    """A real curve in x, beside `base` and `idle`, which vary between and within subjects."""
    rows = visits(40, COVARIANCES[AR1], rng)
    rows["x"], rows["idle"] = rng.uniform(-2, 2, (2, len(rows)))
    rows["truth"] = np.sin(1.5 * rows.x)
    latent = rows.truth + rows.noise
    return rows.assign(y=latent if family == "gaussian" else latent > 0)


def idle_curve(family, name, rows):
    link = "identity" if family == "gaussian" else "probit"
    fit = gb.fit(f"y ~ s(x) + s({name})", rows, family=family, link=link, correlation=AR1)
    return rejects(fit.smooths.loc[f"s({name})", "pvalue"])


def curve_band(family, rows):
    link = "identity" if family == "gaussian" else "probit"
    fit = gb.fit("y ~ s(x)", rows, family=family, link=link, correlation=AR1)
    return covers(*np.transpose(fit.get_prediction(rows, "linear").conf_int()), rows.truth)


def name_of(correlation):
    return correlation.partition("(")[0]


DESIGNS = [
    Design(
        f"Gaussian, {name_of(correlation)}, {n} subjects: {label}",
        measure,
        partial(trial, n, correlation),
        partial(quantity, correlation),
        runs=2000 if n == 20 else 1000,
    )
    for correlation, n in [(UNSTRUCTURED, 20), (UNSTRUCTURED, 40), (AR1, 12), (EXCHANGEABLE, 12)]
    for label, measure, quantity in [
        ("arms at the last visit", Measure.SIZE, last_difference),
        ("means at the last visit", Measure.COVERAGE, last_means),
        ("arm by visit", Measure.SIZE, interaction),
    ]
]
DESIGNS += [
    Design(
        "Gaussian, unstructured, 20 subjects: a new subject's responses",
        Measure.COVERAGE,
        partial(trial, 20, UNSTRUCTURED),
        new_subjects,
        runs=300,
    ),
    Design(
        "Gaussian, unstructured, 24 subjects: likelihood ratio of arm by visit",
        Measure.SIZE,
        partial(trial, 24, UNSTRUCTURED),
        nested_terms,
        runs=600,
    ),
    Design(
        "Gaussian, 40 subjects: likelihood ratio of ar1 against unstructured",
        Measure.SIZE,
        partial(trial, 40, AR1),
        nested_structures,
    ),
]
DESIGNS += [
    Design(
        f"GEE, {family}, {name_of(correlation)}, {n} subjects: coefficients",
        Measure.SIZE,
        partial(outcomes, n, family),
        partial(gee, family, correlation),
        partial(gee, family, correlation, cov_type="HC0"),
        runs=500,
    )
    for family in ("binomial", "poisson")
    for correlation, n in [(EXCHANGEABLE, 12), (EXCHANGEABLE, 30), (AR1, 12), (UNSTRUCTURED, 20)]
]
DESIGNS.append(
    Design(
        "GEE, binomial, exchangeable, 20 subjects: joint test of the visits",
        Measure.SIZE,
        partial(outcomes, 20, "binomial"),
        gee_joint,
        partial(gee_joint, cov_type="HC0"),
        runs=500,
    )
)
DESIGNS += [
    Design(
        f"GEE with dispersion=, {family}, 30 subjects: {label}",
        Measure.SIZE,
        partial(dispersed_outcomes, 30, family),
        partial(test, family),
        runs=400,
    )
    for family in MARGINALS
    for label, test in [("the mean", of_mean), ("the dispersion", of_dispersion)]
]
DESIGNS += [
    Design(
        f"Gaussian with dispersion= and cluster=, {n} subjects: the dispersions of {n_arms} arms",
        Measure.SIZE,
        partial(visits, n, COVARIANCES[AR1]),
        partial(clustered_dispersion, n_arms),
    )
    for n, n_arms in [(12, 2), (32, 4)]
]
DESIGNS += [
    Design(
        f"Curves, {family}, ar1, 40 subjects: {label}",
        measure,
        partial(curves, family),
        ask,
        runs=300,
    )
    for family in ("gaussian", "binomial")
    for label, measure, ask in [
        ("a curve between subjects", Measure.SIZE, partial(idle_curve, family, "base")),
        ("a curve within subjects", Measure.SIZE, partial(idle_curve, family, "idle")),
        ("the curve's band", Measure.COVERAGE, partial(curve_band, family)),
    ]
]
