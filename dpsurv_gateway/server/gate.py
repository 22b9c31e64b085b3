"""What every request passes before its route: the token first, then the limits, then the body."""

from collections.abc import Mapping
from dataclasses import dataclass

import anyio
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from accountant.records import User
from dpsurv_gateway import errors, wire
from dpsurv_gateway.quotes import Refusal
from dpsurv_gateway.server.identity import Identities
from dpsurv_gateway.server.limits import Limits
from dpsurv_gateway.server.monitoring import Monitor, log
from dpsurv_gateway.settings import ServerSettings

# Seconds for a body to arrive: longer suits a slow link, shorter frees a stalled place sooner.
BODY_PATIENCE = 30
_ALWAYS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_BY_STATUS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}
_FAULT = (
    "the server met a fault of its own; tell a steward. Sending the request again under the same "
    "idempotency key never pays twice"
)


@dataclass
class Visit:
    """What is known of a request so far. Routes find it in `scope["visit"]`."""

    operation: str = "other"
    user: User | None = None
    status: int | None = None
    error: str | None = None


class Gate:
    """The only way to `api`. Every other path goes on to `app`, which needs no token."""

    def __init__(
        self,
        app: ASGIApp,
        api: ASGIApp,
        settings: ServerSettings,
        identities: Identities,
        monitor: Monitor,
    ) -> None:
        self._app, self._api = app, api
        self._max_body = settings.max_body_bytes
        self._limits = Limits(settings)
        self._identities = identities
        self._monitor = monitor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        visit = scope["visit"] = Visit()

        async def send_noted(message: Message) -> None:
            if message["type"] == "http.response.start":
                visit.status = message["status"]
                headers = MutableHeaders(scope=message)
                for name, value in _ALWAYS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            await self._pass(Request(scope, receive), visit, send_noted)
        except ClientDisconnect:
            return None
        except Exception as error:
            response = _response_to(error, visit)
            # Once an answer has begun, all that is left is to break it off, which returning does.
            if visit.status is None:
                await response(scope, receive, send_noted)
        user = visit.user.name if visit.user else None
        return self._monitor.answered(visit.operation, visit.status or 500, user, visit.error)

    async def _pass(self, request: Request, visit: Visit, send: Send) -> None:
        scope = request.scope
        if not f"{scope['path']}/".startswith(f"{wire.PREFIX}/"):
            return await self._app(scope, await self._read(request), send)
        visit.user = await self._user(request)
        with self._limits.admitting(visit.user.name):
            # Routes match the path as it was sent, so that a slash in a name stays in the name.
            as_sent = {**scope, "path": scope["raw_path"].decode("latin-1")}
            return await self._api(as_sent, await self._read(request), send)

    async def _user(self, request: Request) -> User:
        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise errors.NotAuthenticated("send a token, as the header Authorization: Bearer TOKEN")
        return (await anyio.to_thread.run_sync(self._identities.identify, credential.strip())).user

    async def _read(self, request: Request) -> Receive:
        """Take in the whole body, within the limits, and return a channel that repeats it."""
        too_large = HTTPException(413, f"the body is over the limit of {self._max_body:,} bytes")
        if int(request.headers.get("content-length", 0)) > self._max_body:
            raise too_large
        body = bytearray()
        with anyio.move_on_after(BODY_PATIENCE) as waiting:
            async for chunk in request.stream():
                body += chunk
                if len(body) > self._max_body:
                    raise too_large
        if waiting.cancelled_caught:
            raise HTTPException(408, f"the body did not arrive within {BODY_PATIENCE} seconds")
        unread: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        return receive


def _response_to(fault: Exception, visit: Visit) -> Response:
    error: errors.GatewayError
    headers: Mapping[str, str] | None = None
    if isinstance(fault, HTTPException):
        error = errors.InvalidRequest(fault.detail)
        status, headers = fault.status_code, fault.headers
    elif isinstance(fault, errors.GatewayError):
        error, status = fault, wire.status_of(fault)
    else:
        log.error("fault", exc_info=fault, extra={"fields": {"operation": visit.operation}})
        error, status = errors.GatewayError(_FAULT), 500
    visit.error = type(error).__name__
    body = Refusal.of(error).model_dump_json()
    return Response(body, status, headers or _BY_STATUS.get(status), wire.JSON)
