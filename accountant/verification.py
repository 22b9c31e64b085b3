"""Verifying a chain from its entries alone. This needs no database and no secret."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from accountant.amounts import EXACT, ZERO, Budget
from accountant.encoding import GENESIS, digest
from accountant.errors import VerificationFailed
from accountant.records import AccountTotal, Json, Verified
from accountant.signing import Pin, parse_public_key

# Another platform's logarithm may move a rho in its last digits.
_PRICE_TOLERANCE = Decimal("0.999999999")
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def verify_export(
    lines: Iterable[str | bytes], public_key: str, pins: Iterable[str] = ()
) -> Verified:
    """Check an export and recompute its totals, or raise `VerificationFailed` at the first fault.

    `pins` are receipts or checkpoints from elsewhere. One that is later than the export, or from
    a history that the export does not hold, shows up a restored backup.
    """
    parse_public_key(public_key)
    history, closing = History(pins), None
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if closing is not None:
            raise VerificationFailed(f"line {number} comes after the closing checkpoint")
        try:
            record = json.loads(line, object_pairs_hook=_without_repeats)
            closing = Pin.parse(record["checkpoint"]) if set(record) == {"checkpoint"} else None
        except _MALFORMED:
            raise VerificationFailed(f"line {number} is not a whole entry") from None
        if closing is None:
            history.add(record)
    if closing is None:
        raise VerificationFailed(
            f"the export is cut off: no signed checkpoint follows entry {history.seq}"
        )
    if closing.purpose != "checkpoint" or not closing.signed_by([public_key]):
        raise VerificationFailed("the closing checkpoint was not signed with this public key")
    if closing.seq != history.seq:
        raise VerificationFailed(
            f"the export ends at entry {history.seq}, but was signed at entry {closing.seq}"
        )
    if closing.hash != history.hash:
        raise VerificationFailed("the entries are not the ones signed: the chain was rewritten")
    return history.verified()


class History:
    """The state that the entries so far imply. Each must be one the ledger could have written."""

    def __init__(self, pins: Iterable[str] = ()) -> None:
        self.seq, self.hash = 0, GENESIS
        self.keys: list[str] = []
        self.terms: dict[str, Json] = {}
        self.spent: dict[str, Decimal] = defaultdict(Decimal)
        self.actor_totals: dict[tuple[str, str], Decimal] = defaultdict(Decimal)
        self.datasets: dict[str, Json] = {}
        self.projects: dict[str, Json] = {}
        self.project_spent: dict[tuple[str, str], Decimal] = defaultdict(Decimal)
        self.users: dict[str, Json] = {}
        self.tokens: dict[str, Json] = {}
        self.approvals: dict[int, str] = {}
        self.unfinished: set[int] = set()
        self.counts: Counter[str] = Counter()
        self._budgets: dict[str, Budget] = {}
        self._requests: dict[int, object] = {}
        self._last_at = ""
        self._pins = [Pin.parse(text) for text in pins]
        self._pinned = {pin.seq: "" for pin in self._pins}

    def add(self, entry: Json) -> None:
        try:
            self._link(entry)
            self._apply(entry)
        except _MALFORMED:
            raise VerificationFailed(f"the entry after {self.seq} is malformed") from None
        self.seq, self.hash, self._last_at = entry["seq"], entry["hash"], entry["at"]
        self.counts[entry["kind"]] += 1
        if self.seq in self._pinned:
            self._pinned[self.seq] = self.hash

    def verified(self) -> Verified:
        """Hold the finished chain against the pins, and sum it up."""
        if not self.keys:
            raise VerificationFailed("the ledger has no entries")
        for pin in self._pins:
            self._check_pin(pin)
        totals = (
            AccountTotal(account=name, budget=budget, spent=self.spent[name])
            for name, budget in sorted(self._budgets.items())
        )
        return Verified(
            entries=self.seq,
            head=self.hash,
            last_at=self._last_at,
            accounts=tuple(totals),
            counts=dict(self.counts),
            unfinished=len(self.unfinished),
            pins=len(self._pins),
        )

    def _check_pin(self, pin: Pin) -> None:
        what = f"the {pin.purpose} for entry {pin.seq}"
        if not pin.signed_by(self.keys):
            raise VerificationFailed(f"{what} was not signed by this ledger")
        if pin.seq > self.seq:
            raise VerificationFailed(
                f"{what} is later than the last entry, {self.seq}: this is an older copy of the"
                " ledger, or a restored backup"
            )
        if self._pinned[pin.seq] != pin.hash:
            raise VerificationFailed(
                f"{what} pins a different entry: the ledger has since been restored or rewritten"
            )

    def _link(self, entry: Json) -> None:
        if entry["seq"] != self.seq + 1:
            raise VerificationFailed(
                f"entry {self.seq + 1} is missing or out of order: {int(entry['seq'])} is there"
            )
        hashed = {name: value for name, value in entry.items() if name != "hash"}
        self._require(digest(hashed) == entry["hash"], "was edited: it does not match its hash")
        self._require(entry["previous"] == self.hash, "does not follow from the entry before it")

    def _apply(self, entry: Json) -> None:
        kind, detail, account = entry["kind"], entry["detail"], entry["account"]
        self._require((kind == "created") == (self.seq == 0), "is out of place")
        match kind:
            case "created":
                parse_public_key(detail["public_key"])
                self.keys.append(detail["public_key"])
            case "key":
                pin = Pin.parse(detail["checkpoint"])
                vouched = pin.hash == self.hash and pin.signed_by([detail["public_key"]])
                self._require(vouched, "names a key that did not sign for the entries before it")
                self.keys.append(detail["public_key"])
            case "account" | "budget" | "reserve":
                self._set_terms(account, detail)
            case "recovered":
                self._set_terms(account, detail)
                self._spend(account, Decimal(entry["cost"]), detail)
                for project, spent in detail["projects"].items():
                    self.project_spent[account, project] = Decimal(spent)
            case "dataset":
                first = {"data_version": 1, "snapshot": 0}
                self.datasets.setdefault(entry["dataset"], first)["account"] = account
            case "load" | "refresh":
                self.datasets[entry["dataset"]].update(detail)
            case "charge":
                self._charge(entry)
            case "release" | "failed" | "lost":
                self._require(detail["charge"] in self.unfinished, "has no open charge behind it")
                # A process that was only stalled may still deliver after it was given up for lost.
                if kind != "lost":
                    self.unfinished.remove(detail["charge"])
            case "replay":
                paid = detail["charge"] <= self.seq and detail["charge"] not in self.unfinished
                self._require(paid, "replays something that was never released")
            case "project":
                self.projects[entry["project"]] = detail["project"]
            case "user":
                self.users[detail["user"]["name"]] = detail["user"]
            case "token":
                self.tokens[detail["token"]["id"]] = detail["token"]
            case "approval":
                self._approval(entry)

    def _set_terms(self, account: str, detail: Json) -> None:
        budget = Budget(detail["epsilon"], detail["delta"])
        unchanged = budget.delta == self._budgets.get(account, budget).delta
        self._require(unchanged, "changes an account's delta")
        self._budgets[account] = budget
        self.terms[account] = {k: detail[k] for k in ("epsilon", "delta", "reserve", "sources")}

    def _spend(self, account: str, cost: Decimal, detail: Json) -> None:
        self._require(cost >= ZERO, "gives budget back")
        self.spent[account] = EXACT.add(self.spent[account], cost)
        self._require(self.spent[account] == Decimal(detail["spent"]), "states a wrong total")

    def _charge(self, entry: Json) -> None:
        account, project, detail = entry["account"], entry["project"], entry["detail"]
        budget, cost = self._budgets[account], Decimal(entry["cost"])
        price = budget.price(detail["price"]["epsilon"], detail["price"]["noise"]).amount
        self._require(cost >= price * _PRICE_TOLERANCE, "charges less than its epsilon costs")
        self._spend(account, cost, detail)
        committed = EXACT.add(self.spent[account], Decimal(self.terms[account]["reserve"]))
        slack = _PRICE_TOLERANCE if budget.delta else 1
        within = EXACT.multiply(committed, slack) <= budget.total
        self._require(within, "spends past the budget or into its reserve")
        actor = account, entry["actor"]
        self.actor_totals[actor] = EXACT.add(self.actor_totals[actor], cost)
        if project is not None:
            spent = EXACT.add(self.project_spent[account, project], cost)
            self.project_spent[account, project] = spent
            within = spent <= Decimal(self.projects[project]["allowance"])
            self._require(within, "spends past its project's allowance")
        if (approval := detail["approval"]) is not None:
            self._require(self.approvals.get(approval) == "approved", "lacks an unused approval")
            same = self._requests.pop(approval) == (entry["actor"], detail["request"])
            self._require(same, "is not the request that was approved")
            self.approvals[approval] = "used"
        self.unfinished.add(entry["seq"])

    def _approval(self, entry: Json) -> None:
        detail = entry["detail"]
        if detail["state"] == "pending":
            self._requests[detail["approval"]] = entry["actor"], detail["request"]
        elif detail["state"] == "approved":
            self._require(entry["actor"] != detail["author"], "is an approval by the author")
        self.approvals[detail["approval"]] = detail["state"]

    def _require(self, holds: bool, otherwise: str) -> None:
        if not holds:
            raise VerificationFailed(f"entry {self.seq + 1} {otherwise}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    """A repeated key could show a reader one value while the other is hashed."""
    record = dict(pairs)
    if len(record) != len(pairs):
        raise ValueError("repeated key")
    return record
