"""A charge on a ledger of 1M entries against an empty one: python -m benchmarks.ledger_speed

The old entries are written by SQL in bulk, with a real one's size and random hashes, so the full
ledger would not verify. Charging reads only the chain's head, so its work is the same.
"""

import argparse
import json
import os
import secrets
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

from sqlalchemy import NullPool, create_engine, text

from accountant.amounts import Budget
from accountant.ledger import Ledger
from accountant.records import Limit, Order
from accountant.verification import verify_export
from tests.servers import postgres

TARGET_RATIO = 1.5
BUDGET = Budget(10**9)
ANALYSTS = 20
THREADS = 8
REQUEST = {"analysis": "logrank_test", "by": "therapy", "where": "age >= 50", "epsilon": "1"}
RESULT = {"reject": True, "statistic": 7.25, "threshold": 3.84, "p_value": 0.007, "alpha": 0.05}
LIMITS = (
    Limit(rule="cap", amount=BUDGET.total),
    Limit(rule="monthly", amount=BUDGET.total, period=timedelta(days=30)),
)
# A random hash, and the time of old request i: they came one a minute.
DIALECTS = {
    "sqlite": (
        "lower(hex(randomblob(32)))",
        "strftime('%Y-%m-%dT%H:%M:%S.000000Z', 'now', (i - :count) || ' minutes')",
    ),
    "postgresql": (
        "md5(random()::text) || md5(i::text)",
        "to_char(timezone('UTC', now()) + (i - :count) * interval '1 minute',"
        """ 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')""",
    ),
}


def new_order(number):
    return Order(
        actor=f"analyst {number % ANALYSTS}",
        dataset="breast",
        price=BUDGET.price(1),
        request=REQUEST,
        question=secrets.token_hex(32),
        definition="1",
        data_version=1,
        key=secrets.token_hex(16),
        limits=LIMITS,
    )


def request(ledger, number):
    """Seconds for the charge, and for the charge and the stored release together."""
    order, began = new_order(number), time.perf_counter()
    with ledger.charge(order) as attempt:
        charged = time.perf_counter()
        attempt.release(RESULT)
    return charged - began, time.perf_counter() - began


def seed(ledger, url, count):
    """Add `count` charges and their releases, modelled on one real request."""
    request(ledger, 0)
    release, charge = ledger.audit.entries(limit=2).entries
    engine = create_engine(url, poolclass=NullPool)
    hashed, at = DIALECTS[engine.dialect.name]
    charge_detail, release_detail, result = (
        "'" + json.dumps(value).replace(":", r"\:") + "'"
        for value in (charge.detail, release.detail, RESULT)
    )
    seq, actor = f"{release.seq + 1} + 2 * i", f"'analyst ' || (i % {ANALYSTS})"
    entry = "ledger_entries (seq, at, kind, actor, dataset, account, cost, detail, previous, hash)"
    statements = [
        f"{entry} SELECT {seq} + {step}, {at}, '{kind}', {actor}, 'breast', 'breast', {cost},"
        f" {detail}, {hashed}, {hashed}"
        for step, kind, cost, detail in [
            (0, "charge", "'1'", charge_detail),
            (1, "release", "NULL", release_detail),
        ]
    ] + [
        "ledger_attempts (id, question, account, actor, counted_at, actor_total, state, result,"
        f" released_at, receipt) SELECT {seq}, {hashed}, 'breast', {actor}, {at},"
        f" CAST(i / {ANALYSTS} AS TEXT), 'released', {result}, {at}, '{'r' * 145}'",
        "ledger_claims (entry, attempt, actor, key, request)"
        f" SELECT {seq}, {seq}, {actor}, {hashed}, {hashed}",
    ]
    numbers = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < :count)"
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        sqlite = engine.dialect.name == "sqlite"
        if sqlite:
            connection.execute(text("PRAGMA cache_size = -1000000"))
        for statement in statements:
            connection.execute(text(f"{numbers} INSERT INTO {statement} FROM n"), {"count": count})
        # Settle as a ledger that grew over a year would have.
        settle = ["PRAGMA wal_checkpoint(TRUNCATE)"] if sqlite else ["VACUUM ANALYZE", "CHECKPOINT"]
        for statement in settle:
            connection.execute(text(statement))


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(name, urls, folder, options):
    with ExitStack() as stack:
        empty, full = ledgers = [
            stack.enter_context(Ledger(url, anchor=folder / f"{name}{n}", key=folder / "key"))
            for n, url in enumerate(urls)
        ]
        for ledger in ledgers:
            ledger.accounts.open("breast", source="patients", budget=BUDGET, actor="sam")
        print(f"{name}: writing {options.entries:,} entries", flush=True)
        seed(full, urls[1], options.entries // 2)

        # In turns, so that a busy machine slows both alike.
        turns = [[request(ledger, n) for ledger in ledgers] for n in range(options.requests)]
        (charge_empty, whole_empty), (charge_full, whole_full) = (
            [statistics.median(turn[side][part] for turn in turns) * 1000 for part in (0, 1)]
            for side in (0, 1)
        )
        ratio = charge_full / charge_empty
        print(
            f"  charge: empty {charge_empty:.1f} ms, full {charge_full:.1f} ms, ratio {ratio:.2f}"
        )
        print(f"  with its release: empty {whole_empty:.1f} ms, full {whole_full:.1f} ms")
        with ThreadPoolExecutor(THREADS) as pool:
            numbers, cpu = range(options.requests), time.process_time()
            took = seconds(lambda: list(pool.map(lambda n: request(full, n), numbers)))
        cpu = (time.process_time() - cpu) / options.requests * 1000
        print(f"  {THREADS} threads on the full ledger: {options.requests / took:.0f} requests/s")
        print(
            f"  CPU of this process for each: {cpu:.1f} ms (load average {os.getloadavg()[0]:.1f})"
        )

        for what, read in {
            "a page of one analyst's entries": lambda: full.audit.entries(actor="analyst 3"),
            "a page of one analyst's releases": lambda: full.releases.find(actor="analyst 3"),
            "a page of all releases": full.releases.find,
            "spend by day": lambda: full.audit.spend("breast", "day"),
        }.items():
            print(f"  {what}, full ledger: {seconds(read) * 1000:.0f} ms")
        lines, key = list(empty.audit.export()), empty.audit.public_key()
        offline, live = seconds(lambda: verify_export(lines, key)), seconds(empty.audit.verify)
        rates = f"{len(lines) / offline:,.0f} from an export, {len(lines) / live:,.0f} live"
        print(f"  entries verified a second: {rates}", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--requests", type=int, default=400)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        files = [f"sqlite:///{folder}/{side}.db" for side in ("empty", "full")]
        ratios = [measure("SQLite", files, folder, options)]
        with postgres(durable=True) as server:
            databases = [server.fresh_database(), server.fresh_database()]
            ratios.append(measure("PostgreSQL", databases, folder, options))
    if max(ratios) > TARGET_RATIO:
        sys.exit(f"a charge on the full ledger takes over {TARGET_RATIO} times as long")


if __name__ == "__main__":
    main()
