"""The private log-rank and two-sample tests on four real data sets, against lifelines' log-rank.

The exit status is 1 if, where the ordinary test's decision is clear, the private log-rank test at
epsilon 1 reaches it in fewer than 90% of runs.
"""

import argparse
import sys

import numpy as np
from lifelines.statistics import multivariate_logrank_test

from benchmarks.scenarios import DELTA
from benchmarks.simulation import markdown
from dpsurv_gateway.practice import sandbox
from tests.real_data import NAMES, real_set

MIN_AGREEMENT = 0.9
# An ordinary p-value in this range is a toss-up under any noise at all.
BORDERLINE = (0.025, 0.1)
EPSILONS = (1, 10, 1_000, 1_000_000)


def agreement(test, by, decision, runs):
    return np.mean([test(by, epsilon=1).reject == decision for _ in range(runs)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs = parser.parse_args().runs
    decisions, statistics, passed = [], [], True
    for name in NAMES:
        print(name, file=sys.stderr, flush=True)
        real = real_set(name)
        by, frame = real.treatment, real.frame
        ordinary = multivariate_logrank_test(frame.time, frame[by], frame.event)
        pure, approximate = (sandbox(real.schema, real.people, delta) for delta in (None, DELTA))
        tests = pure.logrank_test, approximate.logrank_test, pure.two_sample_test
        shares = [agreement(test, by, ordinary.p_value < 0.05, runs) for test in tests]
        borderline = BORDERLINE[0] < ordinary.p_value < BORDERLINE[1]
        passed &= borderline or min(shares[:2]) >= MIN_AGREEMENT
        decisions.append([name, f"{ordinary.p_value:.2g}", *(f"{s:.1%}" for s in shares)])
        # Fewer runs do as the noise shrinks.
        medians = [
            np.median([pure.logrank_test(by, epsilon=e).statistic for _ in range(1 + runs // e)])
            for e in EPSILONS
        ]
        statistics.append([name, *(f"{s:.2f}" for s in (*medians, ordinary.test_statistic))])

    print(f"Runs that reach the ordinary log-rank decision at epsilon 1, of {runs}.\n")
    header = ["Data", "Ordinary p", "Log-rank", f"Log-rank, delta {DELTA:g}", "Two-sample"]
    print(markdown(header, decisions))
    print("\nMedian log-rank statistic.\n")
    print(markdown(["Data", *(f"Epsilon {e:,}" for e in EPSILONS), "Ordinary"], statistics))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
