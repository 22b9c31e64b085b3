"""What to expect of a request before paying for it, by running it on synthetic people."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from accountant.amounts import Budget
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.power_search import search
from dpsurv_gateway.practice import sandbox
from dpsurv_gateway.query import Query
from dpsurv_gateway.quotes import Expectation, Order, Plan, Quote
from dpsurv_gateway.requests import validated
from dpsurv_gateway.results import Result, TestResult
from dpsurv_gateway.schema import Schema
from dpsurv_gateway.synthetic import Assumptions, Population

# Simulation stops at this standard error of power, which keeps it within five points of the truth.
POWER_ERROR = 0.016
_MIN_RUNS = 40
_SEARCH_RUNS = 800
_EPSILONS = (0.02, 50.0)
_ALPHA = 0.05


def make_plan(
    quote: Quote,
    orders: list[Order],
    schema: Schema,
    delta: float | None,
    assume: Mapping[str, Any],
    power: float | None,
) -> Plan:
    assumptions = validated(Assumptions, assume)
    if assumptions.people is None:
        raise InvalidRequest("assume: say how many `people` you expect in the cohort")
    if power is not None and not 0.1 <= power <= 0.99:
        raise InvalidRequest("power: give a chance between 0.1 and 0.99, such as 0.8")
    expected: list[Expectation] = []
    for position, order in enumerate(orders):
        expected += _expectations(position, _simulation(order, schema, delta, assumptions), power)
    return Plan(**dict(quote), expected=tuple(expected), wanted_power=power)


def _simulation(
    order: Order, schema: Schema, delta: float | None, assumptions: Assumptions
) -> Callable[..., list[dict[str, Any]]]:
    """A function that runs `order`, with any changed arguments, on newly drawn people."""
    left = Query(order.analysis, order.arguments, schema, Budget(1, delta)).cohort_schema
    population, rng = Population(left, assumptions), np.random.default_rng()

    def simulate(**changed: object) -> list[dict[str, Any]]:
        dataset = sandbox(left, population.draw(rng), delta)
        # The assumed people are the cohort, so the filter has already been applied.
        arguments = order.arguments | {"where": None} | changed
        return _answers(getattr(dataset, order.analysis)(**arguments), left)

    return simulate


def _answers(result: Result, schema: Schema) -> list[dict[str, Any]]:
    """A result's headline rows, each with its name, and whether it found an effect."""
    if isinstance(result, TestResult):
        return [{"of": result.test, "found": result.reject}]
    if hasattr(result, "at"):
        half = schema.horizon / 2
        return [r | {"of": f"{r['group']} at {half:g}"} for r in result.at([half]).to_dicts()]
    rows: list[dict[str, Any]] = result.rows()
    return [
        row | {"of": row["term"], "found": row["p_value"] is not None and row["p_value"] < _ALPHA}
        for row in rows
        if "p_value" in row
    ]


def _expectations(
    position: int, simulate: Callable[..., list[dict[str, Any]]], wanted: float | None
) -> list[Expectation]:
    runs: dict[str, list[dict[str, Any]]] = defaultdict(list)
    count = 0
    while count < _MIN_RUNS or any(_power(rows)[1] > POWER_ERROR for rows in runs.values()):
        count += 1
        for row in simulate():
            runs[row["of"]].append(row)
        if not runs:
            return []
    expectations = []
    for index, (name, rows) in enumerate(runs.items()):
        power, error = _power(rows)
        # A model's first term is the one under study.
        searched = wanted is not None and power is not None and index == 0
        expectations.append(
            Expectation(
                order=position,
                of=name,
                power=power,
                power_error=None if power is None else error,
                interval_width=_median_width(rows),
                epsilon_needed=_epsilon_needed(simulate, wanted) if wanted and searched else None,
            )
        )
    return expectations


def _power(rows: list[dict[str, Any]]) -> tuple[float | None, float]:
    """The share of runs that found an effect, and its standard error."""
    if "found" not in rows[0]:
        return None, 0.0
    found = sum(row["found"] for row in rows)
    # One success and one failure are added, so that a short lucky streak is not taken as certain.
    tempered = (found + 1) / (len(rows) + 2)
    return found / len(rows), float(np.sqrt(tempered * (1 - tempered) / len(rows)))


def _median_width(rows: list[dict[str, Any]]) -> float | None:
    if "upper" not in rows[0]:
        return None
    widths = [np.inf if r["upper"] is None else r["upper"] - (r["lower"] or 0) for r in rows]
    median = float(np.median(widths))
    return median if np.isfinite(median) else None


def _epsilon_needed(simulate: Callable[..., list[dict[str, Any]]], wanted: float) -> float | None:
    def found(epsilon: float) -> bool:
        return bool(simulate(epsilon=epsilon)[0]["found"])

    if np.mean([found(_EPSILONS[1]) for _ in range(_SEARCH_RUNS // 4)]) < wanted:
        return None
    needed = search(found, wanted, _EPSILONS, _SEARCH_RUNS).needed
    return float(f"{np.clip(needed, *_EPSILONS):.2g}")
