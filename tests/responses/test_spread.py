"""Families with a dispersion, and dispersion=, against glmmTMB and mgcv."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from export_cases import check
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmnet_bridge as gb

FIXTURE = json.loads((Path(__file__).parents[1] / "fixtures/spread.json").read_text())
DATA = pd.DataFrame(FIXTURE["data"])

RESPONSES = {
    "gaussian": "real",
    "gamma": "size",
    "tweedie": "cost",
    "negative_binomial": "count",
    "negative_binomial_1": "count",
    "beta": "share",
    "beta_binomial": "wins + losses",
    "student_t": "wild",
}
CASES = {
    "beta_constant": ("share ~ x", {"family": "beta", "link": "cloglog"}),
    "beta_binomial_constant": ("wins + losses ~ x", {"family": "beta_binomial", "link": "probit"}),
    "inflated": ("sparse ~ x", {"family": "negative_binomial", "zero": "~ z", "dispersion": "~ z"}),
    "inflated_linear": ("sparse ~ x + (1 | g)", {"family": "negative_binomial_1", "zero": "~ z"}),
}
for name, response, family in [
    ("hurdle", "sparse", "negative_binomial"),
    ("hurdle_linear", "sparse", "negative_binomial_1"),
    ("hurdle_gamma", "amount", gb.families.Gamma("log")),
    ("hurdle_beta", "cover", "beta"),
]:
    CASES[name] = f"{response} ~ x", {"family": family, "hurdle": "~ z", "dispersion": "~ z"}
for family, response in RESPONSES.items():
    options = {"family": family, "link": "log" if family == "gamma" else None}
    CASES[f"{family} fixed"] = f"{response} ~ x", options | {"dispersion": "~ z + offset(o)"}
    CASES[f"{family} mixed"] = f"{response} ~ x + (1 | g)", options | {"dispersion": "~ z"}


def fitted(case, rows=DATA, **more):
    formula, options = CASES[case]
    if "|" in formula:
        more = {"quadrature": 1, "use_t": False} | more
    return gb.fit(formula, rows, **options | more)


@pytest.mark.parametrize("case", CASES)
def test_estimates_errors_and_likelihood_are_glmmtmbs(case):
    fit = fitted(case)
    expected = FIXTURE["fits"][case]
    params = fit.params.drop("log_df", errors="ignore")
    # glmmTMB's hurdle is the log odds of a zero, and ours of a positive response.
    signs = np.where(params.index.str.startswith("hurdle:"), -1, 1)
    assert fit.converged
    assert np.abs((signs * params - expected["params"]) / expected["errors"]).max() < 2e-3
    assert_allclose(fit.bse[params.index], expected["errors"], rtol=2e-3)
    assert fit.llf == pytest.approx(expected["llf"], abs=1e-4)
    assert_allclose(fit.predict(DATA[::50]), expected["fitted"], rtol=1e-3, atol=1e-4)
    if expected["sds"]:
        assert_allclose(fit.variance_components["sd"], expected["sds"], rtol=1e-3)
    is_mixed = "|" in CASES[case][0]
    if not (is_mixed or case.startswith("gaussian")):  # whose scale glmmTMB has changed
        dispersions = fit.predict(DATA[::50], which="dispersion")
        power = -0.5 if "gamma" in case else 1  # glmmTMB shows a coefficient of variation
        assert_allclose(dispersions**power, expected["dispersion"], rtol=1e-3)


@pytest.mark.parametrize(
    ("family", "formula", "dispersion"),
    [
        ("gaussian", "curved ~ s(x)", "~ s(z)"),
        ("beta", "share ~ s(x)", None),
        ("student_t", "curved ~ s(x)", None),
    ],
)
def test_smooths_are_mgcvs_within_a_part_of_their_errors(family, formula, dispersion):
    fit = gb.fit(formula, DATA, family=family, dispersion=dispersion)
    expected = FIXTURE["smooths"][family]
    found = fit.predict(DATA[::20], which="linear").to_numpy()
    if dispersion:
        found = np.column_stack([found, np.log(fit.predict(DATA[::20], which="dispersion"))])
    assert np.abs((found - expected["eta"]) / expected["errors"]).max() < 0.5


def test_random_dispersions_maximise_the_integrated_likelihood():
    def minus_log_likelihood(params):
        nodes, weights = special.roots_hermitenorm(60)
        mean = params[0] + params[1] * DATA.x.to_numpy()
        log_sd = params[2] + params[3] * DATA.z.to_numpy() + params[4] * nodes[:, None]
        by_row = stats.norm.logpdf(DATA["real"].to_numpy(), mean, np.exp(log_sd))
        by_group = by_row.reshape(len(nodes), DATA.g.nunique(), -1).sum(axis=2)
        return -special.logsumexp(by_group, axis=0, b=weights[:, None] / weights.sum()).sum()

    best = optimize.minimize(minus_log_likelihood, [0, 0.5, 0, 0, 0.3])
    fit = gb.fit("real ~ x", DATA, family="gaussian", dispersion="~ z + (1 | g)", quadrature=9)
    assert_allclose([*fit.params, *fit.variance_components["sd"]], best.x, atol=1e-3)
    assert fit.llf == pytest.approx(-best.fun, abs=2e-3)


def test_the_inverse_gaussian_maximises_scipys_likelihood():
    def minus_log_likelihood(params):
        mean = np.exp(params[0] + params[1] * DATA.x)
        dispersion = np.exp(params[2] + params[3] * DATA.z)
        return -stats.invgauss.logpdf(DATA["size"], mean * dispersion, scale=1 / dispersion).sum()

    best = optimize.minimize(minus_log_likelihood, [1, 0.5, -1, 0])
    fit = gb.fit("size ~ x", DATA, family="inverse_gaussian", link="log", dispersion="~ z")
    assert_allclose(fit.params, best.x, atol=1e-4)
    assert fit.llf == pytest.approx(-best.fun)


def test_a_balanced_gaussian_of_constant_dispersion_has_the_exact_intervals_and_f_test():
    rows = DATA[:12].assign(x=[0, 1] * 6, z=[0, 0, 1, 1] * 3)
    plain, modelled = (
        gb.fit("real ~ x + z", rows, family="gaussian", dispersion=each) for each in (None, "~ 1")
    )
    assert_allclose(modelled.conf_int()[:3], plain.conf_int(), rtol=1e-4)
    both = "x = 0, z = 0"
    assert modelled.wald_test(both).pvalue == pytest.approx(plain.wald_test(both).pvalue, rel=1e-6)
    conventional = gb.fit("real ~ x + z", rows, family="gaussian", dispersion="~ 1", use_t=False)
    assert_allclose(conventional.pvalues, 2 * stats.norm.sf(np.abs(modelled.tvalues)))


def test_likelihood_ratios_are_corrected_alike_for_one_fit_and_for_two():
    small, big = (
        gb.fit("share ~ x", DATA[:30], family="beta", dispersion=each) for each in (None, "~ z")
    )
    test = gb.anova(small, big).iloc[1]
    assert test["statistic"] == pytest.approx(2 * (big.llf - small.llf))
    assert test["pvalue"] > stats.chi2.sf(test["statistic"] / 1.1, 1)
    assert big.anova().loc["dispersion:z", "pvalue"] == pytest.approx(test["pvalue"], rel=1e-5)


@pytest.mark.parametrize("structure", ["", " + (1 | g)"])
@pytest.mark.parametrize(
    ("family", "slope"),
    [("gaussian", -0.5), ("student_t", -0.5), ("gamma", 1), ("tweedie", -1), ("beta", 1)],
)
def test_a_prior_weight_is_a_precision(family, slope, structure):
    rows = DATA.assign(shift=slope * np.log(DATA.trials))
    options = {"family": family, "link": "log" if family == "gamma" else None}
    formula = f"{RESPONSES[family]} ~ x{structure}"
    weighted = gb.fit(formula, rows, **options, dispersion="~ z", weights="trials")
    shifted = gb.fit(formula, rows, **options, dispersion="~ z + offset(shift)")
    assert_allclose(weighted.params, shifted.params, atol=1e-4)
    assert_allclose(weighted.conf_int(), shifted.conf_int(), atol=1e-3)
    assert_allclose(weighted.quantile_residuals(), shifted.quantile_residuals(), atol=1e-3)
    assert weighted.kl_divergence == pytest.approx(shifted.kl_divergence, rel=1e-4)


def _of_trials(params):
    mean = special.expit(params[0] + params[1] * DATA.x)
    shapes = np.exp(params[2]) * np.array([mean, 1 - mean])
    return stats.betabinom.logpmf(DATA.wins, DATA.wins + DATA.losses, *shapes)


def _of_precisions(params):
    sd = np.exp(params[2] + params[3] * DATA.z) / np.sqrt(1 + DATA.index % 4)
    return stats.norm.logpdf(DATA.real, params[0] + params[1] * DATA.x, sd)


@pytest.mark.parametrize(
    ("formula", "options", "log_likelihoods"),
    [
        ("wins + losses ~ x", {"family": "beta_binomial"}, _of_trials),
        ("real ~ x", {"family": "gaussian", "dispersion": "~ z", "weights": "w"}, _of_precisions),
    ],
)
def test_trials_and_precisions_enter_the_sandwich_and_the_scores_of_new_rows(
    formula, options, log_likelihoods
):
    rows = DATA.assign(w=1 + DATA.index % 4)
    fit = gb.fit(formula, rows, **options)
    params = fit.params.to_numpy()
    steps = 1e-5 * np.eye(len(params))
    scores = np.array([log_likelihoods(params + h) - log_likelihoods(params - h) for h in steps])
    influences = fit.cov_params().to_numpy() @ scores / 2e-5
    robust = gb.fit(formula, rows, cov_type="HC0", **options)
    assert_allclose(robust.cov_params(), influences @ influences.T, rtol=1e-5)
    deviance = fit.validate(rows[:50]).loc["deviance", "estimate"]
    assert deviance == pytest.approx(-2 * log_likelihoods(params)[:50].mean())


def test_a_beta_binomial_takes_a_proportion_with_its_trials():
    counted = gb.fit("wins + losses ~ x", DATA, family="beta_binomial")
    shares = gb.fit("I(wins / trials) ~ x", DATA, family="beta_binomial", weights="trials")
    assert_allclose(shares.tidy(), counted.tidy(), rtol=1e-7)
    assert shares.llnull == pytest.approx(counted.llnull)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ s(x)", "y ~ x + (1 | g)"])
def test_the_units_of_the_response_change_nothing(formula):
    fits = {
        unit: gb.fit(formula, DATA.assign(y=unit * DATA.wild), family="student_t", dispersion="~ z")
        for unit in (1, 1e7, 1e-6)
    }
    for unit, fit in fits.items():
        assert_allclose(fit.predict() / unit, fits[1].predict(), atol=1e-4)
        assert_allclose(fit.tvalues["dispersion:z"], fits[1].tvalues["dispersion:z"], rtol=1e-3)


def test_a_path_selects_alike_in_any_units():
    options = {"family": "gaussian", "dispersion": "~ x + z", "lambdas": [0.1]}
    one, other = (
        gb.fit_path("y ~ x + z", DATA.assign(y=unit * DATA["real"]), **options).at(0.1)
        for unit in (1, 1000)
    )
    assert one.selected == other.selected == ["x", "dispersion:z"]
    assert other.params["x"] == pytest.approx(1000 * one.params["x"], rel=1e-3)


def divergence(own, fitted):
    if hasattr(own, "pmf"):
        counts = np.arange(own.isf(1e-13) + 1)
        return special.rel_entr(own.pmf(counts), fitted.pmf(counts)).sum()
    return own.expect(lambda y: own.logpdf(y) - fitted.logpdf(y))


@pytest.mark.parametrize(
    ("family", "at_mean"),
    [
        ("beta", lambda mean, phi, row, fit: stats.beta(mean * phi, (1 - mean) * phi)),
        (
            "negative_binomial_1",
            lambda mean, phi, row, fit: stats.nbinom(mean / phi, 1 / (1 + phi)),
        ),
        ("student_t", lambda mean, phi, row, fit: stats.t(np.exp(fit.params["log_df"]), mean, phi)),
        (
            "beta_binomial",
            lambda mean, phi, row, fit: stats.betabinom(row.trials, mean * phi, (1 - mean) * phi),
        ),
    ],
)
def test_the_kl_divergence_is_from_the_distribution_whose_mean_is_the_response(family, at_mean):
    fit = fitted(f"{family} fixed")
    means = fit.predict()
    dispersions = fit.predict(which="dispersion")
    responses = means + fit.resid_response
    for row in DATA.query("count > 0 and wins > 0 and losses > 0")[:3].itertuples():
        own, of_fit = (
            at_mean(each[row.Index], dispersions[row.Index], row, fit)
            for each in (responses, means)
        )
        assert fit.kl_contributions[row.Index] == pytest.approx(divergence(own, of_fit), rel=1e-4)
    assert fit.kl_divergence == pytest.approx(fit.kl_contributions.sum(skipna=False))


@pytest.mark.parametrize("case", [case for case in CASES if "|" not in CASES[case][0]])
def test_a_rows_draws_quantiles_and_tails_agree(case):
    fit = fitted(case)
    eta = np.repeat(fit._eta[:1], 2000, axis=0)
    sizes = np.full(len(eta), 9.0 if "beta_binomial" in case else 1.0)
    distribution = fit.family.distribution(eta, sizes)
    rng = np.random.default_rng(0)
    draws = distribution.draw(rng)
    assert abs(draws.mean() - fit.predict()[0]) < 4 * stats.sem(draws)
    assert stats.kstest(distribution.tails(draws).residuals(rng), "norm").pvalue > 1e-3
    of_one = fit.family.distribution(eta[:1], sizes[:1])
    below, at, _ = of_one.tails(of_one.quantile(0.8))
    assert below - 1e-8 <= 0.8 <= below + at + 1e-8


@pytest.mark.parametrize("case", ["beta fixed", "hurdle", "hurdle_linear", "hurdle_beta"])
def test_a_fit_is_saved_and_exported(case, tmp_path):
    fit = fitted(case)
    fit.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    assert str(loaded.summary()) == str(fit.summary())
    assert_allclose(loaded.predict(DATA, "dispersion"), fit.predict(which="dispersion"))
    check(fit, DATA)


def test_effects_and_intervals_are_of_the_mean():
    fit = gb.fit("real ~ x", DATA, family="gaussian", dispersion="~ z")
    effects = fit.effects()
    assert list(effects.index) == ["x"]
    assert_allclose(effects.loc["x", ["conf_low", "conf_high"]], fit.conf_int().loc["x"])
    at_zero = fit.get_prediction({"x": [0], "z": [1]})
    assert_allclose(at_zero.conf_int()[0], fit.conf_int().loc["Intercept"])


def test_relativities_are_the_means_even_of_a_factor_that_is_in_both_formulas():
    rows = DATA.assign(band=np.where(DATA.x > 0, "high", "low"))
    fit = gb.fit("cost ~ band", rows, family="tweedie", dispersion="~ band + z")
    table = fit.relativities(base="reference")
    assert list(table.index.unique(0)) == ["(base)", "band"]
    expected = fit.tidy(exponentiate=True).loc["band[T.low]", ["estimate", "conf_low", "conf_high"]]
    assert_allclose(table.loc["band", "low"].iloc[:3], expected)


@pytest.mark.parametrize("options", [{"hidden": 8, "penalty": 0.1}, {"hidden": "auto"}])
def test_a_network_learns_a_curved_spread_from_its_own_terms(options, tmp_path):
    fit = gb.fit("curved ~ x", DATA, family="gaussian", dispersion="~ z", **options)
    truth = 0.6 * np.cos(2 * DATA.z) - 1
    assert np.std(np.log(fit.predict(which="dispersion")) - truth) < truth.std() / 2
    assert_allclose(fit.predict(DATA.assign(z=0)), fit.predict(), atol=1e-5)
    fit.save(tmp_path / "fit.gb")
    moved = gb.load(tmp_path / "fit.gb").predict(DATA.assign(x=0), "dispersion")
    assert_allclose(moved, fit.predict(which="dispersion"), rtol=1e-5)


@pytest.mark.parametrize(
    ("response", "family", "simpler"),
    [
        ("I(o > 0)", "negative_binomial_1", "poisson"),
        ("I(trials // 2) + I(trials - trials // 2)", "beta_binomial", "binomial"),
        ("trials", "student_t", "gaussian"),
    ],
)
def test_a_family_at_its_limit_says_so_and_is_the_simpler_fit(response, family, simpler):
    with pytest.warns(gb.ConvergenceWarning, match=f"Pass family='{simpler}'"):
        fit = gb.fit(f"{response} ~ x", DATA, family=family)
    expected = gb.fit(f"{response} ~ x", DATA, family=simpler)
    assert_allclose(fit.params[:2], expected.params, atol=1e-6)
    assert fit.llf == pytest.approx(expected.llf, abs=1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("cover ~ x", {"family": "beta"}, "hurdle='~ 1' to model the zeros"),
        ("I(1 - cover) ~ x", {"family": "beta"}, "quasibinomial', which allows zeros and ones"),
        ("I(0 * x + 0.5) ~ x", {"family": "beta"}, "a response that varies"),
        ("I(x > 0) ~ z", {"family": "beta_binomial"}, "several trials in a row"),
        ("share ~ x", {"family": "beta_binomial", "weights": "trials"}, "whole numbers"),
        ("count ~ x", {"family": "poisson", "dispersion": "~ z"}, "the poisson family lacks"),
        ("count ~ x", {"family": "quasipoisson", "dispersion": "~ z"}, "needs a likelihood"),
        ("count ~ x", {"family": "negative_binomial_1", "link": "sqrt"}, "needs the log link"),
        ("wild ~ (1 | g)", {"family": "student_t", "reml": True}, "by maximum likelihood"),
        ("I(2 * x) ~ x", {"family": "gaussian", "dispersion": "~ z"}, "variance goes to zero"),
        (
            "count ~ x",
            {"family": gb.families.NegativeBinomial(theta=2), "dispersion": "~ z"},
            "models theta",
        ),
        (
            "cost ~ x",
            {"family": gb.families.Tweedie(power="auto"), "dispersion": "~ z"},
            "needs a given power",
        ),
        (
            "real ~ x",
            {"family": "gaussian", "dispersion": "~ z", "absorb": "panel"},
            "more bias than can be corrected",
        ),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_a_way_out(formula, options, message):
    with pytest.raises(ValueError, match=message):
        gb.fit(formula, DATA.assign(panel=DATA.index // 5), **options)


@pytest.mark.parametrize(
    ("family", "response", "mirrored"),
    [
        ("binomial", "wins + losses", "losses + wins"),
        ("beta", "share", "I(1 - share)"),
        ("ordinal", "I(wins // 8)", "I(-(wins // 8))"),
    ],
)
def test_the_loglog_link_mirrors_the_complementary_one(family, response, mirrored):
    fit = gb.fit(f"{response} ~ x", DATA, family=family, link="loglog")
    mirror = gb.fit(f"{mirrored} ~ x", DATA, family=family, link="cloglog")
    assert fit.tvalues["x"] == pytest.approx(-mirror.tvalues["x"])
    assert fit.llf == pytest.approx(mirror.llf)


def test_a_summary_says_that_the_divergence_at_a_fitted_dispersion_measures_no_fit():
    for formula in ("real ~ 1", "real ~ x"):
        fit = gb.fit(formula, DATA, family="gaussian", dispersion="~ z")
        assert fit.kl_divergence == pytest.approx(len(DATA) / 2)
        assert fit.deviance == pytest.approx(len(DATA))
        assert "need not have a lower deviance" in " ".join(str(fit.summary()).split())


def test_the_deviances_are_twice_the_divergences_at_the_fitted_dispersion(tmp_path):
    fit = gb.fit("count ~ x", DATA, family="negative_binomial", dispersion="~ 1")
    plain = gb.fit("count ~ x", DATA, family="negative_binomial")
    fit.save(tmp_path / "fit")
    for each in (fit, gb.load(tmp_path / "fit")):
        assert_allclose(
            [each.deviance, each.null_deviance], [plain.deviance, plain.null_deviance], rtol=1e-6
        )
    assert gb.anova(gb.fit("count ~ 1", DATA, family=fit.family, dispersion="~ 1"), fit)[
        "statistic"
    ].iloc[1] == pytest.approx(2 * (fit.llf - fit.llnull))


def test_a_hurdles_divergence_adds_those_of_its_parts():
    fit = gb.fit("cover ~ x", DATA, family="beta", hurdle="~ z")
    crossing = gb.fit("I(cover > 0) ~ z", DATA)
    amounts = gb.fit("cover ~ x", DATA[DATA.cover > 0], family="beta")
    for name in ("kl_divergence", "deviance", "null_deviance"):
        parts = getattr(crossing, name) + getattr(amounts, name)
        assert getattr(fit, name) == pytest.approx(parts, rel=1e-6)


def held_out(fits, test):
    return gb.compare(dict(enumerate(fits)), test=test).table["cv_deviance"].to_numpy() / -2


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_compare_scores_each_family_by_its_own_likelihood(order):
    training, test = DATA[::2], DATA[1::2]

    def check_pair(formula, plain, wider, log_densities):
        fits = [gb.fit(formula, training, family=family) for family in (plain, wider)]
        means = [fit.predict(test) for fit in fits]
        expected = np.mean(log_densities(fits, *means, fits[1].predict(test, "dispersion")), axis=1)
        assert_allclose(held_out(fits[order], test), expected[order], rtol=1e-9)

    trials = test.wins + test.losses
    check_pair(
        "wins + losses ~ x",
        "binomial",
        "beta_binomial",
        lambda _, p, q, phi: [
            stats.binom.logpmf(test.wins, trials, p),
            stats.betabinom.logpmf(test.wins, trials, q * phi, (1 - q) * phi),
        ],
    )
    check_pair(
        "count ~ x",
        "poisson",
        "negative_binomial_1",
        lambda _, m, n, phi: [
            stats.poisson.logpmf(test["count"], m),
            stats.nbinom.logpmf(test["count"], n / phi, 1 / (1 + phi)),
        ],
    )
    check_pair(
        "wild ~ x",
        "gaussian",
        "student_t",
        lambda fits, m, n, scale: [
            stats.norm.logpdf(test.wild, m, np.sqrt(fits[0].scale)),
            stats.t.logpdf(test.wild, np.exp(fits[1].params["log_df"]), n, scale),
        ],
    )


def test_compare_averages_a_likelihood_over_the_effects_of_new_groups():
    is_new = DATA.g.isin(DATA.g.unique()[:3])
    test = DATA[is_new]
    plain, spread = (
        gb.fit("real ~ x + (1 | g)", DATA[~is_new], family="gaussian", dispersion=terms)
        for terms in (None, "~ z")
    )
    variances = plain.scale, spread.predict(test, "dispersion") ** 2
    expected = [
        stats.norm.logpdf(
            test.real,
            fit.predict(test, random=False),
            np.sqrt(variance + fit.variance_components["sd"].iloc[0] ** 2),
        ).mean()
        for fit, variance in zip((plain, spread), variances, strict=True)
    ]
    assert_allclose(held_out([plain, spread], test), expected, rtol=1e-7)
    by_folds = gb.compare({"plain": plain, "spread": spread}, folds=2)
    assert "its own distribution" in " ".join(str(by_folds.summary()).split())


def test_notes_and_advice_speak_of_a_dispersion_formula_only_where_there_can_be_one():
    assert "marked dispersion" not in str(gb.table({"beta": fitted("beta_constant")}))
    assert "marked dispersion" in str(gb.table({"beta": fitted("beta fixed")}))
    fits = {
        family: gb.fit("count ~ x", DATA, family=family)
        for family in ("negative_binomial_1", "quasipoisson")
    }
    with pytest.raises(ValueError, match=r"as the baseline\.$"):
        gb.compare(fits)


def test_a_plot_of_terms_names_the_scale_of_each():
    axes = gb.plots.terms(gb.fit("real ~ x", DATA, family="gaussian", dispersion="~ z"))
    labels = [ax.get_ylabel() for ax in axes]
    assert labels == ["Contribution to the mean", "Contribution to the log standard\ndeviation"]


def test_a_mixed_fit_survives_a_dispersion_that_runs_to_its_limit():
    rng = np.random.default_rng(5)
    rows = pd.DataFrame({"x": rng.normal(size=120), "g": np.arange(120) % 12})
    rows["y"] = rng.poisson(np.exp(1 + 0.4 * rows.x + rng.normal(0, 0.5, 12)[rows.g]))
    with pytest.warns(gb.ConvergenceWarning, match="no overdispersion"):
        fit = gb.fit("y ~ x + (1 | g)", rows, family="negative_binomial_1")
    assert fit.llf == pytest.approx(gb.fit(fit.formula, rows, family="poisson").llf, abs=1e-3)
