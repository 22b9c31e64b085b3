"""A paid attempt, from its charge to its release, failure or loss.

Nothing about the outcome is written before the attempt's deadline, so there is nothing for any
read to hide. While it runs it renews a lease, which is how other processes know that it is alive.
"""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Literal, Self

from sqlalchemy import bindparam, select

from accountant.chain import SYSTEM, Chain, Link, Transaction
from accountant.encoding import digest, jsonable
from accountant.errors import AttemptFailed, LedgerError, LedgerUnavailable, NeedsReconciling
from accountant.records import Order, Release
from accountant.releases import release_for
from accountant.tables import attempts, entries

# A longer lease survives a longer stall; a shorter one reports a crash sooner.
LEASE = timedelta(seconds=20)
RENEWALS_PER_LEASE = 4
# Seconds to keep trying to store a paid answer, which is long enough for a database to restart.
STORE_PATIENCE = 30.0
# Seconds that a duplicate waits for the first attempt before it is told to come back.
WAIT_PATIENCE = 600.0
# Seconds between looks at the database: shorter answers sooner and costs more reads.
POLL = 0.02

_THIS = attempts.c.id == bindparam("attempt")
_UPDATE = attempts.update().where(_THIS)
_STATE = select(attempts.c.state, attempts.c.lease_until).where(_THIS)
_CHARGE = (
    select(attempts.c.state, *entries.c["hash", "at", "dataset", "account", "project"])
    .join(entries, entries.c.seq == attempts.c.id)
    .where(_THIS)
)
_LAPSED = select(attempts.c.id).where(attempts.c.lease_until < bindparam("now"))


class Attempt:
    """The right to run one measurement, already paid for. Use it as a context manager.

    Leaving without `release` logs the attempt as failed, with no reason, since one could hold data.
    """

    def __init__(self, chain: Chain, charge: Link, order: Order, hold: timedelta | None) -> None:
        self.id = charge.seq
        self._chain = chain
        self._charge = charge
        self._order = order
        self._hold = hold
        self._began, self._began_at = time.monotonic(), chain.clock()
        self._settled = False
        self._left = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._keep_alive, name="ledger lease", daemon=True).start()
        return self

    def __exit__(self, *_exception: object) -> None:
        try:
            if not self._settled:
                at = self._wait_for_deadline()
                # If this cannot be written, the lease lapses and the attempt is shown as lost.
                with suppress(LedgerError), self._chain.write() as tx:
                    charge = self._own_charge(tx)
                    if charge.state == "running":
                        _close(tx, self.id, charge, "failed", self._order.actor, at)
        finally:
            self._settled = True
            self._left.set()

    def release(self, result: Mapping[str, object]) -> Release:
        """Sleep until the deadline, or its next doubling if it has passed, then store the answer.

        Show the answer to nobody unless this returns.
        """
        if self._settled:
            raise AttemptFailed(f"attempt {self.id} is over, and an attempt never runs again")
        stored = jsonable(result)
        fingerprint = digest(stored)
        at = self._wait_for_deadline()
        self._settled = True
        give_up = time.monotonic() + STORE_PATIENCE
        while True:
            try:
                return self._store(stored, fingerprint, at)
            except NeedsReconciling:
                raise
            except LedgerUnavailable as fault:
                if time.monotonic() > give_up:
                    raise LedgerUnavailable(
                        f"{fault}. The request was charged (entry {self.id}), but its answer could"
                        " not be stored."
                    ) from None
                time.sleep(10 * POLL)

    def _store(self, result: object, fingerprint: str, at: datetime | None) -> Release:
        with self._chain.write() as tx:
            charge = self._own_charge(tx)
            # Already released: a commit went through though its reply did not. Lost: this process
            # stalled past its lease, and the answer that was paid for is still worth keeping.
            if charge.state != "released":
                link = _append(tx, self.id, charge, "release", self._order.actor, at, fingerprint)
                stored = {"result": result, "receipt": self._chain.key.pin("receipt", *link)}
                closed = {"state": "released", "lease_until": None, "released_at": at or charge.at}
                tx.execute(_UPDATE, {"attempt": self.id, **stored, **closed})
            return release_for(tx, self.id)

    def _own_charge(self, tx: Transaction) -> Any:
        charge = tx.execute(_CHARGE, {"attempt": self.id}).first()
        if charge is None or charge.hash != self._charge.hash:
            raise AttemptFailed("the ledger was restored while this ran, so its answer is withheld")
        return charge

    def _wait_for_deadline(self) -> datetime | None:
        if self._hold is None:
            return None
        held = sleep_out(self._began, self._hold.total_seconds())
        return self._began_at + timedelta(seconds=held)

    def _keep_alive(self) -> None:
        while not self._left.wait(LEASE.total_seconds() / RENEWALS_PER_LEASE):
            with suppress(LedgerError), self._chain.write() as tx:
                if self._own_charge(tx).state == "running":
                    tx.execute(_UPDATE, {"attempt": self.id, "lease_until": tx.now + LEASE})


def sleep_out(began: float, seconds: float) -> float:
    """Sleep until `seconds` after the monotonic time `began`, doubled until that is still ahead."""
    while seconds < time.monotonic() - began:
        seconds *= 2
    time.sleep(max(began + seconds - time.monotonic(), 0))
    return seconds


def wait_for(chain: Chain, attempt: int) -> None:
    """Return once someone else's attempt is released. Raise if it fails or is lost."""
    began = time.monotonic()
    while (waited := time.monotonic() - began) < WAIT_PATIENCE:
        with chain.read() as tx:
            row = tx.execute(_STATE, {"attempt": attempt}).first()
        if row is None or row.state == "released":
            return
        if row.state != "running":
            how = "failed" if row.state == "failed" else "was lost in a crash"
            raise AttemptFailed(
                f"this request was charged as entry {attempt}, and that attempt {how}. It stays"
                " charged and never runs again; asking anew, under a new key, pays again."
            )
        if row.lease_until < tx.now:
            mark_lost(chain)
        time.sleep(min(POLL + waited / 10, 25 * POLL))
    raise LedgerUnavailable(f"this request is still running as entry {attempt}; ask again later")


def mark_lost(chain: Chain) -> None:
    """Log each attempt whose process has stopped renewing its lease."""
    with chain.read() as tx:
        if tx.execute(_LAPSED, {"now": tx.now}).first() is None:
            return
    with chain.write() as tx:
        for attempt in tx.execute(_LAPSED, {"now": tx.now}).scalars().all():
            charge = tx.execute(_CHARGE, {"attempt": attempt}).one()
            _close(tx, attempt, charge, "lost", SYSTEM, tx.now)


def _close(
    tx: Transaction,
    attempt: int,
    charge: Any,
    state: Literal["failed", "lost"],
    actor: str,
    at: datetime | None,
) -> None:
    _append(tx, attempt, charge, state, actor, at)
    tx.execute(_UPDATE, {"attempt": attempt, "state": state, "lease_until": None})


def _append(
    tx: Transaction,
    attempt: int,
    charge: Any,
    kind: Literal["release", "failed", "lost"],
    actor: str,
    at: datetime | None,
    fingerprint: str | None = None,
) -> Link:
    """Log an outcome. With no deadline it bears the charge's time, which tells no duration."""
    return tx.append(
        kind,
        actor,
        {"charge": attempt} | ({"result": fingerprint} if fingerprint else {}),
        dataset=charge.dataset,
        account=charge.account,
        project=charge.project,
        at=at or charge.at,
    )
