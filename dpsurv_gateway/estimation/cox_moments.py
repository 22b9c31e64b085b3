"""One round of residual sums, turned into a Cox score and information with their noise.

The raw score sums x dM under the working baseline. Subtracting the risk set's mean of x, times the
baseline's own residuals, removes the baseline's error wherever that mean is linear between knots.
What is left is a product of two errors, whose variance is worked out from the same sums.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.follow_up import WorkingModel
from dpsurv_gateway.chains.residuals import MomentSums, Sums
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.estimation.cox_curves import Curves
from dpsurv_gateway.estimation.cox_schedule import Round
from dpsurv_gateway.estimation.cox_start import Start

# What is assumed before any round: the spread of a curve's level, and of its first wave over time.
# Narrow priors save noise, and risk bias when the budget cannot measure the curve.
_MEAN_PRIOR = 0.7, 0.3
_BASELINE_PRIOR = 1.0, 0.6
# About this share of the events at a knot is left after trimming, give or take the second.
_KEPT, _KEPT_SD = 0.85, 0.2
# The part of the events that a baseline with two knots misplaces, when all risks are alike.
_CURVATURE = 0.04
# One round may lower the baseline to this fraction, or raise it by the inverse.
_BASELINE_STEP = 0.1


class Nuisance(NamedTuple):
    """What the partial likelihood profiles out, and a private fit has to estimate."""

    baseline: Curves
    """The working baseline's relative error: 0.1 where it should be a tenth higher."""
    means: Curves
    """The risk set's mean of each covariate."""

    @property
    def correction(self) -> Floats:
        """(strata, knots): the factor that mends the working baseline."""
        return (1 + self.baseline.values[..., 0]).clip(_BASELINE_STEP, 1 / _BASELINE_STEP)


@dataclass(frozen=True)
class Moments:
    """Noisy sums over the trimmed cohort, in the coordinates of `model`."""

    model: WorkingModel
    basis: Floats
    nuisance: Nuisance
    score: Floats
    score_noise: Floats
    """The covariance of the score's error, apart from sampling."""
    information: Floats | None
    information_sd: float
    """The noise on each element of the diagonal; the others have less."""
    events: float
    excess: float
    """Events over those that the working model expects."""
    excess_sd: float
    exposure_sd: float
    """The noise in the expected events at a knot, as a part of them."""
    centre: Floats
    """The covariates' mean over all expected events."""


def _mean_wave(start: Start, beta: Floats) -> float:
    """A risk set's mean can only drift as people leave it, and does so more if their risks vary."""
    return (_MEAN_PRIOR[1] + 0.1 * min(start.risk_spread(beta), 2)) * min(1.4 * start.turnover, 1)


def first_guess(start: Start, beta: Floats, knots: int, jointly: bool) -> Nuisance:
    """What is known before any residuals: the scout saw the pooled hazard and the plain means.

    A risk set drifts in few directions, so a test of all covariates `jointly` expects less of each.
    """
    strata, spread = start.design.stratum_count, start.risk_spread(beta)
    level = 0.2 + 2 * start.events_sd / start.events + (strata > 1)
    level += spread * (0.3 * spread + 2 * start.location_sd)
    mean = np.hypot(start.location_sd, 0.15 + 0.4 * spread + 0.3 * (strata > 1))
    wave = _mean_wave(start, beta) * len(start.rows) ** (-0.3 * jointly)
    return Nuisance(
        Curves.unknown(strata, knots, 1, min(level, _BASELINE_PRIOR[0]), _BASELINE_PRIOR[1]),
        Curves.unknown(strata, knots, len(start.rows), min(mean, 1), wave),
    )


def measure(
    rounds: Rounds, plan: Round, start: Start, model: WorkingModel, prior: Nuisance
) -> Moments:
    # The more risks vary, the more of the events befall people who are expected to have many.
    depth = min(plan.trim.depth * np.exp(0.5 * min(start.risk_spread(model.beta), 3) ** 2), 1)
    model = replace(model, trim=replace(plan.trim, depth=depth))
    basis, width = start.basis(plan.knots), len(model.axes)
    sums = MomentSums(model, basis, plan.parts)
    found = sums.read(*rounds.sum(sums.summand, plan.share))
    exposure, exposure_sd = _exposure(start, basis, found)
    gram = _gram(start, basis, exposure, exposure_sd)
    baseline = prior.baseline.at_knots(plan.knots, _BASELINE_PRIOR[1])
    means = prior.means.at_knots(plan.knots, _mean_wave(start, model.beta))
    baseline = baseline.given(gram, found.residuals[..., None], found.sd.baseline)
    # Noise in the exposure acts on the means as if it were noise in their sums.
    means = means.given(
        gram, found.risk_set, np.hypot(found.sd.risk_set, _MEAN_PRIOR[1] * exposure_sd)
    )
    nuisance = Nuisance(baseline, means)

    residuals, residual_noise = gram @ baseline.values, gram @ baseline.covariance @ gram
    from_means = (means.covariance * (residuals @ residuals.mT + residual_noise)).sum()
    from_baseline = (means.values.mT @ residual_noise @ means.values).sum(axis=0)
    from_detail = _between_knots(start, model.beta, means)
    exposure = gram.sum(axis=2)
    expected = float(exposure.sum())
    excess = float((exposure * nuisance.correction).sum()) / expected
    centre = np.tensordot(exposure, means.values) / expected
    total_variance = np.einsum("sk,skl,sl->", exposure, means.covariance, exposure)
    # The squared mean is taken off the information, and brings its own noise with it.
    centring_sd = 2 * np.abs(centre).max() * abs(total_variance) ** 0.5
    information = None
    if found.products is not None:
        between = (means.values.mT @ gram @ means.values).sum(axis=0)
        between += min((gram * means.covariance).sum(), 0.1 * expected) * np.eye(width)
        information = excess * (found.products - between)
    return Moments(
        model=model,
        basis=basis,
        nuisance=nuisance,
        score=found.score - (residuals * means.values).sum(axis=(0, 1)),
        score_noise=(found.sd.score**2 + from_means) * np.eye(width) + from_baseline + from_detail,
        information=information,
        information_sd=excess * float(np.hypot(found.sd.information, centring_sd)),
        events=expected * excess,
        excess=excess,
        excess_sd=float(np.abs(residual_noise.sum())) ** 0.5 / expected,
        exposure_sd=exposure_sd / float(exposure.mean()),
        centre=centre,
    )


def _between_knots(start: Start, beta: Floats, means: Curves) -> Floats:
    """The covariance allowed for the baseline's errors between knots, which no round sees.

    They come from the scout's noise and from curvature, and matter as far as the means drift.
    """
    strata, knots, _ = means.values.shape
    drift = (means.values[:, 0] - means.values[:, -1]) / 2
    bend = 1 + 5 * (start.turnover * min(start.risk_spread(beta), 1.5)) ** 2
    error = start.events_sd / 2 + _CURVATURE * bend * start.events / (knots - 1) ** 3
    covariance: Floats = (error / strata) ** 2 * drift.T @ drift
    return covariance


def _exposure(start: Start, basis: Floats, found: Sums) -> tuple[Floats, float]:
    """Expected events by stratum and knot, and their noise.

    They are measured, and they are also the scout's events less the residuals.
    """
    strata = len(found.exposure)
    events = _KEPT * start.events * (basis @ start.event_mass) / strata
    doubt = np.mean(events**2) * (_KEPT_SD**2 + strata - 1) + (start.events_sd / 2) ** 2
    # Where the residuals are mostly noise, the working model is the better guide.
    usual = np.mean(events**2) / 4 + np.maximum(found.residuals**2 - 4 * found.sd.baseline**2, 0)
    heed = usual / (usual + found.sd.baseline**2)
    doubt += np.mean(heed) * found.sd.baseline**2
    trust = doubt / (doubt + found.sd.exposure**2)
    exposure = trust * found.exposure + (1 - trust) * (events - heed * found.residuals)
    return exposure, float(trust**0.5 * found.sd.exposure)


def _gram(start: Start, basis: Floats, exposure: Floats, sd: float) -> Floats:
    """(strata, knots, knots): products of the hats, summed over expected events.

    Only the row sums are measured. The rest comes from bending the pilot's events to match them.
    """
    strata, knots = exposure.shape
    triples = (basis[:, None] * basis * start.event_mass) @ basis.T
    pilot = triples.sum(axis=2)
    total = np.maximum(exposure.sum(axis=1), max(sd * knots**0.5 / 2, 0.5))[:, None, None]
    surprise = exposure[..., None] - total * pilot.sum(axis=1, keepdims=True)
    bend = Curves.unknown(strata, knots, 1, *_BASELINE_PRIOR).given(total * pilot, surprise, sd)
    density = total * np.maximum(1 + bend.values, 0.05)
    gram: Floats = np.einsum("klm,sm->skl", triples, density[..., 0])
    return gram
