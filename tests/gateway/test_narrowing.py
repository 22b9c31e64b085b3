"""An analysis sees what its filter leaves of the schema."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lifelines.statistics import multivariate_logrank_test

from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.practice import sandbox
from dpsurv_gateway.registry.narrowing import matches_nobody, narrowed
from dpsurv_gateway.registry.where import parse_where
from dpsurv_gateway.schema import Category, Number, Schema

HUGE = 1_000_000
STAGES = ("I", "II", "III")
SCHEMA = Schema(
    max_people=5000,
    horizon=60,
    resolution=1,
    columns={"age": Number(bounds=(20, 100)), "stage": Category(levels=STAGES)},
)
RNG = np.random.default_rng(0)
STAGE = RNG.integers(-1, 3, 2000)
AGE = np.where(RNG.random(2000) < 0.1, np.nan, RNG.integers(40, 201, 2000) / 2)
TIME = np.ceil(RNG.exponential(40, 2000) / 1.5**STAGE).clip(max=60)
PEOPLE = People.from_arrays(SCHEMA, TIME, TIME < 60, {"age": AGE, "stage": STAGE})
DATASET = sandbox(SCHEMA, PEOPLE)

COMPARISONS = st.one_of(
    st.builds("age {} {}".format, st.sampled_from(["<", "<=", "=", "!="]), st.integers(15, 105)),
    st.builds("stage = '{}'".format, st.sampled_from(STAGES)),
    st.sampled_from(["age is missing", "stage is missing"]),
)
FILTERS = st.recursive(
    COMPARISONS,
    lambda inner: (
        st.builds("not ({})".format, inner)
        | st.builds("({}) {} ({})".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(FILTERS)
def test_nobody_who_matches_lies_outside_what_is_left(text):
    condition = parse_where(text, SCHEMA).condition
    matching = condition.mask(PEOPLE)
    left = narrowed(SCHEMA, condition, SCHEMA.columns).columns
    low, high = left["age"].bounds
    assert not ((AGE[matching] < low) | (AGE[matching] > high)).any()
    assert {STAGES[code] for code in STAGE[matching] if code >= 0} <= set(left["stage"].levels)
    assert not (matching.any() and matches_nobody(SCHEMA, condition, SCHEMA.columns))


def test_a_level_that_is_filtered_out_is_no_group_and_no_reference():
    asked, rows = {"where": "stage != 'I'", "epsilon": HUGE}, STAGE > 0
    ordinary = multivariate_logrank_test(TIME[rows], STAGE[rows], TIME[rows] < 60)
    test = DATASET.logrank_test("stage", **asked)
    assert test.statistic == pytest.approx(ordinary.test_statistic, rel=0.01)
    noisy = DATASET.logrank_test("stage", **asked | {"epsilon": 1})
    assert noisy.threshold < 5  # two degrees of freedom would need 5.99

    curves = DATASET.kaplan_meier("stage", **asked).at([20])
    assert curves["group"].to_list() == ["II", "III"]
    expected = [np.mean(TIME[code == STAGE] > 20) for code in (1, 2)]
    assert curves["survival"].to_list() == pytest.approx(expected, abs=0.01)
    (row,) = DATASET.cox("stage", **asked).rows()
    assert (row["term"], row["hazard_ratio"]) == ("stage[III]", pytest.approx(1.5, rel=0.1))
    assert DATASET.two_sample_test("stage", method="exact", **asked).reject


@pytest.mark.parametrize(
    ("analysis", "argument", "where", "message"),
    [
        ("logrank_test", "stage", "stage = 'I'", "the filter lets through"),
        ("cox", ["stage[I]"], "stage != 'I'", "the filter lets through"),
        ("cox", ["bands(age, 50, 65)"], "age >= 50", "cuts above 50 "),
        ("kaplan_meier", "bands(age, 50, 65)", "age < 65", "the filter lets through"),
        ("cox", ["stage", "stage[I]"], None, "every level of 'stage'"),
        ("cox", ["stage + age"], None, "an item of its own"),
        ("cox", ["stage:age"], None, "no interactions"),
        ("logrank_test", "stage[III]", None, "use `where`"),
    ],
)
def test_a_request_that_cannot_have_an_answer_is_refused(analysis, argument, where, message):
    with pytest.raises(InvalidRequest, match=message):
        getattr(DATASET, analysis)(argument, where=where, epsilon=1)


def test_a_filter_that_no_value_passes_gets_an_answer_that_says_so():
    def notes(where):
        return " ".join(DATASET.logrank_test("stage", where=where, epsilon=1).notes)

    assert "all noise" in notes("age > 65 and age < 50")
    assert "all noise" in notes("stage = 'I' and stage = 'II'")
    assert "all noise" not in notes("age = 33.3")


def test_a_filter_cannot_squeeze_bounds_until_rounding_merges_them():
    where = "age >= 50 and age <= 50.00000000000001"
    assert narrowed(SCHEMA, parse_where(where, SCHEMA).condition, ["age"]) == SCHEMA
    for method in ("bounded", "exact"):
        test = DATASET.score_test(beta0={"log(age)": 0.1}, method=method, where=where, epsilon=1)
        assert np.isfinite(test.statistic)
