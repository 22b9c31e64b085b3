"""What HTTP shows besides the noisy values: python -m benchmarks.http_privacy

One server holds each pair of registries, so that a difference cannot come from the process. The
same request goes to either side at random, and classifiers try to name the side from the time.
"""

import argparse
import json
import multiprocessing
import os
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np

from tests.institutions import REQUESTS, write_config, write_registry
from tests.serving import PATIENCE, admit

MOST_RIGHT = 0.55
# A classifier that cannot do this well against the planted delay shows nothing by failing.
LEAST_RIGHT_WHEN_PLANTED = 0.65
PLANTED_SECONDS = 0.01
FOLDS, NEIGHBOURS = 10, 25
FILTER = "age >= 30"

# Each registry is the same people, and then this statement.
REGISTRIES = {
    "site_full": "SELECT 1",
    "site_less": "DELETE FROM patients WHERE patient_id = (SELECT min(patient_id) FROM patients)",
    "site_none": "UPDATE patients SET age = 20",
    "site_void": "DELETE FROM patients",
}
BAD_REQUESTS = [
    {"by": "therapy"},
    {"by": "ward", "epsilon": 1},
    {"by": "therapy", "epsilon": 1, "where": "age >"},
    {"by": "therapy", "epsilon": 1000},
    {"by": "therapy", "epsilon": 1, "project": "unknown"},
]


class Side(NamedTuple):
    dataset: str
    purpose: str = "usual"


FULL = Side("site_full")
# What is set against the full registry.
PAIRS = {
    "one-less": Side("site_less"),
    "empty-cohort": Side("site_none"),
    "empty-registry": Side("site_void"),
    "delay-in-hold": Side("site_full", "early"),
    "delay-after-hold": Side("site_full", "later"),
}
CONTROL = "delay-after-hold"


def write_site(folder, people, deadline_factor=1):
    """A configuration with one dataset for each of `REGISTRIES`, and an analyst's token."""
    limits = {"budget": "epsilon = 100000", "rules": "max_dataset_epsilon = 100000"}
    path = write_config(folder, max_people=people, **limits)
    head, mark, dataset = path.read_text().partition("[datasets.breast]")
    for name, change in REGISTRIES.items():
        write_registry(folder, people)
        with closing(sqlite3.connect(folder / "registry.db")) as database, database:
            database.execute(change)
        (folder / "registry.db").rename(folder / f"{name}.db")
        head += (mark + dataset).replace("breast", name).replace("registry.db", f"{name}.db")
    path.write_text(f"{head}\n[server]\ndeadline_factor = {deadline_factor}")
    return path, admit(path, "ann", datasets=tuple(REGISTRIES))


def _serve_with_plants(path, listener):
    """The product's server, but that a request's purpose can ask for a delay."""
    from dpsurv_gateway import request_path
    from dpsurv_gateway.query import Query
    from dpsurv_gateway.server import running

    run, presented = Query.run, request_path.presented

    def slow_run(query, *arguments):
        time.sleep(PLANTED_SECONDS * (query.request.purpose == "early"))
        return run(query, *arguments)

    def slow_presented(release, *arguments):
        time.sleep(PLANTED_SECONDS * (release.request["purpose"] == "later"))
        return presented(release, *arguments)

    Query.run, request_path.presented = slow_run, slow_presented
    with path.with_suffix(".log").open("w") as log:
        os.dup2(log.fileno(), 2)
        running.run(path, listener)


@contextmanager
def planted_server(path, token):
    from dpsurv_gateway.server.running import listen

    with listen("127.0.0.1", 0) as listener:
        spawn = multiprocessing.get_context("spawn")
        process = spawn.Process(target=_serve_with_plants, args=(path, listener), daemon=True)
        process.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    headers = {"authorization": f"Bearer {token}"}
    try:
        with httpx.Client(base_url=url, headers=headers, timeout=PATIENCE, trust_env=False) as http:
            yield http
    finally:
        process.terminate()
        process.join()


def post(http, dataset, analysis, request):
    return http.post(f"/v1/datasets/{dataset}/analyses/{analysis}", json=request)


def outline(response, dataset):
    """All of a response but its date, its noisy values, and the lengths that follow from them."""
    assert int(response.headers["content-length"]) == len(response.content)
    headers = {k: v for k, v in response.headers.items() if k not in ("date", "content-length")}
    body = json.loads(response.text.replace(dataset, "NAME"))
    if response.is_success:
        public = ("dataset", "where", "complete_cases", "cost", "data_version", "replay")
        body = list(body), [body[field] for field in public]
    return response.status_code, headers, body


def outlines(http, dataset):
    """Every analysis, a replay of each, and some refusals."""
    good = [(name, own | {"epsilon": 1, "where": FILTER}) for name, own in REQUESTS.items()]
    asked = [*good, *good, *(("logrank_test", request) for request in BAD_REQUESTS)]
    return [outline(post(http, dataset, *request), dataset) for request in asked]


def observe(http, other, analysis, count, rng):
    """Which side each request went to, its time and its body's length."""
    sides = rng.permutation(np.arange(count) % 2)
    seconds, lengths = [], []
    for side in ((FULL, other)[side] for side in sides):
        asked = {"epsilon": 1, "where": FILTER, "fresh": True, "purpose": side.purpose}
        began = time.perf_counter()
        response = post(http, side.dataset, analysis, REQUESTS[analysis] | asked)
        seconds.append(time.perf_counter() - began)
        lengths.append(len(response.raise_for_status().content))
    return sides, np.array(seconds), np.array(lengths, float)


def by_threshold(values, sides, unseen):
    """The cut, and the direction, that best separate the sides."""
    cuts = np.unique(values)
    right = ((values > cuts[:, None]) == sides).mean(axis=1)
    best = np.abs(right - 0.5).argmax()
    return (unseen > cuts[best]) == (right[best] > 0.5)


def by_neighbours(values, sides, unseen):
    """A vote of the nearest values, which also sees a change in spread or in overruns."""
    nearest = np.argsort(np.abs(unseen[:, None] - values), axis=1)[:, :NEIGHBOURS]
    return sides[nearest].mean(axis=1) > 0.5


def share_right(values, sides):
    """The better classifier's accuracy, on requests that it was not fitted to."""
    folds = [np.arange(len(values)) % FOLDS == fold for fold in range(FOLDS)]
    right = (
        sum((guess(values[~out], sides[~out], values[out]) == sides[out]).sum() for out in folds)
        for guess in (by_threshold, by_neighbours)
    )
    return max(right) / len(values)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=1000, help="for each pair")
    parser.add_argument("--people", type=int, default=100_000)
    parser.add_argument("--analysis", choices=REQUESTS, default="logrank_test")
    parser.add_argument("--only", nargs="+", choices=PAIRS, default=list(PAIRS))
    parser.add_argument("--deadline-factor", type=float, default=1)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        planted_server(*write_site(Path(folder), options.people, options.deadline_factor)) as http,
    ):
        full, *others = (outlines(http, dataset) for dataset in REGISTRIES)
        passed = all(other == full for other in others)
        print(f"Status, headers, errors and fields of {len(full)} requests agree: {passed}")
        for name in options.only:
            sides, seconds, lengths = observe(
                http, PAIRS[name], options.analysis, options.requests, rng
            )
            right = share_right(seconds, sides)
            passed &= right >= LEAST_RIGHT_WHEN_PLANTED if name == CONTROL else right <= MOST_RIGHT
            medians = " and ".join(f"{np.median(seconds[sides == s]) * 1e3:.1f}" for s in (0, 1))
            print(f"{name}: {right:.1%} right from timing; medians {medians} ms", flush=True)
            # Elsewhere the noisy values themselves differ, and their digits with them.
            if name == "one-less":
                passed &= (by_length := share_right(lengths, sides)) <= MOST_RIGHT
                print(f"{name}: {by_length:.1%} right from the body's length")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
