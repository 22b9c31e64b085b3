"""Whether each interval of the curves and the baseline table holds the truth, for `validity`.

Every time and every arm is a kind of its own, so that a good one cannot make up for a bad one.
A real data set is resampled with replacement, which makes its own ordinary estimates the truth.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks.scenarios import ARM, TARGET_SHARE, Shuffled
from dpsurv_gateway.analyses.nelson_aalen import NelsonAalen
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.practice import sandbox
from dpsurv_gateway.schema import COMPETING, EVENT
from tests.real_data import real_set

EFFECTS = dict(zip(ARM.levels, (0.0, 0.4), strict=True))  # log hazard ratios
TIMES, TAU = (0.03, 0.25, 0.5, 0.9), 0.75  # as shares of follow-up
# The baseline table's truth is taken from this many times the sample, up to a limit.
POPULATION, MAX_POPULATION = 400, 40_000_000


@cache
def _real(cell):
    return cell.draw(np.random.default_rng(0))


def _draw(cell, rng, competing=False):
    schema = cell.schema.model_copy(update={"competing_risks": competing})
    if not isinstance(cell, Shuffled):
        return schema, replace(cell, competing=competing).draw(rng, EFFECTS["treated"])
    real = _real(cell)
    rows = rng.integers(len(real), size=len(real))
    columns = {name: real.columns[name][rows] for name in cell.numbers}
    columns["arm"] = rng.permutation(real.columns["arm"])
    status = real.status[rows]
    if competing:
        status[(status == EVENT) & (rng.random(len(real)) > TARGET_SHARE)] = COMPETING
    return schema, People.from_arrays(schema, real.time[rows], status, columns)


def _follow_up(cell):
    return real_set(cell.name).frame.time.max() if isinstance(cell, Shuffled) else cell.follow_up


def _survival(cell, arm, times):
    if not isinstance(cell, Shuffled):
        return cell.survival(times, EFFECTS[arm])
    people = _real(cell)
    order = np.lexsort((-people.status, people.time))
    steps = np.cumprod(1 - people.status[order] / np.arange(len(people), 0, -1))
    return np.append(1, steps)[np.searchsorted(people.time[order], times, side="right")]


@cache
def _truth(cell, arm):
    """Survival at the `TIMES`, the median (infinite past the horizon) and the restricted mean."""
    follow_up = _follow_up(cell)
    middles = (np.arange(200_000) + 0.5) / 200_000
    fine = middles * cell.schema.horizon
    reached = fine[_survival(cell, arm, fine) <= 0.5]
    median = reached[0] if len(reached) else np.inf
    return (
        _survival(cell, arm, np.multiply(TIMES, follow_up)),
        np.floor(median) if cell.schema.resolution else median,
        _survival(cell, arm, middles * TAU * follow_up).mean() * TAU * follow_up,
    )


def _holds(row, truth):
    lower, upper = (np.inf if row[side] is None else row[side] for side in ("lower", "upper"))
    return lower <= truth <= upper


def _pointwise(result, cell, from_survival):
    rows = result.at(np.multiply(TIMES, _follow_up(cell))).to_dicts()
    truths = (
        (f"{result.quantity} {arm} {share}", from_survival(survival))
        for arm in EFFECTS
        for share, survival in zip(TIMES, _truth(cell, arm)[0], strict=True)
    )
    return {kind: _holds(row, truth) for row, (kind, truth) in zip(rows, truths, strict=True)}


def curves(cell, rng):
    cell = cell.groups_only()
    result = sandbox(*_draw(cell, rng), cell.delta).kaplan_meier("arm", epsilon=cell.epsilon)
    covered = _pointwise(result, cell, lambda survival: survival)
    # The two analyses make the same release, so one run serves both.
    covered |= _pointwise(NelsonAalen(**dict(result)), cell, lambda survival: -np.log(survival))
    tau = TAU * _follow_up(cell)
    medians, means = result.median().to_dicts(), result.restricted_mean(tau).to_dicts()
    for arm, median, mean in zip(EFFECTS, medians, means, strict=True):
        covered[f"median {arm}"] = _holds(median, _truth(cell, arm)[1])
        covered[f"restricted mean {arm}"] = _holds(mean, _truth(cell, arm)[2])
    (difference,) = result.restricted_mean_difference(tau).to_dicts()
    gap = _truth(cell, "treated")[2] - _truth(cell, "control")[2]
    return covered | {"restricted mean difference": _holds(difference, gap)}


def incidence(cell, rng):
    cell = cell.groups_only()
    dataset = sandbox(*_draw(cell, rng, competing=True), cell.delta)
    result = dataset.cumulative_incidence("arm", epsilon=cell.epsilon)
    tau = TAU * _follow_up(cell)
    return _pointwise(result, cell, lambda survival: TARGET_SHARE * (1 - survival)) | {
        f"time lost {row['group']}": _holds(
            row, TARGET_SHARE * (tau - _truth(cell, row["group"])[2])
        )
        for row in result.restricted_mean(tau).to_dicts()
    }


@cache
def _population(cell):
    """By (arm, variable, statistic), the true value."""
    real = isinstance(cell, Shuffled)
    large = cell if real else replace(cell, n=min(POPULATION * cell.n, MAX_POPULATION))
    people = _real(cell) if real else _draw(large, np.random.default_rng(0))[1]
    follow_up = people.time - (0 if people.entry is None else people.entry)
    numbers = {"follow-up": follow_up} | {name: people.columns[name] for name in cell.numbers[:2]}
    truth = {}
    for code, arm in enumerate(EFFECTS):
        rows = people.included & (real | (people.columns["arm"] == code))
        truth[arm, "events", "percent"] = 100 * np.mean(people.status[rows] == EVENT)
        for name, values in numbers.items():
            truth[arm, name, "mean"] = values[rows].mean()
            truth[arm, name, "sd"] = values[rows].std()
    return truth


def describe(cell, rng):
    schema, people = _draw(cell, rng)
    truth = dict(_population(cell))
    for code, arm in enumerate(EFFECTS):
        rows = people.included & (people.columns["arm"] == code)
        truth[arm, "people", "count"] = rows.sum()
        truth[arm, "events", "count"] = np.sum(people.status[rows] == EVENT)
    result = sandbox(schema, people, cell.delta).describe(by="arm", epsilon=cell.epsilon)
    rows = {(row["group"], row["variable"], row["statistic"]): row for row in result.rows()}
    return {" ".join(key): _holds(rows[key], value) for key, value in truth.items() if key in rows}


INTERVALS = {"curves": curves, "incidence": incidence, "describe": describe}
