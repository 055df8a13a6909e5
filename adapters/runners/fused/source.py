"""A checkpoint's tensors, under the names of the matrices and vectors that they make."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from adapters.checkpoint.tensors import Tensors, to_bfloat16, to_float32
from adapters.errors import UnsuitedRunner
from adapters.runners.fused.geometry import Geometry

MXFP4_BLOCK = 32  # weights that share an exponent

TensorShapes = Mapping[str, tuple[int, ...]]
VectorChange = Callable[[NDArray[np.float32]], NDArray[np.float32]]


class Excerpt(NamedTuple):
    """A tensor, or a part of one. The last three fields apply in their order."""

    tensor: str
    shape: tuple[int, ...]  # as it is saved
    expert: int | None = None  # its index on the first axis
    is_transposed: bool = False
    rows: NDArray[np.int64] | None = None

    @property
    def taken_shape(self) -> tuple[int, ...]:
        shape = self.shape if self.expert is None else self.shape[1:]
        shape = shape[::-1] if self.is_transposed else shape
        return shape if self.rows is None else (len(self.rows), *shape[1:])


class Operand(NamedTuple):
    """A matrix or a vector of the core's."""

    excerpts: Sequence[Excerpt]  # one below the other. For mxfp4, the codes and the exponents
    format: str | None = None  # "float32" for a vector; None for a matrix in the model's precision
    change: VectorChange | None = None  # of a vector


Operands = Iterator[tuple[str, Operand]]


def vector(tensor: str, *shape: int, change: VectorChange | None = None) -> Operand:
    return Operand([Excerpt(tensor, shape)], "float32", change)


def tensors_of(operands: Mapping[str, Operand]) -> dict[str, tuple[int, ...]]:
    """The names and shapes of the tensors that they are made of."""
    return {each.tensor: each.shape for operand in operands.values() for each in operand.excerpts}


class Source:
    """Checks names and shapes at once, since C would read past an end. Reads weights when asked."""

    def __init__(
        self,
        tensors: Tensors,
        geometry: Geometry,
        operands: dict[str, Operand],
        is_spare: Callable[[str], bool],
    ) -> None:
        self.geometry, self._tensors, self._operands = geometry, tensors, operands
        self.was_rounded_from: str | None = None  # the format of any matrix that was not bfloat16

        wanted = tensors_of(operands)
        for name, shape in wanted.items():
            if name not in tensors.shapes:
                raise UnsuitedRunner(f"it has no weight named {name}")
            if tensors.shapes[name] != shape:
                raise UnsuitedRunner(f"{name} is {tensors.shapes[name]}, and not {shape}")
        # A weight that nothing takes belongs to a part of the model that the core would skip.
        for name in tensors.shapes:
            if name not in wanted and not is_spare(name):
                raise UnsuitedRunner(f"the core has no use for its weight {name}")

    def __contains__(self, name: str) -> bool:
        return name in self._operands

    def names(self, prefix: str = "") -> list[str]:
        return [name for name in self._operands if name.startswith(prefix)]

    def quantisable(self, prefix: str = "") -> list[str]:
        return [name for name in self.names(prefix) if self.format(name) is None]

    def format(self, name: str) -> str | None:
        return self._operands[name].format

    def shape(self, name: str) -> tuple[int, ...]:
        shapes = [excerpt.taken_shape for excerpt in self._operands[name].excerpts]
        if self.format(name) == "float32":
            return (sum(map(math.prod, shapes)),)
        if self.format(name) == "mxfp4":
            return shapes[0][0], shapes[0][1] * MXFP4_BLOCK
        return sum(shape[0] for shape in shapes), shapes[0][1]

    def size(self, name: str) -> int:
        return math.prod(self.shape(name))

    def stored(self, name: str) -> NDArray[Any]:
        """A single tensor, in the checkpoint's own format."""
        [excerpt] = self._operands[name].excerpts
        return self._read(excerpt)

    def floats(self, name: str) -> NDArray[np.float32]:
        operand = self._operands[name]
        floats = np.concatenate([to_float32(self._read(excerpt)) for excerpt in operand.excerpts])
        return (operand.change(floats) if operand.change else floats).reshape(self.shape(name))

    def matrix(self, name: str) -> NDArray[np.uint16]:
        parts = [self._round(self._read(excerpt)) for excerpt in self._operands[name].excerpts]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def mxfp4(self, name: str) -> NDArray[np.uint8]:
        """Each row is its codes, and then its exponents."""
        codes, exponents = (
            self._read(excerpt, np.uint8) for excerpt in self._operands[name].excerpts
        )
        return np.hstack([codes.reshape(len(codes), -1), exponents])

    def _read(self, excerpt: Excerpt, dtype: Any = None) -> NDArray[Any]:
        tensor = self._tensors.read(excerpt.tensor, excerpt.expert)
        if (tensor.dtype == np.uint8) != (dtype == np.uint8):
            raise UnsuitedRunner(f"its weight {excerpt.tensor} is {tensor.dtype}")
        tensor = tensor.T if excerpt.is_transposed else tensor
        return np.ascontiguousarray(tensor if excerpt.rows is None else tensor[excerpt.rows])

    def _round(self, tensor: NDArray[Any]) -> NDArray[np.uint16]:
        if tensor.dtype != np.uint16:
            self.was_rounded_from = tensor.dtype.name
        return to_bfloat16(tensor)
