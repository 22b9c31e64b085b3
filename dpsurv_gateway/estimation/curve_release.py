"""The rounds behind every curve: a scout, a life table on the grid it suggests, then estimates."""

import math
from typing import NamedTuple

import numpy as np

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.life_table import Groups
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.estimation.curves import Curve, Timeline, whole_units
from dpsurv_gateway.estimation.life_table import release_life_table
from dpsurv_gateway.estimation.numbers_at_risk import release_at_risk
from dpsurv_gateway.estimation.product_limit import estimate_edges
from dpsurv_gateway.estimation.scout import Pilot, public_grid, scout
from dpsurv_gateway.results import EVERYONE
from dpsurv_gateway.schema import Schema

# More places the grid better, and leaves less for the curves.
SCOUT_SHARE = 0.08
# More makes the numbers at risk better, and leaves less for the curves.
AT_RISK_SHARE = 0.06
# Intervals per square root of a group's events over the noise on one count. More intervals cut the
# error of interpolation, and each adds noise.
_BINS_PER_ROOT_SIGNAL = 1.0
_MIN_BINS, _MAX_BINS = 3, 120
# Over all groups. Drawing the noise takes time in proportion.
_MAX_GROUP_BINS = 1500
# The weight of calendar time against events in placing edges. More serves a quiet tail.
_CALENDAR = 0.4
# An edge at this multiple of the events' end keeps a curve from being drawn far past the data.
_OVERRUN = 1.3
# The pilot's shape is kept at this many times, for interpolating inside intervals.
_SHAPE_KNOTS = 96
_MAX_TICKS = 6


class CurveRelease(NamedTuple):
    timeline: Timeline
    times: tuple[float, ...]
    ticks: tuple[float, ...]
    curves: tuple[Curve, ...]


def most_bins(groups: Groups) -> int:
    return min(_MAX_BINS, _MAX_GROUP_BINS // len(groups))


def release_curves(
    rounds: Rounds, schema: Schema, groups: Groups, level: float, start: float, competing: bool
) -> CurveRelease:
    """Curves given survival to `start`. Unless `competing`, competing events are censorings."""
    pilot = scout(rounds, SCOUT_SHARE, schema, groups, any_cause=competing)
    share = 1 - SCOUT_SHARE - AT_RISK_SHARE
    noise_sd = math.sqrt(rounds.privacy.part(share).noise().variance * (1 + schema.delayed_entry))
    bins = _BINS_PER_ROOT_SIGNAL * math.sqrt(pilot.events / len(groups) / noise_sd)
    edges = _edges(pilot, schema, round(np.clip(bins, _MIN_BINS, most_bins(groups))), start)
    table = release_life_table(
        rounds, share, schema, groups, edges, pilot.curve, competing=competing
    )
    estimates = [estimate_edges(table, g, level, int(start > 0)) for g in range(len(groups))]

    timeline = _timeline(pilot, edges, schema)
    furthest = max(e.supported for e in estimates)
    edges = whole_units(edges, schema.resolution)
    # The horizon can lie just past the last whole unit, as 120 months does when times are in days.
    end = edges[furthest] if furthest < table.bins else schema.horizon
    ticks = _ticks(end or schema.horizon, schema)
    times = np.union1d(edges, ticks)
    at_risk = release_at_risk(rounds, groups, table, timeline, ticks, times)
    names = groups.factors[0].levels if groups.factors else (EVERYONE,)
    curves = tuple(
        Curve(
            group=name,
            incidence=e.incidence.tolist(),
            lower=e.lower.tolist(),
            upper=e.upper.tolist(),
            area_factor=e.area_factor.round(4).tolist(),
            supported_until=edges[e.supported],
            at_risk=counts.round().tolist(),
        )
        for name, e, counts in zip(names, estimates, at_risk, strict=True)
    )
    return CurveRelease(timeline, tuple(times.tolist()), tuple(ticks.tolist()), curves)


def _edges(pilot: Pilot, schema: Schema, bins: int, start: float) -> Floats:
    """Intervals up to where the events seem to end, and two more if the horizon is well past it."""
    end = pilot.end(0.1 / bins)
    if end < (1 - 1 / bins) * schema.horizon:
        inner = np.append(pilot.edges(bins, _CALENDAR, end)[1:], _OVERRUN * end)
    else:
        inner = pilot.edges(bins, _CALENDAR)[1:]
    if start:
        inner = np.append(start, inner[inner > start])
    elif schema.resolution and pilot.event_share[0] > 0.5 / bins:
        inner = np.append(0, inner)
    if schema.resolution:
        # An edge just after each whole unit also gives the events at time 0 an interval.
        inner = np.unique(whole_units(inner, schema.resolution))
        inner = inner[inner < whole_units(schema.horizon, schema.resolution)]
        inner += 1e-6 * schema.resolution
    return np.concatenate(([0.0], inner[inner < schema.horizon], [schema.horizon]))


def _timeline(pilot: Pilot, edges: Floats, schema: Schema) -> Timeline:
    ends = whole_units(edges[1:], schema.resolution)
    knots = public_grid(schema.horizon, schema.resolution, _SHAPE_KNOTS)
    times = np.union1d(whole_units(knots, schema.resolution), ends)
    at_edges = np.append(0, np.interp(ends, *pilot.curve))
    positions = np.interp(np.interp(times, *pilot.curve), at_edges, np.arange(len(edges)))
    positions[np.searchsorted(times, ends)] = np.arange(1, len(edges))
    return Timeline(
        times=times.tolist(),
        positions=np.maximum.accumulate(positions).tolist(),
        horizon=schema.horizon,
        resolution=schema.resolution,
    )


def _ticks(end: float, schema: Schema) -> Floats:
    """Round times from 0 to `end`, for a printed table and a figure's axis."""
    least = max(end / _MAX_TICKS, schema.resolution or 0)
    year = 12 if schema.unit.casefold().startswith("month") and least > 2 else 1
    decade = year * 10.0 ** math.floor(math.log10(least / year))
    steps = (3.0, 6.0, 12.0) if decade < year == 12 else decade * np.array([1, 2, 3, 5, 10])
    step = next(float(step) for step in steps if step >= least * (1 - 1e-9))
    ticks: Floats = step * np.arange(int(end / step + 1e-9) + 1, dtype=np.float64)
    return ticks.round(12).clip(max=schema.horizon)
