"""Reads the cards of the models that the settings name, and loads their backends."""

import asyncio
import logging

from adapters.checkpoint.config import Checkpoint
from adapters.options import LoadOptions
from adapters.system import placement
from adapters.system.machine import format_size
from adapters.system.threads import Threads
from adapters.text.tokenizers import Tokenizer
from gateway.assets.find.encodings import Encodings, Watch
from gateway.assets.find.models import locate
from gateway.assets.find.places import Found
from gateway.assets.find.vouching import Vouching
from gateway.assets.store import holds
from gateway.audit.record import Provenance
from gateway.contract.errors import AssetError, GatewayError
from gateway.contract.tasks import Backend
from gateway.engine.worker import Worker
from gateway.models.card import Card, local_card, upstream_card
from gateway.models.drafter import Drafter
from gateway.models.ledger import Ledger
from gateway.models.needs import drafter_of, load_options, plan_memory
from gateway.models.provenance import local_provenance, upstream_provenance
from gateway.settings import ModelSettings, Settings

log = logging.getLogger(__name__)


class Weightless:
    """The backend of a local model on a server that only counts. It does no task."""

    runner = "count-only"
    details = ""

    def __init__(self) -> None:
        self.fingerprint_parts: dict[str, str] = {}

    def figures(self) -> dict[str, float]:
        return {}

    def abort(self, error: GatewayError) -> None:
        """Nothing runs."""

    async def close(self) -> None:
        """Nothing is held."""


class Loader:
    """Make it on the event loop. Its methods block, and are called one at a time."""

    def __init__(
        self,
        settings: Settings,
        ledger: Ledger,
        encodings: Encodings,
        vouching: Vouching,
        watch: Watch,
    ) -> None:
        """`watch("model", name)` wraps each load of weights."""
        self._settings, self._ledger = settings, ledger
        self._encodings, self._vouching, self._watch = encodings, vouching, watch
        self.provenances: dict[str, Provenance] = {}  # with an audit log, of each model's last load
        self._loop = asyncio.get_running_loop()
        self._threads = Threads(settings.threads)
        self._found: dict[str, Found] = {}
        self._checkpoints: dict[str, Checkpoint] = {}
        self._drafters: dict[str, Drafter] = {}  # by the name of their model
        self._workers: dict[str, Worker] = {}  # by device

    @property
    def workers(self) -> list[Worker]:
        return list(self._workers.values())

    def read_cards(self) -> list[Card]:
        """All of them, so that a typing mistake in the last does not wait behind a load."""
        self._find_assets()
        plan_memory(self._ledger, self._settings, self._checkpoints, self._drafters)
        for memory, free in self._ledger.free.items():
            if (peak := self._ledger.peak(memory)) > free:
                log.warning(
                    "The models can take %s on %s at once, and %s is free. Lower kv_memory, or "
                    "set memory_budget so that they take turns.",
                    *(format_size(peak), memory, format_size(free)),
                )
        cards = list(map(self._read_card, self._settings.models))
        for card in (card for card in cards if card.name in self._drafters):
            assert isinstance(card.tokenizer, Tokenizer)
            self._drafters[card.name].check_vocabulary(card.tokenizer)
        return cards

    def load(self, card: Card) -> Backend:
        if card.settings.upstream:
            from gateway.upstream.model import UpstreamModel  # and an HTTP client

            assert card.counter is not None
            upstream = UpstreamModel(
                card.settings,
                card.window,
                card.tokenizer,
                card.counter,
                self._settings.ping_interval,
                self._settings.limits.decode_timeout,
            )
            self.provenances[card.name] = upstream_provenance(card, upstream)
            return upstream
        if card.need is None:
            return Weightless()

        from gateway.models import assembly  # a server that only counts never needs it

        checkpoint, footprint = self._checkpoints[card.name], card.need.footprint
        options = load_options(self._settings, card.settings, checkpoint)
        found, drafter = self._found[card.name], self._drafters.get(card.name)
        with self._watch("model", card.name):
            for needed in [checkpoint, drafter.checkpoint] if drafter else [checkpoint]:
                _check_still_there(needed)
            assembly.check_fit(card.name, card.need, checkpoint, options)
            for part in [found, drafter.found] if drafter else [found]:
                self._vouching.check_files(part)
            self._threads.lend(footprint.has_own_team)
            worker = self._worker_for(footprint.device)
            backend = self._assemble(card, checkpoint, options, worker)
            if self._settings.audit_log:
                provenance = local_provenance(card, found, checkpoint, options, backend)
                self.provenances[card.name] = provenance
            return backend

    def return_memory(self) -> None:
        placement.return_memory()

    def _assemble(
        self, card: Card, checkpoint: Checkpoint, options: LoadOptions, worker: Worker
    ) -> Backend:
        from gateway.models import assembly, rerankers

        limits, drafter = self._settings.limits, self._drafters.get(card.name)
        if "transcribe" in card.tasks:
            from gateway.models.speech import assemble_transcriber  # and torch

            return assemble_transcriber(card, checkpoint, options, worker, limits)
        if "embed" in card.tasks:
            return assembly.assemble_embedder(card, checkpoint, options, worker)
        if "generate" not in card.tasks:
            return rerankers.assemble_reranker(card, checkpoint, options, worker)
        generator = assembly.assemble_generator(
            card, checkpoint, options, drafter, worker, self._ledger, limits
        )
        if "rerank" in card.tasks:
            return rerankers.with_ranking(generator, card, checkpoint)
        return generator

    def _read_card(self, model: ModelSettings) -> Card:
        if model.upstream:
            return upstream_card(model, self._checkpoints.get(model.name), self._encodings)
        checkpoint = self._checkpoints[model.name]
        options = load_options(self._settings, model, checkpoint)
        return local_card(model, checkpoint, options, self._ledger.allotments.get(model.name))

    def _find_assets(self) -> None:
        """A later load uses the version that is found now, so the store is told to keep it."""
        for model in (model for model in self._settings.models if model.has_files):
            weights = not (self._settings.count_only or model.upstream)
            found = self._found[model.name] = locate(self._settings, model, weights=weights)
            self._vouching.check_model(found)
            checkpoint = self._checkpoints[model.name] = found.read_checkpoint()
            if not weights:
                continue
            _hold(found)
            if drafter := drafter_of(self._settings, model, checkpoint):
                self._vouching.check_model(drafter.found)
                _hold(drafter.found)
                self._drafters[model.name] = drafter
        self._encodings.load_configured()

    def _worker_for(self, device: str) -> Worker:
        if device not in self._workers:
            self._workers[device] = Worker(self._loop, self._threads.lend)
        return self._workers[device]


def _check_still_there(checkpoint: Checkpoint) -> None:
    lora = checkpoint.lora
    for folder in (lora.adapter, lora.base) if lora else (checkpoint.folder,):
        if not folder.is_dir():
            raise AssetError(
                f"{folder} was there when the server started, and is gone. "
                "Put it back, or restart the server to look for the model again."
            )


def _hold(found: Found) -> None:
    for part in found.parts:
        if part.manifest:
            holds.hold(part.folder.parent)
