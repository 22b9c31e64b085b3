"""Requests that wait for a second person. An approval pays for one identical request."""

from typing import Any

from sqlalchemy import Row, func, select

from accountant.chain import Chain, Transaction
from accountant.encoding import checked_reason, digest, jsonable
from accountant.errors import AwaitingApproval, Invalid, NotFound, NotPermitted
from accountant.records import Approval, ApprovalState, Order
from accountant.tables import approvals

# More lets one analyst bury the stewards' queue; fewer blocks a planned batch.
MAX_PENDING = 100
MAX_LISTED = 1000

_APPROVALS = select(*(approvals.c[field] for field in Approval.model_fields))


class Approvals:
    """`ledger.approvals`. Charging an order with `needs_approval` files it here."""

    def __init__(self, chain: Chain) -> None:
        self._chain = chain

    def approve(self, approval_id: int, *, actor: str, reason: str | None = None) -> Approval:
        """Let the author run the request once. The caller checks that `actor` is a steward."""
        with self._chain.write() as tx:
            approval = _open_to(tx, approval_id, actor, "pending")
            return _decide(tx, approval, "approved", actor, reason and checked_reason(reason))

    def deny(self, approval_id: int, *, actor: str, reason: str) -> Approval:
        """Refuse a pending request, or take back an approval that has not been used."""
        with self._chain.write() as tx:
            approval = _open_to(tx, approval_id, actor, "pending", "approved")
            return _decide(tx, approval, "denied", actor, checked_reason(reason))

    def get(self, approval_id: int) -> Approval:
        with self._chain.read() as tx:
            return _approval_of(tx, approval_id)

    def find(
        self,
        *,
        state: ApprovalState | None = None,
        actor: str | None = None,
        dataset: str | None = None,
        before: int | None = None,
        limit: int = MAX_LISTED,
    ) -> list[Approval]:
        """Newest first. Pass the last id as `before` for more."""
        wanted = {"state": state, "actor": actor, "dataset": dataset}
        query = _APPROVALS.filter_by(**{k: v for k, v in wanted.items() if v is not None})
        if before is not None:
            query = query.where(approvals.c.id < before)
        query = query.order_by(approvals.c.id.desc()).limit(max(1, min(limit, MAX_LISTED)))
        with self._chain.read() as tx:
            return [_record(row) for row in tx.execute(query)]


def granted(tx: Transaction, order: Order, request_digest: str) -> int:
    """The id of the order's unused approval. Without one, file the order if need be and raise."""
    # What was approved includes the dataset as it was then defined.
    subject = digest([order.actor, request_digest, order.definition])
    query = _APPROVALS.where(approvals.c.digest == subject).order_by(approvals.c.id.desc())
    row = tx.execute(query.limit(1)).first()
    approval = _file(tx, order, subject) if row is None or row.state in ("used", "void") else row
    if approval.state == "denied":
        raise NotPermitted(
            f"{approval.decided_by!r} denied this request (approval {approval.id}):"
            f" {approval.reason!r}. Change it or its purpose to ask again.",
            "approval",
        )
    if approval.state == "pending":
        raise AwaitingApproval(
            f"this request waits for a steward as approval {approval.id}, and nothing was charged."
            " Send it again, unchanged, once it is approved.",
            approval.id,
        )
    return approval.id


def use(tx: Transaction, approval_id: int, charge: int) -> None:
    _update(tx, approval_id, state="used", charge=charge)


def void_unused(tx: Transaction, actor: str, reason: str) -> int:
    rows = tx.execute(_APPROVALS.where(approvals.c.state == "approved")).all()
    for row in rows:
        _decide(tx, _record(row), "void", actor, reason)
    return len(rows)


def _file(tx: Transaction, order: Order, subject: str) -> Approval:
    waiting = select(func.count()).select_from(approvals)
    if tx.execute(waiting.filter_by(state="pending", actor=order.actor)).one()[0] >= MAX_PENDING:
        raise NotPermitted(
            f"{MAX_PENDING} requests of yours already wait for a steward; send this one later",
            "approval",
        )
    approval = Approval(
        id=tx.head.seq + 1,
        state="pending",
        actor=order.actor,
        dataset=order.dataset,
        project=order.project,
        request=jsonable(order.request),
        epsilon=order.price.epsilon,
        cost=order.price.amount,
        requested_at=tx.now,
    )
    detail = {"approval": approval.id, "state": "pending", "request": order.request}
    tx.append("approval", order.actor, detail, dataset=order.dataset, project=order.project)
    tx.execute(approvals.insert(), {**approval.model_dump(), "digest": subject})
    return approval


def _open_to(tx: Transaction, approval_id: int, actor: str, *states: ApprovalState) -> Approval:
    approval = _approval_of(tx, approval_id)
    if approval.actor.casefold() == actor.casefold():
        raise Invalid("a request must be decided by a steward other than its author")
    if approval.state not in states:
        raise Invalid(f"approval {approval_id} is already {approval.state}")
    return approval


def _decide(
    tx: Transaction, approval: Approval, state: ApprovalState, actor: str, reason: str | None
) -> Approval:
    detail = {"approval": approval.id, "state": state, "author": approval.actor, "reason": reason}
    tx.append("approval", actor, detail, dataset=approval.dataset, project=approval.project)
    _update(tx, approval.id, state=state, decided_by=actor, decided_at=tx.now, reason=reason)
    return _approval_of(tx, approval.id)


def _approval_of(tx: Transaction, approval_id: int) -> Approval:
    row = tx.execute(_APPROVALS.where(approvals.c.id == approval_id)).first()
    if row is None:
        raise NotFound(f"there is no approval {approval_id}")
    return _record(row)


def _record(row: Row[*tuple[Any, ...]]) -> Approval:
    return Approval(**row._asdict())


def _update(tx: Transaction, approval_id: int, **values: object) -> None:
    tx.execute(approvals.update().where(approvals.c.id == approval_id).values(values))
