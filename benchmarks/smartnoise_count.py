"""Print the seconds that SmartNoise SQL takes for a private count of a life table's cells.

`benchmarks.speed` runs this in another environment, since SmartNoise pins an older OpenDP.
It is told that each row is one person, which spares it its sampling of rows.
"""

import sqlite3
import statistics
import sys
import timeit

import snsql

path, bins = sys.argv[1], int(sys.argv[2])
connection = sqlite3.connect(path)
connection.execute(
    "CREATE TEMP VIEW exits AS"
    f" SELECT arm, status = 1 AS died, (days - 1) * {bins} / 3650 AS bin FROM patients"
)
columns = {"arm": {"type": "string"}, "died": {"type": "int"}, "bin": {"type": "int"}}
metadata = {"": {"": {"exits": {"row_privacy": True, "censor_dims": False, **columns}}}}
reader = snsql.from_connection(
    connection, privacy=snsql.Privacy(epsilon=1, delta=1e-6), metadata=metadata, engine="sqlite"
)
query = "SELECT arm, died, bin, COUNT(*) AS n FROM exits GROUP BY arm, died, bin"
assert len(reader.execute(query)) == 1 + 4 * bins
print(statistics.median(timeit.repeat(lambda: reader.execute(query), number=1, repeat=3)))
