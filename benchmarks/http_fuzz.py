"""Schemathesis against a server's own spec: python -m benchmarks.http_fuzz

It fails on a 5xx answer, on one that takes longer than `HANG`, and on one that the spec does not
describe. The server and its registry are made here, on loopback.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import dpsurv_gateway as dpsurv
from benchmarks.fault_ledger import database_for
from dpsurv_gateway.analyses import CATALOG
from tests.institutions import make_site
from tests.serving import admit, serving

HANG = 30
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
)
# Left to chance, no name would be a real one and every request would stop at the first check.
REAL = {
    "path.dataset body.dataset": ["breast"],
    "body.by body.terms[*] body.adjust[*] body.columns[*]": ["therapy", "age"],
    "body.epsilon": [0.0001, 0.5, 5, 1000],
    "body.where": ["age >= 50", "age > 1000", "therapy = 'none' or age < 40"],
    "body.user body.members[*]": ["bob"],
    "body.name": ["bob", "study"],
    "body.project": ["study"],
    "body.noise": ["laplace"],
}
REAL_SHARE = 0.8
# A map of coefficients is beyond a dictionary, so one pass fixes it.
COEFFICIENTS = '"body.beta0" = { age = 0.0 }\n"body.beta1" = { age = 0.03 }'
# Analyses go first, since a steward's acts can take away the fuzzer's dataset or budget.
PASSES = [
    (["--include-path-regex", "/analyses/|/quote"], ""),
    (["--include-operation-id", "likelihood_ratio_test"], COEFFICIENTS),
    (["--include-operation-id", "score_test"], COEFFICIENTS.splitlines()[0]),
    (["--exclude-path-regex", "/analyses/|/quote"], ""),
]
POLICY = "max_query_epsilon = 1000000\nmax_dataset_epsilon = 1000000000"


def with_real_names():
    lines = [f"dictionaries.d{n}.values = {json.dumps(v)}" for n, v in enumerate(REAL.values())]
    lines.append("[parameters]")
    for n, places in enumerate(REAL):
        source = f'{{ dictionary = "d{n}", probability = {REAL_SHARE} }}'
        lines += [f'"{place}" = {source}' for place in places.split()]
    return "\n".join(lines)


def fuzz(server, token, examples, selection, fixed):
    settings = server.config.with_name("schemathesis.toml")
    settings.write_text(f"{with_real_names()}\n{fixed}")
    command = [sys.executable, "-m", "schemathesis.cli", "--config-file", settings, "run"]
    command += [f"{server.url}/openapi.json", "--header", f"Authorization: Bearer {token}"]
    command += ["--checks", ",".join(CHECKS), "--max-examples", str(examples), "--seed", "0"]
    command += ["--request-timeout", str(HANG), "--phases", "coverage,fuzzing", "--no-color"]
    command += ["--suppress-health-check", "all", "--generation-database", "none", *selection]
    return subprocess.run(command, cwd=settings.parent).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=100, help="random ones, for each route")
    parser.add_argument("--ledger", choices=["sqlite", "postgresql"], default="sqlite")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        _, ledger = stack.enter_context(database_for(options.ledger, folder))
        config = make_site(folder, 500, budget="epsilon = 1000000000", rules=POLICY, ledger=ledger)
        token = admit(config, "ann", roles=("analyst", "steward", "auditor"))
        admit(config, "bob")
        with dpsurv.open(config) as steward:
            terms = {"protocol": "P-1", "ends": "2999-01-01", "epsilon": 10**6}
            steward.add_project("study", dataset="breast", members=["ann"], **terms)
        server = stack.enter_context(serving(config))
        passed = all(fuzz(server, token, options.examples, *one) for one in PASSES)
        lines = [json.loads(line) for line in server.log.read_text().splitlines()]
        answers = [line for line in lines if line["event"] == "request"]
        statuses = Counter(line["status"] for line in answers)
        print(f"{len(answers):,} requests; by status: {dict(sorted(statuses.items()))}")
        answered = Counter(line["operation"] for line in answers if line["status"] == 200)
        print("Analyses that ran:", {name: answered[name] for name in CATALOG})
        passed &= all(answered[name] for name in CATALOG)
        # An analysis that fails after its charge is a fault too, though its status is not a 5xx.
        passed &= not any(status >= 500 or status == 410 for status in statuses)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
