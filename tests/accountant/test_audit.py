import json
from datetime import timedelta
from decimal import Decimal

import pytest
from sqlalchemy.exc import DBAPIError

from accountant import audit, inspection
from accountant.encoding import digest
from accountant.errors import AwaitingApproval, Invalid, OverBudget, VerificationFailed
from accountant.signing import SigningKey
from accountant.verification import verify_export
from tests.accountant.harness import Clock, Site, ask, declare, order


def fill(ledger, clock):
    """A history with something in every table. Returns the last receipt."""
    ledger.users.add("ann", roles=["analyst"], actor="sam")
    ledger.users.issue_token("ann", actor="sam")
    terms = {"protocol": "IRB-7", "ends": clock().date() + timedelta(9), "epsilon": 0.3}
    ledger.projects.add("one", dataset="breast", members=["ann"], actor="sam", **terms)
    ask(ledger, 1, 0.2, project="one")
    ask(ledger, 1, 0.2, actor="bob")
    with pytest.raises(OverBudget):
        ask(ledger, 2, 5)
    with pytest.raises(AwaitingApproval) as waiting:
        ask(ledger, 3, needs_approval=True)
    ledger.approvals.approve(waiting.value.approval, actor="sam")
    ask(ledger, 3, needs_approval=True)
    clock.ahead = timedelta(days=2)
    with ledger.charge(order(4, actor="bob")):
        pass
    return ask(ledger, 5, 0.05).receipt


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    site, clock = Site(f"sqlite:///{folder}/db", folder / "anchor", folder / "key"), Clock()
    with site.open(clock=clock) as ledger:
        declare(ledger)
        receipt = fill(ledger, clock)
        return list(ledger.audit.export()), SigningKey(site.key), receipt


def rewritten(lines, change, key=None):
    """The export with entries changed and every hash redone; with `key`, signed again too."""
    entries, previous = [json.loads(line) for line in lines[:-1]], "0" * 64
    change(entries)
    for seq, entry in enumerate(entries, 1):
        entry.update(seq=seq, previous=previous)
        del entry["hash"]
        entry["hash"] = previous = digest(entry)
    closing = key and json.dumps({"checkpoint": key.pin("checkpoint", len(entries), previous)})
    return [*map(json.dumps, entries), closing or lines[-1]]


def of_kind(entries, kind):
    return [entry for entry in entries if entry["kind"] == kind]


def test_an_export_verifies_with_the_public_key_alone(ledger, clock, monkeypatch):
    monkeypatch.setattr(audit, "BATCH", 4)
    monkeypatch.setattr(inspection, "BATCH", 4)
    pins = fill(ledger, clock), ledger.audit.head().checkpoint
    key = ledger.audit.public_key()
    verified = verify_export(ledger.audit.export(), key, pins)
    assert verified == ledger.audit.verify(key, pins)
    assert (verified.accounts[0].spent, verified.pins) == (Decimal("0.45"), 2)
    assert verified.counts == ledger.audit.counts()


def test_every_edit_removal_swap_and_cut_is_caught(exported):
    lines, key, _ = exported
    for at in range(len(lines) - 1):
        before, line, following, after = lines[:at], lines[at], lines[at + 1], lines[at + 2 :]
        for damaged in (
            [*before, line.replace('"actor":"', '"actor":"x'), following, *after],
            [*before, line.replace('"actor":', '"actor":"x","actor":'), following, *after],
            [*before, following, *after],
            [*before, following, line, *after],
            [*before, line],
            [*before, line[:-20]],
            [*before, lines[-1]],
            [*lines, line],
        ):
            with pytest.raises(VerificationFailed):
                verify_export(damaged, key.public)


@pytest.mark.parametrize("junk", ["[]", "7", "null", "{}", '{"checkpoint":1}', "[" * 9999, b"\xff"])
def test_junk_is_a_failed_verification(exported, junk):
    with pytest.raises(VerificationFailed):
        verify_export([junk, *exported[0]], exported[1].public)


def test_an_export_saved_by_another_program_still_verifies(exported):
    lines, key, receipt = exported
    saved = [line.replace("\n", "\r\n").encode() for line in lines]
    saved = [b"\xef\xbb\xbf" + saved[0], *saved[1:], b"\r\n"]
    assert verify_export(saved, f" {key.public}\n", [f"{receipt}\n"]).entries == len(lines) - 1


def test_a_rewritten_chain_needs_the_key_and_still_fails_a_receipt(exported, tmp_path):
    lines, key, receipt = exported

    def blame(entries):
        of_kind(entries, "refusal")[0]["actor"] = "bob"

    with pytest.raises(VerificationFailed, match="rewritten"):
        verify_export(rewritten(lines, blame), key.public)
    with pytest.raises(VerificationFailed, match="not signed with this public key"):
        verify_export(rewritten(lines, blame, SigningKey.ensure(tmp_path / "k")), key.public)
    with pytest.raises(VerificationFailed, match="not signed with this public key"):
        verify_export([*lines[:-1], json.dumps({"checkpoint": receipt})], key.public)
    assert verify_export(rewritten(lines, blame, key), key.public)
    with pytest.raises(VerificationFailed, match="pins a different entry"):
        verify_export(rewritten(lines, blame, key), key.public, [receipt])
    with pytest.raises(Invalid, match="not a whole receipt"):
        verify_export(lines, key.public, [receipt[:-1]])


@pytest.mark.parametrize(
    ("kind", "path", "value", "message"),
    [
        ("charge", ["cost"], "0.01", "less than its epsilon costs"),
        ("charge", ["detail", "spent"], "0.1", "wrong total"),
        ("charge", ["detail", "approval"], 1, "lacks an unused approval"),
        ("account", ["detail", "epsilon"], "0.4", "past the budget"),
        ("project", ["detail", "project", "allowance"], "0.1", "past its project's allowance"),
        ("release", ["detail", "charge"], 2, "no open charge"),
        ("approval", ["detail", "request"], {}, "not the request that was approved"),
    ],
)
def test_totals_are_recomputed_even_under_a_good_signature(exported, kind, path, value, message):
    lines, key, _ = exported

    def change(entries):
        target = of_kind(entries, kind)[0]
        for step in path[:-1]:
            target = target[step]
        target[path[-1]] = value

    with pytest.raises(VerificationFailed, match=message):
        verify_export(rewritten(lines, change, key), key.public)


def test_the_database_refuses_to_change_an_entry(site, ledger):
    replacing = "INSERT OR REPLACE INTO ledger_entries SELECT * FROM ledger_entries"
    for statement in (
        "UPDATE ledger_entries SET actor = 'x'",
        "DELETE FROM ledger_entries",
        replacing if site.sqlite else "TRUNCATE ledger_entries",
    ):
        with pytest.raises(DBAPIError, match="append-only"):
            site.sql(statement)


def test_live_verification_compares_every_table_with_the_chain(site, ledger, clock):
    fill(ledger, clock)
    site.drop_triggers()
    released = "WHERE state = 'released'"
    for statement, message in [
        ("UPDATE ledger_entries SET cost = '0' WHERE kind = 'charge'", "was edited"),
        ("UPDATE ledger_entries SET at = 'noon' WHERE seq = 2", "malformed"),
        ("DELETE FROM ledger_entries WHERE kind = 'refusal'", "is missing"),
        ("UPDATE ledger_accounts SET epsilon = '2'", "balance of account"),
        ("UPDATE ledger_accounts SET tally = '{}'", "balance of account"),
        (f"UPDATE ledger_attempts SET result = '{{}}' {released}", "release of entry"),
        (
            f"UPDATE ledger_attempts SET receipt = replace(receipt, '.', '.1') {released}",
            "malformed",
        ),
        ("UPDATE ledger_attempts SET state = 'released'", "release of entry"),
        ("UPDATE ledger_attempts SET actor_total = '0'", "release of entry"),
        (f"DELETE FROM ledger_attempts {released}", "release of entry"),
        ("UPDATE ledger_claims SET actor = 'eve'", "release of entry"),
        ("UPDATE ledger_projects SET allowance = '1'", "project 'one'"),
        ("""UPDATE ledger_users SET roles = '["steward"]'""", "user 'ann'"),
        ("UPDATE ledger_tokens SET hash = 'mine'", "token"),
        ("UPDATE ledger_approvals SET state = 'approved'", "approval"),
        ("UPDATE ledger_datasets SET data_version = 9", "dataset 'breast'"),
    ]:
        table = statement.removeprefix("UPDATE ").removeprefix("DELETE FROM ").split()[0]
        site.sql(f"CREATE TABLE kept AS SELECT * FROM {table}", statement)
        with pytest.raises(VerificationFailed, match=message):
            ledger.audit.verify()
        site.sql(
            f"DELETE FROM {table}", f"INSERT INTO {table} SELECT * FROM kept", "DROP TABLE kept"
        )
    ledger.audit.verify()
    with pytest.raises(VerificationFailed, match="not this public key"):
        ledger.audit.verify(SigningKey.ensure(site.key.with_name("other")).public)


def test_entries_are_filtered_and_paged(ledger, clock):
    today = clock().date()
    fill(ledger, clock)
    seen, before = [], None
    while not seen or before:
        page = ledger.audit.entries(limit=3, before=before)
        seen, before = seen + [entry.seq for entry in page.entries], page.older
    assert seen == list(range(ledger.audit.head().seq, 0, -1))

    def count(**filters):
        return len(ledger.audit.entries(**filters).entries)

    assert count(actor="bob") == 3
    assert count(project="one", kind=["charge", "release"]) == 2
    assert count(dataset="lung") == 0
    assert count(kind="charge", since=clock().date()) == 2
    assert count(kind="charge", until=today + timedelta(1)) == 2
    assert count(since=clock()) == 0


def test_spend_by_day_analyst_and_project(ledger, clock):
    fill(ledger, clock)

    def spend(by):
        return [(s.group, s.requests, float(s.amount)) for s in ledger.audit.spend("breast", by)]

    assert spend("actor") == [("ann", 3, 0.35), ("bob", 1, 0.1)]
    assert spend("project") == [(None, 3, 0.25), ("one", 1, 0.2)]
    assert spend("day")[-1] == (str(clock().date()), 2, 0.15)
