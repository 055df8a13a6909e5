"""Tiny multimodal wrappers with random weights, saved as transformers publishes them."""

import torch
import transformers

from tests.support.tiny import CHATML, SIZES, save_tokenizer

SIGLIP = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
SIGLIP |= {"num_attention_heads": 2}
QWEN2_VISION = {"depth": 1, "hidden_size": 32, "embed_dim": 32, "num_heads": 2}
QWEN_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
QWEN_VISION |= {"out_hidden_size": 64}
SLIDING = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
QWEN = {"head_dim": 16, "rope_parameters": MROPE}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
DELTA = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 64}
DELTA |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "rope_parameters": MROPE}
DELTA |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 32.0, "llama_4_scaling_beta": 0.1}
YARN |= {"original_max_position_embeddings": 16}
GEMMA4 = {"num_hidden_layers": 4, "layer_types": SLIDING["layer_types"] * 2, "sliding_window": 8}
GEMMA4 |= {"head_dim": 16, "global_head_dim": 32, "final_logit_softcapping": 5.0}
PER_LAYER = {"vocab_size_per_layer_input": 272, "hidden_size_per_layer_input": 8}

WRAPPED = {  # model type: (its text model's config, its tower's)
    "mistral3": ({"model_type": "ministral3", "head_dim": 16, "rope_parameters": YARN}, SIGLIP),
    "qwen2_vl": (QWEN, QWEN2_VISION),
    "qwen2_5_vl": (QWEN, QWEN_VISION),
    "qwen3_vl": (QWEN, QWEN_VISION),
    "qwen3_vl_moe": (QWEN | EXPERTS, QWEN_VISION),
    "qwen3_5": (DELTA, QWEN_VISION),
    "qwen3_5_moe": (DELTA | EXPERTS | {"shared_expert_intermediate_size": 32}, QWEN_VISION),
    "gemma3": (SLIDING | {"head_dim": 16}, SIGLIP),
    "gemma4": (GEMMA4 | PER_LAYER | {"num_kv_shared_layers": 2}, SIGLIP),
    "gemma4_unified": (GEMMA4, {"mm_embed_dim": 32, "output_proj_dims": 32}),
    "idefics3": ({"model_type": "llama"}, SIGLIP),
    "smolvlm": ({"model_type": "llama"}, SIGLIP),
}


def save_wrapper(folder, kind, template=CHATML, dtype=torch.float32, **text_config):
    torch.manual_seed(0)
    text, vision = WRAPPED[kind]
    config = transformers.AutoConfig.for_model(
        kind, text_config=SIZES | text | text_config, vision_config=dict(vision)
    )
    model = transformers.AutoModelForImageTextToText.from_config(config)
    for name, weight in model.named_parameters():
        if weight.ndim == 1 and ("norm" in name or "bias" in name):
            weight.data += 0.2 * torch.randn_like(weight)
    model.to(dtype).save_pretrained(folder)
    return save_tokenizer(folder, template)
