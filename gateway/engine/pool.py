"""KV blocks: who holds them, and which ones can be found again by their contents."""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Iterable, Sequence

from adapters.runner import BLOCK_SIZE

# Spares go first only while there is more than one for so many other idle blocks. If they always
# did, what finished chats left behind would fill the pool, and each spare would push out the last.
IDLE_PER_SPARE = 8


def blocks_for(num_tokens: int) -> int:
    return -(-num_tokens // BLOCK_SIZE)


def block_key(parent_key: bytes, tokens: Sequence[int], digests: Sequence[bytes] = ()) -> bytes:
    """A full block is known by its tokens, what each stands for, and all that came before them."""
    key = hashlib.blake2b(parent_key + array("i", tokens).tobytes(), digest_size=20)
    for digest in digests:
        key.update(bytes([len(digest)]) + digest)
    return key.digest()


class BlockPool:
    def __init__(self, num_blocks: int) -> None:
        self.num_blocks = num_blocks
        self._num_holders: dict[int, int] = {}
        # A stack, so that a block is used again before a new one makes the system commit memory.
        self._blank = list(reversed(range(num_blocks)))
        self._idle: OrderedDict[int, None] = OrderedDict()  # findable, not held; oldest first
        self._idle_spares: OrderedDict[int, None] = OrderedDict()  # the same, but dropped sooner
        self._spares: set[int] = set()  # held or not
        self._block_of: dict[bytes, int] = {}
        self._key_of: dict[int, bytes] = {}

    @property
    def num_free(self) -> int:
        return len(self._blank) + len(self._idle) + len(self._idle_spares)

    @property
    def num_held(self) -> int:
        return self.num_blocks - self.num_free

    def __contains__(self, key: bytes) -> bool:
        return key in self._block_of

    def find(self, keys: Iterable[bytes]) -> list[int]:
        """The blocks of the longest run of these keys from the first. Holds none of them."""
        blocks = []
        for key in keys:
            if (block := self._block_of.get(key)) is None:
                break
            blocks.append(block)
        return blocks

    def take(self, num_new: int, shared: Sequence[int] = ()) -> list[int] | None:
        """Hold `shared` and that many more, or nothing: half-served sequences would deadlock."""
        if num_new + sum(block not in self._num_holders for block in shared) > self.num_free:
            return None
        for block in shared:
            self._queue_of(block).pop(block, None)
        blocks = [*shared, *(self._take_one() for _ in range(num_new))]
        for block in blocks:
            self._num_holders[block] = self._num_holders.get(block, 0) + 1
        return blocks

    def extend(self, blocks: list[int], num_tokens: int) -> bool:
        """Adds to a sequence's blocks until they hold that many tokens, if there are enough."""
        if num_tokens <= len(blocks) * BLOCK_SIZE:
            return True
        more = self.take(blocks_for(num_tokens) - len(blocks))
        blocks += more or []
        return more is not None

    def publish(self, block: int, key: bytes) -> None:
        """Make a held block findable, once all its positions are computed and accepted."""
        self.forget(key)  # an idle twin would be dropped first, and cut off all that follows it
        if key not in self._block_of:
            self._block_of[key], self._key_of[block] = block, key

    def forget(self, key: bytes) -> None:
        """Make its block blank, unless someone holds it."""
        if (block := self._block_of.get(key)) is not None and block not in self._num_holders:
            del self._queue_of(block)[block]
            self._blank.append(self._wipe(block))

    def rank(self, block: int, is_spare: bool) -> None:
        """A spare is dropped sooner than other findable blocks. This counts as a use of it."""
        if block not in self._key_of:
            return
        self._queue_of(block).pop(block, None)
        self._spares.discard(block)
        if is_spare:
            self._spares.add(block)
        if block not in self._num_holders:
            self._queue_of(block)[block] = None

    def release(self, blocks: Sequence[int]) -> None:
        # Last first: a prefix is worth more than what follows it, so it should go last.
        for block in reversed(blocks):
            self._num_holders[block] -= 1
            if self._num_holders[block] == 0:
                del self._num_holders[block]
                if block in self._key_of:
                    self._queue_of(block)[block] = None
                else:
                    self._blank.append(block)

    def _take_one(self) -> int:
        if self._blank:
            return self._blank.pop()
        has_many_spares = len(self._idle_spares) * IDLE_PER_SPARE > len(self._idle)
        block, _ = (self._idle_spares if has_many_spares else self._idle).popitem(last=False)
        return self._wipe(block)

    def _wipe(self, block: int) -> int:
        del self._block_of[self._key_of.pop(block)]
        self._spares.discard(block)
        return block

    def _queue_of(self, block: int) -> OrderedDict[int, None]:
        return self._idle_spares if block in self._spares else self._idle
