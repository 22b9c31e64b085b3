"""The analyses: one module each, with a request model, a result model and an `ANALYSIS`.

A module listed in `CATALOG` reaches Python, the command line and HTTP with no further code.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from opendp.mod import Measurement

    from dpsurv_gateway.chains.rounds import Rounds
    from dpsurv_gateway.privacy import Privacy
    from dpsurv_gateway.requests import Request
    from dpsurv_gateway.results import Result
    from dpsurv_gateway.schema import Schema

# Summaries stand here so that listing the analyses imports none of them.
CATALOG = {
    "logrank_test": "Log-rank test between groups.",
    "two_sample_test": "Test whether two groups' cumulative hazards differ at any time.",
    "score_test": "Cox score test of given coefficients.",
    "likelihood_ratio_test": "Cox likelihood-ratio test between two sets of coefficients.",
    "cox": "Cox regression: hazard ratios with intervals.",
    "kaplan_meier": "Survival curves with intervals.",
    "nelson_aalen": "Cumulative hazard curves with intervals.",
    "cumulative_incidence": "Cumulative incidence under competing risks.",
    "describe": "The noisy baseline table.",
    "site_curve": "One site's part of a test across sites.",
}

Q = TypeVar("Q", bound="Request")
R = TypeVar("R", bound="Result")


@dataclass(frozen=True)
class Analysis(Generic[Q, R]):
    """`prepare` sees public values only, and raises any `InvalidRequest` before the charge.

    It returns the procedure that turns rounds of noisy values into the result. That procedure
    must not raise: by the time it runs, the budget is spent.
    """

    request: type[Q]
    result: type[R]
    prepare: Callable[[Q, Schema, Privacy], Callable[[Rounds], R]]

    def measurement(self, request: Q, schema: Schema, privacy: Privacy) -> Measurement:
        """The OpenDP measurement from a `Cohort` to the result."""
        from dpsurv_gateway.chains.cohort import cohort_space
        from dpsurv_gateway.chains.rounds import make_rounds

        return make_rounds(*cohort_space(schema), privacy, self.prepare(request, schema, privacy))


def load(name: str) -> Analysis[Any, Any]:
    from dpsurv_gateway.errors import InvalidRequest, unknown

    if name not in CATALOG:
        raise InvalidRequest(unknown("analysis", name, CATALOG))
    analysis: Analysis[Any, Any] = import_module(f"{__name__}.{name}").ANALYSIS
    return analysis
