"""Sessions as signed cookies, which every worker and replica can read and none has to store."""

import hashlib
import secrets
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from fastapi import Request, Response
from itsdangerous import BadData, URLSafeSerializer

from accountant.records import User
from dpsurv_gateway.errors import Forbidden, NotAuthenticated
from dpsurv_gateway.institution import Institution
from dpsurv_gateway.operations import OVERSEERS, gateway_errors
from dpsurv_gateway.server.identity import Identities, Identity
from dpsurv_gateway.settings import is_loopback
from dpsurv_gateway.trail import entries_of

# A working day: longer leaves a forgotten browser signed in, shorter asks for the token more often.
LIFETIME = timedelta(hours=8)
# How far one replica's clock may be behind another's.
_CLOCK_SKEW = timedelta(hours=1)
_SIGNED_OUT = "signed out of the console"


class Session(NamedTuple):
    """Every form repeats `csrf`. Before sign-in there is no `user`.

    `token_id` is the public id of a ledger token. A JWT has none, and its expiry shortens `ends`.
    """

    csrf: str
    ends: float
    began: float
    user: str | None = None
    token_id: str | None = None

    @classmethod
    def new(cls, identity: Identity | None = None) -> "Session":
        csrf, now = secrets.token_urlsafe(32), datetime.now(UTC)
        ends = now + LIFETIME
        if identity is None:
            return cls(csrf, ends.timestamp(), now.timestamp())
        ends = min(ends, identity.expires_at or ends)
        return cls(csrf, ends.timestamp(), now.timestamp(), identity.user.name, identity.token_id)

    @property
    def public_id(self) -> str:
        return hashlib.sha256(self.csrf.encode()).hexdigest()[:16]


class Sessions:
    def __init__(self, institution: Institution, identities: Identities) -> None:
        self._institution = institution
        self._identities = identities

    def read(self, request: Request) -> Session | None:
        try:
            session = Session(*self._signer.loads(request.cookies.get(self._cookie(request), "")))
        except BadData:
            return None
        return session if datetime.now(UTC).timestamp() < session.ends else None

    def write(self, request: Request, response: Response, session: Session) -> None:
        # Strict would drop the cookie on a link from an e-mail, and no GET changes anything.
        response.set_cookie(
            self._cookie(request),
            self._signer.dumps(session),
            secure=_under_tls(request),
            httponly=True,
            samesite="lax",
        )

    def sign_in(self, credential: str) -> Session:
        identity = self._identities.identify(credential)
        if not _oversees(identity.user):
            raise Forbidden("the console is for stewards and auditors")
        return Session.new(identity)

    def user(self, session: Session | None) -> User:
        """Asked of the ledger on every request, so that a revocation holds at once."""
        if session and session.user:
            with gateway_errors():
                users = self._institution.ledger.users
                user = (
                    users.holder(session.token_id) if session.token_id else users.get(session.user)
                )
                if user and _oversees(user) and not self._signed_out(session, user):
                    return user
        raise NotAuthenticated("sign in first")

    def sign_out(self, session: Session, user: User) -> None:
        """Logged, so that a copy of the cookie dies too, on every replica."""
        with gateway_errors():
            self._institution.ledger.note(_SIGNED_OUT, actor=user.name, session=session.public_id)

    def _signed_out(self, session: Session, user: User) -> bool:
        since = datetime.fromtimestamp(session.began, UTC) - _CLOCK_SKEW
        notes = entries_of(
            self._institution.audit.entries, kind="note", actor=user.name, since=since
        )
        return any(note.detail.get("session") == session.public_id for note in notes)

    @cached_property
    def _signer(self) -> URLSafeSerializer:
        """Its key is derived from the one secret that all replicas share already."""
        return URLSafeSerializer(
            self._institution.config.signing_key.read_bytes(),
            salt="dpsurv console session",
            signer_kwargs={"key_derivation": "hmac", "digest_method": hashlib.sha256},
        )

    @staticmethod
    def _cookie(request: Request) -> str:
        """Browsers share cookies between ports. The prefix keeps other hosts from setting one."""
        prefix = "__Host-" if _under_tls(request) else ""
        return f"{prefix}dpsurv-console{request.url.port or ''}"


def _under_tls(request: Request) -> bool:
    """Off loopback the server runs only under TLS, its own or a proxy's that may not say so.

    Anyone's forwarded header is believed, since it can only make their own cookie stricter.
    """
    schemes = request.url.scheme, request.headers.get("x-forwarded-proto")
    return "https" in schemes or not is_loopback(request.url.hostname or "")


def _oversees(user: User) -> bool:
    return not user.disabled and not set(user.roles).isdisjoint(OVERSEERS)
