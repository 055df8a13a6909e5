"""What the routes call: every model of one server, from its start to its end."""

import asyncio
import time
from contextlib import aclosing
from typing import Literal

from msgspec.structs import replace

from gateway.assets.find.encodings import Encodings
from gateway.contract.errors import InvalidRequest, NotFound, Unavailable
from gateway.contract.events import Embeddings, Events
from gateway.contract.requests import Chat, EmbeddingRequest, Request
from gateway.contract.tasks import Backend, Kind, ModelInfo
from gateway.models.loading import Loader
from gateway.models.registry import Entry, Registry
from gateway.service.caller import Caller
from gateway.service.keys import Keyring
from gateway.service.meter import Meter
from gateway.service.metrics import Figures, Metrics
from gateway.service.rates import Counters, Rates
from gateway.settings import Settings

LAST_WORDS_S = 3  # for aborted requests to send or store their error
UPKEEP_EVERY_S = 0.5


class Service:
    """Make it on the event loop that will use it."""

    def __init__(self, settings: Settings, counters: Counters) -> None:
        self.settings = settings
        self.keys = Keyring(settings)
        self.rates = Rates(counters)
        self.metrics = Metrics(self.figures)
        self.encodings = Encodings(settings, self.metrics.loading)
        self._loader = Loader(settings, self.encodings, self.metrics)
        self.registry = Registry(self._loader, settings.memory_budget)
        self.available_encodings: list[str] = []  # at the start
        self.started_at = int(time.time())
        self._phase: Literal["starting", "ok", "draining"] = "starting"
        self._upkeep: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await asyncio.to_thread(self._loader.check_assets)
        self.available_encodings = await asyncio.to_thread(self.encodings.available)
        await self.registry.start(self.settings.models)
        self._upkeep = asyncio.create_task(self._keep_up())
        self._phase = "ok"

    async def drain(self) -> None:
        """Take no more work, give running requests the grace period, and fail what is left."""
        self._phase = "draining"
        grace_ends = time.monotonic() + self.settings.shutdown_grace
        while busy := [entry for entry in self.registry.entries if entry.num_leases]:
            if time.monotonic() > grace_ends + LAST_WORDS_S:
                return
            if time.monotonic() > grace_ends:
                for entry in busy:
                    entry.current.abort(Unavailable.shut_down())
            await asyncio.sleep(0.05)

    async def close(self) -> None:
        for entry in self.registry.entries:
            await entry.current.close()
        if self._upkeep:
            self._upkeep.cancel()
        for worker in self._loader.workers:
            worker.stop()

    @property
    def status(self) -> str:
        if not all(worker.is_alive for worker in self._loader.workers):
            return "engine_dead"
        if any(w.current_step_s > self.settings.hung_after for w in self._loader.workers):
            return "engine_hung"
        return self._phase

    def check_open(self) -> None:
        if (status := self.status) != "ok":
            raise Unavailable(
                f"The server takes no requests now (status: {status}). Try again shortly.",
                code=status,
            )

    def figures(self) -> Figures:
        return {
            entry.settings.name: entry.current.figures()
            | {"model_loaded": float(is_loaded := entry.loaded is not None)}
            | {"model_memory_bytes": entry.memory * is_loaded}
            for entry in self.registry.entries
        }

    def visible(self, caller: Caller) -> list[Entry[Backend]]:
        return [entry for entry in self.registry.entries if caller.may_use(entry.settings)]

    def find(self, caller: Caller, name: str | None, kind: Kind | None = None) -> Entry[Backend]:
        """With no name, the first model of that kind. Its `current` can count without a lease."""
        self.check_open()
        visible = self.visible(caller)
        suited = [
            entry for entry in visible if kind is None or entry.front.info.kind in (kind, "any")
        ]
        entry = self.registry.find(name) if name else next(iter(suited), None)
        if name and entry not in visible:  # to a key that may not use it, a model does not exist
            raise NotFound(
                f"The model '{name[:200]}' is not served here. The models are: {_names(visible)}.",
                param="model",
                code="model_not_found",
            )
        if entry is None or entry not in suited:
            task = f"for {kind}" if kind else "at all"
            problem = f"{entry.settings.name} is not a model {task}. " if entry else ""
            cure = f"Use {_names(suited)}." if suited else f"This server has no model {task}."
            raise InvalidRequest(problem + cure, param="model")
        caller.model = entry.settings.name
        return entry

    async def generate(self, caller: Caller, request: Request) -> Events:
        entry = self.find(caller, request.model, "generation")
        self.check_limit("max_choices", request.num_choices, "n" if request.n > 1 else "prompt")
        self.check_limit("max_stops", len(request.stop), "stop")
        self.check_limit("max_stop_length", max(map(len, request.stop), default=0), "stop")
        if isinstance(request.input, Chat):
            self.check_limit("max_tools", len(request.input.tools), "tools")
        request = replace(request, tenant=caller.key.name)
        await self.rates.admit_tokens(caller, 0)  # before it can cause a load, or reach an upstream
        meter = Meter(caller, self.rates, self.metrics)
        # Leased inside the generator, because a streamed reply outlives its handler.
        async with (
            self.registry.lease(entry) as backend,
            aclosing(meter.watch(backend.generate(request))) as events,
        ):
            async for event in events:
                yield event

    async def count(self, caller: Caller, name: str | None, chat: Chat) -> tuple[int, ModelInfo]:
        backend = self.find(caller, name, "generation").current
        self.check_limit(
            "max_counted_chars", sum(len(m.content) for m in chat.messages), "messages"
        )
        return await backend.count(chat), backend.info

    async def embed(self, caller: Caller, request: EmbeddingRequest) -> Embeddings:
        entry = self.find(caller, request.model, "embedding")
        self.check_limit("max_embedding_inputs", len(request.inputs), "input")
        await self.rates.admit_tokens(caller, 0)
        async with self.registry.lease(entry) as backend:
            result = await backend.embed(replace(request, tenant=caller.key.name))
        caller.prompt_tokens = result.prompt_tokens
        Meter(caller, self.rates, self.metrics).close()
        return result

    def check_limit(self, limit: str, amount: int, param: str) -> None:
        if amount > (most := getattr(self.settings.limits, limit)):
            raise InvalidRequest(
                f"'{param}' comes to {amount}, and limits.{limit} is {most}. "
                "Split the request, or have the operator raise the limit.",
                param=param,
                code="limit_exceeded",
            )

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(UPKEEP_EVERY_S)
            await self.registry.unload_expired()


def _names(entries: list[Entry[Backend]]) -> str:
    return ", ".join(entry.settings.name for entry in entries) or "none"
