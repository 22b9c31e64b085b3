"""Large SQLite registries for the speed benchmarks, made once and kept, and a stopwatch."""

import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.simulation import OUT

HORIZON = 3650

_CONFIG = """\
[policies.timed]
extends = "research"
max_dataset_epsilon = 1e6

[datasets.breast]
url = "sqlite:///{database}"
table = "patients"
person = "id"
max_people = {people}
policy = "timed"
budget = {{ epsilon = 1e6, delta = 1e-6 }}

[datasets.breast.time]
column = "days"
horizon = {horizon}
unit = "days"
resolution = 1

[datasets.breast.event]
column = "status"
event = [1]
competing = [2]
censored = [0]

[datasets.breast.columns]
arm = {{ levels = ["control", "treated"] }}
"""


def patients(people, numbers):
    """A two-level arm and normal numbers, all with an effect, and times in days."""
    rng = np.random.default_rng(people + numbers)
    x = {f"x{k}": rng.standard_normal(people).round(3) for k in range(1, numbers + 1)}
    arm = rng.random(people) < 0.45
    log_risk = -0.3 * arm + sum(0.4 / k * column for k, column in enumerate(x.values(), 1))
    death = 4000 * (rng.standard_exponential(people) / np.exp(log_risk)) ** (1 / 0.9)
    other = np.minimum(rng.exponential(9000, people), HORIZON)
    competes = (other < HORIZON) & (rng.random(people) < 0.3)
    return pl.DataFrame(
        {
            "id": np.arange(people),
            "days": np.ceil(np.minimum(death, other)).astype(int),
            "status": np.where(death <= other, 1, 2 * competes),
            "arm": arm.astype(int),
            **x,
        }
    ).with_columns(pl.col("arm").replace_strict({0: "control", 1: "treated"}))


def database(people, numbers=2):
    path = OUT / f"registry-{people}-{numbers}.db"
    if not path.exists():
        OUT.mkdir(exist_ok=True)
        draft = path.with_suffix(".draft")
        draft.unlink(missing_ok=True)
        patients(people, numbers).write_database("patients", f"sqlite:///{draft}", engine="adbc")
        draft.rename(path)
    return path


@contextmanager
def configured(people, numbers=2):
    """The path of a configuration for that registry, with a new ledger."""
    text = _CONFIG.format(database=database(people, numbers), people=people, horizon=HORIZON)
    text += "".join(f"x{k} = {{ bounds = [-5, 5] }}\n" for k in range(1, numbers + 1))
    with tempfile.TemporaryDirectory(dir=OUT) as folder:
        path = Path(folder, "dpsurv.toml")
        path.write_text(text)
        yield path


def seconds(call, repeats=5):
    """The median wall-clock time, after one call that is not timed."""
    call()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)
