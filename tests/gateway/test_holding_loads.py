"""Behind a server, neither a load nor an analysis's work may tell the registry's size."""

from contextlib import closing

import pytest

import dpsurv_gateway as dpsurv
from dpsurv_gateway import holding as holding_module
from dpsurv_gateway.config import load_config
from dpsurv_gateway.institution import Institution
from tests.institutions import make_site


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """A served dataset, and what an analyst could see of it during each load's hold."""

    def serve(**site):
        institution = Institution(load_config(make_site(tmp_path, **site)), deadline_factor=1)
        holding, seen = institution.holdings["breast"], []

        def watch(*_):
            seen.append((holding.is_current(1), institution.audit.head().seq))

        monkeypatch.setattr(holding_module, "sleep_out", watch)
        institution.start()
        return closing(institution), holding, seen

    return serve


@pytest.mark.parametrize("people", [0, 700])
def test_a_snapshot_is_padded_with_rows_that_count_for_nothing(serve, people):
    opened, holding, seen = serve(people=people, rules="max_query_epsilon = 10")
    with opened as institution:
        before = institution.audit.head().seq
        table = institution.as_operator().dataset("breast").describe(["age"], epsilon=10)
        assert len(holding.loaded(1, "a").people) == holding.schema.max_people
    assert table.rows()[0]["value"] == pytest.approx(people, abs=25)
    assert seen == [(False, before)]


def test_a_failed_load_is_held_tells_no_cause_and_is_not_repeated(serve):
    opened, holding, seen = serve(people=700, max_people=500)
    with opened:
        for _ in range(3):
            with pytest.raises(dpsurv.Unavailable) as caught:
                holding.loaded(1, "analyst")
            assert "max_people" not in str(caught.value)
        assert "max_people" in holding.state().problem
    assert len(seen) == 1
