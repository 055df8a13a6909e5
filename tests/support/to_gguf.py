"""Writes granite or SmolLM2 for llama.cpp: python -m tests.support.to_gguf MODEL FILE"""

import json
import sys
from pathlib import Path

import gguf
import torch
from safetensors.torch import load_file

from tests.support.server import GRANITE, folder_of


def write(model, path):
    folder, is_granite = folder_of(model), model == GRANITE
    config = json.loads((folder / "config.json").read_text())
    heads, key_heads = config["num_attention_heads"], config["num_key_value_heads"]
    out = gguf.GGUFWriter(path, "granite" if is_granite else "llama")
    out.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(heads)
    out.add_head_count_kv(key_heads)
    out.add_rope_freq_base(config["rope_theta"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if is_granite:
        out.add_attention_scale(config["attention_multiplier"])
        out.add_embedding_scale(config["embedding_multiplier"])
        out.add_residual_scale(config["residual_multiplier"])
        out.add_logit_scale(config["logits_scaling"])

    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    added, kinds = {token["content"]: token for token in tokenizer["added_tokens"]}, gguf.TokenType
    ids = tokenizer["model"]["vocab"] | {text: token["id"] for text, token in added.items()}
    tokens = sorted(ids, key=ids.get)
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("dbrx" if is_granite else "smollm")
    out.add_token_list(tokens)
    by_special = {True: kinds.CONTROL, False: kinds.USER_DEFINED, None: kinds.NORMAL}
    out.add_token_types([by_special[added.get(token, {}).get("special")] for token in tokens])
    out.add_token_merges(
        [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    )
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    if is_granite:
        out.add_chat_template((folder / "chat_template.jinja").read_text())

    def adjacent_pairs(weight, num_heads):  # llama.cpp rotates neighbours, not halves
        return weight.unflatten(0, (num_heads, 2, -1)).transpose(1, 2).flatten(0, 2)

    own = load_file(folder / "model.safetensors")
    tensors = {
        "token_embd": own["model.embed_tokens.weight"],
        "output_norm": own["model.norm.weight"],
    }
    for index in range(config["num_hidden_layers"]):
        prefix = f"model.layers.{index}."
        part = {k.split(".")[-2]: weight for k, weight in own.items() if k.startswith(prefix)}
        if is_granite:
            part["gate_proj"], part["up_proj"] = part["input_linear"].chunk(2)
            part["down_proj"] = part["output_linear"]
        layer = {
            "attn_norm": part["input_layernorm"],
            "attn_q": adjacent_pairs(part["q_proj"], heads),
            "attn_k": adjacent_pairs(part["k_proj"], key_heads),
            "attn_v": part["v_proj"],
            "attn_output": part["o_proj"],
            "ffn_norm": part["post_attention_layernorm"],
            "ffn_gate": part["gate_proj"],
            "ffn_up": part["up_proj"],
            "ffn_down": part["down_proj"],
        }
        tensors |= {f"blk.{index}.{name}": weight for name, weight in layer.items()}
    for name, weight in tensors.items():
        out.add_tensor(
            f"{name}.weight",
            weight.to(torch.float16 if weight.ndim == 2 else torch.float32).numpy(),
        )
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    Path(sys.argv[2]).parent.mkdir(parents=True, exist_ok=True)
    write(*sys.argv[1:])
