"""Stored answers, as each person who paid for or replayed one may see it."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, bindparam, false, func, select

from accountant.chain import Chain, Transaction
from accountant.errors import NotFound
from accountant.records import Release
from accountant.tables import attempts, claims, entries

MAX_LISTED = 1000

_asked, _charged = entries.alias("asked"), entries.alias("charged")
_RELEASES = (
    select(
        *attempts.c["id", "result", "released_at", "receipt"],
        *_asked.c["seq", "dataset", "actor", "project"],
        _asked.c.detail.label("asked"),
        _charged.c.detail.label("charged"),
    )
    .select_from(claims)
    .join(attempts, attempts.c.id == claims.c.attempt)
    .join(_asked, _asked.c.seq == claims.c.entry)
    .join(_charged, _charged.c.seq == claims.c.attempt)
)
_BY_CLAIM = _RELEASES.where(claims.c.entry == bindparam("claim"))


class Releases:
    """`ledger.releases`. Given `actor` or `projects`, only what that actor or any of those projects
    asked for is seen, under their own name and request: a replay does not tell who asked first.
    """

    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def get(
        self, release_id: int, *, actor: str | None = None, projects: Collection[str] | None = None
    ) -> Release:
        """The same error meets a release that is someone else's, unfinished or not there."""
        found = self._select(actor, projects, 1, claims.c.attempt == release_id)
        if not found:
            raise NotFound(f"there is no release {release_id}; its id is the number of its charge")
        return found[0]

    def find(
        self,
        *,
        actor: str | None = None,
        projects: Collection[str] | None = None,
        dataset: str | None = None,
        before: int | None = None,
        limit: int = 100,
    ) -> list[Release]:
        """Newest first. Pass the last id as `before` for more."""
        where = [] if before is None else [claims.c.attempt < before]
        if dataset is not None:
            charged = select(entries.c.dataset).where(entries.c.seq == claims.c.attempt)
            where.append(charged.scalar_subquery() == dataset)
        return self._select(actor, projects, max(1, min(limit, MAX_LISTED)), *where)

    def _select(
        self,
        actor: str | None,
        projects: Collection[str] | None,
        limit: int,
        *where: ColumnElement[bool],
    ) -> list[Release]:
        if actor is not None or projects is not None:
            own = false() if actor is None else claims.c.actor == actor
            where += (own | claims.c.project.in_(projects) if projects else own,)
        first_claims = (
            select(func.min(claims.c.entry))
            .join(attempts, attempts.c.id == claims.c.attempt)
            .where(attempts.c.state == "released", *where)
            .group_by(claims.c.attempt)
            .order_by(claims.c.attempt.desc())
            .limit(limit)
        )
        with self._chain.read() as tx:
            chosen = claims.c.entry.in_(tx.execute(first_claims).scalars().all())
            rows = tx.execute(_RELEASES.where(chosen).order_by(attempts.c.id.desc()))
            return [_record(row) for row in rows]


def release_for(tx: Transaction, claim: int) -> Release:
    """The release as the charge or replay with this entry number received it."""
    return _record(tx.execute(_BY_CLAIM, {"claim": claim}).one())


def _record(row: Any) -> Release:
    return Release(
        id=row.id,
        dataset=row.dataset,
        actor=row.actor,
        project=row.project,
        request=row.asked["request"],
        result=row.result,
        released_at=row.released_at,
        receipt=row.receipt,
        replay=row.seq != row.id,
        **{name: row.charged[name] for name in ("price", "policy", "data_version", "snapshot")},
    )
