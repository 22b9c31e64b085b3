"""Create the ledger."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Date, Integer, Text, text

revision = "0001"
down_revision = None

SERIAL = BigInteger().with_variant(Integer, "sqlite")


def upgrade() -> None:
    _create_chain()
    _create_budgets()
    _create_requests()
    _create_people()


def _key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


def _index(table: str, name: str, *columns: str, **options: Any) -> None:
    op.create_index(f"{table}_{name}", table, list(columns), **options)


def _create_chain() -> None:
    op.create_table(
        "ledger_entries",
        _key("seq", SERIAL),
        *_required(Text, "at", "kind", "actor"),
        *_optional(Text, "dataset", "account", "project", "cost"),
        *_required(JSON, "detail"),
        *_required(Text, "previous", "hash"),
    )
    _index("ledger_entries", "at", "at")
    for column in "kind", "actor", "dataset", "project":
        _index("ledger_entries", column, column, "seq")

    refusal = "'ledger entries are append-only'"
    if op.get_bind().dialect.name == "postgresql":
        op.execute(
            "CREATE OR REPLACE FUNCTION ledger_refuse() RETURNS trigger LANGUAGE plpgsql"
            f" AS $$ BEGIN RAISE EXCEPTION {refusal}; END $$"
        )
        op.execute(
            "CREATE TRIGGER ledger_append_only BEFORE UPDATE OR DELETE OR TRUNCATE"
            " ON ledger_entries EXECUTE FUNCTION ledger_refuse()"
        )
        return
    # INSERT OR REPLACE deletes a row without firing its delete trigger.
    replacing = "WHEN EXISTS (SELECT 1 FROM ledger_entries WHERE seq = NEW.seq)"
    for act, when in ("update", ""), ("delete", ""), ("insert", replacing):
        op.execute(
            f"CREATE TRIGGER ledger_append_only_{act} BEFORE {act} ON ledger_entries {when}"
            f" BEGIN SELECT RAISE(ABORT, {refusal}); END"
        )


def _create_budgets() -> None:
    op.create_table(
        "ledger_accounts",
        _key("name"),
        *_required(Text, "epsilon", "delta", "reserve"),
        *_required(JSON, "sources", "tally"),
    )
    op.create_table(
        "ledger_datasets",
        _key("name"),
        *_required(Text, "account", "configured_epsilon"),
        *_required(Integer, "data_version", "snapshot"),
        *_optional(Text, "policy_digest"),
    )
    op.create_table(
        "ledger_projects",
        _key("name"),
        *_required(Text, "dataset", "account", "protocol", "epsilon", "allowance"),
        *_required(JSON, "members"),
        *_required(Date, "ends"),
    )


def _create_requests() -> None:
    op.create_table(
        "ledger_attempts",
        _key("id", SERIAL),
        *_required(Text, "question", "account", "actor", "counted_at", "actor_total", "state"),
        *_optional(Text, "lease_until", "released_at", "receipt"),
        *_optional(JSON, "result"),
    )
    _index("ledger_attempts", "question", "question", "state", "id")
    _index("ledger_attempts", "period", "account", "actor", "counted_at", "id")
    leased = text("lease_until IS NOT NULL")
    _index("ledger_attempts", "lease", "lease_until", sqlite_where=leased, postgresql_where=leased)

    op.create_table(
        "ledger_claims",
        _key("entry", SERIAL),
        *_required(SERIAL, "attempt"),
        *_required(Text, "actor", "request"),
        *_optional(Text, "project", "key"),
    )
    _index("ledger_claims", "key", "key", unique=True)
    _index("ledger_claims", "attempt", "attempt")
    _index("ledger_claims", "actor", "actor", "attempt")
    _index("ledger_claims", "project", "project", "attempt")

    op.create_table(
        "ledger_approvals",
        _key("id", SERIAL),
        *_required(Text, "digest", "state", "actor", "dataset", "epsilon", "cost", "requested_at"),
        *_optional(Text, "project", "decided_by", "decided_at"),
        *_required(JSON, "request"),
        *_optional(JSON, "reason"),
        *_optional(SERIAL, "charge"),
    )
    _index("ledger_approvals", "digest", "digest")
    _index("ledger_approvals", "state", "state", "actor")


def _create_people() -> None:
    op.create_table(
        "ledger_users",
        _key("name"),
        *_required(JSON, "roles", "datasets"),
        *_required(Boolean, "disabled"),
    )
    op.create_table(
        "ledger_tokens",
        _key("id"),
        *_required(Text, "hash", "user", "label", "issued_at", "expires_at"),
        *_required(Boolean, "revoked"),
    )
