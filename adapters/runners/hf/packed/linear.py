"""Lays out a CPU model's weights once, in the order that the matrix kernels read them.

`F.linear` does that at every call, which for a few rows costs more than the product. The ops used
here are private to torch, so each is tried, and a layer stays as it is where none works.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

Product = Callable[[Tensor], Tensor]

FLOAT16_SPACING = 2.0**-24  # between the smallest float16 numbers


class PackedLinear(nn.Module):
    def __init__(self, product: Product, dtype: torch.dtype) -> None:
        super().__init__()
        self.product = product
        self.weight = torch.empty(0, dtype=dtype)  # some models ask a layer for its dtype

    def forward(self, x: Tensor) -> Tensor:
        return self.product(x)


def pack_weights(model: nn.Module, dtype: torch.dtype) -> None:
    """Make the model compute in `dtype`, a layer at a time, so that it is never held twice."""
    for parent in [module for module in model.modules() if any(module.children())]:
        for name, layer in list(parent.named_children()):
            if type(layer) in (nn.Linear, Conv1D) and (product := _pack(layer, dtype)):
                setattr(parent, name, PackedLinear(product, dtype))

    for module in model.modules():
        # A table that is only looked up in can stay narrow.
        is_scaled = type(module).__name__.endswith("ScaledWordEmbedding")  # as Gemma's are
        is_table = type(module) is nn.Embedding or (is_scaled and hasattr(module, "embed_scale"))
        stays_narrow = is_table and not _is_tied(module, model)
        widens = dtype == torch.float32 and not stays_narrow
        for weight in module.parameters(recurse=False):
            weight.data = _copy(weight, widens)
        for name, buffer in list(module.named_buffers(recurse=False)):
            setattr(module, name, _copy(buffer, widens))  # it is a view, which holds its base
        if stays_narrow and is_scaled:
            module.forward = partial(_look_up_scaled, module, dtype)
        elif stays_narrow:
            module.register_forward_hook(lambda _module, _ids, rows: rows.to(dtype))


def _copy(tensor: Tensor, widens: bool) -> Tensor:
    """Even in the same format, since that lets go of the mapped file and its resident pages."""
    dtype = torch.float32 if widens and tensor.is_floating_point() else tensor.dtype
    return tensor.data.to(dtype, copy=True)


def keeps_16_bits() -> bool:
    """Whether this CPU has a kernel for float32 arithmetic on 16-bit weights."""
    return torch.backends.quantized.engine in ("x86", "fbgemm")


def _look_up_scaled(table: Any, dtype: torch.dtype, ids: Tensor) -> Tensor:
    """The rows are widened before they are scaled, or the product would be rounded."""
    rows: Tensor = nn.functional.embedding(ids, table.weight).to(dtype) * table.embed_scale
    return rows


def _is_tied(embedding: nn.Module, model: nn.Module) -> bool:
    layers = (module for module in model.modules() if isinstance(module, nn.Linear))
    return any(layer.weight is embedding.weight for layer in layers)


def _pack(layer: nn.Module, dtype: torch.dtype) -> Product | None:
    assert isinstance(layer.weight, Tensor)
    weight = (layer.weight.T if isinstance(layer, Conv1D) else layer.weight).to(dtype).contiguous()
    bias = layer.bias.to(dtype, copy=True) if isinstance(layer.bias, Tensor) else None
    for packer in (_pack_narrow, _pack_onednn):
        try:
            if product := packer(weight, bias):
                product(weight[:1])
                return product
        except (RuntimeError, AttributeError):
            continue
    return None


def _pack_narrow(weight: Tensor, bias: Tensor | None) -> Product | None:
    """float32 arithmetic on weights kept in 16 bits, where that is all that they have."""
    if weight.dtype != torch.float32 or not keeps_16_bits():
        return None
    if any((rows - rows.half()).abs_().max() > FLOAT16_SPACING for rows in weight.split(256)):
        return None
    packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)
    multiply = torch.ops.quantized.linear_dynamic_fp16.default
    return lambda x: multiply(x, packed)


def _pack_onednn(weight: Tensor, bias: Tensor | None) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 16)
    multiply = torch.ops.mkldnn._linear_pointwise.default
    return lambda x: multiply(x, packed, bias, "none", [], "")
