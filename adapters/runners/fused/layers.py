"""Fills the core's structs: sizes from the geometry, and addresses from the weights."""

from typing import Any

from adapters.runners.fused.geometry import Attention, Geometry, Recurrence
from adapters.runners.fused.structs import (
    GATES,
    MIXERS,
    CAttention,
    CGate,
    CLayer,
    CMatrix,
    CModel,
    CRecurrence,
)
from adapters.runners.fused.weights import Weights


def bare_model(geometry: Geometry) -> CModel:
    """With no weights, and no layers."""
    borrowers = {index for index, each in geometry.attentions.items() if each.lender is not None}
    return CModel(
        width=geometry.width,
        last_writer=max(set(range(len(geometry.layers))) - borrowers),
        epsilon=geometry.epsilon,
        embedding_scale=geometry.embedding_scale,
        residual_scale=geometry.residual_scale,
        logit_scale=geometry.logit_scale,
        logit_cap=geometry.logit_cap,
        gate=CGate(GATES[geometry.gate.kind], geometry.gate.slope, geometry.gate.limit),
    )


def bare_layer(geometry: Geometry, index: int) -> CLayer:
    """With no weights, and no pool. It points into the geometry."""
    layer, mixer, experts = CLayer(), geometry.layers[index].mixer, geometry.layers[index].experts
    if isinstance(mixer, Attention):
        layer.mixer.attention = _attention(mixer)
    else:
        layer.mixer.kind, layer.mixer.recurrence = MIXERS[mixer.kind], bare_recurrence(mixer)
    if experts:
        own = layer.experts
        own.count, own.n_active = experts.count, experts.num_active
        own.renormalises = experts.renormalises
        own.gate_ups, own.downs = (CMatrix * experts.count)(), (CMatrix * experts.count)()
    layer.reminder.offset = index * geometry.reminder_width
    return layer


def bare_recurrence(recurrence: Recurrence) -> CRecurrence:
    return CRecurrence(
        n_taps=recurrence.num_taps,
        n_channels=recurrence.num_channels,
        n_heads=recurrence.num_heads,
        n_key_heads=recurrence.num_key_heads,
        key_width=recurrence.key_width,
        value_width=recurrence.value_width,
    )


def _attention(attention: Attention) -> CAttention:
    made = CAttention(
        n_heads=attention.num_heads,
        n_kv_heads=attention.num_kv_heads,
        head_width=attention.head_width,
        window=attention.window,
        only_looks_back=attention.only_looks_back,
        borrows=attention.lender is not None,
        is_gated=attention.is_gated,
        normalises_values=attention.normalises_values,
        growth_span=attention.growth_span,
        growth=attention.growth,
        scale=attention.scale,
        cap=attention.cap,
    )
    if rope := attention.rope:
        made.rope.n_pairs, made.rope.scale = len(rope.frequencies), rope.scale
        made.rope.frequencies = rope.frequencies.ctypes.data
        if rope.long_frequencies is not None:
            made.rope.long_frequencies = rope.long_frequencies.ctypes.data
        if rope.axes is not None:
            made.rope.axes = rope.axes.ctypes.data
    return made


def attach(weights: Weights, model: CModel, layers: dict[int, CLayer]) -> None:
    """Each thing goes to the field that its name spells. A first number is a layer's."""
    for name, place in weights.places.items():
        *path, field = name.split(".")
        if field in ("bias", "factors"):  # these go with their matrix
            continue
        owner = follow(layers[int(path[0])], path[1:]) if path else model
        value = weights.address(name) if place.format == "float32" else weights.matrix(name)
        if field.isdigit():
            owner[int(field)] = value
        else:
            setattr(owner, field, value)


def follow(struct: Any, path: list[str]) -> Any:
    for part in path:
        struct = struct[int(part)] if part.isdigit() else getattr(struct, part)
    return struct
