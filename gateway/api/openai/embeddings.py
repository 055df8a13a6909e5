"""POST /v1/embeddings"""

import base64
import struct
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from litestar.types import ASGIApp
from msgspec import Meta, Struct
from msgspec.json import encode

from gateway.api.http.exchange import Exchange
from gateway.api.http.reply import long_json_reply
from gateway.api.http.routing import route
from gateway.api.openai.completions import split_inputs
from gateway.contract.events import Embeddings
from gateway.contract.requests import EmbeddingRequest


class EmbeddingBody(Struct, kw_only=True):
    input: str | list[Any]
    model: str | None = None
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[int, Meta(ge=1)] | None = None
    prompt_name: str | None = None  # an extension


class Embedding(Struct, tag_field="object", tag="embedding"):
    index: int
    embedding: tuple[float, ...] | str


class EmbeddingUsage(Struct):
    prompt_tokens: int
    total_tokens: int


class EmbeddingList(Struct, tag_field="object", tag="list"):
    data: list[Embedding]
    model: str
    usage: EmbeddingUsage


def to_request(body: EmbeddingBody) -> EmbeddingRequest:
    return EmbeddingRequest(
        model=body.model,
        inputs=split_inputs(body.input, "input"),
        dimensions=body.dimensions,
        prompt_name=body.prompt_name,
    )


def _write_list(result: Embeddings, body: EmbeddingBody) -> Iterator[bytes]:
    """An `EmbeddingList`, a vector at a time."""
    write = _as_base64 if body.encoding_format == "base64" else _as_floats
    yield b'{"object":"list","data":['
    for index, vector in enumerate(result.vectors):
        yield (b"," if index else b"") + encode(Embedding(index, write(vector)))
    usage = EmbeddingUsage(result.prompt_tokens, result.prompt_tokens)
    yield b'],"model":%s,"usage":%s}' % (encode(result.model), encode(usage))


def _as_base64(vector: bytes) -> str:
    return base64.b64encode(vector).decode()


def _as_floats(vector: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(vector) // 4}f", vector)


@route("POST", "/v1/embeddings", "Embed texts", body=EmbeddingBody, reply=EmbeddingList)
async def create_embeddings(exchange: Exchange, body: EmbeddingBody) -> ASGIApp:
    request = await exchange.caller.compute(to_request, body)
    result = await exchange.service.embed(exchange.caller, request)
    return await long_json_reply(exchange, _write_list(result, body))
