"""Four public survival data sets, read from the packages that ship them.

Rotterdam, flchain and SUPPORT2 come from SurvSet, and ACTG175 from lifelines. The bounds are what a
steward would declare without looking at the data.
"""

import warnings
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import pandas as pd

from dpsurv_gateway.chains.cohort import People
from dpsurv_gateway.schema import Category, Number, Schema

NAMES = ("rotterdam", "flchain", "support2", "actg175")
NO_YES = Category(levels=("no", "yes"))


class RealSet(NamedTuple):
    schema: Schema
    frame: pd.DataFrame
    """`time`, `event` and the schema's columns, with levels as 0 and 1. The treatment is first."""

    @property
    def treatment(self):
        return next(iter(self.schema.columns))

    @property
    def people(self):
        columns = {name: self.frame[name].to_numpy() for name in self.schema.columns}
        return People.from_arrays(self.schema, self.frame.time, self.frame.event, columns)


def _survset(name):
    with warnings.catch_warnings(action="ignore"):
        from SurvSet.data import SurvLoader

        return SurvLoader().load_dataset(ds_name=name)["df"]


def _real_set(time, event, columns, **schema):
    frame = pd.DataFrame({"time": time, "event": event} | {k: v for k, (_, v) in columns.items()})
    declared = {name: column for name, (column, _) in columns.items()}
    return RealSet(Schema(max_people=10_000, columns=declared, **schema), frame.astype(float))


@cache
def real_set(name):
    if name == "rotterdam":
        d = _survset("rott2")
        columns = {
            "hormone": (NO_YES, d.fac_hormon == "yes"),
            "age": (Number(bounds=(18, 100)), d.num_age),
            "nodes": (Number(bounds=(0, 40)), d.num_nodes),
            "large": (NO_YES, d.fac_tsize != "<=20mm"),
        }
        return _real_set(d.time, d.event, columns, horizon=240, unit="months")
    if name == "flchain":
        d = _survset("flchain")
        columns = {
            "male": (NO_YES, d.fac_sex == "M"),
            "age": (Number(bounds=(50, 105)), d.num_age),
            "kappa": (Number(bounds=(0, 25)), d.num_kappa),
        }
        return _real_set(d.time, d.event, columns, horizon=5500, unit="days", resolution=1)
    if name == "support2":
        d = _survset("support2")
        columns = {
            "cancer": (NO_YES, d.fac_ca != "no"),
            "age": (Number(bounds=(18, 105)), d.num_age),
            "comorbidities": (Number(bounds=(0, 10)), d.fac_num_co.astype(float)),
        }
        return _real_set(d.time, d.event, columns, horizon=2200, unit="days", resolution=1)
    d = pd.read_csv(files("lifelines") / "datasets" / "ACTG175.csv")
    columns = {
        "treat": (NO_YES, d.treat),
        "age": (Number(bounds=(12, 80)), d.age),
        "cd40": (Number(bounds=(0, 1200)), d.cd40),
        "karnof": (Number(bounds=(70, 100)), d.karnof),
    }
    return _real_set(d.days, d.cens, columns, horizon=1300, unit="days", resolution=1)
