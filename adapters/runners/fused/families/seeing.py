"""Fits a text model's geometry to the images of the model that wraps it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from adapters.runners.fused.geometry import NO_WINDOW, Attention, Geometry
from adapters.runners.slots import SlotRules

TIME, ROW, COLUMN = range(3)


def with_slot_rules(geometry: Geometry, rules: SlotRules | None) -> Geometry:
    """If the core cannot follow the rules, the geometry stays one for text alone."""
    if rules is None or (rules.is_mutual and rules.outreaches_window):
        return geometry
    if rules.sections and not rules.interleaves:
        ropes = (each.rope for each in geometry.attentions.values() if each.rope)
        if any(len(rope.frequencies) != sum(rules.sections) for rope in ropes):
            return geometry
    layers = list(geometry.layers)
    for index, attention in geometry.attentions.items():
        layers[index] = replace(layers[index], mixer=_fit(attention, rules))
    return replace(geometry, layers=layers, slot_rules=rules)


def _fit(attention: Attention, rules: SlotRules) -> Attention:
    is_mutual = rules.mutual_in_full if attention.window == NO_WINDOW else rules.mutual_in_sliding
    if (rope := attention.rope) and rules.sections:
        rope = replace(rope, axes=_axes(rules, len(rope.frequencies)))
    return replace(attention, rope=rope, only_looks_back=not is_mutual)


def _axes(rules: SlotRules, num_pairs: int) -> NDArray[np.uint8]:
    """Sections of 4, 2 and 2 pairs are TTTTRRCC, or if they are interleaved, TRCTRCTT."""
    if not rules.interleaves:
        return np.repeat(np.arange(len(rules.sections)) % 3, rules.sections).astype(np.uint8)
    axes = np.full(num_pairs, TIME, np.uint8)
    for axis in (ROW, COLUMN):
        axes[axis : 3 * rules.sections[axis] : 3] = axis
    return axes
