import json

import pytest

from dpsurv_gateway.cli import main
from tests.registry.tables import dataset, people_of, write_table


@pytest.fixture
def load(tmp_path):
    """The people that some rows give under some rules."""

    def loaded(columns, rows, /, **declared):
        url = write_table(tmp_path / "registry.db", columns, rows)
        return people_of(dataset(url, **declared))

    return loaded


@pytest.fixture
def dpsurv(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, and gives its exit code and its JSON or text."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        with pytest.raises(SystemExit) as stop:
            main(words)
        printed = capsys.readouterr()
        return stop.value.code, json.loads(printed.out) if "--json" in words else "".join(printed)

    return run
