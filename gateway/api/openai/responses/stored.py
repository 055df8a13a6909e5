"""The routes of a stored response: read, stream, list, cancel and delete."""

import re
from typing import Annotated, Literal, TypeVar

from litestar.types import ASGIApp
from msgspec import Meta, Struct

from gateway.api.http import sse
from gateway.api.http.decoding import convert
from gateway.api.http.exchange import Exchange
from gateway.api.http.reply import json_reply, stream_reply
from gateway.api.http.routing import SSE, route
from gateway.api.openai.responses.archive import Archive
from gateway.api.openai.responses.following import Follower
from gateway.api.openai.responses.items import Item
from gateway.api.openai.responses.response import Response
from gateway.contract.errors import InvalidRequest

T = TypeVar("T")


class Deleted(Struct):
    id: str
    object: str = "response"
    deleted: bool = True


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
    "GET",
    "/v1/responses/{response_id:str}",
    "Read a stored response",
    reply=Response,
    other_types=(SSE,),
    query=Retrieval,
)
async def get_response(exchange: Exchange, response_id: str) -> ASGIApp:
    retrieval, archive = _read_query(exchange, Retrieval), archive_of(exchange)
    if retrieval.stream:
        frames = await Follower(archive, response_id, retrieval.starting_after).start()
        return stream_reply(exchange, frames, sse.comment)
    return json_reply((await archive.load(response_id)).response)


@route("DELETE", "/v1/responses/{response_id:str}", "Delete a stored response", reply=Deleted)
async def delete_response(exchange: Exchange, response_id: str) -> Deleted:
    await archive_of(exchange).delete(response_id)
    return Deleted(response_id)


@route(
    "POST", "/v1/responses/{response_id:str}/cancel", "Cancel a background response", reply=Response
)
async def cancel_response(exchange: Exchange, response_id: str) -> ASGIApp:
    response = (await archive_of(exchange).stop(response_id)).response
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
    items = (await archive_of(exchange).load(response_id)).input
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


def archive_of(exchange: Exchange) -> Archive:
    service, tenant = exchange.service, exchange.caller.key.name
    max_age_s = service.settings.limits.max_response_age
    return Archive(service.storage, tenant, max_age_s, exchange.make_room)


ROUTES = [get_response, delete_response, cancel_response, list_input_items]
