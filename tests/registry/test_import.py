"""Extracts as people save them give the table of a clean one, or a message that names the cause."""

import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

from dpsurv_gateway.registry import extracts

CLEAN = "id,dx,size,site\n007,2015-01-13,1234.5,Côte\n7,2015-03-02,2.25,Lung\n12.10,2016-12-01,,x\n"
ROWS = [
    ("007", "2015-01-13", "1234.5", "Côte"),
    ("7", "2015-03-02", "2.25", "Lung"),
    ("12.10", "2016-12-01", None, "x"),
]


def stored():
    with closing(sqlite3.connect("registry.db")) as database:
        cursor = database.execute("SELECT * FROM cases")
        return [column[0] for column in cursor.description], cursor.fetchall()


def dated(*dates):
    text = CLEAN
    for row, spelled in zip(ROWS, dates, strict=True):
        text = text.replace(row[1], spelled)
    return text


@pytest.fixture
def run(dpsurv):
    def imported(text, *options):
        Path("cases.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return dpsurv("import", "cases.csv", "--json", *options)

    return imported


SAME = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "german": "sep=;\n"
    + CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("2.25", "2,25"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "title": "Registry extract, final\nExported:,2024-01-01,,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", ",\n\n,,,,\n"),
    "units": CLEAN.replace("site\n", "site\n,date,mm,\n"),
    "footer": CLEAN + "Total,,1236.75,\nSource: the registry\n",
    "joined": CLEAN.replace("\n7,", "\nid,dx,size,site\n7,"),
    "guarded": CLEAN.replace("007", '="007"').replace("2.25", "\uff12\uff0e\uff12\uff15"),
    "day first": dated("13.01.2015", "2.3.2015", "01.12.2016"),
    "month first": dated("1/13/2015 12:00 AM", "03/02/2015", "12/1/2016"),
    "month names": dated("13JAN2015:00:00:00", '"March 2nd, 2015"', "1-Dec-2016"),
    "year first": dated("2015/1/13", "2015-03-02T00:00:00Z", "2016.12.01"),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_table_however_it_was_saved(run, form, monkeypatch):
    monkeypatch.setattr(extracts, "_BATCH_CELLS", 10)
    code, report = run(SAME[form])
    assert (code, report.get("rows")) == (0, 3), report
    assert stored() == (["id", "dx", "size", "site"], ROWS)


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        (
            dated("01/02/2015", "02/03/2015", "01/12/2016").replace("01/02/2015", ROWS[0][1]),
            "line 3: in 'dx', '02/03/2015' may be day first or month first",
            ["--dates", "day-first"],
        ),
        (CLEAN.encode("cp1252"), "--encoding", ["--encoding", "cp1252"]),
        (CLEAN.encode("utf-16"), "--encoding", ["--encoding", "utf-16"]),
        (CLEAN.replace(",", "~"), "--delimiter", ["--delimiter", "~"]),
        ("From,2015,to,2016\n" + CLEAN, "--header-row", ["--header-row", "2"]),
    ],
    ids=["dates", "cp1252", "utf-16", "delimiter", "header"],
)
def test_an_option_settles_what_is_ambiguous(run, text, message, options):
    assert message in run(text)[1]["message"]
    assert not Path("registry.db").exists()
    assert run(text, *options)[0] == 0
    assert stored()[1] == ROWS


@pytest.mark.parametrize(("mark", "value"), [("point", "1.250"), ("comma", "1250")])
def test_thousands_or_decimals_is_never_guessed(run, mark, value):
    text = "id;size\n1;1.250\n2;NA\n3;NA\n"
    assert "decimal or thousands" in run(text)[1]["message"]
    run(text, "--decimal", mark)
    assert stored()[1] == [(1, value), (2, "NA"), (3, "NA")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("id,dx\n", "no rows"),
        (CLEAN + "9,2015-01-01", "line 5: this row does not have the header's 4 cells"),
        (CLEAN.replace("2.25", "2,25"), "line 3: this row does not have"),
        (CLEAN.replace("Lung", '"Lung'), "line 3: a quote"),
        (CLEAN.replace("Lung", "Lu\0ng"), "line 3: a null character"),
        (CLEAN.replace("site", "ID"), "2 columns are called 'id'"),
        (CLEAN.replace("007", "1.23457E+11"), "rounded"),
        (CLEAN.replace("2.25", '"2,25"'), "has a decimal comma"),
        (dated("13/01/15", "02/03/15", "01/12/16"), "no century"),
        (dated("13/01/2015", "03/22/2015", "01/12/2016"), "unlike other cells"),
        (dated("13 janv. 2015", "2 mars 2015", "1 déc. 2016"), "cannot be read as a date"),
        (CLEAN + "x" * extracts.MAX_LINE, "limited to"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_refused_file_leaves_the_table_as_it_was(run, text, message):
    run(CLEAN)
    code, report = run(text, "--replace")
    assert code != 0
    assert message in report["message"]
    assert stored()[1] == ROWS


def test_a_failure_while_writing_leaves_the_table_as_it_was(run, monkeypatch):
    run(CLEAN)
    assert "--replace" in run(CLEAN)[1]["message"]
    batches = extracts.Extract.batches

    def growing(extract):
        yield from batches(extract)
        extract.path.write_text(CLEAN + "8,2015-01-01,1,x\n")

    monkeypatch.setattr(extracts.Extract, "batches", growing)
    assert "changed" in run(CLEAN, "--replace")[1]["message"]
    assert stored()[1] == ROWS


def test_names_and_codes_stay_text(run):
    run('"a"");DROP TABLE x;--",code\n1,"1,2"\n', "--text", "code")
    assert stored() == (['a");DROP TABLE x;--', "code"], [(1, "1,2")])
    assert Path("registry.db").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_typed_files(dpsurv, suffix):
    frame = pl.DataFrame(ROWS, ["id", "dx", "size", "site"], orient="row")
    frame = frame.with_columns(pl.col("dx").str.to_date(), pl.col("size").cast(pl.Float64))
    assert frame["dx"][0] == date(2015, 1, 13)
    name = f"cases.{suffix}"
    frame.write_parquet(name) if suffix == "parquet" else frame.write_excel(name, position="A3")
    assert dpsurv("import", name)[0] == 0
    assert stored() == (frame.columns, ROWS)
    Path(name).write_bytes(Path(name).read_bytes()[:100])
    assert "not a whole" in dpsurv("import", name, "--replace")[1]


def test_a_workbook_with_notes_and_numbers_typed_as_text(dpsurv):
    with xlsxwriter.Workbook("cases.xlsx") as book:
        book.add_worksheet("Read me").write(0, 0, "Exported on request")
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["days", "size"])
        sheet.write_row(1, 0, ["1.002", "2,5"])
    assert "decimal or thousands" in dpsurv("import", "cases.xlsx")[1]
    dpsurv("import", "cases.xlsx", "--decimal", "comma")
    assert stored()[1] == [("1002", "2.5")]
