"""One sequence on a vision model that runs whole, tower and all.

Such models have ways of their own with positions, masks and caches, and only `generate` knows them
all. So it sets the sequence up, and the steps are then taken as its own loop takes them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from adapters.pictures import Picture
from adapters.runner import Span

if TYPE_CHECKING:  # it needs msgspec, which the selfcheck does without
    from adapters.media.image import Pixels

# A model's generation config may ask for beams, or for a cache of a fixed size.
PLAIN = {"num_beams": 1, "num_return_sequences": 1, "use_cache": True, "cache_implementation": None}


@dataclass(frozen=True)
class Unencoded:
    """Such a model's `Features`. A processor pads a prompt's images to each other, so it waits."""

    pixels: "Pixels"
    process: Callable[[Sequence[int], Sequence[Picture]], dict[str, Any]]  # a prompt's tensors

    @property
    def nbytes(self) -> int:
        return len(self.pixels.rgb)


class WholeSequence:
    def __init__(self, model: Any, device: torch.device, dtype: torch.dtype) -> None:
        self._model, self._device, self._dtype = model, device, dtype
        self._ids = torch.empty(1, 0, dtype=torch.long, device=device)
        self._arguments: dict[str, Any] = {}

    def run(self, span: Span) -> Any:
        """The model's output for the whole prompt, and then for a token at a time."""
        is_prompt = span.start == 0
        self._ids = torch.cat([self._ids, torch.tensor([span.tokens], device=self._device)], dim=1)
        if is_prompt:
            self._arguments = self._set_up(span)
        if "logits_to_keep" in self._arguments:
            self._arguments["logits_to_keep"] = max(1, span.num_logits)
        inputs = self._model.prepare_inputs_for_generation(
            self._ids,
            next_sequence_length=len(span.tokens),
            is_first_iteration=is_prompt,
            **self._arguments,
        )
        output = self._model(**inputs, return_dict=True)
        self._arguments = self._model._update_model_kwargs_for_generation(output, self._arguments)
        return output

    def _set_up(self, span: Span) -> dict[str, Any]:
        inputs = {"input_ids": self._ids, "attention_mask": torch.ones_like(self._ids)}
        if span.pictures:
            first = span.pictures[0].features
            assert isinstance(first, Unencoded)
            tensors = first.process(span.tokens, span.pictures)
            inputs |= {name: self._placed(value) for name, value in tensors.items()}
        arguments: dict[str, Any] = self._model.generate(
            **inputs, **PLAIN, max_length=None, max_new_tokens=1, custom_generate=_hand_back
        )
        return arguments

    def _placed(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return value.to(self._device, self._dtype if value.is_floating_point() else value.dtype)


def _hand_back(
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    **arguments: Any,
) -> dict[str, Any]:
    """`generate` calls it in place of its loop."""
    return arguments
