"""The `sequential` runner: the model's own cache, and one sequence a forward pass.

It serves what `packed` cannot: state-space and hybrid models, encoder-decoders, and vision models
that run whole.
"""

import inspect
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.towers import runs_whole
from adapters.checkpoint.wrappers import WRAPPERS
from adapters.errors import LoadError
from adapters.options import LoadOptions
from adapters.runner import Span, Step, Traits
from adapters.runners.hf import quantizers
from adapters.runners.hf.pretrained import load_model
from adapters.runners.hf.probe import PROBE_TOKENS, agrees, probe_tokens
from adapters.runners.hf.showing import feature_inputs
from adapters.runners.hf.whole import WholeSequence
from adapters.sampling.sampler import sample
from adapters.system import devices
from adapters.system.devices import dtype_name

CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params", "state")


@dataclass
class State:
    cache: Any = None
    encoded: Any = None  # an encoder's output
    whole: WholeSequence | None = None


class SequentialRunner:
    name = "sequential"
    sample = staticmethod(sample)

    def __init__(
        self, model: Any, device: torch.device, dtype: torch.dtype, is_whole: bool = False
    ) -> None:
        self._model, self._dtype, self._is_whole = model, dtype, is_whole
        self._states: dict[int, State] = {}
        self._device = device  # of the inputs; offloaded weights say "meta"
        self._arguments = inspect.signature(model.forward).parameters
        self._cache_name = next((n for n in CACHE_ARGUMENTS if n in self._arguments), "")
        self.device = str(self._device)
        self.precision = dtype_name(dtype)
        self.arithmetic = devices.describe_arithmetic(self._device, dtype)
        sees = is_whole or model.config.model_type in WRAPPERS
        self.traits = Traits(chunks=False, shares_prefixes=False, rewinds=False, sees=sees)

        tokens = probe_tokens(model)
        try:
            whole = self.run([Span(0, tokens, 0, [], 1, PROBE_TOKENS)])
            self.run([Span(0, tokens[:1], PROBE_TOKENS, [], 1, PROBE_TOKENS)])
        except Exception as error:
            raise LoadError(f"{type(model).__name__} fails to generate: {error!r}") from error
        if self._states[0].cache is None:
            raise LoadError(f"{type(model).__name__} keeps no cache, so it cannot generate text.")
        self.vocab_size = whole.shape[-1]
        self.kv_bytes_per_token = self._estimate_kv_bytes(dtype)
        if model.config.is_encoder_decoder:
            self.traits = replace(self.traits, scores_prompts=False)
        elif not is_whole:
            self.traits = replace(self.traits, chunks=self._can_chunk(tokens, whole, dtype))
        self._states.clear()

    @classmethod
    def load(cls, checkpoint: Checkpoint, options: LoadOptions) -> "SequentialRunner":
        device = devices.pick_device(options.device)
        dtype = devices.pick_dtype(options.dtype, devices.dtype_named(checkpoint.dtype), device)
        if options.compile:
            raise LoadError("Only the packed runner has `compile`. Leave --runner at auto.")
        model = load_model(checkpoint, options, device, dtype)
        runner = cls(model, device, dtype, runs_whole(checkpoint, options))
        runner.precision = quantizers.precision_of(checkpoint, options, dtype)
        return runner

    def allocate(self, num_blocks: int) -> None:
        """The caches grow by themselves; the engine's blocks only ration them."""

    @torch.inference_mode()
    def run(self, step: Step) -> Tensor:
        return torch.cat([self._run_span(part) for span in step for part in self._passes(span)])

    def release(self, sequence_id: int) -> None:
        self._states.pop(sequence_id, None)

    def _passes(self, span: Span) -> list[Span]:
        """After preemption, a span runs on past the prompt. Images must not be in that pass: the
        model may have written a slot's id itself, and it would be counted as one."""
        cut = max([span.num_prompt_tokens, *(picture.end for picture in span.pictures)])
        if not (span.pictures or self._is_whole) or not span.start < cut < span.end:
            return [span]
        size = len(span.tokens) if self.traits.chunks else 1
        first_wanted = span.end - span.num_logits
        return [
            replace(
                span,
                tokens=span.tokens[start - span.start : end - span.start],
                start=start,
                num_logits=max(0, end - max(start, first_wanted)),
            )
            for start, end in pairwise([span.start, *range(cut, span.end, size), span.end])
        ]

    def _run_span(self, span: Span) -> Tensor:
        if span.start == 0:
            self._states[span.sequence_id] = State()
        state = self._states[span.sequence_id]
        if self._is_whole:
            state.whole = state.whole or WholeSequence(self._model, self._device, self._dtype)
            output = state.whole.run(span)
        else:
            output = self._model(**self._inputs(span, state))
        state.cache = output.get(self._cache_name)
        logits: Tensor = output.logits[0]
        return logits[len(logits) - span.num_logits :]

    def _inputs(self, span: Span, state: State) -> dict[str, Any]:
        inputs: dict[str, Any] = {self._cache_name: state.cache, "use_cache": True}
        if self._model.config.is_encoder_decoder:
            inputs |= self._decoder_inputs(span, state)
        else:
            inputs["input_ids"] = self._row(span.tokens)
            if "position_ids" in self._arguments:
                inputs["position_ids"] = self._row(list(range(span.start, span.end)))
            kind = self._model.config.model_type
            inputs |= feature_inputs(kind, span.pictures, span.start, span.end, self._device)
        if "logits_to_keep" in self._arguments:
            inputs["logits_to_keep"] = max(1, span.num_logits)  # 0 would mean all
        return inputs

    def _decoder_inputs(self, span: Span, state: State) -> dict[str, Any]:
        tokens = span.tokens
        if span.start == 0:
            prompt, output = tokens[: span.num_prompt_tokens], tokens[span.num_prompt_tokens :]
            state.encoded = self._model.get_encoder()(input_ids=self._row(prompt))
            tokens = [self._model.generation_config.decoder_start_token_id, *output]
        return {"encoder_outputs": state.encoded, "decoder_input_ids": self._row(tokens)}

    def _row(self, values: list[int]) -> Tensor:
        return torch.tensor([values], device=self._device)

    def _can_chunk(self, tokens: list[int], whole: Tensor, dtype: torch.dtype) -> bool:
        config = self._model.config.get_text_config()
        rope = str(getattr(config, "rope_parameters", ""))
        if "dynamic" in rope or "longrope" in rope:  # these look at the length of each pass
            return False
        cut = PROBE_TOKENS - 2
        try:
            self.run([Span(0, tokens[:cut], 0, [], 0, PROBE_TOKENS)])
            return agrees(self.run([Span(0, tokens[cut:], cut, [], 1, PROBE_TOKENS)]), whole, dtype)
        except Exception:  # a cache that takes one token at a time may say so by raising
            return False

    def _estimate_kv_bytes(self, dtype: torch.dtype) -> int:
        """From the keys and values of the probe. A state of fixed size counts as one layer."""
        cache = self._states[0].cache
        parts = [
            getattr(cache, name, None) for name in ("self_attention_cache", "cross_attention_cache")
        ]
        layers = [
            layer
            for part in (cache, *parts)
            for layer in getattr(part, "layers", ())
            if isinstance(getattr(layer, "keys", None), Tensor) and layer.keys.numel()
        ]
        measured = sum((x.keys.nbytes + x.values.nbytes) // x.keys.shape[-2] for x in layers)
        return int(
            measured or 2 * self._model.get_input_embeddings().weight[0].numel() * dtype.itemsize
        )
