"""Whether a checkpoint scores a document against a query, and how. Read without torch."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from adapters.checkpoint.config import Checkpoint, read_json
from adapters.checkpoint.recipe import encoder_window, module_kind, recipe_folder
from adapters.errors import LoadError

QWEN3_TYPES = ("qwen3", "qwen3_moe")
QWEN3_NAME = "qwen3-reranker"
# The start of the prompt that they were trained on. No chat model's template has it.
QWEN3_REQUEST = "Judge whether the Document meets the requirements based on the Query"


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """What a `Recipe` is to a model that ranks."""

    window: int  # of the query, the document and all that goes around them
    asks_yes_or_no: bool  # Qwen3's prompt goes around a pair, and not the tokenizer's tokens
    default_prompt: str  # Qwen3's instruction. For any other model, it goes before the query
    lowercases: bool
    answers: tuple[int, int] | None  # the ids of yes and no, where the files state them

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> "Scoring":
        check_one_label(checkpoint)
        folder, asks_yes_or_no = recipe_folder(checkpoint), is_qwen3_reranker(checkpoint)
        general = read_json(folder / "config_sentence_transformers.json")
        encoder = read_json(folder / "sentence_bert_config.json")
        if not asks_yes_or_no:
            _check_takes_plain_pairs(checkpoint, encoder)
        window = encoder_window(checkpoint, encoder.get("max_seq_length"))
        prompts = general.get("prompts") or {}
        return cls(
            window=min(window, checkpoint.window or window),
            asks_yes_or_no=asks_yes_or_no,
            default_prompt=prompts.get(general.get("default_prompt_name")) or "",
            lowercases=bool(encoder.get("do_lower_case")),
            answers=_read_answers(checkpoint),
        )


def is_reranker(checkpoint: Checkpoint) -> bool:
    if checkpoint.task != "auto":
        return checkpoint.task == "rerank"
    folder = recipe_folder(checkpoint)
    if (folder / "modules.json").is_file():  # an embedding model may have a classifier's config
        general = read_json(folder / "config_sentence_transformers.json")
        return bool(general.get("model_type") == "CrossEncoder")
    if is_classifier(checkpoint):
        return _count_labels(checkpoint.config) == 1
    return is_qwen3_reranker(checkpoint)


def is_classifier(checkpoint: Checkpoint) -> bool:
    """It ends in a head for its labels, and not in one for the vocabulary."""
    names = checkpoint.config.get("architectures") or ()
    return bool(names) and all(name.endswith("ForSequenceClassification") for name in names)


def check_one_label(checkpoint: Checkpoint) -> None:
    config = checkpoint.config
    if is_classifier(checkpoint) and (count := _count_labels(config)) != 1:
        raise LoadError(
            f"{checkpoint.base_folder} is a model of type {config.get('model_type')} "
            f"({config['architectures'][0]}) with {count} labels, and a reranker has one.\n"
            "Name a chat, embedding or reranking model; docs/checkpoints.md lists the kinds."
        )


def _count_labels(config: dict[str, Any]) -> int:
    """transformers saves neither key where there are two."""
    return len(config.get("id2label") or ()) or config.get("num_labels", 2)


def is_qwen3_reranker(checkpoint: Checkpoint) -> bool:
    """As they were first published, only their name tells them from Qwen3's chat models."""
    if checkpoint.config.get("model_type") not in QWEN3_TYPES:
        return False
    if checkpoint.task == "rerank" or QWEN3_NAME in PurePath(checkpoint.name).name.lower():
        return True
    template = checkpoint.folder / "chat_template.jinja"
    return template.is_file() and QWEN3_REQUEST.encode() in template.read_bytes()


def _check_takes_plain_pairs(checkpoint: Checkpoint, encoder: dict[str, Any]) -> None:
    """A model that was trained on a prompt gives scores without it too, but they mean nothing."""
    folder = checkpoint.base_folder
    if checkpoint.config.get("model_type") in QWEN3_TYPES:
        raise LoadError(
            f"{folder} gives a score, but neither its name nor its template says to what prompt.\n"
            'If it is a Qwen3-Reranker, set task = "rerank" in its [[models]] entry.'
        )
    has_prompt = "message" in (encoder.get("modality_config") or ())
    if not is_classifier(checkpoint) or has_prompt or encoder.get("processing_kwargs"):
        raise LoadError(
            f"{folder} is neither a classifier of plain pairs of texts nor a Qwen3-Reranker.\n"
            "Name another reranker; docs/rerank.md lists the kinds."
        )


def _read_answers(checkpoint: Checkpoint) -> tuple[int, int] | None:
    """sentence-transformers keeps them in a LogitScore, the one module that may follow a model."""
    folder = recipe_folder(checkpoint)
    modules = read_json(folder / "modules.json")
    kinds = [module_kind(module.get("type", "")) for module in modules]
    if kinds in ([], ["Transformer"]):
        return None
    if kinds == ["Transformer", "LogitScore"]:
        config = read_json(folder / modules[1].get("path", "") / "config.json")
        yes, no = config.get("true_token_id"), config.get("false_token_id")
        if yes is not None and no is not None:
            return yes, no
    raise LoadError(
        f"{folder} is made of {', '.join(kinds)}. inhouse ranks with a Transformer, alone or with "
        "a LogitScore of two tokens. Use another model."
    )
