"""One round of residual sums, turned into a Cox score and information with their noise.

The raw score sums x dM under the working baseline. Subtracting the risk set's mean of x, times the
baseline's own residuals, removes the baseline's error wherever that mean is linear between knots.
What is left is a product of two errors, whose variance is worked out from the same sums.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.follow_up import WorkingModel
from dpsurv_gateway.chains.residuals import MomentSums, Sums
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.estimation.cox_schedule import Round
from dpsurv_gateway.estimation.cox_start import Start

# What is assumed before any round: the spread of a curve's level, and of its first wave over time.
# Narrow priors save noise, and risk bias when the budget cannot measure the curve.
_MEAN_PRIOR = 0.7, 0.3
_BASELINE_PRIOR = 1.0, 0.5
# About this share of the events at a knot is left after trimming, give or take the second.
_KEPT, _KEPT_SD = 0.9, 0.2
# One round may lower the baseline to this fraction, or raise it by the inverse.
_BASELINE_STEP = 0.1


def waves(knots: int, level: float, first: float) -> Floats:
    """The covariance at the knots of a random level plus cosine waves that fade as 1 / k^1.5."""
    order = np.arange(knots)
    spread = np.append(level, first / order[1:] ** 1.5)
    root = np.cos(np.pi * np.outer(order, order) / (knots - 1)) * spread
    covariance: Floats = root @ root.T
    return covariance


class Curves(NamedTuple):
    """A normal belief about curves over time, by their values at the knots."""

    values: Floats
    """(strata, knots, curves)"""
    covariance: Floats
    """(strata, knots, knots), the same for each curve."""

    @classmethod
    def unknown(cls, strata: int, knots: int, curves: int, spread: tuple[float, float]) -> Self:
        return cls(np.zeros((strata, knots, curves)), waves(knots, *spread)[None])

    def given(self, gram: Floats, sums: Floats, sd: Floats | float) -> "Curves":
        """The belief after seeing sums = gram @ values + noise. A surprise first widens it."""
        surprise = sums - gram @ self.values
        signal = gram @ self.covariance @ gram
        spread = np.trace(signal, axis1=1, axis2=2)[:, None, None]
        noise = (sd**2 + 1e-10 * spread) * np.eye(gram.shape[-1])
        misfit = (surprise * np.linalg.solve(signal + noise, surprise)).mean(axis=(1, 2))
        widen = np.maximum(misfit / 1.5, 1)[:, None, None]
        prior = widen * self.covariance
        gain = np.linalg.solve(widen * signal + noise, gram @ prior).mT
        rest = np.eye(gram.shape[-1]) - gain @ gram
        covariance = rest @ prior @ rest.mT + gain @ noise @ gain.mT
        return Curves(self.values + gain @ surprise, covariance)


class Nuisance(NamedTuple):
    """What the partial likelihood profiles out, and a private fit has to estimate."""

    baseline: Curves
    """The working baseline's relative error: 0.1 where it should be a tenth higher."""
    means: Curves
    """The risk set's mean of each covariate."""


@dataclass(frozen=True)
class Moments:
    """Noisy sums over the trimmed cohort, in the coordinates of `model`."""

    model: WorkingModel
    basis: Floats
    nuisance: Nuisance
    score: Floats
    score_noise: Floats
    """The covariance of the score's error, apart from sampling."""
    events: float
    excess: float
    """Events over those that the working model expects."""
    excess_sd: float
    centre: Floats
    """The covariates' mean over all expected events."""
    information: Floats | None
    information_sd: float
    """The noise on each element of the diagonal; the others have less."""


def correction(baseline: Curves) -> Floats:
    """(strata, knots): the factor that mends the working baseline."""
    return (1 + baseline.values[..., 0]).clip(_BASELINE_STEP, 1 / _BASELINE_STEP)


def first_guess(start: Start, beta: Floats, knots: int) -> Nuisance:
    """What is known before any residuals: the scout saw the pooled hazard and the plain means."""
    strata, spread = start.design.stratum_count, start.risk_spread(beta)
    scout = 0.05 + 2 * start.events_sd / start.events
    level = scout + spread * (0.3 * spread + 2 * start.location_sd) + (strata > 1)
    baseline = min(level, _BASELINE_PRIOR[0]), min(level + scout, _BASELINE_PRIOR[1])
    means = min(0.2 + start.location_sd + 0.5 * spread + 0.3 * (strata > 1), 1), _MEAN_PRIOR[1]
    return Nuisance(
        Curves.unknown(strata, knots, 1, baseline),
        Curves.unknown(strata, knots, len(start.rows), means),
    )


def measure(
    rounds: Rounds, plan: Round, start: Start, model: WorkingModel, prior: Nuisance | None
) -> Moments:
    knots, model = plan.knots, replace(model, trim=plan.trim)
    basis, width, strata = start.basis(knots), len(model.axes), len(model.hazard)
    sums = MomentSums(model, basis, plan.parts)
    found = sums.read(*rounds.sum(sums.summand, plan.share))
    exposure, exposure_sd = _exposure(start, basis, found)
    gram = _gram(start, basis, exposure, exposure_sd)
    if prior is None or prior.means.values.shape[1] != knots:
        prior = Nuisance(
            Curves.unknown(strata, knots, 1, _BASELINE_PRIOR),
            Curves.unknown(strata, knots, width, _MEAN_PRIOR),
        )
    baseline = prior.baseline.given(gram, found.residuals[..., None], found.sd.baseline)
    # Noise in the exposure acts on the means as if it were noise in their sums.
    mean_sd = np.hypot(found.sd.risk_set, _MEAN_PRIOR[1] * exposure_sd)
    means = prior.means.given(gram, found.risk_set, mean_sd)

    residuals, residual_noise = gram @ baseline.values, gram @ baseline.covariance @ gram
    from_means = (means.covariance * (residuals @ residuals.mT + residual_noise)).sum()
    from_baseline = (means.values.mT @ residual_noise @ means.values).sum(axis=0)
    exposure = gram.sum(axis=2)
    expected = float(exposure.sum())
    excess = float((exposure * correction(baseline)).sum()) / expected
    information = None
    if found.products is not None:
        between = (means.values.mT @ gram @ means.values).sum(axis=0)
        information = excess * (found.products - between)
    return Moments(
        model,
        basis,
        Nuisance(baseline, means),
        found.score - (residuals * means.values).sum(axis=(0, 1)),
        (found.sd.score**2 + from_means) * np.eye(width) + from_baseline,
        expected * excess,
        excess,
        float(np.abs(residual_noise.sum())) ** 0.5 / expected,
        np.tensordot(exposure, means.values) / expected,
        information,
        excess * found.sd.information,
    )


def _exposure(start: Start, basis: Floats, found: Sums) -> tuple[Floats, float]:
    """Expected events by stratum and knot, and their noise.

    They are measured, and they are also the scout's events less the residuals.
    """
    strata = len(found.exposure)
    events = _KEPT * start.events * (basis @ start.event_mass) / strata
    doubt = np.mean(events**2) * (_KEPT_SD**2 + strata - 1) + start.events_sd**2
    doubt += found.sd.baseline**2 + _KEPT_SD**2 * np.mean(found.residuals**2)
    trust = doubt / (doubt + found.exposure_sd**2)
    exposure = trust * found.exposure + (1 - trust) * (events - found.residuals)
    return exposure, float(trust**0.5 * found.exposure_sd)


def _gram(start: Start, basis: Floats, exposure: Floats, sd: float) -> Floats:
    """(strata, knots, knots): products of the hats, summed over expected events.

    Only the row sums are measured. The rest comes from bending the pilot's events to match them.
    """
    strata, knots = exposure.shape
    triples = (basis[:, None] * basis * start.event_mass) @ basis.T
    pilot = triples.sum(axis=2)
    total = np.maximum(exposure.sum(axis=1), max(sd * knots**0.5 / 2, 0.5))[:, None, None]
    surprise = exposure[..., None] - total * pilot.sum(axis=1, keepdims=True)
    bend = Curves.unknown(strata, knots, 1, _BASELINE_PRIOR).given(total * pilot, surprise, sd)
    density = total * np.maximum(1 + bend.values, 0.05)
    gram: Floats = np.einsum("klm,sm->skl", triples, density[..., 0])
    return gram
