"""Reading a table, and telling the steward why it failed without a password or a cell's value."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dpsurv_gateway.errors import GatewayError, InvalidConfiguration, Unavailable, unknown
from dpsurv_gateway.registry.address import Address
from dpsurv_gateway.registry.databases import Column, Wanted, database_at
from dpsurv_gateway.registry.definition import DatasetConfig
from dpsurv_gateway.registry.spelling import folded

if TYPE_CHECKING:
    import pyarrow as pa

_MAX_CAUSE = 300
# A driver's message about rows may quote one, so it is only matched, never shown.
_CAUSES = {
    r"permission denied|access denied|command denied": "the role may not read a declared column",
    r"lock timeout|lock wait|is locked": "another session holds a lock on the table",
    r"statement timeout|max_statement_time|cancel|interrupted": "the server cancelled the read",
    r"connection|server has gone|terminat|ssl|eof": "the connection was lost",
    r"malformed|corrupt|disk i/o": "the database is damaged",
    r"read.only": "the view tries to write, and the gateway only reads",
    r"invalid input|conver|cannot cast|out of range|overflow|by zero|byte sequence": (
        "an expression in the view fails on some row"
    ),
}


def describe(address: Address) -> list[Column]:
    """A table's column names and types. No row is read."""
    with _reaching(address):
        database = database_at(address)
        if columns := database.columns():
            return columns
        mistake = unknown("table", ".".join(address.table), database.tables())
    raise InvalidConfiguration(f"{address.database}: {mistake}")


def check_columns(dataset: DatasetConfig) -> dict[str, Column]:
    """The table's column for each name that the dataset reads. Refuses one that is not there."""
    address = dataset.address()
    columns = describe(address)
    found, mistakes = {}, []
    for key, names in dataset.source_columns().items():
        for name in names:
            exact = [column for column in columns if column.name == name]
            alike = exact or [column for column in columns if folded(column.name) == folded(name)]
            if len(alike) == 1:
                found[name] = alike[0]
            else:
                mistake = unknown("column", name, (column.name for column in columns))
                mistakes.append(f"{key}, for {address}: {mistake}")
    if mistakes:
        raise InvalidConfiguration("\n".join(mistakes))
    return found


def read(dataset: DatasetConfig, wanted: Sequence[Wanted]) -> Generator[Sequence[pa.Array]]:
    address = dataset.address()
    try:
        yield from database_at(address).batches(wanted)
        return
    except (GatewayError, MemoryError):
        raise
    except Exception as error:
        message = str(getattr(error, "orig", error))
        known = (cause for signs, cause in _CAUSES.items() if re.search(signs, message, re.I))
        cause = next(known, f"the driver raised {type(error).__name__}; see the database's log")
    # A server that is down, or a column that has gone, explains the failure better.
    check_columns(dataset)
    raise Unavailable(f"reading {address} failed: {cause}")


@contextmanager
def _reaching(address: Address) -> Iterator[None]:
    """Drivers share no base class for their errors. Before any row, their text is safe to show."""
    try:
        yield
    except GatewayError:
        raise
    except Exception as error:
        cause = " ".join(address.without_secrets(str(getattr(error, "orig", error))).split())
        raise Unavailable(f"cannot read {address.database}: {cause[:_MAX_CAUSE]}") from None
