"""The `[server]` table of the configuration."""

from ipaddress import ip_address
from pathlib import Path
from typing import Literal, Self, TypeAlias
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from dpsurv_gateway.schema import Public

# Public-key algorithms only: under a shared secret, whoever can check a token can also make one.
Algorithm: TypeAlias = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"
]


def is_loopback(host: str) -> bool:
    """Whether traffic to `host` stays on this machine, so that it needs no TLS."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class OidcSettings(Public):
    """Whose JWTs stand in for tokens. Roles and datasets still come from the ledger's user."""

    issuer: str = Field(min_length=1)
    audience: str = Field(min_length=1)
    jwks_url: str | None = None
    jwks_file: Path | None = None
    algorithms: tuple[Algorithm, ...] = Field(("RS256",), min_length=1)
    user_claim: str = Field("sub", min_length=1)

    @model_validator(mode="after")
    def _one_safe_source_of_keys(self) -> Self:
        if (self.jwks_url is None) == (self.jwks_file is None):
            raise ValueError("give either jwks_url or jwks_file")
        if self.jwks_url is not None:
            url = urlsplit(self.jwks_url)
            local = url.scheme == "http" and is_loopback(url.hostname or "")
            if url.scheme != "https" and not local:
                raise ValueError("jwks_url must start with https://")
        return self


class ServerSettings(Public):
    """Limits and identity settings of `dpsurv serve`. Each limit is for one worker process."""

    max_body_bytes: int = Field(1_000_000, ge=1000)
    requests_per_second: float = Field(200, gt=0, allow_inf_nan=False)
    max_open_requests: int = Field(256, ge=1, le=4096)
    max_open_requests_per_user: int = Field(64, ge=1)
    max_measurements: int = Field(4, ge=1)
    deadline_factor: float = Field(1, ge=1, le=1000)
    oidc: OidcSettings | None = None
