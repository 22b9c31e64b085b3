"""How a Cox analysis spends its budget: rounds, shares, knots and trimming.

All of it follows from the noisy number of events and the noise that the budget buys.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from dpsurv_gateway.arrays import Flags
from dpsurv_gateway.chains.follow_up import Trim
from dpsurv_gateway.chains.residuals import Parts
from dpsurv_gateway.estimation.cox_start import Start
from dpsurv_gateway.privacy import Privacy

MAX_KNOTS = 8
# Each pilot round's share, and its reach as a part of the last round's. Pilots stop once the model
# has settled. Early ones trim hard, which costs little while the model is still rough.
_NEWTON_PILOTS = ((0.06, 0.3), (0.13, 0.6), (0.11, 0.6), (0.1, 0.6))
_BASELINE_PILOTS = ((0.14, 0.6), (0.1, 0.6), (0.1, 0.6))
_AMPLE_PILOTS = ((0.01, 0.05), (0.01, 0.15), (0.015, 0.4), *((0.025, 1.0),) * 9)

_FIRST_NEWTON = Parts(score=0.5, baseline=0.1, risk_set=0.1, information=0.3)
_NEWTON = Parts(score=0.55, baseline=0.18, risk_set=0.12, information=0.15)
_WHITEN = Parts(score=0.001, baseline=0.5, risk_set=0.149, information=0.35)
_BASELINE = Parts(score=0.001, baseline=0.85, risk_set=0.149, information=0.0)
_FIT = Parts(score=0.6, baseline=0.07, risk_set=0.09, information=0.24)
_TEST = Parts(score=0.72, baseline=0.06, risk_set=0.22, information=0.0)
_AMPLE = Parts(score=0.74, baseline=0.04, risk_set=0.04, information=0.18)

# The reach, where the score's noise at a reach of 1 would equal its sampling error. Trimming costs
# a test only power; it moves a regression's estimate wherever the model does not fit.
_TEST_REACH, _FIT_REACH = 0.8, 1.0
# With less noise than this on a count, the answer should be the ordinary one, outliers and all.
_AMPLE_NOISE = 0.1
# Noise of this many standard errors is then worth a longer reach, up to the second number.
_FREE_NOISE, _MAX_REACH = 0.09, 100.0


class Round(NamedTuple):
    share: float
    parts: Parts
    knots: int
    trim: Trim
    tolerance: float = 0.0
    """A step shorter than this and its own noise ends the pilot rounds."""


class Schedule:
    """The rounds that `share` of `privacy` buys, to fit the `free` coefficients."""

    def __init__(self, privacy: Privacy, start: Start, free: Flags, share: float) -> None:
        self._privacy, self._share = privacy.part(share), share
        self._start, self._fits = start, bool(free.any())
        self.ample = self._noise(1) < _AMPLE_NOISE
        width = len(start.rows)
        noise = self._score_noise(0.45)
        self._reach = (_FIT_REACH if free.all() else _TEST_REACH) / math.sqrt(noise)
        if self.ample:
            # The pilots have to work at the same reach, on far less of the budget.
            free_reach = min(_FREE_NOISE / noise, 0.6 / self._score_noise(0.012))
            self._reach = max(self._reach, free_reach)
        self._reach = min(max(self._reach, 1), _MAX_REACH)
        blur = self._blur(0.15) * math.sqrt(width)
        self._whitens = width > 1 and blur < 0.06
        self._informed = self._fits or (width > 1 and blur < 0.01)

    def _noise(self, share: float) -> float:
        """The noise that `share` leaves on a count."""
        return math.sqrt(self._privacy.part(share).noise().variance)

    def _score_noise(self, share: float) -> float:
        """The noise in the score at a reach of 1, in standard errors."""
        return self._noise(share) * self._start.trim.radius / math.sqrt(self._start.events)

    def _blur(self, share: float) -> float:
        """The noise in the information at a leverage of 1, as a part of it."""
        trim = self._start.trim
        return self._noise(share) * trim.depth * trim.radius**2 / self._start.events

    def _trim(self, part: float) -> Trim:
        reach = max(part * self._reach, 1)
        # The information may be noisy only as far as the score is.
        most = (0.015 + 0.18 * self._score_noise(0.45) * self._reach) / self._blur(0.15)
        if self.ample:
            most = min(most, 0.2 / self._blur(0.004))
        leverage = min(1.5 * reach**2, max(most * part, 1.5))
        return replace(self._start.trim, reach=reach, leverage=leverage)

    def _knots(self) -> int:
        """More as sampling error shrinks, while the product of two noises stays far below it."""
        start = self._start
        product = start.trim.radius * self._reach * self._noise(0.12) ** 2 / start.events
        allowed = 0.02 * math.sqrt(start.events) * math.hypot(1, self._score_noise(0.45))
        affordable = (allowed / product) ** (2 / 3) / start.design.stratum_count
        return round(max(2, min(affordable, MAX_KNOTS if self.ample else 1 + start.events**0.125)))

    def pilots(self) -> Iterator[Round]:
        # Newton's error is squared by a pilot's step and again by the last one.
        tolerance = 0.6 * self._start.events**-0.125
        knots = self._knots() if self.ample else min(self._knots(), 3)
        parts = _NEWTON if self._fits else _WHITEN if self._whitens else _BASELINE
        if self.ample and self._fits:
            for share, part in _AMPLE_PILOTS:
                yield Round(share * self._share, parts, knots, self._trim(part), -float(part < 1))
            return
        for number, (share, part) in enumerate(_NEWTON_PILOTS if self._fits else _BASELINE_PILOTS):
            first = self._fits and not number and self._start.design.stratum_count == 1
            own = _FIRST_NEWTON if first else parts
            yield Round(share * self._share, own, knots, self._trim(part), tolerance)

    def last(self) -> Round:
        """The last round, if no pilot had been paid for."""
        parts = _AMPLE if self.ample else _FIT if self._informed else _TEST
        trim = self._trim(1)
        if not parts.information:
            trim = replace(trim, leverage=max(trim.leverage, 4 * trim.reach**2))
        return Round(self._share, parts, self._knots(), trim)

    def room(self) -> float:
        """How far an axis may be shrunk before the information along it is lost in noise."""
        return math.sqrt(max(0.2 / (self._blur(0.15) * self._trim(1).leverage), 1))
