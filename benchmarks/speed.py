"""Private analyses against the non-private tools, and how their time grows, side by side.

The gateway's times are whole requests in this process, with the durable charge and the snapshot
loaded. The others' are on a pandas frame that is already in memory.
"""

import argparse
import subprocess
from functools import partial
from pathlib import Path

import lifelines
from lifelines.statistics import multivariate_logrank_test

import dpsurv_gateway as dpsurv
from benchmarks.registries import configured, database, patients, seconds
from benchmarks.simulation import markdown

MILLION = 1_000_000
FRESH = {"epsilon": 1, "fresh": True}


def _requests(breast, numbers=2):
    terms = ["arm", *(f"x{k}" for k in range(1, numbers + 1))]
    return {
        "cox": partial(breast.cox, terms, **FRESH),
        "logrank_test": partial(breast.logrank_test, "arm", **FRESH),
        "kaplan_meier": partial(breast.kaplan_meier, "arm", **FRESH),
    }


def _timed(people, numbers=2, only=("cox", "logrank_test", "kaplan_meier")):
    with configured(people, numbers) as config, dpsurv.open(config) as gateway:
        requests = _requests(gateway.dataset("breast"), numbers)
        return {name: seconds(requests[name]) for name in only}


def _lifelines():
    frame = patients(MILLION, 2).drop("id").to_pandas()
    frame = frame.assign(status=frame.status == 1, arm=frame.arm == "treated")
    arms = [group for _, group in frame.groupby("arm")]
    return {
        "cox": seconds(lambda: lifelines.CoxPHFitter().fit(frame, "days", "status"), 3),
        "logrank_test": seconds(
            lambda: multivariate_logrank_test(frame.days, frame.arm, frame.status)
        ),
        "kaplan_meier": seconds(
            lambda: [lifelines.KaplanMeierFitter().fit(arm.days, arm.status) for arm in arms]
        ),
    }


def _against_smartnoise(python):
    with configured(MILLION) as config, dpsurv.open(config) as gateway:
        table = partial(gateway.dataset("breast").site_curve, by="arm", **FRESH)
        bins = len(table().curve.edges) - 1
        ours = seconds(table)
    script = Path(__file__).with_name("smartnoise_count.py")
    printed = subprocess.check_output([python, script, database(MILLION), str(bins)], text=True)
    return f"Life table of {4 * bins} cells against SmartNoise SQL", ours, float(printed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smartnoise", metavar="PYTHON", help="an environment with smartnoise-sql")
    arguments = parser.parse_args()
    ours, theirs = _timed(MILLION), _lifelines()
    pairs = [(f"`{name}` against lifelines", ours[name], theirs[name]) for name in ours]
    if arguments.smartnoise:
        pairs.append(_against_smartnoise(arguments.smartnoise))
    rows = [[what, f"{a:.3f}", f"{b:.3f}", f"{b / a:.1f}"] for what, a, b in pairs]
    print(markdown(["1M people", "Gateway, s", "Other, s", "Times as fast"], rows), flush=True)

    larger = _timed(10 * MILLION)
    pairs = [(f"`{name}`, 10M people against 1M", larger[name], ours[name]) for name in ours]
    twenty, ten = (_timed(MILLION, terms - 1, ["cox"])["cox"] for terms in (20, 10))
    pairs.append(("`cox`, 20 covariates against 10", twenty, ten))
    rows = [[what, f"{a:.3f}", f"{b:.3f}", f"{a / b:.1f}"] for what, a, b in pairs]
    print("\n" + markdown(["Growth", "Larger, s", "Smaller, s", "Ratio"], rows))


if __name__ == "__main__":
    main()
