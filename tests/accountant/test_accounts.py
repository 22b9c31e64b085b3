from decimal import Decimal

import pytest

from accountant.amounts import Budget
from accountant.errors import Invalid, NotFound, OverBudget
from accountant.records import Balance, PolicyVersion
from tests.accountant.harness import ask, declare, kinds, spent


def test_budget_belongs_to_the_people_not_the_name(ledger):
    ask(ledger, epsilon=0.7)
    assert declare(ledger, "renamed").spent == Decimal("0.7")
    assert declare(ledger, source="moved to another server").spent == Decimal("0.7")
    assert declare(ledger, "view", source="a view", account="breast").spent == Decimal("0.7")
    for dataset in "renamed", "view", "breast":
        with pytest.raises(OverBudget):
            ask(ledger, "another", 0.4, dataset=dataset)
    with pytest.raises(Invalid, match="already draws on account 'breast'"):
        declare(ledger, "again", account="fresh")
    assert declare(ledger, "lung", source="other people").spent == 0
    assert [balance.datasets for balance in ledger.accounts.balances()] == [
        ("breast", "renamed", "view"),
        ("lung",),
    ]
    ledger.audit.verify()


def test_kind_and_delta_are_fixed(ledger):
    with pytest.raises(Invalid, match="no delta"):
        declare(ledger, budget=Budget(1, 1e-6))
    declare(ledger, "lung", "other", Budget(1, 1e-6))
    with pytest.raises(Invalid, match=r"delta = 0\.000001"):
        declare(ledger, "lung", "other", Budget(1, 1e-5))


def test_only_an_explicit_act_raises_a_budget(ledger):
    assert declare(ledger, budget=Budget(5)).total == 1
    with pytest.raises(Invalid, match="reason"):
        ledger.accounts.set_budget("breast", 5, actor="sam", reason="  ")
    assert ledger.accounts.set_budget("breast", 5, actor="sam", reason="board, 3 May").total == 5
    (entry,) = ledger.audit.entries(kind="budget").entries
    assert (entry.actor, entry.detail["reason"]) == ("sam", "board, 3 May")
    assert (entry.detail["before"], entry.detail["epsilon"]) == ({"epsilon": "1"}, "5")


def test_an_edit_lowers_a_budget_but_a_stale_file_does_not(ledger):
    ledger.accounts.set_budget("breast", 5, actor="sam", reason="approved")
    assert declare(ledger).total == declare(ledger, "renamed").total == 5
    ask(ledger, epsilon=0.8)
    lowered = declare(ledger, budget=Budget(0.5))
    assert (lowered.total, lowered.remaining, lowered.share_used) == (Decimal("0.5"), 0, 1.6)
    assert declare(ledger).total == Decimal("0.5")
    with pytest.raises(OverBudget, match="Nothing is left"):
        ask(ledger, "another", 0.0001)
    ledger.audit.verify()


def test_nobody_spends_the_reserve(ledger):
    ask(ledger, epsilon=0.5)
    with pytest.raises(Invalid, match="does not fit"):
        ledger.accounts.set_reserve("breast", 0.6, actor="sam", reason="annual report")
    balance = ledger.accounts.set_reserve("breast", 0.4, actor="sam", reason="annual report")
    assert (balance.remaining, balance.available) == (Decimal("0.5"), Decimal("0.1"))
    assert Balance.model_validate_json(balance.model_dump_json()) == balance
    with pytest.raises(OverBudget, match=r"reserve\. Ask for epsilon 0\.1 or less") as refusal:
        ask(ledger, "more", 0.2)
    assert refusal.value.rule == "reserve"
    ledger.accounts.set_reserve("breast", 0, actor="sam", reason="report time")
    ask(ledger, "more", 0.5)
    assert spent(ledger) == 1


def test_data_versions_are_shared_and_loads_numbered(site, ledger):
    assert ledger.accounts.record_load("breast", actor="sam").data_version == 1
    with site.open() as other:
        other.accounts.record_load("breast", actor="sam", refresh=True)
    seen = ledger.accounts.dataset("breast")
    assert (seen.data_version, seen.snapshot) == (2, 2)
    assert kinds(ledger)[-2:] == ["load", "refresh"]
    with pytest.raises(NotFound):
        ledger.accounts.record_load("lung", actor="sam")


def test_a_restart_logs_nothing_and_a_changed_policy_once(site, ledger):
    first, second = (PolicyVersion(name="ours", version=1, digest=d) for d in "ab")
    for policy in first, first, second, second, first:
        with site.open() as again:
            declare(again)
            again.accounts.record_policy("breast", policy, {"cap": Decimal(2)}, actor="sam")
    assert kinds(ledger) == ["created", "account", "dataset", "policy", "policy", "policy"]
    assert ledger.audit.entries(limit=1).entries[0].detail["rules"] == {"cap": "2"}
