"""The bounded sum is stable whatever the per-person function returns."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, example, find, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from opendp.domains import atom_domain, vector_domain
from opendp.metrics import symmetric_distance

from dpsurv_gateway import constructors as dp
from dpsurv_gateway.chains import bounded_sum

SCHEMA = dp.Schema(max_people=100_000, horizon=100, columns={"x": dp.Number(bounds=(-3, 3))})
SPACE = dp.cohort_space(SCHEMA)
ROWS = 5
SEARCH = settings(
    max_examples=150, derandomize=True, database=None, deadline=None, phases=[Phase.generate]
)
NASTY = [np.nan, np.inf, -np.inf, 1.7e308, -1e200, 1e154, 2.0**63, 5e-324, 1e-170, 1.0, -0.0]
VALUES = st.floats(-2, 2) | st.sampled_from(NASTY) | st.floats()
STARTS = st.one_of(arrays(kind, ROWS) for kind in ("i8", "u8", "i1", "?", "f8"))
HOSTILE = st.tuples(
    arrays("f8", (5, ROWS), elements=VALUES),
    STARTS,
    st.sampled_from([1.0, 0.3, 1e-300, 1e300]),
    st.sampled_from([1, 2]),
    st.integers(0, ROWS - 1),
)


def share_of_bound(case):
    """Person i has time i, and looks up whatever the search chose for them."""
    values, starts, bound, norm, removed = case

    def blocks(people):
        who = people.time.astype(int)
        return [dp.Block(values[:2, who]), dp.Block(values[2:, who], starts[who])]

    total = dp.make_bounded_sum(*SPACE, dp.Summand(blocks, (2, 300), bound), norm)
    everyone = np.arange(ROWS)
    with_, without = (
        total(dp.Cohort(dp.People.from_arrays(SCHEMA, who, np.ones(len(who)))))
        for who in (everyone, np.delete(everyone, removed))
    )
    # Python's integers keep the comparison exact.
    moved = sum(abs(int(a) - int(b)) ** norm for a, b in zip(with_, without, strict=True))
    return moved, int(total.map(1)) ** norm, norm


@SEARCH
@given(HOSTILE)
@example((np.ones((5, ROWS)), np.array([np.nan, np.inf, -np.inf, 1e300, 0.5]), 1.0, 1, 0))
def test_no_function_moves_neighbours_past_the_map(case):
    moved, allowed, _ = share_of_bound(case)
    assert moved <= allowed


def test_the_search_refutes_a_halved_bound():
    def past_half(case):
        moved, allowed, norm = share_of_bound(case)
        return moved * 2**norm > allowed

    assert past_half(find(HOSTILE, past_half, settings=SEARCH))


def smooth_blocks(people):
    x = people.columns["x"]
    return [
        dp.Block(np.array([np.exp(x) / 9, np.log1p(people.time) / 7, np.tanh(x)])),
        dp.Block(np.array([np.sqrt(people.time) / 20, x / 9]), people.time.astype(int) // 10),
    ]


SMOOTH = dp.Summand(smooth_blocks, (3, 12), bound=1.2)


def sample(rows=slice(None)):
    time, x = np.random.default_rng(0).uniform([[0], [-3]], [[99], [3]], (2, 3001))[:, rows]
    return dp.People.from_arrays(SCHEMA, time, np.ones(len(x)), {"x": x})


def total(people, norm, summand=SMOOTH):
    return np.array(dp.make_bounded_sum(*SPACE, summand, norm)(dp.Cohort(people)))


@pytest.mark.parametrize("norm", [1, 2])
def test_the_sum_is_of_vectors_shrunk_to_the_bound(norm):
    people = sample()
    dense, placed = smooth_blocks(people)
    vectors = np.zeros((15, len(people)))
    vectors[:3] = dense.values
    for offset, row in enumerate(placed.values):
        vectors[3 + placed.start + offset, np.arange(len(people))] = row
    shrink = np.minimum(1, SMOOTH.bound / np.linalg.norm(vectors, norm, axis=0))
    assert 0 < np.mean(shrink < 1) < 1
    error = total(people, norm) - vectors @ shrink / SMOOTH.step
    assert np.abs(error).max() <= len(people)


@pytest.mark.parametrize("norm", [1, 2])
def test_order_chunks_and_threads_change_no_bit(norm, monkeypatch):
    whole = total(sample(), norm)
    assert np.array_equal(whole, total(sample(np.random.default_rng(1).permutation(3001)), norm))
    parts = total(sample(slice(1234)), norm) + total(sample(slice(1234, None)), norm)
    assert np.array_equal(whole, parts)
    for chunk in (64, 100, 1000):
        monkeypatch.setattr(bounded_sum, "CHUNK", chunk)
        assert np.array_equal(whole, total(sample(), norm))


def test_a_mask_removes_people_and_no_work():
    seen = []

    def blocks(people):
        seen.append(len(people))
        return smooth_blocks(people)

    summand, kept = replace(SMOOTH, blocks=blocks), np.arange(3001) % 7 == 0
    assert np.array_equal(total(sample().restricted(kept), 2, summand), total(sample(kept), 2))
    assert not total(sample().restricted(kept & False), 2, summand).any()
    assert seen[0] == seen[1] >= 3001


def test_an_empty_registry_sums_to_zeros():
    assert total(sample(slice(0)), 1).tolist() == [0] * 15


@pytest.mark.parametrize("bound", [0, -1, np.inf, np.nan])
def test_a_bound_that_bounds_nothing_is_refused(bound):
    with pytest.raises(ValueError, match="positive and finite"):
        dp.make_bounded_sum(*SPACE, replace(SMOOTH, bound=bound), 1)


def test_a_registry_that_could_overflow_the_sum_is_refused():
    with pytest.raises(ValueError, match="max_people"):
        dp.make_bounded_sum(*dp.cohort_space(dp.Schema(max_people=2**38, horizon=1)), SMOOTH, 1)


def test_a_foreign_space_is_refused():
    with pytest.raises(ValueError, match="cohort_space"):
        dp.make_bounded_sum(vector_domain(atom_domain(T=int)), symmetric_distance(), SMOOTH, 1)
