from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

import pytest

from accountant.amounts import Budget
from accountant.errors import (
    AttemptFailed,
    AwaitingApproval,
    Invalid,
    LedgerUnavailable,
    NeedsReconciling,
    OverBudget,
    VerificationFailed,
)
from accountant.verification import verify_export
from tests.accountant.harness import ask, declare, kinds, order, spent


def test_a_restored_backup_stops_everything_and_gives_nothing_back(site, ledger):
    ask(ledger, 1, 0.2)
    with site.rolled_back():
        receipt = ask(ledger, 2, 0.7).receipt
        declare(ledger, "lung", "other")
        ask(ledger, 1, 0.4, dataset="lung")
    for act in site.open, lambda: ask(ledger, 3), ledger.audit.head, ledger.users.all:
        with pytest.raises(NeedsReconciling, match="older than its anchor"):
            act()
    with site.open(audit_only=True) as stopped:
        assert kinds(stopped)[-1] == "release"
        with pytest.raises(VerificationFailed, match="older than its anchor"):
            stopped.audit.verify()
        with pytest.raises(VerificationFailed, match="restored backup"):
            stopped.audit.verify(pins=[receipt])
    with pytest.raises(Invalid, match="reason"):
        site.reconcile(reason="")

    assert site.reconcile().recovered == {"breast": Decimal("0.7"), "lung": Decimal("0.4")}
    with pytest.raises(OverBudget):
        ask(ledger, 3, 0.2)
    ask(ledger, 3, 0.1)
    assert declare(ledger, "lung again", "other").spent == Decimal("0.4")
    assert ledger.audit.verify().counts["reconciled"] == 1
    assert sum(group.amount for group in ledger.audit.spend("breast", "day")) == 1
    with pytest.raises(VerificationFailed, match="restored or rewritten"):
        verify_export(ledger.audit.export(), ledger.audit.public_key(), [receipt])
    with pytest.raises(Invalid, match="nothing to reconcile"):
        site.reconcile()


def test_a_deleted_ledger_is_not_a_new_budget(site, ledger):
    ask(ledger, epsilon=0.9)
    site.destroy()
    for act in lambda: ask(ledger, 2), site.open:
        with pytest.raises(NeedsReconciling, match="missing"):
            act()
    assert site.reconcile().problem == "the ledger was missing"
    with site.open() as reopened:
        assert declare(reopened, "renamed", budget=Budget(5)).remaining == Decimal("0.1")
        reopened.audit.verify()


def test_a_balance_edited_in_the_database_stops_the_ledger(site, ledger):
    ask(ledger, epsilon=0.9)
    site.sql("UPDATE ledger_accounts SET tally = '{}'")
    with pytest.raises(NeedsReconciling, match="less spent"):
        ask(ledger, 2, 0.9)


def test_replicas_reconcile_in_any_order_and_count_each_charge_once(site, ledger):
    second, third = site.replica("second"), site.replica("third")
    with second.open() as busy, third.open() as idle:
        with site.rolled_back():
            ask(ledger, 1, 0.1)
            ask(busy, 2, 0.2)
            ask(ledger, 3, 0.05)
            ask(busy, 4, 0.3)
        # This replica saw none of it, and carries the restored ledger past the others' anchors.
        for question in range(5):
            ask(idle, question, 0.01)
        with pytest.raises(NeedsReconciling, match="not the one that its anchor saw"):
            ask(ledger, 5)
        assert site.reconcile().recovered == {"breast": Decimal("0.35")}
        ask(ledger, 5, 0.1)
        assert second.reconcile().recovered == {"breast": Decimal("0.3")}
        assert spent(busy) == spent(idle) == 0.8
    assert ledger.audit.verify().counts["anchor"] == 2


def test_a_restore_revives_no_allowance_token_approval_or_higher_budget(site, ledger, clock):
    ledger.users.add("ann", roles=["analyst"], actor="sam")
    secret, token = ledger.users.issue_token("ann", actor="sam")
    terms = {"protocol": "IRB-7", "ends": clock().date() + timedelta(9), "epsilon": 0.3}
    ledger.projects.add("one", dataset="breast", members=["ann"], actor="sam", **terms)
    with pytest.raises(AwaitingApproval) as waiting:
        ask(ledger, needs_approval=True, project="one")
    ledger.approvals.approve(waiting.value.approval, actor="sam")
    with site.rolled_back():
        ask(ledger, needs_approval=True, project="one")
        ledger.users.revoke_token(token.id, actor="sam")
        ledger.accounts.set_budget("breast", 0.5, actor="sam", reason="lowered")
    site.reconcile()
    assert ledger.users.authenticate(secret) is None
    assert ledger.projects.get("one").remaining == Decimal("0.2")
    assert ledger.accounts.balance("breast").total == Decimal("0.5")
    with pytest.raises(AwaitingApproval):
        ask(ledger, needs_approval=True, project="one")
    ledger.audit.verify()


def test_an_answer_whose_charge_was_rolled_back_is_withheld(site, ledger):
    with site.rolled_back():
        attempt = ledger.charge(order())
    site.reconcile()
    with pytest.raises(AttemptFailed, match="withheld"):
        attempt.release({})
    assert ledger.releases.find() == []


def test_spend_in_another_currency_forfeits_the_budget(site, ledger):
    ask(ledger)
    site.destroy()
    with site.replica("new").open() as replaced:
        declare(replaced, "other name", budget=Budget(1, 1e-6))
        site.reconcile()
        assert replaced.accounts.balance("other name").remaining == 0
        replaced.audit.verify()


def test_an_anchor_that_is_behind_or_deleted_locks_nobody_out(site, ledger):
    behind = site.anchor.read_bytes()
    ask(ledger, 1)
    current = site.anchor.read_bytes()
    site.anchor.write_bytes(behind)
    site.open().close()
    assert site.anchor.read_bytes() == current
    site.anchor.unlink()
    ask(ledger, 2)
    assert site.anchor.exists()
    site.anchor.write_text("{")
    with pytest.raises(LedgerUnavailable, match=r"anchor ledger\.anchor is damaged"):
        ask(ledger, 3)


def test_an_unwritable_anchor_stops_charges_but_loses_no_answer(site, ledger):
    obstacle = site.anchor.with_name("ledger.anchor.new")
    obstacle.mkdir()
    assert ask(ledger, 1).result
    for act in lambda: ask(ledger, 2), site.open:
        with pytest.raises(LedgerUnavailable, match="anchor"):
            act()
    obstacle.rmdir()
    ask(ledger, 2)
    assert spent(ledger) == 0.2


def test_the_key_is_private_shared_and_replaceable(site, ledger):
    assert site.key.stat().st_mode & 0o777 == 0o600
    receipt, old = ask(ledger).receipt, ledger.audit.public_key()
    keyless = replace(site.replica("second"), key=site.key.with_name("absent"))
    with pytest.raises(LedgerUnavailable, match="same key file"):
        keyless.open()
    with keyless.open(audit_only=True) as auditor:
        auditor.audit.verify(old)
    assert not keyless.key.exists()
    assert not keyless.anchor.exists()

    rekeyed = replace(site, key=keyless.key)
    rekeyed.reconcile(new_key=True, reason="the key was lost")
    with pytest.raises(LedgerUnavailable, match="not this ledger's signing key"):
        site.open()
    with rekeyed.open() as reopened:
        pins, new = [receipt, ask(reopened, 2).receipt], reopened.audit.public_key()
        assert verify_export(reopened.audit.export(), new, pins) == reopened.audit.verify(new, pins)
    assert new != old
