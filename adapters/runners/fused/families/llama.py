"""Llama, and Mistral's models: Mistral, Mixtral and Ministral 3."""

from dataclasses import replace

from adapters.runners.fused.families.family import (
    FULL,
    SLIDING,
    TOGETHER,
    ExpertNames,
    Family,
    Names,
    make_geometry,
    read_attention,
    read_layer_types,
    window_of,
)
from adapters.runners.fused.families.rope import ORIGINAL, Config, rope_parameters
from adapters.runners.fused.geometry import Experts, Geometry, Layer

MIXTRAL_EXPERTS = ExpertNames(
    "block_sparse_moe.gate",
    ("block_sparse_moe.experts.{}.w1.weight", "block_sparse_moe.experts.{}.w3.weight"),
    "block_sparse_moe.experts.{}.w2.weight",
)


def _read_llama(config: Config) -> Geometry:
    layer = Layer(read_attention(config), config["intermediate_size"])
    return make_geometry(config, [layer for _ in read_layer_types(config, {FULL}, lambda _: FULL)])


def _read_mistral(config: Config) -> Geometry:
    attention = read_attention(config)
    layers = [
        Layer(replace(attention, window=window_of(config, each)), config["intermediate_size"])
        for each in read_layer_types(config, {FULL, SLIDING}, lambda _: SLIDING)
    ]
    return make_geometry(config, layers)


def _read_mixtral(config: Config) -> Geometry:
    count = config.get("num_experts") or config["num_local_experts"]
    experts = Experts(count, config["num_experts_per_tok"], config["intermediate_size"])
    layer = Layer(read_attention(config, window=window_of(config)), 0, experts)
    return make_geometry(config, [layer] * config["num_hidden_layers"])


def _read_ministral3(config: Config) -> Geometry:
    rope = rope_parameters(config)
    attention = read_attention(
        config,
        window=window_of(config),
        growth=rope["llama_4_scaling_beta"],
        growth_span=rope[ORIGINAL],
    )
    layer = Layer(attention, config["intermediate_size"])
    return make_geometry(config, [layer] * config["num_hidden_layers"])


USUAL = {"rms_norm_eps": 1e-6, "rope_theta": 1e4, "tie_word_embeddings": False}
FAMILIES = {
    "llama": Family(_read_llama, USUAL | {"num_attention_heads": 32}),
    "mistral": Family(_read_mistral, USUAL | {"sliding_window": 4096}),
    "mixtral": Family(
        _read_mixtral,
        USUAL
        | {
            "rms_norm_eps": 1e-5,
            "rope_theta": 1e6,
            "num_local_experts": 8,
            "num_experts_per_tok": 2,
        },
        Names(experts=(MIXTRAL_EXPERTS, TOGETHER)),
    ),
    "ministral3": Family(_read_ministral3, USUAL | {"rms_norm_eps": 1e-5, "head_dim": 128}),
}
