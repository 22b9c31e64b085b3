"""The request and result that Kaplan-Meier, Nelson-Aalen and cumulative incidence share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from dpsurv_gateway import display
from dpsurv_gateway.chains.life_table import Groups
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.errors import InvalidRequest, quoted
from dpsurv_gateway.estimation.curve_release import most_bins, release_curves
from dpsurv_gateway.estimation.curves import Band, Curve, Margins, Timeline, whole_units
from dpsurv_gateway.estimation.proportions import Level
from dpsurv_gateway.privacy import Privacy
from dpsurv_gateway.requests import Finite, Name, Request
from dpsurv_gateway.results import Result, frame
from dpsurv_gateway.schema import Schema
from dpsurv_gateway.terms import parse_factor

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

MAX_TIMES = 100_000
NOT_REACHED = "not reached"
_PLOT_POINTS = 600
_EARLIEST_START = 1e-9  # of the horizon

_Row: TypeAlias = dict[str, object]


class CurveRequest(Request):
    positional: ClassVar[tuple[str, ...]] = ("by",)

    by: Name | None = Field(
        None, description="One curve for each level of this column, or of bands(COLUMN, CUT, ...)."
    )
    level: Level = Field(0.95, description="The confidence level of the intervals.")
    start: Finite = Field(
        0.0,
        ge=0,
        description="Condition on being event-free at this time, as when few enter before it.",
    )

    def groups(self, schema: Schema) -> Groups:
        return Groups(() if self.by is None else (parse_factor(self.by, schema),))

    def columns(self, schema: Schema) -> Iterable[str]:
        if self.start and self.start >= whole_units(schema.horizon, schema.resolution):
            raise InvalidRequest(f"start must be before the horizon, {schema.horizon:g}")
        if 0 < self.start < _EARLIEST_START * schema.horizon:
            raise InvalidRequest("start is too close to 0 to tell apart; leave it out")
        return [factor.column for factor in self.groups(schema).factors]

    def tallies(self) -> bool:
        return True

    def seconds(self, schema: Schema) -> float:
        groups = self.groups(schema)
        blocks = 2 + schema.delayed_entry + schema.competing_risks
        drawing = 6e-5 * blocks * len(groups) * most_bins(groups)
        return 0.05 + drawing + 0.2 * (1 + schema.delayed_entry) * schema.max_people / 1e6


class CurveResult(Result):
    """Curves by group. Every method reads the one release, so none costs anything more."""

    name: ClassVar[str]
    quantity: ClassVar[str]
    """The name of the estimate's column."""
    keeps_competing_apart: ClassVar[bool] = False

    by: str | None
    level: float
    start: float
    unit: str
    delayed_entry: bool
    timeline: Timeline
    times: tuple[float, ...]
    """The edges of the grid, and the `ticks`."""
    ticks: tuple[float, ...]
    """Round times, for the printed table and the figure."""
    curves: tuple[Curve, ...]

    @classmethod
    def prepare(
        cls, request: CurveRequest, schema: Schema, privacy: Privacy
    ) -> Callable[[Rounds], Self]:
        groups = request.groups(schema)
        competing = schema.competing_risks and cls.keeps_competing_apart

        def procedure(rounds: Rounds) -> Any:
            release = release_curves(
                rounds, schema, groups, request.level, request.start, competing
            )
            notes = list(_support_notes(release.curves, schema, request.start))
            if schema.competing_risks and not competing:
                notes.append(
                    "Competing events are treated as censoring. For the chance of the event "
                    "in their presence, use cumulative_incidence."
                )
            return cls(
                by=groups.factors[0].name if groups.factors else None,
                level=request.level,
                start=request.start,
                unit=schema.unit,
                delayed_entry=schema.delayed_entry,
                notes=tuple(notes),
                **release._asdict(),
            )

        return procedure

    def _from_incidence(self, band: Band) -> Band:
        """The band on the scale of `quantity`."""
        raise NotImplementedError

    def _restricted_mean(self, area: Margins, tau: float) -> Margins:
        return Margins(tau - area.value, area.above, area.below)

    def at(self, times: ArrayLike) -> pl.DataFrame:
        """Each group's estimate and interval at `times`."""
        return frame(self._rows_at(self._checked("times", times)))

    def median(self) -> pl.DataFrame:
        """When half of each group has had the event. Null means not reached by the horizon."""
        return frame(self._medians())

    def restricted_mean(self, tau: float) -> pl.DataFrame:
        """Mean event-free time up to `tau`. For cumulative incidence: mean time lost."""
        tau, means = self._restricted_means(tau)
        return frame(
            [
                {"group": curve.group, "tau": tau} | mean.columns("restricted_mean", 0, tau)
                for curve, mean in zip(self.curves, means, strict=True)
            ]
        )

    def restricted_mean_difference(self, tau: float) -> pl.DataFrame:
        """Each group's `restricted_mean` less the first group's."""
        if len(self.curves) < 2:
            raise InvalidRequest("a difference needs two groups; ask for the curves with `by`")
        tau, (reference, *others) = self._restricted_means(tau)
        common = {"reference": self.curves[0].group, "tau": tau}
        differences = (mean.minus(reference) for mean in others)
        return frame(
            [
                {"group": curve.group, **common, **gap.columns("difference", -tau, tau)}
                for curve, gap in zip(self.curves[1:], differences, strict=True)
            ]
        )

    def plot(self) -> Figure:
        """The curves with their bands, above the numbers at risk."""
        from dpsurv_gateway import plots

        end = max(curve.supported_until for curve in self.curves)
        end = end if end > self.start else self.timeline.horizon
        lines, at_ticks = [], np.searchsorted(self.times, self.ticks)
        for curve in self.curves:
            known = self._known(curve)
            times = np.linspace(0, curve.supported_until if known else end, _PLOT_POINTS)
            at_risk = (curve.at_risk[tick] for tick in at_ticks)
            counts = ["hidden" if count is None else f"{count:,}" for count in at_risk]
            lines.append(plots.Curve(curve.group, times, *self._band(curve, times), counts, known))
        label = f"{self.quantity.replace('_', ' ').capitalize()} ({100 * self.level:g}% CI)"
        return plots.curves(self, lines, self.ticks, f"Time ({self.unit})", label)

    def title(self) -> str:
        given = f", given no event by time {self.start:g}" if self.start else ""
        return self.name + (f" by {self.by}" if self.by else "") + given

    def finding(self) -> str:
        return (
            f"Time is in {self.unit}. The {100 * self.level:g}% intervals include the noise, "
            "and the numbers at risk are noisy."
        )

    def estimator(self) -> str:
        entry = " with delayed entry" if self.delayed_entry else ""
        return (
            f"{self.title()}, from a noisy life table{entry} on a privately chosen grid of "
            f"{len(self.curves[0].incidence) - 1} intervals (events in an interval treated as "
            f"tied, and before censorings at the same time), with pointwise {100 * self.level:g}% "
            "intervals that include sampling error, noise and interpolation error"
        )

    def rows(self) -> list[_Row]:
        counts = (count for curve in self.curves for count in curve.at_risk)
        rows = self._rows_at(self.times)
        return [row | {"at_risk": count} for row, count in zip(rows, counts, strict=True)]

    def tables(self) -> dict[str, display.Rows]:
        unknown = {curve.group for curve in self.curves if not self._known(curve)}

        def worded(row: _Row, estimate: str, absent: dict[str, str]) -> _Row:
            words = {name: text for name, text in absent.items() if row[name] is None}
            return row | words | ({estimate: "unknown"} if row["group"] in unknown else {})

        at_ticks = (row for row in self.rows() if row["time"] in self.ticks)
        absent = {"upper": "unbounded", "at_risk": "hidden"}
        not_reached = dict.fromkeys(("median", "lower", "upper"), NOT_REACHED)
        return {
            "": [worded(row, self.quantity, absent) for row in at_ticks],
            "Median time": [worded(row, "median", not_reached) for row in self._medians()],
        }

    def hiding_below(self, count: int) -> Self:
        curves = tuple(
            curve.model_copy(
                update={"at_risk": tuple(None if (n or 0) < count else n for n in curve.at_risk)}
            )
            for curve in self.curves
        )
        if curves == self.curves:
            return self
        note = f"The policy hides noisy numbers at risk under {count}."
        return self.model_copy(update={"curves": curves, "notes": (*self.notes, note)})

    def _known(self, curve: Curve) -> bool:
        return curve.supported_until > self.start

    def _band(self, curve: Curve, times: ArrayLike) -> Band:
        return self._from_incidence(curve.band(self.timeline.position(times)))

    def _rows_at(self, times: tuple[float, ...]) -> list[_Row]:
        return [
            {"group": curve.group, "time": time, self.quantity: value, "lower": lower}
            | {"upper": upper if math.isfinite(upper) else None}
            for curve in self.curves
            for time, value, lower, upper in np.transpose(
                [times, *self._band(curve, times)]
            ).tolist()
        ]

    def _medians(self) -> list[_Row]:
        names = ("group", "median", "lower", "upper")
        rows = ((curve.group, *curve.median(self.timeline)) for curve in self.curves)
        return [dict(zip(names, row, strict=True)) for row in rows]

    def _restricted_means(self, tau: float) -> tuple[float, list[Margins]]:
        tau, *more = self._checked("tau", tau)
        if more or tau == 0:
            raise InvalidRequest("tau must be one time, above 0")
        return tau, [self._restricted_mean(c.area(self.timeline, tau), tau) for c in self.curves]

    def _checked(self, name: str, times: ArrayLike) -> tuple[float, ...]:
        try:
            values = np.ravel(np.asarray(times, np.float64))
        except (TypeError, ValueError, OverflowError):
            raise InvalidRequest(f"{name} must be numeric, not {quoted(times)}") from None
        if not 0 < len(values) <= MAX_TIMES:
            raise InvalidRequest(f"{name} must hold between 1 and {MAX_TIMES:,} times")
        outside = values[~((values >= 0) & (values <= self.timeline.horizon))]
        if len(outside):
            raise InvalidRequest(
                f"{name} must be between 0 and the horizon, {self.timeline.horizon:g} {self.unit}, "
                f"and {outside[0]:g} is not"
            )
        return tuple(values.tolist())


def _support_notes(curves: Iterable[Curve], schema: Schema, start: float) -> Iterator[str]:
    for curve in curves:
        too_few = f"Group {curve.group} has too few at risk to tell from noise"
        if curve.supported_until <= start:
            advice = " If people enter late, set start." if schema.delayed_entry else ""
            yield f"{too_few}: read its intervals, not its estimates.{advice}"
        elif curve.supported_until < whole_units(schema.horizon, schema.resolution):
            after = display.number(curve.supported_until)
            yield f"{too_few} after time {after}: from then on read only its intervals."
