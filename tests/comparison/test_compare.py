import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit

import glmnet_bridge as gb


@pytest.fixture
def data():
    rng, n = np.random.default_rng(4), 500
    table = pd.DataFrame(rng.standard_normal((n, 2)), np.arange(n) * 3, ["x", "z"])
    eta = table.x + table.x * table.z * 1.5
    return table.assign(
        y=rng.binomial(1, expit(eta)),
        n=rng.poisson(rng.gamma(2, np.exp(0.3 * eta) / 2)),
        kind=np.array(list("abc"))[(np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(1)],
        site=rng.integers(25, size=n),
        w=rng.uniform(0.5, 2, n),
    )


def pair(data, formulas=("y ~ x", "y ~ x * z"), **options):
    return {name: gb.fit(f, data, **options) for name, f in zip("ab", formulas, strict=True)}


def out_of_fold(formula, data, folds, **options):
    means = [
        smf.glm(formula, data[folds != k], **options).fit(tol=1e-12).predict(data[folds == k])
        for k in folds.unique()
    ]
    return pd.concat(means)[data.index]


def test_every_column_against_refits_by_statsmodels(data):
    found = gb.compare(pair(data))
    folds, family = found.rows.fold, sm.families.Binomial()
    small, big = (out_of_fold(f, data, folds, family=family) for f in ("y ~ x", "y ~ x * z"))
    losses = [family.resid_dev(data.y, each) ** 2 for each in (small, big)]
    gaps, row = losses[1] - losses[0], found.table.loc["b"]
    assert_allclose(found.predictions["b"], big, rtol=1e-8)
    assert_allclose(found.table.cv_deviance, [each.mean() for each in losses], rtol=1e-8)
    assert_allclose(found.fold_deviances["b"], losses[1].groupby(folds).mean(), rtol=1e-8)
    limits = stats.t.interval(0.95, 499, gaps.mean(), stats.sem(gaps) * (1 + 5 / 4) ** 0.5)
    assert_allclose([row.difference, row.conf_low, row.conf_high], [gaps.mean(), *limits], 1e-7)
    calibration = sm.GLM(data.y, sm.add_constant(logit(big)), family).fit()
    assert row.calibration_slope == pytest.approx(calibration.params.iloc[1], rel=1e-6)
    assert row.observed_expected == pytest.approx(data.y.sum() / big.sum())
    events = data.y == 1
    sides = [(big[(folds == k) & events], big[(folds == k) & ~events]) for k in range(5)]
    ordered = sum(stats.mannwhitneyu(*each).statistic for each in sides)
    assert row.auc == pytest.approx(ordered / sum(len(a) * len(b) for a, b in sides))
    assert (found.table.fit_time > 0).all()


def test_verdicts(data):
    formulas = {"base": "y ~ x", "right": "y ~ x * z", "idle": "y ~ x + w", "empty": "y ~ 1"}
    fits = {name: gb.fit(formula, data) for name, formula in formulas.items()}
    fits["same"] = gb.fit("y ~ x", data, method="gd", event=0)
    found = gb.compare(fits, alpha=4 * 0.05)  # which gives each of the four a 95% interval
    undecided = "no evidence of a gain"
    assert found.table.verdict.tolist() == ["baseline", "better", undecided, "worse", undecided]
    assert found.table.loc["same", "difference"] == 0
    assert_allclose(found.predictions["same"], found.predictions["base"], rtol=1e-7)
    assert found.table.loc["empty", "auc"] == pytest.approx(0.5)
    assert np.isnan(found.table.loc["empty", "calibration_slope"])
    assert "'right' against 'base': better." in found.verdict


def test_the_intervals_of_several_models_hold_together(data):
    fits = {formula: gb.fit(formula, data) for formula in ("y ~ x", "y ~ x * z", "y ~ z")}
    together = gb.compare(fits)
    alone = gb.compare({name: fits[name] for name in ("y ~ x", "y ~ z")}, alpha=0.025)
    limits = ["conf_low", "conf_high"]
    assert_allclose(together.table[limits].iloc[2], alone.table[limits].iloc[1])
    assert "95% simultaneous interval" in together.verdict


def test_folds_are_stratified_and_follow_the_seed(data):
    fits = pair(data, ("kind ~ x", "kind ~ x * z"), family="multinomial")
    first, again, other = (gb.compare(fits, seed=seed).rows for seed in (0, 0, 1))
    counts = pd.crosstab(first.fold, first.observed)
    assert (counts.max() - counts.min() <= 1).all()
    assert first.equals(again)
    assert not first.equals(other)
    measured = pair(data, ("x ~ 1", "x ~ z"), family="gaussian")
    first, other = (gb.compare(measured, seed=seed).rows for seed in (0, 1))
    assert first.groupby("fold")["observed"].mean().std() < 0.02
    assert not first.equals(other)


def test_transforms_are_learnt_inside_each_fold(data):
    formula = "n ~ 0 + center(w)"
    found = gb.compare(pair(data, ("n ~ 1", formula), family="poisson"))
    expected = out_of_fold(formula, data, found.rows.fold, family=sm.families.Poisson())
    assert_allclose(found.predictions["b"], expected, rtol=1e-8)


def test_groups_stay_together_however_they_are_given(data):
    data["site"] = np.arange(500) % 25  # of one size, for which the simple formula is exact
    data.loc[data.index[:25], "x"] = np.nan
    fits = pair(data)
    named = gb.compare(fits, data=data, groups="site")
    assert (named.rows.fold.groupby(data.site).nunique() == 1).all()
    for same in (
        gb.compare(fits, groups=data.site.to_numpy()),
        gb.compare(fits, groups=data.site[::-1]),
        gb.compare(pair(data, cluster="site")),
    ):
        assert same.rows.equals(named.rows)
    used = data.dropna()
    a, b = (-2 * np.log(np.where(used.y, p, 1 - p)) for p in named.predictions.values())
    mean = sm.OLS(b - a, np.ones(475)).fit(cov_type="cluster", cov_kwds={"groups": used.site})
    margin = stats.t.ppf(0.975, 24) * 1.5 * mean.bse[0]
    assert named.table.loc["b", "conf_high"] == pytest.approx(mean.params[0] + margin)


def test_weights_and_exposure_follow_their_rows(data):
    data = data.assign(years=data.w.to_numpy()[::-1])
    options = {"family": "poisson", "weights": data.w.to_numpy(), "exposure": "years"}
    found = gb.compare(pair(data, ("n ~ 1", "n ~ x"), **options))
    train, test = (data[(found.rows.fold == 2) == held] for held in (False, True))
    means = gb.fit("n ~ x", train, **options | {"weights": "w"}).predict(test)
    expected = sm.families.Poisson().deviance(test.n, means, var_weights=test.w) / len(test)
    assert found.fold_deviances.loc[2, "b"] == pytest.approx(expected)


def test_the_copies_of_a_row_are_shared_among_folds(data):
    long = data.assign(g=data.x > 0)[["y", "g"]]
    tables = []
    for rows, options in [
        (long, {}),
        (long.value_counts().reset_index(), {"freq_weights": "count"}),
    ]:
        found = gb.compare(pair(rows, ("y ~ 1", "y ~ g"), **options))
        assert found.rows.weight.sum() == 500
        tables.append(found.table[["cv_deviance", "conf_low", "conf_high"]])
    assert_allclose(*tables, atol=0.015)


def test_other_families_are_scored_by_the_baselines_deviance(data):
    families = ("poisson", "quasipoisson", "negative_binomial")
    found = gb.compare({name: gb.fit("n ~ x", data, family=name) for name in families})
    for name in families:
        expected = sm.families.Poisson().deviance(data.n, found.predictions[name]) / 500
        assert found.table.loc[name, "cv_deviance"] == pytest.approx(expected)
    assert "scored by the baseline's poisson deviance" in " ".join(repr(found).split())


@pytest.mark.parametrize("order", [1, -1])
def test_two_classes_equal_the_binomial(data, order):
    two = data[data.kind != "a"]
    fits = {
        name: gb.fit("kind ~ x", two, family=name) for name in ("binomial", "multinomial")[::order]
    }
    table = gb.compare(fits).table[["cv_deviance", "auc", "calibration_slope"]]
    assert_allclose(table.iloc[0], table.iloc[1], rtol=1e-7)


def test_classes_are_matched_by_label(data):
    turned = data.assign(kind=pd.Categorical(data.kind, list("cab")))
    fits = {n: gb.fit("kind ~ x", d, family="multinomial") for n, d in [(1, data), (2, turned)]}
    found = gb.compare(fits)
    assert_allclose(found.predictions[2], found.predictions[1], rtol=1e-7)
    own = found.predictions[1].to_numpy()[np.arange(500), data.kind.map("abc".index)]
    assert_allclose(found.table.cv_deviance, -2 * np.log(own).mean())


def test_networks_and_paths_enter(data):
    fits = {
        "glm": gb.fit("y ~ x + z", data),
        "mlp": gb.fit("y ~ x + z", data, hidden=4, progress=False),
        "lasso": gb.fit_path("y ~ x * z", data, folds=3, progress=False).at("lambda_min"),
    }
    verdicts = gb.compare(fits, folds=3, progress=False).table.verdict
    assert verdicts.tolist() == ["baseline", "better", "better"]


def test_a_fit_without_its_rows_takes_them_as_data(data):
    fits = pair(data)
    bare = copy.copy(fits["b"])
    vars(bare).update(_fingerprint=bare._fingerprint, _training=None)
    assert gb.compare(fits | {"b": bare}, data=data).verdict == gb.compare(fits).verdict
    with pytest.raises(gb.DataError, match="Pass data="):
        gb.compare(fits | {"b": bare})


@pytest.mark.filterwarnings("ignore::glmnet_bridge.SeparationWarning")
@pytest.mark.parametrize("formula", ["y ~ x + kind", "kind ~ x"])
def test_a_level_or_class_in_one_fold_is_trained_on_but_not_scored(data, formula):
    data.loc[30, "kind"] = "rare"
    found = gb.compare(pair(data, (formula[:8].rstrip(" +"), formula), family="multinomial"))
    assert found.rows.index.equals(data.index.drop(30))
    assert np.isfinite(found.table.cv_deviance).all()
    assert "levels of 'kind' fell in one fold only, so 1 of the rows" in repr(found)


def test_a_row_that_a_separated_fold_rules_out_gets_half_a_rows_chance(data):
    data["g"] = data.index < 30
    data.loc[:27, "y"] = [1] + [0] * 9
    found = gb.compare(pair(data, ("y ~ 1", "y ~ g")))
    own = np.where(data.y, found.predictions["b"], 1 - found.predictions["b"])
    assert own[0] == 0
    own[0] = 0.5 / 400
    assert found.table.loc["b", "cv_deviance"] == pytest.approx(-2 * np.log(own).mean())
    assert "'b' was separated in 1 of 5 folds" in repr(found)


def test_refits_that_stop_short_are_reported(data):
    with pytest.warns(gb.ConvergenceWarning):
        fits = pair(data, method="gd", maxiter=1)
    with pytest.warns(gb.ConvergenceWarning, match="did not converge in 5 of 5 folds"):
        gb.compare(fits)


def test_leaving_one_out_gives_the_press_statistic(data):
    few = data.head(20)
    found = gb.compare(pair(few, ("x ~ 1", "x ~ z"), family="gaussian"), folds=20)
    press = smf.ols("x ~ z", few).fit().get_influence().ess_press
    assert found.table.loc["b", "cv_deviance"] == pytest.approx(press / 20)


def test_it_renders_and_pickles(data):
    found = gb.compare(dict(zip(["<b>", "c"], pair(data).values(), strict=True)))
    assert "&lt;b&gt;" in found._repr_html_()
    assert "<b>" not in found._repr_html_()
    assert repr(pickle.loads(pickle.dumps(found))) == found.summary().as_text()


@pytest.mark.parametrize(
    ("rival", "message"),
    [
        (lambda d: gb.fit("y ~ x", d.iloc[1:]), r"different rows \(500 and 499\)"),
        (lambda d: gb.fit("y ~ x", d[::-1]), "different rows"),
        (lambda d: gb.fit("y ~ x", d.assign(y=1 - d.y)), "have different values"),
        (lambda d: gb.fit("n ~ x", d, family="poisson"), "'y' and 'n'"),
        (lambda d: gb.fit("y ~ x", d, weights=1 + d.site % 2), "different weights"),
        (lambda d: gb.fit("y ~ I(x.rank())", d), "'b' cannot be cross-validated"),
    ],
)
def test_fits_that_cannot_be_compared_are_refused(data, rival, message):
    with pytest.raises(ValueError, match=message):
        gb.compare({"a": gb.fit("y ~ x", data), "b": rival(data)})


def test_bad_arguments_are_refused(data):
    fits = pair(data, ("y ~ x", "y ~ C(site)"))
    for options, message in [
        ({"folds": 1}, "at least 2"),
        ({"folds": 501}, "as many rows"),
        ({"alpha": 5}, "alpha"),
        ({"groups": "kind"}, "needs data="),
        ({"groups": "stie", "data": data}, "Did you mean 'site'"),
        ({"groups": data.y}, "as many groups"),
        ({"groups": [1, 2]}, "has 2 values"),
        ({"groups": data.site.where(data.y == 1)}, "none missing"),
        ({"groups": data.site}, "Too few rows can be held out.*site"),
        ({"data": data.head(400)}, "not the table"),
        ({"data": data.assign(y=1 - data.y)}, "not the table"),
    ]:
        with pytest.raises(ValueError, match=message):
            gb.compare(fits, **options)
    with pytest.raises(ValueError, match="at least two"):
        gb.compare({"a": fits["a"]})
    for wrong in (list(fits.values()), fits | {"b": gb.GLM("y ~ x", data)}):
        with pytest.raises(TypeError):
            gb.compare(wrong)
