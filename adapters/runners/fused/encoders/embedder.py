"""Token ids in, vectors out: an encoder in the core, its pooling, and the layers after it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.opening import open_tensors
from adapters.checkpoint.recipe import Recipe
from adapters.errors import UnsuitedRunner
from adapters.options import LoadOptions
from adapters.runners.fused import native
from adapters.runners.fused.encoders.encoder import Encoder
from adapters.runners.fused.encoders.families import read_blueprint
from adapters.runners.fused.libraries import library_for
from adapters.runners.stages import Stages


class FusedEmbedder:
    """A text's vector has the same bits alone and in any batch."""

    device = "cpu"
    has_own_team = True
    pads = False

    def __init__(self, checkpoint: Checkpoint, recipe: Recipe, options: LoadOptions) -> None:
        core = native.Core(self.library(checkpoint, options), options.threads)
        blueprint = read_blueprint(checkpoint.config)
        self._encoder = Encoder(core, blueprint, open_tensors(checkpoint))
        self.precision, self.max_batch_tokens = "int16", self._encoder.max_batch_tokens
        if options.is_calibrated:
            self.precision = options.quantize
            self._encoder.quantise(options.quantize, options.passages, recipe.window)
        self._poolings, self._stages = recipe.poolings, Stages(recipe, options)

    @staticmethod
    def library(checkpoint: Checkpoint, options: LoadOptions, has_head: bool = False) -> Path:
        """The build of the core that can serve this model. Raises UnsuitedRunner if none can."""
        if options.runner not in ("auto", "fused"):
            raise UnsuitedRunner(f"runner is {options.runner}")
        if options.dtype != "auto" and not options.is_calibrated:
            raise UnsuitedRunner(f"dtype is {options.dtype}")
        read_blueprint(checkpoint.config, has_head)
        return library_for(checkpoint, options)

    def embed(self, rows: Sequence[Sequence[int]], leads: Sequence[int]) -> list[bytes]:
        pooled = [
            np.concatenate([_pool(name, states, skipped) for name in self._poolings])
            for states, skipped in zip(self._encoder.run(rows), leads, strict=True)
        ]
        return self._stages.finish(np.stack(pooled))


def _pool(name: str, states: NDArray[np.float32], num_unpooled: int) -> NDArray[np.float32]:
    """[tokens, hidden] to [hidden]."""
    first = min(num_unpooled, len(states) - 1)
    kept = states[first:]
    match name:
        case "cls":
            pooled = kept[0]
        case "lasttoken":
            pooled = kept[-1]
        case "max":
            pooled = kept.max(0)
        case "mean":
            pooled = kept.mean(0)
        case "mean_sqrt_len_tokens":
            pooled = kept.sum(0) / len(kept) ** 0.5
        case _:
            assert name == "weightedmean"
            pooled = np.average(kept, 0, np.arange(first + 1, len(states) + 1))
    return np.asarray(pooled, np.float32)
