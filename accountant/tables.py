"""The ledger's tables. migrations/ creates them; a test holds the two alike."""

from datetime import datetime
from decimal import Decimal

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Date,
    Dialect,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    text,
)

from accountant.encoding import stamp
from accountant.errors import Invalid
from accountant.records import written

REVISION = "0001"
VERSION_TABLE = "ledger_schema"
# Two of these fit in one PostgreSQL index row.
MAX_NAME_BYTES = 1000


class Name(TypeDecorator[str]):
    """Text that both databases can store and index."""

    impl, cache_ok = Text, True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        if value and not (value.isprintable() and len(value.encode()) <= MAX_NAME_BYTES):
            raise Invalid(f"a name must be printable text of at most {MAX_NAME_BYTES:,} bytes")
        return value


class Serial(TypeDecorator[int]):
    """The number of an entry. As a key in SQLite, INTEGER is the row's own address."""

    impl, cache_ok = BigInteger().with_variant(Integer, "sqlite"), True

    def process_bind_param(self, value: int | None, dialect: Dialect) -> int | None:
        # A number past 64 bits matches nothing; it is no fault of the database.
        return value and max(-1, min(value, 2**63 - 1))


class Exact(TypeDecorator[Decimal]):
    """A decimal as text, because SQLite has no exact number wide enough."""

    impl, cache_ok = Text, True

    def process_bind_param(self, value: Decimal | None, dialect: Dialect) -> str | None:
        return None if value is None else written(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Decimal | None:
        return None if value is None else Decimal(value)


class Moment(TypeDecorator[datetime]):
    """A time in UTC, as the text that is hashed."""

    impl, cache_ok = Text, True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> str | None:
        return None if value is None else stamp(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> datetime | None:
        return None if value is None else datetime.fromisoformat(value)


metadata = MetaData()

entries = Table(
    "ledger_entries",
    metadata,
    Column("seq", Serial, primary_key=True, autoincrement=False),
    Column("at", Moment, nullable=False),
    Column("kind", Name, nullable=False),
    Column("actor", Name, nullable=False),
    Column("dataset", Name),
    Column("account", Name),
    Column("project", Name),
    Column("cost", Exact),
    Column("detail", JSON, nullable=False),
    Column("previous", Text, nullable=False),
    Column("hash", Text, nullable=False),
    Index("ledger_entries_at", "at"),
    *(Index(f"ledger_entries_{by}", by, "seq") for by in ("kind", "actor", "dataset", "project")),
)

accounts = Table(
    "ledger_accounts",
    metadata,
    Column("name", Name, primary_key=True),
    Column("epsilon", Exact, nullable=False),
    Column("delta", Exact, nullable=False),
    Column("reserve", Exact, nullable=False),
    Column("sources", JSON, nullable=False),
    Column("tally", JSON, nullable=False),
)

datasets = Table(
    "ledger_datasets",
    metadata,
    Column("name", Name, primary_key=True),
    Column("account", Name, nullable=False),
    Column("data_version", Integer, nullable=False),
    Column("snapshot", Integer, nullable=False),
    # What the configuration last said, to tell an edit from a file that is merely out of date.
    Column("configured_epsilon", Exact, nullable=False),
    Column("policy_digest", Text),
)

# One row for each charge, under the number of its entry.
attempts = Table(
    "ledger_attempts",
    metadata,
    Column("id", Serial, primary_key=True, autoincrement=False),
    Column("question", Text, nullable=False),
    Column("account", Name, nullable=False),
    Column("actor", Name, nullable=False),
    # The actor's running total on the account makes any period's spend a difference of two rows.
    Column("counted_at", Moment, nullable=False),
    Column("actor_total", Exact, nullable=False),
    Column("state", Text, nullable=False),
    Column("lease_until", Moment),
    Column("result", JSON(none_as_null=True)),
    Column("released_at", Moment),
    Column("receipt", Text),
    Index("ledger_attempts_question", "question", "state", "id"),
    Index("ledger_attempts_period", "account", "actor", "counted_at", "id"),
    Index(
        "ledger_attempts_lease",
        "lease_until",
        sqlite_where=text("lease_until IS NOT NULL"),
        postgresql_where=text("lease_until IS NOT NULL"),
    ),
)

# One row for each charge or replay: it holds the idempotency key, and says who may see the release.
claims = Table(
    "ledger_claims",
    metadata,
    Column("entry", Serial, primary_key=True, autoincrement=False),
    Column("attempt", Serial, nullable=False),
    Column("actor", Name, nullable=False),
    Column("project", Name),
    Column("key", Text),
    Column("request", Text, nullable=False),
    Index("ledger_claims_key", "key", unique=True),
    Index("ledger_claims_attempt", "attempt"),
    Index("ledger_claims_actor", "actor", "attempt"),
    Index("ledger_claims_project", "project", "attempt"),
)

users = Table(
    "ledger_users",
    metadata,
    Column("name", Name, primary_key=True),
    Column("roles", JSON, nullable=False),
    Column("datasets", JSON, nullable=False),
    Column("disabled", Boolean, nullable=False),
)

tokens = Table(
    "ledger_tokens",
    metadata,
    Column("id", Name, primary_key=True),
    Column("hash", Text, nullable=False),
    Column("user", Name, nullable=False),
    Column("label", Name, nullable=False),
    Column("issued_at", Moment, nullable=False),
    Column("expires_at", Moment, nullable=False),
    Column("revoked", Boolean, nullable=False),
)

projects = Table(
    "ledger_projects",
    metadata,
    Column("name", Name, primary_key=True),
    Column("dataset", Name, nullable=False),
    Column("account", Name, nullable=False),
    Column("members", JSON, nullable=False),
    Column("protocol", Name, nullable=False),
    Column("ends", Date, nullable=False),
    Column("epsilon", Exact, nullable=False),
    Column("allowance", Exact, nullable=False),
)

approvals = Table(
    "ledger_approvals",
    metadata,
    Column("id", Serial, primary_key=True, autoincrement=False),
    Column("digest", Text, nullable=False),
    Column("state", Name, nullable=False),
    Column("actor", Name, nullable=False),
    Column("dataset", Name, nullable=False),
    Column("project", Name),
    Column("request", JSON, nullable=False),
    Column("epsilon", Exact, nullable=False),
    Column("cost", Exact, nullable=False),
    Column("requested_at", Moment, nullable=False),
    Column("decided_by", Name),
    Column("decided_at", Moment),
    Column("reason", JSON(none_as_null=True)),
    Column("charge", Serial),
    Index("ledger_approvals_digest", "digest"),
    Index("ledger_approvals_state", "state", "actor"),
)
