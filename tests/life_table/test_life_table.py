from dataclasses import replace

import numpy as np
import pytest

from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.chains.life_table import Groups
from dpsurv_gateway.estimation.life_table import release_life_table
from dpsurv_gateway.estimation.risk_table import RiskTable
from dpsurv_gateway.estimation.scout import public_grid, scout
from dpsurv_gateway.schema import CENSORED, COMPETING, EVENT
from dpsurv_gateway.terms import parse_factor
from tests.life_table.cohorts import NO_NOISE, in_rounds, schema, weibull

EVERYONE = Groups()
EDGES = np.array([0, 0.5, 1])
# The share of someone censored halfway through an interval whose hazard is 0.5.
HALFWAY = np.expm1(0.25) / np.expm1(0.5)


def table(declared, people, groups=EVERYONE, edges=EDGES, pilot=None, **options):
    pilot = pilot or (np.linspace(0, 1, 201),) * 2

    def drive(rounds):
        return release_life_table(rounds, 1, declared, groups, edges, pilot, **options)

    return in_rounds(declared, people, NO_NOISE, drive)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_each_kind_of_exit_lands_in_its_cell():
    declared = schema(competing_risks=True)
    time = [0, 0.5, 0.6, 0.75, 0.7, 3]
    people = People.from_arrays(declared, time, [EVENT, EVENT, EVENT, CENSORED, COMPETING, EVENT])
    apart = table(declared, people, competing=True)
    close(apart.events, [[2, 1]])
    close(apart.competing, [[0, 1]])
    close(apart.censored, [[0, 1 - HALFWAY, 1 + HALFWAY]])
    close(apart.at_risk, [[6, 3 + HALFWAY]])
    close(table(declared, people).censored.sum(), 3)


def test_follow_up_stops_at_the_last_edge():
    people = People.from_arrays(schema(), [0.2, 0.9], [EVENT, EVENT])
    close(table(schema(), people, edges=EDGES[:2]).counts, [[1, 0, 1]])


def test_someone_censored_at_time_zero_was_at_risk_of_that_unit_of_hazard():
    people = People.from_arrays(schema(), [0], [CENSORED])
    close(table(schema(), people, pilot=(EDGES, np.array([0.25, 0.5, 1]))).at_risk, [[HALFWAY, 0]])


def test_only_the_chosen_levels_count_and_in_their_order():
    declared = schema()
    people = People.from_arrays(declared, [0.1] * 7, [EVENT] * 7, {"dose": [0, 1, 1, 2, 2, 2, -1]})
    dose = (parse_factor("dose", declared),)
    close(table(declared, people, Groups(dose)).events[:, 0], [1, 2, 3])
    close(table(declared, people, Groups(dose, (2, 0))).events[:, 0], [3, 1])
    close(table(declared, people, Groups(dose, (2, 0)).pooled()).events[:, 0], [4])


def test_a_late_entrant_is_at_risk_only_after_entering():
    declared = schema(delayed_entry=True)
    people = People.from_arrays(declared, [1, 1, 0.9], [0, 0, 1], entry=[0, 0.25, 0.5])
    close(table(declared, people).at_risk, [[2 - HALFWAY, 3]])


def test_wide_intervals_give_the_true_risk_under_heavy_censoring_and_late_entry():
    rng, n = np.random.default_rng(1), 100_000
    declared = schema(delayed_entry=True)
    death, censor = rng.exponential(0.5, n), rng.exponential(0.4, n)
    entry = rng.uniform(-0.3, 0.5, n)
    people = People.from_arrays(declared, np.minimum(death, censor), death <= censor, entry=entry)
    times = np.linspace(0, 1, 201)
    released = table(declared, people, pilot=(times, 2 * times))
    np.testing.assert_allclose(released.events / released.at_risk, -np.expm1(-1), atol=0.012)


@pytest.mark.parametrize("delayed", [False, True])
def test_the_stated_noise_in_the_numbers_at_risk_is_that_of_redrawn_tables(delayed):
    declared = schema(delayed_entry=delayed)
    empty = table(declared, weibull(declared, 0))
    noise = np.random.default_rng(0).laplace(0, empty.noise.scale, (20_000, *empty.counts.shape))
    redrawn = replace(empty, counts=noise).at_risk
    np.testing.assert_allclose(redrawn.var(axis=0)[0], empty.at_risk_variance, rtol=0.05)


def test_a_fine_table_coarsens_to_the_coarse_one():
    declared, fine = schema(), np.array([0, 0.1, 0.35, 0.5, 0.8, 1])
    people = weibull(declared, 500, censoring=(3, 3))
    merged = RiskTable(table(declared, people, edges=fine), fine, 0).risks(EDGES)
    direct = table(declared, people)
    close(merged.events, direct.events)
    close(merged.at_risk, direct.at_risk)


def test_the_public_grid_keeps_each_recorded_time_on_one_side_of_an_edge():
    assert set(public_grid(24, 1.0, 256)) == set(range(25))
    edges = public_grid(1, 0.1, 256)
    for tenths in (np.arange(1, 11) * 0.1, np.arange(1, 11) / 10):
        assert list(np.searchsorted(edges, tenths)) == list(range(1, 11))


@pytest.mark.parametrize("shape", [0.4, 1, 2.5])
def test_the_scout_finds_the_hazard_inside_a_horizon_five_times_too_wide(shape):
    declared = schema(horizon=5)
    people = weibull(declared, 20_000, shape=shape)
    pilot = in_rounds(declared, people, 20, lambda rounds: scout(rounds, 1, declared))
    times = np.array([0.3, 0.6, 0.85])
    np.testing.assert_allclose(np.interp(times, *pilot.curve), times**shape, rtol=0.1)
    assert pilot.events == pytest.approx(people.status.sum(), abs=20)
    events, _ = np.histogram(people.time[people.status == EVENT], pilot.edges(4))
    np.testing.assert_allclose(events / events.sum(), 0.25, atol=0.04)


@pytest.mark.parametrize("epsilon", [1e-4, 1, NO_NOISE])
@pytest.mark.parametrize("resolution", [None, 0.1, 1, 5])
def test_the_scout_of_nobody_is_an_ordinary_pilot(epsilon, resolution):
    declared = schema(resolution=resolution)
    pilot = in_rounds(declared, weibull(declared, 0), epsilon, lambda r: scout(r, 1, declared))
    assert np.isfinite([pilot.hazard, pilot.at_risk, pilot.event_share]).all()
    assert (np.diff(pilot.hazard) > 0).all()
    edges = pilot.edges(6)
    assert edges[0] == 0 and edges[-1] == 1 and (np.diff(edges) > 0).all()
