"""Which of a checkpoint's tensors make each of the core's matrices and vectors.

An operand is named by the path to its field in `core.h`: `3.mixer.in`, `3.mixer.in.bias`,
`3.experts.downs.17`, `head`.
"""

import math
from collections.abc import Iterator, Mapping
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from adapters.runners.fused.families.experts import expert_operands
from adapters.runners.fused.families.family import Names
from adapters.runners.fused.geometry import Attention, Experts, Geometry, Recurrence
from adapters.runners.fused.source import Excerpt, Operand, Operands, TensorShapes, vector


def norm(names: Names, module: str, width: int) -> Operand:
    return vector(f"{module}.weight", width, change=_add_one if names.norms_add_one else None)


class LayerOperands:
    """`prefix` leads to the text model. A bias is taken wherever `shapes` has one."""

    def __init__(
        self, geometry: Geometry, names: Names, shapes: TensorShapes, prefix: str, index: int
    ) -> None:
        self._geometry, self._names, self._shapes = geometry, names, shapes
        self._prefix, self._index, self._at = prefix, index, f"{prefix}layers.{index}."
        self._layer, self._width = geometry.layers[index], geometry.width

    def __iter__(self) -> Operands:
        names, mixer = self._names, self._layer.mixer
        yield from self._norms(
            {"mixer.gain": names.mixer_norm, "mixer.post_gain": names.mixer_post_norm}
        )
        if isinstance(mixer, Attention):
            yield from self._attention(mixer)
        else:
            kinds = {"delta_net": self._delta_net, "mamba": self._mamba}
            yield from kinds.get(mixer.kind, self._short_convolution)(mixer)
        if self._layer.dense_width:
            yield from self._dense()
        if self._layer.experts:
            yield from self._experts(self._layer.experts)
        yield from self._norms({"post_gain": names.feed_post_norm})
        if self._geometry.reminder_width:
            yield from self._reminder(self._geometry.reminder_width)
        if names.stream_scale:
            yield "stream_scale", vector(self._at + names.stream_scale, 1)

    def _norms(self, modules: Mapping[str, str | None]) -> Operands:
        for field, module in modules.items():
            if module:
                yield field, norm(self._names, self._at + module, self._width)

    def _weight(self, module: str, num_out: int, num_in: int | None = None) -> Excerpt:
        return Excerpt(f"{self._at}{module}.weight", (num_out, num_in or self._width))

    def _linear(self, field: str, *weights: Excerpt) -> Operands:
        yield field, Operand(weights)
        biases = [
            Excerpt(each.tensor.removesuffix("weight") + "bias", each.shape[:1], rows=each.rows)
            for each in weights
        ]
        if biases[0].tensor in self._shapes:
            yield f"{field}.bias", Operand(biases, "float32")

    def _attention(self, attention: Attention) -> Operands:
        names, head_width = self._names, attention.head_width
        yield from self._linear("mixer.in", *self._projections(attention))
        yield from self._linear(
            "mixer.out", self._weight(names.out, self._width, attention.mixed_width)
        )
        if names.head_norms:
            of_queries, of_keys = (
                norm(names, self._at + each, head_width) for each in names.head_norms
            )
            yield "mixer.attention.query_gain", of_queries
            if attention.lender is None:
                yield "mixer.attention.key_gain", of_keys
        if attention.has_sinks:
            yield "mixer.attention.sinks", vector(f"{self._at}self_attn.sinks", attention.num_heads)

    def _projections(self, attention: Attention) -> Iterator[Excerpt]:
        """Queries, keys, values and gates."""
        if len(self._names.qkv) == 1:
            yield self._weight(self._names.qkv[0], attention.projected_width)
            return
        of_queries, of_keys, of_values = self._names.qkv
        queries = self._weight(of_queries, attention.mixed_width * (1 + attention.is_gated))
        by_head = np.arange(queries.shape[0]).reshape(attention.num_heads, -1, attention.head_width)
        yield queries._replace(rows=by_head[:, 0].ravel()) if attention.is_gated else queries
        if attention.lender is None:
            yield self._weight(of_keys, attention.kv_width)
            yield self._weight(
                of_keys if attention.keys_are_values else of_values, attention.kv_width
            )
        if attention.is_gated:  # each head's gates are saved after its queries
            yield queries._replace(rows=by_head[:, 1].ravel())

    def _taps(self, module: str, recurrence: Recurrence) -> Operands:
        num_channels = recurrence.num_channels
        taps = vector(
            f"{self._at}{module}.weight", num_channels, 1, recurrence.num_taps, change=np.transpose
        )
        yield "mixer.recurrence.taps", taps
        if f"{self._at}{module}.bias" in self._shapes:
            yield "mixer.recurrence.tap_bias", vector(f"{self._at}{module}.bias", num_channels)

    def _heads(self, module: str, recurrence: Recurrence, norm_width: int) -> Operands:
        """What gated DeltaNet and Mamba 2 name alike."""
        at, num_heads = f"{self._at}{module}.", recurrence.num_heads
        yield from self._taps(f"{module}.conv1d", recurrence)
        yield "mixer.recurrence.rates", vector(f"{at}A_log", num_heads, change=_to_rates)
        yield "mixer.recurrence.step_bias", vector(f"{at}dt_bias", num_heads)
        yield "mixer.recurrence.gain", vector(f"{at}norm.weight", norm_width)
        yield from self._linear(
            "mixer.out", self._weight(f"{module}.out_proj", self._width, recurrence.mixed_width)
        )

    def _delta_net(self, recurrence: Recurrence) -> Operands:
        sizes = {"qkv": recurrence.num_channels, "z": recurrence.mixed_width}
        sizes |= {"b": recurrence.num_heads, "a": recurrence.num_heads}
        weights = (
            self._weight(f"linear_attn.in_proj_{part}", size) for part, size in sizes.items()
        )
        yield from self._linear("mixer.in", *weights)
        yield from self._heads("linear_attn", recurrence, recurrence.value_width)

    def _mamba(self, recurrence: Recurrence) -> Operands:
        yield from self._linear(
            "mixer.in", self._weight("mamba.in_proj", recurrence.projected_width)
        )
        yield from self._heads("mamba", recurrence, recurrence.mixed_width)
        yield "mixer.recurrence.skips", vector(f"{self._at}mamba.D", recurrence.num_heads)

    def _short_convolution(self, recurrence: Recurrence) -> Operands:
        yield from self._linear(
            "mixer.in", self._weight("conv.in_proj", recurrence.projected_width)
        )
        yield from self._taps("conv.conv", recurrence)
        yield from self._linear("mixer.out", self._weight("conv.out_proj", self._width))

    def _dense(self) -> Operands:
        gate_up, down, width = self._names.gate_up, self._names.down, self._layer.dense_width
        if self._layer.experts and (shared := self._names.gated_shared_expert):
            gate_up, down = (f"{shared}.gate_proj", f"{shared}.up_proj"), f"{shared}.down_proj"
        yield from self._norms({"dense.gain": self._names.feed_norm})
        halves = (self._weight(module, 2 * width // len(gate_up)) for module in gate_up)
        yield from self._linear("dense.gate_up", *halves)
        yield from self._linear("dense.down", self._weight(down, self._width, width))

    def _experts(self, experts: Experts) -> Operands:
        names = self._names
        saved = next(
            (each for each in names.experts if self._at + each.down.format(0) in self._shapes),
            names.experts[0],
        )
        router = [self._weight(saved.router, experts.count)]
        if names.gated_shared_expert and self._layer.dense_width:
            router.append(self._weight(f"{names.gated_shared_expert}_gate", 1))
        for field, operand in self._linear("experts.router", *router):
            # A choice between experts is all or nothing, so it is never made in 8 bits.
            yield field, operand._replace(format=operand.format or "int16")
        yield from expert_operands(saved, self._at, experts, self._width, self._shapes)
        if not names.has_parallel_norms:
            yield from self._norms(
                dict.fromkeys(("experts.gain", "experts.router_gain"), names.feed_norm)
            )
            return
        yield from self._norms(
            {
                "experts.gain": f"{names.feed_norm}_2",
                "experts.post_gain": f"{names.feed_post_norm}_2",
                "dense.post_gain": f"{names.feed_post_norm}_1",
            }
        )
        root = np.float32(math.sqrt(self._width))
        yield (
            "experts.router_gain",
            vector(f"{self._at}router.scale", self._width, change=lambda x: x / root),
        )
        yield "experts.scales", vector(f"{self._at}router.per_expert_scale", experts.count)

    def _reminder(self, width: int) -> Operands:
        of_all_layers = (len(self._geometry.layers) * width, self._width)
        own_rows = np.arange(width) + self._index * width
        projection = Excerpt(
            f"{self._prefix}per_layer_model_projection.weight", of_all_layers, rows=own_rows
        )
        yield "reminder.projection", Operand([projection])
        yield "reminder.gain", norm(self._names, f"{self._prefix}per_layer_projection_norm", width)
        yield from self._linear("reminder.gate", self._weight("per_layer_input_gate", width))
        yield from self._linear(
            "reminder.out", self._weight("per_layer_projection", self._width, width)
        )
        yield from self._norms({"reminder.post_gain": "post_per_layer_input_norm"})


def _add_one(weights: NDArray[np.float32]) -> NDArray[np.float32]:
    return weights + np.float32(1)


def _to_rates(logarithms: NDArray[np.float32]) -> NDArray[np.float32]:
    """In `Decimal`, since numpy's exp differs between CPUs."""
    return np.array([-Decimal(each).exp() for each in logarithms.tolist()], np.float32)
