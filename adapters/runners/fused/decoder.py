"""A model that is ready to run: a step in, logits out."""

from array import array

import numpy as np
from numpy.typing import NDArray

from adapters.runner import Step
from adapters.runners.fused import native
from adapters.runners.fused.geometry import Geometry
from adapters.runners.fused.layers import attach, bare_layer, bare_model
from adapters.runners.fused.pools import Pools, Use
from adapters.runners.fused.states import add_runs
from adapters.runners.fused.structs import CLayer
from adapters.runners.fused.weights import Weights
from adapters.runners.fused.workspace import Workspace
from adapters.side_pool import WindowBlocks


class Decoder:
    def __init__(
        self, core: native.Core, geometry: Geometry, weights: Weights, use: Use | None = None
    ) -> None:
        self._core, self._geometry, self._weights = core, geometry, weights
        self._workspace = Workspace(core, geometry)
        self.pools = Pools(core, geometry, use or Use())
        model, indices = bare_model(geometry), range(len(geometry.layers))
        layers = (CLayer * len(indices))(*(bare_layer(geometry, index) for index in indices))
        model.n_layers, model.layers = len(layers), layers
        self._model, self._layers = model, dict(enumerate(layers))
        attach(weights, model, self._layers)
        if "embedding" not in weights.places:
            model.embedding = model.head

    def allocate(self, num_blocks: int) -> None:
        pools, side = self.pools, self.pools.side
        self._num_blocks, self._side_size = num_blocks, side.size(num_blocks) if side else 0
        self._memory: dict[int, NDArray[np.uint8]] = {}  # by layer
        for index, attention in self._geometry.attentions.items():
            own = self._layers[index].mixer.attention
            own.has_window_blocks = pools.has_window_blocks(attention)
            own.n_blocks = self._side_size if own.has_window_blocks else num_blocks
            if attention.lender is None:
                self._memory[index] = native.allocate(own.n_blocks * pools.block_bytes(attention))
            owner = index if attention.lender is None else attention.lender
            own.pool = self._memory[owner].ctypes.data
        if pools.states.state_bytes:
            pools.states.allocate(self._side_size, self._model, self._layers)

    def run(self, step: Step) -> NDArray[np.float32]:
        """The next step overwrites the logits. If it raises, no state has changed."""
        workspace, runs = self._workspace, self.pools.states.plan(step)
        arranged = workspace.arrange(step, sum(run.n_replayed for run in runs))
        _check_table(workspace.blocks, self._num_blocks)
        if isinstance(self.pools.side, WindowBlocks):
            assert len(workspace.window_blocks) == len(workspace.blocks)
            _check_table(workspace.window_blocks, self._side_size)
        self._core.step(self._model, add_runs(arranged, runs) if runs else arranged)
        self.pools.states.record(step)
        num_logits = sum(span.num_logits for span in step)
        return workspace.rows("logits", num_logits, self._geometry.vocab_size)


def _check_table(blocks: "array[int]", num_blocks: int) -> None:
    """C trusts its indices."""
    assert 0 <= min(blocks) <= max(blocks) < num_blocks
