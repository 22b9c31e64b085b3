"""A search for neighbouring registries that break a stability map."""

from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from dpsurv_gateway import constructors as dp

COLUMNS = {
    "age": dp.Number(bounds=(20, 70)),
    "stage": dp.Category(levels=("I", "II", "III")),
    "dose": dp.Number(bounds=(-1, 1)),
}
MODELS = (("age",), ("age", "dose"), ("stage",), ("age", "stage", "dose"))
HORIZON = 8.0
SEARCH = settings(
    max_examples=150, derandomize=True, database=None, deadline=None, phases=[Phase.generate]
)


class Crowd(NamedTuple):
    """People who are alike but for their times, which are tied if `spacing` is 0."""

    size: int
    start: float
    spacing: float
    status: int
    age: float
    stage: int
    dose: float


def crowds(sizes):
    return st.builds(
        Crowd,
        sizes,
        st.sampled_from([0.0, 1.0, 3.0, 4.0, 7.5, 8.0]),
        st.sampled_from([0.005, 0.0]),
        st.sampled_from([dp.EVENT, dp.EVENT, dp.EVENT, dp.CENSORED, dp.COMPETING]),
        st.sampled_from([20.0, 70.0, 20.0, 70.0, 41.3, np.nan]),
        st.integers(0, 2),
        st.sampled_from([-1.0, 1.0]),
    )


class Case(NamedTuple):
    others: list[Crowd]
    added: Crowd
    model: tuple[str, ...]
    beta0: list[float]
    step: list[float]
    floor: int


def coefficients(values):
    return st.lists(st.sampled_from(values), min_size=4, max_size=4)


CASES = st.builds(
    Case,
    st.lists(crowds(st.sampled_from([80, 20, 5, 2, 1])), min_size=1, max_size=3),
    crowds(st.just(1)),
    st.sampled_from(MODELS),
    coefficients([0.0, 0.0, 1.0, -1.0, 3.0, -20.0]),
    coefficients([0.01, -0.01, 1.0, -4.0]),
    st.sampled_from([5, 1, 2, 20, 80]),
)


def people_of(schema, members):
    rows = np.repeat(np.array(members), [crowd.size for crowd in members], axis=0)
    time = np.concatenate([c.start + c.spacing * np.arange(c.size) for c in members])
    return dp.People.from_arrays(
        schema, time, rows[:, 3], dict(zip(COLUMNS, rows[:, 4:].T, strict=True))
    )


def build(name, schema, case):
    terms = dp.parse_terms(case.model, schema)
    widths = np.array([term.bounds[1] - term.bounds[0] for term in terms])
    beta0, step = (np.array(values[: len(terms)]) / widths for values in (case.beta0, case.step))
    space, grid = dp.cohort_space(schema), (2.0, 4.0, 6.0, 8.0)
    stages = dp.Groups((dp.parse_factor("stage", schema),), (0, 2))
    return {
        "likelihood ratio": lambda: dp.make_log_likelihood_ratio(
            *space, terms, beta0, beta0 + step
        ),
        "score": lambda: dp.make_score_norm(*space, terms, beta0),
        "trace": lambda: dp.make_information_trace(*space, terms, beta0),
        "tree L1": lambda: dp.make_hazard_tree(*space, grid, [case.floor], 1),
        "tree L2": lambda: dp.make_hazard_tree(*space, grid, [case.floor], 2),
        "two trees L1": lambda: dp.make_hazard_tree(*space, grid, [case.floor, 20], 1, stages),
    }[name]()


def share_of_bound(name, case):
    """How far the added person moves the statistic, over what the map allows."""
    size = sum(crowd.size for crowd in case.others) + 1
    schema = dp.Schema(max_people=size, horizon=HORIZON, columns=COLUMNS)
    statistic = build(name, schema, case)
    without, with_ = (
        np.atleast_1d(statistic(dp.Cohort(people_of(schema, members))))
        for members in (case.others, [case.added, *case.others])
    )
    return np.linalg.norm(with_ - without, 1 if "L1" in name else 2) / statistic.map(1)


STATISTICS = ["likelihood ratio", "score", "trace", "tree L1", "tree L2", "two trees L1"]


@pytest.mark.parametrize("name", STATISTICS)
@SEARCH
@given(CASES)
def test_no_neighbours_are_past_the_map(name, case):
    assert share_of_bound(name, case) <= 1


@pytest.mark.parametrize("name", STATISTICS)
def test_the_search_refutes_a_halved_bound(name):
    """`find` raises if no case is past half of the map."""
    longer = settings(SEARCH, max_examples=1000)
    case = find(CASES, lambda case: share_of_bound(name, case) > 0.5, settings=longer)
    assert share_of_bound(name, case) <= 1


def young(size, start, spacing):
    return Crowd(size, start, spacing, dp.EVENT, 20.0, 0, -1.0)


OLD_SURVIVOR = Crowd(1, 8.0, 0.0, dp.CENSORED, 70.0, 0, 1.0)
COX_WORST = Case([young(9999, 0, 1e-4)], OLD_SURVIVOR, ("age", "dose"), [1, 1], [1e-3, 1e-3], 1)
TREE_WORST = Case(
    [young(5000, 0, 1e-4), young(100, 1, 0)], young(1, 7.5, 0), ("age",), [0], [1], 100
)


@pytest.mark.parametrize(
    ("name", "case", "reached"),
    [
        ("likelihood ratio", COX_WORST, 0.97),
        ("score", COX_WORST, 0.97),
        ("trace", COX_WORST, 0.82),
        ("tree L1", TREE_WORST, 0.98),
        ("tree L2", TREE_WORST, 0.98),
    ],
)
def test_the_worst_known_neighbours_come_close_to_the_map(name, case, reached):
    assert reached < share_of_bound(name, case) <= 1


def decimal_statistics(people, beta0, beta1):
    """The three Cox statistics of `dose` in 28-digit arithmetic, from their definitions."""
    x = [(Decimal(dose) + 1) / 2 for dose in people.columns["dose"]]
    b0, b1 = 2 * Decimal(beta0), 2 * Decimal(beta1)
    w0, w1 = ([(b * value).exp() for value in x] for b in (b0, b1))
    ratio = score = trace = 0
    for i in np.flatnonzero(people.status == dp.EVENT):
        risk = np.flatnonzero(people.time >= people.time[i])
        total = sum(w0[j] for j in risk)
        mean = sum(w0[j] * x[j] for j in risk) / total
        ratio += (b1 - b0) * x[i] - (sum(w1[j] for j in risk) / total).ln()
        score += x[i] - mean
        trace += sum(w0[j] * (x[j] - mean) ** 2 for j in risk) / total
    return ratio, abs(score), trace


@pytest.mark.parametrize(("beta0", "beta1"), [(0, 1e-9), (1, 1.5), (-149, 149), (149, -149)])
def test_rounding_is_within_its_allowance(beta0, beta1):
    rng = np.random.default_rng(0)
    schema = dp.Schema(max_people=150, horizon=40, columns=COLUMNS)
    dose = {"dose": rng.uniform(-1.2, 1.2, 150)}
    people = dp.People.from_arrays(schema, rng.integers(50, size=150), rng.random(150) < 0.8, dose)
    space, terms = dp.cohort_space(schema), dp.parse_terms(["dose"], schema)
    statistics = (
        dp.make_log_likelihood_ratio(*space, terms, [beta0], [beta1]),
        dp.make_score_norm(*space, terms, [beta0]),
        dp.make_information_trace(*space, terms, [beta0]),
    )
    for statistic, ideal in zip(statistics, decimal_statistics(people, beta0, beta1), strict=True):
        assert abs(Decimal(statistic(dp.Cohort(people))) - ideal) <= statistic.map(0) / 2
        assert statistic.map(0) < 1e-5 * statistic.map(1)


@pytest.mark.parametrize("name", STATISTICS)
def test_a_row_outside_the_schema_is_no_more_influential(name):
    """`People` can be built by hand, so each transformation must clean what it reads."""
    schema = dp.Schema(max_people=41, horizon=HORIZON, columns=COLUMNS)
    case = Case([], None, MODELS[-1], [1, -1, 2, 0], [1, 1, 1, 1], 5)
    statistic = build(name, schema, case)
    people = people_of(schema, [young(1, 5, 0), young(40, 0, 0.1)])
    first = np.arange(41) == 0
    without = np.atleast_1d(statistic(dp.Cohort(people.restricted(~first))))
    for wild in (np.nan, np.inf, -np.inf, 1e308, -1e308, 5e-324):
        columns = {name: np.where(first, wild, people.columns[name]) for name in ("age", "dose")}
        columns["stage"] = np.where(first, 30_000, people.columns["stage"])
        for spoiled in (
            replace(people, time=np.where(first, wild, people.time)),
            replace(people, columns=columns),
        ):
            moved = np.atleast_1d(statistic(dp.Cohort(spoiled))) - without
            assert np.linalg.norm(moved, 1 if "L1" in name else 2) <= statistic.map(1)
