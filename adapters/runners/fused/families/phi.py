"""Phi-3 and Phi-4: Llama with stacked matrices, and often with LongRoPE."""

from adapters.runners.fused.families.family import (
    Family,
    Names,
    make_geometry,
    read_attention,
    read_head_width,
    window_of,
)
from adapters.runners.fused.families.rope import (
    ORIGINAL,
    Config,
    kind_of,
    read_rope,
    rope_parameters,
)
from adapters.runners.fused.geometry import Geometry, Layer


def _read(config: Config) -> Geometry:
    parameters, long_after = rope_parameters(config), None
    if kind_of(parameters) in ("longrope", "su", "yarn"):  # the last two are its older names here
        long_after = parameters[ORIGINAL]
        factor = parameters.get("factor") or config["max_position_embeddings"] / long_after
        parameters |= {"rope_type": "longrope", "factor": factor}
    if (config.get("sliding_window") or 0) >= config["max_position_embeddings"]:  # it never slides
        config = config | {"sliding_window": None}
    rope = read_rope(parameters, read_head_width(config), may_be_partial=True)
    layer = Layer(
        read_attention(config, rope=rope, window=window_of(config)), config["intermediate_size"]
    )
    return make_geometry(config, [layer] * config["num_hidden_layers"], long_after=long_after)


DEFAULTS = {"rms_norm_eps": 1e-5, "rope_theta": 1e4, "tie_word_embeddings": False, ORIGINAL: 4096}
NAMES = Names(qkv=("self_attn.qkv_proj",), gate_up=("mlp.gate_up_proj",))
FAMILIES = {"phi3": Family(_read, DEFAULTS, NAMES)}
