"""Ledger entries in words, for the shell, the console and the report."""

import json
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from accountant.amounts import Budget
from accountant.records import Entry, Page

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)
"""What reading an entry can raise once it has been tampered with. It must still be shown."""
PAGE = 1000
"""The most entries that the log gives at once."""

_UNSHOWN = {"analysis", "noise", "ties"}
_REFUSALS = {
    "valid_request": "malformed, or names something undeclared",
    "analyses": "an analysis that the policy does not allow",
    "methods": "a method that the policy does not allow",
    "covariates": "a column that the policy does not allow",
    "filter_columns": "a filter that the policy does not allow",
    "max_query_epsilon": "over the cap on one request",
    "max_dataset_epsilon": "over the policy's cap on the dataset",
    "max_dataset_delta": "the budget's delta is over the policy's cap",
    "max_analyst_epsilon": "over the cap on one analyst",
    "require_purpose": "no purpose was stated",
    "require_project": "no project was named",
    "expires": "the policy has expired",
    "budget": "the budget cannot pay for it",
    "reserve": "only the reserve is left",
    "allowances": "what is left is set aside for projects",
    "allowance": "the project's allowance cannot pay for it",
    "project": "a project that the analyst cannot use",
    "approval": "denied by a steward, or too many requests wait",
    "idempotency_key": "a retry key was used for another request",
}


def entries_of(
    log: Callable[..., Page], *, before: int | None = None, **filters: object
) -> Iterator[Entry]:
    """Every entry of a paged log, newest first."""
    while True:
        page = log(**filters, before=before, limit=PAGE)
        yield from page.entries
        if (before := page.older) is None:
            return


def value_in_words(value: object) -> str:
    """One argument of a logged request."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def request_in_words(request: Mapping[str, Any]) -> str:
    """A logged request as the call that would make it."""
    given = (
        f"{name}={value_in_words(value)}"
        for name, value in request.items()
        if name not in _UNSHOWN and value not in (None, [])
    )
    return f"{request.get('analysis')}({', '.join(given)})"


def refusal_in_words(rule: str) -> str:
    return _REFUSALS.get(rule, rule)


def budget_of(entry: Entry) -> Budget:
    """The budget as it stood after an entry that states an account's terms."""
    return Budget(entry.detail["epsilon"], entry.detail["delta"])


def entry_in_words(entry: Entry) -> str:
    """One line on what an entry records."""
    try:
        return _request_words(entry) or _budget_words(entry) or _other_words(entry)
    except MALFORMED:
        return "unreadable: this is not an entry as the ledger writes them"


def _request_words(entry: Entry) -> str | None:
    detail = entry.detail
    match entry.kind:
        case "charge":
            return f"{detail['request']['analysis']} at epsilon {detail['price']['epsilon']}"
        case "replay":
            return f"{detail['request']['analysis']}, free, from entry {detail['charge']}"
        case "release":
            return f"the answer to entry {detail['charge']}"
        case "failed" | "lost":
            return f"entry {detail['charge']} got no answer, and stays charged"
        case "refusal":
            asked, rule = detail["request"].get("analysis", "a request"), detail["rule"]
            return f"{asked}: {refusal_in_words(rule)} (rule {rule})"
        case "approval" if detail["state"] == "pending":
            return "{analysis} at epsilon {epsilon} waits for a steward".format(**detail["request"])
        case "approval":
            reason = f": {detail['reason']}" if detail["reason"] else ""
            return f"{detail['author']}'s request {detail['approval']} {detail['state']}{reason}"
    return None


def _budget_words(entry: Entry) -> str | None:
    detail = entry.detail
    match entry.kind:
        case "account":
            further = ", now shared with another table" if len(detail["sources"]) > 1 else ""
            return f"budget of {budget_of(entry)}{further}"
        case "budget":
            before, after = detail["before"]["epsilon"], detail["epsilon"]
            return f"budget from epsilon {before} to {after}: {detail['reason']}"
        case "reserve":
            amounts = Decimal(detail["before"]["reserve"]), Decimal(detail["reserve"])
            before, after = map(budget_of(entry).epsilon_of, amounts)
            return f"reserve from epsilon {before:g} to {after:g}: {detail['reason']}"
        case "recovered":
            share = budget_of(entry).share(entry.cost or Decimal(0))
            return f"{share:.1%} of account {entry.account}, forgotten in a restore, charged again"
        case "dataset":
            return f"draws on account {entry.account}"
        case "project":
            terms = "{name} {act}: epsilon {epsilon} until {ends}, protocol {protocol}"
            return terms.format(act=detail["act"], **detail["project"])
    return None


def _other_words(entry: Entry) -> str:
    detail = entry.detail
    match entry.kind:
        case "load" | "refresh":
            return f"snapshot {detail['snapshot']}, data version {detail['data_version']}"
        case "policy":
            return "{name} v{version} ({digest})".format(**detail["policy"])
        case "user":
            return f"{detail['user']['name']} {detail['act']}: {', '.join(detail['user']['roles'])}"
        case "token":
            return f"{detail['act']} for {detail['token']['user']}"
        case "created":
            return "a new ledger"
        case "anchor":
            return "a new anchor file: either a new replica started, or the old file was deleted"
        case "key":
            return f"a new signing key: {detail['reason']}"
        case "reconciled":
            return f"{detail['problem']}. Reason given: {detail['reason']}"
    return str(detail["act"])


def entry_row(entry: Entry) -> dict[str, object]:
    return {
        "entry": entry.seq,
        "time (UTC)": f"{entry.at:%Y-%m-%d %H:%M:%S}",
        "who": entry.actor,
        "dataset": entry.dataset,
        "kind": entry.kind,
        "cost": None if entry.cost is None else float(entry.cost),
        "what": entry_in_words(entry),
    }
