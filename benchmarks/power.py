"""Patients needed for 80% power at alpha 0.05, and the picture of power against size.

The private columns run the product's own measurements with OpenDP's noise. For the likelihood
ratio the goal is a mean of 10% for its two error rates. Sizes are chosen as the runs go, and a
probit curve in log n is fitted through them.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter
from scipy.special import chdtrc, ndtr, ndtri

import dpsurv_gateway as dpsurv
from benchmarks.scenarios import DELTA, design_g, design_p
from benchmarks.simulation import chosen, markdown, measure, options, saved, two_sites
from dpsurv_gateway.power_search import BATCH, search
from dpsurv_gateway.practice import sandbox

PICTURE = Path(__file__).parent.parent / "docs" / "images" / "power.png"
METHODS = {"ordinary": "No privacy", "exact": "Exact", "bounded": "Bounded"}
SIZES = (150, 2_000_000)


def ordinary_cox(people, beta):
    """The log partial likelihood and the score test's p-value, for times without ties."""
    order = np.argsort(-people.time)
    x = np.column_stack(list(people.columns.values())).astype(float)[order]
    event, risk = people.status[order] == 1, np.exp(x @ beta)
    at_risk = np.cumsum(risk)
    mean = (np.cumsum(risk[:, None] * x, axis=0) / at_risk[:, None])[event]
    hazard = np.cumsum((event / at_risk)[::-1])[::-1]
    score = (x[event] - mean).sum(axis=0)
    information = x.T @ (x * (risk * hazard)[:, None]) - mean.T @ mean
    statistic = score @ np.linalg.solve(information, score)
    return np.log(risk / at_risk)[event].sum(), chdtrc(len(beta), statistic)


def score(beta0, rng, n, method, epsilon):
    schema, people = design_p(rng, n, np.add(beta0, 0.2))
    if method == "ordinary":
        return ordinary_cox(people, beta0)[1] < 0.05
    named = dict(zip(schema.columns, beta0, strict=True))
    return sandbox(schema, people).score_test(beta0=named, epsilon=epsilon, method=method).reject


def likelihood_ratio(beta0, rng, n, method, epsilon):
    betas, truth = (beta0, np.add(beta0, 0.2)), rng.integers(2)
    schema, people = design_p(rng, n, betas[truth])
    if method == "ordinary":
        return np.argmax([ordinary_cox(people, beta)[0] for beta in betas]) == truth
    null, other = (dict(zip(schema.columns, beta, strict=True)) for beta in betas)
    test = sandbox(schema, people).likelihood_ratio_test
    return test(beta0=null, beta1=other, epsilon=epsilon, method=method).reject == truth


def two_sample(rng, n, method, epsilon):
    if method == "ordinary":
        return logrank(rng, 2 * n, method, epsilon)
    sites = two_sites(*design_g(rng, 2 * n), DELTA)
    return dpsurv.two_sample_test(*sites, epsilon=epsilon, method=method).reject


def logrank(rng, n, method, epsilon):
    schema, people = design_g(rng, n)
    if method == "ordinary":
        return ordinary_cox(people, [0.0])[1] < 0.05
    return sandbox(schema, people).logrank_test(by="arm", epsilon=epsilon).reject


@dataclass(frozen=True)
class Row:
    title: str
    succeeds: object
    targets: dict
    goal: float = 0.8
    methods: tuple = tuple(METHODS)


ZERO, FAR = (0.0, 0.0, 0.0), (0.0, 0.5, 0.8)
ROWS = {
    "score-zero": Row("Score, beta0 = 0", partial(score, ZERO), {1: 2100, 0.25: 4600}),
    "score-far": Row("Score, beta0 = (0, 0.5, 0.8)", partial(score, FAR), {1: 2400, 0.25: 5500}),
    "likelihood_ratio-zero": Row(
        "Likelihood ratio, beta0 = 0", partial(likelihood_ratio, ZERO), {1: 1400, 0.25: 3000}, 0.9
    ),
    "likelihood_ratio-far": Row(
        "Likelihood ratio, beta0 = (0, 0.5, 0.8)",
        partial(likelihood_ratio, FAR),
        {1: 1800, 0.25: 3600},
        0.9,
    ),
    "two_sample": Row("Two-sample, per site", two_sample, {1: 600, 0.25: 1200}),
    "logrank": Row("Log-rank", logrank, {1: 830, 0.25: 1200}, methods=("ordinary", "bounded")),
}


def _patients_needed(row, method, epsilon, runs):
    rng = np.random.default_rng()
    curve = search(lambda n: row.succeeds(rng, int(n), method, epsilon), row.goal, SIZES, runs)
    return {
        "n": round(curve.needed),
        "error": round(curve.relative_error, 3),
        "slope": curve.slope,
        "points": curve.batches,
    }


def _key(name, method, epsilon):
    return "power", f"{name}-{method}", "any" if method == "ordinary" else str(epsilon)


def _entry(figures):
    return figures and f"{round(figures['n'], -1):,} ± {100 * figures['error']:.0f}%"


def _draw():
    figure = Figure(figsize=(11, 5.8), layout="constrained")
    colours = {"ordinary": "#555555", "exact": "#D55E00", "bounded": "#0072B2"}
    for axes, (name, row) in zip(figure.subplots(3, 2).flat, ROWS.items(), strict=True):
        for method in row.methods:
            if figures := saved(*_key(name, method, 1)):
                sizes, wins = np.array(figures["points"]).T
                n = np.geomspace(sizes.min() / 1.3, sizes.max() * 1.3)
                z = ndtri(row.goal) + figures["slope"] * np.log(n / figures["n"])
                axes.plot(n, ndtr(z), color=colours[method], label=METHODS[method])
                axes.plot(sizes, wins / BATCH, ".", color=colours[method], alpha=0.3, ms=4)
        axes.axhline(row.goal, color="#999999", lw=0.8, ls=":")
        axes.set(xscale="log", xlim=(100, 100_000), ylim=(0.3, 1.02))
        axes.set_ylabel("Power" if row.goal == 0.8 else "Right choices")
        axes.set_title(row.title, loc="left", fontsize=10)
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    figure.suptitle("Power at epsilon 1", x=0.01, ha="left", fontweight="bold")
    figure.supxlabel("Patients", fontsize=10)
    PICTURE.parent.mkdir(exist_ok=True)
    figure.savefig(PICTURE, dpi=110)


def main():
    arguments = options(__doc__, runs=2000)
    table = []
    for name, row in ROWS.items():
        for position, (epsilon, target) in enumerate(row.targets.items()):
            for method in row.methods[position > 0 :]:
                key = _key(name, method, epsilon)
                if chosen(key[1], arguments.only) and chosen(str(epsilon), arguments.cells):
                    simulate = partial(_patients_needed, row, method, epsilon, arguments.runs)
                    measure(arguments, key, simulate)
            entries = [_entry(saved(*_key(name, method, epsilon))) or "" for method in METHODS]
            table.append([row.title, epsilon, *entries, f"{target:,}"])
    print(markdown(["Test", "Epsilon", *METHODS.values(), "Target"], table))
    if arguments.only == ["*"]:
        _draw()


if __name__ == "__main__":
    main()
