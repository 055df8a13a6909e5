"""How much memory a model's parts will take, worked out from its config and its files' headers."""

import math
from typing import Any

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.header import read_tensors
from adapters.options import LoadOptions

FLOATS = {"F64", "F32", "BF16", "F16"}
BYTES_A_WEIGHT = {"float32": 4, "bfloat16": 2, "float16": 2, "int8": 1.01, "int4": 0.62}
BYTES_A_WEIGHT |= {"bnb-8bit": 1.1, "bnb-4bit": 0.7}

# Each family has its own names for the same sizes.
WIDTH = ("hidden_size", "n_embd", "d_model")
HEADS = ("num_attention_heads", "decoder_attention_heads", "n_head", "n_heads", "num_heads")
LAYERS = ("num_decoder_layers", "decoder_layers", "num_hidden_layers", "n_layer", "n_layers")
LAYERS_WITH_NO_KV = {"mamba", "conv", "linear_attention", "recurrent", "mlp", "moe"}


def weight_bytes(checkpoint: Checkpoint, options: LoadOptions) -> int:
    """Once loaded. On a CPU, 16-bit weights stay so even where the arithmetic is float32."""
    forced = BYTES_A_WEIGHT.get(options.quantize) or BYTES_A_WEIGHT.get(options.dtype)
    method = (checkpoint.config.get("quantization_config") or {}).get("quant_method")
    total, vocab_size = 0, checkpoint.text_config.get("vocab_size")
    for path in checkpoint.weight_files:
        if path.suffix != ".safetensors":
            total += path.stat().st_size
            continue
        for tensor in read_tensors(path)[1].values():
            if forced is not None and tensor.dtype in FLOATS:
                keeps_8_bits = options.quantize == "int4" and vocab_size in tensor.shape
                each = BYTES_A_WEIGHT["int8"] if keeps_8_bits else forced
                total += int(each * math.prod(tensor.shape))
            elif method == "compressed-tensors" and tensor.dtype not in FLOATS:
                # transformers unpacks these to 16 bits, from 4 in an int32 or from 8.
                total += (16 if tensor.dtype == "I32" else 2) * math.prod(tensor.shape)
            else:
                total += tensor.data_offsets[1] - tensor.data_offsets[0]
    return total


def hidden_width(checkpoint: Checkpoint) -> int:
    return _first(checkpoint.text_config, *WIDTH) or 1


def kv_numbers_per_token(checkpoint: Checkpoint) -> int:
    """The keys and values that transformers' attention layers keep for one token."""
    config, width = checkpoint.text_config, hidden_width(checkpoint)
    num_layers = _first(config, *LAYERS, "num_layers") or 1
    if kinds := config.get("layer_types") or config.get("layers_block_type"):
        num_layers = sum(kind not in LAYERS_WITH_NO_KV for kind in kinds)
    num_heads = _first(config, *HEADS)
    if not (num_layers and num_heads) or str(config.get("model_type")).startswith("mamba"):
        return 2 * width  # a state of fixed size, which `sequential` rations as one layer

    has_one_kv_head = config.get("multi_query") and not config.get("new_decoder_architecture")
    stated_kv_heads = _first(config, "num_key_value_heads", "num_kv_heads")
    num_kv_heads = 1 if has_one_kv_head else stated_kv_heads or num_heads
    key_width = value_width = _first(config, "head_dim", "d_kv") or width // num_heads
    if "qk_nope_head_dim" in config:  # DeepSeek's keys are wider than its values
        key_width = config["qk_nope_head_dim"] + config["qk_rope_head_dim"]
        value_width = config["v_head_dim"]
    num_attentions = 2 if checkpoint.is_encoder_decoder else 1  # to itself, and to the encoder
    return num_attentions * num_layers * num_kv_heads * (key_width + value_width)


def _first(config: dict[str, Any], *keys: str) -> int | None:
    return next((config[key] for key in keys if isinstance(config.get(key), int)), None)
