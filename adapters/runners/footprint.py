"""What a model will take once it is loaded, foreseen with no weight read."""

from contextlib import suppress
from dataclasses import dataclass, replace

from adapters.checkpoint import sizes
from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.reranker import is_reranker
from adapters.errors import UnsuitedRunner
from adapters.options import LoadOptions
from adapters.runners.fused.encoders.embedder import FusedEmbedder
from adapters.runners.fused.runner import FusedRunner
from adapters.side_pool import SidePool, side_bytes
from adapters.system import placement

# A step's working memory is a rough figure, in float32: about 1,024 tokens with 32 vectors of the
# model's width alive for each, and 128 rows of logits, of which the sampler holds three copies.
STEP_VECTORS = 1024 * 32
STEP_LOGIT_ROWS = 128 * 3


@dataclass(frozen=True, kw_only=True)
class Footprint:
    device: str  # "cpu", "mps" or "cuda:N"
    weights: int  # bytes, as are the next two
    scratch: int
    kv_bytes_per_token: int  # 0 for a model that keeps nothing between steps
    side: SidePool | None = None  # as in `Traits`
    is_spread: bool = False  # its own settings place its weights, on the disk too
    has_own_team: bool = False  # as in `Traits`

    def with_drafter(self, drafter: "Footprint") -> "Footprint":
        """It has a block for each of the model's, and any states of its own count as scratch."""
        return replace(
            self,
            weights=self.weights + drafter.weights,
            scratch=self.scratch + drafter.scratch + side_bytes(drafter.side, 0),
            kv_bytes_per_token=self.kv_bytes_per_token + drafter.kv_bytes_per_token,
        )


def foresee(checkpoint: Checkpoint, options: LoadOptions, generates: bool) -> Footprint:
    device = placement.choose_device(options.device)
    if generates and options.runner in ("auto", "fused"):
        with suppress(UnsuitedRunner):
            need = FusedRunner.foresee(checkpoint, options)
            return Footprint(device=device, has_own_team=True, **need._asdict())
    scratch = 4 * STEP_VECTORS * sizes.hidden_width(checkpoint)
    kv_bytes, is_fused = 0, False
    if generates:
        from adapters.runners.hf.needs import foresee_bytes  # and torch

        scratch += 4 * STEP_LOGIT_ROWS * sizes.vocab_size(checkpoint)
        weights, kv_bytes = foresee_bytes(checkpoint, options)
    else:
        with suppress(UnsuitedRunner):
            is_fused = bool(FusedEmbedder.library(checkpoint, options, is_reranker(checkpoint)))
        # The most that it takes: its table of words is never quantised, and is often most of it.
        weights = sizes.weight_bytes(checkpoint, replace(options, quantize="none"))
    return Footprint(
        device=device,
        weights=weights,
        scratch=scratch,
        kv_bytes_per_token=kv_bytes,
        is_spread=options.spreads,
        has_own_team=is_fused,
    )
