"""A step's tokens as the core reads them: rows of integers, each a `Token` of `core/core.h`."""

from array import array
from itertools import chain

import numpy as np

from adapters.runner import Step
from adapters.runners.fused.geometry import Geometry
from adapters.runners.slots import Slots, gather_slots, positions_on_axes

ID, HORIZON, SLOT, PLACES, NUM_FIELDS = 0, 2, 6, slice(7, 10), 10
NO_SLOT = -1


def list_tokens(
    step: Step, tables: list[int], geometry: Geometry
) -> tuple["array[int]", Slots | None]:
    """With the slots that they refer to. `tables` says where each span's blocks start."""
    rows: list[tuple[int, ...]] = []
    for span, table in zip(step, tables, strict=True):
        first_wanted, is_long = span.end - span.num_logits, span.is_long
        least_horizon = 0 if geometry.is_causal else span.end - 1
        rows += (
            (token, p, max(p, least_horizon), table, p >= first_wanted, is_long, NO_SLOT, p, p, p)
            for p, token in enumerate(span.tokens, span.start)
        )
    tokens = array("i", chain.from_iterable(rows))
    slots = _mark_pictures(tokens, step, geometry) if any(span.pictures for span in step) else None
    ids = tokens[ID::NUM_FIELDS]
    assert 0 <= min(ids) <= max(ids) < geometry.vocab_size  # C trusts its indices
    return tokens, slots


def _mark_pictures(tokens: "array[int]", step: Step, geometry: Geometry) -> Slots | None:
    if (rules := geometry.slot_rules) is None:
        raise ValueError("The core cannot compute this model's images.")
    fields = np.frombuffer(tokens, np.int32).reshape(-1, NUM_FIELDS)
    if slots := gather_slots(step, rules, geometry.width):
        fields[slots.rows, ID] = rules.stand_in
        fields[slots.rows, SLOT] = range(len(slots.rows))
        if rules.is_mutual:
            fields[slots.rows, HORIZON] = [picture.end - 1 for picture in slots.pictures]
    if rules.sections:
        fields[:, PLACES] = positions_on_axes(step)
    return slots
