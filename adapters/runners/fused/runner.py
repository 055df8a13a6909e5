"""The `Runner` around the core."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from adapters.checkpoint.config import Checkpoint
from adapters.errors import UnsuitedRunner
from adapters.options import LoadOptions
from adapters.runner import Draw, Step, Token, Traits
from adapters.runners.fused import native
from adapters.runners.fused.answers import ANSWERS
from adapters.runners.fused.cache import Cache
from adapters.runners.fused.calibration import Passages
from adapters.runners.fused.decoder import Decoder
from adapters.runners.fused.families.design import read_design
from adapters.runners.fused.libraries import library_for
from adapters.runners.fused.passages import read_passages
from adapters.runners.fused.pools import MAX_STEP_TOKENS, Pools, Use
from adapters.runners.fused.preparation import Preparation
from adapters.runners.fused.sampler import CoreSampler
from adapters.runners.fused.workspace import Workspace
from adapters.side_pool import SidePool
from adapters.text.tokenizers import Tokenizer

STEP_LOGIT_ROWS = 96  # of a busy step


class FusedNeed(NamedTuple):
    """As in `Footprint`."""

    weights: int
    scratch: int
    kv_bytes_per_token: int
    side: SidePool | None


class FusedRunner:
    name = "fused"
    device = "cpu"

    def __init__(
        self,
        checkpoint: Checkpoint,
        library: Path,
        precision: str,
        threads: int,
        passages: Passages = (),
        cache: Cache | None = None,
        use: Use | None = None,
    ) -> None:
        """With no `passages`, a quantised model is calibrated on our own text."""
        if precision != "bfloat16" and not passages:
            passages = read_passages(Tokenizer(checkpoint.folder))
        core = native.Core(library, threads)
        preparation = Preparation(checkpoint, core, precision, passages)
        self._decoder = Decoder(core, preparation.geometry, preparation.load(cache), use)
        self.precision = precision
        self.arithmetic = f"{preparation.arithmetic}; sampler {ANSWERS['sampler']}"
        self.vocab_size = preparation.geometry.vocab_size
        self._sampler = CoreSampler(core, self.vocab_size)
        self.kv_bytes_per_token = self._decoder.pools.kv_bytes_per_token
        self.traits = Traits(
            sees=preparation.geometry.slot_rules is not None,
            has_own_team=True,
            max_step_tokens=MAX_STEP_TOKENS,
            side=self._decoder.pools.side,
            long_after=preparation.geometry.long_after,
        )

    @classmethod
    def load(cls, checkpoint: Checkpoint, options: LoadOptions) -> "FusedRunner":
        library = decoder_library(checkpoint, options)
        cache = Cache(options.cache_dir, options.cache_size) if options.cache_dir else None
        precision, use = _precision(options), _use(checkpoint, options)
        return cls(checkpoint, library, precision, options.threads, options.passages, cache, use)

    @staticmethod
    def foresee(checkpoint: Checkpoint, options: LoadOptions) -> FusedNeed:
        """From the config and the files' headers. Raises as `load` does."""
        core = native.Core(decoder_library(checkpoint, options), num_threads=1)
        preparation = Preparation(checkpoint, core, _precision(options), ())
        pools = Pools(core, preparation.geometry, _use(checkpoint, options))
        buffers = Workspace(core, preparation.geometry).sizes(
            MAX_STEP_TOKENS, STEP_LOGIT_ROWS, 0, 1
        )
        return FusedNeed(
            preparation.weight_bytes,
            sum(buffers.values()),
            pools.kv_bytes_per_token,
            pools.side,
        )

    def allocate(self, num_blocks: int) -> None:
        self._decoder.allocate(num_blocks)

    def run(self, step: Step) -> NDArray[np.float32]:
        return self._decoder.run(step)

    def sample(self, logits: NDArray[np.float32], draws: Sequence[Draw]) -> list[Token | None]:
        return self._sampler(logits, draws)

    def release(self, sequence_id: int) -> None:
        self._decoder.pools.states.release(sequence_id)


def decoder_library(checkpoint: Checkpoint, options: LoadOptions) -> Path:
    """The build of the core that can serve this model. Raises UnsuitedRunner if none can."""
    if options.dtype not in ("auto", "bfloat16"):
        raise UnsuitedRunner(f"it needs --dtype auto or bfloat16, and not {options.dtype}")
    if checkpoint.config.get("auto_map") and options.trust_remote_code:
        raise UnsuitedRunner("it has its own code")
    if read_design(checkpoint.config).geometry.slot_rules is None and options.must_see:
        raise UnsuitedRunner("the core lacks this family's images, and `vision` is not false")
    is_asked_for = (options.runner, options.dtype, options.quantize) != ("auto", "auto", "none")
    if checkpoint.dtype == "float32" and not is_asked_for:
        raise UnsuitedRunner("its weights are float32, which only --dtype bfloat16 would round")
    return library_for(checkpoint, options)


def _use(checkpoint: Checkpoint, options: LoadOptions) -> Use:
    return Use(checkpoint.window_within(options.max_context) or 0, options.is_drafter)


def _precision(options: LoadOptions) -> str:
    return "bfloat16" if options.quantize == "none" else options.quantize
