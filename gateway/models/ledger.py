"""The one owner of memory: what each model may take, on which device, and which hold theirs now.

Pools are sized once, for all of a device's models together, before any of them loads. So a
model's window is known from the start, and pools that all fill up still fit the machine.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from adapters.runner import BLOCK_SIZE
from adapters.side_pool import side_bytes
from adapters.system.machine import format_size
from gateway.engine.pool import blocks_for
from gateway.settings.errors import SettingsError

if TYPE_CHECKING:
    from adapters.runners.footprint import Footprint

MIN_POOL_TOKENS = 2048  # however little is free, unless the window is shorter


@dataclass(frozen=True)
class Need:
    footprint: "Footprint"
    window: int
    wanted_tokens: int  # in its pool, if there is room
    kv_memory: int | None  # the pool's size in bytes, where the operator has set one

    @property
    def memory(self) -> str:
        """Whose memory it takes. Apple's GPU shares the CPU's."""
        return "cpu" if self.footprint.device == "mps" else self.footprint.device

    @property
    def resident_weights(self) -> int:
        return 0 if self.footprint.is_spread else self.footprint.weights

    @property
    def block_bytes(self) -> int:
        return BLOCK_SIZE * self.footprint.kv_bytes_per_token

    def pool_for(self, num_tokens: int) -> int:
        """Bytes, with those of any side pool."""
        num_blocks = blocks_for(num_tokens)
        return num_blocks * self.block_bytes + side_bytes(self.footprint.side, num_blocks)

    def tokens_in(self, pool: int) -> int:
        """The most whose pool takes no more than that, in whole blocks."""
        if not self.block_bytes:
            return 0
        sizes = range(BLOCK_SIZE, (pool // self.block_bytes + 1) * BLOCK_SIZE, BLOCK_SIZE)
        return BLOCK_SIZE * bisect_right(sizes, pool, key=self.pool_for)

    @property
    def least_pool(self) -> int:
        return self.pool_for(min(self.window, MIN_POOL_TOKENS))


@dataclass(frozen=True)
class Allotment:
    need: Need
    pool: int  # bytes, when it is full

    @property
    def total(self) -> int:
        """What counts against `memory_budget`."""
        return self.need.footprint.weights + self.pool

    @property
    def pool_tokens(self) -> int:
        return self.need.tokens_in(self.pool)


class Ledger:
    def __init__(self, budget: int | None) -> None:
        self._budget = budget
        self.free: dict[str, int] = {}  # by memory, before any model was loaded
        self.allotments: dict[str, Allotment] = {}  # by model
        self._holders: set[str] = set()

    def plan(self, needs: Mapping[str, Need], free_memory: Callable[[str], int]) -> None:
        for memory in dict.fromkeys(need.memory for need in needs.values()):
            free = self.free[memory] = free_memory(memory)
            group = {name: need for name, need in needs.items() if need.memory == memory}
            # Models that are never all loaded at once may each count on the whole of the room.
            take_turns = self._budget is not None and self._budget <= free
            if take_turns or _least_needed(group.values()) > free:
                for name, need in group.items():
                    self._allot({name: need}, free)
            else:
                self._allot(group, free)

    def most_needed(self, memory: str) -> Counter[str]:
        """Bytes by use, with every model loaded and every pool full, whatever the budget."""
        return _by_use(each for each in self.allotments.values() if each.need.memory == memory)

    def peak(self, memory: str) -> int:
        """The most that this memory will be asked for at once."""
        uses = self.most_needed(memory)
        models = uses["weights"] + uses["pools"]
        return min(models, self._budget or models) + uses["scratch"]

    def in_use(self, memory: str) -> Counter[str]:
        """As `most_needed`, for the models that are loaded."""
        held = (self.allotments[name] for name in self._holders)
        return _by_use(each for each in held if each.need.memory == memory)

    def held_by(self, name: str) -> int:
        return self.allotments[name].total if name in self._holders else 0

    def lacking_for(self, name: str) -> int:
        """How much other models must give back, before this one fits the budget."""
        if self._budget is None or not self._holders:
            return 0
        held = sum(map(self.held_by, self._holders))
        return max(0, held + self.allotments[name].total - self._budget)

    def take(self, name: str) -> None:
        self._holders.add(name)

    def give_back(self, name: str) -> None:
        self._holders.discard(name)

    def correct(self, name: str, pool: int) -> None:
        """Book the size that a pool turned out to have."""
        self.allotments[name] = replace(self.allotments[name], pool=pool)

    def _allot(self, needs: Mapping[str, Need], free: int) -> None:
        """Pools share half of what the weights leave. The rest is for steps, requests and others.

        Each gets room for one window before any gets more.
        """
        unclaimed = free - sum(need.resident_weights for need in needs.values())
        scratch = sum(need.footprint.scratch for need in needs.values())
        stated = sum(need.kv_memory or 0 for need in needs.values())
        room = min((unclaimed - stated) // 2, unclaimed - stated - scratch)

        unstated = {name: need for name, need in needs.items() if need.kv_memory is None}
        windows = _share(room, {name: n.pool_for(n.window) for name, n in unstated.items()})
        wishes = {name: n.pool_for(n.wanted_tokens) - windows[name] for name, n in unstated.items()}
        extras = _share(room - sum(windows.values()), wishes)
        for name, need in needs.items():
            pool = need.kv_memory
            if pool is None:
                pool = windows[name] + extras[name]
                if self._budget is not None:
                    pool = min(pool, self._budget - need.footprint.weights)
                pool = max(pool, need.least_pool)
            self.allotments[name] = self._checked(name, need, pool)

    def _checked(self, name: str, need: Need, pool: int) -> Allotment:
        if pool < need.pool_for(1):
            raise SettingsError(
                f"{name}: the KV pool has no room for one block of {BLOCK_SIZE} tokens "
                f"({format_size(need.pool_for(1))}). Raise --kv-memory, as in 1GB."
            )
        allotment = Allotment(need, need.pool_for(need.tokens_in(pool)))
        if self._budget is not None and allotment.total > self._budget:
            raise SettingsError(
                f"{name} needs {format_size(allotment.total)} with its KV pool, and memory_budget "
                f"is {format_size(self._budget)}. Raise that, lower the model's kv_memory, or "
                "quantise it."
            )
        return allotment


def _least_needed(needs: Iterable[Need]) -> int:
    return sum(need.resident_weights + need.footprint.scratch + need.least_pool for need in needs)


def _share(room: int, wishes: Mapping[str, int]) -> dict[str, int]:
    """Equal shares, where what a modest wish leaves over goes to the others."""
    shares: dict[str, int] = {}
    for name in sorted(wishes, key=wishes.__getitem__):
        shares[name] = min(wishes[name], max(0, room) // (len(wishes) - len(shares)))
        room -= shares[name]
    return shares


def _by_use(allotments: Iterable[Allotment]) -> Counter[str]:
    uses = Counter(weights=0, pools=0, scratch=0)
    for each in allotments:
        scratch = each.need.footprint.scratch
        uses.update(weights=each.need.resident_weights, pools=each.pool, scratch=scratch)
    return uses
