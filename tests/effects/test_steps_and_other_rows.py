import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import glmnet_bridge as gb

rng = np.random.default_rng(2)
ROWS = pd.DataFrame(
    {
        "x": rng.normal(size=600),
        "y": rng.normal(size=600),
        "ill": rng.integers(0, 2, 600),
        "code": rng.integers(1, 11, 600),
        "age": rng.integers(20, 90, 600),
        "kids": rng.poisson(1.5, 600),
        "rare": rng.random(600) < 0.05,
    }
)
ROWS["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(ROWS.code, "D")
SCORES = {code: float(code == 7) for code in range(1, 11)}


@pytest.mark.parametrize(
    ("term", "row"),
    [
        ("I(code == 7)", "code[7]"),
        ("I(code != 7)", "code[1 to 6, 8 to 10]"),
        ("np.where(code == 7, 1, 0)", "code[7]"),
        ("code.map(SCORES)", "code[7]"),
        ("I(age < 30)", "age[20 to 29]"),
        ("np.floor(age / 50)", "age[50 to 89]"),
        ("I(1.0 * (x > 0))", f"x[{ROWS.x[ROWS.x > 0].min():g} to {ROWS.x.max():g}]"),
        ("I(day > pd.Timestamp('2020-01-05'))", "day[2020-01-06 to 2020-01-11]"),
    ],
)
def test_a_step_has_its_contrast(term, row):
    table = gb.fit(f"y ~ {term}", ROWS, family="gaussian").effects()
    theirs = smf.ols(f"y ~ {term}", ROWS).fit()
    assert table.index.tolist() == [row]
    assert_allclose(table.iloc[0, :2], [theirs.params.iloc[1], theirs.bse.iloc[1]])


def test_a_step_that_shows_only_in_a_few_rows():
    formula = "ill ~ I(age >= 40) + I((age >= 65) & rare)"
    theirs = smf.logit(formula, ROWS).fit(disp=0)
    young, middle, old = (theirs.predict(ROWS.assign(age=age)).mean() for age in (20, 50, 80))
    table = gb.fit(formula, ROWS).effects("age")
    assert_allclose(table.estimate, [middle - young, old - young], rtol=1e-6)


def test_a_spike_beside_a_slope_is_pointed_out():
    fit = gb.fit("y ~ code + np.where(code == 7, 1, 0)", ROWS, family="gaussian")
    with pytest.warns(gb.DataWarning, match="jumps at some values of 'code'"):
        fit.effects()


FORMULA = "ill ~ x + kids + I(kids**2)"
FITS = {
    "glm": lambda: gb.fit(FORMULA, ROWS),
    "dask": lambda: gb.fit(FORMULA, dd.from_pandas(ROWS, npartitions=2)),
    "network": lambda: gb.fit(FORMULA, ROWS, hidden=2, penalty=1, restarts=1),
    "path": lambda: gb.fit_path(FORMULA, ROWS, lambdas=[0.001]),
}


@pytest.mark.parametrize("kind", FITS)
def test_other_rows_are_read_as_the_training_rows_were(kind, tmp_path):
    fit = FITS[kind]()
    fit.save(tmp_path / "model")
    few = ROWS.loc[ROWS.kids <= 1, ["x", "kids"]]
    for each in (fit, gb.load(tmp_path / "model")):
        model = each.at(0.001) if kind == "path" else each
        for rows in (few, few[:1], few.assign(ill=np.where(few.x > 0, np.nan, 1))):
            above, below = (model.predict(rows.assign(kids=rows.kids + s)) for s in (1e-5, -1e-5))
            slope = (above - below).mean() / 2e-5
            assert_allclose(model.effects("kids", data=rows).estimate, slope, rtol=1e-4)
        assert model.effect_curve("kids", data=few).index.tolist() == sorted(set(ROWS.kids))


def test_groups_count_by_their_trials_if_all_have_them():
    groups = pd.DataFrame({"yes": [1, 5, 30], "no": [9, 5, 10], "x": [0.0, 1, 2]})
    fit = gb.fit("yes + no ~ x", groups)
    slopes = fit.params["x"] * fit.fittedvalues * (1 - fit.fittedvalues)
    assert_allclose(fit.effects(data=groups).estimate, np.average(slopes, weights=[10, 10, 40]))
    assert_allclose(fit.effects(data=groups[["x"]]).estimate, slopes.mean())
    with pytest.warns(gb.DataWarning, match="count alike"):
        assert_allclose(fit.effects(data=groups.assign(no=[9, None, 10])).estimate, slopes.mean())
