"""A dataset's declared rules, applied to a batch of rows. Each row is cleaned on its own."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from dpsurv_gateway.arrays import Flags, Floats
from dpsurv_gateway.chains.cohort import MISSING_LEVEL
from dpsurv_gateway.registry import cells
from dpsurv_gateway.registry.census import Census
from dpsurv_gateway.registry.definition import DatasetConfig
from dpsurv_gateway.registry.rules import DAYS_IN, ColumnRule, OrderRule
from dpsurv_gateway.schema import CENSORED

UNUSABLE = -1
"""The status of a row without a time, an outcome or a needed entry."""

Reading: TypeAlias = tuple[str, bool]
"""A source column, and whether it is read as a number."""
Rows: TypeAlias = dict[tuple[str, str], NDArray[Any]]
"""Parallel arrays under (part, name). The parts are key, order, follow-up and column."""

HIGH, LOW = ("key", "high"), ("key", "low")
TIME, STATUS, ENTRY = ("follow-up", "time"), ("follow-up", "status"), ("follow-up", "entry")


class _Batch(dict[Reading, pl.Series]):
    """With no rows, it notes which columns the rules ask for."""

    def __missing__(self, reading: Reading) -> pl.Series:
        return self.setdefault(reading, pl.Series(dtype=pl.String))


def readings(dataset: DatasetConfig) -> list[Reading]:
    """What `clean` reads: found by running it, so that the two cannot disagree."""
    batch = _Batch()
    _Cleaner(dataset, batch, None).rows()
    return list(batch)


def clean(
    dataset: DatasetConfig, batch: Mapping[Reading, pl.Series], census: Census | None
) -> Rows:
    """The rows that have a key. Times are not yet cut at the horizon, since they break ties."""
    return _Cleaner(dataset, batch, census).rows()


@dataclass
class _Cleaner:
    dataset: DatasetConfig
    batch: Mapping[Reading, pl.Series]
    census: Census | None

    def rows(self) -> Rows:
        dataset = self.dataset
        keys = cells.keys([self.batch[name, False] for name in dataset.person])
        rows: Rows = {HIGH: keys.high, LOW: keys.low, **self._follow_up(keys.known)}
        if dataset.keep:
            for position, order in enumerate(dataset.keep.first + dataset.keep.last):
                rank = self._rank(order)
                rows["order", str(position)] = -rank if dataset.keep.last else rank
        for name, rule in sorted(dataset.columns.items()):
            rows["column", name] = self._column(name, rule)
        return rows if keys.known.all() else {k: values[keys.known] for k, values in rows.items()}

    def _follow_up(self, keyed: Flags) -> Rows:
        rule, entry_rule = self.dataset.time, self.dataset.entry
        status = self._status()
        entry = None
        late = cut = np.zeros(len(status), np.bool_)
        if rule.column:
            time = self._first_known("time.column", rule.column, rule.missing)
            if entry_rule:
                entry = self._first_known("entry.column", entry_rule.column, entry_rule.missing)
        else:
            start = self._first_known("time.start", rule.start, rule.missing)
            end = self._first_known("time.end", rule.end, rule.missing)
            if rule.cutoff:
                cutoff = (rule.cutoff - date(1970, 1, 1)).days
                late, cut = start > cutoff, end > cutoff
                end = np.minimum(end, cutoff)
            time = (end - start) / DAYS_IN[rule.unit]
            if entry_rule:
                entered = self._first_known("entry.column", entry_rule.column, entry_rule.missing)
                entry = (entered - start) / DAYS_IN[rule.unit]
        faults = {
            "no_key": ~keyed,
            "after_cutoff": late,
            "no_time": np.isnan(time),
            "negative_time": time < 0,
            "no_outcome": np.isnan(status),
        }
        if entry is not None:
            faults["no_entry"] = np.isnan(entry)
        usable = self._usable(faults)
        if self.census:
            self.census.steps["cut"] += int(np.count_nonzero(cut & usable))
        status = np.where(usable, np.where(cut, CENSORED, status), UNUSABLE)
        rows: Rows = {TIME: time, STATUS: status.astype(np.int8)}
        return rows if entry is None else rows | {ENTRY: np.maximum(entry, 0.0)}

    def _usable(self, faults: Mapping[str, Flags]) -> Flags:
        """The rows with no fault. Any other is counted under its first."""
        usable = np.ones(len(faults["no_key"]), np.bool_)
        for step, fault in faults.items():
            if self.census:
                self.census.steps[step] += int(np.count_nonzero(fault & usable))
            usable &= ~fault
        return usable

    def _first_known(self, key: str, names: tuple[str, ...], missing: tuple[str, ...]) -> Floats:
        def read(name: str) -> Floats:
            if self.dataset.time.column:
                return self._numbers(key, name, missing, (0, self.dataset.time.horizon))
            found = cells.days(self.batch[name, False], missing, self.dataset.date_format)
            return self._counted(key, name, found)

        return reduce(lambda first, then: np.where(np.isnan(first), then, first), map(read, names))

    def _status(self) -> Floats:
        rule = self.dataset.event
        otherwise = list(rule.outcomes).index(rule.otherwise) if rule.otherwise else None
        column = self.batch[rule.column, False]
        found = cells.codes(column, rule.outcomes.values(), rule.missing, otherwise)
        return self._counted("event.column", rule.column, found, positions=True)

    def _rank(self, rule: OrderRule) -> Floats:
        column, dataset = self.batch[rule.column, False], self.dataset
        if rule.levels:
            found = cells.codes(column, ([level] for level in rule.levels), rule.missing)
        else:
            found = cells.ranks(column, rule.missing, dataset.date_format, dataset.decimal_comma)
        return self._counted("keep", rule.column, found)

    def _column(self, name: str, rule: ColumnRule) -> NDArray[Any]:
        key, source = f"columns.{name}", rule.column or name
        if rule.bounds:
            return np.clip(self._numbers(key, source, rule.missing, rule.bounds), *rule.bounds)
        levels = rule.levels or {}
        found = cells.codes(self.batch[source, False], levels.values(), rule.missing)
        positions = self._counted(key, source, found, positions=True)
        return np.fmax(positions, MISSING_LEVEL).astype(np.min_scalar_type(-len(levels) - 1))

    def _numbers(
        self, key: str, name: str, missing: tuple[str, ...], bounds: tuple[float, float]
    ) -> Floats:
        comma = self.dataset.decimal_comma
        found = cells.numbers(self.batch[name, not comma], missing, comma)
        if self.census:
            self.census.columns[key, name].add_outside(found.values, *bounds)
        return self._counted(key, name, found)

    def _counted(self, key: str, name: str, found: cells.Cells, positions: bool = False) -> Floats:
        if self.census:
            self.census.columns[key, name].add(found)
            if positions:
                self.census.columns[key, name].add_positions(found.values)
        return found.values
