"""Explanations against Shapley values that are enumerated from their definition."""

import numpy as np
import pandas as pd
import pytest
from explaining_cases import by_enumeration, people
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from saved_models import FOLDER, FUNCTIONS, MAKERS, NEW_ROWS, ROWS, fit_of

import glmnet_bridge as gb
from glmnet_bridge.storage import archive

pytestmark = pytest.mark.filterwarnings("ignore:.*(extrapolat|outside)")
TRAIN, NEW = people(200), people(3, seed=1)
GAPS = TRAIN.assign(a=TRAIN.a.mask(TRAIN.index % 6 == 0), g=TRAIN.g.mask(TRAIN.index % 7 == 0))


def gaussian(formula, rows=TRAIN, **options):
    return gb.fit(formula, rows, family="gaussian", **options)


def errors(fit, rows=NEW, training=TRAIN, weights=None, **options):
    """Check the base and the total, and return the contributions' errors and exact values."""
    table = fit.explain(rows, **options)
    *variables, base = table.columns.unique(-1)
    exact, mean = by_enumeration(fit, rows, training, variables, weights)
    found = table.to_numpy().reshape(len(rows), len(mean), -1).transpose(0, 2, 1)
    assert base == "base"
    assert_allclose(found[:, -1], np.tile(mean, (len(rows), 1)), atol=1e-9)
    assert_allclose(found.sum(axis=1), np.c_[fit.predict(rows, which="linear")], atol=1e-9)
    return found[:, :-1] - exact, exact


GAUSSIAN = {"family": "gaussian"}
EXACT = {
    "y ~ a + g + s(b) + band(c, 3) + day": GAUSSIAN,
    "y ~ a * b + C(g, Sum) * c": GAUSSIAN,
    "y ~ g * h * a * b": GAUSSIAN,
    "y ~ a:b:c:d:years": GAUSSIAN,
    "y ~ poly(a, 3) * np.log(c)": GAUSSIAN,
    "y ~ poly(a, 2):poly(b, 2):c + poly(d, 2):years:h:c": GAUSSIAN,
    "y ~ s(a, b) + g + s(c, by=g)": GAUSSIAN,
    "y ~ I((a + b) / c)": GAUSSIAN,
    "y ~ I((g == 'p') * a) + I(day.dt.month * b)": GAUSSIAN,
    "y ~ a + (a | site)": GAUSSIAN,
    "y ~ a * d": {"absorb": "site", **GAUSSIAN},
    "bad ~ a * b + strata(site)": {},
    "claims ~ a * b + offset(np.log(c))": {"family": "poisson", "exposure": "years", "zero": "~ d"},
    "claims ~ a + offset(d / years / 9)": {"family": "poisson"},
    "bad ~ 0 + offset(a)": {},
    "bad ~ 0 + offset(a / 2 - (g == 'p') * d)": {},
    "Surv(years, bad) ~ a * b + s(d) + strata(h)": {},
    "Surv(years, bad) ~ a + a:h + strata(h) + (1 | site)": {},
    "y ~ a * b": {"dispersion": "~ d", **GAUSSIAN},
    "g ~ a * b": {"family": "multinomial"},
    "I(site // 4) ~ a * h": {"family": "ordinal"},
}


@pytest.mark.parametrize("formula", EXACT)
def test_sums_of_terms_are_exact(formula):
    assert_allclose(errors(gb.fit(formula, TRAIN, **EXACT[formula]))[0], 0, atol=1e-7)


def test_a_term_that_is_no_product_is_close():
    error, exact = errors(gaussian("y ~ I(a > b) + np.maximum(a, d)"))
    assert np.abs(error).max() < 0.05 * exact.std()


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a + b + c + d + g", {"hidden": 5, **GAUSSIAN}),
        ("y ~ a + b + c + g", {"hidden": "auto", **GAUSSIAN}),
        ("bad ~ a + b + (1 | site)", {"hidden": 2, "penalty": 0.1}),
        ("claims ~ a + b", {"hidden": 2, "family": "poisson", "exposure": "years"}),
        ("g ~ a + b + I(c / years)", {"hidden": 2, "family": "multinomial"}),
        ("c ~ a + b", {"hidden": "auto", "family": "gamma", "link": "identity"}),
    ],
)
def test_networks_are_within_the_stated_error(formula, options):
    fit = gb.fit(formula, TRAIN, **options)
    error, exact = errors(fit, people(8, seed=1))
    assert np.sqrt(np.mean(error**2) / np.mean(exact**2)) < 0.05


def test_a_row_does_not_depend_on_its_neighbours():
    fit, again = (gaussian("y ~ a + b + c + g", hidden=3, penalty=0.1) for _ in range(2))
    assert_frame_equal(again.explain(TRAIN[::-1]).loc[[7]], fit.explain(TRAIN[7:8]), rtol=1e-11)


def test_missing_values_belong_to_their_variable():
    fit = gaussian("y ~ a * b + g", GAPS, missing="level")
    assert fit.explain(GAPS[:3]).columns.tolist() == ["a", "b", "g", "base"]
    assert_allclose(errors(fit, GAPS[5:8], GAPS)[0], 0, atol=1e-9)


def test_rows_without_a_prediction_are_nan():
    fit = gaussian("y ~ a * g", GAPS)
    assert_frame_equal(fit.explain(), fit.explain(GAPS).dropna())
    assert fit.explain(GAPS[:1]).isna().all(axis=None)
    assert fit.explain(GAPS[:0]).shape == (0, 3)
    with pytest.warns(gb.DataWarning, match="has not seen"):
        assert fit.explain(NEW.assign(g="new"), unseen="nan").isna().all(axis=None)
    with pytest.warns(gb.DataWarning, match="reference level"):
        as_base = fit.explain(NEW.assign(g="new"), unseen="base")
    assert_frame_equal(as_base, fit.explain(NEW.assign(g="p")))


def test_weights_and_another_background():
    counts = 1 + TRAIN.site % 3
    fit = gaussian("y ~ a * b + g", freq_weights=counts)
    assert_allclose(errors(fit, weights=counts)[0], 0, atol=1e-9)
    others = people(100, seed=2).query("a > 0").drop(columns="y")
    fit = gaussian("y ~ a * b + g")
    assert_allclose(errors(fit, training=others, background=others)[0], 0, atol=1e-9)


@pytest.mark.parametrize("n_rows", [1, 3, 8])
def test_a_background_of_a_few_rows(n_rows):
    few = people(n_rows, seed=3)
    fits = [
        gaussian("y ~ s(a, b) + I(d / c) + I((g == 'p') * a)"),
        gb.fit_path("y ~ a * g", TRAIN, family="gaussian").at(1e-3),
    ]
    for fit in fits:
        assert_allclose(errors(fit, training=few, background=few)[0], 0, atol=1e-7)


def test_offsets_given_as_values():
    fit = gb.fit("claims ~ a", TRAIN, family="poisson", exposure=TRAIN.years.to_numpy())
    found = fit.explain(NEW, exposure=[1.0, 2.0, 3.0])["(exposure)"]
    assert_allclose(found, np.log([1, 2, 3]) - np.log(TRAIN.years).mean())


def test_random_effects_may_be_left_out_and_new_groups_have_none():
    fit = gaussian("y ~ a + (1 | site) + (1 | site:h)")
    assert fit.explain(NEW).columns.tolist() == ["a", "site", "site:h", "base"]
    without = fit.explain(NEW[["a"]], random=False)
    assert_allclose(without.sum(axis=1), fit.predict(NEW, which="linear", random=False))
    assert_allclose(fit.explain(NEW.assign(site=99)).sum(axis=1), without.sum(axis=1))


def test_random_slopes_of_many_groups():
    rows = people(900).assign(site=np.arange(900) // 3)
    fit = gaussian("I(y + np.sin(site) * (1 + a)) ~ a + (a | site)", rows)
    assert_allclose(errors(fit, rows[:3], rows)[0], 0, atol=1e-9)


def test_every_point_of_a_saved_path_and_a_pool(tmp_path):
    path = gb.fit_path("y ~ a * b * c + I(d / c)", TRAIN, family="gaussian", n_lambdas=5)
    path.save(tmp_path / "path.gb")
    for lam in path.lambdas[[0, 3]]:
        assert_allclose(errors(path.at(lam))[0], 0, atol=1e-9)
        loaded = gb.load(tmp_path / "path.gb").at(lam)
        assert_frame_equal(loaded.explain(NEW), path.at(lam).explain(NEW))
    with pytest.raises(ValueError, match=r"path\.at"):
        path.explain(NEW)
    pooled = gb.pool(gaussian("y ~ a * b", GAPS.fillna({"a": guess})) for guess in (0, 1))
    assert_allclose(pooled.explain(NEW).sum(axis=1), pooled.predict(NEW, "linear"))
    assert pooled.reasons(NEW).shape == (3, 3)


def test_separation_and_empty_cells():
    rows = TRAIN.assign(bad=TRAIN.bad.where(TRAIN.g != "p", 0))
    with pytest.warns(gb.SeparationWarning):
        fit = gb.fit("bad ~ a + g", rows)
    with pytest.warns(gb.SeparationWarning, match="explanations are NaN"):
        table = fit.explain(rows)
    assert table.isna().any(axis=1).equals(rows.g == "p")
    assert_allclose(table.dropna(), gb.fit("bad ~ a + g", rows[rows.g != "p"]).explain(), atol=1e-6)
    with pytest.warns(gb.AliasingWarning):
        fit = gaussian("y ~ g * h", TRAIN.query("g != 'r' or h != 'v'"))
    with pytest.warns(gb.AliasingWarning, match="how they are shared"):
        fit.explain()


def test_refusals(tmp_path):
    fit = gaussian("y ~ np.log(above - a)", TRAIN.assign(above=TRAIN.a + TRAIN.c))
    with pytest.raises(gb.DataError, match="no value for some of those mixtures"):
        fit.explain()
    fit.save(tmp_path / "fit.gb")
    named = TRAIN.assign(name=TRAIN.index.astype(str))
    with pytest.raises(gb.DataError, match="too rare"):
        gaussian("y ~ I(name.str.endswith('7') * a)", named).explain()
    with pytest.raises(ValueError, match="random"):
        gaussian("y ~ a").explain(random=False)


def test_a_variable_named_base():
    rows = TRAIN.rename(columns={"a": "base"})
    fit, usual = gaussian("y ~ base * d", rows), gaussian("y ~ a * d")
    assert_frame_equal(fit.explain(), usual.explain().rename(columns={"a": "`base`"}))
    expected = usual.reasons().astype("string").replace("a", "base")
    assert_frame_equal(fit.reasons().astype("string"), expected)


def test_reasons_say_what_they_are_for():
    rows = TRAIN.assign(status=np.where(TRAIN.bad, "bad", "good"))
    by_default, of_bad = (gb.fit("status ~ a + d", rows, event=event) for event in (None, "bad"))
    assert by_default.reasons().columns.name == "raising P(status = good)"
    lowering = by_default.reasons(direction="lower")
    assert lowering.columns.name == "lowering P(status = good)"
    assert_frame_equal(lowering, of_bad.reasons(), check_names=False)
    for family, title in [("cox", "raising the hazard"), ("weibull", "raising the time")]:
        assert gb.fit("Surv(years, bad) ~ a", rows, family=family).reasons().columns.name == title


def test_reasons():
    fit = gaussian("y ~ a + b + d + g")
    parts, reasons = fit.explain(TRAIN).drop(columns="base"), fit.reasons(TRAIN, top=5)
    for label, row in parts[:40].iterrows():
        raising = row[row > 0].sort_values(ascending=False).index.tolist()
        assert reasons.loc[label].dropna().tolist() == raising
    lowering = fit.reasons(TRAIN, 1, direction="lower")["reason_1"].dropna()
    assert lowering.tolist() == parts.idxmin(axis=1)[parts.min(axis=1) < 0].tolist()
    with pytest.raises(ValueError, match="would ignore outcome"):
        fit.reasons(NEW, outcome="p")
    with pytest.raises(ValueError, match="top"):
        fit.reasons(NEW, 0)


def test_reasons_raise_the_mean_and_name_a_class():
    fit = gb.fit("c ~ a", TRAIN, family="gamma", link="inverse")
    assert fit.params["a"] < 0
    assert fit.reasons({"a": [1.0, -1.0]}, 1)["reason_1"].notna().tolist() == [True, False]
    fit = gb.fit("g ~ a + d", TRAIN, family="multinomial")
    assert fit.reasons({"a": [2.0], "d": [0.0]}, 1, outcome="r").iloc[0, 0] == "a"
    with pytest.raises(ValueError, match="Pass outcome="):
        fit.reasons(NEW)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", MAKERS)
def test_a_loaded_model_explains_as_the_fit_does(kind, tmp_path):
    fit = fit_of(kind)
    if not isinstance(fit, gb.Results | gb.PooledResults):
        return
    fit.save(tmp_path / "fit.gb")
    table = gb.load(tmp_path / "fit.gb", functions=FUNCTIONS).explain(NEW_ROWS)
    assert_frame_equal(table, fit.explain(NEW_ROWS), check_exact=True)
    eta = np.c_[fit.predict(NEW_ROWS, "linear")]
    totals = table.to_numpy().reshape(*eta.shape, -1).sum(axis=2)
    is_finite = np.isfinite(eta).all(axis=1)
    assert_allclose(totals[is_finite], eta[is_finite], atol=1e-8)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_an_old_file_needs_rows(release):
    loaded = gb.load(FOLDER / release / "network.gb")
    with pytest.raises(gb.DataError, match=r"explain\(\) needs .* background="):
        loaded.explain(NEW_ROWS)
    table = loaded.explain(NEW_ROWS, background=ROWS)
    assert_frame_equal(table, loaded.with_data(ROWS).explain(NEW_ROWS))
    assert_allclose(table.sum(axis=1), loaded.predict(NEW_ROWS, "linear"))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ a * b * c + s(a, d) + I(a * b / c) + I((name == 'u') * d) + (a | site)", {}),
        ("y ~ a + b + c + d", {"hidden": 2, "penalty": 1}),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_file_holds_no_value_of_any_row(formula, options, tmp_path):
    rows = TRAIN.assign(site=TRAIN.index // 4 + 100 * (TRAIN.index < 1))
    rows["name"] = np.where(rows.index < 195, rows.h, "person " + rows.index.astype(str))
    gaussian(formula, rows, **options).save(tmp_path / "fit.gb")
    with (tmp_path / "fit.gb").open("rb") as opened:
        document, arrays = archive.read(opened, 10**8)
    summary = document["model"]["statistics"]["background"]
    assert "person" not in str(summary)
    numbers = pd.Series(str(summary)).str.extractall(r"'array', 'value': (\d+)")[0].astype(int)
    held = np.concatenate([arrays[number].ravel() for number in numbers])
    assert len(held) > 500
    real = rows[["a", "b", "c", "d"]].to_numpy().ravel()
    assert np.abs(held[:, None] - real).min() > 1e-9


def numbers_in(model, tmp_path):
    model.save(tmp_path / "fit.gb")
    with (tmp_path / "fit.gb").open("rb") as opened:
        return np.concatenate([each.ravel() for each in archive.read(opened, 10**8)[1]])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("level", ["first", "last"])
@pytest.mark.parametrize("kind", ["glm", "network", "path"])
def test_a_level_of_one_row_does_not_give_away_its_number(kind, level, tmp_path):
    rows = TRAIN.assign(g=TRAIN.g.mask(TRAIN.index == 0, {"first": "a", "last": "z"}[level]))
    if kind == "path":
        model = gb.fit_path("y ~ a * g", rows, family="gaussian", n_lambdas=4)
        # The pooled row moves the base by its own small share.
        eta = model.at(model.lambdas[-1]).predict()
        table = model.at(model.lambdas[-1]).explain()
        assert_allclose(table.sum(axis=1), eta)
        assert table["base"].iloc[0] == pytest.approx(eta.mean(), abs=0.01)
    else:
        model = gaussian(
            "y ~ a * g", rows, **({"hidden": 1, "penalty": 1} if kind != "glm" else {})
        )
    totals = numbers_in(model, tmp_path) * len(rows)
    by_level = rows.a.groupby(rows.g).sum()
    is_held = by_level.map(lambda total: np.isclose(totals, total, rtol=1e-9, atol=0).any())
    assert not is_held[rows.g[0]]
    assert not is_held.drop(rows.g[0]).all()  # or it would follow by subtraction


def test_a_heavy_row_does_not_give_away_its_number(tmp_path):
    weights = np.where(TRAIN.index % 5, 1e-6, 1)
    fit = gaussian("y ~ a + d", hidden=1, penalty=1, weights=weights)
    heavy = TRAIN.a[::5].sort_values()[1:-1].to_numpy()
    assert np.abs(numbers_in(fit, tmp_path)[:, None] - heavy).min() > 1e-5


def test_a_product_needs_one_stand_in_for_each_cell():
    stand_ins = gaussian("y ~ a:b:c:h")._background.stand_ins["a:b:c:h"]
    assert {len(each.weights) for each in stand_ins} == {1, 2}


def test_fitting_learns_no_background():
    assert "_background" not in vars(gaussian("y ~ a * b"))
