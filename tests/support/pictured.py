"""Tiny wrappers with a prompt that holds two images, and transformers' own logits for it."""

import random
from pathlib import Path
from typing import NamedTuple

import torch
import transformers

from adapters.pictures import Layout, Picture
from tests.support.tiny import SIZES, save_tokenizer
from tests.support.wrapped import WRAPPED

SLOT, MARKER = 270, 269
IMAGE_IDS = {"image_token_id": SLOT, "video_token_id": 271}
GRIDS = ((3, 5), (4, 3))  # of slots, where images differ. Each has more than Gemma's window of 8
TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "patch_size": 2}
TOWER |= {"num_attention_heads": 2, "initializer_range": 0.2}
QWEN_TOWER = {"depth": 2, "num_heads": 2, "patch_size": 2, "initializer_range": 0.2}
QWEN2_5_TOWER = QWEN_TOWER | {"hidden_size": 32, "intermediate_size": 32, "out_hidden_size": 64}
QWEN3_TOWER = QWEN2_5_TOWER | {"num_position_embeddings": 16, "deepstack_visual_indexes": [0, 1]}
FAST_ROPE = {"rope_type": "default", "rope_theta": 20.0, "mrope_section": [4, 2, 2]}
QWEN = {"rope_parameters": FAST_ROPE}  # so that a wrong axis shows in the slowest pairs too
GEMMA4_TOWER = TOWER | {"num_key_value_heads": 2, "head_dim": 16, "pooling_kernel_size": 2}
GEMMA4_TOWER |= {"position_embedding_size": 10}
UNIFIED_TOWER = {"patch_size": 2, "pooling_kernel_size": 1, "mm_posemb_size": 8}
UNIFIED_TOWER |= {"mm_embed_dim": 32, "output_proj_dims": 32, "initializer_range": 0.2}
GEMMA4_IDS = IMAGE_IDS | {"audio_token_id": 268}
SQUARE = TOWER | {"image_size": 8}

CASES = {  # name: the model type, and changes to its config, to its text model's and its tower's
    "idefics3": ("idefics3", {"image_token_id": SLOT}, {}, SQUARE),
    "smolvlm": ("smolvlm", {"image_token_id": SLOT}, {}, SQUARE),
    "mistral3": ("mistral3", {"image_token_index": SLOT}, {}, TOWER | {"model_type": "pixtral"}),
    "qwen2_vl": ("qwen2_vl", IMAGE_IDS, QWEN, QWEN_TOWER | {"embed_dim": 32, "hidden_size": 64}),
    "qwen2_5_vl": ("qwen2_5_vl", IMAGE_IDS, QWEN, QWEN2_5_TOWER),
    "qwen3_vl": ("qwen3_vl", IMAGE_IDS, QWEN, QWEN3_TOWER),
    "qwen3_vl_moe": ("qwen3_vl_moe", IMAGE_IDS, QWEN | {"num_hidden_layers": 3}, QWEN3_TOWER),
    "qwen3_5": ("qwen3_5", IMAGE_IDS, QWEN, QWEN2_5_TOWER),
    "qwen3_5_moe": ("qwen3_5_moe", IMAGE_IDS, QWEN, QWEN2_5_TOWER),
    # The slots' id is past the vocabulary, as transformers allows.
    "gemma3": ("gemma3", {"image_token_index": 272, "mm_tokens_per_image": 16}, {}, SQUARE),
    "gemma4_causal": ("gemma4", GEMMA4_IDS, {}, GEMMA4_TOWER),
    "gemma4": ("gemma4", GEMMA4_IDS, {"use_bidirectional_attention": "vision"}, GEMMA4_TOWER),
    "gemma4_unified": ("gemma4_unified", GEMMA4_IDS, {}, UNIFIED_TOWER),
}


class Pictured(NamedTuple):
    folder: Path
    tokens: list[int]
    pictures: list[Picture]
    logits: torch.Tensor


@torch.inference_mode()
def make_pictured(folder, name, text_before=5, **text_config):
    kind, own, text, tower = CASES[name]
    torch.manual_seed(0)
    text = SIZES | WRAPPED[kind][0] | text | text_config
    config = transformers.AutoConfig.for_model(
        kind, text_config=text, vision_config=dict(tower), **own
    )
    plain = {"attn_implementation": "eager", "experts_implementation": "eager"}
    model = transformers.AutoModelForImageTextToText.from_config(config, **plain).eval()
    for key, weight in model.named_parameters():
        if (weight.ndim == 1 and ("norm" in key or "bias" in key)) or not weight.any():
            weight += 0.2 * torch.randn_like(weight)
        weight.copy_(weight.bfloat16())  # so that the core has the very same weights
    model.save_pretrained(folder)

    images = _random_images(kind)
    tokens, pictures = _write_prompt(config, _features(model, images), text_before)
    ids = torch.tensor([tokens])
    if kind.startswith(("qwen", "gemma")):
        key = "token_type_ids" if kind == "gemma3" else "mm_token_type_ids"
        images[key] = (ids == config.image_token_id).long()
    logits = model(input_ids=ids, use_cache=False, **images).logits[0]
    return Pictured(save_tokenizer(folder), tokens, pictures, logits)


def _random_images(kind):
    """Two, as a processor would give them."""
    grids, num_slots = torch.tensor(GRIDS), sum(rows * columns for rows, columns in GRIDS)
    if kind.startswith("qwen"):  # 4 patches make a slot
        sizes = torch.tensor([(1, 2 * rows, 2 * columns) for rows, columns in GRIDS])
        return {"pixel_values": torch.randn(4 * num_slots, 24), "image_grid_thw": sizes}
    if kind.startswith("gemma4"):
        side = 2 if kind == "gemma4" else 1  # in patches, of a slot
        places = torch.full((2, 15 * side**2, 2), -1)
        for own, (rows, columns) in zip(places, (side * grids).tolist(), strict=True):
            own[: rows * columns] = torch.cartesian_prod(torch.arange(columns), torch.arange(rows))
        return {"pixel_values": torch.rand(*places.shape[:2], 12), "image_position_ids": places}
    if kind == "mistral3":
        return {"pixel_values": torch.randn(2, 3, 16, 20), "image_sizes": 4 * grids}
    if kind == "gemma3":
        return {"pixel_values": torch.randn(2, 3, 8, 8)}
    return {"pixel_values": torch.randn(1, 6, 3, 8, 8)}  # each is three tiles


def _features(model, images):
    found = model.model.get_image_features(**images, return_dict=True)
    first = (
        found.pooler_output if len(found.pooler_output) == 2 else found.pooler_output[0].chunk(2)
    )
    deep = getattr(found, "deepstack_features", None) or ()
    return [torch.stack(sets).numpy() for sets in zip(first, *deep, strict=True)]


def _write_prompt(config, all_features, text_before):
    kind, rng = config.model_type, random.Random(0)
    has_markers = not kind.startswith(("qwen", "gemma"))
    is_indivisible = kind == "gemma3" or bool(
        getattr(config.text_config, "use_bidirectional_attention", None)
    )
    tokens, pictures = rng.choices(range(256), k=text_before), []
    for features, grid in zip(all_features, GRIDS, strict=True):
        slots = []
        for index in range(features.shape[1]):
            tokens += [MARKER] * (has_markers and index % 4 == 0)
            slots.append(len(tokens))
            tokens.append(config.image_token_id)
        layout = Layout("", len(slots), grid if kind.startswith("qwen") else None, is_indivisible)
        pictures.append(Picture(slots, layout, features))
        tokens += rng.choices(range(256), k=6)
    return tokens, pictures
