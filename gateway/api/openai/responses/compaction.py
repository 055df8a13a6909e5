"""Compacting: the model's summary takes the place of its own replies, calls and their results."""

from collections.abc import Iterable

from msgspec.structs import replace

from gateway.api.openai.responses.calls import SearchOutputItem
from gateway.api.openai.responses.items import Item, MessageItem, ToolsItem
from gateway.contract.errors import GenerationFailed, InvalidRequest
from gateway.contract.requests import Chat, Message, TextPart

TRIGGER = "compaction_trigger"
QUESTION = (
    "Write a summary of this conversation, from which you can carry on once your earlier replies "
    "and tool results are gone. Give the goal, what is done, what was found, with exact names and "
    "numbers, and what is left to do. Use the user's language. Reply with the summary alone."
)


def asking_for_summary(chat: Chat) -> Chat:
    return replace(
        chat,
        messages=[*chat.messages, Message("user", [TextPart(QUESTION)])],
        tools=(),
        tool_choice="auto",
        answer_format=None,
        continue_final_message=False,
    )


def check_summary(text: str, is_cut_off: bool) -> None:
    """The client is about to throw away all that the summary stands for."""
    if is_cut_off:
        raise InvalidRequest(
            "The summary was cut off, so nothing was compacted. Compact before the window is so "
            "full, or give a larger 'max_output_tokens'.",
            param="max_output_tokens",
            code="incomplete_summary",
        )
    if not text.strip():
        raise GenerationFailed("The model wrote no summary. Try again.", code="incomplete_summary")


def kept(items: Iterable[Item]) -> list[Item]:
    """What stays before the summary: all that the user and the developer gave."""
    own: list[Item] = []
    for item in items:
        if isinstance(item, SearchOutputItem):
            own.append(ToolsItem(item.id, item.tools))
        elif isinstance(item, ToolsItem) or (
            isinstance(item, MessageItem) and item.role != "assistant"
        ):
            own.append(item)
    return own
