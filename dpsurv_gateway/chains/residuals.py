"""What each person adds to the sums from which the Cox analyses are made.

Every bound here follows from `Trim`, so the bounded sum has no need to shrink anyone. That matters
for the statistics alone: privacy holds whatever these functions return.
"""

from typing import Literal, NamedTuple

import numpy as np

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.bounded_sum import Block, Summand
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.chains.follow_up import Design, FollowUp, TimeFunctions, WorkingModel

# The weight of plain exposure beside exposure times covariates, per unit of their radius.
_EXPOSURE_WEIGHT = 0.4
# Demands are counted in bins that each span this ratio, up to 2^20.
DEMAND_RATIO, DEMAND_BINS = 2**0.25, 80


class Parts(NamedTuple):
    """One number for each part of the moments: its share of the round, or its scale."""

    score: float
    baseline: float
    risk_set: float
    information: float


def location_summand(design: Design, rows: Floats, centre: Floats, norm: Literal[1, 2]) -> Summand:
    """How far each of `rows @ terms - centre` lies above 0, then below 0, up to 1.

    The two give both a mean and a spread, for the sensitivity of one.
    """

    def blocks(people: People) -> list[Block]:
        x = design.project(people, rows, centre)
        return [Block(x.clip(0, 1)), Block((-x).clip(0, 1))]

    return Summand(blocks, (len(rows), len(rows)), len(rows) ** (1 / norm))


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


def demand_summand(model: WorkingModel) -> Summand:
    """Histograms of the reach, and of the leverage, that would leave each person untrimmed."""

    def blocks(people: People) -> list[Block]:
        follow = FollowUp(people, model)
        size = model.trim.size(follow.x)
        reach = size * np.maximum(follow.untrimmed_expected() / model.trim.depth, 1)
        bins = np.log([reach, reach * size]) / np.log(DEMAND_RATIO)
        return [Block(np.ones((1, len(people))), row.astype(np.intp)) for row in bins]

    return Summand(blocks, (DEMAND_BINS, DEMAND_BINS), 2 ** (1 / model.trim.norm))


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
