"""The `Runner` around the core."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from adapters.checkpoint.config import Checkpoint
from adapters.errors import UnsuitedRunner
from adapters.options import LoadOptions
from adapters.runner import BLOCK_SIZE, Draw, Step, Token, Traits
from adapters.runners.fused import native
from adapters.runners.fused.answers import ANSWERS
from adapters.runners.fused.cache import Cache
from adapters.runners.fused.calibration import Passages
from adapters.runners.fused.decoder import Decoder
from adapters.runners.fused.geometry import Geometry, read_geometry
from adapters.runners.fused.libraries import library_for
from adapters.runners.fused.passages import read_passages
from adapters.runners.fused.preparation import Preparation
from adapters.runners.fused.sampler import CoreSampler
from adapters.text.tokenizers import Tokenizer


class FusedRunner:
    name = "fused"
    device = "cpu"
    traits = Traits(has_own_team=True, max_step_tokens=576)

    def __init__(
        self,
        checkpoint: Checkpoint,
        library: Path,
        precision: str,
        threads: int,
        passages: Passages = (),
        cache: Cache | None = None,
    ) -> None:
        """With no `passages`, a quantised model is calibrated on our own text."""
        if precision != "bfloat16" and not passages:
            passages = read_passages(Tokenizer(checkpoint.folder))
        core = native.Core(library, threads)
        preparation = Preparation(checkpoint, core, precision, passages)
        self._decoder = Decoder(core, preparation.geometry, preparation.load(cache))
        self.precision = precision
        self.arithmetic = f"{preparation.arithmetic}; sampler {ANSWERS['sampler']}"
        self.vocab_size = preparation.geometry.vocab_size
        self._sampler = CoreSampler(core, self.vocab_size)
        self.kv_bytes_per_token = _kv_bytes_per_token(preparation.geometry, core)

    @classmethod
    def load(cls, checkpoint: Checkpoint, options: LoadOptions) -> "FusedRunner":
        library = decoder_library(checkpoint, options)
        precision = "bfloat16" if options.quantize == "none" else options.quantize
        cache = Cache(options.cache_dir, options.cache_size) if options.cache_dir else None
        return cls(checkpoint, library, precision, options.threads, options.passages, cache)

    @staticmethod
    def foresee_kv_bytes(checkpoint: Checkpoint, options: LoadOptions) -> int:
        """What `kv_bytes_per_token` will be. Reads no weight, and raises as `load` does."""
        core = native.Core(decoder_library(checkpoint, options), num_threads=1)
        return _kv_bytes_per_token(read_geometry(checkpoint.config), core)

    def allocate(self, num_blocks: int) -> None:
        self._decoder.allocate(num_blocks)

    def run(self, step: Step) -> NDArray[np.float32]:
        return self._decoder.run(step)

    def sample(self, logits: NDArray[np.float32], draws: Sequence[Draw]) -> list[Token | None]:
        return self._sampler(logits, draws)

    def release(self, sequence_id: int) -> None:
        """All of a sequence's state is in its blocks."""


def decoder_library(checkpoint: Checkpoint, options: LoadOptions) -> Path:
    """The build of the core that can serve this model. Raises UnsuitedRunner if none can."""
    if options.dtype not in ("auto", "bfloat16"):
        raise UnsuitedRunner(f"it needs --dtype auto or bfloat16, and not {options.dtype}")
    read_geometry(checkpoint.config)
    is_asked_for = (options.runner, options.dtype, options.quantize) != ("auto", "auto", "none")
    if checkpoint.dtype == "float32" and not is_asked_for:
        raise UnsuitedRunner("its weights are float32, which only --dtype bfloat16 would round")
    return library_for(checkpoint, options)


def _kv_bytes_per_token(geometry: Geometry, core: native.Core) -> int:
    num_heads = len(geometry.windows) * geometry.num_kv_heads
    return num_heads * core.block_bytes(geometry.head_width) // BLOCK_SIZE
