"""The Cox score test of given coefficients, optionally adjusted for other terms."""

from collections.abc import Callable, Iterable

import numpy as np
from pydantic import Field

from dpsurv_gateway.analyses import Analysis
from dpsurv_gateway.chains.follow_up import Design
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.estimation import cox_request
from dpsurv_gateway.estimation.cox_request import Coefficients, coefficients, in_words, on_box
from dpsurv_gateway.estimation.cox_tests import score_test
from dpsurv_gateway.privacy import Privacy
from dpsurv_gateway.requests import Alpha, Method, Names, Request
from dpsurv_gateway.results import TestResult
from dpsurv_gateway.schema import Schema
from dpsurv_gateway.terms import parse_terms


class ScoreRequest(Request):
    beta0: Coefficients = Field(
        description="The null hypothesis: each tested term's log hazard ratio per unit."
    )
    adjust: Names = Field((), description="Terms to adjust for. Their coefficients stay private.")
    alpha: Alpha = Field(0.05, description="The level of the test.")
    method: Method = Field(
        "bounded", description="exact adds noise to the classical statistic and needs more people."
    )

    def design(self, schema: Schema) -> Design:
        return Design(schema, parse_terms((*self.beta0, *self.adjust), schema))

    def columns(self, schema: Schema) -> Iterable[str]:
        return [term.variable.column for term in self.design(schema).terms]

    def seconds(self, schema: Schema) -> float:
        design = self.design(schema)
        return cox_request.seconds(self, design, len(design.terms), fits=bool(self.adjust))


def prepare(
    request: ScoreRequest, schema: Schema, privacy: Privacy
) -> Callable[[Rounds], TestResult]:
    null = coefficients(request.beta0, schema)
    if request.method == "exact":
        from dpsurv_gateway.estimation.exact_cox import prepare_score

        if request.adjust:
            raise InvalidRequest('method="exact" cannot adjust; use method="bounded"')
        return prepare_score(list(null), list(null.values()), request.alpha, schema, privacy)
    design = request.design(schema)
    free = np.array([term not in null for term in design.terms])
    words = in_words(null) + (f", adjusted for {', '.join(request.adjust)}" if free.any() else "")

    def run(rounds: Rounds) -> TestResult:
        outcome = score_test(rounds, design, on_box(design, null), free, request.alpha)
        return cox_request.bounded_result("Cox score test", words, request.alpha, outcome)

    return run


ANALYSIS = Analysis(ScoreRequest, TestResult, prepare)
