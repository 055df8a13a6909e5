"""Granite: dense, with experts, and Granite 4 with or without Mamba 2."""

import math

from adapters.errors import UnsuitedRunner
from adapters.runners.fused.families.family import (
    FULL,
    LINEAR,
    ExpertNames,
    Family,
    Names,
    make_geometry,
    read_attention,
    read_experts,
    read_layer_types,
)
from adapters.runners.fused.families.rope import Config
from adapters.runners.fused.geometry import Geometry, Layer, Recurrence

EXPERT_NAMES = (
    ExpertNames(
        "block_sparse_moe.router.layer",
        ("block_sparse_moe.input_linear.weight",),
        "block_sparse_moe.output_linear.weight",
    ),
    ExpertNames(
        "block_sparse_moe.router",
        ("block_sparse_moe.experts.gate_up_proj",),
        "block_sparse_moe.experts.down_proj",
    ),
)


def _scaled(config: Config, layers: list[Layer]) -> Geometry:
    return make_geometry(
        config,
        layers,
        embedding_scale=config["embedding_multiplier"],
        residual_scale=config["residual_multiplier"],
        logit_scale=1 / config["logits_scaling"],
    )


def _read_dense(config: Config) -> Geometry:
    attention = read_attention(config, scale=config["attention_multiplier"])
    return _scaled(
        config, [Layer(attention, config["intermediate_size"])] * config["num_hidden_layers"]
    )


def _read_sparse(config: Config) -> Geometry:
    attention = read_attention(config, scale=config["attention_multiplier"])
    return _scaled(
        config, [Layer(attention, 0, read_experts(config))] * config["num_hidden_layers"]
    )


def _read_mamba(config: Config) -> Recurrence:
    least, most = config.get("time_step_limit") or (0, math.inf)
    if least or most not in (math.inf, {"__float__": "Infinity"}):
        raise UnsuitedRunner("the core lacks its time_step_limit")
    return Recurrence(
        "mamba",
        num_taps=config["mamba_d_conv"],
        mixed_width=int(config["mamba_expand"] * config["hidden_size"]),
        num_heads=config["mamba_n_heads"],
        num_key_heads=config["mamba_n_groups"],
        key_width=config["mamba_d_state"],
    )


def _read_hybrid(config: Config) -> Geometry:
    no_rope = {} if config.get("position_embedding_type") == "rope" else {"rope": None}
    attention = read_attention(config, scale=config["attention_multiplier"], **no_rope)
    experts = read_experts(config) if config["num_local_experts"] else None
    layers = [
        Layer(
            _read_mamba(config) if each == LINEAR else attention,
            config["shared_intermediate_size"],
            experts,
        )
        for each in read_layer_types(config, {FULL, LINEAR}, lambda _: LINEAR)
    ]
    return _scaled(config, layers)


DENSE = {"rms_norm_eps": 1e-6, "rope_theta": 1e4, "tie_word_embeddings": False}
DENSE |= {
    "embedding_multiplier": 1,
    "residual_multiplier": 1,
    "attention_multiplier": 1,
    "logits_scaling": 1,
}
SPARSE = DENSE | {"num_local_experts": 8, "num_experts_per_tok": 2}
FAMILIES = {
    "granite": Family(_read_dense, DENSE),
    "granitemoe": Family(_read_sparse, SPARSE, Names(experts=EXPERT_NAMES)),
    "granitemoehybrid": Family(
        _read_hybrid,
        SPARSE | {"mamba_d_conv": 4, "mamba_expand": 2, "mamba_n_groups": 1},
        Names(
            gate_up=("shared_mlp.input_linear",),
            down="shared_mlp.output_linear",
            experts=EXPERT_NAMES,
        ),
        {"hidden_act": "silu", "normalization_function": "rmsnorm"},
    ),
}
