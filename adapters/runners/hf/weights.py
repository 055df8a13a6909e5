"""Hands transformers the weights that we work out ourselves: FP8, MXFP4, and a merged LoRA.

Its own quantisers would fetch kernels from the Hub on a GPU, so it never learns of those formats.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adapters.checkpoint import quantized
from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.opening import open_tensors
from adapters.checkpoint.tensors import Tensors

FP4_SIZES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)  # a fourth bit is the sign


@dataclass(frozen=True)
class Deferred:
    """transformers reads `tensor[...]` when it wants a weight, so an unused one is never read."""

    read: Callable[[], Tensor]

    def __getitem__(self, index: Any) -> Tensor:
        return self.read()[index]


def state_dict(checkpoint: Checkpoint) -> dict[str, Deferred]:
    tensors = open_tensors(checkpoint)
    weights = {name: Deferred(partial(_read, tensors, name)) for name in tensors.shapes}
    if quantized.own_format(checkpoint) == "mxfp4":
        packed = [name.removesuffix("_blocks") for name in weights if name.endswith("_blocks")]
        for name in (name for name in packed if f"{name}_scales" in weights):
            del weights[f"{name}_blocks"], weights[f"{name}_scales"]
            weights[name] = Deferred(partial(_read_mxfp4, tensors, name))
    return weights


def _read(tensors: Tensors, name: str, index: int | None = None) -> Tensor:
    array = tensors.read(name, index)
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if array.dtype == np.uint16 else tensor


def _read_mxfp4(tensors: Tensors, name: str) -> Tensor:
    """(experts, inputs, outputs) in bfloat16, which holds each value exactly.

    16 bytes hold 32 of an output's weights, the low half of a byte first, and share a power of two.
    """
    num_experts, num_outputs, num_groups, num_bytes = tensors.shapes[f"{name}_blocks"]
    values = torch.tensor([*FP4_SIZES, *(-size for size in FP4_SIZES)], dtype=torch.float32)
    pairs = torch.stack([values.repeat(16), values.repeat_interleave(16)], dim=1)  # of each byte
    shape = (num_experts, 2 * num_bytes * num_groups, num_outputs)
    weights = torch.empty(shape, dtype=torch.bfloat16)
    for expert in range(num_experts):
        groups = pairs[_read(tensors, f"{name}_blocks", expert).int()].flatten(2)
        scales = (_read(tensors, f"{name}_scales", expert).float() - 127).exp2()
        weights[expert] = (groups * scales[..., None]).flatten(1).T
    return weights
