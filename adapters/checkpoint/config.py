"""What a model's folder says about it, read without loading a weight."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adapters.checkpoint.wrappers import text_model_type
from adapters.errors import LoadError

WINDOW_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx")
# The defaults of transformers' config classes, which a nested config often leaves out.
DEFAULT_WINDOWS = {
    **dict.fromkeys(("llama", "granite", "granitemoe", "granitemoehybrid"), 2048),
    **dict.fromkeys(("gemma", "gemma2"), 8192),
    **dict.fromkeys(("qwen2", "qwen3", "qwen3_moe", "qwen3_5_text", "qwen3_5_moe_text"), 32_768),
    **dict.fromkeys(("qwen2_vl_text", "qwen2_5_vl_text", "gemma3n_text"), 32_768),
    **dict.fromkeys(("qwen3_vl_text", "qwen3_vl_moe_text", "lfm2"), 128_000),
    **dict.fromkeys(("gemma3_text", "gemma4_text", "gpt_oss", "mistral", "mixtral"), 131_072),
    **dict.fromkeys(("gemma4_unified_text", "ministral3"), 262_144),
    "phi3": 4096,
}
VOCABULARY = re.compile(
    r"tokenizer\.json|vocab\.(json|txt)|[^/]+\.(model|spm|tiktoken)|tekken\.json"
)
ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


@dataclass(frozen=True)
class LoraFolders:
    adapter: Path
    base: Path


@dataclass(frozen=True)
class Checkpoint:
    folder: Path  # it holds the tokenizer
    config: dict[str, Any]  # for a LoRA, its base's
    generation_config: dict[str, Any]
    lora: LoraFolders | None = None
    # For a model whose files do not tell what it is for: its `path` and `task` in the settings.
    name: str = ""
    task: str = "auto"

    @classmethod
    def read(cls, folder: Path, base: Path | None = None) -> "Checkpoint":
        """`base` is given where `folder` is a LoRA adapter: it is the model that was adapted."""
        if base is None:
            generation = read_json(folder / "generation_config.json")
            return cls(folder, read_json(folder / "config.json"), generation)
        has_tokenizer = any(VOCABULARY.fullmatch(path.name) for path in folder.iterdir())
        generation = read_json(base / "generation_config.json")
        return cls(
            folder if has_tokenizer else base,
            read_json(base / "config.json"),
            generation | read_json(folder / "generation_config.json"),
            LoraFolders(folder, base),
        )

    @property
    def base_folder(self) -> Path:
        """It holds the config, and the weights as they are before any LoRA is merged."""
        return self.lora.base if self.lora else self.folder

    @property
    def text_config(self) -> dict[str, Any]:
        """A multimodal model nests its language model's config."""
        nested = self.config.get("text_config") or {}
        return self.config | {key: value for key, value in nested.items() if value is not None}

    @property
    def is_encoder_decoder(self) -> bool:
        return bool(self.config.get("is_encoder_decoder"))

    @property
    def dtype(self) -> str:
        name = self.text_config.get("dtype") or self.text_config.get("torch_dtype")
        if name is None and self.text_config.get("quantization_config"):
            return "bfloat16"  # gpt-oss states none, and in float32 would take twice the memory
        return name if name in ("bfloat16", "float16") else "float32"

    @property
    def window(self) -> int | None:
        """None where neither the config nor its class has a limit, as for a state-space model."""
        config = self.text_config
        stated = next((config[key] for key in WINDOW_KEYS if config.get(key)), None)
        stated = stated or DEFAULT_WINDOWS.get(text_model_type(self.config))
        if stated is None:
            return None
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        kind, factor = rope.get("rope_type", rope.get("type")), rope.get("factor") or 1
        # The other kinds (llama3, longrope) state the window with the scaling already in it.
        if kind == "yarn":
            return int(max(stated, factor * rope.get("original_max_position_embeddings", stated)))
        if kind in ("linear", "dynamic") and not self._states_scaled_window(rope):
            return int(stated * factor)
        return int(stated)

    def window_within(self, max_context: int | None) -> int | None:
        """The setting can only lower it."""
        return min(filter(None, (self.window, max_context)), default=None)

    def _states_scaled_window(self, rope: dict[str, Any]) -> bool:
        is_gemma = str(self.config.get("model_type")).startswith("gemma")
        return is_gemma or "original_max_position_embeddings" in rope

    @property
    def eos_ids(self) -> frozenset[int]:
        ids: set[int] = set()
        for source in (self.config, self.text_config, self.generation_config):
            value = source.get("eos_token_id")
            ids.update(value if isinstance(value, list) else [] if value is None else [value])
        return frozenset(ids)

    @property
    def bos_id(self) -> int | None:
        return self.generation_config.get("bos_token_id", self.text_config.get("bos_token_id"))

    @property
    def sampling_defaults(self) -> dict[str, Any]:
        keys = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
        found = {key: self.generation_config.get(key) for key in keys}
        if self.generation_config.get("do_sample") is False:
            found["temperature"] = 0.0
        return {key: value for key, value in found.items() if value is not None}

    @property
    def base_files(self) -> list[Path]:
        folder = self.base_folder
        index = read_json(folder / "model.safetensors.index.json")
        if names := set(index.get("weight_map", {}).values()):
            return [folder / name for name in sorted(names)]
        return sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("*.bin"))

    @property
    def weight_files(self) -> list[Path]:
        """Each file that shapes the weights. A LoRA's config does: it holds the scale."""
        if self.lora is None:
            return self.base_files
        adapter = self.lora.adapter
        return [*self.base_files, adapter / ADAPTER_WEIGHTS, adapter / ADAPTER_CONFIG]

    def digest(self) -> str:
        """Tells checkpoints apart in milliseconds, from the config and 256 samples of each file."""
        digest = hashlib.sha256(json.dumps([self.config, self.generation_config]).encode())
        for path in self.weight_files:
            size = path.stat().st_size
            with path.open("rb") as file:
                for offset in range(0, size, max(4096, size // 256)):
                    file.seek(offset)
                    digest.update(file.read(4096))
        return digest.hexdigest()


def read_json(path: Path) -> Any:
    """An empty dict where the file is absent."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise LoadError(f"Cannot read {path}: {error}. Pull or import the model again.") from error
