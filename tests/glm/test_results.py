import dataclasses
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from glm_data import ROWS
from numpy.testing import assert_allclose, assert_array_equal

import glmnet_bridge as gb


def facts(result):
    summary = result.summary()
    return dict([*summary.left, *summary.right])


def test_summary_states_what_was_modelled():
    rows = ROWS.assign(y=ROWS.binary.map({0: "well", 1: "ill"}), x=ROWS.x.mask(ROWS.index < 3))
    result = gb.fit("y ~ x", rows, event="ill", method="newton", weights=ROWS.index != 50)
    shown = facts(result)
    wanted = {
        "Modelled Event": "ill",
        "Rows Dropped": "4",
        "No. Observations": "116",
        "Method": "Newton-Raphson",
        "Covariance Type": "nonrobust",
    }
    assert wanted.items() <= shown.items()
    assert float(shown["Deviance"]) == pytest.approx(-2 * float(shown["Log-Likelihood"]))
    text = str(result.summary())
    assert "3 with missing values and 1 with no weight" in text
    assert f"2 x {shown['KL Divergence']} = {shown['Deviance']}" in text
    assert result.summary().tables[1].data[2][0] == "x"


def test_tiny_coefficients_are_not_shown_as_zero():
    result = gb.fit("binary ~ I(x * 1e9)", ROWS)
    assert f"{result.params.iloc[1]:.3e}" in str(result.summary())


def test_users_text_stays_text():
    rows = ROWS.assign(g=ROWS.g.replace({"b": "b<i>&$5_$", "c": "c\\input{x}%\n"}))
    summary = gb.fit("binary ~ g", rows).summary()
    assert "g[T.b<i>&$5_$]" in "".join(ElementTree.fromstring(summary._repr_html_()).itertext())
    assert r"b\textless{}i\textgreater{}\&\$5\_\$" in summary.as_latex()
    assert r"\input" not in summary.as_latex()
    assert r"%\n]" in summary.as_text()


def test_odds_ratio_of_a_two_by_two_table():
    table = gb.fit("a + b ~ x", {"a": [10, 20], "b": [40, 20], "x": [0, 1]}).tidy(True, alpha=0.1)
    margin = 1.6448536269514722 * np.sqrt(1 / 10 + 1 / 40 + 1 / 20 + 1 / 20)
    assert_allclose(
        table.loc["x", ["estimate", "conf_low", "conf_high"]], 4 * np.exp([0, -margin, margin])
    )


@pytest.mark.parametrize("n_copies", [1, 500])
def test_results_are_immutable_and_ignore_later_edits(n_copies):
    rows = ROWS.iloc[np.tile(np.arange(len(ROWS)), n_copies)].reset_index(drop=True)
    result, untouched = gb.fit("binary ~ x", rows), gb.fit("binary ~ x", rows.copy())
    rows.loc[:, "x"] = 0.0
    rows.iloc[0, rows.columns.get_loc("binary")] = 7
    for name in ("params", "bse", "fittedvalues", "resid_pearson"):
        handed_out = getattr(result, name)
        handed_out.iloc[0] = 99
        handed_out.index.name = "edited"
        assert_array_equal(getattr(result, name), getattr(untouched, name))
        assert getattr(result, name).index.name is None
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.family = None
    with pytest.raises(AttributeError):
        result.family.link = gb.families.Link("probit")


def test_class_predictions_are_the_responses_own_values():
    result = gb.fit("y ~ x", ROWS.assign(y=ROWS.binary.map({0: "no", 1: "yes"})), event="no")
    classes = result.predict({"x": [-9, None, 9]}, which="class")
    assert classes.fillna("gap").tolist() == ["no", "gap", "yes"]


def test_heavy_libraries_are_imported_only_when_needed():
    heavy = {"statsmodels", "matplotlib", "dask", "PIL", "tqdm", "scipy.stats", "scipy.optimize"}
    code = f"import sys, glmnet_bridge; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
