"""Cumulative hazard curves."""

from typing import ClassVar

import numpy as np

from dpsurv_gateway.analyses import Analysis
from dpsurv_gateway.analyses.curves import CurveRequest, CurveResult
from dpsurv_gateway.estimation.curves import Band


class NelsonAalen(CurveResult):
    name: ClassVar[str] = "Nelson-Aalen cumulative hazard"
    quantity: ClassVar[str] = "cumulative_hazard"

    def _from_incidence(self, band: Band) -> Band:
        """Tied events are counted one after another, as Fleming and Harrington do.

        The sum of their increments is then minus the log of survival, to within one person.
        """
        with np.errstate(divide="ignore"):
            return Band(*(-np.log1p(-incidence) for incidence in band))


ANALYSIS = Analysis(CurveRequest, NelsonAalen, NelsonAalen.prepare)
