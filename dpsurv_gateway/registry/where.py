"""The cohort filter: an analyst's text, parsed against the public schema. It never reaches SQL."""

import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dpsurv_gateway.arrays import Flags
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.errors import InvalidRequest, quoted, unknown
from dpsurv_gateway.registry.conditions import (
    AmongLevels,
    AmongNumbers,
    Comparison,
    Condition,
    Known,
    joined,
)
from dpsurv_gateway.registry.spelling import KEYWORDS, NAME, code_of
from dpsurv_gateway.requests import MAX_WHERE_LENGTH
from dpsurv_gateway.schema import Category, Schema

# Each level of nesting holds one mask in memory.
MAX_DEPTH = 20
# Each node is one pass over everyone.
MAX_NODES = 200

_TOKEN = re.compile(
    rf"""(?P<number>[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?![\w.]))
      | (?P<name>{NAME.pattern})
      | (?P<text>'(?:[^']|'')*+'|"(?:[^"]|"")*+")
      | (?P<symbol><=|>=|<>|!=|==|[<>=(),])
      | (?P<other>\w+|\S)""",
    re.VERBOSE,
)
_SYNONYMS = {"==": "=", "<>": "!=", "null": "missing"}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "=", "!=": "!="}
_VALUES = ("number", "text", "true", "false")
_HINTS = {
    "&": "write AND",
    "|": "write OR",
    "!~": "write NOT",
    "[]": "a list goes in round brackets",
    "'\"": "this quote is never closed",
    "\u2018\u2019\u201c\u201d": "use straight quotes",
    ",": "a number takes a decimal point, and conditions are joined by AND or OR",
}


@dataclass(frozen=True)
class Filter:
    """`text` is the one spelling of the filter, and `size` its number of nodes."""

    text: str
    columns: frozenset[str]
    size: int
    condition: Condition

    def mask(self, people: People) -> Flags:
        """Who matches. As in SQL, a comparison with a missing value matches nobody."""
        return self.condition.mask(people)


def parse_where(text: str, schema: Schema) -> Filter:
    parser = _Parser(text, schema)
    condition = parser.whole()
    if condition.size > MAX_NODES:
        raise InvalidRequest(f"the filter has {condition.size} parts; the limit is {MAX_NODES}")
    spelled = str(condition)
    if spelled != text:
        # The ledger keeps this spelling, so it too must be within the limits.
        _Parser(spelled, schema).whole()
    return Filter(spelled, frozenset(parser.columns), condition.size, condition)


class _Token(NamedTuple):
    kind: str
    """A keyword or symbol itself, or else: number, name, text, other, end."""
    text: str
    position: int

    @property
    def unquoted(self) -> str:
        mark = self.text[0]
        return self.text[1:-1].replace(mark * 2, mark) if self.kind == "text" else self.text


def _tokens(text: str) -> Iterator[_Token]:
    for match in _TOKEN.finditer(text):
        kind, word = str(match.lastgroup), match[0].casefold()
        if kind == "symbol" or word in KEYWORDS:
            kind = _SYNONYMS.get(word, word)
        yield _Token(kind, match[0], match.start())
    yield _Token("end", "", len(text))


class _Parser:
    """Recursive descent: OR binds loosest, then AND, then NOT."""

    def __init__(self, text: str, schema: Schema) -> None:
        if len(text) > MAX_WHERE_LENGTH:
            raise InvalidRequest(f"the filter is longer than {MAX_WHERE_LENGTH:,} characters")
        self.columns: set[str] = set()
        self._schema = schema
        self._codes: dict[str, dict[str, str]] = {}
        self._rest = _tokens(unicodedata.normalize("NFC", text))
        self._next = next(self._rest)

    def whole(self) -> Condition:
        if self._next.kind == "end":
            raise InvalidRequest("the filter is empty; leave it out to include everyone")
        condition = self._any_of(depth=0)
        self._expect("AND, OR or the end", "end")
        return condition

    def _any_of(self, depth: int) -> Condition:
        if depth > MAX_DEPTH:
            raise InvalidRequest(f"the filter nests more than {MAX_DEPTH} brackets deep")
        parts = [self._all_of(depth)]
        while self._take("or"):
            parts.append(self._all_of(depth))
        return joined("OR", parts)

    def _all_of(self, depth: int) -> Condition:
        parts = [self._operand(depth)]
        while self._take("and"):
            parts.append(self._operand(depth))
        return joined("AND", parts)

    def _operand(self, depth: int) -> Condition:
        negate = False
        while self._take("not"):
            negate = not negate
        if self._take("("):
            condition = self._any_of(depth + 1)
            self._expect("AND, OR or ')'", ")")
        elif self._next.kind == "number":
            condition = self._number_first()
        else:
            condition = self._test(self._column())
        return condition.negated() if negate else condition

    def _number_first(self) -> Condition:
        """`50 <= age`, or `50 <= age < 65`."""
        value = self._value()
        operator = self._expect("a comparison such as <=", *_MIRRORED).kind
        column = self._column()
        parts = [self._compare(column, _MIRRORED[operator], value)]
        if second := self._take("<", "<=", ">", ">="):
            parts.append(self._compare(column, second.kind, self._value()))
        return joined("AND", parts)

    def _test(self, column: str) -> Condition:
        if operator := self._take(*_MIRRORED):
            return self._compare(column, operator.kind, self._value())
        if self._take("is"):
            known = self._take("not") is not None
            self._expect("MISSING", "missing")
            return Known(column, known)
        negate = self._take("not")
        if self._take("in"):
            condition = self._among(column, self._list())
        else:
            self._expect("a comparison such as = or >=, IN, BETWEEN or IS MISSING", "between")
            low = self._compare(column, ">=", self._value())
            self._expect("AND", "and")
            condition = joined("AND", [low, self._compare(column, "<=", self._value())])
        return condition.negated() if negate else condition

    def _compare(self, column: str, operator: str, value: _Token) -> Condition:
        if operator in ("=", "!="):
            equal = self._among(column, [value])
            return equal if operator == "=" else equal.negated()
        if isinstance(self._schema.column(column), Category):
            raise InvalidRequest(
                f"the levels of {quoted(column)} have no order; list those you want with "
                f"{column} IN (...)"
            )
        return Comparison(column, operator, _number(column, value))

    def _among(self, column: str, values: list[_Token]) -> Condition:
        declared = self._schema.column(column)
        if not isinstance(declared, Category):
            return AmongNumbers(column, frozenset(_number(column, value) for value in values))
        chosen = (self._level(column, declared.levels, value.unquoted) for value in values)
        return AmongLevels(column, declared.levels, frozenset(chosen))

    def _level(self, column: str, levels: tuple[str, ...], text: str) -> str:
        if text in levels:
            return text
        if column not in self._codes:
            self._codes[column] = {code_of(level): level for level in levels}
        if code_of(text) not in self._codes[column]:
            raise InvalidRequest(unknown(f"level of {column}", text, levels))
        return self._codes[column][code_of(text)]

    def _column(self) -> str:
        name = self._expect("a column", "name", "text").unquoted
        self._schema.column(name)
        self.columns.add(name)
        return name

    def _list(self) -> list[_Token]:
        self._expect("'('", "(")
        values = [self._value()]
        while self._take(","):
            values.append(self._value())
        self._expect("',' or ')'", ")")
        return values

    def _value(self) -> _Token:
        if self._next.kind == "missing":
            raise InvalidRequest("nothing equals a missing value; write IS MISSING")
        return self._expect("a number or a level in quotes", *_VALUES)

    def _take(self, *kinds: str) -> _Token | None:
        token = self._next
        if token.kind not in kinds:
            return None
        self._next = next(self._rest, token)
        return token

    def _expect(self, wanted: str, *kinds: str) -> _Token:
        if token := self._take(*kinds):
            return token
        found = self._next
        if found.kind == "end":
            raise InvalidRequest(f"the filter ends where it needs {wanted}")
        hint = "".join(f"; {hint}" for marks, hint in _HINTS.items() if found.text in set(marks))
        raise InvalidRequest(
            f"the filter needs {wanted} at character {found.position + 1}, "
            f"not {quoted(found.text)}{hint}"
        )


def _number(column: str, value: _Token) -> float:
    if value.kind != "number" or not math.isfinite(float(value.text)):
        raise InvalidRequest(
            f"{quoted(column)} is numeric; compare it with a finite number without quotes, "
            f"not {quoted(value.unquoted)}"
        )
    return float(value.text)
