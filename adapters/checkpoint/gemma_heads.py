"""The sizes of Gemma's attention heads, which its configs state only in part."""

from collections.abc import Sequence
from typing import Any

# Published configs leave these to the config class.
USUAL_HEADS = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256}
GEMMA3_VOCAB_SIZE = 262_208


def own_sizes(config: dict[str, Any], layer_types: Sequence[str]) -> list[dict[str, Any]]:
    """What each of Gemma 4's layers has in place of the config's `head_dim` and KV heads.

    A config states them layer by layer, or else once for all the layers that do not slide.
    """
    if "per_layer_config" in config:
        stated = {int(index): sizes for index, sizes in (config["per_layer_config"] or {}).items()}
        return [stated.get(index, {}) for index in range(len(layer_types))]
    of_full = {"head_dim": config.get("global_head_dim", 512)}
    if config.get("attention_k_eq_v") and config.get("num_global_key_value_heads"):
        of_full["num_key_value_heads"] = config["num_global_key_value_heads"]
    return [of_full if each == "full_attention" else {} for each in layer_types]
