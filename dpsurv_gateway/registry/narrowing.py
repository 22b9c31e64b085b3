"""What a filter leaves of the declared columns, worked out from its text and the schema alone.

An analysis runs on the narrowed schema, so a level that the filter rules out is no group, no
reference level and no degree of freedom.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dpsurv_gateway.arrays import Flags
from dpsurv_gateway.chains.cohort import MISSING_LEVEL, People
from dpsurv_gateway.registry.conditions import AmongNumbers, Comparison, Condition, Junction
from dpsurv_gateway.schema import Category, Number, Schema

# The least part of its declared range that a number is narrowed to. An analyst must not be able to
# choose bounds so close that rounding merges them, since every analysis divides by their distance.
_LEAST_RANGE = 1e-3


def narrowed(schema: Schema, condition: Condition, columns: Iterable[str]) -> Schema:
    """`schema`, less the levels and the ends of `columns` that cannot pass `condition`.

    A column with no level left, or next to no range, stays as it was declared.
    """
    left = dict(schema.columns)
    for name in columns:
        declared, probes = left[name], _probes(condition, name, left[name])
        passing = probes[_may_pass(condition, name, probes)].tolist()
        if isinstance(declared, Category) and passing:
            left[name] = Category(levels=tuple(declared.levels[code] for code in passing))
        elif isinstance(declared, Number) and passing:
            low, high = declared.bounds
            if passing[-1] - passing[0] >= _LEAST_RANGE * (high - low):
                left[name] = Number(bounds=(passing[0], passing[-1]))
    return schema.model_copy(update={"columns": left})


def matches_nobody(schema: Schema, condition: Condition, columns: Iterable[str]) -> bool:
    """Whether one of `columns` has no value that can pass, not even a missing one."""
    for name in columns:
        declared = schema.columns[name]
        missing = MISSING_LEVEL if isinstance(declared, Category) else np.nan
        probes = np.append(_probes(condition, name, declared), missing)
        if not _may_pass(condition, name, probes).any():
            return True
    return False


def recoded(people: People, declared: Schema, left: Schema) -> People:
    """The same rows, with each level given its index in `left`, or missing if it has none."""
    columns = dict(people.columns)
    for name, before in declared.columns.items():
        after = left.columns[name]
        if isinstance(before, Category) and isinstance(after, Category) and before != after:
            index = {level: code for code, level in enumerate(after.levels)}
            # A missing level is -1, which reads the last entry.
            codes = [*(index.get(level, MISSING_LEVEL) for level in before.levels), MISSING_LEVEL]
            columns[name] = np.array(codes, columns[name].dtype)[columns[name]]
    return replace(people, columns=columns)


def _probes(condition: Condition, name: str, declared: Number | Category) -> NDArray[Any]:
    """Rising values of a column, with both ends of every stretch that `condition` treats alike."""
    if isinstance(declared, Category):
        return np.arange(len(declared.levels))
    points = np.array([*declared.bounds, *_constants(condition, name)])
    # A float's own neighbour could leave a range too short to divide by.
    step = max(1e-9 * (declared.bounds[1] - declared.bounds[0]), np.spacing(abs(points[:2]).max()))
    inner = points.clip(*declared.bounds)
    return np.unique(np.concatenate((inner - step, inner, inner + step)).clip(*declared.bounds))


def _constants(condition: Condition, name: str) -> Iterator[float]:
    if isinstance(condition, Junction):
        for part in condition.parts:
            yield from _constants(part, name)
    elif isinstance(condition, Comparison) and condition.column == name:
        yield condition.value
    elif isinstance(condition, AmongNumbers) and condition.column == name:
        yield from condition.values


def _may_pass(condition: Condition, name: str, probes: NDArray[Any]) -> Flags:
    """Whether each value of one column passes, if every comparison on the others holds."""
    anyone = np.ones(len(probes), np.bool_)
    if isinstance(condition, Junction):
        parts = np.array([_may_pass(part, name, probes) for part in condition.parts])
        passes: Flags = np.asarray(parts.all(0) if condition.word == "AND" else parts.any(0))
        return passes
    if condition.column != name:
        return anyone
    zero = np.zeros(len(probes), np.int8)
    return condition.mask(People(zero.astype(np.float64), zero, None, {name: probes}, anyone))
