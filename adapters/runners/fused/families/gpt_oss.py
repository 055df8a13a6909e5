"""gpt-oss: attention with sinks, and experts with biases and a clamped gate."""

from dataclasses import replace

from adapters.runners.fused.families.family import (
    FULL,
    SLIDING,
    TOGETHER,
    Family,
    Names,
    full_in_every,
    make_geometry,
    read_attention,
    read_experts,
    read_layer_types,
    window_of,
)
from adapters.runners.fused.families.rope import Config
from adapters.runners.fused.geometry import Gate, Geometry, Layer


def _read(config: Config) -> Geometry:
    if not (config.get("rope_scaling") or config.get("rope_parameters")):
        config = config | {"rope_parameters": YARN}
    attention = read_attention(config, has_sinks=True)
    experts = read_experts(config)
    layers = [
        Layer(replace(attention, window=window_of(config, each)), 0, experts)
        for each in read_layer_types(config, {FULL, SLIDING}, full_in_every(2, SLIDING))
    ]
    gate = Gate("clamped", config["swiglu_alpha"], config["swiglu_limit"])
    return make_geometry(config, layers, gate=gate)


YARN = {
    "rope_type": "yarn",
    "factor": 32,
    "truncate": False,
    "original_max_position_embeddings": 4096,
}
DEFAULTS = {
    "rms_norm_eps": 1e-5,
    "rope_theta": 150_000,
    "tie_word_embeddings": False,
    "head_dim": 64,
    "sliding_window": 128,
    "num_experts_per_tok": 4,
    "swiglu_alpha": 1.702,
    "swiglu_limit": 7,
}
NAMES = Names(experts=(TOGETHER._replace(router="mlp.router", is_interleaved=True),))
FAMILIES = {"gpt_oss": Family(_read, DEFAULTS, NAMES)}
