"""Finds and calls the C core. `CModel` mirrors `Model` in `core/core.h`, and so on. No torch."""

import ctypes
import mmap
import threading
import weakref
from contextlib import suppress
from ctypes import POINTER, Structure, c_float, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adapters.errors import LoadError, UnsuitedRunner
from adapters.runners.fused.build import FAILURE_NOTE, INSTRUCTION_SETS, library_path
from adapters.system import machine

FOLDER = Path(__file__).parent
FORMATS = {"bfloat16": 0, "int8": 1, "int4": 2}
MAX_HEAD_WIDTH = 256


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class CMatrix(Structure):
    _fields_ = _fields((c_void_p, "panels bias"), (c_int32, "format n_in n_out"))


class CLayer(Structure):
    _fields_ = _fields(
        (c_void_p, "attention_gain mlp_gain query_gain key_gain"),
        (CMatrix, "qkv out gate_up down"),
        (c_void_p, "keys values"),
        (c_int32, "window"),
    )


class CModel(Structure):
    _fields_ = _fields(
        (c_int32, "n_layers width n_heads n_kv_heads head_width n_blocks value_width"),
        (c_float, "epsilon embedding_scale attention_scale residual_scale logit_scale rope_scale"),
        (c_void_p, "frequencies final_gain"),
        (POINTER(CLayer), "layers"),
        (CMatrix, "embedding head"),
    )


class CStep(Structure):
    _fields_ = _fields(
        (c_int32, "n_tokens"),
        (c_void_p, "tokens blocks logits residual qkv mixed rotations inputs tiles scores"),
        (c_int32, "score_stride"),
    )


def find_library(wanted: str = "auto") -> Path:
    """The build for the best instruction set that this CPU has, or for the one that is wanted."""
    flags = machine.cpu_flags()
    if wanted != "auto" and (lacking := set(INSTRUCTION_SETS[wanted].features) - flags):
        raise LoadError(
            f"instruction_set is {wanted}, and this CPU lacks {', '.join(sorted(lacking))}. "
            "Leave the setting at auto."
        )
    built = [name for name in INSTRUCTION_SETS if library_path(FOLDER, name).exists()]
    for name in built:
        if wanted in ("auto", name) and flags.issuperset(INSTRUCTION_SETS[name].features):
            return library_path(FOLDER, name)
    if built and wanted == "auto":
        raise UnsuitedRunner("its C core needs a CPU with AVX2, FMA and F16C")
    note = FOLDER / FAILURE_NOTE
    reason = note.read_text() if note.exists() else "it is missing from this installation"
    raise UnsuitedRunner(f"its C core was not built: {reason}")


class Core:
    """One build of the core, and a team of threads for it. Its calls release the GIL."""

    def __init__(self, library: Path, num_threads: int) -> None:
        try:
            self._c = ctypes.CDLL(str(library))
        except OSError as error:
            raise UnsuitedRunner(f"its C core does not load: {error}") from error
        self._c.ih_matrix_bytes.restype = self._c.ih_input_bytes.restype = c_size_t
        self.instruction_set = library.stem.removeprefix("core-")
        self.num_threads = num_threads
        self.panel_width: int = self._c.ih_panel_width()
        self.tile_rows: int = self._c.ih_tile_rows()

        self._team = (c_int32 * 64).from_buffer(allocate(256).data)
        self._team[0] = num_threads
        for index in range(1, num_threads):
            helper = threading.Thread(target=self._c.ih_help, args=(self._team, index), daemon=True)
            helper.start()
        weakref.finalize(self, self._c.ih_disband, self._team)

    def padded(self, width: int) -> int:
        return -(-width // self.panel_width) * self.panel_width

    def matrix_bytes(self, matrix: CMatrix) -> int:
        return int(self._c.ih_matrix_bytes(ctypes.byref(matrix)))

    def input_bytes(self, num_rows: int, num_inputs: int) -> int:
        return int(self._c.ih_input_bytes(num_rows, num_inputs))

    def pack(self, matrix: CMatrix, weights_address: int) -> None:
        self._c.ih_pack(self._team, ctypes.byref(matrix), c_void_p(weights_address))

    def step(self, model: CModel, step: CStep) -> None:
        self._c.ih_step(self._team, ctypes.byref(model), ctypes.byref(step))


def allocate(num_bytes: int, huge_pages: bool = False) -> NDArray[np.uint8]:
    """Zeroed and page-aligned. The system commits it when it is touched, and gets it back whole."""
    memory = mmap.mmap(-1, max(1, num_bytes), flags=mmap.MAP_PRIVATE)
    with suppress(OSError):  # a kernel without huge pages
        memory.madvise(mmap.MADV_HUGEPAGE if huge_pages else mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, np.uint8)
