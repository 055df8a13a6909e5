"""What a model keeps of its sequences between steps, and in which pool."""

import math

from adapters.runner import BLOCK_SIZE
from adapters.runners.fused import native
from adapters.runners.fused.geometry import NO_WINDOW, Attention, Geometry
from adapters.runners.fused.states import States
from adapters.side_pool import LEAST_STATES, SidePool, StateSlots, WindowBlocks

MAX_STEP_TOKENS = 576
# States take about as much memory as the blocks do, within these bounds.
BLOCKS_PER_STATE = range(4, 65)
MOST_STATES = 96  # unless more fit into the next many bytes
SMALL_STATES_BYTES = 2**28


class Keeping:
    """A drafter shares its model's blocks. So it has no window blocks, and no snapshots."""

    def __init__(self, core: native.Core, geometry: Geometry, is_drafter: bool = False) -> None:
        self._core, self.states = core, States(core, geometry)
        self._has_window_pool = not (is_drafter or self.states.state_bytes)
        keepers = [each for each in geometry.attentions.values() if each.lender is None]
        sliding = [each for each in keepers if self.has_window_blocks(each)]
        window_bytes = sum(map(self.block_bytes, sliding))
        block_bytes = sum(map(self.block_bytes, keepers)) - window_bytes
        self.kv_bytes_per_token = max(1, block_bytes // BLOCK_SIZE)  # 0 if all layers slide

        self.side: SidePool | None = None
        if sliding:
            window = max(each.window for each in sliding)
            held = math.ceil((window + MAX_STEP_TOKENS) / BLOCK_SIZE) + 1
            self.side = WindowBlocks(window_bytes, window, held)
        elif state_bytes := self.states.state_bytes:
            spacing = min(
                max(state_bytes // block_bytes, BLOCKS_PER_STATE[0]), BLOCKS_PER_STATE[-1]
            )
            most = (
                LEAST_STATES if is_drafter else max(MOST_STATES, SMALL_STATES_BYTES // state_bytes)
            )
            self.side = StateSlots(state_bytes, spacing, most)

    def has_window_blocks(self, attention: Attention) -> bool:
        return self._has_window_pool and attention.window != NO_WINDOW

    def block_bytes(self, attention: Attention) -> int:
        return attention.num_kv_heads * self._core.block_bytes(attention.head_width)
