"""POST /v1/rerank, /v2/rerank and /rerank, in a shape that suits Cohere, Jina and vLLM at once."""

import re
from collections.abc import Iterator
from typing import Any

from litestar.types import ASGIApp
from msgspec import Struct
from msgspec.json import encode

from gateway.api.http.errors import ErrorDetail, ErrorShape, translate
from gateway.api.http.exchange import Exchange
from gateway.api.http.reply import long_json_reply
from gateway.api.http.routing import route
from gateway.api.native.rerank_body import RerankBody, to_request
from gateway.contract.errors import GatewayError
from gateway.contract.ranking import Relevances


class RankedDocument(Struct, omit_defaults=True):
    index: int
    relevance_score: float
    document: dict[str, Any] | None = None


class RerankUsage(Struct):
    prompt_tokens: int
    total_tokens: int


class CohereTokens(Struct):
    input_tokens: int


class CohereMeta(Struct):
    tokens: CohereTokens


class Ranking(Struct, kw_only=True):
    id: str
    model: str
    results: list[RankedDocument]
    usage: RerankUsage  # for Jina's and vLLM's clients
    meta: CohereMeta


class RerankErrorBody(Struct):
    error: ErrorDetail
    detail: str  # Jina's clients raise this, and a KeyError where it is missing


def _error_body(status: int, error: GatewayError, request_id: str) -> RerankErrorBody:
    return RerankErrorBody(translate(error)[1].error, error.message)


RERANK_SHAPE = ErrorShape(re.compile("(/v[12])?/rerank"), RerankErrorBody, _error_body)


@route("POST", "/v1/rerank", "Rank documents for a query", body=RerankBody, reply=Ranking)
async def rerank_v1(exchange: Exchange, body: RerankBody) -> ASGIApp:
    return await _rerank(exchange, body, echoes=body.return_documents is not False)


@route("POST", "/v2/rerank", "The same, at Cohere's newer path", body=RerankBody, reply=Ranking)
async def rerank_v2(exchange: Exchange, body: RerankBody) -> ASGIApp:
    return await _rerank(exchange, body, echoes=bool(body.return_documents))


@route("POST", "/rerank", "The same, at vLLM's path", body=RerankBody, reply=Ranking)
async def rerank(exchange: Exchange, body: RerankBody) -> ASGIApp:
    return await _rerank(exchange, body, echoes=body.return_documents is not False)


async def _rerank(exchange: Exchange, body: RerankBody, echoes: bool) -> ASGIApp:
    request = await exchange.caller.compute(to_request, body)
    result = await exchange.service.rerank(exchange.caller, request)
    request_id = exchange.scope["state"]["request_id"]
    return await long_json_reply(exchange, _write_ranking(request_id, result, body, echoes))


def _write_ranking(
    request_id: str, result: Relevances, body: RerankBody, echoes: bool
) -> Iterator[bytes]:
    """A `Ranking`, a document at a time. The sort is stable, so ties keep their order."""
    order = sorted(range(len(result.scores)), key=lambda index: -result.scores[index])
    yield b'{"id":%s,"model":%s,"results":[' % (encode(request_id), encode(result.model))
    for rank, index in enumerate(order[: body.top_n or None]):
        ranked = RankedDocument(index, result.scores[index])
        if echoes:
            sent = body.documents[index]
            ranked.document = {"text": sent} if isinstance(sent, str) else sent
        yield (b"," if rank else b"") + encode(ranked)
    usage = RerankUsage(result.prompt_tokens, result.prompt_tokens)
    meta = CohereMeta(CohereTokens(result.prompt_tokens))
    yield b'],"usage":%s,"meta":%s}' % (encode(usage), encode(meta))
