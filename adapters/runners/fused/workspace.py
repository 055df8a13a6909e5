"""The memory that the core works in, apart from the weights. It is kept from step to step."""

from array import array
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from adapters.runner import BLOCK_SIZE, Step
from adapters.runners.fused import native
from adapters.runners.fused.geometry import Geometry

GROWTH = 2  # a buffer that proves too small gets this many times what is needed


class Workspace:
    def __init__(self, core: native.Core, geometry: Geometry) -> None:
        self._core, self._geometry = core, geometry
        self._buffers: dict[str, NDArray[np.uint8]] = {}
        self._addresses: dict[str, int] = {}  # numpy is slow to tell one
        self.model = native.CModel(  # with no weights yet
            width=geometry.width,
            n_heads=geometry.num_heads,
            n_kv_heads=geometry.num_kv_heads,
            head_width=geometry.head_width,
            epsilon=geometry.epsilon,
            embedding_scale=geometry.embedding_scale,
            attention_scale=geometry.attention_scale,
            residual_scale=geometry.residual_scale,
            logit_scale=geometry.logit_scale,
            rope_scale=geometry.rope_scale,
        )
        if geometry.frequencies is not None:
            self.model.frequencies = geometry.frequencies.ctypes.data

    def pool(self, layer_index: int) -> int:
        """The address of a layer's `model.n_blocks` blocks of keys and values."""
        block_bytes = self._geometry.num_kv_heads * self._core.block_bytes(self.model.head_width)
        return self._buffer(f"pool {layer_index}", self.model.n_blocks * block_bytes)

    def arrange(self, step: Step) -> native.CStep:
        """What the core needs for a step. It holds until the next is arranged."""
        rows: list[tuple[int, int, int, int, bool]] = []
        tables: list[int] = []
        for span in step:
            assert span.end <= len(span.blocks) * BLOCK_SIZE
            first_wanted = span.end - span.num_logits
            least_horizon = 0 if self._geometry.is_causal else span.end - 1
            rows += (
                (
                    token,
                    position,
                    max(position, least_horizon),
                    len(tables),
                    position >= first_wanted,
                )
                for position, token in enumerate(span.tokens, span.start)
            )
            tables += span.blocks
        # C trusts its indices.
        assert 0 <= min(rows)[0] <= max(rows)[0] < self._geometry.vocab_size
        assert 0 <= min(tables) <= max(tables) < self.model.n_blocks
        self._tokens, self._blocks = array("i", chain.from_iterable(rows)), array("i", tables)

        core, geometry, num_tokens = self._core, self._geometry, len(rows)
        widest = core.padded(max(geometry.width, geometry.query_width, geometry.mlp_width))
        qkv_width = core.padded(geometry.query_width + 2 * geometry.key_width)
        num_logits, num_queries = sum(s.num_logits for s in step), num_tokens * geometry.num_heads
        sizes = {
            "logits": 4 * max(1, num_logits) * core.padded(geometry.vocab_size),
            "residual": 4 * num_tokens * core.padded(geometry.width),
            "qkv": 4 * num_tokens * qkv_width,
            "mixed": 4 * num_tokens * widest,
            "rotations": 4 * num_tokens * geometry.head_width,
            "inputs": core.input_bytes(num_tokens, widest),
            "tiles": 8 * num_queries,
            "parts": core.part_bytes(num_queries, max(span.end for span in step)),
        }
        return native.CStep(
            n_tokens=num_tokens,
            tokens=native.address_of(self._tokens),
            blocks=native.address_of(self._blocks),
            **{name: self._buffer(name, size) for name, size in sizes.items()},
        )

    def logits(self, num_rows: int) -> NDArray[np.float32]:
        return self._rows("logits", num_rows, self._geometry.vocab_size)

    def residual(self, num_rows: int) -> NDArray[np.float32]:
        return self._rows("residual", num_rows, self._geometry.width)

    def _rows(self, name: str, num_rows: int, width: int) -> NDArray[np.float32]:
        strides = 4 * self._core.padded(width), 4
        return np.ndarray((num_rows, width), np.float32, self._buffers[name], strides=strides)

    def _buffer(self, name: str, num_bytes: int) -> int:
        """The address of at least that much memory."""
        if len(self._buffers.get(name, ())) < num_bytes:
            growth = GROWTH if name in self._buffers else 1
            self._buffers[name] = native.allocate(num_bytes * growth)
            self._addresses[name] = self._buffers[name].ctypes.data
        return self._addresses[name]
