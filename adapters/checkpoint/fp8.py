"""FP8 weights, read as bfloat16: each byte's value times the scale of its block.

A block may be 128 by 128, a row, or the whole matrix. The scales of activations and of the KV cache
have no use here, since neither is rounded to FP8.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adapters.checkpoint.tensors import CHUNK, TensorFiles, to_bfloat16, to_float32
from adapters.errors import LoadError

SCALE_SUFFIXES = ("_scale_inv", "_scale")  # despite the first one's name, both multiply
RUN_TIME_SCALE = re.compile(r"[._](activation|input|output)_scale$|attn\.(k|v|kv|q|prob)_scale$")


def _values(exponent_bits: int) -> NDArray[np.float32]:
    """What each of the 256 bytes stands for: a sign, an exponent, and a mantissa."""
    mantissa_bits, bias = 7 - exponent_bits, 2 ** (exponent_bits - 1) - 1
    exponent, mantissa = np.divmod(np.arange(128), 2**mantissa_bits)
    significand = np.where(exponent > 0, mantissa + 2**mantissa_bits, mantissa)
    sizes = np.ldexp(significand.astype(np.float32), exponent.clip(1) - bias - mantissa_bits)
    if exponent_bits == 4:  # it has no infinity, and one NaN
        sizes[127] = np.nan
    else:
        sizes[124:] = np.inf, np.nan, np.nan, np.nan
    return np.concatenate([sizes, -sizes]).astype(np.float32)


VALUES = {"F8_E4M3": _values(4), "F8_E5M2": _values(5)}


class Fp8Tensors:
    def __init__(self, files: TensorFiles, quantization: dict[str, Any]) -> None:
        self._files, self._stated_blocks = files, _stated_blocks(quantization)
        weights = [name for name, dtype in files.dtypes.items() if dtype in VALUES]
        self._scale_names = {name: self._find_scale(name) for name in weights}
        self._blocks = {name: self._find_block(name) for name in weights}
        scales = set(self._scale_names.values())
        self.shapes = {
            name: shape
            for name, shape in files.shapes.items()
            if name not in scales and not RUN_TIME_SCALE.search(name)
        }
        for name in self.shapes:
            if name.endswith(("weight_scale", "_scale_inv")):
                raise _unknown(f"{name} is the scale of no FP8 weight")

    def read(self, name: str, index: int | None = None) -> NDArray[Any]:
        if name not in self._blocks:
            return self._files.read(name, index)
        codes, scales = self._files.read_as("u1", name, index), self._read_scales(name)
        values, block = VALUES[self._files.dtypes[name]], self._blocks[name]
        if codes.ndim == 1:  # one row of a matrix
            assert index is not None
            of_row = scales[0, index // block[0]]
            return _dequantise(values, codes[None], of_row[None], block).reshape(-1)
        if codes.ndim == 2:
            return _dequantise(values, codes, scales[index or 0], block)
        return np.stack([_dequantise(values, *e, block) for e in zip(codes, scales, strict=True)])

    def _find_scale(self, name: str) -> str:
        for suffix in SCALE_SUFFIXES:
            if name + suffix in self._files.shapes:
                return name + suffix
        raise _unknown(f"the FP8 weight {name} has no {name}{SCALE_SUFFIXES[0]}")

    def _grid(self, name: str) -> tuple[int, ...]:
        """The shape of a weight's scales, as (matrices, rows of blocks, columns of blocks)."""
        weight, scale = self._files.shapes[name], self._files.shapes[self._scale_names[name]]
        if len(weight) == 2:
            scale = (1, *scale)
        return (*scale, 1, 1, 1)[: max(3, len(scale))]

    def _find_block(self, name: str) -> tuple[int, int]:
        shape, grid = self._files.shapes[name], self._grid(name)
        num_matrices = shape[0] if len(shape) == 3 else 1
        if len(shape) in (2, 3) and len(grid) == 3 and grid[0] in (1, num_matrices):
            rows, columns = shape[-2:]
            # A stated block comes first: one at the edge may be cut, which no division would show.
            for height, width in self._stated_blocks:
                if grid[1:] == (-(-rows // height), -(-columns // width)):
                    return height, width
            if rows % grid[1] == 0 and columns % grid[2] == 0:
                return rows // grid[1], columns // grid[2]
        scales = self._files.shapes[self._scale_names[name]]
        raise _unknown(f"{name} is {shape}, which its scales of {scales} do not cover")

    def _read_scales(self, name: str) -> NDArray[np.float32]:
        scale_name, shape, grid = self._scale_names[name], self.shapes[name], self._grid(name)
        if self._files.dtypes[scale_name] in ("U8", "F8_E8M0"):  # powers of two
            exponents = self._files.read_as("u1", scale_name).astype(np.int32) - 127
            scales = np.ldexp(np.float32(1), exponents)
        else:
            scales = to_float32(self._files.read(scale_name).reshape(-1))
        num_matrices = shape[0] if len(shape) == 3 else 1
        return np.broadcast_to(scales.reshape(grid), (num_matrices, *grid[1:]))


def _stated_blocks(quantization: dict[str, Any]) -> list[list[int]]:
    groups = (quantization.get("config_groups") or {}).values()
    blocks = [(group.get("weights") or {}).get("block_structure") for group in groups]
    return [block for block in (quantization.get("weight_block_size"), *blocks) if block]


def _dequantise(
    values: NDArray[np.float32],
    codes: NDArray[np.uint8],
    scales: NDArray[np.float32],
    block: tuple[int, int],
) -> NDArray[np.uint16]:
    (rows, columns), (height, width) = codes.shape, block
    weights, step = np.empty(codes.shape, np.uint16), max(1, CHUNK // columns)
    for start in range(0, rows, step):
        band = slice(start, min(start + step, rows))
        of_each_row = scales[np.arange(band.start, band.stop) // height]
        of_each_weight = of_each_row.repeat(width, axis=1)[:, :columns]
        weights[band] = to_bfloat16(values.take(codes[band]) * of_each_weight)
    return weights


def _unknown(problem: str) -> LoadError:
    return LoadError(
        f"This checkpoint's FP8 is in a layout that inhouse does not read: {problem}. "
        "Use the model's 16-bit release."
    )
