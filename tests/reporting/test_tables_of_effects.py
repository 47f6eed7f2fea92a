"""Tables and plots of effects and marginal means."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reporting_cases import DATA

import glmnet_bridge as gb

WORDS = {"labels": {"g": "Group", "sex": "Sex"}, "levels": {"g": {"a": "Ant", "b": "Bee"}}}
NUMBERS = ["estimate", "conf_low", "conf_high", "pvalue"]


@pytest.fixture(scope="module")
def fit():
    return gb.fit("y ~ g + age + smoke * sex", DATA)


def test_levels_that_are_whole_floats_take_their_names():
    fit = gb.fit("y ~ C(grade)", DATA.assign(grade=1.0 + (DATA["g"] == "a")))
    levels = {"grade": {1: "Low", 2.0: "High"}}
    for result in (fit, fit.effects(), fit.means("grade")):
        assert gb.table(result, levels=levels).frame.loc["grade"].index[1:].tolist() == [
            "Low",
            "High",
        ]


def test_a_risk_difference_beside_its_ratio(fit):
    difference, ratio = fit.effects(), fit.effects(scale="ratio", alpha=0.1)
    table = gb.table({"Absolute": difference, "Relative": ratio}, **WORDS)
    headings = ["Absolute: Risk difference (95% CI)", "Relative: Risk ratio (90% CI)"]
    assert table.frame.columns[::2].tolist() == headings
    assert table.frame.loc["Group"].index.tolist() == ["", "Ant", "Bee", "c"]
    assert table.frame.loc[("Group", "Ant"), headings].tolist() == ["reference"] * 2
    cell = "{:.2f} ({:.2f} to {:.2f})".format(*ratio.loc["g[b]", NUMBERS[:3]])
    assert table.frame.loc[("Group", "Bee"), headings[1]] == cell
    assert_allclose(table.estimates.loc["Absolute", "age", ""], difference.loc["age", NUMBERS])
    assert "Risk ratio" in table.to_latex()


def test_subgroups_have_columns_and_a_test(fit):
    effects = fit.effects("smoke", by="sex")
    table = gb.table(effects, **WORDS).frame
    assert [name.split(":")[0] for name in table] == [
        *["Sex = f"] * 2,
        *["Sex = m"] * 2,
        "p for interaction",
    ]
    assert float(table.iloc[0, -1]) == pytest.approx(
        effects["pvalue_interaction"].iloc[0], abs=0.005
    )


def test_means_and_their_contrasts(fit):
    means = gb.table(fit.means("g"), **WORDS)
    assert means.frame.columns.tolist() == ["Risk (95% CI)"]
    assert means.notes[0] == "Averaged with equal weights over smoke, sex."
    pairs = gb.table(fit.means("g", contrast="pairwise"), **WORDS)
    assert pairs.frame.columns.tolist() == ["Odds ratio (95% CI)", "p"]
    assert pairs.frame.loc["Group"].index.tolist() == ["", "Bee vs Ant", "c vs Ant", "c vs Bee"]
    assert "Tukey" in pairs.notes[-1]


def test_classes_and_chosen_rows():
    effects = gb.fit("g ~ age + smoke * sex", DATA, family="multinomial").effects("smoke", by="sex")
    columns = gb.table(effects).frame.columns
    assert columns[0] == "a, sex = f: Difference in probability (95% CI)"
    assert columns[-1] == "c: p for interaction"
    assert gb.table(effects.loc[["b"]]).frame.shape == (1, 5)


def test_refusals(fit):
    with pytest.raises(TypeError, match=r"effects\(\) or means\(\)"):
        gb.table(pd.DataFrame({"estimate": [1.0]}))
    with pytest.raises(TypeError, match="Make two tables"):
        gb.table([fit, fit.effects()])
    with pytest.raises(ValueError, match="would ignore alpha="):
        gb.table(fit.effects(), alpha=0.1)


def test_plots_take_labels_and_name_their_subgroups(fit):
    ticks = gb.plots.effects(fit, "g", by="sex", **WORDS).get_yticklabels()
    assert [tick.get_text() for tick in ticks][::2] == [
        "Sex = f: Group: Bee",
        "Sex = m: Group: Bee",
    ]
    assert gb.plots.effects(fit, "g", by="sex").get_yticklabels()[0].get_text() == "sex = f: g[b]"
    ax = gb.plots.effect_curve(fit, "g", by="sex", **WORDS)
    assert ax.get_xlabel() == "Group"
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["Ant", "Bee", "c"]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["Sex = f", "Sex = m"]
