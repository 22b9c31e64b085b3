"""Reading the record: entries, spend, exports and verification."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Literal

from sqlalchemy import ColumnElement, Text, func, literal_column, select, type_coerce

from accountant.accounts import dataset_of
from accountant.amounts import EXACT
from accountant.attempts import mark_lost
from accountant.chain import Chain
from accountant.errors import LedgerUnavailable, NotFound
from accountant.inspection import BATCH, exported, verify_live
from accountant.records import Entry, Head, Page, Spend, Verified
from accountant.tables import entries

MAX_PAGE = 1000


class Audit:
    """`ledger.audit`. Entries can be read and verified even while the ledger needs reconciling."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def entries(
        self,
        *,
        dataset: str | None = None,
        actor: str | None = None,
        project: str | None = None,
        kind: str | Collection[str] | None = None,
        since: date | None = None,
        until: date | None = None,
        before: int | None = None,
        limit: int = 100,
    ) -> Page:
        """Newest first. `since` and `until` are times, or whole days in UTC, and inclusive."""
        self._show_losses()
        limit = max(1, min(limit, MAX_PAGE))
        where = _matching(since, until, dataset=dataset, actor=actor, project=project)
        if kind is not None:
            where.append(entries.c.kind.in_([kind] if isinstance(kind, str) else kind))
        if before is not None:
            where.append(entries.c.seq < before)
        query = select(entries).where(*where).order_by(entries.c.seq.desc()).limit(limit + 1)
        with self._chain.read(checked=False) as tx:
            found = [Entry(**row._asdict()) for row in tx.execute(query)]
        older = found[limit - 1].seq if len(found) > limit else None
        return Page(entries=tuple(found[:limit]), older=older)

    def entry(self, seq: int) -> Entry:
        with self._chain.read(checked=False) as tx:
            row = tx.execute(select(entries).where(entries.c.seq == seq)).first()
        if row is None:
            raise NotFound(f"there is no entry {seq}")
        return Entry(**row._asdict())

    def counts(
        self, *, dataset: str | None = None, since: date | None = None, until: date | None = None
    ) -> dict[str, int]:
        """How many entries there are of each kind."""
        self._show_losses()
        where = _matching(since, until, dataset=dataset)
        query = select(entries.c.kind, func.count()).where(*where).group_by(entries.c.kind)
        with self._chain.read(checked=False) as tx:
            return {row[0]: row[1] for row in tx.execute(query)}

    def spend(
        self,
        dataset: str,
        by: Literal["day", "actor", "project", "dataset"],
        *,
        since: date | None = None,
        until: date | None = None,
    ) -> list[Spend]:
        """Spend on the dataset's whole account, in order of group. The groups add up to it exactly.

        What reconciling recovered counts under its steward and day, and as no request.
        """
        day = func.substr(
            type_coerce(entries.c.at, Text), literal_column("1"), literal_column("10")
        )
        # The database counts equal prices, and the exact sums are made here.
        keys = (day if by == "day" else entries.c[by]), entries.c.kind, entries.c.cost
        requests: Counter[str | None] = Counter()
        amounts: dict[str | None, Decimal] = defaultdict(Decimal)
        with self._chain.read(checked=False) as tx:
            where = _matching(since, until, account=dataset_of(tx, dataset).account)
            query = select(*keys, func.count()).where(entries.c.cost.is_not(None), *where)
            for group, kind, cost, count in tx.execute(query.group_by(*keys)):
                requests[group] += count if kind == "charge" else 0
                amounts[group] = EXACT.fma(cost, count, amounts[group])
        return [
            Spend(group=group, requests=requests[group], amount=amounts[group])
            for group in sorted(amounts, key=lambda group: group or "")
        ]

    def public_key(self) -> str:
        """What an auditor keeps, to verify exports and receipts."""
        with self._chain.read(checked=False) as tx:
            return tx.public_key()

    def head(self) -> Head:
        """The newest entry, with a signed checkpoint. A ledger behind its anchor gets none."""
        with self._chain.read() as tx:
            key = self._chain.current_key(tx)
            at = tx.execute(select(entries.c.at).where(entries.c.seq == tx.head.seq)).scalar_one()
        checkpoint = key.pin("checkpoint", *tx.head)
        return Head(**tx.head._asdict(), at=at, public_key=key.public, checkpoint=checkpoint)

    def export(self) -> Iterator[str]:
        """JSON lines, each with its newline: every entry so far, then a signed checkpoint."""
        self._show_losses()
        head = self.head()
        for after in range(0, head.seq, BATCH):
            # A transaction for each batch, so that a slow reader holds nothing open.
            with self._chain.read() as tx:
                batch = exported(tx, after, min(after + BATCH, head.seq))
            yield from (json.dumps(entry, separators=(",", ":")) + "\n" for entry in batch)
        yield json.dumps({"checkpoint": head.checkpoint}) + "\n"

    def verify(self, public_key: str | None = None, pins: Iterable[str] = ()) -> Verified:
        """Check the chain, and the anchor, balances, releases and people against it.

        `pins` are receipts or checkpoints that it must contain. `public_key` is the auditor's own
        copy; without it the ledger's word is taken for its key. Raises `VerificationFailed`.
        """
        with self._chain.read(checked=False) as tx:
            return verify_live(tx, public_key, pins)

    def _show_losses(self) -> None:
        # The record must stay readable when it cannot be written.
        with suppress(LedgerUnavailable):
            mark_lost(self._chain)


def _matching(
    since: date | None, until: date | None, **equal: str | None
) -> list[ColumnElement[bool]]:
    where = [entries.c[name] == value for name, value in equal.items() if value is not None]
    if since is not None:
        where.append(entries.c.at >= _moment(since, time.min))
    if until is not None:
        where.append(entries.c.at <= _moment(until, time.max))
    return where


def _moment(day: date, hour: time) -> datetime:
    return day if isinstance(day, datetime) else datetime.combine(day, hour)
