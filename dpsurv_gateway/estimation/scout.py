"""The scout: a cheap first look at a cohort, from which an analysis sets its grid and bounds."""

from dataclasses import dataclass

import numpy as np

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.life_table import Groups, count_summand
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.estimation.life_table import LifeTable, release_life_table
from dpsurv_gateway.schema import Schema

EVERYONE = Groups()
# Of the scout's share. The count only has to give the order of magnitude.
COUNT_SHARE = 0.2
# More intervals follow the hazard more closely, and each adds noise.
MIN_BINS, MAX_BINS = 5, 48
# The pilot's knots, of which an analysis's edges are a subset.
KNOTS = 512
# Grids are even in the cube root of time: early deaths and a horizon far too wide both need that.
_GRID_POWER = 3
_FINEST = 4e-6
# The prior on the log hazard against log time: the spread of its slope, which is a Weibull shape
# less 1, and of that slope's drift over one unit of log time. Wider follows noise; narrower, bias.
_SLOPE_SD, _DRIFT_SD = 0.8, 0.5
# The same for its level, around what the counts alone suggest.
_LEVEL_SD = 1.5
# Toward time 0 the slope is held to Weibull shapes of 0.2 to 3, so that the hazard stays finite.
_EARLY_SLOPES = -0.8, 2.0
_FIT_STEPS = 15
# A number at risk is half believed at this many noise deviations.
_CREDIBLE = 2.0
# The share of people taken to be at risk where noise hides the number.
_TYPICAL_AT_RISK = 0.4


@dataclass(frozen=True)
class Pilot:
    """A smooth, noisy picture of the pooled cohort, at `times` that rise from 0 to the horizon."""

    people: float
    events: float
    """Both counts are at least 1, and have noise of about `count_sd`."""
    count_sd: float
    times: Floats
    hazard: Floats
    """Cumulative and strictly rising. It is above 0 at time 0 if times are in whole units."""
    at_risk: Floats
    event_share: Floats
    """The share of all events that have happened by each time."""

    @property
    def curve(self) -> tuple[Floats, Floats]:
        return self.times, self.hazard

    def end(self, lost: float) -> float:
        """The time after which only the share `lost` of events is left."""
        return float(self.times[max(1, int(np.searchsorted(self.event_share, 1 - lost)))])

    def edges(self, bins: int, calendar: float = 0.0, end: float | None = None) -> Floats:
        """At most `bins` intervals from 0 to `end`, by default the horizon.

        They are even in a blend of events and, with the weight `calendar`, time.
        """
        end = self.times[-1] if end is None else end
        times = np.append(self.times[self.times < end], end)
        events = np.interp(times, self.times, self.event_share)
        blend = (1 - calendar) * events / max(events[-1], 1e-12) + calendar * times / end
        inner = np.searchsorted(blend, np.arange(1, bins) / bins).clip(1, len(times) - 1)
        return np.unique(np.concatenate(([0.0], times[inner], [end])))


def public_grid(horizon: float, resolution: float | None, bins: int) -> Floats:
    """Edges from 0 to the horizon, finer near zero, and on whole units if times are."""
    steps = np.linspace(0, 1, bins + 1)[1:-1] ** _GRID_POWER
    inner = horizon * steps[steps >= _FINEST]
    if resolution:
        # The margin keeps 0.1 * 3 on the same side of an edge as 0.3.
        inner = np.ceil(inner / resolution) * resolution
        inner = inner if resolution.is_integer() else inner + resolution * 1e-6
    return np.unique(np.concatenate(([0.0], inner[inner < horizon], [horizon])))


def scout(
    rounds: Rounds,
    share: float,
    schema: Schema,
    groups: Groups = EVERYONE,
    *,
    any_cause: bool = False,
) -> Pilot:
    """Spend `share` on a count, then on a life table of all `groups` pooled, on a public grid.

    With `any_cause`, competing events count as events.
    """
    (counts,), noise = rounds.sum(count_summand(groups, any_cause), share * COUNT_SHARE)
    share *= 1 - COUNT_SHARE
    signal = max(counts[1], 0) / rounds.privacy.part(share).noise().variance ** 0.5
    bins = int(np.clip(1.5 * signal**0.5, MIN_BINS, MAX_BINS))
    edges = public_grid(schema.horizon, schema.resolution, bins)
    # With no hazard to go by yet, a censored person is split in proportion to time.
    flat = edges, 1e-6 * (edges + _head_start(schema)) / schema.horizon
    table = release_life_table(
        rounds, share, schema, groups.pooled(), edges, flat, competing=any_cause
    )
    return _pilot(table, schema, counts, noise.variance)


def _head_start(schema: Schema) -> float:
    """How long time 0 lasts. Whole units may have been rounded up or down, so half of one."""
    return (schema.resolution or 0.0) / 2


def _pilot(table: LifeTable, schema: Schema, counts: Floats, count_variance: float) -> Pilot:
    events = (table.events + table.competing)[0]
    event_variance = table.noise.variance * (1 + table.has_competing)
    # The table counts everyone again, so the two counts are averaged by their precision.
    weight = count_variance / (count_variance + event_variance * table.bins)
    others, total = (1 - weight) * counts + weight * np.array([table.censored.sum(), events.sum()])
    total = float(np.clip(total, 1, schema.max_people))
    people = float(np.clip(total + others, total, schema.max_people))

    ends = np.append(0, table.edges[1:] + _head_start(schema))
    present = np.maximum(table.at_risk[0] - events / 2, np.maximum(events, 0) / 2) + 0.1
    log_time = _mean_log(ends)
    count_sd = float(np.sqrt((1 - weight) * count_variance))
    # As if people were followed for half the horizon on average.
    level = np.log(2 * (total + count_sd) / (people + 2 * count_sd) / schema.horizon)
    log_rate = _smooth_log_rate(
        log_time, np.diff(ends), events, present, event_variance, table.at_risk_variance, level
    )

    times = np.union1d(public_grid(schema.horizon, schema.resolution, KNOTS), table.edges)
    fine_ends = np.append(0, times + _head_start(schema))[0 if schema.resolution else 1 :]
    steps = np.exp(_extended(_mean_log(fine_ends), log_time, log_rate)) * np.diff(fine_ends)
    steps = steps if schema.resolution else np.append(0, steps)
    at_risk, event_share = _follow_up(table, present, people, times, steps)
    return Pilot(people, total, count_sd, times, np.cumsum(steps), at_risk, event_share)


def _follow_up(
    table: LifeTable, present: Floats, people: float, times: Floats, steps: Floats
) -> tuple[Floats, Floats]:
    """The number at risk at `times`, and the share of events by then, from the hazard's steps."""
    # A number at risk that noise could explain counts for little: past the true end of follow-up
    # the extended hazard would make many events of it. If noise would hide a typical number too,
    # that stands in for it.
    doubt = (_CREDIBLE**2 * table.at_risk_variance) ** 2
    typical = _TYPICAL_AT_RISK * people
    seen, hidden = present**4 / (present**4 + doubt), doubt / (typical**4 + doubt)
    believed = seen * present + (1 - seen) * hidden**2 * typical
    interval = np.searchsorted(table.edges[1:], times)
    between = np.interp(times, (table.edges[1:] + table.edges[:-1]) / 2, believed)
    at_risk = between * (seen + (1 - seen) * hidden)[interval]
    expected = steps * at_risk
    most = np.maximum(table.events + table.competing, 0)[0] + table.noise.variance**0.5
    expected *= (most / np.maximum(np.bincount(interval, expected), most))[interval]
    share = np.cumsum(expected)
    return at_risk, share / share[-1]


def _mean_log(ends: Floats) -> Floats:
    """The mean of log time over each interval, where the first starts at 0."""
    return np.diff(np.append(0, ends[1:] * np.log(ends[1:]))) / np.diff(ends) - 1


def _extended(x: Floats, known_x: Floats, known_y: Floats) -> Floats:
    """Interpolate, and continue the first slope toward time 0 as a Weibull hazard would."""
    slope = np.diff(known_y[:2]) / np.diff(known_x[:2]) if len(known_x) > 1 else np.zeros(1)
    y: Floats = np.interp(x, known_x, known_y)
    y += slope.clip(*_EARLY_SLOPES) * np.minimum(x - known_x[0], 0)
    return y


def _smooth_log_rate(
    log_time: Floats,
    widths: Floats,
    events: Floats,
    present: Floats,
    event_variance: float,
    present_variance: Floats,
    level: float,
) -> Floats:
    """The log hazard rate in each interval, by penalised least squares on the noisy events.

    Where noise drowns the data, this falls back to a Weibull hazard and then to `level`.
    """
    gaps = np.diff(log_time)
    slopes = np.diff(np.eye(len(events)), axis=0) / gaps[:, None]
    drifts = np.diff(slopes, axis=0) / np.sqrt((gaps[1:] + gaps[:-1]) / 2)[:, None]
    mean_slope = gaps @ slopes / max(gaps.sum(), 1)
    penalty = drifts.T @ drifts / _DRIFT_SD**2 + np.outer(mean_slope, mean_slope) / _SLOPE_SD**2
    ridge = 1 / (_LEVEL_SD**2 * len(events))
    log_rate = np.full(len(events), level)
    for _ in range(_FIT_STEPS):
        risk = np.exp(log_rate) * widths
        mean = risk * present
        weight = mean / (event_variance + mean + risk**2 * present_variance + 0.1)
        gradient = weight * (events - mean) - penalty @ log_rate - ridge * (log_rate - level)
        step = np.linalg.solve(penalty + np.diag(weight * mean + ridge), gradient)
        log_rate += step.clip(-1, 1)
        if np.abs(step).max() < 0.02:
            break
    return log_rate
