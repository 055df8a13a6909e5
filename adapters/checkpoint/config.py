"""What a model's folder says about it, read without loading a weight."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adapters.errors import LoadError

WINDOW_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx")


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: dict[str, Any]
    generation_config: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint":
        return cls(
            folder, read_json(folder / "config.json"), read_json(folder / "generation_config.json")
        )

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
        return name if name in ("bfloat16", "float16") else "float32"

    @property
    def window(self) -> int | None:
        """None where the config states no limit, as for a state-space model."""
        config = self.text_config
        stated = next((config[key] for key in WINDOW_KEYS if config.get(key)), None)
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
    def weight_files(self) -> list[Path]:
        index = read_json(self.folder / "model.safetensors.index.json")
        if names := set(index.get("weight_map", {}).values()):
            return [self.folder / name for name in sorted(names)]
        return sorted(self.folder.glob("model*.safetensors")) or sorted(self.folder.glob("*.bin"))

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
