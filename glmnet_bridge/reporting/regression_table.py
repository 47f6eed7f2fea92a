"""A finished table, and the formats that it is written in."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from glmnet_bridge.inference.summary import INDENT, Summary, Table

_Path: TypeAlias = str | PathLike[str]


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
        (table,), top = self._summary.body, 2 * bool(self.title)
        grid = [table.headings, *table.rows]
        with open(path, "wb") as file, Workbook(file, {"in_memory": True}) as book:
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
            for row, note in enumerate(self.notes, top + len(grid) + 1):
                sheet.write_string(row, 0, note)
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
        return Summary(self.title, body=[Table(("", *headings), rows)], notes=self.notes)


def _written(text: str, path: _Path | None) -> str:
    if path is not None:
        Path(path).write_text(text + "\n", encoding="utf-8")
    return text
