"""A checkpoint's tensors, under the names of the matrices and vectors that they make."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adapters.checkpoint.tensors import Tensors, to_bfloat16, to_float32
from adapters.errors import UnsuitedRunner
from adapters.runners.fused.geometry import Geometry

LAYER_MATRICES = ("qkv", "out", "gate_up", "down")

Stack = dict[str, tuple[int, ...]]  # tensors that lie one below the other, and their shapes


class Source:
    """Checks names and shapes at once, since C would read past an end. Reads weights when asked."""

    def __init__(
        self,
        tensors: Tensors,
        geometry: Geometry,
        stacks: dict[str, Stack],
        is_spare: Callable[[str], bool],
    ) -> None:
        self.geometry, self._tensors, self._stacks = geometry, tensors, stacks
        self.was_rounded_from: str | None = None  # the format of any matrix that was not bfloat16

        wanted = {name: shape for stack in self._stacks.values() for name, shape in stack.items()}
        for name, shape in wanted.items():
            if name not in tensors.shapes:
                raise UnsuitedRunner(f"it has no weight named {name}")
            if tensors.shapes[name] != shape:
                raise UnsuitedRunner(f"{name} is {tensors.shapes[name]}, and not {shape}")
        # A weight that nothing takes belongs to a part of the model that the core would skip.
        for name in tensors.shapes:
            if name not in wanted and not is_spare(name):
                raise UnsuitedRunner(f"the core has no use for its weight {name}")

    def names(self, prefix: str = "") -> list[str]:
        return [name for name in self._stacks if name.startswith(prefix)]

    def shape(self, name: str) -> tuple[int, ...]:
        shapes = list(self._stacks[name].values())
        return (sum(shape[0] for shape in shapes), *shapes[0][1:])

    def stored(self, name: str) -> NDArray[Any]:
        """A single tensor, in the checkpoint's own format."""
        [part] = self._stacks[name]
        return self._tensors.read(part)

    def floats(self, name: str) -> NDArray[np.float32]:
        return np.concatenate([to_float32(self._tensors.read(part)) for part in self._stacks[name]])

    def matrix(self, name: str) -> NDArray[np.uint16]:
        parts = [self._round(self._tensors.read(part)) for part in self._stacks[name]]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _round(self, tensor: NDArray[Any]) -> NDArray[np.uint16]:
        if tensor.dtype != np.uint16:
            self.was_rounded_from = tensor.dtype.name
        return to_bfloat16(tensor)
