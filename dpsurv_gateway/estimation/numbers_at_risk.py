"""Numbers at risk for a figure: read off the life table, then corrected by a direct count.

The life table does not say when in an interval people were censored, so it is far off where many
leave at once, as at the end of a trial. The count has no such error, and more noise.
"""

import numpy as np

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.life_table import Groups
from dpsurv_gateway.chains.numbers_at_risk import at_risk_summand
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.estimation.curves import Timeline
from dpsurv_gateway.estimation.life_table import LifeTable
from dpsurv_gateway.estimation.product_limit import isotonic

# The life table's error at a time, as a share of the censorings and entries at the nearest edges.
# Events are placed by the pilot's hazard, which cuts their error by as much again.
_MISPLACED = 0.3


def release_at_risk(
    rounds: Rounds,
    groups: Groups,
    table: LifeTable,
    timeline: Timeline,
    ticks: Floats,
    times: Floats,
) -> Floats:
    """Spend what remains on a count at the `ticks`. The result is (groups, times)."""
    summand = at_risk_summand(groups, ticks, rounds.privacy.norm, table.has_entries)
    (exits, *entries), noise = rounds.sum(summand, rounds.remaining)
    leaving = (exits - sum(entries)).reshape(len(groups), -1)
    counted = np.cumsum(leaving[:, ::-1], axis=1)[:, ::-1]
    count_variance = noise.variance * len(summand.sizes) * np.arange(len(ticks), 0, -1)

    step = timeline.resolution or 0.0

    def read(by_edge: Floats, when: Floats) -> Floats:
        # Whoever leaves at a recorded time was at risk at it.
        positions = timeline.position(when - step)
        return np.asarray(np.interp(positions, np.arange(len(by_edge)), by_edge))

    table_noise = read(np.append(table.at_risk_variance, table.noise.variance), ticks)
    rows = []
    for group in range(len(groups)):
        by_edge, movement = _at_edges(table, group, step)
        variance = table_noise + (_MISPLACED * read(movement, ticks)) ** 2
        correction = (counted[group] - read(by_edge, ticks)) / (1 + count_variance / variance)
        row = read(by_edge, times) + np.interp(times, ticks, correction)
        # Without entries the numbers only fall. Those at the ticks are the better known.
        weights = np.where(np.isin(times, ticks), 100.0, 1.0)
        rows.append(row if table.has_entries else -isotonic(-row, weights))
    return np.array(rows, np.float64).clip(0)


def _at_edges(table: LifeTable, group: int, step: float) -> tuple[Floats, Floats]:
    """The number at risk just after each edge, and how many might be misplaced near it.

    The table's numbers are averages over intervals, and an edge's censorings come from both sides
    of it. They are shared out as a constant rate of censoring would have it, in whole `step`s.
    """
    widths, at_risk = np.diff(table.edges), table.at_risk[group].clip(1e-9)
    backward, forward = (widths - step).clip(0) * at_risk, (widths + step) * at_risk
    later = np.append(1, backward[1:] / (backward[1:] + forward[:-1]))
    censored = table.censored[group]
    entered = table.entered[group] if table.has_entries else np.zeros_like(censored)
    leaving = censored - entered
    leaving_later = later * leaving[:-1]
    if table.has_entries:
        # The first edge also holds all who were there from the start.
        leaving_later[0] = leaving[1] - leaving_later[1:2].sum()
    counts = np.append(table.at_risk[group] + leaving_later, leaving[-1] - leaving_later[-1])
    movement = np.abs(censored) + np.abs(entered)
    movement[:-1] += _MISPLACED * np.abs(table.events + table.competing)[group]
    return counts, np.maximum(movement, np.append(0, movement[:-1]))
