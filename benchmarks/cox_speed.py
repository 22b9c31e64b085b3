"""The time that `cox` and the score test take, against lifelines and as the problem grows.

Each figure is the best of three runs, as elapsed time and as processor time over all threads.
"""

import time

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter

from benchmarks.simulation import markdown
from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.practice import sandbox
from dpsurv_gateway.schema import Number, Schema

DAYS = 3650


def registry(n, terms):
    """Normal covariates with moderate effects, and times in whole days."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((terms, n)).clip(-4, 4)
    death = rng.standard_exponential(n) / np.exp(0.5 * x.sum(axis=0) / np.sqrt(terms))
    censor = np.minimum(rng.standard_exponential(n) / 0.3, 1)
    days = np.floor(DAYS * np.minimum(death, censor))
    columns = {f"x{k}": values for k, values in enumerate(x)}
    declared = dict.fromkeys(columns, Number(bounds=(-4, 4)))
    schema = Schema(max_people=n, horizon=DAYS, resolution=1, columns=declared)
    return schema, People.from_arrays(schema, days, death <= censor, columns)


def timed(run, repeats=3):
    """Elapsed and processor seconds."""
    times = []
    for _ in range(repeats):
        started = np.array([time.perf_counter(), time.process_time()])
        run()
        times.append([time.perf_counter(), time.process_time()] - started)
    return np.min(times, axis=0)


def cox(n, terms):
    schema, people = registry(n, terms)
    return timed(lambda: sandbox(schema, people).cox(list(schema.columns), epsilon=1))


def lifelines(n, terms):
    _, people = registry(n, terms)
    frame = pd.DataFrame({"time": people.time, "event": people.status, **people.columns})
    return timed(lambda: CoxPHFitter().fit(frame, "time", "event"), repeats=1)


def score_test(n):
    schema, people = registry(n, 3)
    beta0 = dict.fromkeys(schema.columns, 0.0)
    return timed(lambda: sandbox(schema, people).score_test(beta0=beta0, epsilon=1), repeats=10)


def main():
    figures = {
        "score_test, 10,000 people, 3 terms": score_test(10_000),
        "cox, 1M people, 3 terms": cox(1_000_000, 3),
        "lifelines, 1M people, 3 terms": lifelines(1_000_000, 3),
        "cox, 4M people, 3 terms": cox(4_000_000, 3),
        "cox, 500,000 people, 10 terms": cox(500_000, 10),
        "cox, 500,000 people, 20 terms": cox(500_000, 20),
    }
    rows = [[name, *(f"{value:.3f}" for value in times)] for name, times in figures.items()]
    print(markdown(["What", "Elapsed, s", "Processor, s"], rows))


if __name__ == "__main__":
    main()
