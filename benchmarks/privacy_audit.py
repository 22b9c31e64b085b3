"""Lower confidence bounds on the privacy loss of every analysis, method and noise.

Each is audited as built, and again with its noise halved. The exit status is 1 if a bound passes
the charge, or if a halved build goes unnoticed. docs/privacy-audit.md explains the columns.
"""

import argparse
import sys
from typing import NamedTuple, get_args

from accountant.amounts import MAX_EPSILON, Budget
from benchmarks.audit_runs import SCHEMA, Audit, halve_noise
from benchmarks.simulation import chosen, markdown
from dpsurv_gateway import analyses
from dpsurv_gateway.query import Query
from dpsurv_gateway.schema import Schema

# The epsilon and delta at which a few hundred runs can tell the charge from twice the charge.
CHARGES = {"laplace": (1, None), "gaussian": (6, 1e-6)}
# A Laplace loss shows only in the tails, so it takes more runs.
EFFORT = {"laplace": 2, "gaussian": 1}
MIN_RUNS = 30
ARGUMENTS = {
    "logrank_test": {"by": "arm"},
    "two_sample_test": {"by": "arm"},
    "score_test": {"beta0": {"x": 2}},
    "likelihood_ratio_test": {"beta0": {"x": 2}, "beta1": {"x": 2.1}},
    "cox": {"terms": ["x"]},
    "describe": {"columns": ["x"]},
}


class Case(NamedTuple):
    name: str
    analysis: str
    arguments: dict
    schema: Schema = SCHEMA

    def query(self, noise):
        epsilon, delta = CHARGES[noise]
        arguments = ARGUMENTS.get(self.analysis, {}) | self.arguments | {"epsilon": epsilon}
        return Query(self.analysis, arguments, self.schema, Budget(MAX_EPSILON, delta))


def cases():
    """Every analysis in the catalog by each of its methods, and three that take other paths."""
    for name in analyses.CATALOG:
        field = analyses.load(name).request.model_fields.get("method")
        if field is None:
            yield Case(name, name, {})
        for method in get_args(field.annotation) if field else ():
            yield Case(f"{name}-{method}", name, {"method": method})
    yield Case("score_test-adjusted", "score_test", {"adjust": ["arm"]})
    for path, change in {"delayed": {"delayed_entry": True}, "tally": {"resolution": 0.05}}.items():
        schema = SCHEMA.model_copy(update=change)
        yield Case(f"kaplan_meier-{path}", "kaplan_meier", {"by": "arm"}, schema)


def _bounds(findings):
    shown = (findings.release, findings.transcript, findings.shifts, findings.worst_round)
    return [f"**{value:.2f}**" if round(value, 2) > 1 else f"{value:.2f}" for value in shown]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", default=["*"], help="names or patterns to run")
    parser.add_argument("--seconds", type=float, default=4, help="CPU time for a Gaussian audit")
    options, failures = parser.parse_args(), []
    columns = ["Release", "Transcript", "Shifts", "Worst round"]
    header = ["Analysis", "Runs", "Noise", *columns, *(f"Halved: {c.lower()}" for c in columns)]
    for noise, effort in EFFORT.items():
        rows = []
        for case in (case for case in cases() if chosen(case.name, options.only)):
            query = case.query(noise)
            neighbours = Audit(query).worst_neighbours()
            built, halved = (
                audit.findings(neighbours, MIN_RUNS, effort * options.seconds)
                for audit in (Audit(query), Audit(query, halve_noise))
            )
            failures += [f"{case.name}, {noise}: {alarm}" for alarm in built.alarms()]
            if not halved.alarms():
                failures.append(f"{case.name}, {noise}: halved noise went unnoticed")
            rows.append([case.name, built.runs, f"{built.scale:.2f}"])
            rows[-1] += _bounds(built) + _bounds(halved)
            print(noise, *rows[-1], file=sys.stderr, flush=True)
        print(f"\n{noise.title()} noise; losses as multiples of the charge.\n")
        print(markdown(header, rows))
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
