"""What becomes of one order, decided inside one transaction."""

from functools import cached_property
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select

from accountant import approvals
from accountant.accounts import account_of
from accountant.amounts import EXACT, ZERO
from accountant.attempts import LEASE
from accountant.ceilings import Ceiling, RunningTotal, ceilings, running_total, tightest
from accountant.chain import Link, Transaction
from accountant.encoding import digest, jsonable
from accountant.errors import AwaitingApproval, Invalid, KeyReused, LedgerError, Refused
from accountant.projects import paying_project
from accountant.records import Kind, Order, Project, Quote, Release, written
from accountant.releases import release_for
from accountant.tables import attempts, claims

_BY_KEY = (
    select(claims.c.entry, claims.c.request, attempts.c.id, attempts.c.state)
    .join(attempts, attempts.c.id == claims.c.attempt)
    .where(claims.c.key == bindparam("key"))
)
# The first release stays the answer, so that nobody's fresh draw changes another's results.
# States sort as failed, lost, released, running, which lets the index find it in one step.
_BY_QUESTION = (
    select(attempts.c.id, attempts.c.state)
    .where(attempts.c.question == bindparam("question"), attempts.c.state >= "released")
    .where((attempts.c.state == "released") | (attempts.c.lease_until > bindparam("now")))
    .order_by(attempts.c.state, attempts.c.id)
    .limit(1)
)
_NEW_ATTEMPT, _NEW_CLAIM = attempts.insert(), claims.insert()


class Unfinished(NamedTuple):
    """An earlier attempt that answers for the order, and has no release."""

    attempt: int


class Decision:
    def __init__(self, tx: Transaction, order: Order) -> None:
        self._tx = tx
        self._order = order
        self._account = account_of(tx, order.dataset)
        price = order.price
        if price != self._account.budget.price(price.epsilon, price.noise):
            raise Invalid(f"that is not the price of epsilon {price.epsilon:f} on this account")
        # The data version is left out, so that a retry after a refresh still finds its attempt.
        self._request = digest(
            jsonable([order.dataset, order.request, order.project, order.fresh, price])
        )
        self._key = None if order.key is None else digest([order.actor, order.key])
        asked = [order.question, written(price.epsilon), price.noise]
        data = [order.dataset, self._account.name, order.definition, order.data_version]
        self._question = digest([asked, data])

    def settle(self, pay: bool) -> Release | Unfinished | Link | LedgerError | None:
        """A link is a new charge. A refusal is returned, not raised, so that its entry commits."""
        try:
            if earlier := self._earlier():
                return self._answer_with(earlier)
            self._require_room()
            approval = None
            if self._order.needs_approval:
                approval = approvals.granted(self._tx, self._order, self._request)
        except AwaitingApproval as waiting:
            return waiting
        except (Refused, KeyReused) as refusal:
            rule = refusal.rule if isinstance(refusal, Refused) else "idempotency_key"
            self._log("refusal", rule=rule, message=str(refusal))
            return refusal
        return self._pay(approval) if pay else None

    def quote(self) -> Quote:
        room = ZERO
        try:
            room = self._ceiling.room
            if self._earlier():
                return Quote(replay=True, available=room)
            self._require_room()
        except Refused as refusal:
            return Quote(replay=False, available=room, refusal=str(refusal), rule=refusal.rule)
        return Quote(replay=False, available=room)

    @cached_property
    def _project(self) -> Project | None:
        return paying_project(self._tx, self._order, self._account)

    @cached_property
    def _total(self) -> RunningTotal:
        return running_total(self._tx, self._account, self._order.actor)

    @cached_property
    def _ceiling(self) -> Ceiling:
        return tightest(ceilings(self._tx, self._order, self._account, self._project, self._total))

    def _require_room(self) -> None:
        if self._order.price.amount > self._ceiling.room:
            raise self._ceiling.refusal(self._account.budget, self._order.price)

    def _earlier(self) -> Any:
        """The attempt under the order's key, or else one that answers the same question."""
        tx = self._tx
        if self._key and (retried := tx.execute(_BY_KEY, {"key": self._key}).first()):
            if retried.request != self._request:
                raise KeyReused("this idempotency key was used for another request; use a new one")
            return retried
        if self._order.fresh:
            return None
        return tx.execute(_BY_QUESTION, {"question": self._question, "now": tx.now}).first()

    def _answer_with(self, earlier: Any) -> Release | Unfinished:
        retry = "entry" in earlier._fields
        if not retry:
            # A replay shows the release to the project, so it too is for members only.
            paying_project(self._tx, self._order, self._account)
        if earlier.state != "released":
            return Unfinished(earlier.id)
        if retry:
            return release_for(self._tx, earlier.entry)
        replay = self._log("replay", charge=earlier.id)
        self._claim(replay, earlier.id)
        return release_for(self._tx, replay.seq)

    def _pay(self, approval: int | None) -> Link:
        tx, order, cost = self._tx, self._order, self._order.price.amount
        assert tx.anchor is not None
        # Named for the account too, in case reconciling ever pours two accounts into one.
        writer = f"{tx.anchor.id}.{digest(self._account.name)[:8]}"
        account = self._account.charged(cost, writer, order.project)
        tx.save(account)
        charge = self._log(
            "charge",
            price=order.price,
            snapshot=order.snapshot,
            approval=approval,
            question=self._question,
            spent=written(account.spent),
        )
        attempt = {
            "id": charge.seq,
            "question": self._question,
            "account": account.name,
            "actor": order.actor,
            # A running total must stay in order of time even if a replica's clock is behind.
            "counted_at": max(tx.now, self._total.at),
            "actor_total": EXACT.add(self._total.amount, cost),
            "state": "running",
            "lease_until": tx.now + LEASE,
        }
        tx.execute(_NEW_ATTEMPT, attempt)
        self._claim(charge, charge.seq)
        if approval is not None:
            approvals.use(tx, approval, charge.seq)
        return charge

    def _claim(self, entry: Link, attempt: int) -> None:
        who = {"actor": self._order.actor, "project": self._order.project, "key": self._key}
        claim = {"entry": entry.seq, "attempt": attempt, "request": self._request, **who}
        self._tx.execute(_NEW_CLAIM, claim)

    def _log(self, kind: Kind, **detail: object) -> Link:
        order = self._order
        asked = {"request": order.request, "policy": order.policy}
        return self._tx.append(
            kind,
            order.actor,
            {**asked, "data_version": order.data_version, **detail},
            dataset=order.dataset,
            account=self._account.name,
            project=order.project,
            cost=order.price.amount if kind == "charge" else None,
        )
