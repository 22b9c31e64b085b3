"""Contrasts of observed less expected events, with their covariance when hazards are equal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.estimation.risk_table import Risks

# An interval has half its weight when its number at risk is this many noise deviations. Lower lets
# empty intervals add noise; higher wastes thin ones.
_HALF_WEIGHT = 1.5
# Noise is worth a note once it is this share of the variance: it then costs over half the people.
_NOISY = 0.5
# With few events O - E is skewed, and its variance estimate is lowest when it is highest. The null
# gets the variance of this many more events, up to a share. More would cost small cohorts power.
_FEW_EVENTS, _MAX_INFLATION = 1.5, 0.5
# A contrast with less variance than this, in events, rests on nobody.
MIN_VARIANCE = 0.01

NOISE_NOTE = (
    "Privacy noise outweighs sampling error here, so the test has little power to find a small "
    "difference. A larger epsilon, a larger cohort, or fewer groups and strata would give it more."
)


@dataclass(frozen=True)
class Contrasts:
    """Statistics whose mean is zero under the null. Those of independent sites add."""

    value: Floats
    sampling: Floats
    """The covariance that they would have without privacy."""
    privacy: Floats
    """The covariance that noise adds, in the table and through the pilot."""
    laplace: Floats
    """(statistics, draws): their gradient in each Laplace draw, scaled to unit variance."""
    fourth: Floats
    """Their fourth cumulants without privacy, which are large when a few events carry them."""

    def __add__(self, other: Self) -> "Contrasts":
        return Contrasts(
            self.value + other.value,
            self.sampling + other.sampling,
            self.privacy + other.privacy,
            np.hstack((self.laplace, other.laplace)),
            self.fourth + other.fourth,
        )

    @property
    def covariance(self) -> Floats:
        return self.sampling + self.privacy

    @property
    def inflation(self) -> Floats:
        """The factor on each variance that keeps the level when a group expects few events."""
        one_event = self.fourth / np.maximum(self.sampling.diagonal(), 1e-12)
        share = one_event / np.maximum(self.covariance.diagonal(), MIN_VARIANCE)
        return 1 + np.minimum(_FEW_EVENTS * share, _MAX_INFLATION)

    def notes(self) -> tuple[str, ...]:
        return (NOISE_NOTE,) * bool(self.privacy.trace() >= _NOISY * self.covariance.trace())

    def tail_degrees(self, whiten: Floats) -> float:
        """The degrees of freedom of a t with the kurtosis of the standardised `whiten @ value`."""
        rank = len(whiten)
        excess = 3 * (((whiten @ self.laplace) ** 2).sum(axis=0) ** 2).sum()
        return float(4 + 2 * rank * (rank + 2) / max(excess, 1e-6))


def observed_less_expected(releases: Sequence[Risks], strata: int, weights: Floats) -> Contrasts:
    """Sum Mantel and Haenszel's O - E over strata, with `weights` (statistics, groups, bins).

    Each release holds some of the groups, in every stratum. With d events and n at risk, a group's
    term is (d_g n - n_g d) / n. Its numerator multiplies counts of different groups, whose noise is
    independent, so it keeps a mean of zero however large the noise is. No count in it is clipped.
    """
    bins = weights.shape[-1]
    # (strata, groups, bins); the pooled ones have one group.
    events = np.hstack([r.events.reshape(strata, -1, bins) for r in releases])
    at_risk = np.hstack([r.at_risk.reshape(strata, -1, bins) for r in releases])
    all_events, all_at_risk = events.sum(axis=1, keepdims=True), at_risk.sum(axis=1, keepdims=True)
    sizes = [len(r.events) // strata for r in releases]
    noise = sum(
        size * r.noise.variance * (r.at_risk_map**2).sum(axis=0)
        for size, r in zip(sizes, releases, strict=True)
    )
    present = np.maximum(all_at_risk, 0)
    # 1 / n, fading to 0 where n may be all noise. Half a person keeps a lone noisy zero out.
    inverse = present / np.maximum(present**2 + _HALF_WEIGHT**2 * noise, 0.25)

    # (statistics, strata, groups, bins)
    weights = weights[:, None]
    by_events = inverse * (weights * all_at_risk - (weights * at_risk).sum(axis=2, keepdims=True))
    by_at_risk = inverse * ((weights * events).sum(axis=2, keepdims=True) - weights * all_events)

    privacy, laplace = np.zeros((len(weights), len(weights))), [np.zeros((len(weights), 0))]
    for release, size, stop in zip(releases, sizes, np.cumsum(sizes), strict=True):
        own = np.s_[:, :, stop - size : stop]
        gradient = by_events[own] @ release.events_map.T + by_at_risk[own] @ release.at_risk_map.T
        gradient = gradient.reshape(len(weights), -1) * math.sqrt(release.noise.variance)
        misplaced = by_at_risk[own].reshape(len(weights), -1) @ release.at_risk_error.ravel()
        privacy += gradient @ gradient.T + np.outer(misplaced, misplaced)
        laplace += [gradient] * (release.noise.kind == "laplace")

    variance = (np.maximum(at_risk, 0) * _event_variance(all_events, all_at_risk)).ravel()
    influence = by_events.reshape(len(weights), -1)
    sampling = influence * variance @ influence.T
    fourth = np.square(influence**2) @ variance
    return Contrasts(influence @ events.ravel(), sampling, privacy, np.hstack(laplace), fourth)


def _event_variance(events: Floats, at_risk: Floats) -> Floats:
    """For one person at risk: q (1 - q), with the hypergeometric correction for ties."""
    risk = np.clip(events / np.maximum(at_risk, 1), 0, 1)
    variance: Floats = risk * (1 - risk) * np.maximum(at_risk, 2) / np.maximum(at_risk - 1, 1)
    return variance
