"""Where a table is: its database's URL and its name, and one identity for all their spellings."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, quote_plus, unquote, urlsplit

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from dpsurv_gateway.errors import InvalidConfiguration, quoted

FILE_BACKENDS = ("sqlite", "duckdb")

_SAME_BACKEND = {"postgres": "postgresql", "mysql": "mariadb"}
_DEFAULT_PORTS = {"postgresql": 5432, "mariadb": 3306, "trino": 8080}
_LOOPBACK = re.compile(r"|localhost|127(\.\d+){3}|::1|/.*")
_SECRET_KEY = re.compile(r"pass|pwd|secret|token|credential|key|odbc_connect", re.IGNORECASE)
_PART = r'"(?:[^"]|"")+"|`[^`]+`|\[[^\]]+\]|[^."`\[][^.]*'


def parse_url(text: str, base: Path) -> URL:
    """A database's URL, with the path of a file made absolute. No error repeats the text."""
    try:
        url = make_url(text.strip())
    except (ArgumentError, ValueError):
        raise InvalidConfiguration(
            "this is not a database URL such as sqlite:///registry.db or "
            "postgresql://user@host/database"
        ) from None
    if url.drivername == "postgres":
        url = url.set(drivername="postgresql")
    if url.get_backend_name() not in FILE_BACKENDS:
        if "@" in f"{url.host}{url.database}":
            raise InvalidConfiguration("write an @ in the URL's password as %40")
        return url
    path = url.database or ""
    if path.startswith("file:"):
        path = unquote(urlsplit(path).path)
        url = url.difference_update_query(["uri", "mode"])
    if url.host or path in ("", ":memory:"):
        raise InvalidConfiguration(
            f"the URL must name a file after three slashes: {url.get_backend_name()}:///name.db"
        )
    return url.set(database=str(resolved(path, base)))


def resolved(path: str | Path, base: Path) -> Path:
    if "\0" in str(path):
        raise InvalidConfiguration("a path cannot hold a null character")
    return (base / os.path.expanduser(path)).resolve()  # noqa: PTH111 - Path's raises on ~nobody


def from_environment(variable: str) -> str:
    if not os.environ.get(variable):
        # A URL pasted in place of the name would hold a password.
        name = f" {variable}" if variable.isidentifier() else " that it names"
        raise InvalidConfiguration(f"the environment variable{name} is not set")
    return os.environ[variable]


def parse_table(text: str) -> tuple[str, ...]:
    """The parts of `table`, `schema.table` or `catalog.schema.table`, each quoted or bare."""
    if not text.isprintable() or not re.fullmatch(rf"(?:{_PART})(?:\.(?:{_PART})){{0,2}}", text):
        raise InvalidConfiguration(
            f"{quoted(text)} is not a table's name; write table or schema.table, with double "
            "quotes round a part that holds a dot"
        )
    return tuple(map(_unquoted, re.findall(_PART, text)))


def _unquoted(part: str) -> str:
    if part[0] == '"':
        return part[1:-1].replace('""', '"')
    return part[1:-1] if part[0] in "`[" else part.strip()


def sql_name(*parts: str) -> str:
    """A dotted name in standard SQL's quotes."""
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


@dataclass(frozen=True, repr=False)
class Address:
    """A table or view in a database."""

    url: URL
    table: tuple[str, ...]

    def __str__(self) -> str:
        return f"{quoted('.'.join(self.table))} in {self.database}"

    @property
    def backend(self) -> str:
        name = self.url.get_backend_name()
        return _SAME_BACKEND.get(name, name)

    @property
    def path(self) -> Path:
        return Path(self.url.database or "")

    @property
    def database(self) -> str:
        """The database as a message names it, without a user or a password."""
        if self.backend in FILE_BACKENDS:
            return str(self.path)
        return f"{self.backend}://{self._server}/{self._database_name}"

    @property
    def qualified(self) -> tuple[str, ...]:
        """The table's name with its schema, so that no search path decides which table is read."""
        if self.backend in FILE_BACKENDS:
            return ("main", *self.table)[-max(2, len(self.table)) :]
        if self.backend == "postgresql":
            return ("public", *self.table)[-2:]
        defaults = [part for part in self._database_name.split("/") if part]
        if self.backend == "mariadb":
            return (*defaults, *self.table)[-2:]
        if self.backend == "trino":
            # Trino keeps every name in lower case, quoted or not.
            return tuple(map(str.lower, (*defaults[: 3 - len(self.table)], *self.table)))
        return self.table

    @property
    def identity(self) -> str:
        """Equal for one table, whatever the user, driver, options, quotes and case."""
        place, table = self.database, self.qualified
        if self.backend in FILE_BACKENDS:
            place, table = f"{self.backend}:///{self.path}", table[-2:]
        elif self.backend in ("mariadb", "trino"):
            place = f"{self.backend}://{self._server}"
        return f"{place}#{'.'.join(table).casefold()}"

    @property
    def secrets(self) -> list[str]:
        options = self.url.normalized_query.items()
        given = [value for key, values in options if _SECRET_KEY.search(key) for value in values]
        return [secret for secret in (self.url.password, *given) if secret]

    def without_secrets(self, message: str) -> str:
        for secret in self.secrets:
            for spelling in (quote(secret, safe=""), quote_plus(secret), secret):
                message = message.replace(spelling, "***")
        return message

    @property
    def _server(self) -> str:
        host = (self._option("host") or self.url.host or "").casefold().rstrip(".")
        port = self._option("port") or self.url.port or _DEFAULT_PORTS.get(self.backend, "")
        return f"{'localhost' if _LOOPBACK.fullmatch(host) else host}:{port}"

    @property
    def _database_name(self) -> str:
        named = self._option("dbname") or self._option("database") or self.url.database
        # PostgreSQL falls back on the database that has the user's name.
        return named or (self.backend == "postgresql" and self.url.username) or ""

    def _option(self, key: str) -> str:
        return ",".join(self.url.normalized_query.get(key, ()))
