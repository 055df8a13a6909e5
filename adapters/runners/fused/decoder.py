"""A model that is ready to run: a step in, logits out."""

import numpy as np
from numpy.typing import NDArray

from adapters.runner import Step
from adapters.runners.fused import native
from adapters.runners.fused.geometry import Geometry
from adapters.runners.fused.weights import Weights
from adapters.runners.fused.workspace import Workspace


class Decoder:
    def __init__(self, core: native.Core, geometry: Geometry, weights: Weights) -> None:
        self._core, self._weights = core, weights
        self._workspace = Workspace(core, geometry)
        layers = [weights.layer(index, window) for index, window in enumerate(geometry.windows)]
        model = self._model = self._workspace.model
        model.n_layers, model.layers = len(layers), (native.CLayer * len(layers))(*layers)
        model.final_gain, model.head = weights.address("final_gain"), weights.matrix("head")
        model.embedding = weights.matrix("head" if geometry.ties_head else "embedding")

    def allocate(self, num_blocks: int) -> None:
        self._model.n_blocks = num_blocks
        for index in range(self._model.n_layers):
            self._model.layers[index].pool = self._workspace.pool(index)

    def run(self, step: Step) -> NDArray[np.float32]:
        """The next step overwrites the logits."""
        self._core.step(self._model, self._workspace.arrange(step))
        return self._workspace.logits(sum(span.num_logits for span in step))
