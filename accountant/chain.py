"""The hash chain: every change is made under one lock, logged, and then anchored."""

import logging
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from accountant import tables
from accountant.anchor import Anchor, AnchorFile
from accountant.database import HOW_TO_RECONCILE, Database
from accountant.encoding import GENESIS, digest, jsonable, stamp
from accountant.errors import LedgerUnavailable, NeedsReconciling
from accountant.records import Account, Json, Kind, written
from accountant.signing import SigningKey
from accountant.tables import entries

SYSTEM = "(ledger)"
"""The actor of what the ledger does by itself."""

utc_now = partial(datetime.now, UTC)
_log = logging.getLogger(__name__)

_LAST = select(func.max(entries.c.seq)).scalar_subquery()
_HEAD_AND_ANCHORED = select(entries.c.seq, entries.c.hash).where(
    entries.c.seq.in_([_LAST, bindparam("anchored", type_=tables.Serial)])
)
_ACCOUNTS = select(tables.accounts)
_SAVE_ACCOUNT = tables.accounts.update().where(tables.accounts.c.name == bindparam("account"))
_APPEND = entries.insert()


class Link(NamedTuple):
    seq: int
    hash: str


def hashed_form(row: Mapping[Any, Any]) -> Json:
    """An entry's columns as they are hashed and exported."""
    form = {column.name: row[column.name] for column in entries.c if column.name != "hash"}
    form["at"] = stamp(form["at"])
    form["cost"] = None if form["cost"] is None else written(form["cost"])
    return form


class Transaction:
    """The ledger at one moment. Only one from `Chain.write` may change it."""

    def __init__(self, connection: Connection, anchor: Anchor | None, now: datetime) -> None:
        self.connection = connection
        self.execute = connection.execute
        self.anchor = anchor
        self.now = now
        found = self.execute(_HEAD_AND_ANCHORED, {"anchored": anchor.seq if anchor else 0})
        self._links = [Link(*row) for row in found]
        self.head = max(self._links, default=Link(0, GENESIS))

    @cached_property
    def accounts(self) -> dict[str, Account]:
        rows = self.execute(_ACCOUNTS).mappings()
        return {row["name"]: Account.model_validate(dict(row)) for row in rows}

    def mismatch(self) -> str | None:
        """How the ledger falls short of the anchor, if it does."""
        if self.anchor is None:
            return None
        if self.head.seq < self.anchor.seq:
            return (
                f"the ledger is older than its anchor: it ends at entry {self.head.seq}, and entry"
                f" {self.anchor.seq} had been written"
            )
        if (self.anchor.seq, self.anchor.hash) not in self._links:
            return f"the ledger's entry {self.anchor.seq} is not the one that its anchor saw"
        if account := self.anchor.forgotten(self.accounts):
            return f"the ledger shows less spent from account {account!r} than its anchor saw"
        return None

    def append(
        self,
        kind: Kind,
        actor: str,
        detail: Mapping[str, object],
        *,
        dataset: str | None = None,
        account: str | None = None,
        project: str | None = None,
        cost: Decimal | None = None,
        at: datetime | None = None,
    ) -> Link:
        row = {
            "seq": self.head.seq + 1,
            "at": at or self.now,
            "kind": kind,
            "actor": actor,
            "dataset": dataset,
            "account": account,
            "project": project,
            "cost": cost,
            "detail": jsonable(detail),
            "previous": self.head.hash,
        }
        self.head = Link(self.head.seq + 1, digest(hashed_form(row)))
        self.execute(_APPEND, {**row, "hash": self.head.hash})
        return self.head

    def save(self, account: Account) -> None:
        row = {**account.model_dump(), **account.model_dump(mode="json", include={"tally"})}
        if account.name in self.accounts:
            self.execute(_SAVE_ACCOUNT, {"account": row.pop("name"), **row})
        else:
            self.execute(tables.accounts.insert(), row)
        self.accounts[account.name] = account

    def public_key(self) -> str:
        """The key that the chain last named."""
        named = select(entries.c.seq, entries.c.detail).where(
            entries.c.kind.in_(["created", "key"])
        )
        newest = max(self.execute(named), key=lambda row: row.seq, default=None)
        if newest is None:
            raise LedgerUnavailable("the ledger is damaged: it has lost its first entry")
        return str(newest.detail["public_key"])

    def as_anchor(self) -> Anchor:
        return Anchor(
            id=self.anchor.id if self.anchor else secrets.token_hex(6),
            seq=self.head.seq,
            hash=self.head.hash,
            accounts=tuple(self.accounts.values()),
        )


class Chain:
    """Transactions that first hold the ledger against its anchor."""

    def __init__(
        self, url: str, anchor: Path, key: Path, clock: Callable[[], datetime] = utc_now
    ) -> None:
        self.database = Database(url)
        self.anchor_file = AnchorFile(anchor.absolute())
        self.key_path = key.absolute()
        self.clock = clock
        self._unanchored = False

    def start(self) -> None:
        """Create or upgrade the ledger, and bring the anchor up to it."""
        with self.anchor_file.locked():
            anchor = self.anchor_file.read()
            self.database.prepare(create=anchor is None)
            with self.database.writing() as connection:
                transaction = self._checked(connection, anchor)
                if transaction.head.seq == 0:
                    self.begin(transaction)
                elif anchor is None:
                    # A new replica looks just like a deleted anchor, so the auditor is told.
                    transaction.append("anchor", SYSTEM, {"file": self.anchor_file.path.name})
                self.key = self.current_key(transaction)
                reached = transaction.as_anchor()
            self.anchor_file.advance(reached)

    def begin(self, transaction: Transaction) -> None:
        """Write the first entry. Its random id keeps any two ledgers' chains apart."""
        key = SigningKey.ensure(self.key_path)
        first = {"ledger": secrets.token_hex(16), "public_key": key.public}
        transaction.append("created", SYSTEM, first)

    @cached_property
    def key(self) -> SigningKey:
        with self.read(checked=False) as transaction:
            return self.current_key(transaction)

    @contextmanager
    def read(self, checked: bool = True) -> Iterator[Transaction]:
        # The anchor comes first: read later, it could be ahead of a view that is merely old.
        anchor = self.anchor_file.read()
        with self.database.reading() as connection:
            if checked:
                yield self._checked(connection, anchor)
            else:
                yield Transaction(connection, anchor, self.clock())

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        with self.database.writing() as connection:
            transaction = self._checked(connection, self.anchor_file.read())
            if transaction.anchor is None:
                raise LedgerUnavailable("the ledger was opened only for audit, without an anchor")
            yield transaction
            reached = transaction.as_anchor()
        if reached == transaction.anchor:
            return
        try:
            self.anchor_file.advance(reached)
        except LedgerUnavailable as fault:
            # The work is committed and must be reported as done. The next charge is held instead.
            self._unanchored = True
            _log.error("%s", fault)

    def require_anchored(self) -> None:
        """Fail if the last write could not be anchored and still cannot."""
        if self._unanchored:
            with self.read() as transaction:
                reached = transaction.as_anchor()
            self.anchor_file.advance(reached)
            self._unanchored = False

    def _checked(self, connection: Connection, anchor: Anchor | None) -> Transaction:
        transaction = Transaction(connection, anchor, self.clock())
        if problem := transaction.mismatch():
            raise NeedsReconciling(f"{problem}. {HOW_TO_RECONCILE}")
        return transaction

    def current_key(self, transaction: Transaction) -> SigningKey:
        key = SigningKey(self.key_path)
        if key.public != transaction.public_key():
            raise LedgerUnavailable(
                f"{self.key_path.name} is not this ledger's signing key. Every replica needs the"
                " same key file; if it is lost, reconcile with a new key."
            )
        return key
