"""The null distribution of a noisy score whose variance is itself noisy."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from scipy.special import chdtrc, chdtri, erfc, gammaincinv, ndtri

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.privacy import NoiseKind

_NODES = 24


@cache
def _quantiles() -> tuple[Floats, Floats]:
    """Probabilities and weights for integrating over a distribution, dense in both tails."""
    logits = np.linspace(-11, 11, _NODES)
    levels = 1 / (1 + np.exp(-logits))
    weights = levels * (1 - levels)
    return levels, weights / weights.sum()


@dataclass(frozen=True)
class Null:
    """A squared score over `variance`, as a chi-square on `df` whose scale is uncertain.

    Laplace noise is normal noise with an exponential variance. In several dimensions a gamma
    stands for those, with the shape that matches the variance of the squared length.
    """

    df: int
    kind: NoiseKind
    sampling: float
    sampling_sd: float
    noise: float

    @property
    def variance(self) -> float:
        return max(self.sampling, 0) + self.noise

    @cached_property
    def _scales(self) -> tuple[Floats, Floats]:
        levels, weights = _quantiles()
        if self.kind == "laplace":
            errors = np.sign(0.5 - levels) * np.log(2 * np.minimum(levels, 1 - levels)) / np.sqrt(2)
            shape = (self.df + 2) / 3
            noise, noise_weights = self.noise * gammaincinv(shape, levels) / shape, weights
        else:
            errors, noise, noise_weights = ndtri(levels), np.array([self.noise]), np.ones(1)
        # Dividing by a noisy variance inflates a ratio by this much, to second order.
        sd = self.sampling_sd
        margin = min(sd**2 / self.variance, sd)
        sampling = np.abs(max(self.sampling, 0) + margin + sd * errors)
        scales = np.add.outer(sampling, noise).ravel() / self.variance
        return scales, np.outer(weights, noise_weights).ravel()

    def p_value(self, statistic: float) -> float:
        scales, weights = self._scales
        ratios = statistic / scales
        # On one degree of freedom the general function is 30 times as slow.
        tails = erfc(np.sqrt(ratios / 2)) if self.df == 1 else chdtrc(self.df, ratios)
        return min(1.0, float(weights @ tails))

    def threshold(self, alpha: float) -> float:
        """The statistic whose p-value is `alpha`."""
        statistic = plain = float(chdtri(self.df, alpha))
        for _ in range(50):
            ratio = plain / float(chdtri(self.df, self.p_value(statistic)))
            statistic *= ratio
            if abs(ratio - 1) < 1e-6:
                break
        return statistic
