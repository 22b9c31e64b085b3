"""Tests across two server processes, each with its own ledger, policy and budget."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

import dpsurv_gateway as dpsurv
from tests.institutions import make_site
from tests.serving import admit, serving


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """The second has twice the hazard, a budget with a delta, and a stricter policy."""
    strict = "max_query_epsilon = 2\napproval_above_epsilon = 1.5"
    terms = [{}, {"hazard": 2, "seed": 1, "rules": strict, "budget": "epsilon = 9, delta = 1e-6"}]
    with ExitStack() as stack:
        sites = []
        for own in terms:
            config = make_site(tmp_path_factory.mktemp("site"), **{"budget": "epsilon = 20"} | own)
            token, server = admit(config, "ann"), stack.enter_context(serving(config))
            gateway = stack.enter_context(server.connect(token, retries=0))
            data = gateway.dataset("breast")
            sites.append(SimpleNamespace(server=server, token=token, gateway=gateway, data=data))
        yield sites


def paid(sites):
    """How many releases each site has charged for."""
    return [len({release.id for release in site.gateway.releases()}) for site in sites]


def more(sites, before):
    return [now - then for now, then in zip(paid(sites), before, strict=True)]


def test_each_site_pays_its_own_epsilon_and_signs_its_own_receipt(sites):
    a, b = sites
    result = dpsurv.two_sample_test(a.data, b.data, epsilon=(3, 1.5))
    assert result.reject
    assert [(s.cost.epsilon, s.cost.noise) for s in result.sites] == [
        (3, "laplace"),
        (1.5, "gaussian"),
    ]
    for site, own, other in zip(sites, result.sites, result.sites[::-1], strict=True):
        with dpsurv.open(site.server.config) as steward:
            assert steward.audit_verify(pins=[own.receipt]).pins == 1
            with pytest.raises(dpsurv.VerificationFailed):
                steward.audit_verify(pins=[other.receipt])
    before = paid(sites)
    between = dpsurv.logrank_test([a.data, b.data], epsilon=(3, 1.5))
    assert between.reject and between.replay and more(sites, before) == [0, 0]
    assert dpsurv.logrank_test([a.data, b.data], by="therapy", epsilon=(3, 1.5)).reject
    assert more(sites, before) == [1, 1]


def test_one_site_s_token_is_nothing_to_the_other(sites):
    with sites[1].server.connect(sites[0].token) as gateway, pytest.raises(dpsurv.NotAuthenticated):
        gateway.me()


def test_a_site_that_would_refuse_is_named_before_either_is_paid(sites):
    before = paid(sites)
    with pytest.raises(dpsurv.PolicyViolation, match=r"(?s)site 2 .*max_query_epsilon"):
        dpsurv.two_sample_test(sites[0].data, sites[1].data, epsilon=2.5)
    assert more(sites, before) == [0, 0]


def test_finishing_after_an_approval_does_not_pay_the_other_site_again(sites):
    before, data = paid(sites), [site.data for site in sites]
    with pytest.raises(dpsurv.ApprovalRequired, match="site 2"):
        dpsurv.logrank_test(data, epsilon=(1, 2))
    with dpsurv.open(sites[1].server.config) as steward:
        steward.approve(steward.approvals(state="pending")[0].id)
    assert dpsurv.logrank_test(data, epsilon=(1, 2)).sites[0].replay
    assert more(sites, before) == [1, 1]


def test_finishing_after_a_crash_does_not_pay_the_other_site_again(sites, monkeypatch):
    a, b = sites
    before, perform = paid(sites), a.gateway.perform

    def crash_the_other_once_paid(operation, arguments):
        answer = perform(operation, arguments)
        if operation.name == "run":
            b.server.stop(crash=True)
        return answer

    with monkeypatch.context() as patch, pytest.raises(dpsurv.Unavailable, match="site 2") as down:
        patch.setattr(a.gateway, "perform", crash_the_other_once_paid)
        dpsurv.two_sample_test(a.data, b.data, epsilon=0.5, fresh=True)
    assert b.server.url in str(down.value)
    # The analyst takes the key from the message, so it must name only one.
    (key,) = {part.split("'")[0] for part in str(down.value).split("idempotency_key='")[1:]}
    with pytest.raises(dpsurv.Unavailable, match="site 2"):
        dpsurv.logrank_test([a.data, b.data], epsilon=0.7)
    b.server.start()
    assert more(sites, before) == [1, 0]
    dpsurv.two_sample_test(a.data, b.data, epsilon=0.5, fresh=True, idempotency_key=key)
    assert more(sites, before) == [1, 1]
