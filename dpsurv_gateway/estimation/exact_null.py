"""Thresholds and p-values for the exact tests, whose null law includes the privacy noise."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.privacy import Noise

# A Monte Carlo test keeps its level at any number of draws. More give finer p-values, slowly.
DRAWS = 1999


class Verdict(NamedTuple):
    """The test rejects when its statistic is above `threshold`."""

    threshold: float
    p_value: float


def generator_for(statistic: float) -> np.random.Generator:
    """Draws that differ between releases, yet always give one release the same verdict."""
    return np.random.default_rng(int(np.float64(statistic).view(np.uint64)))


def draw_noise(noise: Noise, shape: int | tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Imitate privacy noise, for a null distribution. It protects nobody."""
    if noise.kind == "gaussian":
        return noise.scale * rng.standard_normal(shape)
    return noise.scale * (rng.standard_exponential(shape) - rng.standard_exponential(shape))


def draw_nonnegative(noisy: float, noise: Noise, rng: np.random.Generator) -> Floats:
    """What a quantity that cannot be negative may be, given its noisy value and a flat prior."""
    # Far below zero the normal tail underflows, and the answer is all but zero anyway.
    centre = max(noisy / noise.scale, -8.0)
    below = 1 - rng.random(DRAWS)
    if noise.kind == "gaussian":
        error = ndtri(below * ndtr(centre))
    else:
        below *= np.exp(_log_cdf(noise, np.array(centre)))
        error = np.where(below < 0.5, np.log(2 * below), -np.log(2 - 2 * below + 1e-300))
    return np.maximum(centre - error, 0) * noise.scale


def simulated_verdict(statistic: float, null: Floats, alpha: float) -> Verdict:
    """Judge by the least favourable of some null laws, each a row of `DRAWS` draws."""
    rank = math.floor(alpha * (DRAWS + 1) + 1e-9)
    null = np.atleast_2d(null)
    threshold = np.partition(null, -rank, axis=1)[:, -rank].max()
    return Verdict(float(threshold), float((null >= statistic).sum(axis=1).max() + 1) / (DRAWS + 1))


def likelihood_ratio_verdict(statistic: float, noise: Noise, alpha: float) -> Verdict:
    """Judge a noisy log likelihood ratio L, knowing only that exp(L) has a null mean of at most 1.

    With F the noise's distribution function, the least favourable law puts mass exp(-h) on some
    h >= 0 and the rest far below, so p = max exp(-h) F(h - statistic). As log F is concave, the
    best h - statistic is where log F has slope 1, unless that makes h negative.
    """
    points = np.linspace(-40, 40, 8001)
    tangent = points[np.argmax(_log_cdf(noise, points) - noise.scale * points)]
    height = max(0.0, statistic + noise.scale * tangent)
    log_p, log_at_tangent = _log_cdf(noise, np.array([(height - statistic) / noise.scale, tangent]))
    if math.log(alpha) < log_at_tangent:
        threshold = log_at_tangent - math.log(alpha) - noise.scale * tangent
    else:
        threshold = -noise.scale * (ndtri(alpha) if noise.kind == "gaussian" else np.log(2 * alpha))
    return Verdict(float(threshold), math.exp(log_p - height))


def _log_cdf(noise: Noise, standardised: Floats) -> Floats:
    if noise.kind == "gaussian":
        return log_ndtr(standardised)
    upper = np.log1p(-np.exp(-np.abs(standardised)) / 2)
    return np.where(standardised < 0, standardised - math.log(2), upper)
