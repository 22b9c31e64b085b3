import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from accountant import attempts
from accountant.amounts import Budget
from accountant.errors import AttemptFailed, Invalid, KeyReused, NotFound, OverBudget, OverLimit
from accountant.records import Limit, PolicyVersion, Release
from tests.accountant.harness import ask, declare, kinds, order, spent


def test_ten_tenths_use_a_budget_of_one_and_replays_stay_free(site, ledger):
    first, *_ = [ask(ledger, question) for question in range(10)]
    assert ledger.accounts.balance("breast").remaining == 0
    with pytest.raises(OverBudget, match="Nothing was charged"):
        ask(ledger, "one more", 0.0001)
    with site.open() as restarted:
        assert ask(restarted, 0) == first.model_copy(update={"replay": True})
    assert kinds(ledger)[-2:] == ["refusal", "replay"]
    assert spent(ledger) == 1


def test_an_approximate_budget_adds_rho(ledger):
    budget = declare(ledger, "lung", "other", Budget(3, 1e-6)).budget
    for question in range(budget.fits(budget.total, 1)):
        ask(ledger, question, 1, budget, dataset="lung")
    assert ledger.accounts.balance("lung").spent == 7 * budget.price(1).amount
    with pytest.raises(OverBudget, match=r"epsilon (0\.\d+) or less") as refusal:
        ask(ledger, "more", 1, budget, dataset="lung")
    advised = str(refusal.value).split("Ask for epsilon ")[1].split()[0]
    ask(ledger, "more", advised, budget, dataset="lung")
    assert ledger.accounts.balance("lung").share_used == pytest.approx(1, abs=1e-5)


def test_a_price_in_the_wrong_currency_is_refused(ledger):
    declare(ledger, "lung", "other", Budget(1, 1e-6))
    with pytest.raises(Invalid, match="not the price"):
        ask(ledger, "q", 0.1, Budget(1), dataset="lung")


def test_what_counts_as_the_same_question(ledger):
    first = ask(ledger)
    changes = {"fresh": True}, {"definition": "v2"}, {"data_version": 2}, {"epsilon": 0.2}
    assert not any(ask(ledger, **change).replay for change in changes)
    assert ask(ledger, actor="bob").result == first.result
    assert spent(ledger) == 0.6


def test_a_release_comes_back_exactly_as_stored(ledger):
    result = {"z": [0.1 + 0.2, 5e-324, -0.0, 1e308, 2**70], "a": {"é\u2028\0": None}}
    policy = PolicyVersion(name="ours", version=2, digest="d")
    release = ask(ledger, result=result, policy=policy, snapshot=4)
    assert repr(ask(ledger).result) == repr(release.result) == repr(result)
    assert (release.policy, release.snapshot) == (policy, 4)
    assert Release.model_validate_json(release.model_dump_json()) == release
    ledger.audit.verify()


def test_idempotency_keys(ledger):
    first = ask(ledger, key="k", fresh=True)
    assert ask(ledger, key="k", fresh=True, data_version=2) == first
    with pytest.raises(KeyReused):
        ask(ledger, "another", key="k", fresh=True)
    assert ask(ledger, key="k", fresh=True, actor="bob").id != first.id
    replay = ask(ledger, key="replayed")
    assert ask(ledger, key="replayed", data_version=2) == replay
    assert spent(ledger) == 0.2


def test_a_failed_attempt_stays_charged_and_never_runs_again(ledger):
    with pytest.raises(RuntimeError), ledger.charge(order(key="k")) as attempt:
        raise RuntimeError("patient 17 is 104")
    with pytest.raises(AttemptFailed):
        attempt.release({})
    with pytest.raises(AttemptFailed, match="failed"):
        ask(ledger, key="k")
    assert (spent(ledger), kinds(ledger)[-1]) == (0.1, "failed")
    assert "patient 17" not in "".join(ledger.audit.export())
    assert not ask(ledger, key="new").replay


def test_concurrent_duplicates_pay_once(ledger):
    with ThreadPoolExecutor(12) as pool:
        asked = [pool.submit(ask, ledger, actor=f"user {n}") for n in range(6)]
        retried = [pool.submit(ask, ledger, "other", key="k", fresh=True) for _ in range(6)]
    assert sorted(future.result().replay for future in asked) == [False, *[True] * 5]
    assert len({future.result().receipt for future in asked + retried}) == 2
    assert spent(ledger) == 0.2


def test_an_attempt_whose_lease_lapses_is_lost_but_may_still_deliver(ledger, clock):
    stalled = ledger.charge(order(key="k"))
    clock.ahead = 2 * attempts.LEASE
    with pytest.raises(AttemptFailed, match="lost"):
        ask(ledger, key="k")
    assert (spent(ledger), kinds(ledger)[-1], ledger.audit.verify().unfinished) == (0.1, "lost", 1)
    assert stalled.release({"late": True}) == ask(ledger, key="k")
    assert ledger.audit.verify().unfinished == 0


def test_a_running_attempt_renews_its_lease(ledger, clock, monkeypatch, site):
    monkeypatch.setattr(attempts, "RENEWALS_PER_LEASE", 400)
    with ledger.charge(order()):
        clock.ahead = 2 * attempts.LEASE
        give_up = time.monotonic() + 60
        lease = "SELECT lease_until FROM ledger_attempts"
        while datetime.fromisoformat(site.sql(lease)[0][0]) < clock():
            assert time.monotonic() < give_up
            time.sleep(0.05)
        assert kinds(ledger)[-1] == "charge"


def test_nothing_shows_a_release_before_its_deadline(ledger, clock):
    def glimpse():
        exported = list(ledger.audit.export())
        done = ledger.releases.find(), kinds(ledger)[-1], ledger.audit.head().seq, len(exported)
        return done, clock()

    deadline = clock() + timedelta(seconds=1)
    with ledger.charge(order(), visible_at=deadline) as attempt, ThreadPoolExecutor(2) as pool:
        before, _ = glimpse()
        duplicate = pool.submit(lambda: (ask(ledger, actor="bob"), clock()))
        released = pool.submit(attempt.release, {"done": "at once"})
        while (seen := glimpse())[0] == before:
            time.sleep(0.05)
    assert seen[1] >= deadline
    assert duplicate.result()[1] >= deadline
    assert released.result().released_at >= deadline


@pytest.mark.parametrize("fails", [False, True])
def test_an_overrun_waits_for_a_doubling_and_stores_no_duration(ledger, clock, monkeypatch, fails):
    class Time:
        now = 0.0
        monotonic = staticmethod(lambda: Time.now)

        @staticmethod
        def sleep(seconds):
            Time.now += seconds

    monkeypatch.setattr(attempts, "time", Time)
    frozen = clock()
    monkeypatch.setattr(type(clock), "__call__", lambda _: frozen + timedelta(seconds=Time.now))
    for takes, shown in (0.1, 1), (0.9, 1), (1.1, 2), (2.5, 4):
        began = clock()
        with ledger.charge(order(takes), visible_at=began + timedelta(seconds=1)) as attempt:
            Time.now += takes
            if not fails:
                attempt.release({})
        at = ledger.audit.entries(limit=1).entries[0].at
        assert at == clock() == began + timedelta(seconds=shown)


def test_without_a_deadline_a_release_bears_the_time_of_its_charge(ledger):
    release = ask(ledger)
    assert release.released_at == ledger.audit.entry(release.id).at


def test_a_cap_counts_everyones_spend_and_survives_a_rename(ledger):
    cap = (Limit(rule="max_dataset_epsilon", amount=Decimal("0.3")),)
    ask(ledger, 1, 0.2, actor="bob", limits=cap)
    declare(ledger, "renamed")
    with pytest.raises(OverLimit, match=r"max_dataset_epsilon\. Ask for epsilon 0\.1 or less"):
        ask(ledger, 2, 0.2, limits=cap, dataset="renamed")
    ask(ledger, 2, 0.1, limits=cap)


def test_an_analysts_period_rolls(ledger, clock):
    weekly = (Limit(rule="weekly", amount=Decimal("0.3"), period=timedelta(days=7)),)
    ask(ledger, 1, 0.2, limits=weekly)
    clock.ahead = timedelta(days=4)
    ask(ledger, 2, 0.1, limits=weekly)
    with pytest.raises(OverLimit, match="7 days old"):
        ask(ledger, 3, 0.0001, limits=weekly)
    with pytest.raises(OverLimit, match="change the policy"):
        ask(ledger, 3, 0.4, limits=weekly, actor="bob")
    ask(ledger, 3, 0.1, limits=weekly, actor="bob")
    clock.ahead = timedelta(days=7, minutes=1)
    assert ledger.quote(order(4, limits=weekly)).available == Decimal("0.2")
    # A replica whose clock is behind must not slip a charge in under the running total.
    clock.ahead = timedelta(days=1)
    ask(ledger, 4, 0.1)
    clock.ahead = timedelta(days=8, minutes=1)
    assert ledger.quote(order(5, limits=weekly)).available == Decimal("0.1")
    ledger.audit.verify()


def test_quote_and_replay_never_pay(ledger):
    ask(ledger)
    before = ledger.audit.head().seq
    assert ledger.quote(order()).replay
    assert ledger.quote(order("new", 0.9)).refusal is None
    assert ledger.quote(order("new", 1)).rule == "budget"
    assert ledger.replay(order("new")) is None
    assert ledger.audit.head().seq == before
    assert ledger.replay(order()).replay
    with pytest.raises(OverBudget):
        ledger.replay(order("new", 1))
    assert spent(ledger) == 0.1


def test_an_analyst_sees_only_what_they_asked_for(ledger):
    anns, other = ask(ledger, request={"purpose": "ann's idea"}), ask(ledger, "other")
    assert ledger.releases.find(actor="bob") == ledger.releases.find(projects=[]) == []
    with pytest.raises(NotFound):
        ledger.releases.get(anns.id, actor="bob")
    bobs, _ = (ask(ledger, actor="bob") for _ in range(2))
    assert ledger.releases.find(actor="bob") == [bobs]
    assert "ann" not in bobs.model_dump_json(exclude={"receipt"})
    assert ledger.releases.find() == ledger.releases.find(dataset="breast") == [other, anns]
    assert ledger.releases.find(before=other.id) == [anns]
    assert ledger.releases.find(dataset="lung") == []


def test_hostile_text_is_refused_or_kept_as_text(ledger):
    deep = {}
    for _ in range(230):
        deep = {"": deep}
    for bad in {"actor": "a\0b"}, {"project": "x" * 5000}, {"request": {"a": "\ud800"}}:
        with pytest.raises(Invalid):
            ask(ledger, **bad)
    with pytest.raises(Invalid):
        ask(ledger, request=deep)
    with pytest.raises(NotFound):
        ledger.releases.get(10**30)
    ledger.record_refusal(actor="ann", dataset="a\0", request=deep, rule="r", message="m")
    ledger.record_refusal(actor="ann", dataset=None, request={"e": 1e999}, rule="r", message="m")
    assert spent(ledger) == 0
    ask(ledger, actor="'); DROP TABLE ledger_entries; --", key="\0%s" * 999)
    assert ledger.audit.entries().model_dump_json()
    assert ledger.audit.verify().counts["refusal"] == 2
