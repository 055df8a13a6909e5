"""Holds a reply to its request, whatever the engine. A broken promise is never a normal finish."""

from collections import defaultdict
from contextlib import aclosing
from typing import Any

from adapters.system.helpers import in_helper
from gateway.contract.errors import BadGateway
from gateway.contract.events import (
    Accepted,
    CallArguments,
    CallStarted,
    Event,
    Events,
    Finished,
    Reasoning,
    Text,
    Usage,
)
from gateway.contract.requests import NO_PARAMETERS, Chat, NamedTool, Prompts, Request
from gateway.upstream import validity
from gateway.upstream.refusals import OMIT

BUDGET_GRACE = 64  # tokens, for the words with which an engine ends a thought at its budget
ECHO_SAMPLE = 16  # characters


async def keep(request: Request, events: Events) -> Events:
    choices: dict[int, _Witness] = defaultdict(lambda: _Witness(request))
    shortened: set[int] = set()
    takes_one_call = isinstance(request.input, Chat) and not request.input.may_call_again
    async with aclosing(events):
        async for event in events:
            if takes_one_call and isinstance(event, CallStarted | CallArguments) and event.index:
                shortened.add(event.choice)
                continue  # what is left is the reply, had it been made to end after a call
            if isinstance(event, Finished):
                if event.choice in shortened:
                    event = Finished(event.choice, "tool_calls")
                await choices[event.choice].check_whole(event)
            elif not isinstance(event, Accepted | Usage):
                choices[event.choice].note(event)
            yield event


def _unkept(param: str, what: str, cure: str = "Try again, or use another model") -> BadGateway:
    message = f"The upstream server did not honour '{param}': {what}. {cure}."
    return BadGateway(message, param=param, code="upstream_failed")


class _Witness:
    """Of one choice."""

    def __init__(self, request: Request) -> None:
        self._request, source = request, request.input
        self._chat = source if isinstance(source, Chat) else None
        self._echoes = isinstance(source, Prompts) and source.echo
        self._pieces: list[str] = []  # kept only where the text will be checked
        self._calls: list[tuple[str, list[str]]] = []  # a name, and the pieces of its arguments
        self._has_text = self._has_logprobs = False
        self._num_thought_chunks = 0  # each is a token at least

    def note(self, event: Event) -> None:
        if isinstance(event, Text):
            self._has_text |= bool(event.text)
            self._has_logprobs |= bool(event.logprobs)
            if self._request.format or self._echoes:
                self._pieces.append(event.text)
        elif isinstance(event, CallArguments):
            self._calls[event.index][1].append(event.text)
        elif isinstance(event, CallStarted):
            self._check_call(event.name)
            self._calls.append((event.name, []))
        elif isinstance(event, Reasoning):
            self._num_thought_chunks += 1
            budget = self._chat.max_reasoning_tokens if self._chat else None
            if budget is not None and self._num_thought_chunks > budget + BUDGET_GRACE:
                what = f"the thought went past {budget} tokens"
                raise _unkept("max_reasoning_tokens", what, f"Raise it, or {OMIT}")

    async def check_whole(self, finish: Finished) -> None:
        request, chat = self._request, self._chat
        if request.top_logprobs is not None and self._has_text and not self._has_logprobs:
            raise _unkept("logprobs", "it sent none", "Leave it out")
        if self._echoes:
            self._check_echo(finish.choice)
        if finish.reason == "length":
            return
        if chat and self._calls:
            await self._check_arguments(chat)
        elif chat and chat.must_call:
            raise _unkept("tool_choice", "the model answered with no call")
        elif request.format and request.format.schema and self._is_text_whole:
            await _check_fit("".join(self._pieces), request.format.schema, request.format.param)

    @property
    def _is_text_whole(self) -> bool:
        """Whether it is all that the format was for. Not every engine says that it met a stop."""
        is_continued = self._chat is not None and self._chat.continue_final_message
        return not (self._echoes or is_continued or self._request.stop)

    def _check_call(self, name: str) -> None:
        if not (chat := self._chat) or not chat.tools:
            return
        choice = chat.tool_choice
        names = (
            [choice.name] if isinstance(choice, NamedTool) else [t.name for t in chat.offered_tools]
        )
        if choice != "auto" and name not in names:
            raise _unkept("tool_choice", "the model made a call that it rules out")

    async def _check_arguments(self, chat: Chat) -> None:
        for name, pieces in self._calls:
            for index, tool in enumerate(chat.tools):
                if tool.name == name and tool.strict:
                    arguments, schema = "".join(pieces) or "{}", tool.parameters or NO_PARAMETERS
                    await _check_fit(arguments, schema, f"tools[{index}].strict")

    def _check_echo(self, choice: int) -> None:
        """Either end of the prompt will do, since an engine may respell its special tokens."""
        assert isinstance(self._request.input, Prompts)
        prompt = self._request.input.prompts[choice // self._request.n]
        if isinstance(prompt, str):
            text, prompt = "".join(self._pieces), prompt.strip()
            if prompt[:ECHO_SAMPLE] not in text and prompt[-ECHO_SAMPLE:] not in text:
                raise _unkept("echo", "the text does not hold the prompt", "Leave it out")


async def _check_fit(text: str, schema: dict[str, Any], param: str) -> None:
    if await in_helper(validity.breaks, text, schema):
        raise _unkept(param, "what the model wrote does not fit the schema")
