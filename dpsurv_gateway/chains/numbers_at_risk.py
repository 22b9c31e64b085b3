"""Each person's part in an at-risk table: the last of a few times at which they were followed."""

from typing import Literal

import numpy as np

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.bounded_sum import Block, Summand
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.chains.life_table import Groups


def at_risk_summand(
    groups: Groups, times: Floats, norm: Literal[1, 2], delayed_entry: bool
) -> Summand:
    """For each group, exits from each of `times` to the next; with delayed entry, entries too.

    `times` start at 0. Summed from the end, exits less entries are the numbers at risk. Whoever
    enters at 0 is at risk at 0, and so has no entry to count.
    """

    def blocks(people: People) -> list[Block]:
        cell, counted = groups.place(people)

        def block(moments: Floats, present: Floats) -> Block:
            reached = np.zeros(len(people), np.int8)
            for time in times[1:]:
                reached += moments >= time
            return Block(present[None], cell * len(times) + reached.astype(np.intp))

        mass = counted.astype(np.float64)
        if not delayed_entry:
            return [block(people.time, mass)]
        entry = np.zeros(len(people)) if people.entry is None else people.entry
        return [block(people.time, mass), block(entry, mass * (entry > 0))]

    parts = 1 + delayed_entry
    return Summand(blocks, (len(groups) * len(times),) * parts, parts ** (1 / norm))
