"""Labels and notes reach each format whole, and as the text that they are."""

from dataclasses import replace

import openpyxl
import pytest

import glmnet_bridge as gb

CELLS = {"ill": [10, 20], "well": [40, 20], "dose": [0, 1]}
FIT = gb.fit("ill + well ~ dose", CELLS)


@pytest.mark.parametrize("space", ["\u00a0", "\u202f", "\u2009", "\u3000", "\u200c"])
def test_spaces_of_any_script_are_not_escaped(space):
    label = f"5{space}mg"
    table = gb.table(FIT, labels={"dose": label + "\n"})
    assert label + r"\n" in repr(table)
    assert label + r"\\n" in table.to_markdown()
    summary = gb.fit("ill + well ~ dose", CELLS | {"dose": ["0", label]}).summary()
    assert f"dose[T.{label}]" in summary.as_text()


@pytest.mark.parametrize(("space", "latex"), [("\u00a0", "~"), ("\u202f", r"\,"), ("\u3000", " ")])
def test_latex_gets_its_own_spaces(space, latex):
    assert f"5{latex}mg" in gb.table(FIT, labels={"dose": f"5{space}mg"}).to_latex()


@pytest.mark.parametrize(
    ("note", "markdown"),
    [
        ("2. Robust: yes", r"2\. Robust: yes"),
        ("10) Robust", r"10\) Robust"),
        ("(a) Crude", r"(a\) Crude"),
        ("iv. Crude", r"iv\. Crude"),
        ("- smokers", r"\- smokers"),
        ("+ age", r"\+ age"),
        ("---", r"\---"),
        (": a caption", r"\: a caption"),
        ("    indented", "indented"),
        ("2.5 mg", "2.5 mg"),
    ],
)
def test_a_note_is_a_plain_paragraph_of_markdown(note, markdown):
    table = replace(gb.table(FIT), notes=(note,))
    assert table.to_markdown().splitlines()[-1] == markdown


@pytest.mark.parametrize("word", ["gene", "\U00020000" * 4])
def test_a_long_note_goes_on_in_the_cells_below(word, tmp_path):
    note = " ".join(f"{word}{k}" for k in range(5000))
    replace(gb.table(FIT), notes=(note,)).to_excel(tmp_path / "table.xlsx")
    first_column = [row[0] for row in openpyxl.load_workbook(tmp_path / "table.xlsx").active.values]
    lines = first_column[first_column.index("Total") + 2 :]
    assert " ".join(lines) == note
    assert max(len(line.encode("utf-16-le")) // 2 for line in lines) <= 32_767


@pytest.mark.parametrize("options", [{"title": "x" * 40_000}, {"labels": {"dose": "x" * 40_000}}])
def test_a_label_too_long_for_excel_is_refused_before_the_file_is_made(options, tmp_path):
    with pytest.raises(ValueError, match="32,767 characters"):
        gb.table(FIT, **options).to_excel(tmp_path / "table.xlsx")
    assert not list(tmp_path.iterdir())


def test_names_quoted_in_notes_keep_their_spaces():
    name = "5\u00a0mg"
    with pytest.warns(gb.AliasingWarning):
        aliased = gb.fit(f"ill + well ~ dose + `{name}`", CELLS | {name: [0, 2]})
    comparison = gb.compare({"plain": FIT, name: FIT}, test=CELLS)
    for summary in (aliased.summary(), comparison.summary()):
        assert name in summary.as_text()
        assert "xa0" not in summary.as_text()
