"""Verifying a live ledger: its chain, and then every working table against the chain."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from sqlalchemy import Table, func, select

from accountant import tables
from accountant.chain import Transaction, hashed_form
from accountant.encoding import digest
from accountant.errors import VerificationFailed
from accountant.projects import all_projects
from accountant.records import Json, Record, Token, User, Verified, written
from accountant.signing import Pin, parse_public_key
from accountant.tables import attempts, claims, entries
from accountant.users import TOKEN_ID_LENGTH
from accountant.verification import History

# Entries read at a time: more saves round trips and takes memory.
BATCH = 2000
_OUTCOMES = {"release": "released", "failed": "failed", "lost": "lost"}


def exported(tx: Transaction, after: int, last: int) -> list[Json]:
    """Entries `after` + 1 to `last`, as they are hashed, each with its hash."""
    query = select(entries).where(entries.c.seq > after, entries.c.seq <= last).order_by("seq")
    return [{**hashed_form(row), "hash": row["hash"]} for row in tx.execute(query).mappings()]


def verify_live(tx: Transaction, public_key: str | None, pins: Iterable[str]) -> Verified:
    trusted = None if public_key is None else parse_public_key(public_key)
    history = History(pins)
    try:
        _walk(tx, history)
        verified = history.verified()
        _compare_tables(tx, history)
    except (ValueError, ArithmeticError, LookupError, TypeError):
        raise VerificationFailed(f"a row read after entry {history.seq} is malformed") from None
    if trusted not in (None, parse_public_key(history.keys[-1])):
        raise VerificationFailed("the ledger's signing key is not this public key")
    if problem := tx.mismatch():
        raise VerificationFailed(problem)
    return verified


def _walk(tx: Transaction, history: History) -> None:
    while history.seq < tx.head.seq:
        after = history.seq
        # Past a gap wider than a batch, the last entry stands in to have the gap reported.
        batch = exported(tx, after, after + BATCH) or exported(tx, tx.head.seq - 1, tx.head.seq)
        about = {entry["seq"]: _attempt_of(entry) for entry in batch}
        rows = tx.execute(select(attempts).where(attempts.c.id.in_(set(about.values()) - {None})))
        stored = {row.id: row for row in rows}
        rows = tx.execute(select(claims).where(claims.c.entry.between(after + 1, after + BATCH)))
        claimed = {row.entry: (row.attempt, row.actor, row.project) for row in rows}
        for entry in batch:
            history.add(entry)
            seq, attempt = entry["seq"], about[entry["seq"]]
            asks = entry["kind"] in ("charge", "replay")
            claim = (attempt, entry["actor"], entry["project"]) if asks else None
            if claimed.get(seq) != claim or (
                attempt is not None and not _agrees(entry, stored.get(attempt), history)
            ):
                raise VerificationFailed(
                    f"the stored request or release of entry {seq} was changed"
                )


def _attempt_of(entry: Json) -> int | None:
    if entry["kind"] == "charge":
        return int(entry["seq"])
    about = entry["detail"].get("charge") if isinstance(entry["detail"], dict) else None
    return about if entry["kind"] in ("replay", *_OUTCOMES) and isinstance(about, int) else None


def _agrees(entry: Json, row: Any, history: History) -> bool:
    if row is None:
        return False
    detail = entry["detail"]
    match entry["kind"]:
        case "charge":
            who = entry["account"], entry["actor"]
            expected = (*who, detail["question"], history.actor_totals[who])
            counted = row.counted_at >= datetime.fromisoformat(entry["at"])
            return counted and expected == (row.account, row.actor, row.question, row.actor_total)
        case "release":
            receipt = Pin.parse(row.receipt or "")
            return (
                (row.state, digest(row.result)) == ("released", detail["result"])
                and row.released_at == datetime.fromisoformat(entry["at"])
                and receipt[:3] == ("receipt", entry["seq"], entry["hash"])
                and receipt.signed_by(history.keys)
            )
        case "failed":
            return bool(row.state == "failed")
        case "lost":
            return row.state in ("lost", "released")
        case _:
            return bool(row.state == "released")


def _compare_tables(tx: Transaction, history: History) -> None:
    by_state = select(attempts.c.state, func.count()).group_by(attempts.c.state)
    states = {state: count for state, count in tx.execute(by_state)}  # noqa: C416
    stored = sum(states.values()), states.get("released", 0)
    if stored != (history.counts["charge"], history.counts["release"]):
        raise VerificationFailed("the ledger stores a release or attempt that the chain does not")

    balances = {name: (held.terms(), held.spent) for name, held in tx.accounts.items()}
    implied = {name: (terms, history.spent[name]) for name, terms in history.terms.items()}
    _compare("the balance of account", balances, implied)
    allowances = {
        name: {**project, "spent": written(history.project_spent[project["account"], name])}
        for name, project in history.projects.items()
    }
    held = {project.name: project.model_dump(mode="json") for project in all_projects(tx)}
    _compare("project", held, allowances)
    _compare("user", _records(tx, tables.users, User), history.users)
    _compare("token", _records(tx, tables.tokens, Token), history.tokens)
    hashes = {row.id: row.hash[:TOKEN_ID_LENGTH] for row in tx.execute(select(tables.tokens))}
    _compare("token", hashes, {token: token for token in hashes})
    approvals = {
        row.id: row.state for row in tx.execute(select(*tables.approvals.c["id", "state"]))
    }
    _compare("approval", approvals, history.approvals)
    datasets = {
        row.name: {
            "account": row.account,
            "data_version": row.data_version,
            "snapshot": row.snapshot,
        }
        for row in tx.execute(select(tables.datasets))
    }
    _compare("dataset", datasets, history.datasets)


def _records(tx: Transaction, table: Table, model: type[Record]) -> dict[str, Json]:
    """A table's rows in the form that entries give them, by their first field."""
    rows = tx.execute(select(*(table.c[field] for field in model.model_fields)))
    return {row[0]: model(**row._asdict()).model_dump(mode="json") for row in rows}


def _compare(what: str, stored: Mapping[Any, object], implied: Mapping[Any, object]) -> None:
    for name in sorted({*stored, *implied}):
        if stored.get(name) != implied.get(name):
            raise VerificationFailed(f"{what} {name!r} is not what the chain says it is")
