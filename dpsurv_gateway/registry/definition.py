"""One dataset as the steward declares it."""

import hashlib
import json
import unicodedata
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    SecretStr,
    field_validator,
    model_validator,
)

from accountant.amounts import Budget
from dpsurv_gateway.errors import InvalidConfiguration, quoted
from dpsurv_gateway.registry.address import Address, from_environment, parse_table, parse_url
from dpsurv_gateway.registry.rules import (
    ColumnRule,
    DateFormat,
    Declared,
    EntryRule,
    EventRule,
    KeepRule,
    Source,
    Sources,
    TimeRule,
    not_boolean,
)
from dpsurv_gateway.registry.spelling import is_public_name, suggested_name
from dpsurv_gateway.schema import Schema
from policies import DEFAULT

MAX_PEOPLE = 10**9
MAX_COLUMNS = 500


class DeclaredBudget(Declared):
    epsilon: Decimal
    delta: Decimal | None = None

    @model_validator(mode="after")
    def _accountable(self) -> Self:
        Budget(self.epsilon, self.delta)
        return self


class DatasetConfig(Declared):
    """A table, the rules that turn it into one row per person, and who pays for questions."""

    url: SecretStr | None = None
    url_env: str | None = Field(None, repr=False)
    table: Source
    person: Sources = Field(min_length=1)
    max_people: Annotated[int, Field(ge=1, le=MAX_PEOPLE), BeforeValidator(not_boolean)]
    policy: str = DEFAULT
    budget: DeclaredBudget
    account: str | None = Field(None, min_length=1, max_length=100)
    time: TimeRule
    entry: EntryRule | None = None
    event: EventRule
    keep: KeepRule | None = None
    date_format: DateFormat | None = None
    decimal_comma: bool = False
    columns: dict[str, ColumnRule] = Field({}, max_length=MAX_COLUMNS)

    _base: Path = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        self._base = (context or {}).get("base", Path.cwd())

    @field_validator("url", "table")
    @classmethod
    def _well_formed(cls, value: SecretStr | str) -> SecretStr | str:
        try:
            if isinstance(value, SecretStr):
                parse_url(value.get_secret_value(), Path())
            else:
                parse_table(value)
        except InvalidConfiguration as error:
            raise ValueError(str(error)) from None
        return value

    @field_validator("columns")
    @classmethod
    def _spellable(cls, columns: dict[str, ColumnRule]) -> dict[str, ColumnRule]:
        columns = {unicodedata.normalize("NFC", name): rule for name, rule in columns.items()}
        for name in columns:
            if not is_public_name(name):
                raise ValueError(
                    f"a filter cannot spell {quoted(name)}; give it a public name, as in "
                    f"{suggested_name(name)} = {{ column = {quoted(name)}, ... }}"
                )
        return columns

    @model_validator(mode="after")
    def _one_url(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("give either url, or url_env to name a variable that holds it")
        return self

    def address(self) -> Address:
        """Reads `url_env` only now, so that an auditor needs no credentials for the registry."""
        try:
            text = self.url.get_secret_value() if self.url else from_environment(self.url_env or "")
            return Address(parse_url(text, self._base), parse_table(self.table))
        except InvalidConfiguration as error:
            raise InvalidConfiguration(f"url_env of table {quoted(self.table)}: {error}") from None

    def public_schema(self) -> Schema:
        return Schema(
            max_people=self.max_people,
            horizon=self.time.horizon,
            unit=self.time.unit,
            resolution=self.time.step,
            delayed_entry=self.entry is not None,
            competing_risks=bool(self.event.competing) or self.event.otherwise == "competing",
            columns={name: rule.public() for name, rule in self.columns.items()},
        )

    def source_identity(self) -> str:
        """Equal for every spelling of one table. It holds no user, password or driver."""
        return self.address().identity

    def definition_digest(self) -> str:
        """Changes with whatever decides the snapshot or its schema, and with nothing else."""
        elsewhere = {"url", "url_env", "table", "policy", "budget", "account", "columns"}
        rules = self.model_dump(mode="json", exclude=elsewhere, exclude_defaults=True)
        # The order of levels matters, since the first is the reference; that of columns does not.
        columns = {
            name: rule.model_dump(mode="json", exclude_defaults=True)
            for name, rule in sorted(self.columns.items())
        }
        spelled = json.dumps([self.source_identity(), rules, columns])
        return hashlib.sha256(spelled.encode()).hexdigest()

    def source_columns(self) -> dict[str, tuple[str, ...]]:
        """The table's columns that are read, under the key that names them."""
        named = {
            "person": self.person,
            "time.column": self.time.column,
            "time.start": self.time.start,
            "time.end": self.time.end,
            "entry.column": self.entry.column if self.entry else (),
            "event.column": (self.event.column,),
        }
        if self.keep:
            named["keep"] = tuple(rule.column for rule in self.keep.first + self.keep.last)
        return named | {f"columns.{n}": (rule.column or n,) for n, rule in self.columns.items()}
