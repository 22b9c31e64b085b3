"""What only `connect` does: carrying arguments, retrying, and guarding the token."""

import json
import re
import socket
import subprocess
import sys
from decimal import Decimal
from types import MappingProxyType

import numpy as np
import pytest

import dpsurv_gateway as dpsurv
from dpsurv_gateway import client
from tests.server.harness import ASKED, mock_server

FRESH = ASKED | {"fresh": True}
OVERLOADED = 429, b'{"error": "Overloaded", "message": "busy; nothing was charged"}', {}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(client, "FIRST_PAUSE", 0)


def proxy(server, token, mishaps):
    """Pass requests on. A mishap of None loses the answer; any other is sent in its place."""
    mishaps = list(mishaps)

    def respond(request):
        if mishaps and mishaps[0] is not None:
            return mishaps.pop(0)
        answer = server.send(token, request.verb, request.path, content=request.body)
        return mishaps.pop(0) if mishaps else (answer.status_code, answer.content, {})

    return mock_server(respond)


def test_retries_share_one_key_and_pay_once(server, token):
    before, mishaps = server.spent(), [OVERLOADED, None, (502, b"<html>", {}), None]
    with proxy(server, token, mishaps) as way, dpsurv.connect(way.url, token=token) as gateway:
        assert gateway.run("breast", "logrank_test", FRESH).receipt
        assert server.spent() == pytest.approx(before + 0.1)
        gateway.run("breast", "logrank_test", FRESH)
    *first, second = (json.loads(request.body)["idempotency_key"] for request in way.seen)
    assert len(first) == 5 and len(set(first)) == 1 and second not in first
    assert "idempotency_key" not in FRESH


def test_after_the_last_retry_the_error_tells_the_key_that_fetches_the_answer(server, token):
    before = server.spent()
    with (
        proxy(server, token, [None, OVERLOADED]) as way,
        dpsurv.connect(way.url, token=token, retries=1) as gateway,
    ):
        with pytest.raises(dpsurv.Unavailable) as failure:
            gateway.run("breast", "logrank_test", FRESH)
        assert "nothing was charged" not in str(failure.value)
        key = re.search(r"idempotency_key='(\w+)'", str(failure.value))[1]
        assert gateway.run("breast", "logrank_test", FRESH | {"idempotency_key": key}).receipt
    assert server.spent() == pytest.approx(before + 0.1)


def test_a_steward_s_act_is_repeated_only_if_it_cannot_have_run(server, token):
    before = len(server.steward.tokens())
    with (
        proxy(server, token, [OVERLOADED, None]) as way,
        dpsurv.connect(way.url, token=token) as gateway,
        pytest.raises(dpsurv.Unavailable, match="may have been done"),
    ):
        gateway.issue_token("ann")
    assert len(way.seen) == 2 and len(server.steward.tokens()) == before + 1


def test_a_refusal_is_not_retried(server, token):
    with (
        proxy(server, token, []) as way,
        dpsurv.connect(way.url, token=token) as gateway,
        pytest.raises(dpsurv.PolicyViolation),
    ):
        gateway.run("breast", "logrank_test", ASKED | {"epsilon": 100})
    assert len(way.seen) == 1


def test_a_server_that_is_down_is_named():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        with (
            dpsurv.connect(url, token="t") as gateway,
            pytest.raises(dpsurv.Unavailable, match=url),
        ):
            gateway.me()


def test_the_token_follows_no_redirect_and_no_proxy(monkeypatch):
    with (
        mock_server(lambda _: (200, b"{}", {})) as elsewhere,
        mock_server(lambda _: (307, b"", {"location": elsewhere.url})) as moved,
    ):
        monkeypatch.setenv("HTTP_PROXY", elsewhere.url)
        monkeypatch.setenv("NO_PROXY", "")
        with (
            dpsurv.connect(moved.url, token="t") as gateway,
            pytest.raises(dpsurv.InvalidRequest, match="redirect"),
        ):
            gateway.me()
    assert len(moved.seen) == 1 and not elsewhere.seen


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ((200, b"<html>", {}), "cannot read"),
        ((404, b"<html>", {}), "check the URL"),
        ((400, b'{"error": "SystemExit", "message": "as sent"}', {}), "as sent"),
    ],
)
def test_what_is_not_a_gateway_gets_a_gateway_error(response, cause):
    with (
        mock_server(lambda _: response) as other,
        dpsurv.connect(other.url, token="t") as gateway,
        pytest.raises(dpsurv.GatewayError, match=cause),
    ):
        gateway.me()


def test_an_export_that_breaks_off_is_an_error():
    with (
        mock_server(lambda _: (200, b"{}\n", {"content-length": 99})) as cut,
        dpsurv.connect(cut.url, token="t") as gateway,
        pytest.raises(dpsurv.Unavailable, match="broke off"),
    ):
        list(gateway.audit_export())


def test_plain_http_is_for_loopback_unless_allowed():
    # Connecting sends nothing, so these names are never looked up.
    for url in ("http://gateway.invalid", "http://127.0.0.1.invalid", "http://localhost.invalid"):
        with pytest.raises(dpsurv.InvalidRequest, match="could read the token"):
            dpsurv.connect(url, token="t")
    dpsurv.connect("http://gateway.invalid", token="t", allow_http=True).close()
    for url in ("http://localhost:1", "http://[::1]:1", "https://gateway.invalid"):
        dpsurv.connect(url, token="t").close()


@pytest.mark.parametrize(
    "url", ["", "gateway.invalid:8000", "https://a:secret@x.invalid", "https://x.invalid:port"]
)
def test_a_bad_url_is_explained_and_not_echoed(url):
    with pytest.raises(dpsurv.InvalidRequest, match="looks like") as refusal:
        dpsurv.connect(url, token="t")
    assert "secret" not in str(refusal.value)


def test_a_url_and_a_token_as_people_paste_them(server, token):
    for url in (f"{server.url}/", f" {server.url}/v1/\n"):
        with dpsurv.connect(url, token=f"{token}\r\n") as gateway:
            assert gateway.me().name == "ann" and token not in repr(gateway)
    for bad in (None, f"{token}\nx: y", f"\u201c{token}\u201d"):
        with pytest.raises(dpsurv.NotAuthenticated) as refusal, server.connect(bad) as gateway:
            gateway.me()
        assert token not in str(refusal.value)


def test_a_notebook_s_values_ask_the_same_question(server, token):
    with server.connect(token) as gateway:
        breast = gateway.dataset("breast")
        breast.score_test(beta0={"age": 0.0}, adjust=["therapy"], epsilon=0.5)
        for epsilon in (np.float32(0.5), Decimal("0.50")):
            beta0, adjust = MappingProxyType({"age": np.int64(0)}), np.array(["therapy"])
            assert breast.score_test(beta0=beta0, adjust=adjust, epsilon=epsilon).replay
        for epsilon, cause in ((np.nan, "finite"), (object(), "must be text, numbers")):
            with pytest.raises(dpsurv.InvalidRequest, match=cause):
                breast.logrank_test(by="therapy", epsilon=epsilon)


@pytest.mark.parametrize("name", ["..", "breast/budget", "breast?x", "brüst #1", "%62reast"])
def test_a_name_stays_a_name_in_a_url(server, token, name):
    with server.connect(token) as gateway, pytest.raises(dpsurv.NotFound) as refusal:
        gateway.dataset(name)
    assert f"unknown dataset {name!r}" in str(refusal.value)


def test_connecting_imports_neither_the_server_nor_the_numerics(server, token):
    script = (
        "import sys, dpsurv_gateway as dpsurv\n"
        "dpsurv.connect(sys.argv[1], token=sys.argv[2]).dataset('breast').budget()\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, server.url, token], text=True)
    heavy = {"sqlalchemy", "fastapi", "opendp", "polars", "scipy", "matplotlib"}
    assert "httpx" in loaded.split() and not heavy & set(loaded.split())
