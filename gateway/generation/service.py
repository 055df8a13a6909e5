"""What the routes call: every model of one server, from its start to its end."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Literal

from gateway.assets.encodings import Encodings
from gateway.assets.models import find_model
from gateway.engine.worker import Worker
from gateway.errors import InvalidRequest, Unavailable
from gateway.generation.backend import Backend, EmbeddingRequest, Embeddings, Events, Kind, Request
from gateway.generation.loading import load_backend
from gateway.registry import Entry, Registry
from gateway.settings import Settings

HUNG_AFTER_S = 300


class Service:
    """Make it on the event loop that will use it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.encodings = Encodings(settings)
        self.registry = Registry(
            settings.models, partial(load_backend, settings, self._worker_for, self.encodings)
        )
        self.started_at = int(time.time())
        self._phase: Literal["starting", "ok", "draining"] = "starting"
        self._loop = asyncio.get_running_loop()
        self._workers: dict[str, Worker] = {}  # by device

    async def start(self) -> None:
        # Everything is looked for first, so that a typing mistake does not wait behind a load.
        for model in self.settings.models:
            weights = not self.settings.count_only
            await asyncio.to_thread(find_model, self.settings, model, weights=weights)
        await asyncio.to_thread(self.encodings.load_configured)
        await self.registry.load_all()
        self._phase = "ok"

    async def drain(self) -> None:
        """Take no more work, give running requests the grace period, and fail what is left."""
        self._phase = "draining"
        entries = self.registry.entries
        deadline = time.monotonic() + self.settings.shutdown_grace
        while any(entry.num_leases for entry in entries) and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        error = Unavailable("The server shut down before this request was done. Send it again.")
        for entry in entries:
            if entry.model:
                entry.model.abort(error)

    def close(self) -> None:
        for worker in self._workers.values():
            worker.stop()

    @property
    def status(self) -> str:
        if not all(worker.is_alive for worker in self._workers.values()):
            return "engine_dead"
        if any(worker.current_step_s > HUNG_AFTER_S for worker in self._workers.values()):
            return "engine_hung"
        return self._phase

    def check_open(self) -> None:
        if (status := self.status) != "ok":
            raise Unavailable(
                f"The server takes no requests now (status: {status}). Try again shortly.",
                code=status,
            )

    @asynccontextmanager
    async def lease(self, name: str | None, kind: Kind | None = None) -> AsyncIterator[Backend]:
        """Borrow a model. With no name, the first one of that kind."""
        self.check_open()
        async with self.registry.lease(self._pick(name, kind)) as backend:
            yield backend

    async def generate(self, request: Request) -> Events:
        if request.num_choices > self.settings.limits.max_choices:
            raise InvalidRequest(
                f"This asks for {request.num_choices} choices (prompts times n), and "
                f"limits.max_choices is {self.settings.limits.max_choices}. Split the request.",
                param="n" if request.n > 1 else "prompt",
            )
        # Leased inside the generator, because a streamed reply outlives its handler.
        async with (
            self.lease(request.model, "generation") as backend,
            aclosing(backend.generate(request)) as events,
        ):
            async for event in events:
                yield event

    async def embed(self, request: EmbeddingRequest) -> Embeddings:
        if len(request.inputs) > self.settings.limits.max_embedding_inputs:
            raise InvalidRequest(
                f"This has {len(request.inputs)} inputs, and limits.max_embedding_inputs is "
                f"{self.settings.limits.max_embedding_inputs}. Split the request.",
                param="input",
            )
        async with self.lease(request.model, "embedding") as backend:
            return await backend.embed(request)

    def _pick(self, name: str | None, kind: Kind | None) -> Entry[Backend]:
        suited = [
            entry
            for entry in self.registry.entries
            if kind is None or (entry.model and entry.model.info.kind == kind)
        ]
        entry = self.registry.resolve(name) if name else next(iter(suited), None)
        if entry is None or entry not in suited:
            task = f"for {kind}" if kind else "at all"
            problem = f"{entry.settings.name} is not a model {task}. " if entry else ""
            names = ", ".join(other.settings.name for other in suited)
            cure = f"Use {names}." if names else f"This server has no model {task}."
            raise InvalidRequest(problem + cure, param="model")
        return entry

    def _worker_for(self, device: str) -> Worker:
        if device not in self._workers:
            self._workers = self._workers | {device: Worker(self._loop)}  # others may be reading it
        return self._workers[device]
