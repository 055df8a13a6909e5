"""Which device and number format torch computes in."""

from importlib.metadata import version

import torch

from adapters.errors import LoadError
from adapters.system import machine


def pick_device(name: str) -> torch.device:
    present = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if name == "auto":
        return torch.device(next(kind for kind, there in present.items() if there))
    kind, _, index = name.partition(":")
    if kind not in present or (index and not (kind == "cuda" and index.isdigit())):
        raise LoadError(f"Unknown device '{name}'. Use auto, cpu, cuda, cuda:N or mps.")
    if not present[kind] or (index and int(index) >= torch.cuda.device_count()):
        raise LoadError(
            f"torch {torch.__version__} sees no device '{name}'. "
            "Check the driver and that this build of torch supports it, or use --device cpu."
        )
    return torch.device(name)


def pick_dtype(name: str, stored: torch.dtype, device: torch.device) -> torch.dtype:
    """`auto` keeps the checkpoint's own format where the device computes in it."""
    if name != "auto":
        return dtype_named(name)
    if device.type == "cpu":
        has_bfloat16 = bool(machine.cpu_flags() & machine.BFLOAT16_FLAGS)
        return torch.bfloat16 if has_bfloat16 and stored != torch.float32 else torch.float32
    if device.type == "cuda" and stored == torch.bfloat16:
        # Not float16 in its place: some models overflow there.
        return stored if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    return stored


def dtype_named(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def describe_arithmetic(device: torch.device, dtype: torch.dtype) -> str:
    on_gpu = device.type == "cuda"
    chip = torch.cuda.get_device_name(device) if on_gpu else torch.backends.cpu.get_cpu_capability()
    return f"torch {torch.__version__}, transformers {version('transformers')}, {chip}, {dtype}"
