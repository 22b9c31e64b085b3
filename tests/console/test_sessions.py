import base64
import json
import time
from datetime import UTC, datetime, timedelta

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from dpsurv_gateway.errors import ApprovalRequired
from dpsurv_gateway.server.console import sessions, signing_in, views
from tests.console.sites import Site

ROUTES = [
    (method, route.path.format(name="breast", seq=1, number=1))
    for router in (views.router, signing_in.router)
    for route in router.routes
    for method in route.methods
]
OPEN = {"/sign-in", "/console.css", "/icon.svg"}


def test_no_page_or_act_is_reached_without_signing_in(site):
    console = site.console()
    guarded = [(method, path) for method, path in ROUTES if path not in OPEN]
    assert len(guarded) >= 12
    for method, path in guarded:
        response = console.submit(path) if method == "POST" else console.get(f"/console{path}")
        assert response.url.path == "/console/sign-in", path
    assert console.get("/").url.path == console.get("/console").url.path == "/console/sign-in"


def test_only_a_steward_or_auditor_with_a_valid_token_signs_in(site):
    assert site.console("steward-1").signed_in and site.console("auditor-1").signed_in
    console, token = site.console(), site.tokens["steward-1"]
    for wrong in site.tokens["analyst-1"], token[:-1], "", "é\x00", site.operator.tokens()[2].id:
        response = console.submit("/sign-in", token=wrong)
        assert response.status_code == 403 and "not signed in" in response.text
        assert "dpsurv_" not in response.text and not console.signed_in
    console.submit("/sign-in", token=f" {token}\n")
    assert console.signed_in


@pytest.mark.parametrize("url", ["http://127.0.0.1", "https://127.0.0.1"])
def test_the_cookie_is_guarded_and_holds_no_secret(site, url):
    console, token = site.console(url=url), site.tokens["steward-1"]
    before = console.csrf()
    cookie = console.submit("/sign-in", token=token).history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie
    assert ("Secure" in cookie) == cookie.startswith("__Host-") == url.startswith("https")
    (value,) = console.cookies.values()
    held = console.app.routes[-1].app.state.sessions._signer.loads(value)
    assert "steward-1" in held and token.removeprefix("dpsurv_") not in json.dumps(held)
    assert console.csrf() != before


def test_the_cookie_is_secure_behind_a_proxy_that_does_tls(site):
    for headers in {"host": "gateway.example"}, {"x-forwarded-proto": "https"}:
        assert (
            "Secure" in site.console(headers=headers).get("/console/sign-in").headers["set-cookie"]
        )


def test_a_session_holds_on_another_replica_until_it_is_signed_out(site):
    first = site.console("steward-1")
    site.start()
    second, other_browser = site.console(cookies=dict(first.cookies)), site.console("steward-1")
    assert second.signed_in
    first.submit("/sign-out")
    assert not first.signed_in and not second.signed_in and other_browser.signed_in


def test_a_changed_cookie_or_another_gateways_is_no_session(site, tmp_path):
    ((name, value),) = site.console("auditor-1").cookies.items()
    payload = json.dumps(["x", time.time() + 99, time.time(), "steward-1", None])
    changed = f"{base64.urlsafe_b64encode(payload.encode()).decode()}.{value.rsplit('.')[-1]}"
    for cookie in changed, value[:-5], "...":
        assert not site.console(cookies={name: cookie}).signed_in
    assert not Site(tmp_path / "other", site.stack).console(cookies={name: value}).signed_in


@pytest.mark.parametrize("end", ["revoked", "expired", "disabled", "demoted", "timed out"])
def test_a_session_ends_with_its_token_role_or_lifetime(site, monkeypatch, end):
    console = site.console("auditor-1")
    assert console.signed_in
    if end == "revoked":
        site.operator.revoke_token(site.operator.tokens(user="auditor-1")[0].id)
    elif end == "expired":
        site.institution.ledger._chain.clock = lambda: datetime.now(UTC) + timedelta(91)
    elif end == "timed out":
        monkeypatch.setattr(sessions, "LIFETIME", timedelta(0))
        console.submit("/sign-in", token=site.tokens["auditor-1"])
    else:
        change = {"disabled": True} if end == "disabled" else {"roles": ["analyst"]}
        site.operator.change_user("auditor-1", **change)
    assert not console.signed_in


def test_a_jwt_signs_in_until_it_expires_or_its_user_is_disabled(site):
    key = ec.generate_private_key(ec.SECP256R1())
    public = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "1"}
    (site.folder / "keys.json").write_text(json.dumps({"keys": [public]}))
    oidc = 'issuer = "https://id.example"\naudience = "dpsurv"\njwks_file = "keys.json"'
    site.reconfigure(more=f'[server.oidc]\n{oidc}\nuser_claim = "sub"\nalgorithms = ["ES256"]')

    def console_for(seconds):
        claims = {"iss": "https://id.example", "aud": "dpsurv", "sub": "auditor-1"}
        claims["exp"] = time.time() + seconds
        token = jwt.encode(claims, jwt.Key.load(key, "ES256"), headers={"kid": "1"})
        console = site.console()
        assert console.submit("/sign-in", token=token).history
        return console

    lasting, just_expired = console_for(600), console_for(-1)
    assert lasting.signed_in and not just_expired.signed_in
    site.operator.change_user("auditor-1", disabled=True)
    assert not lasting.signed_in


def test_every_post_needs_the_sessions_own_csrf_field_from_this_origin(site):
    with pytest.raises(ApprovalRequired):
        site.ask(epsilon=3)
    waiting = site.operator.approvals()[0].id
    console, other = site.console("steward-1"), site.console("steward-1")
    fields = {"token": site.tokens["steward-1"], "reason": "no"}
    attempts = [({}, {}), ({"csrf": "é"}, {}), ({"csrf": other.csrf()}, {})]
    attempts += [({"csrf": console.csrf()}, {"sec-fetch-site": "same-site"})]
    before = site.operator.audit_checkpoint().seq
    for path in [path.replace("1", str(waiting)) for method, path in ROUTES if method == "POST"]:
        for csrf, headers in attempts:
            response = console.post(f"/console{path}", data=fields | csrf, headers=headers)
            assert response.status_code == 403 and "nothing was done" in response.text, path
    assert site.operator.audit_checkpoint().seq == before
    no_cookie = site.console().post("/console/sign-in", data=fields | {"csrf": other.csrf()})
    assert no_cookie.status_code == 403


def test_every_answer_forbids_scripts_framing_and_caching(site, monkeypatch):
    console = site.console("steward-1", raise_app_exceptions=False)
    answers = [console.request(method, f"/console{path}") for method, path in ROUTES]
    answers += [console.get("/console/nowhere"), console.put("/console/")]
    monkeypatch.setattr(views, "spend_chart", lambda *_: {}["private words"])
    answers.append(console.get("/console/"))
    assert {answer.status_code for answer in answers} == {200, 403, 404, 405, 500}
    for answer in answers:
        policy = answer.headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy and "script" not in policy
        assert answer.headers["cache-control"] == "no-store"
        assert not any(text in answer.text for text in ("<script", "style=", "private words"))
