"""What a request meets before its operation: the token, the route, and the limits on its body."""

import json
import re
import socket

import pytest

from accountant.audit import Audit
from accountant.errors import LedgerUnavailable
from dpsurv_gateway.errors import Unavailable
from dpsurv_gateway.gateway import Gateway
from dpsurv_gateway.operations import OPERATIONS
from dpsurv_gateway.query import Query
from dpsurv_gateway.server import gate
from dpsurv_gateway.server.monitoring import JsonLines
from tests.server.harness import ASKED, LOGRANK

ROUTES = [(o.verb, "/v1" + re.sub(r"{\w+}", "1", o.path)) for o in OPERATIONS.values()]
NO_ROUTES = [("GET", "/v1"), ("GET", "/v1/"), ("PUT", "/v1/me"), ("GET", "/v1/x%0Ay")]
NO_ROUTES += [("OPTIONS", "/v1/me"), ("GET", "/%76%31/me"), ("POST", "/v1/nothing/here")]
PATIENT = "patient 4711 died at 53"


def exchange(server, head):
    """The status that raw bytes get, with the body left unsent."""
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), 60) as connection:
        connection.sendall(head.encode())
        return int(connection.recv(4096).split()[1])


def logged(caplog):
    return "\n".join(JsonLines().format(record) for record in caplog.records)


@pytest.mark.parametrize("credential", [None, b"Bearer dpsurv_x", b"Bearer a.b.c", b"Bearer \xe9"])
def test_without_a_valid_token_every_path_gets_the_same_401(server, credential):
    headers = {"authorization": credential} if credential else {}
    answers = [
        server.http.request(verb, path, headers=headers, content=b"{not json")
        for verb, path in ROUTES + NO_ROUTES
    ]
    assert {(a.status_code, a.headers["www-authenticate"]) for a in answers} == {(401, "Bearer")}
    assert len({answer.text for answer in answers}) == 1
    assert answers[0].json()["error"] == "NotAuthenticated"


def test_a_token_counts_only_as_a_bearer_header(server, token):
    for options in (
        {"params": {"token": token}},
        {"headers": {"cookie": f"token={token}"}},
        {"headers": {"authorization": f"Basic {token}"}},
    ):
        assert server.http.get("/v1/me", **options).status_code == 401
    assert server.http.get("/v1/me", headers={"authorization": f"bearer  {token}"}).is_success


def test_the_token_is_checked_before_the_size_and_the_size_before_the_body(server, token):
    head = f"POST {LOGRANK} HTTP/1.1\r\nhost: here\r\ncontent-length: 99000000\r\n"
    assert exchange(server, f"{head}\r\n") == 401
    assert exchange(server, f"{head}authorization: Bearer {token}\r\n\r\n") == 413


def test_a_body_of_unstated_length_is_limited_too(server, token):
    for path in (LOGRANK, "/console/sign-in"):
        answer = server.send(token, "POST", path, content=(b" " * 100_000 for _ in range(11)))
        assert answer.status_code == 413
        assert "1,000,000 bytes" in answer.json()["message"]


def test_a_stalled_body_gives_up_its_place(server, token, monkeypatch):
    monkeypatch.setattr(gate, "BODY_PATIENCE", 0.05)
    head = f"POST {LOGRANK} HTTP/1.1\r\nhost: here\r\nauthorization: Bearer {token}\r\n"
    assert exchange(server, f"{head}content-length: 10\r\n\r\n{{") == 408


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"by=therapy&epsilon=1", "not valid JSON"),
        (b'{"by": "therapy", "epsilon": NaN}', "not valid JSON"),
        (b'{"by": "th\xe9rapy", "epsilon": 1}', "UTF-8"),
        (b'{"by": "\\ud800", "epsilon": 1}', "not valid JSON"),
        (b"[]", "JSON object"),
        (b'{"by": "therapy", "epsilon": 1, "epsilon": 0.1}', "'epsilon' is given twice"),
        (b'{"by": "therapy", "epsilon": ' + b"9" * 5000 + b"}", "out of range"),
        (b'{"by": ' + b"[" * 20 + b"]" * 20 + b"}", "limit of 16 levels"),
        (b"[" * 500_000, "recursion limit"),
        (b"", "epsilon: is required"),
        (b'{"by": "therapy", "epsilon": 1e999}', "finite"),
        (b'{"by": "therapy", "epsilon": 1, "seed": 1}', "unknown argument 'seed'"),
        (b'{"by": "therapy", "epsilon": 1, "dataset": "other"}', "unknown argument 'dataset'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_named_and_free(server, token, body, cause):
    before = server.spent()
    answer = server.send(token, "POST", LOGRANK, content=body)
    assert (answer.status_code, answer.json()["error"]) == (400, "InvalidRequest")
    assert cause in answer.json()["message"]
    assert server.spent() == before


def test_a_body_saved_on_windows_asks_the_same_question(server, token):
    plain = server.send(token, "POST", LOGRANK, json=ASKED).json()
    saved = json.dumps(ASKED, indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    again = server.send(token, "POST", LOGRANK, content=saved).json()
    assert again["replay"] and again["statistic"] == plain["statistic"]


def test_no_argument_is_dropped_in_silence(server, token):
    for verb, path, body in (
        ("POST", f"{LOGRANK}?where=age>50", ASKED),
        ("GET", "/v1/releases?limit=1&limit=2", None),
        ("GET", "/v1/releases?limt=1", None),
        ("PUT", "/v1/datasets/breast/reserve", {"dataset": "b", "epsilon": 0, "reason": "none"}),
    ):
        assert server.send(token, verb, path, json=body).status_code == 400, path


def test_a_wrong_path_or_verb_is_explained(server, token):
    assert server.send(token, "GET", "/v1/nothing").json()["error"] == "NotFound"
    wrong = server.send(token, "DELETE", "/v1/users")
    assert (wrong.status_code, wrong.headers["allow"]) == (405, "GET, POST, PATCH")
    slashed = server.send(token, "GET", "/v1/datasets/breast%2Fbudget")
    assert "unknown dataset 'breast/budget'" in slashed.json()["message"]


@pytest.mark.parametrize(("broken", "status"), [((Query, "run"), 410), ((Gateway, "perform"), 500)])
def test_an_exception_s_text_stays_in_the_process(
    server, token, monkeypatch, caplog, broken, status
):
    def fail(*_):
        raise ZeroDivisionError(PATIENT)

    with monkeypatch.context() as patch:
        patch.setattr(*broken, fail)
        answer = server.send(token, "POST", LOGRANK, json=ASKED | {"fresh": True})
    assert answer.status_code == status
    assert ("ZeroDivisionError" in logged(caplog)) == (status == 500)
    shown = answer.text + logged(caplog) + "".join(server.steward.audit_export())
    assert PATIENT not in shown and "Traceback" not in shown


def test_logs_and_metrics_hold_no_text_of_a_request(server, token, caplog):
    caplog.set_level("INFO", "dpsurv.server")
    server.send(token, "POST", LOGRANK, json=ASKED | {"purpose": "marker", "fresh": True})
    server.send(token, "POST", "/v1/datasets/marker/analyses/marker", json={"marker": 1})
    server.send("dpsurv_marker", "GET", "/v1/marker?marker")
    server.http.request("MARKER", "/marker")
    metrics, log = server.http.get("/metrics").text, logged(caplog)
    assert "marker" not in (metrics + log).lower() and token not in metrics + log
    assert set(re.findall(r"^\w+", metrics, re.MULTILINE)) == {
        "dpsurv_requests_total",
        "dpsurv_requests_created",
    }
    assert "ann" not in metrics
    line = next(json.loads(line) for line in log.splitlines() if "logrank_test" in line)
    assert line | {"at": ""} == {
        "at": "",
        "level": "info",
        "event": "request",
        "operation": "logrank_test",
        "status": 200,
        "user": "ann",
        "error": None,
    }


def test_an_export_that_fails_midway_is_never_passed_off_as_whole(server, token, monkeypatch):
    def export(_):
        yield "{}\n"
        raise LedgerUnavailable("gone")

    monkeypatch.setattr(Audit, "export", export)
    with server.connect(token) as gateway, pytest.raises(Unavailable, match="broke off"):
        list(gateway.audit_export())


def test_no_answer_may_be_cached(server, token):
    for answer in (server.send(token, "GET", "/v1/releases"), server.http.get("/v1/me")):
        assert answer.headers["cache-control"] == "no-store"
