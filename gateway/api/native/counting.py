"""The routes that count and tokenize. They run no model, and never wait behind one."""

import asyncio
from typing import Any

from litestar import Response, get, post
from litestar.types import ASGIApp
from msgspec import Struct

from adapters.text.encodings import Encoding, encoding_name_for
from adapters.text.tokenizers import Tokenizer
from gateway.api.http.exchange import Call
from gateway.api.http.reply import json_reply
from gateway.api.openai.chat import ChatBody, to_chat
from gateway.api.openai.choices import token_text
from gateway.contract.errors import AssetError, InvalidRequest, NotFound


class InputTokens(Struct):
    input_tokens: int
    max_model_len: int | None
    model: str


class TokenizerChoice(Struct, kw_only=True):
    model: str | None = None
    encoding: str | None = None


class TokenizeBody(TokenizerChoice, kw_only=True):
    text: str | list[str]
    add_special_tokens: bool | None = None


class Tokenized(Struct):
    """For a list of texts, the first three hold a list a text, and `count` is their sum."""

    tokens: list[Any]
    token_ids: list[Any]
    attention_mask: list[Any]
    count: int
    tokenizer: str


class DetokenizeBody(TokenizerChoice, kw_only=True):
    token_ids: list[int]


class Detokenized(Struct):
    text: str
    tokenizer: str


@post("/v1/chat/completions/input_tokens", status_code=200)
async def count_chat(request: Call) -> InputTokens:
    body = await request.read(ChatBody)
    count, model = await request.service.count(request.caller, body.model, to_chat(body))
    return InputTokens(count, model.window, model.name)


@post("/tokenize")
async def tokenize(request: Call) -> ASGIApp:
    body = await request.read(TokenizeBody)
    texts = [body.text] if isinstance(body.text, str) else body.text
    # An empty text takes memory too.
    request.service.check_limit("max_counted_chars", sum(len(text) or 1 for text in texts), "text")
    name, tokenizer = await _find_tokenizer(request, body)
    return await asyncio.to_thread(lambda: json_reply(_tokenize(texts, body, name, tokenizer)))


@post("/detokenize", status_code=200)
async def detokenize(request: Call) -> Detokenized:
    body = await request.read(DetokenizeBody)
    name, tokenizer = await _find_tokenizer(request, body)
    return Detokenized(await asyncio.to_thread(_detokenize, body.token_ids, name, tokenizer), name)


@get("/tiktoken/{name:str}")
async def tiktoken_file(request: Call, name: str) -> Response[bytes]:
    try:
        cache_name, data = await asyncio.to_thread(request.service.encodings.file, name)
    except AssetError as error:
        raise NotFound(error.message, code="encoding_not_found") from error
    headers = {"Content-Disposition": f'attachment; filename="{cache_name}"'}
    return Response(data, media_type="application/octet-stream", headers=headers)


async def _find_tokenizer(call: Call, body: TokenizerChoice) -> tuple[str, Tokenizer | Encoding]:
    """A name that is served here, as an alias too, means that model's own tokenizer."""
    service = call.service
    service.check_open()
    if body.model and body.encoding:
        raise InvalidRequest("Give 'model' or 'encoding', and not both.", param="encoding")
    encoding = body.encoding
    if body.model and service.registry.find(body.model) is None:
        encoding = encoding_name_for(body.model)
    elif not (body.model or encoding or service.registry.entries):
        encoding = next(iter(service.settings.encodings), None)
    if not encoding:
        backend = service.find(call.caller, body.model).current
        return backend.info.name, backend.require_tokenizer()
    try:
        return encoding, await asyncio.to_thread(service.encodings.get, encoding)
    except AssetError as error:
        param = "model" if body.model else "encoding"
        raise InvalidRequest(error.message, param=param, code="encoding_not_found") from error


def _tokenize(
    texts: list[str], body: TokenizeBody, name: str, tokenizer: Tokenizer | Encoding
) -> Tokenized:
    if isinstance(tokenizer, Encoding):
        ids = tokenizer.encode_batch(texts)
    else:
        ids = tokenizer.encode_batch(texts, body.add_special_tokens is not False)
    distinct = {token_id for row in ids for token_id in row}
    spelled = {token_id: token_text(tokenizer.token_bytes(token_id)) for token_id in distinct}
    tokens = [[spelled[token_id] for token_id in row] for row in ids]
    masks, count = [[1] * len(row) for row in ids], sum(map(len, ids))
    if isinstance(body.text, str):
        return Tokenized(tokens[0], ids[0], masks[0], count, name)
    return Tokenized(tokens, ids, masks, count, name)


def _detokenize(ids: list[int], name: str, tokenizer: Tokenizer | Encoding) -> str:
    for token_id in set(ids):
        if not tokenizer.has_token(token_id):
            raise InvalidRequest(
                f"{token_id} is not a token id of {name}. Name the model or encoding that made it.",
                param="token_ids",
            )
    return tokenizer.decode(ids)
