"""The ledger: every charge, release and administrative act, on SQLite or PostgreSQL."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Self

from accountant.accounts import Accounts
from accountant.approvals import Approvals
from accountant.attempts import Attempt, mark_lost, wait_for
from accountant.audit import Audit
from accountant.chain import Chain, Link, utc_now
from accountant.charging import Decision, Unfinished
from accountant.encoding import MAX_NAME, jsonable
from accountant.errors import Invalid, LedgerError
from accountant.projects import Projects
from accountant.records import Order, PolicyVersion, Quote, Release
from accountant.releases import Releases
from accountant.users import Users

# A deadline that has passed already still needs a length to double.
_SHORTEST_HOLD = timedelta(milliseconds=10)


class Ledger:
    """One ledger, safe to share between threads. Any number of processes may open the same one.

        ledger = Ledger("sqlite:///ledger.db", anchor=Path("ledger.anchor"), key=Path("ledger.key"))
        budget = ledger.accounts.open("breast", source=..., budget=Budget(10), actor="ann").budget
        outcome = ledger.charge(Order(price=budget.price(1), ...))
        if isinstance(outcome, Attempt):
            with outcome as attempt:
                outcome = attempt.release(measure(order.price.loss))

    The first use creates the ledger, its `anchor` and its signing `key`. Replicas each keep their
    own anchor and share the key. A ledger that is missing or behind its anchor raises
    `NeedsReconciling`, here and on every later call, until `accountant.reconciling.reconcile` is
    run. With `audit_only`, nothing is created, and such a ledger opens so that `audit` can read it.
    """

    def __init__(
        self,
        url: str,
        *,
        anchor: Path,
        key: Path,
        audit_only: bool = False,
        clock: Callable[[], datetime] = utc_now,
    ) -> None:
        self._chain = chain = Chain(url, anchor, key, clock)
        self.accounts = Accounts(chain)
        self.releases = Releases(chain)
        self.users = Users(chain)
        self.projects = Projects(chain)
        self.approvals = Approvals(chain)
        self.audit = Audit(chain)
        try:
            if audit_only:
                chain.database.prepare(create=False)
            else:
                chain.start()
                mark_lost(chain)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._chain.database.close()

    def charge(self, order: Order, visible_at: datetime | None = None) -> Attempt | Release:
        """Pay for a new attempt, durably, or return the release that already answers the order.

        A retry under the same key, or a duplicate of a running request, waits for that attempt and
        raises `AttemptFailed` if it fails. `Refused` and `KeyReused` are logged and cost nothing.

        The attempt stores no outcome before `visible_at`. That moves back by however long this
        call takes, so that waiting for a lock does not eat into the time left for measuring.
        """
        hold = None if visible_at is None else max(visible_at - self._chain.clock(), _SHORTEST_HOLD)
        self._chain.require_anchored()
        outcome = self._settle(order, pay=True)
        assert outcome is not None
        return Attempt(self._chain, outcome, order, hold) if isinstance(outcome, Link) else outcome

    def replay(self, order: Order) -> Release | None:
        """All that `charge` does short of paying: None means that it would pay.

        Call it before loading a snapshot, which a replay or a refusal does not need.
        """
        outcome = self._settle(order, pay=False)
        assert not isinstance(outcome, Link)
        return outcome

    def quote(self, order: Order) -> Quote:
        """What `charge` would do, approval aside. Nothing is written and nothing waits."""
        with self._chain.read() as tx:
            return Decision(tx, order).quote()

    def record_refusal(
        self,
        *,
        actor: str,
        dataset: str | None,
        request: Mapping[str, object],
        rule: str,
        message: str,
        project: str | None = None,
        policy: PolicyVersion | None = None,
    ) -> None:
        """Log a refusal that the caller made. The ledger logs its own."""
        try:
            detail = jsonable({"request": request, "message": message})
        except Invalid as fault:
            # What makes a request invalid must not keep its refusal out of the record.
            detail = {"request": {}, "message": str(fault)}
        detail |= {"policy": policy, "rule": rule}
        with self._chain.write() as tx:
            tx.append("refusal", actor, detail, dataset=_tamed(dataset), project=_tamed(project))

    def note(self, act: str, *, actor: str, dataset: str | None = None, **detail: object) -> None:
        """Log any other act, such as a load that failed. Give it public values only."""
        with self._chain.write() as tx:
            tx.append("note", actor, {"act": act, **detail}, dataset=dataset)

    def _settle(self, order: Order, pay: bool) -> Release | Link | None:
        while True:
            with self._chain.write() as tx:
                outcome = Decision(tx, order).settle(pay)
            if isinstance(outcome, LedgerError):
                raise outcome
            if not isinstance(outcome, Unfinished):
                return outcome
            wait_for(self._chain, outcome.attempt)


def _tamed(name: str | None) -> str | None:
    return name and (name if name.isprintable() else ascii(name))[:MAX_NAME]
