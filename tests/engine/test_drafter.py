"""Drafts from a model, on runners without tensors and a clock that counts their work."""

import math
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.runner import Token
from gateway.engine.drafts.model import DraftModel
from tests.support.bench import (
    PAGED,
    SECRET,
    Bench,
    FakeRunner,
    Script,
    expected_output,
    next_token,
)


class Guesser(FakeRunner):
    """It reads its history back from the blocks, and so is wrong wherever they are misused."""

    vocab_size = 1000

    def __init__(self, hit_rate):
        super().__init__(PAGED)
        self.hit_rate, self.histories = hit_rate, []
        self.has_failed = False

    def run(self, step):
        """The engine outlives a drafter that reads a slot it never wrote, and so would hide it."""
        had_failed, self.has_failed = self.has_failed, True
        rows = super().run(step)
        self.has_failed = had_failed
        return rows

    def sample(self, rows, draws):
        self.histories += rows
        misses = [zlib.adler32(repr(row).encode()) % 97 >= 97 * self.hit_rate for row in rows]
        return [
            Token((next_token(row) + miss) % 7, -0.3)
            for row, miss in zip(rows, misses, strict=True)
        ]


class Timed(Bench):
    """The model reads its weights in a second, and the drafter in `cost` of that."""

    def __init__(self, hit_rate=0.75, cost=0.1, window=10_000, has_drafter=True, **options):
        self.now, self.guesser = 0.0, Guesser(hit_rate)
        self.drafter = DraftModel(self.guesser, window, 1000, lambda: self.now)
        options = {"num_blocks": 400, "max_running": 16} | options
        draft_model = self.drafter if has_drafter else None
        super().__init__(draft_model=draft_model, clock=lambda: self.now, **options)
        self._time(self.runner, 1)
        self._time(self.guesser, cost)

    def _time(self, runner, reading_s):
        def run(step, untimed=runner.run):
            self.now += reading_s * math.hypot(1, sum(len(span.tokens) for span in step) / 14)
            return untimed(step)

        runner.run = run

    def serve(self, prompts, max_tokens, **options):
        sequences = [self.add(prompt, max_tokens, **options) for prompt in prompts]
        self.finish()
        for sequence in sequences:
            assert self.output(sequence) == expected_output(sequence.prompt, max_tokens)
        return self


def speed_up(prompts, max_tokens, **options):
    plain = Timed(has_drafter=False).serve(prompts, max_tokens)
    return plain.now / Timed(**options).serve(prompts, max_tokens).now


arrivals = st.tuples(st.integers(0, 1), st.integers(1, 90), st.integers(0, 38))


@settings(max_examples=300)
@given(
    actions=st.lists(st.one_of(arrivals, st.integers(-4, 12)), max_size=25),
    num_blocks=st.integers(8, 30),
    repeats=st.booleans(),
)
def test_in_any_order_of_events_the_drafter_reads_its_own_sequence(actions, num_blocks, repeats):
    """Through shared prefixes, rejected drafts, preemptions and blocks that change hands."""
    bench, cancelled = Timed(num_blocks=num_blocks, drafts=repeats, cost=0.01), set()
    guess, faults = bench.drafter._note, []

    def check(chain, token):
        if [*chain.sequence.tokens, *chain.drafts] not in bench.guesser.histories[-16:]:
            faults.append(chain)
        guess(chain, token)

    bench.drafter._note = check
    for action in actions:
        if isinstance(action, tuple):
            stem, length, max_tokens = action
            bench.add([(stem + i * i) % 7 for i in range(length)], max_tokens)
        elif action > 0:
            bench.step(action)
        elif bench.reports:
            cancelled.add(victim := list(bench.reports)[action % len(bench.reports)])
            bench.engine.remove([victim])
    bench.finish()
    assert not bench.guesser.ends
    assert not bench.guesser.has_failed
    assert not faults
    for sequence in bench.reports.keys() - cancelled:
        assert bench.output(sequence) == expected_output(sequence.prompt, sequence.max_tokens)


@pytest.mark.parametrize(
    ("hit_rate", "cost", "least"),
    [(0.95, 0.1, 3), (0.75, 0.1, 1.9), (0, 0.1, 0.95), (0.7, 0.9, 0.95)],
)
def test_the_number_of_drafts_follows_the_gain(hit_rate, cost, least):
    assert speed_up([range(30)], 500, hit_rate=hit_rate, cost=cost) > least


def test_a_crowd_gets_no_drafts():
    prompts = [[user] * 3 for user in range(16)]
    assert Timed().serve(prompts, 60).drafter.num_drafts == 0


def test_the_first_token_does_not_wait_for_the_drafter():
    bench = Timed().serve([range(33)], 20)
    bench.guesser.steps.clear()
    sequence = bench.add(range(33), 20)  # the cache leaves one token of it
    bench.step()
    assert (sequence.num_cached, sequence.num_output, bench.guesser.steps) == (32, 1, [])


def test_a_long_prompt_is_read_only_for_a_reply_that_pays_for_it():
    assert len(Timed().serve([[1] * 3000], 8).guesser.steps) == 1  # which measures its pace
    assert speed_up([[1] * 3000], 300) > 1.1


def test_the_drafter_shares_the_prefix_cache():
    bench = Timed().serve([range(200)], 40)
    bench.guesser.steps.clear()
    bench.serve([[*range(200), 3]], 40)
    assert min(span.start for step in bench.guesser.steps for span in step) == 192


def test_it_goes_on_from_what_a_grammar_forces():
    bench, forced = Timed(hit_rate=1), expected_output([1, 2], 6)

    class Late(Script):
        def expected(self):
            return super().expected() if self.position else self.tokens[:1]

    bench.serve([[1, 2]], 30, constraint=Late(forced))
    assert bench.runner.steps[1][0].tokens[:6] == expected_output([1, 2], 8)[1:7]
    assert bench.drafter.num_drafts > 0


def test_it_stops_at_its_window_and_at_a_token_that_it_lacks():
    steps = Timed(window=50).serve([range(30)], 100).guesser.steps
    assert 40 < max(span.end for step in steps for span in step) <= 50
    assert not Timed().serve([[1000, 1, 2, 3, 4, 5]], 20).guesser.steps


def test_a_drafter_that_fails_fails_no_request_and_logs_no_text(caplog):
    def fail(step):
        raise RuntimeError(SECRET)

    bench = Timed()
    bench.guesser.run = fail
    bench.serve([range(30)], 50)
    assert caplog.text.count("The drafter failed") == 1
    assert SECRET not in caplog.text
