"""The timing hold, and the limits that must not give it away."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import pytest

import dpsurv_gateway as dpsurv
from accountant.attempts import Attempt
from dpsurv_gateway.query import Query
from dpsurv_gateway.server.limits import BURST_SECONDS, Limits
from dpsurv_gateway.settings import ServerSettings
from tests.institutions import make_site
from tests.server.harness import ASKED, LOGRANK, threaded

FRESH = ASKED | {"fresh": True}
# More than the 40 threads that the web framework would have given them.
HELD = 45
LIMITS = (
    f"max_open_requests = {HELD + 2}\nmax_open_requests_per_user = {HELD}\nmax_measurements = 1"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = make_site(tmp_path_factory.mktemp("site"), 200, more=f"[server]\n{LIMITS}")
    with threaded(config, deadline_factor=1) as running:
        running.steward.refresh("breast")
        yield running


@pytest.fixture
def hold(monkeypatch):
    """Every measured request stays in its hold until the test ends it."""
    hold = SimpleNamespace(entered=threading.Semaphore(0), over=threading.Event())
    wait_for_deadline = Attempt._wait_for_deadline

    def held(attempt):
        hold.entered.release()
        hold.over.wait(120)
        return wait_for_deadline(attempt)

    monkeypatch.setattr(Attempt, "_wait_for_deadline", held)
    with ThreadPoolExecutor(HELD + 2) as hold.pool:
        yield hold
        hold.over.set()


def test_no_route_shows_a_release_or_that_it_is_done_before_its_deadline(server, token, hold):
    watcher, keyed = server.admit("watcher", ("auditor",)), ASKED | {"idempotency_key": "k"}
    first = hold.pool.submit(server.send, token, "POST", LOGRANK, json=keyed)
    assert hold.entered.acquire(timeout=60)
    again = [hold.pool.submit(server.send, token, "POST", LOGRANK, json=b) for b in (keyed, ASKED)]
    assert not wait([first, *again], timeout=0.3).done
    newest = server.send(watcher, "GET", "/v1/audit/log").json()["entries"][0]
    assert newest["kind"] == "charge"
    assert server.send(watcher, "GET", "/v1/releases").json() == []
    assert server.send(watcher, "GET", f"/v1/releases/{newest['seq']}").status_code == 404
    assert server.send(watcher, "POST", "/v1/audit/verify").json()["unfinished"] == 1
    assert "logrank_test" not in server.http.get("/metrics").text
    hold.over.set()
    assert len({request.result().json()["statistic"] for request in (first, *again)}) == 1
    assert server.spent() == 0.1


def test_held_requests_starve_nobody_and_the_limits_refuse_for_free(server, token, hold):
    def open_requests(token, count):
        sent = [
            hold.pool.submit(server.send, token, "POST", LOGRANK, json=FRESH) for _ in range(count)
        ]
        assert all(hold.entered.acquire(timeout=60) for _ in sent)
        return sent

    before, other = server.spent(), server.admit("other")
    sent = open_requests(token, HELD)
    refused = server.send(token, "POST", LOGRANK, json=FRESH)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert f"{HELD} requests open" in refused.json()["message"]
    assert server.send(other, "GET", "/v1/me").is_success
    sent += open_requests(other, 2)
    assert "server is at its limit" in server.send(other, "GET", "/v1/me").json()["message"]
    assert server.http.get("/health").is_success
    hold.over.set()
    assert all(request.result().is_success for request in sent)
    assert server.spent() == pytest.approx(before + 0.1 * len(sent))
    assert server.send(token, "GET", "/v1/me").is_success


def test_measurements_take_turns(server, token, monkeypatch):
    running, most, run = [], [], Query.run

    def counted(*arguments):
        running.append(1)
        time.sleep(0.1)
        most.append(len(running))
        running.pop()
        return run(*arguments)

    monkeypatch.setattr(Query, "run", counted)
    with ThreadPoolExecutor(4) as pool:
        wait([pool.submit(server.send, token, "POST", LOGRANK, json=FRESH) for _ in range(4)])
    assert most == [1] * 4


@pytest.mark.parametrize(("work", "least"), [(0, 0.4), (0.45, 0.8), (None, 0.4)])
def test_an_answer_an_overrun_and_a_failure_are_all_held(server, token, monkeypatch, work, least):
    run = Query.run
    monkeypatch.setattr(Query, "seconds", lambda _: 0.4)
    # Sleeping for None raises, which stands for a measurement that fails at once.
    monkeypatch.setattr(Query, "run", lambda *given: time.sleep(work) or run(*given))
    answer = server.send(token, "POST", LOGRANK, json=FRESH)
    assert answer.status_code == (410 if work is None else 200)
    assert answer.elapsed.total_seconds() >= least


def admitted(limits, user, tries):
    count = 0
    for _ in range(tries):
        try:
            with limits.admitting(user):
                count += 1
        except dpsurv.Overloaded as refusal:
            assert "requests a second" in str(refusal)
    return count


def test_a_rate_is_each_user_s_own_and_refills():
    now = [0.0]
    limits = Limits(ServerSettings(requests_per_second=4), clock=lambda: now[0])
    assert admitted(limits, "ann", 100) == admitted(limits, "bob", 100) == 4 * BURST_SECONDS
    now[0] += 2
    assert admitted(limits, "ann", 100) == 8
    now[0] += 1000
    assert admitted(limits, "ann", 100) == 4 * BURST_SECONDS


def test_the_default_rate_lets_one_user_send_a_hundred_a_second():
    ticks = (n / 100 for n in range(6000))
    assert admitted(Limits(ServerSettings(), clock=ticks.__next__), "ann", 6000) == 6000
