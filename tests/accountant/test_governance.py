from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal

import pytest

from accountant import approvals
from accountant.errors import AwaitingApproval, Invalid, NotFound, NotPermitted, OverBudget
from tests.accountant.harness import ask, declare, kinds, spent


@pytest.fixture
def users(ledger):
    for name in "ann", "bob":
        ledger.users.add(name, roles=["analyst"], datasets=["breast"], actor="sam")
    return ledger.users


@pytest.fixture
def add_project(ledger, users, clock):
    def add(name, epsilon, members=("ann",)):
        terms = {"dataset": "breast", "protocol": "IRB-7", "ends": clock().date() + timedelta(30)}
        return ledger.projects.add(name, members=members, epsilon=epsilon, actor="sam", **terms)

    return add


def filed(ledger, *arguments, **fields):
    with pytest.raises(AwaitingApproval) as waiting:
        ask(ledger, *arguments, needs_approval=True, **fields)
    return waiting.value.approval


def test_users_are_checked(ledger, users):
    for name, roles, datasets, message in [
        ("Ann", ["analyst"], [], "already a user 'ann'"),
        ("cy\n", ["analyst"], [], "printable"),
        ("cy", ["admin"], [], "roles"),
        ("cy", [], [], "roles"),
        ("cy", ["analyst"], ["lung"], "no dataset 'lung'"),
    ]:
        with pytest.raises(Invalid, match=message):
            users.add(name, roles=roles, datasets=datasets, actor="sam")
    changed = users.change("bob", roles=["auditor", "steward"], actor="sam")
    assert (changed.roles, changed.datasets) == (("steward", "auditor"), ("breast",))
    assert users.all() == [users.get("ann"), changed]


def test_tokens_expire_and_are_revoked_everywhere_at_once(site, ledger, users, clock):
    secret, token = users.issue_token("ann", actor="sam")
    brief, _ = users.issue_token("ann", lifetime=timedelta(hours=1), actor="sam")
    assert users.authenticate(secret) == users.holder(token.id) == users.authenticate(brief)
    assert users.authenticate(secret).name == "ann"
    for wrong in secret[:-1], "", token.id, "\ud800\0":
        assert users.authenticate(wrong) is None
    clock.ahead = timedelta(hours=2)
    assert users.authenticate(brief) is None
    with site.open() as other:
        assert other.users.revoke_token(token.id, actor="sam").revoked
    assert users.authenticate(secret) is users.holder(token.id) is None
    with pytest.raises(NotFound):
        users.revoke_token("nothing", actor="sam")
    stored = repr(site.sql("SELECT * FROM ledger_tokens")) + "".join(ledger.audit.export())
    assert secret[-20:] not in stored
    assert kinds(ledger).count("token") == 3


def test_disabling_a_user_ends_their_tokens_for_good(ledger, users):
    anns, bobs = (users.issue_token(name, actor="sam")[0] for name in ("ann", "bob"))
    users.change("ann", disabled=True, actor="sam")
    with pytest.raises(Invalid, match="disabled"):
        users.issue_token("ann", actor="sam")
    users.change("ann", disabled=False, actor="sam")
    assert (users.authenticate(anns), users.authenticate(bobs).name) == (None, "bob")
    ledger.audit.verify()


def test_allowances_and_reserve_fit_inside_the_budget(ledger, add_project):
    add_project("one", 0.5)
    ledger.accounts.set_reserve("breast", 0.2, actor="sam", reason="report")
    ask(ledger, epsilon=0.1)
    with pytest.raises(Invalid, match=r"20\.00% is not yet spent"):
        add_project("two", 0.21)
    add_project("two", 0.2)
    with pytest.raises(Invalid, match="does not fit"):
        ledger.projects.change("one", epsilon=0.51, actor="sam")
    with pytest.raises(Invalid, match="does not fit"):
        ledger.accounts.set_reserve("breast", 0.21, actor="sam", reason="more")


def test_a_project_spends_its_allowance_and_nobody_else_does(ledger, add_project):
    add_project("one", 0.6, ["ann", "bob"])
    with pytest.raises(OverBudget, match="outside its projects"):
        ask(ledger, 1, 0.5)
    ask(ledger, 1, 0.4)
    release = ask(ledger, 2, 0.5, project="one")
    ledger.accounts.set_budget("breast", 2, actor="sam", reason="more")
    with pytest.raises(OverBudget, match="project 'one'"):
        ask(ledger, 3, 0.2, project="one", actor="bob")
    assert ledger.projects.get("one").remaining == Decimal("0.1")
    assert ledger.releases.find(actor="bob", projects=["one"]) == [release]
    ledger.accounts.set_budget("breast", 0.95, actor="sam", reason="less")
    with pytest.raises(OverBudget, match=r"0\.05 or less"):
        ask(ledger, 3, 0.1, project="one")
    ledger.audit.verify()


def test_a_project_is_for_its_members_dataset_and_time(ledger, add_project, clock):
    add_project("one", 0.6)
    declare(ledger, "lung", "other")
    ask(ledger, "paid", project="one")
    for question in "paid", "new":
        for wrong in {"actor": "bob"}, {"dataset": "lung"}, {"project": "none"}:
            with pytest.raises(NotPermitted):
                ask(ledger, question, **{"project": "one", **wrong})
    assert [project.name for project in ledger.projects.all(member="ann")] == ["one"]
    assert ledger.projects.all(member="bob") == []
    clock.ahead = timedelta(days=32)
    with pytest.raises(NotPermitted, match="ended on"):
        ask(ledger, "new", project="one")
    ask(ledger, "new", 0.9)
    with pytest.raises(Invalid, match="does not fit"):
        ledger.projects.change("one", ends=clock().date() + timedelta(1), actor="sam")


def test_an_approval_pays_for_the_identical_request_once(ledger):
    approval = filed(ledger, fresh=True)
    assert filed(ledger, fresh=True, key="retry") == approval
    assert ledger.approvals.get(approval).request == {"question": "q", "epsilon": 0.1}
    with pytest.raises(Invalid, match="other than its author"):
        ledger.approvals.approve(approval, actor="ann")
    ledger.approvals.approve(approval, actor="sam")
    for change in {"actor": "bob"}, {"epsilon": 0.2}, {"definition": "v2"}, {"request": {}}:
        assert filed(ledger, fresh=True, **change) != approval
    assert spent(ledger) == 0
    with ThreadPoolExecutor(4) as pool:
        raced = [pool.submit(ask, ledger, fresh=True, needs_approval=True) for _ in range(4)]
    (winner,) = [future.result() for future in raced if not future.exception()]
    used = ledger.approvals.get(approval)
    assert (used.state, used.decided_by, used.charge) == ("used", "sam", winner.id)
    with pytest.raises(Invalid, match="already used"):
        ledger.approvals.approve(approval, actor="sam")
    assert len(ledger.approvals.find(state="pending", actor="ann")) == 4
    assert ledger.audit.verify().accounts[0].spent == Decimal("0.1")


def test_a_refused_charge_does_not_use_up_its_approval(ledger):
    approval = ledger.approvals.approve(filed(ledger, "big", 0.9), actor="sam").id
    ask(ledger, "small", 0.2)
    with pytest.raises(OverBudget):
        ask(ledger, "big", 0.9, needs_approval=True)
    assert ledger.approvals.get(approval).state == "approved"


def test_a_denial_stands_and_the_queue_is_bounded(ledger, monkeypatch):
    ledger.approvals.deny(filed(ledger), actor="sam", reason="outside the protocol")
    with pytest.raises(NotPermitted, match="outside the protocol"):
        ask(ledger, needs_approval=True)
    monkeypatch.setattr(approvals, "MAX_PENDING", 1)
    filed(ledger, 1)
    with pytest.raises(NotPermitted, match="already wait"):
        ask(ledger, 2, needs_approval=True)
