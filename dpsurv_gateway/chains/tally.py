"""People counted once onto a public grid of rows, so that each round sums few rows, not many.

Stability: a person's cell depends on their own row alone, and the grid's rows on the schema alone.
Adding a person therefore adds 1 to the copies of one row, or changes nothing. A bounded sum counts
each row's checked vector that many times, so it moves by one such vector, as without a tally.
"""

import math
from collections.abc import Sequence

import numpy as np

from dpsurv_gateway.chains.bounded_sum import LATTICE
from dpsurv_gateway.chains.cohort import People, Tally
from dpsurv_gateway.schema import EVENT, Category, Schema

# A tally pays only if it has this many times fewer rows than the registry may have people.
_SAVING = 4
# People at a time, or more if the grid is larger. Fewer stay in the cache; more hide the overhead.
_CHUNK = 2**16
# In units of time. It keeps a whole number of units, stored with a rounding error, in its own cell.
_SLACK = 1e-6


def tally(people: People, schema: Schema, columns: Sequence[str]) -> Tally | None:
    """The included people, by whole unit of time, status and level of each of `columns`.

    They must be complete in `columns`. A time between two units counts as the later one, which is
    in the same interval of any grid of whole units. None, on public grounds, if a tally cannot
    stand for the people or would not be faster.
    """
    declared = [schema.column(name) for name in columns]
    levels = [len(column.levels) for column in declared if isinstance(column, Category)]
    step = schema.resolution
    if not step or schema.delayed_entry or len(levels) < len(columns):
        return None
    shape = (math.ceil(schema.horizon / step) + 1, 3 if schema.competing_risks else 2, *levels)
    size = math.prod(shape)
    # Past 2^53 a float no longer holds a total of lattice steps exactly.
    if not _SAVING * size <= schema.max_people < 2**53 // LATTICE:
        return None

    # Excluded people are counted too, in cells of their own, so that the work is the same.
    counts = np.zeros(2 * size, np.int64)
    for chunk in people.chunks(max(_CHUNK, size)):
        status = chunk.status if schema.competing_risks else chunk.status == EVENT
        codes = (status, *(chunk.columns[name] for name in columns), chunk.included)
        with np.errstate(all="ignore"):
            cell = (chunk.time * (1 / step) + (1 - _SLACK)).astype(np.int32)
        for code, width in zip(codes, (*shape[1:], 2), strict=True):
            cell *= width
            cell += code.clip(0, width - 1) if code.dtype != bool else code
        counts += np.bincount(cell.clip(0, len(counts) - 1), minlength=len(counts))

    units, status, *values = np.indices(shape).reshape(len(shape), -1)
    rows = People.from_arrays(
        schema,
        np.minimum(units * step, schema.horizon),
        status,
        dict(zip(columns, values, strict=True)),
    )
    return Tally(rows, counts[1::2].astype(np.float64))
