"""Calls the C core."""

import ctypes
import mmap
import threading
import weakref
from array import array
from contextlib import suppress
from ctypes import byref, c_size_t
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adapters.errors import UnsuitedRunner
from adapters.runners.fused.structs import (
    FORMATS,
    CLayer,
    CMatrix,
    CModel,
    CNorm,
    CRecurrence,
    CSampling,
    CStep,
)

PRECISIONS = ("bfloat16", "int8", "int4")  # of a decoder
SIZED = (
    "team",
    "matrix",
    "block",
    "input",
    "part",
    "routing",
    "row",
    "state",
    "sampling",
    "encoder",
)


class Core:
    """One build of the core, and a team of threads for it. Its work releases the GIL."""

    def __init__(self, library: Path, num_threads: int) -> None:
        try:
            self._c = ctypes.CDLL(str(library))
            # These keep the GIL. To get it back, a step would wait for the event loop's whole turn.
            self._sizes = ctypes.PyDLL(str(library))
            for name in SIZED:
                getattr(self._sizes, f"ih_{name}_bytes").restype = c_size_t
        except (OSError, AttributeError) as error:
            raise UnsuitedRunner(f"its C core does not load: {error}") from error
        self.library, self.num_threads = library, num_threads
        self.instruction_set = library.stem.removeprefix("core-")
        self.panel_width: int = self._c.ih_panel_width()

        team_bytes = self._sizes.ih_team_bytes()
        self._team = (ctypes.c_uint8 * team_bytes).from_buffer(allocate(team_bytes).data)
        self._c.ih_form_team(self._team, num_threads)
        for index in range(1, num_threads):
            helper = threading.Thread(target=self._c.ih_help, args=(self._team, index), daemon=True)
            helper.start()
        weakref.finalize(self, self._c.ih_disband, self._team)

    def padded(self, width: int) -> int:
        return round_up(width, self.panel_width)

    def matrix_bytes(self, matrix: CMatrix) -> int:
        return int(self._sizes.ih_matrix_bytes(byref(matrix)))

    def block_bytes(self, head_width: int) -> int:
        return int(self._sizes.ih_block_bytes(head_width))

    def input_bytes(self, num_products: int, num_rows: int, num_inputs: int) -> int:
        return int(self._sizes.ih_input_bytes(self._team, num_products, num_rows, num_inputs))

    def routing_bytes(self, num_tokens: int, num_experts: int, num_active: int) -> int:
        return int(self._sizes.ih_routing_bytes(num_tokens, num_experts, num_active))

    def row_bytes(self, num_rows: int, num_channels: int, num_heads: int) -> int:
        return int(self._sizes.ih_row_bytes(num_rows, num_channels, num_heads))

    def state_bytes(self, recurrence: CRecurrence) -> int:
        return int(self._sizes.ih_state_bytes(byref(recurrence)))

    def part_bytes(self, num_query_rows: int, num_positions: int) -> int:
        return int(self._sizes.ih_part_bytes(self._team, num_query_rows, num_positions))

    def encoder_bytes(self, model: CModel) -> int:
        return int(self._sizes.ih_encoder_bytes(self._team, byref(model)))

    def sampling_bytes(self, vocab_size: int) -> int:
        return int(self._sizes.ih_sampling_bytes(self._team, vocab_size))

    def column_squares(self, weights: NDArray[np.uint16]) -> NDArray[np.float64]:
        squares = np.zeros(weights.shape[1])
        self._c.ih_add_squares(weights.ctypes, *weights.shape, squares.ctypes)
        return squares

    def pack(self, matrix: CMatrix, weights: NDArray[Any]) -> None:
        bits = {FORMATS["int16"]: 32, FORMATS["mxfp4"]: 4.25}.get(matrix.format, 16)  # as given
        assert (len(weights), 8 * weights[0].nbytes) == (matrix.n_out, bits * matrix.n_in)
        assert weights.flags.c_contiguous
        self._c.ih_pack(self._team, byref(matrix), weights.ctypes)

    def step(self, model: CModel, step: CStep) -> None:
        self._c.ih_step(self._team, byref(model), byref(step))

    def encode(
        self, model: CModel, norms: ctypes.Array[CNorm], step: CStep, scratch: NDArray[np.uint8]
    ) -> None:
        self._c.ih_encode(self._team, byref(model), norms, byref(step), scratch.ctypes)

    def sample(self, sampling: CSampling) -> None:
        self._c.ih_sample(self._team, byref(sampling))

    def run_layer(self, model: CModel, layer: CLayer, step: CStep) -> None:
        self._c.ih_layer(self._team, byref(model), byref(layer), byref(step))


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def address_of(numbers: "array[int]") -> int:
    return numbers.buffer_info()[0]


def allocate(num_bytes: int, huge_pages: bool = False) -> NDArray[np.uint8]:
    """Zeroed and page-aligned. The system commits it when it is touched, and gets it back whole."""
    memory = mmap.mmap(-1, max(1, num_bytes), flags=mmap.MAP_PRIVATE)
    advise_on_huge_pages(memory, huge_pages)
    return np.frombuffer(memory, np.uint8)


def advise_on_huge_pages(memory: mmap.mmap, are_wanted: bool) -> None:
    with suppress(OSError, AttributeError):  # a system that has none
        memory.madvise(mmap.MADV_HUGEPAGE if are_wanted else mmap.MADV_NOHUGEPAGE)
