"""How much memory a model's parts will take, worked out from its config and its files' headers."""

import math
import re
from dataclasses import dataclass
from typing import Any

from adapters.checkpoint import gemma_heads, quantized, wrappers
from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.header import read_tensors
from adapters.options import LoadOptions

FLOATS = {"F64", "F32", "BF16", "F16"}
BYTES_A_WEIGHT = {"float32": 4, "bfloat16": 2, "float16": 2, "int8": 1.01, "int4": 0.62}
BYTES_A_WEIGHT |= {"bnb-8bit": 1.1, "bnb-4bit": 0.7}
NARROW_BLOCK = 512  # the kernel for 16-bit weights pads a row to a multiple of this

HEAD = re.compile(r"(^|\.)(lm_head|embed_out)\.weight$")
WORD_TABLE = re.compile(r"(^|\.)(embed_tokens|embed_in|wte|word_embeddings)\.weight$")
TABLE = re.compile(rf"{WORD_TABLE.pattern}|embed_tokens_per_layer|wpe\.weight$")
EXPERT = re.compile(r"\.experts\.\d+\.")  # stored one by one, and stacked at load

# Each family has its own names for the same sizes.
WIDTH = ("hidden_size", "n_embd", "d_model")
HEADS = ("num_attention_heads", "decoder_attention_heads", "n_head", "n_heads", "num_heads")
LAYERS = ("num_decoder_layers", "decoder_layers", "num_hidden_layers", "n_layer", "n_layers")
LAYERS_WITH_NO_KV = {"mamba", "conv", "linear_attention", "recurrent", "mlp", "moe"}
GEMMA3_DEFAULTS = gemma_heads.USUAL_HEADS | {"vocab_size": gemma_heads.GEMMA3_VOCAB_SIZE}


@dataclass(frozen=True)
class Weight:
    """A tensor that is loaded. MXFP4's blocks are one, and their scales another."""

    name: str
    shape: list[int]
    dtype: str  # as safetensors names it, but FP8 is read as BF16
    num_bytes: int  # in that format

    @property
    def count(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Holding:
    """How a runner holds a transformers model."""

    itemsize: int  # of its arithmetic, in bytes
    packs: bool  # it lays matrices out anew, so a tied head is a copy, and tables are not widened
    narrows: bool  # 16-bit matrices stay so in float32 arithmetic, but experts do not


def weight_bytes(checkpoint: Checkpoint, options: LoadOptions) -> int:
    """In the format that the options ask for, or else as stored. MXFP4 counts as 4 bits."""
    forced = BYTES_A_WEIGHT.get(options.quantize) or BYTES_A_WEIGHT.get(options.dtype)
    total, num_words = _pickled_bytes(checkpoint), vocab_size(checkpoint)
    for weight in loaded_weights(checkpoint):
        if forced is not None and weight.dtype in FLOATS:
            keeps_8_bits = options.quantize == "int4" and num_words in weight.shape
            total += int((BYTES_A_WEIGHT["int8"] if keeps_8_bits else forced) * weight.count)
        elif quantized.foreign_format(checkpoint) == "compressed-tensors":
            total += 2 * _num_unpacked(weight)
        else:
            total += weight.num_bytes
    return total


def torch_weight_bytes(checkpoint: Checkpoint, options: LoadOptions, holding: Holding) -> int:
    """Of a model that generates in transformers."""
    itemsize, packs = holding.itemsize, holding.packs
    method = quantized.foreign_format(checkpoint)
    is_mxfp4 = quantized.own_format(checkpoint) == "mxfp4"
    weights = loaded_weights(checkpoint)
    stored_size = 4 if checkpoint.dtype == "float32" else 2
    total: float = _pickled_bytes(checkpoint) * itemsize / stored_size

    def bytes_of(weight: Weight, is_table: bool) -> float:
        if is_mxfp4 and weight.dtype == "U8":
            return 2 * weight.count * itemsize if weight.name.endswith("_blocks") else 0
        if method == "compressed-tensors":
            return _num_unpacked(weight) * itemsize
        if weight.dtype not in FLOATS:
            return weight.num_bytes
        is_matrix = len(weight.shape) == 2 and not EXPERT.search(weight.name)
        if is_matrix and options.quantize.startswith("bnb") and not is_table:
            return BYTES_A_WEIGHT[options.quantize] * weight.count
        if is_table and packs and options.dtype == "auto":
            return min(stored_size, itemsize) * weight.count
        if is_matrix and holding.narrows and not is_table and weight.dtype in ("BF16", "F16"):
            outputs, inputs = weight.shape
            return 2 * outputs * math.ceil(inputs / NARROW_BLOCK) * NARROW_BLOCK
        return itemsize * weight.count

    for weight in weights:
        is_head = not packs and HEAD.search(weight.name) is not None  # bitsandbytes leaves it
        total += bytes_of(weight, is_head or TABLE.search(weight.name) is not None)
    if packs and not any(HEAD.search(weight.name) for weight in weights):
        words = (weight for weight in weights if WORD_TABLE.search(weight.name))
        total += sum(bytes_of(weight, is_table=False) for weight in words)
    return int(total)


def loaded_weights(checkpoint: Checkpoint) -> list[Weight]:
    """All but a wrapper's towers, layers that only draft, and a tied head that is stored twice."""
    is_wrapper = wrappers.is_wrapper(checkpoint.config)
    is_tied = checkpoint.config.get("tie_word_embeddings")
    files = (path for path in checkpoint.base_files if path.suffix == ".safetensors")
    tensors = {name: tensor for path in files for name, tensor in read_tensors(path)[1].items()}
    # With no scale at all, FP8 is a plain cast, which transformers widens.
    reads_fp8 = quantized.own_format(checkpoint) == "fp8" or all("scale" not in n for n in tensors)
    weights = []
    for name, tensor in tensors.items():
        if name.startswith("mtp.") or (is_wrapper and wrappers.is_in_tower(name)):
            continue
        dtype, num_bytes = tensor.dtype, tensor.data_offsets[1] - tensor.data_offsets[0]
        if reads_fp8 and dtype.startswith("F8_"):
            dtype, num_bytes = "BF16", 2 * num_bytes
        weights.append(Weight(name, tensor.shape, dtype, num_bytes))
    if is_tied and any(WORD_TABLE.search(weight.name) for weight in weights):
        return [weight for weight in weights if not HEAD.search(weight.name)]
    return weights


def _pickled_bytes(checkpoint: Checkpoint) -> int:
    return sum(path.stat().st_size for path in checkpoint.base_files if path.suffix == ".bin")


def _num_unpacked(weight: Weight) -> int:
    """transformers unpacks compressed-tensors' weights, of which an int32 holds eight."""
    return 8 * weight.count if weight.dtype == "I32" else weight.count


def hidden_width(checkpoint: Checkpoint) -> int:
    return _first(checkpoint.text_config, *WIDTH) or 1


def vocab_size(checkpoint: Checkpoint) -> int:
    return _first(_text_config(checkpoint), "vocab_size") or 0


def kv_numbers_per_token(checkpoint: Checkpoint) -> int:
    """The keys and values that transformers' attention layers keep for one token."""
    config, width = _text_config(checkpoint), hidden_width(checkpoint)
    num_layers = _first(config, *LAYERS, "num_layers") or 1
    if kinds := config.get("layer_types") or config.get("layers_block_type"):
        num_layers = sum(kind not in LAYERS_WITH_NO_KV for kind in kinds)
    elif "full_attn_idxs" in config:  # as LFM2 first stated it
        num_layers = len(config["full_attn_idxs"] or range(num_layers))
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
    if wrappers.text_model_type(checkpoint.config).startswith("gemma4"):
        return _gemma4_kv_numbers(config, num_layers, num_kv_heads, key_width)
    num_attentions = 2 if checkpoint.is_encoder_decoder else 1  # to itself, and to the encoder
    return num_attentions * num_layers * num_kv_heads * (key_width + value_width)


def _gemma4_kv_numbers(config: dict[str, Any], num_layers: int, num_heads: int, width: int) -> int:
    layer_types = config.get("layer_types") or ["sliding_attention"] * num_layers
    return sum(
        2 * (own.get("num_key_value_heads") or num_heads) * own.get("head_dim", width)
        for own in gemma_heads.own_sizes(config, layer_types)
    )


def _text_config(checkpoint: Checkpoint) -> dict[str, Any]:
    is_gemma3 = wrappers.text_model_type(checkpoint.config) == "gemma3_text"
    return (GEMMA3_DEFAULTS if is_gemma3 else {}) | checkpoint.text_config


def _first(config: dict[str, Any], *keys: str) -> int | None:
    return next((config[key] for key in keys if isinstance(config.get(key), int)), None)
