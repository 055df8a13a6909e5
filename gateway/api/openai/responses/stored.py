"""The routes of a stored response: read, stream, list, cancel and delete."""

from typing import Annotated, Literal

from litestar.types import ASGIApp
from msgspec import Meta, Struct

from gateway.api.http import sse
from gateway.api.http.exchange import Exchange
from gateway.api.http.query import read_query
from gateway.api.http.reply import json_reply, stream_reply
from gateway.api.http.routing import SSE, route
from gateway.api.openai.keeping import Deleted, Page, page_of
from gateway.api.openai.responses.archive import Archive
from gateway.api.openai.responses.following import Follower
from gateway.api.openai.responses.items import Item
from gateway.api.openai.responses.response import Response
from gateway.contract.errors import InvalidRequest
from gateway.storage.disk import DiskValues


class Retrieval(Struct):
    stream: bool = False
    starting_after: Annotated[int, Meta(ge=-1)] = -1  # a sequence number


class InputPaging(Struct):
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"
    after: str | None = None


@route(
    "GET",
    "/v1/responses/{response_id:str}",
    "Read a stored response",
    reply=Response,
    other_types=(SSE,),
    query=Retrieval,
)
async def get_response(exchange: Exchange, response_id: str) -> ASGIApp:
    retrieval, archive = read_query(exchange, Retrieval), archive_of(exchange)
    if retrieval.stream:
        frames = await Follower(archive, response_id, retrieval.starting_after).start()
        return stream_reply(exchange, frames, sse.comment)
    return json_reply((await archive.load(response_id)).response)


@route("DELETE", "/v1/responses/{response_id:str}", "Delete a stored response", reply=Deleted)
async def delete_response(exchange: Exchange, response_id: str) -> Deleted:
    await archive_of(exchange).delete(response_id)
    return Deleted(response_id, "response")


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
    reply=Page[Item],
    query=InputPaging,
)
async def list_input_items(exchange: Exchange, response_id: str) -> ASGIApp:
    paging = read_query(exchange, InputPaging)
    items = (await archive_of(exchange).load(response_id)).input
    if paging.order == "desc":
        items.reverse()
    if paging.after:
        places = {item.id: index for index, item in enumerate(items)}
        if paging.after not in places:
            raise InvalidRequest("'after' must be the id of one of these items.", param="after")
        items = items[places[paging.after] + 1 :]
    return json_reply(page_of(items[: paging.limit], has_more=len(items) > paging.limit))


def archive_of(exchange: Exchange) -> Archive:
    service, key, settings = exchange.service, exchange.caller.key, exchange.service.settings
    storage = DiskValues(service.depot, key) if settings.responses_on_disk else service.storage
    return Archive(storage, key.name, settings.limits.max_response_age, exchange.make_room)


ROUTES = [get_response, delete_response, cancel_response, list_input_items]
