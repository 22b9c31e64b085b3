"""False positives, power and interval coverage over the validity grid.

Every run is the product's own measurement, with OpenDP's noise or, under --numpy-noise, NumPy's.
--resume adds runs to the saved ones. The exit status is 1 if a test rejects a true null in more
than 6% of runs, or an interval covers in fewer than 93.5%.
"""

import sys
from collections import defaultdict
from contextlib import nullcontext
from functools import partial

import numpy as np

import dpsurv_gateway as dpsurv
from benchmarks import coverage_curves
from benchmarks.numpy_noise import numpy_noise
from benchmarks.scenarios import ARM_TERM, GRID, in_strata, in_three_arms
from benchmarks.simulation import chosen, markdown, measure, options, saved, two_sites
from dpsurv_gateway.practice import sandbox

MAX_FALSE_POSITIVES, MIN_COVERAGE = 0.06, 0.935
POWER_RUNS_SHARE = 20  # one run under the alternative for this many under the null


def _dataset(cell, rng, effect):
    return sandbox(cell.schema, cell.draw(rng, effect), cell.delta)


def score(cell, rng, effect, method):
    dataset = _dataset(cell, rng, effect)
    return dataset.score_test(beta0=cell.beta, epsilon=cell.epsilon, method=method)


def score_adjusted(cell, rng, effect):
    beta0 = {ARM_TERM: cell.beta[ARM_TERM]}
    dataset = _dataset(cell, rng, effect)
    return dataset.score_test(beta0=beta0, adjust=cell.numbers, epsilon=cell.epsilon)


def likelihood_ratio(cell, rng, effect, method):
    beta1 = cell.beta | {ARM_TERM: cell.beta[ARM_TERM] + (cell.effect or 0.3)}
    return _dataset(cell, rng, effect).likelihood_ratio_test(
        beta0=cell.beta, beta1=beta1, alpha=0.05, epsilon=cell.epsilon, method=method
    )


def two_sample(cell, rng, effect, method):
    dataset = _dataset(cell.groups_only(), rng, effect)
    return dataset.two_sample_test(by="arm", epsilon=cell.epsilon, method=method)


def two_sample_sites(cell, rng, effect, method):
    cell = cell.groups_only()
    sites = two_sites(cell.schema, cell.draw(rng, effect), cell.delta)
    return dpsurv.two_sample_test(*sites, epsilon=cell.epsilon, method=method)


def logrank(cell, rng, effect):
    return _dataset(cell.groups_only(), rng, effect).logrank_test(by="arm", epsilon=cell.epsilon)


def logrank_strata(cell, rng, effect):
    dataset = sandbox(*in_strata(cell.groups_only(), rng, effect), cell.delta)
    return dataset.logrank_test(by="arm", strata="stratum", epsilon=cell.epsilon)


def logrank_three(cell, rng, effect, trend=False):
    dataset = sandbox(*in_three_arms(cell.groups_only(), rng, effect), cell.delta)
    return dataset.logrank_test(by="arm", trend=trend, epsilon=cell.epsilon)


def logrank_trend(cell, rng, effect):
    return logrank_three(cell, rng, effect, trend=True)


def logrank_sites(cell, rng, effect):
    cell = cell.groups_only()
    sites = two_sites(cell.schema, cell.draw(rng, effect), cell.delta)
    return dpsurv.logrank_test(sites, epsilon=cell.epsilon)


def cox_coverage(cell, rng):
    rows = _dataset(cell, rng, 0.0).cox(["arm", *cell.numbers], epsilon=cell.epsilon).rows()
    return {
        row["term"]: (row["lower"] or 0)
        <= np.exp(cell.beta[row["term"]])
        <= (row["upper"] or np.inf)
        for row in rows
        if row["term"] in cell.beta
    }


# name -> function(cell, rng, effect) giving a test's result
TESTS = {
    f"{test.__name__}-{method}": partial(test, method=method)
    for method in ("bounded", "exact")
    for test in (score, likelihood_ratio, two_sample, two_sample_sites)
} | {
    f"{test.__name__}-bounded": test
    for test in (
        score_adjusted,
        logrank,
        logrank_strata,
        logrank_three,
        logrank_trend,
        logrank_sites,
    )
}
# name -> function(cell, rng) giving {kind of interval: whether it covered}; empty if none applies
INTERVALS = {"cox": cox_coverage} | coverage_curves.INTERVALS


def _rejections(test, cell, runs):
    rng = np.random.default_rng()

    def rate(effect, count):
        return float(np.mean([test(cell, rng, effect).reject for _ in range(count)]))

    power = {"power": rate(cell.effect, -(-runs // POWER_RUNS_SHARE))} if cell.effect else {}
    return {"false_positives": rate(0.0, runs)} | power


def _coverage(intervals, cell, runs):
    rng, covered = np.random.default_rng(), defaultdict(list)
    for _ in range(runs):
        for kind, hit in intervals(cell, rng).items():
            covered[kind].append(hit)
    return {kind: float(np.mean(hits)) for kind, hits in covered.items()}


def _topped_up(simulate, earlier, runs):
    """The rates over `runs`, of which the `earlier` figures may hold some."""
    if not earlier:
        return {"rates": simulate(runs)}
    kept, added = earlier["runs"] / runs, simulate(runs - earlier["runs"])
    return {"rates": {k: kept * earlier["rates"][k] + (1 - kept) * added[k] for k in added}}


def _entry(figures):
    """A table entry, and whether it passes."""
    if not figures:
        return "", True
    rates = figures["rates"]
    if "false_positives" not in rates:
        worst = min(rates.values())
        return f"{100 * worst:.1f}", worst >= MIN_COVERAGE
    power = f" ({100 * rates['power']:.0f})" if "power" in rates else ""
    rate = rates["false_positives"]
    return f"{100 * rate:.1f}{power}", rate <= MAX_FALSE_POSITIVES


def _report(title, names):
    figures = {cell.name: [saved("validity", name, cell.name) for name in names] for cell in GRID}
    runs = min((entry["runs"] for row in figures.values() for entry in row if entry), default=0)
    if not runs:
        return True
    entries = {cell: [_entry(entry) for entry in row] for cell, row in figures.items()}
    rows = [[cell, *(t if ok else f"**{t}**" for t, ok in row)] for cell, row in entries.items()]
    error = 100 * np.sqrt(0.05 * 0.95 / runs)
    print(f"\n{title}; at least {runs:,} runs each, Monte Carlo error {error:.2f} points.\n")
    print(markdown(["Scenario", *(name.split("-")[0] for name in names)], rows))
    return all(ok for row in entries.values() for _, ok in row)


def _run(arguments):
    for cell in (cell for cell in GRID if chosen(cell.name, arguments.cells)):
        for name, check in (TESTS | INTERVALS).items():
            if chosen(name, arguments.only) and not (cell.delayed_entry and "exact" in name):
                simulate = partial(_rejections if name in TESTS else _coverage, check, cell)
                key = ("validity", name, cell.name)
                earlier = arguments.resume and saved(*key)
                measure(arguments, key, partial(_topped_up, simulate, earlier, arguments.runs))


def main():
    arguments = options(__doc__, runs=4000, flags={"--numpy-noise": "about 3 times as fast"})
    with numpy_noise() if arguments.numpy_noise else nullcontext():
        _run(arguments)
    bounded = [name for name in TESTS if "bounded" in name]
    tables = {
        "Bounded: false positives (power), %": [n for n in bounded if "logrank" not in n],
        "Log-rank: false positives (power), %": [n for n in bounded if "logrank" in n],
        "Exact: false positives (power), %": [name for name in TESTS if "exact" in name],
        "Coverage of the worst interval, %": list(INTERVALS),
    }
    passed = [
        _report(title, [name for name in names if chosen(name, arguments.only)])
        for title, names in tables.items()
    ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
