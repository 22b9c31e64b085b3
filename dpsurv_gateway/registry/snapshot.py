"""From a table to the people that analyses run on, in one read and in memory only."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np
import polars as pl

from dpsurv_gateway.arrays import Flags
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.errors import InvalidConfiguration, Unavailable
from dpsurv_gateway.registry.cells import as_series
from dpsurv_gateway.registry.census import Census
from dpsurv_gateway.registry.cleaning import ENTRY, STATUS, TIME, UNUSABLE, Rows, clean, readings
from dpsurv_gateway.registry.databases import Wanted
from dpsurv_gateway.registry.definition import DatasetConfig
from dpsurv_gateway.registry.one_row import chosen_rows
from dpsurv_gateway.registry.source import check_columns, read
from dpsurv_gateway.schema import CENSORED

# A table with more rows than both of these allow is the wrong table: stop before memory runs out.
ROWS_ALWAYS_READ = 10_000_000
MAX_ROWS_PER_PERSON = 100


@dataclass(frozen=True, repr=False, eq=False)
class Snapshot:
    """A dataset at one moment. Its arrays are read-only and hold no key."""

    people: People

    @property
    def nbytes(self) -> int:
        people = self.people
        arrays = (people.time, people.status, people.entry, people.included)
        return sum(a.nbytes for a in (*arrays, *people.columns.values()) if a is not None)


def load_snapshot(
    dataset: DatasetConfig, census: Census | None = None, *, padded: bool = False
) -> Snapshot:
    """Read and clean a dataset. An error is for the steward, and holds no cell or password.

    `padded` adds excluded rows up to `max_people`, so that no analysis's work tells the true size.
    """
    try:
        rows = _gathered(dataset, census)
        kept = chosen_rows(rows, dataset.keep is None or dataset.keep.among == "usable", census)
        people = int(np.count_nonzero(kept))
        if people > dataset.max_people:
            raise _too_many(dataset, "people than max_people")
        if census:
            census.steps.update(rows=len(kept) + census.steps["no_key"], people=people)
        length = dataset.max_people if padded else 0
        return Snapshot(_people(rows, kept, dataset.time.horizon, length, census))
    except MemoryError:
        raise Unavailable(f"there is not enough memory to load {dataset.address()}") from None


def _too_many(dataset: DatasetConfig, what: str) -> InvalidConfiguration:
    return InvalidConfiguration(
        f"{dataset.address()} holds more {what} ({dataset.max_people:,}) allows; raise "
        "max_people to a round number that is safe to publish"
    )


def _gathered(dataset: DatasetConfig, census: Census | None) -> Rows:
    """All cleaned rows. A bytearray grows in place, where joining batches would hold them twice."""
    buffers: defaultdict[tuple[str, str], bytearray] = defaultdict(bytearray)
    for rows in _cleaned_batches(dataset, census):
        for name, values in rows.items():
            buffers[name] += np.ascontiguousarray(values).data
    return {name: np.frombuffer(buffers[name], values.dtype) for name, values in rows.items()}


def _cleaned_batches(dataset: DatasetConfig, census: Census | None) -> Iterator[Rows]:
    columns, needed = check_columns(dataset), readings(dataset)
    allowed = max(ROWS_ALWAYS_READ, MAX_ROWS_PER_PERSON * dataset.max_people)
    wanted = [Wanted(columns[name], number) for name, number in needed]
    with closing(read(dataset, wanted)) as batches, ThreadPoolExecutor(1) as cleaner:
        # An empty table sends no batch, and its arrays still need their types.
        empty = dict.fromkeys(needed, pl.Series(dtype=pl.String))
        # One batch is cleaned while the driver reads the next.
        cleaning = cleaner.submit(clean, dataset, empty, census)
        for arrays in batches:
            allowed -= len(arrays[0])
            if allowed < 0:
                raise _too_many(dataset, f"rows than {MAX_ROWS_PER_PERSON} times max_people")
            batch = dict(zip(needed, map(as_series, arrays), strict=True))
            yield cleaning.result()
            cleaning = cleaner.submit(clean, dataset, batch, census)
        yield cleaning.result()


def _people(rows: Rows, kept: Flags, horizon: float, length: int, census: Census | None) -> People:
    """Empties `rows` one array at a time, so that no more than one is ever held twice."""
    for name in [name for name in rows if name[0] in ("key", "order")]:
        del rows[name]
    kept &= rows[STATUS] != UNUSABLE
    usable = int(np.count_nonzero(kept))
    beyond = rows[TIME] > horizon
    rows[STATUS][beyond] = CENSORED
    np.minimum(rows[TIME], horizon, out=rows[TIME])
    if ENTRY in rows:
        kept &= rows[ENTRY] < rows[TIME]
    size = int(np.count_nonzero(kept))
    if census:
        census.steps.update(
            no_usable_row=census.steps["people"] - usable,
            never_at_risk=usable - size,
            past_horizon=int(np.count_nonzero(beyond & kept)),
        )
    for name in rows:
        if size < len(kept):
            rows[name] = rows[name][kept]
        if size < length:
            # Repeats of real rows take as long as real rows; zeros would be quicker.
            rows[name] = np.resize(rows[name], length)
        rows[name].flags.writeable = False
    included = np.zeros(max(size, length), np.bool_)
    included[:size] = True
    included.flags.writeable = False
    columns = {name: values for (part, name), values in rows.items() if part == "column"}
    return People(rows[TIME], rows[STATUS], rows.get(ENTRY), MappingProxyType(columns), included)
