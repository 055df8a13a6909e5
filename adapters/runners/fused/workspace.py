"""The memory that the core works in during a step. It is kept from step to step."""

from array import array

import numpy as np
from numpy.typing import NDArray

from adapters.runner import BLOCK_SIZE, Step
from adapters.runners.fused import native
from adapters.runners.fused.geometry import Geometry
from adapters.runners.fused.structs import CStep
from adapters.runners.fused.tokens import list_tokens

GROWTH = 2  # a buffer that proves too small gets this many times what is needed


class Workspace:
    """`core.h` says what each buffer is for. Each is as large as any layer needs it."""

    def __init__(self, core: native.Core, geometry: Geometry) -> None:
        self._core, self._geometry = core, geometry
        self._buffers: dict[str, NDArray[np.uint8]] = {}
        self._addresses: dict[str, int] = {}  # numpy is slow to tell one
        self._token_floats = _floats_for_a_token(core, geometry)
        self._widest_input = geometry.widest_input
        self._num_heads = max(each.num_heads for each in geometry.attentions.values())
        self._experts = {layer.experts for layer in geometry.layers if layer.experts}
        self._recurrences = set(geometry.recurrences.values())

    def sizes(
        self, num_tokens: int, num_logits: int, num_replayed: int, end: int
    ) -> dict[str, int]:
        """Of each buffer, in bytes, for a step in which no sequence is longer than `end`."""
        core, num_queries = self._core, num_tokens * self._num_heads
        sizes = {name: 4 * num_tokens * count for name, count in self._token_floats.items()}
        sizes["logits"] = 4 * max(1, num_logits) * core.padded(self._geometry.vocab_size)
        sizes["inputs"] = core.input_bytes(1, num_tokens, self._widest_input)
        sizes["tiles"], sizes["parts"] = 8 * num_queries, core.part_bytes(num_queries, end)

        def need(name: str, num_bytes: int) -> None:
            sizes[name] = max(sizes.get(name, 0), num_bytes)

        if self._geometry.reminder_width:
            need("inputs", core.input_bytes(2, 2 * num_tokens, self._geometry.width))
        for experts in self._experts:
            num_rows = num_tokens * experts.num_active
            widest = max(self._geometry.width, experts.width)
            need("inputs", core.input_bytes(min(experts.count, num_rows), num_rows, widest))
            need("routing", core.routing_bytes(num_tokens, experts.count, experts.num_active))
        for each in self._recurrences:
            num_rows = num_tokens + num_replayed
            need("rows", core.row_bytes(num_rows, each.num_channels, each.num_heads))
        return sizes

    def arrange(self, step: Step, num_replayed: int = 0) -> CStep:
        """What the core needs for a step, but for its runs. It holds until the next is arranged."""
        self.blocks, self.window_blocks = array("i"), array("i")
        tables = []
        for span in step:
            assert span.end <= len(span.blocks) * BLOCK_SIZE
            tables.append(len(self.blocks))
            num_used = -(-span.end // BLOCK_SIZE)
            self.blocks.fromlist(span.blocks[:num_used])
            self.window_blocks.fromlist(span.window_blocks[:num_used])
        self._tokens, self._slots = list_tokens(step, tables, self._geometry)

        num_tokens = sum(len(span.tokens) for span in step)
        num_logits, end = sum(span.num_logits for span in step), max(span.end for span in step)
        sizes = self.sizes(num_tokens, num_logits, num_replayed, end)
        arranged = CStep(
            n_tokens=num_tokens,
            tokens=native.address_of(self._tokens),
            blocks=native.address_of(self.blocks),
            window_blocks=native.address_of(self.window_blocks),
            **{name: self._buffer(name, size) for name, size in sizes.items()},
        )
        if self._slots:
            arranged.n_feature_sets, arranged.n_slots, _ = self._slots.features.shape
            arranged.features = self._slots.features.ctypes.data
        return arranged

    def rows(self, name: str, num_rows: int, width: int) -> NDArray[np.float32]:
        """A view of a buffer whose rows are padded."""
        strides = 4 * self._core.padded(width), 4
        return np.ndarray((num_rows, width), np.float32, self._buffers[name], strides=strides)

    def _buffer(self, name: str, num_bytes: int) -> int:
        """The address of at least that much memory."""
        if len(self._buffers.get(name, ())) < num_bytes:
            growth = GROWTH if name in self._buffers else 1
            self._buffers[name] = native.allocate(num_bytes * growth)
            self._addresses[name] = self._buffers[name].ctypes.data
        return self._addresses[name]


def _floats_for_a_token(core: native.Core, geometry: Geometry) -> dict[str, int]:
    """In each buffer that is just a row, or a few, for each token."""
    stream, reminder = core.padded(geometry.width), core.padded(geometry.reminder_width)
    projected, mixed, turned = [reminder], [reminder], [1]
    for layer in geometry.layers:
        projected.append(core.padded(layer.mixer.projected_width))
        mixed += [core.padded(layer.mixer.mixed_width), core.padded(layer.dense_width)]
        if experts := layer.experts:
            projected.append(experts.num_active * stream)
            mixed.append(experts.num_active * core.padded(experts.width))
    turned += [2 * len(each.rope.frequencies) for each in geometry.attentions.values() if each.rope]
    floats = {"residual": stream, "branch": stream, "rotations": max(turned)}
    floats |= {"projected": max(projected), "mixed": max(mixed)}
    if reminder:
        floats["embedded"] = stream
        floats["reminders"] = core.padded(len(geometry.layers) * geometry.reminder_width)
    return floats
