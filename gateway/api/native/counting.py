"""The routes that tokenize. They run no model.

The field that a body has, such as `text` or `prompt`, picks our spelling or vLLM's.
"""

from collections.abc import Iterator
from typing import Any

from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp
from msgspec import UNSET, Struct, UnsetType
from msgspec.json import encode

from adapters.system.helpers import in_helper
from gateway.api.http.decoding import convert
from gateway.api.http.exchange import Exchange
from gateway.api.http.reply import long_json_reply
from gateway.api.http.routing import route
from gateway.api.native import vllm
from gateway.api.native.token_rows import TokenRows
from gateway.api.native.tokenizers import (
    TokenizerChoice,
    find_tokenizer,
    find_without_guessing,
    for_path,
)
from gateway.contract.errors import AssetError, InvalidRequest, NotFound

BYTES = "application/octet-stream"


class TokenizeBody(vllm.VllmTokenizeFields, kw_only=True):
    text: str | list[str] | None = None


class Tokenized(Struct, kw_only=True):
    """For a list of texts, the first three hold a list a text, and `count` is their sum.

    For `prompt` or `messages`, `tokens` holds the ids, and the optional fields are the last two.
    """

    tokens: list[Any]
    token_ids: list[Any] | UnsetType = UNSET
    attention_mask: list[Any] | UnsetType = UNSET
    count: int
    tokenizer: str
    token_strs: list[str] | UnsetType | None = UNSET
    max_model_len: int | UnsetType | None = UNSET


class DetokenizeBody(TokenizerChoice, kw_only=True):
    token_ids: list[int] | None = None
    tokens: Any = None  # ids; beside `token_ids` it is not read, and may be /tokenize's texts


class Detokenized(Struct, kw_only=True):
    """`text` for `token_ids`, and `prompt` for `tokens`."""

    text: str | UnsetType = UNSET
    prompt: str | UnsetType = UNSET
    tokenizer: str


@route("POST", "/tokenize", "Turn text into tokens", body=TokenizeBody, reply=Tokenized)
async def tokenize(exchange: Exchange, body: TokenizeBody) -> ASGIApp:
    return await _tokenize(exchange, body)


@route("POST", "/detokenize", "Turn tokens into text", body=DetokenizeBody, reply=Detokenized)
async def detokenize(exchange: Exchange, body: DetokenizeBody) -> ASGIApp:
    return await _detokenize(exchange, body)


@route(
    "GET",
    "/tokenizer_info",
    "Describe a tokenizer",
    reply=vllm.TokenizerInfo,
    query=TokenizerChoice,
)
async def tokenizer_info(exchange: Exchange) -> vllm.TokenizerInfo:
    return vllm.describe(await find_without_guessing(exchange, _choice_in_query(exchange)))


# lm-eval cannot name a model to these routes, but it keeps the start of its base URL.
@route(
    "POST",
    "/models/{name:str}/tokenize",
    "Tokenize for one model",
    body=TokenizeBody,
    reply=Tokenized,
)
async def tokenize_for(exchange: Exchange, body: TokenizeBody, name: str) -> ASGIApp:
    return await _tokenize(exchange, for_path(exchange, name, body))


@route(
    "POST",
    "/models/{name:str}/detokenize",
    "Detokenize for one model",
    body=DetokenizeBody,
    reply=Detokenized,
)
async def detokenize_for(exchange: Exchange, body: DetokenizeBody, name: str) -> ASGIApp:
    return await _detokenize(exchange, for_path(exchange, name, body))


@route(
    "GET",
    "/models/{name:str}/tokenizer_info",
    "Describe one model's tokenizer",
    reply=vllm.TokenizerInfo,
)
async def tokenizer_info_for(exchange: Exchange, name: str) -> vllm.TokenizerInfo:
    choice = for_path(exchange, name, _choice_in_query(exchange))
    return vllm.describe(await find_tokenizer(exchange, choice))


@route("GET", "/tiktoken/{name:str}", "Fetch a tiktoken file", other_types=(BYTES,))
async def tiktoken_file(exchange: Exchange, name: str) -> ASGIApp:
    try:
        cache_name, data = await in_helper(exchange.service.encodings.file, name)
    except AssetError as error:
        raise NotFound(error.message, code="encoding_not_found") from error
    headers = {"Content-Disposition": f'attachment; filename="{cache_name}"'}
    return ASGIResponse(body=data, media_type=BYTES, headers=headers)


async def _tokenize(exchange: Exchange, body: TokenizeBody) -> ASGIApp:
    if body.text is None:
        return await _tokenize_as_vllm(exchange, body)
    texts = [body.text] if isinstance(body.text, str) else body.text
    await exchange.caller.compute(exchange.service.guard.check_counting, texts)
    found = await find_tokenizer(exchange, body)
    runs = found.vocabulary.encode_each(texts, body.add_special_tokens is not False)
    rows = await in_helper(TokenRows, found.vocabulary, runs)
    return await long_json_reply(exchange, rows.write(found.name, isinstance(body.text, list)))


async def _tokenize_as_vllm(exchange: Exchange, body: TokenizeBody) -> ASGIApp:
    compute, guard = exchange.caller.compute, exchange.service.guard
    if body.messages is not None:
        chat = await compute(vllm.to_chat, body)
        found = await find_without_guessing(exchange, body)
        if found.card:
            chat = await exchange.service.open_for_counting(exchange.caller, found.card, chat)
        await compute(guard.check_counting, chat)
        runs = vllm.encode_chat(found, chat)
    elif body.prompt is not None:
        guard.check_counting([body.prompt], "prompt")
        found = await find_without_guessing(exchange, body)
        runs = found.vocabulary.encode_runs(body.prompt, body.add_special_tokens is not False)
    else:
        raise _missing("text", "'prompt' or 'messages'")
    rows = await in_helper(TokenRows, found.vocabulary, [runs])
    window = found.card.window if found.card else None
    reply = rows.write_as_vllm(found.name, window, spells=bool(body.return_token_strs))
    return await long_json_reply(exchange, reply)


async def _detokenize(exchange: Exchange, body: DetokenizeBody) -> ASGIApp:
    if body.token_ids is not None:
        ids, param, key = body.token_ids, "token_ids", "text"
        found = await find_tokenizer(exchange, body)
    elif body.tokens is not None:
        param, key = "tokens", "prompt"
        ids = await exchange.caller.compute(convert, body.tokens, list[int], param)
        found = await find_without_guessing(exchange, body)
    else:
        raise _missing("token_ids", "'tokens'")
    if (unknown := await in_helper(found.vocabulary.find_unknown, ids)) is not None:
        raise InvalidRequest(
            f"{unknown} is not a token id of {found.name}. "
            "Name the model or encoding that made it.",
            param=param,
        )
    runs = found.vocabulary.decode_runs(ids)
    return await long_json_reply(exchange, _write_text(key, runs, found.name))


def _choice_in_query(exchange: Exchange) -> TokenizerChoice:
    query = exchange.query_params
    return TokenizerChoice(model=query.get("model"), encoding=query.get("encoding"))


def _missing(param: str, others: str) -> InvalidRequest:
    message = f"'{param}' is required, or else {others}."
    return InvalidRequest(message, param=param, code="missing_required_parameter")


def _write_text(key: str, runs: Iterator[str], name: str) -> Iterator[bytes]:
    """A `Detokenized`, a run at a time."""
    yield b'{%s:"' % encode(key)
    yield from (encode(run)[1:-1] for run in runs)
    yield b'","tokenizer":%s}' % encode(name)
