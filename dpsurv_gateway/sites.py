"""Tests across sites. Each site makes one paid `site_curve` release, and they are combined here.

Every request is a function of public values and of earlier sites' releases. After a failure the
same call therefore replays what was paid for, and asks only the sites that are left.
"""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import reduce
from operator import add
from typing import Any, TypeAlias, TypeVar

import numpy as np

from dpsurv_gateway.analyses.site_curve import SiteCurve, SiteTable, default_grid
from dpsurv_gateway.dataset import Dataset
from dpsurv_gateway.errors import GatewayError, InvalidRequest, quoted
from dpsurv_gateway.estimation.exact_two_sample import HazardTree, compare
from dpsurv_gateway.estimation.logrank import logrank_contrasts, logrank_result
from dpsurv_gateway.estimation.risk_table import Risks, compared, crossed
from dpsurv_gateway.estimation.two_sample import two_sample_result
from dpsurv_gateway.privacy import NoiseKind
from dpsurv_gateway.requests import Alpha, Method, Name, Names, validated
from dpsurv_gateway.results import Result, TestResult
from dpsurv_gateway.schema import Public

MAX_SITES = 50

T = TypeVar("T")
PerSite: TypeAlias = T | Sequence[T]
"""One value for every site, or one for each in order."""


class SiteRelease(Result):
    """The stamp on one site's release: its dataset, cohort, cost and receipt."""

    def estimator(self) -> str:
        return "One noisy curve"


class SitesResult(TestResult):
    """A test across sites. Each of `sites` has its own `cost` and `receipt`."""

    sites: tuple[SiteRelease, ...]

    def methods(self) -> str:
        each = (f"Site {n}: {site.methods()}" for n, site in enumerate(self.sites, 1))
        return " ".join([super().methods(), *each])

    def _footer(self) -> list[str]:
        numbered = enumerate(self.sites, 1)
        return [f"Site {n}: {line}" for n, site in numbered for line in site._footer()]


class _Options(Public):
    alpha: Alpha
    method: Method = "bounded"
    by: Name | None = None
    strata: Names = ()
    trend: bool = False
    fresh: bool
    idempotency_key: Name | None


def two_sample_test(
    site_a: Dataset,
    site_b: Dataset,
    *,
    epsilon: PerSite[float | Decimal],
    method: Method = "bounded",
    alpha: float = 0.05,
    where: PerSite[str | None] = None,
    noise: PerSite[NoiseKind | None] = None,
    purpose: PerSite[str | None] = None,
    project: PerSite[str | None] = None,
    fresh: bool = False,
    idempotency_key: str | None = None,
) -> SitesResult:
    """Test whether two sites' cumulative hazards differ at any time, up to the shorter horizon.

    `epsilon`, `where`, `noise`, `purpose` and `project` take one value, or one for each site.
    """
    options = validated(
        _Options,
        {"alpha": alpha, "method": method, "fresh": fresh, "idempotency_key": idempotency_key},
    )
    own = {
        "epsilon": epsilon,
        "where": where,
        "noise": noise,
        "purpose": purpose,
        "project": project,
    }
    sites = _checked((site_a, site_b))
    curves = _gather(sites, options, own)
    first, second = (release.curve for release in curves)
    if isinstance(first, HazardTree) and isinstance(second, HazardTree):
        test = compare(first, second, options.alpha)
    else:
        test = two_sample_result(_on_common_edges(curves), options.alpha)
    return _combined(test, curves, _horizon_notes(sites))


def logrank_test(
    sites: Sequence[Dataset],
    *,
    epsilon: PerSite[float | Decimal],
    by: str | None = None,
    strata: Sequence[str] = (),
    trend: bool = False,
    alpha: float = 0.05,
    where: PerSite[str | None] = None,
    noise: PerSite[NoiseKind | None] = None,
    purpose: PerSite[str | None] = None,
    project: PerSite[str | None] = None,
    fresh: bool = False,
    idempotency_key: str | None = None,
) -> SitesResult:
    """The log-rank test between the sites or, with `by`, between groups stratified by site.

    `epsilon`, `where`, `noise`, `purpose` and `project` take one value, or one for each site.
    """
    shape = {"alpha": alpha, "by": by, "strata": strata, "trend": trend}
    options = validated(_Options, shape | {"fresh": fresh, "idempotency_key": idempotency_key})
    own = {
        "epsilon": epsilon,
        "where": where,
        "noise": noise,
        "purpose": purpose,
        "project": project,
    }
    sites = _checked(sites)
    levels = _shared_levels(sites, options)
    curves = _gather(sites, options, own)
    if options.by is None:
        risks = _on_common_edges(curves)
        contrasts = logrank_contrasts(risks, len(risks[0].events), options.trend)
    else:
        risks = [_table(curve).risk_table().risks() for curve in curves]
        within = (logrank_contrasts([r], len(r.events) // levels, options.trend) for r in risks)
        contrasts = reduce(add, within)
    stratified = bool(options.by or options.strata)
    test = logrank_result(contrasts, options.alpha, options.trend, stratified)
    return _combined(test, curves, () if options.by else _horizon_notes(sites))


def _checked(sites: Sequence[Dataset]) -> Sequence[Dataset]:
    if not isinstance(sites, Sequence) or not all(isinstance(site, Dataset) for site in sites):
        raise InvalidRequest('the sites must be datasets, such as gateway.dataset("breast")')
    if not 2 <= len(sites) <= MAX_SITES or len(set(sites)) < len(sites):
        raise InvalidRequest(f"a test across sites takes from 2 to {MAX_SITES} different datasets")
    return sites


def _shared_levels(sites: Sequence[Dataset], options: _Options) -> int:
    """The number of levels in `by`, once the sites agree on all the levels that they compare."""
    levels = []
    for position, site in enumerate(sites):
        with _naming(position, site):
            factors = crossed(options.strata if options.by is None else [options.by], site.schema)
            levels.append([compared(f) if options.by else f.levels for f in factors.factors])
            if levels[-1] != levels[0]:
                raise InvalidRequest(
                    f"it declares the levels {levels[-1]} where site 1 has {levels[0]}; "
                    "the sites must declare the same levels in the same order"
                )
    return len(levels[0][0]) if options.by else 1


def _common_grid(sites: Sequence[Dataset], method: Method) -> tuple[float, ...]:
    first = sites[0].schema
    for position, site in enumerate(sites):
        with _naming(position, site):
            if site.schema.unit.strip().casefold() != first.unit.strip().casefold():
                raise InvalidRequest(
                    f"its times are in {quoted(site.schema.unit)} and site 1's in "
                    f"{quoted(first.unit)}; the stewards must declare the same unit"
                )
            # Rounding moves events across edges, which would read as a difference in hazard.
            if site.schema.resolution != first.resolution:
                raise InvalidRequest(
                    f"its times have the resolution {site.schema.resolution} and site 1's "
                    f"{first.resolution}; the stewards must record and declare the same one"
                )
    return default_grid(min(site.schema.horizon for site in sites), first.resolution, method)


def _gather(sites: Sequence[Dataset], options: _Options, own: Mapping[str, Any]) -> list[SiteCurve]:
    """Each site's release. None is paid until all that remain have said that they would answer."""
    # As strata, sites keep their own time scales. As groups they must end on common edges, so each
    # is given those that the one before it kept.
    grid = None if options.by else _common_grid(sites, options.method)
    chained = grid is not None and options.method == "bounded"
    key = options.idempotency_key or (secrets.token_hex(8) if options.fresh else None)
    by = [*options.strata, *filter(None, [options.by])]
    shared = {"by": by, "method": options.method, "fresh": options.fresh}
    requests = [
        shared | arguments | {"idempotency_key": key and f"{key}/{position + 1}"}
        for position, arguments in enumerate(_per_site(own, len(sites)))
    ]
    curves: list[SiteCurve] = []
    cleared = False
    for position, (site, request) in enumerate(zip(sites, requests, strict=True)):
        finish = _how_to_finish(key, position)
        advice = finish if curves else ""
        if not cleared and not _replays(position, site, request | {"grid": grid}, advice):
            # A new release will bring new edges, for which no later site has a stored answer.
            unseen = {"fresh": True, "idempotency_key": None} if chained else {}
            for later in range(position + 1, len(sites)):
                _replays(later, sites[later], requests[later] | {"grid": grid} | unseen, advice)
            cleared = True
        with _naming(position, site, finish if curves or key else ""):
            curves.append(site.site_curve(**request, grid=grid))
        if chained:
            grid = _table(curves[-1]).edges[1:]
    return curves


def _per_site(values: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    each = {
        name: value if isinstance(value, list | tuple) else [value] * count
        for name, value in values.items()
    }
    for name, value in each.items():
        if len(value) != count:
            raise InvalidRequest(f"{name} takes one value, or one for each of the {count} sites")
    return [{name: value[site] for name, value in each.items()} for site in range(count)]


def _replays(position: int, site: Dataset, request: Mapping[str, Any], advice: str) -> bool:
    """Whether the site would answer for free. Raises its refusal, if it would refuse."""
    with _naming(position, site, advice):
        quote = site.quote("site_curve", **request)
        quote.require()
    return quote.orders[0].replay


def _how_to_finish(key: str | None, answered: int) -> str:
    again = f"with idempotency_key={key!r}" if key else "as it is"
    paid = "The sites before this one have answered, and been paid. " * bool(answered)
    return f"\n{paid}Repeat the call {again} to finish: a site that has answered is not paid again."


@contextmanager
def _naming(position: int, site: Dataset, advice: str = "") -> Iterator[None]:
    """Raise a site's error as the same kind of error, saying which site it came from."""
    try:
        yield
    except GatewayError as error:
        raise type(error)(f"site {position + 1} ({quoted(site.name)}): {error}{advice}") from None


def _table(release: SiteCurve) -> SiteTable:
    assert isinstance(release.curve, SiteTable)
    return release.curve


def _on_common_edges(curves: Sequence[SiteCurve]) -> list[Risks]:
    edges = np.array(_table(curves[-1]).edges)
    return [_table(curve).risk_table().risks(edges) for curve in curves]


def _horizon_notes(sites: Sequence[Dataset]) -> tuple[str, ...]:
    horizons = {site.schema.horizon for site in sites}
    shortest = f"{min(horizons):g} {sites[0].schema.unit}"
    return (f"The sites were compared up to the shortest horizon, {shortest}.",) * (
        len(horizons) > 1
    )


def _combined(test: TestResult, curves: Sequence[SiteCurve], notes: tuple[str, ...]) -> SitesResult:
    stamps = [{name: getattr(curve, name) for name in Result.model_fields} for curve in curves]
    sites = tuple(SiteRelease(**stamp) for stamp in stamps)
    combined = {
        "test": f"{test.test} across sites",
        "notes": (*test.notes, *notes),
        "replay": all(site.replay for site in sites),
        "practice": any(site.practice for site in sites),
    }
    return SitesResult(**(dict(test) | combined), sites=sites)
