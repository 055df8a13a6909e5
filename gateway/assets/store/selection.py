"""Which of a model's files are needed to serve it, and which may not be used at all."""

import importlib.util
import json
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any

from adapters.checkpoint.config import ADAPTER_CONFIG, ADAPTER_WEIGHTS, VOCABULARY
from gateway.contract.errors import AssetError
from gateway.settings import ModelSettings

LICENCE_FILE = re.compile(r"(?i:licen[cs]e([-_][\w-]+)?(\.(md|txt))?)")
TOKENIZER_EXTRAS = re.compile(
    r"(generation_)?config\.json|(tokenizer_config|special_tokens_map|added_tokens)\.json"
    r"|(video_)?(pre)?processor_config\.json"
    r"|merges\.txt|chat_template\.(jinja|json)|additional_chat_templates/[^/]+\.jinja"
    r"|(?i:(licen[cs]e|notice|use_policy)([-_][\w-]+)?(\.(md|txt))?)"
)
MODEL_EXTRAS = re.compile(
    r"(modules|sentence_bert_config|config_sentence_transformers|quantization_config)\.json"
    r"|\d+_\w+/config\.json"
)
MODULE_FOLDER = re.compile(r"\d+_\w+/")  # sentence-transformers: 1_Pooling/, 2_Dense/
SAFE, PICKLED = "model.safetensors", "pytorch_model.bin"


class Refused(AssetError):
    """The model is there, in a form that may not be served. Fetching it again will not help."""


def select_files(
    model: ModelSettings, paths: Collection[str], read: Callable[[str], bytes], weights: bool
) -> list[str]:
    """`paths` are the files of a folder or Hub repository, and `read` gives a small one's bytes."""
    has_config = "config.json" in paths or is_adapter(paths)
    if not has_config and any(path.endswith(".gguf") for path in paths):
        raise gguf_refusal(model.path)
    chosen = {p for p in paths if VOCABULARY.fullmatch(p) or TOKENIZER_EXTRAS.fullmatch(p)}
    if model.trust_remote_code:
        chosen |= {path for path in paths if path.endswith(".py")}
    if weights:
        if is_adapter(paths):
            chosen |= _adapter_weights(model, paths)
        else:
            chosen |= _model_weights(model, paths, read)
        chosen |= {path for path in paths if MODEL_EXTRAS.fullmatch(path)}
        for folder in {match[0] for path in paths if (match := MODULE_FOLDER.match(path))}:
            chosen |= _weights(model, folder, paths, read)
    if is_adapter(paths):  # it may leave the tokenizer to its base
        _read_json(ADAPTER_CONFIG, model, read)
        chosen.add(ADAPTER_CONFIG)
    elif not any(VOCABULARY.fullmatch(path) for path in chosen):
        kind = "config.json" in paths and _read_json("config.json", model, read).get("model_type")
        raise AssetError(
            f"{model.path} has no tokenizer (tokenizer.json, or a vocabulary file).\n"
            f"If this {kind or 'kind of'} model reads text, add its tokenizer. One for images or "
            "sound alone cannot be served."
        )
    return sorted(chosen)


def is_adapter(paths: Collection[str]) -> bool:
    """A folder that holds a whole model too is that model, which is taken to be the merged one."""
    whole = {SAFE, PICKLED, f"{SAFE}.index.json", f"{PICKLED}.index.json"}
    return ADAPTER_CONFIG in paths and whole.isdisjoint(paths)


def has_weights(paths: Iterable[str]) -> bool:
    return any(path.endswith((".safetensors", ".bin")) for path in paths)


def gguf_refusal(where: object) -> Refused:
    return Refused(
        f"{where} is in GGUF, llama.cpp's format, which inhouse does not serve. Use the model's "
        "safetensors release: its Hub page names it as the base model."
    )


def _model_weights(
    model: ModelSettings, paths: Collection[str], read: Callable[[str], bytes]
) -> set[str]:
    if "config.json" not in paths:
        raise AssetError(
            f"{model.path} has no config.json. Name a whole model in Hugging Face format."
        )
    _check_code(model, _read_json("config.json", model, read))
    if found := _weights(model, "", paths, read):
        return found
    if any(path.endswith(".gguf") for path in paths):
        raise gguf_refusal(model.path)
    raise AssetError(f"{model.path} has no weights ({SAFE}, or an index of shards).")


def _adapter_weights(model: ModelSettings, paths: Collection[str]) -> set[str]:
    if ADAPTER_WEIGHTS in paths:
        return {ADAPTER_WEIGHTS}
    if "adapter_model.bin" in paths:
        raise Refused(
            f"{model.path} is a LoRA adapter with only pickled weights, which are not merged. "
            f"Load it with PEFT and save it again, which writes {ADAPTER_WEIGHTS}."
        )
    raise AssetError(f"{model.path} is a LoRA adapter with no {ADAPTER_WEIGHTS}.")


def _weights(
    model: ModelSettings, folder: str, paths: Collection[str], read: Callable[[str], bytes]
) -> set[str]:
    """The first form that is there, in the order in which transformers looks."""
    for stem in (SAFE, PICKLED):
        whole, index = folder + stem, f"{folder}{stem}.index.json"
        if whole in paths:
            found = {whole}
        elif index in paths:
            shards = _read_json(index, model, read).get("weight_map")
            if not isinstance(shards, dict) or not shards:
                raise AssetError(f"{index} of {model.path} has no weight_map.")
            found = {index, *(f"{folder}{shard}" for shard in shards.values())}
        else:
            continue
        if missing := sorted(path for path in found if path not in paths):
            raise AssetError(f"{model.path} lacks {', '.join(missing)}, which {index} names.")
        pickled = sorted(path for path in found - {index} if not path.endswith(".safetensors"))
        if pickled and not model.allow_pickle:
            raise Refused(
                f"{model.path} has only pickled weights ({pickled[0]}), and loading those can run "
                "code. Use a safetensors release or, if you trust the publisher, set "
                "`allow_pickle = true` in the model's [[models]] entry."
            )
        return found
    return set()


def _check_code(model: ModelSettings, config: dict[str, Any]) -> None:
    model_type = config.get("model_type")
    if config.get("auto_map") and not model.trust_remote_code and not _is_built_in(model_type):
        raise Refused(
            f"{model.path} needs its own Python code, since transformers does not know the model "
            f"type {model_type!r}. If you have read the code and trust it, set "
            "`trust_remote_code = true` in the model's [[models]] entry."
        )


def _is_built_in(model_type: object) -> bool:
    """Reads transformers' table of model types as text: importing it takes seconds."""
    spec = importlib.util.find_spec("transformers")
    assert spec is not None and spec.origin is not None
    row = re.compile(rf'\(\s*"{re.escape(str(model_type))}",\s*"\w+Config"')
    tables = (Path(spec.origin).parent / "models" / "auto").glob("*.py")
    return any(row.search(table.read_text("utf-8")) for table in tables)


def _read_json(path: str, model: ModelSettings, read: Callable[[str], bytes]) -> dict[str, Any]:
    try:
        document = json.loads(read(path))
    except ValueError as error:
        raise AssetError(f"{path} of {model.path} is cut off or damaged ({error}).") from error
    if not isinstance(document, dict):
        raise AssetError(f"{path} of {model.path} is not a JSON object.")
    return document
