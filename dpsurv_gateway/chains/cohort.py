"""People's exact values, and the OpenDP domain that carries them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from opendp.domains import user_domain
from opendp.metrics import symmetric_distance
from opendp.mod import Domain, Metric

from dpsurv_gateway.arrays import Flags, Floats, Integers
from dpsurv_gateway.schema import CENSORED, COMPETING, EVENT, Number, Schema

MISSING_LEVEL = -1

# Chunks are padded to whole vector registers, so NumPy rounds every position the same way.
_LANES = 64


@dataclass(frozen=True, repr=False, eq=False)
class People:
    """One row per person, as parallel arrays.

    `time` is in [0, horizon], and anyone followed past the horizon is censored there. `entry` is
    None without delayed entry; with it a person is at risk on (entry, time]. A number is a float
    inside its bounds or NaN, and a level is its index or `MISSING_LEVEL`. A filter clears
    `included` and drops no row, so that work never depends on how many people match.
    """

    time: Floats
    status: Integers
    entry: Floats | None
    columns: Mapping[str, NDArray[Any]]
    included: Flags

    @classmethod
    def from_arrays(
        cls,
        schema: Schema,
        time: ArrayLike,
        status: ArrayLike,
        columns: Mapping[str, ArrayLike] | None = None,
        entry: ArrayLike | None = None,
    ) -> Self:
        """Bring raw arrays inside the schema, row by row. Levels are given by their index."""
        exit_, outcome = np.asarray(time, np.float64), np.asarray(status)
        start = None if entry is None else np.maximum(np.asarray(entry, np.float64), 0)
        included = (exit_ >= 0) & np.isin(outcome, (CENSORED, EVENT, COMPETING))
        outcome = np.where(included & (exit_ <= schema.horizon), outcome, CENSORED)
        exit_ = np.where(included, np.minimum(exit_, schema.horizon), 0.0)
        if start is not None:
            included &= start < exit_
            start = np.where(included, start, 0.0)
        cleaned: dict[str, NDArray[Any]] = {}
        for name, raw in (columns or {}).items():
            declared, values = schema.column(name), np.asarray(raw)
            if isinstance(declared, Number):
                finite = np.where(np.isfinite(values), values, np.nan).astype(np.float64)
                cleaned[name] = np.clip(finite, *declared.bounds)
            else:
                known = (values >= 0) & (values < len(declared.levels))
                cleaned[name] = np.where(known, values.astype(np.float64), MISSING_LEVEL).astype(
                    np.int16
                )
        return cls(exit_, outcome.astype(np.int8), start, cleaned, included)

    def __len__(self) -> int:
        return len(self.time)

    def known(self, column: str) -> Flags:
        values = self.columns[column]
        known: Flags = values == values if values.dtype.kind == "f" else values != MISSING_LEVEL
        return known

    def restricted(self, mask: Flags) -> Self:
        return replace(self, included=self.included & mask)

    def complete_in(self, columns: Iterable[str]) -> Self:
        people = self
        for column in columns:
            people = people.restricted(self.known(column))
        return people

    def chunks(self, size: int) -> Iterator[Self]:
        """Views of about `size` people. The last is padded with excluded rows."""
        size = max(_LANES, size - size % _LANES)
        for start in range(0, len(self), size):
            yield self._rows(slice(start, start + size))

    def _rows(self, rows: slice) -> Self:
        def cut(values: NDArray[Any]) -> NDArray[Any]:
            part = values[rows]
            padding = -len(part) % _LANES
            return np.concatenate((part, np.zeros(padding, part.dtype))) if padding else part

        return self._map(cut)

    def _map(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Self:
        return replace(
            self,
            time=change(self.time),
            status=change(self.status),
            entry=None if self.entry is None else change(self.entry),
            columns={name: change(values) for name, values in self.columns.items()},
            included=change(self.included),
        )


@dataclass(frozen=True, repr=False, eq=False)
class Tally:
    """Public `rows`, and how many people each stands for. See `chains.tally`."""

    rows: People
    copies: Floats


class Cohort:
    """The input of every measurement: a handle on people.

    OpenDP keeps each input alive until a cyclic collection. Used in a `with` block, the handle
    lets go of the arrays at the end of it. Only the bounded sum reads the `tally`, if there is one.
    """

    def __init__(self, people: People, tally: Tally | None = None) -> None:
        self.people = people
        self.tally = tally

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        del self.people, self.tally


def cohort_space(schema: Schema) -> tuple[Domain, Metric]:
    """Cohorts of at most `max_people` under `schema`, at a distance of people added or removed."""

    def member(value: object) -> bool:
        return isinstance(value, Cohort) and len(value.people) <= schema.max_people

    return user_domain("Cohort", member, descriptor=schema), symmetric_distance()


def schema_of(input_domain: Domain, input_metric: Metric) -> Schema:
    """The schema of a `cohort_space`. Any other space is refused."""
    schema = getattr(input_domain, "descriptor", None)
    if not isinstance(schema, Schema) or input_metric != symmetric_distance():
        raise ValueError("the input space must come from cohort_space(schema)")
    return schema
