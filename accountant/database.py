"""Transactions on SQLite or PostgreSQL, the schema's version, and faults in plain words."""

import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, event, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from accountant.errors import Invalid, LedgerError, LedgerUnavailable, NeedsReconciling
from accountant.tables import REVISION, VERSION_TABLE

# Seconds to wait for the write lock: longer rides out a stall, shorter reports it sooner.
LOCK_PATIENCE = 30
# "dpsurv" in ASCII, as the number of PostgreSQL's advisory lock.
_LOCK = 0x647073757276
# Alembic keeps the running migration in module globals.
_MIGRATING = threading.Lock()

HOW_TO_RECONCILE = (
    "Put the current ledger back, or have a steward reconcile this one (dpsurv audit reconcile)."
)
MISSING = f"the ledger is missing. {HOW_TO_RECONCILE}"
# A driver's message can quote SQL, values or credentials, so only its gist is passed on.
_CAUSES = {
    "is full": "its disk is full",
    "diskfull": "its disk is full",
    "no space left": "its disk is full",
    "disk i/o": "its disk is full or failing",
    "is locked": "another process has held its lock for too long",
    "lock timeout": "another process has held its lock for too long",
    "readonly": "it is read-only",
    "read-only": "it is read-only",
    "permission denied": "its database role lacks a permission",
    "malformed": "its file is damaged",
    "not a database": "its file is not a SQLite database",
    "unable to open": "its file cannot be opened",
    "authentication failed": "its database refused the user or password",
    "does not exist": "its database, role or tables do not exist",
    "connection": "its database server cannot be reached",
}


class Database:
    def __init__(self, url: str) -> None:
        self._engine = _engine(url)
        self._sqlite = self._engine.dialect.name == "sqlite"
        self._file = Path(self._engine.url.database or "") if self._sqlite else None
        self._inode: int | None = None
        # Threads queue here, so that they neither poll SQLite's lock nor each hold a connection.
        self._writer = threading.Lock()
        weakref.finalize(self, self._engine.dispose)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One consistent view, which blocks no writer."""
        begin = "BEGIN" if self._sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        with self._transaction(begin) as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """The only writer among all processes. On leaving, its work is durable."""
        if not self._writer.acquire(timeout=LOCK_PATIENCE):
            raise LedgerUnavailable("the ledger is unavailable: too many writers are waiting")
        begin = "BEGIN IMMEDIATE" if self._sqlite else f"SELECT pg_advisory_xact_lock({_LOCK})"
        try:
            with self._transaction(begin) as connection:
                yield connection
        finally:
            self._writer.release()

    def prepare(self, create: bool) -> None:
        """Bring the schema up to date. Where there is none, make it only if `create`."""
        if create and self._file is not None:
            with _plain_faults():
                self._file.parent.mkdir(parents=True, exist_ok=True)
                # Not `touch`: closing any descriptor of the file drops the process's locks on it.
                self._engine.connect().close()
        with self.reading() as connection:
            revision = _revision(connection)
        if revision is None and not create:
            raise NeedsReconciling(MISSING)
        if revision != REVISION:
            with self.writing() as connection:
                if _revision(connection) != REVISION:
                    _upgrade(connection)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        with _plain_faults():
            self._follow_file()
            with self._engine.connect() as connection:
                try:
                    connection.exec_driver_sql(begin)
                except DBAPIError as fault:
                    # The server restarted since this connection's last use. Trying again here
                    # saves a ping before every transaction.
                    if not fault.connection_invalidated:
                        raise
                    connection.rollback()
                    connection.exec_driver_sql(begin)
                yield connection
                connection.commit()

    def _follow_file(self) -> None:
        """Open connections would go on writing to a file that was deleted or replaced."""
        if self._file is None:
            return
        inode = self._file.stat().st_ino if self._file.exists() else None
        if self._inode not in (None, inode):
            self._engine.dispose()
        self._inode = inode
        if inode is None:
            raise NeedsReconciling(MISSING)


@contextmanager
def _plain_faults() -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, OSError) as fault:
        original = getattr(fault, "orig", fault)
        if isinstance(original, LedgerError):
            raise original from None
        said = f"{type(original).__name__} {original}".lower()
        if "no such table" in said or "undefinedtable" in said:
            raise NeedsReconciling(MISSING) from None
        unknown = f"its storage reported {type(original).__name__}"
        cause = next((cause for sign, cause in _CAUSES.items() if sign in said), unknown)
        if isinstance(original, OSError):
            cause = (original.strerror or unknown).lower()
        raise LedgerUnavailable(f"the ledger is unavailable: {cause}") from None


def _engine(text: str) -> Engine:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise Invalid("the ledger needs a URL, such as sqlite:///ledger.db") from None
    options: dict[str, Any] = {"hide_parameters": True, "pool_size": 8, "max_overflow": 8}
    if url.drivername in ("sqlite", "sqlite+pysqlite"):
        if url.database in (None, "", ":memory:") or url.query or url.host:
            raise Invalid("a SQLite ledger must be a plain file, such as sqlite:///ledger.db")
        url = url.set(database=str(Path(url.database or "").absolute()))
        driver = {"timeout": LOCK_PATIENCE, "isolation_level": None}
        engine = create_engine(url, connect_args=driver, **options)
        event.listen(engine, "connect", _set_up_sqlite)
        return engine
    if url.drivername not in ("postgres", "postgresql", "postgresql+psycopg"):
        raise Invalid("the ledger's URL must start with sqlite:// or postgresql://")
    waits = {"connect_timeout": "10", "tcp_user_timeout": "30000", "keepalives_idle": "10"}
    url = url.set(drivername="postgresql+psycopg", query={**waits, **url.query})
    try:
        # A writer must see what was committed while it waited for the lock.
        engine = create_engine(url, isolation_level="READ COMMITTED", **options)
    except ImportError:
        raise Invalid(
            "a PostgreSQL ledger needs its driver: pip install 'dpsurv-gateway[postgresql]'"
        ) from None
    event.listen(engine, "connect", _set_up_postgresql)
    return engine


def _set_up_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    deadline = time.monotonic() + LOCK_PATIENCE
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as fault:
            # Changing the mode of a new file does not wait for the lock as other statements do.
            if fault.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")


def _set_up_postgresql(connection: Any, _record: object) -> None:
    connection.execute(
        f"SET lock_timeout = '{LOCK_PATIENCE}s';"
        # A frozen replica must not hold the write lock for ever.
        f"SET idle_in_transaction_session_timeout = '{2 * LOCK_PATIENCE}s';"
        "SELECT set_config('synchronous_commit', 'on', false)"
        " WHERE current_setting('synchronous_commit') = 'off'"
    )
    connection.commit()


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    found: str | None = connection.exec_driver_sql(f"SELECT * FROM {VERSION_TABLE}").scalar()
    if found is not None and found > REVISION:
        raise LedgerUnavailable(
            f"the ledger was written by a newer version (schema {found}; this one knows"
            f" {REVISION}). Upgrade dpsurv-gateway."
        )
    return found


def _upgrade(connection: Connection) -> None:
    from alembic.command import upgrade
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
    config.set_main_option("script_location", str(files("dpsurv_migrations")).replace("%", "%%"))
    with _MIGRATING:
        upgrade(config, REVISION)
