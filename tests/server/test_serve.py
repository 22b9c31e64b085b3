"""`dpsurv serve` as a process: TLS, workers, logs, and what stops it from starting."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import dpsurv_gateway as dpsurv
from dpsurv_gateway.cli import main
from dpsurv_gateway.server import running
from tests.institutions import make_site, write_registry
from tests.server.harness import ASKED, threaded
from tests.serving import admit, serving


def self_signed(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), timedelta(1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "cert.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    return folder / "cert.pem", folder / "key.pem"


def test_two_workers_under_tls_share_a_budget_and_their_metrics(
    tmp_path, postgres_url, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    config = make_site(tmp_path, 300, budget="epsilon = 1", ledger=postgres_url)
    token, (cert, key) = admit(config, "ann"), self_signed(tmp_path)

    def ask(_):
        with server.connect(token, ca_file=cert) as gateway:
            try:
                return bool(gateway.run("breast", "logrank_test", ASKED | {"fresh": True}).receipt)
            except dpsurv.BudgetExceeded:
                return False

    with serving(config, "--workers", 2, "--tls-cert", cert, "--tls-key", key) as server:
        process = server.process
        with ThreadPoolExecutor(8) as pool:
            assert sum(pool.map(ask, range(24))) == 10
        with server.connect(token, retries=0) as wary, pytest.raises(dpsurv.Unavailable) as refusal:
            wary.me()
        assert "certificate" in str(refusal.value)
        for _ in range(4):
            metrics = httpx.get(f"{server.url}/metrics", verify=False).text
            counts = re.findall(r'logrank_test",status="(\d+)"} (\d+)', metrics)
            assert dict(counts) == {"200": "10", "409": "14"}
    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert {line["event"] for line in lines} == {"ready", "request"}
    assert token not in server.log.read_text() and process.returncode == 0


def refusal(capsys, config, *options):
    with pytest.raises(SystemExit) as stopped:
        main(["serve", "--config", str(config), "--json", *map(str, options)])
    assert stopped.value.code == 2
    return json.loads(capsys.readouterr().out)["message"]


def test_what_would_be_unsafe_or_broken_stops_it_before_it_serves(tmp_path, capsys, monkeypatch):
    config = make_site(tmp_path, 10)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in refusal(capsys, config, "--port", taken.getsockname()[1])
    monkeypatch.setattr(running, "listen", lambda *_: pytest.fail("it went on to listen"))
    assert "in the clear" in refusal(capsys, config, "--host", "gateway.invalid")
    assert "needs --tls-cert" in refusal(capsys, config, "--tls-key", config)
    assert "PEM" in refusal(capsys, config, "--tls-cert", config)
    for setting, cause in (
        ("max_body = 5", "max_body_bytes"),
        ("deadline_factor = 0", "greater than or equal to 1"),
        ('oidc = { issuer = "a", audience = "b", jwks_file = "absent" }', "jwks_file"),
    ):
        assert cause in refusal(capsys, make_site(tmp_path, 10, more=f"[server]\n{setting}"))


def test_health_follows_the_ledger_and_never_the_registry(tmp_path):
    config = make_site(tmp_path, 10, max_people=10)
    write_registry(tmp_path, 11)
    with threaded(config, deadline_factor=0.01) as server:
        with (
            server.connect(server.admit("ann")) as gateway,
            pytest.raises(dpsurv.Unavailable) as no,
        ):
            gateway.run("breast", "logrank_test", ASKED)
        assert "max_people" not in str(no.value)
        assert server.http.get("/health").json() == {"status": "ok"}
        (tmp_path / "ledger.db").unlink()
        down = server.http.get("/health")
        assert (down.status_code, down.json()) == (503, {"status": "unavailable"})
        assert server.http.get("/v1/me").status_code == 401
