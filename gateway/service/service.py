"""What the routes call: every model of one server, from its start to its end."""

import asyncio
import time
from contextlib import aclosing
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from adapters.system.helpers import in_helper
from gateway.assets.find.encodings import Encodings
from gateway.assets.find.vouching import Vouching
from gateway.audit.log import AUDIT_FAILED, AuditLog, RecordSink
from gateway.contract.errors import (
    GatewayError,
    InvalidRequest,
    LimitExceeded,
    NotFound,
    Unavailable,
)
from gateway.contract.events import Embeddings, Events
from gateway.contract.ranking import Relevances, RerankRequest
from gateway.contract.requests import Chat, EmbeddingRequest, Request
from gateway.contract.speech import SpeechEvents, SpeechRequest
from gateway.contract.tasks import Task
from gateway.models.card import Card
from gateway.models.ledger import Ledger
from gateway.models.loading import Loader
from gateway.models.registry import Entry, Registry
from gateway.service.attachments import Attachments
from gateway.service.auditor import Audited, Auditor, audit_failure
from gateway.service.caller import Caller
from gateway.service.dispatch import Dispatch
from gateway.service.keys import Keyring
from gateway.service.metrics import Metrics, ModelFigures
from gateway.service.rates import Rates
from gateway.service.room import UPLOAD_FACTOR, Room
from gateway.service.size import SizeGuard
from gateway.service.stored_files import with_stored_files
from gateway.service.whole_replies import WholeReplies
from gateway.settings import Settings
from gateway.storage.data.depot import Depot
from gateway.storage.interface import Storage
from gateway.upstream.estimate import guess_image_tokens, without_images

LAST_WORDS_S = 3  # for aborted requests to send or store their error
UPKEEP_EVERY_S = 0.5
RECORD_FACTOR = 2  # an audit record holds a recording once more, in base64
NOUN_OF: dict[Task, str] = {
    "generate": "generation",
    "see": "images",
    "embed": "embedding",
    "rerank": "reranking",
    "transcribe": "speech",
}


class Service:
    """Make it on the event loop that will use it."""

    def __init__(
        self, settings: Settings, storage: Storage, sink: RecordSink | None = None
    ) -> None:
        """A `sink` takes the records in place of the file that `audit_log` names."""
        self.settings, self.storage = settings, storage
        if settings.audit_log and not sink:
            sink = AuditLog(Path(settings.audit_log).expanduser().absolute())
        self._sink = sink
        self.depot = Depot(settings)
        self.keys = Keyring(settings)
        self.rates = Rates(storage)
        self.guard = SizeGuard(settings.limits)
        self.whole_replies = WholeReplies(settings.limits.max_whole_reply)
        self.room = Room(settings.limits.max_queue)
        self._attachments = Attachments(settings.limits, self.room)
        # Apart, since a recording keeps its share for minutes, and large chats must not wait.
        upload_factor = UPLOAD_FACTOR + (RECORD_FACTOR if sink else 0)
        self.upload_room = Room(settings.limits.max_queue, upload_factor)
        self._ledger = Ledger(settings.memory_budget)
        self.metrics = Metrics(self.figures, self._ledger)
        for model in settings.models:
            self.metrics.expect_load("model", model.name)
        vouching, watch = Vouching(settings), self.metrics.loading
        self.encodings = Encodings(settings, watch, vouching)
        self._loader = Loader(settings, self._ledger, self.encodings, vouching, watch)
        self._auditor = Auditor(sink, settings.audit_content, self._loader.provenances)
        self.registry = Registry(self._loader, self._ledger)
        self._dispatch = Dispatch(
            settings,
            self.guard,
            self.rates,
            self.metrics,
            self.registry,
            self.encodings,
            self._open,
        )
        self.available_encodings: list[str] = []  # at the start
        self.started_at = int(time.time())
        self._phase: Literal["starting", "ok", "draining"] = "starting"
        self._upkeep: asyncio.Task[None] | None = None

    async def start(self) -> None:
        await self.registry.start()
        self.available_encodings = await in_helper(self.encodings.available)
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
                for backend in (entry.backend for entry in busy if entry.backend):
                    backend.abort(Unavailable.shut_down())
            await asyncio.sleep(0.05)

    async def close(self) -> None:
        for entry in self.registry.entries:
            if entry.backend:
                await entry.backend.close()
        if self._upkeep:
            self._upkeep.cancel()
        for worker in self._loader.workers:
            worker.stop()
        self.depot.close()
        if self._sink:
            await self._sink.close()

    @property
    def status(self) -> str:
        if not all(worker.is_alive for worker in self._loader.workers):
            return "engine_dead"
        if any(w.current_step_s > self.settings.hung_after for w in self._loader.workers):
            return "engine_hung"
        if self._phase == "ok" and self._sink and self._sink.fault:
            return AUDIT_FAILED
        return self._phase

    def check_open(self) -> None:
        status = self.status
        if status == AUDIT_FAILED and self._sink:
            raise audit_failure(self._sink.fault)
        if status != "ok":
            raise Unavailable(
                f"The server takes no requests now (status: {status}). Try again shortly.",
                code=status,
            )

    def figures(self) -> ModelFigures:
        figures = {}
        for entry in self.registry.entries:
            name, backend = entry.card.name, entry.backend
            figures[name] = {"model_loaded": 0.0, "model_memory_bytes": 0.0}
            if backend:
                memory = self._ledger.held_by(name)
                figures[name] = backend.figures() | {
                    "model_loaded": 1,
                    "model_memory_bytes": memory,
                }
        return figures

    def has_live_requests(self, card: Card) -> bool:
        return self._dispatch.has_live_requests(card)

    def visible(self, caller: Caller) -> list[Entry]:
        """The models that the names on the caller's key resolve to."""
        allowed = {entry for name in caller.key.models for entry in self.registry.find_all(name)}
        return [entry for entry in self.registry.entries if entry in allowed]

    def find(self, caller: Caller, name: str | None, task: Task | None = None) -> Entry:
        """With no name, the first model that can do the task."""
        self.check_open()
        visible = self.visible(caller)
        suited = [entry for entry in visible if task is None or task in entry.card.tasks]
        entry = self.registry.find(name) if name else next(iter(suited), None)
        if name and entry not in visible:  # to a key that may not use it, a model does not exist
            raise NotFound(
                f"The model '{name[:200]}' is not served here. The models are: {_names(visible)}.",
                param="model",
                code="model_not_found",
            )
        if entry is None or entry not in suited:
            purpose = f"for {NOUN_OF[task]}" if task else "at all"
            problem = f"{entry.card.name} is not a model {purpose}. " if entry else ""
            cure = f"Use {_names(suited)}." if suited else f"This server has no model {purpose}."
            raise InvalidRequest(problem + cure, param="model")
        caller.model = entry.card.name
        return entry

    async def generate(self, caller: Caller, request: Request) -> Events:
        entry = self.find(caller, request.model, "generate")
        if isinstance(request.input, Chat):
            # With these two, a record has all that the prompt is made of.
            try:
                chat = await self._with_stored_files(caller, request.input)
            except GatewayError as error:
                await self._auditor.refuse(Audited(caller, entry.card, request), error)
            request = replace(request, input=replace(chat, now=chat.now or datetime.now()))
        events = self._dispatch.generate(caller, entry, request)
        events = self._auditor.watch(Audited(caller, entry.card, request), events)
        async with aclosing(events):
            async for event in events:
                yield event

    async def embed(self, caller: Caller, request: EmbeddingRequest) -> Embeddings:
        entry = self.find(caller, request.model, "embed")
        work = partial(self._dispatch.embed, caller, entry, request)
        return await self._auditor.run(Audited(caller, entry.card, request), work)

    async def rerank(self, caller: Caller, request: RerankRequest) -> Relevances:
        entry = self.find(caller, request.model, "rerank")
        work = partial(self._dispatch.rerank, caller, entry, request)
        return await self._auditor.run(Audited(caller, entry.card, request), work)

    def transcribe(self, caller: Caller, request: SpeechRequest) -> SpeechEvents:
        entry = self.find(caller, request.model, "transcribe")
        events = self._dispatch.transcribe(caller, entry, request)
        return self._auditor.watch(Audited(caller, entry.card, request), events)

    async def count(self, caller: Caller, card: Card, chat: Chat) -> int:
        """It takes no lease, so it never waits behind a model."""
        chat = await self.open_for_counting(caller, card, chat)

        def check_and_count() -> int:
            self.guard.check_counting(chat)
            return card.count(chat)

        return await in_helper(check_and_count)

    async def fits(self, caller: Caller, card: Card, chat: Chat, num_tokens: int) -> bool:
        try:
            chat = await self._open(caller, card, chat)
        except LimitExceeded:
            return False
        if card.settings.upstream:
            chat, num_tokens = without_images(chat), num_tokens - guess_image_tokens(chat)

        def check_and_count() -> bool:
            return self.guard.may_be_a_prompt(chat) and card.count(chat, num_tokens) <= num_tokens

        return await in_helper(check_and_count)

    async def open_for_counting(self, caller: Caller, card: Card, chat: Chat) -> Chat:
        chat = await self._open(caller, card, chat)
        if card.settings.upstream and chat.images:
            raise InvalidRequest(
                f"{card.name} is served by an upstream, and only that knows an image's tokens. "
                "Ask it for a reply of one token, and read the usage.",
                param="messages",
            )
        return chat

    async def _open(self, caller: Caller, card: Card, chat: Chat) -> Chat:
        """The chat with text and images in place of its files."""
        if not await caller.compute(lambda: chat.attachments):
            return chat
        await self.rates.admit_tokens(caller, 0)  # before it can start a decoder
        chat = await self._with_stored_files(caller, chat)
        others = [entry.card for entry in self.visible(caller)]
        return await self._attachments.open(caller, chat, card, others)

    async def _with_stored_files(self, caller: Caller, chat: Chat) -> Chat:
        if not await caller.compute(lambda: any(each.file_id for each in chat.attachments)):
            return chat
        await self.rates.admit_tokens(caller, 0)  # before it can read the disk
        return await with_stored_files(caller, chat, self.depot, self.room, self.settings.limits)

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(UPKEEP_EVERY_S)
            await self.registry.unload_expired()
            if self._sink:
                await self._sink.catch_up()


def _names(entries: list[Entry]) -> str:
    return ", ".join(entry.card.name for entry in entries) or "none"
