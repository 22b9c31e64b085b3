"""Who may do and see what."""

import re
import time
from datetime import date

import pytest

import dpsurv_gateway as dpsurv
from dpsurv_gateway.operations import OPERATIONS
from tests.server.harness import ASKED

# Written out, so that a slip in the table of operations cannot also change what is expected.
EVERYONE = "me datasets dataset_info budget policy releases release projects approvals"
OVERSIGHT = "users tokens audit_log audit_spend audit_checkpoint audit_verify audit_export"
ACTS = "refresh status set_budget set_reserve add_user change_user issue_token revoke_token"
ALLOWED = {
    "analyst": f"{EVERYONE} run quote",
    "auditor": f"{EVERYONE} {OVERSIGHT}",
    "steward": f"{EVERYONE} {OVERSIGHT} {ACTS} add_project change_project approve deny",
}
PROJECT = {"dataset": "breast", "protocol": "P-1", "ends": date(2999, 1, 1), "epsilon": 1}


@pytest.mark.parametrize("role", ALLOWED)
def test_every_route_for_every_role(server, role):
    token, allowed = server.admit(f"only {role}", roles=(role,)), set()
    for name, operation in OPERATIONS.items():
        path = re.sub(r"{\w+}", "1", operation.path.replace("{dataset}", "breast"))
        answer = server.send(token, operation.verb, f"/v1{path}")
        assert answer.status_code in (200, 400, 403, 404), name
        if answer.status_code == 403:
            assert answer.json()["error"] == "Forbidden"
        else:
            allowed.add(name)
    assert allowed == set(ALLOWED[role].split())


def test_a_dataset_that_is_not_yours_looks_like_one_that_is_not_there(server):
    token = server.admit("outsider", datasets=())
    assert server.send(token, "GET", "/v1/datasets").json() == []
    for verb, tail, body in (
        ("GET", "", None),
        ("GET", "/budget", None),
        ("GET", "/policy", None),
        ("POST", "/quote", {"orders": []}),
        ("POST", "/analyses/logrank_test", ASKED),
    ):
        real, unreal = (
            server.send(token, verb, f"/v1/datasets/{name}{tail}", json=body)
            for name in ("breast", "breasx")
        )
        assert real.status_code == unreal.status_code == 404
        assert real.text.replace("breast", "breasx") == unreal.text


def test_a_steward_who_is_an_analyst_queries_only_where_admitted(server):
    with server.connect(server.admit("both", ("analyst", "steward"), datasets=())) as gateway:
        breast = gateway.dataset("breast")
        with pytest.raises(dpsurv.NotFound):
            breast.logrank_test(**ASKED)


def test_releases_are_seen_by_their_author_their_project_and_overseers(server):
    tokens = {name: server.admit(name) for name in ("author", "member", "stranger")}
    tokens["overseer"] = server.admit("overseer", roles=("auditor",), datasets=())
    server.steward.add_project("study", members=("author", "member"), **PROJECT)
    with server.connect(tokens["author"]) as author:
        author.dataset("breast").logrank_test(**ASKED, fresh=True)
        author.dataset("breast").logrank_test(**ASKED, fresh=True, project="study")
        shared, own = (release.id for release in author.releases())

    def seen_by(name):
        listed = {r["id"] for r in server.send(tokens[name], "GET", "/v1/releases").json()}
        fetched = {
            i
            for i in (own, shared)
            if server.send(tokens[name], "GET", f"/v1/releases/{i}").is_success
        }
        assert listed & {own, shared} == fetched
        return fetched

    assert [seen_by(name) for name in tokens] == [{own, shared}, {shared}, set(), {own, shared}]
    with server.connect(tokens["stranger"]) as stranger:
        assert stranger.projects() == []
        with pytest.raises(dpsurv.PolicyViolation):
            stranger.dataset("breast").logrank_test(**ASKED, project="study")
    server.steward.change_project("study", members=("author",))
    server.steward.change_user("author", datasets=())
    assert seen_by("member") == seen_by("author") == set()


@pytest.mark.parametrize("how", ["revoked", "disabled", "expired"])
def test_a_token_stops_at_the_next_request(server, how):
    server.admit(how)
    issued = server.steward.issue_token(how, days=3 / 86400 if how == "expired" else 1)
    with server.connect(issued.secret) as gateway:
        assert gateway.me().name == how
        if how == "revoked":
            server.steward.revoke_token(issued.token.id)
        elif how == "disabled":
            server.steward.change_user(how, disabled=True)
        else:
            time.sleep(max(issued.token.expires_at.timestamp() - time.time(), 0) + 0.01)
        with pytest.raises(dpsurv.NotAuthenticated):
            gateway.me()


def test_a_role_is_lost_at_the_next_request(server):
    with server.connect(server.admit("demoted", roles=("steward",))) as gateway:
        gateway.change_user("demoted", roles=("analyst",))
        with pytest.raises(dpsurv.Forbidden):
            gateway.change_user("demoted", roles=("steward",))


def test_a_large_request_runs_once_as_another_steward_approved_it(server, token):
    large = {"by": "therapy", "epsilon": 3, "fresh": True}
    with (
        server.connect(token) as author,
        server.connect(server.admit("sam", roles=("steward",))) as steward,
        server.connect(server.admit("other")) as other,
    ):
        breast, before = author.dataset("breast"), server.spent()
        with pytest.raises(dpsurv.ApprovalRequired):
            breast.logrank_test(**large)
        (waiting,) = steward.approvals(state="pending")
        assert other.approvals() == []
        with pytest.raises(dpsurv.InvalidRequest, match="other than its author"):
            author.approve(waiting.id)
        steward.approve(waiting.id)
        for asker, change in ((breast, {"where": "age > 50"}), (other.dataset("breast"), {})):
            with pytest.raises(dpsurv.ApprovalRequired):
                asker.logrank_test(**large | change)
        assert server.spent() == before
        assert breast.logrank_test(**large).cost.epsilon == 3
        with pytest.raises(dpsurv.ApprovalRequired):
            breast.logrank_test(**large)
        steward.deny(steward.approvals()[0].id, reason="once is enough")
        with pytest.raises(dpsurv.PolicyViolation, match="once is enough"):
            breast.logrank_test(**large)
        assert server.spent() == pytest.approx(before + 3)


def test_every_act_is_in_the_ledger_under_its_steward_s_name(server):
    with server.connect(server.admit("sue", roles=("steward",))) as steward:
        steward.add_user("new", roles=("analyst",))
        steward.change_user("new", datasets=("breast",))
        issued = steward.issue_token("new")
        steward.revoke_token(issued.token.id)
        steward.add_project("acts", members=("new",), **PROJECT)
        steward.change_project("acts", epsilon=0.5)
        steward.set_budget("breast", epsilon=21, reason="a new year")
        steward.set_reserve("breast", epsilon=1, reason="for reviewers")
        steward.refresh("breast")
        kinds = [entry.kind for entry in reversed(steward.audit_log(actor="sue").entries)]
        assert " ".join(kinds) == "user user token token project project budget reserve refresh"
        assert issued.secret not in "".join(steward.audit_export())
