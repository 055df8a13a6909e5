"""Short trials at load, which show what a model's config does not say."""

from typing import Any

import torch
from torch import Tensor

PROBE_TOKENS = 12


def probe_tokens(model: Any) -> list[int]:
    vocab_size = model.get_input_embeddings().weight.shape[0]
    return [(300 + 37 * index) % vocab_size for index in range(PROBE_TOKENS)]


def agrees(logits: Tensor, reference: Tensor, dtype: torch.dtype) -> bool:
    """Whether two ways to the same logits differ by no more than rounding in `dtype`."""
    if logits.shape != reference.shape:
        return False
    ours, theirs = (t.float() - t.float().mean(dim=-1, keepdim=True) for t in (logits, reference))
    tolerance = 1e-3 if dtype == torch.float32 else 0.1
    return bool((ours - theirs).norm() <= tolerance * theirs.norm())
