"""The two-sample test on trees of Nelson-Aalen increments: `method="exact"`.

A first round counts who is at risk along the grid. The curve stops while each group is still
surely above its floor, so the floor limits one person's influence and biases nothing.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.hazard_tree import (
    EVERYONE,
    last_edge_reached,
    make_hazard_tree,
    require_grid,
    tree_nodes,
)
from dpsurv_gateway.chains.life_table import Groups
from dpsurv_gateway.chains.risk_sets import require_exact
from dpsurv_gateway.chains.rounds import Rounds
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.estimation.exact_null import (
    DRAWS,
    Verdict,
    draw_noise,
    generator_for,
    simulated_verdict,
)
from dpsurv_gateway.privacy import Noise, NoiseKind, Privacy
from dpsurv_gateway.requests import Finite
from dpsurv_gateway.results import TestResult
from dpsurv_gateway.schema import Public, Schema
from dpsurv_gateway.terms import Factor

# More bins follow a brief difference better, and each doubling adds a level of noise.
MAX_BINS = 16
# The count's share of the budget trades a higher floor against noise in the tree.
COUNT_SHARE = 0.15
# A curve stops before fewer than this share of its group is at risk. Noise grows as 1 / floor.
MIN_SHARE_AT_RISK = 0.25
# The floor lies this many standard deviations under the noisy count: less bias, more noise.
FLOOR_MARGIN = 2.0
# With a smaller floor, a curve is too far from normal to be compared.
MIN_FLOOR = 5

TOO_FEW = (
    "Too few people are at risk to compare the curves at this epsilon, so the test cannot reject; "
    'method="bounded" needs far fewer.'
)


class HazardTree(Public):
    """One group's noisy tree over the first `len(at_risk) - 1` bins of `grid`."""

    grid: Annotated[tuple[Finite, ...], Field(min_length=1, max_length=MAX_BINS)]
    at_risk: Annotated[tuple[Finite, ...], Field(min_length=2)]
    """The noisy number at risk at time 0 and at each edge that the tree covers."""
    floor: Annotated[int, Field(ge=1)]
    nodes: tuple[Finite, ...]
    """Noisy increments of the cumulative hazard, level by level from the leaves."""
    noise: NoiseKind
    scale: Annotated[Finite, Field(gt=0)]

    @model_validator(mode="after")
    def _fits_its_grid(self) -> Self:
        if self.bins > len(self.grid) or len(self.nodes) != len(tree_nodes(self.bins)):
            raise ValueError("the nodes and the numbers at risk do not fit the grid")
        return self

    @property
    def bins(self) -> int:
        return len(self.at_risk) - 1

    def cumulative_hazard(self) -> Floats:
        """The curve at each edge that the tree covers."""
        curve: Floats = _curve_from_nodes(self.bins) @ np.array(self.nodes)
        return curve


def default_grid(horizon: float) -> tuple[float, ...]:
    """Finer near zero, where events crowd when the horizon is generous."""
    return tuple(horizon * (edge / MAX_BINS) ** 2 for edge in range(1, MAX_BINS + 1))


def prepare_two_sample(
    factor: Factor, levels: tuple[int, int], alpha: float, schema: Schema, privacy: Privacy
) -> Callable[[Rounds], TestResult]:
    """Compare two levels of `factor`. They share no person, so each has the whole budget."""
    require_exact(schema)
    if len(set(levels) & set(range(len(factor.levels)))) != 2:
        raise InvalidRequest(f"the groups must be two different levels of {factor.name}")
    groups, grid = Groups((factor,), levels), default_grid(schema.horizon)

    def run(rounds: Rounds) -> TestResult:
        first, second = _release_trees(rounds, grid, groups)
        return compare(first, second, alpha)

    return run


def prepare_site_curve(
    grid: Sequence[float], schema: Schema, privacy: Privacy
) -> Callable[[Rounds], HazardTree]:
    """One site's tree. A grid of more than `MAX_BINS` edges is thinned evenly."""
    require_exact(schema)
    require_grid(grid, schema.horizon)
    stride = -(-len(grid) // MAX_BINS)
    thinned = tuple(grid[::-stride][::-1])
    return lambda rounds: _release_trees(rounds, thinned, EVERYONE)[0]


def compare(first: HazardTree, second: HazardTree, alpha: float) -> TestResult:
    """Test the largest distance between two curves, over the edges that both cover."""
    if first.grid != second.grid:
        raise InvalidRequest("the two curves are on different grids; ask both sites for the same")
    bins = min(first.bins, second.bins)
    distances = np.abs(first.cumulative_hazard()[:bins] - second.cumulative_hazard()[:bins])
    comparable = min(first.floor, second.floor) >= MIN_FLOOR
    statistic = float(distances.max()) if comparable else 0.0
    verdict = Verdict(0.0, 1.0)
    if comparable:
        null = _null_distances((first, second), bins, generator_for(statistic))
        verdict = simulated_verdict(statistic, null, alpha)
    return TestResult(
        test="Two-sample cumulative-hazard test",
        method="exact",
        reject=statistic > verdict.threshold,
        statistic=statistic,
        threshold=verdict.threshold,
        p_value=verdict.p_value,
        alpha=alpha,
        ties="Breslow",
        grid=f"{len(first.grid)} bins to {first.grid[-1]:g}, used while enough people are at risk",
        null_hypothesis="equal cumulative hazards in both groups",
        notes=() if comparable else (TOO_FEW,),
    )


def _release_trees(rounds: Rounds, grid: tuple[float, ...], groups: Groups) -> list[HazardTree]:
    counts = rounds.sum(last_edge_reached(grid, groups), COUNT_SHARE)
    at_risk = np.cumsum(counts.blocks[0].reshape(len(groups), -1)[:, ::-1], axis=1)[:, ::-1]
    cells_summed = np.arange(len(grid) + 1, 0, -1)
    surely = at_risk - FLOOR_MARGIN * np.sqrt(cells_summed * counts.noise.variance)
    enough = surely >= np.maximum(MIN_SHARE_AT_RISK * at_risk[:, :1], MIN_FLOOR)
    bins = 1 + int(np.flatnonzero(enough.all(axis=0)[1:]).max(initial=0))
    floors = [max(1, int(count)) for count in surely[:, bins]]
    trees = make_hazard_tree(*rounds.space, grid[:bins], floors, rounds.privacy.norm, groups)
    nodes, noise = rounds.release(trees, 1 - COUNT_SHARE)
    return [
        HazardTree(
            grid=grid,
            at_risk=counted[: bins + 1].tolist(),
            floor=floor,
            nodes=(tree / floor).tolist(),
            noise=noise.kind,
            scale=noise.scale / floor,
        )
        for counted, floor, tree in zip(at_risk, floors, np.split(nodes, len(floors)), strict=True)
    ]


def _null_distances(trees: Sequence[HazardTree], bins: int, rng: np.random.Generator) -> Floats:
    """Draws of the statistic when both groups have one hazard: sampling error plus noise."""
    # Counting those at risk at the end of each bin overstates the variance, never understates it.
    at_risk = np.array([np.maximum(tree.at_risk[1 : bins + 1], tree.floor) for tree in trees])
    increments = [np.diff(tree.cumulative_hazard()[:bins], prepend=0) for tree in trees]
    pooled = np.average(increments, axis=0, weights=at_risk)
    # Summing before making it monotone lets the noise in neighbouring increments cancel.
    variance = np.maximum.accumulate(np.cumsum(pooled * (1 / at_risk).sum(axis=0)).clip(0))
    steps = np.sqrt(np.diff(variance, prepend=0))[:, None] * rng.standard_normal((bins, DRAWS))
    difference = steps.cumsum(axis=0)
    for tree in trees:
        noise = draw_noise(Noise(tree.noise, tree.scale), (len(tree.nodes), DRAWS), rng)
        difference += _curve_from_nodes(tree.bins)[:bins] @ noise
    largest: Floats = np.abs(difference).max(axis=0)
    return largest


@cache
def _curve_from_nodes(bins: int) -> Floats:
    """The least-squares map from a tree's noisy nodes to the curve at each edge."""
    return np.cumsum(np.linalg.pinv(tree_nodes(bins)), axis=0)
