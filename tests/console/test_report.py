import json
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from accountant.attempts import Attempt
from dpsurv_gateway import audit_report, trail
from dpsurv_gateway.errors import GatewayError
from dpsurv_gateway.query import Query
from tests.console.sites import words


def report_of(site):
    return words(audit_report.as_html(audit_report.examine(site.operator)))


def test_it_sums_a_ledger_of_many_pages(site, monkeypatch):
    monkeypatch.setattr(trail, "PAGE", 3)
    monkeypatch.setattr(audit_report, "LISTED", 4)
    for turn in range(7):
        site.ask(f"analyst-{1 + turn % 2}", epsilon=0.1, fresh=True)
        with pytest.raises(GatewayError):
            site.ask(epsilon=6 if turn < 5 else -1)
    site.ask(epsilon=0.1)
    findings = audit_report.examine(site.operator)
    assert findings.counts == findings.verified.counts and not findings.unreadable
    assert findings.accounts["breast"].spent == Decimal("0.7")
    page, head = words(audit_report.as_html(findings)), site.operator.audit_checkpoint()
    for shown in (
        "The ledger passed verification",
        "7 paid answers 1 free repeats 7 refused 0 paid for and lost",
        "The unit of privacy is one person",
        "7.0% of a budget of ε 10 is spent, which comes to ε 0.7",
        "a factor of 22,027.",
        "analyst-1 4 4.0% analyst-2 3 3.0%",
        "max_query_epsilon 5 malformed, or names something undeclared valid_request 2",
        "The newest 4 of 7",
        f"Checkpoint {head.checkpoint} Public key {head.public_key}",
    ):
        assert shown in page


def test_it_lists_changes_of_policy_and_budget(site):
    site.ask(epsilon=2)
    site.operator.set_budget("breast", epsilon=12, reason="A second study")
    site.reconfigure(budget="epsilon = 1", rules="max_query_epsilon = 0.5")
    page = report_of(site)
    assert "budget from epsilon 10 to 12: A second study" in page
    assert "budget from epsilon 12 to 1: the configuration states a lower budget" in page
    assert "Now: One request may spend at most epsilon 0.5. No longer: One request" in page
    assert "No longer: A request above epsilon 2 waits" in page
    assert "200.0% of a budget of ε 1" in page and "sets the bound: a factor of 7.39." in page


def test_it_keeps_accounts_and_names_that_the_configuration_dropped(site):
    site.ask(epsilon=2)
    site.reconfigure(("datasets.breast", "datasets.renamed"))
    site.operator.run("renamed", "kaplan_meier", {"epsilon": 1})
    page = report_of(site)
    assert "renamed 30.0% of a budget" in page and "under the earlier name breast" in page
    site.config.write_text(
        site.config.read_text()
        .replace("renamed", "lung")
        .replace("registry.db", "lung.db")
        .replace("epsilon = 10", "epsilon = 1, delta = 1e-6")
    )
    site.copy_ledger("registry.db", "lung.db")
    site.start()
    page = report_of(site)
    assert "breast, renamed no longer configured 30.0% of a budget of ε 10" in page
    assert "lung 0.0% of a budget of ε 1, δ 1e-06" in page
    assert "a factor of 2.72, plus a probability of 1 in 1,000,000" in page


def test_it_lists_attempts_that_were_charged_and_gave_no_answer(site, monkeypatch):
    monkeypatch.setattr(Query, "run", lambda *_: 1 / 0)
    with pytest.raises(GatewayError):
        site.ask(epsilon=0.5)
    # As in a crash, nothing more is written about the next attempt.
    monkeypatch.setattr(Attempt, "__exit__", lambda attempt, *_: attempt._left.set())
    with pytest.raises(GatewayError):
        site.ask(epsilon=1.5)
    assert "not finished when this was written: 1 request" in report_of(site)
    site.institution.ledger._chain.clock = lambda: datetime.now(UTC) + timedelta(hours=1)
    page = report_of(site)
    assert "0 paid answers 0 free repeats 0 refused 2 paid for and lost" in page
    assert "epsilon 0.5: the analysis failed" in page and "epsilon 1.5: lost in a crash" in page
    assert "20.0% of a budget" in page and "not finished" not in page


@pytest.mark.parametrize(
    "change",
    [
        "cost = '0.01' WHERE kind = 'charge'",
        "cost = 'free' WHERE kind = 'charge'",
        "kind = 'gift' WHERE kind = 'release'",
        "detail = '{}' WHERE kind IN ('account', 'policy', 'release')",
    ],
)
def test_a_ledger_that_fails_verification_gets_a_report_that_says_so(site, shell, change):
    site.ask()
    site.edit_entries(change)
    code, printed = shell("audit report out.html")
    page = words((site.folder / "out.html").read_text("utf-8"))
    assert code == 1 and "Verification FAILED" in printed
    assert "Verification failed. Do not rely" in page and "passed" not in page.lower()
    assert ("could not be read" in page) == ("0.01" not in change)


def test_a_restored_ledger_is_reported_before_and_after_reconciling(site, shell):
    site.ask()
    site.copy_ledger("ledger.db", "backup.db")
    receipt = site.ask(epsilon=2).receipt
    site.copy_ledger("backup.db", "ledger.db")
    assert shell("audit report stopped.html")[0] == 1
    page = words((site.folder / "stopped.html").read_text("utf-8"))
    assert "older than its anchor" in page and "signs nothing" in page
    assert shell("audit reconcile --reason 'A disk failed'")[0] == 0
    page = report_of(site)
    assert "has been restored or replaced" in page and "A disk failed" in page
    assert "30.0% of a budget" in page
    assert "Recovered after a restore 0 20.0% analyst-1 1 10.0%" in page
    assert shell(f"audit report pinned.html --pin {receipt}")[0] == 1


def test_the_command_writes_one_self_contained_file_and_never_overwrites(site, shell):
    site.ask()
    code, printed = shell("audit report --json")
    findings = json.loads(printed)
    assert code == 0 and findings["failure"] is None
    assert findings["accounts"]["breast"]["spent"] == "1"
    page = (site.folder / findings["file"]).read_text("utf-8")
    assert not re.search(r"<script|<link|src=|href=|url\(|@import|style=", page)
    assert shell(f"audit report {findings['file']}")[0] == 2
    assert (site.folder / findings["file"]).read_text("utf-8") == page
