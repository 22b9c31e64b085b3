import json

import numpy as np
import pytest
from lifelines import KaplanMeierFitter, NelsonAalenFitter

from benchmarks import coverage_curves
from benchmarks.scenarios import Cell
from dpsurv_gateway import InvalidRequest
from dpsurv_gateway.analyses.kaplan_meier import KaplanMeier
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.practice import sandbox
from dpsurv_gateway.schema import Schema
from tests.real_data import NAMES, real_set

HUGE = 100_000
TIMES = [5, 15, 30]
ANALYSES = ("kaplan_meier", "nelson_aalen", "cumulative_incidence")


def close(column, expected, tolerance):
    np.testing.assert_allclose(column.to_numpy(), expected, atol=tolerance)


@pytest.fixture(scope="module")
def survival(trial):
    return trial().kaplan_meier("arm", epsilon=HUGE)


def test_survival_and_its_limits_match_r(survival):
    # survfit(Surv(time, status == 1) ~ arm, conf.type = "log-log")
    table = survival.at(TIMES)
    assert table.columns == ["group", "time", "survival", "lower", "upper"]
    close(table["survival"], [0.93894, 0.79817, 0.62820, 0.94243, 0.78241, 0.63249], 0.002)
    close(table["lower"], [0.90349, 0.73844, 0.54687, 0.90765, 0.72088, 0.55157], 0.008)
    close(table["upper"], [0.96164, 0.84569, 0.69901, 0.96436, 0.83195, 0.70279], 0.008)


def test_numbers_at_risk_match_r(survival):
    at_risk = survival.summary.filter(time=30)["at_risk"]
    assert at_risk.to_list() == [59, 57]


def test_median_matches_r(survival):
    medians = survival.median()
    close(medians["median"], [41, 41], 1)
    close(medians["lower"], [33, 34], 1)
    close(medians["upper"], [50, 50], 2)


def test_restricted_mean_and_difference_match_r(survival):
    means, errors = np.array([24.2890, 24.1812]), np.array([0.603087, 0.611844])
    table = survival.restricted_mean(30)
    close(table["restricted_mean"], means, 0.02)
    close(table["upper"] - table["lower"], 2 * 1.96 * errors, 0.2)
    (gap,) = survival.restricted_mean_difference(30).to_dicts()
    assert (gap["group"], gap["reference"], gap["tau"]) == ("b", "a", 30)
    assert gap["difference"] == pytest.approx(means[1] - means[0], abs=0.03)
    assert gap["upper"] - gap["lower"] == pytest.approx(2 * 1.96 * np.hypot(*errors), rel=0.1)


def test_cumulative_hazard_matches_r(trial):
    # survfit(..., ctype = 2)
    table = trial().nelson_aalen("arm", epsilon=HUGE).at(TIMES)
    close(table["cumulative_hazard"], [0.06289, 0.22485, 0.46298, 0.05919, 0.24473, 0.45623], 0.004)


def test_incidence_matches_cmprsk(trial):
    table = trial().cumulative_incidence("arm", epsilon=HUGE).at(TIMES)
    close(table["incidence"], [0.05922, 0.17927, 0.29460, 0.05578, 0.19195, 0.29272], 0.002)
    errors = np.sqrt([1.95094, 5.84662, 9.28288, 1.84525, 6.20091, 9.19058]) / 100
    close(table["upper"] - table["lower"], 2 * 1.96 * errors, 0.007)


def test_delayed_entry_matches_r(trial):
    table = trial(delayed_entry=True).kaplan_meier("arm", epsilon=HUGE).at(TIMES)
    close(table["survival"], [0.92771, 0.77951, 0.61279, 0.93388, 0.76713, 0.61946], 0.002)


def test_start_conditions_on_survival_as_r_does(trial):
    # survfit(..., start.time = 10.5)
    result = trial().kaplan_meier("arm", start=10.5, epsilon=HUGE)
    close(result.at([10, 15, 30])["survival"], [1, 0.91057, 0.71667, 1, 0.90137, 0.72866], 0.002)


@pytest.mark.parametrize("name", NAMES)
def test_real_curves_match_lifelines(name):
    real = real_set(name)
    dataset, rows = sandbox(real.schema, real.people, 1e-6), real.frame
    times = rows.time.max() * np.array([0.02, 0.1, 0.25, 0.5, 0.7])
    ordinary = KaplanMeierFitter().fit(rows.time, rows.event).predict(times)
    close(dataset.kaplan_meier(epsilon=HUGE).at(times)["survival"], ordinary, 0.004)
    ordinary = NelsonAalenFitter().fit(rows.time, rows.event).predict(times)
    close(dataset.nelson_aalen(epsilon=HUGE).at(times)["cumulative_hazard"], ordinary, 0.01)


@pytest.mark.parametrize("analysis", ANALYSES)
@pytest.mark.parametrize("people", [0, 1, 40, 600])
@pytest.mark.parametrize(
    "declared",
    [
        {},
        {"delayed_entry": True, "delta": 1e-6},
        {"resolution": None, "horizon": 5000},
        {"resolution": 1 / 30.4375, "competing_risks": False},
        {"horizon": 0.5},
    ],
)
def test_any_cohort_gets_ordered_monotone_curves(trial, analysis, people, declared):
    dataset = trial(people, **declared)
    horizon = dataset.schema.horizon
    for epsilon in (0.0001, 1, 1_000_000):
        result = getattr(dataset, analysis)("arm", epsilon=epsilon)
        assert type(result).model_validate_json(result.to_json()) == result
        table = result.at(np.linspace(0, horizon, 200)).drop("group", "time").fill_null(1e9)
        value, lower, upper = table.to_numpy().T.reshape(3, 2, -1)
        assert np.all((lower >= 0) & (lower <= value) & (value <= upper))
        direction = -1 if analysis == "kaplan_meier" else 1
        assert np.all(direction * np.diff([value, lower, upper]) >= -1e-9)
        for _, _, mean, low, high in result.restricted_mean(horizon).rows():
            assert 0 <= low <= mean <= high <= horizon


def test_an_empty_level_gets_a_wide_interval_and_a_note(trial):
    result = trial(levels=("a", "b", "nobody")).kaplan_meier("arm", epsilon=HUGE)
    assert result.at(10).filter(group="nobody").select("lower", "upper").row(0) == (0, 1)
    assert any("Group nobody has too few at risk" in note for note in result.notes)
    assert result.median().filter(group="nobody")["median"].to_list() == [None]
    assert "not reached" in str(result)
    assert str(result).count("unknown") == len(result.ticks) + 1


def test_a_curve_is_not_trusted_past_the_data(trial):
    result = trial(horizon=600).kaplan_meier(epsilon=HUGE, where="arm = 'a'")
    assert result.at(300)["lower"].item() == 0
    assert result.curves[0].supported_until < 100


def test_readings_survive_json(survival):
    again = KaplanMeier.model_validate_json(survival.to_json())
    assert again.at(TIMES).equals(survival.at(TIMES))
    assert again.median().equals(survival.median())
    assert again.restricted_mean_difference(20).equals(survival.restricted_mean_difference(20))


def test_a_lower_level_gives_a_narrower_interval(trial, survival):
    half, usual = trial().kaplan_meier("arm", level=0.5, epsilon=HUGE).at(30), survival.at(30)
    close((half["upper"] - half["lower"]) / (usual["upper"] - usual["lower"]), 0.674 / 1.96, 0.04)


@pytest.mark.parametrize("times", [[61], -1, [float("nan")], "soon", [], None, [[1], [2, 3]]])
def test_bad_times_are_refused(survival, times):
    with pytest.raises(InvalidRequest, match="times must"):
        survival.at(times)


@pytest.mark.parametrize("tau", [0, 61, [1, 2], "x"])
def test_a_bad_tau_is_refused(survival, tau):
    with pytest.raises(InvalidRequest, match="tau must"):
        survival.restricted_mean(tau)


def test_bad_requests_are_refused(trial):
    with pytest.raises(InvalidRequest, match="two groups"):
        trial().kaplan_meier(epsilon=1).restricted_mean_difference(10)
    with pytest.raises(InvalidRequest, match="bands"):
        trial().kaplan_meier("age", epsilon=1)
    with pytest.raises(InvalidRequest, match="horizon"):
        trial().kaplan_meier(start=60, epsilon=1)
    with pytest.raises(InvalidRequest, match="too close to 0"):
        trial().kaplan_meier(start=5e-324, epsilon=1)


def test_small_numbers_at_risk_are_gone_from_every_form(survival):
    hidden = survival.hiding_below(58)
    for curve in json.loads(hidden.to_json())["curves"]:
        assert all(count is None or count >= 58 for count in curve["at_risk"])
    assert hidden.summary.filter(time=30)["at_risk"].to_list() == [59, None]
    assert "hidden" in str(hidden)
    assert hidden.hiding_below(58) == hidden


@pytest.mark.parametrize("kind", coverage_curves.INTERVALS)
@pytest.mark.parametrize("delta", [None, 1e-6])
def test_intervals_hold_the_truth(kind, delta):
    # Even if a run's intervals all missed together, at 95% coverage 15 misses in 60 runs have a
    # chance of 2e-7.
    cell, rng = Cell("noisy", 1500, 0.5 if delta else 0.2, delta, terms=2), np.random.default_rng(0)
    runs = [list(coverage_curves.INTERVALS[kind](cell, rng).values()) for _ in range(60)]
    assert np.mean(runs) > 0.75


@pytest.mark.parametrize("analysis", ["kaplan_meier", "cumulative_incidence"])
@pytest.mark.parametrize(("epsilon", "delta"), [(0.03, None), (0.1, 1e-6)])
def test_the_width_follows_the_noise(analysis, epsilon, delta):
    cell = Cell("noisy", 20_000, epsilon, delta, events=0.15, terms=1, competing=True)
    dataset = sandbox(cell.schema, cell.draw(np.random.default_rng(0)), delta)
    runs = [getattr(dataset, analysis)(epsilon=epsilon).at(90).row(0)[2:] for _ in range(150)]
    value, lower, upper = np.transpose(runs)
    # The ratio is 2.2 to 2.8, and under 1.35 with the noise left out. 150 runs give it to 7%.
    assert 1.4 < np.mean(upper - lower) / 2 / value.std() < 4.5


def test_the_table_reaches_a_horizon_that_is_no_whole_number_of_days():
    day = 12 / 365.25
    schema = Schema(max_people=5000, horizon=120, unit="months", resolution=day)
    time = day * np.ceil(np.random.default_rng(0).exponential(200, 5000) / day)
    people = People.from_arrays(schema, time, np.ones(5000))
    last = sandbox(schema, people).kaplan_meier(epsilon=1000).rows()[-1]
    assert last["time"] == 120
    assert last["at_risk"] == pytest.approx(np.sum(time >= 120), rel=0.02)
    assert last["survival"] == pytest.approx(np.mean(time > 120), abs=0.005)
