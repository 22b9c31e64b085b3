"""What differs between databases: how to list a table's columns, and how to stream some of them.

Every connection only reads. A column arrives as doubles or as text, by casts that no cell can fail,
so the same cleaning follows whatever the database.
"""

from __future__ import annotations

import re
import sqlite3
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias
from urllib.parse import quote

import sqlalchemy as sa

from dpsurv_gateway.errors import InvalidConfiguration, Unavailable, quoted
from dpsurv_gateway.registry.address import FILE_BACKENDS, Address, sql_name

if TYPE_CHECKING:
    import pyarrow as pa

# Larger batches spread the cost of each call, and smaller ones hold less memory.
BATCH_ROWS = 65_536
# How long a silent server or a lock may hold up a load before the last snapshot serves instead.
PATIENCE_SECONDS = 10
# A slow view may send nothing for this long; after it, a MariaDB server counts as gone.
_SILENCE_SECONDS = 600

DRIVERS = {
    "postgresql": "adbc-driver-postgresql 'psycopg[binary]'",
    "mariadb": "pymysql",
    "duckdb": "duckdb",
    "trino": "'trino[sqlalchemy]'",
}

Kind: TypeAlias = Literal["integer", "double", "decimal", "date", "boolean", "binary", "text", ""]
_KINDS: dict[Kind, str] = {
    "boolean": r"bool(ean)?|bit",
    "integer": r"u?(tiny|small|medium|big)?int(eger|\d)?",
    "double": r"double",
    # A 32-bit 0.1 widens to 0.10000000149, so these are read through their text.
    "decimal": r"real|float|numeric|decimal|number",
    "date": r"date|datetime2?|timestamp\w*",
    "binary": r"\w*blob|\w*binary|bytea",
    "text": r"\w*char\w*|\w*text|clob|string",
}
# Two copies of SQLite are loaded, Python's and ADBC's. Closing a file in one drops the other's
# POSIX locks on it, and a reader without its lock can see half of a write.
SQLITE_FILES = threading.RLock()


class Column(NamedTuple):
    name: str
    type: str

    @property
    def kind(self) -> Kind:
        word = re.split(r"\W", self.type.lower())[0] if "[" not in self.type else ""
        return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, word)), "")


class Wanted(NamedTuple):
    """A column to read. With `number`, doubles will do, where the database holds them."""

    column: Column
    number: bool

    @property
    def native(self) -> bool:
        return self.number and self.column.kind in ("integer", "double")


class Database(Protocol):
    def columns(self) -> list[Column]:
        """The table's columns: none if it is not there."""

    def tables(self) -> list[str]:
        """The names that the steward might have meant."""

    def batches(self, wanted: Sequence[Wanted]) -> Iterator[Sequence[pa.Array]]:
        """The wanted columns, from one statement and so from one moment."""


def database_at(address: Address) -> Database:
    if address.backend in FILE_BACKENDS and not address.path.is_file():
        raise Unavailable(f"there is no database file at {address.path}")
    readers: dict[str, Callable[[Address], Database]] = {
        "sqlite": _SQLite,
        "duckdb": _DuckDB,
        "postgresql": _PostgreSQL,
    }
    return readers.get(address.backend, _Rows)(address)


def _missing_driver(address: Address) -> InvalidConfiguration:
    named = address.url.drivername
    ours = address.backend != "mariadb" or named.partition("+")[2] in ("", "pymysql")
    if address.backend not in DRIVERS or not ours:
        return InvalidConfiguration(f"no SQLAlchemy driver for {quoted(named)} is installed")
    return InvalidConfiguration(
        f"reading {address.backend} needs its driver: pip install {DRIVERS[address.backend]}"
    )


def _driver(module: str, address: Address) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise _missing_driver(address) from None


def _select(wanted: Sequence[Wanted], address: Address) -> str:
    def cast(want: Wanted) -> str:
        name = f"t.{sql_name(want.column.name)}"
        return f"CAST({name} AS {'FLOAT8' if want.native else 'TEXT'})"

    return f"SELECT {', '.join(map(cast, wanted))} FROM {sql_name(*address.qualified)} AS t"


def _shown(schema: str, table: str) -> str:
    return table if schema in ("main", "public") else f"{schema}.{table}"


class _SQLite:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._uri = f"{address.path.as_uri()}?mode=ro"

    def columns(self) -> list[Column]:
        *_, schema, table = self._address.qualified
        listing = "SELECT name, type FROM pragma_table_xinfo(?) WHERE hidden != 1"
        return [Column(*row) for row in self._ask(listing, table) if schema.lower() == "main"]

    def tables(self) -> list[str]:
        listing = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view')"
        return [name for (name,) in self._ask(listing)]

    def batches(self, wanted: Sequence[Wanted]) -> Iterator[Sequence[pa.Array]]:
        from adbc_driver_sqlite import dbapi

        # The driver takes each column's type from the first rows, and a later cell of another type
        # fails the read. So one row of the right types goes first.
        numeric = [want.number and want.column.kind != "text" for want in wanted]
        first = ", ".join("0.5" if number else "''" for number in numeric)
        cells = ", ".join(map(self._cell, wanted, numeric))
        table = sql_name(*self._address.qualified)
        with SQLITE_FILES, dbapi.connect(self._uri) as connection, connection.cursor() as cursor:
            cursor.execute(f"PRAGMA busy_timeout = {PATIENCE_SECONDS * 1000}").fetchall()
            cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": str(BATCH_ROWS)})
            cursor.execute(f"SELECT {first} UNION ALL SELECT {cells} FROM {table} AS t")
            for position, batch in enumerate(cursor.fetch_record_batch()):
                yield batch.slice(0 if position else 1).columns

    @staticmethod
    def _cell(want: Wanted, number: bool) -> str:
        name = f"t.{sql_name(want.column.name)}"
        if not number:
            return f"CAST({name} AS TEXT)"
        # Any column can hold any type. Numbers sort before text, which is the quickest test for
        # them. Text that is no number becomes infinity, and so counts as unreadable.
        return (
            f"CASE WHEN +{name} < '' THEN {name} "
            f"WHEN {name} = CAST({name} AS NUMERIC) THEN CAST({name} AS REAL) "
            f"WHEN {name} != '' THEN 9e999 END"
        )

    def _ask(self, statement: str, *values: str) -> list[Any]:
        with SQLITE_FILES, closing(sqlite3.connect(self._uri, PATIENCE_SECONDS, uri=True)) as file:
            return file.execute(statement, values).fetchall()


class _DuckDB:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._duckdb = _driver("duckdb", address)

    def columns(self) -> list[Column]:
        listing = (
            "SELECT column_name, data_type FROM information_schema.columns "
            "WHERE lower(table_schema) = lower(?) AND lower(table_name) = lower(?) "
            "ORDER BY ordinal_position"
        )
        with self._connect() as connection:
            found = connection.execute(listing, self._address.qualified[-2:]).fetchall()
        return [Column(*row) for row in found]

    def tables(self) -> list[str]:
        listing = "SELECT table_schema, table_name FROM information_schema.tables"
        with self._connect() as connection:
            return [_shown(*row) for row in connection.execute(listing).fetchall()]

    def batches(self, wanted: Sequence[Wanted]) -> Iterator[Sequence[pa.Array]]:
        with self._connect() as connection:
            rows = connection.sql(_select(wanted, self._address))
            for batch in rows.to_arrow_reader(BATCH_ROWS):
                yield batch.columns

    def _connect(self) -> Any:
        # It would otherwise spill patient rows to disk, and download extensions.
        settings = {"temp_directory": "", "autoinstall_known_extensions": False}
        return self._duckdb.connect(str(self._address.path), read_only=True, config=settings)


class _PostgreSQL:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._psycopg = _driver("psycopg", address)
        self._adbc = _driver("adbc_driver_postgresql.dbapi", address)
        url = address.url
        settings = {
            "connect_timeout": PATIENCE_SECONDS,
            "keepalives_idle": PATIENCE_SECONDS,
            "keepalives_interval": PATIENCE_SECONDS,
            "keepalives_count": 3,
            "application_name": "dpsurv-gateway",
            **url.translate_connect_args(username="user", database="dbname"),
            **{key: ",".join(values) for key, values in url.normalized_query.items()},
            "client_encoding": "UTF8",
        }
        pairs = (f"{key}={quote(str(value), safe='')}" for key, value in settings.items())
        self._uri = f"postgresql://?{'&'.join(pairs)}"

    def columns(self) -> list[Column]:
        listing = (
            "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
            "WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
        return [Column(*row) for row in self._ask(listing, sql_name(*self._address.qualified))]

    def tables(self) -> list[str]:
        listing = (
            "SELECT table_schema, table_name FROM information_schema.tables "
            "WHERE table_schema NOT IN ('pg_catalog', 'information_schema')"
        )
        return [_shown(*row) for row in self._ask(listing)]

    def batches(self, wanted: Sequence[Wanted]) -> Iterator[Sequence[pa.Array]]:
        with self._adbc.connect(self._uri) as connection, connection.cursor() as cursor:
            for setting in (
                "TRANSACTION READ ONLY",
                "LOCAL DateStyle = ISO",
                "LOCAL extra_float_digits = 1",
                f"LOCAL lock_timeout = '{PATIENCE_SECONDS}s'",
            ):
                cursor.adbc_statement.set_sql_query(f"SET {setting}")
                cursor.adbc_statement.execute_update()
            size = {"adbc.postgresql.batch_size_hint_bytes": str(BATCH_ROWS * 64)}
            cursor.adbc_statement.set_options(**size)
            cursor.execute(_select(wanted, self._address))
            for batch in cursor.fetch_record_batch():
                yield batch.columns

    def _ask(self, statement: str, *values: str) -> list[Any]:
        with self._psycopg.connect(self._uri) as connection:
            return list(connection.execute(statement, values))


class _Rows:
    """MariaDB, Trino and any other database that SQLAlchemy reaches, row by row."""

    def __init__(self, address: Address) -> None:
        self._address = address
        *schema, self._table = address.qualified
        self._schema = schema[-1] if schema else None
        self._mariadb = address.backend == "mariadb"
        url, options = address.url, {}
        if self._mariadb and "+" not in url.drivername:
            url = url.set(drivername=f"{url.drivername}+pymysql")
        if self._mariadb:
            options = {"connect_timeout": PATIENCE_SECONDS, "read_timeout": _SILENCE_SECONDS}
        if address.backend == "trino" and len(schema) == 2:
            url = url.set(database="/".join(schema))
        try:
            self._engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args=options)
        except (ImportError, sa.exc.NoSuchModuleError):
            raise _missing_driver(address) from None

    def columns(self) -> list[Column]:
        with self._connect() as connection:
            if self._mariadb:
                # SQLAlchemy's reflection needs more privileges than SELECT on some columns.
                listing = sa.text(
                    "SELECT column_name, data_type FROM information_schema.columns WHERE "
                    "table_schema = :schema AND table_name = :table ORDER BY ordinal_position"
                )
                names = {"schema": self._schema, "table": self._table}
                return [Column(*row) for row in connection.execute(listing, names)]
            try:
                with warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):
                    found = sa.inspect(connection).get_columns(self._table, self._schema)
            except sa.exc.NoSuchTableError:
                return []
        return [Column(column["name"], type(column["type"]).__name__) for column in found]

    def tables(self) -> list[str]:
        with self._connect() as connection:
            catalog = sa.inspect(connection)
            return catalog.get_table_names(self._schema) + catalog.get_view_names(self._schema)

    def batches(self, wanted: Sequence[Wanted]) -> Iterator[Sequence[pa.Array]]:
        import pyarrow as pa

        schema = sa.quoted_name(self._schema, True) if self._schema else None
        table = sa.table(sa.quoted_name(self._table, True), schema=schema)
        cells = [self._cell(want).label(f"c{position}") for position, want in enumerate(wanted)]
        with self._connect() as connection:
            streaming = connection.execution_options(stream_results=True)
            for rows in streaming.execute(sa.select(*cells).select_from(table)).partitions(
                BATCH_ROWS
            ):
                yield [
                    pa.array([None if v is None else float(v) for v in values], pa.float64())
                    if want.native
                    else pa.array(values, pa.binary())
                    for want, values in zip(wanted, zip(*rows, strict=True), strict=True)
                ]

    def _cell(self, want: Wanted) -> sa.ColumnElement[Any]:
        cell: sa.ColumnElement[Any] = sa.column(sa.quoted_name(want.column.name, True))
        if want.native or want.column.kind in ("text", "binary"):
            return cell
        if self._mariadb and want.column.kind == "boolean":
            cell = cell + sa.literal_column("0")
        return sa.cast(cell, sa.String(4000))

    @contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        with self._engine.connect() as connection:
            if self._mariadb:
                connection.exec_driver_sql(f"SET lock_wait_timeout = {PATIENCE_SECONDS}")
                connection.exec_driver_sql("START TRANSACTION READ ONLY")
            driver = connection.connection.driver_connection
            try:
                yield connection
            except BaseException:
                # PyMySQL would go on to drain an abandoned read, even from a dead socket.
                if self._mariadb and (unread := getattr(driver, "_result", None)):
                    unread.unbuffered_active = False
                connection.invalidate()
                raise
