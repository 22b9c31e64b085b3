"""How a Cox analysis spends its budget: rounds, shares, knots and trimming.

All of it follows from the noisy number of events and the noise that the budget buys.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dpsurv_gateway.arrays import Flags, Floats
from dpsurv_gateway.chains.follow_up import Trim
from dpsurv_gateway.chains.residuals import Parts
from dpsurv_gateway.estimation.cox_start import Start
from dpsurv_gateway.privacy import Privacy

# Fewer knots leave bias from the baseline's curvature; more add noise and time.
MIN_KNOTS, MAX_KNOTS = 3, 8
# Knots are added until the product of two noises is this part of the score's error.
_PRODUCT_NOISE = 0.02
# Each Newton round's share, and its reach as a part of the last round's. They stop once the model
# has settled. Early ones trim hard, which costs little while the model is still rough.
_NEWTON_ROUNDS = ((0.06, 0.3), (0.12, 0.5), (0.1, 0.5), (0.08, 0.5))
# On an ample budget all of these run: a fit that single people can bend settles slowly.
_AMPLE_ROUNDS = ((0.005, 0.05), (0.005, 0.15), (0.01, 0.4), *[(0.016, 1)] * 6, (0.04, 1), (0.09, 1))
# The shares of the rounds that then mend the baseline alone; the second is seldom needed.
_BASELINE_ROUNDS = (0.25, 0.1)
# After Newton rounds they get this part of that. Gaussian noise grows less as a share shrinks.
_FIT_BASELINE = {"laplace": 0.7, "gaussian": 0.3}

# How each kind of round divides its share. See `_for_width`.
_FIRST_NEWTON = Parts(score=0.5, baseline=0.1, exposure=0.02, risk_set=0.13, information=0.25)
_NEWTON = Parts(score=0.5, baseline=0.17, exposure=0.03, risk_set=0.17, information=0.13)
_WHITEN = Parts(score=0.0, baseline=0.45, exposure=0.08, risk_set=0.22, information=0.25)
_BASELINE = Parts(score=0.0, baseline=0.6, exposure=0.1, risk_set=0.3, information=0.0)
_FIT = Parts(score=0.55, baseline=0.04, exposure=0.015, risk_set=0.085, information=0.31)
_TEST = Parts(score=0.66, baseline=0.14, exposure=0.02, risk_set=0.18, information=0.0)
_AMPLE = Parts(score=0.73, baseline=0.04, exposure=0.01, risk_set=0.04, information=0.18)

# Laplace noise punishes a small share more, so a fit's parts are raised to this power.
_EVENING = 0.75
# A first Newton step assumes at least this much information per event, or it overshoots.
_CAUTION = 0.85
# Where log hazard ratios spread more than this, the baseline bends far from the pooled hazard.
_BENDING_SPREAD = 0.5
# A pilot round leaves out the information if its noise would pass this part of it.
_MAX_BLUR = 0.35
# A test whitens its covariates if their correlations can be had this closely. If the second
# holds, the information is all but free, and its last round measures that too.
_WHITENING_BLUR, _FREE_BLUR = 0.06, 0.01
# A fit needs no baseline round if its last round finds the baseline to this part of itself.
_SHARP_BASELINE = 0.004

# The reach, where the score's noise at a reach of 1 would equal its sampling error. Trimming costs
# a test only power; it moves a regression's estimate wherever the model does not fit.
_TEST_REACH, _FIT_REACH = 0.7, 0.83
# With less noise than this on a count, the answer should be the ordinary one, outliers and all.
_AMPLE_NOISE = 0.1
# Noise of this many standard errors is then worth a longer reach, up to the second number.
_FREE_NOISE, _MAX_REACH = 0.085, 100.0

# The schedule is made before it is known how many pilots will run. These are the usual shares of
# the last round's score and information, and of the baseline and the risk set over all rounds.
_SCORE_SHARE, _INFORMATION_SHARE, _CURVE_SHARE = 0.45, 0.15, 0.12


def is_ample(privacy: Privacy) -> bool:
    return privacy.noise().variance < _AMPLE_NOISE**2


def most_rounds(privacy: Privacy, people: int, *, fits: bool) -> list[int]:
    """The knots in each round of the longest schedule for this many people."""
    knots = _needed_knots(people, is_ample(privacy))
    newton = (
        [knots] * len(_AMPLE_ROUNDS) if is_ample(privacy) else [MIN_KNOTS] * len(_NEWTON_ROUNDS)
    )
    return newton * fits + [knots] * (len(_BASELINE_ROUNDS) + 1)


def _needed_knots(events: float, ample: bool) -> int:
    """The bias of too few knots falls as their fourth power, and sampling error as a root."""
    return MAX_KNOTS if ample else min(max(round(1 + events**0.125), MIN_KNOTS), MAX_KNOTS)


class Round(NamedTuple):
    share: float
    parts: Parts
    knots: int
    trim: Trim
    tolerance: float = -math.inf
    """A step shorter than this and its own noise ends the Newton rounds."""
    caution: float = 0.0
    """The least information per event that a step assumes. A first step overshoots without it."""


class Schedule:
    """The rounds that `share` of `privacy` buys, to fit the `free` coefficients."""

    def __init__(
        self, privacy: Privacy, share: float, start: Start, beta: Floats, free: Flags
    ) -> None:
        self._privacy, self._share = privacy.part(share), share
        self._start, self._fits = start, bool(free.any())
        self._bends = self._fits or start.risk_spread(beta) > _BENDING_SPREAD
        self.ample = is_ample(self._privacy)
        noise = self._score_noise(_SCORE_SHARE)
        reach = (_FIT_REACH if free.all() else _TEST_REACH) / math.sqrt(noise)
        if self.ample:
            # The pilots have to work at the same reach, on far less of the budget.
            reach = max(reach, min(_FREE_NOISE / noise, 0.6 / self._score_noise(0.012)))
        self._reach = min(max(reach, 1), _MAX_REACH)
        width = len(start.rows)
        # Among many covariates, a fit depends more on knowing how they are correlated.
        self._crowd = math.sqrt(max(width / 3.5, 1)) if self._fits else 1.0
        blur = self._blur(_INFORMATION_SHARE) * math.sqrt(width)
        self._whitens = width > 1 and blur < _WHITENING_BLUR and not self._fits
        self._informed = self._fits or (width > 1 and blur < _FREE_BLUR)

    def newton_rounds(self) -> list[Round]:
        if not self._fits:
            return []
        if self.ample:
            return [self._round(share, _NEWTON, part) for share, part in _AMPLE_ROUNDS]
        # Newton's error is squared by a pilot's step and again by the last one.
        tolerance = 0.6 * self._start.events**-0.125
        (share, part), *later = _NEWTON_ROUNDS
        parts = _FIRST_NEWTON if self._start.design.stratum_count == 1 else _NEWTON
        first = self._round(share, parts, part)._replace(knots=2, tolerance=0, caution=_CAUTION)
        rest = [self._round(share, _NEWTON, part) for share, part in later]
        # A step needs less of the baseline's detail than the last round does.
        knots = min(self._knots() - 1, MIN_KNOTS)
        return [first, *(plan._replace(knots=knots, tolerance=tolerance) for plan in rest)]

    def baseline_rounds(self) -> list[Round]:
        """None after Newton rounds if the last round can measure all that is needed itself."""
        in_last = self._noise(0.05) * self._reach * self._knots() / self._start.events
        if self._fits and in_last < _SHARP_BASELINE:
            return []
        scale = (_FIT_BASELINE[self._privacy.kind] if self._fits else 1) * self._need()
        parts = _WHITEN if self._whitens else _BASELINE
        # What a rough model says of the baseline depends on who is trimmed.
        reach = 1.0 if self._bends else 0.5
        return [self._round(share * scale, parts, reach) for share in _BASELINE_ROUNDS]

    def last(self) -> Round:
        """The last round, with the whole share: what the pilots take comes off it."""
        last = self._round(1, _AMPLE if self.ample else _FIT if self._informed else _TEST, 1)
        if last.parts.information:
            return last
        return last._replace(trim=replace(last.trim, leverage=4 * self._reach**2))

    def room(self) -> float:
        """How far an axis may be shrunk before the information along it is lost in noise."""
        return math.sqrt(max(0.25 / (self._blur(_INFORMATION_SHARE) * self._trim(1).leverage), 1))

    def _round(self, share: float, parts: Parts, reach: float) -> Round:
        trim = self._trim(reach)
        blur = self._blur(share * (parts.information or 1)) * trim.leverage
        if share < 1 and blur > _MAX_BLUR * self._crowd:
            parts = parts._replace(information=0.0)
        return Round(share * self._share, self._for_width(parts), self._knots(), trim)

    def _for_width(self, parts: Parts) -> Parts:
        """More covariates make their sums dearer, and leave the baseline's as cheap as before."""
        cheap = (2 / self._start.trim.radius) ** 0.8
        weights = np.multiply(
            parts, Parts(1 / self._need(), cheap, cheap, 1, self._crowd / self._need())
        )
        if self._fits and self._privacy.kind == "laplace":
            weights **= _EVENING
        return Parts(*weights / weights.sum())

    def _need(self) -> float:
        """How much the baseline and the risk set need, against what the constants give them."""
        need = min(max((self._product_noise() / 0.05) ** 0.25, 0.4), 1.2)
        if self._bends:
            return max(need, 0.7)
        return need * (0.6 if self._privacy.kind == "gaussian" else 1)

    def _trim(self, part: float) -> Trim:
        reach = max(part * self._reach, 1)
        # The information may be noisy only as far as the score is.
        most = (0.015 + 0.18 * self._score_noise(_SCORE_SHARE) * self._reach) / self._blur(
            _INFORMATION_SHARE
        )
        if self.ample:
            most = min(most, 0.2 / self._blur(0.004))
        leverage = min(1.5 * reach**2, max(most * part, 1.5))
        return replace(self._start.trim, reach=reach, leverage=leverage)

    def _knots(self) -> int:
        """More as sampling error shrinks, while the product of two noises stays far below it."""
        needed = _needed_knots(self._start.events, self.ample)
        return round(
            max(MIN_KNOTS, min((_PRODUCT_NOISE / self._product_noise()) ** (2 / 3), needed))
        )

    def _noise(self, share: float) -> float:
        """The noise that `share` leaves on a count."""
        return math.sqrt(self._privacy.part(share).noise().variance)

    def _score_noise(self, share: float) -> float:
        """The noise in the score at a reach of 1, in standard errors."""
        return self._noise(share) * self._start.trim.radius / math.sqrt(self._start.events)

    def _product_noise(self) -> float:
        """The baseline's noise times the risk set's at one knot, as a part of the score's error."""
        start = self._start
        product = (
            self._score_noise(_CURVE_SHARE) * self._reach * self._noise(_CURVE_SHARE) / start.events
        )
        spread = math.hypot(1, self._score_noise(_SCORE_SHARE))
        return float(product * start.design.stratum_count**1.5 / spread)

    def _blur(self, share: float) -> float:
        """The noise in the information at a leverage of 1, as a part of it."""
        trim = self._start.trim
        return self._noise(share) * trim.depth * trim.radius**2 / self._start.events
