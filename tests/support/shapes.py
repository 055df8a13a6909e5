"""Tiny models of each shape that the C core serves."""

import torch

from tests.support.tiny import save_model

ODD = {"hidden_size": 90, "intermediate_size": 133, "vocab_size": 301, "num_attention_heads": 5}
SCALES = {"embedding_multiplier": 3, "residual_multiplier": 0.4, "attention_multiplier": 0.1}
SCALES |= {"logits_scaling": 2, "tie_word_embeddings": True}


def rope(kind, **more):
    original = {"original_max_position_embeddings": 128} if kind != "linear" else {}
    return {
        "rope_parameters": {"rope_type": kind, "rope_theta": 5e3, "factor": 4.0} | original | more
    }


SHAPES = {
    "llama": ("llama", {"num_key_value_heads": 4, "hidden_size": 256}),
    "odd": ("llama", ODD | {"num_key_value_heads": 1, "attention_bias": True, "mlp_bias": True}),
    "llama3": ("llama", rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0)),
    "linear": ("llama", rope("linear")),
    "yarn": ("qwen2", rope("yarn")),
    "mistral": ("mistral", {"sliding_window": 21, "num_attention_heads": 14, "head_dim": 10}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 48}),
    "granite": ("granite", SCALES),
    "granite4": (
        "granitemoehybrid",
        SCALES
        | {"layer_types": ["attention"] * 2, "num_local_experts": 0, "mamba_n_heads": 8}
        | {"position_embedding_type": "rope", "shared_intermediate_size": 72},
    ),
}


def save_shapes(root, names=SHAPES):
    usual = {"dtype": torch.bfloat16, "initializer_range": 0.08}
    return {
        name: save_model(root / name, kind, **usual | config)
        for name, (kind, config) in SHAPES.items()
        if name in names
    }
