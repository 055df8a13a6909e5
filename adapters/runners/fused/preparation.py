"""The way from a checkpoint to the weights that the core reads, by the cache where there is one."""

import hashlib
import logging
import math
import time
from pathlib import Path

import numpy as np

from adapters.checkpoint import opening
from adapters.checkpoint.config import Checkpoint
from adapters.errors import LoadError
from adapters.runners.fused import native
from adapters.runners.fused.answers import ANSWERS
from adapters.runners.fused.cache import Cache, make_key
from adapters.runners.fused.calibration import WIDE_SHARE, Passages, calibrate
from adapters.runners.fused.families.design import read_design
from adapters.runners.fused.families.whole import decoder_source
from adapters.runners.fused.weights import Advance, Treatment, Weights, lay_out, pack

log = logging.getLogger(__name__)

CACHE_CURE = "Set cache_dir to a folder that can be written and has room, or raise cache_size."


class Preparation:
    """Of one model in one precision. `passages` are not needed for bfloat16."""

    def __init__(
        self, checkpoint: Checkpoint, core: native.Core, precision: str, passages: Passages
    ) -> None:
        self._checkpoint, self._core, self._precision = checkpoint, core, precision
        design = read_design(checkpoint.config)
        self.geometry = design.geometry
        self._source = decoder_source(opening.open_tensors(checkpoint), design)
        size = self.geometry.vocab_size  # a tokenizer may have tokens that the model lacks
        known = ([token for token in tokens if token < size] for tokens in passages)
        self._passages = [tokens for tokens in known if tokens]

    @property
    def arithmetic(self) -> str:
        """What, beside the checkpoint, decides the logits' bits."""
        if self._precision == "bfloat16":
            return f"{ANSWERS['int8']} {ANSWERS['kinds']} on {self._core.instruction_set}"
        passages = hashlib.sha256(repr(self._passages).encode()).hexdigest()
        return f"{ANSWERS[self._precision]} {ANSWERS['kinds']} calibrated on {passages}"

    @property
    def work(self) -> int:
        """What `make` will tell `advance` in all: each weight is measured, and then packed."""
        source = self._source
        matrices = [name for name in source.names() if source.format(name) != "float32"]
        return sum(map(source.size, [*source.quantisable(), *matrices]))

    @property
    def weight_bytes(self) -> int:
        """Of what `make` will give. For int4 it is close: calibration picks what keeps 8 bits."""
        source = self._source

        def with_layers_in(precision: str) -> int:
            treatments = {
                name: Treatment(precision if name[0].isdigit() else "int8", np.empty(0, np.float32))
                for name in source.quantisable()
                if precision != "bfloat16"
            }
            return lay_out(source, self._core, source.names(), treatments)[1]

        if self._precision != "int4":
            return with_layers_in(self._precision)
        return int(WIDE_SHARE * with_layers_in("int8") + (1 - WIDE_SHARE) * with_layers_in("int4"))

    def key(self, cache: Cache) -> str:
        """The code is a part of it: what reads and packs weights, and the core's build."""
        packages = Path(__file__).parent, Path(opening.__file__).parent
        code = [
            self._core.library,
            *sorted(file for each in packages for file in each.rglob("*.py")),
        ]
        try:
            files = [cache.digest_of(file) for file in self._checkpoint.weight_files]
            build = hashlib.sha256(b"".join(map(Path.read_bytes, code))).hexdigest()
        except OSError as error:
            raise LoadError(f"Cannot read {error.filename}: {error.strerror}.") from error
        return make_key(files, self._checkpoint.config, self._precision, self.arithmetic, build)

    def make(self, advance: Advance = lambda _: None) -> Weights:
        source, treatments = self._source, {}
        if self._precision != "bfloat16":
            treatments = calibrate(source, self._core, self._precision, self._passages, advance)
        weights = pack(source, self._core, source.names(), treatments, advance)
        if source.was_rounded_from:
            log.info("Converted weights from %s to bfloat16.", source.was_rounded_from)
        return weights

    def load(self, cache: Cache | None) -> Weights:
        """16-bit weights are packed about as fast as they are read, and are not kept."""
        if cache is None or self._precision == "bfloat16":
            return self.make()
        started, key = time.monotonic(), self.key(cache)
        if kept := cache.open(key):
            return kept
        log.info("Quantising to %s. `inhouse prepare` does this ahead of time.", self._precision)
        weights = self.make()
        seconds = time.monotonic() - started
        try:
            cache.keep(key, weights)
        except OSError as error:
            log.warning(
                "Cannot keep the quantised weights in %s: %s. So each load takes %.0f s more. %s",
                *(cache.folder, error.strerror or error, math.ceil(seconds), CACHE_CURE),
            )
        return weights
