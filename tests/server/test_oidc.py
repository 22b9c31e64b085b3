"""JWTs, from a stand-in provider on loopback or from a file of keys."""

import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.algorithms import ECAlgorithm, RSAAlgorithm

import dpsurv_gateway as dpsurv
from dpsurv_gateway.config import load_config
from dpsurv_gateway.server.identity import Provider
from dpsurv_gateway.settings import OidcSettings
from tests.institutions import make_site, write_config
from tests.server.harness import ASKED, mock_server, threaded

RSA, STRANGER = (rsa.generate_private_key(65537, 2048) for _ in range(2))
CURVE = ec.generate_private_key(ec.SECP256R1())
KEYS = {
    "keys": [
        RSAAlgorithm.to_jwk(RSA.public_key(), as_dict=True) | {"kid": "rsa"},
        ECAlgorithm.to_jwk(CURVE.public_key(), as_dict=True) | {"kid": "curve"},
    ]
}
NAMES = {"issuer": "https://login.example.org", "audience": "dpsurv"}
TABLE = '[server.oidc]\nissuer = "https://login.example.org"\naudience = "dpsurv"\n'


def signed(key=RSA, algorithm="RS256", kid="rsa", **changes):
    claims = {"iss": NAMES["issuer"], "aud": "dpsurv", "sub": "ann", "exp": time.time() + 3600}
    claims = {name: value for name, value in (claims | changes).items() if value is not None}
    key = key and jwt.Key.load(key, algorithm)
    return jwt.encode(claims, key, algorithm, {"kid": kid} if kid else {})


@pytest.fixture(scope="module")
def provider():
    with mock_server(lambda _: (200, json.dumps(KEYS).encode(), {})) as running:
        yield running


@pytest.fixture(scope="module")
def server(provider, tmp_path_factory):
    oidc = f'{TABLE}jwks_url = "{provider.url}/keys"\nalgorithms = ["RS256", "PS256", "ES256"]'
    with threaded(make_site(tmp_path_factory.mktemp("site"), 200, more=oidc)) as running:
        running.token = running.admit("ann")
        yield running


def test_a_jwt_is_its_ledger_user_with_the_ledger_s_roles(server):
    with server.connect(lambda: signed(roles=["steward"])) as gateway:
        gateway.dataset("breast").logrank_test(**ASKED)
        with pytest.raises(dpsurv.Forbidden):
            gateway.users()
    assert server.steward.audit_log(kind="charge").entries[0].actor == "ann"
    others = signed(CURVE, "ES256", "curve"), signed(algorithm="PS256"), signed(aud=["a", "dpsurv"])
    for token in (*others, server.token):
        assert server.send(token, "GET", "/v1/me").json()["name"] == "ann"


BAD = {
    "expired": {"exp": 1_000_000},
    "no expiry": {"exp": None},
    "endless": {"exp": 10**30},
    "not yet valid": {"nbf": 10**11},
    "another issuer": {"iss": "https://login.example.org/other"},
    "no issuer": {"iss": None},
    "another audience": {"aud": "payroll"},
    "no audience": {"aud": None},
    "no user": {"sub": None},
    "an unknown user": {"sub": "nobody"},
    "a user with a null": {"sub": "ann\0"},
    "another key": {"key": STRANGER},
    "an unknown key": {"kid": "other"},
    "no key id": {"kid": None},
    "a key of another kind": {"kid": "curve"},
    "the other way round": {"key": CURVE, "algorithm": "ES256"},
    "an algorithm that is not pinned": {"algorithm": "RS512"},
    "a shared secret": {"key": KEYS["keys"][0]["n"], "algorithm": "HS256"},
    "unsigned": {"key": None, "algorithm": "none"},
}


@pytest.mark.parametrize("flaw", BAD)
def test_a_flawed_jwt_is_refused(server, flaw):
    assert server.send(signed(**BAD[flaw]), "GET", "/v1/me").status_code == 401


def test_disabling_a_user_stops_their_jwt(server):
    server.admit("bob")
    assert server.send(signed(sub="bob"), "GET", "/v1/me").is_success
    server.steward.change_user("bob", disabled=True)
    assert server.send(signed(sub="bob"), "GET", "/v1/me").status_code == 401


def test_unknown_keys_do_not_flood_the_provider(server, provider):
    before = len(provider.seen)
    for number in range(20):
        server.send(signed(CURVE, "ES256", f"key {number}"), "GET", "/v1/me")
    assert len(provider.seen) - before <= 2


@pytest.mark.parametrize("response", [None, (500, b"", {}), (200, b"<html>", {}), (200, b"{}", {})])
def test_a_provider_s_fault_is_not_blamed_on_the_token(response, tmp_path):
    with mock_server(lambda _: response) as broken:
        provider, token = Provider(OidcSettings(**NAMES, jwks_url=broken.url), tmp_path), signed()
        for _ in range(3):
            with pytest.raises(dpsurv.Unavailable):
                provider.vouches_for(token)
    assert len(broken.seen) == 1


def test_keys_from_a_file_and_a_verified_address(tmp_path):
    settings = OidcSettings(**NAMES, jwks_file="keys.json", user_claim="email")
    for problem in ("cannot be read", "not a JSON key set"):
        with pytest.raises(dpsurv.InvalidConfiguration, match=problem):
            Provider(settings, tmp_path)
        (tmp_path / "keys.json").write_text("[]")
    (tmp_path / "keys.json").write_text(json.dumps(KEYS), encoding="utf-8-sig")
    provider, address = Provider(settings, tmp_path), "ann@example.org"
    assert provider.vouches_for(signed(email=address, email_verified=True))[0] == address
    with pytest.raises(dpsurv.NotAuthenticated):
        provider.vouches_for(signed(email=address))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("", "either jwks_url or jwks_file"),
        ('jwks_url = "http://login.example.org/keys"', "https://"),
        ('jwks_file = "k"\nalgorithms = ["HS256"]', "RS256"),
        ('jwks_fil = "k"', "did you mean 'jwks_file'"),
    ],
)
def test_an_unsafe_setting_is_refused(tmp_path, keys, cause):
    with pytest.raises(dpsurv.InvalidConfiguration, match=cause):
        load_config(write_config(tmp_path, more=TABLE + keys))
