"""The console and the report in headless Chromium, against a real server."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from selenium.webdriver.common.keys import Keys

from tests.console.browsing import BROWSER, DRIVER, LAPTOP, PHONE, chromium
from tests.console.history import ENDOCRINE, busy_registry
from tests.serving import serving

pytestmark = pytest.mark.skipif(
    not (BROWSER and DRIVER) and os.environ.get("CI") != "true",
    reason="needs chromium and chromedriver on PATH",
)
AWKWARD = "<script>alert(1)</script>" + "W" * 150


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    assert BROWSER and DRIVER, "CI needs chromium and chromedriver on PATH"
    config, token = busy_registry(tmp_path_factory.mktemp("registry"))
    with serving(config) as server, server.connect(token) as steward, chromium() as browser:
        yield SimpleNamespace(server=server, steward=steward, token=token, browser=browser)


@pytest.fixture
def browser(scene):
    scene.browser.resize(*LAPTOP)
    scene.browser.sign_in(scene.server.url, scene.token)
    yield scene.browser
    assert scene.browser.complaints() == []


def overflow(browser):
    return browser.execute_script("return document.documentElement.scrollWidth - innerWidth")


def test_a_steward_reads_filters_decides_verifies_and_signs_out(scene, browser):
    browser.press("breast")
    assert ENDOCRINE["project"] in browser.text and browser.find(".chart .line").size["height"] > 99
    browser.press("cox")
    assert "therapy[hormonal]" in browser.text and "receipt." in browser.text
    browser.press("Ledger")
    browser.find("[name=kind]").send_keys("refusal")
    browser.press("Filter")
    assert "no purpose was stated" in browser.text and "a new ledger" not in browser.text
    browser.press("Approvals")
    browser.find("[name=reason]").send_keys("In the protocol", Keys.ENTER)
    assert scene.steward.approvals()[-1].state == "pending"
    browser.press("Approve")
    decided = scene.steward.approvals()[-1]
    assert (decided.state, decided.reason) == ("approved", "In the protocol")
    browser.press("Chain")
    browser.press("Verify now")
    assert "every total agrees" in browser.text
    assert browser.execute_script("return document.cookie") == ""
    browser.press("Sign out")
    browser.get(f"{scene.server.url}/console/ledger")
    assert browser.title.startswith("Sign in")


def test_every_page_fits_a_laptop_and_a_phone_whatever_users_type(scene, browser):
    scene.steward.add_user(AWKWARD, roles=["analyst"], datasets=["breast"])
    with scene.server.connect(scene.steward.issue_token(AWKWARD).secret) as analyst:
        analyst.dataset("breast").kaplan_meier(by="stage", epsilon=0.5, purpose=AWKWARD)
    newest = scene.steward.releases()[0].id
    pages = "", "datasets/breast", "ledger", f"ledger/{newest}", f"releases/{newest}"
    for page in *pages, "approvals?state=all", "chain":
        browser.get(f"{scene.server.url}/console/{page}")
        assert (AWKWARD in browser.text) == (page in pages), page
        for size in LAPTOP, (800, 600), PHONE:
            browser.resize(*size)
            assert overflow(browser) <= 0, (page, size)


def test_the_content_policy_stops_what_is_put_into_a_page(browser):
    browser.execute_script(
        "document.body.setAttribute('style', 'display: none');"
        "const script = document.createElement('script');"
        "script.textContent = 'window.ran = true'; document.body.append(script)"
    )
    assert browser.find("body").is_displayed() and not browser.execute_script("return window.ran")
    assert sum("Content Security Policy" in line for line in browser.complaints()) == 2


def test_a_report_from_a_server_shows_with_its_own_styles(scene, browser, tmp_path):
    file = tmp_path / "report.html"
    target = ["--server", scene.server.url, "--token", scene.token]
    command = [sys.executable, "-m", "dpsurv_gateway", "audit", "report", file, "--json", *target]
    findings = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    spent = scene.steward.budget("breast").spent
    assert findings["accounts"]["breast"]["spent"] == str(spent.exact)
    browser.get(file.as_uri())
    assert "passed verification" in browser.text and f"{spent.share:.1%} of a" in browser.text
    assert browser.find("main").size["width"] < LAPTOP[0]
    browser.resize(*PHONE)
    assert overflow(browser) <= 0
