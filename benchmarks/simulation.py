"""What the statistical benchmarks share: options, saved results, progress and tables."""

import argparse
import json
import sys
import time
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from dpsurv_gateway.practice import sandbox

OUT = Path(__file__).with_name("out")


def options(description, runs, flags=None):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="*", default=["*"], help="names or patterns to run")
    parser.add_argument("--cells", nargs="*", default=["*"], help="scenarios to run")
    parser.add_argument("--runs", type=int, default=runs)
    parser.add_argument("--resume", action="store_true", help="keep figures that have enough runs")
    parser.add_argument("--report", action="store_true", help="run nothing; print saved figures")
    for flag, meaning in (flags or {}).items():
        parser.add_argument(flag, action="store_true", help=meaning)
    return parser.parse_args()


def chosen(name, patterns):
    return any(fnmatch(name, pattern) for pattern in patterns)


def saved(*key):
    path = OUT.joinpath(*key[:-1], f"{key[-1]}.json")
    return json.loads(path.read_text()) if path.exists() else None


def measure(arguments, key, simulate):
    """Run `simulate` unless the options say to keep its saved figures; save and show them."""
    earlier = saved(*key)
    if arguments.report or (arguments.resume and earlier and earlier["runs"] >= arguments.runs):
        return
    started = time.process_time()
    figures = simulate() | {"runs": arguments.runs}
    path = OUT.joinpath(*key[:-1], f"{key[-1]}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(figures))
    shown = {name: value for name, value in figures.items() if name != "points"}
    print(*key[1:], shown, f"{time.process_time() - started:.0f} s", file=sys.stderr, flush=True)


def two_sites(schema, people, delta):
    """Each arm as a site of its own."""
    sites = []
    for arm in (0, 1):
        rows = people.columns["arm"] == arm
        entry = None if people.entry is None else people.entry[rows]
        site = replace(
            people,
            time=people.time[rows],
            status=people.status[rows],
            entry=entry,
            columns={},
            included=people.included[rows],
        )
        sites.append(sandbox(schema.model_copy(update={"columns": {}}), site, delta))
    return sites


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
