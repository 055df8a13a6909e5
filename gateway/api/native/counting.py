"""The routes that tokenize. They run no model."""

from collections.abc import Iterator
from typing import Any

from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp
from msgspec import Struct
from msgspec.json import encode

from adapters.system.helpers import in_helper
from adapters.text.encodings import encoding_name_for
from adapters.text.vocabulary import Vocabulary
from gateway.api.http.exchange import Exchange
from gateway.api.http.reply import long_json_reply
from gateway.api.http.routing import route
from gateway.api.native.token_rows import TokenRows
from gateway.contract.errors import AssetError, InvalidRequest, NotFound

BYTES = "application/octet-stream"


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


@route("POST", "/tokenize", "Turn text into tokens", body=TokenizeBody, reply=Tokenized)
async def tokenize(exchange: Exchange, body: TokenizeBody) -> ASGIApp:
    texts = [body.text] if isinstance(body.text, str) else body.text
    await exchange.caller.compute(exchange.service.guard.check_counting, texts)
    name, tokenizer = await _find_tokenizer(exchange, body)
    rows = await in_helper(TokenRows, tokenizer, texts, body.add_special_tokens is not False)
    return await long_json_reply(exchange, rows.write(name, isinstance(body.text, list)))


@route("POST", "/detokenize", "Turn tokens into text", body=DetokenizeBody, reply=Detokenized)
async def detokenize(exchange: Exchange, body: DetokenizeBody) -> ASGIApp:
    name, tokenizer = await _find_tokenizer(exchange, body)
    if (unknown := await in_helper(tokenizer.find_unknown, body.token_ids)) is not None:
        raise InvalidRequest(
            f"{unknown} is not a token id of {name}. Name the model or encoding that made it.",
            param="token_ids",
        )
    return await long_json_reply(exchange, _write_text(tokenizer.decode_runs(body.token_ids), name))


@route("GET", "/tiktoken/{name:str}", "Fetch a tiktoken file", other_types=(BYTES,))
async def tiktoken_file(exchange: Exchange, name: str) -> ASGIApp:
    try:
        cache_name, data = await in_helper(exchange.service.encodings.file, name)
    except AssetError as error:
        raise NotFound(error.message, code="encoding_not_found") from error
    headers = {"Content-Disposition": f'attachment; filename="{cache_name}"'}
    return ASGIResponse(body=data, media_type=BYTES, headers=headers)


async def _find_tokenizer(exchange: Exchange, body: TokenizerChoice) -> tuple[str, Vocabulary]:
    """A name that is served here, as an alias too, means that model's own tokenizer."""
    service = exchange.service
    service.check_open()
    if body.model and body.encoding:
        raise InvalidRequest("Give 'model' or 'encoding', and not both.", param="encoding")
    encoding = body.encoding
    if body.model and service.registry.find(body.model) is None:
        encoding = encoding_name_for(body.model)
    elif not (body.model or encoding or service.registry.entries):
        encoding = next(iter(service.settings.encodings), None)
    if not encoding:
        card = service.find(exchange.caller, body.model).card
        return card.name, card.require_tokenizer()
    try:
        return encoding, await in_helper(service.encodings.get, encoding)
    except AssetError as error:
        param = "model" if body.model else "encoding"
        raise InvalidRequest(error.message, param=param, code="encoding_not_found") from error


def _write_text(runs: Iterator[str], name: str) -> Iterator[bytes]:
    """A `Detokenized`, a run at a time."""
    yield b'{"text":"'
    yield from (encode(run)[1:-1] for run in runs)
    yield b'","tokenizer":%s}' % encode(name)
