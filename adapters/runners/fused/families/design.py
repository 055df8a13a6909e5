"""From a config to its family and geometry, or to the reason why the core cannot run it."""

import re
from dataclasses import dataclass

from adapters.checkpoint.wrappers import is_wrapper, text_model_type
from adapters.errors import UnsuitedRunner
from adapters.runners.fused.families import gemma, gpt_oss, granite, lfm2, llama, phi, qwen
from adapters.runners.fused.families.family import Family, Names
from adapters.runners.fused.families.rope import Config
from adapters.runners.fused.families.seeing import with_slot_rules
from adapters.runners.fused.geometry import Geometry
from adapters.runners.slots import read_slot_rules

FAMILIES = {
    name: family
    for module in (llama, qwen, granite, gemma, gpt_oss, lfm2, phi)
    for name, family in module.FAMILIES.items()
}
TYING_WRAPPERS = ("gemma3", "gemma4", "mistral3")  # unless their config says otherwise
# transformers' masks read these in any family.
ALWAYS_EXPECTED: Config = {"is_causal": True, "attention_chunk_size": None}
# A key with such a word in it may change the arithmetic, and so a record must know of it.
TELLING = re.compile(r"scal|multiplier|softcap|clip|clamp|rope|rotary|alibi|sink|norm|window")
# Those that a record reads without a default, and published ones that only repeat another key.
ALSO_KNOWN = {"rope_scaling", "rope_parameters", "rope_local_base_freq", "scale_factor"}
ALSO_KNOWN |= {"sliding_window_pattern", "_sliding_window_pattern", "sliding_window_size"}
ALSO_KNOWN |= {"block_norm_eps", "block_mlp_init_scale", "block_out_init_scale"}
KNOWN = ALSO_KNOWN.union(*(each.defaults | each.expected for each in FAMILIES.values()))


@dataclass(frozen=True)
class Design:
    """All that a config says of a decoder."""

    geometry: Geometry
    names: Names
    may_tie_head: bool


def read_design(whole: Config) -> Design:
    """Raises UnsuitedRunner for a model that the core cannot run."""
    kind = text_model_type(whole) if is_wrapper(whole) else whole.get("model_type", "unnamed")
    config = whole.get("text_config") or whole  # Qwen2.5-VL's may be flat
    if (family := FAMILIES.get(kind)) is None:
        raise UnsuitedRunner(f"its type, {kind}, is not one that the C core has")
    _check_keys(family, config)
    config = family.defaults | config
    try:
        geometry = with_slot_rules(family.read(config), read_slot_rules(whole))
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise UnsuitedRunner(f"its config lacks a plain value ({error})") from error
    ropes = (each.rope for each in geometry.attentions.values() if each.rope)
    if geometry.long_after is None and any(rope.long_frequencies is not None for rope in ropes):
        raise UnsuitedRunner("the core has LongRoPE only for Phi")
    is_tied = config.get("tie_embedding", config.get("tie_word_embeddings"))
    if is_wrapper(whole):  # it has a say too
        is_tied = is_tied or whole.get("tie_word_embeddings", whole["model_type"] in TYING_WRAPPERS)
    return Design(geometry, family.names, bool(is_tied))


def _check_keys(family: Family, config: Config) -> None:
    for key, value in (ALWAYS_EXPECTED | family.expected).items():
        if (config.get(key, value) or None) != (value or None):
            raise UnsuitedRunner(f"the core lacks its {key}")
    for key, value in config.items():
        if value and key not in KNOWN and TELLING.search(key):
            raise UnsuitedRunner(f"the core does not know what its {key} does")
