"""Released curves: how they are read at any time, and their medians and areas."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.schema import Public

# Inside an interval the curve is interpolated. Its error is allowed for as a Brownian bridge, and
# this is the margin at mid-interval as a share of the interval's rise. The first interval gets
# more, because a hazard changes fastest near time 0. Larger is safer and wider.
_BRIDGE, _FIRST_BRIDGE = 0.25, 0.45
# Points at which a curve is read to find its median or area.
_MESH = 2048


def whole_units(times: ArrayLike, resolution: float | None) -> Floats:
    """Each time, moved back to the last moment at which an event can have been recorded."""
    exact = np.asarray(times, np.float64)
    return np.floor(exact / resolution + 1e-9) * resolution if resolution else exact


class Timeline(Public):
    """Where a time lies on a grid: position 2.5 is half way through the third interval's hazard."""

    times: tuple[float, ...]
    positions: tuple[float, ...]
    horizon: float
    resolution: float | None

    def position(self, times: ArrayLike) -> Floats:
        recorded = whole_units(times, self.resolution)
        return np.asarray(np.interp(recorded, self.times, self.positions, left=0))

    def mesh(self, end: float) -> Floats:
        """Times from 0 to `end`, close enough for the curves to be flat or straight between."""
        if self.resolution and end / self.resolution < 4 * _MESH:
            inner = np.arange(0, end, self.resolution)
        else:
            steps = np.linspace(0, len(self.times) - 1, _MESH)
            inner = np.interp(steps, np.arange(len(self.times)), self.times)
        return np.append(inner[inner < end], end)


class Band(NamedTuple):
    value: Floats
    lower: Floats
    upper: Floats


class Margins(NamedTuple):
    """An estimate, and the distances down and up to its limits."""

    value: float
    below: float
    above: float

    def minus(self, other: "Margins") -> "Margins":
        """The difference from an independent estimate, by Newcombe's square-and-add rule."""
        below, above = math.hypot(self.below, other.above), math.hypot(self.above, other.below)
        return Margins(self.value - other.value, below, above)

    def columns(self, name: str, least: float, most: float) -> dict[str, float]:
        """The estimate and its limits, kept inside their range against rounding."""
        offsets = {name: 0, "lower": -self.below, "upper": self.above}
        return {key: min(max(self.value + step, least), most) for key, step in offsets.items()}


class Curve(Public):
    """One group's incidence and its limits at the edges of the grid."""

    group: str
    incidence: tuple[float, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    area_factor: tuple[float, ...]
    """The error of the area up to an edge, over what it would be if all errors moved together."""
    supported_until: float
    """After this time there are too few at risk to tell from noise."""
    at_risk: tuple[int | None, ...]
    """At the result's `times`. None where a policy hides it."""

    def band(self, positions: Floats) -> Band:
        """The incidence, with limits that include the error of interpolating it."""
        edges = np.array([self.incidence, self.lower, self.upper])
        interval = np.clip(np.ceil(positions) - 1, 0, None).astype(np.intp)
        onward = positions - interval
        before, after = edges[:, interval], edges[:, interval + 1]
        value, lower, upper = (1 - (1 - before) ** (1 - onward) * (1 - after) ** onward).clip(
            before, after
        )
        rise = (after - before)[:2].max(axis=0)
        scale = np.where(after[0] == rise, _FIRST_BRIDGE, _BRIDGE)
        bridge = 2 * scale * rise * np.sqrt(onward * (1 - onward))
        # A curve that only rises cannot leave the limits at the edges on either side.
        return Band(
            value,
            np.maximum(value - np.hypot(value - lower, bridge), before[1]),
            np.minimum(value + np.hypot(upper - value, bridge), after[2]),
        )

    def median(self, timeline: Timeline) -> list[float | None]:
        """When the curve, its upper and its lower limit reach one half (Brookmeyer and Crowley)."""
        mesh = timeline.mesh(timeline.horizon)
        value, lower, upper = self.band(timeline.position(mesh))
        times = whole_units(mesh, timeline.resolution)
        return [
            float(times[np.argmax(curve >= 0.5)]) if curve[-1] >= 0.5 else None
            for curve in (value, upper, lower)
        ]

    def area(self, timeline: Timeline, tau: float) -> Margins:
        """The area under the incidence from 0 to `tau`."""
        mesh = timeline.mesh(tau)
        middles, widths = (mesh[1:] + mesh[:-1]) / 2, np.diff(mesh)
        value, lower, upper = self.band(timeline.position(middles))
        known = timeline.position(min(tau, self.supported_until))
        factor = np.interp(known, np.arange(len(self.area_factor)), self.area_factor)
        # Random errors partly cancel over time. What is unknown past the data does not.
        weights = widths * np.where(middles <= self.supported_until, factor, 1)
        return Margins(
            float(widths @ value),
            float(weights @ (value - lower)),
            float(weights @ (upper - value)),
        )
