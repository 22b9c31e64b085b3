"""Intervals for a proportion whose numerator and denominator both carry noise."""

import math
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field
from scipy.special import ndtri

from dpsurv_gateway.privacy import Noise

Level: TypeAlias = Annotated[float, Field(ge=0.5, le=0.999)]


def normal_quantile(level: float) -> float:
    """The half-width of a normal interval at `level`, in standard deviations."""
    return float(ndtri((1 + level) / 2))


def covering_variance(noise: Noise, level: float) -> float:
    """The noise's variance, raised so that a normal interval at `level` covers Laplace's tails."""
    if noise.kind == "gaussian":
        return noise.variance
    return max(noise.variance, (noise.scale * math.log1p(-level) / normal_quantile(level)) ** 2)


def proportion_limits(
    estimate: ArrayLike,
    sampling: ArrayLike,
    inside: ArrayLike,
    outside: ArrayLike,
    z: float,
    step: ArrayLike,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The proportions p that lie within `z` of their own standard deviations of the `estimate`.

    At p the variance is p(1 - p) sampling + (1 - p)^2 inside + p^2 outside. `sampling` is one over
    the effective sample size. `inside` and `outside` are the noise variances of the counts in and
    out of the numerator, over the squared denominator. This is Wilson's interval when there is no
    noise and Fieller's when there is only noise: all of [0, 1] if the denominator may be zero.
    Half of the `step` that one person makes is allowed for, which keeps the level at small counts.
    """
    binomial, within, without = (z**2 * np.asarray(v) for v in (sampling, inside, outside))
    curvature = 1 + binomial - within - without
    bounded = curvature > 0

    def limit(side: int) -> NDArray[Any]:
        centre = np.clip(np.clip(estimate, 0, 1) + side * np.asarray(step) / 2, 0, 1)
        half_slope = centre + binomial / 2 - within
        spread = np.sqrt(np.maximum(half_slope**2 - curvature * (centre**2 - within), 0))
        root = (half_slope + side * spread) / np.where(bounded, curvature, 1)
        return np.clip(np.where(bounded, root, side), 0, 1)

    return limit(-1), limit(1)
