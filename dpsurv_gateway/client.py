"""`dpsurv.connect`: a gateway across HTTP, with the methods, results and errors of a local one."""

import secrets
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from dpsurv_gateway import wire
from dpsurv_gateway.errors import (
    GatewayError,
    InvalidRequest,
    NotAuthenticated,
    Overloaded,
    Unavailable,
)
from dpsurv_gateway.gateway import Gateway
from dpsurv_gateway.operations import STEWARD, Operation
from dpsurv_gateway.quotes import Refusal
from dpsurv_gateway.requests import validated
from dpsurv_gateway.settings import is_loopback

# Seconds before the first retry. Each later pause is twice as long, up to the longest.
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 8.0
# Seconds to wait for a connection: a server that is up accepts one at once.
CONNECT_PATIENCE = 10.0
KEY = "idempotency_key"


def connect(
    url: str,
    *,
    token: str | Callable[[], str] | None = None,
    ca_file: str | Path | None = None,
    allow_http: bool = False,
    retries: int = 4,
    timeout: float = 600,
) -> Gateway:
    """A server's gateway, as the holder of `token`. Nothing is sent before the first call.

    `token` may be a function, for JWTs that need renewing. `ca_file` names a private certificate
    authority. Plain HTTP is for loopback only, unless `allow_http`. `timeout` is in seconds.
    """
    if not token:
        raise NotAuthenticated("a server needs a token: give token=, or --token in the shell")
    address = _address(url, allow_http)
    secure = address.scheme == "https"
    http = httpx.Client(
        base_url=f"{str(address).rstrip('/').removesuffix(wire.PREFIX)}{wire.PREFIX}",
        verify=_trust(ca_file) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        # A proxy named by the environment would read a token that is sent without TLS.
        trust_env=secure,
        follow_redirects=False,
        timeout=httpx.Timeout(timeout, connect=min(timeout, CONNECT_PATIENCE)),
    )
    return RemoteGateway(url, http, token, retries)


class _NotSent(Exception):
    """No connection was made, so the server cannot have acted."""


class RemoteGateway(Gateway):
    """Safe to share between threads."""

    def __init__(
        self, url: str, http: httpx.Client, token: str | Callable[[], str], retries: int
    ) -> None:
        self.url = url
        self._http = http
        self._token = token
        self._retries = retries

    def __repr__(self) -> str:
        return f"<Gateway at {self.url}>"

    def close(self) -> None:
        self._http.close()

    def perform(self, operation: Operation, arguments: Mapping[str, Any]) -> Any:
        call = validated(operation.arguments, arguments)
        given = {name: getattr(call, name) for name in arguments}
        # Whoever brings a key knows it, and a test across sites gives its own advice on it.
        if not wire.is_analysis(operation) or given[wire.REQUEST].get(KEY) is not None:
            return self._call(operation, given)
        key = secrets.token_hex(16)
        request = {**given[wire.REQUEST], KEY: key}
        try:
            return self._call(operation, given | {wire.REQUEST: request})
        except GatewayError as error:
            # Any other error is the server's last word on the request.
            if not isinstance(error, Unavailable) and type(error) is not GatewayError:
                raise
            raise type(error)(
                f"{str(error).rstrip('.')}. To try again without paying twice, send the same "
                f"request with {KEY}={key!r}"
            ) from None

    def _call(self, operation: Operation, given: dict[str, Any]) -> Any:
        response = self._with_retries(operation, self._request(operation, given))
        if wire.is_streamed(operation):
            return self._lines(response)
        try:
            answer = wire.answer_type(operation, given.get("analysis"))
            return answer.validate_json(response.content)
        except ValidationError:
            raise GatewayError(
                f"{self.url} gave an answer that this client cannot read. Check the URL, and "
                "that both run the same version of dpsurv-gateway"
            ) from None

    def _request(self, operation: Operation, given: dict[str, Any]) -> httpx.Request:
        # Dots are escaped too, or a name such as ".." would be read as a step in the path.
        named = {n: quote(str(given[n]), "").replace(".", "%2E") for n in wire.in_path(operation)}
        path = operation.path.format(**named)
        rest = {name: value for name, value in given.items() if name not in named}
        if not wire.has_body(operation):
            query = {name: value for name, value in rest.items() if value is not None}
            return self._http.build_request(operation.verb, path, params=to_jsonable_python(query))
        body = _as_json(rest[wire.REQUEST] if wire.is_analysis(operation) else rest)
        headers = {"content-type": wire.JSON}
        return self._http.build_request(operation.verb, path, content=body, headers=headers)

    def _with_retries(self, operation: Operation, request: httpx.Request) -> httpx.Response:
        """A steward's act has no idempotency key, so it is repeated only if it cannot have run."""
        repeatable = operation.verb == "GET" or operation.roles != STEWARD
        retries, pause, in_doubt = self._retries, FIRST_PAUSE, False
        while True:
            try:
                return self._send(request, stream=wire.is_streamed(operation))
            except _NotSent as unreached:
                error = Unavailable(f"cannot reach {self.url}: {unreached}")
            except Overloaded as refusal:
                # "Nothing was charged" is true of this try, but perhaps not of an earlier one.
                error = Unavailable(f"{self.url} is overloaded") if in_doubt else refusal
            except Unavailable as fault:
                if not repeatable:
                    doubt = "It may have been done all the same, so look before you repeat it"
                    raise Unavailable(f"{str(fault).rstrip('.')}. {doubt}") from None
                error, in_doubt = fault, True
            if retries <= 0:
                raise error
            # Clients that were turned away together should not all come back together.
            time.sleep(pause * secrets.SystemRandom().uniform(0.75, 1.25))
            retries, pause = retries - 1, min(2 * pause, LONGEST_PAUSE)

    def _send(self, request: httpx.Request, *, stream: bool) -> httpx.Response:
        request.headers["authorization"] = f"Bearer {self._credential()}"
        try:
            response = self._http.send(request, stream=stream)
            if response.status_code == httpx.codes.OK:
                return response
            response.read()
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout) as fault:
            raise _NotSent(str(fault) or "timed out") from None
        except httpx.RequestError as fault:
            raise Unavailable(f"no answer from {self.url} ({type(fault).__name__})") from None
        raise self._error_in(response)

    def _credential(self) -> str:
        token = (self._token() if callable(self._token) else self._token).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise NotAuthenticated("the token holds a character that no token has; copy it again")
        return token

    def _error_in(self, response: httpx.Response) -> GatewayError:
        try:
            return Refusal.model_validate_json(response.content).exception()
        except ValidationError:
            said = f"{self.url} answered {response.status_code}"
        if response.is_redirect:
            return InvalidRequest(f"{said}, a redirect, which a token never follows; check the URL")
        if response.is_server_error or response.status_code == httpx.codes.TOO_MANY_REQUESTS:
            return Unavailable(said)
        return InvalidRequest(f"{said}, and not as a gateway would; check the URL")

    def _lines(self, response: httpx.Response) -> Iterator[str]:
        with closing(response):
            try:
                yield from (f"{line}\n" for line in response.iter_lines())
            except httpx.RequestError:
                raise Unavailable(f"{self.url} broke off its answer; ask again") from None


def _address(url: str, allow_http: bool) -> httpx.URL:
    form = "a server's URL looks like https://gateway.example.org, with no password or query"
    try:
        address = httpx.URL(url.strip())
    except httpx.InvalidURL:
        raise InvalidRequest(form) from None
    extras = address.userinfo or address.query or address.fragment
    if address.scheme not in ("http", "https") or not address.host or extras:
        raise InvalidRequest(form)
    if address.scheme == "http" and not is_loopback(address.host) and not allow_http:
        raise InvalidRequest(
            f"over plain HTTP, anyone on the way to {address.host} could read the token. "
            "Use https://, or connect(..., allow_http=True) on a network that you trust"
        )
    return address


def _trust(ca_file: str | Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InvalidRequest(f"ca_file must be a PEM certificate: {error.strerror}") from None


def _as_json(arguments: Mapping[str, Any]) -> bytes:
    """NaN goes as text, so that the server refuses it in the words that `dpsurv.open` would."""
    try:
        return to_json(arguments, inf_nan_mode="strings", fallback=_plain)
    except (PydanticSerializationError, TypeError, ValueError):
        raise InvalidRequest(
            "arguments must be text, numbers, or lists and dicts of them"
        ) from None


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays, and any other mapping or sequence."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else list(value)
