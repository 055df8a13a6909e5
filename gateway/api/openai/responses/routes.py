"""POST /v1/responses, and the routes under it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

from litestar.types import ASGIApp
from msgspec import Meta, Struct

from gateway.api.http import sse
from gateway.api.http.decoding import convert
from gateway.api.http.exchange import Exchange
from gateway.api.http.reply import accept, json_reply, stream_reply
from gateway.api.http.routing import SSE, route
from gateway.api.openai.choices import new_id
from gateway.api.openai.responses import truncation
from gateway.api.openai.responses.archive import Archive
from gateway.api.openai.responses.body import ResponseBody
from gateway.api.openai.responses.items import Item, Reference
from gateway.api.openai.responses.response import Response
from gateway.api.openai.responses.run import Run
from gateway.contract.errors import InvalidRequest, unsupported


class ResponseInputTokens(Struct):
    input_tokens: int
    max_model_len: int | None
    model: str
    object: str = "response.input_tokens"


class Deleted(Struct):
    id: str
    object: str = "response"
    deleted: bool = True


class Paging(Struct):
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"
    after: str | None = None


class ItemList(Struct):
    data: list[Item]
    first_id: str
    last_id: str
    has_more: bool
    object: str = "list"


@route(
    "POST",
    "/v1/responses",
    "Make a response",
    body=ResponseBody,
    reply=Response,
    other_types=(SSE,),
)
async def create_response(exchange: Exchange, body: ResponseBody) -> object:
    caller, archive = exchange.caller, _archive(exchange)
    with _blaming_input():
        items = await _gather_input(exchange, body)
        if body.store is not False:
            await archive.check()
        request = await caller.compute(body.to_request, items)
        # Even a streamed response is kept whole, for its last event.
        accepted, events = await accept(exchange, body, request, is_kept_whole=True)
    run = Run(Response.begin(body, accepted.model), items, events, archive)
    if body.background:
        frames = await run.detach(exchange.background, bool(body.stream), caller)
        return (
            stream_reply(exchange, frames, lambda: sse.COMMENT)
            if body.stream
            else json_reply(run.response)
        )
    if body.stream:
        return stream_reply(exchange, run.frames(), lambda: sse.COMMENT, events)
    return await run.whole()


@route(
    "POST",
    "/v1/responses/input_tokens",
    "Count a response's input",
    body=ResponseBody,
    reply=ResponseInputTokens,
)
async def count_input(exchange: Exchange, body: ResponseBody) -> ResponseInputTokens:
    with _blaming_input():
        chat = await exchange.caller.compute(body.to_chat, await _gather_input(exchange, body))
        card = exchange.service.find(exchange.caller, body.model, "generate").card
        count = await exchange.service.count(card, chat)
    return ResponseInputTokens(count, card.window, card.name)


@route("GET", "/v1/responses/{response_id:str}", "Read a stored response", reply=Response)
async def get_response(exchange: Exchange, response_id: str) -> ASGIApp:
    if exchange.query_params.get("stream", "").lower() in ("true", "1"):
        raise unsupported("stream", "a stream's events are not stored; poll without 'stream'")
    return json_reply((await _archive(exchange).load(response_id)).response)


@route("DELETE", "/v1/responses/{response_id:str}", "Delete a stored response", reply=Deleted)
async def delete_response(exchange: Exchange, response_id: str) -> Deleted:
    await _archive(exchange).delete(response_id)
    return Deleted(response_id)


@route(
    "POST", "/v1/responses/{response_id:str}/cancel", "Cancel a background response", reply=Response
)
async def cancel_response(exchange: Exchange, response_id: str) -> ASGIApp:
    response = await _archive(exchange).stop(response_id)
    if not response.background:
        raise InvalidRequest(
            "Only a response made with 'background' can be cancelled. To stop any other, close "
            "its connection."
        )
    return json_reply(response)


@route(
    "GET",
    "/v1/responses/{response_id:str}/input_items",
    "List a response's input",
    reply=ItemList,
    query=Paging,
)
async def list_input_items(exchange: Exchange, response_id: str) -> ASGIApp:
    query = dict(exchange.query_params.items())
    limit = query.get("limit", "")
    numbers = {"limit": int(limit)} if limit.isdecimal() and len(limit) < 10 else {}
    paging: Paging = convert(query | numbers, Paging, "")
    items = (await _archive(exchange).load(response_id)).input
    if paging.order == "desc":
        items.reverse()
    if paging.after:
        places = {item.id: index for index, item in enumerate(items)}
        if paging.after not in places:
            raise InvalidRequest("'after' must be the id of one of these items.", param="after")
        items = items[places[paging.after] + 1 :]
    page = items[: paging.limit]
    first_id, last_id = (page[0].id, page[-1].id) if page else ("", "")
    return json_reply(ItemList(page, first_id, last_id, has_more=len(items) > len(page)))


async def _gather_input(exchange: Exchange, body: ResponseBody) -> list[Item]:
    """Every item that the model will see."""
    body.check()
    archive = _archive(exchange)
    items = await archive.history(body.previous_response_id) if body.previous_response_id else []
    ids = {item.id for item in items}
    for sent in await exchange.caller.compute(body.items):
        item = await archive.item(sent.id) if isinstance(sent, Reference) else sent
        if item.id in ids:  # some clients give every item one id, and paging needs them distinct
            item.id = new_id("item_")
        ids.add(item.id)
        items.append(item)
    return await truncation.fit(exchange, body, items) if body.truncation == "auto" else items


@contextmanager
def _blaming_input() -> Iterator[None]:
    """The layers below name the field as chat does."""
    try:
        yield
    except InvalidRequest as error:
        if error.param == "messages":
            error.param = "input"
        raise


def _archive(exchange: Exchange) -> Archive:
    service, tenant = exchange.service, exchange.caller.key.name
    max_age_s = service.settings.limits.max_response_age
    return Archive(service.storage, tenant, max_age_s, exchange.make_room)


ROUTES = [
    create_response,
    count_input,
    get_response,
    delete_response,
    cancel_response,
    list_input_items,
]
