"""`dpsurv audit verify` on an export, in a folder that holds no ledger, key or configuration."""

import json
from itertools import pairwise

import pytest

from accountant.encoding import digest


@pytest.fixture
def audit(site, shell, tmp_path_factory, monkeypatch):
    """A function that verifies some lines with the public key alone."""
    site.ask(), site.ask("analyst-2", epsilon=2)
    key = json.loads(shell("audit checkpoint --json")[1])["public_key"]
    elsewhere = tmp_path_factory.mktemp("auditor")

    def verify(lines, options=""):
        with monkeypatch.context() as moved:
            moved.chdir(elsewhere)
            (elsewhere / "export.jsonl").write_text("".join(lines))
            return shell(f"audit verify export.jsonl --public-key {key} {options}")

    return verify


def exported(shell):
    code, printed = shell("audit export")
    assert code == 0
    return printed.splitlines(keepends=True)


def rehashed(lines):
    """The entries chained anew, as anyone can without the signing key."""
    entries = [json.loads(line) for line in lines[:-1]]
    for before, entry in pairwise(entries):
        del entry["hash"]
        entry["previous"] = before["hash"]
        entry["hash"] = digest(entry)
    return [json.dumps(entry) + "\n" for entry in entries] + lines[-1:]


def test_it_catches_an_edited_removed_reordered_or_cut_off_entry(shell, audit):
    lines = exported(shell)
    code, printed = audit(lines)
    assert code == 0 and f"{len(lines) - 1} entries are whole" in printed and "30.0%" in printed
    assert audit(rehashed(lines))[0] == 0
    *start, charge, release, checkpoint = lines
    seq, edited = len(start) + 1, charge.replace("analyst-2", "analyst-1")
    for changed, cause in [
        ([*start, edited, release, checkpoint], f"entry {seq} was edited"),
        (rehashed([*start, edited, release, checkpoint]), "the chain was rewritten"),
        ([*start, release, checkpoint], f"entry {seq} is missing"),
        (lines[1:], "entry 1 is missing"),
        ([*start, release, charge, checkpoint], "out of order"),
        ([*start, checkpoint], f"signed at entry {seq + 1}"),
        (start, "cut off"),
        ([*start, charge[:40]], "not a whole entry"),
        ([], "cut off"),
    ]:
        code, printed = audit(changed)
        assert code == 1 and cause in printed, cause


def test_a_receipt_or_checkpoint_shows_up_a_backup_restored_with_its_anchor(site, shell, audit):
    site.copy_ledger("ledger.db", "backup.db")
    anchor = (site.folder / "ledger.anchor").read_bytes()
    pins = site.ask(fresh=True).receipt, site.operator.audit_checkpoint().checkpoint
    assert audit(exported(shell), "--pin {} --pin {}".format(*pins))[0] == 0
    site.institution.close()
    site.copy_ledger("backup.db", "ledger.db")
    (site.folder / "ledger.anchor").write_bytes(anchor)
    site.start()
    older = exported(shell)
    site.ask("analyst-2", fresh=True), site.ask(fresh=True)
    for lines, cause in (older, "restored backup"), (exported(shell), "pins a different entry"):
        code, printed = audit(lines)
        assert code == 0 and "To rule out a restored backup" in printed
        for pin in pins:
            code, printed = audit(lines, f"--pin {pin}")
            assert code == 1 and cause in printed


def test_a_backup_restored_without_its_anchor_cannot_be_exported(site, shell):
    site.copy_ledger("ledger.db", "backup.db")
    site.ask()
    site.copy_ledger("backup.db", "ledger.db")
    for command, status in ("export out.jsonl", 5), ("checkpoint", 5), ("verify", 1):
        code, printed = shell(f"audit {command}")
        assert code == status and "older than its anchor" in printed
    assert shell("audit log")[0] == 0
