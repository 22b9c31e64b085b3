"""A noisy life table: events and numbers at risk by group and interval, and the noise in them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.life_table import Groups, life_table_summand
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.privacy import Noise
from dpsurv_gateway.schema import Schema


@dataclass(frozen=True)
class LifeTable:
    """Interval k is (edges[k], edges[k + 1]], and the first includes time 0.

    `counts` is (..., groups, columns), as released: each has independent `noise`, and may be
    negative. Everything else is linear in them and unbiased. `events / at_risk` estimates the
    chance of an event in an interval, so Kaplan-Meier's and Greenwood's formulas apply as they are.
    """

    edges: Floats
    counts: Floats
    noise: Noise
    has_competing: bool = False
    has_entries: bool = False

    @property
    def bins(self) -> int:
        return len(self.edges) - 1

    @property
    def events(self) -> Floats:
        """(..., groups, bins)."""
        return self.counts[..., : self.bins]

    @property
    def competing(self) -> Floats:
        """(..., groups, bins). Zero unless competing events were kept apart from censorings."""
        if self.has_competing:
            return self.counts[..., self.bins : 2 * self.bins]
        return np.zeros_like(self.events)

    @property
    def censored(self) -> Floats:
        """(..., groups, bins + 1), by edge. The last holds those followed to the end."""
        start = self.bins * (1 + self.has_competing)
        return self.counts[..., start : start + self.bins + 1]

    @property
    def entered(self) -> Floats:
        """(..., groups, bins + 1), by edge. Only a table with delayed entry has these."""
        return self.counts[..., -self.bins - 1 :]

    @cached_property
    def at_risk(self) -> Floats:
        """(..., groups, bins). Someone censored or entering inside an interval counts in part."""
        leaving = self.events + self.competing + self.censored[..., 1:]
        if not self.has_entries:
            return _from_the_end(leaving)
        leaving = leaving - self.entered[..., 1:]
        # All who enter leave, so the imbalance is pure noise. Spreading it is least squares.
        imbalance = leaving.sum(axis=-1) + self.censored[..., 0] - self.entered[..., 0]
        per_bin = (3 + self.has_competing) / self.counts.shape[-1]
        return _from_the_end(leaving - imbalance[..., None] * per_bin)

    @cached_property
    def basis(self) -> Self:
        """A table with one row for each column of `counts`, holding 1 there and 0 elsewhere.

        Its `events` and `at_risk`, (columns, bins), are the linear maps from counts to those.
        """
        return replace(self, counts=np.eye(self.counts.shape[-1]))

    @property
    def at_risk_variance(self) -> Floats:
        """(bins,): the variance of the noise in one group's `at_risk`."""
        variance: Floats = self.noise.variance * (self.basis.at_risk**2).sum(axis=0)
        return variance

    def noise_weights(self, by_events: Floats, by_at_risk: Floats) -> Floats:
        """A statistic's gradient in `counts`, from its gradients (..., bins) in those two."""
        return by_events @ self.basis.events.T + by_at_risk @ self.basis.at_risk.T


def _from_the_end(values: Floats) -> Floats:
    return np.cumsum(values[..., ::-1], axis=-1)[..., ::-1]


def release_life_table(
    rounds: Rounds,
    share: float,
    schema: Schema,
    groups: Groups,
    edges: Floats,
    pilot: tuple[Floats, Floats],
    *,
    competing: bool = False,
) -> LifeTable:
    """Spend `share` on a life table. Competing events are censorings unless `competing` is set."""
    delayed = schema.delayed_entry
    summand = life_table_summand(
        groups, edges, pilot, rounds.privacy.norm, delayed_entry=delayed, competing=competing
    )
    blocks, noise = rounds.sum(summand, share)
    counts = np.hstack([block.reshape(len(groups), -1) for block in blocks])
    return LifeTable(edges, counts, noise, competing, delayed)
