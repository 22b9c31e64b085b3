"""The analyses on people who are not real: no policy, no ledger, no charge."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np

from accountant.amounts import MAX_EPSILON, Budget
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.dataset import Dataset
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.query import Query
from dpsurv_gateway.quotes import Order, Quote, QuotedOrder
from dpsurv_gateway.requests import validated
from dpsurv_gateway.results import Result
from dpsurv_gateway.schema import Schema
from dpsurv_gateway.synthetic import Assumptions, Population


def sandbox(
    schema: Schema, people: People, delta: float | None = None, name: str = "practice"
) -> Dataset:
    """A dataset over people whom the caller already holds. Its results are marked as practice."""
    return Dataset(_Sandbox(schema, people, Budget(MAX_EPSILON, delta)), name, schema, delta)


def practice_dataset(
    name: str, schema: Schema, delta: float | None, assume: Mapping[str, Any]
) -> Dataset:
    population = Population(schema, validated(Assumptions, assume))
    # The same people each time, as in a registry; only the noise is drawn anew.
    return sandbox(schema, population.draw(np.random.default_rng(0)), delta, name)


class _Sandbox:
    def __init__(self, schema: Schema, people: People, budget: Budget) -> None:
        self._schema = schema
        self._people = people
        self._budget = budget

    def run(self, dataset: str, analysis: str, arguments: Mapping[str, Any]) -> Result:
        query = Query(analysis, arguments, self._schema, self._budget)
        stamp = {"dataset": dataset, "practice": True, "released_at": datetime.now(UTC)}
        return query.run(query.build(), self._people).model_copy(update=stamp)

    def quote(self, dataset: str, orders: list[Order]) -> Quote:
        free = Decimal(0)
        queries = (Query(o.analysis, o.arguments, self._schema, self._budget) for o in orders)
        quoted = tuple(QuotedOrder(analysis=q.name, cost=q.cost, charge=free) for q in queries)
        return Quote(orders=quoted, currency=self._budget.currency, total=free, share=0)

    def budget(self, dataset: str) -> NoReturn:
        raise InvalidRequest("practice is free and has no budget; ask the real dataset")
