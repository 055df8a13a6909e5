"""Which quantised formats we read ourselves, and which need another package."""

from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, Literal

from adapters.checkpoint.config import Checkpoint
from adapters.errors import LoadError
from adapters.options import LoadOptions

PACKAGES = {  # a checkpoint's quant_method: what transformers loads it with
    "bitsandbytes": ["bitsandbytes"],
    "gptq": ["gptqmodel", "optimum"],
    "awq": ["gptqmodel"],
    "compressed-tensors": ["compressed-tensors"],
}


def stored_config(checkpoint: Checkpoint) -> dict[str, Any]:
    return checkpoint.text_config.get("quantization_config") or {}


def own_format(checkpoint: Checkpoint) -> Literal["fp8", "mxfp4"] | None:
    """The checkpoint's quantised format, if it is one that we read with no other package."""
    stored = stored_config(checkpoint)
    method = stored.get("quant_method")
    if method in ("fp8", "fbgemm_fp8") or (method == "compressed-tensors" and _is_fp8(stored)):
        return "fp8"
    return "mxfp4" if method == "mxfp4" else None


def _is_fp8(stored: dict[str, Any]) -> bool:
    """compressed-tensors has many formats, and may also rotate weights or pack out their zeros."""
    sparsity = (stored.get("sparsity_config") or {}).get("format", "dense")
    is_plain = sparsity == "dense" and not stored.get("transform_config")
    groups = [group.get("weights") or {} for group in (stored.get("config_groups") or {}).values()]
    kinds = {
        (each.get("type"), each.get("num_bits"), each.get("symmetric", True)) for each in groups
    }
    is_reordered = any(each.get("actorder") == "group" for each in groups)
    return is_plain and not is_reordered and kinds == {("float", 8, True)}


def foreign_format(checkpoint: Checkpoint) -> str | None:
    """The checkpoint's quantised format, if only transformers reads it."""
    stored = stored_config(checkpoint)
    if not stored or own_format(checkpoint):
        return None
    is_early_bitsandbytes = stored.get("load_in_8bit") or stored.get("load_in_4bit")
    unnamed = "bitsandbytes" if is_early_bitsandbytes else "an unnamed method"
    return str(stored.get("quant_method", unnamed))


def method_of(checkpoint: Checkpoint, options: LoadOptions) -> str | None:
    """The quantiser that transformers will load the model with."""
    at_load = "bitsandbytes" if options.quantize.startswith("bnb") else None
    return foreign_format(checkpoint) or at_load


def check(checkpoint: Checkpoint, options: LoadOptions) -> None:
    method = method_of(checkpoint, options)
    if foreign_format(checkpoint) and checkpoint.lora:
        raise LoadError(
            f"{checkpoint.lora.adapter} cannot be merged into {checkpoint.base_folder}, which is "
            f"quantised with {method}. Set `base` in its [[models]] entry to the 16-bit model."
        )
    if checkpoint.lora and any(file.suffix != ".safetensors" for file in checkpoint.base_files):
        raise LoadError(
            f"{checkpoint.lora.adapter} cannot be merged into {checkpoint.base_folder}, whose "
            "weights are pickled. Set `base` in its [[models]] entry to a safetensors release."
        )
    if foreign_format(checkpoint) and options.quantize != "none":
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
