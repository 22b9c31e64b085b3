"""The routes under /v1, made from the table of operations."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any
from urllib.parse import unquote

import anyio
from pydantic_core import from_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import compile_path
from starlette.types import Receive, Scope, Send

from accountant.records import User
from dpsurv_gateway import wire
from dpsurv_gateway.analyses import CATALOG
from dpsurv_gateway.errors import InvalidRequest, NotFound, quoted
from dpsurv_gateway.gateway import Gateway
from dpsurv_gateway.institution import Institution
from dpsurv_gateway.operations import OPERATIONS, Operation

# The deepest real body, a batch of tests, nests five levels.
MAX_NESTING = 16
# Lines of a stream that are sent together: more is faster and holds more in memory.
_LINES_AT_ONCE = 1000


class Api:
    """It only carries arguments to `Gateway.perform`, which checks roles and validates."""

    def __init__(self, institution: Institution) -> None:
        self._institution = institution
        self._routes = [(compile_path(wire.PREFIX + o.path)[0], o) for o in OPERATIONS.values()]
        # A thread for every open request, so that those asleep in their hold keep nobody waiting.
        self._threads = anyio.CapacityLimiter(institution.config.server.max_open_requests)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, visit = Request(scope, receive), scope["visit"]
        operation, named = self._route(request.method, scope["path"])
        visit.operation = named["analysis"] if named.get("analysis") in CATALOG else operation.name
        given = _from_body(await request.body()) if wire.has_body(operation) else {}
        arguments = _gathered(operation, named, request.query_params.multi_items(), given)
        response = await anyio.to_thread.run_sync(
            self._answer, visit.user, operation, arguments, limiter=self._threads
        )
        await response(scope, receive, send)

    def _route(self, verb: str, path: str) -> tuple[Operation, dict[str, str]]:
        found = {o.verb: (o, match) for form, o in self._routes if (match := form.match(path))}
        if not found:
            raise NotFound(f"there is no route {quoted(path)}; /openapi.json lists them all")
        if verb not in found:
            allowed = ", ".join(found)
            raise HTTPException(405, f"this route takes only {allowed}", {"allow": allowed})
        operation, match = found[verb]
        return operation, {name: unquote(text) for name, text in match.groupdict().items()}

    def _answer(self, user: User, operation: Operation, arguments: dict[str, Any]) -> Response:
        answer = Gateway(self._institution, user).perform(operation, arguments)
        if wire.is_streamed(operation):
            # The first line is made now, while a failure can still have its own status.
            return StreamingResponse(_batched(next(answer), answer), media_type=wire.JSON_LINES)
        body = wire.answer_type(operation, arguments.get("analysis")).dump_json(answer)
        return Response(body, media_type=wire.JSON)


def _gathered(
    operation: Operation, named: dict[str, str], query: list[tuple[str, str]], body: dict[str, Any]
) -> dict[str, Any]:
    if query and wire.has_body(operation):
        raise InvalidRequest("this route takes its arguments as a JSON body, not in the URL")
    if wire.is_analysis(operation):
        return {**named, wire.REQUEST: body}
    return _once_each([*named.items(), *query, *body.items()])


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    arguments = {}
    for name, value in pairs:
        if name in arguments:
            raise InvalidRequest(f"the argument {quoted(name)} is given twice")
        arguments[name] = value
    return arguments


def _from_body(body: bytes) -> dict[str, Any]:
    try:
        text = body.decode("utf-8-sig") or "{}"
        document = from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidRequest(f"the body is not valid JSON in UTF-8: {error}") from None
    if not isinstance(document, dict):
        raise InvalidRequest('the body must be a JSON object, such as {"epsilon": 0.5}')
    if _nests_beyond(document, MAX_NESTING):
        raise InvalidRequest(f"the body nests deeper than the limit of {MAX_NESTING} levels")
    # The strict parser above keeps the last of two filters, which would pay for the wrong cohort.
    json.loads(text, object_pairs_hook=_once_each, parse_int=str)
    return document


def _nests_beyond(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_nests_beyond(part, levels - 1) for part in inner)


def _batched(first: str, lines: Iterator[str]) -> Iterator[str]:
    yield first
    while batch := "".join(islice(lines, _LINES_AT_ONCE)):
        yield batch
