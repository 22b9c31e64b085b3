"""Each person's part in the baseline table: one block of total mass 1 for each variable."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from dpsurv_gateway.arrays import Floats, Integers
from dpsurv_gateway.chains.bounded_sum import Block, Summand
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.chains.covariates import design, level_codes
from dpsurv_gateway.schema import Schema
from dpsurv_gateway.terms import Factor, Quantity, Term

MOMENT_CELLS = 3


def baseline_table(
    variables: Sequence[Quantity | Factor], by: Factor | None, schema: Schema, norm: Literal[1, 2]
) -> Summand:
    """Blocks for status, follow-up and each of `variables`, each laid out group by group.

    Status has a cell for each code. A number, scaled to u in [0, 1], has the cells (1 - u)^2,
    2u(1 - u) and u^2, which give its count, mean and variance for the price of a count. A factor
    has a cell for each level. A variable's last cell, and the last group of `by`, hold the people
    whose value is missing.
    """
    groups = len(by.levels) + 1 if by else 1
    widths = [3 if schema.competing_risks else 2, MOMENT_CELLS]
    widths += [1 + (len(v.levels) if isinstance(v, Factor) else MOMENT_CELLS) for v in variables]

    def blocks(people: People) -> list[Block]:
        group = _level_or_missing(people, by) if by else np.zeros(len(people), np.intp)
        one = np.ones((1, len(people)))
        follow_up = people.time if people.entry is None else people.time - people.entry
        parts = [
            Block(one, group * widths[0] + np.minimum(people.status, widths[0] - 1)),
            Block(_moment_cells(follow_up / schema.horizon), group * widths[1]),
        ]
        for variable, width in zip(variables, widths[2:], strict=True):
            if isinstance(variable, Factor):
                parts.append(Block(one, group * width + _level_or_missing(people, variable)))
            else:
                parts.append(Block(_number_cells(people, variable), group * width))
        return parts

    sizes = tuple(groups * width for width in widths)
    return Summand(blocks, sizes, len(widths) ** (1 / norm), MOMENT_CELLS * len(widths))


def _level_or_missing(people: People, factor: Factor) -> Integers:
    return np.where(people.known(factor.column), level_codes(people, factor), len(factor.levels))


def _moment_cells(unit: Floats) -> Floats:
    rest = 1 - unit
    return np.stack((rest * rest, 2 * unit * rest, unit * unit))


def _number_cells(people: People, quantity: Quantity) -> Floats:
    low, high = quantity.bounds
    known = people.known(quantity.column)
    unit = (design(people, [Term(quantity)])[0] - low) / (high - low)
    return np.vstack((_moment_cells(unit) * known, ~known))
