"""`truncation: "auto"`: drop the oldest turns, whole, until the rest fits the window."""

from gateway.api.http.exchange import Exchange
from gateway.api.openai.responses.body import ResponseBody
from gateway.api.openai.responses.calls import AnyCall, AnyResult
from gateway.api.openai.responses.items import CompactionItem, Item, MessageItem, ToolsItem
from gateway.api.openai.responses.tools import FileSearchTool, OfferedTool
from gateway.contract.errors import unsupported

MAX_ANSWER_ROOM = 2048  # without `max_output_tokens`, a quarter of the window up to this stays free
MAX_RESULTS_ROOM = 4096  # and for what file_search finds, half of the rest up to this


async def fit(
    exchange: Exchange, body: ResponseBody, tools: list[OfferedTool], items: list[Item]
) -> list[Item]:
    """The last turn always stays. If it is too long alone, the usual context check refuses it."""
    service, caller = exchange.service, exchange.caller
    card = service.find(caller, body.model, "generate").card
    if (window := card.window) is None:
        reason = f"the operator has not stated the window of {card.name} in max_context"
        raise unsupported("truncation", reason)
    budget = prompt_budget(body, window)
    if any(isinstance(tool, FileSearchTool) for tool in tools):
        budget -= min(budget // 2, MAX_RESULTS_ROOM)
    starts = turn_starts(items)

    def from_turn(turn: int) -> list[Item]:
        return [*filter(_always_stays, items[: starts[turn]]), *items[starts[turn] :]]

    # A bisection for the first turn that can stay, which tries the usual answer first.
    low, high, turn = 0, len(starts) - 1, 0
    while low < high:
        chat = await caller.compute(body.to_chat, tools, from_turn(turn))
        if await service.fits(caller, card, chat, budget):
            high = turn
        else:
            low = turn + 1
        turn = (low + high) // 2
    return from_turn(low)


def prompt_budget(body: ResponseBody, window: int) -> int:
    return window - (body.max_output_tokens or min(window // 4, MAX_ANSWER_ROOM))


def turn_starts(items: list[Item]) -> list[int]:
    """A turn starts at a user's message, but never between a call and its output."""
    called_at: dict[str, int] = {}  # by call id, which some clients use again in later turns
    starts = [0]
    for index, item in enumerate(items):
        if isinstance(item, MessageItem) and item.role == "user" and index:
            starts.append(index)
        elif isinstance(item, AnyCall):
            called_at[item.call_id] = index
        elif isinstance(item, AnyResult):
            while starts[-1] > called_at.get(item.call_id, index):
                starts.pop()
    return starts


def _always_stays(item: Item) -> bool:
    if isinstance(item, MessageItem):
        return item.role in ("system", "developer")
    return isinstance(item, ToolsItem | CompactionItem)
