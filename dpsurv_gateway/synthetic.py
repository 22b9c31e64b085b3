"""Synthetic people, made from a public schema and an analyst's assumptions alone."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dpsurv_gateway.arrays import Floats
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.chains.covariates import design
from dpsurv_gateway.errors import InvalidRequest, quoted
from dpsurv_gateway.schema import COMPETING, EVENT, Category, Public, Schema
from dpsurv_gateway.terms import parse_terms

MAX_PEOPLE = 10_000_000
DEFAULT_PEOPLE = 5_000
# Follow-up that ends early, as a rate per horizon: about a quarter of people by the end.
_DROPOUT = 0.3
# Where competing risks are declared, their rate per horizon.
_COMPETING = 0.2
# Numbers are symmetric betas between their bounds, by default with this SD as a share of the range.
_SPREAD = 1 / 6
_CALIBRATION_PEOPLE = 20_000

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Assumptions(Public):
    """What an analyst expects of the cohort."""

    people: int | None = Field(None, ge=1, le=MAX_PEOPLE, description="People in the cohort.")
    event_rate: float = Field(0.4, ge=0.001, le=0.99, description="The share with an event.")
    hazard_ratios: dict[str, Positive] = Field(
        {}, description="The true hazard ratio of a term, per unit; 1 for any other."
    )
    shares: dict[str, tuple[Positive, ...]] = Field(
        {}, description="The relative size of each level of a column; equal for any other."
    )
    sds: dict[str, Positive] = Field(
        {}, description="The standard deviation of a number; a sixth of its range for any other."
    )


class Population:
    """Independent columns and proportional hazards on a constant baseline."""

    def __init__(self, schema: Schema, assumptions: Assumptions) -> None:
        self._schema = schema
        self._shares = assumptions.shares
        self.size = assumptions.people or min(DEFAULT_PEOPLE, schema.max_people)
        if self.size > schema.max_people:
            raise InvalidRequest(f"people: the registry holds at most {schema.max_people:,}")
        for name, shares in self._shares.items():
            declared = schema.column(name)
            if not isinstance(declared, Category) or len(declared.levels) != len(shares):
                raise InvalidRequest(f"shares: give one number for each level of {quoted(name)}")
        self._spreads = {name: _spread(schema, name, sd) for name, sd in assumptions.sds.items()}
        self._terms = parse_terms(assumptions.hazard_ratios, schema)
        if len(self._terms) != len(assumptions.hazard_ratios):
            raise InvalidRequest("hazard_ratios: name one level at a time, as in stage[III]")
        self._beta = np.log(list(assumptions.hazard_ratios.values()))
        # Each person has an event if the baseline is above a threshold of their own, so the
        # baseline that gives the event rate is a quantile of those thresholds.
        _, death, other, _, entry = self._times(np.random.default_rng(0), _CALIBRATION_PEOPLE)
        self._baseline = np.quantile(death / (other - entry), assumptions.event_rate)

    def draw(self, rng: np.random.Generator) -> People:
        columns, death, other, competes, entry = self._times(rng, self.size)
        death = entry + death / self._baseline
        status = np.where(death <= other, EVENT, competes * COMPETING)
        time = np.minimum(death, other) * self._schema.horizon
        if step := self._schema.resolution:
            time = np.minimum(np.ceil(time / step) * step, self._schema.horizon)
        start = entry * self._schema.horizon if self._schema.delayed_entry else None
        return People.from_arrays(self._schema, time, status, columns, start)

    def _times(
        self, rng: np.random.Generator, n: int
    ) -> tuple[dict[str, NDArray[Any]], Floats, Floats, NDArray[np.bool_], Floats]:
        """Columns, the wait for the event at baseline 1, any other exit, its kind, and entry."""
        columns = {name: self._column(name, rng, n) for name in self._schema.columns}
        present = People.from_arrays(self._schema, np.zeros(n), np.zeros(n), columns)
        centre = np.array([sum(term.bounds) / 2 for term in self._terms])
        log_risk = self._beta @ design(present, self._terms) - self._beta @ centre
        death = rng.standard_exponential(n) / np.exp(np.clip(log_risk, -30, 30))
        entry = rng.uniform(0, 0.25 * self._schema.delayed_entry, n)
        competing = _COMPETING * self._schema.competing_risks
        other = entry + rng.standard_exponential(n) / (_DROPOUT + competing)
        competes = (other < 1) & (rng.random(n) < competing / (_DROPOUT + competing))
        return columns, death, np.minimum(other, 1.0), competes, entry

    def _column(self, name: str, rng: np.random.Generator, n: int) -> NDArray[Any]:
        declared = self._schema.columns[name]
        if isinstance(declared, Category):
            shares = np.array(self._shares.get(name, [1.0] * len(declared.levels)))
            return rng.choice(len(shares), n, p=shares / shares.sum())
        low, high = declared.bounds
        bell = (0.25 / self._spreads.get(name, _SPREAD) ** 2 - 1) / 2
        return low + (high - low) * rng.beta(bell, bell, n)


def _spread(schema: Schema, name: str, sd: float) -> float:
    declared = schema.column(name)
    spread = np.nan if isinstance(declared, Category) else sd / float(np.ptp(declared.bounds))
    if not 1e-6 < spread < 0.5:
        raise InvalidRequest(
            f"sds: {quoted(name)} must be a number, with an SD under half its range"
        )
    return spread
