"""The invented extract of the steward's guide: `python -m tests.registry.seer tumours.csv`."""

import random
import sys
from datetime import date, timedelta
from pathlib import Path

HEADER = (
    "Patient ID,Sequence number,Date of diagnosis,Date of last contact,Cause of death,"
    "Age at diagnosis,Summary stage,Tumor size,ER status"
)
PEOPLE = 4000
EXTRACTED = date(2022, 6, 30)


def _tumours(person, rng):
    stage = rng.choices([1, 2, 7, 9], [60, 28, 8, 4])[0]
    receptor = rng.choices(["Positive", "Negative", "Unknown"], [74, 20, 6])[0]
    age, diagnosed = rng.randint(30, 90), date(2010, 1, 1) + timedelta(rng.randrange(3650))
    hazard = {1: 1, 2: 3, 7: 12, 9: 3}[stage] * (2 if receptor == "Negative" else 1) / 20_000
    days, cause = min(
        (rng.expovariate(hazard), "Breast"),
        (rng.expovariate(1.06 ** (age - 60) / 25_000), rng.choice(["Heart disease", "Stroke"])),
        ((EXTRACTED - diagnosed).days, "Alive"),
    )
    last = f"{diagnosed + timedelta(int(days)):%m/%d/%Y}" if rng.random() > 0.01 else "99/99/9999"
    age = age if rng.random() > 0.01 else 999
    for sequence in [1, 2] if rng.random() < 0.08 else [0]:
        found = diagnosed + timedelta(int(days / 2) if sequence == 2 else 0)
        size = rng.randint(3, 80) if rng.random() > 0.05 else 999
        cells = (f"{found:%m/%d/%Y}", last, cause, age, stage, size, receptor)
        yield f"{person:08},{sequence:02},{','.join(map(str, cells))}"


def write_extract(path):
    rng = random.Random(2)
    rows = [row for person in range(1, PEOPLE + 1) for row in _tumours(person, rng)]
    path.write_text("\n".join([HEADER, *rows, ""]))


if __name__ == "__main__":
    write_extract(Path(sys.argv[1]))
