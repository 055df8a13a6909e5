"""Puts a local model together: its runner, its pool, its engine. Importing this imports torch."""

import hashlib
import logging
from collections.abc import Callable

from adapters.checkpoint.config import Checkpoint
from adapters.options import LoadOptions
from adapters.runner import BLOCK_SIZE, Sampling
from adapters.runners.loading import load_runner
from adapters.sampling.sampler import sample
from adapters.system import devices
from adapters.system.machine import format_size
from gateway import __version__
from gateway.contract.tasks import ModelInfo
from gateway.engine.engine import Engine
from gateway.engine.worker import Worker
from gateway.generation.local import CountingModel, LocalModel, overlay
from gateway.generation.prompt.prompter import Prompter
from gateway.models.sizing import pool_blocks, window_of
from gateway.service.places import Places
from gateway.settings import Limits, ModelSettings

log = logging.getLogger(__name__)


def assemble(
    model: ModelSettings,
    limits: Limits,
    checkpoint: Checkpoint,
    options: LoadOptions,
    front: CountingModel,
    worker_for: Callable[[str], Worker],
) -> LocalModel:
    name, tokenizer, window = model.name, front.tokenizer, window_of(model, checkpoint)
    runner = load_runner(name, checkpoint, options)
    num_blocks = pool_blocks(model, limits, runner, window, devices.free_memory(runner.device))
    runner.allocate(num_blocks)
    pool_tokens = num_blocks * BLOCK_SIZE
    pool_bytes = pool_tokens * runner.kv_bytes_per_token
    if pool_tokens < window:
        log.warning(
            "%s: the KV pool holds %d tokens, so the window is lowered from %d to that. "
            "--kv-memory sets the pool's size.",
            *(name, pool_tokens, window),
        )
        window = pool_tokens

    pool = f"KV pool {format_size(pool_bytes)} ({pool_tokens:,} tokens)"
    details = f"{runner.precision} on {runner.device}, {pool}"
    defaults = overlay(Sampling(**checkpoint.sampling_defaults), model.defaults)
    # All that may change the output of a request.
    identity = f"{__version__} {checkpoint.digest()} {tokenizer.digest()} {defaults}"
    identity += f" {runner.name} {runner.precision} {runner.arithmetic}"
    prompter = Prompter(
        model, limits, tokenizer, checkpoint, window, runner.vocab_size, front.prompter
    )
    return LocalModel(
        info=ModelInfo(
            name=name, kind="generation", window=window, runner=runner.name, details=details
        ),
        tokenizer=tokenizer,
        prompter=prompter,
        engine=Engine(runner, sample, num_blocks, limits.max_running, model.drafts),
        worker=worker_for(runner.device),
        defaults=defaults,
        fingerprint="fp_" + hashlib.sha256(identity.encode()).hexdigest()[:12],
        places=Places(name, limits.max_queue),
        pool_bytes=pool_bytes,
        gpu_memory=lambda: devices.gpu_memory(runner.device),
    )
