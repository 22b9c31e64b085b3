"""Small tables and datasets for the registry's tests."""

import math
import sqlite3
from contextlib import closing

from dpsurv_gateway.registry.address import sql_name
from dpsurv_gateway.registry.definition import DatasetConfig
from dpsurv_gateway.registry.snapshot import load_snapshot

TIME = {"column": "months", "horizon": 120, "unit": "months"}
EVENT = {"column": "status", "event": ["dead"], "censored": ["alive"]}
AGE = {"age": {"bounds": [18, 100]}}


def dataset(url, **declared):
    defaults = {
        "table": "patients",
        "person": "id",
        "max_people": 1000,
        "budget": {"epsilon": 10},
        "time": TIME,
        "event": EVENT,
    }
    return DatasetConfig.model_validate({"url": url} | defaults | declared)


def write_table(path, columns, rows, table="patients"):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"DROP TABLE IF EXISTS {sql_name(table)}")
        database.execute(f"CREATE TABLE {sql_name(table)} ({columns})")
        for row in rows:
            database.execute(
                f"INSERT INTO {sql_name(table)} VALUES (?{',?' * (len(row) - 1)})", row
            )
    return f"sqlite:///{path}"


def people_of(declared):
    """Each person as (time, status, entry if declared, columns by name), with None for NaN."""
    people = load_snapshot(declared).people
    entry = [] if people.entry is None else [people.entry]
    arrays = [people.time, people.status, *entry, *people.columns.values()]
    rows = zip(*(array.tolist() for array in arrays), strict=True)
    return [tuple(None if math.isnan(value) else value for value in row) for row in rows]
