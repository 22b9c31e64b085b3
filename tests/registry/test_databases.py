"""One table in four databases, and what happens when a database fails."""

import gc
import sqlite3
import sys
import traceback
from contextlib import closing

import duckdb
import pytest
import sqlalchemy as sa

from dpsurv_gateway.errors import InvalidConfiguration, Unavailable
from dpsurv_gateway.registry import databases, snapshot
from tests.registry import portable
from tests.registry.tables import dataset, people_of
from tests.servers import PASSWORD

SERVERS = ["postgres", "mariadb"]
PATIENTS = "CREATE TABLE patients (id INTEGER, months INTEGER, status VARCHAR(9), name VARCHAR(9))"
ONE_ROW = "INSERT INTO patients VALUES (1, 5, 'dead', 'Smith')"


@pytest.fixture
def url(request, tmp_path):
    if request.param in SERVERS:
        return request.getfixturevalue(f"{request.param}_url")
    return f"{request.param}:///{tmp_path}/a b%23.db"


def execute(url, *statements):
    path = sa.make_url(url).database
    if url.startswith(("duckdb", "sqlite")):
        with closing((duckdb if url.startswith("duckdb") else sqlite3).connect(path)) as file:
            for statement in statements:
                file.execute(statement)
            file.commit()
        return
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        if url.startswith("mariadb"):
            connection.exec_driver_sql("SET sql_mode = 'ANSI_QUOTES'")
        for statement in statements:
            connection.exec_driver_sql(statement.replace("%", "%%"))


def failure(declared, kind=Unavailable):
    """All that a log of the error would show."""
    with pytest.raises(kind) as caught:
        people_of(declared)
    text = "".join(traceback.format_exception(caught.value))
    assert PASSWORD not in text
    assert "Smith" not in text
    return str(caught.value)


def databases_of(*names):
    return pytest.mark.parametrize("url", names, indirect=True)


@databases_of("sqlite", "duckdb", *SERVERS)
def test_the_same_table_gives_the_same_snapshot(url):
    in_schema = url.startswith(("postgres", "duckdb"))
    prefix = '"Registry".' if in_schema else ""
    execute(
        url,
        *['CREATE SCHEMA "Registry"'] * in_schema,
        *portable.statements(prefix, timestamp="DATETIME" if "mariadb" in url else "TIMESTAMP"),
    )
    for table in portable.TABLES:
        assert sorted(people_of(portable.declared(url, prefix + table))) == portable.PEOPLE
    misspelt = portable.declared(url, prefix + '"Tumor Cases"')
    assert "Tumour Cases'?" in failure(misspelt, InvalidConfiguration)


@databases_of("postgres")
def test_postgresql_cells_that_no_driver_can_convert(url):
    execute(
        url,
        f"ALTER DATABASE {sa.make_url(url).database} SET DateStyle = 'German'",
        "CREATE TYPE vital AS ENUM ('dead', 'alive')",
        "CREATE TABLE patients (id UUID, dx DATE, last TIMESTAMP, status vital, n DEC, f FLOAT)",
        """INSERT INTO patients SELECT gen_random_uuid(), '2015-01-01', a::timestamp, 'dead',
        b::numeric, c::float FROM (VALUES ('2015-02-01', '1e400', 'NaN'), ('infinity', '1', '1'),
        ('2015-02-01 BC', '1', '1'), ('2015-01-03', 'NaN', '-Infinity')) AS v(a, b, c)""",
    )
    time = {"start": "dx", "end": "last", "horizon": 99, "unit": "days"}
    columns = {"n": {"bounds": [0, 9]}, "f": {"bounds": [0, 9]}}
    people = people_of(dataset(url, time=time, columns=columns))
    assert people == [(31, 1, None, None), (2, 1, None, None)]


@databases_of("mariadb")
def test_mariadb_zero_dates_bits_and_binary_keys(url):
    execute(
        url,
        "CREATE TABLE patients (id BINARY(1), dx DATE, last DATE, status BIT(1))",
        """INSERT INTO patients VALUES (x'FE', '2015-01-01', '2015-02-01', 1),
        (x'FF', '2015-01-01', '2015-01-03', 0), (x'FD', '0000-00-00', '2015-02-00', 1)""",
    )
    time = {"start": "dx", "end": "last", "horizon": 99, "unit": "days"}
    event = {"column": "status", "event": True, "censored": False}
    assert people_of(dataset(url.replace("+pymysql", ""), time=time, event=event)) == [
        (31, 1),
        (2, 0),
    ]


@databases_of(*SERVERS)
def test_select_on_the_declared_columns_is_enough(url):
    mariadb = url.startswith("mariadb")
    role = "reader@'127.0.0.1'" if mariadb else "reader"
    execute(
        url,
        PATIENTS,
        ONE_ROW,
        f"CREATE USER {role} {'IDENTIFIED BY' if mariadb else 'PASSWORD'} 'p@ss/w%rd +'",
        f"GRANT SELECT (id, months, status) ON patients TO {role}",
    )
    reader = sa.make_url(url).set(username="reader", password="p@ss/w%rd +")
    reader = reader.render_as_string(hide_password=False)
    assert people_of(dataset(reader)) == [(5, 1)]
    named = dataset(reader, columns={"name": {"levels": ["x"]}})
    assert ("unknown column" if mariadb else "may not read") in failure(
        named, (Unavailable, InvalidConfiguration)
    )


@databases_of("postgres")
def test_a_load_cannot_write(url):
    view = "CREATE VIEW patients AS SELECT nextval('s') AS id, 5 AS months, 'dead' AS status"
    execute(url, "CREATE SEQUENCE s", view)
    assert "only reads" in failure(dataset(url))


@databases_of("postgres", "duckdb")
def test_a_failing_view_never_shows_a_cell(url):
    view = "CREATE VIEW v AS SELECT id, CAST(name AS INTEGER) AS months, status FROM patients"
    execute(url, PATIENTS, ONE_ROW, view)
    assert "an expression in the view" in failure(dataset(url, table="v"))


@databases_of(*SERVERS)
def test_a_refused_password_is_not_repeated(url):
    message = failure(dataset(url.replace(PASSWORD, f"{PASSWORD}-wrong")))
    assert "authentication failed" in message or "Access denied" in message


@pytest.mark.parametrize("kind", SERVERS)
def test_a_server_that_is_down(request, kind):
    server = request.getfixturevalue(f"{kind}_server")
    declared = dataset(server.fresh_database())
    server.stop()
    try:
        assert "refused" in failure(declared)
    finally:
        server.start()


@databases_of(*SERVERS)
def test_a_dropped_connection_never_gives_part_of_the_table(url, monkeypatch):
    name = sa.make_url(url).database
    if url.startswith("postgres"):
        numbers = "generate_series(1, 5000000) AS seq"
        ours = (
            f"SELECT pid FROM pg_stat_activity WHERE datname = '{name}' AND pid != pg_backend_pid()"
        )
        end = "SELECT pg_terminate_backend({})"
    else:
        numbers = "seq_1_to_5000000"
        ours = f"SELECT id FROM information_schema.processlist WHERE db = '{name}'"
        ours, end = f"{ours} AND id != connection_id()", "KILL {}"
    view = f"CREATE VIEW patients AS SELECT seq AS id, 5 AS months, 'dead' AS status FROM {numbers}"
    execute(url, view)

    def interrupted(declared, wanted):
        batches = read(declared, wanted)
        yield next(batches)
        with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
            for (session,) in connection.exec_driver_sql(ours).all():
                connection.exec_driver_sql(end.format(session))
        yield from batches

    read = snapshot.read
    monkeypatch.setattr(snapshot, "read", interrupted)
    assert "the connection was lost" in failure(dataset(url, max_people=10**7))
    monkeypatch.undo()
    monkeypatch.setattr(snapshot, "ROWS_ALWAYS_READ", 0)
    assert "more rows" in failure(dataset(url, max_people=1), InvalidConfiguration)
    # A driver's finalizer that complains fails this test, and not a later one.
    gc.collect()


@databases_of("sqlite", "duckdb", *SERVERS)
def test_a_column_that_goes_during_a_load_is_named(url, monkeypatch):
    execute(url, PATIENTS, ONE_ROW)

    def after_a_change(declared, wanted):
        execute(url, "ALTER TABLE patients RENAME COLUMN months TO month_count")
        return read(declared, wanted)

    read = snapshot.read
    monkeypatch.setattr(snapshot, "read", after_a_change)
    assert "unknown column 'months'" in failure(dataset(url), InvalidConfiguration)


@databases_of("postgres")
def test_a_locked_table_does_not_hang_the_load(url, monkeypatch):
    monkeypatch.setattr(databases, "PATIENCE_SECONDS", 1)
    execute(url, PATIENTS)
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql("LOCK TABLE patients")
        assert "holds a lock" in failure(dataset(url))


@databases_of("sqlite", "duckdb")
def test_a_file_is_never_created_or_changed(url, tmp_path):
    assert "no database file" in failure(dataset(url))
    assert not list(tmp_path.iterdir())
    execute(url, PATIENTS, ONE_ROW)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert people_of(dataset(url)) == [(5, 1)]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    next(iter(before)).write_text("no database" * 1000)
    assert "cannot read" in failure(dataset(url))


@pytest.mark.parametrize(
    ("scheme", "module", "command"),
    [
        ("postgresql", "adbc_driver_postgresql.dbapi", "pip install adbc-driver-postgresql"),
        ("mariadb", "pymysql", "pip install pymysql"),
        ("trino", "trino.sqlalchemy.dialect", "pip install 'trino[sqlalchemy]'"),
        ("nonesuch", "nonesuch", "no SQLAlchemy driver for 'nonesuch'"),
    ],
)
def test_a_missing_driver_names_its_install_command(
    postgres_server, monkeypatch, scheme, module, command
):
    monkeypatch.setitem(sys.modules, module, None)
    url = f"{scheme}://user:{PASSWORD}@127.0.0.1:{postgres_server.port}/db"
    assert command in failure(dataset(url), InvalidConfiguration)
