"""A first configuration, from a table's column names and types. No row is read."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from dpsurv_gateway.registry.address import FILE_BACKENDS, Address
from dpsurv_gateway.registry.databases import Column
from dpsurv_gateway.registry.spelling import suggested_name

URL_VARIABLE = "DPSURV_REGISTRY_URL"

# Each role takes the first column that matches its earliest pattern.
_LIKELY = {
    "person": ("(patient|person|subject|pat|subj)_?(id|key|no|number)", "^(id|mrn|patient)$|_id$"),
    "event": ("vital", "^(status|event|dead|died|death)$", "cause|death", "status$|event$"),
    "duration": ("surv|follow|futime", "^(time|months|days|years|duration)$|_(time|months|days)$"),
    "start": ("diag|dx|start|index|random",),
    "end": ("last|contact|exit|end|follow", "death"),
}

_TEMPLATE = """\
# Drafted from the names and types of the table's columns; no row was read.
# Fill in each line that ends in "= ?" and remove its "#". Then run: dpsurv check
# Analysts see max_people, the horizon, bounds and levels. State them from public knowledge, such as
# the registry's data dictionary, and never from the data.

ledger = "sqlite:///ledger.db"

[datasets.{name}]
{url}
table = {table}
{person}
# A round number above the registry's size, now and after future refreshes.
# max_people = ?
# "tests-only" allows hypothesis tests; "research" adds curves, counts and hazard ratios.
policy = "tests-only"
# All that will ever be spent on these people, as in {{ epsilon = 10, delta = 1e-6 }}.
# budget = ?
# If a person can have several rows, say which one counts:
# keep = {{ first = ["a column that orders them"] }}

[datasets.{name}.time]
{time}
# "days", "weeks", "months" or "years".
# unit = ?
# The longest follow-up to study, in that unit.
# horizon = ?
# missing = [9999]

[datasets.{name}.event]
{event}
# The codes for each outcome, as in ["dead"] or [2, 3].
# event = ?
# censored = ?
# competing = []

# The only columns that analysts can name. Leave out the rest, and any that identifies a person.
# A number takes bounds = [18, 100]. A category takes levels = ["a", "b"], the reference first, or
# levels = {{ male = 1, female = 2 }}. Either can add missing = [999].
[datasets.{name}.columns]
{columns}
"""


def draft(address: Address, columns: list[Column], name: str, folder: Path) -> str:
    """The text of a configuration to keep in `folder`. It never holds a password."""
    dates = [c for c in columns if c.kind == "date" or "date" in suggested_name(c.name)]
    others = [column for column in columns if column not in dates]
    roles = {
        "person": _take("person", others),
        "event": _take("event", others),
        "duration": _take("duration", others),
        "start": _take("start", dates),
        "end": _take("end", dates),
    }
    if roles["duration"] or not roles["start"]:
        time = _setting("column", roles["duration"], "Or, for dates: start, end and cutoff.")
    else:
        start = _setting("start", roles["start"], "The date that follow-up starts.")
        end = _setting("end", roles["end"], "The date it ends. In a list, the first known counts.")
        time = f"{start}\n{end}\n# cutoff = 2020-12-31"
    return _TEMPLATE.format(
        name=name if re.fullmatch(r"[\w-]+", name, re.ASCII) else _string(name),
        url=_url(address, folder),
        table=_string(".".join(map(_table_part, address.table))),
        person=_setting("person", roles["person"], "The key that all of a person's rows share."),
        time=time,
        event=_setting("column", roles["event"], "How follow-up ended."),
        columns="\n".join(_offered(others)),
    )


def _take(role: str, columns: list[Column]) -> str | None:
    for pattern in _LIKELY[role]:
        for column in columns:
            if re.search(pattern, suggested_name(column.name)):
                columns.remove(column)
                return column.name
    return None


def _setting(key: str, column: str | None, comment: str) -> str:
    if column is None:
        return f"# {comment}\n# {key} = ?"
    return f"# {comment} Guessed from its name: check it.\n{key} = {_string(column)}"


def _offered(columns: list[Column]) -> Iterator[str]:
    for column in columns:
        name = suggested_name(column.name)
        source = "" if name == column.name else f"column = {_string(column.name)}, "
        rule = "bounds" if column.kind in ("integer", "double", "decimal") else "levels"
        yield f"# {name if name.isascii() else _string(name)} = {{ {source}{rule} = ? }}"


def _url(address: Address, folder: Path) -> str:
    if address.secrets:
        return (
            "# The URL holds a password, so keep it in this environment variable.\n"
            f"url_env = {_string(URL_VARIABLE)}"
        )
    if address.backend in FILE_BACKENDS:
        inside = address.path.is_relative_to(folder)
        path = Path(os.path.relpath(address.path, folder)) if inside else address.path
        return f"url = {_string(address.url.set(database=path.as_posix()).render_as_string())}"
    return f"url = {_string(address.url.render_as_string())}"


def _table_part(part: str) -> str:
    return '"' + part.replace('"', '""') + '"' if re.search(r'[."`\[]', part) else part


def _string(text: str) -> str:
    """JSON's escapes are TOML's too, but JSON leaves the delete character bare."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
