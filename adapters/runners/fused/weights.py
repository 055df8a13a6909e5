"""Weights as the core reads them: one run of memory, and an index of what lies where."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from adapters.runners.fused import native
from adapters.runners.fused.source import Source
from adapters.runners.fused.structs import FORMATS, GROUP, CMatrix

ALIGNMENT = 64
Advance = Callable[[int], object]  # is told of each matrix's number of weights, when it is done


class Treatment(NamedTuple):
    """How to pack one matrix. `core/matrix.h` explains the factors, one for each input."""

    format: str = "bfloat16"
    factors: NDArray[np.float32] | None = None


class Placement(Struct, array_like=True):
    offset: int
    format: str = "float32"  # of a vector, which needs no more than its offset
    num_out: int = 0
    num_in: int = 0


class Weights:
    """The structs that it gives point into its memory, so it must outlive them."""

    def __init__(self, memory: NDArray[np.uint8], places: dict[str, Placement]) -> None:
        self.memory, self.places, self._start = memory, places, memory.ctypes.data

    def address(self, name: str) -> int | None:
        return self._start + self.places[name].offset if name in self.places else None

    def matrix(self, name: str) -> CMatrix:
        matrix = _unplaced(self.places[name])
        matrix.panels = self.address(name)
        matrix.factors, matrix.bias = self.address(f"{name}.factors"), self.address(f"{name}.bias")
        return matrix


def pack(
    source: Source,
    core: native.Core,
    names: Sequence[str],
    treatments: Mapping[str, Treatment],
    advance: Advance = lambda _: None,
) -> Weights:
    """A matrix at a time, so the model is never held twice. One with no treatment is bfloat16."""
    places, num_bytes = lay_out(source, core, names, treatments)
    weights = Weights(native.allocate(num_bytes, huge_pages=True), places)  # those are read faster
    readers: dict[str, Callable[[str], NDArray[Any]]] = {
        "int16": source.floats,
        "mxfp4": source.mxfp4,
    }

    def put(name: str, vector: NDArray[np.float32]) -> None:
        weights.memory[places[name].offset :][: vector.nbytes] = vector.view(np.uint8)

    def arrange(name: str, rows: NDArray[Any]) -> NDArray[Any]:
        return _interleave(rows, core.panel_width // 2) if "gate_up" in name else rows

    for name in names:
        if places[name].format == "float32":
            put(name, arrange(name, source.floats(name)))
            continue
        if (factors := treatments.get(name, Treatment()).factors) is not None:
            filler = np.ones(-len(factors) % GROUP, np.float32)
            put(f"{name}.factors", np.concatenate([factors, filler]))
        read = readers.get(places[name].format, source.matrix)
        core.pack(weights.matrix(name), arrange(name, read(name)))
        advance(source.size(name))
    return weights


def lay_out(
    source: Source, core: native.Core, names: Sequence[str], treatments: Mapping[str, Treatment]
) -> tuple[dict[str, Placement], int]:
    """Where each thing goes, and the bytes that all of them take."""
    places, end = {}, 0
    for name in names:
        num_out, *num_in = source.shape(name)
        if not num_in:
            places[name] = Placement(end)
            end += native.round_up(4 * core.padded(num_out), ALIGNMENT)
            continue
        treatment = treatments.get(name, Treatment())
        if treatment.factors is not None:
            places[f"{name}.factors"] = Placement(end)
            end += 4 * native.round_up(num_in[0], GROUP)
        num_out = core.padded(num_out) if "gate_up" in name else num_out
        places[name] = Placement(end, source.format(name) or treatment.format, num_out, num_in[0])
        end += native.round_up(core.matrix_bytes(_unplaced(places[name])), ALIGNMENT)
    return places, end


def _unplaced(place: Placement) -> CMatrix:
    return CMatrix(format=FORMATS[place.format], n_out=place.num_out, n_in=place.num_in)


def _interleave(gate_then_up: NDArray[Any], lanes: int) -> NDArray[Any]:
    """Put half a panel of the gate beside the same rows of `up`, panel after panel."""
    halves = gate_then_up.reshape(2, len(gate_then_up) // 2, -1)
    if missing := -halves.shape[1] % lanes:
        halves = np.pad(halves, ((0, 0), (0, missing), (0, 0)))
    by_panel = halves.reshape(2, -1, lanes, halves.shape[2]).swapaxes(0, 1)
    return np.ascontiguousarray(by_panel).reshape(-1, *gate_then_up.shape[1:])
