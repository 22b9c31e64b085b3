"""Private Kaplan-Meier curves against lifelines' on four real data sets.

The exit status is 1 if the median error passes 0.015 in a group of 1,000 people or more.
"""

import argparse
import sys

import numpy as np
from lifelines import KaplanMeierFitter

from benchmarks.scenarios import DELTA
from benchmarks.simulation import markdown
from dpsurv_gateway.practice import sandbox
from tests.real_data import NAMES, real_set

MAX_ERROR, LARGE_GROUP = 0.015, 1000


def errors(name, runs):
    """For each group: its size, and at quarter and half follow-up the error and relative width."""
    real = real_set(name)
    times = real.frame.time.max() * np.array([0.25, 0.5])
    dataset = sandbox(real.schema, real.people, DELTA)
    releases = (dataset.kaplan_meier(real.treatment, epsilon=1).at(times) for _ in range(runs))
    private = np.array([r.select("survival", "lower", "upper").to_numpy() for r in releases])
    for code, level in enumerate(real.schema.columns[real.treatment].levels):
        group = real.frame[real.frame[real.treatment] == code]
        fit = KaplanMeierFitter().fit(group.time, group.event)
        width = np.diff(fit.confidence_interval_.asof(times).to_numpy())[:, 0]
        survival, lower, upper = np.moveaxis(private[:, 2 * code : 2 * code + 2], -1, 0)
        error = np.median(np.abs(survival - fit.predict(times).to_numpy()), axis=0)
        yield f"{real.treatment} = {level}", len(group), error, np.median(upper - lower, 0) / width


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs = parser.parse_args().runs
    rows, passed = [], True
    for name in NAMES:
        for group, size, error, width in errors(name, runs):
            passed &= size < LARGE_GROUP or error.max() < MAX_ERROR
            figures = [*(f"{e:.4f}" for e in error), *(f"{w:.2f}" for w in width)]
            rows.append([name, group, f"{size:,}", *figures])
    header = ["set", "group", "people", "error, 1/4", "error, 1/2", "width, 1/4", "width, 1/2"]
    print(markdown(header, rows))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
