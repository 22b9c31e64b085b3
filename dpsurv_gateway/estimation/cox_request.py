"""What the three Cox analyses share on the public side: coefficients, wording and time."""

from collections.abc import Mapping
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.follow_up import Design
from dpsurv_gateway.errors import InvalidRequest, quoted
from dpsurv_gateway.estimation.cox_schedule import most_rounds
from dpsurv_gateway.estimation.cox_tests import Outcome
from dpsurv_gateway.privacy import Privacy
from dpsurv_gateway.requests import Finite, Name, Request
from dpsurv_gateway.results import TestResult
from dpsurv_gateway.schema import Schema
from dpsurv_gateway.terms import MAX_TERMS, Term, parse_terms

Coefficients: TypeAlias = Annotated[dict[Name, Finite], Field(min_length=1, max_length=MAX_TERMS)]

TIES = "tied exits are spread over their unit of time"
GRID = "a baseline hazard smoothed on knots at private quantiles of the event times"
# A log hazard ratio this large between a term's bounds is a mistake of units.
MAX_LOG_RATIO = 500.0
# What a round costs apart from its people, and what each noisy number adds to it.
_ROUND_SECONDS, _NOISE_SECONDS = 0.004, 15e-6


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
    return np.array(
        [beta.get(t, 0.0) * half for t, half in zip(design.terms, design.half_widths, strict=True)]
    )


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


def seconds(request: Request, design: Design, covariates: int, *, fits: bool) -> float:
    """Twice the processor time of the longest schedule, from measured costs."""
    schema, terms, strata = design.schema, len(design.terms), design.stratum_count
    millions = schema.max_people / 1e6 * (1 + 0.5 * (strata > 1) + 0.3 * schema.delayed_entry)
    # The scout, the looks at the covariates, and the round for a variance or for the tails.
    total = 6 * _ROUND_SECONDS + millions * (0.12 + 0.04 * terms + 0.001 * terms * covariates)
    for knots in most_rounds(strongest(request), schema.max_people, fits=fits):
        curves = knots * (2 + covariates)
        values = curves + covariates * (covariates + 3) / 2
        total += _ROUND_SECONDS + _NOISE_SECONDS * (values + strata * (curves + 10))
        # Values cost more once a chunk of them has outgrown the processor's cache.
        total += millions * (0.05 + 0.01 * terms + values * min(0.002 + values / 20_000, 0.016))
    return 2 * total


def strongest(request: Request) -> Privacy:
    """The least noise that a request can buy, wherever that changes the number of rounds."""
    return Privacy("laplace", float(request.epsilon))
