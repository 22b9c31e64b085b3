"""The chance of the event by each time, when other events can come first."""

from typing import ClassVar

from dpsurv_gateway.analyses import Analysis
from dpsurv_gateway.analyses.curves import CurveRequest, CurveResult
from dpsurv_gateway.estimation.curves import Band, Margins


class CumulativeIncidence(CurveResult):
    name: ClassVar[str] = "Aalen-Johansen cumulative incidence"
    quantity: ClassVar[str] = "incidence"
    keeps_competing_apart: ClassVar[bool] = True

    def _from_incidence(self, band: Band) -> Band:
        return band

    def _restricted_mean(self, area: Margins, tau: float) -> Margins:
        return area


ANALYSIS = Analysis(CurveRequest, CumulativeIncidence, CumulativeIncidence.prepare)
