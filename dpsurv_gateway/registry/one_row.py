"""One row per person, chosen from that person's rows alone and whatever their order."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dpsurv_gateway.arrays import Flags, Integers
from dpsurv_gateway.registry.census import Census
from dpsurv_gateway.registry.cleaning import HIGH, LOW, STATUS, TIME, UNUSABLE, Rows
from dpsurv_gateway.schema import CENSORED

# People are sorted a share at a time. Smaller shares take less memory and more passes.
_SHARE_ROWS = 400_000


def chosen_rows(rows: Rows, usable_first: bool, census: Census | None) -> Flags:
    """True at exactly one row of each person."""
    chosen = np.ones(len(rows[HIGH]), np.bool_)
    for share in _shares(rows[LOW]):
        shared = _with_shared_key(rows[HIGH], share)
        if not len(shared):
            continue
        criteria = {
            str(n): values for n, values in enumerate(_criteria(rows, shared, usable_first))
        }
        ranked = shared[pl.DataFrame(criteria).select(pl.arg_sort_by(*criteria)).to_series()]
        high, low = rows[HIGH][ranked], rows[LOW][ranked]
        same_person = (high[1:] == high[:-1]) & (low[1:] == low[:-1])
        chosen[ranked[1:][same_person]] = False
        if census:
            sizes = np.diff(np.flatnonzero(np.concatenate(([True], ~same_person, [True]))))
            census.steps["several_rows"] += int(np.count_nonzero(sizes > 1))
            census.most_rows = max(census.most_rows, int(sizes.max()))
    return chosen


def _shares(low: NDArray[Any]) -> Iterator[Integers]:
    """Positions of rows, in sets that each hold all of a person's rows or none."""
    count = min(len(low) // _SHARE_ROWS + 1, 255)
    share_of = low.astype(np.uint8) % np.uint8(count)
    for share in range(count):
        yield np.flatnonzero(share_of == share)


def _with_shared_key(high: NDArray[Any], share: Integers) -> Integers:
    keys = high[share]
    ordered = np.sort(keys)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    shared: Flags = pl.Series(keys).is_in(pl.Series(repeated).implode()).to_numpy()
    return share[shared]


def _criteria(rows: Rows, at: Integers, usable_first: bool) -> Iterator[NDArray[Any]]:
    """What ranks a person's rows, smallest first and missing last.

    After the declared order come the longest follow-up, an event before censoring, and then every
    other cleaned value. Rows that still tie are equal, so it cannot matter which is kept.
    """
    yield rows[HIGH][at]
    yield rows[LOW][at]
    status = rows[STATUS][at]
    order = [values[at] for (part, _), values in rows.items() if part == "order"]
    unusable = status == UNUSABLE
    yield from [unusable, *order] if usable_first else [*order, unusable]
    yield -rows[TIME][at]
    yield status == CENSORED
    for (part, _), values in rows.items():
        if part in ("follow-up", "column"):
            # Read without its sign, a missing level comes last.
            yield values[at].astype(np.uint16) if values.dtype.kind == "i" else values[at]
