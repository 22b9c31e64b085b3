"""People are brought inside the schema row by row, and covariates stay inside their bounds."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dpsurv_gateway import constructors as dp
from dpsurv_gateway.chains.covariates import cell_codes, design, level_codes

SCHEMA = dp.Schema(
    max_people=200,
    horizon=10,
    columns={"size": dp.Number(bounds=(1, 100)), "grade": dp.Category(levels=("1", "2", "3"))},
)


def with_columns(size, grade):
    ones = np.ones(len(size))
    return dp.People.from_arrays(SCHEMA, ones, ones, {"size": size, "grade": grade})


def test_follow_up_is_censored_at_the_horizon_and_bad_rows_are_excluded():
    people = dp.People.from_arrays(
        SCHEMA, [0, 10, 10.5, np.inf, -3, np.nan, 4, 4], [1, 1, 2, 1, 1, 1, 7, 2]
    )
    assert people.time.tolist() == [0, 10, 10, 10, 0, 0, 0, 4]
    assert people.status.tolist() == [1, 1, 0, 0, 0, 0, 0, 2]
    assert people.included.tolist() == [1, 1, 1, 1, 0, 0, 0, 1]


def test_an_empty_interval_at_risk_is_excluded():
    people = dp.People.from_arrays(SCHEMA, [5, 5, 5, 5, 20], [1] * 5, entry=[-1, 2, 5, np.nan, 12])
    assert people.included.tolist() == [1, 1, 0, 0, 0]
    assert people.entry.tolist() == [0, 2, 0, 0, 0]


def test_numbers_are_clamped_and_the_unreadable_is_missing():
    people = with_columns([-5, 1e300, np.inf, np.nan, 7], [0, 2, 1, 65536, np.nan])
    assert_array_equal(people.columns["size"], [1, 100, np.nan, np.nan, 7])
    assert people.known("grade").tolist() == [1, 1, 1, 0, 0]
    assert people.complete_in(["size", "grade"]).included.tolist() == [1, 1, 0, 0, 0]
    assert people.included.all()


@pytest.mark.parametrize("size", [1, 64, 100, 1000])
def test_chunks_hold_everyone_once_and_pad_with_nobody(size):
    people = with_columns(np.linspace(1, 100, 150), np.zeros(150))
    chunks = list(people.chunks(size))
    assert all(len(chunk) % 64 == 0 for chunk in chunks)
    kept = np.concatenate([chunk.columns["size"][chunk.included] for chunk in chunks])
    assert_array_equal(kept, people.columns["size"])


def test_the_handle_lets_go_and_prints_no_values():
    with dp.Cohort(with_columns([77.25], [0])) as cohort:
        watched = weakref.ref(cohort.people)
        assert "77.25" not in repr(cohort) + repr(cohort.people)
    assert watched() is None


def test_the_domain_holds_cohorts_up_to_max_people():
    domain, _ = dp.cohort_space(SCHEMA)
    assert domain.member(dp.Cohort(with_columns(np.ones(200), np.ones(200))))
    assert not domain.member(dp.Cohort(with_columns(np.ones(201), np.ones(201))))


def test_bands_are_closed_on_the_left_and_cells_vary_last_factor_fastest():
    people = with_columns([19.9, 20, 50, np.nan], [2, 0, 1, -1])
    bands, grade = (dp.parse_factor(text, SCHEMA) for text in ("bands(size, 20, 50)", "grade"))
    assert level_codes(people, bands).tolist() == [0, 1, 2, 0]
    assert cell_codes(people, [bands, grade]).tolist() == [2, 3, 7, 0]


def test_the_design_is_finite_and_inside_each_terms_bounds():
    people = with_columns([1, 1, 1, 1], [0, 1, 2, -1])
    wild = replace(people, columns=people.columns | {"size": np.array([10, np.nan, np.inf, -1e9])})
    with np.errstate(all="ignore"):
        matrix = design(wild, dp.parse_terms(["size", "log(size)", "grade"], SCHEMA))
    sizes = [10, 1, 100, 1]
    assert matrix == pytest.approx(np.array([sizes, np.log(sizes), [0, 1, 0, 0], [0, 0, 1, 0]]))
