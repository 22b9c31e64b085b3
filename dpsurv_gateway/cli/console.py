"""The options and output that every command shares."""

import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

if TYPE_CHECKING:
    from rich.console import Console

DEFAULT_CONFIG = Path("dpsurv.toml")

ConfigOption: TypeAlias = Annotated[
    Path, typer.Option("--config", "-c", envvar="DPSURV_CONFIG", help="The configuration file.")
]
JsonOption: TypeAlias = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def console(*, stderr: bool = False) -> "Console":
    """A terminal on which text is only text: no markup, emoji codes or highlighting."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    # In a pipe or a file nothing needs folding, and a folded receipt cannot be copied.
    width = None if stream.isatty() else 200
    return Console(file=stream, width=width, markup=False, emoji=False, highlight=False)


def say(text: str, style: str | None = None, *, stderr: bool = False) -> None:
    """Print a message, with any control character in it escaped."""
    shown = "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
    console(stderr=stderr).print(shown, style=style, soft_wrap=True)


def print_json(value: object) -> None:
    """Print models, dates, decimals and containers of them as one JSON document."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), indent=2))


def print_table(rows: Iterable[Mapping[str, object]], title: str | None = None) -> None:
    from dpsurv_gateway.display import table

    if title:
        say(title, "bold")
    console().print(table([dict(row) for row in rows]))


def print_record(record: object, as_json: bool) -> None:
    """Print a record that knows how to show itself."""
    if as_json:
        print_json(record)
    else:
        console().print(record, overflow="fold")
