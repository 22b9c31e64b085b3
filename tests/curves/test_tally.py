import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dpsurv_gateway.chains.bounded_sum import LATTICE, Block, Summand, make_bounded_sum
from dpsurv_gateway.chains.cohort import Cohort, People, cohort_space
from dpsurv_gateway.chains.life_table import Groups, life_table_summand
from dpsurv_gateway.chains.tally import tally
from dpsurv_gateway.schema import Category, Number, Schema
from dpsurv_gateway.terms import parse_factor

SCHEMA = Schema(
    max_people=1_000_000,
    horizon=20.5,
    resolution=1,
    competing_risks=True,
    columns={"arm": Category(levels=("a", "b", "c")), "age": Number(bounds=(0, 100))},
)
PERSON = st.tuples(st.floats() | st.floats(0, 22), st.integers(-1, 3), st.integers(-1, 3))


def people_of(schema, time, status, arm):
    return People.from_arrays(schema, time, status, {"arm": arm}).complete_in(["arm"])


@pytest.mark.parametrize(
    "changes", [{}, {"competing_risks": False}, {"resolution": 0.1}, {"horizon": 4000}]
)
@pytest.mark.parametrize("norm", [1, 2])
def test_a_tally_gives_the_very_same_life_table(changes, norm):
    schema, rng, n = SCHEMA.model_copy(update=changes), np.random.default_rng(0), 70_000
    time = rng.integers(1.2 * schema.horizon / schema.resolution, size=n) * schema.resolution
    people = people_of(schema, time, rng.integers(3, size=n), rng.integers(-1, 3, size=n))
    people = people.restricted(rng.random(n) < 0.7)
    edges = np.array([0, 3, 7, schema.horizon])
    groups = Groups((parse_factor("arm", schema),))
    summand = life_table_summand(
        groups, edges, (edges, edges / edges[-1]), norm, competing=schema.competing_risks
    )
    total = make_bounded_sum(*cohort_space(schema), summand, norm)
    counted = tally(people, schema, ["arm"])
    assert counted.copies.sum() == people.included.sum()
    # With nobody behind the tally, the sum can only have come from it.
    assert total(Cohort(people_of(schema, [], [], []), counted)) == total(Cohort(people))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(PERSON, max_size=8), PERSON, st.sampled_from([1, 2]))
def test_one_more_person_adds_one_copy_and_one_bounded_vector(others, person, norm):
    def wild(people):
        values = [1e9 * people.time, 1 / people.time, people.status - 5.0]
        return [Block(np.array(values), people.columns["arm"])]

    total = make_bounded_sum(*cohort_space(SCHEMA), Summand(wild, (5,)), norm)
    cohorts = []
    for rows in (others, [*others, person]):
        people = people_of(SCHEMA, *np.reshape(rows, (-1, 3)).T)
        cohorts.append(Cohort(people, tally(people, SCHEMA, ["arm"])))
    before, after = cohorts
    assert np.abs(after.tally.copies - before.tally.copies).sum() == after.people.included[-1]
    assert np.array_equal(after.tally.rows.time, before.tally.rows.time)
    moved = sum(abs(a - b) ** norm for a, b in zip(total(after), total(before), strict=True))
    assert moved <= LATTICE**norm


@pytest.mark.parametrize(
    ("changes", "column"),
    [
        ({"resolution": None}, "arm"),
        ({"delayed_entry": True}, "arm"),
        ({"max_people": 100}, "arm"),
        ({"max_people": 2**29}, "arm"),
        ({}, "age"),
    ],
)
def test_there_is_no_tally_where_it_would_be_wrong_or_slow(changes, column):
    schema = SCHEMA.model_copy(update=changes)
    assert tally(people_of(schema, [1], [1], [0]), schema, [column]) is None
