"""Each person's entry in a life table: one unit of mass where they leave, by group and interval."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, Self

import numpy as np

from dpsurv_gateway.arrays import Flags, Floats, Integers
from dpsurv_gateway.chains.bounded_sum import Block, Summand
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.chains.covariates import cell_codes
from dpsurv_gateway.chains.time_lookup import Intervals
from dpsurv_gateway.schema import CENSORED, COMPETING, EVENT
from dpsurv_gateway.terms import Factor

# Keeps exp() finite. An interval with more hazard than this has no survivors to weigh.
_MAX_HAZARD = 30.0


@dataclass(frozen=True)
class Groups:
    """The cells of a cross of factors, the last varying fastest. No factors make one cell.

    `only` keeps some cells, in that order; `merged` counts all who are kept as one cell.
    """

    factors: tuple[Factor, ...] = ()
    only: tuple[int, ...] | None = None
    merged: bool = False

    def __len__(self) -> int:
        return 1 if self.merged else self._crossed if self.only is None else len(self.only)

    @property
    def _crossed(self) -> int:
        return math.prod(len(factor.levels) for factor in self.factors)

    def labels(self) -> tuple[str, ...]:
        """The levels of each cell in the whole cross."""
        return tuple(map(", ".join, product(*(factor.levels for factor in self.factors))))

    def pooled(self) -> Self:
        return replace(self, merged=True)

    def place(self, people: People) -> tuple[Integers | int, Flags]:
        """Each person's cell, and whether they count: a missing level does not."""
        counted = people.complete_in(factor.column for factor in self.factors).included
        if self.only is None:
            return 0 if len(self) == 1 else cell_codes(people, self.factors), counted
        renumbered = np.full(self._crossed, -1)
        renumbered[list(self.only)] = range(len(self.only))
        cells = renumbered.take(cell_codes(people, self.factors), mode="clip")
        return 0 if self.merged else np.maximum(cells, 0), counted & (cells >= 0)


def count_summand(groups: Groups, any_cause: bool = False) -> Summand:
    """Two counts over all of `groups`: people without an event, and people with one."""
    everyone = groups.pooled()

    def blocks(people: People) -> list[Block]:
        event = people.status != CENSORED if any_cause else people.status == EVENT
        counted = everyone.place(people)[1]
        return [Block(np.array([counted & ~event, counted & event], np.float64))]

    return Summand(blocks, (2,))


def life_table_summand(
    groups: Groups,
    edges: Floats,
    pilot: tuple[Floats, Floats],
    norm: Literal[1, 2],
    *,
    delayed_entry: bool = False,
    competing: bool = False,
) -> Summand:
    """For each cell: events by interval, competing events if kept apart, and censorings by edge.

    A censored person is split between the two edges of their interval, by the `pilot` (times and
    cumulative hazard). Follow-up stops at the last edge. With delayed entry a second block holds
    entries by edge, split in the same way.
    """
    bins = len(edges) - 1
    censored_at = bins * (2 if competing else 1)
    width = censored_at + bins + 1
    position = _Position(edges, *pilot)

    def blocks(people: People) -> list[Block]:
        cell, counted = groups.place(people)
        interval, onward = position(people.time)
        event = people.status != CENSORED if competing else people.status == EVENT
        censored = ~event | (people.time > edges[-1])
        start = cell * width + interval + censored * censored_at
        if competing:
            start += (~censored & (people.status == COMPETING)) * bins
        exits = Block(_split(onward * censored, counted), start)
        if not delayed_entry:
            return [exits]
        entry = np.zeros(len(people)) if people.entry is None else people.entry
        interval, onward = position(entry)
        return [exits, Block(_split(onward * (entry > 0), counted), cell * (bins + 1) + interval)]

    if delayed_entry:
        return Summand(blocks, (len(groups) * width, len(groups) * (bins + 1)), 2 ** (1 / norm))
    return Summand(blocks, (len(groups) * width,))


def _split(onward: Floats, counted: Flags) -> Floats:
    mass = np.empty((2, len(onward)))
    np.multiply(onward, counted, out=mass[1])
    np.subtract(counted, mass[1], out=mass[0])
    return mass


class _Position:
    """A time's interval, and the share of a person censored then who counts as at risk in it.

    The share is linear in 1 / survival. With the true hazard as the pilot, expected events are then
    exactly the interval's risk times the expected number at risk, whatever the censoring.
    """

    def __init__(self, edges: Floats, times: Floats, hazard: Floats) -> None:
        knots = np.union1d(edges, times[times < edges[-1]])
        interval = np.searchsorted(edges, knots[1:]) - 1
        at_knots, at_edges = np.interp(knots, times, hazard), np.interp(edges, times, hazard)
        at_edges[0] = 0  # The hazard at time 0 belongs to the first interval.

        def odds(hazard_then: Floats) -> Floats:
            return np.expm1(np.clip(hazard_then - at_edges[interval], 0, _MAX_HAZARD))

        whole = np.maximum(odds(at_edges[interval + 1]), np.finfo(float).tiny)
        left, right = odds(at_knots[:-1]) / whole, odds(at_knots[1:]) / whole
        slope = (right - left) / np.diff(knots)
        self._knots = Intervals(knots)
        self._interval = np.append(interval, interval[-1])
        self._slope = np.append(slope, 0)
        self._intercept = np.append(left - slope * knots[:-1], 1)

    def __call__(self, time: Floats) -> tuple[Integers, Floats]:
        knot = self._knots.index(time)
        share = self._slope.take(knot, mode="clip") * time
        share += self._intercept.take(knot, mode="clip")
        return self._interval.take(knot, mode="clip"), share
