"""The CPU, GPU and memory, against what the configured models need. For `doctor`."""

import math
import platform
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from adapters.checkpoint.config import Checkpoint
from adapters.system import machine
from adapters.system.machine import format_size
from gateway.assets.store.folders import read_tensors
from gateway.contract.errors import AssetError
from gateway.settings import ModelSettings, Settings

OVERHEAD = 700_000_000  # the process itself, with torch loaded
FLOATS = {"F64", "F32", "BF16", "F16"}
BYTES_A_WEIGHT = {"float32": 4, "bfloat16": 2, "float16": 2, "int8": 1.03, "int4": 0.62}
BYTES_A_WEIGHT |= {"bnb-8bit": 1.1, "bnb-4bit": 0.7}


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
    notable = sorted(flags & {"avx2", "avx512f", "sve", *machine.BFLOAT16_FLAGS})
    return ", ".join([platform.machine(), f"{cores} cores", *notable])


def describe_memory(models: Sequence[tuple[ModelSettings, Path]]) -> str:
    """A floor: the KV pool counts only where `kv_memory` sets it, as otherwise it adapts."""
    free = {"cpu": machine.available_memory()}  # before importing torch takes a part of it
    needed = Counter({"cpu": OVERHEAD if models else 0})
    for model, folder in models:
        if model.device_map or model.max_memory:  # they say where its weights go
            continue
        from adapters.system import devices

        device = str(devices.pick_device(model.device))
        memory = device if device.startswith("cuda") else "cpu"  # Apple's GPU shares the CPU's
        needed[memory] += weight_bytes(model, folder) + (model.kv_memory or 0)
        if memory not in free:
            free[memory] = devices.free_memory(memory)
    summary = "; ".join(
        f"{name}: {format_size(size)} needed, {format_size(free[name])} free"
        for name, size in needed.items()
    )
    if any(size > free[name] for name, size in needed.items()):
        raise AssetError(
            f"The models do not fit ({summary}). Stop other programs, raise the container's "
            "limit, lower kv_memory, or serve a smaller model."
        )
    return summary


def weight_bytes(model: ModelSettings, folder: Path) -> int:
    """Once loaded. On a CPU, 16-bit weights stay so even where the arithmetic is float32."""
    forced = BYTES_A_WEIGHT.get(model.quantize) or BYTES_A_WEIGHT.get(model.dtype)
    checkpoint, total = Checkpoint.read(folder), 0
    method = (checkpoint.config.get("quantization_config") or {}).get("quant_method")
    for path in checkpoint.weight_files:
        if path.suffix != ".safetensors":
            total += path.stat().st_size
            continue
        for tensor in read_tensors(path)[1]:
            if forced is not None and tensor.dtype in FLOATS:
                total += int(forced * math.prod(tensor.shape))
            elif method == "compressed-tensors" and tensor.dtype not in FLOATS:
                # transformers unpacks these to 16 bits, from 4 in an int32 or from 8.
                total += (16 if tensor.dtype == "I32" else 2) * math.prod(tensor.shape)
            else:
                total += tensor.data_offsets[1] - tensor.data_offsets[0]
    return total
