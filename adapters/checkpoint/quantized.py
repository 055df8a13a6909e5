"""Weights that other packages quantise: bitsandbytes at load, and checkpoints that already are."""

import logging
import warnings
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import torch
import transformers

from adapters.checkpoint.config import Checkpoint
from adapters.errors import LoadError
from adapters.options import LoadOptions
from adapters.system.devices import dtype_name

PACKAGES = {  # a checkpoint's quant_method: what transformers loads it with
    "bitsandbytes": ["bitsandbytes"],
    "gptq": ["gptqmodel", "optimum"],
    "awq": ["gptqmodel"],
    "compressed-tensors": ["compressed-tensors"],
}


def method_of(checkpoint: Checkpoint, options: LoadOptions) -> str | None:
    if stored := checkpoint.config.get("quantization_config"):
        return str(stored.get("quant_method", "bitsandbytes"))
    return "bitsandbytes" if options.quantize.startswith("bnb") else None


def check(checkpoint: Checkpoint, options: LoadOptions) -> None:
    method = method_of(checkpoint, options)
    if checkpoint.config.get("quantization_config") and options.quantize != "none":
        raise LoadError(
            f"{checkpoint.folder} is quantised already ({method}). Leave --quantize out."
        )
    needed = PACKAGES.get(method or "", [])
    if missing := [name for name in needed if find_spec(name.replace("-", "_")) is None]:
        # Without the pins, pip replaces torch to suit the newest gptqmodel.
        pins = [f"{name}=={version(name)}" for name in ("torch", "transformers")]
        raise LoadError(
            f"{checkpoint.folder} is quantised with {method}, which needs more packages. "
            f"In inhouse's environment, run: pip install {' '.join(missing + pins)}"
        )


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
    return f"{method} in {arithmetic}" if method else arithmetic
