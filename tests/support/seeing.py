"""Tiny vision models with random weights and real processors, and transformers' own answers."""

import importlib
import io
import json
import random
import sys
from dataclasses import dataclass, field
from functools import cache

import PIL.Image
import pytest
import torch
import transformers

from tests.support.tiny import SIZES, save_tokenizer
from tests.support.wrapped import MROPE, SIGLIP, WRAPPED

TEMPLATE = (
    "<s>{% for m in messages %}<|start|>{{ m.role }}\n"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{% if part.type == 'image' %}IMAGE{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endif %}</s>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
FIRST_MARKER = 259  # after the bytes, <s>, </s> and <|start|>


@dataclass(frozen=True)
class Eyes:
    """What a kind of model needs beside its text model."""

    markers: dict  # tokens by the tokenizer's name for them. The first fills the slots
    written: str  # what the template writes for an image
    processor: str
    image_processor: str
    image_settings: dict
    vision: dict
    settings: dict = field(default_factory=dict)  # the processor's
    config: dict = field(default_factory=dict)  # the wrapper's
    text: dict = field(default_factory=dict)


TILES = {f"tile_{r}_{c}": f"<row_{r}_col_{c}>" for r in (1, 2) for c in (1, 2)}
IDEFICS = Eyes(
    {"image_token": "<image>", "fake_image_token": "<fake_token_around_image>"}
    | {"global_image_token": "<global-img>", "end_of_utterance_token": "<end_of_utterance>"}
    | TILES,
    "<image>",
    "Idefics3Processor",
    "Idefics3ImageProcessor",
    {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}},
    {"image_size": 32, "patch_size": 8},
    {"image_seq_len": 4},
    {"scale_factor": 2},
)
SMOLVLM = Eyes(
    **vars(IDEFICS) | {"processor": "SmolVLMProcessor", "image_processor": "SmolVLMImageProcessor"}
)
QWEN_MARKERS = {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
QWEN_MARKERS |= {"vision_start_token": "<|vision_start|>", "vision_end_token": "<|vision_end|>"}
QWEN_PIXELS = {"patch_size": 8, "size": {"shortest_edge": 32 * 32, "longest_edge": 96 * 96}}
QWEN_WRITTEN = "<|vision_start|><|image_pad|><|vision_end|>"


def qwen(processor, **vision):
    vision = {"patch_size": 8} | vision
    return Eyes(QWEN_MARKERS, QWEN_WRITTEN, processor, "Qwen2VLImageProcessor", QWEN_PIXELS, vision)


def gemma4(name, vision, **text):
    markers = {"image_token": "<|image|>", "boi_token": "<|image>", "eoi_token": "<image|>"}
    markers |= {"video_token": "<|video|>", "audio_token": "<|audio|>"}
    markers |= {"boa_token": "<|audio>", "eoa_token": "<audio|>"}
    settings = {"patch_size": 4, "max_soft_tokens": 140}
    processors = f"{name}Processor", f"{name}ImageProcessor"
    return Eyes(markers, "<|image|>", *processors, settings, {"patch_size": 4} | vision, text=text)


QWEN3_VL = qwen("Qwen3VLProcessor", depth=3, deepstack_visual_indexes=[0, 1])
BOTH_WAYS = {"use_bidirectional_attention": "vision"}
CLIP = SIGLIP | {"model_type": "clip_vision_model", "image_size": 32, "patch_size": 8}
CLIP_PIXELS = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
CLIP_SLOTS = {"patch_size": 8, "vision_feature_select_strategy": "default"}
CLIP_SLOTS |= {"num_additional_image_tokens": 1}
PINPOINTS = {"image_grid_pinpoints": [[32, 64], [64, 32], [64, 64]]}
SQUARE = {"size": {"height": 32, "width": 32}}
LLAMA = {"model_type": "llama"}

FAMILIES = {
    "idefics3": IDEFICS,
    "smolvlm": SMOLVLM,
    "qwen2_vl": qwen("Qwen2VLProcessor", hidden_size=64),
    "qwen2_5_vl": qwen("Qwen2_5_VLProcessor", depth=2, fullatt_block_indexes=[1], window_size=32),
    "qwen3_vl": QWEN3_VL,
    "qwen3_vl_moe": QWEN3_VL,
    "qwen3_5": qwen("Qwen3VLProcessor"),
    "qwen3_5_moe": qwen("Qwen3VLProcessor"),
    "gemma3": Eyes(
        {"image_token": "<image_soft_token>", "boi_token": "<boi>", "eoi_token": "<eoi>"},
        "<boi>",
        "Gemma3Processor",
        "Gemma3ImageProcessor",
        SQUARE,
        {"image_size": 32, "patch_size": 4},
        {"image_seq_length": 16},
        {"mm_tokens_per_image": 16},
    ),
    "gemma4": gemma4("Gemma4", {"num_key_value_heads": 2, "head_dim": 16}, **BOTH_WAYS),
    "gemma4_unified": gemma4("Gemma4Unified", {}, **BOTH_WAYS),
    "mistral3": Eyes(
        {"image_token": "[IMG]", "break_token": "[IMG_BREAK]", "end_token": "[IMG_END]"},
        "[IMG]",
        "PixtralProcessor",
        "PixtralImageProcessor",
        {"size": {"longest_edge": 64}, "patch_size": 8},
        {"image_size": 64, "patch_size": 8, "head_dim": 16},
        {"patch_size": 8, "spatial_merge_size": 2},
    ),
}
WHOLE = {  # these have no record, and run on `sequential` alone
    "llava": Eyes(
        {"image_token": "<image>"},
        "<image>\n",
        "LlavaProcessor",
        "CLIPImageProcessor",
        CLIP_PIXELS,
        CLIP,
        CLIP_SLOTS,
        text=LLAMA,
    ),
    "llava_next": Eyes(
        {"image_token": "<image>"},
        "<image>\n",
        "LlavaNextProcessor",
        "LlavaNextImageProcessor",
        CLIP_PIXELS | PINPOINTS,
        CLIP,
        CLIP_SLOTS,
        PINPOINTS,
        LLAMA,
    ),
    "internvl": Eyes(
        {"context_image_token": "<IMG_CONTEXT>", "video_token": "<video>"}
        | {"start_image_token": "<img>", "end_image_token": "</img>"},
        "<IMG_CONTEXT>\n",
        "InternVLProcessor",
        "GotOcr2ImageProcessor",
        SQUARE | {"max_patches": 4},
        SIGLIP | {"image_size": [32, 32], "patch_size": [8, 8]},
        {"image_seq_length": 4},
        text={"model_type": "qwen2"},
    ),
    "glm4v": Eyes(
        {"image_token": "<|image|>", "video_token": "<|video|>"}
        | {"video_start_token": "<|begin_of_video|>", "video_end_token": "<|end_of_video|>"},
        "<|image|>\n",
        "Glm4vProcessor",
        "Glm4vImageProcessor",
        QWEN_PIXELS,
        {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
        | {"out_hidden_size": 64, "patch_size": 8, "image_size": 32},
        text={"rope_parameters": MROPE},
    ),
}
OUTSIDE_ITS_PLACE = {  # the processor adds tokens after the images, and after the prompt
    "paligemma": Eyes(
        {"image_token": "<image>"},
        "<image>",
        "PaliGemmaProcessor",
        "SiglipImageProcessor",
        SQUARE | {"image_seq_length": 16},
        SIGLIP | {"image_size": 32, "patch_size": 8},
        config={"projection_dim": 64},
        text={"head_dim": 16},
    )
}
EYES = FAMILIES | WHOLE | OUTSIDE_ITS_PLACE


def save_seeing(folder, kind, dtype=torch.float32, **text_config):
    """A whole folder: weights, a byte tokenizer with the kind's markers, processor and template."""
    eyes = EYES[kind]
    text, vision = WRAPPED.get(kind, ({}, {}))
    ids = {f"{name}_id": FIRST_MARKER + index for index, name in enumerate(eyes.markers)}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind,
        text_config=SIZES | {"max_position_embeddings": 2048} | text | eyes.text | text_config,
        vision_config=vision | eyes.vision | {"initializer_range": 0.15},
        **ids | {"image_token_id": FIRST_MARKER} | eyes.config,
    )
    model = transformers.AutoModelForImageTextToText.from_config(config)
    for name, weight in model.named_parameters():  # these start as all ones or all zeros
        if weight.std() == 0 or "norm" in name or "bias" in name:
            weight.data += 0.2 * torch.randn_like(weight)
    model.to(dtype).save_pretrained(folder)

    save_tokenizer(folder, TEMPLATE.replace("IMAGE", eyes.written), control=eyes.markers.values())
    _add(
        folder / "tokenizer_config.json",
        {"extra_special_tokens": eyes.markers, "pad_token": "</s>"},
    )
    _add(folder / "processor_config.json", {"processor_class": eyes.processor} | eyes.settings)
    image_settings = {"image_processor_type": eyes.image_processor} | eyes.image_settings
    _add(folder / "preprocessor_config.json", image_settings)
    return folder


def _add(path, values):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | values))


def noise(width, height, seed=0):
    return PIL.Image.frombytes(
        "RGB", (width, height), random.Random(seed).randbytes(3 * width * height)
    )


def png(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


@cache
def own_processor(folder):
    """transformers' own, put together by hand, since its parts for video need torchvision."""
    settings = json.loads((folder / "processor_config.json").read_text())
    image_settings = json.loads((folder / "preprocessor_config.json").read_text())
    name = settings.pop("processor_class").replace("SmolVLM", "Idefics3")  # no num2words here
    image_name = image_settings.pop("image_processor_type")
    if name == "Gemma4UnifiedProcessor":  # its patches are Gemma 4's, joined 3 by 3
        image_name = "Gemma4ImageProcessor"
        image_settings |= {"patch_size": 3 * image_settings["patch_size"], "pooling_kernel_size": 1}
    own = _pixtral_processor() if name == "PixtralProcessor" else getattr(transformers, name)
    parts = dict.fromkeys(own.get_attributes()) | {
        "image_processor": getattr(transformers, f"{image_name}Pil")(**image_settings),
        "tokenizer": transformers.PreTrainedTokenizerFast.from_pretrained(folder),
    }
    lenient = type(name, (own,), {"check_argument_for_proper_class": lambda *_: None})
    return lenient(**parts, **settings)


def _pixtral_processor():
    """Its module imports one function from the torchvision form, which the Pillow form has too."""
    package = "transformers.models.pixtral"
    pillow_form = importlib.import_module(f"{package}.image_processing_pil_pixtral")
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, f"{package}.image_processing_pixtral", pillow_form)
        return importlib.import_module(f"{package}.processing_pixtral").PixtralProcessor


@cache
def own_model(folder):
    return transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)


@torch.inference_mode()
def reference(folder, messages, output=(), **image_options):
    """The prompt's ids, and the logits at each token of the prompt and then of `output`.

    An image is a part of a message's content: {"type": "image", "image": a Pillow image}.
    """
    processor = own_processor(folder)
    text = processor.tokenizer.apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True
    )
    parts = [p for m in messages if isinstance(m["content"], list) for p in m["content"]]
    images = [part["image"] for part in parts if part["type"] == "image"]
    inputs = processor(
        text=[text],
        images=images or None,
        add_special_tokens=False,
        return_tensors="pt",
        **image_options,
    )
    prompt = inputs["input_ids"][0].tolist()
    inputs["input_ids"] = torch.tensor([[*prompt, *output]])
    inputs.pop("attention_mask", None)
    for name in [name for name in inputs if name.endswith("type_ids")]:
        inputs[name] = torch.nn.functional.pad(inputs[name], (0, len(output)))
    model = own_model(folder)
    model.base_model.rope_deltas = None  # Qwen's keeps the last prompt's
    return prompt, model(**inputs, use_cache=False).logits[0]
