"""What each cleaning rule did and what looks wrong. The counts are exact: for the steward alone."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.errors import quoted
from dpsurv_gateway.registry.census import Census, ColumnCensus
from dpsurv_gateway.registry.definition import DatasetConfig
from dpsurv_gateway.registry.snapshot import load_snapshot
from dpsurv_gateway.schema import COMPETING, EVENT
from policies.wording import listed

# A value is shown only if this many rows hold it: a code, and not one person's detail.
MIN_PILE = 3
# A pile holds this share of the values outside the bounds; a real tail is spread out.
_PILE_SHARE = 0.25
# Past this share, a loss of rows or values is more likely a mistaken rule than dirty data.
_NOTABLE_SHARE = 0.2
# Bounds this many times wider than the values, or max_people this far above the people.
_TOO_WIDE, _TOO_MANY = 4, 20
# More rows than one patient plausibly has.
_CROWDED_KEY = 50

_STEPS = {
    "rows": "rows read",
    "no_key": "rows without a person's key, left out",
    "after_cutoff": "rows that start after the cut-off, unusable",
    "no_time": "rows without a time, unusable",
    "negative_time": "rows with a negative time, unusable",
    "no_outcome": "rows without a declared outcome, unusable",
    "no_entry": "rows without an entry, unusable",
    "cut": "rows censored at the cut-off",
    "people": "people found",
    "several_rows": "people with several rows, of which one is kept",
    "no_usable_row": "people whose row is unusable, left out",
    "never_at_risk": "people who enter at or after their exit or the horizon, left out",
    "past_horizon": "people censored at the horizon",
    "kept": "people in the snapshot",
    "events": "events",
    "competing": "competing events",
}


@dataclass(frozen=True)
class Finding:
    """An error makes results meaningless; a warning is for the steward to judge."""

    severity: Literal["error", "warning"]
    key: str
    message: str


@dataclass(frozen=True)
class Inspection:
    counts: dict[str, int]
    columns: list[dict[str, Any]]
    findings: list[Finding]

    def steps(self) -> list[dict[str, Any]]:
        return [{"count": n, "of": _STEPS[step]} for step, n in self.counts.items() if n]


def inspect(dataset: DatasetConfig) -> Inspection:
    census = Census()
    people = load_snapshot(dataset, census).people
    census.steps.update(
        kept=len(people),
        events=int(np.count_nonzero(people.status == EVENT)),
        competing=int(np.count_nonzero(people.status == COMPETING)),
    )
    columns = [
        {
            "key": key,
            "column": name,
            "known": cells.known,
            "blank": cells.blank,
            "missing_code": cells.coded_missing,
            "unreadable": cells.unreadable,
            "outside_bounds": cells.outside,
        }
        for (key, name), cells in census.columns.items()
    ]
    findings = [Finding("error", "table", "the table has no rows")]
    if census.steps["rows"]:
        findings = [
            *_outcomes(dataset, census),
            *_rows(dataset, census),
            *(f for place, cells in census.columns.items() for f in _cells(dataset, *place, cells)),
            *_ranges(dataset, people, census),
        ]
    findings.sort(key=lambda finding: finding.severity)
    return Inspection({step: census.steps[step] for step in _STEPS}, columns, findings)


def _piles(values: Counter[object], at_least: float = 0) -> str:
    return ", ".join(
        f"{f'{value:.12g}' if isinstance(value, float) else quoted(value)} ({rows:,} rows)"
        for value, rows in values.most_common(5)
        if rows >= max(MIN_PILE, at_least)
    )


def _outcomes(dataset: DatasetConfig, census: Census) -> Iterator[Finding]:
    rule = dataset.event
    cells = census.columns["event.column", rule.column]
    for position, (outcome, codes) in enumerate(rule.outcomes.items()):
        if codes and not cells.positions[position]:
            yield Finding(
                # With `otherwise`, the rows of a misspelt code take another meaning.
                "error" if outcome == "event" or rule.otherwise else "warning",
                f"event.{outcome}",
                f"no row of the column {quoted(rule.column)} holds {listed(codes)}",
            )


def _rows(dataset: DatasetConfig, census: Census) -> Iterator[Finding]:
    steps = census.steps
    if not steps["kept"]:
        yield Finding("error", "table", "the rules leave nobody in the snapshot")
    elif steps["kept"] < (1 - _NOTABLE_SHARE) * steps["people"]:
        lost = 1 - steps["kept"] / steps["people"]
        yield Finding("warning", "table", f"the rules leave out {lost:.0%} of the people")
    if steps["no_key"] > _NOTABLE_SHARE * steps["rows"]:
        yield Finding("warning", "person", f"{steps['no_key']:,} rows have no key")
    if steps["several_rows"] and dataset.keep is None:
        yield Finding(
            "warning",
            "keep",
            f"{steps['several_rows']:,} people have several rows, and the one with the longest "
            "follow-up is kept; to choose, declare keep = { first = [...] }",
        )
    if census.most_rows > _CROWDED_KEY:
        yield Finding(
            "warning",
            "person",
            f"{census.most_rows:,} rows share one key and count as one person; is it a stand-in?",
        )
    if 0 < steps["people"] * _TOO_MANY < dataset.max_people:
        yield Finding(
            "warning",
            "max_people",
            f"is over {_TOO_MANY} times the registry's size, so a server holds answers for longer",
        )


def _cells(dataset: DatasetConfig, key: str, name: str, cells: ColumnCensus) -> Iterator[Finding]:
    column = quoted(name)
    dated = key.startswith(("time.", "entry.")) and bool(dataset.time.start)
    # SQLite hands over text in a numeric column as infinity, which would only mislead.
    common = _piles(Counter({v: n for v, n in cells.unreadable_values.items() if v != "inf"}))
    if cells.unreadable:
        advice = "declare each as a code or under missing"
        if dated:
            advice = (
                'a date that is not year first needs date_format, such as "%d/%m/%Y" or "excel"; '
                "list stand-ins under missing"
            )
        elif "," in "".join(map(str, cells.unreadable_values)) and not cells.positions:
            advice = "for numbers such as 1,5 set decimal_comma = true"
        yield Finding(
            "warning" if cells.known else "error",
            key,
            f"{cells.unreadable:,} cells of {column} cannot be read and count as missing"
            + (f", such as {common}" if common else "")
            + f"; {advice}",
        )
    elif not cells.known:
        yield Finding("warning", key, f"{column} is missing in every row")
    limit = "bounds" if key.startswith("columns.") else "range from 0 to the horizon"
    stand_ins = Counter({v: n for v, n in cells.outside_values.items() if _like_a_code(v)})
    if piles := _piles(cells.outside_values, _PILE_SHARE * cells.outside) or _piles(stand_ins):
        yield Finding(
            "warning",
            key,
            f"{column} has a pile outside its {limit} at {piles}; if that means unknown, "
            "list it under missing",
        )
    if cells.outside > (_NOTABLE_SHARE if limit == "bounds" else 0.5) * cells.known:
        share = cells.outside / cells.known
        yield Finding(
            "warning", key, f"{share:.0%} of {column} is outside its {limit}; check the unit"
        )


def _like_a_code(value: object) -> bool:
    """99, 998 or 9999: a pile even where a long real tail hides it."""
    digits = f"{value:.12g}".lstrip("-").replace(".", "")
    return digits == "99" or (len(digits) > 2 and set(digits[:-1]) == {"9"})


def _ranges(dataset: DatasetConfig, people: People, census: Census) -> Iterator[Finding]:
    if not len(people):
        return
    if people.time.max() * _TOO_WIDE < dataset.time.horizon:
        yield Finding("warning", "time.horizon", "is far past everyone's follow-up; check the unit")
    if (step := dataset.time.resolution) and dataset.time.column:
        steps = people.time[people.time < dataset.time.horizon] / step
        if not np.allclose(steps, np.round(steps)):
            yield Finding("warning", "time.resolution", f"not every time is a multiple of {step:g}")
    for name, rule in dataset.columns.items():
        key, values = f"columns.{name}", people.columns[name][people.known(name)]
        if rule.bounds and len(values):
            if np.ptp(values) * _TOO_WIDE < rule.bounds[1] - rule.bounds[0]:
                yield Finding(
                    "warning",
                    key,
                    f"the bounds are over {_TOO_WIDE} times as wide as the values, which wastes "
                    "budget; narrow them from public knowledge",
                )
        elif len(values):
            seen = census.columns[key, rule.column or name].positions
            if empty := [level for n, level in enumerate(rule.levels or ()) if not seen[n]]:
                yield Finding("warning", key, f"no row has the level {listed(empty)}")
