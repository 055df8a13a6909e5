"""Loads a transformers model from a folder, and from nowhere else."""

from typing import Any

import torch
import transformers
from transformers.utils import logging as transformers_logging

from adapters.checkpoint import quantized
from adapters.checkpoint.config import Checkpoint
from adapters.errors import LoadError
from adapters.options import LoadOptions
from adapters.runners.hf import quantizers


def load_config(checkpoint: Checkpoint, options: LoadOptions) -> Any:
    try:
        return transformers.AutoConfig.from_pretrained(
            checkpoint.folder, local_files_only=True, trust_remote_code=options.trust_remote_code
        )
    except Exception as error:
        raise LoadError(f"Cannot read the config in {checkpoint.folder}: {error}") from error


def load_model(
    checkpoint: Checkpoint,
    options: LoadOptions,
    device: torch.device,
    dtype: torch.dtype,
    auto_class: Any = None,
) -> Any:
    """`auto_class` is by default the one that generates text."""
    if auto_class is None:
        auto_class = (
            transformers.AutoModelForSeq2SeqLM
            if checkpoint.is_encoder_decoder
            else transformers.AutoModelForCausalLM
        )
    transformers_logging.disable_progress_bar()
    try:
        model, report = auto_class.from_pretrained(
            checkpoint.folder,
            dtype=dtype,
            local_files_only=True,
            trust_remote_code=options.trust_remote_code,
            use_safetensors=None if options.allow_pickle else True,
            output_loading_info=True,
            **_placement(checkpoint, options, device),
            **quantizers.load_arguments(checkpoint, options, dtype),
        )
    except Exception as error:
        raise LoadError(f"Cannot load the model in {checkpoint.folder}: {error}") from error
    # transformers fills absent weights with random numbers. No one uses an encoder's pooler.
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise LoadError(
            f"{checkpoint.folder} lacks {len(missing)} of the weights that {type(model).__name__} "
            f"needs, such as {missing[0]}. It is incomplete, or a model for another task."
        )
    return model.eval().requires_grad_(False)


def _placement(
    checkpoint: Checkpoint, options: LoadOptions, device: torch.device
) -> dict[str, Any]:
    if options.spreads:
        limits = (options.max_memory or {}).items()
        return {
            "device_map": options.device_map or "auto",
            "max_memory": {int(k) if k.isdigit() else k: int(size) for k, size in limits} or None,
            "offload_folder": options.offload_folder,
        }
    is_plain = device.type == "cpu" and not quantized.method_of(checkpoint, options)
    return {} if is_plain else {"device_map": {"": device}}
