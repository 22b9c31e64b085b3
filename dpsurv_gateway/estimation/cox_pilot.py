"""Pilot rounds: damped Newton steps that bring a working model close enough for one last round."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dpsurv_gateway.arrays import Flags, Floats
from dpsurv_gateway.chains.follow_up import WorkingModel
from dpsurv_gateway.chains.residuals import DEMAND_RATIO, Parts, demand_summand
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.estimation.cox_moments import Moments, measure
from dpsurv_gateway.estimation.cox_start import Start, share_for

MAX_PILOTS, MAX_KNOTS = 10, 8
# Of the budget at hand: what one pilot round may take, and all of them together.
PILOT_SHARE, PILOTS_SHARE = 0.14, 0.45
# A pilot round needs to find a coefficient no closer than this, per standard deviation.
_PILOT_PRECISION = 0.01
# A step changes the log hazard ratio by at most this, per standard deviation; and it is shrunk
# against noise as if steps were about as long as the second number.
_MAX_STEP, _USUAL_STEP = 1.0, 0.3
# With less noise than this on a count, a histogram finds the few people who need the most room.
_SHARP_COUNT, _DEMAND_SHARE = 1.0, 0.01
# However far such people lie, noise stays under these shares of the score's variance and of the
# information.
_MAX_SCORE_NOISE, _MAX_INFORMATION_NOISE = 0.1, 0.12

FIT = Parts(score=0.56, baseline=0.1, risk_set=0.1, information=0.24)
TEST = Parts(score=0.6, baseline=0.2, risk_set=0.2, information=0.0)
_NEWTON = Parts(score=0.4, baseline=0.15, risk_set=0.15, information=0.3)
_WHITEN = Parts(score=0.001, baseline=0.3, risk_set=0.2, information=0.499)
_BASELINE = Parts(score=0.001, baseline=0.6, risk_set=0.399, information=0.0)
# Where it is all but free, a test measures the information too, and so tends to the ordinary one.
_TEST_INFORMED = Parts(score=0.6, baseline=0.1, risk_set=0.1, information=0.2)


@dataclass(frozen=True)
class Plan:
    """What an analysis needs of its last round."""

    free: Flags
    """The terms whose coefficients are to be fitted."""
    share: float
    """Of the whole budget, for the pilot rounds and the last one."""
    generosity: float
    """A larger value trims less and accepts more noise."""


def free_directions(model: WorkingModel, free: Flags) -> Floats:
    """Orthonormal columns that span the steps which change only the `free` coefficients."""
    if not free.any():
        return np.zeros((len(model.axes), 0))
    return np.linalg.qr(np.linalg.inv(model.axes.T)[:, free]).Q


def settle(rounds: Rounds, start: Start, beta: Floats, plan: Plan) -> tuple[Moments, bool]:
    """The last round's moments, from a first guess `beta`; and whether anyone may be trimmed."""
    run = _Run(rounds, start, plan)
    model = run.trimmed(run.rescaled(start.model(beta)))
    for _ in range(MAX_PILOTS if run.needs_pilot(beta) else 0):
        model, settled = run.pilot(model)
        if settled or run.exhausted:
            break
    return measure(rounds, run.left, start, model, run.knots(), run.parts), run.trims


class _Run:
    def __init__(self, rounds: Rounds, start: Start, plan: Plan) -> None:
        self.rounds, self.start, self.plan = rounds, start, plan
        self.privacy = rounds.privacy
        self.fits = bool(plan.free.any())
        self.trims = True
        self._floor = rounds.remaining - plan.share
        self.strata = start.design.stratum_count
        width, radius = len(start.rows), start.trim.radius
        # The noise that a pilot round would leave in the covariates' correlation matrix.
        blur = self.noise(PILOT_SHARE * plan.share * _WHITEN.information) * 2 * radius**2
        blur *= start.trim.depth * math.sqrt(width)
        self.whitens = width > 1 and blur < 0.4
        self.sharp = self.noise(_DEMAND_SHARE * plan.share) * start.events < _SHARP_COUNT
        self.parts = FIT if self.fits else _TEST_INFORMED if width > 1 and blur < 0.05 else TEST
        precision = _PILOT_PRECISION * start.events / (radius * self.strata**0.5) / 4
        most = PILOT_SHARE * plan.share
        self.share = share_for(self.privacy, precision, most / 4 if self.sharp else most)

    @property
    def left(self) -> float:
        return self.rounds.remaining - self._floor

    @property
    def exhausted(self) -> bool:
        return self.left - self.share < (1 - PILOTS_SHARE) * self.plan.share

    def noise(self, share: float) -> float:
        """The noise on a count for this share, over the number of events."""
        return math.sqrt(self.privacy.part(share).noise().variance) / self.start.events

    def needs_pilot(self, beta: Floats) -> bool:
        """Whether a pilot round would remove more error from the working model than it adds."""
        spread = self.start.risk_spread(beta)
        error = spread * (0.3 * spread + self.start.location_sd) + 0.3 * (self.strata > 1)
        noise = 3 * self.strata * self.noise(self.share * _BASELINE.baseline)
        return self.fits or self.whitens or self.sharp or error > max(noise, 0.02)

    def knots(self) -> int:
        """As many as sampling error calls for, while the product of two noises stays below it."""
        events, trim = self.start.events, self.start.trim
        product = events * trim.radius * self.noise(self.left * self.parts.baseline) ** 2
        score = math.hypot(events**0.5, events * trim.radius * self.noise(self.left / 2))
        affordable = (0.02 * score / product / self.strata**1.5) ** (2 / 3)
        needed = MAX_KNOTS if self.sharp else 1 + events**0.125
        return round(max(2, min(affordable, needed)))

    def rescaled(self, model: WorkingModel, covariance: Floats | None = None) -> WorkingModel:
        """The model with axes that whiten a `covariance` of its covariates."""
        start = self.start
        to_rows = start.rows @ np.linalg.pinv(model.axes)
        # On a smaller scale, everyone in a rare level would be trimmed.
        least = np.maximum(start.spread, start.binary * 1.6 / (self._reach() * start.trim.radius))
        spread, whitening = least, np.eye(len(least))
        if covariance is not None:
            covariance = to_rows @ covariance @ to_rows.T
            measured = np.sqrt(np.diag(covariance))
            # Trimmed sums understate a spread, and following them down would trim ever more.
            spread = np.maximum(measured, least)
            values, vectors = np.linalg.eigh(covariance / np.outer(measured, measured))
            whitening = vectors / np.sqrt(np.maximum(values, 1e-4)) @ vectors.T
        change = whitening / spread @ to_rows
        return replace(model, axes=change @ model.axes, centre=change @ model.centre)

    def _score_noise(self) -> float:
        """The last round's noise over its sampling variance, at a reach of 1."""
        noise = self.noise(0.8 * self.left * self.parts.score) * self.start.trim.radius
        return noise**2 * self.start.events

    def _reach(self) -> float:
        return max(1.0, float(self.plan.generosity * self._score_noise() ** -0.25))

    def trimmed(self, model: WorkingModel, *, look: bool = False) -> WorkingModel:
        """The model with as little trimming as the budget allows."""
        trim, reach = self.start.trim, self._reach()
        unit = self.noise(self.left * FIT.information) * trim.depth * trim.radius**2
        most_leverage = max(_MAX_INFORMATION_NOISE / unit, 1.5)
        leverage = 1.5 * reach**2
        if look:
            most_reach = max(reach, math.sqrt(_MAX_SCORE_NOISE / self._score_noise()))
            (reach, leverage), everyone = self._demands(model)
            self.trims = not everyone or reach > most_reach or leverage > most_leverage
            if not everyone:
                reach, leverage = max(reach, self._reach()), max(leverage, self._reach() ** 2)
            reach = min(reach, most_reach)
        return replace(
            model, trim=replace(trim, reach=reach, leverage=min(leverage, most_leverage))
        )

    def _demands(self, model: WorkingModel) -> tuple[list[float], bool]:
        """The reach and leverage that satisfy all who can be seen, and whether that is everyone."""
        share = _DEMAND_SHARE * self.plan.share
        histograms, noise = self.rounds.sum(demand_summand(model), share)
        # Noise alone passes this in about one histogram of a hundred.
        chance = noise.scale * (3.7 if noise.kind == "gaussian" else 8.3)
        tops = [np.flatnonzero(counts > max(chance, 0.5)).max(initial=0) for counts in histograms]
        return [1.05 * DEMAND_RATIO ** (top + 1.0) for top in tops], chance < 1

    def pilot(self, model: WorkingModel) -> tuple[WorkingModel, bool]:
        """A better model, and whether it is good enough."""
        parts = _NEWTON if self.fits else _WHITEN if self.whitens else _BASELINE
        knots = self.knots() if self.sharp else min(self.knots(), 3)
        moments = measure(self.rounds, self.share, self.start, model, knots, parts)
        covariance = _covariance(moments)
        step, step_sd = _step(moments, covariance, free_directions(model, self.plan.free))
        length = float(np.linalg.norm(step))
        model = self.rescaled(_advanced(moments, covariance, step), covariance)
        model = self.trimmed(model, look=self.sharp)

        # Newton's error is squared by this step and again by the last one.
        se = self.start.events**-0.5
        close = length < (se if self.sharp else 0.6 * se**0.25) + 1.5 * step_sd
        level = abs(math.log(moments.excess)) < 0.4 + 2 * moments.excess_sd
        grown = model.trim.reach > 1.3 * moments.model.trim.reach and self.sharp and self.fits
        return model, close and level and not grown


def _covariance(moments: Moments) -> Floats:
    """The covariates' covariance within risk sets, pulled toward the identity against noise."""
    identity = np.eye(len(moments.score))
    if moments.information is None:
        return identity
    noise = moments.information_sd / moments.events * math.sqrt(len(identity) / 2)
    trust = 0.25 / (0.25 + noise**2)
    measured = trust * moments.information / moments.events + (1 - trust) * identity
    values, vectors = np.linalg.eigh(measured)
    covariance: Floats = vectors * np.maximum(values, min(2 * noise, 0.7) + 0.01) @ vectors.T
    return covariance


def _step(moments: Moments, covariance: Floats, free: Floats) -> tuple[Floats, float]:
    """A damped Newton step within the `free` directions, and the length that noise gives it."""
    information = moments.events * free.T @ covariance @ free
    noise = free.T @ moments.score_noise @ free
    prior = _USUAL_STEP**2 * information
    gain = np.linalg.solve(information @ prior + noise, prior).T
    step = free @ gain @ free.T @ moments.score
    step *= _MAX_STEP / max(math.sqrt(step @ covariance @ step), _MAX_STEP)
    return step, math.sqrt(np.trace(gain @ noise @ gain.T))


def _advanced(moments: Moments, covariance: Floats, step: Floats) -> WorkingModel:
    """The model after `step`, centred anew, with the baseline that matches its events."""
    model = moments.model
    # The step raises a risk set's total risk as it would if the covariates were normal.
    growth = (moments.means @ step) @ moments.basis + step @ covariance @ step / 2
    return replace(
        model,
        beta=model.beta + step @ model.axes,
        shift=model.shift + step @ model.centre,
        hazard=model.hazard * (moments.baseline @ moments.basis) * np.exp(-growth.clip(-5, 5)),
        centre=model.centre + moments.centre,
    )
