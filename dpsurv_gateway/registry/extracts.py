"""An extract as a header and batches of text, whether it is delimited, Parquet or Excel."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias

import polars as pl

from dpsurv_gateway.errors import InvalidConfiguration, quoted, unknown
from dpsurv_gateway.registry.spelling import folded
from policies.wording import listed

SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DELIMITERS = "\t;,|"
MAX_COLUMNS = 1999  # SQLite's own limit, less one
MAX_LINE = 1_000_000
# Rows in which to look for the delimiter and the header.
_SAMPLE = 200
# Cells held at once, as Python strings.
_BATCH_CELLS = 500_000

_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum(?:me)?:?", re.IGNORECASE)

Line: TypeAlias = tuple[int, list[str]]


@dataclass
class Extract:
    """Batches have the file's line in the column `line`, and then one column of text per name."""

    path: Path
    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    names: list[str] = field(default_factory=list, init=False)
    skipped: list[int] = field(default_factory=list, init=False)
    """Lines that hold a title, units, a footnote, a total or the header again."""

    def batches(self) -> Iterator[pl.DataFrame]:
        suffix = self.path.suffix.lower()
        if suffix in (".parquet", ".pq"):
            return self._parquet()
        return self._below_header(self._sheet() if suffix in SPREADSHEETS else self._delimited())

    def mistake(self, text: str, line: int | None = None) -> InvalidConfiguration:
        return InvalidConfiguration(f"{self.path}{f', line {line}' if line else ''}: {text}")

    def _parquet(self) -> Iterator[pl.DataFrame]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            with pq.ParquetFile(self.path) as file:
                self._name_columns(file.schema_arrow.names)
                line = 1
                for batch in file.iter_batches(_BATCH_CELLS // len(self.names)):
                    texts = map(self._as_text, self.names, map(pl.Series, batch.columns))
                    columns = {str(position): text for position, text in enumerate(texts)}
                    yield pl.DataFrame(columns).with_row_index("line", line)
                    line += len(batch)
        except (pa.ArrowException, pl.exceptions.PolarsError):
            raise self.mistake("this is not a whole Parquet file") from None

    def _as_text(self, name: str, column: pl.Series) -> pl.Series:
        if column.dtype.is_nested() or column.dtype == pl.Duration:
            raise self.mistake(f"{quoted(name)} holds {column.dtype}; store a number or text")
        return column.bin.encode("hex") if column.dtype == pl.Binary else column.cast(pl.String)

    def _sheet(self) -> Iterator[Line]:
        try:
            import fastexcel
        except ImportError:
            raise self.mistake("reading Excel needs its driver: pip install fastexcel") from None
        try:
            book = fastexcel.read_excel(self.path)
            if self.sheet is not None and self.sheet not in book.sheet_names:
                raise self.mistake(unknown("sheet", self.sheet, book.sheet_names))
            sheets = {
                name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
                for name in ([self.sheet] if self.sheet else book.sheet_names)
            }
            filled = {name: sheet.to_polars() for name, sheet in sheets.items() if sheet.height}
        except fastexcel.FastExcelError:
            raise self.mistake("this is not a whole workbook, or it has a password") from None
        # A sheet of one column is a note beside the table.
        filled = {name: frame for name, frame in filled.items() if frame.width > 1} or filled
        if len(filled) > 1:
            raise self.mistake(f"choose one of its sheets with --sheet: {listed(filled)}")
        for frame in filled.values():
            yield from enumerate(map(list, frame.fill_null("").iter_rows()), 1)

    def _delimited(self) -> Iterator[Line]:
        line = 1
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                texts = self._whole_lines(iter(lambda: file.readline(MAX_LINE), ""))
                sample = list(islice(texts, _SAMPLE))
                if sample and (hint := re.fullmatch(r"sep=(.)\s*", sample[0])):
                    self.delimiter, sample[0] = self.delimiter or hint[1], ""
                self.delimiter = self.delimiter or max(DELIMITERS, key=lambda d: _fit(sample, d))
                rows = csv.reader(
                    chain(sample, texts),
                    delimiter=self.delimiter,
                    skipinitialspace=True,
                    strict=True,
                )
                for cells in rows:
                    yield line, cells
                    line = rows.line_num + 1
        except UnicodeError:
            raise self._wrong_encoding() from None
        except LookupError:
            raise self.mistake(f"there is no text encoding {quoted(self.encoding)}") from None
        except csv.Error as error:
            raise self.mistake(f"a quote is misplaced or never closed ({error})", line) from None

    def _whole_lines(self, texts: Iterator[str]) -> Iterator[str]:
        for line, text in enumerate(texts, 1):
            if len(text) >= MAX_LINE:
                raise self.mistake(f"a line is limited to {MAX_LINE:,} characters", line)
            if "\0" in text:
                damaged = self.mistake("a null character shows that the file is damaged", line)
                raise damaged if line > 1 else self._wrong_encoding()
            yield text

    def _wrong_encoding(self) -> InvalidConfiguration:
        return self.mistake(
            f"this is not {self.encoding.removesuffix('-sig')} text; save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        )

    def _below_header(self, lines: Iterator[Line]) -> Iterator[pl.DataFrame]:
        self.skipped = []
        lines = (line for line in lines if "".join(line[1]).strip(" \t\xa0\x1a"))
        sample = list(islice(lines, _SAMPLE + (self.header_row or 0)))
        if not sample:
            raise self.mistake("the file is empty")
        position = self._find_header(sample)
        self.skipped += [line for line, _ in sample[:position]]
        header = sample[position][1]
        self._name_columns(header)
        body = sample[position + 1 :]
        if body and _is_units(body[0][1]):
            self.skipped.append(body.pop(0)[0])
        rows = self._of_full_width(chain(body, lines), header)
        while batch := list(islice(rows, _BATCH_CELLS // len(header))):
            numbers, cells = zip(*batch, strict=True)
            columns = {str(n): column for n, column in enumerate(zip(*cells, strict=True))}
            yield pl.DataFrame({"line": numbers, **columns})

    def _find_header(self, sample: list[Line]) -> int:
        """The first row that is nearly as full as any. The rows above it are a title."""
        if self.header_row is not None:
            for position, (line, _) in enumerate(sample):
                if line == self.header_row:
                    return position
            raise self.mistake("--header-row names a line with nothing on it", self.header_row)
        filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in sample]
        usual = sorted(filled)[len(filled) * 3 // 4]
        if usual < 2:
            raise self.mistake("no columns were found; name what separates them with --delimiter")
        position = next(n for n, count in enumerate(filled) if count >= max(2, usual * 0.75))
        line, cells = sample[position]
        if any(re.fullmatch(r"[-+0-9.,/: ]+", cell.strip()) for cell in cells):
            raise self.mistake(
                "this should name the columns, but holds a number or a date; add a header, or "
                "give its line with --header-row",
                line,
            )
        return position

    def _name_columns(self, header: list[str]) -> None:
        if not 0 < len(header) <= MAX_COLUMNS:
            raise self.mistake(f"a table holds from 1 to {MAX_COLUMNS:,} columns")
        self.names = [" ".join(name.replace("\ufeff", "").split()) for name in header]
        for name, count in Counter(map(folded, filter(None, self.names))).items():
            if count > 1:
                raise self.mistake(f"{count} columns are called {quoted(name)}; rename them")

    def _of_full_width(self, lines: Iterator[Line], header: list[str]) -> Iterator[Line]:
        width = len(header)
        named = max((n + 1 for n, name in enumerate(self.names) if name), default=0)
        footnote = None
        for line, cells in lines:
            first = cells[0].strip()
            # No row of a registry holds only some words.
            if (" " in first or first.startswith("#")) and not "".join(cells[1:]).strip():
                footnote = footnote or (line if len(cells) < named else None)
                self.skipped.append(line)
            elif _is_total(first, cells) or cells[1:] == header[1:]:
                self.skipped.append(line)
            elif footnote or len(cells) < named or "".join(cells[named:]).strip():
                raise self.mistake(
                    f"this row does not have the header's {named} cells; look for a lost or "
                    "unquoted delimiter, or a file that was cut short",
                    footnote or line,
                )
            else:
                yield line, cells if len(cells) == width else (cells + [""] * width)[:width]


def _is_units(cells: list[str]) -> bool:
    """A row such as "", "years", "mm". A patient's row has a digit somewhere."""
    return not cells[0].strip() and not re.search("[0-9]", "".join(cells))


def _is_total(first: str, cells: list[str]) -> bool:
    """A row such as "Total" and some sums. With any other word in it, "total" may be a level."""
    sums = (re.fullmatch(r"[-+0-9., ]*", cell) for cell in cells[1:])
    return _TOTAL.fullmatch(first) is not None and "" in cells and all(sums)


def _fit(sample: list[str], delimiter: str) -> tuple[int, int]:
    """How many rows a delimiter splits to one width, and that width."""
    try:
        widths = Counter(len(row) for row in csv.reader(sample, delimiter=delimiter) if row[1:])
    except csv.Error:
        return 0, 0
    return max(((rows, width) for width, rows in widths.items()), default=(0, 0))
