"""Gives each call its own result. Most templates print results by position, and without ids."""

from collections.abc import Sequence

from gateway.contract.requests import Chat, Message, TextPart

NO_RESULT = "(This call has no result.)"


def with_results_in_order(chat: Chat) -> Sequence[Message]:
    """After a message's calls come their results, one for each, in the order of the calls.

    A result that no earlier call asks for stays where it is.
    """
    others: list[tuple[Message, list[list[Message]]]] = []  # each with the results of each call
    # By id, the results of the latest calls that have it. Some clients give every call one id.
    places: dict[str | None, list[list[Message]]] = {}
    for message in chat.messages:
        if waiting := places.get(message.tool_call_id):
            (waiting.pop() if len(waiting) > 1 else waiting[0]).append(message)
            continue
        results: list[list[Message]] = [[] for _ in message.calls]
        others.append((message, results))
        places |= {call.id: [] for call in message.calls}
        for call, own in zip(reversed(message.calls), reversed(results), strict=True):
            places[call.id].append(own)

    ordered = []
    for message, results in others:
        ordered.append(message)
        if chat.continue_final_message and message is chat.messages[-1]:
            break
        for call, own in zip(message.calls, results, strict=True):
            parts = [part for each in own for part in each.parts] if own else [TextPart(NO_RESULT)]
            ordered.append(Message("tool", parts, own[0].name if own else None, call.id))
    return ordered
