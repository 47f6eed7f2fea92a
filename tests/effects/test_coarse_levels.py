"""Effects of a variable under `band` or `lump` have the levels and reference of the summary."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import glmnet_bridge as gb

BANDS = ["<25", "25 to <40", ">=40"]


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(0), 600
    code = rng.choice(5, n, p=[0.05, 0.3, 0.3, 0.3, 0.05])
    data = pd.DataFrame({"code": code, "make": np.array(list("abcde"))[code]})
    data["grade"] = pd.Categorical(data["make"], ordered=True)
    data["age"], data["x"] = rng.integers(18, 70, n), rng.normal(size=n)
    data["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(data["age"], "D")
    return data.assign(y=rng.poisson(np.exp(0.2 * code + 0.01 * data["age"] + 0.2 * data["x"])))


def poisson(right_side, rows, **options):
    return gb.fit(f"y ~ {right_side}", rows, family="poisson", **options)


@pytest.mark.parametrize(
    ("variable", "term"),
    [
        ("make", "lump(make, 45)"),
        ("code", "lump(code, 45)"),
        ("grade", "lump(grade, 45)"),
        ("make", "C(lump(make, 45), Treatment('(other)'))"),
        ("age", "band(age, [25, 40])"),
        ("age", "band(age, 40)"),
        ("day", "band(day, 3)"),
        ("age", "C(band(age, [25, 40]), Treatment('25 to <40'))"),
    ],
)
def test_ratios_are_the_exponentials_of_the_coefficients(rows, variable, term, tmp_path):
    fit = poisson(f"{term} + x", rows)
    coefficients = fit.tidy(exponentiate=True).filter(like="[T.", axis=0)
    expected = coefficients.rename(lambda name: f"{variable}[{name.partition('[T.')[2]}")
    fit.save(tmp_path / "fit.gb")
    for model in (fit, gb.load(tmp_path / "fit.gb")):
        effects = model.effects(variable, scale="ratio", data=rows)
        assert effects.index.tolist() == expected.index.tolist()
        np.testing.assert_allclose(effects, expected, rtol=1e-6, atol=1e-12)
    curve = fit.effect_curve(variable, scale="ratio")["estimate"]
    np.testing.assert_allclose(curve[curve != 1], expected["estimate"])


def test_labels_and_raw_values_can_both_be_asked_for(rows):
    fit = poisson("band(age, [25, 40]) + lump(code, 45) * x", rows)
    expected = [fit.predict(rows.assign(age=age, code=99)).mean() for age in (20, 30, 50)]
    by_label = fit.effect_curve("age", at={"code": "(other)"})["estimate"]
    assert by_label.index.tolist() == BANDS
    np.testing.assert_allclose(by_label, expected)
    by_value = fit.effect_curve("age", [20, 30, 50], at={"code": 0})["estimate"]
    np.testing.assert_allclose(by_value, expected)


def test_a_factor_that_is_also_read_raw_keeps_the_reference_of_its_lump(rows):
    fit = poisson("lump(make, 45) + I(make == 'e')", rows)
    assert fit.effects().index.tolist() == [f"make[{level}]" for level in "acde"]


@pytest.mark.parametrize("options", [{"hidden": 2, "penalty": 1}, {"hurdle": "~ 1"}, {}])
def test_other_models_and_pooled_fits_use_the_same_labels(rows, options):
    right_side = "band(age, [25, 40]) + lump(make, 45) + x"
    fit = poisson(right_side, rows, **options)
    if not options:
        fit = gb.pool([fit, poisson(right_side, rows.assign(x=rows.x**3))])
    labels = ["age[25 to <40]", "age[>=40]", "make[c]", "make[d]", "make[(other)]", "x"]
    assert fit.effects().index.tolist() == labels


def test_bands_are_drawn_by_label_unless_another_model_has_the_number(rows):
    banded, linear = poisson("band(age, [25, 40])", rows), poisson("age", rows)
    ax = gb.plots.effect_curve(banded, "age", ax=Figure().subplots())
    assert [tick.get_text() for tick in ax.get_xticklabels()] == BANDS
    ax = gb.plots.effect_curve({"bands": banded, "line": linear}, "age", ax=Figure().subplots())
    ages, means = ax.lines[0].get_data()
    np.testing.assert_allclose(means, banded.predict({"age": ages}))
