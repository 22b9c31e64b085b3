"""A ledger's files in one place, and the orders and child processes that tests put to it."""

import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import NullPool, create_engine, make_url, text

from accountant.amounts import Budget
from accountant.attempts import Attempt
from accountant.errors import OverBudget
from accountant.ledger import Ledger
from accountant.reconciling import reconcile
from accountant.records import Order

PURE = Budget(1)
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "psycopg", "sqlalchemy.dialects.postgresql", "alembic"])


class Clock:
    def __init__(self):
        self.ahead = timedelta(0)

    def __call__(self):
        return datetime.now(UTC) + self.ahead


@dataclass(frozen=True)
class Site:
    url: str
    anchor: Path
    key: Path

    @property
    def sqlite(self):
        return self.url.startswith("sqlite")

    @property
    def database(self):
        return make_url(self.url).database

    def open(self, **options):
        return Ledger(self.url, anchor=self.anchor, key=self.key, **options)

    def replica(self, name):
        return replace(self, anchor=self.anchor.with_name(name))

    def reconcile(self, **options):
        options = {"actor": "sam", "reason": "restored after a disk failure", **options}
        return reconcile(self.url, anchor=self.anchor, key=self.key, **options)

    def sql(self, *statements, **values):
        """Go to the database directly, as its administrator could."""
        with create_engine(self.url, poolclass=NullPool).begin() as connection:
            for statement in statements:
                result = connection.execute(text(statement), values)
            return result.all() if result.returns_rows else None

    def drop_triggers(self):
        if self.sqlite:
            self.sql(*(f"DROP TRIGGER ledger_append_only_{act}" for act in ("update", "delete")))
        else:
            self.sql("DROP TRIGGER ledger_append_only ON ledger_entries")

    @contextmanager
    def rolled_back(self):
        """Take a backup on entering, and restore it on leaving."""
        if self.sqlite:
            with closing(sqlite3.connect(":memory:")) as backup:
                with closing(sqlite3.connect(self.database)) as live:
                    live.backup(backup)
                yield
                with closing(sqlite3.connect(self.database)) as live:
                    backup.backup(live)
            return
        target = f"--dbname={self.url.replace('+psycopg', '')}"
        dump = run_postgres_tool("pg_dump", "--format=custom", target)
        yield
        run_postgres_tool("pg_restore", "--clean", "--single-transaction", target, input=dump)

    def destroy(self):
        if self.sqlite:
            for suffix in "", "-wal", "-shm":
                Path(self.database + suffix).unlink(missing_ok=True)
        else:
            self.sql("DROP SCHEMA public CASCADE", "CREATE SCHEMA public")


def run_postgres_tool(name, *arguments, **options):
    tool = max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return subprocess.run([tool, *arguments], check=True, capture_output=True, **options).stdout


def declare(ledger, dataset="breast", source="registry patients", budget=PURE, **options):
    return ledger.accounts.open(dataset, source=source, budget=budget, actor="sam", **options)


def order(question="q", epsilon=0.1, budget=PURE, **fields):
    usual = {"actor": "ann", "dataset": "breast", "definition": "v1", "data_version": 1}
    request = {"question": str(question), "epsilon": epsilon}
    return Order(
        **{**usual, "request": request, **fields},
        question=str(question),
        price=budget.price(epsilon),
    )


def ask(ledger, *arguments, result=None, **fields):
    """The release of one whole request."""
    outcome = ledger.charge(order(*arguments, **fields))
    if not isinstance(outcome, Attempt):
        return outcome
    with outcome as attempt:
        return attempt.release(result or {"draw": attempt.id})


def spent(ledger, dataset="breast"):
    return float(ledger.accounts.balance(dataset).spent)


def kinds(ledger, **filters):
    return [entry.kind for entry in reversed(ledger.audit.entries(limit=1000, **filters).entries)]


def spend_until_refused(site, name, start, receipts):
    """In a child: start on a ledger that may not exist yet, and buy all that it will sell."""
    got = []
    try:
        start.wait(120)
        with site.open() as ledger:
            declare(ledger)
            start.wait(120)
            got.append(ask(ledger, "shared", 0.03, actor=name).receipt)
            while True:
                got.append(ask(ledger, "own", 0.03, actor=name, fresh=True).receipt)
    except OverBudget:
        pass
    finally:
        receipts.put(got)


def ask_and_die(site, step, witness):
    """In a child: make one request, and take SIGKILL at its `step`-th contact with storage."""
    steps = iter(range(step, -1, -1))

    def watch(frame, event, argument):
        database = event == "return" and frame.f_code.co_name in ("do_execute", "do_commit")
        anchor = event == "c_return" and argument in (os.fsync, os.replace)
        if (database or anchor) and not next(steps):
            os.kill(os.getpid(), signal.SIGKILL)

    with site.open() as ledger:
        sys.setprofile(watch)
        with ledger.charge(order(step, 0.001, key=f"key {step}")) as attempt:
            witness.write_text("measured")
            release = attempt.release({"step": step})
        sys.setprofile(None)
        witness.write_text(release.receipt)
