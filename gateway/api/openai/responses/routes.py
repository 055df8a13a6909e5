"""POST /v1/responses, and the routes that take the same body."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import UNSET, Struct, UnsetType

from gateway.api.http import sse
from gateway.api.http.exchange import Exchange
from gateway.api.http.hosted_tools import HostedTools
from gateway.api.http.reply import accept, json_reply, stream_reply
from gateway.api.http.routing import SSE, route
from gateway.api.openai.responses import compaction, stored, truncation
from gateway.api.openai.responses.body import ResponseBody
from gateway.api.openai.responses.content import STORED
from gateway.api.openai.responses.conversation import Conversation, ConversationTurn
from gateway.api.openai.responses.items import Item, Reference
from gateway.api.openai.responses.output import Output
from gateway.api.openai.responses.response import Response, ResponseUsage
from gateway.api.openai.responses.run import BackgroundRun, Begun, Run
from gateway.api.openai.responses.stored import archive_of
from gateway.api.openai.responses.toolbox import Toolbox
from gateway.api.openai.responses.tools import FileSearchTool, OfferedTool
from gateway.contract.errors import GatewayError, unsupported
from gateway.contract.events import Accepted
from gateway.contract.ids import new_id
from gateway.contract.requests import Chat, Request
from gateway.work.stores import search_calls
from gateway.work.stores.file_search import FileSearch, SearchEvents

USUAL_PASSAGES = 5  # on a CPU, each one delays the first token


class ResponseInputTokens(Struct):
    input_tokens: int
    max_model_len: int | None
    model: str
    object: str = "response.input_tokens"


class Compacted(Struct):
    id: str
    created_at: int
    output: list[Item]
    usage: ResponseUsage | UnsetType = UNSET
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
    if exchange.caller.job and body.store is None:  # a batch would push all else out of the store
        body.store = False
    begun = await _begin(exchange, body)
    if not body.background:
        run = Run(begun, archive_of(exchange))
        if body.stream:
            return stream_reply(exchange, run.frames(), run.ping, begun.events)
        return await run.whole()
    run = BackgroundRun(begun, archive_of(exchange))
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
    begun = await _begin(exchange, body)
    response = await Run(begun, archive_of(exchange)).whole()
    kept = compaction.kept(begun.items)
    return Compacted(response.id, response.created_at, kept + response.output, response.usage)


@route(
    "POST",
    "/v1/responses/input_tokens",
    "Count a response's input",
    body=ResponseBody,
    reply=ResponseInputTokens,
)
async def count_input(exchange: Exchange, body: ResponseBody) -> ResponseInputTokens:
    with _blaming_input(body):
        tools, items, _ = await _gather_input(exchange, body)
        chat = await exchange.caller.compute(body.to_chat, tools, items)
        card = exchange.service.find(exchange.caller, body.model, "generate").card
        count = await exchange.service.count(exchange.caller, card, chat)
    return ResponseInputTokens(count, card.window, card.name)


async def _begin(exchange: Exchange, body: ResponseBody) -> Begun:
    """Every check, and the start of the work."""
    caller = exchange.caller
    with _blaming_input(body):
        tools, items, turn = await _gather_input(exchange, body)
        if body.store is not False:
            await archive_of(exchange).check()
        request = await caller.compute(body.to_request, tools, items)
        toolbox = await caller.compute(Toolbox, tools, items)
        accepted, events = await _generate(exchange, body, request, toolbox.file_search)
    output = Output(
        Response.begin(body, tools, accepted.model),
        toolbox,
        wraps_thoughts=body.store is False or body.includes("reasoning.encrypted_content"),
        compacts=body.compacts,
        shows_results=body.includes("file_search_call.results"),
    )
    return Begun(output, items, events, turn)


async def _generate(
    exchange: Exchange, body: ResponseBody, request: Request, tool: FileSearchTool | None
) -> tuple[Accepted, SearchEvents]:
    assert isinstance(request.input, Chat)
    if tool is None or search_calls.TOOL not in request.input.offered_tools:
        # Even a streamed response is kept whole, for its last event.
        return await accept(exchange, body, request, is_kept_whole=True)
    service, caller = exchange.service, exchange.caller
    card = service.find(caller, body.model, "generate").card
    budget = truncation.prompt_budget(body, card.window) if card.window and card.tokenizer else None
    scope = tool.scope(tool.vector_store_ids, USUAL_PASSAGES, "tools")
    request = body.extend(request)
    events = FileSearch(
        service, exchange.searcher, caller, scope, request, budget, body.max_tool_calls
    ).events()
    accepted = await anext(events)
    assert isinstance(accepted, Accepted)
    return accepted, events


async def _gather_input(
    exchange: Exchange, body: ResponseBody
) -> tuple[list[OfferedTool], list[Item], ConversationTurn | None]:
    """The request's own tools, every item that the model will see, and those that are new."""
    body.check()
    archive, turn = archive_of(exchange), None
    items = await archive.history(body.previous_response_id) if body.previous_response_id else []
    if body.conversation_id is not None:
        conversation = Conversation(exchange, body.conversation_id, "conversation")
        items, turn = await conversation.history(), ConversationTurn(exchange, conversation, [])
    ids = {item.id for item in items}
    tools, own_items = await exchange.caller.compute(body.read, HostedTools(exchange))
    for sent in own_items:
        item = await archive.item(sent.id) if isinstance(sent, Reference) else sent
        if item.id in ids:  # some clients give every item one id, and paging needs them distinct
            item.id = new_id("item_")
        ids.add(item.id)
        items.append(item)
        if turn:
            turn.items.append(item)
    if body.truncation == "auto":
        items = await truncation.fit(exchange, body, tools, items)
    return tools, items, turn


@contextmanager
def _blaming_input(body: ResponseBody) -> Iterator[None]:
    """The layers below name the field as chat does."""
    try:
        yield
    except GatewayError as error:
        if error.param == "messages":
            error.param = "input"
        elif error.param == STORED and body.conversation:
            error.param = "conversation"
        raise


ROUTES = [
    create_response,
    compact,
    count_input,
    *stored.ROUTES,
]
