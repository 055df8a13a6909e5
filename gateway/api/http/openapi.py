"""GET /openapi.json, from the route table and the structs that the handlers really use."""

import re
from typing import Any

import msgspec
from litestar import Litestar
from litestar.routes import HTTPRoute

from gateway import __version__
from gateway.api.http.access import is_public
from gateway.api.http.errors import ErrorBody, shape_for
from gateway.api.http.exchange import Exchange
from gateway.api.http.forms import MULTIPART, Form, Spooled, Upload
from gateway.api.http.routing import Operation, route

JSON = "application/json"
OWN_TYPES: dict[type, dict[str, Any]] = {
    kind: {"type": "string", "format": "binary"} for kind in (Upload, Spooled)
}


@route("GET", "/openapi.json", "Describe every route", reply=dict[str, Any])
async def openapi(exchange: Exchange) -> dict[str, Any]:
    return _describe(exchange.app)


def _describe(app: Litestar) -> dict[str, Any]:
    handlers = [
        (each.path_format, handler)
        for each in app.routes
        if isinstance(each, HTTPRoute)
        for handler in each.route_handlers
        if "operation" in handler.opt  # Litestar adds one for OPTIONS
    ]
    operations: list[Operation] = [handler.opt["operation"] for _, handler in handlers]
    structs = [kind for each in operations for kind in (each.body, each.reply) if kind]
    shapes = app.state.error_shapes
    kinds = list(dict.fromkeys([ErrorBody, *(shape.struct for shape in shapes), *structs]))
    references, components = msgspec.json.schema_components(
        kinds,
        ref_template="#/components/schemas/{name}",
        schema_hook=lambda kind: OWN_TYPES[kind],
    )
    content = {
        kind: {_media_type(kind): {"schema": schema}}
        for kind, schema in zip(kinds, references, strict=True)
    }
    paths: dict[str, dict[str, Any]] = {}
    for (path, handler), operation in zip(handlers, operations, strict=True):
        [method] = handler.http_methods
        described = _describe_one(handler.handler_name, path, operation, content)
        error = content[shape_for(path, shapes).struct]
        described["responses"]["default"] = {"description": "An error", "content": error}
        paths.setdefault(path, {})[method.lower()] = described
    return {
        "openapi": "3.1.0",
        "info": {"title": "inhouse", "version": __version__},
        "paths": paths,
        "security": [{"key": []}, {"x-api-key": []}, {}],  # needed only where keys are set
        "components": {
            "schemas": components,
            "securitySchemes": {
                "key": {"type": "http", "scheme": "bearer"},
                "x-api-key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
            },
        },
    }


def _media_type(kind: Any) -> str:
    return MULTIPART if Form in getattr(kind, "__mro__", ()) else JSON


def _describe_one(
    name: str, path: str, operation: Operation, content: dict[Any, dict[str, Any]]
) -> dict[str, Any]:
    replies: dict[str, Any] = content.get(operation.reply, {}) | {
        kind: {} for kind in operation.other_types
    }
    parameters: list[dict[str, Any]] = [
        {"name": each, "in": "path", "required": True, "schema": {"type": "string"}}
        for each in re.findall(r"{(\w+)}", path)
    ]
    if operation.query:
        [query] = msgspec.json.schema_components([operation.query])[1].values()
        parameters += [
            {"name": k, "in": "query", "schema": v} for k, v in query["properties"].items()
        ]
    described: dict[str, Any] = {
        "operationId": name,
        "summary": operation.summary,
        "parameters": parameters,
        "responses": {"200": {"description": "Success", "content": replies}},
    }
    if operation.body:
        described["requestBody"] = {
            "required": operation.needs_body,
            "content": content[operation.body],
        }
    if is_public(path):
        described["security"] = []
    return described
