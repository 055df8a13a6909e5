"""Gemma 2, 3 and 4. Most layers slide, and each part of a layer has a norm on both sides."""

import math
from dataclasses import replace
from typing import Any

from adapters.checkpoint.gemma_heads import GEMMA3_VOCAB_SIZE, USUAL_HEADS, own_sizes
from adapters.errors import UnsuitedRunner
from adapters.runners.fused.families.family import (
    FULL,
    SLIDING,
    ExpertNames,
    Family,
    Names,
    full_in_every,
    make_geometry,
    read_attention,
    read_layer_types,
    window_of,
)
from adapters.runners.fused.families.rope import ORIGINAL, Config, read_rope
from adapters.runners.fused.geometry import Attention, Experts, Gate, Geometry, Layer


def _gemma(config: Config, layers: list[Layer], **own: Any) -> Geometry:
    return make_geometry(
        config,
        layers,
        gate=Gate("tanh_gelu"),
        embedding_scale=math.sqrt(config["hidden_size"]),
        logit_cap=config.get("final_logit_softcapping") or 0,
        **own,
    )


def _read_gemma2(config: Config) -> Geometry:
    scale, cap = 1 / math.sqrt(config["query_pre_attn_scalar"]), config["attn_logit_softcapping"]
    attention = read_attention(config, scale=scale, cap=cap or 0)
    layers = [
        Layer(replace(attention, window=window_of(config, each)), config["intermediate_size"])
        for each in read_layer_types(config, {FULL, SLIDING}, full_in_every(2, SLIDING))
    ]
    return _gemma(config, layers)


def _read_gemma3(config: Config) -> Geometry:
    stated = config.get("rope_parameters") or {}
    scale = 1 / math.sqrt(config["query_pre_attn_scalar"])
    older = {
        FULL: {"rope_theta": config.get("rope_theta", 1e6)},
        SLIDING: {"rope_theta": config.get("rope_local_base_freq", 1e4)},
    }
    attentions = {}
    for each in (FULL, SLIDING):
        parameters = (
            {ORIGINAL: config["max_position_embeddings"]} | older[each] | (stated.get(each) or {})
        )
        if each == FULL:
            parameters |= config.get("rope_scaling") or {}
        rope = read_rope(parameters, config["head_dim"])
        attentions[each] = read_attention(
            config, scale=scale, rope=rope, window=window_of(config, each)
        )
    usual = full_in_every(config.get("sliding_window_pattern", 6), SLIDING)
    types = read_layer_types(config, {FULL, SLIDING}, usual)
    return _gemma(config, [Layer(attentions[each], config["intermediate_size"]) for each in types])


def _sizes_of_type(config: Config, types: list[str], layer_type: str) -> Config:
    """The core needs all of Gemma 4's layers of one type to have the same heads."""
    of_layers = zip(own_sizes(config, types), types, strict=True)
    first, *rest = (sizes for sizes, each in of_layers if each == layer_type)
    if any(each != first for each in rest) or first.keys() - {"head_dim", "num_key_value_heads"}:
        raise UnsuitedRunner("the core lacks its per_layer_config")
    return first


def _read_gemma4_attention(config: Config, layer_type: str) -> Attention:
    return read_attention(
        config,
        scale=1,
        rope=read_rope(config["rope_parameters"][layer_type], config["head_dim"]),
        window=window_of(config, layer_type),
        normalises_values=True,
        keys_are_values=config["attention_k_eq_v"] and layer_type == FULL,
    )


def _read_gemma4(config: Config) -> Geometry:
    if config.get("use_bidirectional_attention") == "all":
        raise UnsuitedRunner("its tokens see those that follow them")
    types = [*read_layer_types(config, {FULL, SLIDING}, full_in_every(6, SLIDING))[:-1], FULL]
    attentions = {
        each: _read_gemma4_attention(config | _sizes_of_type(config, types, each), each)
        for each in set(types)
    }
    experts = None
    if config["enable_moe_block"]:
        experts = Experts(
            config["num_experts"], config["top_k_experts"], config["moe_intermediate_size"]
        )

    # The last layers make no keys and values. Each reads those of the last of its type that does.
    num_owners, width = len(types) - config["num_kv_shared_layers"], config["intermediate_size"]
    lenders = {each: index for index, each in enumerate(types[:num_owners])}
    layers = [Layer(attentions[each], width, experts) for each in types[:num_owners]]
    for each in types[num_owners:]:
        borrower = replace(attentions[each], lender=lenders[each])
        layers.append(
            Layer(borrower, 2 * width if config["use_double_wide_mlp"] else width, experts)
        )
    return _gemma(config, layers, reminder_width=config["hidden_size_per_layer_input"] or 0)


USUAL = USUAL_HEADS | {"rms_norm_eps": 1e-6, "tie_word_embeddings": True}
OLDER = USUAL | {"query_pre_attn_scalar": 256, "sliding_window": 4096}
GEMMA4_DEFAULTS = USUAL | {
    "sliding_window": 512,
    "hidden_size_per_layer_input": 256,
    "num_kv_shared_layers": 0,
    "attention_k_eq_v": False,
    "enable_moe_block": False,
    "use_double_wide_mlp": False,
}
GELU: Config = {"hidden_activation": "gelu_pytorch_tanh"}

GEMMA2 = Names(
    norms_add_one=True,
    mixer_post_norm="post_attention_layernorm",
    feed_norm="pre_feedforward_layernorm",
    feed_post_norm="post_feedforward_layernorm",
)
GEMMA3 = replace(GEMMA2, head_norms=("self_attn.q_norm", "self_attn.k_norm"))
GEMMA4 = replace(
    GEMMA3,
    norms_add_one=False,
    stream_scale="layer_scalar",
    experts=(ExpertNames("router.proj", ("experts.gate_up_proj",), "experts.down_proj"),),
    has_parallel_norms=True,
)

FAMILIES = {
    "gemma2": Family(
        _read_gemma2,
        OLDER | {"rope_theta": 1e4, "attn_logit_softcapping": 50, "final_logit_softcapping": 30},
        GEMMA2,
        GELU | {"use_bidirectional_attention": False},
    ),
    "gemma3_text": Family(
        _read_gemma3,
        OLDER | {"vocab_size": GEMMA3_VOCAB_SIZE, "max_position_embeddings": 131_072},
        GEMMA3,
        GELU | {"use_bidirectional_attention": False, "attn_logit_softcapping": None},
    ),
    "gemma4_text": Family(_read_gemma4, GEMMA4_DEFAULTS, GEMMA4, GELU),
}
