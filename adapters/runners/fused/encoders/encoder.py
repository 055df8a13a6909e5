"""An encoder that is ready to run: rows of token ids in, a vector for each token out."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, pairwise

import numpy as np
from numpy.typing import NDArray

from adapters.checkpoint.tensors import Tensors, to_float32
from adapters.runner import BLOCK_SIZE, Span
from adapters.runners.fused import native
from adapters.runners.fused.calibration import Passages, even_out
from adapters.runners.fused.encoders.families import DISTANCE_BUCKETS, Blueprint, encoder_source
from adapters.runners.fused.geometry import NO_WINDOW
from adapters.runners.fused.weights import Treatment, pack
from adapters.runners.fused.workspace import Workspace

THREAD_TOKENS = 384  # in a batch, for each thread. More are no faster
FIELDS = {"qkv": "qkv", "out": "out", "gate_up": "up", "down": "down"}  # a layer's, and their names
# MPNet has a bias for each distance up to 8, and then for ever wider ranges, which start here.
BUCKET_STARTS = (*range(1, 9), 12, 16, 23, 32, 46, 64, 91)


class Encoder:
    """It starts in int16, which is about as precise as float16."""

    def __init__(self, core: native.Core, blueprint: Blueprint, tensors: Tensors) -> None:
        self._core, self._blueprint = core, blueprint
        source = self._source = encoder_source(tensors, blueprint)
        self._words, self._positions = source.stored("words"), source.floats("positions")
        if blueprint.family.has_token_types:  # a single text has only the first
            self._positions += source.floats("token_types")[0]

        self._workspace = Workspace(core, blueprint.geometry)
        model = self._model = self._workspace.model
        self.max_batch_tokens = THREAD_TOKENS * core.num_threads
        model.n_blocks = self.max_batch_tokens + math.ceil(blueprint.num_positions / BLOCK_SIZE)
        model.n_layers = len(blueprint.geometry.windows)
        if blueprint.family.has_distance_biases:
            self._biases = _by_distance(source.floats("distances"), blueprint.num_positions)
            model.distance_biases, model.reach = self._biases.ctypes.data, blueprint.num_positions

        self._matrices = {  # by name: the layer, and the field in it
            f"layers.{index}.{name}": (index, field)
            for index in range(model.n_layers)
            for field, name in FIELDS.items()
        }
        self._pack(dict.fromkeys(self._matrices, Treatment("int16")))
        self._scratch = native.allocate(core.encoder_bytes(model))

    def run(self, rows: Sequence[Sequence[int]]) -> list[NDArray[np.float32]]:
        """One row, or up to `max_batch_tokens` in all. The next run overwrites the result."""
        first_blocks = accumulate((math.ceil(len(row) / BLOCK_SIZE) for row in rows), initial=0)
        spans = [
            Span(0, list(row), 0, list(range(first, end)), 0, len(row))
            for row, (first, end) in zip(rows, pairwise(first_blocks), strict=True)
        ]
        step, ids = self._workspace.arrange(spans), list(chain.from_iterable(rows))
        positions = np.concatenate([self._positions_of(row) for row in rows])
        states = self._workspace.residual(len(ids))
        np.add(to_float32(self._words[ids]), self._positions[positions], out=states)
        self._core.encode(self._model, self._norms, step, self._scratch)
        ends = accumulate(map(len, rows), initial=0)
        return [states[start:end] for start, end in pairwise(ends)]

    def quantise(self, precision: str, passages: Passages) -> None:
        """Measures each matrix's inputs on the passages, and packs the weights again."""
        squares = {name: np.zeros(self._source.shape(name)[1]) for name in self._matrices}
        for name, (index, field) in self._matrices.items():
            getattr(self._model.layers[index], field).squares = squares[name].ctypes.data
        for passage in passages:
            self.run([passage])
        self._pack(
            {
                name: Treatment(precision, even_out(self._core, self._source, name, squares[name]))
                for name in self._matrices
            }
        )

    def _pack(self, treatments: Mapping[str, Treatment]) -> None:
        names, num_layers = self._source.names("layers."), self._model.n_layers
        weights = self._weights = pack(self._source, self._core, names, treatments)
        # No layer's keys and values outlive it, so all share one pool.
        layers = [native.CLayer(pool=self._workspace.pool(0), window=NO_WINDOW)] * num_layers
        self._model.layers = (native.CLayer * num_layers)(*layers)
        for name, (index, field) in self._matrices.items():
            setattr(self._model.layers[index], field, weights.matrix(name))
        norms = [
            native.CNorm(
                *(weights.address(f"layers.norm {n}.{part}") for part in ("gain", "shift"))
            )
            for n in range(1 + 2 * num_layers)
        ]
        self._norms = (native.CNorm * len(norms))(*norms)

    def _positions_of(self, row: Sequence[int]) -> NDArray[np.int64]:
        if (padding_id := self._blueprint.padding_id) is None:
            return np.arange(len(row))
        is_counted = np.not_equal(row, padding_id)  # a text may spell the padding token
        return np.asarray(padding_id + is_counted.cumsum() * is_counted)


def _by_distance(buckets: NDArray[np.float32], reach: int) -> NDArray[np.float32]:
    """For each head, the bias of a key that lies -reach to reach positions after the query."""
    distances = np.arange(-reach, reach + 1)
    indices = np.searchsorted(BUCKET_STARTS, abs(distances), side="right")
    return np.ascontiguousarray(buckets[indices + (distances > 0) * DISTANCE_BUCKETS // 2].T)
