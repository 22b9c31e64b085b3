import html
import re
from datetime import date, timedelta

import pytest

from accountant.amounts import Budget
from accountant.records import Spend
from dpsurv_gateway.errors import ApprovalRequired, GatewayError, PolicyViolation
from dpsurv_gateway.pages.charts import spend_chart
from dpsurv_gateway.server.console import views
from tests.console.sites import words
from tests.institutions import REQUESTS

MARKUP = '"><img src=x onerror=alert(1)>{{ 7*7 }}'


def add_project(site, name="trial", protocol="P-1"):
    ends = date.today() + timedelta(9)
    terms = {"members": ["analyst-2"], "protocol": protocol, "ends": ends, "epsilon": 4}
    site.operator.add_project(name, dataset="breast", **terms)


def file_request(site, name="analyst-1", **arguments):
    with pytest.raises(ApprovalRequired):
        site.ask(name, epsilon=3, **arguments)
    return site.operator.approvals()[0].id


def test_a_dataset_shows_its_budget_spend_and_policy(site):
    console = site.console("auditor-1")
    assert "Nothing has been spent yet" in console.read("/")
    add_project(site)
    site.operator.set_reserve("breast", epsilon=2, reason="later")
    site.ask(epsilon=0.5), site.ask(epsilon=1), site.ask("analyst-2", epsilon=2, project="trial")
    page = console.read("/datasets/breast")
    assert "Spent 35.0% 3.5 Held for projects 20.0% 2 Available 25.0% 2.5 Reserve 20.0% 2" in page
    assert "analyst-2 1 20.0% analyst-1 2 15.0%" in page
    assert "trial 1 20.0% Outside any project 2 15.0%" in page
    assert "ε 4 50.0%" in page and "A request above epsilon 2 waits for a steward" in page


def test_the_chart_steps_up_on_the_days_of_spend():
    days = [Spend(group=f"2027-01-{day:02}", requests=1, amount=n) for day, n in ((1, 1), (6, 2))]
    chart = spend_chart(days, Budget(10), date(2027, 1, 10))
    assert chart.line == "M0 100H5.0V75.00H55.0V25.00H100"
    assert chart.shares[-1] == (0, "40%") and chart.dates[0] == (15, "2 Jan")
    assert spend_chart(days, Budget(2), date(2027, 1, 10)).shares[-1] == (0, "200%")


def test_the_ledger_is_paged_and_keeps_its_filter(site, monkeypatch):
    monkeypatch.setattr(views, "PAGE", 2)
    for _ in range(6):
        site.ask("analyst-1"), site.ask("analyst-2")
    console, seen = site.console("auditor-1"), []
    links = [f"/console/ledger?actor=analyst-1&kind=replay&project=&since={date(2020, 1, 1)}"]
    while links:
        page = console.get(html.unescape(links[0])).text
        seen += map(int, re.findall(r'href="/console/ledger/(\d+)"', page))
        links = re.findall(r'rel="next" href="(.+?)"', page)
    expected = site.operator.audit_log(actor="analyst-1", kind="replay").entries
    assert len(seen) == 5 and seen == [entry.seq for entry in expected]
    assert "No entry matches" in console.read("/ledger?until=2020-01-01")


def test_a_bad_address_gets_a_page_that_says_why(site):
    console = site.console("steward-1")
    for path, status, cause in [
        ("/ledger?since=yesterday", 400, "since"),
        ("/ledger?kind=gift", 400, "kind"),
        ("/ledger?actor=%00", 400, "actor"),
        (f"/ledger?before={10**30}", 400, "before"),
        ("/ledger?since=0001-01-01&until=9999-12-31", 200, "a new ledger"),
        ("/ledger/999", 404, "no entry 999"),
        ("/ledger/first", 404, "no such page"),
        ("/releases/1", 404, "no release 1"),
        ("/datasets/brest", 404, "breast"),
        ("/approvals?state=maybe", 400, "state"),
    ]:
        response = console.get(f"/console{path}")
        assert response.status_code == status and cause in words(response.text), path


def test_a_release_of_any_analysis_shows_its_request_result_and_receipt(site):
    console = site.console("auditor-1")
    for analysis, arguments in REQUESTS.items():
        result = site.operator.run("breast", analysis, {**arguments, "epsilon": 0.9})
        number = site.operator.releases()[0].id
        page = console.read(f"/releases/{number}")
        for shown in f"analysis {analysis}", "epsilon 0.9", result.receipt, result.title():
            assert shown in page
        # The last row of the last table, as the analyst's terminal printed it.
        assert " ".join(str(result).split("\n\n")[-2].splitlines()[-1].split()) in page
        assert "Open the release" in console.read(f"/ledger/{number}")


def test_a_steward_sees_what_will_run_and_decides_it(site):
    first = file_request(site, where="age >= 50", purpose="A paper")
    second = file_request(site)
    steward, auditor = site.console("steward-1"), site.console("auditor-1")
    assert "2 requests wait for a steward" in steward.read("/")
    page = steward.read("/approvals")
    for shown in "where age >= 50", "purpose A paper", "epsilon 3", "30.0% of the budget", "Deny":
        assert shown in page
    assert "Deny" not in auditor.read("/approvals")
    assert auditor.submit(f"/approvals/{first}/approve").status_code == 403
    assert steward.submit(f"/approvals/{second}/deny", reason=" ").status_code == 400
    steward.submit(f"/approvals/{first}/approve")
    assert (
        "No request is waiting" in steward.submit(f"/approvals/{second}/deny", reason="Why?").text
    )
    assert site.ask(epsilon=3, where="age >= 50", purpose="A paper").receipt
    with pytest.raises(PolicyViolation, match="'steward-1' denied"):
        site.ask(epsilon=3)
    assert "already denied" in steward.submit(f"/approvals/{second}/approve").text
    assert "Reason Why?" in auditor.read("/approvals?state=all")


def test_nobody_approves_their_own_request(site):
    site.admit("both", "analyst", "steward")
    own, console = file_request(site, "both"), site.console("both")
    assert "another steward must decide" in console.read("/approvals")
    assert console.submit(f"/approvals/{own}/approve").status_code == 400
    assert site.operator.approvals()[0].state == "pending"


def test_users_text_stays_text_on_every_page(site):
    site.reconfigure(('"hormonal"', '"<img src=x>"'), rules="approval_above_epsilon = 2")
    site.admit(MARKUP, "analyst", "steward")
    add_project(site, MARKUP, MARKUP)
    site.ask("analyst-2", "kaplan_meier", project=MARKUP, purpose=MARKUP)
    site.ask(MARKUP, where="therapy == '<img src=x>' or age > 50")
    file_request(site, MARKUP, purpose=f"{MARKUP}\u202e")
    site.operator.set_budget("breast", epsilon=11, reason=MARKUP)
    with pytest.raises(GatewayError):
        site.ask(by=MARKUP)
    console, last = site.console(MARKUP), site.operator.audit_checkpoint().seq
    paths = ["/", "/datasets/breast", "/ledger", "/approvals", f"/ledger?actor={MARKUP}"]
    paths += [f"/releases/{release.id}" for release in site.operator.releases()]
    paths += [f"/ledger/{seq}" for seq in range(1, last + 1)]
    pages = [console.get(f"/console{path}") for path in paths] + [console.submit("/report")]
    for page in pages:
        assert page.status_code == 200 and MARKUP in words(page.text), page.url
        assert "<img src=x" not in page.text and "\u202e" not in page.text, page.url


def test_the_chain_is_verified_on_request(site):
    receipt, console = site.ask().receipt, site.console("auditor-1")
    head, page = site.operator.audit_checkpoint(), console.read("/chain")
    assert head.checkpoint in page and head.public_key in page and "Verified" not in page
    verified = words(console.submit("/chain", pins=f"{receipt}\r\n{head.checkpoint}").text)
    assert f"Verified: {head.seq} entries" in verified and "the 2 receipts" in verified
    site.edit_entries("detail = '{}' WHERE kind = 'charge'")
    assert f"failed. entry {head.seq - 1} was edited" in words(console.submit("/chain").text)
    assert "unreadable" in console.read("/ledger")


def test_a_stopped_ledger_is_said_plainly(site):
    console = site.console("steward-1")
    site.copy_ledger("ledger.db", "backup.db")
    site.ask()
    site.copy_ledger("backup.db", "ledger.db")
    page = console.get("/console/chain")
    assert page.status_code == 503 and "The ledger has stopped" in page.text
    refused = site.console().submit("/sign-in", token=site.tokens["steward-1"])
    assert refused.status_code == 503
    assert "older than its anchor" in page.text and "older than its anchor" in refused.text


def test_only_a_steward_is_told_why_a_load_failed(site):
    site.ask()
    (site.folder / "registry.db").unlink()
    with pytest.raises(GatewayError) as failure:
        site.operator.refresh("breast")
    cause = " ".join(str(failure.value).split())
    for path in "/", "/datasets/breast":
        page = site.console("steward-1").read(path)
        assert cause in page and "Data version 1 is still being served" in page
        assert cause not in site.console("auditor-1").read(path)
