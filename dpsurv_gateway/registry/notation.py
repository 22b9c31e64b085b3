"""How an extract's column writes numbers and dates, and its cells in the one notation we store.

A column is surveyed whole before any cell is rewritten. Where its cells could be read in two ways
and none of them settles it, the import stops.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache
from typing import Literal, TypeAlias

import polars as pl

from dpsurv_gateway.errors import quoted
from dpsurv_gateway.registry.cells import TIME_OF_DAY

Mark: TypeAlias = Literal["point", "comma"]
DateOrder: TypeAlias = Literal["day-first", "month-first"]

# A few slips of the hand must not settle the order of day and month.
_CONVINCING_SHARE = 0.1
# Every batch repeats the same dates. This many cover a century and a half.
_REMEMBERED_DATES = 55_000
_MONTHS = "january february march april may june july august september october november december"
_UNKNOWN = r"(?i)^(?:#?n/?a|nan|null|none|unk|unknown|missing|[-.?])$"
_GROUP = "[ '\u2019\xa0\u202f\u2009{}]"
_NUMBER = r"^[-+]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{}[0-9]{{3}})+)(?:{}[0-9]*)?(?:[eE][-+]?[0-9]+)?$"
_NUMBERS: dict[Mark, str] = {
    "point": _NUMBER.format(_GROUP.format(","), r"\."),
    "comma": _NUMBER.format(_GROUP.format("."), ","),
}
_DATE = (
    r"^(?:\p{L}+,? )?(?:"
    r"[0-9]{1,4}(?:st|nd|rd|th)?(?:[-/.] ?[0-9]{1,2}[-/.] ?|[-/. ]*\p{L}{3,9}[-/., ]*)[0-9]{1,4}"
    r"|\p{L}{3,9}[-/. ]+[0-9]{1,2}(?:st|nd|rd|th)?[-/., ]+[0-9]{2,4}),?$"
)


class Ambiguous(ValueError):
    def __init__(self, example: tuple[int, str], text: str) -> None:
        super().__init__(f"{quoted(example[1])} {text}")
        self.line = example[0]


def tidied(cells: pl.Series) -> pl.Series:
    """Cells without outer spaces or a spreadsheet's ="007" guard. An empty one is null."""
    cells = cells.str.strip_chars().str.replace(r'^="(.*)"$', "${1}")
    if (full_width := cells.str.contains("^[\uff0b-\uff19]+$")).any():
        cells = cells.str.normalize("NFKC").zip_with(full_width, cells)
    return cells.str.replace("^\u2212", "-").replace("", None)


@dataclass
class Notation:
    """Counts one column's cells by their form, and keeps the first of each with its line."""

    forms: Counter[str] = field(default_factory=Counter)
    examples: dict[str, tuple[int, str]] = field(default_factory=dict)
    mark: Mark | None = None
    order: DateOrder | None = None

    def survey(self, cells: pl.Series, lines: pl.Series) -> None:
        # Most columns repeat a few values, so each is looked at once.
        rows = pl.DataFrame({"cell": cells, "line": lines}).group_by("cell", maintain_order=True)
        cells, lines, repeats = rows.agg(pl.first("line"), pl.len()).get_columns()
        digits = cells.str.contains("[0-9]")
        point, comma = (cells.str.contains(_NUMBERS[mark]) & digits for mark in _NUMBERS)
        either = point & comma
        forms = {
            "any": ~cells.str.contains(_UNKNOWN),
            "number": point | comma,
            "integer": cells.str.contains("^(?:0|-?[1-9][0-9]{0,17})$"),
            "padded": cells.str.contains("^0[0-9]+$"),
            "point": point & ~comma,
            "comma": comma & ~point,
            "either point": either & cells.str.contains(".", literal=True),
            "either comma": either & cells.str.contains(",", literal=True),
            "rounded": cells.str.contains(r"^[1-9](?:[.,][0-9]{1,5})?E\+[1-9][0-9]$"),
        }
        dates = _date_parts(cells)
        if dates.null_count() < len(dates):
            kinds = {text: _date_form(text) for text in dates.drop_nulls().unique()}
            kind = dates.replace_strict(kinds, default=None, return_dtype=pl.String)
            forms |= {name: kind == name for name in set(kinds.values())}
            forms["date"] = dates.is_not_null()
        for name, matches in forms.items():
            if count := int(repeats.filter(matches).sum()):
                self.forms[name] += count
                first = matches.arg_true()[0]
                self.examples.setdefault(name, (lines[first], cells[first]))

    @property
    def holds_dates(self) -> bool:
        """Stand-ins such as -8 and NA may outnumber real dates, but 1.2.10 alone is a code."""
        forms = self.forms
        real = forms["plain"] + forms["either"] + forms["day-first"] + forms["month-first"]
        doubtful = forms["short year"] + forms["other language"]
        return real > 0 or doubtful * 2 > forms["any"] - forms["number"]

    @property
    def sql_type(self) -> str:
        """Only plain integers are stored as numbers: 007, and 12.10 beside 12.1, may be keys."""
        forms = self.forms
        if self.holds_dates and forms["date"] * 2 > forms["any"] - forms["number"]:
            return "DATE TEXT"
        if forms["number"] * 2 <= forms["any"] or forms["padded"]:
            return "TEXT"
        return "INTEGER" if forms["integer"] == forms["number"] else "DECIMAL TEXT"

    def settle_mark(self, given: Mark | None, presumed: Mark | None) -> None:
        """`presumed` is what the rest of the file uses, for a column that does not show it."""
        if "rounded" in self.forms:
            raise Ambiguous(
                self.examples["rounded"],
                "looks like a long key that a spreadsheet has rounded; export the column as text",
            )
        if self.forms["number"] * 2 <= self.forms["any"] and "comma" not in self.forms:
            return
        shown = [mark for mark in _NUMBERS if mark in self.forms]
        if len(marks := {given, *shown} - {None}) > 1:
            other = "comma" if given == "point" else "point" if given else shown[-1]
            raise Ambiguous(
                self.examples[other], f"has a decimal {other}, unlike other cells or --decimal"
            )
        self.mark = marks.pop() if marks else presumed
        for form in ("either comma", "either point") if self.mark is None else ():
            if form in self.forms:
                raise Ambiguous(
                    self.examples[form],
                    "may be a decimal or thousands; give --decimal point or --decimal comma",
                )

    def settle_order(self, given: DateOrder | None) -> None:
        if not self.holds_dates:
            return
        if "short year" in self.forms:
            raise Ambiguous(
                self.examples["short year"], "has no century; export years with four digits"
            )
        if self.forms["no date"] * 2 > self.forms["date"] or "other language" in self.forms:
            raise Ambiguous(
                self.examples.get("other language") or self.examples["no date"],
                "cannot be read as a date; export dates as 2020-12-31",
            )
        orders: tuple[DateOrder, ...] = ("day-first", "month-first")
        shown = [order for order in orders if order in self.forms]
        for order in shown:
            if order != (given or max(shown, key=self.forms.__getitem__)):
                raise Ambiguous(self.examples[order], f"is {order}, unlike other cells or --dates")
        convincing = (o for o in shown if self.forms[o] >= _CONVINCING_SHARE * self.forms["either"])
        self.order = given or next(convincing, None)
        if self.order is None and "either" in self.forms:
            raise Ambiguous(
                self.examples["either"],
                "may be day first or month first; give --dates day-first or --dates month-first",
            )

    def rewritten(self, cells: pl.Series) -> pl.Series:
        """Numbers with a decimal point and no groups, dates year first, and the rest as it is."""
        if not self._respells_numbers and not self.holds_dates:
            return cells
        spellings = cells.unique().drop_nulls()
        return cells.replace(spellings, self._respelled(spellings))

    @property
    def _respells_numbers(self) -> bool:
        return self.mark is not None and self.forms["integer"] < self.forms["number"]

    def _respelled(self, cells: pl.Series) -> pl.Series:
        cell = result = pl.lit(cells)
        if self.mark and self._respells_numbers:
            plain = cell.str.replace_all(_GROUP.format("," if self.mark == "point" else "."), "")
            number = cell.str.contains(_NUMBERS[self.mark]) & cell.str.contains("[0-9]")
            result = pl.when(number).then(plain.str.replace(",", ".")).otherwise(result)
        if self.holds_dates:
            dates = _date_parts(cells)
            days = {text: self._iso(text) for text in dates.drop_nulls().unique()}
            day = pl.lit(dates.replace_strict(days, default=None, return_dtype=pl.String))
            result = (day + _clock(cell)).fill_null(result)
        return pl.select(result).to_series()

    def _iso(self, text: str) -> str | None:
        readings = _readings(text)
        found = readings.get(self.order or "") or next(iter(readings.values()), None)
        return found.isoformat() if found else None


def _date_parts(cells: pl.Series) -> pl.Series:
    """What is shaped like a date, without its time of day. Any other cell is null."""
    bare = pl.lit(cells).str.replace(TIME_OF_DAY, "")
    return pl.select(pl.when(bare.str.contains(_DATE)).then(bare)).to_series()


def _clock(cell: pl.Expr) -> pl.Expr:
    """The time of day on a 24-hour clock, or nothing at midnight."""
    parts = cell.str.extract_groups(TIME_OF_DAY).struct
    hour = parts[0].cast(pl.Int8)
    afternoon = cell.str.contains("(?i)pm$").cast(pl.Int8) * 12
    hour = pl.when(cell.str.contains("(?i)[ap]m$")).then(hour % 12 + afternoon).otherwise(hour)
    clock = (
        " " + hour.cast(pl.String).str.zfill(2) + ":" + parts[1] + ":" + parts[2].fill_null("00")
    )
    return clock.str.replace(r"^ 00:00:00(?:\.0*)?$", "").fill_null("")


def _month(word: str) -> int | None:
    names = enumerate(_MONTHS.split(), 1)
    return next((n for n, name in names if name.startswith(word.lower())), None)


@lru_cache(_REMEMBERED_DATES)
def _readings(text: str) -> dict[str, date]:
    """Each real date that the text can mean, under the order that gives it."""
    numbers = re.findall("[0-9]+", text)
    months = [month for word in re.findall(r"[^\W\d]{3,}", text) if (month := _month(word))]
    if len(numbers) == 2 and months:
        day, year = sorted(numbers, key=len)
        orders = {"plain": (year, str(months[-1]), day)}
    elif len(numbers) != 3:
        return {}
    elif len(numbers[0]) == 4:
        orders = {"plain": (numbers[0], numbers[1], numbers[2])}
    else:
        first, second, year = numbers
        orders = {"day-first": (year, second, first), "month-first": (year, first, second)}
    readings = {}
    for order, parts in orders.items():
        try:
            readings[order] = date(*map(int, parts))
        except ValueError:
            continue
    return readings if re.search("[0-9]{4}", text) else {}


@lru_cache(_REMEMBERED_DATES)
def _date_form(text: str) -> str:
    if not re.search("[0-9]{4}", text):
        whole_if_longer = _readings(re.sub("([0-9]{2})$", r"20\1", text))
        return "short year" if whole_if_longer else "no date"
    readings = _readings(text)
    if len(readings) == 2:
        return "either" if len(set(readings.values())) == 2 else "plain"
    # The spaces or dashes keep a key such as 12ABC2015 from passing for a date.
    word = re.search(r"(?:^|[-/. ])([^\W\d]{3,})[-/. ]", text)
    return next(iter(readings), "other language" if word and not _month(word[1]) else "no date")
