"""Qwen2, Qwen3 and Qwen3.5, their mixtures of experts, and the text models of Qwen-VL."""

from dataclasses import replace

from adapters.runners.fused.families.family import (
    FULL,
    LINEAR,
    SLIDING,
    Family,
    Names,
    full_in_every,
    make_geometry,
    read_attention,
    read_layer_types,
    window_of,
)
from adapters.runners.fused.families.rope import Config, read_rope, rope_parameters
from adapters.runners.fused.geometry import Attention, Experts, Geometry, Layer, Recurrence


def _read_dense(config: Config) -> Geometry:
    attention, first = read_attention(config), config.get("max_window_layers", 0)
    sliding = (
        replace(attention, window=window_of(config))
        if config.get("use_sliding_window")
        else attention
    )
    types = read_layer_types(config, {FULL, SLIDING}, lambda i: SLIDING if i >= first else FULL)
    layers = [
        Layer(sliding if each == SLIDING else attention, config["intermediate_size"])
        for each in types
    ]
    return make_geometry(config, layers)


def _sparse_layer(config: Config, mixer: Attention | Recurrence, renormalises: bool) -> Layer:
    count = config.get("num_local_experts") or config["num_experts"]
    experts = Experts(
        count, config["num_experts_per_tok"], config["moe_intermediate_size"], renormalises
    )
    return Layer(mixer, config.get("shared_expert_intermediate_size") or 0, experts)


def _read_sparse(config: Config) -> Geometry:
    attention, dense_ones = read_attention(config), config.get("mlp_only_layers") or ()
    layers = [
        Layer(attention, config["intermediate_size"])
        if index in dense_ones or (index + 1) % config["decoder_sparse_step"]
        else _sparse_layer(config, attention, config.get("norm_topk_prob", True))
        for index in range(config["num_hidden_layers"])
    ]
    return make_geometry(config, layers)


def _hybrid_mixers(config: Config) -> list[Attention | Recurrence]:
    rope = read_rope(rope_parameters(config), config["head_dim"], may_be_partial=True)
    attention = read_attention(config, rope=rope, is_gated=True)
    delta_net = Recurrence(
        "delta_net",
        num_taps=config["linear_conv_kernel_dim"],
        mixed_width=config["linear_num_value_heads"] * config["linear_value_head_dim"],
        num_heads=config["linear_num_value_heads"],
        num_key_heads=config["linear_num_key_heads"],
        key_width=config["linear_key_head_dim"],
    )
    usual = full_in_every(config.get("full_attention_interval", 4), LINEAR)
    types = read_layer_types(config, {FULL, LINEAR}, usual)
    return [delta_net if each == LINEAR else attention for each in types]


def _read_hybrid(config: Config) -> Geometry:
    layers = [Layer(mixer, config["intermediate_size"]) for mixer in _hybrid_mixers(config)]
    return make_geometry(config, layers)


def _read_sparse_hybrid(config: Config) -> Geometry:
    layers = [_sparse_layer(config, mixer, True) for mixer in _hybrid_mixers(config)]
    return make_geometry(config, layers)


USUAL = {"rms_norm_eps": 1e-6, "rope_theta": 1e4}
DENSE = USUAL | {"tie_word_embeddings": False, "sliding_window": 4096, "max_window_layers": 28}
SPARSE = USUAL | {"tie_word_embeddings": False, "decoder_sparse_step": 1, "norm_topk_prob": False}
HYBRID = USUAL | {"tie_word_embeddings": False, "head_dim": 256, "partial_rotary_factor": 0.25}
NO_WINDOWS = {"hidden_act": "silu", "use_sliding_window": False}
GATED = {"hidden_act": "silu", "attn_output_gate": True}

QWEN3 = Names(head_norms=("self_attn.q_norm", "self_attn.k_norm"))
QWEN3_5 = replace(QWEN3, norms_add_one=True, gated_shared_expert="mlp.shared_expert")

FAMILIES = {
    "qwen2": Family(_read_dense, DENSE),
    "qwen2_moe": Family(
        _read_sparse, SPARSE, Names(gated_shared_expert="mlp.shared_expert"), NO_WINDOWS
    ),
    "qwen2_5_vl_text": Family(
        _read_dense, {"rms_norm_eps": 1e-5, "rope_theta": 1e6}, Names(), NO_WINDOWS
    ),
    "qwen3": Family(_read_dense, DENSE | {"head_dim": 128}, QWEN3),
    "qwen3_moe": Family(_read_sparse, SPARSE, QWEN3, NO_WINDOWS),
    "qwen3_vl_text": Family(
        _read_dense, USUAL | {"rope_theta": 5e5, "head_dim": 128}, QWEN3, NO_WINDOWS
    ),
    "qwen3_vl_moe_text": Family(
        _read_sparse,
        USUAL | {"rope_theta": 5e5, "decoder_sparse_step": 1},
        QWEN3,
        NO_WINDOWS | {"norm_topk_prob": True},
    ),
    "qwen3_5_text": Family(_read_hybrid, HYBRID, QWEN3_5, GATED),
    "qwen3_5_moe_text": Family(_read_sparse_hybrid, HYBRID, QWEN3_5, GATED),
}
