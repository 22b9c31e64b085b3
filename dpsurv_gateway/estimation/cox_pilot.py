"""Pilot rounds: damped Newton steps that bring a working model close enough for one last round."""

import math
from dataclasses import replace

import numpy as np

from dpsurv_gateway.arrays import Flags, Floats
from dpsurv_gateway.chains.follow_up import Trim, WorkingModel
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.estimation.cox_moments import (
    Curves,
    Moments,
    Nuisance,
    correction,
    first_guess,
    measure,
    waves,
)
from dpsurv_gateway.estimation.cox_schedule import Schedule
from dpsurv_gateway.estimation.cox_start import Start

# A step changes the log hazard ratio by at most this, per standard deviation; and it is shrunk
# against noise as if steps were about as long as the second number.
_MAX_STEP, _USUAL_STEP = 1.0, 0.3
# The usual size of a correlation between covariates, before it is measured.
_CORRELATION = 0.15
# A term that is rarely far from its bound may have up to this much more room on its long side.
_MAX_ROOM = 1.7


def free_directions(model: WorkingModel, free: Flags) -> Floats:
    """Orthonormal columns that span the steps which change only the `free` coefficients."""
    if not free.any():
        return np.zeros((len(model.axes), 0))
    return np.linalg.qr(np.linalg.inv(model.axes.T)[:, free]).Q


def settle(rounds: Rounds, start: Start, beta: Floats, free: Flags, share: float) -> Moments:
    """Spend `share` to fit the `free` coefficients, from `beta`; return the last round's moments."""
    schedule = Schedule(rounds.privacy, start, free, share)
    last, room = schedule.last(), min(schedule.room(), _MAX_ROOM) if free.all() else 1.0
    model = replace(start.model(beta), trim=last.trim)
    model, covariance, _ = _reframed(start, model, np.eye(len(model.axes)), last.trim, room)
    prior = None
    for pilot in schedule.pilots():
        prior = prior or first_guess(start, beta, pilot.knots)
        moments = measure(rounds, pilot, start, model, prior)
        last = last._replace(share=last.share - pilot.share)
        covariance = _covariance(moments, covariance)
        step, step_sd = _step(moments, covariance, free_directions(model, free))
        length = math.sqrt(step @ covariance @ step)
        model, (baseline, means) = _advanced(moments, covariance, step, length)
        model, covariance, change = _reframed(start, model, covariance, last.trim, room)
        prior = Nuisance(baseline, means._replace(values=means.values @ change.T))
        level = abs(math.log(moments.excess)) < 0.4 + 2 * moments.excess_sd
        if level and length < pilot.tolerance + step_sd:
            break
    return measure(rounds, last, start, model, prior)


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


def _step(moments: Moments, covariance: Floats, free: Floats) -> tuple[Floats, float]:
    """A damped Newton step within the `free` directions, and the length that noise gives it."""
    information = moments.events * free.T @ covariance @ free
    noise = free.T @ moments.score_noise @ free
    prior = _USUAL_STEP**2 * information
    gain = np.linalg.solve(information @ prior + noise, prior).T
    step = free @ gain @ free.T @ moments.score
    step *= _MAX_STEP / max(math.sqrt(step @ covariance @ step), _MAX_STEP)
    return step, math.sqrt(np.trace(gain @ noise @ gain.T))


def _advanced(
    moments: Moments, covariance: Floats, step: Floats, length: float
) -> tuple[WorkingModel, Nuisance]:
    """The model after `step` with the baseline that matches its events, and what is then known."""
    model, (baseline, means), knots = moments.model, moments.nuisance, len(moments.basis)
    # The step changes each risk set's total and mean as it would if the covariates were normal.
    growth = (means.values @ step) @ moments.basis + length**2 / 2
    factor = correction(baseline)
    advanced = replace(
        model,
        beta=model.beta + step @ model.axes,
        shift=model.shift + step @ model.centre,
        hazard=model.hazard * (factor @ moments.basis) * np.exp(-growth.clip(-5, 5)),
        centre=model.centre + moments.centre + covariance @ step,
    )
    # They are not normal, and the new model trims other people: both curves may have drifted.
    mended = float(np.mean(np.log(factor) ** 2))
    drift = 0.5 * moments.events**-0.5 + 0.3 * (length**2 + mended) + 0.05 * length
    error = baseline.covariance / (factor[..., None] * factor[:, None])
    error += length**2 * means.covariance + waves(knots, drift, drift)
    drift = 0.07 + 0.3 * (length + mended**0.5)
    return advanced, Nuisance(
        Curves(np.zeros_like(baseline.values), error),
        Curves(means.values - moments.centre, means.covariance + waves(knots, drift, drift)),
    )


def _reframed(
    start: Start, model: WorkingModel, covariance: Floats, trim: Trim, room: float
) -> tuple[WorkingModel, Floats, Floats]:
    """The model on axes that whiten `covariance`; the covariance on them; and the change of axes."""
    to_rows = start.rows @ np.linalg.pinv(model.axes)
    of_rows = to_rows @ covariance @ to_rows.T
    measured = np.sqrt(np.diag(of_rows))
    values, vectors = np.linalg.eigh(of_rows / np.outer(measured, measured))
    whitening = vectors / np.sqrt(np.maximum(values, 1e-4)) @ vectors.T
    # Trimmed sums understate a spread, and following them down would trim ever more.
    spread = np.maximum(measured, 0.9 * start.spread)
    # On a smaller scale, everyone in a rare level would be trimmed.
    spread = np.maximum(spread, start.binary * 1.6 / (trim.reach * trim.radius))
    change = whitening / spread @ to_rows
    if room > 1:
        change /= _room(start, spread, room)[:, None]
    reframed = replace(model, axes=change @ model.axes, centre=change @ model.centre)
    return reframed, change @ covariance @ change.T, change


def _room(start: Start, spread: Floats, most: float) -> Floats:
    """How much to shrink each axis, so that less of a long tail is trimmed.

    A number whose mean is close to one bound and far from the other is skewed.
    """
    near, far = (1 - np.abs(start.origin)) / spread, (1 + np.abs(start.origin)) / spread
    room = np.where(~start.binary & (far > 5), (2.2 / (near + 0.3)).clip(1, most), 1)
    scaled: Floats = room * np.sqrt(np.mean(room**-2.0))
    return scaled
