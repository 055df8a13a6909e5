"""A PEFT LoRA adapter's config: its scales, and the features that cannot be merged."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adapters.checkpoint.config import ADAPTER_CONFIG, read_json
from adapters.errors import LoadError

# Any other key that is set may change the arithmetic, and is refused.
APPLIED = {"peft_type", "r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora"}
APPLIED |= {"fan_in_fan_out", "base_model_name_or_path", "revision", "init_lora_weights"}
SHOWN_BY_TENSORS = {"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"}
SHOWN_BY_TENSORS |= {"modules_to_save", "bias", "ensure_weight_tying", "task_type"}
FOR_TRAINING = {"lora_dropout", "inference_mode", "auto_mapping", "peft_version", "eva_config"}
FOR_TRAINING |= {"megatron_core", "qalora_group_size", "runtime_config"}
# The other ways to start (PiSSA, OLoRA, LoftQ and more) change the base's weights too.
PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal", "nora")
USUAL_CURE = "Merge it with PEFT's merge_and_unload(), save the whole model, and serve that."


@dataclass(frozen=True)
class LoraConfig:
    folder: Path
    config: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "LoraConfig":
        lora = cls(folder, config := read_json(folder / ADAPTER_CONFIG))
        if (kind := config.get("peft_type")) != "LORA":
            raise lora.refusal(f"its peft_type is {kind}, and only LORA is merged")
        if (task := config.get("task_type")) in ("SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS"):
            raise lora.refusal(f"its task_type is {task}, which makes neither text nor vectors")
        known = APPLIED | SHOWN_BY_TENSORS | FOR_TRAINING
        if features := [key for key, value in config.items() if value and key not in known]:
            raise lora.refusal(f"it uses {', '.join(features)}")
        if (start := config.get("init_lora_weights", True)) not in PLAIN_STARTS:
            raise lora.refusal(f"its init_lora_weights is {start}, which changes the base too")
        return lora

    def rank(self, module: str) -> int:
        return int(self._for_module(module, "r", "rank_pattern"))

    def scale(self, module: str) -> float:
        alpha, rank = self._for_module(module, "lora_alpha", "alpha_pattern"), self.rank(module)
        return alpha / (math.sqrt(rank) if self.config.get("use_rslora") else rank)

    def _for_module(self, module: str, key: str, patterns_key: str) -> float:
        """A pattern is a regular expression for the end of a module's name. The first one wins."""
        try:
            for pattern, value in (self.config.get(patterns_key) or {}).items():
                if re.fullmatch(rf"(.*\.)?({pattern})", module):
                    return float(value)
            return float(self.config.get(key, 8))  # PEFT's default for both
        except (TypeError, ValueError, AttributeError, re.error) as error:
            reason = f"its {key} or {patterns_key} cannot be read ({error})"
            raise self.refusal(reason, f"Correct its {ADAPTER_CONFIG}.") from error

    def refusal(self, reason: str, cure: str = USUAL_CURE) -> LoadError:
        return LoadError(f"The adapter in {self.folder} cannot be merged: {reason}.\n{cure}")
