"""Filters against SQLite's own three-valued logic, and the parser against any text."""

import itertools
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.registry.where import MAX_DEPTH, MAX_NODES, parse_where
from dpsurv_gateway.schema import Category, Number, Schema

LEVELS = ("I", "it's", "3")
SCHEMA = Schema(
    max_people=100,
    horizon=1,
    columns={"age": Number(bounds=(0, 100)), "order": Category(levels=LEVELS)},
)
ROWS = list(itertools.product([0, 49.5, 50, 100, np.nan], [0, 1, 2, -1]))
AGES, CODES = zip(*ROWS, strict=True)
PEOPLE = People.from_arrays(SCHEMA, [1] * len(ROWS), [0] * len(ROWS), {"age": AGES, "order": CODES})

NUMBER = st.sampled_from(["0", "-0.0", "49.5", "50", "5e1", "+100", "1e22", "1e-7"])
LEVEL = st.sampled_from(["'I'", "'it''s'", "'3'"])
NOT = st.sampled_from(["", "NOT "])
COMPARE = st.sampled_from(["<", "<=", ">", ">=", "=", "==", "!=", "<>"])
TESTS = st.one_of(
    st.builds("age {} {}".format, COMPARE, NUMBER),
    st.builds("{} {} age".format, NUMBER, COMPARE),
    st.builds("age {}BETWEEN {} AND {}".format, NOT, NUMBER, NUMBER),
    st.builds("age {}IN ({}, {})".format, NOT, NUMBER, NUMBER),
    st.builds('"order" {} {}'.format, st.sampled_from(["=", "!="]), LEVEL),
    st.builds('"order" {}in ({}, {}, {})'.format, NOT, LEVEL, LEVEL, LEVEL),
    st.builds("{} IS {}NULL".format, st.sampled_from(["age", '"order"']), NOT),
)
FILTERS = st.recursive(
    TESTS,
    lambda inner: (
        st.builds("{}({})".format, NOT, inner)
        | st.builds("{} {} {}{}".format, inner, st.sampled_from(["AND", "or"]), NOT, inner)
    ),
    max_leaves=8,
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(FILTERS)
def test_a_filter_matches_whom_sql_would(text):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute('CREATE TABLE t (age REAL, "order" TEXT)')
        database.executemany(
            "INSERT INTO t VALUES (?, ?)", [(a, [*LEVELS, None][c]) for a, c in ROWS]
        )
        expected = [bool(holds) for (holds,) in database.execute(f"SELECT {text} FROM t")]
    parsed = parse_where(text, SCHEMA)
    assert parsed.mask(PEOPLE).tolist() == expected
    assert parse_where(parsed.text, SCHEMA) == parsed


WORDS = ["age", "order", "AND", "or", "NOT", "in", "IS", "null", "BETWEEN", "true", "'I'"]
WORDS += [">=", "-1e999", "--", *"(),=<5.;'\"\0é"]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    st.text(st.characters(exclude_categories=()))
    | st.lists(st.sampled_from(WORDS)).map(" ".join)
    | st.builds(
        lambda f, at, word: f[:at] + word + f[at + 1 :],
        FILTERS,
        st.integers(0, 40),
        st.sampled_from(WORDS),
    )
)
def test_any_text_is_a_filter_or_a_printable_refusal(text):
    try:
        parsed = parse_where(text, SCHEMA)
    except InvalidRequest as refusal:
        assert str(refusal).isprintable()
    else:
        assert parsed.mask(PEOPLE).shape == (len(ROWS),)


@pytest.mark.parametrize(
    "text",
    [
        "age BETWEEN 50 AND 60 AND order = 'I'",
        'order=="i" and 50.0<=age<=6e1',
        'NOT (age < 50 OR order IN (3, "it\'s") OR (age > 60) OR age > 60)',
    ],
)
def test_equal_filters_have_one_spelling(text):
    parsed = parse_where(text, SCHEMA)
    assert parsed.text == "age <= 60 AND age >= 50 AND order = 'I'"
    assert (parsed.columns, parsed.size) == ({"age", "order"}, 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" ", "empty"),
        ("agee > 5", "did you mean 'age'"),
        ("order = 'its'", 'did you mean "it\'s"'),
        ("order = I", "a level in quotes"),
        ("order > 'I'", "no order"),
        ("age = '5'", "without quotes"),
        ("age > 1e999", "finite"),
        ("age = NULL", "IS MISSING"),
        ("age > 5 & age < 9", "write AND"),
        ("age > 5,5", "decimal point"),
        ("order = \u2018I\u2019", "straight quotes"),
        ("order = 'I", "never closed"),
        ("(age > 5", "ends where it needs"),
        ("age > 5; DROP TABLE t", "character 8"),
        ("(" * (MAX_DEPTH + 1) + "age > 5" + ")" * (MAX_DEPTH + 1), "deep"),
        ("NOT (" * 1900, "deep"),
        (f"age IN {tuple(range(MAX_NODES + 1))}", "the limit is"),
        ("age > 5 " * 2000, "longer than"),
    ],
    ids=lambda value: value[:25],
)
def test_a_refusal_says_what_to_change(text, message):
    with pytest.raises(InvalidRequest, match=message):
        parse_where(text, SCHEMA)
