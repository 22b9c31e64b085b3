"""What holds across restarts, edits of the configuration, and faults inside a measurement."""

import dataclasses
import logging
import traceback

import pytest

import dpsurv_gateway as dpsurv
from dpsurv_gateway.analyses import Analysis, logrank_test
from dpsurv_gateway.chains.bounded_sum import Summand
from tests.institutions import make_site, write_config

LOGRANK = {"by": "therapy", "epsilon": 1}


def ask(config, dataset="breast", **change):
    with dpsurv.open(config) as gateway:
        return gateway.dataset(dataset).logrank_test(**LOGRANK | change)


def balance(config, dataset="breast"):
    with dpsurv.open(config) as gateway:
        return gateway.budget(dataset)


def test_a_replay_survives_a_restart_and_needs_no_registry(tmp_path):
    config = make_site(tmp_path, budget="epsilon = 1")
    first = ask(config, where="age>=50")
    (tmp_path / "registry.db").unlink()
    again = ask(config, where="(age >= 50.0)")
    assert (again.replay, again.statistic, again.released_at) == (
        True,
        first.statistic,
        first.released_at,
    )


def test_a_replay_passes_the_policy_of_today(tmp_path):
    config = make_site(tmp_path)
    ask(config)
    with pytest.raises(dpsurv.PolicyViolation, match="rule expires"):
        ask(write_config(tmp_path, rules="expires = 2020-01-01"))


def test_a_changed_definition_is_not_replayed(tmp_path):
    config = make_site(tmp_path)
    ask(config)
    config.write_text(config.read_text().replace("horizon = 120", "horizon = 60"))
    assert not ask(config).replay


def test_neither_a_new_name_nor_an_edit_gives_new_budget(tmp_path):
    config = make_site(tmp_path, budget="epsilon = 1")
    ask(config)
    edited = config.read_text().replace("datasets.breast", "datasets.other")
    edited = edited.replace("epsilon = 1", "epsilon = 9").replace(":///registry", ":///./registry")
    config.write_text(edited)
    with pytest.raises(dpsurv.BudgetExceeded):
        ask(config, "other")
    assert "dpsurv set-budget" in str(balance(config, "other"))


def test_a_policy_s_cap_binds_under_a_larger_budget(tmp_path):
    config = make_site(tmp_path, rules="max_dataset_epsilon = 1.5")
    ask(config)
    with pytest.raises(dpsurv.PolicyViolation, match="max_dataset_epsilon"):
        ask(config, fresh=True)


def test_a_deleted_ledger_stops_the_gateway(tmp_path):
    config = make_site(tmp_path, budget="epsilon = 1")
    ask(config)
    for file in tmp_path.glob("ledger.db*"):
        file.unlink()
    with pytest.raises(dpsurv.Unavailable, match="reconcile"):
        dpsurv.open(config)


def test_an_unknown_source_column_is_refused_at_start(tmp_path):
    config = make_site(tmp_path)
    config.write_text(config.read_text().replace('"months", horizon', '"month", horizon'))
    with pytest.raises(dpsurv.InvalidConfiguration, match="'months'"):
        dpsurv.open(config)


def test_an_exception_below_the_chain_stays_charged_and_tells_nothing(
    tmp_path, monkeypatch, caplog, capfd
):
    def leak(people):
        raise ValueError("patient " + "secret")

    def prepare(request, schema, privacy):
        return lambda rounds: rounds.sum(Summand(leak, (1,)), 1)

    faulty = dataclasses.replace(logrank_test.ANALYSIS, prepare=prepare)
    monkeypatch.setattr(logrank_test, "ANALYSIS", faulty)
    caplog.set_level(logging.DEBUG)
    config = make_site(tmp_path)
    with pytest.raises(dpsurv.ReleaseLost) as caught:
        ask(config, idempotency_key="k")
    assert caught.value.__context__ is None
    monkeypatch.undo()
    with pytest.raises(dpsurv.ReleaseLost, match="never runs again"):
        ask(config, idempotency_key="k")
    with dpsurv.open(config) as gateway:
        seen = [*gateway.audit_export(), *traceback.format_exception(caught.value), caplog.text]
    assert "patient secret" not in "".join([*seen, *capfd.readouterr()])
    assert balance(config).spent.exact == 1


def test_a_measurement_dearer_than_its_price_is_never_run(tmp_path, monkeypatch):
    honest = Analysis.measurement

    def dearer(self, request, schema, privacy):
        return honest(self, request, schema, privacy.part(1 + 2**-52))

    monkeypatch.setattr(Analysis, "measurement", dearer)
    config = make_site(tmp_path)
    with pytest.raises(AssertionError, match="more than its price"):
        ask(config)
    assert balance(config).spent.exact == 0


@pytest.mark.parametrize("method", ["bounded", "exact"])
def test_two_gateways_each_pay_their_own_epsilon(tmp_path, method):
    configs = make_site(tmp_path / "a", 9000), make_site(tmp_path / "b", 9000, hazard=4, seed=1)
    with dpsurv.open(configs[0]) as a, dpsurv.open(configs[1]) as b:
        sites = a.dataset("breast"), b.dataset("breast")
        assert dpsurv.two_sample_test(*sites, epsilon=(4, 2), method=method).reject
        assert [site.budget().spent.epsilon for site in sites] == [4, 2]


def test_the_path_runs_on_a_postgresql_ledger(tmp_path, postgres_url):
    config = make_site(tmp_path, budget="epsilon = 1", ledger=postgres_url)
    assert ask(config).receipt == ask(config).receipt
    with pytest.raises(dpsurv.BudgetExceeded):
        ask(config, fresh=True)
