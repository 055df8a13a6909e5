"""How a span's pictures are shown to one of transformers' wrappers, which has lost its tower."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers.utils.generic import ModelOutput

from adapters.pictures import Picture, rotary_positions


def feature_inputs(
    kind: str, pictures: Sequence[Picture], start: int, end: int, device: torch.device
) -> dict[str, Any]:
    """Further arguments for the pass over the tokens from `start` to `end`."""
    inputs: dict[str, Any] = {}
    if any(picture.layout.grid for picture in pictures):
        positions = torch.tensor(rotary_positions(pictures, start, end), device=device)
        inputs["position_ids"] = positions.T[:, None]  # (axes, 1, tokens)

    shown = [(each, rows) for each in pictures if (rows := each.rows_within(start, end))]
    if not shown:
        return inputs
    parts = [np.asarray(picture.features)[:, rows.start : rows.stop] for picture, rows in shown]
    first, *deep = torch.from_numpy(np.concatenate(parts, axis=1)).to(device)
    # It stands in for what the tower would have returned, as if for one image.
    encoded = ModelOutput(
        pooler_output=first[None] if kind == "gemma3" else [first],
        deepstack_features=[[rows] for rows in deep],
    )
    inputs["mm_encoder_outputs"] = {"image": encoded}

    if any(picture.layout.is_indivisible for picture, _ in shown):
        is_slot = torch.zeros(1, end, dtype=torch.long, device=device)  # the cached tokens too
        for picture, rows in shown:
            assert len(rows) == len(picture.slots), "a span cuts an indivisible picture"
            is_slot[0, list(picture.slots)] = 1
        inputs["token_type_ids" if kind == "gemma3" else "mm_token_type_ids"] = is_slot
    return inputs
