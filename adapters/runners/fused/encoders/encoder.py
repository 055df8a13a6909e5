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
from adapters.runners.fused.layers import bare_layer, bare_model, follow
from adapters.runners.fused.pools import layer_block_bytes
from adapters.runners.fused.structs import CLayer, CNorm
from adapters.runners.fused.weights import Treatment, pack
from adapters.runners.fused.workspace import Workspace

THREAD_TOKENS = 384  # in a batch, for each thread. More are no faster
# The fields of a layer, by the names of their matrices.
FIELDS = {"qkv": "mixer.in", "out": "mixer.out", "up": "dense.gate_up", "down": "dense.down"}
# MPNet has a bias for each distance up to 8, and then for ever wider ranges, which start here.
BUCKET_STARTS = (*range(1, 9), 12, 16, 23, 32, 46, 64, 91)


class Encoder:
    """It starts in int16, which is about as precise as float16."""

    def __init__(self, core: native.Core, blueprint: Blueprint, tensors: Tensors) -> None:
        self._core, self._blueprint = core, blueprint
        source = self.source = encoder_source(tensors, blueprint)
        self._words, self._positions = source.stored("words"), source.floats("positions")
        self._to_second_type: NDArray[np.float32] | None = None
        if blueprint.family.has_token_types:  # a single text has only the first
            types = source.floats("token_types")
            self._positions += types[0]
            self._to_second_type = types[1] - types[0] if len(types) > 1 else None

        self._workspace = Workspace(core, blueprint.geometry)
        model = self._model = bare_model(blueprint.geometry)
        self.max_batch_tokens = THREAD_TOKENS * core.num_threads
        # No layer's keys and values outlive it, so all share one pool.
        layer, attention = bare_layer(blueprint.geometry, 0), blueprint.geometry.attentions[0]
        self._num_blocks = self.max_batch_tokens + math.ceil(blueprint.num_positions / BLOCK_SIZE)
        self._pool = native.allocate(self._num_blocks * layer_block_bytes(core, attention))
        layer.mixer.attention.pool = self._pool.ctypes.data
        layer.mixer.attention.n_blocks = self._num_blocks
        model.n_layers = len(blueprint.geometry.layers)
        model.layers = (CLayer * model.n_layers)(*[layer] * model.n_layers)
        if blueprint.family.has_distance_biases:
            self._biases = _by_distance(source.floats("distances"), blueprint.num_positions)
            model.distance_biases, model.reach = self._biases.ctypes.data, blueprint.num_positions

        self._matrices = {  # by name: the layer, and the path to the field in it
            f"layers.{index}.{name}": (model.layers[index], field.split("."))
            for index in range(model.n_layers)
            for name, field in FIELDS.items()
        }
        self._pack(dict.fromkeys(self._matrices, Treatment("int16")))
        self._scratch = native.allocate(core.encoder_bytes(model))

    def run(
        self, rows: Sequence[Sequence[int]], leads: Sequence[int] | None = None
    ) -> list[NDArray[np.float32]]:
        """One row, or up to `max_batch_tokens` in all. The next run overwrites the result.

        With `leads`, a row is a pair of texts, and only so many of its ids are of the first type.
        """
        first_blocks = accumulate((math.ceil(len(row) / BLOCK_SIZE) for row in rows), initial=0)
        spans = [
            Span(0, list(row), 0, list(range(first, end)), 0, len(row))
            for row, (first, end) in zip(rows, pairwise(first_blocks), strict=True)
        ]
        assert spans[-1].blocks[-1] < self._num_blocks
        step, ids = self._workspace.arrange(spans), list(chain.from_iterable(rows))
        positions = np.concatenate([self._positions_of(row) for row in rows])
        states = self._workspace.rows("residual", len(ids), self._model.width)
        np.add(to_float32(self._words[ids]), self._positions[positions], out=states)
        ends = accumulate(map(len, rows), initial=0)
        by_row = [states[start:end] for start, end in pairwise(ends)]
        if leads and self._to_second_type is not None:
            for own, lead in zip(by_row, leads, strict=True):
                own[lead:] += self._to_second_type
        self._core.encode(self._model, self._norms, step, self._scratch)
        return by_row

    def quantise(self, precision: str, passages: Passages, window: int | None = None) -> None:
        """Measures each matrix's inputs on the passages, and packs the weights again."""
        squares = {name: np.zeros(self.source.shape(name)[1] + 1) for name in self._matrices}
        for name, (layer, path) in self._matrices.items():
            follow(layer, path).squares = squares[name].ctypes.data
        for passage in passages:
            # A tokenizer may have tokens that the model lacks.
            if known := [token for token in passage if token < len(self._words)]:
                self.run([known[:window]])
        self._pack(
            {
                name: Treatment(
                    precision, even_out(self._core, self.source, name, squares[name][:-1])
                )
                for name in self._matrices
            }
        )

    def _pack(self, treatments: Mapping[str, Treatment]) -> None:
        names, num_layers = self.source.names("layers."), self._model.n_layers
        weights = self._weights = pack(self.source, self._core, names, treatments)
        for name, (layer, (part, field)) in self._matrices.items():
            setattr(getattr(layer, part), field, weights.matrix(name))
        norms = [
            CNorm(*(weights.address(f"layers.norm {n}.{part}") for part in ("gain", "shift")))
            for n in range(1 + 2 * num_layers)
        ]
        self._norms = (CNorm * len(norms))(*norms)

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
