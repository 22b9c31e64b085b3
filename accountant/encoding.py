"""The one way that values are written for storing and hashing."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Any

from pydantic_core import from_json, to_json

from accountant.errors import Invalid

GENESIS = "0" * 64
"""What the first entry has in place of a previous hash."""
# Far above any request or release, and far below what would stall the write lock.
MAX_JSON_BYTES = 16_000_000
MAX_NAME = 200
MAX_REASON = 2000


def jsonable(value: object) -> Any:
    """`value` in JSON's own types. What could not be shown again later is refused now."""
    try:
        encoded = to_json(value, inf_nan_mode="strings")
        decoded = from_json(encoded)
    except ValueError:
        raise Invalid("the ledger stores only JSON of valid text and modest depth") from None
    if len(encoded) > MAX_JSON_BYTES:
        raise Invalid(f"the ledger stores at most {MAX_JSON_BYTES:,} bytes of JSON at a time")
    return decoded


def digest(value: object) -> str:
    """The SHA-256 of a JSON value, written in ASCII with sorted keys and no spaces."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def stamp(moment: datetime) -> str:
    """A time as text of fixed width, which sorts as time does. Without a zone it is UTC."""
    if moment.tzinfo is not None:
        moment = moment.astimezone(UTC).replace(tzinfo=None)
    return moment.isoformat(timespec="microseconds") + "Z"


def checked_name(name: str, what: str) -> str:
    if not (0 < len(name) <= MAX_NAME and name.isprintable() and name == name.strip()):
        raise Invalid(f"{what} needs 1 to {MAX_NAME} printable characters, no space at either end")
    return name


def checked_reason(reason: str) -> str:
    if not 0 < len(reason.strip()) <= MAX_REASON:
        raise Invalid(f"give a reason for the record, of at most {MAX_REASON:,} characters")
    return reason.strip()
