"""Pilot rounds: damped Newton steps that bring a working model close enough for one last round."""

import math
from dataclasses import replace

import numpy as np

from dpsurv_gateway.arrays import Flags, Floats
from dpsurv_gateway.chains.follow_up import Trim, WorkingModel
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.estimation.cox_curves import Curves
from dpsurv_gateway.estimation.cox_moments import Moments, Nuisance, first_guess, measure
from dpsurv_gateway.estimation.cox_schedule import Round, Schedule
from dpsurv_gateway.estimation.cox_start import Start

# A step changes the log hazard ratio by at most this, per standard deviation; and it is shrunk
# against noise as if steps were about as long as the second number.
_MAX_STEP, _USUAL_STEP = 1.0, 0.33
# After a Newton round the baseline may be tilted by this much, however short the step was.
_TILT = 0.12
# A baseline that a round changed by more than this, on the log scale, gets another round.
_ROUGH = 0.25
# The usual size of a correlation between covariates, before it is measured.
_CORRELATION = 0.15
# A term that is rarely far from its bound may have up to this much more room on its long side.
_MAX_ROOM = 1.8


def free_directions(model: WorkingModel, free: Flags) -> Floats:
    """Orthonormal columns that span the steps which change only the `free` coefficients."""
    if not free.any():
        return np.zeros((len(model.axes), 0))
    return np.linalg.qr(np.linalg.inv(model.axes.T)[:, free]).Q


def settle(rounds: Rounds, start: Start, beta: Floats, free: Flags, share: float) -> Moments:
    """Spend `share` to fit the `free` coefficients, from `beta`. Gives the last round."""
    schedule = Schedule(rounds.privacy, share, start, beta, free)
    pilots = _Pilots(rounds, start, beta, free, schedule)
    for plan in schedule.newton_rounds():
        if pilots.settles(plan, free):
            break
    for plan in schedule.baseline_rounds():
        if pilots.settles(plan, np.zeros_like(free)):
            break
    return pilots.finish()


class _Pilots:
    """The working model, and what is believed of it, from one round to the next."""

    def __init__(
        self, rounds: Rounds, start: Start, beta: Floats, free: Flags, schedule: Schedule
    ) -> None:
        self._rounds, self._start, self._last = rounds, start, schedule.last()
        self._room = min(schedule.room(), _MAX_ROOM) if free.all() else 1.0
        self._model = start.model(beta)
        self._nuisance = first_guess(start, beta, self._last.knots, jointly=not free.any())
        self._covariance = np.eye(len(start.rows))
        self._reframe()

    def settles(self, plan: Round, free: Flags) -> bool:
        """Improve the model by one round. True if another would find little to change."""
        moments = measure(self._rounds, plan, self._start, self._model, self._nuisance)
        self._last = self._last._replace(share=self._last.share - plan.share)
        kept = _kept(plan.trim, len(self._covariance))
        covariance = _covariance(moments, kept * self._covariance)
        step, step_sd = _step(moments, covariance, free_directions(self._model, free), plan.caution)
        length = math.sqrt(step @ covariance @ step)
        self._model, self._nuisance = _advanced(self._start, moments, covariance, step, length)
        self._covariance = covariance / kept
        self._reframe()
        if free.any():
            return length < plan.tolerance + step_sd
        # A large correction is a rough one, since it also changes whose follow-up is cut short.
        factor, baseline = moments.nuisance.correction, moments.nuisance.baseline
        noise = np.sqrt(np.einsum("skk->sk", baseline.covariance)) / factor
        return bool(np.mean(np.maximum(np.abs(np.log(factor)) - 2 * noise, 0) ** 2) < _ROUGH**2)

    def finish(self) -> Moments:
        return measure(self._rounds, self._last, self._start, self._model, self._nuisance)

    def _reframe(self) -> None:
        model, means = self._model, self._nuisance.means
        change = _whitening(self._start, model, self._covariance, self._last.trim, self._room)
        self._model = replace(model, axes=change @ model.axes, centre=change @ model.centre)
        self._covariance = change @ self._covariance @ change.T
        means = means._replace(values=means.values @ change.T)
        self._nuisance = self._nuisance._replace(means=means)


def _kept(trim: Trim, width: int) -> float:
    """About the part of normal covariates' variance that is left after trimming."""
    return 1 - 0.4 / (math.sqrt(width) * trim.reach**2)


def _covariance(moments: Moments, prior: Floats) -> Floats:
    """The covariates' covariance within risk sets, shrunk toward `prior` as James and Stein do."""
    if moments.information is None:
        return prior
    surprise = moments.information / moments.events - prior
    noise = (moments.information_sd / moments.events) ** 2 * (1 + 1 / len(prior)) / 2
    signal = max(float(np.mean(surprise**2)) - noise, _CORRELATION**2)
    trust = signal / (signal + noise)
    values, vectors = np.linalg.eigh(prior + trust * surprise)
    least = min(1.5 * math.sqrt(trust * noise * len(prior)), 0.5) + 0.01
    covariance: Floats = vectors * np.maximum(values, least) @ vectors.T
    return covariance


def _step(moments: Moments, covariance: Floats, free: Floats, least: float) -> tuple[Floats, float]:
    """A damped Newton step within the `free` directions, and the length that noise gives it."""
    if not free.size:
        return np.zeros(len(free)), 0.0
    values, vectors = np.linalg.eigh(free.T @ covariance @ free)
    information = moments.events * vectors * np.maximum(values, least) @ vectors.T
    noise = free.T @ moments.score_noise @ free
    prior = _USUAL_STEP**2 * information
    gain = np.linalg.solve(information @ prior + noise, prior).T
    step = free @ gain @ free.T @ moments.score
    step *= _MAX_STEP / max(math.sqrt(step @ covariance @ step), _MAX_STEP)
    return step, math.sqrt(np.trace(gain @ noise @ gain.T))


def _advanced(
    start: Start, moments: Moments, covariance: Floats, step: Floats, length: float
) -> tuple[WorkingModel, Nuisance]:
    """The model after `step` with the baseline that matches its events, and what is then known."""
    model, (baseline, means) = moments.model, moments.nuisance
    # The step changes each risk set's total and mean as it would if the covariates were normal.
    growth = (means.values @ step) @ moments.basis + length**2 / 2
    beta = model.beta + step @ model.axes
    if length:
        growth += _detail(start, moments.basis, start.mean_risk(beta) / start.mean_risk(model.beta))
    factor = moments.nuisance.correction
    advanced = replace(
        model,
        beta=beta,
        shift=model.shift + float(step @ model.centre),
        hazard=model.hazard * (factor @ moments.basis) * np.exp(-growth.clip(-5, 5)),
        centre=model.centre + moments.centre + covariance @ step,
    )
    # The correction is only as good as the exposure that the residuals were divided by.
    change = np.abs(np.log(factor))
    slip = (0.05 + min(moments.exposure_sd, 1) + 0.3 * change) * change
    error = baseline.covariance / (factor[..., None] * factor[:, None])
    error += slip[..., None] ** 2 * np.eye(factor.shape[1]) + length**2 * means.covariance
    # Covariates are not normal, and the new model trims other people: both curves may drift.
    drift = 0.01 + 0.5 * moments.events**-0.5 + length * (0.2 + 0.3 * length)
    shift = 0.06 + 0.3 * (length + math.sqrt(np.mean(change**2)))
    return advanced, Nuisance(
        Curves(np.zeros_like(baseline.values), error).drifted(drift, drift + _TILT * (length > 0)),
        Curves(means.values - moments.centre, means.covariance).drifted(shift, shift),
    )


def _detail(start: Start, basis: Floats, ratio: Floats) -> Floats:
    """The part of a ratio's logarithm that lies between the knots, where no round measures it."""
    weighted, curve = basis * start.event_mass, np.log(ratio)
    detail: Floats = curve - np.linalg.lstsq(weighted @ basis.T, weighted @ curve)[0] @ basis
    return detail


def _whitening(
    start: Start, model: WorkingModel, covariance: Floats, trim: Trim, room: float
) -> Floats:
    """The change of axes that whitens `covariance`, and keeps each axis near its own term."""
    to_rows = start.rows @ np.linalg.pinv(model.axes)
    of_rows = to_rows @ covariance @ to_rows.T
    measured = np.sqrt(np.diag(of_rows))
    values, vectors = np.linalg.eigh(of_rows / np.outer(measured, measured))
    whitening = vectors / np.sqrt(np.maximum(values, 1e-4)) @ vectors.T
    # Trimmed sums understate a spread, and following them down would trim ever more.
    spread = np.maximum(measured, 0.9 * start.spread)
    # On a smaller scale, everyone in a rare level would be trimmed.
    spread = np.maximum(spread, start.binary * 1.6 / (trim.reach * trim.radius))
    change: Floats = whitening / spread @ to_rows
    return change / _room(start, spread, room)[:, None] if room > 1 else change


def _room(start: Start, spread: Floats, most: float) -> Floats:
    """How much to shrink each axis, so that less of a long tail is trimmed.

    A number whose mean is close to one bound and far from the other is skewed.
    """
    near, far = (1 - np.abs(start.origin)) / spread, (1 + np.abs(start.origin)) / spread
    room = np.where(~start.binary & (far > 5), (2.2 / (near + 0.3)).clip(1, most), 1)
    scaled: Floats = room * np.sqrt(np.mean(room**-2.0))
    return scaled
