import itertools
import signal
import subprocess
import sys
import threading
import traceback
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import Engine, NullPool, create_engine, event
from sqlalchemy.exc import OperationalError

from accountant import attempts, database, tables
from accountant.errors import AttemptFailed, Invalid, LedgerUnavailable
from tests import servers
from tests.accountant import harness
from tests.accountant.harness import PROCESSES, Site, ask, declare, order, spent
from tests.servers import small_disk


def test_processes_that_start_together_and_race_never_overspend(site):
    sites = [site, site, site.replica("second"), site.replica("second"), site.replica("third")]
    start, results = PROCESSES.Barrier(len(sites)), PROCESSES.Queue()
    racers = [
        PROCESSES.Process(target=harness.spend_until_refused, args=(own, str(n), start, results))
        for n, own in enumerate(sites)
    ]
    for racer in racers:
        racer.start()
    got = [results.get(timeout=240) for _ in racers]
    for racer in racers:
        racer.join()
    assert [racer.exitcode for racer in racers] == [0] * len(sites)
    receipts = set(itertools.chain(*got))
    with site.open() as ledger:
        verified = ledger.audit.verify(pins=receipts)
    assert (len(receipts), verified.accounts[0].spent) == (33, Decimal("0.99"))
    assert verified.counts["refusal"] == len(sites)


def test_a_kill_at_any_step_leaves_nothing_measured_uncharged(site, ledger, clock, tmp_path):
    clock.ahead = 100 * attempts.LEASE
    endings = []
    for step in itertools.count():
        witness, before = tmp_path / f"witness {step}", ledger.accounts.balance("breast").spent
        child = PROCESSES.Process(target=harness.ask_and_die, args=(site, step, witness))
        child.start()
        child.join()
        with site.open() as restarted:
            charged = restarted.accounts.balance("breast").spent - before
        assert charged == Decimal("0.001") or (charged == 0 and not witness.exists())
        try:
            retried = ledger.replay(order(step, 0.001, key=f"key {step}"))
            endings.append("released" if retried else "free")
        except AttemptFailed:
            endings.append("lost")
        assert (endings[-1] == "free") == (charged == 0)
        if child.exitcode != -signal.SIGKILL:
            break
    assert (child.exitcode, witness.read_text()) == (0, retried.receipt)
    assert [ending for ending, _ in itertools.groupby(endings)] == ["free", "lost", "released"]
    assert ledger.audit.verify().unfinished == endings.count("lost")


def test_a_commit_whose_reply_is_lost_stores_one_release(ledger):
    def commit_then_drop(connection):
        if next(commits) == 0:
            connection.connection.commit()
            raise OperationalError("COMMIT", None, Exception("connection lost"))

    commits = itertools.count()
    with ledger.charge(order()) as attempt, listening("commit", commit_then_drop):
        release = attempt.release({"x": 1})
    assert next(commits) == 2
    assert ledger.audit.verify(pins=[release.receipt]).counts["release"] == 1


def test_a_database_restart_loses_no_paid_answer(tmp_path):
    with servers.required(servers.postgres()) as server:
        site = Site(server.fresh_database(), tmp_path / "anchor", tmp_path / "key")
        with site.open() as ledger:
            declare(ledger)
            with ledger.charge(order()) as attempt:
                server.stop(crash=True)
                with pytest.raises(LedgerUnavailable, match="cannot be reached") as down:
                    ask(ledger, 2)
                starting = threading.Thread(target=server.start)
                starting.start()
                release = attempt.release({"x": 1})
            starting.join()
            server.restart()
            assert (ask(ledger).receipt, spent(ledger)) == (release.receipt, 0.1)
        assert servers.PASSWORD not in "".join(traceback.format_exception(down.value))
        wrong = Site(site.url.replace(servers.PASSWORD, "hunter2"), site.anchor, site.key)
        with pytest.raises(LedgerUnavailable, match=r"refused the user or password$"):
            wrong.open()


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_full_disk_refuses_cleanly_and_recovers(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(attempts, "STORE_PATIENCE", 0)
    with small_disk() as disk, ExitStack() as stack:
        url = f"sqlite:///{disk}/ledger.db"
        if kind == "postgresql":
            url = stack.enter_context(
                servers.required(servers.postgres(under=disk))
            ).fresh_database()
        ledger = stack.enter_context(Site(url, tmp_path / "anchor", tmp_path / "key").open())
        declare(ledger)
        receipts = [ask(ledger, "first", 0.001).receipt]
        with suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(1 << 20))
        with pytest.raises(LedgerUnavailable, match="its disk is full") as full:
            for question in range(900):
                receipts.append(ask(ledger, question, 0.001).receipt)
        assert "INSERT" not in "".join(traceback.format_exception(full.value))
        (disk / "ballast").unlink()
        receipts.append(ask(ledger, "last", 0.001).receipt)
        verified = ledger.audit.verify(pins=receipts)
        assert verified.counts["release"] == len(receipts)
        assert verified.accounts[0].spent == verified.counts["charge"] * Decimal("0.001")


def test_a_sqlite_file_that_cannot_grow_charges_nothing(tmp_path):
    def cap(connection):
        connection.connection.execute("PRAGMA max_page_count = 1")

    with Site(f"sqlite:///{tmp_path}/db", tmp_path / "anchor", tmp_path / "key").open() as ledger:
        declare(ledger)
        with listening("begin", cap), pytest.raises(LedgerUnavailable, match="disk is full"):
            ask(ledger, request={"long": "x" * 100_000})
        assert (spent(ledger), ledger.audit.verify().entries) == (0, 3)


def test_a_stuck_writer_is_reported_and_blocks_no_reader(site, ledger, monkeypatch):
    monkeypatch.setattr(database, "LOCK_PATIENCE", 0.5)
    with site.open() as impatient, ledger._chain.write():
        assert spent(impatient) == 0
        with pytest.raises(LedgerUnavailable, match="held its lock"):
            ask(impatient)


def test_the_migration_builds_the_declared_tables(site, ledger):
    with create_engine(site.url, poolclass=NullPool).connect() as connection:
        options = {"version_table": tables.VERSION_TABLE}
        context = MigrationContext.configure(connection, opts=options)
        assert context.get_current_revision() == tables.REVISION
        assert compare_metadata(context, tables.metadata) == []


def test_a_ledger_from_a_newer_version_is_refused(site, ledger):
    site.sql("UPDATE ledger_schema SET version_num = '9999'")
    with pytest.raises(LedgerUnavailable, match="newer version"):
        site.open()


def test_a_current_ledger_opens_without_alembic(tmp_path):
    site = Site(f"sqlite:///{tmp_path}/new folder/100%25.db", tmp_path / "a", tmp_path / "k")
    site.open().close()
    script = (
        "import sys; from pathlib import Path; from accountant.ledger import Ledger;"
        "Ledger(sys.argv[1], anchor=Path(sys.argv[2]), key=Path(sys.argv[3]));"
        "sys.exit('alembic' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, site.url, site.anchor, site.key], check=True)


@pytest.mark.parametrize("url", ["ledger.db", "sqlite://", "mysql://u:hunter2@127.0.0.1/db"])
def test_unusable_urls_are_refused(url, tmp_path):
    with pytest.raises(Invalid, match="sqlite://"):
        Site(url, tmp_path / "anchor", tmp_path / "key").open()


def test_a_file_that_is_no_ledger_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("not a database " * 99)
    with pytest.raises(LedgerUnavailable, match="not a SQLite database"):
        Site(f"sqlite:///{tmp_path}/notes", tmp_path / "anchor", tmp_path / "key").open()
    assert (tmp_path / "notes").read_text() == "not a database " * 99


@contextmanager
def listening(name, listener):
    event.listen(Engine, name, listener)
    try:
        yield
    finally:
        event.remove(Engine, name, listener)
