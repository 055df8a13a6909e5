"""The engine on a runner without tensors, whose output shows any misuse of a block."""

import zlib

from adapters.errors import GrammarError
from adapters.runner import BLOCK_SIZE, Sampling, Token, Traits
from gateway.engine.engine import Engine
from gateway.engine.sequence import Sequence

PAGED = Traits(max_step_tokens=40)
PLAIN = Traits(chunks=False, shares_prefixes=False, rewinds=False, max_step_tokens=40)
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

    def run(self, step):
        self.steps.append(step)
        rows = []
        for span in step:
            if FAULT in span.tokens:
                raise RuntimeError(SECRET)
            assert span.tokens
            assert self.traits.chunks or span.start == 0 or len(span.tokens) == 1
            assert self.traits.rewinds or span.start == self.ends.get(span.sequence_id, 0)
            self.ends[span.sequence_id] = span.end
            slots = [(span.blocks[p // BLOCK_SIZE], p % BLOCK_SIZE) for p in range(span.end)]
            self.slots.update(zip(slots[span.start :], span.tokens, strict=True))
            history = [self.slots[slot] for slot in slots]
            rows += [history[: span.end - back] for back in reversed(range(span.num_logits))]
        return rows

    def release(self, sequence_id):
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
        self.runner, self.reports = FakeRunner(traits), {}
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
                    report(progress)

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
