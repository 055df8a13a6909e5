"""The families whose towers run apart from their text models: a record for each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from transformers.models.gemma4.image_processing_pil_gemma4 import get_aspect_ratio_preserving_size
from transformers.models.pixtral.image_processing_pil_pixtral import get_resize_output_image_size
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

from adapters.errors import MediaError
from adapters.media.image import Detail

Processor: TypeAlias = Any
Named: TypeAlias = dict[str, Any]

GEMMA4_LOW = 70  # the smallest of its budgets of slots
GEMMA4_INDIVISIBLE = 560  # the largest that fits in one step


@dataclass(frozen=True)
class Viewing:
    """A processor, as it is set for one `detail`."""

    processor: Processor
    detail: Detail
    is_indivisible: bool


@dataclass(frozen=True)
class VisionFamily:
    # What the image processor would report of an image's width and height, by arithmetic alone.
    # The model's processor writes the image's text from that.
    measure: Callable[[Processor, Named, int, int], Named]
    inputs: tuple[str, ...]  # those of the image processor's results that the tower takes
    options: Callable[[Viewing], Named] = lambda _: {}  # for the image processor
    is_indivisible: Callable[[Any], bool] = lambda _: False  # from the text model's config
    is_tiled: bool = False  # `pixel_values` is (1, tiles, ...), and no tile sees another


def _idefics_options(viewing: Viewing) -> Named:
    options = {"return_row_col_info": True, "do_pad": False}  # the tiles are all of one size
    if viewing.detail == "low":
        options |= {"do_image_splitting": False, "do_resize": False}
    return options


def _measure_idefics(processor: Processor, options: Named, width: int, height: int) -> Named:
    _, rows, columns = processor.image_processor.get_number_of_image_patches(height, width, options)
    return {"rows": [[rows]], "cols": [[columns]]}


def _measure_qwen(processor: Processor, options: Named, width: int, height: int) -> Named:
    own = processor.image_processor
    patch, least, most = own.patch_size, own.size["shortest_edge"], own.size["longest_edge"]
    height, width = smart_resize(height, width, patch * own.merge_size, least, most)
    return {"image_grid_thw": np.array([[1, height // patch, width // patch]])}


def _gemma4_options(viewing: Viewing) -> Named:
    budget = viewing.processor.image_processor.max_soft_tokens
    if viewing.is_indivisible:
        budget = min(budget, GEMMA4_INDIVISIBLE)
    return {"max_soft_tokens": GEMMA4_LOW if viewing.detail == "low" else budget}


def _measure_gemma4(processor: Processor, options: Named, width: int, height: int) -> Named:
    own = processor.image_processor
    patch, pool = own.patch_size, own.pooling_kernel_size
    max_patches = options["max_soft_tokens"] * pool**2
    height, width = get_aspect_ratio_preserving_size(height, width, patch, max_patches, pool)
    return {"num_soft_tokens_per_image": [height * width // (patch * pool) ** 2]}


def _mistral_options(viewing: Viewing) -> Named:
    return {"patch_size": viewing.processor.slot_side}


def _measure_mistral(processor: Processor, options: Named, width: int, height: int) -> Named:
    size = processor.image_processor.size
    box = size.longest_edge or (size.height, size.width)
    shape_only = np.broadcast_to(0, (3, height, width))
    resized = get_resize_output_image_size(shape_only, box, options["patch_size"], "channels_first")
    if 0 in resized:
        raise MediaError(f"is {width} x {height} pixels, too thin for this model. Crop or pad it")
    return {"image_sizes": [resized]}


IDEFICS = VisionFamily(_measure_idefics, ("pixel_values",), _idefics_options, is_tiled=True)
QWEN = VisionFamily(_measure_qwen, ("pixel_values", "image_grid_thw"))
GEMMA3 = VisionFamily(
    lambda *_: {"num_crops": [0]},
    ("pixel_values",),
    lambda _: {"do_pan_and_scan": False},
    is_indivisible=lambda _: True,
)
GEMMA4 = VisionFamily(
    _measure_gemma4,
    ("pixel_values", "image_position_ids"),
    _gemma4_options,
    is_indivisible=lambda config: config.use_bidirectional_attention == "vision",
)
MISTRAL = VisionFamily(_measure_mistral, ("pixel_values", "image_sizes"), _mistral_options)

FAMILIES = {
    **dict.fromkeys(("idefics3", "smolvlm"), IDEFICS),
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe"), QWEN),
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe"), QWEN),
    "gemma3": GEMMA3,
    **dict.fromkeys(("gemma4", "gemma4_unified"), GEMMA4),
    "mistral3": MISTRAL,
}
