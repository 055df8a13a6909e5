"""Gets a request served by one kind of engine, making up for what that engine does not do.

A request passes these steps, and its events come back through them:

    serve                    splits it into a request for each choice
    _with_tools_or_format    offers the tools first, and then the format
    _with_stops              finds stop strings, and adds an echo
    _with_second_tries       sends it again without what the engine refused
    _once                    writes the body, and reads the reply
"""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import dataclass

from msgspec.structs import replace

from gateway.contract.errors import GatewayError, InvalidRequest
from gateway.contract.events import (
    Accepted,
    CallStarted,
    Event,
    Events,
    Finished,
    Generated,
    Text,
    Usage,
    only,
)
from gateway.contract.requests import Chat, Prompts, Request
from gateway.settings.schema import EngineName
from gateway.upstream import choices, incoming, ollama, outgoing, refusals, spellings
from gateway.upstream.engines import ENGINES
from gateway.upstream.replicas import Replicas
from gateway.upstream.stops import StopFinder

RECOUNT_S = 5  # a finished reply waits no longer for its prompt's count
# Ollama's words for a model that never thinks, and vLLM's for gpt-oss, which always does.
HAS_NO_SWITCH = ("does not support thinking", "does not support reasoning_effort='none'")


@dataclass
class Relay:
    """Of one request. In each method, `count` is our own count of the prompt's tokens."""

    replicas: Replicas
    engine: EngineName
    upstream_model: str
    accepted: Accepted
    prefix: str | None

    def serve(self, request: Request, counts: list[int]) -> Events:
        """`counts` has one for each prompt."""
        refusals.check(request, ENGINES[self.engine])
        if request.num_choices == 1 or self._takes_whole(request):
            return self._with_tools_or_format(request, sum(counts))
        parts = enumerate(choices.split(request))
        streams = [self._with_tools_or_format(part, counts[i // request.n]) for i, part in parts]
        return choices.merge(streams, request.n)

    def _takes_whole(self, request: Request) -> bool:
        """Not where the gateway may have to end or repeat one choice alone."""
        needs_help = self._finds_stops_here(request) or self._must_choose_here(request)
        return ENGINES[self.engine].takes_choices and not needs_help

    def _finds_stops_here(self, request: Request) -> bool:
        engine, source = ENGINES[self.engine], request.input
        if isinstance(source, Prompts) and source.echo and engine.echoes:
            return False  # they would be found in the prompt
        most = 0 if request.must_name_stop and not engine.names_stop else engine.most_stops
        return most is not None and len(request.stop) > most

    def _must_choose_here(self, request: Request) -> bool:
        source = request.input
        has_both = isinstance(source, Chat) and bool(source.offered_tools and request.format)
        return has_both and not ENGINES[self.engine].takes_tools_with_format

    def _with_tools_or_format(self, request: Request, count: int) -> Events:
        if not self._must_choose_here(request):
            return self._with_stops(request, count)
        assert isinstance(request.input, Chat)
        if request.input.tool_choice == "auto":
            return self._call_or_else_answer(request, request.input, count)
        return self._with_stops(replace(request, format=None), count)  # a forced call wins

    async def _call_or_else_answer(self, request: Request, chat: Chat, count: int) -> Events:
        """A format would forbid every call. So the model first gets its chance with no format."""
        held: list[Event] = []
        has_called = False
        async with aclosing(self._with_stops(replace(request, format=None), count)) as events:
            async for event in events:
                if isinstance(event, CallStarted) and not has_called:
                    has_called = True
                    for earlier in held:
                        yield earlier
                if has_called or isinstance(event, Accepted | Generated):
                    yield event
                else:
                    held.append(event)
        if not has_called:
            answer = replace(request, input=replace(chat, tool_choice="none"))
            async with aclosing(self._with_stops(answer, count)) as events:
                async for event in events:
                    if not isinstance(event, Accepted):
                        yield event

    async def _with_stops(self, request: Request, count: int) -> Events:
        """With `echo` too, where the engine lacks it."""
        source, sent = request.input, request
        finder, echo, num_chunks = StopFinder(()), "", 0
        usage: Usage | None = None
        if self._finds_stops_here(request):
            finder, sent = StopFinder(request.stop), replace(sent, stop=())
        if isinstance(source, Prompts) and source.echo and not ENGINES[self.engine].echoes:
            echo, sent = str(source.prompts[0]), replace(sent, input=replace(source, echo=False))
        async with aclosing(self._with_second_tries(sent, count)) as events:
            async for event in events:
                if isinstance(event, Usage):
                    usage = event
                    continue
                num_chunks += isinstance(event, Generated)
                for each in finder.read(event):
                    yield each
                if echo and isinstance(event, Accepted):
                    yield Text(0, echo)
                if finder.found:
                    break
        yield usage or Usage(await self._recount(sent, count), num_chunks)

    async def _recount(self, request: Request, count: int) -> int:
        """A reply that we cut off never gets to its usage. Its prompt is in the engine's cache."""
        shortest = self._with_second_tries(replace(request, max_tokens=1), count)
        with suppress(GatewayError, TimeoutError):
            async with asyncio.timeout(RECOUNT_S):
                return only(Usage, [event async for event in shortest])[-1].prompt_tokens
        return count

    async def _with_second_tries(self, request: Request, count: int) -> Events:
        """TGI refuses only after its 200, so a second try may come after `Accepted`."""
        is_accepted = has_begun = False
        while True:
            try:
                async with aclosing(self._once(request, count)) as events:
                    async for event in events:
                        has_begun = not isinstance(event, Accepted)
                        if has_begun or not is_accepted:
                            is_accepted = True
                            yield event
                return
            except InvalidRequest as error:
                if has_begun or (milder := _same_but_acceptable(request, error)) is None:
                    raise
                request = milder

    async def _once(self, request: Request, count: int) -> Events:
        engine = ENGINES[self.engine]
        path, body = outgoing.write(request, self.upstream_model, engine)
        if self.engine == "ollama":
            path, sent = ollama.write(body)
            if isinstance(request.input, Chat):
                await self._check_ollamas_template(request.input, path, sent)
        else:
            sent = spellings.respell(body, self.engine)
        async with self.replicas.post(self.engine, path, sent, self.prefix) as response:
            yield self.accepted
            lines = incoming.lines(response.content.iter_any())
            chunks = ollama.chunks(lines, body) if self.engine == "ollama" else incoming.data(lines)
            async for event in incoming.read(chunks, request.num_choices, count, request.n):
                yield _as_asked(event, request, engine.fewest_top_logprobs)

    async def _check_ollamas_template(self, chat: Chat, path: str, body: outgoing.Body) -> None:
        """Some continue a last message of the assistant's, and some start a new one."""
        continues = False
        if refusals.ends_in_own_words(chat):
            asked = ollama.rendering_of(body)
            async with self.replicas.post(self.engine, path, asked, self.prefix) as response:
                continues = ollama.continues(await response.read())
        refusals.check_final_message(chat, ENGINES[self.engine], continues)


def _same_but_acceptable(request: Request, error: InvalidRequest) -> Request | None:
    """The request without a field that the engine refused, where that changes nothing."""
    if not isinstance(chat := request.input, Chat):
        return None
    if isinstance(error, incoming.Overflow):
        room = error.room  # if it is unknown, the engine's own default fits
        if not (request.max_tokens_may_shrink and request.max_tokens) or (
            room is not None and room < 1
        ):
            return None
        return replace(request, max_tokens=room, max_tokens_may_shrink=False)
    if chat.reasoning_effort and any(words in error.message for words in HAS_NO_SWITCH):
        return replace(request, input=replace(chat, reasoning_effort=None))
    return None


def _as_asked(event: Event, request: Request, fewest_top_logprobs: int) -> Event:
    if isinstance(event, Finished) and event.stop not in (None, *request.stop):
        return replace(event, stop=None)  # one of the engine's own
    if isinstance(event, Text) and request.top_logprobs == 0 and fewest_top_logprobs:
        return replace(event, logprobs=[replace(each, top=()) for each in event.logprobs])
    return event
