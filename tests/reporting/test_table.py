"""A paper's table, and the forest plot that shares its rows."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import openpyxl
import pandas as pd
import pytest
from reporting_cases import DATA, R

import glmnet_bridge as gb

NASTY = ["=1+1", "{=SUM(A1)}", "<b>&x</b>", r"$a_b$ | \c", "a]:b[T.c", "https://a.b"]


@pytest.fixture(scope="module")
def fit():
    return gb.fit("y ~ g + age + sex", DATA)


def test_crude_beside_adjusted(fit):
    table = gb.table(fit, univariable=True)
    for kind in ("crude", "adjusted"):
        ours = table.estimates.loc[[(kind, "g", "b"), (kind, "g", "c")]].iloc[:, :3]
        theirs = np.c_[R[kind]["estimate"], R[kind]["conf"]][:2]
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)
        cell = table.frame.loc[("g", "b"), f"{kind.title()} odds ratio (95% CI)"]
        assert cell == "{:.2f} ({:.2f} to {:.2f})".format(*theirs[0])
    assert table.frame.loc[("g", "a")].tolist()[2::2] == ["reference"] * 2


def test_counts_and_events(fit):
    frame, sums = gb.table(fit).frame, DATA.groupby("g").y.agg(["size", "sum"]).astype(str)
    assert frame.loc["g"].loc[list("abc"), ["N", "Events"]].values.tolist() == sums.values.tolist()
    assert frame.loc[("Total", ""), ["N", "Events"]].tolist() == ["400", str(DATA.y.sum())]


def test_counts_are_the_same_however_the_rows_are_held():
    expected = gb.table(gb.fit("y ~ g", DATA)).frame
    cells = DATA.groupby("g").y.agg(ill="sum", n="size").reset_index()
    copies = DATA.value_counts(["g", "y"]).reset_index()
    for other in (
        gb.fit("ill + I(n - ill) ~ g", cells),
        gb.fit("I(ill / n) ~ g", cells, weights="n"),
        gb.fit("y ~ g", copies, freq_weights="count"),
    ):
        pd.testing.assert_frame_equal(gb.table(other).frame, expected)


def test_exposure_and_rows_with_gaps():
    rows = DATA.assign(age=DATA.age.where(DATA.index >= 50))
    fit = gb.fit("count ~ g + age", rows, family="poisson", exposure="years")
    table, used = gb.table(fit, univariable=True), DATA[50:].query("g == 'b'")
    shown = table.frame.loc[("g", "b"), ["Events", "Exposure"]].tolist()
    assert shown == [str(used["count"].sum()), f"{used.years.sum():.0f}"]
    rates = DATA[50:].groupby("g")[["count", "years"]].sum().eval("count / years")
    crude = table.estimates.loc[("crude", "g", "b"), "estimate"]
    assert crude == pytest.approx(rates["b"] / rates["a"])
    assert "50 rows are left out for missing values." in table.notes


def test_joint_tests():
    found = gb.table(gb.fit("y ~ g + ns(age, 3)", DATA)).estimates["pvalue"]
    assert [found["g", ""], found["age (curve)", ""]] == pytest.approx(R["joint"], rel=1e-5)
    smooth = gb.fit("y ~ s(age) + g", DATA)
    found = gb.table(smooth).estimates["pvalue"]
    assert found.index[0] == ("age (curve)", "")
    assert found.iloc[0] == smooth.smooths["pvalue"].iloc[0]


def test_plain_words():
    formula = "y ~ C(g, Treatment('b')) * sex + np.log(years) + band(age, [50]) + I(w > 2)"
    labels, levels = {"g": "Group", "years": "Years"}, {"sex": {"m": "Male"}}
    index = gb.table(gb.fit(formula, DATA), labels=labels, levels=levels).frame.index
    assert index.unique("variable").tolist() == [
        *("Group", "sex", "log(Years)", "age", "w > 2", "Group × sex", "Total")
    ]
    assert ("Group × sex", "c × Male") in index


def test_units_are_as_rescaling(fit):
    ours = gb.table(fit, units={"age": 10}).frame.loc["age, per 10"]
    tens = gb.table(gb.fit("y ~ g + age + sex", DATA.assign(age=DATA.age / 10))).frame.loc["age"]
    pd.testing.assert_frame_equal(ours, tens)


def test_a_narrow_interval_gets_more_digits():
    cell = gb.table(gb.fit("y ~ age", DATA.assign(age=DATA.age * 365))).frame.iloc[0, 2]
    assert len(set(cell.strip(")").replace("(", "to ").split(" to "))) == 3


def test_models_side_by_side(fit):
    other = gb.fit("y ~ C(g, Treatment('c')) + smoke", DATA[:300])
    frame = gb.table({"A": fit, "B": other}).frame
    assert frame.loc[("Total", ""), ["A: N", "B: N"]].tolist() == ["400", "300"]
    assert frame.loc[("g", "c"), "B: Odds ratio (95% CI)"] == "reference"
    assert frame.loc[("smoke", ""), "A: Odds ratio (95% CI)"] == ""


@pytest.mark.parametrize(
    ("response", "kept", "options"),
    [
        ("y", " + (1 | unit)", {}),
        ("y", " + strata(unit)", {}),
        ("count", "", {"absorb": "unit", "family": "poisson"}),
        ("y", "", {"survey_weights": "w", "cluster": "unit"}),
        ("count", "", {"family": "ordinal"}),
        ("count", "", {"family": "poisson", "hurdle": "~ sex"}),
    ],
)
def test_crude_fits_keep_the_design(response, kept, options):
    fit, alone = (gb.fit(f"{response} ~ {f}{kept}", DATA, **options) for f in ("g + age", "age"))
    found = gb.table(fit, univariable=True).estimates.loc["crude", "age", ""]
    expected = alone.tidy(exponentiate=True).loc["age", found.index]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_multinomial_has_columns_for_each_class():
    fit = gb.fit("g ~ sex", DATA, family="multinomial")
    cells, table = pd.crosstab(DATA.sex, DATA.g), gb.table(fit)
    odds = cells.c / cells.a
    assert table.estimates.loc[("c vs a", "sex", "m"), "estimate"] == pytest.approx(odds.m / odds.f)
    assert table.frame.loc[("sex", "m"), "c vs a: Events"] == str(cells.c.m)


def test_separation_is_named():
    with pytest.warns(gb.SeparationWarning):
        fit = gb.fit("y ~ g", DATA.assign(y=DATA.y * (DATA.g != "c")))
    table = gb.table(fit)
    assert table.frame.loc[("g", "c")].tolist()[1:] == ["0", "not estimable", ""]
    assert any("g[T.c]" in note for note in table.notes)


def test_a_loaded_model(fit, tmp_path):
    fit.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    assert gb.table(loaded).estimates.equals(gb.table(fit).estimates)
    assert gb.table(loaded, data=DATA).frame.equals(gb.table(fit).frame)


def test_text_stays_text(tmp_path):
    fit = gb.fit("y ~ k * sex", DATA.assign(k=np.resize(NASTY, len(DATA))))
    table = gb.table(fit, labels={"k": "=cmd()"}, title="@x")
    assert set(table.frame.loc["=cmd()"].index) == {"", *NASTY}
    assert "a]:b[T.c × m" in table.frame.loc["=cmd() × sex"].index
    assert "<b>" not in table.to_html()
    assert r"\$a\_b\$ \textbar{} \textbackslash{}c" in table.to_latex()
    assert r"\$a\_b\$ \| \\c" in table.to_markdown(tmp_path / "t.md")
    assert "×" in (tmp_path / "t.md").read_text(encoding="utf-8")
    table.to_excel(tmp_path / "t.xlsx")
    cells = [
        c for row in openpyxl.load_workbook(tmp_path / "t.xlsx").active for c in row if c.value
    ]
    assert {cell.data_type for cell in cells} == {"s"}
    assert not any(cell.hyperlink for cell in cells)
    assert {cell.value for cell in cells} >= {*NASTY, "=cmd()", "@x"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": {"g": "age"}}, "Several rows would be called 'age'"),
        ({"units": {"sex": 2}}, "units= has 'sex'"),
        ({"levels": {"age": {1: "one"}}}, "a number in the model"),
        ({"variables": ["agee"]}, "no model reads"),
    ],
)
def test_refusals(fit, options, message):
    with pytest.raises(ValueError, match=message):
        gb.table(fit, **options)


def test_hidden_variables_are_named(fit):
    table = gb.table(fit, variables=["sex"])
    assert table.frame.index.unique("variable").tolist() == ["sex", "Total"]
    assert table.notes[0] == "Not shown: g; age."


def test_summary_has_ratios_events_and_references(fit):
    summary = fit.summary(exponentiate=True)
    assert summary.body[0].rows[1][1] == f"{R['adjusted']['estimate'][0]:.4f}"
    assert ("No. Events", str(DATA.y.sum())) in summary.left
    assert "Reference levels: g = a, sex = f." in summary.notes


def test_forest_has_the_rows_of_the_table(fit):
    words = {"labels": {"g": "Group"}, "units": {"age": 10}}
    ax, table = gb.plots.forest(fit, **words), gb.table(fit, **words).estimates["estimate"].dropna()
    assert [t.get_text() for t in ax.get_yticklabels()] == [
        ": ".join(filter(None, key)) for key in table.index
    ]
    np.testing.assert_allclose(ax.lines[1].get_xdata(), table[table != 1])
    assert ax.collections[1].get_offsets().tolist() == [[1, 0], [1, 4]]  # the references


@pytest.mark.parametrize("own_axes", [False, True])
def test_sixty_labels_do_not_overlap(own_axes):
    fit = gb.fit("age ~ C(k)", DATA.assign(k=DATA.index % 60), family="gaussian")
    ax = gb.plots.forest(fit, ax=plt.subplots(figsize=(6, 7))[1] if own_axes else None)
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in ax.get_yticklabels()]
    assert len(boxes) == 60
    assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))


def test_weighted_rates_count_their_events():
    rates = gb.fit("I(count / years) ~ g", DATA, family="poisson", weights="years")
    counts = gb.fit("count ~ g", DATA, family="poisson", exposure="years")
    pd.testing.assert_frame_equal(gb.table(rates).frame, gb.table(counts).frame)


def test_missing_values_are_in_no_band():
    rows = DATA.assign(age=DATA.age.where(DATA.index >= 50), y=DATA.y.where(DATA.index != 70))
    frame = gb.table(gb.fit("y ~ band(age, [45])", rows, missing="level")).frame["N"]
    assert frame["age", ">=45"] == str((rows.dropna().age >= 45).sum())
    assert frame["age", "(missing)"] == "50"


def test_baselines_are_not_passed_off_as_ratios():
    table = gb.table(gb.fit("y ~ 0 + g + age", DATA), univariable=True)
    assert set(table.frame.loc["g (baselines)", "Crude odds ratio (95% CI)"]) == {""}
    assert any("not comparisons" in note for note in table.notes)


def test_names_that_the_table_uses_itself():
    rows = DATA.assign(Total=DATA.age, g=DATA.g.replace("b", ""))
    frame = gb.table(gb.fit("y ~ Total + C(g)", rows)).frame["N"]
    assert (frame["Total", ""], frame["All observations", ""]) == ("", "400")
    assert frame["g", "(blank)"] == str((DATA.g == "b").sum())


def test_a_matching_variable_is_not_estimable():
    with pytest.warns(gb.AliasingWarning):
        fit = gb.fit("y ~ odd + age + strata(unit)", DATA.assign(odd=DATA.unit % 2))
    assert gb.table(fit, univariable=True).frame.loc["odd", ""].tolist().count("not estimable") == 2


def test_a_penalised_summary_has_ratios():
    fit = gb.fit_path("y ~ age", DATA, lambdas=[0.01]).at(0.01)
    shown = fit.summary(exponentiate=True).body[0].rows[1][1]
    assert shown == f"{np.exp(fit.params['age']):.4f}"


@pytest.mark.parametrize("term", ["s(band(x, 5))", "s(band(x, 5), shape='increasing')"])
def test_the_crude_test_of_a_smooth_over_levels_is_that_of_its_own_fit(term):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(0, 4, 300), "z": rng.normal(size=300)})
    data["y"] = rng.poisson(np.exp(0.12 * data.x))
    table = gb.table(gb.fit(f"y ~ z + {term}", data, family="poisson"), univariable=True).frame
    alone = gb.fit(f"y ~ {term}", data, family="poisson").smooths["pvalue"].item()
    assert float(table["Crude p"].iloc[1]) == pytest.approx(alone, abs=0.005)
