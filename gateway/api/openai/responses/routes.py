"""POST /v1/responses, and the routes under it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal, TypeVar

from litestar.types import ASGIApp
from msgspec import Meta, Struct, UnsetType

from gateway.api.http import sse
from gateway.api.http.decoding import convert
from gateway.api.http.exchange import Exchange
from gateway.api.http.hosted_tools import HostedTools
from gateway.api.http.reply import accept, json_reply, stream_reply
from gateway.api.http.routing import SSE, route
from gateway.api.openai.choices import new_id
from gateway.api.openai.responses import compaction, truncation
from gateway.api.openai.responses.archive import Archive
from gateway.api.openai.responses.body import ResponseBody
from gateway.api.openai.responses.following import Follower
from gateway.api.openai.responses.items import Item, Reference
from gateway.api.openai.responses.output import Output
from gateway.api.openai.responses.response import Response, ResponseUsage
from gateway.api.openai.responses.run import BackgroundRun, Run
from gateway.api.openai.responses.toolbox import Toolbox
from gateway.api.openai.responses.tools import OfferedTool
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.events import Events

T = TypeVar("T")


class ResponseInputTokens(Struct):
    input_tokens: int
    max_model_len: int | None
    model: str
    object: str = "response.input_tokens"


class Deleted(Struct):
    id: str
    object: str = "response"
    deleted: bool = True


class Compacted(Struct):
    id: str
    created_at: int
    output: list[Item]
    usage: ResponseUsage | UnsetType
    object: str = "response.compaction"


class Retrieval(Struct):
    stream: bool = False
    starting_after: Annotated[int, Meta(ge=-1)] = -1  # a sequence number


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
    output, items, events = await _begin(exchange, body)
    if body.background:
        detached = BackgroundRun(output, items, events, _archive(exchange))
        interval_s = exchange.service.settings.ping_interval
        frames = await detached.detach(
            exchange.background, bool(body.stream), exchange.caller, interval_s
        )
        return (
            stream_reply(exchange, frames, _comment)
            if body.stream
            else json_reply(detached.response)
        )
    run = Run(output, items, events, _archive(exchange))
    if body.stream:
        return stream_reply(exchange, run.frames(), run.ping, events)
    return await run.whole()


@route(
    "POST", "/v1/responses/compact", "Compact a conversation", body=ResponseBody, reply=Compacted
)
async def compact(exchange: Exchange, body: ResponseBody) -> Compacted:
    """It is a response whose input ends in a trigger, in another form."""
    for name in ("stream", "background"):
        if getattr(body, name):
            raise unsupported(name, f"end the input of /v1/responses with a '{compaction.TRIGGER}'")
    if not body.compacts:
        body.input = [*body.sent_items, {"type": compaction.TRIGGER}]
    body.store = False
    output, items, events = await _begin(exchange, body)
    response = await Run(output, items, events, _archive(exchange)).whole()
    kept = compaction.kept(items)
    return Compacted(response.id, response.created_at, kept + response.output, response.usage)


@route(
    "POST",
    "/v1/responses/input_tokens",
    "Count a response's input",
    body=ResponseBody,
    reply=ResponseInputTokens,
)
async def count_input(exchange: Exchange, body: ResponseBody) -> ResponseInputTokens:
    with _blaming_input():
        chat = await exchange.caller.compute(body.to_chat, *await _gather_input(exchange, body))
        card = exchange.service.find(exchange.caller, body.model, "generate").card
        count = await exchange.service.count(card, chat)
    return ResponseInputTokens(count, card.window, card.name)


@route(
    "GET",
    "/v1/responses/{response_id:str}",
    "Read a stored response",
    reply=Response,
    other_types=(SSE,),
    query=Retrieval,
)
async def get_response(exchange: Exchange, response_id: str) -> ASGIApp:
    retrieval, archive = _read_query(exchange, Retrieval), _archive(exchange)
    if retrieval.stream:
        frames = await Follower(archive, response_id, retrieval.starting_after).start()
        return stream_reply(exchange, frames, _comment)
    return json_reply((await archive.load(response_id)).response)


@route("DELETE", "/v1/responses/{response_id:str}", "Delete a stored response", reply=Deleted)
async def delete_response(exchange: Exchange, response_id: str) -> Deleted:
    await _archive(exchange).delete(response_id)
    return Deleted(response_id)


@route(
    "POST", "/v1/responses/{response_id:str}/cancel", "Cancel a background response", reply=Response
)
async def cancel_response(exchange: Exchange, response_id: str) -> ASGIApp:
    response = (await _archive(exchange).stop(response_id)).response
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
    paging = _read_query(exchange, Paging)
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


async def _begin(exchange: Exchange, body: ResponseBody) -> tuple[Output, list[Item], Events]:
    """Every check, and the start of the work."""
    caller = exchange.caller
    with _blaming_input():
        tools, items = await _gather_input(exchange, body)
        if body.store is not False:
            await _archive(exchange).check()
        request = await caller.compute(body.to_request, tools, items)
        toolbox = await caller.compute(Toolbox, tools, items)
        # Even a streamed response is kept whole, for its last event.
        accepted, events = await accept(exchange, body, request, is_kept_whole=True)
    output = Output(
        Response.begin(body, tools, accepted.model),
        toolbox,
        wraps_thoughts=body.store is False or body.includes("reasoning.encrypted_content"),
        compacts=body.compacts,
    )
    return output, items, events


async def _gather_input(
    exchange: Exchange, body: ResponseBody
) -> tuple[list[OfferedTool], list[Item]]:
    """The request's own tools, and every item that the model will see."""
    body.check()
    archive = _archive(exchange)
    items = await archive.history(body.previous_response_id) if body.previous_response_id else []
    ids = {item.id for item in items}
    tools, own_items = await exchange.caller.compute(body.read, HostedTools(exchange))
    for sent in own_items:
        item = await archive.item(sent.id) if isinstance(sent, Reference) else sent
        if item.id in ids:  # some clients give every item one id, and paging needs them distinct
            item.id = new_id("item_")
        ids.add(item.id)
        items.append(item)
    if body.truncation == "auto":
        items = await truncation.fit(exchange, body, tools, items)
    return tools, items


def _read_query(exchange: Exchange, kind: type[T]) -> T:
    query: T = convert(
        {key: _typed(key, text) for key, text in exchange.query_params.items()}, kind, ""
    )
    return query


def _typed(key: str, text: str) -> object:
    """A query has only text."""
    if key == "stream":
        return text.lower() in ("true", "1")
    is_number = key in ("limit", "starting_after") and re.fullmatch(r"-?\d{1,9}", text)
    return int(text) if is_number else text


def _comment() -> bytes:
    """A background response has its own pings, which are numbered with its other events."""
    return sse.COMMENT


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
    compact,
    count_input,
    get_response,
    delete_response,
    cancel_response,
    list_input_items,
]
