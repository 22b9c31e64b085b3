"""Small runs of the scenarios in benchmarks/fault_ledger.py."""

import pytest

from benchmarks import fault_ledger, fault_trial
from benchmarks.fault_servers import preloaded


@pytest.fixture(scope="module")
def parent():
    with preloaded(lease=3) as process:
        yield process


@pytest.mark.parametrize(
    ("scenario", "backend", "size"),
    [
        (fault_ledger.race, "sqlite", 10),
        (fault_ledger.race, "postgresql", 10),
        (fault_ledger.kills, "sqlite", 3),
        (fault_ledger.restarts, "postgresql", 1),
        (fault_ledger.restore, "postgresql", 4),
    ],
)
def test_what_clients_were_told_is_what_the_ledger_holds(parent, tmp_path, scenario, backend, size):
    with (
        fault_ledger.database_for(backend, tmp_path) as (database, ledger),
        fault_trial.trial(parent, tmp_path, ledger) as run,
    ):
        found = scenario(run, database, size)
    assert run.acknowledged and not any(found[fault] for fault in fault_ledger.NEVER)


def test_the_audit_notices_an_answer_that_the_ledger_does_not_hold(parent, tmp_path):
    with fault_trial.trial(parent, tmp_path, f"sqlite:///{tmp_path}/ledger.db") as run:
        assert run.ask(0, "real") == "answered"
        real = run.acknowledged["real"]
        run.acknowledged["made up"] = real.model_copy(
            update={"receipt": real.receipt[:-4] + "AAAA"}
        )
        assert {fault for fault, count in run.audit().items() if count} == {
            "overspent",
            "released without a charge",
            "acknowledged and lost",
            "failed to verify",
        }
