"""The log-rank test between groups: stratified, for trend, and with delayed entry."""

from collections.abc import Callable, Iterable
from typing import Literal

from pydantic import Field

from dpsurv_gateway.analyses import Analysis
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.estimation.logrank import logrank_contrasts, logrank_result
from dpsurv_gateway.estimation.risk_table import (
    compared,
    crossed,
    release_risk_table,
    risk_table_seconds,
)
from dpsurv_gateway.privacy import Privacy
from dpsurv_gateway.requests import Alpha, Name, Names, Request
from dpsurv_gateway.results import TestResult
from dpsurv_gateway.schema import Schema
from dpsurv_gateway.terms import parse_factor


class LogrankRequest(Request):
    positional = ("by",)

    by: Name = Field(description="The groups: a column with levels, or bands(age, 50, 65).")
    strata: Names = Field((), description="Compare the groups only within the levels of these.")
    trend: bool = Field(False, description="Test for a trend over the levels in their order.")
    alpha: Alpha = Field(0.05, description="The chance of rejecting equal hazards wrongly.")
    method: Literal["bounded"] = Field("bounded", description="This test has no exact method.")

    def columns(self, schema: Schema) -> Iterable[str]:
        return [factor.column for factor in crossed((self.by, *self.strata), schema).factors]

    def tallies(self) -> bool:
        return self.method == "bounded"

    def seconds(self, schema: Schema) -> float:
        return risk_table_seconds(schema, crossed((*self.strata, self.by), schema), self.epsilon)


def prepare(
    request: LogrankRequest, schema: Schema, privacy: Privacy
) -> Callable[[Rounds], TestResult]:
    cells = crossed((*request.strata, request.by), schema)
    strata = len(cells) // len(compared(parse_factor(request.by, schema)))

    def run(rounds: Rounds) -> TestResult:
        risks = release_risk_table(rounds, schema, cells, stratified=strata > 1).risks()
        contrasts = logrank_contrasts([risks], strata, request.trend)
        return logrank_result(contrasts, request.alpha, request.trend, bool(request.strata))

    return run


ANALYSIS = Analysis(LogrankRequest, TestResult, prepare)
