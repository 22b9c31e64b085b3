"""The Aalen-Johansen estimate from one group's noisy life table, with limits at each edge.

Everything is on the scale of incidence. With no competing events that is one less Kaplan-Meier.
"""

from typing import NamedTuple

import numpy as np

from dpsurv_gateway.arrays import Flags, Floats
from dpsurv_gateway.estimation.life_table import LifeTable
from dpsurv_gateway.estimation.proportions import (
    covering_variance,
    normal_quantile,
    proportion_limits,
)

# An interval is used if its number at risk passes these multiples of its own noise and of the noise
# on its events. Lower divides by noise; higher gives up more of the tail.
_OVER_OWN_NOISE, _OVER_EVENT_NOISE = 1.5, 4.0
# Where people leave an interval early, its late hazard is the pilot's guess. This is the relative
# error allowed for in its risk, per share of its people so lost. Larger is safer and wider.
_GUESSED = 0.7
# Above this incidence, an upper limit of 1 is no sign that the data have run out.
_NEARLY_ALL = 0.9


class EdgeEstimate(NamedTuple):
    """Arrays by edge, starting with a zero for the moment before follow-up."""

    incidence: Floats
    lower: Floats
    upper: Floats
    area_factor: Floats
    """The error of the area up to an edge, over what it would be if all errors moved together."""
    supported: int
    """How many intervals come before the first with too few at risk to tell from noise."""


class _Risks(NamedTuple):
    """By interval, the chances of the event and of a competing one, for those at risk."""

    event: Floats
    competing: Floats

    @property
    def free_before(self) -> Floats:
        """The chance of reaching each interval with neither."""
        return np.cumprod(np.append(1, 1 - self.event - self.competing))[:-1]

    def incidences(self) -> list[Floats]:
        return [np.cumsum(self.free_before * risk) for risk in self]

    def leaving_a_survivor(self, at_risk: Floats) -> "_Risks":
        """Half a person survives each interval, so that the cumulative hazard stays finite."""
        excess = np.maximum((self.event + self.competing) * (1 + 0.5 / at_risk), 1)
        return _Risks(self.event / excess, self.competing / excess)


def estimate_edges(table: LifeTable, group: int, level: float, skipped: int = 0) -> EdgeEstimate:
    """The curve of one group, given that it came through the first `skipped` intervals."""
    event_sd = table.noise.variance**0.5
    floor = np.maximum(_OVER_OWN_NOISE * table.at_risk_variance**0.5, _OVER_EVENT_NOISE * event_sd)
    wanted = np.arange(table.bins) >= skipped
    enough = table.at_risk[group] > floor + 0.5
    enough = enough if table.has_entries else np.logical_and.accumulate(enough)
    used, at_risk = enough & wanted, np.where(enough, table.at_risk[group], 1)
    supported = int(np.logical_and.accumulate(enough | ~wanted).sum())

    incidence, risks = _monotone_fit(table, group, at_risk, used)
    # Derivatives are taken at a curve that rises everywhere, even where no event was seen.
    prior_events = (0.5 + 0.3 * event_sd) / table.bins
    risks = risks._replace(event=risks.event + used * prior_events / at_risk)
    risks = risks.leaving_a_survivor(at_risk)
    sampling, grid, noise_gradient = _errors(table, group, risks, at_risk, used)
    noise_gradient *= covering_variance(table.noise, level) ** 0.5

    reference = np.clip(risks.incidences()[0], 1e-12, 1 - 1e-12)
    inside = (np.tril(noise_gradient[:, : table.bins]) ** 2).sum(axis=1)
    outside = np.maximum((noise_gradient**2).sum(axis=1) - inside, 0)
    binomial = reference * (1 - reference)
    lower, upper = proportion_limits(
        incidence,
        np.diag(sampling + grid) / binomial,
        inside / (1 - reference) ** 2,
        outside / reference**2,
        normal_quantile(level),
        np.diag(sampling) / binomial,
    )
    if supported < table.bins:
        # Past the data, anyone who was still free of events may have had this one.
        upper[supported:] += risks.free_before[supported]
    # The noise in a number at risk can leave the curve unbounded a little sooner.
    supported = min([supported, *np.flatnonzero((upper >= 1) & (incidence < _NEARLY_ALL))])
    area_factor = _area_factor(table.edges, sampling + grid + noise_gradient @ noise_gradient.T)
    rising = (np.maximum.accumulate(np.append(0, v)).clip(0, 1) for v in (incidence, lower, upper))
    incidence, lower, upper = rising
    return EdgeEstimate(incidence, lower, upper, area_factor, int(supported))


def _monotone_fit(
    table: LifeTable, group: int, at_risk: Floats, used: Flags
) -> tuple[Floats, _Risks]:
    """The rising curve nearest the product-limit one, and the risks that give it.

    Negative counts are kept until the curve is built: clipping each would bias it upward.
    """
    noisy = (table.events[group], table.competing[group])
    raw = _Risks(*(used * np.clip(counts / at_risk, -0.5, 1) for counts in noisy))
    weights = used / np.cumsum(used / at_risk**2 + 1e-30)
    event, competing = (
        isotonic(curve, weights).clip(0, 1 - 1e-9)
        for curve in raw.leaving_a_survivor(at_risk).incidences()
    )
    free_before = np.maximum(1 - np.append(0, event + competing)[:-1], 1e-9)
    steps = (np.diff(curve, prepend=0) / free_before for curve in (event, competing))
    return event, _Risks(*steps).leaving_a_survivor(at_risk)


def isotonic(values: Floats, weights: Floats) -> Floats:
    """Weighted least squares among rising sequences. A value of no weight repeats the one before.

    SciPy has this, in a module whose import would slow every command down.
    """
    kept = weights > 0
    pools: list[tuple[float, float, int]] = []
    for mean, weight in zip(values[kept].tolist(), weights[kept].tolist(), strict=True):
        size = 1
        while pools and pools[-1][0] > mean:
            earlier_mean, earlier_weight, earlier_size = pools.pop()
            weight, size = weight + earlier_weight, size + earlier_size
            mean += (earlier_mean - mean) * earlier_weight / weight
        pools.append((mean, weight, size))
    fitted = [mean for mean, _, size in pools for _ in range(size)]
    rising: Floats = np.append(0, fitted)[np.cumsum(kept)]
    return rising


def _errors(
    table: LifeTable, group: int, risks: _Risks, at_risk: Floats, used: Flags
) -> tuple[Floats, Floats, Floats]:
    """The curve's covariance from sampling and from the grid, and its gradient in the counts."""
    event, competing = risks
    incidence = risks.incidences()[0]
    earlier = np.tri(table.bins) * used
    by_competing = earlier * (incidence - incidence[:, None]) / (1 - event - competing)
    by_event = earlier * risks.free_before + by_competing
    mean = by_event * event + by_competing * competing
    sampling = (by_event * event / at_risk) @ by_event.T - (mean / at_risk) @ mean.T
    sampling += (by_competing * competing / at_risk) @ by_competing.T
    lost = table.censored[group, :-1].clip(0)
    guessed = _GUESSED * mean * lost / (lost + at_risk)
    gradient = table.noise_weights(by_event / at_risk, -mean / at_risk)
    gradient += (by_competing / at_risk) @ table.basis.competing.T
    return sampling, guessed @ guessed.T, gradient


def _area_factor(edges: Floats, covariance: Floats) -> Floats:
    widths = np.diff(edges)
    trapezoid = (np.tri(len(widths)) * widths + np.tri(len(widths), k=-1) * np.roll(widths, -1)) / 2
    variance = ((trapezoid @ covariance) * trapezoid).sum(axis=1)
    together = trapezoid @ np.sqrt(np.diag(covariance).clip(0))
    factor = np.divide(
        np.sqrt(variance.clip(0)), together, out=np.ones(len(widths)), where=together > 0
    )
    return np.append(1, factor.clip(0, 1))
