"""One awkward table in SQL that every database takes, and the people that it holds."""

from tests.registry.tables import dataset

TABLES = ('"Tumour Cases"', "recent")
PEOPLE = [(0, 1, 18, 0, 2.3, 1), (31, 1, 61.25, 1, 0.1, 0), (365, 0, 100, -1, 0.5, 0)]


def statements(prefix, timestamp="TIMESTAMP", typed=False):
    """With `typed`, literals carry their types, for a database that converts none."""
    day, moment = ("DATE ", "TIMESTAMP ") if typed else ("", "")
    rows = [
        ("'007'", 2, "2015-01-01", "2016-06-01 00:00:00", "TRUE", 70, "'2'", "0.5", "'b'"),
        ("'007'", 1, "2015-01-01", "2015-02-01 23:30:00", "TRUE", 62, "'2'", "0.1", "'a'"),
        ("'007'", 1, "2015-01-01", "2015-02-01 08:00:00", "TRUE", 61.25, "' 2.0'", "0.1", "'A '"),
        ("'7'", 1, "2015-01-01", "2016-01-01 00:00:00", "FALSE", 130, "'NA'", "0.5", "'a'"),
        ("'é'", 1, "2015-01-01", "2015-01-01 00:00:00", "TRUE", 3, "'1'", "2.3", "'b'"),
        ("NULL", 1, "2015-01-01", "2016-01-01 00:00:00", "TRUE", 50, "'1'", "1.0", "'a'"),
        ("'9'", 1, "2015-01-01", "2016-01-01 00:00:00", "NULL", 50, "'1'", "1.0", "'a'"),
    ]
    values = ", ".join(
        f"({key}, {n}, {day}'{dx}', {moment}'{last}', {', '.join(map(str, rest))})"
        for key, n, dx, last, *rest in rows
    )
    table = prefix + TABLES[0]
    return [
        f'CREATE TABLE {table} (id VARCHAR(9), "order" INTEGER, dx DATE, "last" {timestamp}, '
        'dead BOOLEAN, "age-at-dx" DECIMAL(6, 2), grade VARCHAR(9), "size %:x" REAL, '
        '"a""rm" VARCHAR(9))',
        f"INSERT INTO {table} VALUES {values}",
        f"CREATE VIEW {prefix}recent AS SELECT * FROM {table}",
    ]


def declared(url, table):
    return dataset(
        url,
        table=table,
        keep={"first": "order"},
        time={"start": "dx", "end": "last", "horizon": 1000, "unit": "days"},
        event={"column": "dead", "event": 1, "censored": 0},
        columns={
            "age": {"column": "age-at-dx", "bounds": [18, 100]},
            "grade": {"levels": [1, 2]},
            "size": {"column": "size %:x", "bounds": [0, 9]},
            "trial_arm": {"column": 'a"rm', "levels": ["a", "b"]},
        },
    )
