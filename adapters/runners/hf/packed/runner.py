"""Feeds the model's own modules one flat row of tokens, with no padding."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from adapters.checkpoint import quantized, towers
from adapters.checkpoint.config import Checkpoint
from adapters.errors import LoadError, UnsuitedRunner
from adapters.options import LoadOptions
from adapters.runner import Span, Step, Traits
from adapters.runners.hf import classes, quantizers
from adapters.runners.hf.packed import attention
from adapters.runners.hf.packed.compiling import CompiledLayers, check_compiler
from adapters.runners.hf.packed.features import features_in
from adapters.runners.hf.packed.linear import pack_weights
from adapters.runners.hf.pretrained import load_model
from adapters.runners.hf.probe import PROBE_TOKENS, agrees_at_best, probe_tokens
from adapters.runners.slots import (
    SlotRules,
    Slots,
    gather_slots,
    positions_on_axes,
    read_slot_rules,
)
from adapters.sampling.sampler import sample
from adapters.system import devices
from adapters.system.devices import dtype_name

PLAIN_LAYERS = {"attention", "full_attention", "sliding_attention"}


class PackedRunner:
    name = "packed"
    sample = staticmethod(sample)

    def __init__(self, model: Any, dtype: torch.dtype, rules: SlotRules | None = None) -> None:
        """With no `rules`, it takes no images."""
        self._compiled: CompiledLayers | None = None
        self._model, self._rules = model, rules
        self._device: torch.device = model.get_input_embeddings().weight.device
        self.device = str(self._device)
        self.precision = dtype_name(dtype)
        self.arithmetic = devices.describe_arithmetic(self._device, dtype)
        self.traits = Traits(
            sees=rules is not None, max_step_tokens=1024 if self._device.type == "cpu" else 8192
        )
        self._pool = attention.TensorPool(num_blocks=4)
        try:
            self.vocab_size = self._probe(dtype)
        except UnsuitedRunner:
            raise
        except Exception as error:
            raise UnsuitedRunner(f"it fails on a packed batch ({error!r})") from error
        self.kv_bytes_per_token = sum(k[0].nbytes + v[0].nbytes for k, v in self._pool.layers)

    @classmethod
    def load(cls, checkpoint: Checkpoint, options: LoadOptions) -> "PackedRunner":
        check_suited(checkpoint, options)
        device, stored = devices.pick_device(options.device), devices.dtype_named(checkpoint.dtype)
        dtype = devices.pick_dtype(options.dtype, stored, device)
        if options.compile:
            check_compiler(device)
        packs = packs_weights(checkpoint, options, device)
        widens_later = packs and options.dtype == "auto" and dtype == torch.float32
        model = load_model(checkpoint, options, device, stored if widens_later else dtype)
        if packs:
            pack_weights(model, dtype)
        has_own_code = options.trust_remote_code and checkpoint.config.get("auto_map")
        runner = cls(model, dtype, None if has_own_code else read_slot_rules(checkpoint.config))
        runner.precision = quantizers.precision_of(checkpoint, options, dtype)
        if options.compile:
            runner.compile()
        return runner

    def compile(self) -> None:
        """Call it before `allocate`. It builds the kernels now, and not in the first request."""
        try:
            self._compiled = CompiledLayers(self._model)
            for count in (3, 1):  # one token is a shape of its own
                self.run([Span(index, [0], 0, [index], 1, 1) for index in range(count)])
        except Exception as error:
            raise LoadError(f"`compile` failed, so leave the setting out: {error}") from error
        self.precision += ", compiled"

    def allocate(self, num_blocks: int) -> None:
        probed, self._pool = self._pool, attention.TensorPool(num_blocks)
        for keys, values in probed.layers:
            self._pool.add_layer(keys, values)

    def run(self, step: Step) -> Tensor:
        is_decoding = all(len(span.tokens) == 1 for span in step)
        with self._compiled.on() if self._compiled and is_decoding else nullcontext():
            return self._forward(attention.Batch(step, self._pool, self._device, self._rules))

    def release(self, sequence_id: int) -> None:
        """All of a sequence's state is in its blocks."""

    @torch.inference_mode()
    def _forward(self, batch: attention.Batch) -> Tensor:
        tokens: list[int] = []
        positions: list[int] = []
        wanted: list[int] = []
        for span in batch.step:
            tokens += span.tokens
            positions += range(span.start, span.end)
            wanted += range(len(tokens) - span.num_logits, len(tokens))
        ids, places, slots = batch.tensor([tokens]), batch.tensor([positions]), None
        if any(span.pictures for span in batch.step):
            places, slots = self._mark_pictures(batch, ids, places)
        with features_in(self._model, slots) if slots else nullcontext():
            logits: Tensor = self._model(
                input_ids=ids,
                position_ids=places,
                use_cache=False,
                logits_to_keep=batch.tensor(wanted or [0]),  # not every kernel takes zero rows
                packed_batch=batch,
            ).logits
        return logits[0, : len(wanted)]

    def _mark_pictures(
        self, batch: attention.Batch, ids: Tensor, places: Tensor
    ) -> tuple[Tensor, Slots | None]:
        """Overwrites the slots' ids. Returns the places for RoPE, on three axes if it has those."""
        if (rules := self._rules) is None:
            raise ValueError("The packed runner cannot compute this model's images.")
        width = self._model.get_input_embeddings().weight.shape[1]
        if slots := gather_slots(batch.step, rules, width):
            ids[0, slots.rows] = rules.stand_in
        if rules.sections:
            places = batch.tensor(positions_on_axes(batch.step)).T[:, None]
        return places, slots

    @torch.inference_mode()
    def _probe(self, dtype: torch.dtype) -> int:
        """Compare a chunked, mixed batch with the model's own pass. Returns the logits' width.

        Some models take a foreign attention function and then give wrong logits in silence.
        """
        texts = [probe_tokens(self._model, first) for first in (300, 301, 302)]
        rows = torch.tensor(texts, device=self._device).split(1)
        own = [self._model(input_ids=row, use_cache=False).logits[0] for row in rows]
        self._model.set_attn_implementation(attention.NAME)
        # Quantised products round their inputs, in ways that depend on the rest of the batch.
        rounding = torch.bfloat16 if getattr(self._model, "is_quantized", False) else dtype
        trials = []
        for tokens, reference in zip(texts, own, strict=True):
            logits, batch = self._second_half(tokens)
            trials.append((logits, reference[PROBE_TOKENS // 2 :]))
            if agrees_at_best(trials, rounding):
                break
        else:
            raise UnsuitedRunner("a packed batch does not give the model's own logits")

        # The probe is shorter than any window, so see that the layers state theirs.
        config = self._model.config.get_text_config()
        layer_types = getattr(config, "layer_types", None)
        window = getattr(config, "sliding_window", None)
        slides = "sliding_attention" in layer_types if layer_types else bool(window)
        if slides and not any(batch.windows):
            raise UnsuitedRunner("its sliding window is hidden in its own masks")
        return logits.shape[-1]

    def _second_half(self, tokens: list[int]) -> tuple[Tensor, attention.Batch]:
        """Its logits, from a step that follows the first half and holds another text too."""
        half = PROBE_TOKENS // 2
        self.run([Span(0, tokens[:half], 0, [2], 0, PROBE_TOKENS)])
        step = [
            Span(1, tokens[::-1], 0, [0], 0, PROBE_TOKENS),
            Span(0, tokens[half:], half, [2], half, PROBE_TOKENS),
        ]
        batch = attention.Batch(step, self._pool, self._device)
        return self._forward(batch), batch


def packs_weights(checkpoint: Checkpoint, options: LoadOptions, device: torch.device) -> bool:
    is_quantized = quantized.method_of(checkpoint, options) is not None
    return device.type == "cpu" and not (is_quantized or options.compile)


def check_suited(checkpoint: Checkpoint, options: LoadOptions) -> None:
    """All that can be known with no weight read."""
    if options.spreads:
        raise UnsuitedRunner("its weights are spread by device_map or max_memory")
    if towers.runs_whole(checkpoint, options):
        raise UnsuitedRunner("it is a vision model whose tower cannot be run apart")
    config = classes.load_config(checkpoint, options)
    model_class = classes.generator_class(checkpoint, config, options)
    _check_config(config)
    if not model_class.is_backend_compatible():
        raise UnsuitedRunner("its attention cannot be replaced")


def _check_config(config: Any) -> None:
    """Refuse what a short probe would not show."""
    if config.is_encoder_decoder:
        raise UnsuitedRunner("it is an encoder-decoder")
    config = config.get_text_config()
    if others := set(getattr(config, "layer_types", None) or ()) - PLAIN_LAYERS:
        raise UnsuitedRunner(f"it has layers of type {', '.join(sorted(others))}")
    if any(getattr(config, key, 0) for key in ("attention_chunk_size", "attn_temperature_tuning")):
        raise UnsuitedRunner("its attention depends on where a token lies in the batch")
    rope = getattr(config, "rope_parameters", None) or {}
    for parameters in (rope, *(value for value in rope.values() if isinstance(value, dict))):
        if parameters.get("rope_type") in ("dynamic", "longrope"):
            raise UnsuitedRunner("its RoPE changes with the length of the sequence")
