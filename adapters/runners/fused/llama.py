"""Which tensors of a Llama-shaped checkpoint make each of the core's matrices and vectors.

Those are named after the core's fields: `3.qkv`, `3.qkv.bias`, `3.mlp_gain`, `head`.
"""

from collections.abc import Container, Iterator

from adapters.checkpoint.tensors import Tensors
from adapters.runners.fused.geometry import Geometry
from adapters.runners.fused.source import Source, Stack

TIED_HEAD = "lm_head.weight"  # some checkpoints hold a copy of the embedding there


def llama_source(tensors: Tensors, geometry: Geometry) -> Source:
    stacks = dict(_model_stacks(geometry, tensors.shapes))
    return Source(tensors, geometry, stacks, lambda name: name == TIED_HEAD or "inv_freq" in name)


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
