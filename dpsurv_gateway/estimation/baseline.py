"""Counts, shares, means and standard deviations from one group's noisy baseline table."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.estimation.proportions import (
    covering_variance,
    normal_quantile,
    proportion_limits,
)
from dpsurv_gateway.privacy import Noise

# The weights of a number's three cells that give its count, its sum and its sum of squares.
_MOMENTS = np.array([[1.0, 1.0, 1.0], [0.0, 0.5, 1.0], [0.0, 0.0, 1.0]])


class Interval(NamedTuple):
    """The value is None when the release says nothing of it."""

    value: float | None
    lower: float
    upper: float

    def scaled(self, factor: float, offset: float = 0.0) -> "Interval":
        value = None if self.value is None else offset + factor * self.value
        return Interval(value, offset + factor * self.lower, offset + factor * self.upper)


class Cells:
    """One variable's cells, moved equally so that they add up to the group's size."""

    def __init__(
        self, noisy: Floats, people: float, people_variance: float, variance: float, level: float
    ) -> None:
        self._values = noisy + (people - noisy.sum()) / len(noisy)
        self._people_variance = people_variance
        self._cell_variance = variance
        self._level = level
        self._z = normal_quantile(level)

    def __len__(self) -> int:
        return len(self._values)

    def count(self, cells: slice = slice(None)) -> Interval:
        """How many of the registry's people are in `cells`. Only the noise makes this uncertain."""
        weights = self._weights(cells)
        count = max(float(weights @ self._values), 0.0)
        margin = self._z * math.sqrt(self._covariance(weights, weights))
        return Interval(round(count), max(math.floor(count - margin), 0), math.ceil(count + margin))

    def share(self, cell: int, among: slice = slice(None)) -> Interval:
        return self._ratio(self._weights(slice(cell, cell + 1)), self._weights(among), 1, self._z)

    def mean_and_deviation(self) -> tuple[Interval, Interval]:
        """For a number scaled to [0, 1]."""
        known, first, second = np.pad(_MOMENTS, ((0, 0), (0, len(self._values) - len(_MOMENTS))))
        people = max(float(known @ self._values), 2.0)
        mean = float(np.clip(first @ self._values / people, 1e-9, 1 - 1e-9))
        square = float(second @ self._values / people)
        variance = float(np.clip((square - mean**2) * people / (people - 1), 0, 0.25))
        slope = (second - 2 * mean * first + (2 * mean**2 - square) * known) / people
        noise = self._covariance(slope, slope)
        generous = variance + math.sqrt(noise)
        t = float(stdtrit(people - 1, (1 + self._level) / 2))
        means = self._ratio(first, known, min(generous / (mean * (1 - mean)), 1), t)
        if means.value is None:
            return means, Interval(None, 0.0, 0.5)
        # No squared deviation passes this, which bounds the fourth moment by the second.
        farthest = max(mean, 1 - mean) ** 2
        margin = t * math.sqrt(noise + farthest * generous / people)
        margin += ((means.upper - means.lower) / 2) ** 2
        limits = np.sqrt(np.clip([variance - margin, variance + margin], 0, 0.25))
        return means, Interval(math.sqrt(variance), *limits.tolist())

    def _ratio(self, part: Floats, whole: Floats, dispersion: float, z: float) -> Interval:
        """`dispersion` is a person's variance as a share of a yes-or-no value's."""
        people, rest = float(whole @ self._values), whole - part
        if people < 1.5:
            return Interval(None, 0.0, 1.0)
        value = float(np.clip(part @ self._values / people, 0, 1))
        sampling = dispersion / people - 2 * self._covariance(part, rest) / people**2
        inside, outside = (self._covariance(w, w) / people**2 for w in (part, rest))
        limits = proportion_limits(value, max(sampling, 0), inside, outside, z, dispersion / people)
        lower, upper = map(float, limits)
        return Interval(None if (lower, upper) == (0, 1) else value, lower, upper)

    def _weights(self, cells: slice) -> Floats:
        weights = np.zeros(len(self._values))
        weights[cells] = 1
        return weights

    def _covariance(self, a: Floats, b: Floats) -> float:
        """Of the noise in two weighted sums of the cells."""
        shared = a.sum() * b.sum() / len(a)
        own = self._cell_variance * (a @ b - shared)
        return float(own + self._people_variance * shared / len(a))


def reconcile(blocks: Sequence[Floats], noise: Noise, level: float) -> list[Cells]:
    """Every block counts the same people, so their totals are pooled by inverse variance."""
    variance = covering_variance(noise, level)
    precision = sum(1 / len(block) for block in blocks)
    people = float(sum(block.mean() for block in blocks)) / precision
    return [Cells(block, people, variance / precision, variance, level) for block in blocks]
