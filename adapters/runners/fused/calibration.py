"""Runs some text through a model, a layer at a time, to learn how to quantise each matrix.

Every CPU must come to the same result. So numbers are added in the core, by `math.fsum` or by
`cumsum`: the order of numpy's other sums depends on the CPU. Only square roots stand for powers.
"""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from adapters.checkpoint.tensors import to_float32
from adapters.runner import BLOCK_SIZE, Span
from adapters.runners.fused import native
from adapters.runners.fused.source import LAYER_MATRICES, Source
from adapters.runners.fused.weights import Advance, Treatment, pack
from adapters.runners.fused.workspace import Workspace

Passages = Sequence[Sequence[int]]

BATCH_TOKENS = 384
QUIET_SHARE = 0.02  # of the mean square. No channel counts as quieter, whatever the text showed
WIDE_SHARE = 0.12  # of an int4 model's weights get 8 bits. The rest take 4.5, so all take under 5


@dataclass
class PassageBatch:
    """Passages that go through a layer together, and their residual stream so far."""

    spans: list[Span]
    stream: NDArray[np.float32]


def calibrate(
    source: Source, core: native.Core, precision: str, passages: Passages, advance: Advance
) -> dict[str, Treatment]:
    calibration = Calibration(source, core, passages)
    treatments: dict[str, Treatment] = {}
    harms: dict[str, float] = {}
    for index in range(len(source.geometry.windows)):
        sample = calibration.batches[0].stream
        layer = calibration.measure_layer(index)
        if precision == "int4":
            harms |= calibration.try_four_bits(index, layer, sample)
        treatments |= layer
        advance(sum(math.prod(source.shape(name)) for name in layer))
    for name in _fit_for_four_bits(source, harms):
        treatments[name] = treatments[name]._replace(format="int4")
    # The vocabulary's matrices suffer most from 4 bits, and so keep 8.
    tables = calibration.measure_tables()
    advance(sum(math.prod(source.shape(name)) for name in tables))
    return treatments | tables


class Calibration:
    def __init__(self, source: Source, core: native.Core, passages: Passages) -> None:
        self._source, self._core, self._geometry = source, core, source.geometry
        self._workspace = Workspace(core, source.geometry)
        table = source.matrix("head" if source.geometry.ties_head else "embedding")
        self.batches = []
        for spans in _batches(passages):
            rows = to_float32(table[[token for span in spans for token in span.tokens]])
            self.batches.append(
                PassageBatch(spans, rows * np.float32(source.geometry.embedding_scale))
            )
        self._workspace.model.n_blocks = 1 + max(b.spans[-1].blocks[-1] for b in self.batches)

    def measure_layer(self, index: int) -> dict[str, Treatment]:
        """Takes every batch through the layer, whose inputs are not evened out yet."""
        names = {f"{index}.{field}": field for field in LAYER_MATRICES}
        squares = {name: np.zeros(self._source.shape(name)[1]) for name in names}
        plain = {name: Treatment("int8", _signs(len(squares[name]))) for name in names}
        weights = pack(self._source, self._core, self._source.names(f"{index}."), plain)
        layer = weights.layer(index, self._geometry.windows[index])
        for name, field in names.items():
            getattr(layer, field).squares = squares[name].ctypes.data
        for batch in self.batches:
            batch.stream = self._run(layer, batch.spans, batch.stream)
        return {name: self._even_out(name, squares[name]) for name in names}

    def try_four_bits(
        self, index: int, treatments: dict[str, Treatment], stream: NDArray[np.float32]
    ) -> dict[str, float]:
        """How far each matrix, alone at 4 bits, moves the first batch's stream."""
        weights = pack(self._source, self._core, self._source.names(f"{index}."), treatments)
        spans, window = self.batches[0].spans, self._geometry.windows[index]
        expected = self._run(weights.layer(index, window), spans, stream)
        harms = {}
        for name, treatment in treatments.items():
            narrow = {name: treatment._replace(format="int4")}
            trial = pack(self._source, self._core, self._source.names(name), narrow)
            layer = weights.layer(index, window)
            setattr(layer, name.partition(".")[2], trial.matrix(name))
            errors = _row_squares(self._run(layer, spans, stream) - expected)
            harms[name] = math.fsum(errors / (_row_squares(expected) + self._geometry.epsilon))
        return harms

    def measure_tables(self) -> dict[str, Treatment]:
        """Once the batches are through every layer."""
        width, gain = self._geometry.width, self._source.floats("final_gain").astype(np.float64)
        squares = np.zeros(width)
        for batch in self.batches:
            mean_squares = _row_squares(batch.stream) / width + self._geometry.epsilon
            normalised = np.square(batch.stream * gain) / mean_squares[:, None]
            squares += normalised.cumsum(axis=0)[-1]
        tables = {"head": self._even_out("head", squares)}
        if not self._geometry.ties_head:
            tables["embedding"] = self._even_out("embedding", np.ones(width))
        return tables

    def _run(
        self, layer: native.CLayer, spans: list[Span], stream: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        layer.pool, step = self._workspace.pool(0), self._workspace.arrange(spans)
        self._workspace.residual(len(stream))[:] = stream
        self._core.run_layer(self._workspace.model, layer, step)
        return self._workspace.residual(len(stream)).copy()

    def _even_out(self, name: str, input_squares: NDArray[np.float64]) -> Treatment:
        return Treatment("int8", even_out(self._core, self._source, name, input_squares))


def even_out(
    core: native.Core, source: Source, name: str, input_squares: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Factors that give each input the size of its column of weights, at which both lose least."""
    column_squares = core.column_squares(source.matrix(name))
    factors = np.sqrt(np.sqrt(_relative(column_squares) / _relative(input_squares)))
    return factors.astype(np.float32) * _signs(len(factors))


def _batches(passages: Passages) -> Iterator[list[Span]]:
    spans: list[Span] = []
    for tokens in passages:
        if sum(len(span.tokens) for span in spans) >= BATCH_TOKENS:
            yield spans
            spans = []
        first = spans[-1].blocks[-1] + 1 if spans else 0
        blocks = list(range(first, first + math.ceil(len(tokens) / BLOCK_SIZE)))
        spans.append(Span(len(spans), list(tokens), 0, blocks, 0, len(tokens)))
    yield spans


def _relative(squares: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each as a share of their mean, and never near 0. If one is not a number, they say nothing."""
    mean = math.fsum(squares) / len(squares)
    return squares / mean + QUIET_SHARE if 0 < mean < math.inf else np.ones(len(squares))


def _signs(count: int) -> NDArray[np.float32]:
    """Fixed, but with no pattern: the Hadamard matrix would gather a pattern into one number."""
    noise = np.frombuffer(hashlib.shake_128(b"signs").digest(count), np.int8)
    return np.where(noise < 0, np.float32(-1), np.float32(1))


def _row_squares(rows: NDArray[np.float32]) -> NDArray[np.float64]:
    return np.square(rows, dtype=np.float64).cumsum(axis=1)[:, -1]


def _fit_for_four_bits(source: Source, harms: dict[str, float]) -> Iterator[str]:
    """All but those that suffer most for their size, as many of those as the budget allows."""
    sizes = {name: math.prod(source.shape(name)) for name in harms}
    budget = WIDE_SHARE * sum(sizes.values())
    for name in sorted(harms, key=lambda name: -np.nan_to_num(harms[name]) / sizes[name]):
        if sizes[name] <= budget:
            budget -= sizes[name]
        else:
            yield name
