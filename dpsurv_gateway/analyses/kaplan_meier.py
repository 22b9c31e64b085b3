"""Survival curves."""

from typing import ClassVar

from dpsurv_gateway.analyses import Analysis
from dpsurv_gateway.analyses.curves import CurveRequest, CurveResult
from dpsurv_gateway.estimation.curves import Band


class KaplanMeier(CurveResult):
    name: ClassVar[str] = "Kaplan-Meier survival"
    quantity: ClassVar[str] = "survival"

    def _from_incidence(self, band: Band) -> Band:
        return Band(1 - band.value, 1 - band.upper, 1 - band.lower)


ANALYSIS = Analysis(CurveRequest, KaplanMeier, KaplanMeier.prepare)
