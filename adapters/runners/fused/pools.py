"""What a model keeps of its sequences between steps, and in which pool."""

import math
from dataclasses import dataclass

from adapters.runner import BLOCK_SIZE
from adapters.runners.fused import native
from adapters.runners.fused.geometry import NO_WINDOW, Attention, Geometry
from adapters.runners.fused.states import States
from adapters.side_pool import LEAST_STATES, SidePool, StateSlots, WindowBlocks

MAX_STEP_TOKENS = 576
# States take about as much memory as the blocks do, within these bounds.
LEAST_BLOCKS_PER_STATE, MOST_BLOCKS_PER_STATE = 4, 64
MOST_STATES = 96  # unless more fit into the next many bytes
SMALL_STATES_BYTES = 2**28


@dataclass(frozen=True)
class Use:
    context: int = 0  # the tokens of the longest sequence that is wanted
    is_drafter: bool = False  # it shares its model's blocks: no window blocks, and no snapshots


def layer_block_bytes(core: native.Core, attention: Attention) -> int:
    """Of one block, for all of a layer's KV heads."""
    return attention.num_kv_heads * core.block_bytes(attention.head_width)


class Pools:
    def __init__(self, core: native.Core, geometry: Geometry, use: Use) -> None:
        self._core, self.states = core, States(core, geometry)
        self._has_window_pool = not (use.is_drafter or self.states.state_bytes)
        owners = [each for each in geometry.attentions.values() if each.lender is None]
        sliding = [each for each in owners if self.has_window_blocks(each)]
        window_bytes = sum(map(self.block_bytes, sliding))
        block_bytes = sum(map(self.block_bytes, owners)) - window_bytes
        # If all layers slide, the first pool is empty, but its blocks still ration the tokens.
        self.kv_bytes_per_token = max(1, block_bytes // BLOCK_SIZE)

        self.side: SidePool | None = None
        if sliding:
            window = max(each.window for each in sliding)
            held = math.ceil((window + MAX_STEP_TOKENS) / BLOCK_SIZE) + 2
            self.side = WindowBlocks(window_bytes, window, held, use.context // BLOCK_SIZE)
        elif state_bytes := self.states.state_bytes:
            spacing = max(state_bytes // block_bytes, LEAST_BLOCKS_PER_STATE)
            most = max(MOST_STATES, SMALL_STATES_BYTES // state_bytes)
            self.side = StateSlots(
                state_bytes,
                blocks_per_slot=min(spacing, MOST_BLOCKS_PER_STATE),
                most=LEAST_STATES if use.is_drafter else most,
            )

    def has_window_blocks(self, attention: Attention) -> bool:
        return self._has_window_pool and attention.window != NO_WINDOW

    def block_bytes(self, attention: Attention) -> int:
        return layer_block_bytes(self._core, attention)
