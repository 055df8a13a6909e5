"""Tiny models of each shape that the C core serves."""

import json
import shutil
from functools import cache

import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.support.cores import TOKENS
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


ODD_HEADS = ODD | {"num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 24}
GRANITE_EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 3, "intermediate_size": 37}
QWEN_EXPERTS = {"num_experts": 7, "num_experts_per_tok": 3, "moe_intermediate_size": 37}
SHARED = {"shared_expert_intermediate_size": 45}
QWEN3_5 = ODD_HEADS | {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 19,
    "linear_value_head_dim": 37,
    "rope_parameters": {
        "rope_theta": 1e4,
        "partial_rotary_factor": 0.25,
        "mrope_section": [1, 1, 1],
    },
}
ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 21}
GEMMA = ODD_HEADS | ALTERNATING | {"final_logit_softcapping": 2.0}
GEMMA4 = GEMMA | {"global_head_dim": 40, "vocab_size_per_layer_input": 301}
MAMBA = {
    "hidden_size": 90,
    "num_attention_heads": 5,
    "num_key_value_heads": 1,
    "num_hidden_layers": 3,
    "layer_types": ["mamba", "attention", "mamba"],
    "shared_intermediate_size": 45,
    "mamba_n_heads": 4,
    "mamba_n_groups": 2,
    "mamba_d_state": 11,
    "mamba_chunk_size": 32,
}
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
    "long_factor": [1.5, 2.0, 3.0, 4.0, 6.0, 8.0],
}
GPT_OSS = ALTERNATING | {"hidden_size": 96, "intermediate_size": 160, "head_dim": 22}
GPT_OSS |= {"num_local_experts": 5, "num_experts_per_tok": 2, "swiglu_limit": 1.0}
SHAPES |= {
    "granite_moe": ("granitemoe", SCALES | GRANITE_EXPERTS),
    "mixtral": ("mixtral", ODD_HEADS | {"num_local_experts": 5}),
    "qwen2_moe": ("qwen2_moe", QWEN_EXPERTS | SHARED),
    "qwen3_moe": (
        "qwen3_moe",
        ODD_HEADS | QWEN_EXPERTS | {"norm_topk_prob": True, "mlp_only_layers": [0]},
    ),
    "qwen3_5": ("qwen3_5_text", QWEN3_5),
    "qwen3_5_moe": (
        "qwen3_5_moe_text",
        QWEN3_5 | QWEN_EXPERTS | SHARED | {"intermediate_size": None},
    ),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 9}),
    "gemma3": (
        "gemma3_text",
        GEMMA
        | {"query_pre_attn_scalar": 30, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    ),
    "gemma4": (
        "gemma4_text",
        GEMMA4
        | {"num_hidden_layers": 4, "layer_types": ALTERNATING["layer_types"] * 2}
        | {
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 13,
        },
    ),
    "gemma4_moe": (
        "gemma4_text",
        GEMMA4
        | {"global_head_dim": 512, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
        | {
            "enable_moe_block": True,
            "num_experts": 7,
            "top_k_experts": 3,
            "moe_intermediate_size": 37,
        }
        | {"hidden_size_per_layer_input": 0},
    ),
    "gpt_oss": ("gpt_oss", GPT_OSS),
    "gpt_oss_mxfp4": ("gpt_oss", GPT_OSS),
    "granite4_h": (
        "granitemoehybrid",
        SCALES | MAMBA | GRANITE_EXPERTS | {"mamba_proj_bias": True},
    ),
    "lfm2": (
        "lfm2",
        ODD
        | {
            "num_key_value_heads": 1,
            "num_hidden_layers": 3,
            "full_attn_idxs": [1],
            "block_multiple_of": 7,
            "conv_bias": True,
        },
    ),
    "phi3": ("phi3", {"sliding_window": 50}),
    "phi4_mini": ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 128}),
    "ministral3": (
        "ministral3",
        ODD_HEADS
        | rope("yarn", llama_4_scaling_beta=0.5, mscale=1.0, mscale_all_dim=0.5, beta_fast=16.0),
    ),
}
# Between them, these have each kind of layer.
EACH_KIND = ("odd", "mistral", "qwen3_5_moe", "gemma4", "gpt_oss_mxfp4", "granite4_h", "lfm2")
FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def save_shapes(root, names=SHAPES):
    usual = {"dtype": torch.bfloat16, "initializer_range": 0.08}
    folders = {}
    for name in names:
        kind, config = SHAPES[name]
        folders[name] = save_model(root / name, kind, **usual | config)
        rewrite(folders[name], stir)
        if name.endswith("mxfp4"):
            to_mxfp4(folders[name])
    return folders


@cache
@torch.inference_mode()
def reference(folder, tokens=tuple(TOKENS), dtype=torch.float32):
    """transformers' own logits. Its faster kernels lack soft-capping, and experts of odd sizes."""
    plain = {"attn_implementation": "eager", "experts_implementation": "eager"}
    folder = folder / "wide" if (folder / "wide").exists() else folder
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, **plain)
    return model(torch.tensor([tokens]), use_cache=False).logits[0].float()


def rewrite(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(
        {name: each.contiguous() for name, each in tensors.items()}, folder / "model.safetensors"
    )


def stir(tensors):
    """Moves what starts as a constant, and lets recurrent heads remember, some of them for long."""
    for name, tensor in tensors.items():
        if name.endswith(("scale", "scalar", "sinks", "_proj_bias", ".D")):
            tensor += 0.3 * torch.randn_like(tensor)
        if name.endswith("A_log"):
            tensor[:] = torch.linspace(-5, 1, len(tensor))
        if name.endswith(("conv1d.weight", "conv.conv.weight")):
            tensor[:] = 0.5 * torch.randn_like(tensor)


def to_mxfp4(folder):
    """Gives the experts random codes. `wide` in the folder is the same model in 16 bits."""
    packed = {}

    def widen(tensors):
        for name in (name for name in tensors if name.endswith("_proj")):
            count, num_in, num_out = tensors[name].shape
            codes = torch.randint(16, (count, num_out, num_in // 32, 32), dtype=torch.uint8)
            exponents = torch.randint(120, 124, codes.shape[:-1], dtype=torch.uint8)
            numbers = FP4[codes.long()] * 2.0 ** (exponents[..., None] - 127.0)
            tensors[name] = numbers.flatten(2).mT.bfloat16()
            packed[name] = codes[..., ::2] | codes[..., 1::2] << 4, exponents

    def narrow(tensors):
        for name, (blocks, scales) in packed.items():
            del tensors[name]
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}

    rewrite(folder, widen)
    shutil.copytree(folder, folder / "wide")
    rewrite(folder, narrow)
    edit_config(folder, quantization_config={"quant_method": "mxfp4"})


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
