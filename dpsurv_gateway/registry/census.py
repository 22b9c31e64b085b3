"""Exact counts of what each cleaning rule did. Only the steward's `dpsurv check` keeps one."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.registry.cells import Cells

# Enough to find the commonest values, without holding a whole column of free text.
_MAX_DISTINCT = 1000


@dataclass(repr=False)
class ColumnCensus:
    known: int = 0
    blank: int = 0
    coded_missing: int = 0
    unreadable: int = 0
    outside: int = 0
    """Known values past the bounds or the horizon."""
    unreadable_values: Counter[object] = field(default_factory=Counter)
    outside_values: Counter[object] = field(default_factory=Counter)
    positions: Counter[object] = field(default_factory=Counter)
    """Rows at each level or outcome, by its position."""

    @property
    def rows(self) -> int:
        return self.known + self.blank + self.coded_missing + self.unreadable

    def add(self, cells: Cells) -> None:
        absent = int(np.count_nonzero(np.isnan(cells.values)))
        self.known += len(cells.values) - absent
        self.coded_missing += cells.coded_missing
        self.unreadable += len(cells.unreadable)
        self.blank += absent - cells.coded_missing - len(cells.unreadable)
        _count(self.unreadable_values, cells.unreadable)

    def add_outside(self, values: Floats, low: float, high: float) -> None:
        outside = values[(values < low) | (values > high)]
        self.outside += len(outside)
        _count(self.outside_values, pl.Series(outside))

    def add_positions(self, values: Floats) -> None:
        _count(self.positions, pl.Series(values).drop_nans())


@dataclass(repr=False)
class Census:
    """`steps` counts rows or people under each rule; `columns` is keyed by (key, source column)."""

    steps: Counter[str] = field(default_factory=Counter)
    columns: defaultdict[tuple[str, str], ColumnCensus] = field(
        default_factory=lambda: defaultdict(ColumnCensus)
    )
    most_rows: int = 0
    """The most rows that share one key."""


def _count(counter: Counter[object], values: pl.Series) -> None:
    commonest = values.alias("value").value_counts(sort=True).head(_MAX_DISTINCT)
    counter.update(dict(commonest.iter_rows()))
    for value, _ in counter.most_common()[_MAX_DISTINCT:]:
        del counter[value]
