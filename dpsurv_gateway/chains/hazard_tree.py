"""The Nelson-Aalen curve as a binary tree of increments. docs/proofs.md proves the map."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
from opendp.domains import atom_domain, vector_domain
from opendp.metrics import l1_distance, l2_distance
from opendp.mod import Domain, Metric, Transformation, _PartialConstructor
from opendp.transformations import make_user_transformation

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.bounded_sum import Block, Summand
from dpsurv_gateway.chains.cohort import People, schema_of
from dpsurv_gateway.chains.life_table import Groups
from dpsurv_gateway.chains.risk_sets import RiskSets, guarded, require_exact, stability
from dpsurv_gateway.errors import InvalidRequest

MAX_EDGES = 1024
EVERYONE = Groups()


def require_grid(grid: Sequence[float], horizon: float) -> None:
    """A grid is the right edges of its bins. The first bin starts at 0 and includes it."""
    rising = all(left < right for left, right in pairwise((0, *grid)))
    if not (1 <= len(grid) <= MAX_EDGES and rising and grid[-1] <= horizon):
        raise InvalidRequest(
            f"the grid needs from 1 to {MAX_EDGES} rising times, above 0 and up to the horizon "
            f"of {horizon:g}"
        )


def tree_levels(bins: int) -> int:
    """The root is left out, unless it is the only leaf: its two children say as much."""
    return max(1, (bins - 1).bit_length())


def tree_nodes(bins: int) -> Floats:
    """The (nodes, bins) matrix of which bins each node covers, from the leaves upward."""
    owners = [np.arange(bins) >> level for level in range(tree_levels(bins))]
    return np.concatenate([np.eye(owner[-1] + 1)[:, owner] for owner in owners])


def make_hazard_tree(
    input_domain: Domain,
    input_metric: Metric,
    grid: Sequence[float],
    floors: Sequence[int],
    norm: Literal[1, 2],
    groups: Groups = EVERYONE,
) -> Transformation:
    """For each group in turn, with its floor m: each node's sum of m / max(at risk, m) over events.

    Divided by m, a node is the Nelson-Aalen increment over its bins, if m or more are at risk.
    A competing event is a censoring.

    Stability: for each person, 3 x levels in L1 or sqrt(5 x levels) in L2, plus rounding.
    A person moves their own group's tree alone, so further groups cost nothing.
    """
    schema = schema_of(input_domain, input_metric)
    require_exact(schema)
    require_grid(grid, schema.horizon)
    if len(floors) != len(groups) or not all(1 <= m < 2**53 and m == int(m) for m in floors):
        raise InvalidRequest("give each group one floor, a whole number from 1")
    edges, floors = np.array(grid, np.float64), tuple(floors)
    nodes, levels = tree_nodes(len(grid)), tree_levels(len(grid))

    def trees(people: People) -> Floats:
        sets = RiskSets(people, (), schema.horizon)
        bins = np.searchsorted(edges, sets.times)
        cells, counted = groups.place(people)
        result = []
        for cell, floor in enumerate(floors):
            member = counted & (cells == cell)
            at_risk = np.maximum(sets.at_risk(member & sets.included), floor)
            increments = sets.exits(member & sets.event) * floor / at_risk
            result.append(nodes @ np.bincount(bins, increments, len(edges) + 1)[:-1])
        return np.concatenate(result)

    return make_user_transformation(
        input_domain,
        input_metric,
        vector_domain(atom_domain(T="f64", nan=False), size=len(floors) * len(nodes)),
        l1_distance(T="f64") if norm == 1 else l2_distance(T="f64"),
        guarded(schema, trees),
        stability(schema, 3 * levels if norm == 1 else math.sqrt(5 * levels), levels),
    )


def then_hazard_tree(
    grid: Sequence[float], floors: Sequence[int], norm: Literal[1, 2], groups: Groups = EVERYONE
) -> _PartialConstructor:
    """`make_hazard_tree`, for chaining with `>>`."""
    return _PartialConstructor(
        lambda domain, metric: make_hazard_tree(domain, metric, grid, floors, norm, groups)
    )


def last_edge_reached(grid: Sequence[float], groups: Groups) -> Summand:
    """For each group, a count of people by how many edges of the grid they were at risk at."""

    def blocks(people: People) -> list[Block]:
        reached = np.searchsorted(grid, people.time, side="right")
        cells, counted = groups.place(people)
        return [Block(counted[None].astype(np.float64), cells * (len(grid) + 1) + reached)]

    return Summand(blocks, (len(groups) * (len(grid) + 1),))
