"""Ledger entries in words, for the shell, the console and the report."""

from collections.abc import Mapping
from typing import Any

from accountant.records import Entry

_UNSHOWN = {"analysis", "noise", "ties"}


def request_in_words(request: Mapping[str, Any]) -> str:
    """A logged request as the call that would make it."""
    given = (f"{k}={v}" for k, v in request.items() if k not in _UNSHOWN and v not in (None, []))
    return f"{request.get('analysis')}({', '.join(given)})"


def entry_in_words(entry: Entry) -> str:
    """One line on what an entry records."""
    detail = entry.detail
    match entry.kind:
        case "charge":
            return f"{detail['request']['analysis']} at epsilon {detail['price']['epsilon']}"
        case "replay":
            return f"{detail['request']['analysis']}, free, from entry {detail['charge']}"
        case "release" | "failed" | "lost":
            return f"charged in entry {detail['charge']}"
        case "refusal":
            return f"{detail['request'].get('analysis')}: rule {detail['rule']}"
        case "account":
            delta = "" if detail["delta"] == "0" else f", delta {float(detail['delta']):g}"
            return f"budget of epsilon {detail['epsilon']}{delta}"
        case "budget" | "reserve":
            ((name, before),) = detail["before"].items()
            return f"{name} from {before} to {detail[name]}: {detail['reason']}"
        case "dataset":
            return f"draws on account {entry.account}"
        case "load" | "refresh":
            return f"snapshot {detail['snapshot']}, data version {detail['data_version']}"
        case "policy":
            return "{name} v{version} ({digest})".format(**detail["policy"])
        case "user" | "project":
            return f"{detail[entry.kind]['name']} {detail['act']}"
        case "token":
            return f"{detail['act']} for {detail['token']['user']}"
        case "approval":
            return f"approval {detail['approval']} {detail['state']}"
        case "created":
            return "a new ledger"
    return str(detail.get("reason") or detail.get("act") or "")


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
