"""A finished table, and the formats that it is written in."""

import textwrap
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from glmnet_bridge.inference.summary import INDENT, Summary, TextTable

_Path: TypeAlias = str | PathLike[str]
_CELL_LIMIT = 32_767  # the most UTF-16 units that a cell of Excel holds


@dataclass(frozen=True, eq=False, repr=False)
class RegressionTable:
    """What `table` returns. It prints as text, and renders in a notebook.

    Attributes
    ----------
    frame : DataFrame
        The cells as text, indexed by variable and level. A variable's own row has the level "".
    estimates : DataFrame
        The same as numbers: `estimate`, `conf_low`, `conf_high` and `pvalue`. With several models,
        or crude estimates, the index begins with those.
    title : str
    notes : tuple of str

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("ill + well ~ smoker", {"ill": [10, 20], "well": [40, 20], "smoker": [0, 1]})
    >>> print(gb.table(fit).to_markdown().splitlines()[2])
    | smoker |  |  | 4.00 (1.58 to 10.13) | 0.003 |
    """

    frame: pd.DataFrame
    estimates: pd.DataFrame
    title: str
    notes: tuple[str, ...]

    def to_html(self, path: _Path | None = None) -> str:
        """Return HTML, which Word can open too. Given a `path`, also write it there."""
        text = self._summary.as_html()
        return _written(text.encode("ascii", "xmlcharrefreplace").decode(), path)

    def to_latex(self, path: _Path | None = None) -> str:
        """Return LaTeX, which needs the booktabs package. Given a `path`, also write it there."""
        return _written(self._summary.as_latex(), path)

    def to_markdown(self, path: _Path | None = None) -> str:
        """Return Markdown. Given a `path`, also write it there."""
        return _written(self._summary.as_markdown(), path)

    def to_excel(self, path: _Path) -> None:
        """Write an .xlsx file, in which every cell is text. It needs the ``excel`` extra."""
        try:
            from xlsxwriter import Workbook
        except ImportError as error:
            raise ImportError(
                "Excel needs XlsxWriter: pip install 'glmnet_bridge[excel]'."
            ) from error
        (table,) = self._summary.body
        top = 2 * bool(self.title)
        grid = [table.headings, *table.rows]
        _refuse_long_cells([self.title, *(text for cells in grid for text in cells)])
        lines = [line for note in self.notes for line in _cell_sized(note)]
        with (
            Path(path).expanduser().open("wb") as file,
            Workbook(file, {"in_memory": True}) as book,
        ):
            sheet = book.add_worksheet("Table")
            for row, cells in enumerate(grid):
                for column, text in enumerate(cells):
                    is_level = column == 0 and text.startswith(INDENT)
                    style = {"align": "right" if column else "left", "indent": int(is_level)}
                    style |= {"bold": row == 0, "bottom": int(row in (0, len(grid) - 1))}
                    # Unlike write(), this never reads a formula or a link into the text.
                    shown = text.removeprefix(INDENT)
                    sheet.write_string(
                        top + row, column, shown, book.add_format(style | {"num_format": "@"})
                    )
            for column, cells in enumerate(zip(*grid, strict=True)):
                sheet.set_column(column, column, max(map(len, cells)) + 2)
            for row, line in enumerate(lines, top + len(grid) + 1):
                sheet.write_string(row, 0, line)
            if self.title:
                sheet.write_string(0, 0, self.title, book.add_format({"bold": True}))
            sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})

    def __repr__(self) -> str:
        return self._summary.as_text()

    def _repr_html_(self) -> str:
        return self._summary.as_html()

    @property
    def _summary(self) -> Summary:
        rows = [
            (INDENT + level if level else variable, *cells)
            for (variable, level), *cells in self.frame.itertuples()
        ]
        headings = ("p" if name.endswith(" p") else name for name in self.frame.columns)
        return Summary(self.title, body=[TextTable(("", *headings), rows)], notes=self.notes)


def _fits_a_cell(text: str) -> bool:
    return len(text.encode("utf-16-le", "surrogatepass")) <= 2 * _CELL_LIMIT


def _cell_sized(note: str) -> list[str]:
    """Split a note that is too long for one cell between words, to go on in the cells below."""
    if _fits_a_cell(note):
        return [note]
    width = _CELL_LIMIT // 2  # a character takes at most two units
    return textwrap.wrap(
        note, width, expand_tabs=False, replace_whitespace=False, break_on_hyphens=False
    )


def _refuse_long_cells(texts: list[str]) -> None:
    for text in texts:
        if not _fits_a_cell(text):
            raise ValueError(
                f"The text that begins {text.strip()[:30]!r} is longer than the {_CELL_LIMIT:,} "
                "characters that a cell of Excel holds. Shorten it with labels=, levels= or title=."
            )


def _written(text: str, path: _Path | None) -> str:
    if path is not None:
        Path(path).expanduser().write_text(text + "\n", encoding="utf-8")
    return text
