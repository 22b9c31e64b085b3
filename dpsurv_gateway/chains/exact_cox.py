"""The classical Cox statistics as OpenDP transformations. docs/proofs.md proves each map.

Ties are Breslow's, a competing event is a censoring, and a person who lacks a covariate is left
out. Coefficients are per declared unit. Norms are taken with each term rescaled to [0, 1].
Below, N is `max_people`, k the largest hazard ratio between two people that the bounds allow,
and S = k log(1 + N / k).
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from opendp.domains import atom_domain
from opendp.metrics import absolute_distance
from opendp.mod import Domain, Metric, Transformation, _PartialConstructor
from opendp.transformations import make_user_transformation

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.bounded_sum import CHUNK
from dpsurv_gateway.chains.cohort import People, schema_of
from dpsurv_gateway.chains.covariates import design
from dpsurv_gateway.chains.risk_sets import RiskSets, guarded, require_exact, stability
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.schema import Schema
from dpsurv_gateway.terms import MAX_TERMS, Term

# The limit on log k. The likelihood ratio sums exponentials of up to twice this.
MAX_LOG_HAZARD_RATIO = 300
# Hypotheses closer than this, in log hazard ratio, are the same for any purpose.
MIN_SEPARATION = 1e-9


class CoxModel:
    """Terms under a schema: the public geometry from which every sensitivity follows.

    A person has at most one level of a factor, so each variable's rescaled terms lie in a simplex.
    For a number or a two-level factor that is [0, 1], and their product is the unit box.
    """

    def __init__(self, schema: Schema, terms: Sequence[Term]) -> None:
        require_exact(schema)
        if not 1 <= len(set(terms)) == len(terms) <= MAX_TERMS:
            raise InvalidRequest(f"the model needs from 1 to {MAX_TERMS} distinct terms")
        self.schema, self.terms = schema, tuple(terms)
        self._variables = [
            [position for position, term in enumerate(terms) if term.variable == variable]
            for variable in dict.fromkeys(term.variable for term in terms)
        ]
        self.squared_diameter = sum(min(2, len(positions)) for positions in self._variables)

    def rescaled(self, beta: Sequence[float]) -> Floats:
        """`beta` for the rescaled terms. Refused if the hazard ratios it allows would overflow."""
        if len(beta) != len(self.terms):
            raise InvalidRequest(f"give one coefficient for each of the {len(self.terms)} terms")
        widths = [term.bounds[1] - term.bounds[0] for term in self.terms]
        scaled = np.array([float(b) * width for b, width in zip(beta, widths, strict=True)])
        if not np.isfinite(scaled).all() or self.span(scaled) > MAX_LOG_HAZARD_RATIO:
            raise InvalidRequest(
                f"these coefficients allow a hazard ratio above exp({MAX_LOG_HAZARD_RATIO}) within "
                'the declared bounds, which method="exact" cannot compute; check that each is a '
                "log hazard ratio per unit of its column"
            )
        return scaled

    def lowest(self, scaled: Floats) -> float:
        """The least value of `scaled` . x that a person can have."""
        return sum(min(0.0, float(scaled[positions].min())) for positions in self._variables)

    def span(self, scaled: Floats) -> float:
        """The range of `scaled` . x over all possible people."""
        return -self.lowest(-scaled) - self.lowest(scaled)

    def influence(self, *scaled: Floats) -> float:
        """S: a bound on one person's shares of the risk set, summed over others' events."""
        k = math.exp(max(map(self.span, scaled)))
        return k * math.log1p(self.schema.max_people / k)

    def contrast(self, null: Floats, alternative: Floats) -> Floats:
        """The step between two rescaled hypotheses. Refused if they are the same."""
        if self.span(alternative - null) < MIN_SEPARATION:
            raise InvalidRequest("beta0 and beta1 are the same hypothesis; change one of them")
        return alternative - null


class _WeightedRiskSets:
    """People's rescaled covariates, and means over each risk set weighted by the hazard."""

    def __init__(self, people: People, model: CoxModel, scaled: Floats) -> None:
        columns = {term.variable.column for term in model.terms}
        self._model = model
        self._sets = RiskSets(people, columns, model.schema.horizon)
        self.x = np.empty((len(model.terms), len(people)))
        for index, chunk in enumerate(people.chunks(CHUNK)):
            part = self.x[:, index * CHUNK : (index + 1) * CHUNK]
            part[:] = design(chunk, model.terms)[:, : part.shape[1]]
        for row, (low, high) in zip(self.x, (term.bounds for term in model.terms), strict=True):
            np.fmin(np.fmax((row - low) / (high - low), 0), 1, out=row)
        self._weights = np.exp(-self.above_lowest(-scaled)) * self._sets.included
        # Where nobody is at risk there is no event either, and the mean reads as 0.
        self._totals = np.maximum(self._sets.at_risk(self._weights), np.finfo(np.float64).tiny)
        self.events = self._sets.exits(self._sets.event)

    def above_lowest(self, scaled: Floats) -> Floats:
        """Each person's `scaled` . x, shifted to start from 0."""
        linear = np.einsum("i,ij->j", scaled, self.x)
        shifted: Floats = np.maximum(linear - self._model.lowest(scaled), 0)
        return shifted

    def mean(self, values: Floats) -> Floats:
        return self._sets.at_risk(self._weights * values) / self._totals

    def excess(self, observed: Floats, expected: Floats) -> float:
        """Over all events: the person's `observed` value, less what is `expected` at that time."""
        return float((observed * self._sets.event).sum() - (self.events * expected).sum())

    def variances(self) -> Iterator[Floats]:
        return (self.mean(row * row) - self.mean(row) ** 2 for row in self.x)


def make_log_likelihood_ratio(
    input_domain: Domain,
    input_metric: Metric,
    terms: Sequence[Term],
    beta0: Sequence[float],
    beta1: Sequence[float],
) -> Transformation:
    """The log partial likelihood at `beta1`, less that at `beta0`.

    Stability: R (1 + S) for each person, plus rounding. R is the range of (beta1 - beta0) . z,
    and k is the larger of the two hypotheses'.
    """
    model = CoxModel(schema_of(input_domain, input_metric), terms)
    null, alternative = model.rescaled(beta0), model.rescaled(beta1)
    contrast = model.contrast(null, alternative)
    span = model.span(contrast)

    def ratio(people: People) -> float:
        sets = _WeightedRiskSets(people, model, null)
        gain = sets.above_lowest(contrast)
        # Written with log1p and expm1, the rounding error shrinks with the contrast.
        return sets.excess(gain, np.log1p(sets.mean(np.expm1(gain))))

    per_person = span * (1 + model.influence(null, alternative))
    return _make_number(input_domain, input_metric, ratio, per_person, span)


def make_score_norm(
    input_domain: Domain, input_metric: Metric, terms: Sequence[Term], beta: Sequence[float]
) -> Transformation:
    """The L2 norm of the score at `beta`.

    Stability: D (1 + S) for each person, plus rounding. D is the diameter of the rescaled terms.
    """
    model = CoxModel(schema_of(input_domain, input_metric), terms)
    scaled = model.rescaled(beta)

    def norm(people: People) -> float:
        sets = _WeightedRiskSets(people, model, scaled)
        return math.hypot(*(sets.excess(row, sets.mean(row)) for row in sets.x))

    per_person = math.sqrt(model.squared_diameter) * (1 + model.influence(scaled))
    return _make_number(input_domain, input_metric, norm, per_person, math.sqrt(len(terms)))


def make_information_trace(
    input_domain: Domain, input_metric: Metric, terms: Sequence[Term], beta: Sequence[float]
) -> Transformation:
    """The trace of the observed information at `beta`.

    Stability: V + D^2 S for each person, plus rounding. V bounds the total variance of the
    rescaled terms, and is D^2 / 4 on the unit box.
    """
    model = CoxModel(schema_of(input_domain, input_metric), terms)
    scaled = model.rescaled(beta)

    def trace(people: People) -> float:
        sets = _WeightedRiskSets(people, model, scaled)
        return float(sum((sets.events * variance).sum() for variance in sets.variances()))

    largest_variance = min(len(terms) / 4, model.squared_diameter / 2)
    per_person = largest_variance + model.squared_diameter * model.influence(scaled)
    return _make_number(input_domain, input_metric, trace, per_person, len(terms))


def then_log_likelihood_ratio(
    terms: Sequence[Term], beta0: Sequence[float], beta1: Sequence[float]
) -> _PartialConstructor:
    """`make_log_likelihood_ratio`, for chaining with `>>`."""
    return _PartialConstructor(
        lambda domain, metric: make_log_likelihood_ratio(domain, metric, terms, beta0, beta1)
    )


def then_score_norm(terms: Sequence[Term], beta: Sequence[float]) -> _PartialConstructor:
    """`make_score_norm`, for chaining with `>>`."""
    return _PartialConstructor(lambda domain, metric: make_score_norm(domain, metric, terms, beta))


def then_information_trace(terms: Sequence[Term], beta: Sequence[float]) -> _PartialConstructor:
    """`make_information_trace`, for chaining with `>>`."""
    return _PartialConstructor(
        lambda domain, metric: make_information_trace(domain, metric, terms, beta)
    )


def _make_number(
    input_domain: Domain,
    input_metric: Metric,
    statistic: Callable[[People], float],
    per_person: float,
    largest_term: float,
) -> Transformation:
    schema = schema_of(input_domain, input_metric)
    return make_user_transformation(
        input_domain,
        input_metric,
        atom_domain(T="f64", nan=False),
        absolute_distance(T="f64"),
        guarded(schema, statistic),
        stability(schema, per_person, largest_term),
    )
