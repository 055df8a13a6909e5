"""Loads a transformers model from a folder, and from nowhere else."""

import os
from typing import Any

import torch
from transformers.utils import logging as transformers_logging
from transformers.utils.import_utils import is_env_variable_true

from adapters.checkpoint import quantized
from adapters.checkpoint.config import Checkpoint
from adapters.errors import LoadError
from adapters.options import LoadOptions
from adapters.runners.hf import classes, quantizers

LOADS_IN_TURN = is_env_variable_true("HF_DEACTIVATE_ASYNC_LOAD")  # as the operator has set it


def load_model(
    checkpoint: Checkpoint,
    options: LoadOptions,
    device: torch.device,
    dtype: torch.dtype,
    auto_class: Any = None,
) -> Any:
    """`auto_class` is by default the one that generates text."""
    config = classes.load_config(checkpoint, options)
    if auto_class is None:
        model_class = classes.generator_class(checkpoint, config, options)
    else:
        model_class = classes.find_class(checkpoint, config, options, auto_class)
    return load_class(model_class, config, checkpoint, options, device, dtype)


def load_class(
    model_class: Any,
    config: Any,
    checkpoint: Checkpoint,
    options: LoadOptions,
    device: torch.device,
    dtype: torch.dtype,
) -> Any:
    config = _config_for(model_class, config, checkpoint)
    state_dict = None
    if checkpoint.lora or quantized.own_format(checkpoint):
        from adapters.runners.hf import weights  # and msgspec, which the selfcheck does without

        state_dict = weights.state_dict(checkpoint)
    transformers_logging.disable_progress_bar()
    # On a CPU, each of transformers' loading threads would leave a heap of its own behind, with up
    # to 64 MB that glibc never hands back and that the ledger cannot foresee.
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1" if device.type == "cpu" or LOADS_IN_TURN else "0"
    try:
        model, report = model_class.from_pretrained(
            checkpoint.base_folder if state_dict is None else None,
            config=config,
            state_dict=state_dict,
            dtype=dtype,
            local_files_only=True,
            trust_remote_code=options.trust_remote_code,
            use_safetensors=None if options.allow_pickle else True,
            output_loading_info=True,
            **_placement(checkpoint, options, device),
            **quantizers.load_arguments(checkpoint, options, dtype),
        )
    except Exception as error:
        raise LoadError(f"Cannot load the model in {checkpoint.base_folder}: {error}") from error
    # transformers fills absent weights with random numbers. Only a classifier uses a pooler.
    uses_pooler = hasattr(model, "classifier")
    if missing := sorted(k for k in report["missing_keys"] if uses_pooler or "pooler" not in k):
        raise LoadError(
            f"{checkpoint.base_folder} lacks {len(missing)} of the weights that "
            f"{type(model).__name__} needs, such as {missing[0]}. It is incomplete, or a model "
            "for another task."
        )
    return model.eval().requires_grad_(False)


def _config_for(model_class: Any, config: Any, checkpoint: Checkpoint) -> Any:
    """Some classes take only the text model's part. None is told of a format that we read."""
    text = config.get_text_config()
    if quantized.own_format(checkpoint):
        for part in (config, text):
            vars(part).pop("quantization_config", None)
    if text is config or model_class.config_class is not config.sub_configs.get("text_config"):
        return config
    if stored := getattr(config, "quantization_config", None):
        text.quantization_config = stored
    return text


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
