"""The console's pages. Each reads and acts through the visitor's `Gateway`, which checks roles."""

import json
from datetime import UTC, date, datetime
from typing import Annotated, Any, get_args

from fastapi import APIRouter, Form, Response
from fastapi.responses import HTMLResponse

from accountant.amounts import Budget
from accountant.records import Kind, Verified
from dpsurv_gateway import audit_report
from dpsurv_gateway.errors import NotFound, VerificationFailed
from dpsurv_gateway.gateway import Gateway
from dpsurv_gateway.pages.charts import spend_chart
from dpsurv_gateway.records import Balance, LoadState
from dpsurv_gateway.server.console.visits import Posting, Reading, Visitor, redirect

# Rows on a page of the ledger or of the approval queue, and on the front page.
PAGE, RECENT = 50, 8
_FILTERS = "dataset", "actor", "project", "kind", "since", "until"

Text = Annotated[str, Form()]
router = APIRouter()


@router.get("/")
def overview(visitor: Reading) -> Response:
    gateway = visitor.gateway
    return visitor.page(
        "overview",
        datasets=[_dataset(gateway, info.name) for info in gateway.datasets()],
        problems=_load_problems(visitor),
        waiting=len(gateway.approvals(state="pending", limit=PAGE + 1)),
        most=PAGE,
        recent=gateway.audit_log(limit=RECENT).entries,
    )


@router.get("/datasets/{name}")
def dataset(visitor: Reading, name: str) -> Response:
    gateway = visitor.gateway
    shown = _dataset(gateway, name)
    account = shown["balance"].account
    return visitor.page(
        "dataset",
        **shown,
        by_analyst=gateway.audit_spend(name, by="actor"),
        by_project=gateway.audit_spend(name, by="project"),
        projects=[project for project in gateway.projects() if project.account == account],
        policy=gateway.policy(name).rules,
        releases=gateway.releases(dataset=name, limit=RECENT),
        problems=[state for state in _load_problems(visitor) if state.dataset == name],
        today=_today(),
    )


@router.get("/ledger")
def ledger(visitor: Reading) -> Response:
    given = visitor.request.query_params
    # A form sends the fields that were left empty too.
    filters: dict[str, Any] = {k: text for k in _FILTERS if (text := given.get(k, "").strip())}
    before: Any = given.get("before") or None
    return visitor.page(
        "ledger",
        log=visitor.gateway.audit_log(**filters, before=before, limit=PAGE),
        filters=filters,
        before=before,
        kinds=get_args(Kind),
        datasets=[info.name for info in visitor.gateway.datasets()],
    )


@router.get("/ledger/{seq}")
def entry(visitor: Reading, seq: int) -> Response:
    found = visitor.gateway.audit_log(before=seq + 1, limit=1).entries
    if not found or found[0].seq != seq:
        raise NotFound(f"there is no entry {seq}")
    detail = found[0].detail
    charge = seq if found[0].kind == "charge" else detail.get("charge")
    return visitor.page(
        "entry",
        entry=found[0],
        lines=json.dumps(detail, indent=2, ensure_ascii=False).split("\n"),
        charge=charge,
        released=charge is not None and _is_released(visitor.gateway, charge),
    )


@router.get("/releases/{number}")
def release(visitor: Reading, number: int) -> Response:
    stored = visitor.gateway.release(number)
    return visitor.page("release", release=stored, result=stored.result)


@router.get("/approvals")
def approvals(visitor: Reading, state: str = "pending", before: int | None = None) -> Response:
    gateway = visitor.gateway
    wanted: Any = None if state == "all" else state
    found = gateway.approvals(state=wanted, before=before, limit=PAGE + 1)
    balances = {info.name: gateway.budget(info.name) for info in gateway.datasets()}
    return visitor.page(
        "approvals",
        approvals=found[:PAGE],
        older=found[PAGE - 1].id if len(found) > PAGE else None,
        state=state,
        balances=balances,
        budgets={name: _budget(balance) for name, balance in balances.items()},
    )


@router.post("/approvals/{number}/approve")
def approve(visitor: Posting, number: int, reason: Text = "") -> Response:
    visitor.gateway.approve(number, reason=reason.strip() or None)
    return redirect(visitor.request, "/approvals")


@router.post("/approvals/{number}/deny")
def deny(visitor: Posting, number: int, reason: Text = "") -> Response:
    visitor.gateway.deny(number, reason=reason)
    return redirect(visitor.request, "/approvals")


@router.get("/chain")
def chain(visitor: Reading) -> Response:
    return _chain(visitor, None, None)


@router.post("/chain")
def verify(visitor: Posting, pins: Text = "") -> Response:
    try:
        verified = visitor.gateway.audit_verify(pins=tuple(pins.split()))
    except VerificationFailed as failure:
        return _chain(visitor, None, str(failure))
    return _chain(visitor, verified, None)


@router.post("/report")
def report(visitor: Posting) -> Response:
    """A download, since it carries its own styles under its own content policy."""
    html = audit_report.as_html(audit_report.examine(visitor.gateway))
    download = f'attachment; filename="audit-report-{_today()}.html"'
    return HTMLResponse(html, headers={"Content-Disposition": download})


def _chain(visitor: Visitor, verified: Verified | None, failure: str | None) -> Response:
    gateway = visitor.gateway
    return visitor.page(
        "chain",
        head=gateway.audit_checkpoint(),
        restores=gateway.audit_log(kind="reconciled", limit=RECENT).entries,
        verified=verified,
        failure=failure,
    )


def _dataset(gateway: Gateway, name: str) -> dict[str, Any]:
    balance = gateway.budget(name)
    budget = _budget(balance)
    chart = spend_chart(gateway.audit_spend(name, by="day"), budget, _today())
    return {
        "info": gateway.dataset_info(name),
        "balance": balance,
        "budget": budget,
        "chart": chart,
    }


def _budget(balance: Balance) -> Budget:
    return Budget(balance.total.epsilon, balance.total.delta)


def _load_problems(visitor: Visitor) -> list[LoadState]:
    """A cause can speak of the registry, so an auditor is not told it."""
    return (
        [state for state in visitor.gateway.status() if state.problem] if visitor.is_steward else []
    )


def _is_released(gateway: Gateway, charge: int) -> bool:
    try:
        gateway.release(charge)
    except NotFound:
        return False
    return True


def _today() -> date:
    return datetime.now(UTC).date()
