"""Each person's follow-up under a working Cox model, trimmed so that their influence is bounded.

A working model holds public and already noisy values only. Trimming lowers a person's weight and
ends their follow-up early, by a rule that reads their covariates and entry but not their outcome.
It is therefore predictable, and under the true model a trimmed residual still has mean zero.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from dpsurv_gateway.arrays import Floats, Integers
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.chains.covariates import cell_codes, design
from dpsurv_gateway.schema import EVENT, Schema
from dpsurv_gateway.terms import Factor, Term

# Times in one cell count as tied. Cells are even in the fourth root of time, so that early deaths
# and a horizon far too wide both find enough of them. The last cell is the horizon itself.
CELLS = 1024
# Steps of the table that turns a cumulative hazard back into a cell.
_LEVELS = 512
_MAX_LOG_RISK = 40.0


def cell_edges(horizon: float) -> Floats:
    """Where each cell starts."""
    return horizon * np.linspace(0, 1, CELLS) ** 4


def _cell(time: Floats, horizon: float) -> Integers:
    return (np.sqrt(np.sqrt(time / horizon)) * (CELLS - 1)).astype(np.intp)


@dataclass(frozen=True)
class Design:
    """The terms and strata of a model. Terms are read on the box scale, from -1 to 1."""

    schema: Schema
    terms: tuple[Term, ...]
    strata: tuple[Factor, ...] = ()

    @property
    def stratum_count(self) -> int:
        return math.prod(len(factor.levels) for factor in self.strata)

    @cached_property
    def half_widths(self) -> Floats:
        return np.array([(term.bounds[1] - term.bounds[0]) / 2 for term in self.terms])

    @cached_property
    def middles(self) -> Floats:
        return np.array([sum(term.bounds) / 2 for term in self.terms])

    def project(self, people: People, rows: Floats, centre: Floats) -> Floats:
        """`rows @ terms - centre`, as (rows, people)."""
        values = design(people, self.terms)
        values -= self.middles[:, None]
        # Unlike a BLAS product, einsum rounds every person's column the same way.
        projected: Floats = np.einsum("ij,jn->in", rows / self.half_widths, values)
        projected -= centre[:, None]
        return projected


@dataclass(frozen=True)
class Trim:
    """How much influence a person may have, in multiples of a typical person's.

    A person's `size` is the norm of their covariates over `radius`, and at least 1. With weight u
    and expected events R: u size max(1, R / depth) <= reach, and the same with size^2 <= leverage.
    """

    norm: Literal[1, 2]
    radius: float
    reach: float = 1.0
    leverage: float = np.inf
    depth: float = 1.0
    """Below 1 where events are rare, which lowers the noise on all sums of expected events."""

    def size(self, x: Floats) -> Floats:
        length = np.abs(x).sum(axis=0) if self.norm == 1 else np.sqrt(np.einsum("in,in->n", x, x))
        size: Floats = np.maximum(length / self.radius, 1)
        return size

    def allowance(self, x: Floats) -> Floats:
        """Below 1 this is a person's weight. Above 1 it lengthens their follow-up."""
        size = self.size(x)
        allowance: Floats = np.minimum(self.reach, self.leverage / size) / size
        return allowance


@dataclass(frozen=True, eq=False)
class WorkingModel:
    """A guess at the Cox model, and the coordinates in which its residuals are summed.

    With z the terms on the box scale, a person's hazard in a cell is
    `hazard[stratum, cell] * exp(beta @ z - shift)`, and their covariates are `axes @ z - centre`.
    """

    design: Design
    beta: Floats
    shift: float
    hazard: Floats
    axes: Floats
    centre: Floats
    trim: Trim

    @cached_property
    def cumulative(self) -> Floats:
        """The hazard before each cell."""
        return _before(self.hazard)

    @cached_property
    def cell_at_level(self) -> Integers:
        """(strata, levels): the cell in which the cumulative hazard passes each level."""
        levels = np.linspace(0, 1, _LEVELS) ** 2
        return np.array(
            [row.searchsorted(levels * row[-1], "right") - 1 for row in self.cumulative]
        )


def _before(increments: Floats) -> Floats:
    totals = np.zeros_like(increments)
    np.cumsum(increments[..., :-1], axis=-1, out=totals[..., 1:])
    return totals


class TimeFunctions:
    """Functions of stratum and cell, tabulated for integrating against a model's hazard."""

    def __init__(self, model: WorkingModel, values: Floats) -> None:
        """`values` is (functions, strata or 1, cells)."""
        values = np.broadcast_to(values, (len(values), *model.hazard.shape))
        self.values = values.reshape(len(values), -1)
        self.integrals = _before(values * model.hazard).reshape(len(values), -1)


class FollowUp:
    """A chunk of people under a working model. `events` and `expected` carry their `weight`."""

    def __init__(self, people: People, model: WorkingModel) -> None:
        rows, centre = np.vstack((model.axes, model.beta)), np.append(model.centre, model.shift)
        projected = model.design.project(people, rows, centre)
        self.x = projected[:-1]
        risk = np.exp(projected[-1].clip(-_MAX_LOG_RISK, _MAX_LOG_RISK))
        allowance = model.trim.allowance(self.x)
        self.weight = np.minimum(allowance, 1)

        strata, horizon = model.design.strata, model.design.schema.horizon
        self.stratum = cell_codes(people, strata) if strata else None
        row = 0 if self.stratum is None else self.stratum
        exit_ = _cell(people.time, horizon)
        self._first: Integers | None = None
        start: Floats | float = 0.0
        if people.entry is not None:
            # Risk starts with the cell after entry: whoever left in that cell may not be seen.
            first = _cell(people.entry, horizon) + 1
            self.weight *= first <= exit_
            self._first = row * CELLS + np.minimum(first, exit_)
            start = model.cumulative.take(self._first, mode="clip")

        # Follow-up ends at the exit, or where the cumulative hazard reaches the person's limit.
        limit = start + model.trim.depth * np.maximum(allowance, 1) / risk
        total = model.cumulative[:, -1].take(row, mode="clip")
        level = (np.sqrt(np.fmin(limit / total, 1)) * (_LEVELS - 1)).astype(np.intp)
        last = np.minimum(exit_, model.cell_at_level.take(row * _LEVELS + level, mode="clip"))
        self._last = row * CELLS + last
        if self._first is not None:
            np.maximum(self._last, self._first, out=self._last)
        left = self._last == row * CELLS + exit_

        # The last cell counts only as far as the limit allows, for events and exposure alike.
        before = model.cumulative.take(self._last, mode="clip")
        hazard = model.hazard.take(self._last, mode="clip")
        counted = np.fmax(np.fmin((limit - before) / hazard, 1), 0) * self.weight
        hazard *= risk
        self._rate = self.weight * risk
        self._in_last = counted * hazard / (1 + left * _unlived(hazard))
        self.events = counted * (left & (people.status == EVENT))
        self.expected = self._rate * (before - start) + self._in_last
        self._last_hazard = hazard
        self._untrimmed = model, risk, row * CELLS + exit_, start

    def information(self) -> Floats:
        """The expected events, less what is lost by not knowing when in its cell an event fell."""
        square = self._last_hazard**2
        lost = self.events * np.fmin(square / (12 + 0.6 * square), 1)
        information: Floats = self.expected - lost
        return information

    def untrimmed_expected(self) -> Floats:
        """About the events that each person would be expected to have without trimming."""
        model, risk, exit_, start = self._untrimmed
        expected: Floats = risk * (model.cumulative.take(exit_, mode="clip") - start)
        return expected

    def integrate(self, functions: TimeFunctions) -> tuple[Floats, Floats]:
        """Each function at the person's event, and its integral over their expected events."""
        at_last = functions.values.take(self._last, axis=1, mode="clip")
        integral = functions.integrals.take(self._last, axis=1, mode="clip")
        if self._first is not None:
            integral -= functions.integrals.take(self._first, axis=1, mode="clip")
        integral *= self._rate
        integral += at_last * self._in_last
        at_last *= self.events
        return at_last, integral


def _unlived(hazard: Floats) -> Floats:
    """A cell's length over the mean time that a leaver spends in it, less 1.

    The mean is 1/y - 1/(e^y - 1) of a cell with hazard y. Counting the whole cell, as Breslow's
    rule does, would pull coefficients toward 0 when times are in whole months.
    """
    return 1 + hazard * (1 / 3 + hazard / 18)
