"""POST /v1/responses, and the routes under it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

from litestar import delete, get, post
from litestar.types import ASGIApp
from msgspec import Meta, Struct

from gateway.api.http.decoding import convert
from gateway.api.http.exchange import Call
from gateway.api.http.reply import accept, json_reply, stream_reply
from gateway.api.openai.choices import new_id, unsupported
from gateway.api.openai.responses import truncation
from gateway.api.openai.responses.archive import STORE_NAME, Archive
from gateway.api.openai.responses.body import ResponseBody
from gateway.api.openai.responses.items import Item, Reference
from gateway.api.openai.responses.response import Response
from gateway.api.openai.responses.run import Run
from gateway.contract.errors import InvalidRequest


class InputTokens(Struct):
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


@post("/v1/responses")
async def create_response(request: Call) -> ASGIApp:
    body = await request.read(ResponseBody)
    with _blaming_input():
        items = await _gather_input(request, body)
        if body.store is not False:
            await _archive(request).check()
        accepted, events = await accept(request, body.to_request(items))
    run = Run(Response.begin(body, accepted.model), items, events, _archive(request))
    if body.background:
        frames = await run.detach(request.app.state.background_tasks, bool(body.stream))
        return stream_reply(request, frames) if body.stream else json_reply(run.response)
    if body.stream:
        return stream_reply(request, run.frames(), events)
    return json_reply(await request.unless_hung_up(run.whole()))


@post("/v1/responses/input_tokens", status_code=200)
async def count_input(request: Call) -> InputTokens:
    body = await request.read(ResponseBody)
    with _blaming_input():
        chat = body.to_chat(await _gather_input(request, body))
        count, model = await request.service.count(request.caller, body.model, chat)
    return InputTokens(count, model.window, model.name)


@get("/v1/responses/{response_id:str}")
async def get_response(request: Call, response_id: str) -> ASGIApp:
    if request.query_params.get("stream", "").lower() in ("true", "1"):
        raise unsupported("stream", "a stream's events are not stored; poll without 'stream'")
    return json_reply((await _archive(request).load(response_id)).response)


@delete("/v1/responses/{response_id:str}", status_code=200)
async def delete_response(request: Call, response_id: str) -> Deleted:
    await _archive(request).delete(response_id)
    return Deleted(response_id)


@post("/v1/responses/{response_id:str}/cancel")
async def cancel_response(request: Call, response_id: str) -> ASGIApp:
    response = await _archive(request).stop(response_id)
    if not response.background:
        raise InvalidRequest(
            "Only a response made with 'background' can be cancelled. To stop any other, close "
            "its connection."
        )
    return json_reply(response)


@get("/v1/responses/{response_id:str}/input_items")
async def list_input_items(request: Call, response_id: str) -> ASGIApp:
    query = dict(request.query_params.items())
    limit = query.get("limit", "")
    numbers = {"limit": int(limit)} if limit.isdecimal() and len(limit) < 10 else {}
    paging: Paging = convert(query | numbers, Paging, "")
    items = (await _archive(request).load(response_id)).input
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


async def _gather_input(call: Call, body: ResponseBody) -> list[Item]:
    """Every item that the model will see."""
    body.check()
    archive = _archive(call)
    items = await archive.history(body.previous_response_id) if body.previous_response_id else []
    ids = {item.id for item in items}
    for sent in body.items():
        item = await archive.item(sent.id) if isinstance(sent, Reference) else sent
        if item.id in ids:  # some clients give every item one id, and paging needs them distinct
            item.id = new_id("item_")
        ids.add(item.id)
        items.append(item)
    if body.truncation != "auto":
        return items
    backend = call.service.find(call.caller, body.model, "generation").current
    return await call.unless_hung_up(truncation.fit(backend, body, items))


@contextmanager
def _blaming_input() -> Iterator[None]:
    """The layers below name the field as chat does."""
    try:
        yield
    except InvalidRequest as error:
        if error.param == "messages":
            error.param = "input"
        raise


def _archive(call: Call) -> Archive:
    max_age_s = call.service.settings.limits.max_response_age
    return Archive(call.app.stores.get(STORE_NAME), call.caller.key.name, max_age_s)


ROUTES = [
    create_response,
    count_input,
    get_response,
    delete_response,
    cancel_response,
    list_input_items,
]
