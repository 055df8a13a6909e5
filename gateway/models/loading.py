"""Builds backends from models' settings, for the registry."""

import asyncio
import sys
from dataclasses import fields
from functools import partial

from msgspec.structs import replace

from adapters.checkpoint.config import Checkpoint
from adapters.options import LoadOptions
from adapters.system import machine
from adapters.text.tokenizers import Tokenizer
from gateway.assets.find.encodings import Encodings
from gateway.assets.find.models import find_model
from gateway.contract.tasks import Backend, ModelInfo
from gateway.embedding.local import is_embedder, load_embedder
from gateway.engine.worker import Worker
from gateway.generation.local import CountingModel
from gateway.generation.prompt.prompter import Prompter
from gateway.models.hardware import weight_bytes
from gateway.models.sizing import check_fit, pool_estimate, warn_of_window, window_of
from gateway.service.metrics import Metrics
from gateway.settings import ModelSettings, Settings
from gateway.settings.schema import Size
from gateway.settings.sources import read_text


class Loader:
    """Make it on the event loop. Its methods block, and are called one at a time."""

    def __init__(self, settings: Settings, encodings: Encodings, metrics: Metrics) -> None:
        self._settings, self._encodings, self._metrics = settings, encodings, metrics
        for model in settings.models:
            metrics.expect_load("model", model.name)
        self._loop = asyncio.get_running_loop()
        self._checkpoints: dict[str, Checkpoint] = {}
        self._pool_bytes: dict[str, int] = {}  # estimated, and after a load known
        self._workers: dict[str, Worker] = {}  # by device

    @property
    def workers(self) -> list[Worker]:
        return list(self._workers.values())

    def check_assets(self) -> None:
        """Find everything that the settings name. A later load uses the version found now."""
        for model in (model for model in self._settings.models if model.has_files):
            weights = not (self._settings.count_only or model.upstream)
            folder = find_model(self._settings, model, weights=weights)
            self._checkpoints[model.name] = Checkpoint.read(folder)
        self._encodings.load_configured()

    def load_front(self, model: ModelSettings) -> Backend:
        if model.upstream:
            return self._upstream(model)
        checkpoint = self._checkpoints[model.name]
        tokenizer = self._tokenizer(model)
        if is_embedder(checkpoint):
            return self._embedder(replace(self._settings, count_only=True), model, tokenizer)
        warn_of_window(model, checkpoint)
        window, limits = window_of(model, checkpoint), self._settings.limits
        runner = "count-only" if self._settings.count_only else "not loaded"
        return CountingModel(
            info=ModelInfo(name=model.name, kind="generation", window=window, runner=runner),
            tokenizer=tokenizer,
            prompter=Prompter(model, limits, tokenizer, checkpoint, window, tokenizer.vocab_size),
        )

    def memory_needed(self, model: ModelSettings) -> int:
        if self._settings.count_only or model.upstream:
            return 0
        checkpoint = self._checkpoints[model.name]
        if model.name not in self._pool_bytes:
            self._pool_bytes[model.name] = (
                0 if is_embedder(checkpoint) else pool_estimate(model, checkpoint)
            )
        return weight_bytes(model, checkpoint.folder) + self._pool_bytes[model.name]

    def load(self, model: ModelSettings, front: Backend) -> Backend:
        if self._settings.count_only or model.upstream:
            return front
        with self._metrics.loading("model", model.name):
            check_fit(model, self._checkpoints[model.name])
            if isinstance(front, CountingModel):
                return self._generator(model, front)
            assert isinstance(front.tokenizer, Tokenizer)
            return self._embedder(self._settings, model, front.tokenizer)

    def return_memory(self) -> None:
        if "adapters.system.devices" in sys.modules:  # or else no weights were ever loaded
            sys.modules["adapters.system.devices"].return_memory()

    def _tokenizer(self, model: ModelSettings) -> Tokenizer:
        template = read_text(model.template_file) if model.template_file else model.chat_template
        return Tokenizer(self._checkpoints[model.name].folder, template, model.trust_remote_code)

    def _upstream(self, model: ModelSettings) -> Backend:
        from gateway.upstream.model import UpstreamModel  # and an HTTP client

        make = partial(UpstreamModel, model, self._settings.limits, self._encodings)
        if model.has_files:
            return make(
                self._tokenizer(model), model.max_context or self._checkpoints[model.name].window
            )
        return make(self._encodings.get(model.path) if model.tokenizer else None, model.max_context)

    def _embedder(self, settings: Settings, model: ModelSettings, tokenizer: Tokenizer) -> Backend:
        checkpoint, options = self._checkpoints[model.name], self._options(model)
        return load_embedder(
            settings, self._worker_for, self._encodings, model, checkpoint, tokenizer, options
        )

    def _generator(self, model: ModelSettings, front: CountingModel) -> Backend:
        from gateway.models.assembly import assemble  # torch, which some servers never need

        if self._settings.memory_budget and model.kv_memory is None:  # no more than it has room for
            model = replace(model, kv_memory=Size(self._pool_bytes[model.name]))
        checkpoint, options = self._checkpoints[model.name], self._options(model)
        loaded = assemble(
            model, self._settings.limits, checkpoint, options, front, self._worker_for
        )
        self._pool_bytes[model.name] = loaded.pool_bytes
        return loaded

    def _options(self, model: ModelSettings) -> LoadOptions:
        shared = (field.name for field in fields(LoadOptions) if field.name != "threads")
        threads = self._settings.threads or machine.cpu_count()
        return LoadOptions(threads, **{name: getattr(model, name) for name in shared})

    def _worker_for(self, device: str) -> Worker:
        if device not in self._workers:
            self._workers[device] = Worker(self._loop)
        return self._workers[device]
