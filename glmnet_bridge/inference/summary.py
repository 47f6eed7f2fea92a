"""A model's summary, as text, HTML, LaTeX and Markdown."""

import html
import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

#: Sets a row's label in, under the one that it belongs to.
INDENT = "  "
_LEAST_WIDTH = 78
_MOST_DECIMALS = 8  # more leading zeros than these are hard to count
_MOST_DIGITS = 12  # an error beyond so many digits of its estimate is rounding, as in an exact fit
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # or a row that begins with one is read as an argument of the line break
        "*": "{*}",
        "×": r"$\times$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "\N{NO-BREAK SPACE}": "~",
        "\N{FIGURE SPACE}": "~",
        "\N{NARROW NO-BREAK SPACE}": r"\,",
        "\N{THIN SPACE}": r"\,",
        "\N{SOFT HYPHEN}": r"\-",
    }
)
#: Invisible, but part of the spelling of words in Persian, the Indic scripts and others.
_WORD_MARKS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}\N{SOFT HYPHEN}"


def format_number(value: float, digits: int = 4) -> str:
    """Write an estimate to `digits` decimals, or in scientific form if that would hide it."""
    if math.isnan(value):
        return "nan"
    if value == 0 or 10.0 ** (1 - digits) <= abs(value) < 1e6:
        return f"{value:.{digits}f}"
    return f"{value:.3e}"


def format_estimates(values: Sequence[float], error: float, digits: int = 4) -> list[str]:
    """Write an estimate, its standard `error` and its limits, all to the same decimal place.

    There are `digits` decimals, or as many as show two significant digits of the error. Very
    large or small `values` share one power of ten.
    """
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0.0)
    if not largest * 10.0**-_MOST_DIGITS < error < math.inf:
        return [format_number(value, digits) for value in values]
    decimals = _decimals_for(error, least=digits if largest < 1e6 else 0)
    if decimals <= max(digits, _MOST_DECIMALS) and largest < 1e12:
        return [_fixed(value, decimals) for value in values]
    exponent = math.floor(math.log10(max(largest, error)))
    unit = 10.0**exponent
    decimals = _decimals_for(error / unit, least=3)
    power = f"e{exponent:+03d}" if exponent else ""
    return [_fixed(value / unit, decimals) + power * math.isfinite(value) for value in values]


def format_ratios(values: Sequence[float], log_error: float, digits: int = 4) -> list[str]:
    """Write a ratio, the standard error of its log and its limits, to the same decimal place.

    The ratio may be many powers of ten from its limits, so an extreme one has its own exponent.
    """
    if 10.0**-_MOST_DIGITS < log_error < math.inf:
        digits = _decimals_for(log_error, least=digits)
    return [format_number(value, digits) for value in values]


def _decimals_for(error: float, least: int) -> int:
    return max(least, 1 - math.floor(math.log10(error)))


def _fixed(value: float, decimals: int) -> str:
    text = f"{value:.{decimals}f}"
    return text.removeprefix("-") if float(text) == 0 else text


def format_total(value: float) -> str:
    """Write a deviance or the like to seven significant digits."""
    if math.isnan(value):
        return "n/a"
    return f"{value:.1f}" if 1e6 <= abs(value) < 1e12 else f"{value:.7g}"


def format_count(value: float) -> str:
    if not math.isfinite(value):
        return "n/a"
    return f"{value:,.0f}" if value == round(value) else f"{value:,.2f}"


def format_pvalue(value: float) -> str:
    if value < 1e-300:
        return "<1e-300"
    return f"{value:.1e}" if value < 0.001 else f"{value:.3f}"


@dataclass(frozen=True)
class TextTable:
    """Text in rows. The first cell of each row is its label, and has a heading like the rest."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


@dataclass(frozen=True, repr=False)
class Summary:
    """Facts about a fit, its tables and notes. It prints as text, and renders in a notebook.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> summary = gb.fit("y ~ x", {"y": [0, 1, 0, 1], "x": [1, 2, 3, 4]}).summary()
    >>> "Intercept" in summary.as_text(), summary.as_html()[:4]
    (True, '<div')
    """

    title: str
    left: Sequence[tuple[str, str]] = ()
    right: Sequence[tuple[str, str]] = ()
    body: Sequence[TextTable] = ()
    notes: Sequence[str] = ()

    @property
    def tables(self) -> list[Any]:
        """The facts and then each table, as statsmodels' `SimpleTable`."""
        from statsmodels.iolib.table import SimpleTable

        facts = [SimpleTable(self._fact_rows())] if self.left or self.right else []
        return facts + [
            SimpleTable([list(row) for row in table.rows], list(table.headings))
            for table in self.body
            if table.rows
        ]

    def as_text(self) -> str:
        """Return the summary as plain text."""
        grids = [[table.headings, *table.rows] for table in self.body]
        facts = self._fact_rows()
        width = max(_LEAST_WIDTH, sum(_widths(facts)) - 2, *(sum(_widths(g)) - 2 for g in grids))
        lines = [self.title.center(width).rstrip()] * bool(self.title) + ["=" * width]
        if facts:
            lines += [*_text_rows(facts, width, labels=(0, 2)), "=" * width]
        for table, grid in zip(self.body, grids, strict=True):
            heading, *rows = _text_rows(grid, width, labels=(0,))
            lines += [
                *textwrap.wrap(table.caption, width),
                heading,
                "-" * width,
                *rows,
                "=" * width,
            ]
        for note in self.notes:
            lines += textwrap.wrap(note, width, subsequent_indent="  ", break_on_hyphens=False)
        return "\n".join(lines)

    def as_html(self) -> str:
        """Return the summary as HTML."""
        parts = [f"<p><strong>{_html(self.title)}</strong></p>"] * bool(self.title)
        if facts := self._fact_rows():
            parts.append(_html_table("", [_html_row(row, labels=(0, 2)) for row in facts]))
        for table in self.body:
            rows = [_html_row(row, labels=(0,)) for row in table.rows]
            parts.append(_html_table(table.caption, [_html_row(table.headings, (0,), "th"), *rows]))
        parts += [f"<p>{_html(note)}</p>" for note in self.notes]
        return '<div class="tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"

    def as_latex(self) -> str:
        """Return the summary as LaTeX, for a document that loads the booktabs package."""
        parts = [rf"\textbf{{{_latex(self.title)}}}"] * bool(self.title)
        if facts := self._fact_rows():
            parts.append(_latex_table("lrlr", list(map(_latex_row, facts))))
        for table in self.body:
            if table.caption:
                parts.append(_latex(table.caption))
            rows = [_latex_row(table.headings), r"\midrule", *map(_latex_row, table.rows)]
            parts.append(_latex_table("l" + "r" * (len(table.headings) - 1), rows))
        centred = "\\begin{center}\n" + "\n\n\\medskip\n".join(parts) + "\n\\end{center}"
        return "\n\n".join([centred, *map(_latex, self.notes)])

    def as_markdown(self) -> str:
        """Return the summary as Markdown."""
        parts = [f"**{_markdown(self.title).strip()}**"] * bool(self.title)
        facts = [TextTable(("",) * 4, rows)] if (rows := self._fact_rows()) else []
        for table in (*facts, *self.body):
            rule = "| :-- |" + " --: |" * (len(table.headings) - 1)
            heading, *lines = map(_markdown_row, [table.headings, *table.rows])
            parts += [_markdown_paragraph(table.caption)] * bool(table.caption)
            parts.append("\n".join([heading, rule, *lines]))
        return "\n\n".join([*parts, *map(_markdown_paragraph, self.notes)])

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    def _fact_rows(self) -> list[list[str]]:
        pairs = zip_longest(self.left, self.right, fillvalue=("", ""))
        return [
            [cell for label, value in pair for cell in (label and f"{label}:", value)]
            for pair in pairs
        ]


def _one_line(text: str) -> str:
    """Write line breaks and other control characters as escapes. Spaces of any script stay."""
    if text.isprintable():
        return text
    return "".join(
        character if _is_writing(character) else repr(character)[1:-1] for character in text
    )


def _is_writing(character: str) -> bool:
    return character.isprintable() or _is_space(character) or character in _WORD_MARKS


def _is_space(character: str) -> bool:
    return unicodedata.category(character) == "Zs"


def _widths(grid: Sequence[Sequence[str]]) -> list[int]:
    return [2 + max(len(_one_line(cell)) for cell in column) for column in zip(*grid, strict=True)]


def _text_rows(grid: Sequence[Sequence[str]], width: int, labels: tuple[int, ...]) -> list[str]:
    widths = _widths(grid)
    widths[0] -= 2
    share, rest = divmod(width - sum(widths), len(widths))
    widths = [width + share for width in widths]
    widths[0] += rest

    def cell(position: int, text: str) -> str:
        if position in labels:
            return (("  " if position else "") + _one_line(text)).ljust(widths[position])
        return _one_line(text).rjust(widths[position])

    return ["".join(cell(*numbered) for numbered in enumerate(row)).rstrip() for row in grid]


def _html(text: str) -> str:
    # A dollar sign in an element of its own cannot open a formula in a notebook.
    return html.escape(text).replace("$", "<span>$</span>")


def _html_row(row: Sequence[str], labels: tuple[int, ...], tag: str = "td") -> str:
    def cell(position: int, text: str) -> str:
        name, side = ("th", "left") if position in labels else (tag, "right")
        style = f"text-align: {side}; padding: 0.15em 0.6em; white-space: nowrap"
        if text.startswith(INDENT):
            style += "; padding-left: 1.8em; font-weight: normal"
        return f'<{name} style="{style}">{_html(text)}</{name}>'

    return f"<tr>{''.join(cell(*numbered) for numbered in enumerate(row))}</tr>"


def _html_table(caption: str, rows: list[str]) -> str:
    style = "caption-side: top; text-align: left"
    heading = f'<caption style="{style}">{_html(caption)}</caption>' if caption else ""
    opening = '<table class="simpletable dataframe" style="margin: 0 0 1em 0">'
    return "\n".join([opening + heading, *rows, "</table>"])


def _latex(text: str) -> str:
    escaped = _one_line(text).translate(_LATEX_ESCAPES)
    return re.sub(r"\s", " ", escaped)  # pdfLaTeX stops at the spaces that it has no command for


def _latex_row(row: Sequence[str]) -> str:
    return r"\quad" * row[0].startswith(INDENT) + " & ".join(map(_latex, row)) + r" \\"


def _markdown(text: str) -> str:
    return re.sub(r"[][\\`*_<>|$&~#!^@]", r"\\\g<0>", _one_line(text))


def _markdown_paragraph(text: str) -> str:
    """Also escape what has a meaning only at the start of a line: lists, rules and definitions."""
    escaped = _markdown(text).lstrip(" ")  # four spaces would make it code
    # Pandoc counts with letters and Roman numerals too, and allows brackets around them.
    counter = r"\(?(?:\d+|[A-Za-z]|[ivxlcdm]+|[IVXLCDM]+)(?=[.)](?: |$))"
    return re.sub(rf"^(?:{counter}|(?=[-+=:%]))", r"\g<0>\\", escaped)


def _markdown_row(row: Sequence[str]) -> str:
    label = "&emsp;" * row[0].startswith(INDENT) + _markdown(row[0].removeprefix(INDENT))
    return f"| {' | '.join([label, *map(_markdown, row[1:])])} |"


def _latex_table(alignment: str, rows: list[str]) -> str:
    begin = rf"\begin{{tabular}}{{{alignment}}}"
    end = r"\end{tabular}"
    return "\n".join([begin, r"\toprule", *rows, r"\bottomrule", end])
