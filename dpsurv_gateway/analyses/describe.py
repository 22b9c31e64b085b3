"""The noisy baseline table: people, events, follow-up, and each column's levels or mean."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar, Literal, Self, TypeAlias

from pydantic import ConfigDict, Field

from dpsurv_gateway import display
from dpsurv_gateway.analyses import Analysis
from dpsurv_gateway.chains.baseline_table import baseline_table
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.estimation.baseline import Cells, Interval, reconcile
from dpsurv_gateway.estimation.proportions import Level
from dpsurv_gateway.privacy import Privacy
from dpsurv_gateway.requests import Name, Names, Request
from dpsurv_gateway.results import EVERYONE, Result
from dpsurv_gateway.schema import COMPETING, EVENT, Public, Schema
from dpsurv_gateway.terms import MAX_TERMS, Factor, Quantity, parse_factor, parse_variable

MAX_CELLS = 20_000
MISSING = "(missing)"
# More groups than this are printed one table each.
_SIDE_BY_SIDE = 3
_KNOWN = slice(-1)

Statistic: TypeAlias = Literal["count", "percent", "mean", "sd"]


class DescribeRequest(Request):
    model_config = ConfigDict(serialize_by_alias=True)
    positional: ClassVar[tuple[str, ...]] = ("columns", "by")
    complete_cases: ClassVar[bool] = False

    variables: Names | None = Field(
        None,
        alias="columns",
        description="The columns to describe; by default all. Fewer columns get less noise each.",
    )
    by: Name | None = Field(None, description="A column with levels, or bands(COLUMN, CUT, ...).")
    level: Level = Field(0.95, description="The confidence level of the intervals.")

    def factor(self, schema: Schema) -> Factor | None:
        return None if self.by is None else parse_factor(self.by, schema)

    def described(self, schema: Schema) -> list[Quantity | Factor]:
        by = self.factor(schema)
        names = schema.columns if self.variables is None else self.variables
        parsed = dict.fromkeys(parse_variable(name, schema) for name in names)
        variables = [variable for variable in parsed if variable != by]
        if len(variables) > MAX_TERMS:
            raise InvalidRequest(f"describe takes up to {MAX_TERMS} columns; name them in columns")
        return variables

    def columns(self, schema: Schema) -> Iterable[str]:
        return [v.column for v in (self.factor(schema), *self.described(schema)) if v]

    def seconds(self, schema: Schema) -> float:
        sizes = baseline_table(self.described(schema), self.factor(schema), schema, 1).sizes
        return 0.03 + 2.5e-4 * sum(sizes) + 0.08 * len(sizes) * schema.max_people / 1e6


class Figure(Public):
    """One number of the table. Hidden, it has no value, limits or `people`."""

    group: str
    variable: str
    level: str | None = None
    statistic: Statistic
    value: float | None = None
    lower: float | None = None
    upper: float | None = None
    people: float | None = None
    """The noisy count that the number rests on."""

    def label(self) -> str:
        if self.statistic in ("mean", "sd"):
            return f"{self.variable}, {'SD' if self.statistic == 'sd' else 'mean'}"
        return self.variable if self.level is None else f"{self.variable}: {self.level}"

    def text(self, interval: bool) -> str:
        if self.lower is None or self.upper is None:
            return "hidden"
        decimals = {"count": 0, "percent": 1}.get(
            self.statistic, sum(self.upper - self.lower < width for width in (50, 5, 0.5, 0.05))
        )
        value = "?" if self.value is None else f"{self.value:,.{decimals}f}"
        sign = "%" if self.statistic == "percent" else ""
        limits = f" ({self.lower:,.{decimals}f} to {self.upper:,.{decimals}f})"
        return value + sign + (limits if interval else "")


class Description(Result):
    """A count's interval allows for the noise; any other also allows for sampling error."""

    by: str | None
    level: float
    unit: str
    figures: tuple[Figure, ...]

    def title(self) -> str:
        return "Baseline table" + (f" by {self.by}" if self.by else "")

    def finding(self) -> str:
        return (
            f"Noisy values with {100 * self.level:g}% intervals. Follow-up is in {self.unit}. "
            "A level's percentage is of the people with a known value."
        )

    def estimator(self) -> str:
        return (
            f"{self.title()} from noisy counts and moments of values clamped to their declared "
            f"bounds, with {100 * self.level:g}% intervals that include the noise"
        )

    def rows(self) -> list[dict[str, object]]:
        return [figure.model_dump(exclude={"people"}) for figure in self.figures]

    def tables(self) -> dict[str, display.Rows]:
        columns: dict[str, dict[str, str]] = {}
        for figure in self.figures:
            cells, label = columns.setdefault(figure.group, {}), figure.label()
            if figure.statistic != "percent":
                cells[label] = figure.text(figure.statistic != "count" or label == "people")
            elif figure.people is not None:
                cells[label] += f"; {figure.text(True)}"
        if self.by:
            lacking = columns.pop(next(reversed(columns)))
            rest: dict[str, display.Rows] = {f"No value of {self.by}": [lacking]}
        else:
            rest = {}
        if len(columns) > _SIDE_BY_SIDE:
            return {group: _side_by_side({group: c}) for group, c in columns.items()} | rest
        return {"": _side_by_side(columns)} | rest

    def hiding_below(self, count: int) -> Self:
        small = {f for f in self.figures if (f.people or 0) < count}
        groups = {f.group for f in small if f.label() == "people"}
        hidden = small.union(self._complements(small))
        blank = dict.fromkeys(("value", "lower", "upper", "people"))
        figures = tuple(
            f.model_copy(update=blank) if f.group in groups or f in hidden else f
            for f in self.figures
        )
        if figures == self.figures:
            return self
        note = f"The policy hides figures that rest on, or give away, a noisy count under {count}."
        return self.model_copy(update={"figures": figures, "notes": (*self.notes, note)})

    def _complements(self, small: set[Figure]) -> Iterator[Figure]:
        """A level hidden alone could be found by subtraction, so the next smallest goes too."""
        factors: dict[tuple[str, str], list[Figure]] = {}
        for figure in self.figures:
            if figure.level not in (None, MISSING):
                factors.setdefault((figure.group, figure.variable), []).append(figure)
        for figures in factors.values():
            if len({f.level for f in figures if f in small}) == 1:
                shown = sorted((f for f in figures if f not in small), key=lambda f: f.people or 0)
                yield from (f for f in shown if f.level == shown[0].level)


def _side_by_side(columns: dict[str, dict[str, str]]) -> display.Rows:
    labels = next(iter(columns.values()))
    return [{"": label} | {group: c[label] for group, c in columns.items()} for label in labels]


_Entry: TypeAlias = tuple[str, str | None, Statistic, Interval, Interval]
"""A variable, a level, a statistic, its interval, and the count that it rests on."""


def _tally(name: str, level: str | None, cells: Cells, cell: int, among: slice) -> Iterator[_Entry]:
    count = cells.count(slice(cell, cell + 1))
    yield name, level, "count", count, count
    yield name, level, "percent", cells.share(cell, among).scaled(100), count


def _moments(
    name: str, bounds: tuple[float, float], cells: Cells, among: slice
) -> Iterator[_Entry]:
    (low, high), (mean, deviation) = bounds, cells.mean_and_deviation()
    yield name, None, "mean", mean.scaled(high - low, low), cells.count(among)
    yield name, None, "sd", deviation.scaled(high - low), cells.count(among)


def _entries(
    blocks: Sequence[Cells], variables: Sequence[Quantity | Factor], schema: Schema
) -> Iterator[_Entry]:
    status, follow_up, *rest = blocks
    everyone = slice(None)
    yield "people", None, "count", status.count(), status.count()
    yield from _tally("events", None, status, EVENT, everyone)
    if schema.competing_risks:
        yield from _tally("competing events", None, status, COMPETING, everyone)
    yield from _moments("follow-up", (0, schema.horizon), follow_up, everyone)
    for variable, cells in zip(variables, rest, strict=True):
        if isinstance(variable, Quantity):
            yield from _moments(variable.name, variable.bounds, cells, _KNOWN)
        else:
            for cell, level in enumerate(variable.levels):
                yield from _tally(variable.name, level, cells, cell, _KNOWN)
        yield from _tally(variable.name, MISSING, cells, len(cells) - 1, everyone)


def _figure(group: str, entry: _Entry) -> Figure:
    variable, level, statistic, interval, people = entry
    return Figure(
        group=group,
        variable=variable,
        level=level,
        statistic=statistic,
        people=people.value,
        **interval._asdict(),
    )


def prepare(
    request: DescribeRequest, schema: Schema, privacy: Privacy
) -> Callable[[Rounds], Description]:
    by, variables = request.factor(schema), request.described(schema)
    summand = baseline_table(variables, by, schema, privacy.norm)
    if sum(summand.sizes) > MAX_CELLS:
        raise InvalidRequest(
            f"the table would have {sum(summand.sizes):,} cells and the limit is {MAX_CELLS:,}; "
            "name fewer columns or groups"
        )
    groups = (*by.levels, MISSING) if by else (EVERYONE,)

    def procedure(rounds: Rounds) -> Description:
        blocks, noise = rounds.sum(summand, 1.0)
        figures, notes = [], []
        for index, group in enumerate(groups):
            own = [block.reshape(len(groups), -1)[index] for block in blocks]
            entries = _entries(reconcile(own, noise, request.level), variables, schema)
            people = _figure(group, next(entries))
            figures.append(people)
            if by and index == len(by.levels):
                break
            figures += (_figure(group, entry) for entry in entries)
            if not people.lower:
                notes.append(f"The people in group {group} cannot be told from noise.")
        return Description(
            by=by.name if by else None,
            level=request.level,
            unit=schema.unit,
            figures=tuple(figures),
            notes=tuple(notes),
        )

    return procedure


ANALYSIS = Analysis(DescribeRequest, Description, prepare)
