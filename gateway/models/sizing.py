"""Whether a model fits, how long its window is, and how large its KV pool."""

import logging

from msgspec.structs import replace

from adapters.checkpoint.config import Checkpoint
from adapters.runner import BLOCK_SIZE, Runner
from adapters.system import machine
from gateway.contract.errors import SettingsError
from gateway.engine.scheduler import blocks_for
from gateway.models.hardware import weight_bytes
from gateway.settings import Limits, ModelSettings

log = logging.getLogger(__name__)

POOL_WINDOWS = 4
POOL_TOKENS = 32_768
UNSTATED_WINDOW = 4096


def check_fit(model: ModelSettings, checkpoint: Checkpoint) -> None:
    """Before the load, which would end with the process killed and no word of why."""
    from adapters.system import devices  # torch

    if model.device_map or model.max_memory:
        return
    device = str(devices.pick_device(model.device))
    needed, free = weight_bytes(model, checkpoint.folder), devices.free_memory(device)
    if needed <= free:
        return
    formats = ("int8", "int4") if device == "cpu" else ("bnb-8bit", "bnb-4bit")
    sizes = {
        name: weight_bytes(replace(model, quantize=name), checkpoint.folder) for name in formats
    }
    options = [f"--quantize {name} ({machine.format_size(size)})" for name, size in sizes.items()]
    raise SettingsError(
        f"{model.name} does not fit: its weights need {machine.format_size(needed)} on {device}, "
        f"and {machine.format_size(free)} is free. The options: {', '.join(options)}; "
        "`max_memory` in its settings, which leaves the rest on the CPU or the disk and is slow; "
        "a smaller model; or an `upstream` server."
    )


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


def pool_blocks(
    model: ModelSettings, limits: Limits, runner: Runner, window: int, free_memory: int
) -> int:
    block_bytes = BLOCK_SIZE * runner.kv_bytes_per_token
    if model.kv_memory is None:
        # A GPU's memory is there for nothing else, so it gets a window for every place.
        has_gpu = runner.device.startswith("cuda")
        wanted = blocks_for(max(_wanted_tokens(window), has_gpu * limits.max_running * window))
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
