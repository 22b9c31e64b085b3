"""Everything that bounds a charge: the budget, the reserve, allowances and the caller's limits."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from sqlalchemy import bindparam, select

from accountant.accounts import allotted, left
from accountant.amounts import ZERO, Budget, Price
from accountant.chain import Transaction
from accountant.errors import OverBudget, OverLimit, Refused
from accountant.records import Account, Order, Project
from accountant.tables import attempts

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = (
    select(attempts.c.counted_at, attempts.c.actor_total)
    .where(attempts.c.account == bindparam("account"), attempts.c.actor == bindparam("actor"))
    .order_by(attempts.c.counted_at.desc(), attempts.c.id.desc())
    .limit(1)
)
_LATEST_BY = _LATEST.where(attempts.c.counted_at <= bindparam("moment"))


class Ceiling(NamedTuple):
    room: Decimal
    error: type[Refused]
    rule: str
    place: str
    remedy: str

    def refusal(self, budget: Budget, price: Price) -> Refused:
        largest = budget.largest_epsilon(self.room, price.noise)
        advice = f"Ask for epsilon {largest:f} or less, or" if largest else "Nothing is left, so"
        return self.error(
            f"epsilon {price.epsilon:f} costs more than is left {self.place}. {advice}"
            f" {self.remedy}. Nothing was charged.",
            self.rule,
        )


class RunningTotal(NamedTuple):
    """All that an actor had spent on an account by some time."""

    at: datetime = _EPOCH
    amount: Decimal = ZERO


def running_total(
    tx: Transaction, account: Account, actor: str, by: datetime | None = None
) -> RunningTotal:
    values = {"account": account.name, "actor": actor, "moment": by}
    return RunningTotal(*tx.execute(_LATEST if by is None else _LATEST_BY, values).first() or ())


def ceilings(
    tx: Transaction, order: Order, account: Account, project: Project | None, total: RunningTotal
) -> list[Ceiling]:
    """What is left under each bound on the order. `total` is the actor's running total now."""
    whole, spent, of = account.budget.total, account.spent, f"the budget of {order.dataset!r}"
    found = [
        Ceiling(left(whole, spent), OverBudget, "budget", f"of {of}", "ask a steward to raise it"),
        Ceiling(
            left(whole, spent, account.reserve),
            OverBudget,
            "reserve",
            f"of {of} outside its reserve",
            "ask a steward to free the reserve",
        ),
    ]
    if project is None:
        room = left(whole, spent, account.reserve, allotted(tx, account))
        place, remedy = f"of {of} outside its projects", "name a project of yours"
        found.append(Ceiling(room, OverBudget, "allowances", place, remedy))
    else:
        place, remedy = f"of the allowance of project {project.name!r}", "ask a steward for more"
        found.append(Ceiling(project.remaining, OverBudget, "allowance", place, remedy))
    for limit in order.limits:
        used, remedy = spent, "ask a steward to change the policy"
        if limit.period is not None:
            start = tx.now - min(limit.period, tx.now - _EPOCH)
            used = left(total.amount, running_total(tx, account, order.actor, start).amount)
            if order.price.amount <= limit.amount:
                remedy = f"wait until your earlier requests are {_in_words(limit.period)} old"
        place = f"under the rule {limit.rule}"
        found.append(Ceiling(left(limit.amount, used), OverLimit, limit.rule, place, remedy))
    return found


def tightest(found: list[Ceiling]) -> Ceiling:
    """The one to name in a refusal, since what passes it passes all. The first wins a tie."""
    return min(found, key=lambda ceiling: ceiling.room)


def _in_words(period: timedelta) -> str:
    return str(period).removesuffix(", 0:00:00")
