"""What version 0.1 stored, which every later version must open whole. Never regenerate it."""

import json
import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

import dpsurv_gateway as dpsurv
from dpsurv_gateway.cli import main
from tests.institutions import write_registry

KEPT = Path(__file__).with_name("kept_0_1")
SPENT = Decimal("0.1464152435665386")
TOLD = [json.loads(line) for line in (KEPT / "told.jsonl").read_text().splitlines()]


@pytest.fixture
def config(tmp_path):
    """The kept files. Their registry is gone, and their private key was never kept."""
    shutil.copytree(KEPT, tmp_path, dirs_exist_ok=True)
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as connection:
        connection.executescript((KEPT / "ledger.sql").read_text())
    path = tmp_path / "dpsurv.toml"
    with pytest.raises(SystemExit) as stopped:
        main(["audit", "reconcile", "--new-key", "--reason=key lost", f"--config={path}"])
    assert stopped.value.code == 0
    return path


def test_every_release_replays_as_it_was_told(config):
    with dpsurv.open(config) as gateway:
        for told in TOLD:
            again = gateway.run("breast", told["analysis"], told["arguments"] | {"purpose": "test"})
            assert (
                json.loads(again.to_json()).items() >= (told["result"] | {"replay": True}).items()
            )
            assert told["result"]["receipt"] in again.methods()
        assert gateway.budget("breast").spent.exact == SPENT
        gateway.audit_verify(pins=[told["result"]["receipt"] for told in TOLD])


def test_with_its_registry_moved_it_keeps_its_policy_people_and_spend(config):
    write_registry(config.parent, 400)
    config.write_text(config.read_text().replace("/srv/dpsurv/", ""))
    with dpsurv.open(config) as gateway:
        breast = gateway.dataset("breast")
        with pytest.raises(dpsurv.PolicyViolation, match="require_purpose"):
            breast.describe(epsilon=1)
        cost = breast.describe(epsilon=1, purpose="test").cost
        spent = breast.budget().spent.exact
        assert float(spent - SPENT) == pytest.approx(cost.rho)
        assert [project.members for project in gateway.projects()] == [("analyst",)]
        gateway.audit_verify(pins=[TOLD[-1]["result"]["receipt"]])
