"""How an operation travels over HTTP. The server, its spec and the client all read it here."""

from collections.abc import Iterator
from functools import cache
from typing import Any, get_origin

from pydantic import TypeAdapter

from dpsurv_gateway import analyses, errors
from dpsurv_gateway.operations import Operation
from dpsurv_gateway.results import Result

PREFIX = "/v1"
JSON, JSON_LINES = "application/json", "application/x-ndjson"
# An analysis's request is the whole body, and this is the parameter that it fills.
REQUEST = "arguments"

STATUSES: dict[type[errors.GatewayError], int] = {
    errors.InvalidRequest: 400,
    errors.NotAuthenticated: 401,
    errors.Forbidden: 403,
    errors.PolicyViolation: 403,
    errors.NotFound: 404,
    errors.ApprovalRequired: 409,
    errors.BudgetExceeded: 409,
    errors.InvalidConfiguration: 409,
    errors.VerificationFailed: 409,
    errors.ReleaseLost: 410,
    errors.Overloaded: 429,
    errors.Unavailable: 503,
}


def status_of(error: errors.GatewayError) -> int:
    return next((STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES), 500)


def in_path(operation: Operation) -> list[str]:
    """The parameters that are part of the path. The rest go in the body or the query string."""
    return [p.name for p in operation.parameters if f"{{{p.name}}}" in operation.path]


def has_body(operation: Operation) -> bool:
    return operation.verb not in ("GET", "DELETE")


def is_analysis(operation: Operation) -> bool:
    return operation.returns is Result


def is_streamed(operation: Operation) -> bool:
    return get_origin(operation.returns) is Iterator


@cache
def answer_type(operation: Operation, analysis: str | None = None) -> TypeAdapter[Any]:
    """What writes an operation's answer as JSON, and reads it back."""
    return TypeAdapter(operation.returns if analysis is None else analyses.load(analysis).result)
