"""The cleaning rules that a steward declares for a table's columns."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from dpsurv_gateway.errors import quoted, unknown
from dpsurv_gateway.registry.spelling import code_of
from dpsurv_gateway.schema import Category, Number

DAYS_IN = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}
# Day 0 of the dates that these programs export as numbers, in days since 1970.
EPOCHS = {"excel": -25_569, "sas": -3653, "stata": -3653}
MAX_LEVELS = 1000
# Squares and sums of values this large still fit a float with room to spare.
MAX_MAGNITUDE = 1e15


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else (value,)


def not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _spelled(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    return str(value) if isinstance(value, int | float | date) else value


def _whole_date(pattern: str) -> str:
    """A format that gives the day, the month and the year, once each, and nothing else."""
    if pattern in EPOCHS:
        return pattern
    if "%y" in pattern:
        raise ValueError("a two-digit year (%y) does not say its century; store four digits")
    fields = sorted(re.findall("%.?", re.sub("%[bB]", "%m", pattern)))
    if fields != ["%Y", "%d", "%m"] or not pattern.isprintable():
        raise ValueError('must give the day, month and year, and no time, as in "%d/%m/%Y"')
    return pattern


Source: TypeAlias = Annotated[str, Field(min_length=1, max_length=500)]
Sources: TypeAlias = Annotated[tuple[Source, ...], BeforeValidator(_listed)]
Code: TypeAlias = Annotated[str, BeforeValidator(_spelled)]
Codes: TypeAlias = Annotated[tuple[Code, ...], BeforeValidator(_listed)]
Value: TypeAlias = Annotated[
    float,
    Field(allow_inf_nan=False, ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE),
    BeforeValidator(not_boolean),
]
DateFormat: TypeAlias = Annotated[str, AfterValidator(_whole_date)]


class Declared(BaseModel):
    """A table of the configuration."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, hide_input_in_errors=True
    )


def _refuse_shared_codes(meanings: Iterable[tuple[str, Iterable[str]]]) -> None:
    seen: dict[str, str] = {}
    for meaning, codes in meanings:
        for code in codes:
            if seen.setdefault(code_of(code), meaning) != meaning:
                raise ValueError(
                    f"the code {quoted(code)} stands for both {seen[code_of(code)]} and {meaning}; "
                    "codes match whatever their type, case and spaces"
                )


class TimeRule(Declared):
    """Follow-up, as a duration or between two dates. Of several columns the first known counts."""

    column: Sources = ()
    start: Sources = ()
    end: Sources = ()
    cutoff: date | None = None
    horizon: Value = Field(gt=0)
    unit: str = Field("time units", min_length=1, max_length=40)
    resolution: Value | None = Field(None, gt=0)
    missing: Codes = ()

    @field_validator("cutoff", mode="before")
    @classmethod
    def _a_day(cls, value: object) -> object:
        try:
            return date.fromisoformat(str(value))
        except ValueError:
            raise ValueError("must be a date written year first, as in 2020-12-31") from None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.start) != bool(self.end) or bool(self.start) == bool(self.column):
            raise ValueError("give either column (a duration), or both start and end (dates)")
        if self.column and self.cutoff:
            raise ValueError("a cutoff needs dates: give start and end in place of column")
        if self.start and self.unit not in DAYS_IN:
            raise ValueError(f"dates need a unit: {unknown('unit', self.unit, DAYS_IN)}")
        if (self.step or 0) > self.horizon:
            raise ValueError("the horizon is shorter than the step that times are recorded in")
        return self

    @property
    def step(self) -> float | None:
        return self.resolution or (1 / DAYS_IN[self.unit] if self.start else None)


class EntryRule(Declared):
    """When a person came under observation: a duration or a date, whichever `time` uses."""

    column: Sources = Field(min_length=1)
    missing: Codes = ()


class EventRule(Declared):
    """How follow-up ended. A code in no list is unknown, unless `otherwise` gives it a meaning."""

    column: Source
    event: Codes = Field(min_length=1)
    censored: Codes
    competing: Codes = ()
    otherwise: Literal["event", "censored", "competing"] | None = None
    missing: Codes = ()

    @model_validator(mode="after")
    def _apart(self) -> Self:
        _refuse_shared_codes([*self.outcomes.items(), ("missing", self.missing)])
        return self

    @property
    def outcomes(self) -> dict[str, tuple[str, ...]]:
        """The codes of each outcome, in the order of the statuses that `People` holds."""
        return {"censored": self.censored, "event": self.event, "competing": self.competing}


class ColumnRule(Declared):
    """A column that analysts can name: a number within bounds, or one of some levels."""

    column: Source | None = None
    bounds: tuple[Value, Value] | None = None
    levels: dict[Code, Codes] | None = Field(None, min_length=1, max_length=MAX_LEVELS)
    missing: Codes = ()

    @field_validator("bounds", mode="before")
    @classmethod
    def _a_pair(cls, bounds: object) -> object:
        if not isinstance(bounds, list | tuple) or len(bounds) != 2:
            raise ValueError("must be two numbers, [low, high], with decimal points")
        return bounds

    @field_validator("levels", mode="before")
    @classmethod
    def _own_codes(cls, levels: object) -> object:
        """A plain list is short for levels that are their own codes."""
        if isinstance(levels, Mapping):
            return levels
        if not isinstance(levels, list | tuple):
            raise ValueError('must be a list, ["a", "b"], or a table of codes, { a = 1, b = 2 }')
        named = {str(_spelled(level)): level for level in levels}
        if len(named) < len(levels):
            raise ValueError("a level is listed twice")
        return named

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.bounds is None) == (self.levels is None):
            raise ValueError(
                "give either bounds = [low, high] for a number or levels = [...] for a category, "
                "from public knowledge"
            )
        if self.bounds and self.bounds[0] >= self.bounds[1]:
            raise ValueError("the lower bound must be below the upper bound")
        levels = self.levels or {}
        if not all(name.strip() and name.isprintable() for name in levels):
            raise ValueError("a level needs a printable name")
        _refuse_shared_codes((quoted(name), [name]) for name in levels)
        meanings = [(quoted(name), codes) for name, codes in levels.items()]
        _refuse_shared_codes([*meanings, ("missing", self.missing)])
        return self

    def public(self) -> Number | Category:
        if self.bounds:
            return Number(bounds=self.bounds)
        return Category(levels=tuple(self.levels or ()))


class OrderRule(Declared):
    """A column that ranks a person's rows: numbers, dates, or text in the order of `levels`."""

    column: Source
    levels: Codes = Field((), max_length=MAX_LEVELS)
    missing: Codes = ()

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: object) -> object:
        return {"column": value} if isinstance(value, str) else value


class KeepRule(Declared):
    """Which of a person's rows stands for them."""

    first: Annotated[tuple[OrderRule, ...], BeforeValidator(_listed)] = ()
    last: Annotated[tuple[OrderRule, ...], BeforeValidator(_listed)] = ()
    among: Literal["usable", "all"] = "usable"

    @model_validator(mode="after")
    def _one_direction(self) -> Self:
        if bool(self.first) == bool(self.last):
            raise ValueError("give either first or last, with the columns that order the rows")
        return self
