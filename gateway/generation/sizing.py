"""How long a model's window is, and how large its KV pool."""

import logging

from adapters import machine
from adapters.checkpoint import Checkpoint
from adapters.runner import BLOCK_SIZE, Runner
from gateway.engine.scheduler import blocks_for
from gateway.errors import SettingsError
from gateway.settings import ModelSettings

log = logging.getLogger(__name__)

POOL_WINDOWS = 4
POOL_TOKENS = 32_768
UNSTATED_WINDOW = 4096


def window_of(model: ModelSettings, checkpoint: Checkpoint) -> int:
    return min(filter(None, (checkpoint.window, model.max_context)), default=UNSTATED_WINDOW)


def warn_of_window(model: ModelSettings, checkpoint: Checkpoint) -> None:
    own, wanted = checkpoint.window, model.max_context
    if own is None and wanted is None:
        log.warning(
            "%s states no window; using %d. --max-context sets it.", model.name, UNSTATED_WINDOW
        )
    if own and wanted and wanted > own:
        log.warning("%s: its window is %d, and max_context cannot raise it.", model.name, own)


def pool_blocks(model: ModelSettings, runner: Runner, window: int, free_memory: int) -> int:
    block_bytes = BLOCK_SIZE * runner.kv_bytes_per_token
    if model.kv_memory is None:
        wanted = blocks_for(_wanted_tokens(window))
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


def pool_estimate(model: ModelSettings, checkpoint: Checkpoint) -> int:
    """The bytes of the full pool, from the config alone."""
    if model.kv_memory is not None:
        return model.kv_memory
    is_wide = "float32" in (model.dtype, checkpoint.dtype)
    token_bytes = checkpoint.kv_numbers_per_token * (4 if is_wide else 2)
    wanted = _wanted_tokens(window_of(model, checkpoint)) * token_bytes
    return min(wanted, machine.available_memory() // 2)


def _wanted_tokens(window: int) -> int:
    return max(POOL_WINDOWS * window, POOL_TOKENS)
