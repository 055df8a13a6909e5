"""Short trials at load, which show what a model's config does not say."""

from typing import Any

import torch
from torch import Tensor

PROBE_TOKENS = 12


def probe_tokens(model: Any, first: int = 300) -> list[int]:
    vocab_size = model.get_input_embeddings().weight.shape[0]
    return [(first + 37 * index) % vocab_size for index in range(PROBE_TOKENS)]


def agrees(logits: Tensor, reference: Tensor, dtype: torch.dtype) -> bool:
    """Whether two ways to the same logits differ by no more than rounding in `dtype`."""
    if logits.shape != reference.shape:
        return False
    ours, theirs = (t.float() - t.float().mean(dim=-1, keepdim=True) for t in (logits, reference))
    tolerance = 1e-3 if dtype == torch.float32 else 0.1
    return bool((ours - theirs).norm() <= tolerance * theirs.norm())


def agrees_at_best(trials: list[tuple[Tensor, Tensor]], dtype: torch.dtype) -> bool:
    """`agrees`, with each position taken from the trial in which it is nearest its reference.

    A fault shows at the same positions in every text. Rounding that tips a close choice between
    experts changes a position as much, but a different one from text to text.
    """
    if any(logits.shape != reference.shape for logits, reference in trials):
        return False
    ours, theirs = (torch.stack(side).float() for side in zip(*trials, strict=True))
    nearest = (ours - theirs).std(dim=-1).argmin(dim=0)
    positions = torch.arange(len(nearest), device=nearest.device)
    return agrees(ours[nearest, positions], theirs[nearest, positions], dtype)
