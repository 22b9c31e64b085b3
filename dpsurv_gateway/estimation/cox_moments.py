"""One round of residual sums, turned into a Cox score and information with their noise.

The raw score sums x dM under the working baseline. Subtracting the risk set's mean of x, times the
baseline's own residuals, removes the baseline's error wherever that mean is linear between knots.
What is left is a product of two errors, whose variance is worked out from the same sums.
"""

from dataclasses import dataclass

import numpy as np

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.follow_up import WorkingModel
from dpsurv_gateway.chains.residuals import MomentSums, Parts
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.estimation.cox_start import Start

# Priors over time, as the spread of the level and of the first cosine wave; wave k has 1 / k^1.5
# of that. Narrow ones save noise, and risk bias when the budget cannot measure the curve.
_MEAN_PRIOR = 1.0, 0.35
_BASELINE_PRIOR = 1.5, 0.6
# One round may lower the baseline to this fraction, or raise it by the inverse.
_BASELINE_STEP = 0.1


@dataclass(frozen=True)
class Moments:
    """Noisy sums over the trimmed cohort, in the coordinates of `model`."""

    model: WorkingModel
    basis: Floats
    score: Floats
    score_noise: Floats
    """The covariance of the score's error, apart from sampling."""
    expected: float
    """Weighted events under the working model."""
    excess: float
    """Observed events over expected ones."""
    excess_sd: float
    baseline: Floats
    """(strata, knots): the factor by which the working baseline is too low."""
    means: Floats
    """(strata, knots, covariates): the risk set's mean."""
    centre: Floats
    """The mean over all expected events."""
    information: Floats | None
    information_sd: float
    """The noise on each element of the diagonal; the others have less."""

    @property
    def events(self) -> float:
        return self.expected * self.excess


def measure(
    rounds: Rounds, share: float, start: Start, model: WorkingModel, knots: int, shares: Parts
) -> Moments:
    basis, width = start.basis(knots), len(model.axes)
    sums = MomentSums(model, basis, shares)
    blocks, noise = rounds.sum(sums.summand, share)
    score, residuals, risk_set, *products = (
        block / scale for block, scale in zip(blocks, sums.scales, strict=False)
    )
    sd = Parts(*(noise.variance**0.5 / scale if scale else np.inf for scale in sums.scales))
    residuals, risk_set = residuals.reshape(-1, knots), risk_set.reshape(-1, knots, 1 + width)
    exposure, exposure_sd = (
        part / sums.exposure_weight for part in (risk_set[..., 0], sd.risk_set)
    )
    gram = _gram(start, basis, exposure, exposure_sd)
    expected = float(gram.sum())

    # Noise in the exposure acts on the means as if it were noise in their sums.
    mean_sd = np.hypot(sd.risk_set, _MEAN_PRIOR[1] * exposure_sd)
    means, uncertainty = _posterior(gram, risk_set[..., 1:], mean_sd, _MEAN_PRIOR)
    flat = means.reshape(-1, width)
    unknown_mean = np.einsum("sk,skl,sl->", residuals, uncertainty, residuals)
    score_noise = (sd.score**2 + unknown_mean) * np.eye(width) + sd.baseline**2 * flat.T @ flat

    # The baseline is a curve through noisy counts, so their sampling error is noise to it too.
    count_sd = np.sqrt(sd.baseline**2 + expected / residuals.size / 4)
    change = _posterior(gram, residuals[..., None], count_sd, _BASELINE_PRIOR)[0][..., 0]
    baseline = (1 + change).clip(_BASELINE_STEP, 1 / _BASELINE_STEP)
    weights = gram.sum(axis=2) / expected
    excess = float((weights * baseline).sum())
    information = None
    if products:
        between = np.einsum("ski,skl,slj->ij", means, gram, means)
        information = excess * (_symmetric(products[0], width, sums.off_diagonal) - between)
    return Moments(
        model,
        basis,
        score - residuals.ravel() @ flat,
        score_noise,
        expected,
        excess,
        min(sd.baseline * residuals.size**0.5 / expected, _BASELINE_PRIOR[0]),
        baseline,
        means,
        weights.ravel() @ flat,
        information,
        excess * sd.information,
    )


def _gram(start: Start, basis: Floats, exposure: Floats, sd: float) -> Floats:
    """(strata, knots, knots): products of the hats, summed over expected events.

    Only the row sums are measured. The rest comes from bending the pilot's events to match them.
    """
    knots = len(basis)
    pilot = (basis * start.event_mass) @ basis.T
    total = np.maximum(exposure.sum(axis=1, keepdims=True), max(sd * knots**0.5 / 2, 0.5))
    surprise = exposure / total - pilot.sum(axis=1)
    bend = _posterior(pilot[None], surprise[..., None], sd / total[..., None], _BASELINE_PRIOR)[0]
    density = total * np.maximum(1 + bend[..., 0], 0.05)
    triples = (basis[:, None] * basis * start.event_mass) @ basis.T
    gram: Floats = np.einsum("klm,sm->skl", triples, density)
    return gram


def _posterior(
    gram: Floats, sums: Floats, sd: Floats | float, prior_sd: tuple[float, float]
) -> tuple[Floats, Floats]:
    """The mean and covariance of a curve's values at the knots, given sums = gram @ values + noise."""
    knots = gram.shape[-1]
    waves = np.arange(knots)
    spread = np.append(prior_sd[0], prior_sd[1] / waves[1:] ** 1.5)
    root = np.cos(np.pi * np.outer(waves, waves) / (knots - 1)) * spread
    left, strength, right = np.linalg.svd(gram @ root / sd)
    directions = root @ right.mT
    gain = directions * (strength / (1 + strength**2))[:, None] @ left.mT
    return gain @ (sums / sd), directions / (1 + strength**2)[:, None] @ directions.mT


def _symmetric(packed: Floats, width: int, off_diagonal: float) -> Floats:
    upper = np.zeros((width, width))
    upper[np.triu_indices(width, 1)] = packed[width:] / off_diagonal
    return upper + upper.T + np.diag(packed[:width])
