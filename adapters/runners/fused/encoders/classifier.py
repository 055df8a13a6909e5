"""A pair of texts in, a logit out: an encoder in the core, and a small head on its first token."""

import math
from collections.abc import Sequence

import numpy as np

from adapters.checkpoint.config import Checkpoint
from adapters.checkpoint.opening import open_tensors
from adapters.options import LoadOptions
from adapters.runners.fused import native
from adapters.runners.fused.encoders.embedder import FusedEmbedder
from adapters.runners.fused.encoders.encoder import Encoder
from adapters.runners.fused.encoders.families import read_blueprint
from adapters.runners.stages import Transform, linear

_erf = np.vectorize(math.erf, otypes=[np.float32])
HEAD_ACTIVATIONS: dict[str, Transform] = {
    "tanh": np.tanh,
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
}


class FusedClassifier:
    """An `Embedder` whose vector is one logit. It has the same bits alone and in any batch."""

    device = "cpu"
    has_own_team = True
    pads = False

    def __init__(self, checkpoint: Checkpoint, window: int, options: LoadOptions) -> None:
        library = FusedEmbedder.library(checkpoint, options, has_head=True)
        blueprint = read_blueprint(checkpoint.config, has_head=True)
        core = native.Core(library, options.threads)
        self._encoder = Encoder(core, blueprint, open_tensors(checkpoint))
        self.precision, self.max_batch_tokens = "int16", self._encoder.max_batch_tokens
        if options.is_calibrated:
            self.precision = options.quantize
            self._encoder.quantise(options.quantize, options.passages, window)
        source = self._encoder.source
        self._head = {name: source.floats(name) for name in source.names("head.")}
        self._activation = HEAD_ACTIVATIONS[blueprint.family.head_activation]

    def embed(self, rows: Sequence[Sequence[int]], leads: Sequence[int]) -> list[bytes]:
        head = self._head
        firsts = np.stack([states[0] for states in self._encoder.run(rows, leads)])
        hidden = self._activation(linear(firsts, head["head.dense"]) + head["head.dense.bias"])
        logits = linear(hidden, head["head.out"]) + head["head.out.bias"]
        return [logit.tobytes() for logit in logits.astype("<f4")]
