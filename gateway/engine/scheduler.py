"""Decides who runs, and with how many tokens, in each step."""

from adapters.pictures import Picture
from adapters.runner import BLOCK_SIZE, Traits
from adapters.side_pool import StateSlots, WindowBlocks
from gateway.engine.keeper import Keeper
from gateway.engine.pool import BlockPool, blocks_for
from gateway.engine.sequence import Sequence
from gateway.engine.states import StateKeeper
from gateway.engine.waiting import Shares, Waiting
from gateway.engine.windows import WindowKeeper

MIN_PROMPT_TOKENS = 16  # a step's least share for prompts, however many sequences are decoding
MAX_SCORED_TOKENS = 64  # a step's; each scored token holds a row as wide as the vocabulary
# What sequences that can wait get of a step in which live ones decode. That step's time goes on
# reading weights, so these cost little, and a server that is never idle still ends a batch.
TRICKLE_TOKENS = 4


def _keeper_for(traits: Traits, num_blocks: int) -> Keeper:
    if isinstance(side := traits.side, WindowBlocks):
        return WindowKeeper(side.size(num_blocks), side.window, traits.max_step_tokens)
    return StateKeeper(side.size(num_blocks)) if isinstance(side, StateSlots) else Keeper()


def _keep_pictures_whole(plan: dict[Sequence, int], oldest_first: list[Sequence]) -> None:
    """A chunk stops before an indivisible picture. From there, one a step may overrun."""
    may_overrun = True
    for sequence in oldest_first:
        if picture := sequence.indivisible_at(sequence.num_computed + plan[sequence]):
            plan[sequence] = max(0, picture.start - sequence.num_computed)
            if may_overrun and not plan[sequence]:
                plan[sequence], may_overrun = picture.end - sequence.num_computed, False


def _trickle(sequences: list[Sequence]) -> dict[Sequence, int]:
    """The oldest go first. A picture may be too large a piece."""
    plan, num_left = {}, TRICKLE_TOKENS
    for sequence in sequences:
        if num_left and not (sequence.pictures and sequence.num_pending > 1):
            plan[sequence] = min(sequence.num_pending, num_left)
            num_left -= plan[sequence]
    return plan


class Scheduler:
    def __init__(self, pool: BlockPool, traits: Traits, max_running: int) -> None:
        self.pool, self._traits, self._max_running = pool, traits, max_running
        self.keeper = _keeper_for(traits, pool.num_blocks)
        self.running: list[Sequence] = []  # oldest first
        self.waiting = Waiting()
        self.preempted: list[Sequence] = []  # since the engine last emptied this
        self.unseen: list[tuple[Sequence, list[Picture]]] = []  # likewise: see `Progress.unseen`

    @property
    def num_sequences(self) -> int:
        return len(self.running) + len(self.waiting)

    @property
    def is_idle(self) -> bool:
        return not (self.running or self.waiting)

    @property
    def can_wait(self) -> bool:
        return all(each.can_wait for each in self.running) and not self.waiting.has_live

    def add(self, sequence: Sequence) -> None:
        if self._crosses_into_long(sequence, len(sequence.tokens)):
            sequence.become_long()
        self.waiting.append(sequence)

    def remove(self, sequence: Sequence) -> None:
        """The one way out, for a finish, an error, a hang-up and a preemption alike."""
        if sequence in self.running:
            self.running.remove(sequence)
            self.pool.release(sequence.blocks)
            self.keeper.release(sequence)
            sequence.blocks, sequence.num_computed = [], 0
        else:
            self.waiting.discard(sequence)

    def plan(self, budget: int) -> dict[Sequence, int]:
        """How many of its pending tokens each sequence gets. All have the blocks for them."""
        for sequence in list(self.running):
            end = min(len(sequence.tokens), sequence.num_computed + self._traits.max_step_tokens)
            if sequence in self.running and self._crosses_into_long(sequence, len(sequence.tokens)):
                self._preempt(sequence)
            while sequence in self.running and not self.grow(sequence, end):
                self._preempt(max(reversed(self.running), key=lambda each: each.can_wait))
        self._admit()
        if not (live := [each for each in self.running if not each.can_wait]):
            # The budget binds their decoding too, since a live newcomer waits for this step.
            return self._share(self.running[: budget if self._traits.chunks else 1], budget)
        plan = self._share(live, budget)
        if self._traits.chunks and all(each.num_pending == 1 for each in live):
            plan |= _trickle([each for each in self.running if each.can_wait])
        return plan

    def grow(self, sequence: Sequence, num_tokens: int) -> bool:
        """Give a running sequence room for that many tokens, if there are free blocks."""
        if self._crosses_into_long(sequence, num_tokens):
            return False
        has_blocks = self.pool.extend(sequence.blocks, num_tokens)
        return has_blocks and self.keeper.grow(sequence, num_tokens)

    def advance(self, sequence: Sequence, num_computed: int) -> None:
        """Record that a step stored this many of the sequence's accepted tokens."""
        if self._traits.shares_prefixes:
            first = sequence.num_computed // BLOCK_SIZE
            for index, key in enumerate(sequence.keys(sequence.num_computed, num_computed), first):
                self.pool.publish(sequence.blocks[index], key)
                if sequence.can_wait:  # or a batch would push live conversations out of the pool
                    self.pool.rank(sequence.blocks[index], is_spare=True)
        self.keeper.advance(sequence, num_computed)
        sequence.num_computed = num_computed

    def _crosses_into_long(self, sequence: Sequence, num_tokens: int) -> bool:
        bound = self._traits.long_after
        return bound is not None and num_tokens > bound and not sequence.is_long

    def _share(self, sequences: list[Sequence], budget: int) -> dict[Sequence, int]:
        plan = {sequence: 1 for sequence in sequences if sequence.num_pending == 1}
        prompts = [sequence for sequence in sequences if sequence.num_pending > 1]
        return plan | self._share_among_prompts(prompts, max(budget - len(plan), MIN_PROMPT_TOKENS))

    def _share_among_prompts(self, prompts: list[Sequence], budget: int) -> dict[Sequence, int]:
        """Short prompts go first, and the oldest is sure of half the budget."""
        if not prompts:
            return {}
        wanted: dict[Sequence, int] = {}
        scoring_room = MAX_SCORED_TOKENS
        for sequence in prompts:
            unscored = max(0, sequence.first_wanted - sequence.num_computed)
            scored = sequence.num_pending - unscored
            if scored > 1:
                scored = min(scored, scoring_room)
                scoring_room -= scored
            wanted[sequence] = unscored + scored

        plan = {prompts[0]: min(wanted[prompts[0]], budget // 2)}
        budget -= plan[prompts[0]]
        for sequence in sorted(prompts, key=lambda sequence: sequence.num_pending):
            extra = min(wanted[sequence] - plan.get(sequence, 0), budget)
            plan[sequence] = plan.get(sequence, 0) + extra
            budget -= extra
        if not self._traits.chunks:
            return {s: 1 if s.num_computed else wanted[s] for s, count in plan.items() if count}
        _keep_pictures_whole(plan, prompts)
        return {sequence: count for sequence, count in plan.items() if count}

    def _admit(self) -> None:
        if self.waiting:
            coming = {key: each for each in self.running for key in self._coming_keys(each)}
            passed: set[Sequence] = set()
            while self._take_a_turn(coming, passed):
                pass

    def _take_a_turn(self, coming: dict[bytes, Sequence], passed: set[Sequence]) -> bool:
        """Start the sequence whose turn it is, or make room for it. False if neither can be done.

        `coming` has who is about to compute which blocks. `passed` sit this step out.
        """
        shares, has_place = Shares(self.running), len(self.running) < self._max_running
        for sequence in self.waiting.in_turn(shares):
            if sequence in passed:
                continue
            if not (has_place or shares.giving_way_to(sequence)):
                return False
            keys = sequence.keys(0, sequence.first_wanted) if self._traits.shares_prefixes else []
            found = self.pool.find(keys)
            num_reused = self.keeper.reusable(keys[: len(found)])
            makers = [coming[key] for key in keys[num_reused : len(found) + 1] if key in coming]
            if any(sequence.can_wait or not maker.can_wait for maker in makers):
                passed.add(sequence)  # it waits, and then shares that prefix
                count = next(n for n in range(len(keys), 0, -1) if keys[n - 1] in coming)
                self._expect(coming[keys[count - 1]], count)
            elif pictures := sequence.unseen_from(num_reused * BLOCK_SIZE):
                self.remove(sequence)
                self.unseen.append((sequence, pictures))
                return True
            elif has_place and self._start(sequence, found[:num_reused]):
                self._expect(sequence, len(found))  # one request has parted from another there
                coming |= dict.fromkeys(self._coming_keys(sequence), sequence)
                return True
            elif rival := shares.giving_way_to(sequence):
                self._preempt(rival)
                passed.add(rival)
                return True
            else:
                return False  # no one passes it, or a long prompt might never find room
        return False

    def _expect(self, sequence: Sequence, num_blocks: int) -> None:
        if sequence in self.running:  # it may have given way since
            self.keeper.expect(sequence, num_blocks * BLOCK_SIZE)

    def _coming_keys(self, sequence: Sequence) -> list[bytes]:
        if not self._traits.shares_prefixes:
            return []
        return sequence.keys(sequence.num_computed, len(sequence.tokens))

    def _start(self, sequence: Sequence, found: list[int]) -> bool:
        num_new = blocks_for(len(sequence.tokens)) - len(found)
        # Leave each running sequence a block to grow into, or this one would be preempted soon.
        if num_new + len(self.running) > self.pool.num_free:
            return False
        is_over_half = 2 * (self.pool.num_held + num_new) > self.pool.num_blocks
        if sequence.can_wait and self.running and is_over_half:
            return False  # the other half keeps the prefixes of live conversations
        keys = sequence.keys(0, len(found) * BLOCK_SIZE)
        if not self.keeper.start(sequence, keys, len(self.running)):
            return False
        if (blocks := self.pool.take(num_new, found)) is None:
            self.keeper.release(sequence)
            return False
        for block in () if sequence.can_wait else found:
            self.pool.rank(block, is_spare=False)
        self.remove(sequence)
        self.running.append(sequence)
        sequence.blocks, sequence.num_computed = blocks, len(found) * BLOCK_SIZE
        if sequence.num_cached is None:
            sequence.num_cached = sequence.num_computed
        return True

    def _preempt(self, sequence: Sequence) -> None:
        """It gives up its blocks, goes to the head of its queue, and is recomputed later."""
        self.remove(sequence)
        if self._crosses_into_long(sequence, len(sequence.tokens)):
            sequence.become_long()
        self.waiting.put_first(sequence)
        self.preempted.append(sequence)
