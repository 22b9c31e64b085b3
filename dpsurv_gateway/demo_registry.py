"""An invented breast cancer registry in SQLite, with the configuration that describes it.

As in real ones, sicker patients more often get hormonal therapy, so its crude hazard ratio is
above 1 although it helps.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

from dpsurv_gateway.errors import InvalidRequest

PATIENTS = 8_000

_CONFIG = """\
ledger = "sqlite:///ledger.db"

[datasets.breast]
url = "sqlite:///registry.db"
table = "patients"
person = "patient_id"
max_people = 10000
policy = "{policy}"
budget = {{ {budget} }}
time = {{ column = "months", horizon = 120, unit = "months", resolution = 1 }}
event = {{ column = "status", event = ["died of cancer"], competing = ["died of other causes"], censored = ["alive"] }}

[datasets.breast.columns]
age = {{ bounds = [18, 100] }}
stage = {{ levels = ["I", "II", "III"] }}
size_mm = {{ bounds = [1, 120], missing = [999] }}
therapy = {{ levels = ["none", "hormonal"] }}
"""  # noqa: E501 - TOML has no way to fold an inline table


def create(folder: Path, *, policy: str, epsilon: int, delta: float | None = None) -> Path:
    """Write the registry and its configuration into a new or empty folder."""
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise InvalidRequest(f"{folder} is not empty; name a new folder")
    with closing(sqlite3.connect(folder / "registry.db")) as database, database:
        database.execute(
            "CREATE TABLE patients (patient_id TEXT, age INTEGER, stage TEXT, size_mm INTEGER,"
            " therapy TEXT, months INTEGER, status TEXT)"
        )
        database.executemany("INSERT INTO patients VALUES (?, ?, ?, ?, ?, ?, ?)", _patients())
    config = folder / "dpsurv.toml"
    budget = f"epsilon = {epsilon}" + (f", delta = {delta}" if delta else "")
    config.write_text(_CONFIG.format(policy=policy, budget=budget), encoding="utf-8")
    return config


def _patients() -> list[tuple[object, ...]]:
    rng, n = np.random.default_rng(0), PATIENTS
    age = np.clip(rng.normal(61, 13, n), 22, 97).astype(int)
    stage = rng.choice(3, n, p=[0.42, 0.38, 0.2])
    size = np.clip(rng.lognormal(2.5 + 0.5 * stage, 0.45), 2, 150).astype(int)
    hormonal = rng.random(n) < np.array([0.15, 0.5, 0.8])[stage]
    log_risk = 0.02 * (age - 61) + 0.75 * stage + 0.3 * np.log(size / 20) - 0.3 * hormonal
    waits = {
        "alive": np.minimum(rng.uniform(48, 200, n), rng.exponential(600, n)),
        "died of cancer": 380 * (rng.standard_exponential(n) / np.exp(log_risk)) ** (1 / 1.15),
        "died of other causes": rng.exponential(1100, n) / np.exp(0.07 * (age - 61)),
    }
    columns = (
        np.char.zfill(np.arange(1, n + 1).astype(str), 6),
        age,
        np.array(["I", "II", "III"])[stage],
        np.where(rng.random(n) < 0.04, 999, size),
        np.where(hormonal, "hormonal", "none"),
        np.min(list(waits.values()), axis=0).astype(int),
        np.array(list(waits))[np.argmin(list(waits.values()), axis=0)],
    )
    return list(zip(*(column.tolist() for column in columns), strict=True))
