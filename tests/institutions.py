"""A small institution on disk, for tests of the whole path."""

import json
import sqlite3
from contextlib import closing

import numpy as np

PEOPLE = 3000

CONFIG = """\
ledger = {ledger}

[policies.ours]
extends = "research"
{rules}

[datasets.breast]
url = "sqlite:///registry.db"
table = "patients"
person = "patient_id"
max_people = {max_people}
policy = "ours"
budget = {{ {budget} }}
time = {{ column = "months", horizon = 120, unit = "months" }}
event = {{ column = "status", event = ["dead"], censored = ["alive"]{competing} }}

[datasets.breast.columns]
age = {{ bounds = [18, 100] }}
therapy = {{ levels = ["none", "hormonal"] }}
{more}
"""


def write_registry(folder, people=PEOPLE, hazard=1.0, seed=0):
    """Therapy halves the hazard, and each year of age adds 3%."""
    rng = np.random.default_rng(seed)
    age, treated = rng.integers(30, 90, people), rng.random(people) < 0.5
    death = rng.exponential(80, people) / (hazard * 0.5**treated * np.exp(0.03 * (age - 60)))
    censor = rng.uniform(20, 200, people)
    rows = zip(
        range(people),
        age.tolist(),
        np.where(treated, "hormonal", "none").tolist(),
        np.minimum(death, censor).tolist(),
        np.where(death <= censor, "dead", "alive").tolist(),
        strict=True,
    )
    with closing(sqlite3.connect(folder / "registry.db")) as database, database:
        database.execute("DROP TABLE IF EXISTS patients")
        database.execute(
            "CREATE TABLE patients"
            " (patient_id INTEGER, age INTEGER, therapy TEXT, months REAL, status TEXT)"
        )
        database.executemany("INSERT INTO patients VALUES (?, ?, ?, ?, ?)", rows)


def write_config(
    folder,
    budget="epsilon = 10",
    rules="",
    ledger="sqlite:///ledger.db",
    more="",
    max_people=10_000,
    competing=False,
):
    """`rules` go in the policy, and `more` at the end of the file."""
    path = folder / "dpsurv.toml"
    values = {"budget": budget, "rules": rules, "more": more, "max_people": max_people}
    values["competing"] = ', competing = ["other"]' * competing
    path.write_text(CONFIG.format(ledger=json.dumps(ledger), **values))
    return path


def make_site(folder, people=PEOPLE, hazard=1.0, seed=0, **config):
    folder.mkdir(exist_ok=True)
    write_registry(folder, people, hazard, seed)
    return write_config(folder, **config)


# One request for each analysis in the catalog that this registry supports.
REQUESTS = {
    "logrank_test": {"by": "therapy"},
    "two_sample_test": {"by": "therapy"},
    "score_test": {"beta0": {"age": 0.0, "therapy[hormonal]": 0.0}},
    "likelihood_ratio_test": {"beta0": {"age": 0.0}, "beta1": {"age": 0.03}},
    "cox": {"terms": ["therapy", "age"]},
    "kaplan_meier": {"by": "therapy"},
    "nelson_aalen": {"by": "therapy"},
    "cumulative_incidence": {},
    "describe": {},
    "site_curve": {},
}
