"""Weights that other packages quantise: bitsandbytes at load, and checkpoints that already are."""

from importlib.metadata import version
from importlib.util import find_spec

from adapters.checkpoint.config import Checkpoint
from adapters.errors import LoadError
from adapters.options import LoadOptions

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
