"""The engine on a runner without tensors, whose output shows any misuse of a block."""

import zlib
from dataclasses import replace

from adapters.errors import GrammarError
from adapters.runner import BLOCK_SIZE, Sampling, Token, Traits
from adapters.side_pool import StateSlots, WindowBlocks
from gateway.engine.engine import Engine
from gateway.engine.sequence import Sequence

PAGED = Traits(max_step_tokens=40)
PLAIN = Traits(chunks=False, shares_prefixes=False, rewinds=False, max_step_tokens=40)
SLIDING = replace(PAGED, side=WindowBlocks(1, 20, blocks_per_sequence=6, context_blocks=10_000))
RECURRENT = replace(PAGED, side=StateSlots(1, blocks_per_slot=4, most=100))
LONG_ROPE = replace(PAGED, long_after=50)
POISON, FAULT, SECRET = 666, 667, "words of a prompt"


def next_token(history):
    """Mostly repeats itself, as text does, and now and then depends on all that came before."""
    digest = zlib.crc32(repr(history).encode())
    return history[-5] if len(history) > 5 and digest % 6 else digest % 7


def expected_output(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(next_token(tokens))
    return tokens[len(prompt) :]


class FakeRunner:
    """Stores tokens where a real runner stores keys. Its logits are the history read back."""

    def __init__(self, traits):
        self.traits, self.slots, self.ends, self.steps = traits, {}, {}, []
        self.window_slots, self.longs, self.states, self.journals = {}, {}, {}, {}

    def run(self, step):
        self.steps.append(step)
        rows = []
        if step[0].state and any(FAULT in span.tokens for span in step):  # before any state changes
            raise RuntimeError(SECRET)
        for span in step:
            if FAULT in span.tokens:
                raise RuntimeError(SECRET)
            assert span.tokens
            for picture in span.pictures:
                assert picture.features or not picture.rows_within(span.start, span.end)
                assert not (
                    picture.layout.is_indivisible and picture.start < span.end < picture.end
                )
            assert self.traits.chunks or span.start == 0 or len(span.tokens) == 1
            assert self.traits.rewinds or span.start == self.ends.get(span.sequence_id, 0)
            self.ends[span.sequence_id] = span.end
            slots = [(span.blocks[p // BLOCK_SIZE], p % BLOCK_SIZE) for p in range(span.end)]
            self.slots.update(zip(slots[span.start :], span.tokens, strict=True))
            history = [self.slots[slot] for slot in slots]
            if isinstance(self.traits.side, WindowBlocks):
                self.check_window(span, history)
            if isinstance(self.traits.side, StateSlots):
                self.check_state(span, history)
            if self.traits.long_after:
                self.longs |= dict.fromkeys(slots[span.start :], span.is_long)
                assert all(self.longs[slot] == span.is_long for slot in slots)
                ends = range(span.end - span.num_logits + 1, span.end + 1)
                lengths = {max(end, span.num_prompt_tokens) for end in ends}
                assert all(span.is_long or each <= self.traits.long_after for each in lengths)
            rows += [history[: span.end - back] for back in reversed(range(span.num_logits))]
        return rows

    def check_window(self, span, history):
        """A slot holds all that came before its position, as a real key depends on all that."""
        for p in range(max(0, span.start - self.traits.side.window + 1), span.end):
            slot = span.window_blocks[p // BLOCK_SIZE], p % BLOCK_SIZE
            if p >= span.start:
                self.window_slots[slot] = history[: p + 1]
            assert self.window_slots[slot] == history[: p + 1]

    def check_state(self, span, history):
        """A state is the tokens that it has taken in."""
        plan, state, journal = span.state, [], []
        if span.start and plan.origin is not None:
            state = self.states[plan.origin]
        elif span.start:
            state, journal = self.states[plan.slot], self.journals[span.sequence_id]
        assert len(state) <= span.start
        assert (state + journal)[: span.start] == history[: span.start]
        for position, slot in plan.snapshots.items():
            assert len(state) < position <= min(plan.settled, span.end)
            self.states[slot] = history[:position]
        self.states[plan.slot] = history[: plan.settled]
        self.journals[span.sequence_id] = history[plan.settled :]

    def release(self, sequence_id):
        self.journals.pop(sequence_id, None)
        self.ends.pop(sequence_id, None)


def fake_sample(rows, draws):
    return [
        None
        if POISON in row
        else Token(next_token(row) if draw.given is None else draw.given, len(row))
        for row, draw in zip(rows, draws, strict=True)
    ]


class Bench:
    def __init__(self, traits=PAGED, num_blocks=64, max_running=8, drafts=False, **more):
        self.runner, self.reports, self.num_encoded = FakeRunner(traits), {}, 0
        self.engine = Engine(self.runner, fake_sample, num_blocks, max_running, drafts, **more)

    def add(self, prompt, max_tokens, **options):
        reports = []
        sequence = Sequence(list(prompt), max_tokens, Sampling(), reports.append, **options)
        self.reports[sequence] = reports
        self.engine.add([sequence])
        return sequence

    def step(self, count=1):
        for _ in range(count):
            if not self.engine.is_idle:
                for report, progress in self.engine.step():
                    self.see(progress) if progress.unseen else report(progress)

    def see(self, progress):
        for picture in progress.unseen:
            picture.features, self.num_encoded = "features", self.num_encoded + 1
        self.engine.add([progress.sequence])

    def finish(self):
        self.step(5000)
        pool = self.engine.scheduler.pool
        assert self.engine.is_idle
        assert pool.num_free == pool.num_blocks
        assert not self.runner.ends

    def output(self, sequence):
        return [token.id for progress in self.reports[sequence] for token in progress.tokens]

    def num_tokens_run(self):
        return sum(len(span.tokens) for step in self.runner.steps for span in step)


class Script:
    """A constraint that forces these tokens, and gives up at FAULT."""

    def __init__(self, tokens):
        self.tokens, self.position = tokens, 0

    def expected(self):
        return self.tokens[self.position :]

    def mask(self):
        if FAULT in self.expected()[:1]:
            raise GrammarError("too complex")
        return (1 << self.expected()[0]).to_bytes(8, "little") if self.expected() else None

    def advance(self, token):
        self.position += 1

    def rollback(self, num_tokens):
        self.position -= num_tokens
