"""The analyses with NumPy's noise in place of OpenDP's, for simulations on people who are not real.

The statistics, the shares, the scales and all post-processing are the product's. On a small
registry, most of a run is OpenDP's bookkeeping, which this leaves out.
"""

from functools import cached_property
from unittest.mock import patch

import numpy as np

from dpsurv_gateway.chains.bounded_sum import lattice_total
from dpsurv_gateway.chains.cohort import cohort_space
from dpsurv_gateway.chains.rounds import Noisy, NoisySum, Rounds
from dpsurv_gateway.privacy import Privacy
from dpsurv_gateway.query import Query

_RNG = np.random.default_rng()


class NumpyRounds(Rounds):
    def __init__(self, cohort, schema, privacy):
        self._cohort, self._schema = cohort, schema
        self.privacy = privacy
        self.remaining = 1.0

    @cached_property
    def space(self):
        return cohort_space(self._schema)

    def release(self, statistic, share):
        return self._noisy(statistic(self._cohort), statistic.map(1), share)

    def sum(self, summand, share):
        total = lattice_total(self._cohort, summand, self.privacy.norm) * summand.step
        values, noise = self._noisy(total, summand.bound, share)
        return NoisySum(np.split(values, np.cumsum(summand.sizes)[:-1]), noise)

    def _noisy(self, exact, sensitivity, share):
        self.remaining -= share
        assert share > 0 and self.remaining > -1e-12, "OpenDP's filter would refuse this round"
        noise = self.privacy.part(share).noise(sensitivity)
        draw = _RNG.laplace if noise.kind == "laplace" else _RNG.normal
        return Noisy(draw(np.array(exact, np.float64, ndmin=1), noise.scale), noise)


def _build(query):
    privacy = Privacy(query.price.noise, query.price.loss)
    procedure = query.analysis.prepare(query.request, query.cohort_schema, privacy)
    return lambda cohort: procedure(NumpyRounds(cohort, query.cohort_schema, privacy))


def numpy_noise():
    """A context in which every analysis in this process draws its noise from NumPy."""
    return patch.object(Query, "build", _build)
