"""The life table that a test compares groups on: how its grid is chosen and coarsened."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.life_table import Groups
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.errors import InvalidRequest, quoted
from dpsurv_gateway.estimation.life_table import LifeTable, release_life_table
from dpsurv_gateway.estimation.scout import KNOTS, Pilot, scout
from dpsurv_gateway.privacy import Noise, Privacy
from dpsurv_gateway.schema import Schema
from dpsurv_gateway.terms import Factor, parse_factor

# A better pilot places censored people better, and leaves less for the table.
SCOUT_SHARE = 0.1
# Groups times strata, and those times intervals. Drawing the noise takes time for each.
MAX_CELLS, MAX_CELL_BINS = 500, 4000
# Intervals for each fourth root of a cell's events over the noise variance. Each adds noise, and
# too few lose the order of events.
_BINS_PER_ROOT = 1.5
# The fewest, outright and for each fourth root of the events, whatever the noise: a large cohort
# would show the bias of wide intervals.
_MIN_BINS, _MIN_BINS_PER_ROOT = 3, 0.55
# The error in a censored person's place in their interval when the pilot knows nothing, and the
# events per unit of noise in their count at which the pilot has halved it.
_BLIND_SPLIT_ERROR, _HALVING_SIGNAL = 0.16, 5.0
# The same error, over the number of intervals, from using the pooled pilot in unlike strata.
_STRATA_SPLIT_ERROR = 0.12
# The hazard's shape matters more in the first interval, which spans many orders of magnitude.
_FIRST_SPLIT_ERROR = 2.0
# A pooled number at risk under this share of its peak marks the end of follow-up.
_GONE = 0.1


class Risks(NamedTuple):
    """What a test needs of one release. Arrays are (cells, bins) and maps are (columns, bins)."""

    events: Floats
    at_risk: Floats
    events_map: Floats
    at_risk_map: Floats
    """From a cell's released counts, each with independent `noise`, to the two above."""
    noise: Noise
    at_risk_error: Floats
    """What one standard error in the placing of censored people adds to `at_risk`."""


@dataclass(frozen=True)
class RiskTable:
    """A life table, with the pilot's cumulative hazard at its edges and how far to trust that."""

    table: LifeTable
    hazard: Floats
    split_error: float

    def risks(self, edges: Floats | None = None) -> Risks:
        """On the table's own edges, or on a subset of them with the same ends."""
        table = self.table
        edges = table.edges if edges is None else edges
        merged = np.searchsorted(edges, table.edges[1:]) - 1
        member = np.eye(len(edges) - 1)[merged]
        # At a dropped edge, people are split once more by the rule of the life table.
        start = np.interp(edges, table.edges, self.hazard)[merged]
        odds = np.expm1(np.clip([self.hazard[:-1] - start, self.hazard[1:] - start], 0, 30))
        left, right = odds / np.maximum(odds[1, :, None] * member, 1e-300).max(axis=0)[merged]
        by_at_risk, by_events = member * (right - left)[:, None], member * (1 - right)[:, None]
        events_map = table.basis.events @ member
        at_risk_map = table.basis.at_risk @ by_at_risk + table.basis.events @ by_events
        return Risks(
            table.counts @ events_map,
            table.counts @ at_risk_map,
            events_map,
            at_risk_map,
            table.noise,
            self.split_error * _split_people(table) @ by_at_risk,
        )


def _split_people(table: LifeTable) -> Floats:
    """About how many are censored, less how many enter, inside each interval."""
    by_edge = table.censored[..., :-1].copy()
    if table.has_entries:
        # The first edge also holds all who enter at time 0, as the last does all who stay.
        by_edge[..., 1:] -= table.entered[..., 1:-1]
        by_edge[..., 0] -= table.entered[..., 1] / 2
    inside = (by_edge + np.concatenate((by_edge[..., 1:], by_edge[..., -1:]), axis=-1)) / 2
    inside[..., 0] = _FIRST_SPLIT_ERROR * (inside[..., 0] + by_edge[..., 0] / 2)
    return inside


def compared(factor: Factor) -> tuple[str, ...]:
    """The levels of a factor whose groups are to be compared."""
    if len(factor.levels) < 2:
        raise InvalidRequest(f"{quoted(factor.name)} has one level, so there is nothing to compare")
    return factor.levels


def crossed(variables: Iterable[str], schema: Schema) -> Groups:
    """The cells of a test's table, if there are not too many and no column makes two factors."""
    factors = [parse_factor(variable, schema) for variable in variables]
    columns = [factor.column for factor in factors]
    if twice := next((c for i, c in enumerate(columns) if c in columns[:i]), None):
        raise InvalidRequest(
            f"the column {quoted(twice)} is used twice among the groups and strata"
        )
    cells = math.prod(len(factor.levels) for factor in factors)
    if cells > MAX_CELLS:
        raise InvalidRequest(
            f"the groups and strata cross into {cells:,} cells, and the limit is {MAX_CELLS}; "
            "use fewer strata or wider bands"
        )
    return Groups(tuple(factors))


def risk_table_seconds(
    schema: Schema, groups: Groups, epsilon: Decimal, method: str = "bounded"
) -> float:
    """About twice the processor time of a test on a full registry, by either method."""
    passes = sum(1 + len(factor.cuts) / 4 for factor in groups.factors)
    per_million = 0.8 if method == "exact" else (0.2 + 0.03 * passes) * (1 + schema.delayed_entry)
    # The rho that an epsilon buys is less than that epsilon.
    most = max(
        _bins(schema.max_people, len(groups), Privacy(kind, float(epsilon)), schema)
        for kind in ("laplace", "gaussian")
    )
    return 0.03 + most * (6e-4 + 1e-4 * len(groups)) + per_million * schema.max_people / 1e6


def release_risk_table(
    rounds: Rounds,
    schema: Schema,
    groups: Groups,
    grid: Floats | None = None,
    *,
    stratified: bool = False,
) -> RiskTable:
    """Spend all of `rounds`. Given a `grid`, the edges are a subset of it with the same ends."""
    pilot = scout(rounds, SCOUT_SHARE, schema, groups)
    bins = _bins(pilot.events, len(groups), rounds.privacy, schema)
    edges = _edges(pilot, bins) if grid is None else _edges_within(grid, pilot, bins)
    table = release_life_table(rounds, 1 - SCOUT_SHARE, schema, groups, edges, pilot.curve)
    signal = pilot.events / pilot.count_sd
    split_error = _BLIND_SPLIT_ERROR / (1 + signal / _HALVING_SIGNAL)
    if stratified:
        split_error = math.hypot(split_error, _STRATA_SPLIT_ERROR / (len(edges) - 1))
    return RiskTable(table, np.append(0, np.interp(edges[1:], *pilot.curve)), split_error)


def _bins(events: float, cells: int, privacy: Privacy, schema: Schema) -> int:
    sensitivity = 2 ** (1 / privacy.norm) if schema.delayed_entry else 1
    signal = events / cells / privacy.part(1 - SCOUT_SHARE).noise(sensitivity).variance
    wanted = max(_BINS_PER_ROOT * signal**0.25, _MIN_BINS_PER_ROOT * events**0.25, _MIN_BINS)
    return min(round(wanted), KNOTS, MAX_CELL_BINS // cells)


def _edges(pilot: Pilot, bins: int, last: float = math.inf) -> Floats:
    """Even in events while people are followed, then one interval for the rest, if there is any.

    Everyone would be censored early in an interval that ran far past follow-up, and so count for
    almost nothing in it.
    """
    last = min(last, pilot.times[-1])
    if bins >= KNOTS:
        return np.append(pilot.times[pilot.times < last], last)
    followed = pilot.times[pilot.at_risk >= _GONE * pilot.at_risk.max()][-1]
    end = min(max(pilot.end(lost=0.2 / bins), followed), last)
    return np.union1d(pilot.edges(bins, end=end), [last])


def _edges_within(grid: Floats, pilot: Pilot, bins: int) -> Floats:
    # A grid that another site has already thinned is worth keeping whole.
    if len(grid) - 2 <= 1.5 * bins:
        return grid
    nearest = np.abs(grid[:, None] - _edges(pilot, bins, grid[-1])).argmin(axis=0)
    return np.union1d(grid[nearest], grid[-1:])
