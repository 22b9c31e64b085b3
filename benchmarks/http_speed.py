"""Time and throughput over HTTP, hold included: python -m benchmarks.http_speed

Every request is a fresh draw, so each is charged, measured, held and stored durably. The clients
run on the same machine as the server.
"""

import argparse
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks.fault_ledger import database_for
from tests.institutions import REQUESTS, make_site
from tests.serving import admit, serving

TARGET_SECONDS, TARGET_RATE = 0.25, 50
CLIENTS = 32
LIMITS = {"budget": "epsilon = 1000000", "rules": "max_dataset_epsilon = 1000000"}


def timed(gateway, analysis):
    began = time.perf_counter()
    gateway.run("breast", analysis, REQUESTS[analysis] | {"epsilon": 1, "fresh": True})
    return time.perf_counter() - began


def rate(server, token, analysis, seconds):
    """Charged requests a second, by the ledger's count, and their median time."""

    def keep_asking(_client):
        times = []
        with server.connect(token, retries=0) as gateway:
            while time.perf_counter() < began + seconds:
                times.append(timed(gateway, analysis))
        return times

    with server.connect(token) as gateway, ThreadPoolExecutor(CLIENTS) as pool:
        before, began = gateway.budget("breast").spent.exact, time.perf_counter()
        times = [one for client in pool.map(keep_asking, range(CLIENTS)) for one in client]
        elapsed = time.perf_counter() - began
        assert gateway.budget("breast").spent.exact - before == len(times)
    return len(times) / elapsed, statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=10_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--ledger", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=15, help="of load, for the rate")
    parser.add_argument("--analysis", choices=REQUESTS, default="logrank_test", help="likewise")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        _, ledger = stack.enter_context(database_for(options.ledger, folder))
        config = make_site(
            folder, options.people, max_people=options.people, **LIMITS, ledger=ledger
        )
        token = admit(config, "ann")
        server = stack.enter_context(serving(config, "--workers", options.workers))
        gateway, passed = stack.enter_context(server.connect(token)), True
        for analysis in REQUESTS:
            first, *times = (timed(gateway, analysis) for _ in range(options.repeats + 1))
            median = statistics.median(times)
            passed &= median <= TARGET_SECONDS or not analysis.endswith("_test")
            print(f"{analysis:22} median {median * 1e3:5.0f} ms, first {first * 1e3:5.0f} ms")
        each_second, median = rate(server, token, options.analysis, options.seconds)
        print(
            f"{each_second:.1f} charged {options.analysis} requests a second from {CLIENTS} clients"
            f" to {options.workers} workers, median {median * 1e3:.0f} ms"
        )
    sys.exit(0 if passed and each_second >= TARGET_RATE else 1)


if __name__ == "__main__":
    main()
