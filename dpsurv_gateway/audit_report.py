"""The audit report: one page for an ethics board, from one pass over the whole ledger."""

import hashlib
import math
from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal, NamedTuple

from accountant.amounts import EXACT, ZERO, Budget
from accountant.records import Entry, Head, Spend, Verified
from dpsurv_gateway import pages, trail
from dpsurv_gateway.errors import GatewayError, Unavailable, VerificationFailed
from dpsurv_gateway.gateway import Gateway
from dpsurv_gateway.pages.charts import spend_chart
from policies import Policy

# The newest refusals and lost attempts that are listed one by one. All of them are counted.
LISTED = 20
# Past this epsilon the factor has over a dozen digits, and says nothing to a reader.
_LARGEST_EXPONENT = 30

Grouping = Literal["day", "actor", "project", "dataset"]
_CHANGES = {"account", "budget", "reserve", "project", "policy"}
_INCIDENTS = {"reconciled", "recovered", "key", "anchor"}


@dataclass
class AccountReport:
    """`configured` are those of its datasets that the configuration still names."""

    name: str
    budget: Budget | None = None
    spent: Decimal = ZERO
    datasets: list[str] = field(default_factory=list)
    configured: list[str] = field(default_factory=list)
    spend: dict[Grouping, dict[str, Spend]] = field(default_factory=lambda: defaultdict(dict))

    def add_spend(self, entry: Entry, cost: Decimal) -> None:
        self.spent = EXACT.add(self.spent, cost)
        groups: dict[Grouping, str | None] = {
            "day": f"{entry.at:%Y-%m-%d}",
            # What a restore forgot is logged by a steward, who did not spend it.
            "actor": entry.actor if entry.kind == "charge" else None,
            "project": entry.project,
            "dataset": entry.dataset,
        }
        for by, group in groups.items():
            so_far = self.spend[by].get(group or "")
            requests, amount = (so_far.requests, so_far.amount) if so_far else (0, ZERO)
            self.spend[by][group or ""] = Spend(
                group=group,
                requests=requests + (entry.kind == "charge"),
                amount=EXACT.add(amount, cost),
            )


class Change(NamedTuple):
    entry: Entry
    added: Sequence[str] = ()
    dropped: Sequence[str] = ()


@dataclass
class Findings:
    """What the ledger holds, up to entry `entries`. Lists of entries are newest first."""

    written_at: datetime
    written_by: str
    head: Head | None = None
    verified: Verified | None = None
    failure: str | None = None
    key_was_given: bool = False
    pins: int = 0
    entries: int = 0
    unreadable: int = 0
    cut_short: bool = False
    first_at: datetime | None = None
    last_at: datetime | None = None
    counts: Counter[str] = field(default_factory=Counter)
    accounts: dict[str, AccountReport] = field(default_factory=dict)
    policies: dict[str, Policy] = field(default_factory=dict)
    approvals: Counter[str] = field(default_factory=Counter)
    refusals_by_rule: Counter[str] = field(default_factory=Counter)
    refusals: list[Entry] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)
    """Charges by how they ended: release, failed, lost or running."""
    unanswered: list[tuple[str, Entry]] = field(default_factory=list)
    changes: list[Entry] = field(default_factory=list)
    incidents: list[Entry] = field(default_factory=list)


def examine(gateway: Gateway, public_key: str | None = None, pins: Sequence[str] = ()) -> Findings:
    """Verify the ledger and sum it up. One that fails or has stopped is still summed up."""
    findings = Findings(datetime.now(UTC), gateway.me().name)
    findings.key_was_given, findings.pins = public_key is not None, len(pins)
    # Reading the log has attempts that crashed marked as lost, before the checkpoint is signed.
    with suppress(*trail.MALFORMED):
        gateway.audit_log(limit=1)
    try:
        findings.head = gateway.audit_checkpoint()
    except Unavailable as stopped:
        findings.failure = str(stopped)
    # Pinned, so that what is verified includes what is summed up while the ledger grows.
    own = [findings.head.checkpoint] if findings.head else []
    try:
        findings.verified = gateway.audit_verify(public_key=public_key, pins=(*pins, *own))
    except VerificationFailed as failure:
        findings.failure = str(failure)
    reader = _Reader(findings, {info.name for info in gateway.datasets()})
    before = findings.head.seq + 1 if findings.head else None
    try:
        for entry in trail.entries_of(gateway.audit_log, before=before):
            reader.read(entry)
    except (GatewayError, *trail.MALFORMED):
        # A row can be damaged past loading, and that is when the report is most wanted.
        if findings.verified:
            raise
        findings.cut_short = True
    return findings


class _Reader:
    """Entries come newest first, so the first terms seen are those in force."""

    def __init__(self, findings: Findings, configured: set[str]) -> None:
        self._findings = findings
        self._configured = configured
        self._outcomes: dict[int, str] = {}

    def read(self, entry: Entry) -> None:
        found = self._findings
        found.entries = found.entries or entry.seq
        found.first_at, found.last_at = entry.at, found.last_at or entry.at
        found.counts[entry.kind] += 1
        try:
            self._note_account(entry)
            self._note_act(entry)
        except trail.MALFORMED:
            found.unreadable += 1

    def _note_account(self, entry: Entry) -> None:
        if entry.account is None:
            return
        account = self._findings.accounts.setdefault(entry.account, AccountReport(entry.account))
        if entry.cost is not None:
            account.add_spend(entry, entry.cost)
        if account.budget is None and entry.kind in ("account", "budget", "reserve", "recovered"):
            account.budget = trail.budget_of(entry)
        if entry.kind == "dataset" and entry.dataset and entry.dataset not in account.datasets:
            account.datasets.append(entry.dataset)
            # A dataset that moved between accounts now draws only on its newest.
            if entry.dataset in self._configured:
                self._configured.remove(entry.dataset)
                account.configured.append(entry.dataset)

    def _note_act(self, entry: Entry) -> None:
        found, detail = self._findings, entry.detail
        match entry.kind:
            case "release" | "failed" | "lost":
                # An attempt that was given up for lost can still deliver, and that comes later.
                self._outcomes.setdefault(detail["charge"], entry.kind)
            case "charge":
                outcome = self._outcomes.pop(entry.seq, "running")
                found.outcomes[outcome] += 1
                if outcome in ("failed", "lost") and len(found.unanswered) < LISTED:
                    found.unanswered.append((outcome, entry))
            case "refusal":
                found.refusals_by_rule[detail["rule"]] += 1
                if len(found.refusals) < LISTED:
                    found.refusals.append(entry)
            case "approval":
                found.approvals[detail["state"]] += 1
            case "policy":
                found.policies.setdefault(entry.dataset or "", _policy(entry))
        if entry.kind in _CHANGES:
            found.changes.append(entry)
        elif entry.kind in _INCIDENTS:
            found.incidents.append(entry)


def as_html(findings: Findings) -> str:
    """A page that needs no other file, and whose content policy lets it load or run nothing."""
    styles = pages.stylesheet("report")
    accounts = [account for _, account in sorted(findings.accounts.items()) if account.budget]
    today = findings.written_at.date()
    return pages.render(
        "report.html",
        report=findings,
        accounts=accounts,
        charts={
            account.name: spend_chart(account.spend["day"].values(), account.budget, today)
            for account in accounts
            if account.budget
        },
        changes=list(_explained(findings.changes[::-1])),
        factor=_factor,
        styles=styles,
        styles_hash=b64encode(hashlib.sha256(styles.encode()).digest()).decode(),
    )


def _policy(entry: Entry) -> Policy:
    return Policy.model_validate(entry.detail["rules"])


def _explained(changes: Sequence[Entry]) -> Iterator[Change]:
    """Each change, oldest first. One of policy has the rules that came and went."""
    in_force: dict[str | None, list[str]] = {}
    for entry in changes:
        if entry.kind != "policy":
            yield Change(entry)
            continue
        after = list(_policy(entry).in_words().values())
        before, in_force[entry.dataset] = in_force.get(entry.dataset, []), after
        added = [rule for rule in after if rule not in before]
        yield Change(entry, added, [rule for rule in before if rule not in after])


def _factor(epsilon: float | Decimal) -> str:
    """e to the epsilon, rounded up so that the promise is never overstated."""
    if epsilon > _LARGEST_EXPONENT:
        return "over a trillion"
    factor = math.exp(epsilon)
    return f"{math.ceil(factor):,}" if factor >= 100 else f"{math.ceil(factor * 100) / 100:g}"
