"""The CPU, GPU, memory and disk, against what the configured models need. For `doctor`."""

import os
import platform
import shutil
from collections.abc import Mapping

from adapters.checkpoint.config import Checkpoint
from adapters.system import machine
from adapters.system.machine import format_size
from gateway.contract.errors import AssetError
from gateway.models.drafter import Drafter
from gateway.models.ledger import Ledger
from gateway.models.needs import plan_memory
from gateway.models.quantising import cache_folder
from gateway.settings import Settings


def describe_cpu(settings: Settings) -> str:
    cores, flags = machine.cpu_count(), machine.cpu_flags()
    if settings.threads is not None and settings.threads > cores:
        raise AssetError(
            f"threads = {settings.threads}, but this process may use {cores} cores, and more "
            "threads than that slow it down. Lower the setting, or remove it."
        )
    if "sse2" in flags and "avx2" not in flags:
        raise AssetError(
            "This CPU has no AVX2, so models will be slow. In a virtual machine, set the CPU type "
            "to the host's."
        )
    notable = sorted(
        flags
        & {"avx2", "avx512f", "avx512_vnni", "asimddp", "i8mm", "sve", *machine.BFLOAT16_FLAGS}
    )
    return ", ".join([platform.machine(), f"{cores} cores", *notable])


def describe_cache(settings: Settings) -> str:
    folder = cache_folder(settings)
    nearest = next(filter(os.path.exists, [folder, *folder.parents]))  # the rest is made at need
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise AssetError(
            f"This user cannot write to {folder}, so a model that is not prepared there is "
            "quantised again at each load. Set cache_dir to a folder that can be written."
        )
    return f"{folder}, {format_size(shutil.disk_usage(nearest).free)} free"


def describe_memory(
    settings: Settings, checkpoints: Mapping[str, Checkpoint], drafters: Mapping[str, Drafter]
) -> str:
    """What a server that started now would plan, beside its own process."""
    ledger = Ledger(settings.memory_budget)
    plan_memory(ledger, settings, checkpoints, drafters)
    summary = "; ".join(_describe_one(ledger, memory) for memory in ledger.free)
    if any(ledger.peak(memory) > free for memory, free in ledger.free.items()):
        raise AssetError(
            f"The models do not fit ({summary}). Stop other programs, raise the container's "
            "limit, lower kv_memory, set memory_budget, or serve a smaller model."
        )
    return summary or f"cpu: 0 B needed, {format_size(machine.available_memory())} free"


def _describe_one(ledger: Ledger, memory: str) -> str:
    uses, peak = ledger.most_needed(memory), ledger.peak(memory)
    parts = ", ".join(f"{use} {format_size(size)}" for use, size in uses.items())
    turns = "; they take turns within memory_budget" if peak < uses.total() else ""
    free = format_size(ledger.free[memory])
    return f"{memory}: {format_size(peak)} needed, {free} free ({parts}{turns})"
