"""Cox regression: the last Newton step, and a covariance that owns every source of error."""

import math
from typing import NamedTuple

import numpy as np

from dpsurv_gateway.arrays import Flags, Floats
from dpsurv_gateway.chains.follow_up import Design
from dpsurv_gateway.chains.residuals import tail_summand
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.estimation.cox_moments import Moments
from dpsurv_gateway.estimation.cox_pilot import settle
from dpsurv_gateway.estimation.cox_schedule import Schedule
from dpsurv_gateway.estimation.cox_start import Start, start

# Information under this many times its noise cannot be told from none.
_WEAK = 2.0
# How far off a coefficient is taken to be in such a direction, per standard deviation; and the
# part of a term that may lie in such directions before it gets no interval at all.
_WEAK_DISTANCE, _WEAK_PART = 0.4, 0.4
# Whitening stretches collinear terms until that part is no guide. A term also gets no interval if
# such directions alone leave its coefficient this uncertain, per standard deviation.
_WEAK_ERROR = 1.0
# The share for counting people in tails. With less, a tail is missed more often.
TAIL_SHARE = 0.035
# A tail starts this many standard deviations out, with people who hold this part of the most
# information that trimming allows.
_TAIL_START, _TAIL_PART = 1.7, 0.25
# The standard deviation of the gap to the untrimmed fit, as a part of the coefficient: this much
# for each unit of information in the tail, up to the second number.
_GAP, _MAX_GAP = 2.5, 0.5
# The other coefficients move with it by about this part of what their correlation implies, since
# the people in the tail are few and no more like each other than chance makes them.
_COUPLING = 0.6


class Fit(NamedTuple):
    """Coefficients on the box scale."""

    beta: Floats
    covariance: Floats
    noise: Floats
    """The part of each variance that is privacy noise."""
    determined: Flags
    skewed: Flags
    """The terms whose intervals were widened for a trimmed tail."""
    converged: bool


def fit(rounds: Rounds, design: Design) -> Fit:
    first = start(rounds, design)
    free, zero = np.ones(len(design.terms), bool), np.zeros(len(design.terms))
    trim = Schedule(rounds.privacy, rounds.remaining, first, zero, free).last().trim
    furthest = (1 + np.abs(first.origin)) / first.spread
    long = ~first.binary & (furthest**2 > trim.leverage * len(free) * trim.depth)
    reserve = TAIL_SHARE * long.any()
    moments = settle(rounds, first, zero, free, rounds.remaining - reserve)
    result = _last_step(moments, first.spread)
    if not reserve:
        return result
    gap = long * _tail_gap(rounds, first, moments) * result.beta
    # A gap in one coefficient moves the others as their errors move with it.
    variance = np.diag(result.covariance)
    moves = result.covariance * (gap * result.determined / variance)
    moves *= np.where(np.eye(len(gap)), 1, _COUPLING)
    return result._replace(covariance=result.covariance + moves @ moves.T, skewed=gap**2 > variance)


def _last_step(moments: Moments, spread: Floats) -> Fit:
    """With J the noisy information and d the distance still to go, the error of the step is

    J^-1 (sampling error + score noise + (true information - J) d + curvature).
    """
    assert moments.information is not None
    axes, sd = moments.model.axes, moments.information_sd
    values, vectors = np.linalg.eigh(moments.information)
    strong = values > max(_WEAK * sd, 1e-4 * moments.events, 0.5)
    weak, values, vectors = vectors[:, ~strong], values[strong], vectors[:, strong]
    step = vectors @ (vectors.T @ moments.score / values)
    # As in Fieller's interval, the variance grows as the information nears its own noise.
    inverse = vectors / np.sqrt(values**2 - 2 * sd**2) @ vectors.T
    sampling = vectors / values @ vectors.T
    noise = inverse @ moments.score_noise @ inverse
    # Part of the step is its own noise, and no distance at all.
    distance = max(step @ step - np.trace(noise), step @ step / 2)
    unseen = weak.shape[1] * _WEAK_DISTANCE**2 / 2
    leak = (distance + unseen) * np.eye(len(step)) + np.outer(step, step)
    noise += sd**2 / 2 * inverse @ leak @ inverse
    curvature = (distance / 2) ** 2 / len(step) ** 0.5
    curvature += distance * min(math.log(moments.excess) ** 2, 1) / 10
    rest = curvature * np.eye(len(step)) + _WEAK_DISTANCE**2 * weak @ weak.T
    in_weak = ((weak.T @ axes) ** 2).sum(axis=0)
    determined = in_weak < _WEAK_PART * (axes**2).sum(axis=0)
    determined &= _WEAK_DISTANCE * np.sqrt(in_weak) * spread < _WEAK_ERROR
    converged = bool(strong.all() and curvature * len(step) < np.trace(sampling + noise))
    return Fit(
        moments.model.beta + step @ axes,
        axes.T @ (sampling + noise + rest) @ axes,
        np.diag(axes.T @ noise @ axes),
        determined,
        np.zeros(len(step), bool),
        converged,
    )


def _tail_gap(rounds: Rounds, first: Start, moments: Moments) -> Floats:
    """How far the untrimmed fit may lie from each coefficient, as a part of it.

    A few people far out on a skewed covariate can move the ordinary fit by many standard errors,
    and no private release can see them one by one. The nearer part of the same tail can be seen.
    """
    assert moments.information is not None
    trim, share = moments.model.trim, rounds.remaining
    variance = (np.diag(moments.information) / moments.events).clip(0.4, 1)
    # The less noise there is, the nearer the count can keep to those who really are trimmed.
    sd = math.sqrt(rounds.privacy.part(share).noise().variance)
    most = trim.leverage * len(variance) * trim.depth
    held = np.maximum(_TAIL_PART * variance, 1 - sd / 5) * most
    near = _TAIL_START**2 * variance
    (counts,), _ = rounds.sum(tail_summand(moments.model, near, held), share)
    seen = np.sqrt(np.maximum(counts**2 - 3 * sd**2 - 0.25, 0))
    # The nearer its declared bound, the less a tail can hold beyond what trimming allows.
    furthest = (1 - np.sign(counts) * first.origin) * np.diag(moments.model.axes)
    beyond = np.log((np.abs(furthest) / most**0.5).clip(1, math.e))
    tail = seen * np.maximum(held, near) / (variance * moments.events)
    gap: Floats = np.minimum(_GAP * beyond * tail, _MAX_GAP)
    return gap
