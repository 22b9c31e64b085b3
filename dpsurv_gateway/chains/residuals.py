"""What each person adds to the sums from which the Cox analyses are made.

Every bound here follows from `Trim`, so the bounded sum has no need to shrink anyone. That matters
for the statistics alone: privacy holds whatever these functions return.
"""

from typing import NamedTuple

import numpy as np

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.bounded_sum import Block, Summand
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.chains.follow_up import Design, FollowUp, TimeFunctions, WorkingModel
from dpsurv_gateway.privacy import Noise

# The weight of plain exposure beside exposure times covariates, per unit of their radius.
_EXPOSURE_WEIGHT = 0.4


class Parts(NamedTuple):
    """One number for each part of the moments: its share of the round, or its scale."""

    score: float
    baseline: float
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
    exposure_sd: float


def location_summand(design: Design, rows: Floats, centre: Floats, bound: float) -> Summand:
    """How far each of `rows @ terms - centre` lies above 0, then below 0, up to 1.

    The two give both a mean and a spread, for the sensitivity of one.
    """

    def blocks(people: People) -> list[Block]:
        x = design.project(people, rows, centre)
        return [Block(x.clip(0, 1)), Block((-x).clip(0, 1))]

    return Summand(blocks, (len(rows), len(rows)), bound)


class MomentSums:
    """The summand of a Newton round, with the scale that each part is multiplied by.

    With dM a person's weighted events less expected events dA, and b the functions of `basis`:
    the score is x dM; the baseline's residuals b dM; the risk set b dA and b x dA; and the
    information x x' dA, which is left out if it has no share.
    """

    def __init__(self, model: WorkingModel, basis: Floats, shares: Parts) -> None:
        trim, (knots, strata, width) = model.trim, (len(basis), len(model.hazard), len(model.axes))
        self.exposure_weight = _EXPOSURE_WEIGHT * trim.radius
        # An event and its own exposure partly cancel, and wholly so with two knots.
        overhang = 1 - 1 / (knots - 1) if trim.norm == 1 else 0
        with_exposure = (1 + _EXPOSURE_WEIGHT**trim.norm) ** (1 / trim.norm)
        bounds = Parts(
            score=trim.reach * trim.radius,
            baseline=trim.reach + overhang,
            risk_set=trim.depth * trim.reach * trim.radius * with_exposure,
            information=trim.depth * trim.leverage * trim.radius**2,
        )
        self.scales = Parts(*np.power(shares, 1 / trim.norm) / bounds)
        # Each entry above the diagonal stands for two, which makes the norm exactly |x|^2.
        self.off_diagonal = 2 ** (1 / trim.norm)
        self._model = model
        self._basis = TimeFunctions(model, basis[:, None])
        sizes = (width, strata * knots, strata * knots * (1 + width))
        pairs = (width * (width + 1) // 2,) if shares.information else ()
        self.summand = Summand(self._blocks, sizes + pairs)

    def read(self, blocks: list[Floats], noise: Noise) -> Sums:
        score, residuals, risk_set, *packed = map(np.divide, blocks, self.scales)
        sd = Parts(*(noise.variance**0.5 / scale if scale else np.inf for scale in self.scales))
        strata, width = len(self._model.hazard), len(score)
        risk_set = risk_set.reshape(strata, -1, 1 + width)
        products = None
        if packed:
            upper = np.zeros((width, width))
            upper[np.triu_indices(width, 1)] = packed[0][width:] / self.off_diagonal
            products = upper + upper.T + np.diag(packed[0][:width])
        return Sums(
            score,
            residuals.reshape(strata, -1),
            risk_set[..., 0] / self.exposure_weight,
            risk_set[..., 1:],
            products,
            sd,
            sd.risk_set / self.exposure_weight,
        )

    def _blocks(self, people: People) -> list[Block]:
        follow, scales = FollowUp(people, self._model), self.scales
        x = follow.x
        residuals, exposure = follow.integrate(self._basis)
        residuals -= exposure
        residuals *= scales.baseline
        exposure *= scales.risk_set
        risk_set = np.empty((len(exposure), 1 + len(x), len(people)))
        np.multiply(exposure, self.exposure_weight, out=risk_set[:, 0])
        np.multiply(exposure[:, None], x, out=risk_set[:, 1:])

        def by_stratum(values: Floats) -> Block:
            return Block(values, None if follow.stratum is None else follow.stratum * len(values))

        blocks = [
            Block(x * ((follow.events - follow.expected) * scales.score)),
            by_stratum(residuals),
            by_stratum(risk_set.reshape(-1, len(people))),
        ]
        if scales.information:
            blocks.append(Block(self._products(x, follow.expected * scales.information)))
        return blocks

    def _products(self, x: Floats, weight: Floats) -> Floats:
        """The diagonal of weight x x', then the entries above it, row by row."""
        width = len(x)
        products = np.empty((width * (width + 1) // 2, x.shape[1]))
        weighted = x * weight
        np.multiply(weighted, x, out=products[:width])
        weighted *= self.off_diagonal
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


def tail_summand(model: WorkingModel, far: float, information: float) -> Summand:
    """For each covariate, expected events in its upper tail less those in its lower one.

    A person is in a tail if they lie `far` out and hold more than `information` there.
    """

    def blocks(people: People) -> list[Block]:
        follow = FollowUp(people, model)
        x, expected = follow.x, follow.untrimmed_expected()
        least = np.maximum(far**2, information / np.maximum(expected, 1))
        return [Block(np.copysign(np.minimum(expected, 1) * (x * x > least), x))]

    return Summand(blocks, (len(model.axes),))
