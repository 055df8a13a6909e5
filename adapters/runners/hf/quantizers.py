"""What transformers needs to load weights that another package quantises, and their name."""

import logging
import warnings
from typing import Any

import torch
import transformers

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.quantized import method_of, own_format
from adapters.options import LoadOptions
from adapters.system.devices import dtype_name


def load_arguments(
    checkpoint: Checkpoint, options: LoadOptions, dtype: torch.dtype
) -> dict[str, Any]:
    """What `from_pretrained` needs to quantise as it loads."""
    if method_of(checkpoint, options) == "bitsandbytes":
        # It warns of a cast at every product, and of the Hub kernel that we keep it from fetching.
        logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
        warnings.filterwarnings("ignore", module="bitsandbytes")
    if options.quantize == "bnb-8bit":
        return {"quantization_config": transformers.BitsAndBytesConfig(load_in_8bit=True)}
    if options.quantize == "bnb-4bit":
        name = options.bnb_compute_dtype
        config = transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_use_double_quant=options.bnb_double_quant,
            bnb_4bit_compute_dtype=dtype if name == "auto" else getattr(torch, name),
        )
        return {"quantization_config": config}
    return {}


def precision_of(checkpoint: Checkpoint, options: LoadOptions, dtype: torch.dtype) -> str:
    arithmetic = dtype_name(dtype)
    if options.quantize == "bnb-4bit":
        double = ", double" if options.bnb_double_quant else ""
        name = options.bnb_compute_dtype
        return f"bnb-4bit (nf4{double}) in {arithmetic if name == 'auto' else name}"
    method = method_of(checkpoint, options) if options.quantize == "none" else options.quantize
    if method:
        return f"{method} in {arithmetic}"
    stored = own_format(checkpoint)
    return f"{arithmetic} from {stored}" if stored else arithmetic
