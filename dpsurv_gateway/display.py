"""Rows and reports as terminal text, HTML and CSV, in which users' text stays text."""

from __future__ import annotations

import csv
import html
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table

Rows: TypeAlias = Sequence[Mapping[str, object]]

SMALLEST_P_VALUE = 0.0001
# Control characters, line separators, direction overrides and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# Where a spreadsheet may start a cell: some locales split on semicolons, and some imports on tabs.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")
# Plain text is never wrapped, so that a receipt can be copied whole.
_UNWRAPPED = 10_000


def printable(text: object) -> str:
    """`text` with everything that a terminal would act on written out as an escape."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def number(value: float, decimals: int | None = None) -> str:
    """A number for reading: about four digits, or else `decimals` where they do it justice."""
    if decimals is None:
        decimals = _decimals([value])
    if value and not 0.5 * 10.0**-decimals <= abs(value) < 1e10:
        return f"{value:.2e}"
    return f"{value + 0:,.{decimals}f}"


def p_value(value: float) -> str:
    return f"<{SMALLEST_P_VALUE}" if value < SMALLEST_P_VALUE else f"{value:.4f}"


def moment(when: datetime) -> str:
    return f"{when.astimezone(UTC) if when.tzinfo else when:%Y-%m-%d %H:%M:%S} UTC"


def _decimals(values: Sequence[float]) -> int:
    if all(value % 1 == 0 for value in values):
        return 0
    smallest = min(abs(value) for value in values if value)
    return sum(smallest < limit for limit in (1000, 100, 10, 0.01))


def _cell(value: object, name: str, decimals: int) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return p_value(value) if name == "p_value" else number(value, decimals)
        case Decimal():
            return f"{value:f}"
        case datetime():
            return moment(value)
        case list() | tuple():
            return ", ".join(map(printable, value))
    return printable(value)


class Column(NamedTuple):
    heading: str
    cells: list[str]
    numeric: bool


def _names(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def columns(rows: Rows) -> list[Column]:
    """Rows as columns of printable cells."""
    shown = []
    names = _names(rows)
    # An estimate and the limits that follow it are shown to the same decimals.
    interval = names[max(names.index("lower") - 1, 0) :][:3] if "lower" in names else []
    for name in names:
        values = [row.get(name) for row in rows]
        alike = (row.get(n) for row in rows for n in (interval if name in interval else [name]))
        decimals = _decimals([value for value in alike if isinstance(value, float)])
        cells = [_cell(value, name, decimals) for value in values]
        numeric = any(type(v) is not bool and isinstance(v, int | float | Decimal) for v in values)
        shown.append(Column(printable(name), cells, numeric))
    return shown


def table(rows: Rows, title: str | None = None) -> Table:
    """Rows as a rich table. No text is read as markup, and none is cut off."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    shown = Table(
        title=Text(printable(title), "bold") if title else None,
        title_justify="left",
        min_width=len(title or ""),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    formatted = columns(rows)
    for heading, _, numeric in formatted:
        shown.add_column(Text(heading), justify="right" if numeric else "left", overflow="fold")
    for cells in zip(*(column.cells for column in formatted), strict=True):
        shown.add_row(*map(Text, cells))
    return shown


def csv_text(rows: Rows) -> str:
    """Rows as CSV at full precision. An apostrophe keeps text from being run as a formula."""

    def inert(value: object) -> object:
        return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value

    names, text = _names(rows), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(inert, names))
    writer.writerows([inert(row.get(name)) for name in names] for row in rows)
    return text.getvalue()


def _html_table(rows: Rows, caption: str) -> str:
    formatted = columns(rows)

    def line(tag: str, cells: Sequence[str]) -> str:
        sides = ("right" if column.numeric else "left" for column in formatted)
        inner = "".join(
            f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=True)
        )
        return f"<tr>{inner}</tr>"

    head = line("th", [column.heading for column in formatted])
    body = "".join(line("td", cells) for cells in zip(*(c.cells for c in formatted), strict=True))
    above = _paragraph(caption, "font-style:italic") if caption else ""
    return f"{above}<table><thead>{head}</thead><tbody>{body}</tbody></table>"


def _paragraph(text: str, style: str = "") -> str:
    return f'<p style="margin:0.3em 0;{style}">{html.escape(printable(text))}</p>'


@dataclass(frozen=True)
class Report:
    """What a reader sees of a result, from top to bottom. Empty parts are left out."""

    warning: str
    title: str
    finding: str
    tables: Mapping[str, Rows]
    notes: Sequence[str]
    footer: Sequence[str]

    def rich(self) -> RenderableType:
        from rich.console import Group
        from rich.text import Text

        def lines(texts: Sequence[str], style: str = "") -> list[RenderableType]:
            return [Text(printable(text), style) for text in texts if text]

        parts = lines([self.warning], "bold yellow") + lines([self.title], "bold")
        parts += lines([self.finding])
        for caption, rows in self.tables.items():
            parts += [Text(), *lines([caption], "italic"), table(rows)]
        closing = lines([f"Note: {note}" for note in self.notes]) + lines(self.footer, "dim")
        return Group(*parts, *([Text(), *closing] if closing else []))

    def text(self) -> str:
        from rich.console import Console

        text = io.StringIO()
        console = Console(file=text, width=_UNWRAPPED, color_system=None, force_jupyter=False)
        console.print(self.rich())
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def html(self) -> str:
        banner = "font-weight:bold;background:#fff3cd;color:#664d03;padding:0.3em 0.6em"
        opening = ((self.warning, banner), (self.title, "font-weight:bold"), (self.finding, ""))
        parts = [_paragraph(text, style) for text, style in opening if text]
        parts += [_html_table(rows, caption) for caption, rows in self.tables.items()]
        parts += [_paragraph(f"Note: {note}") for note in self.notes]
        parts += [_paragraph(line, "font-size:smaller;opacity:0.7") for line in self.footer]
        # The classes keep a notebook from typesetting text between dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
