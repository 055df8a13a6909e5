"""From a config to its family and geometry, or to the reason why the core cannot run it."""

import re
from dataclasses import dataclass

from adapters.errors import UnsuitedRunner
from adapters.runners.fused.families import gemma, gpt_oss, granite, lfm2, llama, phi, qwen
from adapters.runners.fused.families.family import Family, Names
from adapters.runners.fused.families.rope import ORIGINAL, Config
from adapters.runners.fused.geometry import Geometry

FAMILIES = {
    name: family
    for module in (llama, qwen, granite, gemma, gpt_oss, lfm2, phi)
    for name, family in module.FAMILIES.items()
}
# Models that also see or hear: the type of their text model, unless their config names another.
WRAPPERS = {
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "idefics3": "llama",
    "mistral3": "mistral",
    "qwen2_5_vl": "qwen2_5_vl_text",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    "qwen3_vl": "qwen3_vl_text",
    "qwen3_vl_moe": "qwen3_vl_moe_text",
    "smolvlm": "llama",
}
TYING_WRAPPERS = ("gemma3", "gemma4", "mistral3")  # unless their config says otherwise
# A key with such a word in it may change the arithmetic, and so a record must know of it.
TELLING = re.compile(r"scal|multiplier|softcap|clip|clamp|rope|rotary|alibi|sink|norm|window")
# Those that a record reads without a default, and published ones that only repeat another key.
ALSO_KNOWN = {
    *(
        "rope_scaling",
        "rope_parameters",
        "rope_local_base_freq",
        "sliding_window_pattern",
        ORIGINAL,
    ),
    *("_sliding_window_pattern", "sliding_window_size", "block_norm_eps", "block_mlp_init_scale"),
    *("block_out_init_scale", "scale_factor"),
}
KNOWN = ALSO_KNOWN.union(*(each.defaults | each.expected for each in FAMILIES.values()))


@dataclass(frozen=True)
class Design:
    """All that a config says of a decoder."""

    geometry: Geometry
    names: Names
    may_tie_head: bool


def read_design(whole: Config) -> Design:
    """Raises UnsuitedRunner for a model that the core cannot run."""
    kind, config = _text_model(whole)
    if (family := FAMILIES.get(kind)) is None:
        raise UnsuitedRunner(f"its type, {kind}, is not one that the C core has")
    _check_keys(family, config)
    config = family.defaults | config
    try:
        geometry = family.read(config)
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise UnsuitedRunner(f"its config lacks a plain value ({error})") from error
    ropes = (each.rope for each in geometry.attentions.values() if each.rope)
    if geometry.long_after is None and any(rope.long_frequencies is not None for rope in ropes):
        raise UnsuitedRunner("the core has LongRoPE only for Phi")
    is_tied = config.get("tie_embedding", config.get("tie_word_embeddings"))
    if whole["model_type"] in WRAPPERS:  # it has a say too
        is_tied = is_tied or whole.get("tie_word_embeddings", whole["model_type"] in TYING_WRAPPERS)
    return Design(geometry, family.names, bool(is_tied))


def _text_model(whole: Config) -> tuple[str, Config]:
    kind = str(whole.get("model_type"))
    if kind not in WRAPPERS:
        return kind, whole
    config = whole.get("text_config") or whole  # Qwen2.5-VL's may be flat
    stated = config.get("model_type", kind)
    return WRAPPERS.get(stated, stated), config


def _check_keys(family: Family, config: Config) -> None:
    for key, value in family.expected.items():
        if (config.get(key, value) or None) != (value or None):
            raise UnsuitedRunner(f"the core lacks its {key}")
    for key, value in config.items():
        if value and key not in KNOWN and TELLING.search(key):
            raise UnsuitedRunner(f"the core does not know what its {key} does")
