"""One site's part of a test across sites: a noisy life table, or tree, on a public grid."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from dpsurv_gateway.analyses import Analysis
from dpsurv_gateway.chains.life_table import Groups
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.estimation import exact_two_sample
from dpsurv_gateway.estimation.exact_two_sample import HazardTree
from dpsurv_gateway.estimation.life_table import LifeTable
from dpsurv_gateway.estimation.risk_table import (
    RiskTable,
    crossed,
    release_risk_table,
    risk_table_seconds,
)
from dpsurv_gateway.estimation.scout import public_grid
from dpsurv_gateway.privacy import Noise, NoiseKind, Privacy
from dpsurv_gateway.requests import Finite, Method, Names, Request
from dpsurv_gateway.results import EVERYONE, Result
from dpsurv_gateway.schema import Public, Schema

MAX_GRID = 256


class SiteCurveRequest(Request):
    # Sites may filter differently, and their tables must still line up.
    narrows = False

    grid: Annotated[tuple[Finite, ...], Field(min_length=1, max_length=MAX_GRID)] | None = Field(
        None,
        description="Rising times above 0, up to the horizon. The site keeps the last and as many "
        "others as its noise allows. By default a fine grid to the horizon.",
    )
    by: Names = Field((), description="Give a curve for each cell in the cross of these.")
    method: Method = Field("bounded", description="As for the test that the curve is part of.")

    def columns(self, schema: Schema) -> Iterable[str]:
        return [factor.column for factor in crossed(self.by, schema).factors]

    def tallies(self) -> bool:
        return self.method == "bounded"

    def seconds(self, schema: Schema) -> float:
        return risk_table_seconds(schema, crossed(self.by, schema), self.epsilon, self.method)


class SiteTable(Public):
    """A `RiskTable` as it travels. `counts` has a row for each of `groups`."""

    groups: tuple[str, ...]
    edges: tuple[Finite, ...]
    counts: tuple[tuple[Finite, ...], ...]
    noise: NoiseKind
    scale: Finite
    has_entries: bool
    pilot_hazard: tuple[Finite, ...]
    split_error: Finite

    @classmethod
    def of(cls, released: RiskTable, groups: Groups) -> Self:
        table = released.table
        return cls(
            groups=groups.labels() if groups.factors else (EVERYONE,),
            edges=table.edges.tolist(),
            counts=table.counts.tolist(),
            noise=table.noise.kind,
            scale=table.noise.scale,
            has_entries=table.has_entries,
            pilot_hazard=released.hazard.tolist(),
            split_error=released.split_error,
        )

    def risk_table(self) -> RiskTable:
        noise = Noise(self.noise, self.scale)
        table = LifeTable(
            np.array(self.edges), np.array(self.counts), noise, has_entries=self.has_entries
        )
        return RiskTable(table, np.array(self.pilot_hazard), self.split_error)


class SiteCurve(Result):
    """Noisy values as drawn, so some may be negative: clipping them would bias the test."""

    curve: SiteTable | HazardTree

    def title(self) -> str:
        return "One site's curve, for a test across sites"

    def rows(self) -> list[dict[str, object]]:
        if isinstance(self.curve, HazardTree):
            hazard = self.curve.cumulative_hazard().tolist()
            points = zip(self.curve.grid, hazard, strict=False)
            return [{"time": time, "cumulative_hazard": value} for time, value in points]
        table = self.curve.risk_table().table
        cells = zip(self.curve.groups, table.events.tolist(), table.at_risk.tolist(), strict=True)
        return [
            {"group": group, "time": time, "events": events, "at_risk": at_risk}
            for group, *columns in cells
            for time, events, at_risk in zip(self.curve.edges[1:], *columns, strict=True)
        ]

    def estimator(self) -> str:
        if isinstance(self.curve, HazardTree):
            return f"Tree of Nelson-Aalen increments (exact method; grid: {self.curve.bins} bins)"
        return f"Life table (bounded method; grid: {len(self.curve.edges) - 1} intervals)"


def default_grid(horizon: float, resolution: float | None, method: Method) -> tuple[float, ...]:
    if method == "exact":
        return exact_two_sample.default_grid(horizon)
    return tuple(public_grid(horizon, resolution, MAX_GRID)[1:].tolist())


def prepare(
    request: SiteCurveRequest, schema: Schema, privacy: Privacy
) -> Callable[[Rounds], SiteCurve]:
    grid = request.grid or default_grid(schema.horizon, schema.resolution, request.method)
    # Edges closer than this would overflow the slopes between them.
    closest = schema.horizon * 1e-9
    if grid[-1] > schema.horizon or any(b - a < closest for a, b in pairwise((0, *grid))):
        raise InvalidRequest(
            f"the grid must rise from above 0 to at most the horizon, {schema.horizon:g}, "
            f"in steps of {closest:.2g} or more"
        )
    if request.method == "exact":
        if request.by:
            raise InvalidRequest('method="exact" gives one curve for the site; leave out by')
        tree = exact_two_sample.prepare_site_curve(grid, schema, privacy)
        return lambda rounds: SiteCurve(curve=tree(rounds))
    groups = crossed(request.by, schema)

    def run(rounds: Rounds) -> SiteCurve:
        edges = np.array((0, *grid))
        released = release_risk_table(rounds, schema, groups, edges, stratified=len(groups) > 1)
        return SiteCurve(curve=SiteTable.of(released, groups))

    return run


ANALYSIS = Analysis(SiteCurveRequest, SiteCurve, prepare)
