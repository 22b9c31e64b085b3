"""The closed expression tree of a filter.

There is no NOT node: a negation is pushed down to the comparisons, which keeps SQL's three-valued
logic, because a comparison with a missing value holds neither way round. Every node makes whole
passes over its column, so the work is the same whoever matches.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from dpsurv_gateway.arrays import Flags
from dpsurv_gateway.chains.cohort import People

_ORDERS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


@dataclass(frozen=True)
class Comparison:
    column: str
    operator: str
    value: float
    size = 1

    def __str__(self) -> str:
        return f"{self.column} {self.operator} {_number(self.value)}"

    def negated(self) -> "Condition":
        return replace(self, operator=_OPPOSITES[self.operator])

    def mask(self, people: People) -> Flags:
        holds: Flags = _ORDERS[self.operator](people.columns[self.column], np.float64(self.value))
        return holds


@dataclass(frozen=True)
class AmongNumbers:
    column: str
    values: frozenset[float]
    inside: bool = True

    @property
    def size(self) -> int:
        return len(self.values)

    def __str__(self) -> str:
        return _membership(self.column, list(map(_number, sorted(self.values))), self.inside)

    def negated(self) -> "Condition":
        return replace(self, inside=not self.inside)

    def mask(self, people: People) -> Flags:
        found = np.zeros(len(people), np.bool_)
        for value in self.values:
            found |= people.columns[self.column] == np.float64(value)
        return found if self.inside else ~found & people.known(self.column)


@dataclass(frozen=True)
class AmongLevels:
    column: str
    levels: tuple[str, ...]
    chosen: frozenset[str]
    size = 1

    def __str__(self) -> str:
        among = [_text(level) for level in self.levels if level in self.chosen]
        others = [_text(level) for level in self.levels if level not in self.chosen]
        inside = not others or 0 < len(among) <= len(others)
        return _membership(self.column, among if inside else others, inside)

    def negated(self) -> "Condition":
        return replace(self, chosen=frozenset(self.levels) - self.chosen)

    def mask(self, people: People) -> Flags:
        # A missing level is -1, which reads the last entry.
        wanted = np.array([*(level in self.chosen for level in self.levels), False])
        holds: Flags = wanted[people.columns[self.column]]
        return holds


@dataclass(frozen=True)
class Known:
    column: str
    known: bool
    size = 1

    def __str__(self) -> str:
        return f"{self.column} IS {'NOT ' if self.known else ''}MISSING"

    def negated(self) -> "Condition":
        return replace(self, known=not self.known)

    def mask(self, people: People) -> Flags:
        return people.known(self.column) if self.known else ~people.known(self.column)


@dataclass(frozen=True)
class Junction:
    word: Literal["AND", "OR"]
    parts: tuple["Condition", ...]

    @property
    def size(self) -> int:
        return 1 + sum(part.size for part in self.parts)

    def __str__(self) -> str:
        nested = self.word == "AND"
        texts = (f"({p})" if nested and isinstance(p, Junction) else str(p) for p in self.parts)
        return f" {self.word} ".join(texts)

    def negated(self) -> "Condition":
        return joined("OR" if self.word == "AND" else "AND", [p.negated() for p in self.parts])

    def mask(self, people: People) -> Flags:
        combine = np.logical_and if self.word == "AND" else np.logical_or
        holds = self.parts[0].mask(people)
        for part in self.parts[1:]:
            combine(holds, part.mask(people), out=holds)
        return holds


Condition: TypeAlias = Comparison | AmongNumbers | AmongLevels | Known | Junction


def joined(word: Literal["AND", "OR"], conditions: Iterable[Condition]) -> Condition:
    """The conditions under one word: flat, sorted and without repeats, so it has one spelling."""
    parts: set[Condition] = set()
    for condition in conditions:
        if isinstance(condition, Junction) and condition.word == word:
            parts.update(condition.parts)
        else:
            parts.add(condition)
    return parts.pop() if len(parts) == 1 else Junction(word, tuple(sorted(parts, key=str)))


def _number(value: float) -> str:
    return repr(value + 0.0).removesuffix(".0")


def _text(level: str) -> str:
    return "'" + level.replace("'", "''") + "'"


def _membership(column: str, values: list[str], inside: bool) -> str:
    if len(values) == 1:
        return f"{column} {'=' if inside else '!='} {values[0]}"
    return f"{column} {'IN' if inside else 'NOT IN'} ({', '.join(values)})"
