"""POST /v1/responses, and the routes that take the same body."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct, UnsetType

from gateway.api.http import sse
from gateway.api.http.exchange import Exchange
from gateway.api.http.hosted_tools import HostedTools
from gateway.api.http.reply import accept, json_reply, stream_reply
from gateway.api.http.routing import SSE, route
from gateway.api.openai.choices import new_id
from gateway.api.openai.responses import compaction, stored, truncation
from gateway.api.openai.responses.body import ResponseBody
from gateway.api.openai.responses.items import Item, Reference
from gateway.api.openai.responses.output import Output
from gateway.api.openai.responses.response import Response, ResponseUsage
from gateway.api.openai.responses.run import BackgroundRun, Run
from gateway.api.openai.responses.stored import archive_of
from gateway.api.openai.responses.toolbox import Toolbox
from gateway.api.openai.responses.tools import OfferedTool
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.events import Events


class ResponseInputTokens(Struct):
    input_tokens: int
    max_model_len: int | None
    model: str
    object: str = "response.input_tokens"


class Compacted(Struct):
    id: str
    created_at: int
    output: list[Item]
    usage: ResponseUsage | UnsetType
    object: str = "response.compaction"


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
    if not body.background:
        run = Run(output, items, events, archive_of(exchange))
        if body.stream:
            return stream_reply(exchange, run.frames(), run.ping, events)
        return await run.whole()
    run = BackgroundRun(output, items, events, archive_of(exchange))
    interval_s = exchange.service.settings.ping_interval
    frames = await run.detach(exchange.background, bool(body.stream), exchange.caller, interval_s)
    # Its pings are among its frames, so that every reader finds them under the same numbers.
    return stream_reply(exchange, frames, sse.comment) if body.stream else json_reply(run.response)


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
    response = await Run(output, items, events, archive_of(exchange)).whole()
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
        count = await exchange.service.count(exchange.caller, card, chat)
    return ResponseInputTokens(count, card.window, card.name)


async def _begin(exchange: Exchange, body: ResponseBody) -> tuple[Output, list[Item], Events]:
    """Every check, and the start of the work."""
    caller = exchange.caller
    with _blaming_input():
        tools, items = await _gather_input(exchange, body)
        if body.store is not False:
            await archive_of(exchange).check()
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
    archive = archive_of(exchange)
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


@contextmanager
def _blaming_input() -> Iterator[None]:
    """The layers below name the field as chat does."""
    try:
        yield
    except InvalidRequest as error:
        if error.param == "messages":
            error.param = "input"
        raise


ROUTES = [
    create_response,
    compact,
    count_input,
    *stored.ROUTES,
]
