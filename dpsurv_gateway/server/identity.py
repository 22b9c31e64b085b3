"""Who is asking: the holder of a ledger token, or of a JWT from the institution's provider."""

import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import jwt

from accountant import errors as ledger
from accountant.records import User
from accountant.users import TOKEN_PREFIX, token_id
from dpsurv_gateway.errors import InvalidConfiguration, NotAuthenticated, Unavailable
from dpsurv_gateway.institution import Institution
from dpsurv_gateway.operations import gateway_errors
from dpsurv_gateway.settings import OidcSettings

# Seconds by which our clock and the provider's may differ.
CLOCK_SKEW = 30
# Seconds to wait for the provider's keys, and to leave it alone after it fails.
PROVIDER_PATIENCE = 5
# Providers put groups in a JWT, but none comes near this many characters.
MAX_CREDENTIAL = 16_000
# One message for every cause, so that a stranger learns nothing of users or of tokens.
REFUSED = "the token is unknown, expired or revoked; a steward can issue a new one"


class Identity(NamedTuple):
    """A ledger token has an id, by which it can be checked again. A JWT has only its expiry."""

    user: User
    token_id: str | None = None
    expires_at: datetime | None = None


class Identities:
    """Nothing about a user is cached, so a revocation holds from the next request on."""

    def __init__(self, institution: Institution) -> None:
        self._institution = institution
        config = institution.config
        self._provider = config.server.oidc and Provider(config.server.oidc, config.path.parent)

    def identify(self, credential: str) -> Identity:
        """Raises `NotAuthenticated`, or `Unavailable` if the ledger or the provider is down."""
        if len(credential) > MAX_CREDENTIAL or not credential.isascii():
            raise NotAuthenticated(REFUSED)
        with gateway_errors():
            if credential.startswith(TOKEN_PREFIX):
                if user := self._institution.ledger.users.authenticate(credential):
                    return Identity(user, token_id=token_id(credential))
            elif self._provider:
                name, expires_at = self._provider.vouches_for(credential)
                return Identity(self._admitted(name), expires_at=expires_at)
        raise NotAuthenticated(REFUSED)

    def _admitted(self, name: str) -> User:
        try:
            user = self._institution.ledger.users.get(name)
        except ledger.NotFound:
            user = None
        if user is None or user.disabled:
            raise NotAuthenticated(f"the token is valid, but a steward must admit {name!r} first")
        return user


class Provider:
    """An OIDC provider's public keys, and what its tokens must say."""

    def __init__(self, settings: OidcSettings, folder: Path) -> None:
        self._settings = settings
        self._retry_at = 0.0
        self._keys: jwt.PyJWKSet | jwt.PyJWKClient
        if settings.jwks_file is not None:
            self._keys = _read_keys(folder / settings.jwks_file.expanduser())
        else:
            self._keys = jwt.PyJWKClient(settings.jwks_url or "", timeout=PROVIDER_PATIENCE)

    def vouches_for(self, token: str) -> tuple[str, datetime]:
        """The user that a valid token names, and until when."""
        claim = self._settings.user_claim
        try:
            claims = self._claims(token)
            name, expires_at = claims[claim], datetime.fromtimestamp(int(claims["exp"]), UTC)
        except (jwt.PyJWTError, KeyError, OverflowError, RecursionError, ValueError):
            raise NotAuthenticated(REFUSED) from None
        # Anyone can type someone else's address into their own profile.
        unverified = claim == "email" and claims.get("email_verified") is not True
        if unverified or not isinstance(name, str) or not name.isprintable():
            raise NotAuthenticated(REFUSED)
        return name, expires_at

    def _claims(self, token: str) -> dict[str, Any]:
        settings = self._settings
        header = jwt.get_unverified_header(token)
        if header["alg"] not in settings.algorithms:
            raise jwt.InvalidAlgorithmError
        key = self._key(header["kid"])
        # A key that states no algorithm is read as RS256, though it may sign with PS256.
        by_rsa = key.key_type == "RSA" and header["alg"][:2] in ("RS", "PS")
        return jwt.decode(
            token,
            jwt.Key.load(key.key, header["alg"]) if by_rsa else key,
            algorithms=settings.algorithms,
            issuer=settings.issuer,
            audience=settings.audience,
            leeway=CLOCK_SKEW,
            options={"require": ["exp", "iss", "aud"]},
        )

    def _key(self, key_id: str) -> jwt.PyJWK:
        if isinstance(self._keys, jwt.PyJWKSet):
            return self._keys[key_id]
        down = Unavailable("the identity provider's keys cannot be fetched now")
        # Otherwise threads that wait on a dead provider would crowd out the ledger's own tokens.
        if time.monotonic() < self._retry_at:
            raise down
        try:
            # Apart from the look-up, so that a provider's fault is not blamed on the token.
            self._keys.get_signing_keys()
        except (jwt.PyJWTError, OSError, ValueError):
            self._retry_at = time.monotonic() + PROVIDER_PATIENCE
            raise down from None
        return self._keys.get_signing_key(key_id)


def _read_keys(path: Path) -> jwt.PyJWKSet:
    try:
        return jwt.PyJWKSet.from_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except (jwt.PyJWTError, AttributeError, ValueError):
        problem = 'is not a JSON key set, such as {"keys": [...]}'
    raise InvalidConfiguration(f"server.oidc.jwks_file: {path} {problem}")
