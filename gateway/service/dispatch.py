"""Takes a request to its model: its size, its key's rate, a place in the queue, and a lease."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import TypeVar

from msgspec.structs import replace

from adapters.system.helpers import in_helper
from gateway.assets.find.encodings import Encodings
from gateway.contract.errors import InvalidRequest
from gateway.contract.events import Embeddings, Events
from gateway.contract.ranking import Relevances, RerankRequest, Reranks
from gateway.contract.requests import Chat, EmbeddingRequest, Request
from gateway.contract.speech import SpeechEvents, SpeechRequest, Transcribes
from gateway.contract.tasks import Embeds, Generates, Task
from gateway.models.card import Card
from gateway.models.registry import Entry, Registry
from gateway.service import token_inputs
from gateway.service.caller import Caller
from gateway.service.meter import Meter
from gateway.service.metrics import Metrics
from gateway.service.places import Places
from gateway.service.rates import Rates
from gateway.service.size import SizeGuard
from gateway.service.tool_texts import with_plain_texts
from gateway.settings import Settings

R = TypeVar("R", Request, EmbeddingRequest, RerankRequest)


class Dispatch:
    def __init__(
        self,
        settings: Settings,
        guard: SizeGuard,
        rates: Rates,
        metrics: Metrics,
        registry: Registry,
        encodings: Encodings,
        open_files: Callable[[Caller, Card, Chat], Awaitable[Chat]],
    ) -> None:
        self._guard, self._rates, self._metrics = guard, rates, metrics
        self._registry, self._encodings, self._open_files = registry, encodings, open_files
        self._places = {m.name: Places(m.name, settings.limits.max_queue) for m in settings.models}

    def has_live_requests(self, card: Card) -> bool:
        return not self._places[card.name].is_empty

    async def generate(self, caller: Caller, entry: Entry, request: Request) -> Events:
        card = entry.card
        if isinstance(request.input, Chat):
            request = replace(request, input=await self._open_files(caller, card, request.input))
        await caller.compute(self._guard.check_generation, request, card)
        await self._rates.admit_tokens(
            caller, 0
        )  # before it can cause a load, or reach an upstream
        meter = Meter(caller, self._rates, self._metrics)
        num_places = 1 if card.settings.upstream else request.num_choices
        # Held inside the generator, because a streamed reply outlives its handler.
        with self._places[card.name].holding(caller, num_places):
            async with self._registry.lease(entry) as backend:
                if not isinstance(backend, Generates):
                    raise _only_counts("generate")
                events = backend.generate(_owned(request, caller))
                tools = request.input.tools if isinstance(request.input, Chat) else ()
                if any(tool.takes_text for tool in tools):
                    events = with_plain_texts(events, tools)
                async with aclosing(meter.watch(events)) as metered:
                    async for event in metered:
                        yield event

    async def embed(self, caller: Caller, entry: Entry, request: EmbeddingRequest) -> Embeddings:
        card = entry.card
        self._guard.check_embedding(request)
        await self._rates.admit_tokens(caller, 0)
        if any(isinstance(each, list) for each in request.inputs):
            arguments = request, card, self._encodings, self._guard
            request = await in_helper(token_inputs.make_readable, *arguments)
        places = self._places[card.name]
        # No request takes more than half, so that one bulk upload cannot lock queries out.
        num_places = 1 if card.settings.upstream else min(len(request.inputs), places.limit // 2)
        with places.holding(caller, max(1, num_places)):
            async with self._registry.lease(entry) as backend:
                if not isinstance(backend, Embeds):
                    raise _only_counts("embed")
                result = await backend.embed(_owned(request, caller))
        caller.prompt_tokens = result.prompt_tokens
        Meter(caller, self._rates, self._metrics).close()
        return result

    async def rerank(self, caller: Caller, entry: Entry, request: RerankRequest) -> Relevances:
        self._guard.check_reranking(request)
        await self._rates.admit_tokens(caller, 0)
        places = self._places[entry.card.name]
        with places.holding(caller, max(1, min(len(request.documents), places.limit // 2))):
            async with self._registry.lease(entry) as backend:
                if not isinstance(backend, Reranks):
                    raise _only_counts("rerank")
                result = await backend.rerank(_owned(request, caller))
        caller.prompt_tokens = result.prompt_tokens
        Meter(caller, self._rates, self._metrics).close()
        return result

    async def transcribe(
        self, caller: Caller, entry: Entry, request: SpeechRequest
    ) -> SpeechEvents:
        await self._rates.admit_tokens(caller, 0)
        meter = Meter(caller, self._rates, self._metrics)
        with self._places[entry.card.name].holding(caller, 1):
            async with self._registry.lease(entry) as backend:
                if not isinstance(backend, Transcribes):
                    raise _only_counts("transcribe")
                events = backend.transcribe(replace(request, tenant=caller.key.name))
                async with aclosing(meter.watch(events)) as metered:
                    async for event in metered:
                        yield event


def _owned(request: R, caller: Caller) -> R:
    return replace(request, tenant=caller.key.name, can_wait=caller.can_wait)


def _only_counts(task: Task) -> InvalidRequest:
    message = f"This server only counts tokens. Start it without --count-only to {task}."
    return InvalidRequest(message, param="model")
