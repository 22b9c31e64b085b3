"""Reading a TOML document, and saying where it departs from its model."""

import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from policies.wording import quoted, unknown

MAX_BYTES = 1_000_000
MAX_MISTAKES = 10


class PolicyError(ValueError):
    """A document cannot be read, or is not a valid policy."""


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise PolicyError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise PolicyError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PolicyError(f"{path} is not UTF-8 text; save it with the UTF-8 encoding") from None
    except RecursionError:
        raise PolicyError(f"{path} nests too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise PolicyError(
            f"{path} is not valid TOML: {error}. Text goes in straight quotes, a number takes a "
            "decimal point, and a no-break space from pasted text must be typed again"
        ) from None


def explain(error: ValidationError, model: type[BaseModel], key: str = "key") -> str:
    """Each mistake with its place and, for an unknown name, the nearest valid one.

    Values are not echoed, since one may be a password.
    """
    # A misspelt key also shows up as a missing one; the misspelling is the cause.
    mistakes = sorted(error.errors(), key=lambda mistake: mistake["type"] != "extra_forbidden")
    lines = dict.fromkeys(_explain_one(mistake, model, key) for mistake in mistakes[:MAX_MISTAKES])
    return "\n".join(lines)


def _explain_one(mistake: ErrorDetails, model: type[BaseModel], key: str) -> str:
    place = mistake["loc"]
    if mistake["type"] == "extra_forbidden":
        place, text = place[:-1], unknown(key, str(place[-1]), _keys_at(model, place[:-1]))
    elif mistake["type"] == "missing":
        text = "is required"
    else:
        text = mistake["msg"].removeprefix("Value error, ")
        text = text[:1].lower() + text[1:]
    shown = ".".join(part if part.isidentifier() else quoted(part) for part in map(str, place))
    return f"{shown}: {text}" if shown else text


def _keys_at(model: type[BaseModel], place: Sequence[int | str]) -> list[str]:
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for depth, part in enumerate(place):
        # Any other part is the name of an entry in a table, or a position in a list.
        if isinstance(part, str) and part in fields:
            inner = _models_in(fields[part].annotation)
            keys = [key for child in inner for key in _keys_at(child, place[depth + 1 :])]
            if keys:
                return keys
    return list(fields)


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
