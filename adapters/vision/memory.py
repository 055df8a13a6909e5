"""What a tower will take, from its config and its files' headers. It imports no torch."""

import math
from typing import Any

from adapters.checkpoint import wrappers
from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.header import read_tensors
from adapters.options import LoadOptions
from adapters.system import machine
from adapters.vision.files import image_settings, processor_folder

MAX_PATCHES = 16_384  # those of 2048 x 2048 pixels, for a tower that takes an image at any size
STREAMS = 10  # tensors of the tower's width that are alive at once, within a layer


def tiles_at_once(device: str) -> int:
    """One tile keeps a CPU's cores busy."""
    return 1 if device == "cpu" else 4


def tower_bytes(checkpoint: Checkpoint, options: LoadOptions, device: str) -> tuple[int, int]:
    """Of its weights as loaded, and of its scratch for a large image.

    The weights of a model that runs whole are counted with its text model's, as are pickled ones.
    """
    itemsize = _itemsize(checkpoint, options, device)
    files = (path for path in checkpoint.base_files if path.suffix == ".safetensors")
    count = sum(
        math.prod(tensor.shape)
        for path in files
        for name, tensor in read_tensors(path)[1].items()
        if wrappers.is_in_tower(name, wrappers.IMAGE_TOWERS)
    )
    weights = count * itemsize if wrappers.is_wrapper(checkpoint.config) else 0
    return weights, _scratch_numbers(checkpoint, device) * itemsize


def _itemsize(checkpoint: Checkpoint, options: LoadOptions, device: str) -> int:
    """As `devices.pick_dtype` will have it."""
    if options.dtype != "auto":
        return 4 if options.dtype == "float32" else 2
    widens = device == "cpu" and not machine.cpu_flags() & machine.BFLOAT16_FLAGS
    return 4 if widens or checkpoint.dtype == "float32" else 2


def _scratch_numbers(checkpoint: Checkpoint, device: str) -> int:
    vision = checkpoint.config.get("vision_config") or {}
    width = vision.get("embed_dim") or vision.get("hidden_size") or 1152
    inner = vision.get("intermediate_size") or 4 * width
    num_patches = _patches_at_once(checkpoint, vision, device)
    mask = num_patches**2 if checkpoint.config["model_type"] == "mistral3" else 0
    return int(num_patches * (STREAMS * width + 3 * inner) + mask)


def _patches_at_once(checkpoint: Checkpoint, vision: dict[str, Any], device: str) -> int:
    kind = checkpoint.config["model_type"]
    settings = image_settings(processor_folder(checkpoint))
    patch = vision.get("patch_size", 16)
    if kind.startswith("gemma4"):
        return int(9 * settings.get("max_soft_tokens", 280))
    if kind.startswith("qwen"):
        pixels = settings.get("max_pixels") or (settings.get("size") or {}).get("longest_edge")
        return int(min((pixels or math.inf) / patch**2, MAX_PATCHES))
    if not wrappers.is_wrapper(checkpoint.config):
        return MAX_PATCHES
    num_tiles = tiles_at_once(device) if kind in ("idefics3", "smolvlm") else 1
    return int(num_tiles * (vision.get("image_size", 1024) // patch) ** 2)
