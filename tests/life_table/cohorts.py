"""Cohorts with a known truth, for the tests of this folder."""

import numpy as np

from dpsurv_gateway.chains.cohort import Cohort, People, cohort_space
from dpsurv_gateway.chains.rounds import make_rounds
from dpsurv_gateway.practice import sandbox
from dpsurv_gateway.privacy import Privacy
from dpsurv_gateway.schema import Category, Number, Schema

NO_NOISE = 1_000_000
COLUMNS = {
    "arm": Category(levels=("a", "b")),
    "dose": Category(levels=("low", "mid", "high")),
    "sex": Category(levels=("f", "m")),
    "age": Number(bounds=(0, 100)),
}


def schema(**declared):
    return Schema(**{"max_people": 100_000, "horizon": 1, "columns": COLUMNS} | declared)


def weibull(declared, n, seed=0, ratio=1.0, shape=1.0, censoring=(0.3, 0.3)):
    """Follow-up ends at time 1, where arm a's cumulative hazard is 1 and arm b's is `ratio`."""
    rng, arm = np.random.default_rng(seed), np.arange(n) % 2
    death = (rng.standard_exponential(n) / ratio**arm) ** (1 / shape)
    censor = np.minimum(rng.standard_exponential(n) / np.take(censoring, arm), 1)
    columns = {"arm": arm, "dose": np.arange(n) % 3, "sex": np.arange(n) // 6 % 2}
    columns["age"] = rng.uniform(0, 100, n)
    return People.from_arrays(declared, np.minimum(death, censor), death <= censor, columns)


def tied_columns():
    """600 people in whole units of time, by formula, so that R can be given the same ones."""
    i = np.arange(600)
    dose, sex = i % 3, i // 3 % 2
    time = 1 + (i * 37 % 101 * (4 + dose + 2 * sex)) // 40
    return time, i * 7 % 10 < 7, {"dose": dose, "sex": sex}


def tied(rows=slice(None), entry=None, **declared):
    time, event, columns = tied_columns()
    declared = schema(horizon=25, resolution=1, delayed_entry=entry is not None, **declared)
    columns = {name: values[rows] for name, values in columns.items()}
    return sandbox(declared, People.from_arrays(declared, time[rows], event[rows], columns, entry))


def in_rounds(declared, people, epsilon, drive):
    measurement = make_rounds(*cohort_space(declared), Privacy("laplace", epsilon), drive)
    return measurement(Cohort(people))
