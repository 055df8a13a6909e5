"""Multimodal wrappers, whose text model is run apart from their towers."""

from typing import Any

WRAPPERS = {  # a wrapper's model_type: that of its text model, where its config names none
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "gemma4_unified": "gemma4_unified_text",
    "idefics3": "llama",
    "mistral3": "mistral",
    "qwen2_5_vl": "qwen2_5_vl_text",
    "qwen2_vl": "qwen2_vl_text",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    "qwen3_vl": "qwen3_vl_text",
    "qwen3_vl_moe": "qwen3_vl_moe_text",
    "smolvlm": "llama",
}
# The modules beside the text model, which only images and sound pass through.
IMAGE_TOWERS = frozenset(
    {"vision_tower", "vision_model", "visual", "vision_embedder"}
    | {"multi_modal_projector", "connector", "embed_vision"}
)
TOWERS = IMAGE_TOWERS | {"audio_tower", "embed_audio"}


def is_wrapper(config: dict[str, Any]) -> bool:
    return config.get("model_type") in WRAPPERS


def text_model_type(config: dict[str, Any]) -> str:
    own = str(config.get("model_type"))
    return (config.get("text_config") or {}).get("model_type") or WRAPPERS.get(own, own)


def is_in_tower(tensor_name: str, towers: frozenset[str] = TOWERS) -> bool:
    return tensor_name.removeprefix("model.").partition(".")[0] in towers
