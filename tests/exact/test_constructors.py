"""The exported constructors compose with OpenDP's own, as docs/opendp.md shows."""

import re
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import pytest

from dpsurv_gateway import chains, constructors


def test_the_manuals_examples_run():
    page = (Path(__file__).parents[2] / "docs" / "opendp.md").read_text(encoding="utf-8")
    found = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), found)
    people = found["cohort"].people

    assert found["epsilon"] == pytest.approx(0.82, abs=0.005)
    assert found["rho"] == pytest.approx(0.04)
    assert found["adaptive"].map(1) == 0.1
    exact = (found["space"] >> constructors.then_score_norm(found["terms"], [0]))(found["cohort"])
    assert found["noisy_score"] == pytest.approx(exact, abs=25 * 20)
    assert found["score_if_enough_events"] == pytest.approx(exact, abs=26 * 7)
    crude = people.status.sum() / people.time.sum()
    assert found["events_per_month"] == pytest.approx(crude, rel=0.02)


def test_every_constructor_is_exported_with_its_partial_form():
    modules = [import_module(f"{chains.__name__}.{m.name}") for m in iter_modules(chains.__path__)]
    made = {
        name.removeprefix("make_")
        for module in modules
        for name, value in vars(module).items()
        if name.startswith("make_") and value.__module__ == module.__name__
    }
    assert len(made) >= 6
    assert {form + name for name in made for form in ("make_", "then_")} <= {*constructors.__all__}
