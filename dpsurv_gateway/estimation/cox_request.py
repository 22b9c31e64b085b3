"""What the three Cox analyses share on the public side: coefficients, wording and time."""

from collections.abc import Mapping
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.follow_up import Design
from dpsurv_gateway.errors import InvalidRequest, quoted
from dpsurv_gateway.estimation.cox_tests import Outcome
from dpsurv_gateway.requests import Finite, Name
from dpsurv_gateway.results import TestResult
from dpsurv_gateway.schema import Schema
from dpsurv_gateway.terms import MAX_TERMS, Term, parse_terms

Coefficients: TypeAlias = Annotated[dict[Name, Finite], Field(min_length=1, max_length=MAX_TERMS)]

TIES = "tied exits are spread over their unit of time"
GRID = "a baseline hazard smoothed on knots at private quantiles of the event times"
# A log hazard ratio this large between a term's bounds is a mistake of units.
MAX_LOG_RATIO = 500.0


def coefficients(named: Mapping[str, float], schema: Schema) -> dict[Term, float]:
    """Each term's coefficient. A bare factor gives its value to every level after the first."""
    if not parse_terms(named, schema):
        raise InvalidRequest("the model has no terms; name a number or a column with two levels")
    found = {term: value for name, value in named.items() for term in parse_terms([name], schema)}
    for term, value in found.items():
        low, high = term.bounds
        if abs(value) * (high - low) > MAX_LOG_RATIO:
            raise InvalidRequest(
                f"the coefficient {value:g} for {quoted(term.name)} is a hazard ratio above "
                f"e^{MAX_LOG_RATIO:g} between its bounds; give a log hazard ratio per unit"
            )
    return found


def on_box(design: Design, beta: Mapping[Term, float]) -> Floats:
    """Coefficients per half of each term's declared range; 0 for a term not in `beta`."""
    return design.half_widths * np.array([beta.get(term, 0.0) for term in design.terms])


def in_words(beta: Mapping[Term, float]) -> str:
    return ", ".join(f"{term.name} = {value:g}" for term, value in beta.items())


def bounded_result(test: str, null: str, alpha: float | None, outcome: Outcome) -> TestResult:
    return TestResult(
        test=test,
        method="bounded",
        reject=outcome.statistic > outcome.threshold,
        alpha=alpha,
        ties=TIES,
        grid=GRID,
        null_hypothesis=null,
        **outcome._asdict(),
    )


def seconds(schema: Schema, terms: int, covariates: int, rounds: int, strata: int = 1) -> float:
    """Twice the processor time of `rounds` of moments, and of the lighter rounds around them."""
    return 0.05 + (0.1 + rounds * (0.1 + 0.01 * covariates**2)) * schema.max_people / 1e6
