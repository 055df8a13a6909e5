"""What a model that generates will take on `packed` or `sequential`, with no weight read."""

from dataclasses import replace

import torch

from adapters.checkpoint import sizes, towers
from adapters.checkpoint.config import Checkpoint
from adapters.errors import LoadError
from adapters.options import LoadOptions
from adapters.runners.hf import classes
from adapters.runners.hf.packed.linear import keeps_16_bits
from adapters.runners.hf.packed.runner import check_suited, packs_weights
from adapters.system import devices


def foresee_bytes(checkpoint: Checkpoint, options: LoadOptions) -> tuple[int, int]:
    """Of its weights, and of a token's keys and values."""
    device, stored = devices.pick_device(options.device), devices.dtype_named(checkpoint.dtype)
    dtype = devices.pick_dtype(options.dtype, stored, device)
    packs = packs_weights(checkpoint, options, device) and _goes_to_packed(checkpoint, options)
    narrows = packs and dtype == torch.float32 and keeps_16_bits()
    weights = sizes.torch_weight_bytes(
        checkpoint, options, sizes.Holding(dtype.itemsize, packs, narrows)
    )
    if towers.runs_whole(checkpoint, options):  # LLaVA's config leaves out the usual sizes
        checkpoint = replace(checkpoint, config=classes.load_config(checkpoint, options).to_dict())
    return weights, sizes.kv_numbers_per_token(checkpoint) * dtype.itemsize


def _goes_to_packed(checkpoint: Checkpoint, options: LoadOptions) -> bool:
    if options.runner == "sequential":
        return False
    try:
        check_suited(checkpoint, options)
    except LoadError:  # the load will say why
        return False
    return True
