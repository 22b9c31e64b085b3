"""Seconds for each analysis through Python, the command line and HTTP, on small and large tables.

HTTP includes the timing hold. The command line includes starting Python and loading the table.
"""

import subprocess
import sys
from functools import partial

import dpsurv_gateway as dpsurv
from benchmarks.registries import configured, seconds
from benchmarks.simulation import markdown
from tests.serving import admit, serving

NULL = {"arm[treated]": 0.0, "x1": 0.0, "x2": 0.0}
REQUESTS = {
    "logrank_test": {"by": "arm"},
    "two_sample_test": {"by": "arm"},
    "score_test": {"beta0": NULL},
    "likelihood_ratio_test": {"beta0": NULL, "beta1": NULL | {"x1": 0.2}},
    "cox": {"terms": ["arm", "x1", "x2"]},
    "kaplan_meier": {"by": "arm"},
    "nelson_aalen": {"by": "arm"},
    "cumulative_incidence": {"by": "arm"},
    "describe": {},
    "site_curve": {},
}
CASES = [
    *REQUESTS.items(),
    *(
        (name, REQUESTS[name] | {"method": "exact"})
        for name in ("two_sample_test", "score_test", "likelihood_ratio_test")
    ),
]


def _shell(*words):
    subprocess.run(
        [sys.executable, "-m", "dpsurv_gateway", *words], check=True, stdout=subprocess.DEVNULL
    )


def _options(arguments):
    for name, value in arguments.items():
        values = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else value
        yield from (f"--{name}={one}" for one in ([values] if isinstance(value, str) else values))


def _through(gateway):
    breast = gateway.dataset("breast")
    calls = (partial(getattr(breast, name), **own, epsilon=1, fresh=True) for name, own in CASES)
    return [seconds(call, 3) for call in calls]


def _columns(people, shell):
    with configured(people) as config:
        with dpsurv.open(config) as gateway:
            columns = {"Python": _through(gateway)}
        token = admit(config, "timer")
        with serving(config) as server, server.connect(token) as gateway:
            columns["HTTP"] = _through(gateway)
        shared = "breast", "--epsilon=1", "--fresh", f"--config={config}"
        lines = (partial(_shell, name, *shared, *_options(own)) for name, own in CASES)
        if shell:
            columns["Shell"] = [seconds(line, 1) for line in lines]
    return {f"{people:,}: {front}": times for front, times in columns.items()}


def main():
    columns = _columns(1_000, True) | _columns(10_000, False) | _columns(1_000_000, True)
    names = [f"`{name}`" + (", exact" if "method" in own else "") for name, own in CASES]
    rows = [
        [n, *(f"{t:.3f}" for t in row)] for n, *row in zip(names, *columns.values(), strict=True)
    ]
    print(markdown(["Seconds", *columns], rows))
    print(f"\ndpsurv --help: {seconds(partial(_shell, '--help')):.2f} s")
    print(f"dpsurv demo: {seconds(partial(_shell, 'demo'), 3):.1f} s")


if __name__ == "__main__":
    main()
