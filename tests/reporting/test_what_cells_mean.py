"""A table's headings and rows say what its numbers are."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure

import glmnet_bridge as gb

CELLS = pd.DataFrame(
    {"a": list("rrss"), "b": list("lhlh"), "sick": [6, 12, 15, 8], "fine": [24, 18, 5, 32]}
).assign(r=[1, 1, 0, 0], s=[0, 0, 1, 1], years=[10, 20, 30, 40])


def forest(fit, **options):
    return gb.plots.forest(fit, ax=Figure().subplots(), **options)


@pytest.fixture(scope="module")
def people():
    rng, n = np.random.default_rng(0), 500
    rows = pd.DataFrame({"age": rng.uniform(20, 80, n), "x": rng.normal(size=n)})
    rows["y"] = 1 * (rng.logistic(size=n) < (rows.age - 50) / 15 + rows.x / 2)
    rows["age"] = rows.age.mask(rng.random(n) < 0.2)
    rows["band"] = pd.cut(rows.age, [0, 40, 60, 99], labels=False, right=False).fillna(3)
    return rows.assign(id=np.arange(n) // 10, kind=rng.choice(list("uvw"), n), copies=2)


@pytest.mark.parametrize(
    ("formula", "options", "quantity", "first"),
    [
        ("sick + fine ~ 0 + a:b", {}, "Odds", 12 / 18),
        ("sick + fine ~ 0 + a", {"link": "log"}, "Risk", 18 / 60),
        ("sick + fine ~ 0 + r + s", {}, "Odds", 18 / 42),
        ("sick ~ 0 + a:b", {"family": "poisson", "exposure": "years"}, "Rate", 12 / 20),
        ("sick + fine ~ 0 + a + a:b", {}, "Baseline odds or odds ratio", 12 / 18),
    ],
)
def test_the_values_of_cells_are_not_called_ratios(formula, options, quantity, first):
    fit = gb.fit(formula, CELLS, **options)
    table = gb.table(fit)
    assert f"{quantity} (95% CI)" in table.frame
    assert table.estimates["estimate"].iloc[0] == pytest.approx(first)
    assert forest(fit).get_xlabel() == f"{quantity} (95% interval)"


def test_a_summary_names_the_exponentials_that_are_not_ratios(people):
    text = str(gb.fit("sick + fine ~ 0 + a:b", CELLS).summary(exponentiate=True))
    assert "exp(coef) of a:b is each level's own baseline" in text
    assert "baseline" not in str(gb.fit("sick + fine ~ a:b", CELLS).summary(exponentiate=True))
    classes = gb.fit("kind ~ x", people, family="multinomial")
    assert "Log odds" not in str(classes.summary(exponentiate=True))


@pytest.mark.parametrize("others", ["", "0 + "])
def test_the_missing_row_of_a_band_is_a_level_like_the_others(people, others):
    fit = gb.fit(f"y ~ {others}band(age, [40, 60]) + x", people, missing="level")
    by_hand = smf.logit(f"y ~ {others}C(band) + x", people).fit(disp=0)
    expected = [by_hand.params.iloc[3], *by_hand.conf_int().iloc[3], by_hand.pvalues.iloc[3]]
    row = gb.table(fit, exponentiate=False).estimates.xs("(missing)", level="level")
    np.testing.assert_allclose(row.iloc[0], expected, rtol=1e-5)
    drawn = forest(fit, exponentiate=False).lines[1].get_xdata()
    assert drawn[-2] == pytest.approx(expected[0])


def test_the_missing_row_in_crude_pooled_penalised_and_loaded_fits(people, tmp_path):
    def missing_row(fit, **options):
        estimates = gb.table(fit, exponentiate=False, **options).estimates
        return estimates.xs("(missing)", level="level").to_numpy()

    def both(make):
        return make("y ~ band(age, [40, 60]) + x"), make("y ~ C(band) + x")

    fit, _ = both(lambda formula: gb.fit(formula, people, missing="level"))
    crude = smf.logit("y ~ C(band)", people).fit(disp=0).params.iloc[3]
    assert missing_row(fit, univariable=True)[0, 0] == pytest.approx(crude)
    fit.save(tmp_path / "fit.gb")
    np.testing.assert_allclose(missing_row(gb.load(tmp_path / "fit.gb")), missing_row(fit))
    tables = people, people.assign(x=np.tanh(people.x))
    pooled, by_hand = both(lambda f: gb.pool([gb.fit(f, t, missing="level") for t in tables]))
    expected = by_hand.tidy().iloc[3][["estimate", "conf_low", "conf_high", "pvalue"]]
    np.testing.assert_allclose(missing_row(pooled)[0], expected, rtol=1e-5)
    point = gb.fit_path(fit.formula, people, missing="level", folds=2, n_lambdas=3).at(0.001)
    eta = point.predict({"age": [30, None], "x": [0, 0]}, which="linear")
    assert missing_row(point)[0, 0] == pytest.approx(eta[1] - eta[0])


def test_a_missing_row_that_is_no_level_says_what_it_is_compared_with(people):
    table = gb.table(gb.fit("y ~ age", people, missing="level"))
    assert f"at its median, {people.age.median():.6g}." in " ".join(table.notes)
    banded = gb.fit("y ~ band(age, [40, 60])", people, missing="level")
    labels = forest(banded, method="profile").get_yticklabels()
    assert labels[-1].get_text() == "age: (missing) vs 40 to <60"


@pytest.mark.parametrize(
    ("formula", "options", "heading", "total"),
    [
        ("y ~ x", {}, "N", "500"),
        ("y ~ x", {"family": "poisson", "cov_type": "HC0"}, "N", "500"),
        ("y ~ x", {"freq_weights": "copies"}, "N", "1,000"),
        ("y + copies + id ~ 1 + kind", {"family": "multinomial"}, "N", None),
        ("y ~ x", {"cluster": "id"}, "Rows", "500"),
        ("y ~ x", {"weights": "copies"}, "Rows", "500"),
        ("y ~ x + (1 | id)", {}, "Rows", "500"),
        ("y ~ x", {"family": "poisson", "exposure": "copies"}, "Rows", "500"),
        ("id ~ x", {"family": "negative_binomial"}, "Rows", "500"),
    ],
)
def test_rows_are_not_passed_off_as_people(people, formula, options, heading, total):
    frame = gb.table(gb.fit(formula, people, **options)).frame
    total = total or f"{(people.y + people.copies + people.id).sum():,}"
    assert (frame.columns[0], frame.iloc[-1, 0]) == (heading, total)


def test_trials_are_counted_only_where_the_rows_are_at_hand(tmp_path):
    fit = gb.fit("sick + fine ~ a", CELLS)
    fit.save(tmp_path / "fit.gb")
    assert gb.table(fit).frame["N"].iloc[-1] == "120"
    assert gb.table(gb.load(tmp_path / "fit.gb")).frame["Rows"].iloc[-1] == "4"
