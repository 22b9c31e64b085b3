"""A request resolved against public values: validated, priced, and built into a measurement."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from opendp.measures import max_divergence
from opendp.mod import Measurement

from accountant.amounts import Budget
from accountant.errors import Invalid
from dpsurv_gateway import analyses
from dpsurv_gateway.chains.cohort import Cohort, People
from dpsurv_gateway.chains.tally import tally
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.privacy import Privacy
from dpsurv_gateway.registry.narrowing import matches_nobody, narrowed, recoded
from dpsurv_gateway.registry.where import parse_where
from dpsurv_gateway.requests import Request, validated
from dpsurv_gateway.results import Cost, Result
from dpsurv_gateway.schema import Schema
from policies.decision import Proposal

# Seconds for one node of a filter, or one column's complete cases, on a million people.
_MASK_SECONDS = 0.003
_NOBODY = "No declared value passes this filter, so the cohort is empty and this is all noise."


class Query:
    """Everything about a request that is known before anyone's data is touched."""

    def __init__(self, name: str, arguments: Mapping[str, Any], schema: Schema, budget: Budget):
        self.name = name
        self.schema = schema
        self.analysis = analyses.load(name)
        request: Request = validated(self.analysis.request, arguments)
        self.columns = tuple(dict.fromkeys(request.columns(schema)))
        self.filter = None if request.where is None else parse_where(request.where, schema)
        self._notes: tuple[str, ...] = ()
        if self.filter and matches_nobody(schema, self.filter.condition, self.filter.columns):
            self._notes = (_NOBODY,)
        self.cohort_schema = schema
        """The schema that the analysis sees: what the filter leaves of the declared one."""
        if self.filter and request.narrows:
            filtered = self.filter.columns.intersection(self.columns)
            self.cohort_schema = narrowed(schema, self.filter.condition, filtered)
            with self._blaming_the_filter():
                request.columns(self.cohort_schema)
        try:
            self.price = budget.price(request.epsilon, request.noise)
        except Invalid as error:
            raise InvalidRequest(str(error)) from None
        self.request = request.model_copy(
            update={"noise": self.price.noise, "where": self.filter.text if self.filter else None}
        )
        self.cost = Cost(
            epsilon=float(request.epsilon),
            delta=float(budget.delta) if self.price.noise == "gaussian" else None,
            rho=float(self.price.amount) if budget.delta else None,
            noise=self.price.noise,
        )

    @contextmanager
    def _blaming_the_filter(self) -> Iterator[None]:
        try:
            yield
        except InvalidRequest as error:
            if self.cohort_schema == self.schema:
                raise
            raise InvalidRequest(
                f"{error}. Only the levels and values that the filter lets through count here"
            ) from None

    def question(self) -> dict[str, Any]:
        """The request in its one spelling, as the ledger records it."""
        return {"analysis": self.name} | self.request.question()

    def digest(self) -> str:
        """Equal for requests that may share a release."""
        spelled = json.dumps(self.question(), sort_keys=True)
        return hashlib.sha256(spelled.encode()).hexdigest()

    def proposal(self) -> Proposal:
        return Proposal(
            analysis=self.name,
            method=getattr(self.request, "method", None),
            covariates=self.columns,
            filter_columns=sorted(self.filter.columns) if self.filter else (),
            price=self.price,
            purpose=self.request.purpose,
            project=self.request.project,
        )

    def seconds(self) -> float:
        """A generous time for `run`, from public values alone."""
        masks = len(self.columns) + (
            self.filter.size + len(self.filter.columns) if self.filter else 0
        )
        masking = masks * _MASK_SECONDS * self.schema.max_people / 1e6
        return self.request.seconds(self.cohort_schema) + masking

    def build(self) -> Measurement:
        """The measurement, once its privacy map is shown to be within the price."""
        privacy = Privacy(self.price.noise, self.price.loss)
        with self._blaming_the_filter():
            measurement = self.analysis.measurement(self.request, self.cohort_schema, privacy)
        loss = Fraction(measurement.map(1))
        pure = measurement.output_measure == max_divergence()
        if pure and self.price.currency == "rho":
            loss = loss**2 / 2
        if loss > Fraction(self.price.amount) or (self.price.currency == "epsilon" and not pure):
            raise AssertionError(f"the measurement for {self.name} spends more than its price")
        return measurement

    def run(self, measurement: Measurement, people: People) -> Result:
        """Draw the release. An exception from here may hold anyone's data."""
        complete = self.columns if self.request.complete_cases else ()
        schema = self.cohort_schema
        if self.filter:
            people = recoded(people.restricted(self.filter.mask(people)), self.schema, schema)
        people = people.complete_in(complete)
        counted = tally(people, schema, self.columns) if self.request.tallies() else None
        with Cohort(people, counted) as cohort:
            result: Result = measurement(cohort)
        stamp = {"cost": self.cost, "where": self.request.where, "complete_cases": complete}
        return result.model_copy(update=stamp | {"notes": self._notes + result.notes})
