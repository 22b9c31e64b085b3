"""The per-person values behind the Cox analyses: their bounds, mean and independence."""

from dataclasses import replace

import numpy as np
import pytest

from dpsurv_gateway.chains.bounded_sum import make_bounded_sum
from dpsurv_gateway.chains.cohort import Cohort, People, cohort_space
from dpsurv_gateway.chains.follow_up import (
    CELLS,
    Design,
    FollowUp,
    TimeFunctions,
    Trim,
    WorkingModel,
    cell_edges,
)
from dpsurv_gateway.chains.residuals import MomentSums, Parts, tail_summand, variance_summand
from dpsurv_gateway.schema import Category, Number, Schema
from dpsurv_gateway.terms import parse_factor, parse_terms

BETA = np.array([2.0, -1.0])
HORIZON, RATE = 12.0, 0.2
HATS = np.maximum(1 - np.abs(np.linspace(0, 2, CELLS) - np.arange(3)[:, None]), 0)


def cohort(n, norm=2, *, whole_units=False, delayed=False):
    """Exponential deaths in two strata, and the true model with hard trimming."""
    rng = np.random.default_rng(1)
    columns = dict.fromkeys("ab", Number(bounds=(-1, 1))) | {"s": Category(levels=("p", "q"))}
    schema = Schema(max_people=n + 1, horizon=HORIZON, delayed_entry=delayed, columns=columns)
    z, stratum = np.array([rng.uniform(-1, 1, n), rng.beta(1, 4, n)]), rng.integers(2, size=n)
    death = rng.standard_exponential(n) / (RATE * (1 + stratum) * np.exp(BETA @ z))
    edges = np.append(cell_edges(HORIZON), HORIZON)
    if whole_units:
        death, edges = np.floor(death), np.ceil(edges)
        edges[-1] += 1
    entry = rng.uniform(0, 3, n) if delayed else None
    people = People.from_arrays(
        schema, death, np.ones(n), {"a": z[0], "b": z[1], "s": stratum}, entry
    )
    design = Design(schema, parse_terms("ab", schema), (parse_factor("s", schema),))
    hazard = RATE * np.outer([1, 2], np.diff(edges))
    hazard[:, -1] = 0
    if whole_units:
        people = replace(people, status=people.status * (people.time < HORIZON))
    axes, trim = np.array([[2.0, 0.3], [0.3, 6.0]]), Trim(norm, 1.5, reach=1.3, leverage=2.0)
    return people, WorkingModel(design, BETA, 0.0, hazard, axes, np.array([0.0, 1.0]), trim)


@pytest.mark.parametrize("options", [{}, {"whole_units": True}, {"delayed": True}])
def test_trimmed_residuals_have_mean_zero_under_the_true_model(options):
    people, model = cohort(200_000, **options)
    with np.errstate(all="ignore"):
        follow = FollowUp(people, model)
    residual = (follow.events - follow.expected) * people.included
    assert follow.events.sum() < 0.9 * people.status.sum()
    for values in (residual, *(follow.x * residual)):
        assert abs(values.sum()) < 4 * np.linalg.norm(values)


@pytest.mark.parametrize("delayed", [False, True])
def test_integrals_of_the_hats_add_up_to_the_whole_follow_up(delayed):
    people, model = cohort(2_000, delayed=delayed)
    with np.errstate(all="ignore"):
        follow = FollowUp(people, model)
    events, expected = follow.integrate(TimeFunctions(model, HATS[:, None]))
    np.testing.assert_allclose(events.sum(axis=0), follow.events, atol=1e-12)
    np.testing.assert_allclose(expected.sum(axis=0), follow.expected, atol=1e-9)


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize("part", ["score", "exposure", "risk_set", "information"])
def test_trimming_keeps_each_part_inside_its_bound_and_uses_most_of_it(norm, part):
    people, model = cohort(5_000, norm, delayed=True)
    shares = Parts(*[1e-20] * 5)._replace(**{part: 1.0})
    with np.errstate(all="ignore"):
        blocks = MomentSums(model, HATS, shares).summand.blocks(people)
    lengths = np.linalg.norm(np.concatenate([block.values for block in blocks]), norm, axis=0)
    assert 0.7 < lengths.max() <= 1 + 1e-9


@pytest.mark.parametrize("norm", [1, 2])
def test_a_persons_values_do_not_depend_on_their_place_or_on_anyone_else(norm):
    people, model = cohort(1_000, norm, delayed=True)
    summands = [
        MomentSums(model, HATS, Parts(*[0.2] * 5)).summand,
        variance_summand(model, np.array([0.6, 0.8]), np.zeros((2, CELLS)), 4.0),
        tail_summand(model, np.ones(2), np.ones(2)),
    ]

    def total(summand, rows):
        columns = {name: values[rows] for name, values in people.columns.items()}
        arrays = people.time[rows], people.status[rows], people.entry[rows]
        some = People(*arrays, columns, people.included[rows])
        space = cohort_space(model.design.schema)
        return np.array(make_bounded_sum(*space, summand, norm)(Cohort(some)))

    order = np.random.default_rng(2).permutation(len(people))
    for summand in summands:
        whole = total(summand, np.arange(len(people)))
        assert whole.any()
        assert np.array_equal(whole, total(summand, order[:1]) + total(summand, order[1:]))
