"""Cox regression: hazard ratios, with intervals and p-values that include the noise."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from dpsurv_gateway import display
from dpsurv_gateway.analyses import Analysis
from dpsurv_gateway.arrays import Flags
from dpsurv_gateway.chains.follow_up import Design
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.errors import InvalidRequest, quoted
from dpsurv_gateway.estimation import cox_request
from dpsurv_gateway.estimation.cox_fit import Fit, fit
from dpsurv_gateway.estimation.cox_null import Null
from dpsurv_gateway.privacy import NoiseKind, Privacy
from dpsurv_gateway.requests import Names, Request
from dpsurv_gateway.results import Result
from dpsurv_gateway.schema import Public, Schema
from dpsurv_gateway.terms import Factor, parse_factor, parse_terms

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_STRATA = 200
_MAX_EXPONENT = 700.0
# A note says so when noise is more than this part of a coefficient's variance.
_MOSTLY_NOISE = 0.5


class CoxRequest(Request):
    positional = ("terms",)

    terms: Names = Field(
        description="The model: columns, or log(x), log1p(x) and bands(x, CUT, ...) of them."
    )
    strata: Names = Field((), description="Groups that each have their own baseline hazard.")
    level: Annotated[float, Field(ge=0.5, le=0.999)] = Field(
        0.95, description="The confidence level of the intervals."
    )

    def design(self, schema: Schema) -> Design:
        terms = parse_terms(self.terms, schema)
        strata = tuple(dict.fromkeys(parse_factor(name, schema) for name in self.strata))
        if not terms:
            raise InvalidRequest("the model has no terms; name a number or a column with levels")
        for factor in strata:
            if any(term.variable == factor for term in terms):
                raise InvalidRequest(
                    f"{quoted(factor.name)} is both a term and a stratum; drop one"
                )
        for variable, named in Counter(term.variable for term in terms).items():
            if isinstance(variable, Factor) and named == len(variable.levels):
                raise InvalidRequest(
                    f"the terms name every level of {quoted(variable.name)}; leave one out as "
                    "the reference"
                )
        design = Design(schema, terms, strata)
        if design.stratum_count > MAX_STRATA:
            raise InvalidRequest(
                f"the strata cross into {design.stratum_count} groups; the limit is {MAX_STRATA}"
            )
        return design

    def columns(self, schema: Schema) -> Iterable[str]:
        design = self.design(schema)
        return [v.column for v in (*(term.variable for term in design.terms), *design.strata)]

    def seconds(self, schema: Schema) -> float:
        design = self.design(schema)
        return cox_request.seconds(self, design, len(design.terms), fits=True)


class Coefficient(Public):
    """One term, per unit as declared. What the release cannot determine or bound is None."""

    term: str
    coef: float | None = None
    se: float | None = None
    hazard_ratio: float | None = None
    lower: float | None = None
    upper: float | None = None
    p_value: float | None = None


class JointTest(Public):
    """The Wald test that no level of a categorical variable differs from its reference."""

    variable: str
    df: int
    statistic: float | None = None
    p_value: float | None = None


class CoxResult(Result):
    coefficients: tuple[Coefficient, ...]
    joint_tests: tuple[JointTest, ...]
    strata: tuple[str, ...]
    level: float
    converged: bool

    def title(self) -> str:
        return "Cox regression"

    def finding(self) -> str:
        return f"Hazard ratios with {100 * self.level:g}% intervals that include the privacy noise."

    def rows(self) -> list[dict[str, object]]:
        return [coefficient.model_dump() for coefficient in self.coefficients]

    def tables(self) -> dict[str, display.Rows]:
        # With two levels, the joint test repeats the term's own.
        joint = [test.model_dump() for test in self.joint_tests if test.df > 1]
        return {"": self.rows()} | ({"Joint tests": joint} if joint else {})

    def estimator(self) -> str:
        strata = f" stratified by {', '.join(self.strata)}" if self.strata else ""
        return (
            f"Cox regression{strata} with bounded influence, and Wald intervals that include the "
            f"noise (ties: {cox_request.TIES}; grid: {cox_request.GRID})"
        )

    def plot(self) -> "Figure":
        """A forest plot of the hazard ratios."""
        from dpsurv_gateway import plots

        estimates = [
            plots.Estimate(c.term, c.hazard_ratio, c.lower, c.upper, c.p_value)
            for c in self.coefficients
        ]
        return plots.forest(self, estimates, level=self.level)


def prepare(request: CoxRequest, schema: Schema, privacy: Privacy) -> Callable[[Rounds], CoxResult]:
    design = request.design(schema)

    def run(rounds: Rounds) -> CoxResult:
        found = fit(rounds, design)
        return CoxResult(
            coefficients=tuple(_coefficients(design, found, privacy.kind, request.level)),
            joint_tests=tuple(_joint_tests(design, found, privacy.kind)),
            strata=tuple(factor.name for factor in design.strata),
            level=request.level,
            converged=found.converged,
            notes=tuple(_notes(design, found)),
        )

    return run


def _null(found: Fit, kind: NoiseKind, positions: list[int]) -> Null:
    noise = float(np.mean(found.noise[positions] / np.diag(found.covariance)[positions]))
    return Null(len(positions), kind, 1 - noise, 0.0, noise)


def _ratio(log_ratio: float) -> float | None:
    return math.exp(log_ratio) if log_ratio < _MAX_EXPONENT else None


def _coefficients(
    design: Design, found: Fit, kind: NoiseKind, level: float
) -> Iterator[Coefficient]:
    for position, (term, unit) in enumerate(zip(design.terms, design.half_widths, strict=True)):
        if not found.determined[position]:
            yield Coefficient(term=term.name)
            continue
        coef = found.beta[position] / unit
        se = math.sqrt(found.covariance[position, position]) / unit
        null = _null(found, kind, [position])
        margin = se * math.sqrt(null.threshold(1 - level))
        yield Coefficient(
            term=term.name,
            coef=coef,
            se=se,
            hazard_ratio=_ratio(coef),
            lower=_ratio(coef - margin),
            upper=_ratio(coef + margin),
            p_value=null.p_value((coef / se) ** 2),
        )


def _joint_tests(design: Design, found: Fit, kind: NoiseKind) -> Iterator[JointTest]:
    variables = dict.fromkeys(term.variable for term in design.terms)
    for factor in (variable for variable in variables if isinstance(variable, Factor)):
        levels = [
            position
            for position, term in enumerate(design.terms)
            if term.variable == factor and found.determined[position]
        ]
        if not levels:
            yield JointTest(variable=factor.name, df=0)
            continue
        beta, covariance = found.beta[levels], found.covariance[np.ix_(levels, levels)]
        statistic = float(beta @ np.linalg.solve(covariance, beta))
        p_value = _null(found, kind, levels).p_value(statistic)
        yield JointTest(variable=factor.name, df=len(levels), statistic=statistic, p_value=p_value)


def _notes(design: Design, found: Fit) -> Iterator[str]:
    def names(chosen: Flags) -> str:
        return ", ".join(design.terms[position].name for position in np.flatnonzero(chosen))

    if not found.determined.all():
        yield (
            f"At this epsilon the data do not determine {names(~found.determined)}, so the "
            "interval is unbounded. There may be few events, a rare level, a constant covariate "
            "or collinear terms. Try fewer terms or a larger epsilon."
        )
    elif not found.converged:
        yield "The fit had not converged when its budget ran out. The intervals allow for that."
    noisy = found.determined & (found.noise > _MOSTLY_NOISE * np.diag(found.covariance))
    if noisy.any():
        yield (
            f"Privacy noise outweighs sampling error for {names(noisy)}. A larger epsilon, or "
            "fewer terms and strata, would narrow the interval."
        )
    if found.skewed.any():
        yield (
            f"People far out in the long tail of {names(found.skewed)} were given less weight, "
            "and the interval is widened for what they might change. log(), log1p() or bands() "
            "of such a term usually gives a narrower one."
        )


ANALYSIS = Analysis(CoxRequest, CoxResult, prepare)
