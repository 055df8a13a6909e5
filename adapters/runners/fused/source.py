"""Which of a checkpoint's tensors make each of the core's matrices and vectors.

Those are named after the core's fields: `3.qkv`, `3.qkv.bias`, `3.mlp_gain`, `head`.
"""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adapters.errors import UnsuitedRunner
from adapters.runners.fused.geometry import Geometry
from adapters.runners.fused.tensors import Tensors, to_bfloat16, to_float32

LAYER_MATRICES = ("qkv", "out", "gate_up", "down")
TIED_HEAD = "lm_head.weight"  # some checkpoints hold a copy of the embedding there

Stack = dict[str, tuple[int, ...]]  # tensors that lie one below the other, and their shapes


class Source:
    """Checks names and shapes at once, since C would read past an end. Reads weights when asked."""

    def __init__(self, tensors: Tensors, geometry: Geometry) -> None:
        self.geometry, self._tensors = geometry, tensors
        self._stacks = dict(_model_stacks(geometry, tensors.shapes))
        self.was_rounded_from: str | None = None  # the format of any matrix that was not bfloat16

        wanted = {name: shape for stack in self._stacks.values() for name, shape in stack.items()}
        for name, shape in wanted.items():
            if name not in tensors.shapes:
                raise UnsuitedRunner(f"it has no weight named {name}")
            if tensors.shapes[name] != shape:
                raise UnsuitedRunner(f"{name} is {tensors.shapes[name]}, and not {shape}")
        # A weight that nothing takes belongs to a part of the model that the core would skip.
        for name in tensors.shapes:
            if name not in wanted and name != TIED_HEAD and "inv_freq" not in name:
                raise UnsuitedRunner(f"the core has no use for its weight {name}")

    def names(self, prefix: str = "") -> list[str]:
        return [name for name in self._stacks if name.startswith(prefix)]

    def shape(self, name: str) -> tuple[int, ...]:
        shapes = list(self._stacks[name].values())
        return (sum(shape[0] for shape in shapes), *shapes[0][1:])

    def vector(self, name: str) -> NDArray[np.float32]:
        return np.concatenate([to_float32(self._tensors.read(part)) for part in self._stacks[name]])

    def matrix(self, name: str) -> NDArray[np.uint16]:
        parts = [self._round(self._tensors.read(part)) for part in self._stacks[name]]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _round(self, tensor: NDArray[Any]) -> NDArray[np.uint16]:
        if tensor.dtype != np.uint16:
            self.was_rounded_from = tensor.dtype.name
        return to_bfloat16(tensor)


def _model_stacks(geometry: Geometry, present: Container[str]) -> Iterator[tuple[str, Stack]]:
    for index in range(len(geometry.windows)):
        for name, stack in _layer_stacks(geometry, f"model.layers.{index}", present):
            yield f"{index}.{name}", stack
    table = (geometry.vocab_size, geometry.width)
    yield "final_gain", {"model.norm.weight": (geometry.width,)}
    if geometry.ties_head:
        yield "head", {"model.embed_tokens.weight": table}
    else:
        yield "embedding", {"model.embed_tokens.weight": table}
        yield "head", {"lm_head.weight": table}


def _layer_stacks(
    geometry: Geometry, layer: str, present: Container[str]
) -> Iterator[tuple[str, Stack]]:
    width, mlp_width, attention = geometry.width, geometry.mlp_width, f"{layer}.self_attn"
    queries, keys = geometry.query_width, geometry.key_width
    yield "attention_gain", {f"{layer}.input_layernorm.weight": (width,)}
    yield "mlp_gain", {f"{layer}.post_attention_layernorm.weight": (width,)}
    if f"{attention}.q_norm.weight" in present:
        yield "query_gain", {f"{attention}.q_norm.weight": (geometry.head_width,)}
        yield "key_gain", {f"{attention}.k_norm.weight": (geometry.head_width,)}

    def linear(name: str, num_in: int, rows: dict[str, int]) -> Iterator[tuple[str, Stack]]:
        yield name, {f"{module}.weight": (num_out, num_in) for module, num_out in rows.items()}
        if f"{next(iter(rows))}.bias" in present:
            yield f"{name}.bias", {f"{module}.bias": (num_out,) for module, num_out in rows.items()}

    qkv = {f"{attention}.q_proj": queries, f"{attention}.k_proj": keys, f"{attention}.v_proj": keys}
    yield from linear("qkv", width, qkv)
    yield from linear("out", queries, {f"{attention}.o_proj": width})
    if f"{layer}.shared_mlp.input_linear.weight" in present:  # Granite 4
        yield from linear("gate_up", width, {f"{layer}.shared_mlp.input_linear": 2 * mlp_width})
        yield from linear("down", mlp_width, {f"{layer}.shared_mlp.output_linear": width})
    else:
        gate_up = {f"{layer}.mlp.gate_proj": mlp_width, f"{layer}.mlp.up_proj": mlp_width}
        yield from linear("gate_up", width, gate_up)
        yield from linear("down", mlp_width, {f"{layer}.mlp.down_proj": width})
