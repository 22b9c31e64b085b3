"""The Cox likelihood-ratio test between two sets of coefficients."""

from collections.abc import Callable, Iterable

import numpy as np
from pydantic import Field

from dpsurv_gateway.analyses import Analysis
from dpsurv_gateway.chains.follow_up import Design
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.errors import InvalidRequest, quoted
from dpsurv_gateway.estimation import cox_request
from dpsurv_gateway.estimation.cox_request import Coefficients, coefficients, in_words, on_box
from dpsurv_gateway.estimation.cox_schedule import is_ample
from dpsurv_gateway.estimation.cox_tests import MAX_NODES, likelihood_ratio_test
from dpsurv_gateway.privacy import Privacy
from dpsurv_gateway.requests import Alpha, Method, Request
from dpsurv_gateway.results import TestResult
from dpsurv_gateway.schema import Schema

# Two hypotheses whose log hazard ratios differ by less than this, bound to bound, are the same.
_SAME = 1e-9


class LikelihoodRatioRequest(Request):
    beta0: Coefficients = Field(
        description="The null hypothesis: each term's log hazard ratio per unit."
    )
    beta1: Coefficients = Field(description="The alternative, for the same terms.")
    alpha: Alpha | None = Field(
        None, description="The level of the test. Without it, the likelier hypothesis is chosen."
    )
    method: Method = Field(
        "bounded", description="exact adds noise to the classical statistic and needs more people."
    )

    def columns(self, schema: Schema) -> Iterable[str]:
        return [term.variable.column for term in coefficients(self.beta0, schema)]

    def seconds(self, schema: Schema) -> float:
        design = Design(schema, tuple(coefficients(self.beta0, schema)))
        points = MAX_NODES + 1 if is_ample(cox_request.strongest(self)) else 1
        return points * cox_request.seconds(self, design, 1, fits=False)


def prepare(
    request: LikelihoodRatioRequest, schema: Schema, privacy: Privacy
) -> Callable[[Rounds], TestResult]:
    null, other = coefficients(request.beta0, schema), coefficients(request.beta1, schema)
    if unmatched := [term for term in null | other if (term in null) != (term in other)]:
        raise InvalidRequest(
            f"beta0 and beta1 must name the same terms; only one names {quoted(unmatched[0].name)}"
        )
    design = Design(schema, tuple(null))
    beta0, beta1 = on_box(design, null), on_box(design, other)
    if np.abs(beta1 - beta0).max() < _SAME:
        raise InvalidRequest("beta0 and beta1 are the same; change a coefficient in one of them")
    if request.method == "exact":
        from dpsurv_gateway.estimation.exact_cox import prepare_likelihood_ratio

        first, second = list(null.values()), [other[term] for term in null]
        return prepare_likelihood_ratio(design.terms, first, second, request.alpha, schema, privacy)

    def run(rounds: Rounds) -> TestResult:
        outcome = likelihood_ratio_test(rounds, design, beta0, beta1, request.alpha)
        test = "Cox likelihood-ratio test"
        return cox_request.bounded_result(test, in_words(null), request.alpha, outcome)

    return run


ANALYSIS = Analysis(LikelihoodRatioRequest, TestResult, prepare)
