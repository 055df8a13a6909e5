"""A checkpoint's tensors, read one at a time into numpy. There, a bfloat16 is a uint16."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from adapters.checkpoint.header import TensorEntry, read_tensors
from adapters.errors import LoadError, UnsuitedRunner

DTYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8", "U8": "u1"}
CHUNK = 1 << 16  # numbers converted at once, which stay in the cache


class Tensors(Protocol):
    shapes: dict[str, tuple[int, ...]]

    def read(self, name: str, index: int | None = None) -> NDArray[Any]:
        """With an `index`, only that slice of the first axis is read, such as one expert."""


class TensorFiles:
    """Nothing stays mapped: its pages would count as resident."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._entries: dict[str, tuple[Path, int, TensorEntry]] = {}
        for file in files:
            try:
                start, entries = read_tensors(file)
            except (OSError, ValueError, msgspec.DecodeError) as error:
                raise _unreadable(file, error) from error
            self._entries |= {name: (file, start, entry) for name, entry in entries.items()}
        self.shapes = {name: tuple(entry.shape) for name, (*_, entry) in self._entries.items()}
        self.dtypes = {name: entry.dtype for name, (*_, entry) in self._entries.items()}

    def read(self, name: str, index: int | None = None) -> NDArray[Any]:
        if self.dtypes[name] not in DTYPES:
            raise UnsuitedRunner(f"its weight {name} is {self.dtypes[name]}")
        return self.read_as(DTYPES[self.dtypes[name]], name, index)

    def read_as(self, dtype: str, name: str, index: int | None = None) -> NDArray[Any]:
        """The stored bytes, seen as numpy's `dtype`."""
        file, start, entry = self._entries[name]
        (first, end), shape = entry.data_offsets, entry.shape
        size = end - first
        if index is not None:
            if not (shape and 0 <= index < shape[0]):
                raise IndexError(f"{name} is {shape}, and has no slice {index}")
            size, shape = size // shape[0], shape[1:]
            first += index * size
        try:
            data = np.fromfile(file, np.uint8, size, offset=start + first)
            return data.view(dtype).reshape(shape)
        except (OSError, ValueError) as error:
            raise _unreadable(file, error) from error


def _unreadable(file: Path, error: Exception) -> LoadError:
    return LoadError(f"Cannot read {file}: {error}. Pull or import it again.")


def to_float32(tensor: NDArray[Any]) -> NDArray[np.float32]:
    if tensor.dtype == np.uint16:  # a bfloat16 is the upper half of a float32
        return (tensor.astype(np.uint32) << 16).view(np.float32)
    return tensor.astype(np.float32)


def to_bfloat16(tensor: NDArray[Any]) -> NDArray[np.uint16]:
    """Rounds to the nearest, ties to even. NaN stays NaN."""
    if tensor.dtype == np.uint16:
        return tensor
    numbers, rounded = tensor.reshape(-1), np.empty(math.prod(tensor.shape), np.uint16)
    for start in range(0, len(numbers), CHUNK):
        floats = to_float32(numbers[start : start + CHUNK])
        bits = floats.view(np.uint32)
        nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        rounded[start : start + CHUNK] = np.where(np.isnan(floats), 0x7FC0, nearest)
    return rounded.reshape(tensor.shape)
