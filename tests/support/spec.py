"""Checks every reply that a test receives.

With TEST_OPENAI_SPEC naming OpenAI's openapi.json, replies are validated against it too.
"""

import json
import os
import re
from array import array
from base64 import b64decode
from functools import cache
from pathlib import Path

import jsonschema

SCHEMAS = {
    "chat.completion": "CreateChatCompletionResponse",
    "chat.completion.chunk": "CreateChatCompletionStreamResponse",
    "text_completion": "CreateCompletionResponse",
    "model": "Model",
    "response": "Response",
    "response.input_tokens": "TokenCountsResource",
    "file": "OpenAIFile",
    "upload": "Upload",
    "upload.part": "UploadPart",
    "batch": "Batch",
    "vector_store": "VectorStoreObject",
    "vector_store.file": "VectorStoreFileObject",
    "vector_store.files_batch": "VectorStoreFileBatchObject",
    "vector_store.file_content.page": "VectorStoreFileContentResponse",
    "vector_store.search_results.page": "VectorStoreSearchResultsPage",
    "conversation": "ConversationResource",
}
ANTHROPIC_PATHS = ("/v1/messages", "/v1/v1/messages")


def check_reply(reply):
    assert reply.headers["x-request-id"] == reply.headers["request-id"]
    if reply.request.headers.get("x-test-unread"):
        return
    reply.read()
    kind = reply.headers.get("content-type", "")
    if reply.url.path.startswith(ANTHROPIC_PATHS):
        check_anthropic_error(reply)
    elif reply.status_code >= 400:
        assert set(reply.json()["error"]) == {"message", "type", "param", "code"}
        validate(reply.json(), "ErrorResponse")
    elif not reply.url.path.startswith("/v1/"):
        return
    elif kind.startswith("text/event-stream"):
        for data in re.findall(r"^data: (\{.*)$", reply.text, re.MULTILINE):
            validate_object(json.loads(data), is_streamed=True)
    elif kind.startswith("application/json"):
        validate_object(reply.json(), is_streamed=False)


def check_anthropic_error(reply):
    """tests/clients holds the other replies to the types of Anthropic's SDK."""
    if reply.status_code >= 400:
        body = reply.json()
        assert set(body.pop("error")) - {"details"} == {"type", "message"}
        assert body == {"type": "error", "request_id": reply.headers["request-id"]}


def validate_object(body, is_streamed):
    if "error" in body and len(body) == 1:
        validate(body, "ErrorResponse")
    elif "sequence_number" in body:
        validate(body, "ResponseStreamEvent", kind=body["type"])
    elif body.get("deleted"):
        assert set(body) == {"id", "object", "deleted"}  # OpenAI's description has only an example
    elif "first_id" in body and not any("object" in item for item in body["data"]):
        validate(body, "ResponseItemList")
    elif body.get("object") == "list" and "usage" in body:
        validate(with_floats(body), "CreateEmbeddingResponse")
    elif body.get("object") == "list":
        for item in body["data"]:
            validate_object(item, is_streamed)
    elif name := SCHEMAS.get(body.get("object")):
        if name == "CreateCompletionResponse":
            body = without_legacy_nulls(body, is_streamed)
        validate(body, name)


def without_legacy_nulls(body, is_streamed):
    """OpenAI's own completions send these nulls, which its description does not admit."""
    body = json.loads(json.dumps(body))
    if is_streamed and body.get("usage") is None:
        body.pop("usage", None)
    for choice in body["choices"]:
        if is_streamed:
            choice["finish_reason"] = choice["finish_reason"] or "stop"
        for key in ("token_logprobs", "top_logprobs"):
            if choice["logprobs"] and choice["logprobs"][key][:1] == [None]:
                del choice["logprobs"][key][0]
    return body


def with_floats(body):
    """OpenAI's description admits no base64 vectors. A vector's first numbers stand for it."""

    def floats(vector):
        return list(array("f", b64decode(vector, validate=True))) if type(vector) is str else vector

    data = [item | {"embedding": floats(item["embedding"])[:8]} for item in body["data"]]
    return body | {"data": data}


def validate(body, name, kind=None):
    """With `kind`, against the member of the union `name` whose `type` that is."""
    if os.environ.get("TEST_OPENAI_SPEC"):
        _validator(_members(name)[kind] if kind else name).validate(body)


@cache
def _members(union):
    schemas = _components()["schemas"]
    names = [member["$ref"].rpartition("/")[2] for member in schemas[union]["anyOf"]]
    return {schemas[name]["properties"]["type"]["enum"][0]: name for name in names}


@cache
def _validator(name):
    return jsonschema.Draft202012Validator(
        {"$ref": f"#/components/schemas/{name}", "components": _components()}
    )


@cache
def _components():
    def admit_null(node):  # OpenAPI 3.0's word, which JSON Schema does not know
        return {"anyOf": [node, {"type": "null"}]} if node.get("nullable") is True else node

    text = Path(os.environ["TEST_OPENAI_SPEC"]).read_text("utf-8")
    return json.loads(text, object_hook=admit_null)["components"]
