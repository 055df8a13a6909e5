"""Builds a backend from a model's settings."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path

from adapters import machine
from adapters.checkpoint import Checkpoint
from adapters.options import LoadOptions
from adapters.runner import BLOCK_SIZE, Runner, Sampling
from adapters.tokenizers import Tokenizer
from gateway import __version__
from gateway.assets.encodings import Encodings
from gateway.assets.models import find_model
from gateway.engine.engine import Engine
from gateway.engine.scheduler import blocks_for
from gateway.engine.worker import Worker
from gateway.errors import SettingsError
from gateway.generation.backend import Backend, ModelInfo
from gateway.generation.embedding import is_embedder, load_embedder
from gateway.generation.local import CountingModel, LocalModel, overlay
from gateway.generation.prompt import Prompter
from gateway.settings import ModelSettings, Settings
from gateway.settings.sources import read_text

log = logging.getLogger(__name__)

POOL_WINDOWS = 4
POOL_TOKENS = 32_768
UNSTATED_WINDOW = 4096


def load_backend(
    settings: Settings,
    worker_for: Callable[[str], Worker],
    encodings: Encodings,
    model: ModelSettings,
) -> Backend:
    """Blocks for as long as the load takes."""
    checkpoint = Checkpoint.read(find_model(settings, model, weights=not settings.count_only))
    tokenizer = Tokenizer(checkpoint.folder, _read_template(model), model.trust_remote_code)
    if is_embedder(checkpoint):
        options = load_options(settings, model)
        return load_embedder(settings, worker_for, encodings, model, checkpoint, tokenizer, options)
    if settings.count_only:
        return _load_counter(settings, model, checkpoint, tokenizer)
    return _load_generator(settings, worker_for, model, checkpoint, tokenizer)


def _load_counter(
    settings: Settings, model: ModelSettings, checkpoint: Checkpoint, tokenizer: Tokenizer
) -> Backend:
    window = window_of(model, checkpoint)
    return CountingModel(
        info=ModelInfo(name=model.name, kind="generation", window=window, runner="count-only"),
        tokenizer=tokenizer,
        prompter=Prompter(
            model, settings.limits, tokenizer, checkpoint, window, tokenizer.vocab_size
        ),
    )


def _load_generator(
    settings: Settings,
    worker_for: Callable[[str], Worker],
    model: ModelSettings,
    checkpoint: Checkpoint,
    tokenizer: Tokenizer,
) -> Backend:
    from adapters import devices  # torch, which takes a while and which some servers never need
    from adapters.loading import load_runner
    from adapters.sampling import sample

    runner = load_runner(model.name, checkpoint, load_options(settings, model))
    window = window_of(model, checkpoint)
    num_blocks = _pool_blocks(model, runner, window, devices.free_memory(runner.device))
    runner.allocate(num_blocks)
    pool_tokens = num_blocks * BLOCK_SIZE
    if pool_tokens < window:
        log.warning(
            "%s: the KV pool holds %d tokens, so the window is lowered from %d to that. "
            "--kv-memory sets the pool's size.",
            *(model.name, pool_tokens, window),
        )
        window = pool_tokens

    pool_size = machine.format_size(pool_tokens * runner.kv_bytes_per_token)
    details = f"{runner.precision} on {runner.device}, KV pool {pool_size} ({pool_tokens:,} tokens)"
    identity = f"{__version__} {checkpoint.digest()} {runner.name} {runner.arithmetic}"
    defaults = overlay(Sampling(**checkpoint.sampling_defaults), model.defaults)
    prompter = Prompter(model, settings.limits, tokenizer, checkpoint, window, runner.vocab_size)
    return LocalModel(
        info=ModelInfo(
            name=model.name, kind="generation", window=window, runner=runner.name, details=details
        ),
        tokenizer=tokenizer,
        prompter=prompter,
        engine=Engine(runner, sample, num_blocks, settings.limits.max_running, model.drafts),
        worker=worker_for(runner.device),
        defaults=defaults,
        eos_ids=prompter.eos_ids,
        fingerprint=_fingerprint(f"{identity} {defaults} {tokenizer.digest()}"),
        max_queue=settings.limits.max_queue,
    )


def load_options(settings: Settings, model: ModelSettings) -> LoadOptions:
    return LoadOptions(
        threads=settings.threads or machine.cpu_count(),
        device=model.device,
        dtype=model.dtype,
        runner=model.runner,
        quantize=model.quantize,
        instruction_set=model.instruction_set,
        trust_remote_code=model.trust_remote_code,
        allow_pickle=model.allow_pickle,
    )


def window_of(model: ModelSettings, checkpoint: Checkpoint) -> int:
    own, wanted = checkpoint.window, model.max_context
    if own is None and wanted is None:
        log.warning(
            "%s states no window; using %d. --max-context sets it.", model.name, UNSTATED_WINDOW
        )
    if own and wanted and wanted > own:
        log.warning("%s: its window is %d, and max_context cannot raise it.", model.name, own)
    return min(filter(None, (own, wanted)), default=UNSTATED_WINDOW)


def _pool_blocks(model: ModelSettings, runner: Runner, window: int, free_memory: int) -> int:
    block_bytes = BLOCK_SIZE * runner.kv_bytes_per_token
    if model.kv_memory is None:
        wanted = blocks_for(max(POOL_WINDOWS * window, POOL_TOKENS))
        num_blocks = min(wanted, free_memory // 2 // block_bytes)
    elif model.kv_memory > free_memory:
        raise SettingsError(
            f"{model.name}: kv_memory is {machine.format_size(model.kv_memory)}, and only "
            f"{machine.format_size(free_memory)} is free. Lower it, or leave it unset."
        )
    else:
        num_blocks = model.kv_memory // block_bytes
    if num_blocks == 0:
        raise SettingsError(
            f"{model.name}: the KV pool has no room for one block of {BLOCK_SIZE} tokens "
            f"({machine.format_size(block_bytes)}). Raise --kv-memory, as in 1GB, or free memory."
        )
    return num_blocks


def _read_template(model: ModelSettings) -> str | None:
    template = model.chat_template
    if template is None or "{{" in template or "{%" in template:
        return template
    return read_text(Path(template))


def _fingerprint(identity: str) -> str:
    return "fp_" + hashlib.sha256(identity.encode()).hexdigest()[:12]
