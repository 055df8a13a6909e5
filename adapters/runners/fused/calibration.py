"""Runs some text through a model, a layer at a time, to learn how to quantise each matrix.

Every CPU must come to the same result. So numbers are added in the core, by `math.fsum` or by
`cumsum`: the order of numpy's other sums depends on the CPU. Only square roots stand for powers.
"""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from adapters.checkpoint.tensors import to_float32
from adapters.runner import BLOCK_SIZE, Span
from adapters.runners.fused import native
from adapters.runners.fused.layers import attach, bare_layer, bare_model, follow
from adapters.runners.fused.pools import layer_block_bytes
from adapters.runners.fused.source import Source
from adapters.runners.fused.states import add_runs, fresh_run
from adapters.runners.fused.structs import CLayer
from adapters.runners.fused.weights import Advance, Treatment, Weights, pack
from adapters.runners.fused.workspace import Workspace

Passages = Sequence[Sequence[int]]
Floats = NDArray[np.float32]
Unit = tuple[str, ...]  # matrices that get one format: a single one, or the same of each expert

BATCH_TOKENS = 384
HEDGE_TOKENS = 32
QUIET_SHARE = 0.02  # of the mean square. No channel counts as quieter, whatever the text showed
WIDE_SHARE = 0.12  # of an int4 model's weights get 8 bits. The rest take 4.5, so all take under 5


@dataclass
class PassageBatch:
    """Passages that go through a layer together."""

    spans: list[Span]
    stream: Floats  # their residual stream so far
    carried: dict[str, Floats]  # what else the layers read of them, by the name of its buffer


def calibrate(
    source: Source, core: native.Core, precision: str, passages: Passages, advance: Advance
) -> dict[str, Treatment]:
    calibration = Calibration(source, core, passages)
    treatments: dict[str, Treatment] = {}
    harms: dict[Unit, float] = {}
    for index in range(len(source.geometry.layers)):
        sample = calibration.batches[0].stream
        layer = calibration.measure_layer(index)
        if precision == "int4":
            harms |= calibration.try_four_bits(index, layer, sample)
        treatments |= layer
        advance(sum(map(source.size, layer)))
    for name in _fit_for_four_bits(source, harms):
        treatments[name] = treatments[name]._replace(format="int4")
    # The vocabulary's matrices suffer most from 4 bits, and so keep 8.
    tables = calibration.measure_tables()
    advance(sum(map(source.size, tables)))
    return treatments | tables


def units_of(names: Iterable[str]) -> list[Unit]:
    units: dict[str, list[str]] = {}
    for name in names:
        units.setdefault(name.rstrip("0123456789"), []).append(name)
    return [tuple(unit) for unit in units.values()]


class Calibration:
    def __init__(self, source: Source, core: native.Core, passages: Passages) -> None:
        self._source, self._core, self._geometry = source, core, source.geometry
        self._workspace, self._model = Workspace(core, source.geometry), bare_model(source.geometry)
        self._pools: dict[int, NDArray[np.uint8]] = {}  # by layer
        batches = list(_batches(passages))
        self._num_blocks = 1 + batches[-1][-1].blocks[-1]

        def look_up(name: str) -> list[Floats]:
            table = source.matrix(name)
            ids = ([token for span in spans for token in span.tokens] for spans in batches)
            return [to_float32(table[each]) for each in ids]

        scale = np.float32(source.geometry.embedding_scale)
        embeddings = look_up("embedding" if "embedding" in source else "head")
        self.batches = [
            PassageBatch(spans, rows * scale, {})
            for spans, rows in zip(batches, embeddings, strict=True)
        ]
        if "reminders" in source:
            for batch, rows in zip(self.batches, look_up("reminders"), strict=True):
                batch.carried = {"embedded": batch.stream, "reminders": rows}
            self._model.reminders.n_in = source.shape("reminders")[1]

    def measure_layer(self, index: int) -> dict[str, Treatment]:
        """Takes every batch through the layer, whose inputs are not evened out yet."""
        source, names = self._source, self._source.quantisable(f"{index}.")
        plain = {name: Treatment("int8", _signs(source.shape(name)[1])) for name in names}
        weights = pack(source, self._core, source.names(f"{index}."), plain)
        self._make_pool(index)
        layer = self._layer(index, weights)
        squares = {name: np.zeros(source.shape(name)[1] + 1) for name in names}
        for name in names:
            follow(layer, name.split(".")[1:]).squares = squares[name].ctypes.data
        for batch in self.batches:
            batch.stream = self._run(layer, batch, batch.stream)
        return {
            name: self._even_out(name, measured)
            for unit in units_of(names)
            for name, measured in zip(unit, _hedged(unit, squares), strict=True)
        }

    def try_four_bits(
        self, index: int, treatments: dict[str, Treatment], stream: Floats
    ) -> dict[Unit, float]:
        """How far each unit, alone at 4 bits, moves the first batch's stream."""
        source, batch, streams = self._source, self.batches[0], {}
        weights = pack(source, self._core, source.names(f"{index}."), treatments)
        for unit in units_of(treatments):
            narrow = {name: treatments[name]._replace(format="int4") for name in unit}
            biases = [f"{name}.bias" for name in unit if f"{name}.bias" in source]
            trial = pack(source, self._core, [*unit, *biases], narrow)
            streams[unit] = self._run(self._layer(index, weights, trial), batch, stream)
        # Last, so that a layer that borrows this one's keys and values finds them unharmed.
        expected = self._run(self._layer(index, weights), batch, stream)
        sizes = _row_squares(expected) + self._geometry.epsilon
        return {
            unit: math.fsum(_row_squares(moved - expected) / sizes)
            for unit, moved in streams.items()
        }

    def measure_tables(self) -> dict[str, Treatment]:
        """Once the batches are through every layer."""
        width, gain = self._geometry.width, self._source.floats("final_gain").astype(np.float64)
        squares = np.zeros(width)
        for batch in self.batches:
            mean_squares = _row_squares(batch.stream) / width + self._geometry.epsilon
            normalised = np.square(batch.stream * gain) / mean_squares[:, None]
            squares += normalised.cumsum(axis=0)[-1]
        tables = {"head": self._even_out("head", squares)}
        for name in ("embedding", "reminders"):
            if name in self._source:
                tables[name] = self._even_out(name, np.ones(self._source.shape(name)[1]))
        return tables

    def _make_pool(self, index: int) -> None:
        """Of the earlier layers' pools, only those that are lent are kept."""
        attentions = self._geometry.attentions
        lenders = {each.lender for each in attentions.values()}
        self._pools = {owner: pool for owner, pool in self._pools.items() if owner in lenders}
        if attention := attentions.get(index):
            block_bytes = layer_block_bytes(self._core, attention)
            self._pools[index] = (
                native.allocate(self._num_blocks * block_bytes)
                if attention.lender is None
                else self._pools[attention.lender]
            )

    def _layer(self, index: int, *weights: Weights) -> CLayer:
        """Later weights take the place of earlier ones."""
        layer = bare_layer(self._geometry, index)
        for each in weights:
            attach(each, self._model, {index: layer})
        if index in self._pools:
            attention = layer.mixer.attention
            attention.pool, attention.n_blocks = self._pools[index].ctypes.data, self._num_blocks
        return layer

    def _run(self, layer: CLayer, batch: PassageBatch, stream: Floats) -> Floats:
        step = add_runs(self._workspace.arrange(batch.spans), [*map(fresh_run, batch.spans)])
        for name, rows in (batch.carried | {"residual": stream}).items():
            self._workspace.rows(name, *rows.shape)[:] = rows
        self._core.run_layer(self._model, layer, step)
        return self._workspace.rows("residual", *stream.shape).copy()

    def _even_out(self, name: str, input_squares: NDArray[np.float64]) -> Treatment:
        return Treatment("int8", even_out(self._core, self._source, name, input_squares))


def _hedged(unit: Unit, squares: dict[str, NDArray[np.float64]]) -> list[NDArray[np.float64]]:
    """The squares of each matrix's inputs. An expert may have seen few tokens, or none.

    So it is also credited with some of the usual kind: what all experts saw, where they read the
    same stream, and otherwise the same in each channel.
    """
    if len(unit) == 1:
        return [squares[unit[0]][:-1]]
    total = np.cumsum([squares[name] for name in unit], axis=0)[-1]
    usual = total[:-1] / total[-1]
    if "gate_up" not in unit[0]:
        usual = np.full_like(usual, math.fsum(usual) / len(usual))
    return [squares[name][:-1] + HEDGE_TOKENS * usual for name in unit]


def even_out(
    core: native.Core, source: Source, name: str, input_squares: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Factors that give each input the size of its column of weights, at which both lose least."""
    column_squares = core.column_squares(source.matrix(name))
    factors = np.sqrt(np.sqrt(_relative(column_squares) / _relative(input_squares)))
    return factors.astype(np.float32) * _signs(len(factors))


def _batches(passages: Passages) -> Iterator[list[Span]]:
    spans: list[Span] = []
    first = 0
    for tokens in passages:
        if sum(len(span.tokens) for span in spans) >= BATCH_TOKENS:
            yield spans
            spans = []
        blocks = list(range(first, first + math.ceil(len(tokens) / BLOCK_SIZE)))
        spans.append(Span(len(spans), list(tokens), 0, blocks, 0, len(tokens)))
        first += len(blocks)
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


def _fit_for_four_bits(source: Source, harms: dict[Unit, float]) -> Iterator[str]:
    """All but those that suffer most for their size, as many of those as the budget allows."""
    sizes = {unit: sum(map(source.size, unit)) for unit in harms}
    budget = WIDE_SHARE * sum(sizes.values())
    for unit in sorted(harms, key=lambda unit: -np.nan_to_num(harms[unit]) / sizes[unit]):
        if sizes[unit] <= budget:
            budget -= sizes[unit]
        else:
            yield from unit
