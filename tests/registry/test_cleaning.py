"""What real registries hold, and the people that each kind of table must give."""

import itertools
import random
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpsurv_gateway.errors import InvalidConfiguration
from dpsurv_gateway.registry import databases, one_row
from dpsurv_gateway.registry import snapshot as snapshots
from tests.registry.tables import AGE, EVENT, TIME, dataset, people_of, write_table

BASIC = "id, months, status"
DATED = {"start": "dx", "end": "last", "horizon": 4000, "unit": "days"}


def numbered(*rows):
    return [(n, *row) for n, row in enumerate(rows)]


def test_codes_are_declared_and_never_guessed(load):
    event = {"column": "status", "event": [2], "censored": [1]}
    assert load(BASIC, numbered((5, 1), (6, 2), (7, 0)), event=event) == [(5, 0), (6, 1)]


@pytest.mark.parametrize("code", [1, 1.0, "1", True, "true"])
def test_a_code_matches_across_types(load, code):
    cells = [1, 1.0, "1", "1.0", "01", "TRUE", " True ", 0, 0.0, "FALSE"]
    event = {"column": "status", "event": code, "censored": False}
    people = load(BASIC, numbered(*((5, cell) for cell in cells)), event=event)
    assert people == [(5, 1)] * 7 + [(5, 0)] * 3


def test_a_code_matches_across_case_spaces_and_accents(load):
    cells = ["Décédé", " décédé ", "DÉCÉDÉ\xa0", "de\u0301ce\u0301de\u0301"]
    people = load(BASIC, numbered(*((5, c) for c in cells)), event=EVENT | {"event": "décédé"})
    assert people == [(5, 1)] * 4


def test_the_first_known_time_column_counts(load):
    rows = numbered((10, 8, "dead"), (None, 20, "alive"), (None, None, "dead"), (9999, 7, "alive"))
    time = TIME | {"column": ["death", "contact"], "missing": [9999]}
    assert load("id, death, contact, status", rows, time=time) == [(10, 1), (20, 0), (7, 0)]


def test_dates_give_a_duration_censored_at_the_cutoff(load):
    rows = numbered(
        ("2015-01-01", "2021-06-01", "dead"),
        ("2015-01-01", "2020-01-01", "dead"),
        ("2020-02-01", "2020-03-01", "dead"),
        ("2015-01-02", "2015-01-01", "dead"),
    )
    time = DATED | {"cutoff": date(2020, 1, 1)}
    assert load("id, dx, last, status", rows, time=time) == [(1826, 0), (1826, 1)]


def test_a_duration_from_dates_is_in_the_declared_unit(load):
    time = DATED | {"unit": "years", "horizon": 4}
    rows = [(1, "2016-01-01", "2020-01-01", "dead")]
    assert load("id, dx, last, status", rows, time=time) == [(4, 1)]
    assert dataset("sqlite:///x", time=time).public_schema().resolution == 1 / 365.25


@pytest.mark.parametrize(
    "cell",
    [
        "2015-02-01 23:59:59",
        "2015-02-01T08:00:00.123+01:00",
        "2015-02-01T08:00Z",
        "2015/2/1",
        20150201,
        " 2015-02-01 ",
    ],
)
def test_year_first_dates_need_no_format(load, cell):
    assert load("id, dx, last, status", [(1, "2015-01-01", cell, "dead")], time=DATED) == [(31, 1)]


@pytest.mark.parametrize(
    "cell",
    [
        -8,
        "01/02/2015",
        "15-02-01",
        "2015-02-30",
        "2015-02-01 77:99",
        "9999-12-31",
        "201521",
        b"\xff",
    ],
)
def test_a_corrupt_or_ambiguous_date_is_missing(load, cell):
    assert load("id, dx, last, status", [(1, "2015-01-01", cell, "dead")], time=DATED) == []


def test_a_declared_date_format_and_stand_in_date(load):
    rows = numbered(
        ("01/01/2015", "01/02/2015 10:30", "dead"), ("01/01/1900", "2015-02-01", "dead")
    )
    time = DATED | {"missing": [date(1900, 1, 1)]}
    assert load("id, dx, last, status", rows, time=time, date_format="%d/%m/%Y") == [(31, 1)]


def test_one_person_s_cell_never_changes_how_another_s_date_is_read(load):
    alone = numbered(("2015-01-02", "2015-01-05", "dead"))
    for rows in alone, [*alone, (2, "2015-01-02", "unknown", "dead")]:
        assert load("id, dx, last, status", rows, time=DATED, date_format="%Y-%d-%m") == [(89, 1)]


@pytest.mark.parametrize(("program", "new_year_2015"), [("excel", 42005), ("sas", 20089)])
def test_dates_stored_as_day_numbers(load, program, new_year_2015):
    rows = numbered((new_year_2015, new_year_2015 + 3000.5, "dead"), (new_year_2015, 1e300, "dead"))
    time = DATED | {"cutoff": "2020-01-01"}
    assert load("id, dx, last, status", rows, time=time, date_format=program) == [(1826, 0)]


def test_times_at_and_past_the_edges(load):
    rows = numbered((-3, "dead"), (0, "dead"), (120, "dead"), (120.5, "dead"))
    assert load(BASIC, rows) == [(0, 1), (120, 1), (120, 0)]


def test_missing_codes_apply_before_clamping(load):
    rows = numbered((9999, "alive", 50), (5, "dead", "999.0"), (5, "dead", 104), (5, "dead", 3))
    columns = {"age": {"bounds": [18, 100], "missing": [999]}}
    people = load(f"{BASIC}, age", rows, time=TIME | {"missing": 9999}, columns=columns)
    assert people == [(5, 1, None), (5, 1, 100), (5, 1, 18)]


@pytest.mark.parametrize("declared", ["", "TEXT", "INTEGER", "REAL", "NUMERIC", "TIMESTAMP"])
def test_numbers_are_read_from_a_mixed_column(load, declared, monkeypatch):
    monkeypatch.setattr(databases, "BATCH_ROWS", 2)
    junk = [None, None, None, "NA", "UNK", "", "nan", float("inf"), "-inf", b"\xff\0", "5x", "1,5"]
    cells = [*junk, 50, 50.25, "61", " 62.5 ", "7e1"]
    rows = numbered(*((5, "dead", cell) for cell in cells))
    ages = [age for *_, age in load(f"{BASIC}, age {declared}", rows, columns=AGE)]
    assert ages == [None] * len(junk) + [50, 50.25, 61, 62.5, 70]


def test_decimal_commas_when_declared(load):
    rows = numbered(("1,5", "dead"), (2.5, "dead"))
    assert load("id, months REAL, status", rows, decimal_comma=True) == [(1.5, 1), (2.5, 1)]


CELLS = st.one_of(
    st.none(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(),
    st.text(max_size=12),
    st.binary(max_size=4),
    st.from_regex(r"[-+]?\d{1,6}[-/]\d\d?[-/]\d\d?( \d\d:\d\d)?", fullmatch=True),
    st.sampled_from(["dead", "alive", "2015-01-01", "2016-01-01"]),
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[CELLS] * 5), max_size=8), st.booleans())
def test_no_cell_fails_a_load(tmp_path_factory, rows, dated):
    url = write_table(tmp_path_factory.mktemp("cells") / "r.db", "id, dx, last, status, age", rows)
    declared = dataset(
        url,
        time=DATED if dated else {"column": ["dx", "last"], "horizon": 4000},
        event=EVENT | {"otherwise": "competing"},
        keep={"first": "dx"},
        date_format="%d %b %Y",
        columns=AGE,
    )
    for time, status, age in people_of(declared):
        assert 0 <= time <= 4000
        assert status in (0, 1, 2)
        assert age is None or 18 <= age <= 100


TUMOURS = [
    ("a", 30, "dead", 2, 61),
    ("a", None, "dead", 1, 60),
    ("a", 10, "dead", 3, 63),
    ("a", 30, "dead", 2, 61),
    ("a", 90, "dead", None, 40),
    (None, 7, "dead", 1, 50),
    (" ", 7, "dead", 1, 50),
]


@pytest.mark.parametrize(
    ("keep", "expected"),
    [
        ({"first": "tumour"}, [(30, 1, 61)]),
        ({"last": "tumour"}, [(10, 1, 63)]),
        ({"first": "tumour", "among": "all"}, []),
        ({"last": {"column": "tumour", "missing": 3}}, [(30, 1, 61)]),
        ({"first": {"column": "tumour", "levels": [3, 2]}}, [(10, 1, 63)]),
        (None, [(90, 1, 40)]),
    ],
)
def test_one_row_per_person_by_the_declared_order(load, keep, expected):
    for rows in (TUMOURS, TUMOURS[::-1]):
        assert load(f"{BASIC}, tumour, age", rows, keep=keep, columns=AGE) == expected


def test_rows_are_ordered_by_date_and_time_of_day(load):
    rows = [
        (1, 9, "dead", "02/01/2015 9:30"),
        (1, 5, "dead", "02/01/2015 08:00"),
        (1, 7, "dead", "01/02/2015"),
    ]
    assert load(f"{BASIC}, dx", rows, keep={"first": "dx"}, date_format="%d/%m/%Y") == [(5, 1)]


def test_ties_break_the_same_in_every_row_order(load):
    rows = [(1, 5, "alive", 30), (1, 5, "dead", None), (1, 5, "dead", 70), (1, 5, "dead", 60)]
    for order in itertools.permutations(rows):
        assert load(f"{BASIC}, age", order, columns=AGE) == [(5, 1, 60)]


def test_the_horizon_does_not_decide_which_row_is_kept(load):
    rows = [(1, 200, "alive", 70), (1, 150, "alive", 60)]
    assert load(f"{BASIC}, age", rows, columns=AGE) == [(120, 0, 70)]


def test_removing_a_person_removes_one_row_and_changes_no_other(load, monkeypatch):
    monkeypatch.setattr(one_row, "_SHARE_ROWS", 50)
    monkeypatch.setattr(databases, "BATCH_ROWS", 64)
    rng = random.Random(1)
    keys = [rng.randrange(60) for _ in range(300)]
    rows = [(k, rng.randrange(4), rng.choice(["dead", "alive"]), 20 + k) for k in keys]
    everyone = load(f"{BASIC}, age", rows, columns=AGE)
    assert sorted(age for *_, age in everyone) == sorted({20 + key for key in keys})
    rng.shuffle(rows)
    rest = load(f"{BASIC}, age", [row for row in rows if row[0] != keys[0]], columns=AGE)
    assert set(rest) == {person for person in everyone if person[2] != 20 + keys[0]}


def test_which_keys_are_one_person(load):
    same, others = [7, 7.0, "7", " 7 "], ["007", "a", "A", b"\xfe", b"\xff", 2**62, 2**62 + 1]
    assert len(load(BASIC, [(key, 5, "dead") for key in same + others])) == 1 + len(others)
    rows = [(1, 23, 5, "dead"), (12, 3, 5, "dead"), (1, 23, 6, "dead"), (1, None, 7, "dead")]
    assert load(f"site, {BASIC}", rows, person=["site", "id"]) == [(5, 1), (6, 1)]


def test_delayed_entry(load):
    rows = numbered(*((t, "dead", e) for t, e in [(9, 4), (9, 9), (9, None), (9, -1), (200, 130)]))
    assert load(f"{BASIC}, joined", rows, entry={"column": "joined"}) == [(9, 1, 4), (9, 1, 0)]
    rows = [(1, "2015-01-01", "2015-02-01", "dead", "2015-01-11")]
    people = load("id, dx, last, status, joined", rows, time=DATED, entry={"column": "joined"})
    assert people == [(31, 1, 10)]


def test_competing_causes(load):
    rows = numbered((1, 0), (2, 1), (3, 2), (4, "Stroke"), (5, 9), (6, None))
    event = {"column": "status", "censored": 0, "event": 1, "competing": 2, "missing": 9}
    assert load(BASIC, rows, event=event) == [(1, 0), (2, 1), (3, 2)]
    assert load(BASIC, rows, event=event | {"otherwise": "competing"})[3:] == [(4, 2)]


def test_levels_follow_the_declaration_and_not_the_data(load):
    rows = numbered(*((5, "dead", cell) for cell in ["F", 2, "other", None, "1"]))
    columns = {"sex": {"levels": {"unseen": "u", "male": 1, "female": [2, "f"]}}}
    assert [sex for *_, sex in load(f"{BASIC}, sex", rows, columns=columns)] == [2, 2, -1, -1, 1]
    many = {"sex": {"levels": list(range(300))}}
    assert load(f"{BASIC}, sex", [(1, 5, "dead", 299)], columns=many) == [(5, 1, 299)]


def test_a_missing_column_or_table_is_named_with_the_nearest(load):
    with pytest.raises(InvalidConfiguration, match=r"columns\.age.*did you mean 'aged'"):
        load(f"{BASIC}, aged", [], columns=AGE)
    with pytest.raises(InvalidConfiguration, match=r"unknown table 'patient'.*'patients'"):
        load(BASIC, [], table="patient")


def test_too_many_people_fail_the_load_and_rows_do_not(load, monkeypatch):
    assert len(load(BASIC, [(n % 3, 5, "dead") for n in range(9)], max_people=3)) == 3
    with pytest.raises(InvalidConfiguration, match="more people than max_people"):
        load(BASIC, [(n, 5, "dead") for n in range(4)], max_people=3)
    monkeypatch.setattr(snapshots, "ROWS_ALWAYS_READ", 0)
    with pytest.raises(InvalidConfiguration, match="more rows than 100 times"):
        load(BASIC, [(1, 5, "dead")] * 101, max_people=1)


def test_a_snapshot_cannot_be_changed(tmp_path):
    url = write_table(tmp_path / "r.db", f"{BASIC}, age", [(1, 5, "dead", 50)])
    people = snapshots.load_snapshot(dataset(url, columns=AGE)).people
    for array in (people.time, people.status, people.included, people.columns["age"]):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
