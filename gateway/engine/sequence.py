"""One choice of one request, as the engine sees it."""

import hashlib
import itertools
import struct
import time
from array import array
from collections import abc
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from adapters.pictures import Picture
from adapters.runner import BLOCK_SIZE, Constraint, Sampling, Token
from gateway.contract.errors import GatewayError
from gateway.engine.drafts.repeats import Repeats
from gateway.engine.pool import block_key

Finish = Literal["stop", "length"]

new_id = itertools.count(1).__next__


@dataclass(slots=True)
class Progress:
    """What one step did for one sequence."""

    sequence: "Sequence"
    scored: list[Token] = field(default_factory=list)  # prompt tokens, from the second on
    tokens: list[Token] = field(default_factory=list)  # with "stop", the last one is the EOS
    finish: Finish | None = None
    error: GatewayError | None = None
    # It has left the engine for want of these pictures' features. Add it again when they are there.
    unseen: abc.Sequence[Picture] = ()


@dataclass(eq=False, slots=True)
class Sequence:
    """Once submitted, only the engine's thread changes it."""

    prompt: abc.Sequence[int]
    max_tokens: int
    sampling: Sampling
    report: Callable[[Progress], None]  # called on the event loop
    eos_ids: frozenset[int] = frozenset()
    seed: int = 0
    choice: int = 0
    scores_prompt: bool = False
    constraint: Constraint | None = None
    prediction: abc.Sequence[int] = ()  # tokens that the output may resemble
    turn_ends: abc.Sequence[int] = ()  # where in the prompt later requests are likely to differ
    tenant: str = ""  # tenants take fair turns, and share no blocks
    can_wait: bool = False  # it yields to live sequences, whose clients are waiting
    request_id: int = field(default_factory=new_id)  # a tenant's requests take fair turns too
    cache_salt: str = ""  # divides a tenant's blocks further
    # By position, a digest of what a token stands for where its id does not say, as for an image.
    stands_for: Mapping[int, bytes] = field(default_factory=dict)
    pictures: abc.Sequence[Picture] = ()

    id: int = field(init=False, default_factory=new_id)
    tokens: "array[int]" = field(init=False)  # the prompt and the output so far
    blocks: list[int] = field(init=False, default_factory=list)
    num_computed: int = field(init=False, default=0)  # tokens whose keys and values are stored
    num_scored: int = field(init=False, default=0)  # prompt positions whose logits were reported
    num_cached: int | None = field(init=False, default=None)  # found at its first admission
    is_long: bool = field(init=False, default=False)  # see `Traits.long_after`
    created: float = field(init=False, default_factory=time.monotonic)
    queue_s: float | None = field(init=False, default=None)
    repeats: Repeats | None = field(init=False, default=None)
    _keys: list[bytes] = field(init=False, default_factory=list)

    def __post_init__(self) -> None:
        self.tokens = array("i", self.prompt)

    def fork(self, choice: int, constraint: Constraint | None) -> "Sequence":
        """Another choice of the same prompt. Its blocks have the same keys, worked out once."""
        sibling = replace(self, choice=choice, constraint=constraint)
        sibling._keys = self.keys(0, len(self.prompt))
        return sibling

    @property
    def num_output(self) -> int:
        return len(self.tokens) - len(self.prompt)

    @property
    def num_pending(self) -> int:
        return len(self.tokens) - self.num_computed

    @property
    def first_wanted(self) -> int:
        """The first position whose logits are still needed."""
        if self.scores_prompt and self.num_scored < len(self.prompt) - 1:
            return self.num_scored
        return len(self.tokens) - 1

    def unseen_from(self, position: int) -> list[Picture]:
        """The pictures whose features are missing, if it is to be computed from there."""
        return [each for each in self.pictures if each.end > position and each.features is None]

    def indivisible_at(self, position: int) -> Picture | None:
        """The picture that would be cut in two, by a span that ends there."""
        around = (each for each in self.pictures if each.start < position < each.end)
        return next((each for each in around if each.layout.is_indivisible), None)

    def accept(self, token: Token, progress: Progress) -> None:
        """Append a sampled token, and note it and any finish in `progress`."""
        if self.num_output < self.max_tokens:  # it is not, where only scores are wanted
            self.tokens.append(token.id)
            progress.tokens.append(token)
            if token.id in self.eos_ids:
                progress.finish = "stop"
                return
            if self.constraint:
                self.constraint.advance(token.id)
            if self.repeats:
                self.repeats.observe(token.id)
        if self.num_output == self.max_tokens:
            progress.finish = "length"

    def become_long(self) -> None:
        """It then shares no block with a short sequence, nor with itself as it was."""
        self.is_long, self._keys = True, []

    def keys(self, start: int, end: int) -> list[bytes]:
        """The keys of the blocks that become full as positions `start` to `end` are computed."""
        for index in range(len(self._keys), end // BLOCK_SIZE):
            parent = self._keys[-1] if index else self._root_key()
            first, last = index * BLOCK_SIZE, (index + 1) * BLOCK_SIZE
            digests = self._digests(first, last) if self.stands_for else ()
            self._keys.append(block_key(parent, self.tokens[first:last], digests))
        return self._keys[start // BLOCK_SIZE : end // BLOCK_SIZE]

    def _digests(self, start: int, end: int) -> list[bytes]:
        """None at all for a block of plain text, so that it is shared with prompts of only that."""
        digests = [self.stands_for.get(position, b"") for position in range(start, end)]
        return digests if any(digests) else []

    def _root_key(self) -> bytes:
        return hashlib.sha256(f"{self.is_long}\0{self.tenant}\0{self.cache_salt}".encode()).digest()

    def uniform(self, output_index: int) -> float:
        """A function of the seed, the choice and the position: no neighbour can change it."""
        message = struct.pack("<QQQ", self.seed % 2**64, self.choice, output_index)
        return int.from_bytes(hashlib.blake2b(message, digest_size=4).digest(), "little") / 2**32
