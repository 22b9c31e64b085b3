from dataclasses import replace

import numpy as np
import pytest
from statsmodels.duration.survfunc import survdiff

from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.estimation.contrasts import NOISE_NOTE
from dpsurv_gateway.estimation.logrank import logrank_contrasts, logrank_result
from dpsurv_gateway.estimation.risk_table import crossed, release_risk_table
from dpsurv_gateway.estimation.two_sample import two_sample_result
from dpsurv_gateway.practice import sandbox
from dpsurv_gateway.results import TestResult
from dpsurv_gateway.schema import Category
from tests.life_table.cohorts import (
    COLUMNS,
    NO_NOISE,
    in_rounds,
    schema,
    tied,
    tied_columns,
    weibull,
)
from tests.real_data import real_set

TESTS = ["logrank_test", "two_sample_test"]


# From R's survival::survdiff on the same people.
@pytest.mark.parametrize(
    ("options", "chi_square", "threshold"),
    [({}, 27.20604, 5.99), ({"trend": True}, 26.54452, 3.84), ({"strata": "sex"}, 46.14908, 5.99)],
)
@pytest.mark.parametrize("max_people", [600, 100_000], ids=["people", "tally"])
def test_without_noise_the_logrank_test_is_rs(options, chi_square, threshold, max_people):
    result = tied(max_people=max_people).logrank_test("dose", epsilon=NO_NOISE, **options)
    assert result.statistic == pytest.approx(chi_square, rel=2e-3)
    assert result.threshold == pytest.approx(threshold, rel=0.02)
    assert result.reject and result.p_value < 1e-5 and not result.notes


def test_with_delayed_entry_it_is_statsmodels():
    time, event, columns = tied_columns()
    entry = np.where(np.arange(600) % 4 == 0, time // 2, 0)
    expected, _ = survdiff(time, event, columns["dose"], entry=entry + 0.5)
    result = tied(entry=entry).logrank_test("dose", epsilon=NO_NOISE)
    assert result.statistic == pytest.approx(expected, rel=2e-3)
    assert expected != pytest.approx(27.206, rel=0.02)


@pytest.mark.parametrize(
    ("name", "ordinary"),
    [("rotterdam", 23.69), ("flchain", 3.82), ("support2", 572.42), ("actg175", 47.67)],
)
def test_on_real_data_it_tends_to_the_ordinary_statistic(name, ordinary):
    real = real_set(name)
    result = sandbox(real.schema, real.people).logrank_test(real.treatment, epsilon=NO_NOISE)
    assert result.statistic == pytest.approx(ordinary, rel=5e-3)


def test_an_empty_level_changes_neither_statistic_nor_degrees_of_freedom():
    time, event, columns = tied_columns()
    rows = columns["dose"] != 1
    expected, _ = survdiff(time[rows], event[rows], columns["dose"][rows])
    result = tied(rows).logrank_test("dose", epsilon=NO_NOISE)
    assert result.statistic == pytest.approx(expected, rel=2e-3)
    assert result.threshold == pytest.approx(3.84, rel=0.03)


def test_without_noise_the_two_sample_statistic_is_the_largest_stopped_logrank():
    time, event, columns = tied_columns()
    rows = columns["dose"] != 1
    time, event, high = time[rows], event[rows], columns["dose"][rows] == 2
    at_risk, dies = time >= np.c_[1:22], (time == np.c_[1:22]) & event
    n, d = at_risk.sum(axis=1).clip(2), dies.sum(axis=1)
    p = (at_risk & high).sum(axis=1) / n
    gap = np.cumsum((dies & high).sum(axis=1) - d * p)
    variance = np.cumsum(d * p * (1 - p) * (n - d) / (n - 1))
    assert gap[-1] ** 2 / variance[-1] == pytest.approx(survdiff(time, event, high)[0])
    result = tied().two_sample_test("dose", groups=["high", "low"], epsilon=NO_NOISE)
    expected = np.max(np.abs(gap) / (variance * variance[-1]) ** 0.25)
    assert result.statistic == pytest.approx(expected, rel=2e-3)


def test_the_two_sample_test_sees_crossing_hazards_that_the_logrank_test_misses():
    declared, n = schema(), 4000
    arm, quantile = np.arange(n) % 2, (np.arange(n) // 2 + 0.5) / (n / 2)
    death = (-np.log(quantile) / np.where(arm, 1.06, 1)) ** np.where(arm, 1 / 1.4, 1)
    dataset = sandbox(declared, People.from_arrays(declared, death, np.ones(n), {"arm": arm}))
    assert dataset.two_sample_test("arm", epsilon=50).p_value < 1e-4
    assert not dataset.logrank_test("arm", epsilon=50).reject


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("delta", [None, 1e-6])
def test_a_clear_difference_is_found_at_epsilon_one(test, delta):
    dataset = sandbox(schema(), weibull(schema(), 6000, ratio=2), delta)
    result = getattr(dataset, test)("arm", epsilon=1)
    assert result.reject and result.statistic > result.threshold and result.p_value < 1e-3
    assert type(result) is TestResult
    assert TestResult.model_validate_json(result.to_json()) == result


def test_the_exact_method_is_reached():
    dataset = sandbox(schema(), weibull(schema(), 6000, ratio=3))
    result = dataset.two_sample_test("arm", epsilon=20, method="exact")
    assert result.method == "exact" and result.reject


def test_false_positives_stay_near_alpha_when_noise_and_censoring_are_heavy():
    # At a true level of 12% to 20%, a count outside these limits has a chance under 1e-7.
    declared, rejections = schema(), np.zeros(2)
    for seed in range(250):
        people = weibull(declared, 1500, seed, shape=0.4, censoring=(0.3, 3))
        dataset = sandbox(declared, people)
        rejections += [getattr(dataset, t)("arm", epsilon=0.5, alpha=0.2).reject for t in TESTS]
    assert (rejections > 5).all() and (rejections < 87).all()


@pytest.fixture(scope="module")
def noiseless():
    declared = schema()
    groups, people = crossed(["arm"], declared), weibull(declared, 2000)
    grid = np.array([0, 0.2, 0.5, 1])
    return in_rounds(
        declared, people, NO_NOISE, lambda r: release_risk_table(r, declared, groups, grid)
    )


def redrawn(released, scale, rng):
    table = released.table
    counts = table.counts + rng.laplace(0, scale, table.counts.shape)
    noisy = replace(table, counts=counts, noise=replace(table.noise, scale=scale))
    return [replace(released, table=noisy, split_error=0).risks()]


def test_the_stated_noise_variance_is_that_of_redrawn_noise(noiseless):
    rng = np.random.default_rng(0)
    draws = [logrank_contrasts(redrawn(noiseless, 10, rng), 1, False) for _ in range(2000)]
    stated = np.mean([draw.privacy[0, 0] for draw in draws])
    assert np.var([draw.value[0] for draw in draws]) == pytest.approx(stated, rel=0.1)


def test_threshold_and_p_value_agree_and_laplace_tails_are_heavier_than_normal(noiseless):
    rng = np.random.default_rng(1)
    for alpha in np.tile([0.2, 0.05, 0.001], 40):
        risks = redrawn(noiseless, 40, rng)
        logrank = logrank_result(logrank_contrasts(risks, 1, False), alpha, False, False)
        for result in (logrank, two_sample_result(risks, alpha)):
            assert result.reject == (result.p_value <= alpha)
        assert alpha > 0.001 or logrank.threshold > 1.1 * 10.83


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("epsilon", [1e-4, 1, NO_NOISE])
@pytest.mark.parametrize(
    ("time", "status"), [([], []), ([1, 1], [0, 0]), ([0, 0], [1, 1]), ([0.5], [1])]
)
def test_a_cohort_with_nothing_to_compare_gets_an_ordinary_answer(test, epsilon, time, status):
    declared = schema()
    people = People.from_arrays(declared, time, status, {"arm": np.arange(len(time))})
    result = getattr(sandbox(declared, people), test)("arm", epsilon=epsilon)
    assert np.isfinite([result.statistic, result.threshold]).all()
    assert result.threshold > 0 and 0 <= result.p_value <= 1
    assert epsilon < NO_NOISE or not result.reject


def test_a_note_says_when_noise_outweighs_the_data():
    dataset = sandbox(schema(max_people=300), weibull(schema(), 300))
    assert dataset.logrank_test("arm", epsilon=0.001).notes == (NOISE_NOTE,)


@pytest.mark.parametrize(
    ("test", "arguments", "message"),
    [
        ("logrank_test", {"by": "age"}, "cut it with bands"),
        ("logrank_test", {"by": "dosse"}, "did you mean 'dose'"),
        ("logrank_test", {"by": "one"}, "has one level"),
        ("logrank_test", {"by": "arm", "strata": ["arm"]}, "used twice"),
        ("logrank_test", {"by": "wide", "strata": ["dose", "sex", "arm"]}, "600 cells"),
        ("logrank_test", {"by": "arm", "method": "exact"}, "bounded"),
        ("two_sample_test", {"by": "dose"}, "choose two"),
        ("two_sample_test", {"by": "dose", "groups": ["low", "low"]}, "two different"),
        ("two_sample_test", {"by": "dose", "groups": ["low", "hgih"]}, "did you mean 'high'"),
        ("site_curve", {"grid": [0.5, 0.2]}, "must rise"),
        ("site_curve", {"grid": [0.5, 2]}, "at most the horizon"),
        ("site_curve", {"by": "arm", "method": "exact"}, "leave out by"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(test, arguments, message):
    more = {"one": Category(levels=("x",)), "wide": Category(levels=tuple(map(str, range(50))))}
    declared = schema(columns=COLUMNS | more)
    with pytest.raises(InvalidRequest, match=message):
        getattr(sandbox(declared, weibull(declared, 0)), test)(epsilon=1, **arguments)
