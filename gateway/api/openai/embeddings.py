"""POST /v1/embeddings"""

import asyncio
import base64
import struct
from typing import Annotated, Any, Literal

from litestar import post
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from gateway.api.http.exchange import Call
from gateway.api.http.reply import json_reply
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


def to_reply(result: Embeddings, body: EmbeddingBody) -> ASGIApp:
    write = _as_base64 if body.encoding_format == "base64" else _as_floats
    data = [Embedding(index, write(vector)) for index, vector in enumerate(result.vectors)]
    usage = EmbeddingUsage(result.prompt_tokens, result.prompt_tokens)
    return json_reply(EmbeddingList(data, result.model, usage))


def _as_base64(vector: bytes) -> str:
    return base64.b64encode(vector).decode()


def _as_floats(vector: bytes) -> tuple[float, ...]:
    return struct.unpack(f"<{len(vector) // 4}f", vector)


@post("/v1/embeddings")
async def create_embeddings(request: Call) -> ASGIApp:
    body = await request.read(EmbeddingBody)
    result = await request.unless_hung_up(request.service.embed(request.caller, to_request(body)))
    return await asyncio.to_thread(to_reply, result, body)
