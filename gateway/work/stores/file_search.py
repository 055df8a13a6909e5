"""The `file_search` tool. The server runs it, so one response may take several generations.

Small models often answer from memory where they should search. So where no other tool could be
meant, the server searches for the user's words before the model has its first say.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import TypeAlias

from msgspec.structs import astuple, replace

from gateway.contract.errors import InvalidRequest
from gateway.contract.events import (
    Accepted,
    Event,
    Events,
    Finished,
    Usage,
)
from gateway.contract.requests import (
    Chat,
    Message,
    NamedTool,
    Request,
    TextPart,
    ThoughtPart,
)
from gateway.service.caller import Caller
from gateway.service.service import Service
from gateway.work.stores.search_calls import NAME, GenerationWatch, call_of, queries_of, result_of
from gateway.work.stores.searching import Passage, Scope, Searcher

MAX_SEARCHES = 3  # of one response
MAX_REPEATED = 8  # of the searches that earlier responses of this turn made
LONGEST_QUESTION = 1000  # characters; from a longer message, the model takes the query
NOTHING_FOUND = "The documents have nothing on this."
NOTHING_NEW = "The best passages are those above. Answer from them."
NO_ROOM = "There is no room for more results. Answer with what you have."


@dataclass(frozen=True)
class Searched:
    queries: list[str]
    passages: list[Passage]  # exactly those that the model is shown
    is_repeated: bool = False  # an earlier response has told of this search


SearchEvents: TypeAlias = AsyncGenerator[Event | Searched, None]


class FileSearch:
    """One response's. `budget` is what the prompt may come to, where that can be counted."""

    def __init__(
        self,
        service: Service,
        searcher: Searcher,
        caller: Caller,
        scope: Scope,
        request: Request,
        budget: int | None,
        max_searches: int | None,
    ) -> None:
        assert isinstance(request.input, Chat)
        self._service, self._searcher, self._caller, self._scope = service, searcher, caller, scope
        self._request, self._chat, self._budget = request, request.input, budget
        if max_searches is None:
            # A format bars the prose that a small model wants to write, so it takes the other way
            # out: it searches again and again, and then answers from the last, useless results.
            max_searches = 1 if request.format and len(self._chat.tools) == 1 else MAX_SEARCHES
        self._searches_left = min(max_searches, MAX_SEARCHES)
        self._shown: set[tuple[str, str]] = set()
        self._usage = Usage(0, 0)

    async def events(self) -> SearchEvents:
        """Those of one generation, with `Searched` in place of each call of this tool."""
        await self._searcher.check(self._caller, self._scope)
        searches = await self._repeat_earlier() or await self._search_first()
        is_first, ending = True, None
        try:
            while ending is None:
                reply = GenerationWatch(may_search=self._searches_left > 0)
                async with aclosing(self._generate(is_first)) as events:
                    async for event in events:
                        if isinstance(event, Accepted) and is_first:
                            yield event
                            for search in searches:
                                yield search
                        elif reply.passes(event):
                            yield event
                is_first = False
                self._usage = Usage(
                    *map(sum, zip(astuple(self._usage), astuple(reply.usage), strict=True))
                )
                if queries := reply.queries():
                    yield await self._search(queries, reply.parts())
                if not queries or reply.calls_client:
                    ending = reply.finished
                elif self._tokens_left() == 0:
                    ending = Finished(0, "length")
        finally:  # for the log line
            self._caller.prompt_tokens = max(self._caller.prompt_tokens, self._usage.prompt_tokens)
            self._caller.completion_tokens = max(
                self._caller.completion_tokens, self._usage.completion_tokens
            )
        yield ending
        yield self._usage

    async def _repeat_earlier(self) -> list[Searched]:
        """A turn goes on after the client has run a call. What it had found is found again."""
        calls = {call.id: call for message in self._chat.messages for call in message.calls}
        places = [
            (index, calls[message.tool_call_id or ""])
            for index, message in enumerate(self._chat.messages)
            if message == result_of(message.tool_call_id or "")
        ]
        searches = []
        for index, call in places[-MAX_REPEATED:]:
            queries = queries_of(call.arguments)
            searches.append(Searched(queries, await self._fill(index, queries), is_repeated=True))
        return searches

    async def _search_first(self) -> list[Searched]:
        chat = self._chat
        is_meant = chat.tool_choice == NamedTool(NAME) or len(chat.tools) == 1
        speakers = [each.role for each in chat.messages if each.role != "system"]
        if not (is_meant and self._searches_left > 0 and speakers[-1:] == ["user"]):
            return []
        *earlier, question = [each.text.strip() for each in chat.messages if each.role == "user"]
        if not 0 < len(question) <= LONGEST_QUESTION:
            self._chat = replace(chat, tool_choice=NamedTool(NAME))
            return []
        # "And in winter?" means little by itself.
        in_context = [
            f"{each} {question}" for each in earlier[-1:] if 0 < len(each) <= LONGEST_QUESTION
        ]
        return [await self._search([question, *in_context], [])]

    async def _search(self, queries: list[str], said: list[TextPart | ThoughtPart]) -> Searched:
        call = call_of(f"search_{len(self._chat.messages)}", queries)
        messages = [*self._chat.messages, Message("assistant", [*said, call]), result_of(call.id)]
        self._chat = replace(
            self._chat, messages=messages, tool_choice="auto", continue_final_message=False
        )
        self._searches_left -= 1
        return Searched(queries, await self._fill(len(messages) - 1, queries))

    async def _fill(self, index: int, queries: list[str]) -> list[Passage]:
        """Puts as many passages as fit into the message at that index, the best first."""
        worded = [query for query in queries if query.strip()]
        found = (await self._searcher.search(self._caller, self._scope, worded)).passages
        if_none = NOTHING_NEW if found else NOTHING_FOUND
        found = [each for each in found if (each.file_id, each.text) not in self._shown]

        def showing(count: int) -> Chat:
            messages = list(self._chat.messages)
            text = _as_text(found[:count]) or (NO_ROOM if found else if_none)
            messages[index] = result_of(messages[index].tool_call_id or "", text)
            return replace(self._chat, messages=messages)

        # A bisection for the most that fit, which tries the usual answer first.
        low, high, count = 0, len(found), len(found)
        while low < high:
            low, high = (count, high) if await self._fits(showing(count)) else (low, count - 1)
            count = (low + high + 1) // 2
        if found and not low:
            if not self._shown:
                raise _no_room()
            self._searches_left = 0
        self._chat = showing(low)
        self._shown |= {(each.file_id, each.text) for each in found[:low]}
        return found[:low]

    async def _fits(self, chat: Chat) -> bool:
        if self._budget is None:
            return True
        card = self._service.find(self._caller, self._request.model, "generate").card
        return await self._service.fits(self._caller, card, chat, self._budget)

    def _generate(self, is_first: bool) -> Events:
        chat, caller = self._chat, self._caller
        if self._searches_left <= 0:
            others = [tool for tool in chat.tools if tool.name != NAME]
            is_void = chat.tool_choice == NamedTool(NAME) or not others
            chat = replace(chat, tools=others, tool_choice="auto" if is_void else chat.tool_choice)
        request = replace(self._request, input=chat)
        if not is_first:
            request = replace(request, max_tokens=self._tokens_left(), max_tokens_may_shrink=True)
            caller.prompt_tokens = caller.completion_tokens = caller.cached_tokens = 0  # are booked
        return self._service.whole_replies.watch(request, self._service.generate(caller, request))

    def _tokens_left(self) -> int | None:
        most = self._request.max_tokens
        return most and max(0, most - self._usage.completion_tokens)


def _as_text(passages: Sequence[Passage]) -> str:
    return "\n\n".join(f"From {each.filename}:\n{each.text}" for each in passages)


def _no_room() -> InvalidRequest:
    return InvalidRequest(
        "This model's maximum context length leaves no room for a result of file_search. Shorten "
        "the input, ask for fewer tokens, or set 'truncation' to \"auto\". "
        "(context_length_exceeded)",
        param="input",
        code="context_length_exceeded",
    )
