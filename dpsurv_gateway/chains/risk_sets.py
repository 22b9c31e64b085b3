"""Sums over risk sets, and what every `method="exact"` transformation built on them shares."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from dpsurv_gateway.arrays import Flags, Floats
from dpsurv_gateway.chains.cohort import Cohort, People
from dpsurv_gateway.errors import InvalidRequest
from dpsurv_gateway.schema import EVENT, Schema

# The bound on rounding grows as max_people squared, and past this it dwarfs every sensitivity.
MAX_PEOPLE = 10**9

T = TypeVar("T")


class RiskSets:
    """Who is at risk and who has an event, at each distinct time from the last to the first.

    Every row is sorted and summed, included or not, so a filter never changes the work.
    """

    def __init__(self, people: People, columns: Iterable[str], horizon: float) -> None:
        self.included: Flags = people.complete_in(columns).included & (people.time >= 0)
        self.event: Flags = self.included & (people.status == EVENT) & (people.time <= horizon)
        negated, self._slot = np.unique(-np.fmin(people.time, horizon), return_inverse=True)
        self.times: Floats = -negated

    def exits(self, values: Floats | Flags) -> Floats:
        """The sum of each person's value over those who leave at each time."""
        return np.bincount(self._slot, values, len(self.times)).astype(np.float64, copy=False)

    def at_risk(self, values: Floats | Flags) -> Floats:
        """The sum of each person's value over those who leave at each time or later."""
        return np.cumsum(self.exits(values))


def require_exact(schema: Schema) -> None:
    """Refuse a dataset for which the proofs of the exact statistics fail."""
    if schema.delayed_entry:
        raise InvalidRequest(
            'method="exact" cannot be used on a dataset with delayed entry, where one person can '
            'move its statistics without limit; use method="bounded"'
        )
    if not 1 <= schema.max_people <= MAX_PEOPLE:
        raise InvalidRequest(
            f'method="exact" needs max_people from 1 to {MAX_PEOPLE:,}; use method="bounded"'
        )


def guarded(schema: Schema, statistic: Callable[[People], T]) -> Callable[[Cohort], T]:
    """`statistic` as a transformation's function. OpenDP itself does not check the domain."""

    def function(cohort: Cohort) -> T:
        if len(cohort.people) > schema.max_people:
            raise ValueError("the cohort is outside the input domain: more rows than max_people")
        # A floating-point warning would tell of someone's values.
        with np.errstate(all="ignore"):
            return statistic(cohort.people)

    return function


def stability(schema: Schema, per_person: float, largest_term: float) -> Callable[[int], float]:
    """The map of a sum over events, each at most `largest_term`, computed in float64.

    `per_person` bounds one person's effect in ideal arithmetic. Rounding is added once for each
    side, even at distance 0, where the order of rows can differ. docs/proofs.md derives it.
    """
    relative = (schema.max_people + 2**21) * 2.0**-53
    rounding = 16 * schema.max_people * relative * largest_term
    return lambda d_in: d_in * per_person * (1 + relative) + 2 * rounding
