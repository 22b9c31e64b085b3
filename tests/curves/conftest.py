import numpy as np
import pytest

from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.practice import sandbox
from dpsurv_gateway.schema import Category, Number, Schema


@pytest.fixture(scope="session")
def trial():
    """A dataset of 600 people in whole months, the same on which R's values were taken."""

    def dataset(people=600, levels=("a", "b"), delta=None, **declared):
        i = np.arange(people)
        time = 1 + (i * 37 % 101) * (i * 11 % 7 + 1) // 12
        columns = {
            "arm": Category(levels=levels),
            "age": Number(bounds=(0, 100)),
            "stage": Category(levels=("I", "II", "III")),
        }
        usual = {"horizon": 60, "unit": "months", "resolution": 1, "competing_risks": True}
        schema = Schema(max_people=10_000, columns=columns, **usual | declared)
        values = {
            "arm": i % 2,
            "age": np.where(i % 10 == 0, np.nan, 30 + i % 41),
            "stage": np.where(i < 8, 2, np.where(i % 25 == 0, -1, i % 3 == 0)),
        }
        entry = (i * 13 % 5 == 0) * (time // 3) if schema.delayed_entry else None
        status = (i * i + i // 7) % 3
        return sandbox(schema, People.from_arrays(schema, time, status, values, entry), delta)

    return dataset
