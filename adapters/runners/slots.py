"""What a text model does with an image's slots, for the runners that batch them with other tokens.

The rules are those of each wrapper's forward pass in transformers.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from adapters.checkpoint.wrappers import WRAPPERS, text_model_type
from adapters.pictures import Picture, rotary_positions
from adapters.runner import Step

PLAIN_WRAPPERS = ("idefics3", "mistral3", "smolvlm")  # they only put features for embeddings
PLAIN_TEXT_MODELS = ("llama", "mistral", "ministral3", "qwen2", "qwen3")  # which scale neither
USUAL_SECTIONS = {  # for a config that has no mrope_section
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl"), (16, 24, 24)),
    **dict.fromkeys(("qwen3_vl", "qwen3_vl_moe"), (24, 20, 20)),
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe"), (11, 11, 10)),
}


@dataclass(frozen=True)
class SlotRules:
    stand_in: int = 0  # the token that a slot is looked up as, for Gemma 4's per-layer inputs
    # How many of a head's pairs turn by time, by row and by column. Empty if there are no axes.
    sections: tuple[int, ...] = ()
    interleaves: bool = False  # the axes take turns among the pairs
    # The layers in which a picture's slots see each other both ways.
    mutual_in_sliding: bool = False
    mutual_in_full: bool = False
    outreaches_window: bool = False  # they do so even where the picture is longer than the window

    @property
    def is_mutual(self) -> bool:
        return self.mutual_in_sliding or self.mutual_in_full


def read_slot_rules(whole: dict[str, Any]) -> SlotRules | None:
    """From a checkpoint's config. None if it has no images, or their rules are not known."""
    kind, text_kind = whole.get("model_type"), text_model_type(whole)
    text = whole.get("text_config") or whole  # Qwen2.5-VL's may be flat
    if kind in PLAIN_WRAPPERS:
        return SlotRules() if text_kind in PLAIN_TEXT_MODELS else None
    if kind not in WRAPPERS or text_kind not in (kind, WRAPPERS[kind]):
        return None
    if kind in USUAL_SECTIONS:
        rope = text.get("rope_scaling") or text.get("rope_parameters") or {}
        sections = tuple(rope.get("mrope_section") or USUAL_SECTIONS[kind])
        return SlotRules(sections=sections, interleaves=kind.startswith("qwen3"))
    return _read_gemma(kind, text)


def _read_gemma(kind: str, text: dict[str, Any]) -> SlotRules | None:
    usual = "vision" if kind == "gemma4_unified" else None
    both_ways = text.get("use_bidirectional_attention", usual)
    if both_ways and both_ways != "vision":  # its text sees ahead too
        return None
    padding, is_mutual = text.get("pad_token_id") or 0, bool(both_ways)
    return {
        "gemma3": SlotRules(mutual_in_sliding=True, mutual_in_full=True),
        "gemma4": SlotRules(padding, mutual_in_sliding=is_mutual),
        "gemma4_unified": SlotRules(
            padding, mutual_in_sliding=is_mutual, mutual_in_full=is_mutual, outreaches_window=True
        ),
    }.get(kind)


class Slots(NamedTuple):
    """Those of one step, in order."""

    rows: list[int]  # where they lie among the tokens of all its spans
    pictures: list[Picture]  # whose each one is
    features: NDArray[np.float32]  # (1 + deep layers, slots, width), in one piece


def gather_slots(step: Step, rules: SlotRules, width: int) -> Slots | None:
    """None if the step has no slots. Raises for pictures that the model would compute wrongly."""
    rows: list[int] = []
    pictures: list[Picture] = []
    parts = []
    first_row = 0
    for span in step:
        for picture in span.pictures:
            if not (within := picture.rows_within(span.start, span.end)):
                continue
            _check(picture, rules, width, span.end)
            rows += (first_row + picture.slots[index] - span.start for index in within)
            pictures += [picture] * len(within)
            parts.append(np.asarray(picture.features)[:, within.start : within.stop])
        first_row += len(span.tokens)
    if not rows:
        return None
    return Slots(rows, pictures, np.ascontiguousarray(np.concatenate(parts, axis=1), np.float32))


def _check(picture: Picture, rules: SlotRules, width: int, span_end: int) -> None:
    layout, shape = picture.layout, np.asarray(picture.features).shape
    if len(shape) != 3 or not shape[0] or shape[1:] != (len(picture.slots), width):
        raise ValueError(f"Features of shape {shape} do not fill {len(picture.slots)} slots.")
    if (layout.is_indivisible, bool(layout.grid)) != (rules.is_mutual, bool(rules.sections)):
        raise ValueError("A picture is laid out for another family of models.")
    if layout.is_indivisible and span_end < picture.end:
        raise ValueError("A span ends within a picture whose slots must see each other.")


def positions_on_axes(step: Step) -> list[tuple[int, int, int]]:
    """Time, row and column of the tokens of all spans."""
    return [each for span in step for each in rotary_positions(span.pictures, span.start, span.end)]
