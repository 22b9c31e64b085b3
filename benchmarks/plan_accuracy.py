"""`plan`'s power against the power simulated on the benchmarks' designs, which it never sees."""

import numpy as np

from benchmarks.scenarios import ARM_TERM, design_g, design_p
from benchmarks.simulation import markdown, options
from dpsurv_gateway.practice import sandbox

CASES = [
    ("logrank_test", {"by": "arm"}, 500, 1),
    ("logrank_test", {"by": "arm"}, 1000, 0.25),
    ("two_sample_test", {"by": "arm"}, 900, 1),
    ("score_test", {"beta0": {ARM_TERM: 0}}, 800, 0.5),
    ("cox", {"terms": ["arm"]}, 900, 1),
    ("score_test", {"beta0": {"x1": 0, "x2": 0, "x3": 0}}, 1500, 1),
]


def _draw(rng, arguments, n):
    if "x1" in arguments.get("beta0", ()):
        return design_p(rng, n, [0.2] * 3), dict.fromkeys(arguments["beta0"], np.exp(0.2))
    return design_g(rng, n), {ARM_TERM: 1.3}


def _found(result):
    return result.reject if hasattr(result, "reject") else (result.rows()[0]["p_value"] or 1) < 0.05


def main():
    runs, rng, rows = options(__doc__, runs=1500).runs, np.random.default_rng(), []
    for name, arguments, n, epsilon in CASES:
        found, events = [], []
        for _ in range(runs):
            (schema, people), ratios = _draw(rng, arguments, n)
            dataset = sandbox(schema, people)
            found.append(_found(getattr(dataset, name)(**arguments, epsilon=epsilon)))
            events.append(people.status.mean())
        assume = {"people": n, "event_rate": np.mean(events), "hazard_ratios": ratios}
        if "x1" in ratios:
            assume["sds"] = dict.fromkeys(ratios, 1 / 3)
        planned = dataset.plan(name, **arguments, epsilon=epsilon, assume=assume).power
        rows.append([name, len(ratios), n, epsilon, f"{planned:.1%}", f"{np.mean(found):.1%}"])
    print(markdown(["Analysis", "Terms", "People", "Epsilon", "Planned", "Simulated"], rows))


if __name__ == "__main__":
    main()
