"""Memory at 10M people: the peak against the snapshot, and whether it grows over 1,000 requests.

The peak is the resident memory of the whole process, with Python and the load. Linux only.
"""

import multiprocessing
import re
from pathlib import Path

import dpsurv_gateway as dpsurv
from benchmarks.fronts import CASES, REQUESTS
from benchmarks.registries import configured, database

PEOPLE = 10_000_000


def _megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main():
    maker = multiprocessing.Process(target=database, args=(PEOPLE,))
    maker.start()
    maker.join()
    with configured(PEOPLE) as config, dpsurv.open(config) as gateway:
        breast = gateway.dataset("breast")
        breast.logrank_test("arm", epsilon=1)
        people = gateway._institution.holdings["breast"].loaded(1, "timer").people
        arrays = people.time, people.status, people.included, *people.columns.values()
        snapshot = sum(array.nbytes for array in arrays) / 2**20

        def report(when):
            peak, now = _megabytes("VmHWM"), _megabytes("VmRSS")
            print(f"{when}: {now:.0f} MB now, peak {peak:.0f} MB = {peak / snapshot:.2f} snapshots")

        report(f"After loading a snapshot of {snapshot:.0f} MB")
        for name, arguments in REQUESTS.items():
            getattr(breast, name)(**arguments, epsilon=1, where="x1 > -2")
        report("After every analysis")
        for count in range(1, 1001):
            breast.logrank_test("arm", epsilon=1, where=f"x1 > {-count / 1000}")
            if count in (100, 1000):
                report(f"After {count:,} filtered requests")
        for name, arguments in CASES[len(REQUESTS) :]:
            getattr(breast, name)(**arguments, epsilon=1)
        report("After the exact tests")


if __name__ == "__main__":
    main()
