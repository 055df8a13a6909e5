"""A base model's tensors with a LoRA merged in: W + scale * B @ A, in the format that W has."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adapters.checkpoint.config import ADAPTER_WEIGHTS, Checkpoint
from adapters.checkpoint.lora import LoraConfig
from adapters.checkpoint.tensors import CHUNK, TensorFiles, Tensors, to_bfloat16, to_float32

PEFT_PREFIX = "base_model.model."
FACTOR = re.compile(r"(?P<module>.+)\.lora_(?:(?P<side>[AB])\.weight|embedding_(?P<table>[AB]))")
# An adapter names modules as they were in memory, which nests them otherwise than files do:
# model.language_model.layers.0 may be stored as language_model.model.layers.0, or model.layers.0.
NESTING = {"model", "language_model", "text_model", "vision_model", "transformer"}
NESTING |= {"bert", "roberta", "mpnet"}
VOCABULARY_MATRIX = re.compile(
    r"(^|\.)(embed_tokens|wte|word_embeddings|embeddings|shared|lm_head|embed_out)\.weight$"
)
STORES_TRANSPOSED = ("gpt2", "openai-gpt")  # their layers are Conv1D, whatever the adapter says


@dataclass(frozen=True)
class Update:
    a: str  # (rank, inputs)
    b: str  # (outputs, rank)
    scale: float
    is_transposed: bool  # the weight is (inputs, outputs)


class MergedTensors:
    """It matches each of the adapter's tensors at once, and reads them when asked."""

    def __init__(self, base: Tensors, checkpoint: Checkpoint) -> None:
        assert checkpoint.lora is not None
        self.shapes, self._base, self._checkpoint = base.shapes, base, checkpoint
        self._lora = LoraConfig.read(checkpoint.lora.adapter)
        self._adapter = TensorFiles([checkpoint.lora.adapter / ADAPTER_WEIGHTS])
        self._by_plain_name: dict[str, list[str]] = defaultdict(list)
        for name in base.shapes:
            self._by_plain_name[_unnested(name)].append(name)

        self._updates: dict[str, Update] = {}  # both by the name of the base's tensor
        self._replacements: dict[str, str] = {}  # modules_to_save, and trained biases
        factors: dict[str, dict[str, str]] = defaultdict(dict)
        for name in self._adapter.shapes:
            if found := FACTOR.fullmatch(name.removeprefix(PEFT_PREFIX)):
                factors[found["module"]][found["side"] or found["table"]] = name
            else:
                self._add_replacement(name)
        for module, sides in factors.items():
            self._add_update(module, sides)
        if not self._adapter.shapes:
            raise self._lora.refusal(f"its {ADAPTER_WEIGHTS} holds no tensor")

    def read(self, name: str, index: int | None = None) -> NDArray[Any]:
        weight = self._base.read(name, index)
        if name in self._replacements:
            weight = _like(weight, self._adapter.read(self._replacements[name], index))
        if (update := self._updates.get(name)) is None:
            return weight
        a, b = (to_float32(self._adapter.read(factor)) for factor in (update.a, update.b))
        left, right = (a.T, b.T) if update.is_transposed else (b, a)
        if index is None:
            return _add_product(weight, left, right, update.scale)
        return np.asarray(_add_product(weight[None], left[index][None], right, update.scale)[0])

    def _add_replacement(self, name: str) -> None:
        target = self._match(name.removeprefix(PEFT_PREFIX).replace(".base_layer.", "."), name)
        if (shape := self._adapter.shapes[name]) != self.shapes[target]:
            raise self._lora.refusal(f"its {name} is {shape}, and the base's {self.shapes[target]}")
        self._replacements[target] = name

    def _add_update(self, module: str, sides: dict[str, str]) -> None:
        if len(sides) != 2:
            raise self._lora.refusal(f"it has only one of the two factors of {module}")
        target = self._match(f"{module}.weight", sides["A"])
        is_conv1d = self._checkpoint.config.get("model_type") in STORES_TRANSPOSED
        is_conv1d = is_conv1d or bool(self._lora.config.get("fan_in_fan_out"))
        is_table = "lora_embedding" in sides["A"]
        is_transposed = is_table or (is_conv1d and not module.endswith("lm_head"))
        shape, rank = self.shapes[target], self._lora.rank(module)
        outputs, *inputs = shape[::-1] if is_transposed else shape
        a, b = (self._adapter.shapes[sides[side]] for side in "AB")
        if len(shape) != 2 or (a, b) != ((rank, *inputs), (outputs, rank)):
            raise self._lora.refusal(
                f"its factors for {module} are {b} and {a}, which do not make the base's {shape} "
                f"at rank {rank}",
                self._other_base_cure(),
            )
        if target in self._updates:
            raise self._lora.refusal(f"it changes {target} twice")
        scale = self._lora.scale(module)
        self._updates[target] = Update(sides["A"], sides["B"], scale, is_transposed)

    def _match(self, wanted: str, adapter_name: str) -> str:
        """The base's name for a tensor."""
        if VOCABULARY_MATRIX.search(wanted) and self._ties_vocabulary():
            raise self._lora.refusal(
                f"its {adapter_name} changes one of the embedding and the output head, which are "
                "one matrix in the base (tie_word_embeddings)"
            )
        found = [wanted] if wanted in self.shapes else self._by_plain_name[_unnested(wanted)]
        if len(found) != 1:
            how_many = "several weights" if found else "no weight"
            reason = f"its {adapter_name} matches {how_many} of the base"
            raise self._lora.refusal(reason, self._other_base_cure())
        return found[0]

    def _other_base_cure(self) -> str:
        base = self._checkpoint.base_folder
        return f"If it was trained on another base than {base}, set `base` in its [[models]] entry."

    def _ties_vocabulary(self) -> bool:
        has_head = any(
            name.endswith(("lm_head.weight", "embed_out.weight")) for name in self.shapes
        )
        configs = self._checkpoint.config, self._checkpoint.text_config
        return not has_head or any(config.get("tie_word_embeddings") for config in configs)


def _unnested(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in NESTING)


def _like(model: NDArray[Any], numbers: NDArray[Any]) -> NDArray[Any]:
    """`numbers` in the format of `model`."""
    if model.dtype == np.uint16:
        return to_bfloat16(numbers)
    return to_float32(numbers).astype(model.dtype, copy=False)


def _add_product(
    weight: NDArray[Any], left: NDArray[np.float32], right: NDArray[np.float32], scale: float
) -> NDArray[Any]:
    """Adds scale * left @ right in place, a rank at a time. A BLAS's order differs by CPU."""
    left, right = left * np.float32(scale), np.ascontiguousarray(right)
    step = max(1, CHUNK // weight.shape[1])
    for start in range(0, len(weight), step):
        band = slice(start, start + step)
        total = to_float32(weight[band])
        term = np.empty_like(total)
        for column, row in zip(left[band].T, right, strict=True):
            total += np.multiply(column[:, None], row, out=term)
        weight[band] = _like(weight, total)
    return weight
