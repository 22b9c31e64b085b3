"""The two-sample test: do two groups' cumulative hazards differ at any time?"""

from collections.abc import Callable, Iterable

from pydantic import Field

from dpsurv_gateway.analyses import Analysis
from dpsurv_gateway.chains.life_table import Groups
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.errors import InvalidRequest, quoted, unknown
from dpsurv_gateway.estimation.exact_two_sample import prepare_two_sample
from dpsurv_gateway.estimation.risk_table import compared, release_risk_table, risk_table_seconds
from dpsurv_gateway.estimation.two_sample import two_sample_result
from dpsurv_gateway.privacy import Privacy
from dpsurv_gateway.requests import Alpha, Method, Name, Names, Request
from dpsurv_gateway.results import TestResult
from dpsurv_gateway.schema import Schema
from dpsurv_gateway.terms import Factor, parse_factor


class TwoSampleRequest(Request):
    positional = ("by",)

    by: Name = Field(description="The groups: a column with levels, or bands(age, 65).")
    groups: Names | None = Field(None, description="The two levels to compare, if there are more.")
    alpha: Alpha = Field(0.05, description="The chance of rejecting equal hazards wrongly.")
    method: Method = Field(
        "bounded", description="exact is Hung and Yu's procedure; bounded needs far fewer people."
    )

    def columns(self, schema: Schema) -> Iterable[str]:
        return [parse_factor(self.by, schema).column]

    def tallies(self) -> bool:
        return self.method == "bounded"

    def seconds(self, schema: Schema) -> float:
        two = Groups((parse_factor(self.by, schema),), (0, 1))
        return risk_table_seconds(schema, two, self.epsilon, self.method)


def _two_levels(factor: Factor, chosen: tuple[str, ...] | None) -> tuple[int, int]:
    levels = compared(factor)
    if chosen is None and len(levels) > 2:
        raise InvalidRequest(
            f"{quoted(factor.name)} has {len(levels)} levels; choose two, as in "
            f"groups=[{quoted(levels[0])}, {quoted(levels[1])}], or compare all with logrank_test"
        )
    chosen = levels if chosen is None else chosen
    if len(chosen) != 2 or chosen[0] == chosen[1]:
        raise InvalidRequest(f"groups must name two different levels of {quoted(factor.name)}")
    for level in chosen:
        if level not in levels:
            raise InvalidRequest(unknown(f"level of {factor.name}", level, levels))
    return levels.index(chosen[0]), levels.index(chosen[1])


def prepare(
    request: TwoSampleRequest, schema: Schema, privacy: Privacy
) -> Callable[[Rounds], TestResult]:
    factor = parse_factor(request.by, schema)
    levels = _two_levels(factor, request.groups)
    if request.method == "exact":
        return prepare_two_sample(factor, levels, request.alpha, schema, privacy)

    def run(rounds: Rounds) -> TestResult:
        table = release_risk_table(rounds, schema, Groups((factor,), levels))
        return two_sample_result([table.risks()], request.alpha)

    return run


ANALYSIS = Analysis(TwoSampleRequest, TestResult, prepare)
