"""The Cox score and likelihood-ratio tests on residual sums. Coefficients are on the box scale."""

import math
from typing import NamedTuple

import numpy as np

from dpsurv_gateway.arrays import Flags, Floats
from dpsurv_gateway.chains.follow_up import Design
from dpsurv_gateway.chains.residuals import variance_summand
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.estimation.cox_moments import Moments
from dpsurv_gateway.estimation.cox_null import Null
from dpsurv_gateway.estimation.cox_pilot import free_directions, settle
from dpsurv_gateway.estimation.cox_schedule import is_ample
from dpsurv_gateway.estimation.cox_start import start

# The share for the score's variance. Less widens the null distribution; more adds to the noise.
VARIANCE_SHARE = 0.08
# Gauss-Legendre nodes for the likelihood ratio on an ample budget. Otherwise the midpoint serves.
MAX_NODES = 3


class Outcome(NamedTuple):
    statistic: float
    threshold: float
    p_value: float | None


def score_test(rounds: Rounds, design: Design, beta: Floats, free: Flags, alpha: float) -> Outcome:
    """Test that the terms which are not `free` have the coefficients `beta`.

    The score is measured first, and then its variance along its own direction alone. By the
    Cauchy-Schwarz inequality the ratio is at most the chi-square statistic, whatever the true
    covariance, and equal to it once the covariates are whitened.
    """
    first = start(rounds, design)
    moments = settle(rounds, first, beta, free, rounds.remaining - VARIANCE_SHARE)
    contrasts, noise = _efficient(moments, free)
    variance = contrasts.T @ _information(moments) @ contrasts + noise
    weights = np.linalg.solve(variance, contrasts.T @ moments.score)
    weights /= max(float(np.linalg.norm(contrasts @ weights)), np.finfo(float).tiny)
    direction = contrasts @ weights
    null = _null(
        rounds, rounds.remaining, moments, direction, len(weights), weights @ noise @ weights
    )
    statistic = float(direction @ moments.score) ** 2 / null.variance
    return Outcome(statistic, null.threshold(alpha), null.p_value(statistic))


def likelihood_ratio_test(
    rounds: Rounds, design: Design, beta0: Floats, beta1: Floats, alpha: float | None
) -> Outcome:
    """The log partial likelihood ratio, as the integral of the score from `beta0` to `beta1`.

    With `alpha`, the decision is that of the score at `beta0` in that direction, whose null
    distribution is known; the threshold is moved to the ratio's scale.
    """
    along = beta1 - beta0
    first = start(rounds, design, along, beta0 if alpha else beta0 + along / 2)
    fixed = np.zeros(len(along), bool)

    def slope(position: float, share: float) -> tuple[Moments, float]:
        """The moments part of the way to beta1, and the length of the way on their one axis."""
        moments = settle(rounds, first, beta0 + position * along, fixed, share)
        return moments, float(along @ along / (moments.model.axes[0] @ along))

    def integral(nodes: int) -> float:
        total, (points, weights) = 0.0, np.polynomial.legendre.leggauss(nodes)
        for done, (point, weight) in enumerate(zip(points, weights, strict=True)):
            moments, length = slope((point + 1) / 2, rounds.remaining / (nodes - done))
            total += weight / 2 * length * moments.score[0]
        return float(total)

    ample = is_ample(rounds.privacy)
    if alpha is None:
        return Outcome(integral(MAX_NODES if ample else 1), 0.0, None)
    moments, length = slope(0.0, (rounds.remaining - VARIANCE_SHARE) / (3 if ample else 1))
    share = VARIANCE_SHARE if ample else rounds.remaining
    null = _null(rounds, share, moments, np.ones(1), 1, moments.score_noise[0, 0])
    score = float(moments.score[0])
    ratio = integral(MAX_NODES) if ample else length * score - length**2 * max(null.sampling, 0) / 2
    critical = math.sqrt(null.threshold(2 * alpha) * null.variance)
    tail = null.p_value(score**2 / null.variance) / 2
    return Outcome(ratio, ratio + length * (critical - score), tail if score > 0 else 1 - tail)


def _information(moments: Moments) -> Floats:
    """The information, nowhere below its noise. Unmeasured, it is that of white covariates."""
    if moments.information is None:
        return moments.events * np.eye(len(moments.score))
    values, vectors = np.linalg.eigh(moments.information)
    least = moments.information_sd * math.sqrt(2 * len(values)) + 1e-6 * moments.events
    information: Floats = vectors * np.maximum(values, least) @ vectors.T
    return information


def _efficient(moments: Moments, free: Flags) -> tuple[Floats, Floats]:
    """Contrasts of the score that the `free` coefficients do not move, and their noise."""
    nuisance = free_directions(moments.model, free)
    tested = np.linalg.qr(nuisance, mode="complete").Q[:, nuisance.shape[1] :]
    if not free.any():
        return tested, tested.T @ moments.score_noise @ tested
    information = _information(moments)
    newton = nuisance @ np.linalg.solve(nuisance.T @ information @ nuisance, nuisance.T)
    contrasts = tested - newton @ information @ tested
    # The free coefficients are still this far off, which errors in the information let through.
    step = newton @ moments.score
    distance = step @ step + np.trace(newton @ moments.score_noise @ newton) / 2
    leak = moments.information_sd**2 * distance / 2 + (0.1 * moments.events * step @ step) ** 2
    return contrasts, contrasts.T @ (moments.score_noise + leak * np.eye(len(step))) @ contrasts


def _null(
    rounds: Rounds, share: float, moments: Moments, direction: Floats, df: int, noise: float
) -> Null:
    """Measure the sampling variance of the score along the unit vector `direction`."""
    trim, mean = moments.model.trim, moments.nuisance.means.values @ direction
    dual = np.abs(direction).max() if trim.norm == 1 else 1.0
    longest = trim.radius * math.sqrt(min(trim.reach**2, trim.leverage)) * dual
    bound = trim.depth * (longest + math.sqrt(np.mean(mean**2))) ** 2
    summand = variance_summand(moments.model, direction, mean @ moments.basis, max(bound, 1e-9))
    ((total,),), added = rounds.sum(summand, share)
    sd = math.hypot(moments.excess * math.sqrt(added.variance), moments.excess_sd * max(total, 0))
    return Null(df, added.kind, moments.excess * total, sd, float(noise) + 1e-9)
