"""Which device a model goes to, and its memory there. torch is imported only to ask about a GPU."""

import gc
import sys
from importlib.metadata import version
from pathlib import Path

from adapters.system import machine

# Under /dev, how Linux reaches NVIDIA's cards and Jetsons, AMD's cards, and any card under WSL.
GPU_NODES = ("nvidia*", "nvgpu", "nvhost-gpu", "kfd", "dxg")


def choose_device(setting: str) -> str:
    """Gives "cpu", "mps" or "cuda:N". Raises LoadError for a device that is not there."""
    if setting == "cpu" or (setting == "auto" and not may_have_gpu()):
        return "cpu"
    from adapters.system.devices import pick_device

    device = pick_device(setting)
    return f"cuda:{device.index or 0}" if device.type == "cuda" else device.type


def may_have_gpu(nodes: Path = Path("/dev")) -> bool:
    if version("torch").endswith("+cpu"):
        return False
    return sys.platform != "linux" or any(any(nodes.glob(pattern)) for pattern in GPU_NODES)


def free_memory(device: str) -> int:
    if not device.startswith("cuda"):
        return machine.available_memory()
    import torch

    return int(torch.cuda.mem_get_info(device)[0])


def gpu_memory(device: str) -> int | None:
    """What torch holds there."""
    if not device.startswith("cuda"):
        return None
    import torch

    return torch.cuda.memory_reserved(device)


def return_memory() -> None:
    """Hand freed memory back to the system; the allocators would keep it."""
    gc.unfreeze()  # a server freezes what it has at its start, models included
    gc.collect()
    if "torch" in sys.modules:
        import torch

        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
    machine.trim_heap()
