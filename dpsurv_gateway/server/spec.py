"""The OpenAPI document, made from the table of operations and the catalog of analyses."""

import inspect
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter, create_model
from pydantic.json_schema import JsonSchemaMode

from dpsurv_gateway import analyses, wire
from dpsurv_gateway.errors import GatewayError
from dpsurv_gateway.gateway import Gateway
from dpsurv_gateway.operations import OPERATIONS, Operation
from dpsurv_gateway.quotes import Refusal
from dpsurv_gateway.schema import Public

Json = dict[str, Any]
_REFERENCE = "#/components/schemas/{model}"


class Route(NamedTuple):
    """One path of the document. Each analysis has its own, though they share an operation."""

    name: str
    summary: str
    path: str
    operation: Operation
    body: type[BaseModel] | None
    answer: Any


def openapi() -> Json:
    routes = [route for operation in OPERATIONS.values() for route in _routes(operation)]
    wanted: list[tuple[str, JsonSchemaMode, Any]] = [("refusal", "serialization", Refusal)]
    wanted += [(route.name, "serialization", route.answer) for route in routes]
    wanted += [(route.name, "validation", route.body) for route in routes if route.body]
    schemas, shared = TypeAdapter.json_schemas(
        [(name, mode, TypeAdapter(kind)) for name, mode, kind in wanted], ref_template=_REFERENCE
    )
    paths: dict[str, Json] = {}
    for route in routes:
        described = _described(route, schemas)
        paths.setdefault(wire.PREFIX + route.path, {})[route.operation.verb.lower()] = described
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "dpsurv-gateway",
            "version": version("dpsurv-gateway"),
            "description": "Differentially private survival analysis on a SQL registry.",
        },
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": shared["$defs"],
            "responses": _refusals(schemas["refusal", "serialization"]),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _routes(operation: Operation) -> Iterator[Route]:
    if wire.is_analysis(operation):
        for name, summary in analyses.CATALOG.items():
            path, analysis = operation.path.replace("{analysis}", name), analyses.load(name)
            yield Route(name, summary, path, operation, analysis.request, analysis.result)
        return
    summary = inspect.getdoc(getattr(Gateway, operation.name)) or ""
    answer = str if wire.is_streamed(operation) else operation.returns
    yield Route(operation.name, summary, operation.path, operation, _body(operation), answer)


def _body(operation: Operation) -> type[BaseModel] | None:
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for name, field in operation.arguments.model_fields.items()
        if name not in wire.in_path(operation)
    }
    if not fields or not wire.has_body(operation):
        return None
    return create_model(f"{operation.arguments.__name__}Body", __base__=Public, **fields)


def _described(route: Route, schemas: dict[tuple[str, JsonSchemaMode], Json]) -> Json:
    operation = route.operation
    media_type = wire.JSON_LINES if wire.is_streamed(operation) else wire.JSON
    answer = {media_type: {"schema": schemas[route.name, "serialization"]}}
    described: Json = {
        "operationId": route.name,
        "summary": route.summary,
        "description": f"For the role {' or '.join(operation.roles)}.",
        "tags": list(operation.roles),
        "parameters": list(_parameters(route)),
        "responses": {"200": {"description": "The answer.", "content": answer}}
        | {status: {"$ref": f"#/components/responses/{status}"} for status in _meanings()},
    }
    if route.body:
        described["requestBody"] = {
            "required": any(field.is_required() for field in route.body.model_fields.values()),
            "content": {wire.JSON: {"schema": schemas[route.name, "validation"]}},
        }
    return described


def _parameters(route: Route) -> Iterator[Json]:
    arguments = route.operation.arguments.model_json_schema()
    for name, schema in arguments["properties"].items():
        in_path = f"{{{name}}}" in route.path
        if in_path or not wire.has_body(route.operation):
            # A URL has no null: an argument is left out instead.
            given = schema["anyOf"][0] if "anyOf" in schema else schema
            yield {
                "name": name,
                "in": "path" if in_path else "query",
                "required": name in arguments.get("required", ()),
                "description": schema.get("description", ""),
                "schema": given,
            }


def _meanings() -> dict[str, list[str]]:
    meanings = {
        "408": ["InvalidRequest: The body arrived too slowly."],
        "413": ["InvalidRequest: The body is too large."],
        "500": [f"{GatewayError.__name__}: A fault in the server."],
    }
    for kind, status in wire.STATUSES.items():
        meanings.setdefault(str(status), []).append(f"{kind.__name__}: {kind.__doc__}")
    return dict(sorted(meanings.items()))


def _refusals(schema: Json) -> Json:
    return {
        status: {"description": "\n\n".join(lines), "content": {wire.JSON: {"schema": schema}}}
        for status, lines in _meanings().items()
    }
