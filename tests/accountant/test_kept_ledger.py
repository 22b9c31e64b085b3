"""A ledger of the first schema, which every later version must open. Never regenerate it."""

import json
import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from accountant.amounts import Budget
from tests.accountant.harness import Site, ask, declare

KEPT = Path(__file__).with_name("schema_0001")


def test_it_verifies_replays_and_takes_a_charge(tmp_path):
    site = Site(f"sqlite:///{tmp_path}/db", tmp_path / "anchor", tmp_path / "key")
    with closing(sqlite3.connect(site.database)) as connection:
        connection.executescript((KEPT / "ledger.sql").read_text())
    shutil.copy(KEPT / "anchor.json", site.anchor)
    pins = json.loads((KEPT / "pins.json").read_text())
    with site.open(audit_only=True) as ledger:
        ledger.audit.verify(pins["public_key"], [pins["receipt"]])

    site.reconcile(new_key=True, reason="the private key is not kept with the tests")
    with site.open() as ledger:
        assert ask(ledger, 5, 0.05).receipt == pins["receipt"]
        ask(ledger, "new", 0.1)
        assert declare(ledger).spent == Decimal("0.55")
        lung = declare(ledger, "lung", "other", Budget(10, 1e-6))
        assert lung.budget.fits(lung.remaining, 1) == 62
        ledger.audit.verify(pins=[pins["receipt"]])
