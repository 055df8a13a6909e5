"""Cuts a tower's pass into short stretches.

A layer is not short enough: over the patches of a whole page, its attention alone takes seconds.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

QUERIES_AT_ONCE = 1024


class Pausing(TorchFunctionMode):
    """Within `with Pausing(pause):`, it pauses before each product and each band of attention.

    torch lifts the mode while it is in charge, so whatever runs during a pause is left alone.
    """

    def __init__(self, pause: Callable[[], None]) -> None:
        super().__init__()
        self._pause = pause

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.scaled_dot_product_attention and not kwargs.get("is_causal"):
            return self._attend(*args, **kwargs)
        if func is functional.linear:
            self._pause()
        return func(*args, **kwargs)

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        **rest: Any,
    ) -> Tensor:
        bands = []
        for start in range(0, query.shape[-2], QUERIES_AT_ONCE):
            self._pause()
            rows, mask = slice(start, start + QUERIES_AT_ONCE), attn_mask
            if mask is not None and mask.shape[-2] > 1:  # or else one row serves all queries
                mask = mask[..., rows, :]
            queries = query[..., rows, :]
            bands.append(functional.scaled_dot_product_attention(queries, key, value, mask, **rest))
        return torch.cat(bands, dim=-2)
