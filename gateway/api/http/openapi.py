"""GET /openapi.json, from the route table and the structs that the handlers really use."""

import re
from dataclasses import dataclass, field
from typing import Any

import msgspec
from litestar import Litestar, get
from litestar.routes import HTTPRoute

from gateway import __version__
from gateway.api.http.access import is_public
from gateway.api.http.errors import ErrorBody
from gateway.api.http.exchange import Call
from gateway.api.native import counting, generate, health
from gateway.api.openai import chat, completions, embeddings, models
from gateway.api.openai.choices import ChoicesBody
from gateway.api.openai.responses import routes as responses
from gateway.api.openai.responses.body import ResponseBody
from gateway.api.openai.responses.response import Response

JSON, SSE = "application/json", "text/event-stream"
Json = dict[str, Any]


@dataclass(frozen=True)
class Operation:
    summary: str
    body: Any = None
    reply: Any = None  # as JSON
    other_types: tuple[str, ...] = field(default=(), kw_only=True)  # that a reply may have instead
    query: Any = field(default=None, kw_only=True)


OPERATIONS = {  # by the handler's name. A route that is missing here fails the tests.
    "create_chat_completion": Operation(
        "Answer a chat", chat.ChatBody, ChoicesBody[chat.WholeChoice], other_types=(SSE,)
    ),
    "create_completion": Operation(
        "Continue a text",
        completions.CompletionBody,
        ChoicesBody[completions.CompletionChoice],
        other_types=(SSE,),
    ),
    "create_embeddings": Operation(
        "Embed texts", embeddings.EmbeddingBody, embeddings.EmbeddingList
    ),
    "create_response": Operation("Make a response", ResponseBody, Response, other_types=(SSE,)),
    "get_response": Operation("Read a stored response", None, Response),
    "delete_response": Operation("Delete a stored response", None, responses.Deleted),
    "cancel_response": Operation("Cancel a background response", None, Response),
    "list_input_items": Operation(
        "List a response's input", None, responses.ItemList, query=responses.Paging
    ),
    "count_input": Operation("Count a response's input", ResponseBody, responses.InputTokens),
    "count_chat": Operation("Count a chat's tokens", chat.ChatBody, counting.InputTokens),
    "tokenize": Operation("Turn text into tokens", counting.TokenizeBody, counting.Tokenized),
    "detokenize": Operation("Turn tokens into text", counting.DetokenizeBody, counting.Detokenized),
    "tiktoken_file": Operation("Fetch a tiktoken file", other_types=("application/octet-stream",)),
    "generate": Operation("Continue a text, plainly", generate.GenerateBody, generate.Generated),
    "generate_stream": Operation(
        "The same, as a stream", generate.GenerateBody, other_types=(SSE,)
    ),
    "list_models": Operation("List the models", None, models.ModelList),
    "get_model": Operation("Describe a model", None, models.Model),
    "health": Operation("Say whether the server takes requests", None, health.Health),
    "metrics": Operation("Report metrics to Prometheus", other_types=("text/plain",)),
    "openapi": Operation("Describe every route", None, Json),
    "page": Operation("Show the page", other_types=("text/html",)),
    "static_file": Operation("Fetch one of the page's files", other_types=("*/*",)),
}


@get("/openapi.json")
async def openapi(request: Call) -> Json:
    return describe(request.app)


def describe(app: Litestar) -> Json:
    structs = [kind for each in OPERATIONS.values() for kind in (each.body, each.reply) if kind]
    kinds = list(dict.fromkeys([ErrorBody, *structs]))
    references, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    content = {
        kind: {JSON: {"schema": schema}} for kind, schema in zip(kinds, references, strict=True)
    }
    paths: dict[str, Json] = {}
    for route in (route for route in app.routes if isinstance(route, HTTPRoute)):
        for handler in route.route_handlers:
            for method in handler.http_methods - {"OPTIONS"}:
                operation = _describe_one(handler.handler_name, route.path_format, content)
                paths.setdefault(route.path_format, {})[method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "inhouse", "version": __version__},
        "paths": paths,
        "security": [{"key": []}, {}],  # needed only where keys are set
        "components": {
            "schemas": components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe_one(name: str, path: str, content: dict[Any, Json]) -> Json:
    operation = OPERATIONS[name]
    replies: Json = content.get(operation.reply, {}) | {kind: {} for kind in operation.other_types}
    parameters: list[Json] = [
        {"name": each, "in": "path", "required": True, "schema": {"type": "string"}}
        for each in re.findall(r"{(\w+)}", path)
    ]
    if operation.query:
        [query] = msgspec.json.schema_components([operation.query])[1].values()
        parameters += [
            {"name": k, "in": "query", "schema": v} for k, v in query["properties"].items()
        ]
    described: Json = {
        "operationId": name,
        "summary": operation.summary,
        "parameters": parameters,
        "responses": {
            "200": {"description": "Success", "content": replies},
            "default": {"description": "An error", "content": content[ErrorBody]},
        },
    }
    if operation.body:
        described["requestBody"] = {"required": True, "content": content[operation.body]}
    if is_public(path):
        described["security"] = []
    return described
