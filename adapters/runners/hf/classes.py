"""Which of transformers' classes runs a checkpoint, or two lines on why none does."""

from functools import cache
from typing import Any

import transformers
from transformers.dynamic_module_utils import get_class_from_dynamic_module
from transformers.models.auto.auto_factory import add_generation_mixin_to_remote_model
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING

from adapters.checkpoint import quantized, towers, wrappers
from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.reranker import check_one_label
from adapters.errors import LoadError
from adapters.options import LoadOptions

ELSEWHERE = "run it on another server and name that as an `upstream`"
OTHER_HEADS = ("Classification", "ForQuestionAnswering", "ForMultipleChoice")


def load_config(checkpoint: Checkpoint, options: LoadOptions) -> Any:
    folder, kind = checkpoint.base_folder, checkpoint.config.get("model_type")
    has_own_code = options.trust_remote_code and checkpoint.config.get("auto_map")
    if not has_own_code and not kind:
        raise LoadError(
            f"{folder} is not a transformers model: its config.json has no model_type.\n"
            "Use the model's release in Hugging Face format."
        )
    if not has_own_code and kind not in transformers.CONFIG_MAPPING:
        raise LoadError(
            f"{_described(checkpoint)}, which transformers {transformers.__version__} does not "
            f"know.\nUpgrade transformers if a later release has it, or {ELSEWHERE}."
        )
    _check_quantisation(checkpoint)
    try:
        return transformers.AutoConfig.from_pretrained(
            folder, local_files_only=True, trust_remote_code=options.trust_remote_code
        )
    except Exception as error:
        raise LoadError(f"Cannot read the config in {folder}: {error}") from error


def _check_quantisation(checkpoint: Checkpoint) -> None:
    """transformers would take such weights for plain numbers, and drop their scales."""
    from adapters.checkpoint import sizes  # and msgspec, which the selfcheck does without

    method, form = quantized.foreign_format(checkpoint), None
    if method and method not in {*AUTO_QUANTIZER_MAPPING, "bitsandbytes"}:
        form = f"with {method}"
    elif not method:  # the FP8 that we read counts as BF16 here
        for weight in sizes.loaded_weights(checkpoint):
            is_matrix = weight.name.endswith((".weight", "_proj"))  # the second, of stacked experts
            if weight.dtype.startswith("F8_") or (is_matrix and weight.dtype not in sizes.FLOATS):
                form = f"to {weight.dtype} with no quantization_config for that"
    if form:
        raise LoadError(
            f"{checkpoint.base_folder} is quantised {form}, which inhouse cannot read.\n"
            f"Use the model's 16-bit release, or {ELSEWHERE}."
        )


def generator_class(checkpoint: Checkpoint, config: Any, options: LoadOptions) -> Any:
    """The class that generates text. A wrapper's builds no towers."""
    check_one_label(checkpoint)
    names = checkpoint.config.get("architectures") or ()
    if names and all(name.endswith(OTHER_HEADS) for name in names):
        raise _unserved(checkpoint)
    if wrappers.is_wrapper(checkpoint.config):
        whole = find_class(checkpoint, config, options, transformers.AutoModelForImageTextToText)
        return _without_towers(whole)
    if towers.runs_whole(checkpoint, options):
        return find_class(checkpoint, config, options, transformers.AutoModelForImageTextToText)
    if checkpoint.is_encoder_decoder:
        return find_class(checkpoint, config, options, transformers.AutoModelForSeq2SeqLM)
    return find_class(checkpoint, config, options, transformers.AutoModelForCausalLM)


def find_class(checkpoint: Checkpoint, config: Any, options: LoadOptions, auto_class: Any) -> Any:
    """What `auto_class` stands for with this config."""
    own_code = (checkpoint.config.get("auto_map") or {}).get(auto_class.__name__)
    if own_code and options.trust_remote_code:
        try:
            own = get_class_from_dynamic_module(
                own_code, checkpoint.base_folder, local_files_only=True
            )
        except Exception as error:
            raise LoadError(f"Cannot load the code in {checkpoint.base_folder}: {error}") from error
        own.register_for_auto_class(auto_class)  # type: ignore[attr-defined]
        return add_generation_mixin_to_remote_model(own)
    if type(config) not in auto_class._model_mapping:
        raise _unserved(checkpoint)
    found = auto_class._model_mapping[type(config)]
    if not isinstance(found, tuple | list):
        return found
    return next((each for each in found if each.__name__ in (config.architectures or ())), found[0])


@cache
def _without_towers(wrapper: Any) -> Any:
    """They go before any weight is read, so they are never in memory, nor in a device map."""

    def build(model: Any, config: Any) -> None:
        wrapper.__init__(model, config)
        for name in wrappers.TOWERS.intersection(dict(model.base_model.named_children())):
            setattr(model.base_model, name, None)

    # transformers finds a class's renamings of tensors by its name and its module.
    return type(wrapper.__name__, (wrapper,), {"__init__": build, "__module__": wrapper.__module__})


def _described(checkpoint: Checkpoint) -> str:
    names = checkpoint.config.get("architectures")
    kind = f"{checkpoint.base_folder} is a model of type {checkpoint.config.get('model_type')}"
    return f"{kind} ({names[0]})" if names else kind


def _unserved(checkpoint: Checkpoint) -> LoadError:
    return LoadError(
        f"{_described(checkpoint)}, from which inhouse can get neither text nor vectors.\n"
        "Name a chat, completion or embedding model; docs/checkpoints.md lists the kinds."
    )
