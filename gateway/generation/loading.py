"""Builds backends from models' settings, for the registry."""

import asyncio
import hashlib
import logging
import sys
from dataclasses import fields
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from adapters import machine
from adapters.checkpoint import Checkpoint
from adapters.options import LoadOptions
from adapters.runner import BLOCK_SIZE, Sampling
from adapters.tokenizers import Tokenizer
from gateway import __version__
from gateway.assets.encodings import Encodings
from gateway.assets.hardware import weight_bytes
from gateway.assets.models import find_model
from gateway.engine.engine import Engine
from gateway.engine.worker import Worker
from gateway.generation.backend import Backend, ModelInfo
from gateway.generation.embedding import is_embedder, load_embedder
from gateway.generation.local import CountingModel, LocalModel, overlay
from gateway.generation.places import Places
from gateway.generation.prompt import Prompter
from gateway.generation.sizing import (
    check_fit,
    pool_blocks,
    pool_estimate,
    warn_of_window,
    window_of,
)
from gateway.metrics import Metrics
from gateway.settings import ModelSettings, Settings
from gateway.settings.schema import Size
from gateway.settings.sources import read_text

log = logging.getLogger(__name__)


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
        if "adapters.devices" in sys.modules:  # or else no weights were ever loaded
            sys.modules["adapters.devices"].return_memory()

    def _tokenizer(self, model: ModelSettings) -> Tokenizer:
        folder = self._checkpoints[model.name].folder
        return Tokenizer(folder, _read_template(model), model.trust_remote_code)

    def _upstream(self, model: ModelSettings) -> Backend:
        from gateway.generation.upstream.model import UpstreamModel  # and an HTTP client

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
        from adapters import devices  # torch, which is slow to import and not always needed
        from adapters.loading import load_runner
        from adapters.sampling import sample

        checkpoint, limits = self._checkpoints[model.name], self._settings.limits
        tokenizer = front.tokenizer
        runner = load_runner(model.name, checkpoint, self._options(model))
        window = window_of(model, checkpoint)
        if self._settings.memory_budget and model.kv_memory is None:  # no more than it has room for
            model = replace(model, kv_memory=Size(self._pool_bytes[model.name]))
        num_blocks = pool_blocks(model, limits, runner, window, devices.free_memory(runner.device))
        runner.allocate(num_blocks)
        pool_tokens = num_blocks * BLOCK_SIZE
        if pool_tokens < window:
            log.warning(
                "%s: the KV pool holds %d tokens, so the window is lowered from %d to that. "
                "--kv-memory sets the pool's size.",
                *(model.name, pool_tokens, window),
            )
            window = pool_tokens

        self._pool_bytes[model.name] = pool_tokens * runner.kv_bytes_per_token
        size = machine.format_size(self._pool_bytes[model.name])
        details = f"{runner.precision} on {runner.device}, KV pool {size} ({pool_tokens:,} tokens)"
        defaults = overlay(Sampling(**checkpoint.sampling_defaults), model.defaults)
        identity = (
            __version__,
            checkpoint.digest(),
            tokenizer.digest(),
            runner.name,
            runner.precision,
            runner.arithmetic,
            defaults,
        )
        prompter = Prompter(
            model, limits, tokenizer, checkpoint, window, runner.vocab_size, front.prompter
        )
        return LocalModel(
            info=ModelInfo(
                name=model.name,
                kind="generation",
                window=window,
                runner=runner.name,
                details=details,
            ),
            tokenizer=tokenizer,
            prompter=prompter,
            engine=Engine(runner, sample, num_blocks, limits.max_running, model.drafts),
            worker=self._worker_for(runner.device),
            defaults=defaults,
            eos_ids=prompter.eos_ids,
            fingerprint="fp_" + hashlib.sha256(repr(identity).encode()).hexdigest()[:12],
            places=Places(model.name, limits.max_queue),
            gpu_memory=lambda: devices.gpu_memory(runner.device),
        )

    def _options(self, model: ModelSettings) -> LoadOptions:
        shared = (field.name for field in fields(LoadOptions) if field.name != "threads")
        threads = self._settings.threads or machine.cpu_count()
        return LoadOptions(threads, **{name: getattr(model, name) for name in shared})

    def _worker_for(self, device: str) -> Worker:
        if device not in self._workers:
            self._workers[device] = Worker(self._loop)
        return self._workers[device]


def _read_template(model: ModelSettings) -> str | None:
    template = model.chat_template
    if template is None or "{{" in template or "{%" in template:
        return template
    return read_text(Path(template))
