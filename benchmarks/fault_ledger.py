"""The ledger under faults, behind two real servers: python -m benchmarks.fault_ledger

Each scenario ends by holding what the clients were told against the ledger. The full disk is a
small tmpfs, so that scenario needs the right to mount one.
"""

import argparse
import json
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import wait
from contextlib import ExitStack, closing, contextmanager, suppress
from decimal import Decimal
from pathlib import Path

from accountant.errors import Invalid
from accountant.reconciling import reconcile
from benchmarks.fault_servers import preloaded
from benchmarks.fault_trial import BUDGET, CLIENTS, trial
from dpsurv_gateway.config import load_config
from tests.servers import postgres, required, small_disk

# Requests that are open on a server when it is killed.
OPEN_AT_A_KILL = 3
# A database can go on for a while in space that it had set aside.
MOST_ROUNDS_ON_A_FULL_DISK = 200


def race(run, _database, fit=200):
    """Twice as many requests as fit. A quarter of them go to both servers at once."""
    price, sent = BUDGET / fit, []
    for number in range(2 * fit):
        key = next(run.keys)
        servers = (0, 1) if number % 4 == 0 else (number % 2,)
        sent += [run.pool.submit(run.ask, server, key, price) for server in servers]
    outcomes = Counter(request.result() for request in sent)
    assert len(run.acknowledged) == fit and not run.in_doubt, outcomes
    return {"clients": CLIENTS} | run.audit()


def kills(run, _database, count=200):
    """SIGKILL at a uniform moment within the time that the open requests would have taken."""
    rng, span = random.Random(0), 0.0
    for number in range(count):
        victim = run.servers[number % 2]
        if number % 20 == 0:
            began = time.monotonic()
            wait(run.send(OPEN_AT_A_KILL, to=[number % 2]))
            span = time.monotonic() - began
            _restart(victim)
        sent = run.send(OPEN_AT_A_KILL, to=[number % 2]) + run.send(1, to=[1 - number % 2])
        time.sleep(rng.uniform(0, span))
        _restart(victim)
        for request in sent:
            request.result()
    return {"kills": count} | _conclusion(run)


def restarts(run, database, count=10):
    """PostgreSQL is crashed and restarted while requests are open."""
    rng = random.Random(0)
    for _ in range(count):
        sent = run.send(16)
        wait(sent, return_when="FIRST_COMPLETED")
        sent += run.send(8)
        time.sleep(rng.uniform(0, 0.1))
        database.restart(crash=True)
        for request in sent:
            request.result()
    return {"restarts": count} | _conclusion(run)


def full_disk(run, database, disk):
    """The disk of the ledger and its anchors fills under load, and is then freed."""
    sent = run.send(8)
    with suppress(OSError), (disk / "ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(1 << 20))
    for _ in range(MOST_ROUNDS_ON_A_FULL_DISK):
        if run.in_doubt:
            break
        # Not waited out: an answer that is paid for tries to be stored until there is room.
        sent += (more := run.send(4))
        wait(more, timeout=2)
    assert run.in_doubt, "the full disk refused nothing"
    (disk / "ballast").unlink()
    if database:
        database.restart(crash=True)
    for request in sent:
        request.result()
    return _conclusion(run)


def restore(run, database, count=16):
    """A backup is restored under the running servers, which must stop until reconciled."""
    config = load_config(run.servers[0].config)
    backup = config.path.with_name("backup")
    wait(run.send(count))
    _copy_ledger(database, config.ledger, backup, back=False)
    before = set(run.acknowledged)
    wait(run.send(count, Decimal(5) / count))
    forgotten = set(run.acknowledged) - before
    _copy_ledger(database, config.ledger, backup, back=True)
    assert {request.result() for request in run.send(8)} == {"unavailable"}
    for server in run.servers:
        server.kill()
        own = load_config(server.config)
        # Servers that share an anchor are reconciled together, so the second has nothing to do.
        with suppress(Invalid):
            reconcile(
                own.ledger, anchor=own.anchor, key=own.signing_key, actor="sam", reason="drill"
            )
    run.start()
    run.sign_in()
    assert not any(run.verifies([key]) for key in forgotten), "a receipt missed the restore"
    return {"gone with the backup, and still charged": len(forgotten)} | _conclusion(run, forgotten)


def _copy_ledger(database, url, backup, back):
    if database:
        tool = ["pg_restore", "--clean"] if back else ["pg_dump", "--format=custom", "--file"]
        command = [database.bin / tool[0], *tool[1:], backup, "-d", url.replace("+psycopg", "")]
        subprocess.run(command, check=True)
        return
    files = [url.removeprefix("sqlite:///"), backup][:: -1 if back else 1]
    with closing(sqlite3.connect(files[0])) as source, closing(sqlite3.connect(files[1])) as target:
        source.backup(target)


def _restart(server):
    server.kill()
    server.start()
    server.wait()


def _conclusion(run, forgotten=()):
    for server in run.servers:
        server.wait()
    interrupted = run.settle()
    run.drain()
    return {"interrupted": dict(interrupted)} | run.audit(forgotten)


SCENARIOS = {
    scenario.__name__: scenario for scenario in (race, kills, restarts, full_disk, restore)
}
NEVER = (
    "overspent",
    "released without a charge",
    "charged twice",
    "answered in two ways",
    "acknowledged and lost",
    "failed to verify",
)


@contextmanager
def database_for(backend, folder, disk=None):
    """A database server of its own, or None for SQLite, and the URL of a ledger in it."""
    if backend == "sqlite":
        yield None, f"sqlite:///{disk or folder}/ledger.db"
        return
    with required(postgres(durable=True, under=disk)) as database:
        yield database, database.fresh_database()


def play(parent, name, backend):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        disk = stack.enter_context(small_disk()) if name == "full_disk" else None
        database, ledger = stack.enter_context(database_for(backend, folder, disk))
        run = stack.enter_context(trial(parent, folder, ledger, anchors=disk))
        found = SCENARIOS[name](run, database, *([disk] if disk else []))
        return {"acknowledged": len(run.acknowledged), "told": dict(run.told)} | found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    backends = ["sqlite", "postgresql"]
    parser.add_argument("--ledger", nargs="+", choices=backends, default=backends)
    options, passed = parser.parse_args(), True
    with preloaded() as parent:
        for backend in options.ledger:
            # SQLite has no server to restart: a kill is its crash.
            for name in (n for n in options.only if (n, backend) != ("restarts", "sqlite")):
                found = play(parent, name, backend)
                passed &= not any(found[fault] for fault in NEVER)
                print(json.dumps({"scenario": name, "ledger": backend} | found), flush=True)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
