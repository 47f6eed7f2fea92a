"""Marginal means against emmeans, and the corrections of their contrasts."""

import itertools

import numpy as np
import pandas as pd
import pytest
from means_cases import DATA, R
from numpy.testing import assert_allclose
from reporting_cases import IMPUTED
from saved_models import FOLDER, ROWS
from scipy import stats

import glmnet_bridge as gb
from glmnet_bridge.inference.tests.largest import LargestT

GAUSSIAN = {"family": "gaussian"}
HOLED = {"data": DATA.query("not (a == 'r' and b == 'v')"), **GAUSSIAN}
#: The formula, the options of the fit, and the arguments of means().
CASES = {
    "gaussian": ("y ~ a * b + c + x + flag", GAUSSIAN, {}),
    "by": ("y ~ a * b + c + x + flag", GAUSSIAN, {"by": "b"}),
    "at": ("y ~ a * b + c + x + flag", GAUSSIAN, {"at": {"x": 2, "c": ["k", "m"]}}),
    "numeric": ("y ~ a * x + I(x**2)", GAUSSIAN, {"variable": "x", "at": {"x": [0, 1, 2]}}),
    "logit": ("ill ~ a * b + x", {}, {}),
    "probit": ("ill ~ a + b + x", {"link": "probit"}, {}),
    "rate": ("count ~ a + b + x", {"family": "poisson", "exposure": "years"}, {}),
    "logged": ("log(cost) ~ a * b + x", GAUSSIAN, {}),
    "mixed": ("z ~ arm * b + x + (1 | id)", GAUSSIAN, {"variable": "arm"}),
    "additive": ("y ~ a + b + s(x)", GAUSSIAN, {}),
    "latent": ("grade ~ a * b + x", {"family": "ordinal"}, {}),
    "inflated": ("visits ~ a + b + x", {"family": "poisson", "zero": "~ b"}, {}),
    "empty_cell": ("y ~ a * b + c", HOLED, {}),
    "beside_empty_cell": ("y ~ a * b + c", HOLED, {"variable": "c"}),
}
pytestmark = pytest.mark.filterwarnings("ignore::glmnet_bridge.AliasingWarning")
undetermined = pytest.mark.filterwarnings("ignore:The data do not determine")


def fit_of(name):
    formula, options, _ = CASES[name]
    return gb.fit(formula, **{"data": DATA, **options})


def means_of(name, fit=None, **options):
    return (fit or fit_of(name)).means(**{"variable": "a", **CASES[name][2], **options})


def assert_same(table, wanted, atol=2e-5):
    wanted = np.array(wanted, dtype=object).astype(float)[:, : table.shape[1]]
    is_known = ~np.isnan(wanted[:, 0])
    assert table["estimate"].notna().tolist() == is_known.tolist()
    wanted[np.isnan(wanted[:, 2]), 2] = np.inf  # which JSON lacks
    # Satterthwaite's degrees of freedom come from numerical derivatives, both here and in R.
    is_satterthwaite = (table["df"].dropna() < 20).any()
    assert_allclose(table[is_known], wanted[is_known], 1e-3 if is_satterthwaite else 2e-4, atol)


@undetermined
@pytest.mark.parametrize("name", CASES)
def test_means_and_contrasts_are_emmeans(name):
    fit = fit_of(name)
    wanted = R["means"][name]
    which = "mean" if name == "inflated" else "linear"
    if name == "inflated":  # whose limits are made for the log of the mean
        assert_same(means_of(name, fit).iloc[:, :3], wanted["mean"])
    else:
        assert_same(means_of(name, fit, which=which), wanted["linear"])
    pairs = means_of(name, fit, which=which, contrast="pairwise", correction=None)
    assert_same(pairs, wanted["plain"])
    if name != "empty_cell":  # where emmeans counts the level that has no estimate
        assert_same(means_of(name, fit, which=which, contrast="pairwise"), wanted["tukey"])
    if name not in ("empty_cell", "mixed"):  # whose degrees of freedom R rounds down here
        # R finds this quantile by simulation, to about three digits.
        against_first = means_of(name, fit, which=which, contrast="reference")
        assert_same(against_first, wanted["dunnett"], atol=3e-3)


@pytest.mark.parametrize("name", ["logit", "probit", "rate", "logged"])
def test_means_are_carried_through_the_link(name):
    which = "geometric" if name == "logged" else "mean"
    assert_same(means_of(name, which=which), R["means"][name]["mean"])


@pytest.mark.parametrize(("name", "which"), [("logit", "mean"), ("logged", "geometric")])
def test_contrasts_of_logs_are_ratios(name, which):
    table = means_of(name, which=which, contrast="pairwise")
    assert table.index.tolist() == ["q vs p", "r vs p", "r vs q"]
    logs = table.assign(**np.log(table[["estimate", "conf_low", "conf_high"]]))
    assert_same(logs, R["means"][name]["tukey"])


@pytest.mark.parametrize(
    ("family", "formula"), [("ordinal", "grade ~ a * b + x"), ("multinomial", "grade ~ a + b + x")]
)
def test_classes_have_mean_probabilities(family, formula):
    table = gb.fit(formula, DATA, family=family).means("a")
    assert table.index.names == ["class", "a"]
    assert_allclose(table.iloc[:, :2], [row[:2] for row in R["probabilities"][family]], rtol=2e-4)
    assert table["conf_low"].min() > 0


def test_the_coding_of_factors_does_not_matter():
    plain = gb.fit("y ~ a * b + C(flag) + x", DATA, **GAUSSIAN).means("a")
    for terms in ("C(a, Sum) * C(b, Helmert) + flag + x", "0 + a:b + I(flag == 1) + scale(x)"):
        assert_allclose(gb.fit(f"y ~ {terms}", DATA, **GAUSSIAN).means("a"), plain)
    centred = DATA.assign(flag=DATA.flag - 0.5)
    assert_allclose(gb.fit("y ~ a * b + flag + x", centred, **GAUSSIAN).means("a"), plain)


def test_bands_are_levels():
    labelled = DATA.assign(part=pd.cut(DATA.x, [-9, 0.505, 1.505, 9]).astype(str))
    banded = gb.fit("y ~ a * band(x, [0.505, 1.505])", DATA, **GAUSSIAN)
    plain = gb.fit("y ~ a * part", labelled, **GAUSSIAN)
    assert_allclose(banded.means("a"), plain.means("a"))
    assert_allclose(banded.means("x"), plain.means("part"))


def test_a_date_is_held_at_its_mean():
    dated = DATA.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.id, "D"))
    wanted = gb.fit("y ~ a + id", DATA, **GAUSSIAN).means("a")
    assert_allclose(gb.fit("y ~ a + day", dated, **GAUSSIAN).means("a"), wanted)


def test_many_factors_need_no_full_grid():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({f"g{k}": rng.choice(list("abcdefgh"), 500) for k in range(12)})
    fit = gb.fit("y ~ " + " + ".join(table), table.assign(y=rng.normal(size=500)), **GAUSSIAN)
    wanted = fit.params["Intercept"] + fit.params[8:].sum() / 8
    assert fit.means("g0").loc["a", "estimate"] == pytest.approx(wanted)


def test_frequency_weights_are_repeated_rows():
    repeated = DATA.loc[DATA.index.repeat(DATA.grade)]
    weighted = gb.fit("ill ~ a + x", DATA, freq_weights="grade")
    assert_allclose(weighted.means("a"), gb.fit("ill ~ a + x", repeated).means("a"), rtol=1e-6)


@pytest.mark.parametrize("name", ["logit", "mixed", "additive"])
def test_a_loaded_fit_needs_no_rows(name, tmp_path):
    fit_of(name).save(tmp_path / "fit.gb")
    assert_allclose(means_of(name, gb.load(tmp_path / "fit.gb")), means_of(name))


def test_an_older_file_needs_its_rows_or_values():
    file = FOLDER / "0.2.0" / "glm.gb"
    with pytest.raises(gb.DataError, match="does not hold the mean"):
        gb.load(file).means("g")
    at = {name: ROWS[name].mean() for name in ("x", "z", "t")}
    assert_allclose(gb.load(file, data=ROWS).means("g"), gb.load(file).means("g", at=at))


def test_pooled_means_follow_rubins_rules():
    pooled = gb.pool(gb.fit("y ~ g + age + smoke", table) for table in IMPUTED)
    at = {"age": np.mean([table.age.mean() for table in IMPUTED])}
    tables = [fit.means("g", at=at, which="linear") for fit in pooled.fits]
    estimates = np.array([table["estimate"] for table in tables])
    within = np.mean([table["std_error"] ** 2 for table in tables], axis=0)
    table = pooled.means("g", which="linear")
    assert_allclose(table["estimate"], estimates.mean(axis=0))
    assert_allclose(table["std_error"] ** 2, within + 7 / 6 * estimates.var(axis=0, ddof=1))
    ratios = pooled.means("g", contrast="reference", correction=None)
    wanted = pooled.tidy(exponentiate=True).iloc[1:3]
    assert_allclose(ratios.drop(columns="df"), wanted[ratios.columns.drop("df")])


def test_a_network_averages_its_predictions():
    fit = gb.fit("y ~ a + b + c + x", DATA, hidden=2, penalty=1, **GAUSSIAN)
    grid = pd.DataFrame(itertools.product("pqr", "uv", "klmn"), columns=["a", "b", "c"])
    wanted = fit.predict(grid.assign(x=DATA.x.mean())).groupby(grid.a).mean()
    assert_allclose(fit.means("a")["estimate"], wanted)


def test_absorbed_effects_and_matched_sets_have_contrasts():
    absorbed = gb.fit("y ~ a * b + x", DATA, absorb="c", **GAUSSIAN)
    dummies = gb.fit("y ~ a * b + x + c", DATA, **GAUSSIAN)
    assert_allclose(
        absorbed.means("a", contrast="pairwise"), dummies.means("a", contrast="pairwise")
    )
    matched = gb.fit("ill ~ a + x + strata(id)", DATA)
    ratios = matched.means("a", contrast="reference")["estimate"]
    assert_allclose(ratios, np.exp(matched.params[:2]))
    for fit in (absorbed, matched):
        with pytest.raises(ValueError, match="Pass contrast="):
            fit.means("a")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correction": "tukey"}, "Pass contrast="),
        ({"contrast": "reference", "correction": "tukey"}, "correction='dunnett'"),
        ({"variable": "x", "contrast": "pairwise"}, "List them in at="),
        ({"by": "a"}, "different variables"),
        ({"by": "arm"}, "not a variable of the model"),
        ({"at": {"x": []}}, "some values"),
        ({"at": {"c": ["k", "new"]}}, "new"),
        ({"which": "geometric"}, r"log\(y\)"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        means_of("gaussian", **options)


def test_effects_take_the_same_corrections():
    fit = gb.fit("y ~ c + x", DATA, **GAUSSIAN)
    for contrast, correction in (("pairwise", "tukey"), ("reference", "dunnett")):
        columns = ["estimate", "conf_low", "pvalue"]
        effects = fit.effects("c", contrast=contrast, correction=correction)
        assert_allclose(effects[columns], fit.means("c", contrast=contrast)[columns], rtol=1e-5)


@pytest.mark.parametrize(("n_means", "df"), [(3, 2), (5, 8.5), (20, 60), (4, np.inf)])
def test_the_largest_pair_is_the_studentised_range(n_means, df):
    largest = LargestT.of_pairs(n_means * (n_means - 1) // 2)
    for statistic in (0.5, 2.5, 4.5):
        wanted = stats.studentized_range.sf(statistic * 2**0.5, n_means, df)
        assert largest.pvalue(statistic, df) == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("count", [2, 10, 50])
def test_the_largest_of_independent_statistics_is_sidaks(count):
    wanted = stats.norm.isf((1 - 0.95 ** (1 / count)) / 2)
    largest = LargestT.of_covariance(np.eye(count))
    assert largest.critical_value(0.05, np.inf) == pytest.approx(wanted, abs=0.01)


def test_an_absorbed_ordinal_fit_has_contrasts_only_of_its_linear_predictor():
    table = DATA.assign(grade=pd.qcut(DATA["y"], 3, labels=False))
    fit = gb.fit("grade ~ a + x", table, family="ordinal", absorb="c")
    with pytest.raises(ValueError, match=r"contrast=\.\.\..*Add which='linear'"):
        fit.means("a", contrast="pairwise")
    assert len(fit.means("a", contrast="pairwise", which="linear")) == 3
