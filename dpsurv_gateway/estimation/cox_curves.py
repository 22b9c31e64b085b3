"""A normal belief about smooth curves over time, updated as a Kalman filter is."""

from typing import NamedTuple

import numpy as np

from dpsurv_gateway.arrays import Floats

# Sums this many times further off than expected, in mean square, show that a prior was too narrow.
_SURPRISE = 1.5


def _waves(knots: int, level: float, first: float) -> Floats:
    """The covariance at the knots of a random level plus cosine waves that fade as 1 / k^1.5."""
    order = np.arange(knots)
    spread = np.append(level, first / order[1:] ** 1.5)
    root = np.cos(np.pi * np.outer(order, order) / (knots - 1)) * spread
    covariance: Floats = root @ root.T
    return covariance


class Curves(NamedTuple):
    values: Floats
    """(strata, knots, curves)"""
    covariance: Floats
    """(strata, knots, knots), the same for each curve."""

    @staticmethod
    def unknown(strata: int, knots: int, curves: int, level: float, wave: float) -> "Curves":
        zero = Curves(np.zeros((strata, knots, curves)), np.zeros((strata, knots, knots)))
        return zero.drifted(level, wave)

    def drifted(self, level: float, wave: float) -> "Curves":
        """The belief after the curves may have moved by about this much."""
        return Curves(self.values, self.covariance + _waves(self.values.shape[1], level, wave))

    def at_knots(self, knots: int, wave: float) -> "Curves":
        """The belief on another number of knots, with room for detail that the old ones missed."""
        before = self.values.shape[1]
        if knots == before:
            return self
        distance = np.linspace(0, before - 1, knots)[:, None] - np.arange(before)
        hats = np.maximum(1 - np.abs(distance), 0)
        missed = np.eye(knots) - hats @ np.linalg.pinv(hats)
        detail = missed @ _waves(knots, 0, wave) @ missed
        covariance = hats @ self.covariance @ hats.T + detail
        return self._replace(values=hats @ self.values, covariance=covariance)

    def given(self, gram: Floats, sums: Floats, sd: Floats | float) -> "Curves":
        """The belief after seeing sums = gram @ values + noise."""
        identity = np.eye(gram.shape[-1])
        surprise = sums - gram @ self.values
        signal = gram @ self.covariance @ gram
        noise = (sd**2 + 1e-10 * np.trace(signal, axis1=1, axis2=2)[:, None, None]) * identity
        misfit = (surprise * np.linalg.solve(signal + noise, surprise)).mean(axis=(1, 2))
        widen = np.maximum(misfit / _SURPRISE, 1)[:, None, None]
        prior = widen * self.covariance
        gain = np.linalg.solve(widen * signal + noise, gram @ prior).mT
        rest = identity - gain @ gram
        covariance = rest @ prior @ rest.mT + gain @ noise @ gain.mT
        return Curves(self.values + gain @ surprise, covariance)
