"""The variables and model terms that a request can name, resolved against the public schema.

A variable is a column or a public transform of one: `age`, `log(size)`, `log1p(nodes)`,
`bands(age, 50, 65)`. A term is one coefficient: a numeric variable, or one level of a
categorical one, as in `therapy[hormonal]`.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from dpsurv_gateway.errors import InvalidRequest, quoted, unknown
from dpsurv_gateway.schema import Category, Number, Schema

MAX_TERMS = 40
MAX_GROUPS = 50

_TRANSFORM = re.compile(r"(log|log1p|bands)\s*\(([^(),]*)(?:,([^()]*))?\)")
_LEVEL = re.compile(r"([^\[]+)\[(.*)\]", re.DOTALL)
_HINTS = {
    ",+~": "give each as an item of its own",
    ":*": "there are no interactions, so declare such a column in a view",
    "[": "a single level can be a model's term; to choose groups, use `where`",
}


@dataclass(frozen=True)
class Quantity:
    """A numeric variable. `bounds` are on the transformed scale."""

    name: str
    column: str
    bounds: tuple[float, float]
    transform: Literal["log", "log1p"] | None = None


@dataclass(frozen=True)
class Factor:
    """A categorical variable: declared levels, or a number cut into bands closed on the left."""

    name: str
    column: str
    levels: tuple[str, ...]
    cuts: tuple[float, ...] = ()


@dataclass(frozen=True)
class Term:
    """One column of a design matrix. `level` indexes a factor's levels."""

    variable: Quantity | Factor
    level: int = 0

    @property
    def name(self) -> str:
        if isinstance(self.variable, Quantity):
            return self.variable.name
        return f"{self.variable.name}[{self.variable.levels[self.level]}]"

    @property
    def bounds(self) -> tuple[float, float]:
        return self.variable.bounds if isinstance(self.variable, Quantity) else (0.0, 1.0)


def parse_variable(text: str, schema: Schema) -> Quantity | Factor:
    text = text.strip()
    call = None if text in schema.columns else _TRANSFORM.fullmatch(text)
    if call is None:
        hints = (hint for sign in text for signs, hint in _HINTS.items() if sign in signs)
        if text not in schema.columns and (hint := next(hints, None)):
            raise InvalidRequest(f"{quoted(text)} is not one column or transform: {hint}")
        declared = schema.column(text)
        if isinstance(declared, Category):
            return Factor(text, text, declared.levels)
        return Quantity(text, text, declared.bounds)
    function, column, arguments = call[1], call[2].strip(), call[3]
    declared = schema.column(column)
    if not isinstance(declared, Number):
        raise InvalidRequest(f"{function}() needs a numeric column; {quoted(column)} has levels")
    if function == "bands":
        return _bands(column, declared, arguments or "")
    if arguments is not None:
        raise InvalidRequest(f"{function}() takes one column, as in {function}({column})")
    low, high = declared.bounds
    if function == "log" and low > 0:
        return Quantity(f"log({column})", column, (math.log(low), math.log(high)), "log")
    if function == "log1p" and low > -1:
        return Quantity(f"log1p({column})", column, (math.log1p(low), math.log1p(high)), "log1p")
    instead = "log1p" if low > -1 else "bands"
    raise InvalidRequest(f"{function}({column}) is undefined at its bound {low:g}; use {instead}()")


def _bands(column: str, declared: Number, arguments: str) -> Factor:
    low, high = declared.bounds
    try:
        cuts = tuple(float(cut) for cut in arguments.split(","))
    except ValueError:
        cuts = (math.nan,)
    rising = all(a < b for a, b in pairwise((low, *cuts))) and cuts[-1] <= high
    if not rising or len(cuts) >= MAX_GROUPS:
        raise InvalidRequest(
            f"bands() takes a column and up to {MAX_GROUPS - 1} rising cuts above {low:g} and up "
            f"to {high:g}, as in bands({column}, {(low + high) / 2:g})"
        )
    shown = [f"{cut:.12g}" for cut in cuts]
    levels = (f"<{shown[0]}", *(f"{a} to <{b}" for a, b in pairwise(shown)), f">={shown[-1]}")
    return Factor(f"bands({column}, {', '.join(shown)})", column, levels, cuts)


def parse_factor(text: str, schema: Schema) -> Factor:
    """A variable that splits people into groups or strata."""
    variable = parse_variable(text, schema)
    if isinstance(variable, Quantity):
        raise InvalidRequest(
            f"{quoted(text)} is a number and cannot form groups; cut it with "
            f"bands({variable.column}, CUT, ...)"
        )
    if len(variable.levels) > MAX_GROUPS:
        raise InvalidRequest(f"{quoted(text)} has more than {MAX_GROUPS} levels to group by")
    return variable


def parse_terms(texts: Iterable[str], schema: Schema) -> tuple[Term, ...]:
    """Model terms. A bare factor gives one term for each level after its reference."""
    terms = tuple(term for text in texts for term in _expand(text.strip(), schema))
    if len(terms) > MAX_TERMS:
        raise InvalidRequest(f"the model has {len(terms)} terms; the limit is {MAX_TERMS}")
    for position, term in enumerate(terms):
        if term in terms[:position]:
            raise InvalidRequest(f"the term {quoted(term.name)} is named twice")
    return terms


def _expand(text: str, schema: Schema) -> list[Term]:
    picked = None if text in schema.columns else _LEVEL.fullmatch(text)
    if picked:
        factor = parse_factor(picked[1], schema)
        if picked[2] not in factor.levels:
            raise InvalidRequest(unknown(f"level of {factor.name}", picked[2], factor.levels))
        return [Term(factor, factor.levels.index(picked[2]))]
    variable = parse_variable(text, schema)
    if isinstance(variable, Quantity):
        return [Term(variable)]
    return [Term(variable, level) for level in range(1, len(variable.levels))]
