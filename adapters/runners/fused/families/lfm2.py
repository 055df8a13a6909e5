"""LFM2: short convolutions, with attention in a few layers."""

from adapters.runners.fused.families.family import (
    FULL,
    Family,
    Names,
    make_geometry,
    read_attention,
    read_layer_types,
)
from adapters.runners.fused.families.rope import Config
from adapters.runners.fused.geometry import Geometry, Layer, Recurrence


def _dense_width(config: Config) -> int:
    width: int = config.get("block_ff_dim") or config["intermediate_size"]
    if not config["block_auto_adjust_ff_dim"]:
        return width
    width, multiple = 2 * width // 3, int(config["block_multiple_of"])
    if config["block_ffn_dim_multiplier"] is None:
        return width
    return -(-int(config["block_ffn_dim_multiplier"] * width) // multiple) * multiple


def _read(config: Config) -> Geometry:
    attention, listed = read_attention(config), config.get("full_attn_idxs")
    convolution = Recurrence("short_convolution", config["conv_L_cache"], config["hidden_size"])
    types = read_layer_types(
        config, {FULL, "conv"}, lambda i: FULL if listed is None or i in listed else "conv"
    )
    layers = [
        Layer(attention if each == FULL else convolution, _dense_width(config)) for each in types
    ]
    return make_geometry(config, layers, epsilon=config["norm_eps"])


DEFAULTS = {
    "norm_eps": 1e-5,
    "rope_theta": 1e6,
    "tie_word_embeddings": True,
    "conv_L_cache": 3,
    "block_auto_adjust_ff_dim": True,
    "block_ffn_dim_multiplier": 1,
    "block_multiple_of": 256,
}
NAMES = Names(
    final_norm="embedding_norm",
    mixer_norm="operator_norm",
    head_norms=("self_attn.q_layernorm", "self_attn.k_layernorm"),
    out="self_attn.out_proj",
    feed_norm="ffn_norm",
    gate_up=("feed_forward.w1", "feed_forward.w3"),
    down="feed_forward.w2",
)
FAMILIES = {"lfm2": Family(_read, DEFAULTS, NAMES, {"block_use_swiglu": True, "use_pos_enc": True})}
