"""Finding by simulation the size or epsilon at which a test reaches a wanted power."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_ndtr, ndtri

from dpsurv_gateway.arrays import Floats

BATCH = 50
# Where batches run, in probits from the goal: mostly at it, and around it for the slope.
_OFFSETS = (-0.6, 0.0, 0.5, 0.0)
# The furthest that a batch strays from the estimate, in logs; a flat curve would send it far.
_MAX_STRAY = 0.7
_SCOUTING_RUNS = 20


@dataclass(frozen=True)
class PowerCurve:
    """Power as ndtr(ndtri(goal) + slope * log(x / needed)), fitted to (x, successes) batches."""

    needed: float
    relative_error: float
    slope: float
    batches: tuple[tuple[float, int], ...]


def search(
    succeeds: Callable[[float], bool], goal: float, limits: tuple[float, float], runs: int
) -> PowerCurve:
    """The x within `limits` at which `succeeds(x)`, ever likelier as x grows, has chance `goal`."""

    def successes(x: float, count: int) -> int:
        return sum(bool(succeeds(x)) for _ in range(count))

    x = limits[0]
    while 2 * x < limits[1] and successes(x, _SCOUTING_RUNS) < _SCOUTING_RUNS * goal:
        x *= 2
    batches: list[tuple[float, int]] = []
    for batch in range(max(runs // BATCH, 1)):
        batches.append((x, successes(x, BATCH)))
        curve = _fit(batches, goal)
        stray = np.clip(_OFFSETS[batch % len(_OFFSETS)] / curve.slope, -_MAX_STRAY, _MAX_STRAY)
        x = float(np.clip(np.clip(curve.needed * np.exp(stray), x / 4, x * 4), *limits))
    return curve


def _fit(batches: list[tuple[float, int]], goal: float) -> PowerCurve:
    sizes, wins = np.array(batches).T
    x = np.log(sizes)

    def loss(p: Floats) -> float:
        z = ndtri(goal) + np.exp(p[1]) * (x - p[0])
        # The weak prior on the slope only steadies the first few batches.
        return float(p[1] ** 2 - wins @ log_ndtr(z) - (BATCH - wins) @ log_ndtr(-z))

    reach = [(x.min() - 3, x.max() + 3), (-4, 4)]
    centre, log_slope = minimize(loss, [x.mean(), 0.0], method="L-BFGS-B", bounds=reach).x
    slope = np.exp(log_slope)
    z = ndtri(goal) + slope * (x - centre)
    weight = BATCH * np.exp(-(z**2) - log_ndtr(z) - log_ndtr(-z)) / (2 * np.pi)
    gradient = slope * np.stack([-np.ones_like(x), x - centre])
    information = (gradient * weight) @ gradient.T + np.diag([1e-9, 2])
    error = np.sqrt(np.linalg.inv(information)[0, 0])
    return PowerCurve(float(np.exp(centre)), float(error), float(slope), tuple(batches))
