"""Putting an extract into a SQLite registry, all or nothing."""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from dpsurv_gateway.errors import InvalidConfiguration, Unavailable, quoted, unknown
from dpsurv_gateway.registry.address import sql_name
from dpsurv_gateway.registry.databases import PATIENCE_SECONDS, SQLITE_FILES
from dpsurv_gateway.registry.extracts import Extract
from dpsurv_gateway.registry.notation import Ambiguous, DateOrder, Mark, Notation, tidied


@dataclass(frozen=True)
class Conventions:
    """What the steward knows of an extract. Columns in `text` are stored as they are."""

    decimal: Mark | None = None
    dates: DateOrder | None = None
    text: Collection[str] = ()


@dataclass(frozen=True)
class Imported:
    database: Path
    table: str
    rows: int
    columns: list[dict[str, str]]
    skipped_lines: list[int]


def import_extract(
    extract: Extract,
    database: Path,
    table: str,
    conventions: Conventions,
    *,
    replace: bool = False,
    progress: Callable[[int, int | None], object] = lambda done, total: None,
) -> Imported:
    """Read the file twice: to learn its notation, and to write it. `progress` counts rows."""
    if not extract.path.is_file():
        raise extract.mistake("there is no such file")
    notations, total = _surveyed(extract, conventions, progress)
    names = [extract.names[position] or f"column_{position + 1}" for position in notations]
    types = [notation.sql_type for notation in notations.values()]

    def rows() -> Iterator[tuple[str | None, ...]]:
        done = 0
        for batch in extract.batches():
            cells = {str(n): how.rewritten(tidied(batch[str(n)])) for n, how in notations.items()}
            yield from pl.DataFrame(cells).iter_rows()
            progress(done := done + len(batch), total)
        if done != total:
            raise extract.mistake("the file changed while it was read")

    _write(database, table, dict(zip(names, types, strict=True)), rows(), replace)
    columns = [
        {"column": name, "type": how.sql_type, "read as": _read_as(how)}
        for name, how in zip(names, notations.values(), strict=True)
    ]
    return Imported(database, table, total, columns, extract.skipped)


def _read_as(notation: Notation) -> str:
    if notation.holds_dates:
        return notation.order or ""
    return "decimal comma" if notation.mark == "comma" and "DECIMAL" in notation.sql_type else ""


def _surveyed(
    extract: Extract, conventions: Conventions, progress: Callable[[int, int | None], object]
) -> tuple[dict[int, Notation], int]:
    """The notation of each column that has a name or a cell, and the number of rows."""
    notations: dict[int, Notation] = {}
    total = 0
    for batch in extract.batches():
        for position, name in enumerate(extract.names):
            notation = notations.setdefault(position, Notation())
            if name not in conventions.text:
                notation.survey(tidied(batch[str(position)]), batch["line"])
        progress(total := total + len(batch), None)
    if not total:
        raise extract.mistake("there are no rows below the header")
    for name in set(conventions.text) - set(extract.names):
        raise extract.mistake(f"--text: {unknown('column', name, extract.names)}")
    for position, notation in notations.items():
        try:
            notation.settle_order(conventions.dates)
            presumed = _presumed_mark(extract, notation, notations.values())
            notation.settle_mark(conventions.decimal, presumed)
        except Ambiguous as doubt:
            name = quoted(extract.names[position])
            raise extract.mistake(
                f"in {name}, {doubt} (or, if it is a code, give --text {name})", doubt.line
            ) from None
    return {n: how for n, how in notations.items() if extract.names[n] or how.forms}, total


def _presumed_mark(extract: Extract, column: Notation, others: Iterable[Notation]) -> Mark | None:
    """What 1.234 or 1,234 means in a column where no cell shows it."""
    marks: tuple[Mark, ...] = ("point", "comma")
    numeric = [other for other in others if other.sql_type == "DECIMAL TEXT"]
    shown = [mark for mark in marks if any(mark in other.forms for other in numeric)]
    typed = extract.delimiter is None
    if typed and "comma" in shown:
        # A workbook's own numbers arrive with a point, beside text that has decimal commas.
        return None
    # Those who write decimal commas part their cells with ";".
    if typed or (extract.delimiter != ";" and not shown):
        return None if "either comma" in column.forms else "point"
    # Codes such as 174.9 have a point in any country, so they do not explain 1,234 beside a ";".
    doubtful = extract.delimiter == ";" and shown == ["point"] and "either comma" in column.forms
    return shown[0] if len(shown) == 1 and not doubtful else None


def _write(
    database: Path,
    table: str,
    columns: dict[str, str],
    rows: Iterator[tuple[str | None, ...]],
    replace: bool,
) -> None:
    created = not database.exists()
    if created:
        database.touch(mode=0o600)
    declared = ", ".join(f"{sql_name(name)} {kind}" for name, kind in columns.items())
    name, marks = sql_name(table), ", ".join("?" * len(columns))
    try:
        with SQLITE_FILES, closing(sqlite3.connect(database, PATIENCE_SECONDS)) as file, file:
            file.execute("BEGIN IMMEDIATE")
            if (
                not replace
                and file.execute("SELECT 1 FROM pragma_table_info(?)", [table]).fetchall()
            ):
                raise InvalidConfiguration(
                    f"{database} already has a table {quoted(table)}; give --replace to replace it"
                )
            file.execute(f"DROP TABLE IF EXISTS {name}")
            file.execute(f"CREATE TABLE {name} ({declared})")
            file.executemany(f"INSERT INTO {name} VALUES ({marks})", rows)
        created = False
    except sqlite3.Error as error:
        raise Unavailable(f"cannot write {database}, which is unchanged: {error}") from None
    finally:
        if created:
            database.unlink()
