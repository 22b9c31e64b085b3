"""The first rounds of a Cox analysis: the pooled hazard, and where the covariates lie."""

import math
from dataclasses import dataclass

import numpy as np

from dpsurv_gateway.arrays import Flags, Floats
from dpsurv_gateway.chains.follow_up import Design, Trim, WorkingModel, cell_edges
from dpsurv_gateway.chains.residuals import location_summand
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.estimation.scout import Pilot, scout
from dpsurv_gateway.privacy import Privacy
from dpsurv_gateway.schema import Schema
from dpsurv_gateway.terms import Factor

# The most that the scout and each look may take. More gives a better start, and a noisier end.
SCOUT_SHARE, LOCATION_SHARE = 0.07, 0.03
# The scout needs no less noise than this on a count.
_SCOUT_NOISE = 20.0
# Each further look zooms in on covariates that fill little of their declared bounds.
MAX_LOOKS = 3
# A look spans this many standard deviations each way, and needs no finer precision than this.
_WINDOW, _LOCATION_PRECISION = 2.2, 0.02
# The prior for the mean distance to one side of a window's centre, used where noise drowns it.
_SIDE, _SIDE_SD = 0.2, 0.2
# Follow-up to this many times the mean expected events loses few events, and caps the noise.
_DEPTH = 3.0
# At 0 the knots are even in events; toward 1, even in the hazard of a cohort that dies out.
_CROWDING = 0.75
# Grids for `Start.mean_risk`, and the limits past which its normal model is not worth trusting.
_NORMAL, _BASELINES = np.linspace(-4, 4, 17), np.append(0, np.geomspace(1e-3, 300, 40))
_MAX_RISK_SPREAD, _MAX_POOLED = 2.0, 5.0


def share_for(privacy: Privacy, sd: float, most: float) -> float:
    """The share that brings the noise on a count down to `sd`, but no more than `most`."""
    return min(most, max((math.sqrt(privacy.noise().variance) / sd) ** privacy.norm, most / 10))


@dataclass(frozen=True)
class Start:
    """What the first rounds found. `rows` are the covariates, as combinations of the terms."""

    design: Design
    events: float
    events_sd: float
    turnover: float
    """The share of the risk set that changes while the events happen, or more."""
    trim: Trim
    hazard: Floats
    """The pooled hazard in each cell of time."""
    event_mass: Floats
    """The share of all events in each cell."""
    rows: Floats
    origin: Floats
    """A point of the box where every located combination has its mean."""
    spread: Floats
    binary: Flags
    """Which covariates have two values."""
    located: Floats
    """The located combinations, each divided by its spread."""
    location_sd: float
    """The noise in their means, on that scale."""

    def risk_spread(self, beta: Floats) -> float:
        """About the standard deviation of the log hazard ratio between people."""
        return float(np.linalg.norm(np.linalg.lstsq(self.located.T, beta)[0]))

    def mean_risk(self, beta: Floats) -> Floats:
        """The survivors' mean hazard ratio in each cell, if log hazard ratios were normal.

        It falls with time as those at high risk die, so the pooled hazard is not the baseline.
        """
        risks = np.exp(min(self.risk_spread(beta), _MAX_RISK_SPREAD) * _NORMAL)
        alive = np.exp(-np.outer(_BASELINES, risks) - _NORMAL**2 / 2)
        survival = alive.sum(axis=1)
        pooled = np.minimum(np.cumsum(self.hazard) - self.hazard / 2, _MAX_POOLED)
        mean: Floats = np.interp(pooled, np.log(survival[0] / survival), alive @ risks / survival)
        return mean

    def model(self, beta: Floats) -> WorkingModel:
        axes = self.rows / self.spread[:, None]
        shift = float(beta @ self.origin)
        hazard = np.tile(self.hazard / self.mean_risk(beta), (self.design.stratum_count, 1))
        return WorkingModel(self.design, beta, shift, hazard, axes, axes @ self.origin, self.trim)

    def basis(self, knots: int) -> Floats:
        """(knots, cells): hat functions of the share of events so far.

        The knots crowd toward the end, where a risk set that has grown small changes fastest.
        """
        so_far = np.cumsum(self.event_mass) - self.event_mass / 2
        position = np.log1p(-_CROWDING * so_far) / math.log1p(-_CROWDING) * (knots - 1)
        hats: Floats = np.maximum(1 - np.abs(position - np.arange(knots)[:, None]), 0)
        return hats


def start(
    rounds: Rounds, design: Design, along: Floats | None = None, beta: Floats | None = None
) -> Start:
    """Locate every term, or else only the combination `along` and the log hazard ratio `beta`."""
    privacy = rounds.privacy
    pilot = scout(rounds, share_for(privacy, _SCOUT_NOISE, SCOUT_SHARE), design.schema)
    rows = np.eye(len(design.terms)) if along is None else along[None] / np.abs(along).sum()
    located = rows
    if beta is not None and np.linalg.matrix_rank(np.vstack((rows, beta))) > len(rows):
        located = np.vstack((rows, beta / np.abs(beta).sum()))
    factors = np.array([isinstance(term.variable, Factor) for term in design.terms])
    binary = (np.count_nonzero(located, axis=1) == 1) & (located[:, factors] != 0).any(axis=1)
    mean, spread, error = _locate(rounds, design, located, binary, pilot.people)

    # A standard normal vector is about this long.
    radius = math.sqrt(len(rows)) if privacy.norm == 2 else 0.2 + 0.8 * len(rows)
    depth = min(1.0, _DEPTH * (pilot.events + pilot.count_sd) / pilot.people)
    cells = _by_cell(pilot, pilot.hazard, design.schema)
    return Start(
        design,
        pilot.events,
        pilot.count_sd,
        _turnover(pilot, design.schema),
        Trim(privacy.norm, radius, depth=depth),
        cells,
        _by_cell(pilot, pilot.event_share, design.schema),
        rows,
        np.linalg.lstsq(located, mean)[0],
        spread[: len(rows)],
        binary[: len(rows)],
        located / spread[:, None],
        float(np.mean(error / spread)),
    )


def _turnover(pilot: Pilot, schema: Schema) -> float:
    late = np.interp(pilot.end(0.1), pilot.times, pilot.at_risk) - 2 * pilot.count_sd
    return 1.0 if schema.delayed_entry else float(np.clip(1 - late / pilot.people, 0.2, 1))


def _by_cell(pilot: Pilot, cumulative: Floats, schema: Schema) -> Floats:
    """A pilot curve's rise over each cell. A cell that holds no whole unit of time gets none."""
    ends = np.append(cell_edges(schema.horizon)[1:], schema.horizon)
    if schema.resolution:
        ends[:-1] = (np.ceil(ends[:-1] / schema.resolution - 1e-9) - 1) * schema.resolution
    rise: Floats = np.diff(np.interp(ends, pilot.times, cumulative), prepend=0).clip(0)
    return rise


def _locate(
    rounds: Rounds, design: Design, rows: Floats, binary: Flags, people: float
) -> tuple[Floats, Floats, Floats]:
    """The mean of each of `rows`, its standard deviation, and the noise in the mean."""
    privacy = rounds.privacy
    mean, spread, error = np.zeros((3, len(rows)))
    window, looking = 1.0 + binary, np.arange(len(rows))
    for _ in range(MAX_LOOKS):
        width = window[looking]
        # Hardly anyone is at the edge of every window at once.
        edge = np.where(binary[looking], 0.5, 0.65 + 0.35 / len(looking))
        bound = float(np.linalg.norm(edge, privacy.norm))
        summand = location_summand(
            design, rows[looking] / width[:, None], mean[looking] / width, bound
        )
        share = share_for(privacy, _LOCATION_PRECISION * people / summand.bound, LOCATION_SHARE)
        sides, noise = rounds.sum(summand, share)
        sd = math.sqrt(noise.variance) / people
        trust = _SIDE_SD**2 / (_SIDE_SD**2 + sd**2)
        above, below = (trust * np.array(sides) / people + (1 - trust) * _SIDE).clip(0, 1)
        mean[looking] = (mean[looking] + width * (above - below)).clip(-1, 1)
        error[looking] = width * math.sqrt(2 * trust) * sd
        # Exact for two values; for a bell shape the factor is 2.5, wherever its centre is.
        least = np.maximum(trust * sd / 2, 0.01 * (above + below) + 1e-3)
        product = np.maximum(above, least) * np.maximum(below, least)
        spread[looking] = width * np.where(binary[looking], 2, 2.5) * np.sqrt(product)
        window[looking] = _WINDOW * spread[looking] + error[looking]
        off_centre = np.abs(above - below) > np.maximum(np.sqrt(product) * 2.5, 3 * sd)
        blurred = (window[looking] < 0.6 * width) & (error[looking] > 0.02 * spread[looking])
        looking = looking[~binary[looking] & (off_centre | blurred)]
        if not len(looking):
            break
    return mean, spread, error
