"""How a model's sentence-transformers files say to make a vector, read without torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adapters.checkpoint.config import Checkpoint, read_json
from adapters.errors import LoadError

# Each pooling's name in newer files, and its flag in older ones. Several are joined in this order.
POOLINGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
LAYERS = ("Dense", "LayerNorm", "Normalize", "Dropout")
UNSTATED_WINDOW = 512
ENCODERS = frozenset(
    {"albert", "bert", "camembert", "deberta", "deberta-v2", "distilbert", "electra"}
    | {"modernbert", "mpnet", "nomic_bert", "roberta", "xlm-roberta"}
)


@dataclass(frozen=True)
class Stage:
    """A step after the pooling."""

    kind: str  # one of LAYERS
    folder: Path


@dataclass(frozen=True, kw_only=True)
class Recipe:
    window: int  # special tokens and the prompt included
    lowercases: bool
    prompts: dict[str, str]
    default_prompt: str
    poolings: tuple[str, ...]
    pools_prompt: bool
    layers: tuple[Stage, ...]
    dimensions: int | None  # to cut vectors to, where a request does not say

    @property
    def normalizes(self) -> bool:
        return bool(self.layers) and self.layers[-1].kind == "Normalize"

    @classmethod
    def read(cls, checkpoint: Checkpoint) -> "Recipe":
        """A bare encoder, which has none of the files, gets the mean of its tokens."""
        folder = recipe_folder(checkpoint)
        general = read_json(folder / "config_sentence_transformers.json")
        encoder = read_json(folder / "sentence_bert_config.json")
        if (kind := general.get("model_type", "SentenceTransformer")) != "SentenceTransformer":
            raise LoadError(f"{folder} is a {kind}, which makes no vector of a text.")
        _check_plain_text(encoder, folder)
        pooling, layers = _read_modules(folder)
        prompts = {name: text or "" for name, text in (general.get("prompts") or {}).items()}
        default = general.get("default_prompt_name")
        if default is not None and default not in prompts:
            raise LoadError(f"{folder} names the default prompt '{default}', and does not have it.")
        return cls(
            window=encoder_window(checkpoint, encoder.get("max_seq_length")),
            lowercases=bool(encoder.get("do_lower_case")),
            prompts=prompts,
            default_prompt=prompts.get(default, ""),
            poolings=_poolings(pooling, folder),
            pools_prompt=pooling.get("include_prompt", True),
            layers=layers,
            dimensions=general.get("truncate_dim"),
        )


def recipe_folder(checkpoint: Checkpoint) -> Path:
    """A LoRA that has no sentence-transformers files of its own uses its base's."""
    if checkpoint.lora and (checkpoint.lora.adapter / "modules.json").is_file():
        return checkpoint.lora.adapter
    return checkpoint.base_folder


def is_embedder(checkpoint: Checkpoint) -> bool:
    """It has sentence-transformers' list of modules, or is an encoder with no head for a task."""
    config = checkpoint.config
    classes = config.get("architectures") or ()
    is_bare = all(name.endswith(("Model", "ForMaskedLM")) for name in classes)
    is_encoder = config.get("model_type") in ENCODERS and not config.get("is_decoder")
    return (recipe_folder(checkpoint) / "modules.json").is_file() or (is_encoder and is_bare)


def padding_position(config: dict[str, Any]) -> int | None:
    """Of an encoder that gives padding a position, and counts a text's from the next one."""
    if config.get("model_type") == "mpnet":  # whatever its config says
        return 1
    is_roberta = config.get("model_type") in ("camembert", "roberta", "xlm-roberta")
    has_table = config.get("position_embedding_type", "absolute") == "absolute"
    return config.get("pad_token_id", 1) if is_roberta and has_table else None


def _check_plain_text(encoder: dict[str, Any], folder: Path) -> None:
    """Newer files can prepare a text in other ways, and ignoring one would give wrong vectors."""
    asked = [key for key in ("processing_kwargs", "query_expansion") if encoder.get(key)]
    if "message" in (encoder.get("modality_config") or ()):
        asked.append("a chat template")
    if asked:
        raise LoadError(
            f"{folder} prepares its inputs with {' and '.join(asked)} (sentence_bert_config.json), "
            "and inhouse embeds only plain text after a prompt. Use another model."
        )


def _read_modules(folder: Path) -> tuple[dict[str, Any], tuple[Stage, ...]]:
    """The pooling's config, and what comes after it."""
    if not (listed := read_json(folder / "modules.json")):
        return {}, ()
    modules = [
        Stage(module_kind(module.get("type", "")), folder / module.get("path", ""))
        for module in listed
    ]
    kinds = [module.kind for module in modules]
    is_known = kinds[:2] == ["Transformer", "Pooling"] and set(kinds[2:]) <= set(LAYERS)
    if not is_known or modules[0].folder != folder:
        raise LoadError(
            f"{folder} is made of {', '.join(kinds)}. inhouse serves a Transformer at the top of "
            f"the folder, then a Pooling, then any of {', '.join(LAYERS)}. Use another model."
        )
    if not (pooling := read_json(modules[1].folder / "config.json")):
        raise LoadError(f"{modules[1].folder} has no config.json. Pull or import the model again.")
    return pooling, tuple(module for module in modules[2:] if module.kind != "Dropout")


def module_kind(path: str) -> str:
    """The library's classes move between its releases. A model's own class keeps its full name."""
    return path.rpartition(".")[2] if path.startswith("sentence_transformers.") else path


def _poolings(config: dict[str, Any], folder: Path) -> tuple[str, ...]:
    flagged = [name for name, flag in POOLINGS.items() if config.get(flag)]
    named = config.get("pooling_mode") or flagged or "mean"
    names = (named,) if isinstance(named, str) else tuple(named)
    if unknown := [name for name in names if name not in POOLINGS]:
        raise LoadError(f"{folder} pools by '{unknown[0]}'. inhouse has {', '.join(POOLINGS)}.")
    return names


def encoder_window(checkpoint: Checkpoint, stated: int | None) -> int:
    positions = checkpoint.window
    if positions and (padding_id := padding_position(checkpoint.config)) is not None:
        positions -= padding_id + 1
        stated = stated and min(stated, positions)
    if stated:
        return stated
    # Newer files keep it with the tokenizer, where a huge number means that there is none.
    tokenizer = read_json(checkpoint.folder / "tokenizer_config.json").get("model_max_length")
    limits = [int(limit) for limit in (tokenizer, positions) if limit and 0 < limit < 1e9]
    return min(limits, default=UNSTATED_WINDOW)
