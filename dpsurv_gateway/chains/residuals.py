"""What each person adds to the sums from which the Cox analyses are made.

Every bound here follows from `Trim`, so the bounded sum has no need to shrink anyone. That matters
for the statistics alone: privacy holds whatever these functions return.
"""

from itertools import compress
from typing import NamedTuple

import numpy as np

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.bounded_sum import Block, Summand
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.chains.follow_up import Design, FollowUp, TimeFunctions, WorkingModel
from dpsurv_gateway.privacy import Noise

# In L1 an event and its own exposure can add up to this much more than the larger of the two.
_OVERHANG = 0.2


class Parts(NamedTuple):
    """One number for each part of the moments: its share of the round, or its scale."""

    score: float
    baseline: float
    exposure: float
    risk_set: float
    information: float


class Sums(NamedTuple):
    """The noisy moments, back on their own scales."""

    score: Floats
    residuals: Floats
    """(strata, knots)"""
    exposure: Floats
    """(strata, knots)"""
    risk_set: Floats
    """(strata, knots, covariates)"""
    products: Floats | None
    sd: Parts


def location_summand(design: Design, rows: Floats, centre: Floats, bound: float) -> Summand:
    """How far each of `rows @ terms - centre` lies above 0, then below 0, up to 1.

    The two give both a mean and a spread, for the sensitivity of one.
    """

    def blocks(people: People) -> list[Block]:
        x = design.project(people, rows, centre)
        return [Block(x.clip(0, 1)), Block((-x).clip(0, 1))]

    return Summand(blocks, (len(rows), len(rows)), bound, width=2 * len(rows))


class MomentSums:
    """The summand of a Newton round, with the scale that each part is multiplied by.

    With dM a person's weighted events less expected events dA, and b the functions of `basis`:
    the score is x dM, the baseline's residuals b dM, the exposure b dA, the risk set b x dA and
    the information x x' dA. The score and the information are left out if they have no share.
    """

    def __init__(self, model: WorkingModel, basis: Floats, shares: Parts) -> None:
        trim, curve, width = model.trim, len(model.hazard) * len(basis), len(model.axes)
        bounds = Parts(
            score=trim.reach * trim.radius,
            baseline=trim.reach + _OVERHANG * (trim.norm == 1),
            exposure=trim.depth * trim.reach,
            risk_set=trim.depth * trim.reach * trim.radius,
            information=trim.depth * trim.leverage * trim.radius**2,
        )
        self._scales = Parts(*np.power(shares, 1 / trim.norm) / bounds)
        # Each entry above the diagonal stands for two, which makes the norm exactly |x|^2.
        self._off_diagonal = 2 ** (1 / trim.norm)
        self._model = model
        self._basis = TimeFunctions(model, basis[:, None])
        sizes = (width, curve, curve, curve * width, width * (width + 1) // 2)
        kept = tuple(compress(sizes, shares))
        # A person has values for their own stratum only.
        others = (curve - len(basis)) * (2 + width)
        self.summand = Summand(self._blocks, kept, width=sum(kept) - others)

    def read(self, blocks: list[Floats], noise: Noise) -> Sums:
        strata, width, scales = len(self._model.hazard), len(self._model.axes), self._scales
        values = list(map(np.divide, blocks, filter(None, scales)))
        score = values.pop(0) if scales.score else np.zeros(width)
        residuals, exposure, risk_set, *packed = values
        return Sums(
            score,
            residuals.reshape(strata, -1),
            exposure.reshape(strata, -1),
            risk_set.reshape(strata, -1, width),
            self._unpacked(packed[0]) if packed else None,
            Parts(*(noise.variance**0.5 / scale if scale else 0.0 for scale in scales)),
        )

    def _blocks(self, people: People) -> list[Block]:
        follow, scales = FollowUp(people, self._model), self._scales
        x = follow.x
        residuals, exposure = follow.integrate(self._basis)
        residuals -= exposure
        residuals *= scales.baseline
        risk_set = (exposure[:, None] * (x * scales.risk_set)).reshape(-1, len(people))
        exposure *= scales.exposure
        blocks = [
            Block(values, None if follow.stratum is None else follow.stratum * len(values))
            for values in (residuals, exposure, risk_set)
        ]
        if scales.score:
            blocks.insert(0, Block(x * ((follow.events - follow.expected) * scales.score)))
        if scales.information:
            blocks.append(Block(self._products(x, follow.information() * scales.information)))
        return blocks

    def _unpacked(self, products: Floats) -> Floats:
        width = len(self._model.axes)
        upper = np.zeros((width, width))
        upper[np.triu_indices(width, 1)] = products[width:] / self._off_diagonal
        return upper + upper.T + np.diag(products[:width])

    def _products(self, x: Floats, weight: Floats) -> Floats:
        """The diagonal of weight x x', then the entries above it, row by row."""
        width = len(x)
        products = np.empty((width * (width + 1) // 2, x.shape[1]))
        weighted = x * weight
        np.multiply(weighted, x, out=products[:width])
        weighted *= self._off_diagonal
        start = width
        for row in range(1, width):
            np.multiply(weighted[row - 1], x[row:], out=products[start : start + width - row])
            start += width - row
        return products


def variance_summand(model: WorkingModel, direction: Floats, mean: Floats, bound: float) -> Summand:
    """The variance of a person's score along `direction`, about the risk set's `mean` by cell."""
    powers = TimeFunctions(model, np.array([mean, mean**2]))

    def blocks(people: People) -> list[Block]:
        follow = FollowUp(people, model)
        x = np.einsum("i,in->n", direction, follow.x)
        first, second = follow.integrate(powers)[1]
        return [Block((follow.weight * (x * (x * follow.expected - 2 * first) + second))[None])]

    return Summand(blocks, (1,), bound)


def tail_summand(model: WorkingModel, square: Floats, information: Floats) -> Summand:
    """For each covariate, expected events in its upper tail less those in its lower one.

    A person is in a tail if its square passes `square` and they hold more than its `information`.
    """

    def blocks(people: People) -> list[Block]:
        follow = FollowUp(people, model)
        x, expected = follow.x, follow.untrimmed_expected()
        least = np.maximum(square[:, None], information[:, None] / np.maximum(expected, 1))
        return [Block(np.copysign(np.minimum(expected, 1) * (x * x > least), x))]

    return Summand(blocks, (len(model.axes),))
