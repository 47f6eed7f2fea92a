"""A prediction that the training rows do not determine is NaN, and is not scored."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import glmnet_bridge as gb

pytestmark = [
    pytest.mark.filterwarnings("ignore::glmnet_bridge.AliasingWarning"),
    pytest.mark.filterwarnings("ignore::glmnet_bridge.SeparationWarning"),
]


@pytest.fixture(scope="module")
def whole():
    rng = np.random.default_rng(8)
    rows = pd.DataFrame({"a": np.resize(list("pq"), 600), "b": np.resize(list("uvw"), 600)})
    rows["x"], rows["g"] = rng.normal(size=600), rng.integers(0, 10, 600)
    rows["count"] = rng.poisson(np.exp(0.5 + np.sin(rows.g) / 2)) * (rng.random(600) < 0.7)
    return rows.assign(ill=rows["count"] > 0, kind=rng.choice(list("rst"), 600), t=2.0)


@pytest.fixture(scope="module")
def in_cell(whole):
    return (whole.a == "q") & (whole.b == "w")


@pytest.mark.parametrize(
    ("formula", "options", "scales"),
    [
        ("ill ~ a * b", {}, ["mean", "linear", "class", "terms"]),
        ("count ~ a * b", {"family": "poisson", "exposure": "t"}, ["rate"]),
        ("ill ~ a * b + s(x)", {}, ["mean"]),
        ("count ~ a * b + (1 | g)", {"family": "poisson"}, ["mean"]),
        ("count ~ a * b", {"family": "poisson", "absorb": "g"}, ["mean"]),
        ("count ~ x", {"family": "poisson", "hurdle": "~ a * b"}, ["mean"]),
        ("kind ~ a * b", {"family": "multinomial"}, ["mean", "linear", "class", "terms"]),
        ("ill ~ a * b + x", {"hidden": 2, "penalty": 1}, ["mean", "class"]),
    ],
)
def test_an_empty_cell_has_no_prediction(whole, in_cell, tmp_path, formula, options, scales):
    fit = gb.fit(formula, whole[~in_cell], **options)
    fit.save(tmp_path / "fit.gb")
    for which in scales:
        expected = fit.predict(which=which).reindex(whole.index)
        for each in (fit, gb.load(tmp_path / "fit.gb")):
            with pytest.warns(gb.DataWarning, match="100 of the new rows break the dependence"):
                found = each.predict(whole, which)
            pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected))
    if options.get("family") != "multinomial":
        with pytest.warns(gb.DataWarning, match="are NaN"):
            table = fit.get_prediction(whole).summary_frame()
        assert table[in_cell].isna().all(axis=None)
        assert table[~in_cell].notna().all(axis=None)


@pytest.mark.parametrize("absorb", [["firm", "town"], ["week", "firm", "town"]])
def test_groupings_that_no_rows_join_cannot_be_mixed(absorb):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"firm": np.arange(160) % 4, "week": np.arange(160) // 16})
    rows["town"] = 2 * (rows.firm // 2) + rng.integers(0, 2, 160)
    fit = gb.fit("y ~ 1", rows.assign(y=rng.normal(size=160)), family="gaussian", absorb=absorb)
    with pytest.warns(gb.DataWarning, match="1 of the new rows"):
        found = fit.predict({"firm": [0, 0, 3], "town": [1, 2, 2], "week": [0, 0, 0]})
    assert found.isna().tolist() == [False, True, False]


@pytest.mark.parametrize("kind", ["cohorts", "sparse", "crossed"])
def test_three_groupings_determine_the_rows_in_the_span_of_their_indicators(kind):
    rng = np.random.default_rng(1)
    grid = pd.DataFrame(np.indices((6, 6, 11)).reshape(3, -1).T, columns=["a", "b", "c"])
    cells = {
        "cohorts": grid[grid.c == grid.a + grid.b],
        "sparse": grid.sample(19, random_state=3),
        "crossed": grid.sample(150, random_state=3),
    }[kind]
    rows = pd.concat([cells] * 2).assign(y=rng.normal(size=2 * len(cells)))
    indicators = pd.get_dummies(grid.astype(str)).astype(float)
    known = indicators.loc[cells.index].to_numpy()
    is_spanned = (indicators - indicators.to_numpy() @ np.linalg.pinv(known) @ known).abs() < 1e-8
    fit = gb.fit("y ~ 1", rows, family="gaussian", absorb=["a", "b", "c"])
    with warnings.catch_warnings(action="ignore"):
        found = fit.predict(grid, unseen="nan")
    assert_array_equal(found.notna(), is_spanned.all(axis=1))


def test_an_absorbed_group_of_zeros_needs_no_coefficient(whole):
    rows = whole.assign(count=whole["count"] * (whole.g > 0), size=whole.g + 1.0)
    fit = gb.fit("count ~ x + size", rows, family="poisson", absorb="g")
    assert_allclose(fit.predict(rows), fit.fittedvalues)


@pytest.mark.parametrize("origin", [0, 1e9])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_the_gap_in_a_separation_has_no_prediction(tmp_path, origin, is_lazy):
    rows = pd.DataFrame({"x": origin + np.array([1, 2, 3, 10, 30, 90.0]), "y": [0, 0, 0, 1, 1, 1]})
    gb.fit("y ~ x", dd.from_pandas(rows, 2) if is_lazy else rows).save(tmp_path / "fit.gb")
    new = {"x": origin + np.array([-5, 3, 3.1, 6, 9.9, 10, 200])}
    assert_array_equal(gb.load(tmp_path / "fit.gb").predict(new), [0, 0, *[np.nan] * 3, 1, 1])


def test_a_separation_with_ties_has_no_gap():
    fit = gb.fit("y ~ x", {"x": [0, 0, 0, 0, 5, 6], "y": [0, 0, 0, 1, 1, 1]})
    assert_allclose(fit.predict({"x": [-1, 0, 0.5]}), [0, 0.25, 1])


def test_the_gaps_between_classes_have_no_prediction():
    rows = {"x": [0, 1, 5, 6, 10, 11], "y": list("aabbcc")}
    found = gb.fit("y ~ x", rows, family="multinomial").predict({"x": [1, 3, 5.5, 8, 12]}, "class")
    assert found.fillna("none").tolist() == ["a", "none", "b", "none", "c"]


@pytest.mark.parametrize(("names", "n_known", "n_new"), [("xz", 15, 60), ("xzuv", 60, 150)])
def test_rows_are_undetermined_if_a_plane_can_pass_either_side(names, n_known, n_new):
    rng = np.random.default_rng(2)
    known, new = (
        pd.DataFrame(rng.normal(size=(n, len(names))), columns=list(names))
        for n in (n_known, n_new)
    )
    sides = np.sign(known.x + known.z).to_numpy()
    signed = np.c_[np.ones(n_known), known] * sides[:, None]

    def can_be(row, side):
        margins = np.vstack([signed, side * np.r_[1, row]])
        return linprog(
            0 * margins[0], -margins, -np.ones(len(margins)), bounds=(None, None)
        ).success

    expected = [can_be(row, 1) and can_be(row, -1) for row in new.to_numpy()]
    found = gb.fit("y ~ " + " + ".join(names), known.assign(y=sides > 0)).predict(new)
    assert 0 < sum(expected) < n_new / 2
    assert found.isna().tolist() == expected


@pytest.mark.parametrize(
    ("family", "link", "y", "far"),
    [
        ("poisson", "identity", [9, 7, 6, 3], 20),
        ("gamma", "inverse", [1, 1.5, 2, 4], 20),
        ("binomial", "log", [0.1, 0.2, 0.3, 0.6], 20),
    ],
)
def test_a_mean_that_the_family_cannot_have_is_nan(family, link, y, far):
    rows = {"x": [1, 2, 3, 4], "y": y}
    weights = [10] * 4 if family == "binomial" else None
    fit, new = gb.fit("y ~ x", rows, family=family, link=link, weights=weights), {"x": [2, far]}
    with pytest.warns(gb.DataWarning, match=f"1 of the new rows lie beyond where the {link} link"):
        means, table = fit.predict(new), fit.get_prediction(new).summary_frame()
    assert_allclose(means, [fit.fittedvalues[1], np.nan])
    assert table.isna().all(axis=1).tolist() == [False, True]
    assert_allclose(fit.predict(new, "linear"), fit.params @ np.array([[1, 1], [2, far]]))


def test_matched_sets_that_differ_in_an_aliased_column_have_no_chances():
    pairs = {"pair": [1, 1, 2, 2, 3, 3], "case": [1, 0] * 3, "x": [1, 0, 1, 0, 0, 1]}
    fit = gb.fit("case ~ x + age + strata(pair)", pairs | {"age": [30, 30, 40, 40, 50, 50]})
    with pytest.warns(gb.DataWarning, match="In 1 of the sets"):
        found = fit.predict({"pair": [8, 8, 9, 9], "x": [1, 0, 1, 0], "age": [35, 35, 35, 60]})
    assert_allclose(found, [2 / 3, 1 / 3, np.nan, np.nan])


def test_levels_that_are_separated_in_opposite_ways_have_no_joint_prediction():
    rows = {"a": list("ppqqppp"), "b": list("uuuuvvu"), "y": [0, 1, 0, 0, 1, 1, 1]}
    found = gb.fit("y ~ a + b", rows).predict({"a": list("pqpq"), "b": list("uuvv")})
    assert_allclose(found, [2 / 3, 0, 1, np.nan])


def test_rows_of_an_empty_cell_are_not_scored(whole, in_cell):
    fit, rest = gb.fit("ill ~ a * b", whole[~in_cell]), whole[~in_cell]
    fits = {"sum": gb.fit("ill ~ a + b", rest), "product": fit}
    for score in (
        lambda rows: fit.validate(rows, bootstrap=10),
        lambda rows: fit.actual_expected("g", rows),
        lambda rows: gb.compare(fits, test=rows).table,
    ):
        with pytest.warns(gb.DataWarning, match="100 of the rows need an aliased coefficient"):
            found = score(whole)
        pd.testing.assert_frame_equal(found, score(rest))
    with pytest.raises(gb.DataError, match="None is left"):
        fit.validate(whole[in_cell])


def test_scores_of_refits_do_not_depend_on_which_column_is_aliased(whole, in_cell):
    rows = whole[~in_cell | (whole.index == 5)]  # a cell of one row, which many refits lack
    formulas = {"first": "x ~ a * b", "last": "x ~ C(a, Treatment('q')) * C(b, Treatment('v'))"}
    fits = {name: gb.fit(formula, rows, family="gaussian") for name, formula in formulas.items()}
    comparison = gb.compare(fits)
    assert comparison.table.loc["last", "difference"] == 0
    assert "1 of the held-out rows needed" in " ".join(str(comparison.summary()).split())
    first, last = (fit.validate(bootstrap=10) for fit in fits.values())
    pd.testing.assert_frame_equal(first, last)
