"""Simulated registries with a known truth: the validity grid and the two power designs."""

from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter

import numpy as np
from scipy.optimize import brentq

from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.schema import COMPETING, EVENT, Category, Number, Schema
from tests.real_data import NAMES, real_set

ARM = Category(levels=("control", "treated"))
ARM_TERM = "arm[treated]"
TARGET_SHARE = 0.7  # of the events, when there are competing risks
DELTA = 1e-6


@dataclass(frozen=True)
class Cell:
    """One scenario of the validity grid. The model's terms are the arm and `terms - 1` numbers."""

    name: str
    n: int
    epsilon: float
    delta: float | None = None
    shape: float = 1.0
    events: float = 0.5
    censoring: str = "same"  # or "tenfold" between arms, or by a "covariate"
    follow_up: float = 120.0
    whole_units: bool = False
    treated: float = 0.5
    terms: int = 3
    skewed: bool = False
    far: bool = False  # true coefficients far from 0
    wide: float = 1.0  # how many times too wide the declared bounds and horizon are
    delayed_entry: bool = False
    competing: bool = False

    @property
    def numbers(self):
        return [f"x{k}" for k in range(1, self.terms)]

    @property
    def beta(self):
        """The true coefficients."""
        slopes = {x: 0.5 * (-1) ** k / max(1, k) for k, x in enumerate(self.numbers)}
        return {term: self.far * value for term, value in ({ARM_TERM: 1.0} | slopes).items()}

    @property
    def effect(self):
        """The log hazard ratio at which power is measured: 6 ordinary standard errors."""
        return min(6 / np.sqrt(self.n * self.events * self.treated * (1 - self.treated)), 2.5)

    @property
    def schema(self):
        low, high = (0.0, 12.0) if self.skewed else (-3.0, 3.0)
        numbers = dict.fromkeys(self.numbers, Number(bounds=(low * self.wide, high * self.wide)))
        return Schema(
            max_people=2 * self.n,
            horizon=self.follow_up * self.wide,
            resolution=1 if self.whole_units else None,
            delayed_entry=self.delayed_entry,
            competing_risks=self.competing,
            columns={"arm": ARM} | numbers,
        )

    def groups_only(self):
        """The same scenario where only the arm can matter, for group tests and curves."""
        return replace(self, far=False, terms=2 if self.censoring == "covariate" else 1)

    def survival(self, time, effect=0.0):
        """True survival in a `groups_only` scenario, in the arm with this log hazard ratio."""
        time = np.floor(time) + 1 if self.whole_units else np.asarray(time)
        return np.exp(-_baseline(self) * (time / self.follow_up) ** self.shape * np.exp(effect))

    def draw(self, rng, effect=0.0):
        """People whose arm has the true coefficient plus `effect`."""
        columns, death, censor, entry = self._times(rng, self.n, _baseline(self), effect)
        time = np.minimum(death, censor)
        status = (death <= censor) * EVENT
        if self.competing:
            status[(rng.random(self.n) > TARGET_SHARE) & (status == EVENT)] = COMPETING
        time = np.floor(time) if self.whole_units else time
        return People.from_arrays(self.schema, time, status, columns, entry)

    def _times(self, rng, n, baseline, effect):
        arm = rng.random(n) < self.treated
        x = rng.standard_normal((self.terms - 1, n))
        if self.skewed:  # log-normal, from normals with correlation 0.5
            x = np.minimum(np.exp(0.7 * (x + rng.standard_normal(n)) / np.sqrt(2)), 12)
        else:
            x = np.clip(x, -3, 3)
        slope, *slopes = self.beta.values()
        risk = baseline * np.exp((slope + effect) * arm + np.array(slopes) @ x)
        death = (rng.standard_exponential(n) / risk) ** (1 / self.shape)
        rate = 0.3
        if self.censoring == "tenfold":
            rate = np.where(arm, 3.0, 0.3)
        elif self.censoring == "covariate":
            rate = 0.7 * np.exp(x[0] - x[0].mean())
        censor = np.minimum(rng.standard_exponential(n) / rate, 1.0) * self.follow_up
        entry = None
        if self.delayed_entry:
            entry = np.maximum(rng.uniform(-0.2, 0.4, n), 0) * self.follow_up
        columns = {"arm": arm} | dict(zip(self.numbers, x, strict=True))
        return columns, death * self.follow_up, censor, entry


@cache
def _baseline(cell):
    """The cumulative hazard at the end of follow-up that gives the cell's share of events."""

    def excess(log_baseline):
        _, death, censor, _ = cell._times(np.random.default_rng(0), 20_000, np.exp(log_baseline), 0)
        return np.mean(death <= censor) - cell.events

    return np.exp(brentq(excess, -12, 8, xtol=1e-3))


@dataclass(frozen=True)
class Shuffled:
    """A real data set whose treatment is shuffled, so that it has no effect."""

    name: str
    epsilon: float = 1.0
    delta: float | None = None
    delayed_entry = False
    effect = None

    @property
    def numbers(self):
        return list(real_set(self.name).schema.columns)[1:]

    @property
    def beta(self):
        return {ARM_TERM: 0.0}

    @property
    def schema(self):
        declared = real_set(self.name).schema
        others = {name: declared.columns[name] for name in self.numbers}
        return declared.model_copy(update={"columns": {"arm": ARM} | others})

    def groups_only(self):
        return self

    def draw(self, rng, effect=0.0):
        people = _real_people(self.name)
        arm = rng.permutation(people.columns[real_set(self.name).treatment])
        return replace(people, columns={**people.columns, "arm": arm})


@cache
def _real_people(name):
    return real_set(name).people


GRID = [
    Cell("small", 200, 1, terms=1),
    Cell("small-poor", 200, 0.1, DELTA, shape=2.5, events=0.9, terms=2),
    Cell("small-rich", 200, 5, DELTA, shape=0.4, far=True),
    Cell("typical", 2_000, 1, far=True),
    Cell("tenfold", 2_000, 1, DELTA, shape=0.4, events=0.4, censoring="tenfold"),
    Cell("tenfold-rich", 10_000, 5, shape=2.5, events=0.3, censoring="tenfold", terms=2),
    Cell("covariate-censoring", 4_000, 1, censoring="covariate", far=True),
    Cell("rare-events", 4_000, 0.5, DELTA, events=0.05),
    Cell("heavy-ties", 3_000, 2, shape=0.4, events=0.9, follow_up=24, whole_units=True),
    Cell("months", 3_000, 1, DELTA, whole_units=True, far=True),
    Cell("minority", 3_000, 1, treated=0.05, censoring="tenfold", terms=2),
    Cell("ten-skewed", 3_000, 1, DELTA, terms=10, skewed=True, far=True),
    Cell("too-wide", 2_000, 1, wide=5, far=True),
    Cell("delayed-entry", 3_000, 1, delayed_entry=True, far=True),
    Cell("large-poor", 10_000, 0.1, shape=2.5, terms=2),
    Cell(
        "large",
        200_000,
        1,
        DELTA,
        censoring="covariate",
        follow_up=3650,
        whole_units=True,
        terms=2,
        far=True,
    ),
    *(Shuffled(name, delta=DELTA if k % 2 else None) for k, name in enumerate(NAMES)),
]


def in_strata(cell, rng, effect):
    """Two strata that differ in their hazard's level and shape, and in whom they treat."""
    if isinstance(cell, Shuffled):
        people = cell.draw(rng)
        values = people.columns[cell.numbers[0]]
        stratum = values > np.median(values)
    else:
        half = replace(cell, n=cell.n // 2)
        other = replace(half, shape=cell.shape * 1.5, events=cell.events / 2)
        parts = half.draw(rng, effect), replace(other, treated=cell.treated / 2).draw(rng, effect)

        def both(read):
            return None if read(parts[0]) is None else np.concatenate([read(p) for p in parts])

        people = People(
            *(both(attrgetter(field)) for field in ("time", "status", "entry")),
            {"arm": both(lambda part: part.columns["arm"])},
            both(attrgetter("included")),
        )
        stratum = np.arange(len(people)) >= half.n
    declared = {"arm": ARM, "stratum": Category(levels=("first", "second"))}
    columns = {"arm": people.columns["arm"], "stratum": stratum.astype(np.int16)}
    return cell.schema.model_copy(update={"columns": declared}), replace(people, columns=columns)


def in_three_arms(cell, rng, effect):
    """The control arm is split at random, and the treated arm comes last."""
    people = cell.draw(rng, effect)
    arm = np.where(people.columns["arm"], 2, rng.random(len(people)) < 0.3).astype(np.int16)
    declared = {"arm": Category(levels=("control", "sham", "treated"))}
    schema = cell.schema.model_copy(update={"columns": declared})
    return schema, replace(people, columns={"arm": arm})


def _unit_follow_up(schema, rng, hazard, columns):
    death = rng.standard_exponential(len(hazard)) / hazard
    censor = np.minimum(rng.standard_exponential(len(hazard)) / 0.3, 1.0)
    return schema, People.from_arrays(schema, np.minimum(death, censor), death <= censor, columns)


def design_p(rng, n, beta):
    """Three covariates uniform on +-1/sqrt(3), baseline hazard 1, censoring Exp(0.3), horizon 1."""
    edge = 3**-0.5
    x = rng.uniform(-edge, edge, (3, n))
    columns = dict(zip(("x1", "x2", "x3"), x, strict=True))
    declared = dict.fromkeys(columns, Number(bounds=(-edge, edge)))
    schema = Schema(max_people=2 * n, horizon=1, columns=declared)
    return _unit_follow_up(schema, rng, np.exp(np.asarray(beta) @ x), columns)


def design_g(rng, n, hazard_ratio=1.3):
    """Two equal groups with hazards 1 and `hazard_ratio`, followed as in `design_p`."""
    arm = np.arange(n) % 2
    schema = Schema(max_people=2 * n, horizon=1, columns={"arm": ARM})
    return _unit_follow_up(schema, rng, hazard_ratio**arm, {"arm": arm})
