"""The first load against polars.read_database over SQLAlchemy rows, and a load's peak memory.

    python -m benchmarks.load_speed            # 1M people, SQLite and PostgreSQL
    python -m benchmarks.load_speed --memory   # 1M and 10M people, SQLite

Each figure comes from a fresh process, after its imports.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
import sqlalchemy as sa

from dpsurv_gateway.registry.definition import DatasetConfig
from dpsurv_gateway.registry.snapshot import load_snapshot

# Row i belongs to person i, and a few more rows repeat a person. The primes scatter the values.
TABLE = """
CREATE TABLE patients (patient_id BIGINT, days INTEGER, status TEXT, age INTEGER,
    size DOUBLE PRECISION, therapy TEXT)
"""
FILL = """
INSERT INTO patients
WITH RECURSIVE n(i) AS (SELECT CAST(0 AS BIGINT) UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {rows})
SELECT i % {people}, i * 7919 % 4001, CASE WHEN i * 31 % 7 < 3 THEN 'dead' ELSE 'alive' END,
    18 + i * 613 % 83, i * 104729 % 997 / 10.0, CASE WHEN i % 3 = 0 THEN 'hormonal' ELSE 'none' END
FROM n
"""
REPEATED_SHARE = 0.02


def fill(url, people):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        connection.execute(sa.text(TABLE))
        rows = int(people * (1 + REPEATED_SHARE))
        connection.execute(sa.text(FILL.format(rows=rows, people=people)))


def load(url):
    dataset = DatasetConfig(
        url=url,
        table="patients",
        person="patient_id",
        max_people=10**8,
        budget={"epsilon": 1},
        time={"column": "days", "horizon": 3650, "unit": "days"},
        event={"column": "status", "event": "dead", "censored": "alive"},
        columns={
            "age": {"bounds": [18, 100]},
            "size": {"bounds": [0, 100]},
            "therapy": {"levels": ["none", "hormonal"]},
        },
    )
    return load_snapshot(dataset).nbytes


def read_rows(url):
    with sa.create_engine(url).connect() as connection:
        return pl.read_database("SELECT * FROM patients", connection).estimated_size()


def measure_here(reader, url):
    import adbc_driver_sqlite.dbapi  # noqa: F401
    import sqlalchemy.dialects.postgresql.psycopg
    import sqlalchemy.dialects.sqlite  # noqa: F401

    __import__("psycopg")
    wall, cpu = time.perf_counter(), time.process_time()
    size = {"load": load, "rows": read_rows}[reader](url)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    # Unlike getrusage, this starts afresh in a child process.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    print(json.dumps({"wall": wall, "cpu": cpu, "size": size, "peak": peak}))


def measure(reader, url):
    command = [sys.executable, "-m", "benchmarks.load_speed", "--child", reader, url]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def compare(name, url, people, repeats):
    fill(url, people)
    pairs = [(measure("load", url), measure("rows", url)) for _ in range(repeats)]
    for clock in ("wall", "cpu"):
        ours, theirs = (min(run[clock] for run in runs) for runs in zip(*pairs, strict=True))
        print(
            f"{name:10} {clock:4}  load {ours:5.2f} s   read_database {theirs:5.2f} s   "
            f"{theirs / ours:.1f} times as fast",
            flush=True,
        )


def memory(folder, people):
    url = f"sqlite:///{folder}/{people}.db"
    fill(url, people)
    run = measure("load", url)
    print(
        f"{people:>10,} people  {run['cpu']:5.1f} s of CPU  snapshot {run['size'] / 1e6:4.0f} MB  "
        f"process peak {run['peak'] / 1e6:4.0f} MB  {run['peak'] / run['size']:.2f} times",
        flush=True,
    )


def main():
    from tests.servers import postgres

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--people", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="the best of these is reported")
    parser.add_argument("--memory", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.memory:
            memory(folder, options.people)
            memory(folder, 10 * options.people)
            return
        compare("SQLite", f"sqlite:///{folder}/registry.db", options.people, options.repeats)
        with postgres() as server:
            compare("PostgreSQL", server.fresh_database(), options.people, options.repeats)


if __name__ == "__main__":
    measure_here(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else main()
