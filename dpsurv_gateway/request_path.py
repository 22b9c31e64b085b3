"""The one path of every request.

validate -> policy -> build the measurement and check its map -> charge -> run -> store -> answer
"""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal, localcontext
from typing import Any

from opendp.mod import Measurement

from accountant import records as ledger
from accountant.amounts import EXACT
from accountant.attempts import Attempt
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.errors import (
    BudgetExceeded,
    GatewayError,
    InvalidRequest,
    PolicyViolation,
    ReleaseLost,
)
from dpsurv_gateway.holding import Holding
from dpsurv_gateway.query import Query
from dpsurv_gateway.quotes import Order, Quote, QuotedOrder, Refusal
from dpsurv_gateway.records import presented
from dpsurv_gateway.results import Result
from policies.decision import Breach, breaches, exceeds, refusal


def answer(holding: Holding, actor: str, analysis: str, arguments: Mapping[str, Any]) -> Result:
    query, measurement = _admit(holding, actor, analysis, arguments)
    order = _order(holding, actor, query)
    release = None if holding.is_current(order.data_version) else holding.ledger.replay(order)
    if release is None:
        loaded = holding.loaded(order.data_version, actor)
        data = {"data_version": loaded.data_version, "snapshot": loaded.snapshot}
        seconds = query.seconds()
        outcome = holding.ledger.charge(order.model_copy(update=data), holding.deadline(seconds))
        if isinstance(outcome, Attempt):
            with outcome as attempt:
                # Waiting for a turn comes after the charge, so that it hides inside the hold.
                with holding.turn_to_measure(seconds):
                    drawn = _draw(query, measurement, loaded.people, attempt.id)
                outcome = attempt.release(drawn)
        release = outcome
    return presented(release, holding.policy)


def _admit(
    holding: Holding, actor: str, analysis: str, arguments: Mapping[str, Any]
) -> tuple[Query, Measurement]:
    """Everything that is decided on public values. A refusal is logged and costs nothing."""
    request: Mapping[str, Any] = {"analysis": analysis}
    rule = "valid_request"
    try:
        query = Query(analysis, arguments, holding.schema, holding.budget)
        request = _logged(query)
        if broken := _breaches(holding, query):
            rule = broken[0].rule
            raise PolicyViolation(refusal(holding.policy, broken))
        return query, query.build()
    except (InvalidRequest, PolicyViolation) as error:
        holding.ledger.record_refusal(
            actor=actor,
            dataset=holding.name,
            request=request,
            rule=rule,
            message=str(error),
            policy=holding.policy_version,
        )
        raise


def _draw(query: Query, measurement: Measurement, people: People, entry: int) -> dict[str, Any]:
    try:
        return query.run(measurement, people).model_dump(mode="json")
    except Exception:
        # Its text and traceback can hold anyone's data, so it is not logged, nor even chained.
        pass
    raise ReleaseLost(
        f"the analysis failed after it was charged as entry {entry}. Try it with `practice`, "
        "and report the fault to a steward"
    )


def quote(holding: Holding, actor: str, orders: list[Order]) -> Quote:
    queries = [Query(o.analysis, o.arguments, holding.schema, holding.budget) for o in orders]
    if len({query.request.project for query in queries}) > 1:
        raise InvalidRequest("the requests of a batch must all name the same project, or none")
    total = Decimal(0)
    asked: set[str] = set()
    quoted = []
    for query in queries:
        order = _order(holding, actor, query)
        alone = holding.ledger.quote(order)
        replay = alone.replay or (order.question in asked and not order.fresh)
        charge = Decimal(0) if replay else query.price.amount
        with localcontext(EXACT):
            total += charge
        error: GatewayError | None = None
        if broken := _breaches(holding, query):
            error = PolicyViolation(refusal(holding.policy, broken))
        elif alone.refusal:
            by_policy = alone.rule in ("project", *(limit.rule for limit in order.limits))
            error = (PolicyViolation if by_policy else BudgetExceeded)(alone.refusal)
        elif charge and total > alone.available:
            error = BudgetExceeded("with the requests before it, this costs more than is left")
        else:
            query.build()
            asked.add(order.question)
        quoted.append(
            QuotedOrder(
                analysis=query.name,
                cost=query.cost,
                charge=charge,
                replay=replay,
                needs_approval=order.needs_approval and not replay,
                refusal=error and Refusal.of(error),
            )
        )
    balance = holding.ledger.accounts.balance(holding.name)
    return Quote(
        orders=tuple(quoted),
        currency=balance.currency,
        total=total,
        share=balance.budget.share(total),
    )


def _breaches(holding: Holding, query: Query) -> list[Breach]:
    today = datetime.now(UTC).date()
    return list(breaches(holding.policy, query.proposal(), holding.budget, today))


def _logged(query: Query) -> dict[str, Any]:
    return query.question() | {"purpose": query.request.purpose}


def _order(holding: Holding, actor: str, query: Query) -> ledger.Order:
    policy, request = holding.policy, query.request
    caps = {
        "max_dataset_epsilon": (policy.max_dataset_epsilon, None),
        "max_analyst_epsilon": (policy.max_analyst_epsilon, timedelta(policy.analyst_period_days)),
    }
    return ledger.Order(
        actor=actor,
        dataset=holding.name,
        price=query.price,
        request=_logged(query),
        question=query.digest(),
        definition=holding.definition,
        data_version=holding.ledger.accounts.dataset(holding.name).data_version,
        policy=holding.policy_version,
        project=request.project,
        key=request.idempotency_key,
        fresh=request.fresh,
        limits=tuple(
            ledger.Limit(rule=rule, amount=holding.budget.amount(epsilon), period=period)
            for rule, (epsilon, period) in caps.items()
            if epsilon is not None
        ),
        needs_approval=exceeds(query.price, policy.approval_above_epsilon, holding.budget),
    )
