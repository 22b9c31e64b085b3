"""Several adaptive rounds of noise as one OpenDP measurement, priced before it runs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from opendp.combinators import make_fully_adaptive_composition, make_privacy_filter
from opendp.core import new_function
from opendp.measurements import then_gaussian, then_laplace
from opendp.measures import max_divergence, zero_concentrated_divergence
from opendp.mod import Domain, Measurement, Metric, Transformation, _PartialConstructor

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.bounded_sum import Summand, make_bounded_sum
from dpsurv_gateway.privacy import Noise, Privacy

# OpenDP rounds each map and each running total up. Spending this much less absorbs both.
_SHAVE = 1 - 1e-12


class Noisy(NamedTuple):
    """A noisy statistic, flattened, and the noise on each element."""

    values: Floats
    noise: Noise


class NoisySum(NamedTuple):
    """A noisy bounded sum, block by block in the summand's units, and the noise on each element."""

    blocks: list[Floats]
    noise: Noise


class Rounds:
    """An analysis's only way to the cohort: it names a statistic and gets it back with noise.

    A share is a fraction of `privacy`. OpenDP's filter refuses any round past the whole.
    """

    def __init__(
        self, ask: Callable[[Measurement], Any], space: tuple[Domain, Metric], privacy: Privacy
    ) -> None:
        self._ask = ask
        self.space = space
        self.privacy = privacy
        self.remaining = 1.0

    def release(self, statistic: Transformation, share: float) -> Noisy:
        """Release a transformation of `space` whose output metric suits this kind of noise."""
        noise = self.privacy.part(share * _SHAVE).noise(statistic.map(1))
        then_noise = then_laplace if noise.kind == "laplace" else then_gaussian
        values = self._ask(statistic >> then_noise(noise.scale))
        self.remaining -= share
        return Noisy(np.array(values, np.float64, ndmin=1), noise)

    def sum(self, summand: Summand, share: float) -> NoisySum:
        """Release a bounded sum, in L1 for Laplace noise and L2 for Gaussian."""
        steps, noise = self.release(
            make_bounded_sum(*self.space, summand, self.privacy.norm), share
        )
        blocks = np.split(steps * summand.step, np.cumsum(summand.sizes)[:-1])
        return NoisySum(blocks, Noise(noise.kind, noise.scale * summand.step))


def make_rounds(
    input_domain: Domain, input_metric: Metric, privacy: Privacy, drive: Callable[[Rounds], object]
) -> Measurement:
    """The measurement that returns what `drive` does, and costs `privacy` for one person."""
    measure = max_divergence() if privacy.kind == "laplace" else zero_concentrated_divergence()
    odometer = make_fully_adaptive_composition(input_domain, input_metric, measure)
    measurement: Measurement = make_privacy_filter(odometer, 1, privacy.amount) >> new_function(
        lambda queryable: drive(Rounds(queryable, (input_domain, input_metric), privacy)),
        TO="ExtrinsicObject",
    )
    return measurement


def then_rounds(privacy: Privacy, drive: Callable[[Rounds], object]) -> _PartialConstructor:
    """`make_rounds`, for chaining with `>>`."""
    return _PartialConstructor(lambda domain, metric: make_rounds(domain, metric, privacy, drive))
